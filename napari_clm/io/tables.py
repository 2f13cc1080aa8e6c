"""Read delimited text and XLSX tables, and write CSV and XLSX with spreadsheet formulas escaped."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from napari_clm.core.errors import FileError
from napari_clm.io.atomic import Paths, write_atomically
from napari_clm.io.numbers import find_ambiguous_thousands, is_number
from napari_clm.io.validation import wrap_file_errors
from napari_clm.io.workbook import is_workbook, read_sheet_rows

if TYPE_CHECKING:
    import pandas as pd

SEPARATORS = ",;\t|"
SAMPLE_CHARACTERS = 1 << 16
SAMPLE_ROWS = 100
MAX_XLSX_ROWS, MAX_XLSX_COLUMNS = 1 << 20, 1 << 14

# A spreadsheet would evaluate this as a formula. Writing prepends an apostrophe; reading strips it.
_FORMULA_PATTERN = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
# Unquoted, a spreadsheet with another separator would split the cell and might evaluate a part.
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]')


class TableRow(NamedTuple):
    """The cells of one table row, with its 1-based line number."""

    line: int
    cells: list[str]

    def get_cell(self, column: int | None) -> str:
        """Return the cell at index `column`; an empty string if it is None or out of range."""
        return "" if column is None or column >= len(self.cells) else self.cells[column]


def read_rows(path: Path | str, sheet: str | None = None) -> Iterator[TableRow]:
    """Yield the non-empty rows of the text table or .xlsx workbook at `path`, as stripped text.

    A text table's separator is detected. `sheet` names a worksheet; by default, the workbook must
    have only one table. Raises `FileError` if the decimal mark or the worksheet is ambiguous.
    """
    if is_workbook(Path(path)):
        yield from starmap(TableRow, read_sheet_rows(Path(path), sheet))
        return
    with (
        wrap_file_errors(path, "is not a table", csv.Error),
        Path(path).open(encoding="utf-8-sig", newline="") as file,
    ):
        separator = _detect_separator(sample := file.read(SAMPLE_CHARACTERS))
        rows = list(csv.reader(sample.splitlines()[:SAMPLE_ROWS], delimiter=separator))
        if cell := find_ambiguous_thousands(rows, separator == ";"):
            raise FileError(
                path,
                f"the point in {cell!r} may mark decimals or thousands; "
                "save the file without thousands separators, or with four decimals",
            )
        file.seek(0)
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        for row in reader:
            cells = [unescape_cell(cell) if "'" in cell else cell.strip() for cell in row]
            if any(cells):
                yield TableRow(reader.line_num, cells)


def _detect_separator(sample: str) -> str:
    """Return the separator that yields the most numeric cells in `sample`.

    This criterion is robust to title lines and decimal commas.
    """

    def score_separator(separator: str) -> tuple[int, int, int]:
        """Count numbers and split rows; then prefer fewer splits, or more if no numbers."""
        rows = list(islice(csv.reader(io.StringIO(sample, ""), delimiter=separator), SAMPLE_ROWS))
        number_count = sum(is_number(cell.strip()) for row in rows if len(row) > 1 for cell in row)
        split_count = sum(len(row) - 1 for row in rows if row)
        split_row_count = sum(len(row) > 1 for row in rows)
        return number_count, split_row_count, -split_count if number_count else split_count

    best = max(SEPARATORS, key=score_separator)
    number_count, _, split_count = score_separator(best)
    return " " if number_count == 0 and score_separator(" ")[0] > split_count else best


def unescape_cell(cell: str) -> str:
    """Strip `cell`, and remove the apostrophe that escapes a formula."""
    return (cell[1:] if cell.startswith("'") and _FORMULA_PATTERN.match(cell) else cell).strip()


def format_csv(rows: Iterable[Iterable[Any]]) -> str:
    """Format `rows` as CSV text. None and NaN become empty cells, and formulas are escaped."""
    return "".join(",".join(map(_format_csv_cell, row)) + "\n" for row in rows)


def _format_csv_cell(value: Any) -> str:
    value = _to_builtin_scalar(value)
    if not isinstance(value, str):
        return "" if value is None else repr(value)
    if _FORMULA_PATTERN.match(value):
        value = f"'{value}"
    return '"' + value.replace('"', '""') + '"' if _NEEDS_QUOTES.search(value) else value


def _to_builtin_scalar(value: Any) -> str | int | float | None:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int):
        return int(value)
    return None if value is None else str(value)


def write_table(
    table: pd.DataFrame | Iterable[Mapping[str, Any]], path: Path | str, inputs: Paths = ()
) -> None:
    """Write `table` to `path` atomically: as a workbook if its suffix is .xlsx, else as CSV.

    A data frame's index is omitted. None of the files `inputs` is replaced.
    """
    rows = _to_rows(table)
    with write_atomically(path, inputs) as temporary:
        if Path(path).suffix.lower() != ".xlsx":
            temporary.write_bytes(format_csv(rows).encode())
        elif len(rows) > MAX_XLSX_ROWS or len(rows[0]) > MAX_XLSX_COLUMNS:
            raise FileError(path, "would be larger than a worksheet can be; write a .csv")
        else:
            temporary.write_bytes(_serialize_workbook(rows))


def _to_rows(table: Any) -> list[Sequence[Any]]:
    if hasattr(table, "columns"):
        return [list(table.columns), *table.astype(object).where(table.notna(), None).to_numpy()]
    records = list(table)
    columns = list(dict.fromkeys(chain.from_iterable(records)))
    return [columns, *([record.get(column) for column in columns] for record in records)]


def _serialize_workbook(rows: Sequence[Sequence[Any]]) -> bytes:
    import xlsxwriter

    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.set_row(0, None, workbook.add_format({"bold": True}))
        sheet.freeze_panes(1, 0)
        for row, cells in enumerate(rows):
            for column, value in enumerate(map(_to_builtin_scalar, cells)):
                if isinstance(value, str):
                    sheet.write_string(row, column, value)
                elif value is not None:
                    sheet.write_number(row, column, value)
        sheet.autofit()
    return buffer.getvalue()
