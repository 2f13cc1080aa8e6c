"""Read the cells of an .xlsx workbook as text."""

import datetime
import warnings
import zipfile
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from napari_clm.core.errors import FileError
from napari_clm.core.formatting import format_name_list
from napari_clm.io.numbers import is_number
from napari_clm.io.validation import require_safe_zip, wrap_file_errors

MAX_UNPACKED_BYTES = 256 << 20
MAX_CELLS = 20_000_000  # Including the empty cells before a row's last one.
MAX_CHARACTERS = 500_000_000  # Any number of cells can refer to one long shared string.

type SheetRows = list[tuple[int, list[str]]]  # (1-based row number, cells).


def is_workbook(path: Path) -> bool:
    """Return whether `path` has the suffix .xlsx, in any letter case."""
    return path.suffix.lower() == ".xlsx"


def list_sheets(path: Path) -> list[str]:
    """List the names of the visible worksheets."""
    return list(_read_workbook(path))


def list_table_sheets(path: Path) -> list[str]:
    """List the worksheets that hold a table; if none does, the first that is not empty.

    A table has at least two rows with a number and another cell, unlike a sheet of notes.
    """
    sheets = _read_workbook(path)
    tables = [
        name
        for name, rows in sheets.items()
        if sum(len(cells) > 1 and any(map(is_number, cells)) for _, cells in rows[:100]) > 1
    ]
    return tables or [name for name, rows in sheets.items() if rows][:1]


def read_sheet_rows(path: Path, sheet: str | None = None) -> SheetRows:
    """Return the non-empty rows of the worksheet `sheet`, by default the only table.

    A formula gives the value that was last saved with it.
    """
    sheets = _read_workbook(path)
    names = list_table_sheets(path) if sheet is None else [sheet]
    if len(names) > 1:
        cause = f"has several tables ({format_name_list(names)}); save the one to read on its own"
        raise FileError(path, cause)
    if names and names[0] not in sheets:
        raise FileError(path, f"has no worksheet {sheet!r}, only {format_name_list(list(sheets))}")
    return [(number, list(cells)) for number, cells in sheets[names[0]]] if names else []


def _read_workbook(path: Path) -> dict[str, SheetRows]:
    # openpyxl raises exceptions of any type on corrupt data.
    with wrap_file_errors(path, "is not a valid .xlsx workbook", Exception):
        status = path.stat()
        return _read_visible_sheets(path.absolute(), (status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=1)
def _read_visible_sheets(path: Path, signature: tuple[int, int]) -> dict[str, SheetRows]:
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        require_safe_zip(path, zipfile.ZipFile(file).infolist(), MAX_UNPACKED_BYTES)
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets: dict[str, SheetRows] = {}
        cell_count = character_count = 0
        for sheet in (sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"):
            sheet.reset_dimensions()  # Some programs state a wrong range.
            rows = sheets[sheet.title] = []
            for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
                if (cell_count := cell_count + len(values) + 1) > MAX_CELLS:
                    raise FileError(path, f"has more than the limit of {MAX_CELLS:,} cells")
                character_count += sum(len(value) for value in values if isinstance(value, str))
                if character_count > MAX_CHARACTERS:
                    raise FileError(
                        path, f"has more than the limit of {MAX_CHARACTERS:,} characters"
                    )
                if cells := _format_cells(values):
                    rows.append((number, cells))
        return sheets


def _format_cells(values: Iterable[Any]) -> list[str]:
    """Format a row's `values` as stripped text, without the trailing empty cells."""
    cells = list(map(_format_cell, values))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value).strip()
