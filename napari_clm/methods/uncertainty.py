"""The magnitude and correlation of a model's errors, estimated from held-out fits."""

from typing import Annotated, Self

import numpy as np
from pydantic import model_validator

from napari_clm.core.frozen_model import ArraySpec, BoolArray, FloatArray, FrozenModel
from napari_clm.methods.pose import Pose
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.validation import validate_positive

FAILURE_ERROR_RATIO = 3.0  # A fit with this multiple of the median error is an outlier.
MIN_ERROR = 0.001  # A fraction of the diagonal.
# The error correlation is a mixture of the residuals', the shape model's and the identity.
EMPIRICAL_WEIGHT, SHAPE_WEIGHT, INDEPENDENT_WEIGHT = 0.3, 0.4, 0.3


class ErrorModel(FrozenModel):
    """Inlier residuals and each landmark's mean squared error, in the shape model's frame."""

    residuals: Annotated[FloatArray, ArraySpec("fits", "landmarks", "ndim")]
    variances: Annotated[FloatArray, ArraySpec("landmarks")]

    @classmethod
    def from_residuals(cls, residuals: FloatArray, min_error: float = MIN_ERROR) -> Self:
        """Estimate from (fits, n, ndim) `residuals`, NaN if unlabeled, with RMS >= `min_error`."""
        squared = (residuals**2).sum(axis=-1)
        # Shrink each landmark's mean square toward the overall one, with two pseudo-observations.
        counts = (~np.isnan(squared)).sum(axis=0)
        variances = (np.nansum(squared, axis=0) + 2 * np.nanmean(squared)) / (counts + 2)
        return cls(
            residuals=np.nan_to_num(residuals), variances=np.maximum(variances, min_error**2)
        )

    def compute_covariance(self, shape: ShapeModel) -> FloatArray:
        """Return the (ndim * n, ndim * n) error covariance in the frame of `shape`."""
        flat = self.residuals.reshape(len(self.residuals), shape.mean.size)
        covariance = INDEPENDENT_WEIGHT * np.eye(flat.shape[1]) / shape.ndim
        for weight, component in (
            (EMPIRICAL_WEIGHT, flat.T @ flat),
            (SHAPE_WEIGHT, shape.shape_covariance),
        ):
            covariance += weight * _rescale_to_traces(component, np.ones(len(self.variances)))
        return _rescale_to_traces(covariance, self.variances)

    @model_validator(mode="after")
    def _validate_variances(self) -> Self:
        validate_positive("variances", self.variances)
        return self


def compute_residuals(
    shape: ShapeModel, predicted_points: FloatArray, ground_truth: FloatArray
) -> FloatArray:
    """Return (..., n, ndim) errors in the frame of `shape`; NaN where `ground_truth` is NaN."""
    return shape.estimate_pose(ground_truth).apply_inverse_to_vectors(
        predicted_points - ground_truth
    )


def find_inlier_fits(residuals: FloatArray, min_failure_error: float = 0.0) -> BoolArray:
    """Return a mask of the fits in (fits, n, ndim) `residuals` that found the object.

    A fit whose RMS error is at most `min_failure_error` is always included.
    """
    errors = np.sqrt(np.nanmean((residuals**2).sum(axis=-1), axis=1))
    return errors <= max(FAILURE_ERROR_RATIO * float(np.median(errors)), min_failure_error)


def extract_point_covariances(covariance: FloatArray, ndim: int) -> FloatArray:
    """Return the (n, ndim, ndim) diagonal blocks of a (ndim * n, ndim * n) `covariance`."""
    count = len(covariance) // ndim
    return np.einsum("iaib->iab", covariance.reshape(count, ndim, count, ndim)).copy()


def transform_covariance(covariance: FloatArray, pose: Pose) -> FloatArray:
    """Return the (ndim * n, ndim * n) `covariance` of points after `pose` is applied."""
    for _ in range(2):
        vectors = covariance.reshape(-1, len(pose.matrix))
        covariance = (vectors @ pose.matrix.T).reshape(covariance.shape).T
    return covariance


def _rescale_to_traces(covariance: FloatArray, traces: FloatArray) -> FloatArray:
    """Rescale `covariance` so that each point's block has its value of (n,) `traces`."""
    ndim = len(covariance) // len(traces)
    current_traces = np.diag(covariance).reshape(-1, ndim).sum(axis=1)
    scale = np.sqrt(traces / np.maximum(current_traces, MIN_ERROR**4)).repeat(ndim)
    return covariance * scale * scale[:, None]
