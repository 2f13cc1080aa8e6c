"""3D Slicer's .mrk.json."""

import json
from typing import Any

import numpy as np

from napari_clm.io.formats.codecs.slicer_common import from_world, to_world
from napari_clm.io.formats.codecs.slicer_points import TO_LPS, ControlPoint
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.records import Annotations, normalize_name

SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/"
    "Resources/Schema/markups-schema-v1.0.3.json#"
)
STATUSES = ("defined", "undefined", "preview", "missing")
MM_PER_UNIT = {"mm": 1.0, "um": 1e-3}


def can_read(context: FormatContext) -> bool:
    """Return whether the JSON text has the key markups."""
    return '"markups"' in context.text


def read_annotations(context: FormatContext) -> Annotations:
    """Read the control points of all markups, with an outline for each curve."""
    points: list[ControlPoint] = []
    curves = []
    for markup in context.read_json()["markups"]:
        unit = markup.get("coordinateUnits", "mm")  # A string, or a code that starts with one.
        scale = MM_PER_UNIT[unit if isinstance(unit, str) else unit[0]]
        factors = np.multiply(TO_LPS[markup.get("coordinateSystem", "LPS")], scale)
        first = len(points)
        for point in markup.get("controlPoints", ()):
            label, description = point.get("label") or "", point.get("description") or ""
            if (status := normalize_name(point.get("positionStatus", "defined"))) not in STATUSES:
                raise context.make_error(f"point {label!r} has the unknown status {status!r}")
            coordinates = point["position"] if status == "defined" else np.nan
            position = factors * np.array(coordinates, dtype=float)
            if status == "defined" and not np.isfinite(position).all():
                raise context.make_error(f"point {label!r} is defined, but has no position")
            points.append(ControlPoint(label, position, description, status == "missing"))
        if markup.get("type") in ("Curve", "ClosedCurve") and len(points) > first + 1:
            curves.append((slice(first, len(points)), markup["type"] == "ClosedCurve"))
    return from_world(context, points, curves)


def serialize_annotations(annotations: Annotations, context: FormatContext) -> bytes:
    """Serialize the one record of `annotations` as a point list in LPS millimeters."""
    points = [
        _serialize_control_point(*item) for item in enumerate(to_world(annotations, context), 1)
    ]
    markup = {
        "type": "Fiducial",
        "coordinateSystem": "LPS",
        "coordinateUnits": "mm",
        "controlPoints": points,
    }
    return json.dumps({"@schema": SCHEMA, "markups": [markup]}, indent=2).encode()


def _serialize_control_point(number: int, point: ControlPoint) -> dict[str, Any]:
    unplaced = "missing" if point.skipped else "undefined"
    return {
        "id": str(number),
        "label": point.label,
        "description": point.description,
        "position": np.nan_to_num(point.position).tolist(),
        "positionStatus": unplaced if np.isnan(point.position).any() else "defined",
    }
