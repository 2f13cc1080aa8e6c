"""The native CSV format: image,landmark,x,y, with y down and 0-based pixel centers.

With a `z` column, the images are volumes and x, y, z are world coordinates in RAS.
"""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from io import StringIO
from typing import Any, NamedTuple, TextIO

import numpy as np

from napari_clm.core.formatting import format_name_list
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.landmarks import Landmarks, LandmarkState, Origin
from napari_clm.core.visit import NO_VISIT, VISIT_COLUMNS, Visit
from napari_clm.io.formats.check_digits import is_edited
from napari_clm.io.formats.columns import (
    find_column,
    find_header,
    iter_data_rows,
    normalize_headings,
    parse_index,
)
from napari_clm.io.formats.context import FormatContext, swap_xy_if_2d
from napari_clm.io.formats.provenance import (
    ORIGINS,
    format_reason_cells,
    parse_origin,
    parse_reason_cells,
    parse_review_flag,
)
from napari_clm.io.formats.records import (
    Annotations,
    Record,
    merge_names,
    merge_notes,
    normalize_name,
    require_within_limits,
)
from napari_clm.io.numbers import MISSING_VALUES, is_missing_code
from napari_clm.io.tables import TableRow, format_csv

COLUMNS = {
    "image": ("image", "image name", "image path", "file", "file name", "filename"),
    "landmark": ("landmark", "landmark name", "point"),
    "x": ("x", "x px", "x (px)", "x [px]", "x (pixels)"),
    "y": ("y", "y px", "y (px)", "y [px]", "y (pixels)"),
}
WORLD_HEADINGS = {axis: (axis, f"{axis} mm", f"{axis} (mm)", f"{axis} [mm]") for axis in "xyz"}
OPTIONAL_COLUMNS = (
    *("frame", "instance", *VISIT_COLUMNS, "state"),
    *("origin", "sigma", "review", "review_reason", "note", "mirrored"),
)
STATES = {state.name.lower(): state for state in LandmarkState}
PREDICTED_STATES = ("predicted", "proposed")  # Values of `state` that give the origin instead.
STATE_SYNONYMS = {"missing": LandmarkState.UNPLACED, "skipped": LandmarkState.UNPLACED}
DECIMALS = 4
MAX_REPEAT_DEVIATION = 0.05  # Mean over the points, as a fraction of the object's size.


class Point(NamedTuple):
    """One row's `position`, as (x, y) or (x, y, z) or empty, with its state and origin."""

    position: tuple[float, ...]
    state: LandmarkState
    origin: Origin = Origin.MANUAL


type ObjectKey = tuple[str, int | None, int]  # Image, frame, instance.
type Repeats = dict[str, list[tuple[int, Point]]]  # By landmark, each with its line number.
type ColumnIndices = dict[str, int | None]

UNPLACED_POINT = Point((), LandmarkState.UNPLACED)
ABSENT_POINT = Point((), LandmarkState.ABSENT)


class LongCsvWriter:
    """Writes one image's rows at a time, to a text file opened with ``newline=""``."""

    def __init__(self, file: TextIO, extra: Sequence[str] = (), ndim: int = 2) -> None:
        self._file = file
        self._extra_columns = tuple(extra)
        file.write(format_csv([("image", "landmark", *"xyz"[:ndim], *extra)]))

    def write_rows(
        self, image: str, landmarks: Sequence[str], points: FloatArray, **extra: Any
    ) -> None:
        """Write (n, ndim) `points`. An `extra` is one value, or one per landmark."""
        count = len(landmarks)
        columns = [
            [image] * count,
            landmarks,
            *swap_xy_if_2d(np.round(points, DECIMALS)).T.tolist(),
            *(_make_cells(extra.get(name), count) for name in self._extra_columns),
        ]
        self._file.write(format_csv(zip(*columns, strict=True)))


