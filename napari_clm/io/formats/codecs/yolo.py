"""YOLO pose labels: a line for each object with its class, box and keypoints.

Coordinates are fractions of the upright image's size, from its corner.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from napari_clm.core.errors import FileError
from napari_clm.core.formatting import format_name_list
from napari_clm.core.frozen_model import BoolArray, FloatArray
from napari_clm.core.landmarks import LandmarkState, Origin
from napari_clm.io.formats.codecs.coco import HIDDEN, MISSING, VISIBLE
from napari_clm.io.formats.codecs.yolo_dataset import find_keypoint_config, serialize_dataset
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.labeled_points import (
    CORNER_ORIGIN,
    LabeledImage,
    LabeledPoint,
    build_annotations,
    make_provenance,
)
from napari_clm.io.formats.records import Annotations, Record, require_within_limits
from napari_clm.io.images.registry import SINGLE_FRAME_SUFFIXES
from napari_clm.io.numbers import NumberParser
from napari_clm.io.validation import read_head

__all__ = ["serialize_dataset"]

BOX_FIELD_COUNT = 5  # The class, and the box's center x, center y, width and height.
BOX_MARGIN = 0.1  # On each side of the points, as a fraction of their longer extent.
TOLERANCE = 0.01  # How far outside the image Ultralytics accepts a point.
PREDICTED_CONFIDENCE = 0.5  # In place of an unchecked point's visibility, so it is read as one.
SIZE_REASON = "YOLO coordinates are fractions of the image size"
NUMBER_PARSER = NumberParser(["0.5"])
_FRACTION = rb"(-?0?\.\d+|[01](\.\d*)?|\d(\.\d+)?[eE]-\d+)"
BOX_PATTERN = re.compile(rb"\W*\d+(\.0*)?([ \t]+%s){4}(?!\S)" % _FRACTION)


def can_read(context: FormatContext) -> bool:
    """Return whether the file starts with a class number and a box in fractions."""
    return BOX_PATTERN.match(read_head(context.path)) is not None


def is_label_file(context: FormatContext) -> bool:
    """Return whether there are keypoints, and not only boxes with an optional confidence."""
    return any(len(line.split()) > BOX_FIELD_COUNT + 1 for _, line in context.iter_lines())


def read_annotations(context: FormatContext) -> Annotations:
    """Read an object from each line. Confidences in place of visibilities mark a prediction."""
    if not is_label_file(context):
        raise context.make_error("holds YOLO boxes without keypoints")
    name, config = _find_image_name(context), find_keypoint_config(context.path)
    height, width = context.get_image_shape(context.make_record([], name), SIZE_REASON)
    images: list[LabeledImage] = []
    for number, line in context.iter_lines():
        values = np.array(context.parse_numbers(line.split(), number, NUMBER_PARSER))
        box, fields = values[1:BOX_FIELD_COUNT], values[BOX_FIELD_COUNT:]
        count, field_count = config.shape if config else _infer_shape(context, box, fields, number)
        require_within_limits(context.path, count, len(images) + 1)
        # A prediction may end with the box's confidence and a track number.
        if not 0 <= (extra_count := len(fields) - count * field_count) <= 2:
            cause = (
                f"has {len(fields)} values after the box, but kpt_shape is {[count, field_count]}"
            )
            raise context.make_error(cause, number)
        keypoints = fields[: count * field_count].reshape(count, field_count)
        positions = (keypoints[:, :2] * (width, height)).round(4)
        is_present = (keypoints[:, :2] >= -TOLERANCE).all(axis=1) & positions.any(axis=1)
        flags = keypoints[:, 2] if field_count == 3 else is_present * VISIBLE
        is_predicted = extra_count > 0 or not _has_visibility_values(flags)
        positions[(flags == MISSING) | (is_predicted & ~is_present)] = np.nan
        provenance = make_provenance(Origin.PREDICTED if is_predicted else Origin.MANUAL)
        labels = config.get_names(int(values[0])) if config else [""] * count
        points = [
            LabeledPoint(label, x, y, None, flag == HIDDEN and not is_predicted, provenance)
            for label, (x, y), flag in zip(labels, positions, flags.tolist(), strict=True)
        ]
        images.append(LabeledImage(name, points))
    return build_annotations(context, images, pixel_origin=CORNER_ORIGIN, exif="applied")


def _has_visibility_values(values: FloatArray) -> bool:
    return bool(np.isin(values, (MISSING, HIDDEN, VISIBLE)).all())


def _infer_shape(
    context: FormatContext, box: FloatArray, fields: FloatArray, line: int
) -> tuple[int, int]:
    """Return the `kpt_shape` that explains the `fields` after `box`, for labels without a YAML."""
    if len(fields) % 3 == 0 and _has_visibility_values(fields[2::3]):
        return len(fields) // 3, 3
    shapes = []
    for field_count in (2, 3):
        count, extra_count = divmod(len(fields), field_count)
        points = fields[: count * field_count].reshape(count, field_count)[:, :2]
        offsets = np.abs(points[(points > 0).any(axis=1)] - box[:2])
        if count and extra_count < 2 and (offsets <= box[2:] * (0.5 + BOX_MARGIN)).all():
            shapes.append((count, field_count))
    if len(shapes) != 1:
        raise context.make_error(
            "may be a YOLO polygon, or keypoints of 2 or 3 values; "
            "put the data set's YAML file, with its kpt_shape, beside the labels directory",
            line,
        )
    return shapes[0]


def _find_image_name(context: FormatContext) -> str:
    """Return the name of the image at this file's path with images in place of labels, if any."""
    before, found, after = context.path.absolute().as_posix().rpartition("/labels/")
    if not found or context.options.images:
        return ""
    for suffix in (*SINGLE_FRAME_SUFFIXES, ".tif", ".tiff"):
        if (path := Path(before, "images", after).with_suffix(suffix)).is_file():
            name = Path(os.path.relpath(path, context.resolver.root)).as_posix()
            return name if context.find_image(context.make_record([], name)) else ""
    return ""


