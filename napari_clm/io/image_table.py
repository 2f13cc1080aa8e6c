"""Join a table of per-image values, such as subjects or covariates, to a list of images."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from napari_clm.core.errors import FileError
from napari_clm.core.formatting import format_count, format_name_list
from napari_clm.core.frozen_model import FloatArray
from napari_clm.io.formats.columns import MAX_TITLE_ROWS, normalize_headings
from napari_clm.io.formats.records import normalize_name
from napari_clm.io.images.registry import strip_image_suffix
from napari_clm.io.numbers import NumberParser
from napari_clm.io.tables import TableRow, read_rows
from napari_clm.io.workbook import is_workbook, list_sheets

type ImageKey = tuple[str, int | None]  # The image's name and frame index.

KEY_HEADINGS = {"image", "image name", "image id", "image file", "file", "filename", "file name"}
# Narrower than for coordinates: "none" and "-" are valid names of groups.
MISSING_CELLS = {"na", "n/a", "#n/a", "nan", "null"}
_INTEGER_PATTERN = re.compile(r"0*(\d+)(?:[.,]0+)?")


@dataclass(frozen=True)
class ImageTable:
    """The columns of a table, reordered to match a list of images.

    Attributes
    ----------
    path : Path
    columns : dict of str to list of str
        One cell for each image, by heading, without the image and frame columns. A cell is empty
        if the value is missing or the image has no row.
    unmatched_rows : tuple of str
        The names in the table that match no image.
    unmatched_images : tuple of str
        The names of the images that have no row.
    """

    path: Path
    columns: dict[str, list[str]]
    unmatched_rows: tuple[str, ...]
    unmatched_images: tuple[str, ...]

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages for the user that name the unmatched rows and images."""
        return tuple(
            f"{self.path.name}: {format_count(len(names), noun)} {problem}: "
            f"{format_name_list(names)}."
            for names, noun, problem in (
                (self.unmatched_rows, "row", "without an image"),
                (self.unmatched_images, "image", "without a row"),
            )
            if names
        )

    def find_heading(self, *names: str) -> str | None:
        """Return the heading of the first of `names`, ignoring case and separators, or None."""
        headings = {normalize_name(heading): heading for heading in self.columns}
        return next(filter(None, (headings.get(normalize_name(name)) for name in names)), None)


def read_image_table(
    path: Path | str, images: Sequence[ImageKey], other_images: Iterable[ImageKey] = ()
) -> ImageTable:
    """Read a CSV or xlsx table with one row for each image, and join it to `images`.

    The image column is the one headed "image" or "file", or else the one that names the most
    images. Names match with or without the suffix and directories, in any letter case, and
    without the leading zeros that a spreadsheet removes from a number. Title rows above the
    header are skipped. A row applies to every frame of its file, unless it has a "frame" cell.

    Parameters
    ----------
    path
        The table. Of a workbook, the worksheet that names images is read.
    images : sequence of (name, frame)
        The images to return values for.
    other_images : iterable of (name, frame), optional
        Further images of the study, such as excluded ones, whose rows are not unmatched.

    Raises
    ------
    FileError
        If no row matches, a name matches several files, or two rows of one image disagree.
    """
    path = Path(path)
    image_count, requested_images = len(images), set(images)
    images = [*images, *(key for key in other_images if key not in requested_images)]
    indices_by_name = defaultdict(list)
    for index, (name, _) in enumerate(images):
        indices_by_name[name].append(index)
    matcher = _NameMatcher(list(indices_by_name))
    rows = _read_matching_rows(path, matcher)
    header, key_column = _find_header(path, rows, matcher)
    headings = normalize_headings(header)
    frame_column = headings.index("frame") if "frame" in headings else None
    column_by_heading = _index_headings(path, header, {key_column, frame_column})
    index_by_key = {key: index for index, key in enumerate(images)}
    columns = {heading: [""] * len(images) for heading in column_by_heading}
    unmatched_rows, matched_indices = [], set()
    for row in rows:
        key = row.get_cell(key_column)
        if row.line <= header.line or row.cells == header.cells:
            continue
        names = matcher.find_names(key)
        if len(names) > 1:
            raise FileError(
                path,
                f"line {row.line}: {key!r} could be {names[0]} or {names[1]}; give the full name",
            )
        indices = indices_by_name[names[0]] if names else []
        if indices and (frame := row.get_cell(frame_column)) and images[indices[0]][1] is not None:
            match = _INTEGER_PATTERN.fullmatch(frame)
            frame_index = index_by_key.get((names[0], int(match[1]) if match else -1))
            key, indices = f"{key}, frame {frame}", [] if frame_index is None else [frame_index]
        if not indices:
            unmatched_rows.append(key or f"line {row.line}")
        matched_indices.update(indices)
        for heading, column in column_by_heading.items():
            if not (cell := row.get_cell(column)) or cell.casefold() in MISSING_CELLS:
                continue
            for index in indices:
                if (previous := columns[heading][index]) not in ("", cell):
                    raise FileError(
                        path,
                        f"line {row.line}: {key!r} has {heading} = {cell!r}, but {previous!r} "
                        "in an earlier row; keep one row for each image",
                    )
                columns[heading][index] = cell
    unmatched_images = (images[i][0] for i in range(image_count) if i not in matched_indices)
    columns = {heading: cells[:image_count] for heading, cells in columns.items()}
    return ImageTable(path, columns, tuple(unmatched_rows), tuple(dict.fromkeys(unmatched_images)))


