"""dlib's and imglab's XML: boxes with parts, in whole pixels.

dlib ignores an image's EXIF orientation, and resolves its path against the XML file's directory.
"""

import json
import re
from dataclasses import replace
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.grids import (
    describe_resizing,
    get_stored_grid,
    parse_stated_shape,
    resolve_grid,
)
from napari_clm.io.formats.provenance import (
    PROVENANCE_FIELDS,
    apply_provenance,
    format_provenance,
    has_provenance,
)
from napari_clm.io.formats.records import Annotations, Record, get_names_if_unique
from napari_clm.io.validation import read_head

# dlib orders parts by their names as text, so parts are numbered, and the names go in a comment.
NAMES_COMMENT = "Landmarks: "


def can_read(context: FormatContext) -> bool:
    """Return whether the start of the file contains a dataset element."""
    return b"<dataset" in read_head(context.path).replace(b"\0", b"")


def read_annotations(context: FormatContext) -> Annotations:
    """Read a record for each box that has parts and is not marked as ignored."""
    dataset = context.read_xml()
    objects, grids, provenances = [], [], []
    for image in dataset.iter("image"):
        stated_shape = parse_stated_shape(image.get("height"), image.get("width"))
        boxes = [b for b in image.iter("box") if b.get("ignore") != "1" and b.findall("part")]
        for instance, box in enumerate(boxes, 1):
            parts = sorted(box.findall("part"), key=lambda part: part.attrib["name"])
            if (names := get_names_if_unique(part.attrib["name"] for part in parts)) is None:
                raise context.make_error(f"a box on {image.get('file')} has two parts of one name")
            points = [(float(part.attrib["y"]), float(part.attrib["x"])) for part in parts]
            record = context.make_record(points, image.attrib["file"], instance=instance)
            grids.append(resolve_grid(context, record, "ignored", stated_shape))
            objects.append((grids[-1].map_to_upright(record), names))
            provenances.append([box.get(name, "") for name in PROVENANCE_FIELDS])
    if not objects:
        raise context.make_error("holds no landmarks: its boxes have no parts")
    annotations = context.merge_named_records(
        objects, notes=describe_resizing([r for r, _ in objects], grids)
    )
    comment = dataset.findtext("comment") or ""
    if annotations.has_names or not comment.startswith(NAMES_COMMENT + '["'):
        return annotations
    scheme = annotations.scheme.replace(landmarks=json.loads(comment.removeprefix(NAMES_COMMENT)))
    part_names = [scheme.landmarks[int(part)] for part in annotations.scheme.landmarks]
    annotations = annotations.map_to_scheme(scheme, part_names)
    # The provenance refers to all landmarks of the scheme, including those without a part.
    records = (
        apply_provenance(record, *fields)
        for record, fields in zip(annotations.records, provenances, strict=True)
    )
    return replace(annotations, records=tuple(records))


def serialize_annotations(annotations: Annotations, context: FormatContext) -> bytes:
    """Serialize `annotations` with integer coordinates on the stored pixel grid."""
    dataset = Element("dataset")
    SubElement(dataset, "name").text = "napari-clm"
    SubElement(dataset, "comment").text = NAMES_COMMENT + json.dumps(annotations.scheme.landmarks)
    images = SubElement(dataset, "images")
    elements: dict[str, Element] = {}
    for record in annotations.records:
        if re.search(r"[\0-\x1f]", path := context.get_relative_image_path(record)):
            raise context.make_error(f"XML cannot hold the name {path!r}")
        grid = get_stored_grid(context, record)
        if path not in elements:
            size = dict(zip(("height", "width"), map(str, grid.shape or ()), strict=False))
            elements[path] = SubElement(images, "image", {"file": path, **size})
        if record.landmarks.has_position.any():
            elements[path].append(_make_box_element(grid.map_from_upright(record)))
    indent(dataset)
    return tostring(dataset, encoding="utf-8", xml_declaration=True) + b"\n"


def _make_box_element(record: Record) -> Element:
    indices = np.flatnonzero(record.landmarks.has_position)
    points = np.rint(record.landmarks.points[indices]).astype(int)
    bounds = (*points.min(axis=0), *(np.ptp(points, axis=0) + 1))
    box = Element(
        "box", dict(zip(("top", "left", "height", "width"), map(str, bounds), strict=True))
    )
    if has_provenance([record]):  # dlib ignores attributes that it does not define.
        box.attrib |= {name: str(value) for name, value in format_provenance(record).items()}
    digits = max(len(str(len(record.landmarks) - 1)), 2)
    for index, (y, x) in zip(indices, points, strict=True):
        SubElement(box, "part", name=f"{index:0{digits}}", x=str(x), y=str(y))
    return box
