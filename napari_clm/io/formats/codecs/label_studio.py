"""Label Studio's JSON export: percentages of the upright image's size, from its corner."""

import re
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from napari_clm.core.formatting import format_name_list
from napari_clm.core.landmarks import Origin
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.grids import parse_stated_shape
from napari_clm.io.formats.labeled_points import (
    CORNER_ORIGIN,
    LabeledImage,
    LabeledPoint,
    build_annotations,
    describe_skipped_shapes,
    make_provenance,
)
from napari_clm.io.formats.records import Annotations
from napari_clm.io.images.registry import SUFFIXES

POINT_TYPES = ("keypointlabels", "keypoint")
UPLOAD_PREFIX_PATTERN = re.compile(r"^/data/upload/(\d+/)?([0-9a-f]{8}-)?")


def can_read(context: FormatContext) -> bool:
    """Return whether the JSON text has keypoint results."""
    text = context.text
    return '"result"' in text and '"from_name"' in text and '"keypoint' in text


def read_annotations(context: FormatContext) -> Annotations:
    """Read each submitted annotation as an object. A task's predictions are left out."""
    document = context.read_json()
    images, unlabeled_names, skipped_types = [], [], []
    for task in document if isinstance(document, list) else [document]:
        name = _get_image_name(context, task["data"])
        submitted = [
            annotation
            for annotation in task.get("annotations", task.get("completions", ()))
            if not annotation.get("was_cancelled")
        ]
        if not submitted and task.get("predictions"):
            unlabeled_names.append(name)
        for annotation in [a for a in submitted if a.get("ground_truth")] or submitted:
            results = annotation["result"]
            skipped_types += [
                r["type"] for r in results if r["type"] not in (*POINT_TYPES, "labels")
            ]
            if image := _read_results(context, name, results):
                images.append(image)
    if unlabeled_names and not images:
        raise context.make_error("holds only predictions; submit them in Label Studio first")
    notes = describe_skipped_shapes(skipped_types)
    if unlabeled_names:
        notes.append(f"Left out, having only predictions: {format_name_list(unlabeled_names)}.")
    return build_annotations(
        context, images, pixel_origin=CORNER_ORIGIN, exif="applied", notes=notes
    )


def _read_results(
    context: FormatContext, name: str, results: list[dict[str, Any]]
) -> LabeledImage | None:
    # A separate Labels control gives a second result with the region's id.
    labels = {r.get("id"): r["value"]["labels"] for r in results if r["type"] == "labels"}
    points, shape = [], None
    for result in (result for result in results if result["type"] in POINT_TYPES):
        shape = parse_stated_shape(result.get("original_height"), result.get("original_width"))
        height, width = shape or context.get_image_shape(
            context.make_record([], name), "its points are percentages of the image size"
        )
        value = result["value"]
        label, *_ = value.get("keypointlabels") or labels.get(result.get("id")) or [""]
        origin = Origin.ACCEPTED if result.get("origin") == "prediction" else Origin.MANUAL
        x, y = float(value["x"]) * width / 100, float(value["y"]) * height / 100
        points.append(
            LabeledPoint(label, x, y, result.get("parentID"), provenance=make_provenance(origin))
        )
    return LabeledImage(name, points, shape) if points else None


def _get_image_name(context: FormatContext, data: dict[str, Any]) -> str:
    """Return the file name of the task's image, without the prefix that uploading adds."""
    texts = [value for value in data.values() if isinstance(value, str)]
    for text in texts:
        url = urlsplit(text)
        path = parse_qs(url.query).get("d", [unquote(url.path)])[0]  # Local storage uses ?d=.
        if path.lower().endswith(SUFFIXES):
            if context.find_image(context.make_record([], path := "/" + path.lstrip("/"))):
                return path
            return UPLOAD_PREFIX_PATTERN.sub("", path)
    raise context.make_error(f"a task's data names no image file: {format_name_list(texts)}")
