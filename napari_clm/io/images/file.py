"""One frame of an image file, or one volume, loaded on demand."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from napari_clm.core.errors import FileError
from napari_clm.core.image import Calibration, CalibrationSource, Image, Magnification
from napari_clm.core.limits import MAX_PIXELS, MAX_VOXELS
from napari_clm.core.voxel_grid import is_valid_affine
from napari_clm.io.images.dicom_series import DicomSeries
from napari_clm.io.images.pixels import convert_volume_to_gray, split_gray_and_color
from napari_clm.io.images.reader import NOT_A_VOLUME, ImageHeader, ImageReader, Pixels, VolumeReader
from napari_clm.io.images.reader_cache import (
    FileSignature,
    get_file_signature,
    get_reader,
    list_file_parts,
    wrap_decode_errors,
)
from napari_clm.io.images.registry import SINGLE_FRAME_SUFFIXES, is_dicom
from napari_clm.io.images.series_index import find_stack
from napari_clm.io.validation import wrap_file_errors

PixelSize = float | tuple[float, float, float]


@dataclass(frozen=True)
class ImageFile:
    """An `ImageSource` on disk.

    Attributes
    ----------
    calibration : optional
        Overrides the file's calibration.
    pixel_size : optional
        In mm, for a file that has no calibration; the shorter side of a non-square pixel.
        For a volume, either one size or the voxel's (width, height, slice spacing).
    ndim : int
        With 3, the whole file is one volume and `frame` is a time point. `path` may then be the
        directory of a DICOM series, or any of its files.
    magnification : optional
        A typed radiographic magnification factor, in place of the file's.
    """

    path: Path
    name: str
    frame: int | None = None
    calibration: Calibration | None = None
    mirrored: bool = False
    pixel_size: PixelSize | None = None
    ndim: int = 2
    magnification: float | None = None

    @property
    def digest(self) -> str:
        """The file's SHA-256, followed by the frame index if there is one."""
        digest = compute_file_digest(self.path, self.ndim)
        return digest if self.frame is None else f"{digest}:{self.frame}"

    def read_header(self) -> ImageHeader:
        """Read the frame's size and calibration, without decoding its pixels."""
        with wrap_decode_errors(self.path):
            if self.ndim == 3:
                return self._build_volume_header(get_volume_reader(self.path))
            return self._build_header(get_reader(self.path))

    def read_calibration(self) -> Calibration:
        """Read the frame's calibration, with `calibration` and `pixel_size` applied."""
        return self.read_header().calibration

    def count_voxels(self) -> int:
        """Read the size of the volume from its header; 0 for a 2-D image."""
        return math.prod(self.read_header().shape) if self.ndim == 3 else 0

    def load(self, color: bool = False) -> Image:
        """Decode the frame. With `color`, keep its colors and display window too."""
        if self.ndim == 3:
            return self._load_volume()
        with wrap_decode_errors(self.path):
            reader, frame = get_reader(self.path), self.frame or 0
            header = self._build_header(reader)
            gray, colors = reader.read_gray(frame), None
            if gray is None or color:
                luma, colors = split_gray_and_color(reader.read_pixels(frame))
                gray = luma if gray is None else gray
            window = reader.read_window(frame) if color else None
        self._validate_shape(gray.shape, header)
        return Image(
            gray, header.calibration, self.mirrored, colors if color else None, window=window
        )

    def _load_volume(self) -> Image:
        with wrap_decode_errors(self.path):
            reader = get_volume_reader(self.path)
            header = self._build_volume_header(reader)
            voxels = convert_volume_to_gray(reader.read_volume(self.frame or 0))
        self._validate_shape(voxels.shape, header)
        return Image(
            voxels, header.calibration, self.mirrored, affine=header.affine, window=header.window
        )

    def _validate_shape(self, shape: tuple[int, ...], header: ImageHeader) -> None:
        if shape != header.shape:
            raise FileError(
                self.path, f"is damaged: its pixels have shape {shape}, not {header.shape}"
            )

    def _validate_frame(self, frame_count: int) -> None:
        if not 0 <= (self.frame or 0) < frame_count:
            raise FileError(self.path, f"has no frame {self.frame}; its last is {frame_count - 1}")

    def _build_header(self, reader: ImageReader) -> ImageHeader:
        """Validate the frame index and image size, and apply the calibration overrides."""
        if reader.frame_count == 0:
            raise FileError(self.path, "holds no image")
        self._validate_frame(reader.frame_count)
        header = reader.read_header(self.frame or 0)
        height, width = header.shape
        if not 0 < height * width <= MAX_PIXELS:
            raise FileError(
                self.path, f"is {width} × {height} pixels; the limit is {MAX_PIXELS:,} in all"
            )
        return self._apply_calibration(header)

    def _build_volume_header(self, reader: VolumeReader) -> ImageHeader:
        """Validate the frame index, size and geometry, and apply the calibration overrides."""
        if (volume_count := reader.count_volumes()) == 0:
            raise FileError(self.path, NOT_A_VOLUME)
        self._validate_frame(volume_count)
        header = reader.read_volume_header(self.frame or 0)
        if min(header.shape) < 1 or math.prod(header.shape) > MAX_VOXELS:
            size = " × ".join(map(str, header.shape[::-1]))
            raise FileError(self.path, f"is {size} voxels; the limit is {MAX_VOXELS:,} in all")
        if not is_valid_affine(header.grid.affine):
            raise FileError(self.path, "is damaged: its voxel size or orientation is invalid")
        return self._apply_calibration(header)

    def _apply_calibration(self, header: ImageHeader) -> ImageHeader:
        """Return `header` with `calibration`, `pixel_size` and `magnification` applied."""
        calibration = self.calibration or header.calibration
        if calibration.source is CalibrationSource.NONE and self.pixel_size:
            if not isinstance(self.pixel_size, tuple):
                spacing = calibration.relative_spacing * self.pixel_size
            elif self.ndim == 3:
                spacing = np.array(self.pixel_size, dtype=float)
            else:
                raise FileError(self.path, f"is 2-D, but pixel_size is {self.pixel_size}")
            calibration = Calibration(tuple(spacing.tolist()), CalibrationSource.GIVEN)
        if self.magnification:
            calibration = calibration.with_magnification(Magnification(self.magnification, "typed"))
        return replace(header, calibration=calibration)


