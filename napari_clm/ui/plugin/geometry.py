"""Homogeneous matrices of napari layers."""

from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from napari_clm.core.frozen_model import FloatArray

if TYPE_CHECKING:
    from napari.layers import Layer

TRANSFORM_ATTRIBUTES = ("scale", "translate", "rotate", "shear", "affine", "units")
# From napari's (plane, row, column) to RAS, as for a TIFF stack.
STACK_TO_RAS = np.array([[0, 0, -1, 0], [0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1]], dtype=float)
TOLERANCE = 1e-6


def transform_points(matrix: FloatArray, points: ArrayLike) -> FloatArray:
    """Apply an (m + 1, n + 1) homogeneous `matrix` to (..., n) `points`."""
    return np.asarray(np.asarray(points, dtype=float) @ matrix[:-1, :-1].T + matrix[:-1, -1])


def make_matrix(linear: ArrayLike, translation: ArrayLike = 0) -> FloatArray:
    """Return the homogeneous matrix of the (m, n) `linear` map followed by `translation`."""
    matrix = np.pad(np.asarray(linear, dtype=float), (0, 1))
    matrix[:-1, -1], matrix[-1, -1] = translation, 1
    return matrix


def compute_layer_matrix(layer: Layer) -> FloatArray:
    """Return the map from data to world coordinates, including scale, rotation and affine."""
    origin = np.array(layer.data_to_world(np.zeros(layer.ndim)))
    axes = np.array([layer.data_to_world(axis) for axis in np.eye(layer.ndim)]) - origin
    return make_matrix(axes.T, origin)


def get_transform_arguments(layer: Layer) -> dict[str, Any]:
    """Return the constructor arguments that give a new layer the transform of `layer`."""
    arguments = {name: getattr(layer, name) for name in TRANSFORM_ATTRIBUTES}
    return arguments | {"affine": layer.affine.affine_matrix.copy()}


def get_mm_per_unit(layer: Layer) -> FloatArray:
    """Return the (ndim,) lengths of the world units in mm; NaN for pixels or a time."""
    return np.array(
        [(1 * unit).m_as("mm") if unit.is_compatible_with("mm") else np.nan for unit in layer.units]
    )


def compute_matrix_between(source: Layer, target: Layer) -> FloatArray:
    """Return the map from the data coordinates of `source` to those of `target`.

    As in napari, the last axes correspond. `source` must have at least the axes of `target`.
    """
    ndim = target.ndim
    unit_ratios = np.nan_to_num(get_mm_per_unit(source)[-ndim:] / get_mm_per_unit(target), nan=1)
    to_world = make_matrix(np.diag(unit_ratios)) @ compute_layer_matrix(source)[-ndim - 1 :]
    return np.asarray(np.linalg.inv(compute_layer_matrix(target)) @ to_world)


def is_upright(linear: FloatArray) -> bool:
    """Return whether the square matrix `linear` only scales each axis by a positive factor."""
    return bool(np.allclose(linear / np.linalg.norm(linear, axis=0), np.eye(len(linear))))


def plan_upright_grid(
    linear: FloatArray, shape: tuple[int, ...]
) -> tuple[FloatArray, tuple[int, ...], FloatArray]:
    """Plan the axis-aligned grid that shows an array as `linear` displays it.

    A flip or a quarter turn maps pixel centers to pixel centers.

    Returns
    -------
    matrix : (ndim + 1, ndim + 1) array
        From the array's indices to the grid's.
    shape : tuple of int
    spacing : (ndim,) array
        In world units.
    """
    sizes = np.linalg.norm(linear, axis=0)
    is_axis_aligned = np.count_nonzero(np.abs(linear / sizes) > TOLERANCE) == len(shape)
    spacing = np.abs(linear).max(axis=1) if is_axis_aligned else np.full(len(shape), sizes.min())
    to_grid = linear / spacing[:, None]
    corners = np.array(list(product(*((0, size - 1) for size in shape)))) @ to_grid.T
    grid_shape = np.ceil(np.ptp(corners, axis=0) - TOLERANCE).astype(int) + 1
    return make_matrix(to_grid, -corners.min(axis=0)), tuple(grid_shape.tolist()), spacing
