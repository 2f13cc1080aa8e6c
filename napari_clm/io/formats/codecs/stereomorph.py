"""StereoMorph's shape files: named points in whole pixels, y down, with an optional scale."""

import re

from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.labeled_points import (
    LabeledImage,
    LabeledPoint,
    build_annotations,
    describe_skipped_shapes,
)
from napari_clm.io.formats.options import MM_PER_UNIT
from napari_clm.io.formats.records import Annotations, require_within_limits
from napari_clm.io.numbers import NumberParser
from napari_clm.io.tables import TableRow
from napari_clm.io.validation import read_head

SCALE_UNITS = MM_PER_UNIT | {"m": 1000.0, "in": 25.4, "µm": 1e-3}
NUMBER_PARSER = NumberParser(["0.5"])  # R writes decimal points.


def can_read(context: FormatContext) -> bool:
    """Return whether the file starts with a shapes element, whose syntax is not XML."""
    return re.match(rb"\W*<shapes[\s>]", read_head(context.path)) is not None


def is_label_file(context: FormatContext) -> bool:
    """Return whether the file has landmarks, and not only a ruler or curves."""
    return "<landmarks" in context.text


def read_annotations(context: FormatContext) -> Annotations:
    """Read `landmarks.pixel`, with NA as missing, and the ruler's scale."""
    match = _find_element(context, "landmarks.pixel")
    if match is None or "type=matrix" not in match["attributes"]:
        raise context.make_error(
            "has no landmarks.pixel matrix; stereo reconstructions are not on an image"
        )
    points = []
    first_line = context.text.count("\n", 0, match.start("content")) + 1
    for number, line in enumerate(match["content"].split("\n"), first_line):
        if line.strip():
            *label, x, y = line.strip().rsplit(maxsplit=2)
            (point,) = context.parse_coordinates(TableRow(number, [x, y]), [(0, 1)], NUMBER_PARSER)
            points.append(LabeledPoint("".join(label), *point.tolist()))
            require_within_limits(context.path, len(points))
    notes = describe_skipped_shapes(["curves"] if "<curves." in context.text else [])
    image = LabeledImage("", points, calibration=_read_calibration(context, notes))
    return build_annotations(context, [image], notes=notes)


def _find_element(context: FormatContext, name: str) -> re.Match[str] | None:
    pattern = rf"<{re.escape(name)}(?P<attributes>\s[^<>]*|)>(?P<content>[^<]*)</"
    return re.search(pattern, context.text)


def _read_calibration(context: FormatContext, notes: list[str]) -> Calibration | None:
    """Return the scale, or append to `notes` why it is not used."""
    scale, unit = (
        match["content"].strip() if (match := _find_element(context, name)) else ""
        for name in ("scaling", "scaling.units")
    )
    if not (size := NUMBER_PARSER(scale)) > 0:
        return None
    if unit.lower() not in SCALE_UNITS:
        notes.append(f"The scale was not used: its unit {unit!r} is not {', '.join(SCALE_UNITS)}.")
        return None
    size *= SCALE_UNITS[unit.lower()]
    return Calibration((size, size), CalibrationSource.RULER)
