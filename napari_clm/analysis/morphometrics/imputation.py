"""Estimate missing landmarks by warping the mean shape onto the observed ones."""

from collections import defaultdict

import numpy as np

from napari_clm.analysis.morphometrics.procrustes import (
    MAX_ITERATIONS,
    normalize_shapes,
    superimpose_shapes,
)
from napari_clm.analysis.morphometrics.thin_plate import ThinPlateSpline
from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.progress import Progress, ignore_progress

CONVERGENCE_TOLERANCE = 1e-6  # On the change of the mean shape, whose centroid size is 1.


def impute_points(shapes: FloatArray, progress: Progress = ignore_progress) -> FloatArray:
    """Fill the NaN points of the (images, landmarks, ndim) `shapes` by a thin-plate spline.

    This is the geometric reconstruction of Gunz et al. 2009 (doi 10.1016/j.jhevol.2009.04.004).
    No image has to be complete.
    """
    is_missing = np.isnan(shapes[..., 0])
    indices_by_pattern = defaultdict(list)
    for index in is_missing.any(axis=1).nonzero()[0]:
        indices_by_pattern[is_missing[index].tobytes()].append(index)
    if not indices_by_pattern:
        return shapes
    mean = _estimate_mean_shape(shapes, progress)
    spline, fitted_means = ThinPlateSpline(mean), superimpose_shapes(mean, shapes)
    completed = shapes.copy()
    for pattern_index, indices in enumerate(indices_by_pattern.values()):
        progress(pattern_index / len(indices_by_pattern), "Imputing missing points")
        mask = is_missing[indices[0]]
        residuals = spline.estimate_displacements(shapes[indices] - fitted_means[indices], mask)
        completed[np.ix_(indices, mask)] = fitted_means[indices][:, mask] + residuals
    return completed


def _estimate_mean_shape(shapes: FloatArray, progress: Progress) -> FloatArray:
    """Average each landmark over the shapes that have it, starting from the most complete one."""
    is_observed = ~np.isnan(shapes[..., 0])
    mean = normalize_shapes(shapes[is_observed.sum(axis=1).argmax()])
    for _ in range(MAX_ITERATIONS):
        progress(0, "Imputing missing points")
        can_align = is_observed[:, ~np.isnan(mean[:, 0])].sum(axis=1) >= shapes.shape[2]
        total = np.nansum(superimpose_shapes(shapes[can_align], mean), axis=0)
        counts = is_observed[can_align].sum(axis=0)[:, None]
        previous_mean, mean = mean, normalize_shapes(total / np.where(counts, counts, np.nan))
        # Without this, the mean can keep rotating slowly.
        mean = normalize_shapes(superimpose_shapes(mean, previous_mean))
        if np.linalg.norm(mean - previous_mean) < CONVERGENCE_TOLERANCE:
            break
    if np.isnan(mean).any():
        raise ClmError("The images have too few landmarks in common to impute the missing ones.")
    return mean
