"""Convert between a slice's pixels and 3D Slicer's world coordinates, in LPS millimeters."""

from collections.abc import Sequence

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import CalibrationSource
from napari_clm.io.formats.codecs.slicer_points import (
    SPACING_PREFIX,
    UPRIGHT_SPACING_PREFIX,
    ControlPoint,
    read_spacing_descriptions,
)
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.options import MissingOptionError
from napari_clm.io.formats.records import (
    Record,
)
from napari_clm.io.images import ImageFile, list_frames
from napari_clm.io.images.file import get_reader
from napari_clm.io.images.itk import compute_index_matrix
from napari_clm.io.images.registry import detect_reader_name

MAX_PLANE_DISTANCE_MM = 1.0  # From a point to its slice; larger for widely spaced slices.
UPRIGHT_INDEX_MATRIX = np.array([[0.0, 1.0], [1.0, 0.0], [0.0, 0.0]])
MANUAL_SOURCES = (CalibrationSource.RULER, CalibrationSource.GIVEN)


def read_records(
    context: FormatContext, points: Sequence[ControlPoint], world: FloatArray
) -> list[Record]:
    """Project `points`, at the (n, 3) positions `world`, onto their nearest slices.

    Returns a record for each such slice.
    """
    is_defined = np.isfinite(world).all(axis=1)
    slices = _list_positioned_slices(context) or _list_flat_slices(
        context, points, world[is_defined, 2]
    )
    planes = np.array([plane for _, plane in slices])
    normals = np.cross(planes[:, 0], planes[:, 1])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    offsets = (planes[:, 2] * normals).sum(axis=1)
    distances = np.abs(np.nan_to_num(world) @ normals.T - offsets)
    slice_gaps = np.diff(np.unique(offsets.round(3)))
    max_distance = max(
        np.median(slice_gaps) * 0.51 if len(slice_gaps) else 0, MAX_PLANE_DISTANCE_MM
    )
    if (distances.min(axis=1)[is_defined] > max_distance).any():
        raise context.make_error(
            "has points that lie on no slice of the image; is it the right one?"
        )
    nearest, records = distances.argmin(axis=1), []
    for index in np.unique(nearest[is_defined]) if is_defined.any() else [0]:
        image, plane = slices[index]
        pixels = (world - plane[2]) @ np.linalg.pinv(plane[:2])
        pixels[nearest != index] = np.nan
        record = context.make_record(pixels)
        if image is not None:
            record = context.make_record(pixels, image.name, image.frame, file=image)
        records.append(record)
    return records


def _list_positioned_slices(context: FormatContext) -> list[tuple[ImageFile | None, FloatArray]]:
    """List (frame, plane) for the frames that have a patient position.

    They are from the image named like the landmark file, or else from the only series.
    """
    if image := context.find_image(context.make_record([])):
        images = list_frames(image) if image.frame is None else [image]
    else:
        images = context.resolver.ordered_frames if context.resolver.has_images else []
    slices = [
        (frame, plane) for frame in images if (plane := frame.read_header().plane) is not None
    ]
    if image is None and len({_get_series_key(frame) for frame, _ in slices}) > 1:
        raise context.make_option_error(
            "could belong to several scans", "--images with the right one"
        )
    return list(slices)


def _get_series_key(image: ImageFile) -> object:
    series = get_reader(image.path).series
    return series[0] if series else image.path


def _list_flat_slices(
    context: FormatContext, points: Sequence[ControlPoint], depths: FloatArray
) -> list[tuple[ImageFile | None, FloatArray]]:
    """List the frames of an image without a patient position; `depths` are the points' z."""
    record = context.make_record([])
    image = context.find_image(record)
    if image and image.frame is not None:  # A frame of a Slicer sequence is at z = 0.
        depth = float(np.median(depths)) if len(depths) else 0
        return [
            (image, _add_depth(_read_unpositioned_pixel_to_world(context, record, points), depth))
        ]
    frames: list[ImageFile | None] = [*list_frames(image)] if image else []
    if len(frames) <= 1:
        frames = [None]
    if (
        (depths < -MAX_PLANE_DISTANCE_MM) | (depths > len(frames) - 1 + MAX_PLANE_DISTANCE_MM)
    ).any():
        raise context.make_option_error(
            "its points are in 3-D world millimetres, and need their image's geometry",
            "--images with the DICOM or NIfTI scan that they were placed on",
        )
    matrix = _read_unpositioned_pixel_to_world(context, record, points)
    return [(frame, _add_depth(matrix, index)) for index, frame in enumerate(frames)]


