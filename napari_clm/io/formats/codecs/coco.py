"""COCO keypoints: x, y and a visibility, which is 0 for missing and 1 for hidden."""

import json
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from napari_clm.core.landmarks import LandmarkState
from napari_clm.core.regions import Region, build_regions
from napari_clm.core.scheme import Scheme
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.grids import Shape, describe_resizing, parse_stated_shape, resolve_grid
from napari_clm.io.formats.labeled_points import CORNER_ORIGIN
from napari_clm.io.formats.options import Exif
from napari_clm.io.formats.outlines import build_outlines, list_outline_edges
from napari_clm.io.formats.polygons import add_region_records, make_region_record
from napari_clm.io.formats.provenance import (
    PROVENANCE_FIELDS,
    apply_provenance,
    format_provenance,
    has_provenance,
)
from napari_clm.io.formats.records import (
    Annotations,
    Record,
    get_names_if_unique,
    make_numbered_names,
)
from napari_clm.io.formats.run_lengths import decode_run_lengths

MISSING, HIDDEN, VISIBLE = 0, 1, 2
EXPORT_INFO = {"exif_orientation": "applied"}  # The format itself does not define this.


def can_read(context: FormatContext) -> bool:
    """Return whether the JSON text has the keys of a COCO file."""
    keys = ('"keypoints"', '"segmentation"')
    return '"images"' in context.text and any(key in context.text for key in keys)


def read_annotations(context: FormatContext) -> Annotations:
    """Read a record for each annotation that has keypoints, and outlines from the skeleton.

    A file without keypoints gives the regions of its segmentations.
    """
    document = context.read_json()
    files = {image["id"]: image["file_name"] for image in document["images"]}
    stated_shapes = {
        image["id"]: parse_stated_shape(image.get("height"), image.get("width"))
        for image in document["images"]
    }
    exif: Exif | None = "applied" if document.get("info") == EXPORT_INFO else None
    entries = [entry for entry in document["annotations"] if any(entry.get("keypoints", ())[2::3])]
    if not entries:
        return _read_segmentations(context, document, files, stated_shapes, exif)
    category_ids = {entry.get("category_id") for entry in entries}
    category, *others = [c for c in document.get("categories", ()) if c["id"] in category_ids] or [
        {}
    ]
    if any(other.get("keypoints") != category.get("keypoints") for other in others):
        raise context.make_error("its categories have different keypoints; export one at a time")
    instance_counts: Counter[str] = Counter()
    records, grids = [], []
    for entry in entries:
        if not (image := files.get(entry["image_id"])) or not isinstance(image, str):
            raise context.make_error(
                f"has landmarks for image {entry['image_id']}, which it does not name"
            )
        instance_counts[image] += 1
        x, y, visibility = np.array(entry["keypoints"], dtype=float).reshape(-1, 3).T
        points = np.where((visibility == MISSING)[:, None], np.nan, np.column_stack([y, x]))
        record = context.make_record(points, image, instance=instance_counts[image])
        grids.append(resolve_grid(context, record, exif, stated_shapes[entry["image_id"]]))
        record = grids[-1].map_to_upright(record)
        record = apply_provenance(record, *(str(entry.get(name)) for name in PROVENANCE_FIELDS))
        is_hidden = (visibility == HIDDEN) & record.landmarks.has_position
        states = np.where(is_hidden, LandmarkState.ESTIMATED, record.landmarks.states)
        records.append(replace(record, landmarks=replace(record.landmarks, states=states)))
    names = get_names_if_unique(category.get("keypoints", ())) or None
    edges = np.array(category.get("skeleton") or (), dtype=int).reshape(-1, 2)
    edges -= 0 if (edges == 0).any() else 1  # The standard counts from 1; many files do not.
    outlines = build_outlines(
        edges.tolist(), names or make_numbered_names(len(records[0].landmarks))
    )
    return context.make_annotations(records, names, outlines, describe_resizing(records, grids))


