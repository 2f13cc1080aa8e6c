"""Convert between a volume's world coordinates and 3D Slicer's, in LPS millimeters."""

from collections.abc import Sequence

import numpy as np

from napari_clm.core.errors import FileError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.io.formats.codecs.slicer_points import (
    SPACING_PREFIX,
    VOLUME_MARKER,
    ControlPoint,
    read_spacing_descriptions,
)
from napari_clm.io.formats.codecs.slicer_slices import MAX_PLANE_DISTANCE_MM
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.options import NDIM, MissingOptionError, OptionError
from napari_clm.io.formats.records import Record
from napari_clm.io.images import ImageFile
from napari_clm.io.images.reader import RAS_TO_LPS
from napari_clm.io.images.registry import detect_reader_name

MAX_DEPTH_RANGE = 0.1  # Of the points of one slice, as a fraction of the slice spacing.


def infer_ndim(context: FormatContext, points: Sequence[ControlPoint], world: FloatArray) -> int:
    """Return 2 if `points`, at the (n, 3) LPS positions `world`, are on a slice, and else 3.

    Raises `MissingOptionError` if they may be either.
    """
    if any(VOLUME_MARKER in point.description for point in points):
        return 3
    if read_spacing_descriptions(points):
        return 2
    world = world[np.isfinite(world).all(axis=1)]
    record = context.make_record(world * RAS_TO_LPS)
    image = context.find_image(context.make_record([]))
    try:
        header = context.read_header(record)
    except OptionError:
        raise
    except FileError:  # Not a volume; its 2-D reader reports any damage.
        header = None
    if header is None:
        is_flat = (np.abs(world[:, 2]) <= MAX_PLANE_DISTANCE_MM).all()
        is_planar = np.linalg.matrix_rank(world - world[0], tol=MAX_PLANE_DISTANCE_MM) < 3
        return 2 if image or is_flat or (is_planar and context.resolver.has_images) else 3
    is_stack = _is_tiff(context.find_image(record))
    depths = world[:, 2] if is_stack else header.grid.to_indices(record.landmarks.points)[:, 0]
    if np.ptp(depths) <= MAX_DEPTH_RANGE:
        return 2
    is_on_pages = is_stack and np.abs(depths - depths.round()).max() <= MAX_DEPTH_RANGE
    if is_on_pages or np.ptp(depths.round()) == 0:
        raise MissingOptionError(context.path, "may hold 3-D points or points on slices", NDIM)
    return 3


def read_record(
    context: FormatContext, points: Sequence[ControlPoint], world: FloatArray
) -> Record:
    """Return the record of `points`, at the (n, 3) LPS positions `world`."""
    record = context.make_record(world * RAS_TO_LPS)
    if not (scales := _compute_scales(context, record)):
        return record
    stated_units = [units for _, units in read_spacing_descriptions(points)]
    if not (units := _get_units(context) or next(iter(stated_units), None)):
        raise MissingOptionError(
            context.path,
            "does not say what voxel size Slicer gave the volume",
            {"units": {"px": "Slicer's image spacing was 1", "mm": "it was the true voxel size"}},
        )
    return context.make_record(record.landmarks.points / scales[units])


def compute_positions(context: FormatContext, record: Record) -> tuple[FloatArray, list[str]]:
    """Return the (n, 3) LPS positions of `record`, and the markers needed to read them back."""
    world = record.landmarks.points * RAS_TO_LPS + 0.0
    if scales := _compute_scales(context, record):
        units = _get_units(context) or "file"
        return world * scales[units], [VOLUME_MARKER, SPACING_PREFIX + units]
    header, defined = (
        context.read_header(record),
        record.landmarks.points[record.landmarks.has_position],
    )
    is_distinct = (
        header is not None
        and len(defined) > 1
        and not _is_tiff(context.find_image(record))
        and np.ptp(header.grid.to_indices(defined)[:, 0]) > 1
    )
    return world, [] if is_distinct else [VOLUME_MARKER]


def _get_units(context: FormatContext) -> str | None:
    if (units := context.options.units) not in (None, "px", "mm"):
        raise context.make_error(f"--units must be px or mm for Slicer markups, got {units}")
    return units


def _is_tiff(image: ImageFile | None) -> bool:
    return bool(
        image and image.path.is_file() and detect_reader_name(image.path) == "tiff.TiffReader"
    )


def _compute_scales(context: FormatContext, record: Record) -> dict[str, FloatArray]:
    """Return the (3,) factors from world to Slicer coordinates for each spacing, if any is not 1.

    They differ from 1 for a given voxel size, and for a TIFF stack, of which ITK reads only the
    resolution within a page.
    """
    if (image := context.find_image(record)) is None:
        return {}
    header = image.read_header()
    scales = dict.fromkeys(("px", "file"), np.ones(3)) | {
        "mm": np.array(header.calibration.spacing)
    }
    if _is_tiff(image):
        page_spacing = ImageFile(image.path, image.name, 0).read_header().itk_spacing or (1, 1)
        scales["px"] = 1 / header.grid.voxel_size[::-1]
        scales["file"] = scales["px"] * (*page_spacing, 1)
        if header.calibration.unit != "mm":
            scales["mm"] = scales["file"]
    return {} if np.allclose(list(scales.values()), 1) else scales
