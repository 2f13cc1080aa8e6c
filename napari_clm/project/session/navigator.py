"""The list of a project's images, and the current image."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.example import ImageSource, get_display_name
from napari_clm.core.image import Image
from napari_clm.project.records import ImageStatus, ProjectImage
from napari_clm.project.session.events import SessionEvents
from napari_clm.project.session.state import SessionState
from napari_clm.project.store import Project
from napari_clm.project.store.slices import SliceSelection

FINISHED_STATUSES = (ImageStatus.ACCEPTED, ImageStatus.EXCLUDED)

type ImageKey = tuple[str, int | None]


def get_image_key(source: ImageSource) -> ImageKey:
    """Return the name and frame, which identify an image among a project's or a dataset's."""
    return source.name, source.frame


class ImageNavigator:
    """Moves through a project's images.

    Parameters
    ----------
    open_image : callable
        Makes an image current, with its labels and its proposal.
    on_order_changed : callable
        Called after `set_order`.

    Attributes
    ----------
    images : list of ProjectImage
        All images, in natural order; during a blind repeat, its images in its order.
    images_by_id, images_by_key : dict
        The keys of the latter are those of `get_image_key`.
    statuses : dict
        The rater's `ImageStatus` by image id.
    order : sequence of int or None
        The ids of the images to navigate; None for all, in natural order.
    current : ProjectImage or None
    image : Image or None
        The pixels of `current`; None if `load_error` is set.
    load_error : FileError or None
    """

    def __init__(
        self,
        project: Project,
        state: SessionState,
        events: SessionEvents,
        *,
        open_image: Callable[[ProjectImage], None],
        on_order_changed: Callable[[], None],
    ) -> None:
        self._project = project
        self._state = state
        self._events = events
        self._open_image = open_image
        self._on_order_changed = on_order_changed
        self.order: Sequence[int] | None = None
        self.current: ProjectImage | None = None
        self.image: Image | None = None
        self.load_error: FileError | None = None
        self.reload_images()

    def show_image(self, image_id: int, landmark: str | None = None) -> None:
        """Make an image current, and select the landmark named `landmark` if the scheme has it."""
        if self.current is None or self.current.id != image_id:
            if self._project.slices is None:
                self._open_image(self.images_by_id[image_id])
            else:
                self._open_slice(self._project.slices, image_id)
        index_by_name = self._project.scheme.index_by_name
        if landmark is not None and landmark in index_by_name:
            self._state.selected_index = index_by_name[landmark]
            self._events.emit_changes(self._events.selection_changed)

    def show_source(self, source: ImageSource, landmark: str | None = None) -> None:
        """Call `show_image` for the image with the name and frame of `source`."""
        if (image := self.images_by_key.get(get_image_key(source))) is None:
            raise ClmError(f"{get_display_name(source)} is no longer in the project.")
        self.show_image(image.id, landmark)

    @property
    def has_slices(self) -> bool:
        """Whether the rater picks a slice of each volume."""
        return self._project.slices is not None

    def list_slice_ids(self) -> list[int]:
        """List the ids of all slices of the current image's volume, if `has_slices`."""
        slices = None if self._state.repeat else self._project.slices
        return slices.get_stack(self.current.id) if slices and self.current else []

    def step_slice(self, offset: int) -> None:
        """Show the slice `offset` positions after the current one, stopping at either end."""
        if self.current and (slice_ids := self.list_slice_ids()):
            index = slice_ids.index(self.current.id) + offset
            self.show_image(slice_ids[min(max(index, 0), len(slice_ids) - 1)])

    def list_all_images(self) -> list[ProjectImage]:
        """List `images` and the slices that are hidden, to any of which labels may be imported."""
        return self._project.list_images(all_slices=True) if self.has_slices else self.images

    def set_order(self, order: Sequence[int] | None) -> None:
        """Navigate only the image ids in `order`; with None, all images."""
        self.order = order
        self._on_order_changed()

    def get_neighbor_id(self, offset: int) -> int | None:
        """Return the id `offset` positions after the current image, or None beyond either end."""
        image_ids, current_index = self._locate_current_image()
        index = current_index + offset
        return image_ids[index] if 0 <= index < len(image_ids) else None

    def get_next_unfinished_id(self) -> int | None:
        """Return the next other image that is neither accepted nor excluded, wrapping around."""
        image_ids, index = self._locate_current_image()
        candidate_ids = image_ids[index + 1 :] + image_ids[: max(index, 0)]
        return next(filter(self._is_unfinished, candidate_ids), None)

    def get_resume_image_id(self) -> int:
        """Return the first started image, else the first unfinished one, else the first."""
        unfinished_ids = list(filter(self._is_unfinished, self.statuses))
        started_ids = [key for key in unfinished_ids if self.statuses[key] is ImageStatus.STARTED]
        return (started_ids or unfinished_ids or list(self.statuses))[0]

    def is_missing(self, image: ProjectImage) -> bool:
        """Return whether the image's file was absent when the project was opened."""
        return self._project.is_missing(image)

    def reload_images(self) -> None:
        """Read `images` and `statuses` from the project, without emitting a signal."""
        self.images = self._project.list_images()
        if repeat := self._state.repeat:
            # A note may say where the first rater put a point.
            images_by_id = {image.id: replace(image, note="") for image in self.images}
            self.images = [images_by_id[key] for key in repeat.image_ids if key in images_by_id]
        self.images_by_id = {image.id: image for image in self.images}
        self.images_by_key = {get_image_key(image): image for image in self.images}
        self.reload_statuses()

    def reload_statuses(self) -> None:
        """Read `statuses` from the project, without emitting a signal."""
        self.statuses = self._project.get_statuses(self._state.rater, self.images)

    def set_status(self, image_id: int, status: ImageStatus) -> None:
        """Update one entry of `statuses`, and emit `images_changed` if it differs."""
        if status is not self.statuses.get(image_id):
            self.statuses[image_id] = status
            self._events.emit_changes(self._events.images_changed)

    def load_current_image(self, source: ProjectImage, image: Image | None = None) -> None:
        """Set `current` to `source`, and load its pixels unless they are given as `image`."""
        self.current, self.image, self.load_error = source, None, None
        try:
            self.image = image or source.file.load(color=True)
        except FileError as error:
            self.load_error = error

    def _open_slice(self, slices: SliceSelection, image_id: int) -> None:
        """Open an image in a project whose list depends on which slice is current."""
        slices.pick_slice(image_id, should_store=self._project.write_error is None)
        self.reload_images()
        if image_id not in self.images_by_id:
            raise ClmError("The file of that slice is no longer in the project's folder.")
        with self._events.defer_changes():
            self._open_image(self.images_by_id[image_id])
            self._events.emit_changes(self._events.images_changed)

    def _is_unfinished(self, image_id: int) -> bool:
        return self.statuses[image_id] not in FINISHED_STATUSES

    def _locate_current_image(self) -> tuple[list[int], int]:
        """Return the ids to navigate, and the current image's index in them or -1."""
        order = self.images_by_id if self.order is None else self.order
        image_ids = [image_id for image_id in order if image_id in self.images_by_id]
        if self.current is None or self.current.id not in image_ids:
            return image_ids, -1
        return image_ids, image_ids.index(self.current.id)
