"""The AAM-API's shape files: paths of points, as fractions of the image's width and height."""

from itertools import groupby

from napari_clm.core.scheme import Outline
from napari_clm.io.formats.context import FormatContext, replace_points
from napari_clm.io.formats.grids import resolve_grid
from napari_clm.io.formats.records import Annotations, make_numbered_names
from napari_clm.io.numbers import NumberParser

OPEN_PATH_FLAG = 4  # A bit of the path's type.


def read_annotations(context: FormatContext) -> Annotations:
    """Read the one shape in the file, with an outline for each path."""
    lines = [(number, line) for number, line in context.iter_lines() if not line.startswith("#")]
    if not lines or not lines[0][1].isdecimal():
        raise context.make_error("does not begin with a number of points")
    count = int(lines[0][1])
    rows = [(number, line.split()) for number, line in lines[1 : count + 1]]
    if len(rows) < count or any(len(cells) < 4 for _, cells in rows):
        raise context.make_error(f"declares {count} points but lists fewer")
    if len(lines) > count + 2:
        raise context.make_error(f"declares {count} points but lists more")
    pairs = [(number, cells[2:4]) for number, cells in rows]
    fractions = context.parse_points(
        pairs, NumberParser(cell for _, cells in pairs for cell in cells)
    )
    record = context.make_record(fractions)
    if context.find_image(record) is None and len(lines) > count + 1:
        record = context.make_record(fractions, lines[-1][1], is_name_inferred=True)
    grid = resolve_grid(context, record)
    shape = grid.shape or context.get_image_shape(
        record, "its points are fractions of the image's size"
    )
    record = grid.map_to_upright(replace_points(record, fractions * shape))
    outlines: list[Outline] = []
    named_rows = zip(make_numbered_names(count), (cells for _, cells in rows), strict=True)
    for _, path in groupby(named_rows, key=lambda point: point[1][0]):
        names, cells = zip(*path, strict=True)
        if len(names) > 1:
            closed = not int(cells[0][1]) & OPEN_PATH_FLAG
            outlines.append(
                Outline(name=f"path {len(outlines) + 1}", landmarks=names, closed=closed)
            )
    return context.make_annotations([record], None, outlines)