def _make_cells(value: Any, count: int) -> list[Any]:
    values = np.broadcast_to(value, count)
    return (values.round(DECIMALS) if values.dtype.kind == "f" else values).tolist()


def serialize_annotations(annotations: Annotations, context: FormatContext) -> bytes:
    """Serialize `annotations`, with only the optional columns that hold information."""
    records = annotations.records
    has_predictions = any(record.landmarks.is_predicted.any() for record in records)
    has_subject_column = any(record.time_point or record.study_group for record in records)
    is_needed = {
        "frame": any(record.frame is not None for record in records),
        "instance": any(record.instance > 1 for record in records),
        "subject": has_subject_column,
        "time_point": any(record.time_point for record in records),
        "group": any(
            record.study_group if has_subject_column else record.group for record in records
        ),
        "interval_days": any(record.day is not None for record in records),
        "state": has_predictions
        or (annotations.scheme.ndim == 3 and any(map(_has_missing_code, records)))
        or any((record.landmarks.states >= LandmarkState.ESTIMATED).any() for record in records),
        "origin": any(record.landmarks.from_model.any() for record in records),
        "review": has_predictions or any(record.needs_review for record in records),
        "review_reason": any(record.review_reasons for record in records),
        "note": any(record.note for record in records),
    }
    text, state_names, origin_names = StringIO(), np.array(list(STATES)), np.array(list(ORIGINS))
    writer = LongCsvWriter(
        text, [name for name in is_needed if is_needed[name]], annotations.scheme.ndim
    )
    for record in records:
        landmarks = record.landmarks
        writer.write_rows(
            record.image,
            annotations.scheme.landmarks,
            landmarks.points,
            frame=record.frame,
            instance=record.instance,
            subject=record.group,
            time_point=record.time_point,
            group=record.study_group if has_subject_column else record.group,
            interval_days=record.day,
            state=np.where(landmarks.is_predicted, "predicted", state_names[landmarks.states]),
            origin=np.where(landmarks.has_position, origin_names[landmarks.origins], ""),
            review=int(record.needs_review),
            review_reason=format_reason_cells(record.review_reasons, len(landmarks)),
            note=record.note,
        )
    return text.getvalue().encode()


def _has_missing_code(record: Record) -> bool:
    return any(map(is_missing_code, record.landmarks.points.round(DECIMALS).tolist()))


def can_read(context: FormatContext) -> bool:
    """Accept a header that lacks a column too, so that `read_annotations` can name the column."""
    return _find_header(context) is not None


def is_label_file(context: FormatContext) -> bool:
    """Test that there is no `sigma` column, which only `predict` and `track` write."""
    header = _find_header(context)
    return header is None or find_column(context, header, "sigma") is None


def has_only_predictions(context: FormatContext) -> bool:
    """Test that no row holds a person's point or judgement."""
    header, indices = _locate_columns(context)
    for row in iter_data_rows(context, header):
        if (point := _parse_point(context, row, indices)) is UNPLACED_POINT:
            continue
        (sigma,) = context.parse_numbers([row.get_cell(indices["sigma"])], row.line)
        if point.origin is not Origin.PREDICTED or is_edited(sigma, *point.position):
            return False
    return True


