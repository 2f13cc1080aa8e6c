"""The spatial calibration and hyperstack dimensions that ImageJ gives an image file."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import CalibrationSource
from napari_clm.io.images.file import ImageFile, get_reader
from napari_clm.io.images.pixels import swap_if_transposed
from napari_clm.io.images.reader import ImageReader
from napari_clm.io.images.registry import detect_reader_name
from napari_clm.io.validation import wrap_file_errors

HYPERSTACK_AXES = "TZC"  # ImageJ's stack index varies fastest in C.
RESOLUTION_UNITS = {2: "inch", 3: "cm"}  # Values of the TIFF tag ResolutionUnit.
SCREEN_DPI = 72  # ImageJ treats this resolution as no calibration.
UNIT_ALIASES = dict.fromkeys(("µm", "μm", "\\u00B5m", "micron", "microns"), "um") | {
    "inches": "inch",
    "pixel": "px",
    "pixels": "px",
}


@dataclass(frozen=True)
class ImagejScale:
    """The map from stored (row, column) to the (Y, X) of ImageJ's measurements.

    Attributes
    ----------
    unit : str
        Such as "inch", "cm", "mm" or "um"; "px" if only the origin or y direction is set.
    step : (float, float)
        `unit` per row and per column. The first is negative if y is inverted.
    origin : (float, float)
        The (row, column) that is measured as (0, 0).
    """

    unit: str
    step: tuple[float, float]
    origin: tuple[float, float] = (0.0, 0.0)

    def convert_to_pixels(self, points: FloatArray) -> FloatArray:
        """Return the stored (row, column) of (n, 2) measurements (Y, X)."""
        return points / np.array(self.step) + self.origin


@dataclass(frozen=True)
class ImagejView:
    """What ImageJ derives from a file's metadata.

    Attributes
    ----------
    scale : ImagejScale or None
        None if ImageJ measures in pixels.
    dimensions : dict
        For a hyperstack, the size of each of the axes T, Z and C that is larger than 1, the
        slowest in the file's page order first. Empty for any other file.
    """

    scale: ImagejScale | None = None
    dimensions: dict[str, int] = field(default_factory=dict)

    def get_frame(self, position: dict[str, int]) -> int:
        """Return the page index of a 0-based hyperstack `position`, keyed by axis."""
        indices = [position[axis] for axis in self.dimensions]
        return int(np.ravel_multi_index(indices, list(self.dimensions.values())))

    def get_position(self, frame: int) -> dict[str, int]:
        """Return the 0-based hyperstack position of the page with index `frame`."""
        indices = np.unravel_index(frame, list(self.dimensions.values()))
        return dict(zip(self.dimensions, map(int, indices), strict=True))

    def convert_stack_index(self, index: int) -> int:
        """Return the page index of ImageJ's 0-based stack `index`. OME page orders may differ."""
        sizes = [self.dimensions.get(axis, 1) for axis in HYPERSTACK_AXES]
        if not self.dimensions or index >= math.prod(sizes):
            return index
        indices = map(int, np.unravel_index(index, sizes))
        return self.get_frame(dict(zip(HYPERSTACK_AXES, indices, strict=True)))


def read_imagej_view(path: Path) -> ImagejView:
    """Read how ImageJ calibrates and indexes the image file at `path`, without decoding it."""
    return _read_view(get_reader(path))


@lru_cache(maxsize=8)  # A reader is replaced when its file changes.
def _read_view(reader: ImageReader) -> ImagejView:
    if detect_reader_name(reader.path) != "tiff.TiffReader":
        return ImagejView(_read_header_scale(reader.path, "mm", 1.0))
    import tifffile

    with (
        wrap_file_errors(reader.path, "cannot be read as an image", Exception),
        tifffile.TiffFile(reader.path) as file,
    ):
        sizes = zip(file.series[0].axes, file.series[0].shape, strict=True)
        dimensions = {axis: size for axis, size in sizes if axis in HYPERSTACK_AXES and size > 1}
        # Fiji opens OME-TIFF with Bio-Formats, which calibrates in micrometers.
        scale = (
            _read_header_scale(reader.path, "um", 1e3) if file.is_ome else _read_tiff_scale(file)
        )
    is_hyperstack = len(dimensions) > 1 and math.prod(dimensions.values()) == reader.frame_count
    return ImagejView(scale, dimensions if is_hyperstack else {})


def _read_header_scale(path: Path, unit: str, units_per_mm: float) -> ImagejScale | None:
    header = ImageFile(path, path.name).read_header()
    if header.calibration.source in (CalibrationSource.NONE, CalibrationSource.ULTRASOUND):
        return None
    height, width = header.calibration.spacing
    height, width = swap_if_transposed((height, width), header.orientation)
    return ImagejScale(unit, (height * units_per_mm, width * units_per_mm))


def _read_tiff_scale(file: Any) -> ImagejScale | None:
    """Follow ImageJ's TiffDecoder, FileOpener.setCalibration and Calibration.getY."""
    page, metadata = file.pages.first, file.imagej_metadata or {}
    x_resolution, y_resolution = page.resolution
    unit = RESOLUTION_UNITS.get(page.tags.valueof("ResolutionUnit"))
    if unit == "inch" and x_resolution == SCREEN_DPI:
        unit = None
    unit = metadata.get("unit") or unit
    if unit is None or "XResolution" not in page.tags or not (x_resolution and y_resolution):
        unit, x_resolution, y_resolution = "px", 1, 1
    row, column = (float(metadata.get(key, 0)) for key in ("yorigin", "xorigin"))
    if metadata.get("inverty"):
        row, y_resolution = row or page.imagelength - 1, -y_resolution
    step = (1 / y_resolution, 1 / x_resolution)
    if step == (1, 1) and row == column == 0:
        return None
    return ImagejScale(UNIT_ALIASES.get(unit, unit), step, (row, column))
