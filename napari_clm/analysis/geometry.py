"""Points, lines and planes in 2-D and 3-D, and the constructions of a scheme.

Coordinates are isotropic. A point is a (..., ndim) array, a line is its start and end as
(..., 2, ndim), and a plane is three of its points as (..., 3, 3). The leading axes index images.
Missing or degenerate input gives NaN.
"""

from collections.abc import Callable

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.scheme import Construction, Measurement, Scheme
from napari_clm.core.scheme_kinds import KINDS, ConstructionKind

TOLERANCE = 1e-9  # A smaller length or sine is a rounding error of zero.


class SchemeGeometry:
    """The landmarks and constructions of `scheme` for isotropic (..., n, ndim) `points`."""

    def __init__(self, scheme: Scheme, points: FloatArray) -> None:
        self.scheme, self.points = scheme, points
        self._constructed: dict[str, FloatArray] = {}
        for construction in scheme.sorted_constructions:
            construct = _CONSTRUCTORS[construction.kind]
            self._constructed[construction.name] = construct(*self.get_operands(construction))

    def __getitem__(self, name: str) -> FloatArray:
        if name in self._constructed:
            return self._constructed[name]
        return self.points[..., self.scheme.index_by_name[name], :]

    def get_operands(self, item: Construction | Measurement) -> list[FloatArray]:
        """Return a point, line or plane for each parameter of `item`; outlines as one polyline."""
        if KINDS[item.kind].namespace == "outline":
            indices = self.scheme.get_indices(self.scheme.list_outline_points(item.of))
            return [self.points[..., indices, :]]
        return [
            self[names[0]] if len(names) == 1 else stack_points(*(self[name] for name in names))
            for names in self.scheme.group_operands(item)
        ]


def stack_points(*points: FloatArray) -> FloatArray:
    """Return k points as one (..., k, ndim) array."""
    return np.stack(points, axis=-2)


def compute_length(vectors: FloatArray) -> FloatArray:
    """Return the Euclidean lengths of (..., ndim) `vectors`."""
    return np.asarray(np.sqrt(np.vecdot(vectors, vectors)))


def mask_zero(values: FloatArray) -> FloatArray:
    """Return `values` with NaN in place of those within `TOLERANCE` of zero."""
    return np.where(abs(values) > TOLERANCE, values, np.nan)


def normalize_vectors(vectors: FloatArray) -> FloatArray:
    """Scale (..., ndim) `vectors` to unit length."""
    return vectors / mask_zero(compute_length(vectors))[..., None]


def compute_direction(line: FloatArray) -> FloatArray:
    """Return the unit vector from the start of `line` to its end."""
    return normalize_vectors(line[..., 1, :] - line[..., 0, :])


def compute_normal(flat: FloatArray) -> FloatArray:
    """Return the unit normal of a line in 2-D, or of a plane in 3-D. Mirroring negates it."""
    direction = compute_direction(flat)
    if flat.shape[-1] == 2:
        return direction[..., ::-1] * (-1, 1)
    return normalize_vectors(np.cross(direction, compute_direction(flat[..., ::2, :])))


def compute_offset(point: FloatArray, flat: FloatArray) -> FloatArray:
    """Return the signed distance of `point` along the normal of a 2-D line or a 3-D plane."""
    return np.asarray(np.vecdot(point - flat[..., 0, :], compute_normal(flat)))


def compute_side(point: FloatArray, flat: FloatArray) -> FloatArray:
    """Return the sign of `compute_offset`; NaN if `point` lies on `flat`."""
    return np.asarray(np.sign(mask_zero(compute_offset(point, flat))))


def compute_angle(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the angle between unit vectors, 0 to 180 degrees, accurate at both ends."""
    half_angle = np.arctan2(compute_length(first - second), compute_length(first + second))
    return np.asarray(np.degrees(2 * half_angle))


def project_to_line(point: FloatArray, line: FloatArray) -> FloatArray:
    """Return the foot of the perpendicular from `point` to `line`."""
    start, direction = line[..., 0, :], compute_direction(line)
    return np.asarray(start + np.vecdot(point - start, direction)[..., None] * direction)


def intersect_lines(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the intersection of two 2-D lines."""
    start, direction = first[..., 0, :], compute_direction(first)
    sine = mask_zero(np.vecdot(direction, compute_normal(second)))
    return start - (compute_offset(start, second) / sine)[..., None] * direction


def _make_line(point: FloatArray, direction: FloatArray, other_line: FloatArray) -> FloatArray:
    """Return the line from `point` along `direction`, half as long as `other_line`."""
    length = compute_length(other_line[..., 1, :] - other_line[..., 0, :]) / 2
    return stack_points(point, point + length[..., None] * direction)


def _construct_parallel(point: FloatArray, line: FloatArray) -> FloatArray:
    return _make_line(point, compute_direction(line), line)


def _construct_perpendicular(
    point: FloatArray, line: FloatArray, side_point: FloatArray | None = None
) -> FloatArray:
    """The direction comes from a point's side of `line`, so it is mirrored with the subject."""
    side_point = point if side_point is None else side_point
    direction = normalize_vectors(side_point - project_to_line(side_point, line))
    return _make_line(point, direction, line)


def _construct_best_fit(*point_list: FloatArray) -> FloatArray:
    """Fit by total least squares. The line spans the projections of the first and last point."""
    points = stack_points(*point_list)
    center = points.mean(axis=-2)
    centered = np.nan_to_num(points - center[..., None, :])
    variances, axes = np.linalg.eigh(centered.mT @ centered)
    is_unique = variances[..., -2] < variances[..., -1] * (1 - TOLERANCE)
    axis = stack_points(center, center + np.where(is_unique[..., None], axes[..., -1], np.nan))
    return stack_points(*(project_to_line(point_list[index], axis) for index in (0, -1)))


_CONSTRUCTORS: dict[ConstructionKind, Callable[..., FloatArray]] = {
    "midpoint": lambda *points: np.mean(points, axis=0),
    "intersection": intersect_lines,
    "foot": project_to_line,
    "line": stack_points,
    "parallel": _construct_parallel,
    "perpendicular": _construct_perpendicular,
    "best_fit": _construct_best_fit,
    "plane": stack_points,
}
