"""The features of a Points layer of landmarks: names, origins, uncertainty and review flags."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_clm.core.frozen_model import BoolArray, FloatArray
from napari_clm.io.formats.provenance import POINT_FIELDS
from napari_clm.io.formats.records import normalize_name

if TYPE_CHECKING:
    from napari.layers import Points

NAME_FEATURES = ("name", "landmark", "label")
# Keys of the layer's metadata.
MODEL_POSITIONS_KEY = "napari-clm model positions"  # Where a model placed points.
IMAGES_KEY = "napari-clm images"  # The fields of a `StackLayout`.
POSITION_DECIMALS = 3
ORIGIN_COLORS = {"manual": "#56b4e9", "accepted": "#56b4e9", "predicted": "#e69f00"}  # As the dock.
REVIEW_COLOR = "#ff3399"


def get_names(features: Mapping[str, Any], count: int) -> list[str]:
    """Return the name of each of `count` points or shapes; "" where there is none."""
    columns = {normalize_name(str(column)): column for column in features}
    for feature in NAME_FEATURES:
        if feature in columns:
            return _format_column(features[columns[feature]])
    return [""] * count


def get_point_fields(
    data: FloatArray, features: Mapping[str, Any], metadata: Mapping[str, Any]
) -> list[dict[str, str]]:
    """Return each point's `POINT_FIELDS`. A point that was moved or added is manual."""
    columns = {name: _format_column(features[name]) for name in POINT_FIELDS if name in features}
    fields = [{name: column[i] for name, column in columns.items()} for i in range(len(data))]
    if "origin" in columns:
        for index in np.flatnonzero(_find_edited_points(data, metadata)):
            fields[index]["origin"] = "manual"
    return fields


def list_rounded_positions(data: FloatArray) -> list[tuple[float, ...]]:
    """Return the value of `MODEL_POSITIONS_KEY` for the (n, ndim) `data`."""
    return list(map(tuple, np.round(np.asarray(data, dtype=float), POSITION_DECIMALS).tolist()))


def choose_colors(origins: Sequence[str], needs_review: Sequence[bool]) -> list[str]:
    """Return each point's color, which shows its origin and an unchecked review flag."""
    return [
        REVIEW_COLOR if is_flagged and origin == "predicted" else ORIGIN_COLORS[origin]
        for origin, is_flagged in zip(origins, needs_review, strict=True)
    ]


def track_inserted_layer(event: Any) -> None:
    """Slot for `layers.events.inserted`: keep the origins of a layer of landmarks current.

    napari's own CSV writer and its features table show the features as they are.
    """
    if MODEL_POSITIONS_KEY in event.value.metadata:
        event.value.events.data.connect(_on_data_changed)


def _on_data_changed(event: Any) -> None:
    layer: Points = event.source
    features = layer.features
    if event.action not in ("added", "changed") or not {"origin", "sigma"} <= set(features):
        return
    is_edited = _find_edited_points(layer.data, layer.metadata)
    if (is_edited & (features["origin"] != "manual")).any():
        features.loc[is_edited, ["origin", "sigma"]] = ["manual", np.nan]
        colors = layer.face_color.copy()
        colors[is_edited] = np.array([*bytes.fromhex(ORIGIN_COLORS["manual"][1:]), 255]) / 255
        layer.face_color = colors
        layer.events.features()


def _find_edited_points(data: FloatArray, metadata: Mapping[str, Any]) -> BoolArray:
    if MODEL_POSITIONS_KEY not in metadata:
        return np.zeros(len(data), dtype=bool)
    positions = set(metadata[MODEL_POSITIONS_KEY])
    return np.array([point not in positions for point in list_rounded_positions(data)], dtype=bool)


def _format_column(values: Any) -> list[str]:
    """Format a feature as text. napari's CSV reader gives whole numbers as floats."""

    def format_value(value: object) -> str:
        if isinstance(value, float | np.floating):
            return "" if np.isnan(value) else f"{value:g}"
        return "" if value is None else str(value).strip()

    return list(map(format_value, values))
