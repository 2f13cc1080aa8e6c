"""SLEAP's analysis CSV: a row for each track and frame, with 0 at the first pixel's center."""

import math
import re
from dataclasses import replace
from itertools import count

import numpy as np

from napari_clm.core.landmarks import Origin
from napari_clm.io.formats.columns import find_column, find_header, iter_data_rows, parse_index
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.records import Annotations, Record, require_within_limits
from napari_clm.io.tables import TableRow

# SLEAP names an export PROJECT.000_VIDEO.analysis.csv.
EXPORT_NAME_PATTERN = re.compile(r"^.*?\.\d{3}_(?=.+\.analysis$)|\.analysis$")


def can_read(context: FormatContext) -> bool:
    """Return whether the table has the column frame_idx and a node's coordinates."""
    return _find_header(context) is not None


def _find_header(context: FormatContext) -> TableRow | None:
    return find_header(
        context, lambda names: "frame idx" in names and any(n.endswith(".x") for n in names)
    )


def read_annotations(context: FormatContext) -> Annotations:
    """Read a record for each row. It is a prediction unless its score cells exist and are empty."""
    if (header := _find_header(context)) is None:
        raise context.make_error("has no column frame_idx")
    columns = _find_node_columns(context, header)
    frame_column, track_column, video_column = (
        find_column(context, header, name) for name in ("frame idx", "track", "video path")
    )
    score_columns = [i for i, cell in enumerate(header.cells) if cell.lower().endswith("score")]
    video = EXPORT_NAME_PATTERN.sub("", context.default_image_name)
    track_numbers: dict[str, int] = {}
    records: dict[tuple[str, int, int], Record] = {}
    for row in iter_data_rows(context, header):
        if np.isnan(points := context.parse_coordinates(row, list(columns.values()))).all():
            continue
        if (frame := parse_index(context, row, frame_column)) is None:
            raise context.make_error("has no frame_idx", row.line)
        scores = context.parse_numbers(map(row.get_cell, score_columns), row.line)
        is_predicted = not scores or not all(map(math.isnan, scores))
        image = row.get_cell(video_column) or video
        if track := row.get_cell(track_column):
            instance = track_numbers.setdefault(track, len(track_numbers) + 1)
        else:
            instance = next(number for number in count(1) if (image, frame, number) not in records)
        record = context.make_record(
            points, image, frame, instance=instance, is_name_inferred=image == video
        )
        if is_predicted:
            record = replace(record, landmarks=record.landmarks.at(points, origin=Origin.PREDICTED))
        other = records.setdefault((image, frame, instance), record)
        if other is not record and other.landmarks.is_predicted.any() == is_predicted:
            raise context.make_error(f"has {track!r} twice in frame {frame}", row.line)
        if not is_predicted:  # A person's correction supersedes the prediction.
            records[image, frame, instance] = record
        require_within_limits(context.path, len(columns), len(records))
    return context.make_annotations(list(records.values()), list(columns))


def _find_node_columns(context: FormatContext, header: TableRow) -> dict[str, tuple[int, int]]:
    """Return each node's (y, x) column indices."""
    indices = {(cell[:-2], cell[-2:].lower()): index for index, cell in enumerate(header.cells)}
    names = [name for name, suffix in indices if suffix == ".x"]
    if any((name, ".y") not in indices or (name, ".z") in indices for name in names):
        raise context.make_error("its coordinates are not pairs of .x and .y", header.line)
    return {name: (indices[name, ".y"], indices[name, ".x"]) for name in names}
