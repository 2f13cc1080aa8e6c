"""Rotations and scaled rotations as matrices: their parameters, samples and grids.

The *parameters* of a scaled rotation are its log-scale, then its angle (2-D) or its rotation vector
(3-D) in radians.
"""

from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from napari_clm.core.frozen_model import FloatArray

PARAMETER_COUNTS = {2: 2, 3: 4}  # By ndim.
REFLECTION_COUNTS = {2: 16, 3: 48}
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))  # In radians.
SPIRAL_CONSTANTS = (np.sqrt(2), 1.533751168755204)  # The second is the root of x**4 = x + 4.


def build_matrices(parameters: FloatArray) -> FloatArray:
    """Convert (..., 2) or (..., 4) `parameters` to (..., ndim, ndim) scaled rotations."""
    if parameters.shape[-1] == PARAMETER_COUNTS[2]:
        cos, sin = np.cos(parameters[..., 1]), np.sin(parameters[..., 1])
        rotations = np.stack([cos, -sin, sin, cos], axis=-1).reshape(*cos.shape, 2, 2)
    else:
        flat = Rotation.from_rotvec(parameters[..., 1:].reshape(-1, 3)).as_matrix()
        rotations = flat.reshape(*parameters.shape[:-1], 3, 3)
    return np.asarray(np.exp(parameters[..., 0, None, None]) * rotations)


def compute_parameters(matrices: FloatArray) -> FloatArray:
    """Convert (m, ndim, ndim) scaled rotations to (m, 2) or (m, 4) parameters."""
    scales = np.linalg.norm(matrices[:, 0], axis=1)
    if matrices.shape[1] == 2:
        angles = np.arctan2(matrices[:, 1, 0], matrices[:, 0, 0])
    else:
        angles = Rotation.from_matrix(matrices / scales[:, None, None]).as_rotvec()
    return np.column_stack([np.log(scales), angles])


def find_nearest_rotations(matrices: FloatArray) -> FloatArray:
    """Return the rotations nearest to (..., ndim, ndim) `matrices` in the Frobenius norm."""
    left, _, right = np.linalg.svd(matrices)
    left[..., -1] *= np.linalg.det(left @ right)[..., None]
    return np.asarray(left @ right)


def compute_angles_between(rotations: FloatArray, others: FloatArray) -> FloatArray:
    """Return the (m, k) angles in radians between (m, 3, 3) `rotations` and (k, 3, 3) `others`."""
    traces = rotations.reshape(-1, 9) @ others.reshape(-1, 9).T
    return np.asarray(np.arccos(np.clip((traces - 1) / 2, -1, 1)))


def list_generators(ndim: int) -> FloatArray:
    """Return the derivatives of a scaled rotation at the identity, as (parameters, ndim, ndim)."""
    identity = np.eye(ndim)
    products = [np.outer(identity[b], identity[a]) for b in range(ndim) for a in range(b)]
    return np.array([identity, *(product - product.T for product in products)])


def sample_directions(shape: tuple[int, ...], ndim: int, rng: np.random.Generator) -> FloatArray:
    """Return (*shape, ndim) uniformly distributed unit vectors."""
    angles = 2 * np.pi * rng.random(shape)
    return build_directions(angles, None if ndim == 2 else rng.uniform(-1, 1, shape))


def build_directions(angles: FloatArray, heights: FloatArray | None) -> FloatArray:
    """Return unit vectors at `angles`: in 2-D, or in 3-D with `heights` as their last component."""
    cos, sin = np.cos(angles), np.sin(angles)
    if heights is None:
        return np.stack([cos, sin], axis=-1)
    radii = np.sqrt(1 - heights**2)
    return np.stack([radii * cos, radii * sin, heights], axis=-1)


def list_reflections(ndim: int) -> FloatArray:
    """Return (k, ndim, ndim) reflections whose mirror normals are evenly distributed."""
    indices, count = np.arange(REFLECTION_COUNTS[ndim]), REFLECTION_COUNTS[ndim]
    if ndim == 2:
        normals = build_directions(np.pi * (indices / count + 0.5), None)
    else:
        normals = build_directions(GOLDEN_ANGLE * indices, (indices + 0.5) / count)
    return np.asarray(np.eye(ndim) - 2 * normals[:, :, None] * normals[:, None])


@cache
def build_rotation_grid(count: int) -> FloatArray:
    """Return (count, 3, 3) evenly distributed rotations: a super-Fibonacci spiral (Alexa, 2022)."""
    positions = np.arange(count) + 0.5
    inner, outer = np.sqrt(positions / count), np.sqrt(1 - positions / count)
    alpha, beta = (2 * np.pi * positions / constant for constant in SPIRAL_CONSTANTS)
    quaternions = np.column_stack(
        [inner * np.sin(alpha), inner * np.cos(alpha), outer * np.sin(beta), outer * np.cos(beta)]
    )
    return np.asarray(Rotation.from_quat(quaternions).as_matrix())