def _read_unpositioned_pixel_to_world(
    context: FormatContext, record: Record, points: Sequence[ControlPoint]
) -> FloatArray:
    """Return `_compute_unpositioned_pixel_to_world` for the options' or the points' spacing."""
    descriptions, image = read_spacing_descriptions(points), context.find_image(record)
    prefix, stated_units = descriptions.pop() if len(descriptions) == 1 else (None, None)
    if prefix == UPRIGHT_SPACING_PREFIX:
        is_in_mm = (context.options.units or stated_units) == "mm"
        return UPRIGHT_INDEX_MATRIX * (context.get_spacing(record)[::-1] if is_in_mm else 1)
    if units := _resolve_units(context, record, context.options.units) or stated_units:
        return _compute_unpositioned_pixel_to_world(context, record, units)
    has_file_spacing = _resolve_units(context, record, "mm") == "file"
    if (
        image
        and image.read_header().itk_spacing
        and detect_reader_name(image.path) == "dicom.DicomReader"
    ):
        return _compute_unpositioned_pixel_to_world(context, record, "file")
    meaning = "it came from the image file" if has_file_spacing else "it was the true pixel size"
    raise MissingOptionError(
        context.path,
        "does not say what pixel size Slicer gave the image",
        {"units": {"px": "Slicer's image spacing was 1", "mm": meaning}},
    )


def _resolve_units(context: FormatContext, record: Record, units: str | None) -> str | None:
    """Interpret --units: "mm" is the file's spacing, if any, unless the user set a pixel size."""
    if units not in (None, "px", "mm"):
        raise context.make_error(f"--units must be px or mm for Slicer markups, got {units}")
    header = context.read_header(record)
    is_manual = context.get_calibration(record).source in MANUAL_SOURCES
    return "file" if units == "mm" and header and header.itk_spacing and not is_manual else units


def _compute_unpositioned_pixel_to_world(
    context: FormatContext, record: Record, units: str
) -> FloatArray:
    """Return the (3, 2) pixel-to-world matrix of an image without a patient position.

    ``(row, column, 1) @ matrix`` is the world (x, y).
    """
    header = context.read_header(record)
    matrix = compute_index_matrix(header) if header else UPRIGHT_INDEX_MATRIX
    if units == "px":
        return matrix
    if units == "mm":
        return matrix * (context.get_spacing(record) @ np.abs(matrix[:2]))
    if header is None:
        raise context.make_option_error(
            f"its points use the spacing of image {record.image!r}, which was not found",
            "--images FOLDER",
        )
    return matrix * (header.itk_spacing or 1)


def _add_depth(matrix: FloatArray, depth: float) -> FloatArray:
    return np.column_stack([matrix, (0, 0, depth)])


def compute_positions(context: FormatContext, record: Record) -> tuple[FloatArray, list[str]]:
    """Return the (n, 3) LPS positions of `record`, and the markers needed to read them back."""
    header, spacing = context.read_header(record), []
    if header is None or (plane := header.plane) is None:
        default_units = "file" if header and header.itk_spacing else "px"
        units = _resolve_units(context, record, context.options.units) or default_units
        image = context.find_image(record)
        frame = image.frame if image else record.frame
        plane = _add_depth(_compute_unpositioned_pixel_to_world(context, record, units), frame or 0)
        spacing = [SPACING_PREFIX + units]
    return record.landmarks.points @ plane[:2] + plane[2], spacing
