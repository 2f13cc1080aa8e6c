"""The Sequence of Ultrasound Regions (DICOM PS3.3 C.8.5.5), in which each region has a scale."""

import math

from pydicom import Dataset

from napari_clm.core.image import Calibration, CalibrationRegion, CalibrationSource
from napari_clm.io.images.reader import make_calibration

# Region Spatial Format, C.8.5.5.1.1. Other formats (ECG, graphics) are drawn over these.
TISSUE_2D, M_MODE, SPECTRAL = 1, 2, 3
CENTIMETERS = 3  # Physical Units X Direction and Y Direction, C.8.5.5.1.15.
# Scanners overstate a region by a few pixels. A larger excess means that the image was resized or
# cropped after the regions were recorded.
MAX_REGION_EXTENT = 1.1


def read_region_calibration(tags: Dataset) -> Calibration | None:
    """Read an ultrasound image's calibration from its regions.

    Returns
    -------
    Calibration or None
        None if no region has a length scale. Uncalibrated if a region extends beyond
        `MAX_REGION_EXTENT` times the image's size.
    """
    shape = (int(tags.Rows), int(tags.Columns))
    regions = tuple(
        _read_region(item, shape)
        for item in tags.get("SequenceOfUltrasoundRegions") or ()
        if item.get("RegionSpatialFormat", TISSUE_2D) in (TISSUE_2D, M_MODE, SPECTRAL)
    )
    spacings = [r.spacing for r in sorted(regions, key=_compute_area, reverse=True) if r.spacing]
    if not spacings:
        return None
    if any(r.maximum[axis] > MAX_REGION_EXTENT * shape[axis] for r in regions for axis in (0, 1)):
        return Calibration()
    main_spacing = next(filter(all, spacings), (spacings[0][0], spacings[0][0]))
    return Calibration(main_spacing, CalibrationSource.ULTRASOUND, regions)


def _read_region(item: Dataset, shape: tuple[int, int]) -> CalibrationRegion:
    minimum = (item.get("RegionLocationMinY0") or 0, item.get("RegionLocationMinX0") or 0)
    maximum = (
        item.get("RegionLocationMaxY1") or shape[0] - 1,
        item.get("RegionLocationMaxX1") or shape[1] - 1,
    )
    height, width = (
        10 * abs(item.get(f"PhysicalDelta{axis}") or 0)
        if item.get(f"PhysicalUnits{axis}Direction") == CENTIMETERS
        else 0.0
        for axis in "YX"
    )
    is_m_mode = item.get("RegionSpatialFormat") == M_MODE
    validated = make_calibration(
        height, height if is_m_mode else width, CalibrationSource.ULTRASOUND
    )
    spacing = (height, 0.0 if is_m_mode else width) if validated.unit == "mm" else None
    return CalibrationRegion(minimum, maximum, spacing)


def _compute_area(region: CalibrationRegion) -> int:
    return math.prod(
        last - first for first, last in zip(region.minimum, region.maximum, strict=True)
    )
