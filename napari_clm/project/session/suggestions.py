"""Select, in a background job, the images that are most useful to annotate next."""

from collections.abc import Callable
from typing import cast

from napari_clm.core.errors import ClmError
from napari_clm.core.progress import Progress
from napari_clm.project.jobs import Job
from napari_clm.project.records import ImageStatus, ProjectImage
from napari_clm.project.session import Session
from napari_clm.project.session.navigator import FINISHED_STATUSES

SUGGESTION_JOB = "suggesting images"
BATCH_SIZE = 10  # Each batch decodes and searches every image again.


class ImageSuggester:
    """Holds one batch of suggested images for the session's rater.

    Parameters
    ----------
    session : Session
    on_finished : callable
        Called when a job ends, unless `reset` or a later job has replaced it. Receives the errors
        of the skipped images, or None if the job failed or the user cancelled it.
    batch_size : int, optional

    Attributes
    ----------
    ranks : dict
        The rank, from 1, of each suggested image id. Empty while a job is running.
    """

    def __init__(
        self,
        session: Session,
        on_finished: Callable[[list[ClmError] | None], None],
        batch_size: int = BATCH_SIZE,
    ) -> None:
        self._session, self._on_finished, self._batch_size = session, on_finished, batch_size
        self.ranks: dict[int, int] = {}
        self._leading_id: int | None = None
        self._job: Job | None = None
        session.events.images_changed.connect(self._start_next_batch)
        session.events.closing.connect(self.reset)

    def start_batch(self) -> None:
        """Replace the batch, given the accepted images and the current model, if there is one."""
        from napari_clm.analysis.selection import select_sources

        self.reset()
        session, navigator = self._session, self._session.navigator
        images = [image for image in navigator.images if not navigator.is_missing(image)]
        statuses = navigator.statuses
        candidates = [image for image in images if statuses[image.id] not in FINISHED_STATUSES]
        accepted = [image for image in images if statuses[image.id] is ImageStatus.ACCEPTED]
        model = None if session.raters.is_blind else session.models.current
        errors: list[ClmError] = []
        results: list[list[ProjectImage]] = []

        def select_images(progress: Progress) -> list[ProjectImage]:
            sources = select_sources(
                candidates,
                self._batch_size,
                model=model,
                labeled_sources=accepted if candidates else (),
                progress=progress,
                on_failure=errors.append,
            )
            return cast("list[ProjectImage]", sources)

        def on_finished() -> None:
            if job is self._job:
                if results:
                    self.ranks = {image.id: rank for rank, image in enumerate(results[0], 1)}
                    self._leading_id = navigator.current.id if navigator.current else None
                self._on_finished(errors if results else None)

        self._job = job = session.jobs.submit(
            "Finding useful images",
            select_images,
            results.append,
            key=SUGGESTION_JOB,
            on_finished=on_finished,
        )

    def reset(self) -> None:
        """Discard the batch, and cancel its job."""
        self.ranks, self._leading_id, self._job = {}, None, None
        self._session.jobs.cancel(SUGGESTION_JOB)

    def get_sort_key(self, image_id: int) -> int:
        """Return a key that sorts the suggested images by rank, before the others.

        The image that was current when the batch arrived precedes them, since navigation
        continues from the current image and would otherwise skip suggestions.
        """
        return 0 if image_id == self._leading_id else self.ranks.get(image_id, len(self.ranks) + 1)

    def _start_next_batch(self) -> None:
        """Start a job if every suggested image is finished and another image is not."""
        statuses = self._session.navigator.statuses
        unfinished_ids = (key for key in statuses if statuses[key] not in FINISHED_STATUSES)
        if self.ranks and (ids := set(unfinished_ids)) and ids.isdisjoint(self.ranks):
            self.start_batch()
