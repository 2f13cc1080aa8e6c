"""Review reasons that concern single points: high uncertainty, and a shape out of range."""

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.review import ReviewKind, ReviewReason
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.uncertainty import extract_point_covariances

# An uncertain point's sigma exceeds both this multiple of its held-out median and this fraction of
# the diagonal.
MAX_SIGMA_RATIO, MIN_UNCERTAIN_SIGMA = 4.0, 0.06
# An unusual point lies both this many standard deviations from the mean shape, and this fraction of
# the diagonal.
MAX_SHAPE_DISTANCE, MIN_UNUSUAL_OFFSET = 7.0, 0.08


def list_point_reasons(
    shape: ShapeModel,
    projections: FloatArray,
    points: FloatArray,
    covariance: FloatArray,
    median_sigmas: FloatArray,
    fixed_points: FloatArray,
) -> tuple[ReviewReason, ...]:
    """Return the uncertain-points and unusual-shape reasons that apply.

    Parameters
    ----------
    shape : ShapeModel
    projections : (n, ndim, ndim) ndarray
        From `compute_normal_projections`. An offset or an error along an outline is ignored.
    points : (n, ndim) ndarray
        In isotropic coordinates.
    covariance : (ndim * n, ndim * n) ndarray
        In the frame of `shape`.
    median_sigmas : (n,) ndarray
        Of held-out fits, in that frame.
    fixed_points : (n, ndim) ndarray
        Points that were given, and so are not flagged; NaN elsewhere.
    """
    point_covariances = extract_point_covariances(covariance, shape.ndim)
    sigmas = np.sqrt(np.trace(point_covariances, axis1=1, axis2=2))
    normal_sigmas = np.sqrt(np.einsum("iab,iab->i", projections, point_covariances))
    offsets = shape.estimate_pose(points).apply_inverse(points) - shape.mean
    precisions = np.linalg.inv(extract_point_covariances(shape.shape_covariance, shape.ndim))
    distances = np.sqrt(np.einsum("ia,iab,ib->i", offsets, precisions, offsets))
    normal_offsets = np.linalg.norm(np.matvec(projections, offsets), axis=1)
    masks = {
        ReviewKind.UNCERTAIN_POINTS: (sigmas > MAX_SIGMA_RATIO * median_sigmas)
        & (normal_sigmas > MIN_UNCERTAIN_SIGMA),
        ReviewKind.UNUSUAL_SHAPE: (distances > MAX_SHAPE_DISTANCE)
        & (normal_offsets > MIN_UNUSUAL_OFFSET),
    }
    is_predicted = np.isnan(fixed_points[:, 0])
    return tuple(
        ReviewReason(kind, indices)
        for kind, mask in masks.items()
        if (indices := tuple(np.flatnonzero(mask & is_predicted).tolist()))
    )
