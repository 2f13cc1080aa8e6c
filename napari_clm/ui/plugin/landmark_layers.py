"""Make the layers that show a landmark file, aligned with the open images that it names."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from napari.layers import Image

from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_count
from napari_clm.io.formats import Annotations, FormatOptions, Record, matching, reading
from napari_clm.io.images import ImageFile
from napari_clm.io.images.registry import strip_image_suffix
from napari_clm.io.masks.derivation import derive_annotations
from napari_clm.ui.plugin.geometry import STACK_TO_RAS, get_transform_arguments
from napari_clm.ui.plugin.layer_images import SOURCE_PATH_KEY, LayerImages, get_source_path
from napari_clm.ui.plugin.points_layer import StackLayout, build_points_layer

type LayerData = tuple[Any, dict[str, Any], str]


def get_default_layer(image_layers: Sequence[Image]) -> Image | None:
    """Return the only, or the only visible, of `image_layers`: the image of unassigned points."""
    if len(image_layers) > 1:
        image_layers = [layer for layer in image_layers if layer.visible]
    return image_layers[0] if len(image_layers) == 1 else None


def read_landmark_file(
    path: Path, options: FormatOptions = reading.DEFAULT_OPTIONS, layer: Image | None = None
) -> Annotations:
    """Read one object for each image, and find the images where they exist.

    A file that names no image, and has none of its own name, is read against the file of `layer`.
    """
    image_path = None if layer is None else get_source_path(layer)
    if image_path and image_path.is_file():
        with suppress(ClmError):
            annotations = _read_with_options(path, options)
            if not all(map(_is_unassigned, annotations.records)):
                return annotations
        options = options.replace(images=image_path)
    return _read_with_options(path, options)


def _is_unassigned(record: Record) -> bool:
    return record.is_name_inferred and record.file is None


def _read_with_options(path: Path, options: FormatOptions) -> Annotations:
    resolver = reading.create_resolver(path, options)
    annotations = matching.resolve_images(reading.read_landmarks(path, options, resolver), resolver)
    return derive_annotations(matching.select_instance(annotations, options.instance))


def build_layers(
    annotations: Annotations, path: Path, image_layers: Sequence[Image]
) -> tuple[list[LayerData], list[str]]:
    """Return the layers for `annotations`, read from `path`, and notes for the user.

    Each of `image_layers` that the file names gets a Points layer. If it names none, all its points
    form one layer, whose first axis enumerates the images; a single image is opened too.
    """
    name = path.name.removesuffix(path.suffix).removesuffix(".mrk")
    notes, records = list(annotations.notes), annotations.records
    layers: list[LayerData] = []
    shown_count, default_layer = 0, get_default_layer(image_layers)
    for layer in image_layers:
        with suppress(ClmError):  # The layer has too few axes, or none of the points.
            images = LayerImages.from_layer(layer, annotations.scheme.ndim)
            is_default = layer is default_layer and all(map(_is_unassigned, records))
            if not (is_default or _may_match(records, layer)):
                continue
            layout = StackLayout.from_images(images)
            candidates = [replace(r, image=layout.keys[0][0]) if is_default else r for r in records]
            if matches := _match_records(candidates, layout):
                data, arguments = build_points_layer(name, annotations.scheme, matches, layout)
                layers.append((data, arguments | get_transform_arguments(layer), "points"))
                shown_count += len(matches)
    if not layers:
        return _build_unmatched_layers(annotations, name), notes
    if shown_count < len(records):
        omitted = format_count(len(records) - shown_count, "image")
        notes.append(f"{path.name} also has landmarks for {omitted} that no layer shows.")
    return layers, notes


def _get_stem(name: str) -> str:
    return strip_image_suffix(PurePosixPath(name).name)


def _may_match(records: Sequence[Record], layer: Image) -> bool:
    """Test the names alone, which decodes no image."""
    path = get_source_path(layer)
    stems = {_get_stem(layer.name), _get_stem(path.name) if path else None}
    return bool(path and path.is_dir()) or any(
        _get_stem(record.image) in stems or record.image == layer.name for record in records
    )


def _match_records(records: Sequence[Record], layout: StackLayout) -> dict[int, Record]:
    """Match by file where both sides have one, and otherwise by a name that is unambiguous."""
    by_file: dict[tuple[Path, int | None], Record] = {}
    by_name: dict[tuple[str, int | None], list[Record]] = {}
    for record in records:
        if record.file and layout.paths:
            by_file[record.file.path.resolve(), record.frame] = record
        else:
            by_name.setdefault((_get_stem(record.image), record.frame), []).append(record)
    matches = {}
    for index, (name, frame) in enumerate(layout.keys):
        candidates = by_name.get((_get_stem(name), frame), [])
        if layout.paths and (key := (Path(layout.paths[index]).resolve(), frame)) in by_file:
            candidates = [by_file[key]]
        if len(candidates) == 1:
            matches[index] = candidates[0]
    return matches


def _build_unmatched_layers(annotations: Annotations, name: str) -> list[LayerData]:
    records, ndim = annotations.records, annotations.scheme.ndim
    files = [record.file for record in records if record.file]
    layers: list[LayerData] = []
    matrix, transform = (np.eye(3) if ndim == 2 else STACK_TO_RAS), {}
    if len(records) == len(files) == 1:
        layers.append(_build_image_layer(files[0]))
        transform = {key: layers[0][1][key] for key in ("scale", "units")}
        if ndim == 3:
            matrix = files[0].read_header().grid.affine
    layout = StackLayout(
        (len(records),) if len(records) > 1 else (),
        [(record.image, record.frame) for record in records],
        matrix,
        [str(file.path) for file in files] if len(files) == len(records) else (),
    )
    data, arguments = build_points_layer(name, annotations.scheme, dict(enumerate(records)), layout)
    return [*layers, (data, arguments | transform, "points")]


def _build_image_layer(file: ImageFile) -> LayerData:
    image = file.load(color=True)
    calibration = image.calibration
    arguments = {
        "name": file.name,
        "rgb": image.colour is not None,
        "scale": calibration.unit_spacing if image.ndim == 2 else image.grid.voxel_size,
        "units": "mm" if calibration.unit == "mm" else None,
        "metadata": {SOURCE_PATH_KEY: str(file.path)},
    }
    return image.pixels if image.colour is None else image.colour, arguments, "image"
