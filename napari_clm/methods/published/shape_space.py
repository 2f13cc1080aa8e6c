"""The truncated shape model in which the published methods search."""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import model_validator

from napari_clm.core.frozen_model import ArraySpec, FloatArray, FrozenModel
from napari_clm.methods.pose import Pose, as_complex, as_points
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.validation import validate_positive

MAX_STD = 3.0  # Parameters are clipped to this many standard deviations.
FIXED_POINT_STD = 0.001  # A fraction of the diagonal: the tolerance of a fixed point.


class ShapeSpace(FrozenModel):
    """X = S_t(mean + modes.T b): Eq. 4 of Cristinacce and Cootes."""

    mean: Annotated[FloatArray, ArraySpec("landmarks", 2)]
    modes: Annotated[FloatArray, ArraySpec("modes", "landmarks", 2)]
    variances: Annotated[FloatArray, ArraySpec("modes")]

    @classmethod
    def from_shape_model(cls, shape: ShapeModel, variance_fraction: float) -> Self:
        """Keep the leading modes that explain `variance_fraction` of the variance."""
        count = count_components(shape.variances, variance_fraction)
        modes = shape.modes[:count].reshape(count, *shape.mean.shape)
        return cls(mean=shape.mean, modes=modes, variances=shape.variances[:count])

    @cached_property
    def basis(self) -> FloatArray:
        """The (4 + k, 2n) derivatives of the points by scale, angle, translation and each mode."""
        mean = as_complex(self.mean)
        ones = np.ones_like(mean)
        pose_basis = as_points(np.array([mean, 1j * mean, ones, 1j * ones]))
        return np.concatenate([pose_basis, self.modes]).reshape(-1, self.mean.size)

    def compute_points(self, pose: Pose, parameters: FloatArray) -> FloatArray:
        """Evaluate Eq. 4: the (n, 2) points for `pose` and (k,) `parameters`."""
        return pose.apply(self.mean + (parameters @ self.basis[4:]).reshape(-1, 2))

    def project_points(self, points: FloatArray) -> tuple[Pose, FloatArray]:
        """Return the pose and the clipped (k,) parameters nearest to (n, 2) `points`.

        The modes lie in the mean's tangent plane, so no iteration is needed.
        """
        pose = Pose.from_estimate(self.mean, points)
        parameters = self.basis[4:] @ (pose.apply_inverse(points) - self.mean).ravel()
        return pose, clip_parameters(parameters, self.variances)

    def make_map_estimator(
        self, point_stds: FloatArray, fixed_points: FloatArray
    ) -> Callable[[FloatArray], tuple[Pose, FloatArray]]:
        """Return a maximum a posteriori variant of `project_points`.

        Parameters
        ----------
        point_stds : (n,) ndarray
            Each point's error in the shape model's frame; infinite if it is not observed.
        fixed_points : (n, 2) ndarray
            Where not NaN, these replace the observed points.
        """
        is_free = np.isnan(fixed_points)
        weights = np.where(is_free, point_stds[:, None], FIXED_POINT_STD).ravel() ** -2.0
        prior_precisions = 1 / np.concatenate([np.ones(4), self.variances])
        weighted = self.basis * weights
        gain = np.linalg.solve(weighted @ self.basis.T + np.diag(prior_precisions), weighted)

        def estimate_shape(points: FloatArray) -> tuple[Pose, FloatArray]:
            pose = Pose.from_estimate(self.mean, points)
            residual = pose.apply_inverse(np.where(is_free, points, fixed_points)) - self.mean
            offsets = gain @ residual.ravel() @ self.basis
            return self.project_points(pose.apply(self.mean + offsets.reshape(-1, 2)))

        return estimate_shape

    @model_validator(mode="after")
    def _validate_variances(self) -> Self:
        validate_positive("variances", self.variances)
        return self


def count_components(variances: FloatArray, variance_fraction: float) -> int:
    """Return how many of the descending `variances` sum to `variance_fraction` of the total."""
    return min(
        int(np.searchsorted(variances.cumsum(), variance_fraction * variances.sum())) + 1,
        len(variances),
    )


def clip_parameters(parameters: FloatArray, variances: FloatArray) -> FloatArray:
    """Clip `parameters` to `MAX_STD` standard deviations."""
    limit = MAX_STD * np.sqrt(variances)
    return np.minimum(np.maximum(parameters, -limit), limit)


def update_pose(pose: Pose, change: FloatArray) -> Pose:
    """Compose `pose` with a `change` along the first four rows of `ShapeSpace.basis`."""
    scale_rotation, translation = complex(1 + change[0], change[1]), complex(change[2], change[3])
    return Pose.from_complex(
        pose.scale_rotation * scale_rotation,
        pose.complex_translation + pose.scale_rotation * translation,
    )
