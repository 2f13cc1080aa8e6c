"""Tables with one row per image: id, x1, y1, (z1,) ... They rarely state their axes or unit."""

import re

import numpy as np

from napari_clm.io.formats.codecs.long_csv import COLUMNS
from napari_clm.io.formats.columns import (
    MAX_TITLE_ROWS,
    find_column,
    find_header,
    iter_data_rows,
    normalize_headings,
)
from napari_clm.io.formats.context import FormatContext, swap_xy_if_2d
from napari_clm.io.formats.grids import convert_to_rows, has_whole_coordinates, resolve_grid
from napari_clm.io.formats.options import LENGTH_UNITS, Y_AXIS, Exif
from napari_clm.io.formats.provenance import (
    PROVENANCE_FIELDS,
    apply_provenance,
    format_provenance,
    has_provenance,
)
from napari_clm.io.formats.records import (
    Annotations,
    merge_names,
    normalize_name,
    require_within_limits,
)
from napari_clm.io.formats.world_axes import convert_to_world
from napari_clm.io.images import list_frames
from napari_clm.io.numbers import MISSING_VALUES, is_missing_code, is_number
from napari_clm.io.tables import TableRow, format_csv

IMAGE_SAMPLE_ROWS = 20
# An export states its unit and y direction, or its 3-D axes, in the first heading.
EXPORT_HEADING = re.compile(r"image \((px|mm|cm|um|inch) y (down|up)\)|image \(ras\)")
WORLD_HEADING = "image (RAS)"
# The headings that R, readr and pandas give to a column of row names or numbers.
ROW_NUMBER_HEADING = re.compile(r"|x|x?\.?1|unnamed: 0|index|row|n[or]?")
_UNIT_SUFFIX = re.compile(r"[ _.(\[]{1,2}(mm|px|(?<=[(\[])[cu]m)[)\]]?$", re.IGNORECASE)
_AXIS_LAST = re.compile(r"(?P<name>.+?)[ _.-]?(?P<axis>[xyz])", re.IGNORECASE | re.DOTALL)
_AXIS_FIRST = re.compile(r"(?P<axis>[xyz])[ _.-]?(?P<name>.+)", re.IGNORECASE | re.DOTALL)

Columns = dict[str, tuple[int, ...]]  # Each landmark's (y, x), or (x, y, z).


def can_read(context: FormatContext) -> bool:
    """Return whether the table has pairs of x and y columns, with or without a header."""
    return _find_first_row(context) is not None


def is_label_file(context: FormatContext) -> bool:
    """Test that the table is no shape analysis, whose coordinates are Procrustes-aligned."""
    return find_header(context, lambda headings: {"centroid size", "pc1"} <= set(headings)) is None


def _find_first_row(context: FormatContext) -> tuple[TableRow, bool] | None:
    """Return the header or else the first data row, and whether it is a header."""
    for row in context.first_rows[:MAX_TITLE_ROWS]:
        if len(_find_coordinate_columns(row)) > 1 or EXPORT_HEADING.fullmatch(
            normalize_name(row.cells[0])
        ):
            return row, True
        if _is_data_row(row):
            rows = [other for other in context.first_rows if other.line >= row.line]
            is_table = 2 * sum(map(_is_data_row, rows)) >= len(rows) and _has_only_titles_above(
                context, row
            )
            return (row, False) if is_table else None
    return None


def _is_data_row(row: TableRow) -> bool:
    """Whether the row has an identifier followed by mostly numbers."""
    values = _strip_trailing_cells(row)[1:]
    filled = [cell for cell in values if cell.casefold() not in MISSING_VALUES]
    return len(values) >= 4 and 2 * sum(map(is_number, filled)) > len(filled)


def _has_only_titles_above(context: FormatContext, first: TableRow) -> bool:
    """Return whether only title lines precede `first`, and no unrecognized header."""
    preceding = (row for row in context.first_rows if row.line < first.line)
    return all(sum(map(bool, row.cells)) < 3 for row in preceding)


def _strip_trailing_cells(row: TableRow) -> list[str]:
    return row.cells[: max(index for index, cell in enumerate(row.cells) if cell) + 1]


