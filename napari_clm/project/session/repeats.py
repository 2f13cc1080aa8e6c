"""Draw, enter and leave blind repeats."""

import random
from collections import Counter
from collections.abc import Callable, Sequence

from napari_clm.core.errors import ClmError
from napari_clm.project.records import ImageStatus, ProjectImage
from napari_clm.project.session.navigator import ImageNavigator
from napari_clm.project.session.raters import get_login_name, match_rater_name
from napari_clm.project.session.state import SessionState
from napari_clm.project.session.undo import UndoStack
from napari_clm.project.store import Project, keys
from napari_clm.project.store.repeats import Repeat

MIN_SAMPLE_SIZE = 3  # The fewest images that give an ICC.


class RepeatManager:
    """While a repeat is current, the session lists only its images and edits only its labels.

    Parameters
    ----------
    on_rater_changed : callable
        Reloads everything that depends on the rater, and opens the image with the given id.
    """

    def __init__(
        self,
        project: Project,
        state: SessionState,
        navigator: ImageNavigator,
        undo_stack: UndoStack,
        *,
        on_rater_changed: Callable[[int | None], None],
    ) -> None:
        self._project = project
        self._state = state
        self._navigator = navigator
        self._undo_stack = undo_stack
        self._on_rater_changed = on_rater_changed
        self._study_rater = state.rater

    @property
    def current(self) -> Repeat | None:
        """The repeat that is being annotated, if any."""
        return self._state.repeat

    def list_repeats(self) -> list[Repeat]:
        """List the project's repeats, oldest first."""
        return self._project.repeats.list_repeats()

    def list_candidates(self) -> list[ProjectImage]:
        """List the images that can be sampled: those with accepted labels and an intact file."""
        project, accepted_ids = self._project, self._project.get_accepted_ids()
        return [
            image
            for image in project.list_images()
            if image.id in accepted_ids and not image.excluded
            if not (project.is_missing(image) or project.has_changed(image))
        ]

    def count_progress(self, repeat: Repeat) -> tuple[int, int]:
        """Return the numbers of accepted images and of all images in `repeat`, less excluded."""
        statuses = list(self._get_statuses(repeat).values())
        excluded_count = statuses.count(ImageStatus.EXCLUDED)
        return statuses.count(ImageStatus.ACCEPTED), len(statuses) - excluded_count

    def start_repeat(self, rater: str, image_count: int) -> None:
        """Draw a sample of `image_count` images for `rater`, and enter the repeat.

        All raters get the same images, each in their own order. A rater's existing repeat is
        extended to `image_count`; it never loses an image.
        """
        repeats, candidates = self.list_repeats(), self.list_candidates()
        if len(candidates) < MIN_SAMPLE_SIZE:
            raise ClmError(f"A repeat needs {MIN_SAMPLE_SIZE} accepted images.")
        if not MIN_SAMPLE_SIZE <= image_count <= len(candidates):
            raise ClmError(
                f"image_count must be from {MIN_SAMPLE_SIZE} to {len(candidates)}, "
                f"got {image_count}."
            )
        repeats_by_rater = {repeat.rater: repeat for repeat in repeats}
        rater = match_rater_name(rater, [*self._project.list_raters(), *repeats_by_rater])
        repeat = repeats_by_rater.get(rater, Repeat(number=len(repeats), rater=rater, image_ids=()))
        sampled_ids = [key for item in (repeat, *repeats) for key in item.image_ids]
        sample = _draw_sample(candidates, sampled_ids, image_count)
        new_ids = list(set(sample) - set(repeat.image_ids))
        random.shuffle(new_ids)
        repeat = repeat.replace(image_ids=(*repeat.image_ids, *new_ids))
        self._project.repeats.store_repeat(repeat)
        self.enter_repeat(repeat)

    def enter_repeat(self, repeat: Repeat) -> None:
        """Make `repeat` current, also for this account's next session."""
        if not (statuses := self._get_statuses(repeat)):
            raise ClmError("None of the repeat's images is in the project any more.")
        if self.current is None:
            self._study_rater = self._state.rater
        pending_ids = _list_pending_ids(statuses)
        self._switch_repeat(repeat, (pending_ids or list(statuses))[0])

    def resume_repeat(self) -> None:
        """Enter the repeat that this account had not left when it closed the project."""
        number = self._project.get_preference(keys.REPEAT_OF_ACCOUNT.format(get_login_name()))
        for repeat in self.list_repeats():
            if repeat.number == number and self._get_statuses(repeat):
                self.enter_repeat(repeat)

    def leave_repeat(self) -> None:
        """Return to the study's labels, if possible on an image that is not yet to be repeated."""
        if (repeat := self.current) is not None:
            pending_ids = set(_list_pending_ids(self._get_statuses(repeat)))
            images = [*filter(None, [self._navigator.current]), *self._project.list_images()]
            image_ids = (image.id for image in images if image.id not in pending_ids)
            self._switch_repeat(None, next(image_ids, None))

    def _get_statuses(self, repeat: Repeat) -> dict[int, ImageStatus]:
        statuses = self._project.get_statuses(repeat.key)
        return {key: statuses[key] for key in repeat.image_ids if key in statuses}

    def _switch_repeat(self, repeat: Repeat | None, image_id: int | None) -> None:
        self._undo_stack.clear()
        if not self._project.write_error:
            key = keys.REPEAT_OF_ACCOUNT.format(get_login_name())
            self._project.set_preference(key, repeat.number if repeat else None)
        self._state.repeat = repeat
        self._state.rater = repeat.key if repeat else self._study_rater
        self._on_rater_changed(image_id)


def _list_pending_ids(statuses: dict[int, ImageStatus]) -> list[int]:
    finished = (ImageStatus.ACCEPTED, ImageStatus.EXCLUDED)
    return [key for key, status in statuses.items() if status not in finished]


def _draw_sample(
    candidates: Sequence[ProjectImage], sampled_ids: Sequence[int], image_count: int
) -> list[int]:
    """Return `image_count` ids: first those in `sampled_ids`, then random ones.

    No subject gets a second image before every subject has one, since the statistics assume
    independent images.
    """
    subjects = {image.id: image.group or image.name for image in candidates}
    kept_ids = [key for key in dict.fromkeys(sampled_ids) if key in subjects]
    other_ids = list(subjects.keys() - set(kept_ids))
    random.shuffle(other_ids)
    counts, ranks = Counter(subjects[key] for key in kept_ids), {}
    for key in other_ids:
        ranks[key] = counts[subjects[key]]
        counts[subjects[key]] += 1
    return [*kept_ids, *sorted(other_ids, key=ranks.__getitem__)][:image_count]
