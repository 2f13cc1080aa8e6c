"""Find the project that a single image or landmark file belongs to."""

from collections.abc import Sequence
from pathlib import Path

from napari_clm.core.errors import FileError
from napari_clm.io.formats.registry import FORMATS
from napari_clm.io.images import list_image_files
from napari_clm.io.images.discovery import is_image
from napari_clm.project.location import DEFAULT_PROJECT_NAME
from napari_clm.project.records import ProjectImage


def is_landmark_file(file: Path) -> bool:
    """Return whether `file` has the suffix of a landmark format."""
    return any(entry.matches_suffix(file) for entry in FORMATS.values())


def find_study_directory(file: Path) -> Path:
    """Return the nearest directory above `file` that has a project, else the file's directory.

    Raises `FileError` if `file` is neither an image nor a landmark file.
    """
    if not (is_image(file) or is_landmark_file(file)):
        raise FileError(file, "is not an image, a landmark file, a model or a project")
    directories = file.absolute().parents
    return next(
        (directory for directory in directories if (directory / DEFAULT_PROJECT_NAME).is_file()),
        directories[0],
    )


def find_project_image(images: Sequence[ProjectImage], file: Path) -> ProjectImage | None:
    """Return the first of `images` that is in `file`, or the DICOM series that it is a slice of."""
    file = file.absolute()
    candidates = [image for image in images if file.parent in (image.path, image.path.parent)]
    exact_match = next((image for image in candidates if image.path == file), None)
    if exact_match or not candidates or candidates[0].file.ndim == 2:
        return exact_match
    files = list_image_files(file, ndim=3)
    return next((image for image in candidates if image.path in (*files, file.parent)), None)
