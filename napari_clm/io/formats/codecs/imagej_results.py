"""ImageJ's Results table of measured points, and its headerless list of XY coordinates."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import CalibrationSource
from napari_clm.io.formats.codecs.imagej_common import (
    get_custom_names,
    get_view,
    resolve_frame,
    resolve_stack_slices,
)
from napari_clm.io.formats.columns import (
    MAX_TITLE_ROWS,
    find_column,
    find_header,
    iter_data_rows,
    parse_index,
)
from napari_clm.io.formats.context import FormatContext, replace_points
from napari_clm.io.formats.grids import (
    PixelGrid,
    has_whole_coordinates,
    is_in_corner,
    resolve_grid,
)
from napari_clm.io.formats.options import LENGTH_UNITS
from napari_clm.io.formats.records import Annotations, Record
from napari_clm.io.images.imagej_view import ImagejScale
from napari_clm.io.numbers import is_number
from napari_clm.io.tables import TableRow

# A table with other columns than ImageJ's may be anything, and its X and Y may not be pixels.
HEADINGS = {"", "x", "y", "label", "area", "mean", "min", "max", "slice", "counter", "count"}
NON_IMAGEJ_HEADINGS = {"z", "image", "file", "filename", "id", "name"}
AXIS_HEADINGS = {"C": "ch", "Z": "slice", "T": "frame"}


def can_read(context: FormatContext) -> bool:
    """Return whether the table has a Results header or is a list of coordinate pairs."""
    return _find_header(context) is not None or _find_first_pair(context) is not None


def _find_header(context: FormatContext) -> TableRow | None:
    def is_results_header(headings: list[str]) -> bool:
        return (
            {"x", "y"} <= set(headings)
            and headings[0] in HEADINGS
            and NON_IMAGEJ_HEADINGS.isdisjoint(headings)
        )

    return find_header(context, is_results_header)


def _find_first_pair(context: FormatContext) -> TableRow | None:
    """Return the first row of a bare list of coordinates, which may follow title lines."""
    rows = [[cell for cell in row.cells if cell] for row in context.first_rows]
    for index, cells in enumerate(rows[:MAX_TITLE_ROWS]):
        if any(map(_is_coordinate, cells)):
            pair_count = sum(
                len(pair) == 2 and all(map(_is_coordinate, pair)) for pair in rows[index:]
            )
            is_list = len(cells) <= 2 and 2 * pair_count > len(rows) - index
            return context.first_rows[index] if is_list else None
        if len(cells) > 1:  # A header of another table, or prose.
            return None
    return None


def _is_coordinate(cell: str) -> bool:
    return is_number(cell) or cell.casefold() in ("na", "nan")


def read_annotations(context: FormatContext) -> Annotations:
    """Read a record for each image and frame, converting calibrated units to pixels."""
    if header := _find_header(context):
        records, names, offsets = _read_measurements(context, header)
    elif first := _find_first_pair(context):
        rows = (row for row in context.iter_rows() if row.line >= first.line)
        points = context.parse_points((row.line, list(filter(None, row.cells))) for row in rows)
        records, names, offsets = [context.make_record(points)], [None], [np.zeros(1)]
    else:
        raise context.make_error("has no columns X and Y")
    records, notes = resolve_stack_slices(context, records)
    grids = [resolve_grid(context, record, "ignored", volumes=True) for record in records]
    records = _convert_to_pixels(context, records, grids)
    records = [
        grid.map_to_upright(replace_points(record, record.landmarks.points - offset))
        for record, grid, offset in zip(records, grids, offsets, strict=True)
    ]
    return context.merge_named_records(list(zip(records, names, strict=True)), notes=notes)


def _convert_to_pixels(
    context: FormatContext, records: Sequence[Record], grids: Sequence[PixelGrid]
) -> list[Record]:
    """Convert from the unit of measurement, which the table does not state.

    It is the image's own unit, unless Set Scale changed it without the image being saved.
    """
    scales = [get_view(context, record).scale for record in records]
    calibrated = [
        replace_points(record, scale.convert_to_pixels(record.landmarks.points))
        if scale
        else record
        for record, scale in zip(records, scales, strict=True)
    ]
    if context.options.units is None:
        is_integer = has_whole_coordinates(records)
        fits_pixels = _is_plausible(records, grids)
        fits_scale = any(scales) and _is_plausible(calibrated, grids)
        if all(scales) and fits_scale and not fits_pixels and not is_integer:
            return calibrated
        if fits_scale or not is_integer or is_in_corner(records, grids):
            context.require_options(
                "ImageJ does not record the unit of X and Y, which Set Scale changes", LENGTH_UNITS
            )
    return [
        calibrated_record
        if _is_image_unit(context, record, scale)
        else context.to_pixels(record, context.options.units, grid.orientation)
        for record, calibrated_record, scale, grid in zip(
            records, calibrated, scales, grids, strict=True
        )
    ]


def _is_plausible(records: Sequence[Record], grids: Sequence[PixelGrid]) -> bool:
    """Whether the points, as pixels, lie inside their images and not all in the corner."""
    return not is_in_corner(records, grids) and not any(
        ((record.landmarks.points < -1) | (record.landmarks.points > grid.shape)).any()
        for record, grid in zip(records, grids, strict=True)
        if grid.shape
    )


def _is_image_unit(context: FormatContext, record: Record, scale: ImagejScale | None) -> bool:
    """Whether the option `units` names the image's own scale rather than one from Set Scale."""
    if scale is None or scale.unit != (context.options.units or "px"):
        return False
    return (
        scale.unit == "px" or context.get_calibration(record).source is not CalibrationSource.GIVEN
    )


def _read_measurements(
    context: FormatContext, header: TableRow
) -> tuple[list[Record], list[tuple[str, ...] | None], list[FloatArray]]:
    """Return each object's record, landmark names and (n, 1) offsets from pixel centers.

    A Label is the image's title, then the ROI's name, with a colon between. The centroid of
    an area is measured from the pixel's corner, so its offset is 0.5.
    """
    x, y, label, area = (find_column(context, header, name) for name in ("x", "y", "label", "area"))
    axis_columns = {
        axis: find_column(context, header, name) for axis, name in AXIS_HEADINGS.items()
    }
    is_hyperstack = axis_columns["C"] is not None or axis_columns["T"] is not None
    find_image = cache(lambda name: context.find_image(context.make_record([], name)))
    objects: dict[tuple[str, int | None], list[TableRow]] = defaultdict(list)
    for row in iter_data_rows(context, header):
        if row.get_cell(label) not in ("Mean", "SD", "Min", "Max"):  # Rows that Summarize adds.
            image = row.get_cell(label).partition(":")[0]
            position = {
                axis: parse_index(context, row, index, minimum=1) or 0
                for axis, index in axis_columns.items()
            }
            stack_number, position = (0, position) if is_hyperstack else (position["Z"], {})
            frame = resolve_frame(context, find_image(image), stack_number, position)
            objects[image, frame].append(row)
    records, names, offsets = [], [], []
    for (image, frame), rows in objects.items():
        points = context.parse_points(
            (row.line, [row.get_cell(x), row.get_cell(y)]) for row in rows
        )
        records.append(context.make_record(points, image, frame))
        names.append(get_custom_names([*row.get_cell(label).split(":"), ""][1] for row in rows))
        areas = [context.parse_numbers([row.get_cell(area)], row.line) for row in rows]
        offsets.append(0.5 * np.greater(areas, 0))
    return records, names, offsets