def read_annotations(context: FormatContext) -> Annotations:
    """Read a record for each image, frame and instance, averaging repeated labelings."""
    header, indices = _locate_columns(context)
    objects: dict[ObjectKey, dict[str, Point]] = {}
    visits: dict[ObjectKey, Visit] = {}
    image_notes: dict[ObjectKey, str] = {}
    repeats: dict[ObjectKey, Repeats] = {}
    reason_cells: dict[ObjectKey, dict[str, str]] = {}  # Of the flagged objects, by landmark.
    mirrored_keys: set[ObjectKey] = set()
    has_mirror_marks = indices["mirrored"] is not None and indices["sigma"] is not None
    image_names, names = _CanonicalNames(), dict[str, None]()
    visit_labels = _CanonicalNames()
    has_visits = any(indices[column] is not None for column in VISIT_COLUMNS)
    has_provenance = _has_provenance_columns(context, indices)
    for row in iter_data_rows(context, header):
        if has_provenance:
            _validate_provenance(context, row, indices)
        image, name = row.get_cell(indices["image"]), row.get_cell(indices["landmark"])
        if not (image and name):
            raise context.make_error(f"names no {'landmark' if image else 'image'}", row.line)
        frame = parse_index(context, row, indices["frame"])
        instance = parse_index(context, row, indices["instance"], minimum=1) or 1
        key = (image_names[image], frame, instance)
        point = _parse_point(context, row, indices)
        points = objects.setdefault(key, {})
        if name in points:
            repeats.setdefault(key, {}).setdefault(name, []).append((row.line, point))
        points.setdefault(name, point)
        if name not in names:
            names[name] = None
            require_within_limits(context.path, len(names))
        if has_visits:
            visit = _parse_visit(context, row, indices, visit_labels)
            visits[key] = visit.merge_defaults(visits[key]) if key in visits else visit
        if note := row.get_cell(indices["note"]):
            image_notes[key] = merge_notes(image_notes.get(key, ""), note)
        if has_mirror_marks and parse_review_flag(row.get_cell(indices["mirrored"])):
            mirrored_keys.add(key)
        if parse_review_flag(row.get_cell(indices["review"])):
            reason_cells.setdefault(key, {})[name] = row.get_cell(indices["review_reason"])
    require_within_limits(context.path, len(names), len(objects))
    averaged = [
        key[0] for key in repeats if _average_repeats(context, key[0], objects[key], repeats[key])
    ]
    note = f"Labelled more than once, and averaged: {format_name_list(averaged)}."
    landmark_names = _merge_equivalent_names(
        list(names), [*objects.values(), *reason_cells.values()]
    )
    if all(name.isdecimal() for name in landmark_names):
        landmark_names = _order_numbers(landmark_names, list(objects.values()))
    records, no_position = [], (math.nan,) * (2 if indices["z"] is None else 3)
    for key, points in objects.items():
        ordered = (points.get(name, UNPLACED_POINT) for name in landmark_names)
        table = np.array([(*(p.position or no_position), p.state, p.origin) for p in ordered])
        landmarks = Landmarks(swap_xy_if_2d(table[:, :-2]), table[:, -2], table[:, -1])
        record = Record(key[0], landmarks, *key[1:], note=image_notes.get(key, ""))
        record = record.with_visit(visits.get(key, NO_VISIT))
        if key in mirrored_keys:
            record = replace(record, was_predicted_mirrored=True)
        if cells := reason_cells.get(key):
            reasons = parse_reason_cells(
                [cells.get(name, "") if name in points else None for name in landmark_names]
            )
            record = replace(record, needs_review=True, review_reasons=reasons)
        records.append(record)
    return context.make_annotations(records, landmark_names, notes=[note] if averaged else [])


class _CanonicalNames(dict[str, str]):
    """Maps a name to the first one seen that looks the same, such as with a no-break space."""

    def __init__(self) -> None:
        self._first_by_form: dict[str, str] = {}

    def __missing__(self, name: str) -> str:
        self[name] = self._first_by_form.setdefault(unicodedata.normalize("NFKC", name), name)
        return self[name]


def _parse_visit(
    context: FormatContext, row: TableRow, indices: ColumnIndices, labels: _CanonicalNames
) -> Visit:
    """Without a `subject` column, `group` names the images that are held out together."""
    subject, time_point, group = (
        labels[row.get_cell(indices[column])] or None for column in VISIT_COLUMNS[:3]
    )
    if indices["subject"] is None:
        subject, group = group, None
    return Visit(subject, time_point, group, parse_index(context, row, indices["interval_days"]))


