"""Find the projects that hold settings for some images: rulers, mirror marks and exclusions."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from napari_clm.core.errors import FileError
from napari_clm.core.scheme import Scheme
from napari_clm.io.images import ImageFile, list_image_files
from napari_clm.io.images.file import is_series
from napari_clm.project.location import DEFAULT_PROJECT_NAME, find_project

if TYPE_CHECKING:
    from napari_clm.project.records import ProjectImage

type ImageKey = tuple[str, int | None]  # Real path and frame.


class ProjectIndex:
    """Looks up an image file's entry in the project that owns it. Each project is read once.

    Parameters
    ----------
    roots
        The files and directories that the user named. A project in one of these directories
        owns every image that it lists; any other image belongs to the nearest project above it.
    ignored
        A project file to treat as absent.
    """

    def __init__(self, roots: Iterable[Path], ignored: Path | None = None) -> None:
        directories = (root if root.is_dir() else root.parent for root in roots)
        self._roots = {_normalize_path(directory) for directory in directories}
        self._ignored = ignored and _normalize_path(ignored)
        self._projects_by_directory: dict[Path, list[Path]] = {}
        self._images_by_project: dict[Path, dict[ImageKey, ProjectImage]] = {}
        self._accepted_images: set[ProjectImage] = set()
        self.schemes: list[Scheme] = []

    def find_image(self, file: ImageFile) -> ProjectImage | None:
        """Return the entry of `file` in its project, or None if no project lists it."""
        if not (projects := self._list_projects(file.path.parent)):
            return None
        keys = [(os.path.realpath(path), file.frame) for path in _list_path_aliases(file)]
        images = (self._read_images(path).get(key) for path in projects for key in keys)
        return next((image for image in images if image and image.file.ndim == file.ndim), None)

    def apply_settings(self, file: ImageFile) -> ImageFile:
        """Return `file` with the mirror mark and calibration that its project gives it."""
        if (image := self.find_image(file)) is None:
            return file
        return replace(
            file,
            mirrored=image.mirrored,
            calibration=image.calibration or file.calibration,
            pixel_size=image.file.pixel_size or file.pixel_size,
            magnification=image.file.magnification or file.magnification,
        )

    def is_excluded(self, file: ImageFile) -> bool:
        """Return whether the project that owns `file` excludes it."""
        image = self.find_image(file)
        return image is not None and image.excluded

    def is_accepted(self, file: ImageFile) -> bool:
        """Return whether a rater has accepted `file` in the project that owns it."""
        return self.find_image(file) in self._accepted_images

    def _list_projects(self, directory: Path) -> list[Path]:
        """List the projects in and above `directory`, in order of precedence."""
        if directory not in self._projects_by_directory:
            absolute = _normalize_path(directory)
            search_directories = sorted(
                [absolute, *absolute.parents], key=lambda path: path not in self._roots
            )
            projects = filter(None, map(self._find_project, search_directories))
            self._projects_by_directory[directory] = [
                path for path in projects if path != self._ignored
            ]
        return self._projects_by_directory[directory]

    def _find_project(self, directory: Path) -> Path | None:
        if self._roots.intersection([directory, *directory.parents]):
            return find_project(directory)
        # Above the roots, a project of another name is one that is kept away from its images.
        return path if os.path.isfile(path := directory / DEFAULT_PROJECT_NAME) else None  # noqa: PTH113

    def _read_images(self, path: Path) -> dict[ImageKey, ProjectImage]:
        if path not in self._images_by_project:
            from napari_clm.project.store import Project

            with Project.open_read_only(path) as project:
                self.schemes.append(project.scheme)
                self._images_by_project[path] = {
                    (os.path.realpath(image.path), image.frame): image
                    for image in project.list_images(all_slices=True)
                }
                accepted_ids = project.get_accepted_ids()
                self._accepted_images.update(
                    image
                    for image in self._images_by_project[path].values()
                    if image.id in accepted_ids and not project.has_changed(image)
                )
        return self._images_by_project[path]


def _list_path_aliases(file: ImageFile) -> list[Path]:
    """List the paths by which a project may know `file`: a DICOM series has several."""
    with suppress(FileError):
        if file.ndim == 3 and is_series(file.path):
            first_path, *other_paths = list_image_files(file.path, 3)
            return [file.path, first_path, first_path.parent] if other_paths else [file.path]
    return [file.path]


def _normalize_path(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100  # Unlike resolve(), keeps links.
