"""Read each TIFF page's pixel size from OME or ImageJ metadata.

The resolution tags alone give a print density, which is no calibration.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import tifffile
from defusedxml import ElementTree

from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.io.images.itk import MM_PER_INCH
from napari_clm.io.images.reader import make_calibration

# Not inches: ImageJ takes those from a printer's DPI, and saves them as if they were measured.
UNITS_MM = {"nm": 1e-6, "mm": 1.0, "cm": 10.0, "m": 1e3} | dict.fromkeys(
    ("um", "µm", "μm", "\\u00B5m", "micron", "microns"), 1e-3
)
# ImageJ does the same with a print resolution that a file stores in pixels per centimeter.
PRINT_RESOLUTIONS_DPI = (72, 96, 150, 300, 600)


def read_calibrations(file: tifffile.TiffFile, pages: Sequence[Any]) -> list[Calibration]:
    """Return the calibration of each of `pages`, before its orientation is applied."""
    if file.ome_metadata:
        return _read_ome_calibrations(file, pages)
    if calibration := _read_imagej_calibration(file.imagej_metadata or {}, pages[0]):
        return [calibration] * len(pages)
    return [make_calibration(*page.resolution) for page in pages]


def read_slice_spacing(file: tifffile.TiffFile, page_index: int) -> float:
    """Return the distance in mm between the slices of the stack of a page; 0 if it is unknown."""
    if file.ome_metadata:
        root = ElementTree.fromstring(file.ome_metadata)
        for pixels in root.iterfind(".//{*}Pixels"):
            if page_index in _iter_page_indices(pixels, root.get("UUID"), file):
                return _read_ome_size(pixels, "PhysicalSizeZ")
        return 0.0
    metadata = file.imagej_metadata or {}
    unit = metadata.get("zunit", metadata.get("unit", ""))
    return abs(float(metadata.get("spacing", 1))) * UNITS_MM.get(unit, 0)  # ImageJ omits a 1.


def _read_ome_size(pixels: Any, name: str) -> float:
    return float(pixels.get(name, 0)) * UNITS_MM.get(pixels.get(f"{name}Unit", "µm"), 0)


def _read_imagej_calibration(metadata: dict[str, Any], page: Any) -> Calibration | None:
    x_resolution, y_resolution = page.resolution
    x_unit = metadata.get("unit", "")
    x_unit_mm, y_unit_mm = UNITS_MM.get(x_unit), UNITS_MM.get(metadata.get("yunit", x_unit))
    if not (x_unit_mm and y_unit_mm and x_resolution and y_resolution):
        return None
    height, width = y_unit_mm / y_resolution, x_unit_mm / x_resolution
    is_print_resolution = x_unit == "cm" and any(
        math.isclose(MM_PER_INCH / width, dpi, rel_tol=5e-4) for dpi in PRINT_RESOLUTIONS_DPI
    )
    return None if is_print_resolution else make_calibration(height, width, CalibrationSource.FILE)


def _read_ome_calibrations(file: tifffile.TiffFile, pages: Sequence[Any]) -> list[Calibration]:
    """Each OME Image (series) has its own pixel size. A page of no series is uncalibrated."""
    root = ElementTree.fromstring(file.ome_metadata or "")
    by_page_index = {}
    for pixels in root.iterfind(".//{*}Pixels"):
        height, width = (_read_ome_size(pixels, f"PhysicalSize{axis}") for axis in "YX")
        calibration = make_calibration(height, width, CalibrationSource.FILE)
        for index in _iter_page_indices(pixels, root.get("UUID"), file):
            by_page_index[index] = calibration
    return [by_page_index.get(page.index, Calibration()) for page in pages]


def _iter_page_indices(
    pixels: Any, file_uuid: str | None, file: tifffile.TiffFile
) -> Iterator[int]:
    """Yield the IFD indices that a Pixels element's TiffData elements assign in this file."""
    page_count = len(file.pages)
    for data in pixels.iterfind("{*}TiffData"):
        uuid = data.find("{*}UUID")
        if uuid is None or uuid.text == file_uuid or uuid.get("FileName") == file.filename:
            first = int(data.get("IFD", 0))
            default_count = 1 if "IFD" in data.attrib else page_count
            count = int(data.get("PlaneCount", data.get("NumPlanes", default_count)))
            yield from range(max(first, 0), min(first + count, page_count))
