"""napari's writers of a Points layer as a landmark file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import napari
import numpy as np
from napari.layers import Points
from napari.utils.notifications import show_warning

from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.landmarks import Origin
from napari_clm.io.formats import Annotations, FormatOptions, Record
from napari_clm.io.formats.image_resolver import ImageResolver
from napari_clm.io.formats.registry import FORMATS, FormatCapability
from napari_clm.io.formats.writing import select_output_format, write_landmarks
from napari_clm.ui.launch import find_dock
from napari_clm.ui.layers.managed_layer import ROLE_METADATA_KEY
from napari_clm.ui.plugin.geometry import TRANSFORM_ATTRIBUTES
from napari_clm.ui.plugin.landmark_layers import get_default_layer
from napari_clm.ui.plugin.layer_images import LayerImages
from napari_clm.ui.plugin.layer_labels import LayerLabels
from napari_clm.ui.plugin.point_features import IMAGES_KEY, get_names, get_point_fields
from napari_clm.ui.plugin.points_layer import StackLayout, collect_records
from napari_clm.ui.plugin.viewer_layers import list_image_layers

DEFAULT_SUFFIX = ".landmarks.csv"


def write_points(path: str, data: FloatArray, attributes: dict[str, Any]) -> list[str]:
    """Write a Points layer in the format of the suffix of `path`, and return the written paths.

    A model's point is marked as predicted unless it has been moved. A format that cannot store
    that mark is refused.
    """
    annotations, target = _read_layer(data, attributes), Path(path)
    if not any(entry.matches_suffix(target) for entry in FORMATS.values()):
        target = target.with_name(target.name + DEFAULT_SUFFIX)
    format = select_output_format(target)
    can_mark = FormatCapability.PREDICTED in (format.capabilities or FormatCapability.NOTHING)
    if not can_mark and any(record.landmarks.is_predicted.any() for record in annotations.records):
        raise ClmError(f"{format.title} would turn predictions into labels; save as CSV.")
    if format.per_image and len({record.image for record in annotations.records}) > 1:
        raise ClmError(f"{format.title} holds one image, but the layer has several; save as CSV.")
    if lost := write_landmarks(annotations, target, FormatOptions(), ImageResolver(target.parent)):
        show_warning(f"{format.title} does not store {'; '.join(lost)}.")
    return [str(target)]


def _read_layer(data: FloatArray, attributes: dict[str, Any]) -> Annotations:
    name, features, metadata = (attributes[key] for key in ("name", "features", "metadata"))
    if ROLE_METADATA_KEY in metadata:
        return _read_dock_layer(name, features)
    if IMAGES_KEY in metadata:
        layout, positions = StackLayout(**metadata[IMAGES_KEY]), data
    else:
        layout, positions = _map_to_image(data, attributes)
    names, fields = get_names(features, len(data)), get_point_fields(data, features, metadata)
    scheme, records = collect_records(name, positions, names, fields, layout)
    if not records:
        raise ClmError(f"The layer “{name}” is empty.")
    return Annotations(scheme, tuple(records.values()))


def _map_to_image(data: FloatArray, attributes: dict[str, Any]) -> tuple[StackLayout, FloatArray]:
    """Express the points of a user's layer in the data coordinates of the visible image."""
    viewer = napari.current_viewer()
    image_layers = list_image_layers(viewer) if viewer else []
    if not image_layers and data.shape[1] == 2:
        return StackLayout((), [(attributes["name"], None)], np.eye(3)), data
    if (image_layer := get_default_layer(image_layers)) is None:
        raise ClmError(
            f"The points of “{attributes['name']}” need one visible Image layer to refer to. "
            "Show only their image, and save again."
        )
    arguments = {key: attributes[key] for key in (*TRANSFORM_ATTRIBUTES, "name", "features")}
    labels = LayerLabels.from_layer(Points(data, **arguments), image_layer)
    images = LayerImages.from_layer(image_layer, labels.infer_ndim())
    return StackLayout.from_images(images), labels.positions


def _read_dock_layer(name: str, features: Any) -> Annotations:
    """Return the landmarks of the study's current image, with its proposals as predictions."""
    viewer = napari.current_viewer()
    dock = find_dock(viewer) if viewer else None
    session = dock.workbench.session if dock else None
    if session is None or (image := session.navigator.current) is None or "origin" not in features:
        raise ClmError(f"The layer “{name}” holds no labels; use Project ▸ Export landmarks.")
    landmarks = session.proposals.complete_landmarks()
    if not session.editor.labels.accepted:
        landmarks = replace(landmarks, origins=landmarks.from_model * Origin.PREDICTED)
    proposal = session.proposals.current
    reasons = proposal.review_reasons if proposal else ()
    record = Record(image.name, landmarks, image.frame, file=image.file)
    record = replace(record, needs_review=bool(reasons), review_reasons=reasons)
    return Annotations(session.scheme, (record,))
