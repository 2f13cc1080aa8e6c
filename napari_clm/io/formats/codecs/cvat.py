"""CVAT's XML 1.1, for images and for video: pixels from the image's corner."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from xml.etree.ElementTree import Element

from napari_clm.core.landmarks import Origin
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.grids import parse_stated_shape
from napari_clm.io.formats.labeled_points import (
    CORNER_ORIGIN,
    LabeledImage,
    LabeledPoint,
    build_annotations,
    describe_skipped_shapes,
    make_point_labels,
    make_provenance,
)
from napari_clm.io.formats.records import Annotations
from napari_clm.io.validation import read_head

POINT_TAGS = ("skeleton", "points")


def can_read(context: FormatContext) -> bool:
    """Return whether the start of the file has CVAT's root and version elements."""
    head = read_head(context.path)
    return b"<annotations" in head and b"<version>" in head


def read_annotations(context: FormatContext) -> Annotations:
    """Read skeletons and points. `outside` is missing, and `occluded` is estimated."""
    root = context.read_xml()
    images = [
        LabeledImage(
            image.attrib["name"],
            [point for shape in image for point in _iter_points(shape, shape.attrib)],
            parse_stated_shape(image.get("height"), image.get("width")),
        )
        for image in root.findall("image")
    ]
    shapes = [*root.findall("image/*"), *root.findall("track/*")]
    notes = describe_skipped_shapes(s.tag for s in shapes if s.tag not in (*POINT_TAGS, "tag"))
    if any(shape.get("keyframe") == "0" for shape in shapes):
        notes.append("Frames that CVAT interpolated were left out; only keyframes are read.")
    return build_annotations(
        context, [*images, *_read_tracks(root)], pixel_origin=CORNER_ORIGIN, notes=notes
    )


def _read_tracks(root: Element) -> list[LabeledImage]:
    """Read the keyframes of a video. A project's export has a video for each task."""
    tasks = {task.findtext("id"): task for task in root.findall("meta//task")}
    points_by_frame: dict[tuple[Element, int], list[LabeledPoint]] = defaultdict(list)
    for track in root.findall("track"):
        task = tasks.get(track.get("task_id"), root)
        for shape in track:
            points = list(_iter_points(shape, track.attrib))
            if shape.get("keyframe") != "0" and any(not math.isnan(point.x) for point in points):
                points_by_frame[task, int(shape.attrib["frame"])] += points
    sources = {
        task: (
            task.findtext(".//source") or "",
            parse_stated_shape(
                *(task.findtext(f".//original_size/{s}") for s in ("height", "width"))
            ),
        )
        for task in (root, *tasks.values())
    }
    return [
        LabeledImage(sources[task][0], points, sources[task][1], frame)
        for (task, frame), points in points_by_frame.items()
    ]


def _iter_points(shape: Element, attributes: dict[str, str]) -> Iterator[LabeledPoint]:
    """Yield the points of `shape`, whose label, group and source are in `attributes`."""
    if shape.tag not in POINT_TAGS:
        return
    for element in shape.iter("points"):
        pairs = element.attrib["points"].split(";")
        is_object = shape.tag == "skeleton" or len(pairs) > 1
        group: Hashable = shape if is_object else attributes.get("group_id")
        # CVAT changes "auto" to "semi-auto" when a person edits a model's shape.
        sources = {attributes.get("source"), element.get("source")}
        is_predicted = "auto" in sources and "semi-auto" not in sources
        provenance = make_provenance(Origin.PREDICTED if is_predicted else Origin.MANUAL)
        is_outside = "1" in (shape.get("outside"), element.get("outside"))
        labels = make_point_labels(element.get("label") or attributes["label"], len(pairs))
        for label, pair in zip(labels, pairs, strict=True):
            x, y = (math.nan, math.nan) if is_outside else map(float, pair.split(","))
            yield LabeledPoint(label, x, y, group, element.get("occluded") == "1", provenance)