def _get_columns(headings: list[str]) -> dict[str, tuple[str, ...]]:
    """Return the accepted headings of each required column, for a header with `headings`."""
    if set(WORLD_HEADINGS["z"][1:]) & set(headings):
        return COLUMNS | WORLD_HEADINGS
    return COLUMNS | ({"z": ("z",)} if "z" in headings else {})


def _find_header(context: FormatContext) -> TableRow | None:
    def list_columns(headings: list[str]) -> set[str]:
        return {
            name for name, forms in _get_columns(headings).items() if set(forms) & set(headings)
        } - {"z"}

    return find_header(
        context, lambda headings: len(list_columns(headings)) == len(COLUMNS)
    ) or find_header(context, lambda headings: list_columns(headings) > {"landmark"})


def _locate_columns(context: FormatContext) -> tuple[TableRow, ColumnIndices]:
    if (header := _find_header(context)) is None:
        raise context.make_error("has no header with the columns image, landmark, x and y")
    columns = _get_columns(normalize_headings(header))
    indices = {name: find_column(context, header, *forms) for name, forms in columns.items()}
    if missing := [name for name, index in indices.items() if index is None]:
        cause = f"has no column {missing[0]!r}; it needs image, landmark, x and y (in pixels)"
        raise context.make_error(cause, header.line)
    indices |= {
        name: find_column(context, header, normalize_name(name)) for name in OPTIONAL_COLUMNS
    }
    if "z" not in indices or _is_z_placeholder(context, header, indices):
        return header, indices | {"z": None}
    headings = normalize_headings(header)
    if any(headings[indices[axis] or 0] not in WORLD_HEADINGS[axis] for axis in "xy"):
        raise context.make_error("has x and y in pixels; with z, they must be RAS mm", header.line)
    if context.options.axes not in (None, "ras"):
        cause = f"is read as RAS, so --axes {context.options.axes} does not apply"
        raise context.make_error(f"{cause}; use a wide table or TPS for other axes")
    return header, indices


def _is_z_placeholder(context: FormatContext, header: TableRow, indices: ColumnIndices) -> bool:
    """Test for the empty or constant z that some programs write for 2-D points."""
    if context.expected_ndim == 3 or normalize_headings(header)[indices["z"] or 0] != "z":
        return False
    depths, image = set(), ""
    for row in iter_data_rows(context, header):
        image = image or row.get_cell(indices["image"])
        (depth,) = context.parse_numbers([row.get_cell(indices["z"])], row.line)
        if not math.isnan(depth):
            depths.add(depth)
        if len(depths) > 1:
            return False
    if not depths or context.expected_ndim == 2 or indices["frame"] is not None:
        return True
    if context.is_volume(image):
        return False
    return depths == {0} or context.find_image(context.make_record([], image)) is not None


def _has_provenance_columns(context: FormatContext, indices: ColumnIndices) -> bool:
    """Return whether `origin` and `review` are this format's columns, not a user's own data."""
    return indices["sigma"] is not None or any(
        parse_origin(row.get_cell(indices["origin"])) is not None for row in context.first_rows
    )


def _validate_provenance(context: FormatContext, row: TableRow, indices: ColumnIndices) -> None:
    """Reject an unknown `origin` or `review`, which would pass a prediction off as checked."""
    for column, parse, choices in (
        ("origin", parse_origin, ", ".join(ORIGINS)),
        ("review", parse_review_flag, "0, 1"),
    ):
        cell = row.get_cell(indices[column])
        if cell.casefold() not in MISSING_VALUES and parse(cell) is None:
            raise context.make_error(f"{column} {cell[:40]!r} is not one of {choices}", row.line)


def _parse_origin(row: TableRow, indices: ColumnIndices) -> Origin:
    """Let a filled `sigma` cell or a predicted `state` override the `origin` cell."""
    state = row.get_cell(indices["state"]).casefold()
    if state in PREDICTED_STATES or row.get_cell(indices["sigma"]).casefold() not in MISSING_VALUES:
        return Origin.PREDICTED
    return parse_origin(row.get_cell(indices["origin"])) or Origin.MANUAL


