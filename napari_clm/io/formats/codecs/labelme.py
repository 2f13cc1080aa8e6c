"""labelme's JSON: one file an image, measured from the corner of the upright image."""

import json
import re
from typing import Any

import numpy as np

from napari_clm.core.regions import Region
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.grids import parse_stated_shape
from napari_clm.io.formats.labeled_points import (
    CORNER_ORIGIN,
    LabeledImage,
    LabeledPoint,
    build_annotations,
    describe_skipped_shapes,
    make_point_labels,
)
from napari_clm.io.formats.polygons import add_region_records, make_region_record
from napari_clm.io.formats.provenance import (
    format_point_provenance,
    format_text_fields,
    has_provenance,
    parse_text_fields,
)
from napari_clm.io.formats.records import Annotations, Record

POINT_TYPES = ("point", "points")
VERSION = "5.5.0"  # The release whose layout is written; later ones read it.


def can_read(context: FormatContext) -> bool:
    """Return whether the JSON text has the keys of a labelme file."""
    return '"shapes"' in context.text and any(
        key in context.text for key in ('"imagePath"', '"shape_type"')
    )


def is_label_file(context: FormatContext) -> bool:
    """Return whether the file has a point or polygon; labelme also saves images without any."""
    return re.search(r'"shape_type"\s*:\s*"(points?|polygon)"', context.text) is not None


def read_annotations(context: FormatContext) -> Annotations:
    """Read the points and polygons. A point label that repeats starts an object per group."""
    document = context.read_json()
    points, regions, skipped_types = [], [], []
    for shape in document["shapes"]:
        if (shape_type := shape.get("shape_type") or "polygon") == "polygon":
            vertices = np.array(shape["points"], dtype=float).reshape(-1, 2)
            regions.append(Region(vertices[:, ::-1] - CORNER_ORIGIN, name=str(shape["label"])))
            continue
        if shape_type not in POINT_TYPES:
            skipped_types.append(shape_type)
            continue
        provenance = parse_text_fields(shape.get("description") or "")
        labels = make_point_labels(shape["label"], len(shape["points"]))
        points += [
            LabeledPoint(label, x, y, shape.get("group_id"), provenance=provenance)
            for label, (x, y) in zip(labels, shape["points"], strict=True)
        ]
    stated_shape = parse_stated_shape(document.get("imageHeight"), document.get("imageWidth"))
    name, notes = _get_image_name(context, document), describe_skipped_shapes(skipped_types)
    annotations = None
    if points:
        images = [LabeledImage(name, points, stated_shape)]
        annotations = build_annotations(
            context, images, pixel_origin=CORNER_ORIGIN, exif="applied", notes=notes
        )
    record = context.make_record([], name)
    record = make_region_record(context, record, regions, "applied", stated_shape)
    return add_region_records(context, annotations, [record], notes)


def _get_image_name(context: FormatContext, document: dict[str, Any]) -> str:
    """Return `imagePath`, or an empty name if only an image named like this file exists."""
    name: str = document["imagePath"].replace("\\", "/")
    is_stale = not context.find_image(context.make_record([], name))
    return "" if is_stale and context.find_image(context.make_record([])) else name


def serialize_annotations(annotations: Annotations, context: FormatContext) -> bytes:
    """Serialize one image's records as point shapes, without embedding the image."""
    records = annotations.records
    header = context.read_header(records[0])
    height, width = (header.shape if header else context.options.shape) or (None, None)
    document: dict[str, Any] = {
        "version": VERSION,
        "flags": {},
        "shapes": [
            shape | {"group_id": record.instance if len(records) > 1 else None}
            for record in records
            for shape in _serialize_shapes(record, annotations.scheme.landmarks)
        ],
        "imagePath": context.get_relative_image_path(records[0]),
        "imageData": None,
        "imageHeight": height,
        "imageWidth": width,
    }
    return json.dumps(document, indent=2).encode()


def _serialize_shapes(record: Record, names: tuple[str, ...]) -> list[dict[str, Any]]:
    points = (record.landmarks.points[:, ::-1] + CORNER_ORIGIN).round(4)
    fields = format_point_provenance(record) if has_provenance([record]) else [{}] * len(names)
    return [
        {
            "label": names[index],
            "points": [points[index].tolist()],
            "description": "; ".join(format_text_fields(fields[index])),
            "shape_type": "point",
            "flags": {},
        }
        for index in np.flatnonzero(record.landmarks.has_position)
    ]
