"""The drawing of a scheme's measurements on one image, for the canvas and for reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from napari_clm.analysis.geometry import (
    SchemeGeometry,
    compute_direction,
    compute_length,
    compute_normal,
    compute_offset,
    intersect_lines,
    normalize_vectors,
    project_to_line,
    stack_points,
)
from napari_clm.analysis.measurements import (
    MeasurementResult,
    compute_endplate_angles,
    get_axis_scales,
    measure_image,
)
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Calibration
from napari_clm.core.scheme import Measurement, Scheme
from napari_clm.core.scheme_kinds import KINDS

# Lengths are fractions of the diagonal of the landmarks' bounding box.
ARC_RADIUS, ARC_RADIUS_STEP = 0.07, 0.035
NARROW_ARC_RADIUS, NARROW_ANGLE_COSINE = 0.12, 0.7  # Below 45 degrees, an arc would be too short.
MAX_VERTEX_DISTANCE = 0.2  # From the bounding box; a vertex beyond it is often off the image.
ARC_POINT_COUNT = 17


class Label(NamedTuple):
    """A text and the (ndim,) point that it refers to."""

    text: str
    anchor: FloatArray


@dataclass(frozen=True, eq=False)
class Drawing:
    """What to draw, in the coordinates of the landmarks. All coordinates are finite.

    Attributes
    ----------
    segments : (k, 2, ndim) array
        The start and end of each straight line.
    arcs : (a, ARC_POINT_COUNT, ndim) array
        A polyline for each angle.
    constructed_points : (p, ndim) array
    value_labels : list of Label
        Such as "SNA 82.1°", anchored on the middle of an arc or a distance.
    name_labels : list of Label
        The short labels of the landmarks and constructions that are used.
    """

    segments: FloatArray
    arcs: FloatArray
    constructed_points: FloatArray
    value_labels: list[Label]
    name_labels: list[Label]


def draw_measurements(
    scheme: Scheme,
    points: FloatArray,
    calibration: Calibration | None = None,
    names: Iterable[str] | None = None,
    construction_names: Iterable[str] = (),
) -> Drawing:
    """Compute the drawing of measurements and of the constructions that they depend on.

    Parameters
    ----------
    scheme : Scheme
    points : (n, ndim) array
        (row, column) in pixels, or world (x, y, z); NaN where missing.
    calibration : Calibration, optional
        Arcs are circular and perpendiculars are at right angles after scaling by its spacing.
    names : iterable of str, optional
        The measurements to draw, such as ``scheme.analyses["Steiner"]``; by default all. One
        without a value is omitted.
    construction_names : iterable of str
        Further constructions to draw.
    """
    scales = get_axis_scales(calibration or Calibration(), scheme.ndim)
    results = {result.name: result for result in measure_image(scheme, points, calibration)}
    builder = _DrawingBuilder(SchemeGeometry(scheme, points * scales), results)
    requested_names = set(construction_names)
    used_names = set(requested_names)
    for construction in reversed(scheme.sorted_constructions):
        if construction.name in used_names:
            used_names.update(construction.of)
    value_labels = []
    for name in results if names is None else names:
        if results[name].text:
            measurement = builder.select_operands(scheme.measurement_by_name[name])
            used_names.update(scheme.list_dependencies(measurement))
            if (anchor := builder.add_measurement(measurement)) is not None:
                title = scheme.measurement_by_name[name].short_label or name
                value_labels.append(Label(f"{title} {results[name].text}", anchor / scales))
    name_labels, constructed_points = [], []
    for name, geometry_type in scheme.geometry_types.items():
        if name not in used_names or np.isnan(position := builder.geometry[name]).any():
            continue
        if geometry_type != "point":
            position = builder.add_construction(name)
        elif name not in scheme.index_by_name:
            constructed_points.append(position)
        is_constructed_point = geometry_type == "point" and name not in scheme.index_by_name
        if is_constructed_point or name in scheme.short_labels or name in requested_names:
            name_labels.append(Label(scheme.get_short_label(name), position / scales))
    return Drawing(
        np.reshape(builder.segments, (-1, 2, scheme.ndim)) / scales,
        np.reshape(builder.arcs, (-1, ARC_POINT_COUNT, scheme.ndim)) / scales,
        np.reshape(constructed_points, (-1, scheme.ndim)) / scales,
        value_labels,
        name_labels,
    )


class _DrawingBuilder:
    """Collects segments and arcs in isotropic coordinates. Methods return a label's anchor."""

    def __init__(self, geometry: SchemeGeometry, results: dict[str, MeasurementResult]) -> None:
        self.geometry, self._scheme, self._results = geometry, geometry.scheme, results
        self.segments: list[FloatArray] = []
        self.arcs: list[FloatArray] = []
        self._vertices: list[FloatArray] = []
        self._minimum = np.fmin.reduce(geometry.points, initial=np.inf)
        self._maximum = np.fmax.reduce(geometry.points, initial=-np.inf)
        self._size = float(compute_length(self._maximum - self._minimum))

    def select_operands(self, measurement: Measurement) -> Measurement:
        """Return the simplest measurement that has the same drawing as `measurement`."""
        by_name = self._scheme.measurement_by_name
        while measurement.kind in ("minimum", "maximum"):
            measurement = by_name[self._results[measurement.name].selection]
        if measurement.kind == "cobb_angle":
            angles, pairs = compute_endplate_angles(*self.geometry.get_operands(measurement))
            groups = self._scheme.group_operands(measurement)
            upper, lower = pairs[angles.argmax()]
            return measurement.replace(kind="angle", of=groups[upper] + groups[lower])
        if measurement.kind == "difference":
            first, second = (by_name[name] for name in measurement.of)
            is_three_point = all(m.kind == "angle" and len(m.of) == 3 for m in (first, second))
            if is_three_point and first.of[:2] == second.of[:2]:  # ANB from SNA and SNB.
                operands = (first.of[2], first.of[1], second.of[2])
                if all(self._scheme.geometry_types[name] == "point" for name in operands):
                    return measurement.replace(kind="angle", of=operands)
        return measurement

    def add_measurement(self, measurement: Measurement) -> FloatArray | None:
        """Draw `measurement`. One that combines others draws them, and has no anchor."""
        if KINDS[measurement.kind].namespace == "measurement":
            for name in measurement.of:
                operand = self.select_operands(self._scheme.measurement_by_name[name])
                if KINDS[operand.kind].namespace != "measurement":
                    self.add_measurement(operand)
            return None
        operands = self.geometry.get_operands(measurement)
        first = operands[0]
        match measurement.kind:
            case "distance":
                return self._add_path(*operands)
            case "angle" | "signed_angle":
                return self._add_angle(first, operands[1])
            case "line_distance":
                return self._add_path(first, self._add_projection(first, operands[1]))
            case "distance_along":
                feet = [self._add_projection(point, operands[2]) for point in operands[:2]]
                for point, foot in zip(operands, feet, strict=False):
                    self._add_path(point, foot)
                return self._add_path(*feet)
            case "plane_distance":
                return self._add_path(first, self._add_plane_projection(first, operands[1]))
            case "line_plane_angle":
                feet = [self._add_plane_projection(point, operands[1]) for point in first]
                self._add_path(*feet)
                return self._add_path(*first)
            case "plane_angle":
                return (self._add_polygon(first) + self._add_polygon(operands[1])) / 2
            case "area":
                return self._add_polygon(first)
            case "width":
                left, right = first[first[:, 1].argmin()], first[first[:, 1].argmax()]
                row = (left[0] + right[0]) / 2
                return self._add_path(left, *np.array([(row, left[1]), (row, right[1])]), right)
            case _:
                return self._add_path(*first)

    def add_construction(self, name: str) -> FloatArray:
        """Draw the line or plane `name`."""
        flat = self.geometry[name]
        if len(flat) == 3:
            return self._add_polygon(flat)
        self._add_path(*flat)
        return np.asarray(0.25 * flat[0] + 0.75 * flat[1])  # Values are anchored in the middle.

    def _add_path(self, *points: FloatArray) -> FloatArray:
        self.segments.extend(stack_points(*ends) for ends in pairwise(points))
        return (points[(len(points) - 1) // 2] + points[len(points) // 2]) / 2

    def _add_polygon(self, points: FloatArray) -> FloatArray:
        self._add_path(*points, points[0])
        return np.asarray(points.mean(axis=0))

    def _add_extended_line(self, line: FloatArray, *collinear_points: FloatArray) -> None:
        points = np.array([*line, *collinear_points])
        positions = points @ compute_direction(line)
        self._add_path(points[positions.argmin()], points[positions.argmax()])

    def _add_projection(self, point: FloatArray, line: FloatArray) -> FloatArray:
        foot = project_to_line(point, line)
        self._add_extended_line(line, foot)
        return foot

    def _add_plane_projection(self, point: FloatArray, plane: FloatArray) -> FloatArray:
        self._add_polygon(plane)
        return point - compute_offset(point, plane) * compute_normal(plane)

    def _add_angle(self, first: FloatArray, second: FloatArray) -> FloatArray:
        """Draw an arc where the lines meet; if that is far away, on a parallel to `first`."""
        directions = compute_direction(np.array([first, second]))
        vertex = intersect_lines(first, second) if first.shape[-1] == 2 else first[0]
        margin = MAX_VERTEX_DISTANCE * self._size
        is_near = ((vertex > self._minimum - margin) & (vertex < self._maximum + margin)).all()
        if is_near and np.allclose(vertex, project_to_line(vertex, second)):
            # Of the two opposite angles, draw the one that opens towards the second line.
            if (second.mean(axis=0) - vertex) @ directions[1] < 0:
                directions = -directions
            arc = self._add_arc(vertex, *directions)
            self._add_extended_line(first, vertex, arc[0])
        else:
            vertex = second[0]
            arc = self._add_arc(vertex, *directions)
            self._add_path(*first)
            self._add_path(vertex, vertex + 1.5 * (arc[0] - vertex))
        self._add_extended_line(second, vertex, arc[-1])
        return np.asarray(arc[ARC_POINT_COUNT // 2])

    def _add_arc(self, vertex: FloatArray, start: FloatArray, end: FloatArray) -> FloatArray:
        """Draw the arc between two unit vectors. Arcs at one vertex get increasing radii."""
        distances = compute_length(np.reshape(self._vertices, (-1, len(vertex))) - vertex)
        shared_count = np.count_nonzero(distances < ARC_RADIUS_STEP * self._size)
        cosine = np.clip(start @ end, -1, 1)
        radius = NARROW_ARC_RADIUS if cosine > NARROW_ANGLE_COSINE else ARC_RADIUS
        radius = (radius + shared_count * ARC_RADIUS_STEP) * self._size
        normal = normalize_vectors(end - cosine * start)
        if np.isnan(normal).any():  # At 0 or 180 degrees, any perpendicular serves.
            axis = np.eye(len(start))[abs(start).argmin()]
            normal = normalize_vectors(axis - (axis @ start) * start)
        angles = np.linspace(0, np.arccos(cosine), ARC_POINT_COUNT)[:, None]
        arc: FloatArray = vertex + radius * (np.cos(angles) * start + np.sin(angles) * normal)
        self._vertices.append(vertex)
        self.arcs.append(arc)
        return arc
