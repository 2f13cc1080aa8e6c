"""Convert between records of landmarks and the contents of a Points layer."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.scheme import Scheme
from napari_clm.io.formats.provenance import apply_point_provenance, format_point_provenance
from napari_clm.io.formats.records import Record, make_numbered_names, merge_names
from napari_clm.io.images import ImageFile
from napari_clm.ui.plugin import point_features
from napari_clm.ui.plugin.geometry import transform_points
from napari_clm.ui.plugin.layer_images import LayerImages

POINT_SIZE_FRACTION = 0.025  # Of the landmarks' extent.
MARKER_SIZE_LIMITS = (8, 14)  # Screen pixels.
MAX_CAPTIONED_LANDMARKS = 40  # More names hide the image, and slow down each repaint.
FEATURE_DEFAULTS = {
    "name": "",
    "origin": "manual",
    "sigma": np.nan,
    "review": 0,
    "review_reason": "",
}


@dataclass(frozen=True)
class StackLayout:
    """How a layer's data coordinates correspond to images, and to points on them.

    Attributes
    ----------
    stack_shape : tuple of int
        The sizes of the leading axes, which enumerate frames.
    keys : list of (image name, frame)
        For each frame, in C order.
    matrix : (ndim + 1, ndim + 1) array
        Maps the other axes to points.
    paths : list of str
        Each frame's file; empty if there are none.
    """

    stack_shape: tuple[int, ...]
    keys: Sequence[tuple[str, int | None]]
    matrix: FloatArray
    paths: Sequence[str] = ()

    @classmethod
    def from_images(cls, images: LayerImages) -> Self:
        """Return the layout whose points are in the coordinates of landmark files."""
        files = images.source_files.files if images.source_files else ()
        paths = [str(file.path) for file in files]
        return cls(images.stack_shape, images.list_keys(), images.to_file, paths)

    @property
    def ndim(self) -> int:
        return len(self.matrix) - 1

    def get_frame_index(self, position: FloatArray, layer_name: str) -> int:
        """Return the flat index of the frame that `position`, in data coordinates, lies on."""
        indices = np.round(position[: -self.ndim]).astype(int)
        if ((indices < 0) | (indices >= self.stack_shape)).any():
            raise ClmError(
                f"The layer “{layer_name}” has labels at index {tuple(indices.tolist())}, outside "
                f"the image's stack of shape {self.stack_shape}."
            )
        return int(np.ravel_multi_index(tuple(indices), self.stack_shape)) if len(indices) else 0

    def make_record(self, frame_index: int, landmarks: Landmarks) -> Record:
        """Create the record of one frame."""
        name, frame = self.keys[frame_index]
        if not self.paths:
            return Record(name, landmarks, frame)
        file = ImageFile(Path(self.paths[frame_index]), name, frame, ndim=self.ndim)
        return Record(name, landmarks, frame, file=file)


def build_points_layer(
    name: str,
    scheme: Scheme,
    records: Mapping[int, Record],
    layout: StackLayout,
    sigmas: Mapping[int, FloatArray] | None = None,
) -> tuple[FloatArray, dict[str, Any]]:
    """Return the data and constructor arguments of a Points layer.

    `records` and the (n,) `sigmas` are keyed by flat frame index. Landmarks without a position get
    no row.
    """
    rows, to_data = [], np.linalg.inv(layout.matrix)
    features: dict[str, list[Any]] = {feature: [] for feature in FEATURE_DEFAULTS}
    for frame_index, record in records.items():
        stack_position = np.unravel_index(frame_index, layout.stack_shape)
        points = transform_points(to_data, record.landmarks.points)
        point_fields = format_point_provenance(record)
        for index in np.flatnonzero(record.landmarks.has_position):
            rows.append([*stack_position, *points[index]])
            values: dict[str, Any] = point_fields[index] | {
                "name": scheme.landmarks[index],
                "sigma": sigmas[frame_index][index] if sigmas else np.nan,
                "review": int(record.needs_review),
            }
            for feature, column in features.items():
                column.append(values[feature])
    if not rows:
        raise ClmError(f"“{name}” has no landmark with a position.")
    data = np.array(rows, dtype=float)
    is_from_model = np.not_equal(features["origin"], "manual")
    return data, {
        "name": name,
        "features": features,
        "feature_defaults": FEATURE_DEFAULTS,
        "size": max(2.0, POINT_SIZE_FRACTION * np.ptp(data[:, -layout.ndim :], axis=0).max()),
        "face_color": point_features.choose_colors(features["origin"], features["review"]),
        "border_color": "black",
        "canvas_size_limits": MARKER_SIZE_LIMITS,
        "text": {
            "string": "{name}",
            "color": "white",
            "size": 9,
            "anchor": "upper_left",
            "visible": len(scheme) <= MAX_CAPTIONED_LANDMARKS,
        },
        "metadata": {
            point_features.IMAGES_KEY: asdict(layout),
            point_features.MODEL_POSITIONS_KEY: point_features.list_rounded_positions(
                data[is_from_model]
            ),
        },
    }


def collect_records(
    layer_name: str,
    positions: FloatArray,
    names: Sequence[str],
    point_fields: Sequence[Mapping[str, str]],
    layout: StackLayout,
) -> tuple[Scheme, dict[int, Record]]:
    """Group points into a record for each frame, keyed by its flat index.

    Parameters
    ----------
    positions : (n, len(layout.stack_shape) + layout.ndim) array
        In the data coordinates of `layout`. Rows with NaN are skipped.
    names : sequence of str
        If all are empty, each frame's points are numbered in their order.
    point_fields
        Each point's origin and review flag; see `get_point_fields`.
    """
    rows_by_frame: dict[int, list[int]] = defaultdict(list)
    for row in np.flatnonzero(np.isfinite(positions).all(axis=1)).tolist():
        rows_by_frame[layout.get_frame_index(positions[row], layer_name)].append(row)
    names_by_frame = {
        index: [names[row] for row in rows] if any(names) else make_numbered_names(len(rows))
        for index, rows in sorted(rows_by_frame.items())
    }
    _validate_names(layer_name, names_by_frame, is_named=any(names))
    scheme = Scheme(landmarks=merge_names(names_by_frame.values())).replace(ndim=layout.ndim)
    records = {}
    for index, frame_names in names_by_frame.items():
        rows = rows_by_frame[index]
        points = transform_points(layout.matrix, positions[rows, -layout.ndim :])
        record = layout.make_record(index, Landmarks.at(points))
        record = apply_point_provenance(record, [point_fields[row] for row in rows])
        records[index] = record.reorder_landmarks(frame_names, scheme.landmarks)
    return scheme, records


def _validate_names(
    layer_name: str, names_by_frame: Mapping[int, Sequence[str]], is_named: bool
) -> None:
    advice = "Edit the feature “name” in Layers ▸ Metadata ▸ Features table widget."
    for index, names in names_by_frame.items():
        location = f"The layer “{layer_name}”" + (f", frame {index}," * (len(names_by_frame) > 1))
        if "" in names:
            raise ClmError(f"{location} has a point without a name. {advice}")
        [(name, count)] = Counter(names).most_common(1)
        if count > 1:
            raise ClmError(f"{location} has {count} points named {name!r}. {advice}")
    counts = sorted({len(names) for names in names_by_frame.values()})
    if not is_named and len(counts) > 1:
        raise ClmError(
            f"The frames of the layer “{layer_name}” have {counts[0]} to {counts[-1]} points "
            "without names, so they cannot be matched. Give each frame the same points in the "
            "same order, or add a feature “name”."
        )
