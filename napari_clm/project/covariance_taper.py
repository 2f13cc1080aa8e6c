"""Covariance tapering, which limits how far a corrected point moves the other points.

A rater drags the worst points, and a gross error is mostly independent of the other points.
Conditioning on it with the fit's full covariance would displace distant points that were correct.
The covariance is therefore localized first, as in ensemble Kalman filters: it is multiplied
element-wise by a correlation matrix. That keeps it positive definite, and leaves each point's
marginal covariance unchanged.
"""

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.scheme import Scheme
from napari_clm.methods.pose import compute_bbox_diagonal

LENGTH_SCALE = 0.08  # Bounding-box diagonals: the kernel width for landmarks on no outline.
MIN_CORRELATION = 0.15  # The fraction of their covariance that unrelated landmarks keep.


def taper_covariance(covariance: FloatArray, points: FloatArray, scheme: Scheme) -> FloatArray:
    """Attenuate the covariance between unrelated landmarks.

    Landmarks are related if they share an outline, or if they are close and on no outline.

    Parameters
    ----------
    covariance : (ndim * n, ndim * n) array
    points : (n, ndim) array
        In the order of `scheme`, with NaN for landmarks that have no position.

    Returns
    -------
    (ndim * n, ndim * n) array
    """
    membership = np.zeros((len(scheme), len(scheme.outlines)))
    for outline_index, outline in enumerate(scheme.outlines):
        membership[scheme.get_indices(outline.landmarks), outline_index] = 1
    outline_counts = membership.sum(axis=1)
    membership /= np.sqrt(np.maximum(outline_counts, 1))[:, None]
    distances = np.linalg.norm(points[:, None] - points, axis=-1) / (
        compute_bbox_diagonal(points) or 1
    )
    is_standalone = (outline_counts == 0) & ~np.isnan(points[:, 0])
    proximity = np.where(
        np.outer(is_standalone, is_standalone), np.exp(-0.5 * (distances / LENGTH_SCALE) ** 2), 0
    )
    correlation = MIN_CORRELATION + (1 - MIN_CORRELATION) * (membership @ membership.T + proximity)
    return covariance * np.kron(correlation, np.ones((points.shape[1],) * 2))
