"""Decide whether a new project's landmarks are 3-D or on single slices."""

from contextlib import suppress
from pathlib import Path

from napari_clm.api.resolve import find_scheme_file, has_labels, resolve_data
from napari_clm.core.errors import ClmError, FileError
from napari_clm.io.images import contains_volumes, iter_image_paths
from napari_clm.io.scheme_file import read_scheme
from napari_clm.project.location import find_project
from napari_clm.project.volume_mode import VolumeMode

TIFF_SUFFIXES = (".tif", ".tiff")


class VolumeModeRequiredError(FileError):
    """A directory holds volumes, and none of its files says how they are to be annotated."""

    def __init__(self, directory: Path) -> None:
        super().__init__(
            directory,
            'holds volumes; give volume_mode="volumes" for 3-D landmarks, "slices" for one slice '
            'of each, or "frames" for every slice',
        )


def choose_volume_mode(
    path: Path, image_directory: Path | None, volume_mode: VolumeMode | str | None
) -> VolumeMode | None:
    """Return the mode for `Project.open`. The parameters are those of `open_project`."""
    if volume_mode is not None:
        if volume_mode not in VolumeMode:
            choices = ", ".join(VolumeMode)
            raise ClmError(f"volume_mode must be one of {choices}, got {volume_mode!r}.")
        return VolumeMode(volume_mode)
    directory, project_path = image_directory or path, find_project(path)
    is_new = project_path is None or not project_path.exists()
    if not (is_new and directory.is_dir() and contains_volumes(directory)):
        return None
    if (ndim := _read_declared_ndim(directory)) is None:
        raise VolumeModeRequiredError(directory)
    if ndim == 3:
        return VolumeMode.VOLUMES
    # The pages of a TIFF file are as often the frames of a clip, all of which are annotated.
    suffixes = (file.suffix.lower() for file in iter_image_paths(directory, ndim=3))
    is_tiff = all(suffix in TIFF_SUFFIXES for suffix in suffixes)
    return VolumeMode.FRAMES if is_tiff else VolumeMode.SLICES


def _read_declared_ndim(directory: Path) -> int | None:
    """Return the dimension of the directory's landmark files or scheme, if they state one."""
    with suppress(ClmError):  # It is reported once the project is open.
        if has_labels(directory):
            return resolve_data(directory).scheme.ndim
    with suppress(ClmError):
        if (path := find_scheme_file(directory)) is not None:
            ndims = {read_scheme(path, default_ndim).ndim for default_ndim in (2, 3)}
            return ndims.pop() if len(ndims) == 1 else None
    return None
