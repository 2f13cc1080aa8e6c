"""A second fit under a wide shape prior, so that image evidence can overrule the trained prior.

Each point takes the wide fit's position only where that raises the evidence around it. Together
the two priors act as one heavy-tailed prior.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.methods.mr_clm.level import Level, LevelResult
from napari_clm.methods.mr_clm.search_result import SearchResult
from napari_clm.methods.pyramid import Pyramid
from napari_clm.methods.shape import ShapeModel, compute_leading_factor

# Added to the trained prior: Gaussian kernels as (length scale, weight), times the square of a
# standard deviation. Lengths are fractions of the diagonal.
GLOBAL_KERNEL, LOCAL_KERNELS, WIDE_STD = (0.3, 0.5), ((0.08, 0.35), (0.04, 0.15)), 0.09
MAX_WIDE_MODES = 64
MAX_FIRST_LEVEL_ITERATIONS = 3
SCREENING_LEVEL_COUNT = 3  # Finer levels are searched only if these show a gain.
# The log-likelihood gain per level is averaged over a neighborhood, and the wide fit's weight rises
# from 0 to 1 as it exceeds a threshold by `GAIN_RAMP_WIDTH`. These are (length scale, threshold):
# a single point needs a higher gain than a whole part, because it finds a distractor more easily.
GAIN_THRESHOLDS = ((0.4, 0.75), (0.05, 6.0))
GAIN_RAMP_WIDTH = 0.25


def widen_levels(
    levels: Sequence[Level], shape: ShapeModel, projections: FloatArray
) -> list[Level]:
    """Return `levels` with the wide prior of `shape` in place of its trained prior.

    The local kernels act within the (n, ndim, ndim) `projections` of the outline normals:
    the image gives no evidence along an outline, where a point would drift.
    """
    length_scale, weight = GLOBAL_KERNEL
    global_covariance = np.kron(weight * shape.compute_kernel(length_scale), np.eye(shape.ndim))
    local_kernel = sum(weight * shape.compute_kernel(length) for length, weight in LOCAL_KERNELS)
    stacked = projections.reshape(-1, shape.ndim)
    local_covariance = np.kron(local_kernel, np.ones((shape.ndim,) * 2)) * (stacked @ stacked.T)
    covariance = shape.prior_covariance + WIDE_STD**2 * (global_covariance + local_covariance)
    factor = compute_leading_factor(covariance, MAX_WIDE_MODES)
    return [level.replace_prior(covariance, factor) for level in levels]


def search_wide_prior(
    result: SearchResult,
    shape: ShapeModel,
    wide_levels: Sequence[Level],
    pyramid: Pyramid,
    fixed_points: FloatArray,
) -> SearchResult:
    """Fit again under the wide prior, and blend the two fits point by point.

    Parameters
    ----------
    result : SearchResult
        Under the trained prior. Its score is kept.
    shape : ShapeModel
    wide_levels : sequence of Level
        From `widen_levels`.
    pyramid : Pyramid
    fixed_points : (n, ndim) ndarray
        Known points, NaN elsewhere.

    Returns
    -------
    SearchResult
        With `disagreement` set.
    """
    first, *narrow = result.level_results
    steps = _iter_wide_results(narrow, wide_levels, pyramid, fixed_points)
    wide = list(islice(steps, SCREENING_LEVEL_COUNT))
    if _compute_wide_weights(narrow, wide, shape, wide_levels).any():
        wide.extend(steps)
    result = result._replace(disagreement=wide[-1].points - narrow[len(wide) - 1].points)
    if len(wide) < len(narrow):
        return result
    weights = _compute_wide_weights(narrow, wide, shape, wide_levels)
    blended = [_blend_results(*pair, weights) for pair in zip(narrow, wide, strict=True)]
    return result._replace(level_results=[first, *blended])


def _iter_wide_results(
    narrow: list[LevelResult], levels: Sequence[Level], pyramid: Pyramid, fixed_points: FloatArray
) -> Iterator[LevelResult]:
    """Search the levels of `narrow` again, reusing its maps for the points that stay near."""
    points, coarser = narrow[0].points, None
    for result in narrow:
        level = levels[result.level]
        for iteration in range(MAX_FIRST_LEVEL_ITERATIONS if coarser is None else 1):
            responses = level.recenter_responses(pyramid, result.responses, points)
            if iteration and responses is result.responses:
                break
            result = level.fit_responses(
                result.level, responses, coarser, points, result.pose, fixed_points
            )
            points = result.points
        coarser = result.maps
        yield result


def _compute_wide_weights(
    narrow: list[LevelResult], wide: list[LevelResult], shape: ShapeModel, levels: Sequence[Level]
) -> FloatArray:
    """Return each point's (n,) weight for the wide fit, from the levels that both fits searched."""
    gains, counts = np.zeros((2, len(shape.mean)))
    for narrow_result, wide_result in zip(narrow, wide, strict=False):
        level = levels[wide_result.level]
        score_gains = wide_result.point_match_scores - narrow_result.point_match_scores
        gains[level.landmark_indices] += score_gains * level.response_margins
        counts[level.landmark_indices] += 1
    excess_gains = []
    for length_scale, threshold in GAIN_THRESHOLDS:
        kernel = shape.compute_kernel(length_scale)
        excess_gains.append(kernel @ gains / np.maximum(kernel @ counts, 1e-300) - threshold)
    return np.clip(np.max(excess_gains, axis=0) / GAIN_RAMP_WIDTH, 0, 1)


def _blend_results(narrow: LevelResult, wide: LevelResult, weights: FloatArray) -> LevelResult:
    score_gains = wide.point_match_scores - narrow.point_match_scores
    return replace(
        narrow,
        points=narrow.points + weights[:, None] * (wide.points - narrow.points),
        maps=wide.maps,
        point_match_scores=narrow.point_match_scores
        + weights[narrow.maps.landmark_indices] * score_gains,
    )
