"""Decide whether an output may replace an existing file.

Labels come in more formats than this package reads, so the check is an allowlist: a file is
replaced only if it is a result that can be recomputed, or has too few numbers to hold a point.
"""

import re
import tomllib
from contextlib import suppress
from itertools import islice
from pathlib import Path

from napari_clm.core.errors import FileError

HEAD_BYTES = 1 << 16
RESULT_SIGNATURE = re.compile(
    rb"""
    \x89PNG | \xff\xd8\xff | GIF8 | %PDF            # A chart, an overlay or an animation.
    | \s* (?i: <!doctype\ html )                    # A report.
    | (<\?xml[^>]*>\s*)? (<![^>]*>\s*)* <svg        # A chart.
    | PK\x03\x04 .{26} model\.json                  # A model: the name of the first zip member.
    | series,                                       # A chart's numbers.
    """,
    re.VERBOSE | re.DOTALL,
)
MASK_SIGNATURE = re.compile(rb"(\x89PNG|II|MM).{,1024}napari-clm (prediction|export)", re.DOTALL)
RESULT_COLUMNS = (
    {"length_unit", "calibration", "checked"},  # Measurements.
    {"raters", "mean_distance"},  # Rater agreement.
    {"image", "centroid_size", "PC1", "size_unit", "imputed"},  # Shape statistics.
    {"component", "variance", "variance_explained"},  # Their principal components.
    {"aligned_specimen", "Coord1"},  # Shape coordinates for MorphoJ.
    {"Points", "Calibration"},  # A study's values or changes.
    {"Measurement", "Subjects", "95% CI from"},  # Its statistics.
    {"Comparison", "Readings", "Dahlberg"},  # Its method error.
    {"Not included because"},  # Its exclusions.
    {"Landmark", "From", "To"},  # A superimposition's displacements.
)
"""Columns that identify each kind of result table."""


def require_replaceable(path: Path) -> None:
    """Raise `FileError` unless the existing file `path` certainly holds no person's labels."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if _is_mask(path, head):
        from napari_clm.io.masks.label_file import is_unedited_prediction

        if is_unedited_prediction(path):
            return
        raise FileError(
            path, "may be a person's mask, so it is never replaced; choose another output name"
        )
    has_coordinates = len(re.findall(rb"[0-9]+", head)) > 1 or b"\0" in head
    if not has_coordinates or RESULT_SIGNATURE.match(head):
        return
    for is_result in (_is_toml, _is_result_table, _is_prediction_table):
        with suppress(FileError, ValueError, LookupError):
            if is_result(path, head):
                return
    raise FileError(
        path, "may hold a person's labels, so it is never replaced; choose another output name"
    )


def _is_mask(path: Path, head: bytes) -> bool:
    """Test for a mask that this package wrote, or an image in a mask directory."""
    from napari_clm.io.images.mask_directory import is_mask_directory

    return bool(MASK_SIGNATURE.match(head)) or (
        head.startswith((b"\x89PNG", b"\xff\xd8\xff", b"GIF8"))
        and any(map(is_mask_directory, path.resolve().parents))
    )


def _is_toml(path: Path, head: bytes) -> bool:
    """Test for a scheme or a settings file."""
    return path.suffix.lower() == ".toml" and bool(tomllib.loads(path.read_text("utf-8-sig")))


def _is_result_table(path: Path, head: bytes) -> bool:
    from napari_clm.io.tables import read_rows
    from napari_clm.io.workbook import is_workbook, list_sheets

    if is_workbook(path) and len(list_sheets(path)) > 1:  # Every result has one worksheet.
        return False
    headings = {cell for row in islice(read_rows(path), 1) for cell in row.cells}
    return any(columns <= headings for columns in RESULT_COLUMNS)


def _is_prediction_table(path: Path, head: bytes) -> bool:
    from napari_clm.io.formats import FormatOptions
    from napari_clm.io.formats.codecs import long_csv
    from napari_clm.io.formats.context import FormatContext
    from napari_clm.io.formats.image_resolver import ImageResolver

    return long_csv.has_only_predictions(
        FormatContext(path, FormatOptions(), ImageResolver(path.parent))
    )
