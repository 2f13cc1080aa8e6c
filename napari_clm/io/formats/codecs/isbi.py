"""The text files of the ISBI 2015 cephalometric challenge: x,y lines, then class numbers."""

import re

from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.labeled_points import LabeledImage, LabeledPoint, build_annotations
from napari_clm.io.formats.records import Annotations
from napari_clm.io.numbers import is_number

# A letter for each row: a title, a pair of numbers or a class number.
LAYOUT_PATTERN = re.compile(r"t*pp+ccc+")


def can_read(context: FormatContext) -> bool:
    """Return whether pairs of numbers are followed by single digits."""
    return LAYOUT_PATTERN.fullmatch("".join(map(_classify_row, _list_rows(context)))) is not None


def read_annotations(context: FormatContext) -> Annotations:
    """Read the pairs as pixels, and ignore the classes, which are diagnoses."""
    rows = [row for row in _list_rows(context) if _classify_row(row) == "p"]
    points = [LabeledPoint("", x, y) for y, x in context.parse_points(rows).tolist()]
    return build_annotations(context, [LabeledImage("", points)])


def _list_rows(context: FormatContext) -> list[tuple[int, list[str]]]:
    return [(row.line, list(filter(None, row.cells))) for row in context.first_rows]


def _classify_row(row: tuple[int, list[str]]) -> str:
    _, cells = row
    if len(cells) == 2 and all(map(is_number, cells)):
        return "p"
    return "c" if re.fullmatch(r"\d", "".join(cells)) else "t"
