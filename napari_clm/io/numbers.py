"""Parse numbers with either decimal mark and optional thousands separators."""

import math
import re
from collections.abc import Iterable, Sequence

MISSING_VALUES = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "."}
MISSING_CODES = (-1, -999, 9999)  # As all coordinates of a point. The last is MorphoJ's.
MAX_MAGNITUDE = 1e9  # Far larger than any valid coordinate.

_TRANSLATION_TABLE = str.maketrans(
    {"−": "-", " ": None, "\xa0": None, "\u202f": None, "'": None, "’": None}
)
_NUMBER_PATTERN = re.compile(
    r"[-+−]?[.,]?\d(\d{0,2}([ \xa0\u202f'’]\d{3})+)?[\d.,]*+([eE][-+]?\d+)?"
)
_GROUPED_PATTERNS = {
    mark: re.compile(rf"[-+−]?[1-9]\d{{0,2}}([{group} \xa0\u202f'’]\d{{3}})+([{mark}]\d*)?")
    for mark, group in ((".", ","), (",", "."))
}


def is_number(text: str) -> bool:
    """Return whether `text` has the syntax of a number, with either decimal mark."""
    return bool(_NUMBER_PATTERN.fullmatch(text))


def is_missing_code(position: Sequence[float]) -> bool:
    """Return whether all coordinates of `position` equal one of `MISSING_CODES`."""
    return position[0] in MISSING_CODES and len(set(position)) == 1


def find_ambiguous_thousands(rows: list[list[str]], has_semicolons: bool) -> str | None:
    """Find a cell such as 1.058 that may mean 1058, in a table's first `rows`.

    Returns None if another cell determines the decimal mark, or if nothing indicates a European
    locale. The indications are `has_semicolons` as separators, and a column that mixes such cells
    with three-digit integers.
    """
    numbers = [(i, cell) for row in rows for i, cell in enumerate(row) if is_number(cell)]
    numbers_with_marks = [(i, cell) for i, cell in numbers if "." in cell or "," in cell]
    if not all(re.fullmatch(r"[1-9]\d?\.\d{3}", cell) for _, cell in numbers_with_marks):
        return None
    columns = {i for i, cell in numbers if re.fullmatch(r"\d{3}", cell)}
    return next(
        (
            cell
            for i, cell in numbers_with_marks
            if i in columns or (has_semicolons and cell[1] == ".")
        ),
        None,
    )


class NumberParser:
    """Parser for one file's numbers, with the decimal mark inferred from the cells in `sample`."""

    def __init__(self, sample: Iterable[str]) -> None:
        numbers = [cell for cell in sample if is_number(cell)]
        self._decimal_marks = {
            mark
            for mark, other in (".,", ",.")
            if any(
                cell.rfind(mark) > cell.rfind(other)
                and not _GROUPED_PATTERNS[other].fullmatch(cell)
                for cell in numbers
            )
        }

    def __call__(self, text: str) -> float:
        """Parse `text`, returning NaN for one of `MISSING_VALUES`.

        Raises `ValueError` if it is invalid, ambiguous, or not below `MAX_MAGNITUDE`.
        """
        if text.casefold() in MISSING_VALUES:
            return math.nan
        try:
            value = float(self._normalize_text(text))
        except ValueError:
            value = math.inf
        if not abs(value) < MAX_MAGNITUDE or "_" in text:
            raise ValueError(f"{text[:40]!r} is not a number between -1e9 and 1e9")
        if "," in text and not self._decimal_marks and _GROUPED_PATTERNS["."].fullmatch(text):
            raise ValueError(
                f"the comma in {text!r} may mark decimals or thousands; "
                "save the file with decimal points and no thousands separators"
            )
        return value

    def _normalize_text(self, text: str) -> str:
        """Convert `text` to the syntax of `float`: a decimal point and no thousands separators."""
        if text.isascii() and self._decimal_marks != {","} and text.replace(".", "").isdigit():
            return text
        for mark, group in (".,", ",."):
            if self._decimal_marks <= {mark} and _GROUPED_PATTERNS[mark].fullmatch(text):
                return text.translate(_TRANSLATION_TABLE).replace(group, "").replace(mark, ".")
        return text.replace("−", "-").replace(",", ".")
