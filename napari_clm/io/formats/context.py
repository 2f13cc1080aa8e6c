"""The file, options and images that a format's reader or writer uses, with parsing helpers."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, cast
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from napari_clm.core.errors import FileError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.scheme import Outline, Scheme
from napari_clm.io.formats.image_resolver import ImageResolver
from napari_clm.io.formats.options import (
    MM_PER_UNIT,
    Choices,
    FormatOptions,
    MissingOptionError,
    OptionError,
)
from napari_clm.io.formats.records import (
    Annotations,
    Record,
    make_numbered_names,
    merge_names,
    require_within_limits,
    unify_names,
)
from napari_clm.io.formats.volume_names import find_related_volume
from napari_clm.io.images import ImageFile, ImageHeader
from napari_clm.io.images.pixels import swap_if_transposed
from napari_clm.io.images.registry import strip_image_suffix
from napari_clm.io.numbers import MAX_MAGNITUDE, MISSING_VALUES, NumberParser
from napari_clm.io.tables import TableRow, read_rows
from napari_clm.io.workbook import is_workbook, list_table_sheets

SAMPLE_ROWS = 2_000  # Rows from which a table's layout and decimal mark are inferred.
NON_DATA_ROW_PATTERN = re.compile(r"((grand )?total|sum|mean|average):?|```\w*", re.IGNORECASE)
MISSING_PAIR = ["nan", "nan"]  # A missing point in a bare list, which must keep its index.
FRAME_NAME_PATTERN = re.compile(r"(?P<file>.+)_frame(?P<frame>[0-9]{4,7})")  # In exported names.


@dataclass
class FormatContext:
    """The landmark file at `path`, the user's `options`, and the `resolver` of its images."""

    path: Path
    options: FormatOptions
    resolver: ImageResolver

    @property
    def expected_ndim(self) -> int | None:
        """The number of coordinates that the options or the given images call for, if any."""
        return self.options.ndim or self.resolver.ndim

    def make_error(self, cause: str, line: int | None = None) -> FileError:
        """Create a `FileError` that names this file, `cause` and the 1-based `line`."""
        return FileError(self.path, cause if line is None else f"line {line}: {cause}")

    def make_option_error(self, reason: str, advice: str) -> OptionError:
        """Create an `OptionError` for this file, in which `advice` names the option to give."""
        return OptionError(self.path, reason, advice)

    def make_partial_point_error(self, ndim: int, line: int) -> FileError:
        """Create the error for a point on `line` that lacks some of its `ndim` coordinates."""
        count = "one of its two" if ndim == 2 else "some of its three"
        return self.make_error(f"a point has only {count} coordinates", line)

    def require_options(self, reason: str, choices: Choices) -> None:
        """Raise `MissingOptionError` if any option in `choices` is unset. `reason` says why."""
        if missing_choices := {
            o: v for o, v in choices.items() if getattr(self.options, o) is None
        }:
            raise MissingOptionError(self.path, reason, missing_choices)

    @cached_property
    def text(self) -> str:
        return self.path.read_text(encoding="utf-8-sig")

    def iter_lines(self) -> Iterator[tuple[int, str]]:
        """Yield (1-based line number, stripped text) for each non-blank line."""
        with self.path.open(encoding="utf-8-sig") as file:
            yield from ((n, line) for n, line in enumerate(map(str.strip, file), 1) if line)

    def read_json(self) -> Any:
        """Parse the file as JSON."""
        return json.loads(self.text)

    def read_xml(self) -> Element:
        """Parse the file as XML, and return its root. Entities are refused."""
        try:
            return cast(Element, ElementTree.parse(self.path).getroot())
        except DefusedXmlException as error:
            raise self.make_error("declares XML entities, which are not read") from error
        except ParseError as error:
            raise self.make_error(f"is not valid XML: {error}") from error

    def iter_rows(self) -> Iterator[TableRow]:
        """Yield the table's rows, except totals, horizontal rules and code fences."""
        return (
            row
            for row in read_rows(self.path, self._sheet)
            if not NON_DATA_ROW_PATTERN.fullmatch(row.cells[0])
            and (row.cells == MISSING_PAIR or not MISSING_VALUES.issuperset(row.cells))
        )

    @cached_property
    def _sheet(self) -> str | None:
        if is_workbook(self.path) and len(names := list_table_sheets(self.path)) > 1:
            self.require_options("has several tables", {"sheet": {name: name for name in names}})
        return self.options.sheet

    @cached_property
    def first_rows(self) -> list[TableRow]:
        return list(islice(self.iter_rows(), SAMPLE_ROWS))

    @cached_property
    def _number_parser(self) -> NumberParser:
        return NumberParser(cell for row in self.first_rows for cell in row.cells)

    def parse_numbers(
        self, cells: Iterable[str], line: int, parser: NumberParser | None = None
    ) -> list[float]:
        """Parse the `cells` of `line`, with NaN for missing values.

        The default `parser` infers the decimal mark from `first_rows`; pass one if the file is not
        a table.
        """
        try:
            return list(map(parser or self._number_parser, cells))
        except ValueError as error:
            raise self.make_error(str(error), line) from error

    def parse_points(
        self,
        lines: Iterable[tuple[int, list[str]]],
        parser: NumberParser | None = None,
        ndim: int = 2,
    ) -> FloatArray:
        """Parse (line number, [x, y]) items into (n, 2) of (y, x), or [x, y, z] into (n, 3)."""
        points: list[FloatArray] = [np.empty((0, ndim))]
        for line, cells in lines:
            if len(cells) != ndim:
                expected = "x and y" if ndim == 2 else "x, y and z"
                raise self.make_error(f"has {len(cells)} values; expected {expected}", line)
            columns = [(1, 0) if ndim == 2 else (0, 1, 2)]
            points.append(self.parse_coordinates(TableRow(line, cells), columns, parser))
            require_within_limits(self.path, len(points) - 1)
        return np.concatenate(points)

    def parse_coordinates(
        self, row: TableRow, columns: Sequence[tuple[int, ...]], parser: NumberParser | None = None
    ) -> FloatArray:
        """Parse n tuples of `columns` of `row` into (n, ndim) points, with NaN for missing ones."""
        ndim = len(columns[0]) if columns else 2
        cells = [row.get_cell(column) for point_columns in columns for column in point_columns]
        values = np.reshape(self.parse_numbers(cells, row.line, parser), (-1, ndim))
        if (np.isnan(values).sum(axis=1) % ndim).any():
            raise self.make_partial_point_error(ndim, row.line)
        return values

    def make_record(
        self, points: Any, image: str = "", frame: int | None = None, **fields: Any
    ) -> Record:
        """Create a record from `points` and other `Record` `fields`.

        `points` is (n, 2) of (row, column), or (n, 3) of world (x, y, z). If `image` is empty,
        `default_image_name` is used.
        """
        values = np.array(points, dtype=float)
        if values.size and values.shape[1:] not in ((2,), (3,)):
            raise self.make_error("its points are neither 2-D nor 3-D")
        if (np.abs(values) >= MAX_MAGNITUDE).any():
            raise self.make_error("holds a coordinate too large to lie on any image")
        require_within_limits(self.path, len(values))
        fields.setdefault("is_name_inferred", not image)
        return Record(image or self.default_image_name, Landmarks.at(values), frame, **fields)

    @property
    def default_image_name(self) -> str:
        """This file's path relative to the image root, without suffix: scans/a for scans/a.pts."""
        is_under_root = self.path.is_relative_to(self.resolver.root) and self.resolver.root.is_dir()
        name = self.path.relative_to(self.resolver.root) if is_under_root else Path(self.path.name)
        return name.with_suffix("").as_posix().removesuffix(".mrk")

    def make_annotations(
        self,
        records: Sequence[Record],
        names: Sequence[str] | None = None,
        outlines: Iterable[Outline] = (),
        notes: Iterable[str] = (),
    ) -> Annotations:
        """Validate `records` and create a reader's result.

        Every record must have one point per name. Without `names`, the landmarks are numbered from
        1.
        """
        if not any(len(record.landmarks) for record in records):
            raise self.make_error("holds no landmarks")
        is_positional = names is None
        names = make_numbered_names(len(records[0].landmarks)) if names is None else names
        require_within_limits(self.path, len(names), len(records))
        for record in records:
            if len(record.landmarks) != len(names):
                raise self.make_error(
                    f"{record.image} has {len(record.landmarks)} points where {len(names)} were "
                    "expected, so they cannot be told apart"
                )
        ndim, *others = {record.landmarks.ndim for record in records}
        if others:
            raise self.make_error("holds both 2-D and 3-D points")
        scheme = Scheme(
            landmarks=tuple(names), outlines=tuple(outlines), ndim=3 if ndim == 3 else 2
        )
        return Annotations(scheme, tuple(records), tuple(notes), is_positional)

    def merge_named_records(
        self,
        objects: Sequence[tuple[Record, Sequence[str] | None]],
        outlines: Iterable[Outline] = (),
        notes: Iterable[str] = (),
    ) -> Annotations:
        """Create a reader's result from (record, landmark names) pairs.

        Landmarks are matched by name if every record has names, and otherwise by position.
        """
        named_records = [(record, names) for record, names in objects if names is not None]
        if len(named_records) < len(objects):
            return self.make_annotations([record for record, _ in objects], None, outlines, notes)
        name_lists = unify_names([names for _, names in named_records])
        all_names = merge_names(name_lists)
        require_within_limits(self.path, len(all_names), len(named_records))
        records = [
            record.reorder_landmarks(names, all_names)
            for (record, _), names in zip(named_records, name_lists, strict=True)
        ]
        return self.make_annotations(records, all_names, outlines, notes)

    def find_image(self, record: Record) -> ImageFile | None:
        """Return the image of `record`, or None if it is not found."""
        if record.file is not None:
            return record.file
        ndim = record.landmarks.ndim

        def find_by_name(name: str) -> ImageFile | None:
            return self.resolver.find_image(name, self.path, record.is_name_inferred, ndim)

        image = find_by_name(record.image)
        if image is None and record.is_name_inferred:
            image = find_by_name(strip_image_suffix(record.image))
        if image is None and (match := FRAME_NAME_PATTERN.fullmatch(record.image)):
            image = find_by_name(match["file"])
            return image and replace(image, frame=int(match["frame"]))
        if image is None and record.is_name_inferred and ndim == 3:
            image = find_related_volume(self.resolver, self.path, record.image)
        return image and replace(image, frame=record.frame)

    def get_relative_image_path(self, record: Record) -> str:
        """Return the image's path relative to this file, or absolute if it is on another drive."""
        if (image := self.find_image(record)) is None or image.frame is not None:
            return record.image  # Other programs cannot load one frame of a file.
        path = image.path.parent.resolve() / image.path.name
        directory = self.path.parent.resolve()
        is_on_same_drive = path.drive == directory.drive
        return (Path(os.path.relpath(path, directory)) if is_on_same_drive else path).as_posix()

    def is_volume(self, name: str = "") -> bool:
        """Return whether the image `name`, by default this file's, exists and is a volume."""
        with suppress(FileError):
            return self.read_header(self.make_record(np.empty((0, 3)), name)) is not None
        return False

    def read_header(self, record: Record) -> ImageHeader | None:
        """Read the header of the image of `record`; None if it is not found."""
        image = self.find_image(record)
        return image.read_header() if image else None

    def get_image_shape(self, record: Record, reason: str) -> tuple[int, int]:
        """Return the image's (height, width); or raise an error that begins with `reason`."""
        header = self.read_header(record)
        if shape := (header.shape if header else self.options.shape):
            return shape[0], shape[1]
        raise self.make_option_error(
            f"{reason}, and image {record.image!r} was not found",
            "--images FOLDER or --image-size WIDTHxHEIGHT",
        )

    def get_calibration(self, record: Record) -> Calibration:
        """Return the calibration of `record`, else of its image, else from the pixel size."""
        if record.calibration:
            return record.calibration
        if header := self.read_header(record):
            return header.calibration.resolve_for_points(record.landmarks.points)
        size = self.resolver.pixel_size
        return Calibration((size, size), CalibrationSource.GIVEN) if size else Calibration()

    def get_spacing(self, record: Record) -> FloatArray:
        """Return a pixel's (height, width) in mm at the points of `record`, which are in pixels.

        Magnification is not corrected, since other programs take the spacing from the header.
        """
        if (calibration := self.get_calibration(record)).source is not CalibrationSource.NONE:
            return np.array(calibration.with_magnification(None).spacing)
        if (header := self.read_header(record)) and header.calibration.regions:
            raise self.make_error(
                "a unit of length needs one pixel size, but the ultrasound regions of "
                f"{record.image!r} do not give one for these points; use coordinates in pixels"
            )
        raise self.make_option_error(
            f"a unit of length needs the pixel size of {record.image!r}, which is not known",
            "--pixel-size MM",
        )

    def has_header_spacing(self, record: Record) -> bool:
        """Return whether the image file itself has a calibration, ignoring any overrides."""
        image = self.find_image(record)
        without_overrides = image and replace(image, calibration=None, pixel_size=None)
        return (
            without_overrides is not None
            and without_overrides.read_header().calibration.source is not CalibrationSource.NONE
        )

    def get_pixel_size(self, record: Record, units: str | None, orientation: int = 1) -> FloatArray:
        """Return a pixel's (height, width) in `units`, on a grid with this EXIF `orientation`."""
        if units not in MM_PER_UNIT:
            return np.ones(2)
        height, width = self.get_spacing(record) / MM_PER_UNIT[units]
        return np.array(swap_if_transposed((height, width), orientation))

    def to_pixels(self, record: Record, units: str | None, orientation: int = 1) -> Record:
        """Convert the points of `record` from `units` to pixels of a grid with `orientation`."""
        # Points in a length unit cannot select an ultrasound region, so all regions must agree.
        without_points = replace(record, landmarks=Landmarks.at(np.empty((0, 2))))
        pixel_size = self.get_pixel_size(without_points, units, orientation)
        return replace_points(record, record.landmarks.points / pixel_size)

    def flip_y_axis(self, record: Record, orientation: int = 1) -> Record:
        """Convert between y-up and rows: row = height - y, as in StereoMorph and ml-morph."""
        shape = self.get_image_shape(record, "y runs up from the image's bottom edge")
        height, _ = swap_if_transposed(shape, orientation)
        return replace_points(record, record.landmarks.points * (-1, 1) + (height, 0))


def format_decimal(value: float) -> str:
    """Format `value` with at most four decimals and no trailing zeros."""
    return f"{value:.4f}".rstrip("0").rstrip(".")


def swap_xy_if_2d(points: FloatArray) -> FloatArray:
    """Convert (n, 2) `points` between (x, y) and (row, column); return (n, 3) ones unchanged."""
    return points[:, ::-1] if points.shape[1] == 2 else points


def replace_points(record: Record, points: FloatArray) -> Record:
    """Return a copy of `record` with the (n, ndim) `points`."""
    return replace(record, landmarks=replace(record.landmarks, points=points))