def parse_numeric_column(cells: Sequence[str]) -> FloatArray:
    """Parse a column of an `ImageTable` to an (n,) array, with NaN for a missing value.

    Raises `ValueError`, quoting the cell, if one is not a number.
    """
    distinct_cells = dict.fromkeys(cells)
    parse_number = NumberParser(distinct_cells)
    values = {cell: parse_number(cell) for cell in distinct_cells}
    return np.array([values[cell] for cell in cells], dtype=float)


class _NameMatcher:
    """Finds the images that a cell names, trying the exact spelling before looser ones."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._exact_names = set(names)
        self._by_path: dict[str, list[str]] = defaultdict(list)
        self._by_trailing_parts: dict[str, list[str]] = defaultdict(list)
        self._by_number: dict[str, list[str]] = defaultdict(list)
        for name in names:
            normalized = _normalize_path(name)
            for spelling in {normalized, strip_image_suffix(normalized)}:
                self._by_path[spelling].append(name)
                for trailing_parts in _list_trailing_parts(spelling):
                    self._by_trailing_parts[trailing_parts].append(name)
                if match := _INTEGER_PATTERN.fullmatch(spelling.rpartition("/")[2]):
                    self._by_number[match[1]].append(name)
        self.find_names = cache(self._find_names)

    def _find_names(self, cell: str) -> list[str]:
        if cell in self._exact_names:
            return [cell]
        normalized = _normalize_path(cell)
        if names := self._by_path.get(normalized) or self._by_trailing_parts.get(normalized):
            return names
        if match := _INTEGER_PATTERN.fullmatch(normalized):
            return self._by_number.get(match[1], [])
        matches = (self._by_path.get(parts) for parts in _list_trailing_parts(normalized))
        return next(filter(None, matches), [])


def _normalize_path(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().replace("\\", "/").removeprefix("./")


def _list_trailing_parts(path: str) -> list[str]:
    """List `path` without its first directory, without its first two, and so on."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(1, len(parts))]


def _read_matching_rows(path: Path, matcher: _NameMatcher) -> list[TableRow]:
    """Read a text table, or the one worksheet of a workbook that names an image."""
    sheets = [
        sheet
        for sheet in (list_sheets(path) if is_workbook(path) else ())
        if any(matcher.find_names(cell) for row in read_rows(path, sheet) for cell in row.cells)
    ]
    if len(sheets) > 1:
        raise FileError(
            path,
            f"several worksheets name images ({format_name_list(sheets)}); "
            "save the one to read on its own",
        )
    return list(read_rows(path, sheets[0] if sheets else None))


def _find_header(path: Path, rows: list[TableRow], matcher: _NameMatcher) -> tuple[TableRow, int]:
    """Return the header row and the index of the column that names the images."""

    def count_matches(column: int) -> int:
        return len({name for row in rows for name in matcher.find_names(row.get_cell(column))[:1]})

    headed_columns = [
        (row, column)
        for row in rows[:MAX_TITLE_ROWS]
        for column, heading in enumerate(normalize_headings(row))
        if heading in KEY_HEADINGS
    ]
    if headed_columns:
        header, column = max(headed_columns, key=lambda pair: count_matches(pair[1]))
        if count_matches(column):
            return header, column
    column_count = max((len(row.cells) for row in rows), default=0)
    # If the headed column matches nothing, another one would match only by coincidence.
    match_counts = [] if headed_columns else list(map(count_matches, range(column_count)))
    if not any(match_counts):
        raise FileError(
            path,
            "no row names an image; it needs a column headed 'image', with names such as "
            f"{format_name_list(matcher.names[:2])}",
        )
    column = match_counts.index(max(match_counts))
    first_match = next(i for i, row in enumerate(rows) if matcher.find_names(row.get_cell(column)))
    if first_match == 0:
        raise FileError(path, "has no header; add a first row that names the columns")

    def count_headings(row: TableRow) -> int:
        """Count the cells outside the image column, whose heading may be empty; 0 for a title."""
        indices = [index for index, cell in enumerate(row.cells) if cell]
        return 0 if len(indices) == 1 and indices[0] < column else len(set(indices) - {column})

    header = max(rows[: min(first_match, MAX_TITLE_ROWS)], key=count_headings)
    # Any column of numbers can match numbered images, so the best count is no evidence.
    has_numeric_keys = _INTEGER_PATTERN.fullmatch(rows[first_match].get_cell(column))
    is_ambiguous = sum(2 * count > match_counts[column] for count in match_counts) > 1
    if has_numeric_keys and is_ambiguous:
        raise FileError(path, "several columns could name the images; head one of them 'image'")
    return header, column


def _index_headings(path: Path, header: TableRow, skipped: set[int | None]) -> dict[str, int]:
    """Return the index of each column that has a heading and is not in `skipped`, by heading."""
    column_by_heading: dict[str, int] = {}
    for column, cell in enumerate(header.cells):
        if (heading := " ".join(cell.split())) and column not in skipped:
            if heading in column_by_heading:
                raise FileError(path, f"two columns are headed {heading!r}; rename one")
            column_by_heading[heading] = column
    return column_by_heading
