"""Competing hypotheses for anatomy that repeats, where a fit can be off by one repetition.

Such failures make one direction dominate the held-out errors. The search is repeated from the fit
displaced each way along it, and the hypotheses are compared by their evidence at all levels.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.special import softmax

from napari_clm.core.frozen_model import FloatArray
from napari_clm.methods.mr_clm.frame_prior import FramePrior
from napari_clm.methods.mr_clm.level import Level, LevelResult, search_coarse_to_fine
from napari_clm.methods.mr_clm.search_result import SearchResult
from napari_clm.methods.pose import Pose
from napari_clm.methods.pyramid import Pyramid
from napari_clm.methods.shape import ShapeModel

MIN_CASE_COUNT = 4
SHIFT_QUANTILE = 0.85  # Of the held-out errors along the shift: the size of a typical failure.
MIN_SHIFTS = {2: 0.025, 3: 0.05}  # By ndim: the landmarks' RMS, as a fraction of the diagonal.
MIN_SHIFT_PIXELS = 6.5  # At a level where the shift is shorter, the hypotheses would merge.
# Against the evidence: the weights of the squared distances from the shape and frame priors.
SHAPE_WEIGHT, FRAME_WEIGHT = 0.4, 60.0
# The frame prior fades out around this distance, where the image is framed unlike the training set.
MAX_FRAME_DISTANCE = 2.5
SHAPE_NOISE_VARIANCE = 1e-5  # Of each coordinate about the shape prior.
TEMPERATURE = 15.0  # Converts scores to probabilities; the experts are far from independent.


def estimate_shift(residuals: FloatArray) -> FloatArray | None:
    """Return the dominant displacement of held-out fits, or None if it is under `MIN_SHIFTS`.

    Parameters
    ----------
    residuals : (fits, n, ndim) ndarray
        In the shape model's frame; NaN where unlabeled.

    Returns
    -------
    (n, ndim) ndarray or None
        In the shape model's frame. Its sign is arbitrary.
    """
    if len(residuals) < MIN_CASE_COUNT:
        return None
    flat = np.nan_to_num(residuals).reshape(len(residuals), -1)
    norms = np.linalg.norm(flat, axis=1, keepdims=True)
    # Limit the norms, so that a fit that lost the object does not determine the direction.
    max_norm = np.quantile(norms, SHIFT_QUANTILE, method="lower")
    flat = flat * np.minimum(1, max_norm / np.maximum(norms, 1e-12))
    direction = np.linalg.svd(flat, full_matrices=False)[2][0]
    shift = np.quantile(abs(flat @ direction), SHIFT_QUANTILE) * direction.reshape(
        residuals[0].shape
    )
    return shift if compute_rms_length(shift) >= MIN_SHIFTS[shift.shape[1]] else None


def compute_rms_length(vectors: FloatArray) -> float:
    """Return the root mean square length of (n, ndim) `vectors`."""
    return float(np.sqrt((vectors**2).sum(axis=1).mean()))


def search_shifts(
    result: SearchResult,
    shift: FloatArray,
    shape: ShapeModel,
    levels: Sequence[Level],
    frame_prior: FramePrior,
    pyramid: Pyramid,
) -> SearchResult:
    """Return the most probable of `result` and the fits from `result` displaced by ±`shift`.

    Parameters
    ----------
    result : SearchResult
        Of a search of all `levels`.
    shift : (n, ndim) ndarray
        From `estimate_shift`.
    shape, levels, frame_prior, pyramid
        The model's components, and the image.

    Returns
    -------
    SearchResult
        With `hypothesis_offsets` set.
    """
    min_diagonal = MIN_SHIFT_PIXELS / compute_rms_length(shift)
    first_level = sum(level.diagonal < min_diagonal for level in levels[:-1])
    points = result.level_results[-1].points
    displacement = shift @ shape.estimate_pose(points).matrix.T
    hypotheses = [result.level_results[1:]] + [
        _search_from_level(levels, first_level, pyramid, start)
        for start in (points + displacement, points - displacement)
    ]
    positions = np.array([hypothesis[-1].points for hypothesis in hypotheses])
    frame_distances = np.array([frame_prior.compute_distance(p, pyramid.extent) for p in positions])
    frame_weight = FRAME_WEIGHT * np.exp(-((frame_distances.min() / MAX_FRAME_DISTANCE) ** 4))
    scores = (
        np.array([_compute_evidence(levels, hypothesis) for hypothesis in hypotheses])
        - SHAPE_WEIGHT * shape.compute_distances(positions, SHAPE_NOISE_VARIANCE)
        - frame_weight * frame_distances
    )
    best = int(scores.argmax())
    offsets = np.sqrt(softmax(scores / TEMPERATURE))[:, None, None] * (positions - positions[best])
    return result._replace(
        level_results=[result.level_results[0], *hypotheses[best]], hypothesis_offsets=offsets
    )


def _search_from_level(
    levels: Sequence[Level], first_level: int, pyramid: Pyramid, start: FloatArray
) -> list[LevelResult]:
    """Return one result for each level. Those before `first_level` score its points unchanged."""
    steps = search_coarse_to_fine(levels, pyramid, start, np.full_like(start, np.nan), first_level)
    fine_results = list(islice(steps, 1, None))
    first, coarse_results = fine_results[0], []
    for index, level in enumerate(levels[:first_level]):
        pose = Pose.from_estimate(level.mean, first.points)
        maps = level.compute_responses(pyramid, first.points, pose)
        match_score, point_match_scores = level.compute_match_scores(maps, first.points)
        coarse_results.append(
            replace(
                first,
                level=index,
                pose=pose,
                responses=maps,
                maps=maps,
                match_score=match_score,
                point_match_scores=point_match_scores,
            )
        )
    return coarse_results + fine_results


def _compute_evidence(levels: Sequence[Level], level_results: list[LevelResult]) -> float:
    """Return the weighted sum of all levels' responses at the finest level's points."""
    points = level_results[-1].points
    return sum(
        float(level.expert_weights @ level.sample_responses(result.responses, points))
        for level, result in zip(levels, level_results, strict=True)
    )
