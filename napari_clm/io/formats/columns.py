"""Find a table's header, columns and data rows."""

from collections.abc import Callable, Iterator

from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.records import normalize_name
from napari_clm.io.tables import TableRow

MAX_TITLE_ROWS = 30  # The number of leading rows that are searched for a header.


def normalize_headings(row: TableRow) -> list[str]:
    """Return the cells of `row` after `normalize_name`."""
    return [normalize_name(cell) for cell in row.cells]


def find_header(
    context: FormatContext, predicate: Callable[[list[str]], object]
) -> TableRow | None:
    """Return the first row whose normalized headings satisfy `predicate`, or None."""
    return next(
        (row for row in context.first_rows[:MAX_TITLE_ROWS] if predicate(normalize_headings(row))),
        None,
    )


def find_column(context: FormatContext, header: TableRow, *names: str) -> int | None:
    """Return the column index of the first of `names` that is in `header`, or None.

    Raises `FileError` if that heading occurs twice.
    """
    headings = normalize_headings(header)
    for name in names:
        if headings.count(name) > 1:
            raise context.make_error(f"two columns are headed {name!r}", header.line)
        if name in headings:
            return headings.index(name)
    return None


def iter_data_rows(context: FormatContext, header: TableRow) -> Iterator[TableRow]:
    """Yield the rows after `header`, except comments and the headers of concatenated files."""
    column_count, last_heading = len(header.cells), header.cells[-1]
    for row in context.iter_rows():
        if row.line <= header.line or (row.cells[0].startswith("#") and not any(row.cells[1:])):
            continue
        if row.get_cell(column_count - 1) == last_heading and normalize_headings(
            row
        ) == normalize_headings(header):
            continue
        if any(row.cells[column_count:]):
            raise context.make_error(
                f"has {len(row.cells)} cells under a header of {column_count}; "
                "a name or number with a comma in it needs quotes",
                row.line,
            )
        yield row


def parse_index(
    context: FormatContext, row: TableRow, column: int | None, minimum: int = 0
) -> int | None:
    """Parse the integer of at least `minimum` in `column` of `row`; None for an empty cell."""
    if not (cell := row.get_cell(column)):
        return None
    (value,) = context.parse_numbers([cell], row.line)
    if not value.is_integer() or value < minimum:
        raise context.make_error(f"{cell!r} is not a whole number from {minimum} up", row.line)
    return int(value)
