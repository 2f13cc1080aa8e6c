"""Project-wide queries and edits: the scheme, image attributes, and the labels of all images."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from napari_clm.core.errors import FileError
from napari_clm.core.example import Dataset
from napari_clm.core.image import Calibration
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.scheme import Scheme
from napari_clm.core.visit import Visit
from napari_clm.project import importing
from napari_clm.project.actions import Action, ActionType
from napari_clm.project.records import Labels
from napari_clm.project.session.state import SessionState
from napari_clm.project.session.undo import UndoStack
from napari_clm.project.store import Project, keys
from napari_clm.project.store.edits import AttributeEdit
from napari_clm.project.volume_mode import VolumeMode

DEFAULT_SCHEME_ACTION = Action(ActionType.EDIT_SCHEME)


class ProjectData:
    """Everything in a project beyond the current image. Each edit is one undo command."""

    def __init__(self, project: Project, state: SessionState, undo_stack: UndoStack) -> None:
        self._project = project
        self._state = state
        self._commit_edits = undo_stack.commit_edits

    @property
    def path(self) -> Path:
        """The project file."""
        return self._project.path

    @property
    def image_directory(self) -> Path:
        return self._project.directory

    @property
    def output_directory(self) -> Path:
        """The default directory for results.

        It is outside the project's directory, where a result could be taken for an image or labels.
        """
        return self.path.parent.parent

    @property
    def write_error(self) -> FileError | None:
        """Why nothing can be saved, if the project is read-only."""
        return self._project.write_error

    @property
    def volume_mode(self) -> VolumeMode:
        """How the project lists volumes."""
        return self._project.volume_mode

    @property
    def pixel_size(self) -> float | None:
        """The pixel size in mm of the images without a calibration of their own."""
        return self._project.pixel_size

    @property
    def covariates_path(self) -> Path | None:
        """The table of covariates for shape statistics, if one was chosen."""
        name = self._project.get_preference(keys.COVARIATES_PATH)
        return self.path.parent / name if name else None

    def set_covariates_path(self, path: Path | None) -> None:
        """Store `covariates_path`. A read-only project stores nothing."""
        if path and path.is_relative_to(self.path.parent):
            path = path.relative_to(self.path.parent)
        if not self.write_error:
            self._project.set_preference(keys.COVARIATES_PATH, path and path.as_posix())

    def list_input_paths(self) -> list[Path]:
        """List the project file and the image files, which no export may overwrite."""
        return [self.path, *{image.path for image in self._project.list_images(all_slices=True)}]

    def get_dataset(self, rater: str | None = None) -> Dataset:
        """Return the accepted images, with the points of `rater` or by default the raters' mean."""
        return self._project.build_dataset(rater)

    def get_rater_datasets(self) -> dict[str, Dataset]:
        """Return the accepted images of each rater who has any, by rater name."""
        datasets = {rater: self.get_dataset(rater) for rater in self._project.list_raters()}
        return {rater: dataset for rater, dataset in datasets.items() if dataset.examples}

    def get_labels(self, image_id: int, rater: str) -> Labels:
        """Return the labels of `rater` on one image."""
        return self._project.get_labels(image_id, rater)

    def get_all_labels(self) -> dict[str, dict[int, Labels]]:
        """Return all current labels, by rater and then by image id."""
        return self._project.get_all_labels()

    def get_latest_accepted(self, rater: str, count: int) -> dict[int, Labels]:
        """Return the `count` most recently edited accepted labels of `rater`, by image id."""
        return self._project.get_latest_accepted(rater, count)

    def count_corrections(self, rater: str) -> list[int]:
        """Return the number of manually placed points on each image, in order of acceptance."""
        return self._project.count_corrections(rater)

    def get_example_image(self) -> tuple[int | None, str]:
        """Return the image id and the rater of the reference example, or (None, "")."""
        image_id, rater = self._project.get_preference(keys.EXAMPLE_IMAGE, (None, ""))
        return image_id, rater

    def set_example_image(self, image_id: int) -> None:
        """Make the current rater's labels on an image the reference example for all raters."""
        self._project.set_preference(keys.EXAMPLE_IMAGE, [image_id, self._state.rater])

    def set_scheme(
        self,
        scheme: Scheme,
        renamed: Mapping[str, str] | None = None,
        action: Action = DEFAULT_SCHEME_ACTION,
    ) -> None:
        """Replace the scheme. Labels follow landmark names; `renamed` maps old names to new."""
        if scheme != self._project.scheme or renamed:
            edit, _ = self._project.build_scheme_edit(scheme, renamed or {})
            self._commit_edits([edit], action)

    def update_images(
        self, image_ids: Iterable[int], **changes: bool | str | float | Calibration | None
    ) -> None:
        """Set attributes of images, by the names that `build_image_edits` lists."""
        image_ids = list(image_ids)
        edits = [
            edit
            for name, value in changes.items()
            for edit in importing.build_image_edits(self._project, image_ids, name, value)
        ]
        self._commit_edits(edits, Action(ActionType.SET_IMAGE_ATTRIBUTES, " and ".join(changes)))

    def set_visits(self, visits: Mapping[int, Visit]) -> None:
        """Replace the subject, time point and study group of each image id in `visits`."""
        edits = importing.build_visit_edits(self._project, visits)
        self._commit_edits(edits, Action(ActionType.GROUP_IMAGES))

    def set_pixel_size(self, size: float | None) -> None:
        """Set the pixel size in mm of the images without a calibration of their own."""
        edit = AttributeEdit(None, keys.PIXEL_SIZE, self.pixel_size, size)
        self._commit_edits([edit], Action(ActionType.SET_PIXEL_SIZE))

    def import_labels(
        self,
        labels: Mapping[int, Landmarks],
        scheme: Scheme,
        rater: str | None = None,
        accepted: bool = True,
        calibrations: Mapping[int, Calibration] | None = None,
    ) -> None:
        """Merge landmarks into a rater's labels.

        Parameters
        ----------
        labels : mapping
            The landmarks by image id, in the order of `scheme`.
        scheme : Scheme
            Its landmarks that the project lacks are added to the project's scheme.
        rater : str, optional
            By default the current rater.
        accepted : bool, optional
            Whether the images become accepted.
        calibrations : mapping, optional
            By image id.
        """
        project, rater = self._project, rater or self._state.rater
        labels_by_id = {key: Labels(landmarks, accepted) for key, landmarks in labels.items()}
        edits = importing.build_label_edits(project, scheme, {rater: labels_by_id})
        for image_id, calibration in (calibrations or {}).items():
            edits += importing.build_image_edits(project, [image_id], "calibration", calibration)
        self._commit_edits(edits, Action(ActionType.IMPORT_LABELS))

    def import_raters(self, path: Path) -> list[str]:
        """Add the raters of the project at `path` under unused names, and return those names."""
        project = self._project
        with Project.open_read_only(path) as source:
            if source.path.samefile(project.path):
                raise FileError(path, "is the project that is open")
            used_names = [*project.list_raters(), self._state.rater]
            labels_by_rater = importing.collect_rater_labels(source, project, used_names)
            edits = importing.build_label_edits(project, source.scheme, labels_by_rater)
        self._commit_edits(edits, Action(ActionType.IMPORT_RATERS))
        return list(labels_by_rater)
