"""3D Slicer's control point table: label, then l, p, s or r, a, s in world millimeters."""

import numpy as np

from napari_clm.io.formats.codecs.slicer_common import from_world
from napari_clm.io.formats.codecs.slicer_points import TO_LPS, ControlPoint
from napari_clm.io.formats.columns import (
    find_column,
    find_header,
    iter_data_rows,
    normalize_headings,
)
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.provenance import parse_review_flag
from napari_clm.io.formats.records import Annotations
from napari_clm.io.tables import TableRow


def can_read(context: FormatContext) -> bool:
    """Return whether the table has the three coordinate columns of LPS or RAS."""
    return _find_header(context) is not None


def _find_system(headings: list[str]) -> str | None:
    return next((system for system in TO_LPS if set(system.lower()) <= set(headings)), None)


def _find_header(context: FormatContext) -> TableRow | None:
    return find_header(context, _find_system)


def read_annotations(context: FormatContext) -> Annotations:
    """Read a control point from each row. One whose `defined` is 0 is missing."""
    header = _find_header(context)
    if header is None or (system := _find_system(normalize_headings(header))) is None:
        raise context.make_error("has neither the columns l, p, s nor r, a, s")
    label, defined, description, *axes = (
        find_column(context, header, name)
        for name in ("label", "defined", "description", *system.lower())
    )
    points = []
    for row in iter_data_rows(context, header):
        if (is_defined := parse_review_flag(flag := row.get_cell(defined) or "1")) is None:
            raise context.make_error(f"defined must be 0 or 1, got {flag[:40]!r}", row.line)
        cells = [row.get_cell(axis) if is_defined else "" for axis in axes]
        position = np.multiply(context.parse_numbers(cells, row.line), TO_LPS[system])
        if 0 < np.isnan(position).sum() < 3:
            raise context.make_partial_point_error(3, row.line)
        points.append(ControlPoint(row.get_cell(label), position, row.get_cell(description)))
    return from_world(context, points)
