"""Resolve the image names in a landmark file to image files."""

import math
import operator
import os
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath, PureWindowsPath

from napari_clm.core.errors import FileError
from napari_clm.io.images import ImageFile, iter_images, list_frames
from napari_clm.io.images.discovery import is_image, walk_directory
from napari_clm.io.images.registry import detect_reader_name, strip_image_suffix


class ImageResolver:
    """An index of the images that landmark files may refer to.

    Parameters
    ----------
    root : Path
        A directory or one image. It is listed only if a name is not an exact relative path.
    pixel_size : float, optional
        In mm, for images without a calibration.
    images : iterable of ImageFile, optional
        The only candidates, in place of the contents of `root`.
    depth : float
        The maximum number of directory levels to descend.

    Attributes
    ----------
    ndim : int or None
        That of `images`, if they were given.
    """

    def __init__(
        self,
        root: Path,
        pixel_size: float | None = None,
        images: Iterable[ImageFile] | None = None,
        depth: float = math.inf,
    ) -> None:
        self._depth = depth
        self.root = root
        self.pixel_size = pixel_size
        self._explicit_images = None if images is None else {image.name: image for image in images}
        self.ndim = next((image.ndim for image in (self._explicit_images or {}).values()), None)
        if images is None and root.is_file():
            self._explicit_images = {root.name: ImageFile(root, root.name, pixel_size=pixel_size)}

    def find_image(
        self, name: str, annotation_path: Path, is_name_inferred: bool = False, ndim: int = 2
    ) -> ImageFile | None:
        """Return the image called `name` in the landmark file `annotation_path`, or None.

        Letter case, slash direction and a missing suffix are ignored. The directories that both
        paths include must match, so that one patient's IM1 never resolves to another's. An absolute
        or inferred name resolves to the image with the most trailing path components in common. A
        tie raises `FileError`.

        With `ndim` 3, the result is a volume, and `name` may be the directory of a DICOM series.
        """
        if exact_match := self._find_exact_match(name.replace("\\", "/"), annotation_path, ndim):
            return replace(exact_match, ndim=ndim)
        if ndim == 3 and self.ndim != 3:
            return self.volumes.find_image(name, annotation_path, is_name_inferred, ndim)
        target_parts = _split_normalized_path(name)
        if is_name_inferred:
            target_parts = (
                _split_normalized_path(annotation_path.absolute().parent.as_posix())
                + target_parts[-1:]
            )
        allow_partial_match = (
            is_name_inferred or bool(PureWindowsPath(name).anchor) or target_parts[:1] == ("..",)
        )
        candidates = [
            (_count_common_trailing_parts(target_parts, parts), len(parts), image)
            for image in self._by_base_name.get(target_parts[-1] if target_parts else "", ())
            if (self._explicit_images is not None or is_image(image.path))
            and (parts := _split_normalized_path(image.name))
        ]
        ranked = [
            (
                (common_count, common_count == length, image.path.parent == annotation_path.parent),
                image,
            )
            for common_count, length, image in candidates
            if allow_partial_match or common_count == min(length, len(target_parts))
        ]
        if not ranked:
            return next(self.iter_files()) if is_name_inferred and self.root.is_file() else None
        best_rank = max(rank for rank, _ in ranked)
        best, *others = (image for rank, image in ranked if rank == best_rank)
        if others:
            raise FileError(annotation_path, f"{name!r} could be {best.name} or {others[0].name}")
        return best

    @property
    def has_images(self) -> bool:
        return any(is_image(image.path) for image in self.iter_files())

    @cached_property
    def ordered_frames(self) -> list[ImageFile]:
        """All frames, in the order of the directory opened as a stack."""
        if self._explicit_images is None:
            return list(iter_images(self.root, self.pixel_size))
        return [frame for image in self._explicit_images.values() for frame in list_frames(image)]

    @cached_property
    def volumes(self) -> ImageResolver:
        """A resolver whose candidates are the volumes, with one for each DICOM series."""
        if self.ndim == 3:
            return self
        volumes: list[ImageFile] = []
        if self._explicit_images is not None:
            volumes = [replace(image, frame=None, ndim=3) for image in self.iter_files()]
        else:
            with suppress(FileError):  # There is no volume.
                volumes += iter_images(self.root, self.pixel_size, ndim=3, depth=self._depth)
        resolver = ImageResolver(self.root, self.pixel_size, volumes)
        resolver.ndim = 3
        return resolver

    def _find_exact_match(self, name: str, annotation_path: Path, ndim: int) -> ImageFile | None:
        if self._explicit_images is not None:
            image = self._explicit_images.get(name)
            if image is None and ndim == 3 and _is_series_file(self.root, name):
                return self._explicit_images.get(name.rpartition("/")[0])
            return image
        if PureWindowsPath(name).drive.startswith("\\\\"):  # Never access a UNC host.
            return None
        for directory in (annotation_path.parent, self.root):
            path = directory / name
            is_file = os.path.isfile(path)  # noqa: PTH113  # Never raises.
            if is_image(path) if is_file else ndim == 3 and _is_series_directory(path):
                relative_name = Path(os.path.relpath(path, self.root)).as_posix()
                if directory == self.root or not relative_name.startswith("../"):
                    return ImageFile(path, relative_name, pixel_size=self.pixel_size)
        return None

    def iter_files(self) -> Iterator[ImageFile]:
        """Yield the candidates. Those from a directory include files that are not images."""
        if self._explicit_images is not None:
            yield from self._explicit_images.values()
            return
        for directory, prefix, names in walk_directory(self.root, depth=self._depth):
            for name in names:
                yield ImageFile(directory / name, prefix + name, pixel_size=self.pixel_size)

    @cached_property
    def _by_base_name(self) -> dict[str, list[ImageFile]]:
        index: dict[str, list[ImageFile]] = {}
        for image in self.iter_files():
            base = _split_normalized_path(image.name)[-1]
            for key in {base, strip_image_suffix(base)}:
                index.setdefault(key, []).append(image)
        return index


def _is_series_directory(path: Path) -> bool:
    """Return whether `path` is a directory with a DICOM file in it."""
    with suppress(OSError, ValueError):
        files = (file for file in path.iterdir() if file.is_file())
        return any(detect_reader_name(file) == "dicom.DicomReader" for file in files)
    return False


def _is_series_file(root: Path, name: str) -> bool:
    """Return whether `name` is the relative path of a file under `root`, such as a DICOM slice."""
    return not PureWindowsPath(name).anchor and os.path.isfile(root / name)  # noqa: PTH113


def _split_normalized_path(name: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFKC", name).casefold().replace("\\", "/")).parts


def _count_common_trailing_parts(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    """Count the equal trailing components of two paths whose base names are known to match."""
    is_equal = map(operator.eq, first[-2::-1], second[-2::-1], strict=False)
    return 1 + sum(takewhile(bool, is_equal))
