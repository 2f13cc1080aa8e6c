"""The CSV, JSON and project files of the VGG Image Annotator 1 and 2, in whole pixels."""

import json
from collections import defaultdict
from typing import Any

from napari_clm.io.formats.columns import find_column, find_header, iter_data_rows
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.labeled_points import (
    LabeledImage,
    LabeledPoint,
    build_annotations,
    describe_skipped_shapes,
)
from napari_clm.io.formats.records import Annotations, normalize_name
from napari_clm.io.tables import TableRow

NAME_ATTRIBUTES = ("name", "label", "landmark")

type Region = tuple[dict[str, Any], dict[str, Any]]  # Its shape, and the user's attributes.


def can_read(context: FormatContext) -> bool:
    """Return whether the JSON text or the table has VIA's shape attributes."""
    if _is_json(context):
        return '"shape_attributes"' in context.text
    return _find_header(context) is not None


def read_annotations(context: FormatContext) -> Annotations:
    """Read the point regions, named by the attribute that distinguishes them, if there is one."""
    regions_by_image = _read_json(context) if _is_json(context) else _read_table(context)
    points_by_image = {
        image: [region for region in regions if region[0].get("name") == "point"]
        for image, regions in regions_by_image.items()
    }
    key = _select_name_attribute(list(points_by_image.values()))
    images = [
        LabeledImage(
            image,
            [
                LabeledPoint(str(attributes.get(key, "")), shape["cx"], shape["cy"])
                for shape, attributes in regions
            ],
        )
        for image, regions in points_by_image.items()
    ]
    shape_types = {
        shape.get("name") for regions in regions_by_image.values() for shape, _ in regions
    }
    notes = describe_skipped_shapes(map(str, shape_types - {"point", None}))
    return build_annotations(context, images, notes=notes)


def _is_json(context: FormatContext) -> bool:
    return context.path.suffix.lower() == ".json"


def _find_header(context: FormatContext) -> TableRow | None:
    return find_header(context, lambda headings: "region shape attributes" in headings)


def _read_json(context: FormatContext) -> dict[str, list[Region]]:
    document = context.read_json()
    if isinstance(document, dict):
        document = list(document.get("_via_img_metadata", document).values())
    regions_by_image = defaultdict(list)
    for entry in document:
        regions = entry["regions"]  # A dictionary in VIA 1.
        for region in regions.values() if isinstance(regions, dict) else regions:
            attributes = region.get("region_attributes", {})
            regions_by_image[entry["filename"]].append((region["shape_attributes"], attributes))
    return regions_by_image


def _read_table(context: FormatContext) -> dict[str, list[Region]]:
    if (header := _find_header(context)) is None:
        raise context.make_error("has no column region_shape_attributes")
    image, *columns = (
        find_column(context, header, name)
        for name in ("filename", "region shape attributes", "region attributes")
    )
    regions_by_image = defaultdict(list)
    for row in iter_data_rows(context, header):
        if not row.get_cell(image):
            raise context.make_error("has no filename", row.line)
        try:
            shape, attributes = (json.loads(row.get_cell(column) or "{}") for column in columns)
        except ValueError as error:
            raise context.make_error("a region's attributes are not JSON", row.line) from error
        regions_by_image[row.get_cell(image)].append((shape, attributes))
    return regions_by_image


def _select_name_attribute(regions_by_image: list[list[Region]]) -> str:
    """Return the attribute whose values distinguish most of the points; empty if none does."""
    distinct_counts: dict[str, int] = defaultdict(int)
    for regions in regions_by_image:
        pairs = {
            (key, value)
            for _, attributes in regions
            for key, value in attributes.items()
            if isinstance(value, str | int) and value != ""
        }
        for key, _ in pairs:
            distinct_counts[key] += 1
    point_count = sum(map(len, regions_by_image))
    candidates = [
        (normalize_name(key) in NAME_ATTRIBUTES, count, key)
        for key, count in distinct_counts.items()
        if 2 * count > point_count
    ]
    return max(candidates, default=(False, 0, ""))[2]
