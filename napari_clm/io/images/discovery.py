"""Find the images in directories, in natural sort order."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from napari_clm.core.errors import FileError
from napari_clm.io.images.dicom_series import group_stacks
from napari_clm.io.images.file import ImageFile, PixelSize, list_frames, list_image_files
from napari_clm.io.images.mask_directory import MASK_DIRECTORY, is_mask_directory
from napari_clm.io.images.reader_cache import get_reader, wrap_decode_errors
from napari_clm.io.images.registry import SINGLE_FRAME_SUFFIXES, SUFFIXES, VOLUME_SUFFIXES, is_dicom
from napari_clm.io.images.series_index import list_stacks
from napari_clm.io.images.sorting import get_natural_sort_key
from napari_clm.io.validation import wrap_file_errors

Sources = Path | str | Iterable[Path | str]

IGNORED_NAMES = ("__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found", "@eaDir")


def find_images(
    sources: Sources, pixel_size: PixelSize | None = None, ndim: int = 2
) -> list[ImageFile]:
    """Return the results of `iter_images` as a list."""
    return list(iter_images(sources, pixel_size, ndim))


def iter_images(
    sources: Sources, pixel_size: PixelSize | None = None, ndim: int = 2, depth: float = math.inf
) -> Iterator[ImageFile]:
    """Yield each frame of the image files in `sources`, searching directories recursively.

    An image's name is its path relative to the deepest directory that contains all sources, so
    names are unique. `pixel_size`, in mm, applies to files without a calibration.

    `depth` is the maximum number of directory levels to descend.

    With `ndim` 3, yield each volume instead, and skip the 2-D images in directories. A DICOM
    series is named by its directory if that holds no other series, and otherwise by its first
    file.
    """
    paths = [Path(source) for source in ([sources] if isinstance(sources, str | Path) else sources)]
    named_paths = _name_sources(paths)
    for path, name in _deduplicate_series(named_paths) if ndim == 3 else named_paths:
        if not path.is_dir():
            image = ImageFile(path, name, pixel_size=pixel_size, ndim=ndim)
            yield from list_frames(image) or [image]
            continue
        has_images = False
        for directory, prefix, files in walk_directory(
            path, f"{name}/" if name else "", depth=depth
        ):
            if ndim == 3:
                images = _list_volumes(directory, prefix, files, pixel_size)
            else:
                images = _sort_frames_by_series(
                    ImageFile(directory / file, prefix + file, pixel_size=pixel_size)
                    for file in files
                    if is_image(directory / file)
                )
            for image in images:
                has_images = True
                yield image
        if not has_images and ndim == 3:
            raise FileError(
                path, "holds no volumes (NIfTI, NRRD, MetaImage, DICOM series, TIFF stacks)"
            )
        if not has_images:
            raise FileError(path, "holds no images (PNG, JPEG, TIFF, DICOM, NIfTI, video...)")


def contains_volumes(sources: Sources) -> bool:
    """Return whether `sources` hold a volume that can be read. Stops at the first one."""
    with suppress(FileError):
        for image in iter_images(sources, ndim=3):
            with suppress(FileError):
                image.read_header()
                return True
    return False


def iter_image_paths(directory: Path, ndim: int = 2) -> Iterator[Path]:
    """Yield the image paths under `directory` in natural order.

    Files with an image suffix are not opened, unless `ndim` is 3. Then there is one path for each
    volume file or DICOM series, as in `iter_images`.
    """
    for parent, prefix, names in walk_directory(directory):
        if ndim == 3:
            yield from dict.fromkeys(image.path for image in _list_volumes(parent, prefix, names))
        else:
            yield from filter(is_image, (parent / name for name in names))


def iter_mask_directories(directory: Path) -> Iterator[Path]:
    """Yield the mask directories in and under `directory`."""
    for parent, _, _ in walk_directory(directory):
        for child in sorted(parent.glob(MASK_DIRECTORY, case_sensitive=False)):
            if is_mask_directory(child):
                yield child


def _name_sources(paths: list[Path]) -> list[tuple[Path, str]]:
    """Pair each distinct source with its image name or, for a directory, its name prefix."""
    for path in paths:
        if not path.exists():
            raise FileError(path, "no such file or folder")
    by_absolute_path = {Path(os.path.abspath(path)): path for path in paths}  # noqa: PTH100  # Keeps links.
    try:
        common_directory = Path(
            os.path.commonpath([p if p.is_dir() else p.parent for p in by_absolute_path])
        )
    except ValueError:  # On several drives.
        return [
            (path, absolute_path.as_posix()) for absolute_path, path in by_absolute_path.items()
        ]
    return [
        (path, "/".join(absolute_path.relative_to(common_directory).parts))
        for absolute_path, path in by_absolute_path.items()
        if not any(parent in by_absolute_path for parent in absolute_path.parents)
    ]


def walk_directory(
    directory: Path, prefix: str = "", ancestors: tuple[Path, ...] = (), depth: float = math.inf
) -> Iterator[tuple[Path, str, list[str]]]:
    """Walk `directory` recursively, skipping hidden entries, `IGNORED_NAMES` and masks.

    Parameters
    ----------
    prefix : str
        Prepended to the relative paths.
    ancestors : tuple of Path
        The resolved directories above this one, to detect symbolic link cycles.
    depth : float
        The maximum number of levels to descend.

    Yields
    ------
    tuple
        A directory, its relative path with a trailing slash, and its file names in natural order.
    """
    if (real_path := directory.resolve()) in ancestors or len(ancestors) > depth:
        return
    files: list[str] = []
    directories: list[str] = []
    with wrap_file_errors(directory, "cannot be listed"), os.scandir(directory) as entries:
        for entry in entries:
            if not entry.name.startswith(".") and entry.name not in IGNORED_NAMES:
                (directories if entry.is_dir() else files).append(entry.name)
    yield directory, prefix, sorted(files, key=get_natural_sort_key)
    for name in sorted(directories, key=get_natural_sort_key):
        if is_mask_directory(directory / name):
            continue
        if os.access(directory / name, os.R_OK | os.X_OK):
            yield from walk_directory(
                directory / name, f"{prefix}{name}/", (*ancestors, real_path), depth
            )
        else:  # Listed like a damaged file, so that a batch reports it and continues.
            yield directory, prefix, [name]


def is_image(path: Path) -> bool:
    """Return whether `path` has an image suffix or is DICOM, whose file names are arbitrary."""
    if path.name.lower().endswith(SUFFIXES):
        return True
    try:
        return is_dicom(path) or path.is_dir()
    except OSError:
        return not path.suffix  # Listed, so that it is reported rather than skipped.


def _list_volumes(
    directory: Path, prefix: str, names: list[str], pixel_size: PixelSize | None = None
) -> Iterator[ImageFile]:
    """Yield the volumes that the files `names` of `directory` hold, and the damaged files.

    `prefix` is the name of `directory` with a trailing slash, or empty for the root.
    """
    paths = [directory / name for name in names if _may_hold_volume(directory / name)]
    has_dicom = any(_is_readable_dicom(path) for path in paths)
    stacks = list_stacks(directory) if has_dicom else []
    first_paths = {stack[0].path for stack in stacks}
    slice_paths = {member.path for stack in stacks for member in stack}
    for path in paths:
        image = ImageFile(path, prefix + path.name, pixel_size=pixel_size, ndim=3)
        if path in first_paths and len(stacks) == 1 and prefix:
            yield from list_frames(replace(image, path=directory, name=prefix.removesuffix("/")))
        elif path in first_paths or not (path in slice_paths or _is_flat_dicom(path)):
            yield from list_frames(image)


def _may_hold_volume(path: Path) -> bool:
    name = path.name.lower()
    return name.endswith(VOLUME_SUFFIXES) or (not name.endswith(SUFFIXES) and is_image(path))


def _is_readable_dicom(path: Path) -> bool:
    with suppress(OSError):
        return is_dicom(path)
    return False


def _is_flat_dicom(path: Path) -> bool:
    """Return whether `path` is an intact DICOM file whose own frames form no volume."""
    with suppress(FileError), wrap_decode_errors(path):
        return is_dicom(path) and not group_stacks(get_reader(path).list_slices())
    return False


def _deduplicate_series(sources: list[tuple[Path, str]]) -> Iterator[tuple[Path, str]]:
    """Keep only the first of the `sources` that are slices of one DICOM series."""
    listed_slices: set[Path] = set()
    for path, name in sources:
        if path not in listed_slices:
            yield path, name
            with suppress(FileError):
                listed_slices.update(() if path.is_dir() else list_image_files(path, 3))


def _sort_frames_by_series(files: Iterable[ImageFile]) -> Iterator[ImageFile]:
    """Yield the frames of `files`, with DICOM slices last, by series and instance number."""
    slices: dict[bytes, list[tuple[int, list[ImageFile]]]] = {}
    for file in files:
        frames, series = list_frames(file), None
        if not file.name.lower().endswith(SINGLE_FRAME_SUFFIXES):
            with suppress(FileError):
                series = get_reader(file.path).series
        if series is None:
            yield from frames
        else:
            slices.setdefault(series[0], []).append((series[1], frames))
    for members in slices.values():
        for _, frames in sorted(members, key=lambda member: member[0]):
            yield from frames