def list_frames(image: ImageFile) -> list[ImageFile]:
    """List the frames of the file of `image`: its 2-D images, or its volumes if `ndim` is 3.

    A damaged file yields one item, whose `load` raises the error.
    """
    single_image = replace(image, frame=None)
    if image.ndim == 2 and image.path.name.lower().endswith(SINGLE_FRAME_SUFFIXES):
        return [single_image]
    try:
        if image.ndim == 3:
            with wrap_decode_errors(image.path):
                frame_count = get_volume_reader(image.path).count_volumes()
        else:
            frame_count = get_reader(image.path).frame_count
    except FileError:
        return [single_image]
    return (
        [single_image]
        if frame_count == 1
        else [replace(image, frame=frame) for frame in range(frame_count)]
    )


def list_image_files(path: Path, ndim: int = 2) -> list[Path]:
    """List the files that hold the image at `path`.

    They are the slices of a DICOM series if `ndim` is 3, a detached header and its data, or else
    just `path`.
    """
    with wrap_file_errors(path, "cannot be read"):
        if ndim == 3 and is_series(path):
            return list(dict.fromkeys(member.path for member in find_stack(path)))
        return list_file_parts(path)


def compute_file_digest(path: Path, ndim: int = 2) -> str:
    """Return the hexadecimal SHA-256 of the file at `path`, cached until the file changes.

    For an image of several files, it is the SHA-256 of their sorted digests.
    """
    with wrap_file_errors(path, "cannot be read"):
        try:
            files = list_image_files(path, ndim)
        except FileError:  # Reported when the image is loaded.
            files = [path]
        digests = sorted({_compute_cached_digest(file, get_file_signature(file)) for file in files})
    return hashlib.sha256("".join(digests).encode()).hexdigest() if digests[1:] else digests[0]


def get_volume_reader(path: Path) -> VolumeReader:
    """Return a reader for the volumes of the file or DICOM series at `path`."""
    with wrap_decode_errors(path):
        if is_series(path):
            return DicomSeries(path, find_stack(path), _decode_frames)
        return get_reader(path)


def is_series(path: Path) -> bool:
    """Return whether the volume at `path` is assembled from DICOM slices."""
    with wrap_file_errors(path, "cannot be read"):
        return path.is_dir() or is_dicom(path)


def _decode_frames(path: Path, frames: list[int]) -> Iterator[Pixels]:
    with wrap_decode_errors(path):
        yield from get_reader(path).read_frames(frames)


@lru_cache(maxsize=1 << 15)
def _compute_cached_digest(path: Path, signature: FileSignature) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