def _read_segmentations(
    context: FormatContext,
    document: dict[str, Any],
    files: dict[Any, str],
    stated_shapes: dict[Any, Shape | None],
    exif: Exif | None,
) -> Annotations:
    """Read a record for each image, with a region for each part, labeled by its category."""
    names = {category["id"]: str(category["name"]) for category in document.get("categories", ())}
    regions = defaultdict(list)
    for entry in document["annotations"]:
        category_id, image_id = entry.get("category_id"), entry["image_id"]
        label = category_id if isinstance(category_id, int) and 0 < category_id < 1 << 16 else None
        try:
            parts = _parse_segmentation(entry.get("segmentation") or [])
        except ValueError as error:
            raise context.make_error(f"a segmentation of {files[image_id]}: {error}") from error
        for part in parts:
            regions[image_id].append(replace(part, label=label, name=names.get(category_id, "")))
    records = (
        make_region_record(
            context, context.make_record([], files[key]), value, exif, stated_shapes[key]
        )
        for key, value in regions.items()
    )
    return add_region_records(context, None, records)


def _parse_segmentation(segmentation: list[list[float]] | dict[str, Any]) -> list[Region]:
    """Return the regions of a list of polygons, or of a run-length encoded mask."""
    if isinstance(segmentation, dict):
        from napari_clm.io.masks.tracing import trace_regions

        height, width = segmentation["size"]
        mask = decode_run_lengths(segmentation["counts"], (height, width))
        return trace_regions(mask.astype(np.uint32))
    return [
        Region(np.array(polygon, dtype=float).reshape(-1, 2)[:, ::-1] - CORNER_ORIGIN)
        for polygon in segmentation
    ]


def _serialize_segmentation(scheme: Scheme, record: Record) -> dict[str, Any]:
    """Return the closed outlines as polygons, which cannot have holes, and their area."""
    regions = [r for r in build_regions(scheme, record.landmarks.points) if not r.is_hole]
    polygons = [(r.contour[:, ::-1] + CORNER_ORIGIN).round(2).ravel().tolist() for r in regions]
    return {"segmentation": polygons, "area": sum(r.area for r in regions)} if regions else {}


def serialize_annotations(annotations: Annotations, context: FormatContext) -> bytes:
    """Serialize `annotations` as a COCO document with one category."""
    images: dict[str, dict[str, Any]] = {}
    objects = []
    for number, record in enumerate(annotations.records, 1):
        if record.image not in images:
            images[record.image] = {"id": len(images) + 1, "file_name": record.image}
            header = context.read_header(record)
            if shape := (header.shape if header else context.options.shape):
                images[record.image] |= {"height": shape[0], "width": shape[1]}
        if record.landmarks.has_position.any():
            objects.append(
                {"id": number, "image_id": images[record.image]["id"], **_serialize_record(record)}
                | _serialize_segmentation(annotations.scheme, record)
            )
    category = {
        "id": 1,
        "name": annotations.scheme.name or "object",
        "supercategory": "object",
        "keypoints": annotations.scheme.landmarks,
        "skeleton": [
            (first + 1, second + 1) for first, second in list_outline_edges(annotations.scheme)
        ],
    }
    document = {"info": EXPORT_INFO, "images": list(images.values()), "annotations": objects}
    return json.dumps(document | {"categories": [category]}).encode()


def _serialize_record(record: Record) -> dict[str, Any]:
    landmarks = record.landmarks
    points, has_position = landmarks.points[:, ::-1], landmarks.has_position
    visibility = (
        np.where(landmarks.states == LandmarkState.ESTIMATED, HIDDEN, VISIBLE) * has_position
    )
    size = np.ptp(points[has_position], axis=0)
    triples = zip(np.nan_to_num(points).tolist(), visibility.tolist(), strict=True)
    return {
        "category_id": 1,
        "keypoints": [value for point, flag in triples for value in (*point, flag)],
        "num_keypoints": int(has_position.sum()),
        "bbox": [*points[has_position].min(axis=0).tolist(), *size.tolist()],
        "area": float(size.prod()),
        "iscrowd": 0,
        **(format_provenance(record) if has_provenance([record]) else {}),
    }
