"""Partitioning the training images among a cascade's stages (Zhang et al., section 2.3)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.methods.published.settings import CascadeSettings

MAX_REMAINDER_FRACTION = 0.025  # The paper stops forming subsets when this fraction remains.
# The default minimum subset size. The paper's smallest subset has 24 of 153 images.
MIN_SUBSET_FRACTION, MIN_SUBSET_SIZE = 0.15, 10

SubsetEvaluator = Callable[[IntArray], FloatArray]
"""Trains a fitter on the images at these indices, and returns its mean error on each."""


class SubsetErrors(NamedTuple):
    """The images that a fitter was trained on, and its mean error on each, in pixels."""

    image_indices: IntArray
    errors: FloatArray


def find_subsets(
    image_count: int, compute_errors: SubsetEvaluator, settings: CascadeSettings
) -> tuple[list[list[SubsetErrors]], float]:
    """Form subsets by repeatedly pruning the images with above-average error.

    Returns
    -------
    stages : list of list of SubsetErrors
        Each stage's pruning iterations, of which the last is its subset. They are ordered by
        descending size, followed by the stage of the remaining images.
    error_threshold : float
        C_th, in pixels.
    """
    remainder = _evaluate_subset(np.arange(image_count), compute_errors)
    error_threshold = settings.error_threshold
    if error_threshold is None:
        error_threshold = float(min(np.median(remainder.errors), remainder.errors.mean()))
    min_subset_size = settings.least_subset or max(
        round(MIN_SUBSET_FRACTION * image_count), MIN_SUBSET_SIZE
    )
    stages: list[list[SubsetErrors]] = []
    while (
        len(stages) < settings.max_stages - 1
        and len(remainder.image_indices) > MAX_REMAINDER_FRACTION * image_count
    ):
        iterations = _prune_subset(remainder, compute_errors, error_threshold, min_subset_size)
        dropped = np.setdiff1d(remainder.image_indices, iterations[-1].image_indices)
        if len(dropped) < min_subset_size:
            break
        stages.append(iterations)
        remainder = _evaluate_subset(dropped, compute_errors)
    return [
        *sorted(stages, key=lambda iterations: -len(iterations[-1].image_indices)),
        [remainder],
    ], error_threshold


def evaluate_fixed_subsets(
    digests: Sequence[str], compute_errors: SubsetEvaluator, subsets: Sequence[Sequence[str]]
) -> list[list[SubsetErrors]]:
    """Return a stage for each of `subsets` in order, then one for the remaining images.

    Digests that are not in `digests` are ignored, since those images may be held out.
    """
    subset_indices = [np.flatnonzero(np.isin(digests, subset)) for subset in subsets]
    if not any(map(len, subset_indices)):
        raise ClmError("The cascade's fixed subsets name none of the training images.")
    remainder = np.setdiff1d(np.arange(len(digests)), np.concatenate(subset_indices))
    return [
        [_evaluate_subset(image_indices, compute_errors)]
        for image_indices in (*subset_indices, remainder)
        if len(image_indices)
    ]


def compute_acceptance_thresholds(distances: FloatArray, errors: FloatArray) -> list[float]:
    """Return the threshold that minimizes the total error, for each stage but the last.

    A stage should accept the images on which it beats the later stages, so the thresholds are
    chosen in reverse order.

    Parameters
    ----------
    distances, errors : (stages, images) ndarray
        Each stage's distance (Eq. 2) and mean error on each held-out image.
    """
    thresholds: list[float] = []
    fallback_errors = errors[-1]
    for distance, error in zip(distances[-2::-1], errors[-2::-1], strict=True):
        order = np.argsort(distance)
        accepted_count = int(np.cumsum([0, *(error - fallback_errors)[order]]).argmin())
        bounds = [0.9 * distance.min(), *distance[order], 1.1 * distance.max()]
        thresholds.insert(0, float(np.mean(bounds[accepted_count : accepted_count + 2])))
        fallback_errors = np.where(distance <= thresholds[0], error, fallback_errors)
    return thresholds


def _evaluate_subset(image_indices: IntArray, compute_errors: SubsetEvaluator) -> SubsetErrors:
    return SubsetErrors(image_indices, compute_errors(image_indices))


def _prune_subset(
    initial: SubsetErrors,
    compute_errors: SubsetEvaluator,
    error_threshold: float,
    min_subset_size: int,
) -> list[SubsetErrors]:
    """Steps 2 to 4: drop images above the mean error, until that is below `error_threshold`."""
    iterations = [initial]
    while True:
        image_indices, errors = iterations[-1]
        keep_count = max(int((errors <= errors.mean()).sum()), min_subset_size)
        if (
            errors.mean() < error_threshold
            or keep_count >= len(image_indices)
            or errors.min() == errors.max()
        ):
            return iterations
        iterations.append(
            _evaluate_subset(
                np.sort(image_indices[np.argsort(errors)[:keep_count]]), compute_errors
            )
        )
