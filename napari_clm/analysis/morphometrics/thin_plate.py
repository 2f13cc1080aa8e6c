"""The thin-plate spline on a reference shape (Bookstein 1989, doi 10.1109/34.24792)."""

from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import xlogy

from napari_clm.core.frozen_model import BoolArray, FloatArray

RIDGE = 1e-11  # Keeps the system regular where two landmarks coincide.


class ThinPlateSpline:
    """Interpolates displacements of the landmarks of `reference` with least bending energy.

    Parameters
    ----------
    reference : (landmarks, ndim) array
        Of about unit size. It may be collinear or coplanar.
    """

    def __init__(self, reference: FloatArray) -> None:
        self.reference = reference
        self._basis = _make_affine_basis(reference)
        self._affine_solver = np.linalg.pinv(self._basis, rcond=1e-10)
        self._kernel = self._compute_kernel(reference)
        # The kernel on the non-affine displacements, and the identity on the affine ones.
        self._system = self._remove_affine_part(self._remove_affine_part(self._kernel).T)
        self._system += self._basis @ self._affine_solver + RIDGE * np.eye(len(reference))

    @cached_property
    def bending_matrix(self) -> FloatArray:
        """The (landmarks, landmarks) B of the bending energy trace(Vᵀ B V) of displacements V."""
        inverse = np.linalg.inv(self._system)
        return self._remove_affine_part(self._remove_affine_part(inverse).T)

    def interpolate_displacements(
        self, displacements: FloatArray, points: FloatArray
    ) -> FloatArray:
        """Return the (n, ndim) displacements at `points`, given those of the landmarks."""
        weights = np.linalg.solve(self._system, self._remove_affine_part(displacements))
        affine = self._affine_solver @ (displacements - self._kernel @ weights)
        return np.asarray(
            self._compute_kernel(points) @ weights + _make_affine_basis(points) @ affine
        )

    def estimate_displacements(
        self, displacements: FloatArray, is_missing: BoolArray
    ) -> FloatArray:
        """Interpolate the displacements of the landmarks `is_missing` from the others.

        `displacements` has shape (images, landmarks, ndim), and the result (images, missing, ndim).
        The spline through the observed landmarks is the one that minimizes the bending energy.
        """
        rows = self.bending_matrix[is_missing]
        system = rows[:, is_missing] + RIDGE * np.eye(len(rows))
        weights = np.linalg.solve(system, -rows[:, ~is_missing])
        return np.asarray(weights @ displacements[:, ~is_missing])

    def _remove_affine_part(self, displacements: FloatArray) -> FloatArray:
        return np.asarray(displacements - self._basis @ (self._affine_solver @ displacements))

    def _compute_kernel(self, points: FloatArray) -> FloatArray:
        distances = cdist(points, self.reference)
        return np.asarray(xlogy(distances**2, distances) if points.shape[1] == 2 else -distances)


def _make_affine_basis(points: FloatArray) -> FloatArray:
    return np.column_stack([np.ones(len(points)), points])