def list_unsupported_features(annotations: Annotations) -> list[str]:
    """Name the images with points outside them, which YOLO would reject as corrupt."""
    names = []
    for record in annotations.records:
        with suppress(FileError):  # The export itself reports a missing image.
            header = record.file.read_header() if record.file else None
            if header and _find_outside(_to_fractions(record, header.shape)).any():
                names.append(record.image)
    return [f"the points outside {format_name_list(names)}"] if names else []


def _to_fractions(record: Record, shape: tuple[int, ...]) -> FloatArray:
    return np.asarray((record.landmarks.points + CORNER_ORIGIN) / shape)[:, ::-1]


def _find_outside(fractions: FloatArray) -> BoolArray:
    return np.asarray((np.abs(fractions - 0.5) > 0.5 + TOLERANCE).any(axis=1))


def serialize_annotations(annotations: Annotations, context: FormatContext) -> bytes:
    """Serialize one image's records as class 0, with a box around each one's points."""
    lines = []
    for record in annotations.records:
        shape = context.get_image_shape(record, SIZE_REASON)
        points = _to_fractions(record, shape)
        if not (is_present := record.landmarks.has_position & ~_find_outside(points)).any():
            continue
        lower, upper = points[is_present].min(axis=0), points[is_present].max(axis=0)
        margin = max(BOX_MARGIN * ((upper - lower) * shape[::-1]).max(), 1) / np.array(shape[::-1])
        lower, upper = (lower - margin).clip(0, 1), (upper + margin).clip(0, 1)
        flags = np.where(record.landmarks.states == LandmarkState.ESTIMATED, HIDDEN, VISIBLE)
        flags = np.where(record.landmarks.is_predicted, PREDICTED_CONFIDENCE, flags)
        keypoints = np.where(is_present[:, None], np.column_stack([points, flags]), MISSING)
        values = [0, *(lower + upper) / 2, *(upper - lower), *keypoints.ravel()]
        lines.append(" ".join(f"{value:.8g}" for value in values) + "\n")
    return "".join(lines).encode()
