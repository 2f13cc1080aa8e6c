"""The position of a volume's voxels in world space."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from napari_clm.core.frozen_model import BoolArray, FloatArray

MIN_AXES_DETERMINANT = 1e-3  # Of the unit vectors along a volume's axes; 1 if they are orthogonal.


def is_valid_affine(affine: FloatArray) -> bool:
    """Return whether `affine` is a finite (4, 4) array whose three axes span a volume."""
    if not isinstance(affine, np.ndarray) or affine.shape != (4, 4):
        return False
    if not np.isfinite(affine).all():
        return False
    voxel_size = np.linalg.norm(affine[:3, :3], axis=0)
    return bool(abs(np.linalg.det(affine)) > MIN_AXES_DETERMINANT * voxel_size.prod())


@dataclass(frozen=True, eq=False)
class VoxelGrid:
    """The shape of a volume's array, and the map from its indices to world coordinates.

    World coordinates are (x, y, z) in RAS: x points to the patient's right, y to anterior and z to
    superior. They are in mm, or in voxels if the file has no calibration.

    Attributes
    ----------
    shape : (int, int, int)
    affine : (4, 4) ndarray
        Maps (i, j, k, 1) to (x, y, z, 1), with integer indices at voxel centers.
    """

    shape: tuple[int, ...]
    affine: FloatArray

    @cached_property
    def inverse_affine(self) -> FloatArray:
        """The (4, 4) map from world coordinates to array indices."""
        return np.linalg.inv(self.affine)

    @property
    def voxel_size(self) -> FloatArray:
        """The (3,) distances between adjacent voxels along the array's axes."""
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    @property
    def corners(self) -> FloatArray:
        """The (8, 3) world coordinates of the volume's outer corners."""
        return self.to_world(list(itertools.product(*((-0.5, size - 0.5) for size in self.shape))))

    def to_world(self, indices: ArrayLike) -> FloatArray:
        """Convert (..., 3) fractional array indices to world coordinates."""
        return np.asarray(indices) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_indices(self, points: ArrayLike) -> FloatArray:
        """Convert (..., 3) world coordinates to fractional array indices."""
        return np.asarray(points) @ self.inverse_affine[:3, :3].T + self.inverse_affine[:3, 3]

    def find_outside(self, points: FloatArray) -> BoolArray:
        """Return an (n,) mask of the (n, 3) world points over half a voxel outside the volume."""
        indices = self.to_indices(points)
        return np.asarray(((indices < -1) | (indices > self.shape)).any(axis=1))

    def clip_points(self, points: FloatArray) -> FloatArray:
        """Clip (..., 3) world points to the volume's outer faces. Inner points are unchanged."""
        indices = self.to_indices(points)
        offsets = np.clip(indices, -0.5, np.subtract(self.shape, 0.5)) - indices
        return np.asarray(points + offsets @ self.affine[:3, :3].T)
