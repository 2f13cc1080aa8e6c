"""Similarity transforms in two or three dimensions.

Code for images only may write a point (row, column) as the complex number row + i column.
"""

import math
from typing import NamedTuple

import numpy as np

from napari_clm.core.frozen_model import ComplexArray, FloatArray
from napari_clm.methods.rotations import find_nearest_rotations

# Points whose second principal standard deviation is under this fraction of the first do not
# determine the rotation about their axis.
COLLINEAR_STD_RATIO = 0.12


def as_complex(points: FloatArray) -> ComplexArray:
    """Convert (..., 2) points to (...) complex numbers."""
    return np.ascontiguousarray(points, dtype=np.float64).view(np.complex128)[..., 0]


def as_points(numbers: ComplexArray) -> FloatArray:
    """Convert (...) complex numbers to (..., 2) points."""
    return np.ascontiguousarray(numbers, dtype=np.complex128)[..., None].view(np.float64)


def compute_bbox_diagonal(points: FloatArray) -> float:
    """Return the diagonal of the bounding box of (n, ndim) `points`, ignoring NaN."""
    return math.hypot(*(np.nanmax(points, axis=0) - np.nanmin(points, axis=0)))


def compute_lengths(vectors: FloatArray) -> FloatArray:
    """Return the (...) Euclidean lengths of (..., ndim) `vectors`."""
    return np.asarray(np.sqrt(np.vecdot(vectors, vectors)))


class Pose(NamedTuple):
    """The transform x -> matrix @ x + translation, where `matrix` is a scaled rotation."""

    matrix: FloatArray
    translation: FloatArray

    @classmethod
    def from_complex(cls, scale_rotation: complex, translation: complex) -> Pose:
        """Return the 2-D pose z -> scale_rotation * z + translation."""
        cos, sin = scale_rotation.real, scale_rotation.imag
        return cls(
            np.array(((cos, -sin), (sin, cos)), dtype=float),
            np.array((translation.real, translation.imag), dtype=float),
        )

    @classmethod
    def from_estimate(cls, source: FloatArray, target: FloatArray) -> Pose:
        """Estimate the least-squares similarity transform from `source` to `target`.

        Parameters
        ----------
        source, target : (n, ndim) ndarray
            Points that are NaN in `target` are ignored. In 3-D, a nearly collinear `source` gives
            the smallest rotation that aligns its axis.
        """
        if source.shape[1] == 2:
            return cls.from_complex(*_estimate_complex_pose(as_complex(source), as_complex(target)))
        is_observed = ~np.isnan(target[:, 0])
        source, target = source[is_observed], target[is_observed]
        source_center, target_center = source.mean(axis=0), target.mean(axis=0)
        source = source - source_center
        moments = (target - target_center).T @ source
        variances, directions = np.linalg.eigh(source.T @ source)
        if variances[1] < COLLINEAR_STD_RATIO**2 * variances[2]:
            # The identity term only breaks the tie between rotations about the axis.
            axial_moments = np.outer(moments @ directions[:, 2], directions[:, 2])
            rotation = find_nearest_rotations(axial_moments + 1e-9 * abs(moments).max() * np.eye(3))
        else:
            rotation = find_nearest_rotations(moments)
        matrix = rotation * (np.vdot(rotation, moments) / variances.sum())
        return cls(matrix, target_center - matrix @ source_center)

    @property
    def scale(self) -> float:
        """The factor by which lengths change."""
        return math.hypot(*self.matrix[0].tolist())

    @property
    def scale_rotation(self) -> complex:
        """Of a 2-D pose: its modulus is the scale, and its argument is the angle in radians."""
        return complex(*self.matrix[:, 0].tolist())

    @property
    def complex_translation(self) -> complex:
        """Of a 2-D pose: `translation` as row + i column."""
        return complex(*self.translation.tolist())

    def apply(self, points: FloatArray) -> FloatArray:
        """Transform (..., ndim) `points`."""
        return points @ self.matrix.T + self.translation

    def apply_inverse(self, points: FloatArray) -> FloatArray:
        """Transform (..., ndim) `points` by the inverse of this pose."""
        return self.apply_inverse_to_vectors(points - self.translation)

    def apply_inverse_to_vectors(self, vectors: FloatArray) -> FloatArray:
        """Undo the scale and rotation of (..., ndim) `vectors`."""
        return vectors @ self.matrix / self.scale**2


def stack_poses(poses: list[Pose]) -> tuple[FloatArray, FloatArray]:
    """Return the (m, ndim, ndim) matrices and the (m, ndim) translations of `poses`."""
    return np.array([pose.matrix for pose in poses]), np.array([pose.translation for pose in poses])


def _estimate_complex_pose(source: ComplexArray, target: ComplexArray) -> tuple[complex, complex]:
    is_observed = ~np.isnan(target)
    z, w = source[is_observed], target[is_observed]
    z_center, w_center = z.sum() / len(z), w.sum() / len(w)
    z = z - z_center
    scale_rotation = complex(np.vdot(z, w - w_center) / np.vdot(z, z).real)
    return scale_rotation, complex(w_center - scale_rotation * z_center)