def _parse_point(context: FormatContext, row: TableRow, indices: ColumnIndices) -> Point:
    cells = [row.get_cell(indices[axis]) for axis in ("xy" if indices["z"] is None else "xyz")]
    position = tuple(context.parse_numbers(cells, row.line))
    if 0 < (missing_count := sum(map(math.isnan, position))) < len(position):
        raise context.make_partial_point_error(len(position), row.line)
    state_name = row.get_cell(indices["state"]).casefold()
    state = STATES.get(state_name, STATE_SYNONYMS.get(state_name))
    if state is None and state_name not in MISSING_VALUES and state_name not in PREDICTED_STATES:
        choices = ", ".join([*STATES, "predicted"])
        raise context.make_error(f"state {state_name[:40]!r} is not one of {choices}", row.line)
    if state is LandmarkState.ABSENT:
        return ABSENT_POINT
    # In a volume, (-1, -1, -1) is also a valid position.
    is_code = is_missing_code(position) and (len(position) == 2 or state is None)
    if missing_count or state is LandmarkState.UNPLACED or is_code:
        return UNPLACED_POINT
    return Point(position, state or LandmarkState.PLACED, _parse_origin(row, indices))


def _average_repeats(
    context: FormatContext, image: str, points: dict[str, Point], repeats: Repeats
) -> bool:
    """Average, in `points`, an image that was labelled again in full. Return whether it was.

    A single repeated point is a mistake, and labellings far apart are of different images: both
    raise `FileError`. So do repeats of different origins, whose mean would have no origin.
    """
    differing = [
        (line, name)
        for name, rows in repeats.items()
        for line, point in rows
        if point != points[name]
    ]
    if not differing:
        return False
    origins = {point.origin for rows in repeats.values() for _, point in rows}
    origins |= {point.origin for point in points.values()}
    is_complete = len(repeats) == len(points) > 1 and len(set(map(len, repeats.values()))) == 1
    if is_complete and len(origins) == 1:
        labelings = [[points[name], *(point for _, point in repeats[name])] for name in points]
        no_position = (math.nan,) * max(2, *(len(p.position) for row in labelings for p in row))
        samples = np.ma.masked_invalid(
            [[point.position or no_position for point in row] for row in labelings]
        )
        mean, origin = samples.mean(axis=1), origins.pop()
        size = np.ma.ptp(mean, axis=0).max()
        if abs(samples - mean[:, None]).mean() < MAX_REPEAT_DEVIATION * size:
            for name, position in zip(points, mean.filled(np.nan).tolist(), strict=True):
                point = Point(tuple(position), LandmarkState.PLACED, origin)
                points[name] = UNPLACED_POINT if math.isnan(position[0]) else point
            return True
    line, name = min(differing)
    raise context.make_error(f"{name!r} on {image} is given twice, differently", line)


def _merge_equivalent_names(names: list[str], objects: list[dict[str, Any]]) -> list[str]:
    """Merge “Sella” into “sella”, unless an image has both: N and n are two landmarks."""
    first_by_form: dict[str, str] = {}
    distinct_names = []
    for name in names:
        first = first_by_form.setdefault(normalize_name(name), name)
        if first == name or any(first in points and name in points for points in objects):
            distinct_names.append(name)
            continue
        for points in objects:
            if name in points:
                points[first] = points.pop(name)
    return distinct_names


def _order_numbers(names: list[str], objects: list[dict[str, Point]]) -> list[str]:
    """Sort numbered landmarks, unless every image lists them in one order that is not sorted.

    That order may be the meaningful one, so it is kept for `matching.suggest_names` to see.
    """
    orders = {tuple(points) for points in objects if len(points) == len(names)}
    if len(orders) == 1 and (order := list(orders.pop())) != sorted(order):
        return order
    return list(merge_names([names]))
