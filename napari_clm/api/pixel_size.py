"""Apply the `pixel_size` argument to the records of DATA."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.formatting import format_name_list
from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.io.formats import Annotations, Record
from napari_clm.io.images import ImageFile, PixelSize

PIXEL_SIZE_TOLERANCE = 1e-3  # Relative: headers round their spacing.


def validate_pixel_size(pixel_size: PixelSize | None, ndim: int = 3) -> None:
    """Raise `ClmError` unless `pixel_size` is None, a positive size, or three for volumes."""
    if pixel_size is None:
        return
    if np.ndim(pixel_size) and not (isinstance(pixel_size, tuple) and len(pixel_size) == ndim == 3):
        raise ClmError(
            "pixel_size must be one number or, for volumes, a tuple (width, height, slice "
            f"spacing); got {pixel_size} for {ndim}-D landmarks."
        )
    if not all(0 < size < math.inf for size in np.ravel(pixel_size)):
        raise ClmError(f"The pixel size must be above 0 mm, got pixel_size={pixel_size}.")


def apply_pixel_size(
    annotations: Annotations, pixel_size: PixelSize, override: bool
) -> Annotations:
    """Calibrate the records that have no calibration or, with `override`, all of them."""
    ndim = annotations.scheme.ndim
    validate_pixel_size(pixel_size, ndim)
    given_calibration = _make_given_calibration(np.full(ndim, pixel_size))
    size_text = ",".join(f"{size:g}" for size in np.ravel(pixel_size))
    conflicts = [] if override else list(_iter_conflicts(annotations, float(np.min(pixel_size))))
    if conflicts and len(conflicts) == len(annotations.records):
        record, size = conflicts[0]
        raise FileError(
            record.file.path if record.file else record.annotation_path,
            f"has its own pixel size, {size:g} mm, like every image here, so "
            f"--pixel-size {size_text} would have no effect; leave it out, or add "
            "--override-pixel-size",
        )

    def calibrate_record(record: Record) -> Record:
        if record.file is None:
            return replace(
                record,
                calibration=given_calibration
                if override
                else record.calibration or given_calibration,
            )
        if override:
            return replace(record, calibration=None, file=_override_size(record.file, pixel_size))
        return replace(
            record, file=replace(record.file, pixel_size=record.file.pixel_size or pixel_size)
        )

    notes = annotations.notes
    if conflicts:
        names = format_name_list([record.image for record, _ in conflicts])
        notes += (f"These keep their own pixel size, not {size_text} mm: {names}.",)
    return replace(
        annotations, records=tuple(map(calibrate_record, annotations.records)), notes=notes
    )


def _override_size(file: ImageFile, pixel_size: PixelSize) -> ImageFile:
    """Scale `file` so that the shortest side of its pixels is `pixel_size`."""
    file = replace(file, calibration=None, pixel_size=None)
    calibration, side = _read_calibration(file)
    if np.ndim(pixel_size) and calibration.unit == "mm":
        raise FileError(file.path, "has its own voxel size, which one --pixel-size can only scale")
    spacing = np.divide(calibration.spacing, side) * pixel_size
    return replace(file, calibration=_make_given_calibration(spacing))


def _iter_conflicts(annotations: Annotations, pixel_size: float) -> Iterator[tuple[Record, float]]:
    """Yield each record in mm and its shortest pixel side, if that is not `pixel_size`."""
    for record in annotations.records:
        if record.file:
            calibration, side = _read_calibration(record.file)
        else:
            calibration = record.calibration or Calibration()
            side = min(calibration.spacing)
        is_equal = math.isclose(side, pixel_size, rel_tol=PIXEL_SIZE_TOLERANCE)
        if calibration.unit == "mm" and not is_equal:
            yield record, side


def _read_calibration(file: ImageFile) -> tuple[Calibration, float]:
    """Return the calibration of `file`, and the shortest side of its pixels or voxels.

    A damaged image counts as uncalibrated: whoever needs its pixels reports it.
    """
    try:
        header = file.read_header()
    except FileError:
        return Calibration((1.0,) * file.ndim), 1.0
    world_size = float(header.grid.voxel_size.min()) if file.ndim == 3 else 1.0
    return header.calibration, world_size * min(header.calibration.spacing)


def _make_given_calibration(spacing: np.ndarray) -> Calibration:
    return Calibration(tuple(map(float, spacing)), CalibrationSource.GIVEN)
