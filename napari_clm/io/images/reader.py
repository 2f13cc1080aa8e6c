"""The interface that the reader of each image format implements."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_clm.core.display_window import DisplayWindow
from napari_clm.core.errors import FileError
from napari_clm.core.frozen_model import BoolArray, FloatArray
from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.voxel_grid import VoxelGrid

if TYPE_CHECKING:
    from napari_clm.io.images.dicom_series import DicomSlice

Pixels = NDArray[Any]

MAX_ASPECT_RATIO = 100  # A larger pixel aspect ratio in a header is treated as invalid.
RAS_TO_LPS = np.array([-1.0, -1.0, 1.0])
NOT_A_VOLUME = (
    "is not a volume, and the landmarks are 3-D; volumes are NIfTI, NRRD and MetaImage files, "
    "DICOM series and TIFF stacks"
)


@dataclass(frozen=True)
class ImageHeader:
    """The metadata of an upright frame or a volume, available without decoding it.

    Attributes
    ----------
    shape : (height, width) or (slices, height, width)
    frame_count : int
        The number of frames in the file; for a volume, the number of volumes (time points).
    plane : (3, 3) array, optional
        ``(row, column, 1) @ plane`` is a pixel's position in LPS millimeters as ITK computes
        it, if the file records a patient position. Use `calibration` for lengths.
    orientation : int
        The EXIF code, 1 to 8, of the transform from the stored pixel array to the upright frame.
    itk_spacing : (x, y), optional
        The spacing in mm that ITK, and so 3D Slicer, reads from a DICOM, TIFF, JPEG or PNG file.
        It may be a print resolution. None where ITK uses 1.
    itk_orientation : int
        The EXIF code of the transform that ITK applies to the stored pixel array.
    affine : (4, 4) array, optional
        Of a volume: maps array indices to world coordinates; see `VoxelGrid`.
    modality : str
        Of a DICOM volume: its Modality, such as "CT".
    window : DisplayWindow, optional
        Of a DICOM volume: the linear display window of its middle slice.
    """

    shape: tuple[int, ...]
    frame_count: int = 1
    calibration: Calibration = field(default_factory=Calibration)
    plane: FloatArray | None = field(default=None, compare=False)
    orientation: int = field(default=1, compare=False, kw_only=True)
    itk_spacing: tuple[float, float] | None = field(default=None, compare=False, kw_only=True)
    itk_orientation: int = field(default=1, compare=False, kw_only=True)
    affine: FloatArray | None = field(default=None, compare=False, kw_only=True)
    modality: str = field(default="", compare=False, kw_only=True)
    window: DisplayWindow | None = field(default=None, compare=False, kw_only=True)

    @property
    def grid(self) -> VoxelGrid:
        """A volume's geometry."""
        return VoxelGrid(self.shape, np.eye(4) if self.affine is None else self.affine)

    def find_outside(self, landmarks: Landmarks) -> BoolArray:
        """Return an (n,) mask of the `landmarks` over half a pixel outside the frame or volume."""
        if self.affine is None:
            return landmarks.find_outside(self.shape)
        return self.grid.find_outside(landmarks.points)


class VolumeReader:
    """The volumes in a file or DICOM series. The default implementation has none."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def count_volumes(self) -> int:
        """Return the number of volumes: one for each time point and channel."""
        return 0

    def read_volume_header(self, frame: int) -> ImageHeader:
        """Return the header of the volume with the 0-based index `frame`."""
        raise FileError(self.path, NOT_A_VOLUME)

    def read_volume(self, frame: int) -> Pixels:
        """Decode the volume `frame` in storage order, with larger values brighter.

        The shape is (slices, height, width), followed by the channels if there are several.
        """
        raise FileError(self.path, NOT_A_VOLUME)


class ImageReader(VolumeReader, ABC):
    """An image file whose header has been read. Instances are shared between threads."""

    frame_count = 1
    cached_bytes = 0
    """The size of the pixel data that the reader may keep in memory."""
    series: tuple[bytes, int] | None = None
    """The series UID and instance number, if the file is a slice of a DICOM series."""

    @abstractmethod
    def read_header(self, frame: int) -> ImageHeader:
        """Return the header of the frame with the 0-based index `frame`."""

    @abstractmethod
    def read_pixels(self, frame: int) -> Pixels:
        """Decode `frame` upright, with larger values brighter.

        The shape is (height, width), or (height, width, channels) with 2 to 4 channels and alpha
        last.
        """

    def read_gray(self, frame: int) -> Pixels | None:
        """Decode `frame` directly to gray; None if that is no faster than `read_pixels`."""
        return None

    def read_window(self, frame: int) -> DisplayWindow | None:
        """Return the display window that the file gives for `frame`, if there is one."""
        return None

    def read_frames(self, frames: list[int]) -> Iterator[Pixels]:
        """Decode `frames` in that order, as `read_pixels` does."""
        return map(self.read_pixels, frames)

    def list_slices(self) -> list[DicomSlice]:
        """List the frames of a DICOM file that can be part of a volume."""
        return []


def make_volume_affine(lps_steps: ArrayLike, lps_origin: ArrayLike = (0, 0, 0)) -> FloatArray:
    """Return the (4, 4) map from (slice, row, column) indices to RAS coordinates.

    Parameters
    ----------
    lps_steps : (3, 3) array
        The LPS offsets to the next column, the next row and the next slice, one in each row.
    lps_origin : (3,) array
        The LPS position of the first voxel's center.
    """
    affine = np.eye(4)
    affine[:3] = (np.vstack([np.asarray(lps_steps)[::-1], lps_origin]) * RAS_TO_LPS).T
    return affine + 0.0  # Replaces -0.0.


def make_calibration(
    height: float, width: float, source: CalibrationSource = CalibrationSource.NONE
) -> Calibration:
    """Create a calibration from a header's pixel `height` and `width`, in mm.

    An invalid size gives the default calibration. Without a `source`, only the aspect ratio is
    kept.
    """
    height, width = float(height), float(width)
    if not (
        0 < height < math.inf
        and width > 0
        and 1 / MAX_ASPECT_RATIO < height / width < MAX_ASPECT_RATIO
    ):
        return Calibration()
    unit = min(height, width) if source is CalibrationSource.NONE else 1.0
    return Calibration((height / unit, width / unit), source)