def _index_axis_columns(header: TableRow, raw_ndim: int = 2) -> dict[str, dict[str, list[int]]]:
    """Return column indices by landmark and axis, for headings like x1, sella_x or RawCoord1.

    `raw_ndim` is the number of RawCoord columns for each landmark.
    """
    styles = []
    for style in (_AXIS_LAST, _AXIS_FIRST):
        by_landmark: dict[str, dict[str, list[int]]] = {}
        for index, cell in enumerate(header.cells):
            if raw := re.fullmatch(r"rawcoord([0-9]{1,6})", normalize_name(cell)):
                landmark_index, axis_index = divmod(int(raw[1]) - 1, raw_ndim)
                name, axis = str(landmark_index + 1), "xyz"[axis_index]
            elif match := style.fullmatch(_UNIT_SUFFIX.sub("", cell)):
                name, axis = match["name"], match["axis"].lower()
            else:
                continue
            by_landmark.setdefault(name, {}).setdefault(axis, []).append(index)
        styles.append(by_landmark)
    return max(styles, key=lambda by_landmark: sum(len(axes) > 1 for axes in by_landmark.values()))


def _find_coordinate_columns(header: TableRow, raw_ndim: int = 2) -> Columns:
    axes = _index_axis_columns(header, raw_ndim)
    names = merge_names(
        [[name for name, by_axis in axes.items() if "x" in by_axis and "y" in by_axis]]
    )
    return {
        name: tuple(axes[name][axis][0] for axis in ("xyz" if "z" in axes[name] else "yx"))
        for name in names
    }


def _validate_coordinate_columns(context: FormatContext, header: TableRow) -> Columns:
    is_raw = "rawcoord1" in normalize_headings(header)
    first_row = next(iter_data_rows(context, header), header)
    raw_ndim = _infer_ndim(context, first_row) if is_raw else 2
    columns = _find_coordinate_columns(header, raw_ndim)
    require_within_limits(context.path, len(columns))
    if len(set(map(len, columns.values()))) > 1:
        raise context.make_error("has a z column for only some landmarks", header.line)
    for name, axes in _index_axis_columns(header, raw_ndim).items():
        cell = header.cells[next(iter(axes.values()))[0]]
        if (name not in columns and not cell.isalpha()) or max(map(len, axes.values())) > 1:
            raise context.make_error(
                f"column {cell!r} is not one of a pair of x and y", header.line
            )
    return columns


def _infer_ndim(context: FormatContext, row: TableRow) -> int:
    """Return the number of coordinates of a point, where the headings do not name the axes."""
    if context.expected_ndim or context.options.axes:
        return context.expected_ndim or 3
    name = row.cells[0]
    image = context.find_image(context.make_record([], name))
    is_2d_image = image is not None and (image.frame is not None or len(list_frames(image)) == 1)
    return 3 if name and not is_2d_image and context.is_volume(name) else 2


