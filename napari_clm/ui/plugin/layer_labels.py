"""Read the labels of an Image layer from a Points, Shapes or Labels layer."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
from napari.layers import Image, Layer, Points, Shapes

from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.core.regions import Region
from napari_clm.core.scheme import Scheme
from napari_clm.io.formats.records import Annotations, Record, merge_names
from napari_clm.io.images import ImageFile
from napari_clm.io.masks.derivation import derive_annotations
from napari_clm.io.masks.tracing import trace_regions
from napari_clm.ui.plugin.geometry import compute_matrix_between, transform_points
from napari_clm.ui.plugin.layer_images import LayerImages
from napari_clm.ui.plugin.point_features import get_names, get_point_fields
from napari_clm.ui.plugin.points_layer import StackLayout, collect_records

OPEN_SHAPE_TYPES = ("line", "path")
ELLIPSE_VERTEX_COUNT = 64


@dataclass(frozen=True, eq=False)
class LayerLabels:
    """A snapshot of a layer's labels, in the data coordinates of an Image layer.

    Attributes
    ----------
    positions, names, point_fields
        See `collect_records`. They include the vertices of lines and paths.
    polygons : list of (name, (m, layer ndim) array)
    mask : array-like or None
        The data of a Labels layer, which `to_image` maps to the image's indices.
    """

    name: str
    to_image: FloatArray
    positions: FloatArray
    names: list[str]
    point_fields: list[dict[str, str]]
    polygons: list[tuple[str, FloatArray]]
    mask: Any = None

    @classmethod
    def from_layer(cls, layer: Layer, image_layer: Image) -> Self:
        """Take a snapshot of `layer`, as it is displayed over `image_layer`."""
        if layer.ndim < image_layer.ndim:
            raise ClmError(
                f"The layer “{layer.name}” has {layer.ndim} axes, but “{image_layer.name}” has "
                f"{image_layer.ndim}, so its labels belong to no particular slice."
            )
        matrix = compute_matrix_between(layer, image_layer)
        points, names, fields, mask = np.empty((0, layer.ndim)), [], [], None
        polygons: list[tuple[str, FloatArray]] = []
        if isinstance(layer, Points):
            points, names = layer.data, get_names(layer.features, len(layer.data))
            fields = get_point_fields(layer.data, layer.features, layer.metadata)
        elif isinstance(layer, Shapes):
            points, names, polygons = _split_shapes(layer)
            polygons = [(name, transform_points(matrix, polygon)) for name, polygon in polygons]
            fields = [{} for _ in names]
        else:
            mask = layer.data[0] if layer.multiscale else layer.data
        positions = transform_points(matrix, points)
        return cls(layer.name, matrix, positions, names, fields, polygons, mask)

    def infer_ndim(self) -> int:
        """Return 2 if each slice has an object of its own, and 3 if the points span a volume."""
        if self.positions.shape[1] == 2 or self.polygons or self.mask is not None:
            return 2
        positions = np.round(self.positions[np.isfinite(self.positions).all(axis=1)]).tolist()
        volumes, slices = ([tuple(row[:-ndim]) for row in positions] for ndim in (3, 2))
        if len(set(slices)) == len(set(volumes)):
            return 2
        if any(self.names):
            return 3 if len(set(zip(volumes, self.names, strict=False))) == len(volumes) else 2
        counts = set(Counter(slices).values())
        if min(counts) == 1:
            return 3
        if len(counts) == 1 and counts.pop() > 2:
            return 2
        raise ClmError(
            f"The points of “{self.name}” may be 3-D or on separate slices. Set “Landmarks”."
        )

    def read_records(
        self, images: LayerImages, progress: Progress = ignore_progress
    ) -> tuple[Scheme, dict[int, Record]]:
        """Return the labels by flat frame index, as points on the images of `get_source`.

        Polygons and masks are the records' `regions`.
        """
        layout = StackLayout(images.stack_shape, images.list_keys(), images.to_image)
        scheme, records = collect_records(
            self.name, self.positions, self.names, self.point_fields, layout
        )
        regions = [Region(polygon, name=name) for name, polygon in self.polygons]
        if self.mask is not None:
            regions += self._trace_mask(progress)
        if regions and images.ndim == 3:
            raise ClmError(
                f"The outlines of “{self.name}” are 2-D. Set “Landmarks” to 2-D, or use points."
            )
        for region in regions:
            index = layout.get_frame_index(region.contour.mean(axis=0), self.name)
            record = records.get(index) or layout.make_record(
                index, Landmarks.create_empty(len(scheme))
            )
            contour = transform_points(layout.matrix, region.contour[:, -2:])
            records[index] = replace(
                record, regions=(*record.regions, replace(region, contour=contour))
            )
        if not records:
            raise ClmError(f"The layer “{self.name}” is empty.")
        return scheme, dict(sorted(records.items()))

    def _trace_mask(self, progress: Progress) -> list[Region]:
        regions, positions = [], list(np.ndindex(*self.mask.shape[:-2]))
        for index, position in enumerate(positions):
            progress(index / len(positions), "Tracing the labels")
            labels = np.asarray(self.mask[position] if position else self.mask)
            for region in trace_regions(labels.astype(np.uint32)) if labels.any() else ():
                contour = np.array([(*position, *vertex) for vertex in region.contour])
                regions.append(replace(region, contour=transform_points(self.to_image, contour)))
        return regions


def read_annotations(
    pairs: list[tuple[LayerImages, LayerLabels]], progress: Progress = ignore_progress
) -> Annotations:
    """Join the labels of `pairs` by name, and derive outlines from their polygons and masks.

    Each record's `file` is its `ImageSource`, which need not be a file.
    """
    parts = [labels.read_records(images, progress) for images, labels in pairs]
    schemes = [scheme for scheme, _ in parts]
    if len(set(map(len, schemes))) > 1 and not all(any(labels.names) for _, labels in pairs):
        raise ClmError(
            "The layers have different numbers of points, and not all have a feature “name”, so "
            "the points cannot be matched."
        )
    scheme = schemes[0].replace(landmarks=merge_names(part.landmarks for part in schemes))
    records = tuple(
        replace(
            record.reorder_landmarks(part_scheme.landmarks, scheme.landmarks),
            file=cast(ImageFile, images.get_source(index)),
        )
        for (images, _), (part_scheme, part_records) in zip(pairs, parts, strict=True)
        for index, record in part_records.items()
    )
    return derive_annotations(Annotations(scheme, records), progress=progress)


def _split_shapes(layer: Shapes) -> tuple[FloatArray, list[str], list[tuple[str, FloatArray]]]:
    """Return the vertices of the open shapes with their names, and the closed shapes."""
    points, point_names, polygons = [np.empty((0, layer.ndim))], [], []
    vertex_counts: dict[str, set[int]] = defaultdict(set)
    unnamed_counts: Counter[tuple[float, ...]] = Counter()
    names = get_names(layer.features, len(layer.data))
    for vertices, shape_type, name in zip(layer.data, layer.shape_type, names, strict=True):
        if shape_type not in OPEN_SHAPE_TYPES:
            polygons.append(
                (name, _sample_ellipse(vertices) if shape_type == "ellipse" else vertices)
            )
            continue
        if not name:
            unnamed_counts[frame := tuple(vertices[0, :-2].round())] += 1
            name = f"line{unnamed_counts[frame]}"
        vertex_counts[name].add(len(vertices))
        if len(vertex_counts[name]) > 1:
            raise ClmError(
                f"The paths {name!r} of “{layer.name}” have {min(vertex_counts[name])} and "
                f"{max(vertex_counts[name])} vertices. Each vertex is a landmark, so they need "
                "the same number."
            )
        points.append(vertices)
        point_names += [f"{name}_{number}" for number in range(1, len(vertices) + 1)]
    return np.vstack(points), point_names, polygons


def _sample_ellipse(corners: FloatArray) -> FloatArray:
    """Return a polygon on the ellipse whose bounding box has the (4, ndim) `corners`."""
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_VERTEX_COUNT, endpoint=False)
    half_axes = (corners[[1, 3]] - corners[0]) / 2
    return np.asarray(corners.mean(axis=0) + np.c_[np.cos(angles), np.sin(angles)] @ half_axes)
