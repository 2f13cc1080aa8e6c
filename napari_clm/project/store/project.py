"""A project: a directory of images, and one SQLite file with all their labels and attributes."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.example import Dataset, Example
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.core.scheme import Scheme
from napari_clm.project.actions import Action, ActionType
from napari_clm.project.landmark_operations import compute_consensus
from napari_clm.project.location import DEFAULT_PROJECT_NAME, PROJECT_SUFFIX, find_project
from napari_clm.project.records import (
    ImageStatus,
    Labels,
    ProjectImage,
    Revision,
    StoredScheme,
)
from napari_clm.project.store import file_index, keys
from napari_clm.project.store.database import Database
from napari_clm.project.store.edits import (
    AttributeEdit,
    Edit,
    LabelEdit,
    has_group_changes,
    read_attribute,
    read_packed_labels,
)
from napari_clm.project.store.file_index import DirectoryScan
from napari_clm.project.store.images import read_images
from napari_clm.project.store.landmark_ids import (
    assign_landmark_ids,
    parse_stored_scheme,
    read_volume_mode,
    serialize_stored_scheme,
)
from napari_clm.project.store.models import ModelRepository
from napari_clm.project.store.opening import create_database, open_database
from napari_clm.project.store.packed_landmarks import unpack_landmarks
from napari_clm.project.store.proposals import ProposalRepository
from napari_clm.project.store.repeats import IS_STUDY_RATER_SQL, Repeat, RepeatRepository
from napari_clm.project.store.slices import SliceSelection
from napari_clm.project.store.validation import wrap_content_errors
from napari_clm.project.volume_mode import VolumeMode, require_same_ndim


class Project:
    """An open project. Create one with `open` or `open_read_only`; it may be used from any thread.

    Attributes
    ----------
    path : Path
        The project file.
    directory : Path
        The image directory.
    write_error : FileError or None
        Why nothing can be saved, for a project from `open`.
    stored_scheme : StoredScheme
        The scheme and its landmark ids, as of the last `reload`.
    pixel_size : float or None
        In mm, for images without a calibration of their own, as of the last `reload`.
    volume_mode : VolumeMode
    slices : SliceSelection or None
        For `VolumeMode.SLICES`.
    """

    stored_scheme: StoredScheme
    pixel_size: float | None

    def __init__(self, database: Database, scan: DirectoryScan | None, progress: Progress) -> None:
        self._database = database
        self.path = database.path
        self.write_error: FileError | None = None
        self.proposals = ProposalRepository(database, lambda: self.stored_scheme)
        self.models = ModelRepository(database, lambda: self.stored_scheme)
        self.repeats = RepeatRepository(database)
        directory = self.path.parent / self.get_preference(keys.IMAGE_DIRECTORY, ".")
        self.directory = Path(os.path.normpath(directory))
        self.volume_mode = read_volume_mode(database)
        self.slices: SliceSelection | None = None
        if self.volume_mode is VolumeMode.SLICES:
            with wrap_content_errors(database):
                self.slices = SliceSelection(database)
        self.reload()
        self._scan = scan or file_index.scan_directory(self.directory, self.volume_mode.ndim)
        file_index.detect_moved_files(self._scan, database, self.directory, progress)

    @classmethod
    def open(
        cls,
        path: Path,
        progress: Progress = ignore_progress,
        *,
        images: Path | None = None,
        volume_mode: VolumeMode | None = None,
    ) -> Self:
        """Open or create a project for editing, and update its list of images.

        A project in an older format version is backed up and migrated. One that cannot be
        written opens read-only, with the reason in `write_error`.

        Parameters
        ----------
        path : Path
            A project file, or an image directory. A directory without a project gets one.
        progress : Progress, optional
        images : Path, optional
            The image directory of a new project whose file, `path`, is stored elsewhere.
        volume_mode : VolumeMode, optional
            By default the project's, or `FRAMES` for a new one. An existing project can change
            only between the two 2-D modes.
        """
        path = path.absolute()
        project_path, scan = find_project(path) or path / DEFAULT_PROJECT_NAME, None
        if not project_path.exists():
            directory = (images or path).absolute()
            if not directory.is_dir():
                raise FileError(
                    directory, f"is neither a folder of images nor a {PROJECT_SUFFIX} file"
                )
            volume_mode = volume_mode or VolumeMode.FRAMES
            scan = file_index.scan_directory(directory, volume_mode.ndim)
            if not scan.present:
                raise FileError(directory, f"holds no {'images' if scan.ndim == 2 else 'volumes'}")
            relative_path = _make_relative_path(directory, project_path.parent)
            preferences = {keys.IMAGE_DIRECTORY: relative_path, keys.VOLUME_MODE: volume_mode}
            create_database(project_path, preferences)
        database, write_error = open_database(project_path, writable=True)
        with ExitStack() as on_failure:
            on_failure.callback(database.close)
            if volume_mode is not None:
                _change_volume_mode(database, volume_mode)
            project = cls(database, scan, progress)
            project.write_error = write_error
            if write_error is None:
                file_index.store_scan(project._scan, database, project.directory, progress)
                if project.slices is not None:
                    project.slices.update_stacks(project.directory)
            on_failure.pop_all()
        return project

    @classmethod
    def open_read_only(cls, path: Path) -> Self:
        """Open the project at or in `path` read-only. An older format is migrated in memory."""
        project_path = find_project(path.absolute())
        if project_path is None or not project_path.is_file():
            raise FileError(path, "no such project")
        database, _ = open_database(project_path, writable=False)
        with ExitStack() as on_failure:
            on_failure.callback(database.close)
            project = cls(database, None, ignore_progress)
            on_failure.pop_all()
        return project

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def reload(self) -> None:
        """Read `stored_scheme` and `pixel_size` again, which another window may have changed."""
        self._data_version = self._database.get_data_version()
        with wrap_content_errors(self._database):
            self.pixel_size = self.get_attribute(None, keys.PIXEL_SIZE)
            self._scheme_attribute = self.get_attribute(None, keys.SCHEME)
            self.stored_scheme = parse_stored_scheme(self._scheme_attribute, self.volume_mode.ndim)

    @property
    def has_external_changes(self) -> bool:
        """Whether another window has saved anything since `reload`."""
        return self._database.get_data_version() != self._data_version

    @property
    def scheme(self) -> Scheme:
        return self.stored_scheme.scheme

    def get_attribute(self, image_id: int | None, name: str) -> Any:
        """Return an attribute of an image, or with None of the project; None if it is not set."""
        return read_attribute(self._database, image_id, name)

    def get_preference(self, key: str, default: Any = None) -> Any:
        """Return the preference stored under `key`, or `default`."""
        return self._database.get_preference(key, default)

    def set_preference(self, key: str, value: Any) -> None:
        """Store a JSON-serializable `value`. Preferences have no history and no undo."""
        self._database.set_preference(key, value)

    # Images

    def list_images(self, *, all_slices: bool = False) -> list[ProjectImage]:
        """List the images in natural order, followed by missing files that have edits.

        The slices that `slices` hides are omitted, unless `all_slices` is true.
        """
        hidden_ids = () if all_slices or self.slices is None else self.slices.get_hidden_ids()
        return read_images(self._database, self._scan, self.directory, self.pixel_size, hidden_ids)

    def is_missing(self, image: ProjectImage) -> bool:
        """Return whether the image's file was absent when the project was opened."""
        return image.name not in self._scan.present

    def has_changed(self, image: ProjectImage) -> bool:
        """Return whether the file's content differs from the content that was labelled."""
        return image.name in self._scan.changed

    def update_file_digests(self, progress: Progress = ignore_progress) -> None:
        """Store the digests of newly edited image files, to detect later moves and changes."""
        file_index.update_file_digests(self._database, self.directory, self._scan.ndim, progress)

    def get_file_digests(self) -> dict[int, str]:
        """Return the stored file digests by image id."""
        sql = "SELECT id, digest FROM images WHERE digest IS NOT NULL"
        return dict(self._database.execute(sql))

    # Labels. Those of a blind repeat are returned only for its key.

    def list_raters(self, image_id: int | None = None) -> list[str]:
        """List the raters who have labels on one image or, by default, on any image."""
        if image_id is None:
            sql = f"SELECT DISTINCT rater FROM labels WHERE {IS_STUDY_RATER_SQL} ORDER BY rater"
            rows = self._database.execute(sql)
        else:
            sql = f"SELECT rater FROM labels WHERE image = ? AND {IS_STUDY_RATER_SQL}"
            rows = self._database.execute(sql, image_id)
        return [rater for (rater,) in rows]

    def get_accepted_ids(self) -> set[int]:
        """Return the ids of the images that at least one rater has accepted."""
        sql = f"SELECT image FROM labels WHERE accepted AND {IS_STUDY_RATER_SQL}"
        return {image_id for (image_id,) in self._database.execute(sql)}

    def get_statuses(
        self, rater: str, images: Iterable[ProjectImage] = ()
    ) -> dict[int, ImageStatus]:
        """Return the rater's status by image id for `images`, by default for all."""
        sql = "SELECT image, accepted FROM labels WHERE rater = ?"
        accepted, proposed = (
            dict(self._database.execute(sql, rater)),
            self.proposals.get_uncertainties(),
        )
        return {
            image.id: self._get_status(image, accepted.get(image.id), image.id in proposed)
            for image in images or self.list_images()
        }

    def get_status(self, image: ProjectImage, rater: str) -> ImageStatus:
        """Return the rater's status on one image."""
        sql = "SELECT accepted FROM labels WHERE rater = ? AND image = ?"
        accepted = self._database.fetch_value(sql, rater, image.id)
        return self._get_status(image, accepted, self.proposals.get_proposal(image.id) is not None)

    def get_labels(
        self, image_id: int, rater: str, stored_scheme: StoredScheme | None = None
    ) -> Labels:
        """Return the rater's labels in the order of `stored_scheme`, by default the project's."""
        accepted, packed = read_packed_labels(self._database, image_id, rater)
        return Labels(_unpack_labels(packed, stored_scheme or self.stored_scheme), accepted)

    def get_all_labels(self) -> dict[str, dict[int, Labels]]:
        """Return all current labels, by rater and then by image id."""
        stored_scheme = self.stored_scheme
        labels: dict[str, dict[int, Labels]] = {}
        columns = "rater, image, accepted, packed_landmarks"
        sql = f"SELECT {columns} FROM labels WHERE {IS_STUDY_RATER_SQL}"
        for rater, image_id, accepted, packed in self._database.execute(sql):
            labels.setdefault(rater, {})[image_id] = Labels(
                _unpack_labels(packed, stored_scheme), bool(accepted)
            )
        return labels

    def get_latest_accepted(self, rater: str, count: int) -> dict[int, Labels]:
        """Return the rater's `count` most recently edited accepted labels, latest first."""
        stored_scheme = self.stored_scheme
        rows = self._database.execute(
            "SELECT image, packed_landmarks FROM revisions WHERE id IN ("
            "SELECT revision FROM labels WHERE rater = ? AND accepted "
            "ORDER BY revision DESC LIMIT ?) ORDER BY id DESC",
            *(rater, count),
        )
        return {
            image_id: Labels(_unpack_labels(packed, stored_scheme), True)
            for image_id, packed in rows
        }

    def count_corrections(self, rater: str) -> list[int]:
        """Return the number of manually placed points on each image, in order of acceptance."""
        rows = self._database.execute(
            "SELECT manual_point_count, min(id) AS first FROM revisions "
            f"WHERE action = '{ActionType.ACCEPT}' AND NOT is_undo AND rater = ?1 "
            "AND image IN (SELECT image FROM labels WHERE rater = ?1 AND accepted) "
            "GROUP BY image ORDER BY first",
            rater,
        )
        return [count for count, _ in rows]

    def list_revisions(self, image_id: int, rater: str) -> list[Revision]:
        """List the rater's revisions of one image, oldest first."""
        rows = self._database.execute(
            "SELECT id, time, action, action_subject, is_undo, accepted, packed_landmarks "
            "FROM revisions WHERE image = ? AND rater = ? ORDER BY id",
            *(image_id, rater),
        )
        with wrap_content_errors(self._database):
            return [
                Revision(
                    revision_id,
                    datetime.fromisoformat(time),
                    Action(ActionType(action), subject, bool(is_undo)),
                    Labels(_unpack_labels(packed, self.stored_scheme), bool(accepted)),
                )
                for revision_id, time, action, subject, is_undo, accepted, packed in rows
            ]

    def list_label_versions(self, image_id: int) -> list[Landmarks]:
        """List the landmarks of every revision of one image, by any rater."""
        sql = f"SELECT packed_landmarks FROM revisions WHERE image = ? AND {IS_STUDY_RATER_SQL}"
        return [
            _unpack_labels(packed, self.stored_scheme)
            for (packed,) in self._database.execute(sql, image_id)
        ]

    def require_rater(self, rater: str | None) -> None:
        """Raise `FileError` if `rater` is given and has no labels."""
        if rater is not None and rater not in (raters := self.list_raters()):
            hint = f"its raters are {', '.join(raters)}" if raters else "it has none yet"
            raise FileError(self.path, f"has no labels by {rater!r}; {hint}")

    def build_dataset(self, rater: str | None = None) -> Dataset:
        """Return the accepted images, with one rater's points or by default the raters' mean.

        An image whose file has changed is left out until it is accepted again.
        """
        self.require_rater(rater)
        return self._read_dataset(f"rater = coalesce(?, rater) AND {IS_STUDY_RATER_SQL}", rater)

    def build_repeat_dataset(self, repeat: Repeat) -> Dataset:
        """Return the accepted images of a blind repeat, like `build_dataset`."""
        return self._read_dataset("rater = ?", repeat.key)

    def _read_dataset(self, condition: str, rater: str | None) -> Dataset:
        stored_scheme = self.stored_scheme
        landmarks_by_image = defaultdict(list)
        sql = f"SELECT image, packed_landmarks FROM labels WHERE accepted AND {condition}"
        for image_id, packed in self._database.execute(sql, rater):
            landmarks_by_image[image_id].append(_unpack_labels(packed, stored_scheme))
        examples = (
            Example(image, compute_consensus(landmarks_by_image[image.id]), image.group)
            for image in self.list_images()
            if image.id in landmarks_by_image and not (image.excluded or self.has_changed(image))
        )
        return Dataset(stored_scheme.scheme, tuple(examples))

    # Changes

    def apply_edits(self, edits: Iterable[Edit], action: Action, author: str) -> None:
        """Commit all of `edits` or, raising `FileError`, none.

        Parameters
        ----------
        edits : iterable of Edit
        action : Action
            What the history shows for the new revisions.
        author : str
            The rater who is recorded with changed attributes.
        """
        edits = list(edits)
        with self._database.transaction():
            for edit in edits:
                edit.write(self._database, action, author)
                if isinstance(edit, LabelEdit) and action == Action(ActionType.ACCEPT):
                    self._accept_changed_file(edit.image)
                if isinstance(edit, AttributeEdit) and edit.image and edit.name == "mirrored":
                    self.proposals.delete_proposals(edit.image)
            if has_group_changes(edits):  # Errors from different folds are not comparable.
                self.models.clear_errors()
        if any(edit.image is None for edit in edits):
            self.reload()

    def rename_rater(self, old_name: str, new_name: str) -> None:
        """Move a rater's labels and history to an unused name, and delete their automatic model."""
        database = self._database
        with database.transaction():
            sql = "SELECT DISTINCT rater FROM latest_revisions WHERE rater != ?"
            other_names = {rater.casefold() for (rater,) in database.execute(sql, old_name)}
            repeats = {repeat.rater: repeat for repeat in self.repeats.list_repeats()}
            other_names.update(name.casefold() for name in repeats if name != old_name)
            if new_name.casefold() in other_names:
                raise ClmError(f"There is already a rater called {new_name!r}.")
            for table in ("revisions", "latest_revisions", "attributes", "proposals"):
                database.execute(
                    f"UPDATE {table} SET rater = ? WHERE rater = ?", new_name, old_name
                )
            database.execute("DELETE FROM models WHERE source_rater = ?", old_name)
            if old_name in repeats:
                self.repeats.store_repeat(repeats[old_name].replace(rater=new_name))

    def build_scheme_edit(
        self, scheme: Scheme, renamed: Mapping[str, str]
    ) -> tuple[AttributeEdit, StoredScheme]:
        """Return the edit that replaces the scheme, and the stored scheme that results from it.

        Labels stay with their landmark's name; `renamed` maps old names to new ones.
        """
        require_same_ndim(scheme, self.scheme)
        stored_scheme = StoredScheme(
            scheme, assign_landmark_ids(self._database, self.stored_scheme, scheme, renamed)
        )
        attribute = serialize_stored_scheme(stored_scheme)
        return AttributeEdit(None, keys.SCHEME, self._scheme_attribute, attribute), stored_scheme

    def _get_status(
        self, image: ProjectImage, accepted: bool | None, proposed: bool
    ) -> ImageStatus:
        """Count labels on a changed file as started, so that the rater is led to check them."""
        return ImageStatus.from_labels(image, accepted and not self.has_changed(image), proposed)

    def _accept_changed_file(self, image_id: int) -> None:
        """Clear the file's changed flag and its digest, so that it is hashed again."""
        name = self._database.fetch_value("SELECT name FROM images WHERE id = ?", image_id)
        if name in self._scan.changed:
            self._scan.changed.remove(name)
            self._database.execute("UPDATE images SET digest = NULL WHERE name = ?", name)


def _change_volume_mode(database: Database, volume_mode: VolumeMode) -> None:
    if (stored_mode := read_volume_mode(database)).ndim != volume_mode.ndim:
        raise FileError(
            database.path,
            f"has {stored_mode.ndim}-D landmarks, so volume_mode cannot be {volume_mode.value!r}; "
            "start another project",
        )
    if stored_mode is not volume_mode:
        database.set_preference(keys.VOLUME_MODE, volume_mode)


def _unpack_labels(packed: bytes, stored_scheme: StoredScheme) -> Landmarks:
    return unpack_landmarks(packed, stored_scheme.ids, stored_scheme.scheme.ndim)


def _make_relative_path(directory: Path, start: Path) -> str:
    if directory.drive != start.drive:
        return str(directory)
    return Path(os.path.relpath(directory, start)).as_posix()