def read_annotations(context: FormatContext) -> Annotations:
    """Read a record for each row, converting to pixels and rows, or to world coordinates."""
    if (layout := _find_first_row(context)) is None:
        raise context.make_error("has no pairs of x and y columns, such as id, x1, y1, x2, y2")
    first, has_header = layout
    if has_header:
        columns = _validate_coordinate_columns(context, first)
        rows = list(iter_data_rows(context, first))
        image_column = _find_image_column(context, first, columns, rows)
    else:
        rows = [row for row in context.iter_rows() if row.line >= first.line]
        width, image_column = max(len(_strip_trailing_cells(row)) for row in rows), 0
        ndim = _infer_ndim(context, first)
        if (width - 1) % ndim or width < 5:
            raise context.make_error(
                "has no header, and its rows are not an id followed by "
                + ("x, y pairs; for x, y, z give --ndim 3" if ndim == 2 else "x, y, z triples")
            )
        columns = {
            str(x // ndim + 1): (x + 1, x) if ndim == 2 else (x, x + 1, x + 2)
            for x in range(1, width, ndim)
        }
    require_within_limits(context.path, len(columns), len(rows))
    provenance_indices = [
        find_column(context, first, normalize_name(name)) for name in PROVENANCE_FIELDS
    ]
    records, is_world_export = {}, normalize_name(first.cells[0]) == WORLD_HEADING.lower()
    for row in rows:
        if not (image := row.get_cell(image_column)) or image in records:
            raise context.make_error(
                f"{image} is listed twice" if image else "names no image", row.line
            )
        points = context.parse_coordinates(row, list(columns.values()))
        if not is_world_export:
            points[list(map(is_missing_code, points.tolist()))] = np.nan
        provenance = map(row.get_cell, provenance_indices)
        records[image] = apply_provenance(context.make_record(points, image), *provenance)
    if not (parsed := list(records.values())):
        raise context.make_error("holds no landmarks")
    if parsed[0].landmarks.ndim == 3:
        if not is_world_export:
            units = context.options.units or _get_heading_unit(first)
            parsed = convert_to_world(context, parsed, units)
        return context.make_annotations(parsed, list(columns))
    units, y_axis = _resolve_conventions(context, first, has_whole_coordinates(parsed))
    exif: Exif | None = (
        "applied" if EXPORT_HEADING.fullmatch(normalize_name(first.cells[0])) else None
    )
    grids = [resolve_grid(context, record, exif) for record in parsed]
    parsed = [
        context.to_pixels(record, units, grid.orientation)
        for record, grid in zip(parsed, grids, strict=True)
    ]
    parsed = convert_to_rows(context, parsed, grids) if y_axis == "up" else parsed
    upright = [grid.map_to_upright(record) for record, grid in zip(parsed, grids, strict=True)]
    return context.make_annotations(upright, list(columns))


def _find_image_column(
    context: FormatContext, header: TableRow, columns: Columns, rows: list[TableRow]
) -> int:
    """Return the index of the column that names the images.

    It is the first candidate whose values name existing images, else the first whose values are
    distinct. A column with a known heading comes first. Row numbers are a last resort.
    """
    if (image_index := find_column(context, header, *COLUMNS["image"])) is not None:
        return image_index
    other_indices = sorted(set(range(len(header.cells))).difference(*columns.values()))
    if not other_indices:
        raise context.make_error("has no column that names the image", header.line)
    id_index, names = (
        find_column(context, header, "id", "specimen", "name"),
        normalize_headings(header),
    )
    row_number_indices = [
        index
        for index in other_indices
        if ROW_NUMBER_HEADING.fullmatch(names[index])
        and all(row.get_cell(index).isdecimal() for row in rows)
    ]
    candidates = sorted(
        set(other_indices) - set(row_number_indices), key=lambda i: (i != id_index, i)
    )
    identifiers = [
        index
        for index in candidates
        if len({row.get_cell(index) for row in rows} - {""}) == len(rows)
    ]
    no_points = np.empty((0, max(map(len, columns.values()), default=2)))
    for index in identifiers:
        sample = (
            context.make_record(no_points, row.get_cell(index)) for row in rows[:IMAGE_SAMPLE_ROWS]
        )
        if any(map(context.find_image, sample)):
            return index
    return id_index if id_index is not None else [*identifiers, *row_number_indices, *candidates][0]


def _get_heading_unit(header: TableRow) -> str | None:
    """Return the unit that the headings state, if they state exactly one."""
    units = {match[1].lower() for cell in header.cells if (match := _UNIT_SUFFIX.search(cell))}
    return units.pop() if len(units) == 1 else None


def _resolve_conventions(
    context: FormatContext, header: TableRow, is_integer: bool
) -> tuple[str | None, str | None]:
    """Return the unit and the y direction. Integer coordinates default to pixels."""
    options = context.options
    if (stated := EXPORT_HEADING.fullmatch(normalize_name(header.cells[0]))) and stated[1]:
        return stated[1], stated[2]
    units = _get_heading_unit(header) or ("px" if is_integer else None)
    context.require_options(
        "the table does not say what its numbers mean", Y_AXIS | ({} if units else LENGTH_UNITS)
    )
    return options.units or units, options.y_axis


def serialize_annotations(annotations: Annotations, context: FormatContext) -> bytes:
    """Serialize `annotations`, stating the unit and y direction in the first heading."""
    units, y_axis = context.options.units or "px", context.options.y_axis or "down"
    scheme = annotations.scheme
    headings = (f"{name}_{axis}" for name in scheme.landmarks for axis in "xyz"[: scheme.ndim])
    first_heading = WORLD_HEADING if scheme.ndim == 3 else f"image ({units} y-{y_axis})"
    extra_columns = PROVENANCE_FIELDS if has_provenance(annotations.records) else ()
    rows: list[list[str | float]] = [[first_heading, *headings, *extra_columns]]
    for record in annotations.records:
        points = record.landmarks.points
        if scheme.ndim == 2:
            points = (context.flip_y_axis(record) if y_axis == "up" else record).landmarks.points
            points = points * context.get_pixel_size(record, units)
        rows.append([record.image, *swap_xy_if_2d(points).round(6).ravel().tolist()])
        rows[-1] += [format_provenance(record)[name] for name in extra_columns]
    return format_csv(rows).encode()
