"""The .pts format: x y pairs in braces.

iBUG files are 1-based, Cootes' are 0-based and BoneFinder's are in mm, with identical syntax.
"""

import re

import numpy as np

from napari_clm.io.formats.context import FormatContext, format_decimal, replace_points
from napari_clm.io.formats.grids import describe_resizing, parse_stated_shape, resolve_grid
from napari_clm.io.formats.options import MM_PER_UNIT, ORIGIN
from napari_clm.io.formats.records import Annotations
from napari_clm.io.numbers import NumberParser

AMBIGUOUS_ORIGIN_MESSAGE = "a .pts file does not say where its pixels count from"


def read_annotations(context: FormatContext) -> Annotations:
    """Read the one shape in the file. Requires the option `origin`, or a length as `units`."""
    if re.match(r"\s*Version 1\.0\s+\d+\s", context.text):
        raise context.make_error(
            "is a 3-D point list of IDAV Landmark Editor, not 2-D image landmarks"
        )
    declared_count, is_in_braces, is_closed, rows = None, False, False, []
    image_size: dict[str, str] = {}
    for number, text in context.iter_lines():
        line = text.partition("//")[0].strip()
        if match := re.fullmatch(r"n_points\s*:\s*(\d{1,9})\s*(\{?)", line, re.IGNORECASE):
            declared_count, is_in_braces = int(match[1]), bool(match[2])
        elif match := re.fullmatch(r"image_size_([xy])\s*:\s*(\d{1,9})", line):
            image_size[match[1]] = match[2]
        elif line in ("{", "}"):
            is_in_braces, is_closed = line == "{", line == "}"
        elif is_in_braces and line:
            rows.append((number, line.split()))
    if not is_closed:
        raise context.make_error("has no list of points between { and }; is it cut short?")
    if declared_count not in (None, len(rows)):
        raise context.make_error(f"declares {declared_count} points but lists {len(rows)}")
    points = context.parse_points(rows, NumberParser(cell for _, cells in rows for cell in cells))
    record, units = context.make_record(points), context.options.units
    if units in MM_PER_UNIT:
        grid = resolve_grid(context, record)
        record = context.to_pixels(record, units, grid.orientation)
    else:
        context.require_options(AMBIGUOUS_ORIGIN_MESSAGE, ORIGIN)
        record = replace_points(record, points - np.float64(context.options.origin))
        stated_shape = parse_stated_shape(image_size.get("y"), image_size.get("x"))
        grid = resolve_grid(context, record, stated_shape=stated_shape)
    notes = describe_resizing([record], [grid])
    return context.make_annotations([grid.map_to_upright(record)], notes=notes)


def serialize_annotations(annotations: Annotations, context: FormatContext) -> bytes:
    """Serialize the one record of `annotations`, using the option `origin` or `units`."""
    (record,) = annotations.records
    if context.options.units in MM_PER_UNIT:
        points = record.landmarks.points * context.get_pixel_size(record, context.options.units)
    else:
        context.require_options(AMBIGUOUS_ORIGIN_MESSAGE, ORIGIN)
        points = record.landmarks.points + np.float64(context.options.origin)
    lines = (f"{format_decimal(x)} {format_decimal(y)}" for y, x in points)
    return "\n".join(["version: 1", f"n_points: {len(points)}", "{", *lines, "}", ""]).encode()
