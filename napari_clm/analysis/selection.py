"""Choosing the images to annotate next, by kernel herding (Chen, Welling and Smola 2010).

Each step selects the image that brings the mean descriptor of the labeled and selected images
closest to that of the collection. A descriptor holds an image's local appearance and shape at
corresponding points: descriptors of whole images do not predict how good a training set is.
"""

from collections.abc import Callable, Sequence

import numpy as np

from napari_clm.analysis.selection_features import (
    ImageFeatures,
    extract_image_features,
    train_grid_model,
)
from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.example import ImageSource
from napari_clm.core.frozen_model import BoolArray, FloatArray, IntArray
from napari_clm.core.parallel import map_parallel
from napari_clm.core.progress import Progress, ignore_progress, scale_progress
from napari_clm.methods.model import Model

MAX_REFERENCE_IMAGES = 1000  # An evenly spaced sample of this size bounds the density's cost.
MAX_HERDING_STEPS = 500  # Later selections no longer affect each other.
SHAPE_WEIGHT = 0.3  # The variance of shape in a descriptor, relative to that of appearance.
# An image's density is its correlation with its k-th nearest neighbor, for k this fraction of the
# collection. An outlier's is below a multiple of the median, so a cluster larger than k has none.
NEIGHBOR_FRACTION, MIN_NEIGHBOR_RANK = 0.12, 2
OUTLIER_DENSITY_RATIO = 0.6
# Uncertainties and descriptor norms are capped at this multiple of their median, so that failed
# fits do not dominate.
MAX_MEDIAN_RATIO = 3.0
TRAINING_PROGRESS_FRACTION, READING_PROGRESS_FRACTION = 0.1, 0.95


def select_sources(
    sources: Sequence[ImageSource],
    count: int,
    *,
    model: Model | None = None,
    labeled_sources: Sequence[ImageSource] = (),
    progress: Progress = ignore_progress,
    on_failure: Callable[[ClmError], None] = lambda error: None,
) -> list[ImageSource]:
    """Select the images to annotate next. The same inputs give the same result.

    Parameters
    ----------
    sources : sequence of ImageSource
        The candidates. Only their descriptors are kept in memory, about 25 kB for each.
    count : int
        The maximum number to select. A smaller count gives a prefix of a larger one's result.
    model : Model, optional
        Gives the corresponding points, and images count more where it is uncertain. Its training
        images count as labeled. By default, a grid of points is learned from a typical image.
    labeled_sources : sequence of ImageSource
        Images that are already annotated. Candidates that resemble them are less useful.
    progress : callable
        Receives the completed fraction and a message, and may raise `CancelledError`.
    on_failure : callable
        Receives the error of each image that cannot be read or searched, which is skipped.

    Returns
    -------
    list of ImageSource
        The most useful first, and outliers last. Blank images, and copies of a labeled or an
        earlier image, are never included.
    """
    if count < 1:
        raise ClmError(f"count must be at least 1, got {count}.")
    all_sources = [*labeled_sources, *sources]
    aligning_model = model or train_grid_model(
        all_sources, scale_progress(progress, 0, TRAINING_PROGRESS_FRACTION)
    )
    results = map_parallel(
        lambda source: extract_image_features(source, aligning_model),
        all_sources,
        scale_progress(progress, TRAINING_PROGRESS_FRACTION, READING_PROGRESS_FRACTION),
        "Comparing images",
    )
    labeled_digests = set(model.training_images if model else ())
    unique: dict[str, tuple[ImageSource, ImageFeatures]] = {}
    for index, (source, result) in enumerate(zip(all_sources, results, strict=True)):
        if isinstance(result, FileError):
            on_failure(result)
        elif result is not None:
            unique.setdefault(result.digest, (source, result))
            if index < len(labeled_sources):
                labeled_digests.add(result.digest)
    if unique.keys() <= labeled_digests:
        return []
    unique_sources, features = zip(*unique.values(), strict=True)
    is_labeled = np.array([digest in labeled_digests for digest in unique])
    ranking_progress = scale_progress(progress, READING_PROGRESS_FRACTION, 1)
    indices = _rank_images(features, is_labeled, count, model is not None, ranking_progress)
    return [unique_sources[index] for index in indices]


def _rank_images(
    features: Sequence[ImageFeatures],
    is_labeled: BoolArray,
    count: int,
    has_model: bool,
    progress: Progress,
) -> list[int]:
    """Return the indices of up to `count` unlabeled images, in order of selection."""
    is_found = np.array([image.is_object_found for image in features]) & has_model
    # The fitted images represent the collection, so that even a foreign majority is recognized.
    references = _sample_indices(is_found if is_found.any() else ~is_found, MAX_REFERENCE_IMAGES)
    densities = _compute_densities([image.image_descriptor for image in features], references)
    is_outlier = ~is_found & (densities < OUTLIER_DENSITY_RATIO * np.median(densities[references]))
    weights = np.array([image.relative_uncertainty if has_model else 1.0 for image in features])
    weights = np.minimum(weights, MAX_MEDIAN_RATIO * np.median(weights)) * ~is_outlier
    descriptors = np.hstack(
        [
            _standardize_descriptors([image.appearance for image in features], weights),
            _standardize_descriptors([image.shape for image in features], weights)
            * SHAPE_WEIGHT**0.5,
        ]
    )
    # The increase in the squared norm of the chosen descriptors' sum, which is ideally zero.
    costs = np.vecdot(descriptors, descriptors)
    costs += 2 * descriptors @ descriptors[is_labeled].sum(axis=0)
    costs[is_labeled | is_outlier] = np.inf
    candidate_count = int(np.isfinite(costs).sum())
    selected: list[int] = []
    for step in range(step_count := min(count, candidate_count, MAX_HERDING_STEPS)):
        progress(step / step_count, "Choosing images")
        selected.append(int(costs.argmin()))
        costs += 2 * (descriptors @ descriptors[selected[-1]])
        costs[selected[-1]] = np.inf
    selected += np.argsort(costs, kind="stable")[: candidate_count - step_count].tolist()
    return [*selected, *np.flatnonzero(is_outlier & ~is_labeled).tolist()][:count]


def _standardize_descriptors(descriptors: Sequence[FloatArray], weights: FloatArray) -> FloatArray:
    """Subtract the weighted mean, and scale to a median norm of 1 with capped outliers."""
    matrix = np.array(descriptors, np.float32)
    matrix -= (weights / weights.sum()).astype(np.float32) @ matrix
    norms = np.linalg.norm(matrix, axis=1)
    median = max(np.median(norms[weights > 0]), np.finfo(np.float32).eps)
    matrix /= np.maximum(median, norms / MAX_MEDIAN_RATIO)[:, None]
    return matrix


def _sample_indices(mask: BoolArray, max_count: int) -> IntArray:
    """Return up to `max_count` evenly spaced indices at which `mask` is true."""
    indices = np.flatnonzero(mask)
    return indices[:: max(-(-len(indices) // max_count), 1)]


def _compute_densities(descriptors: Sequence[FloatArray], references: IntArray) -> FloatArray:
    """Return each descriptor's correlation with its k-th nearest other one among `references`."""
    matrix = np.array(descriptors, np.float32)
    correlations = matrix @ matrix[references].T
    correlations[references, np.arange(len(references))] = 0
    correlations.sort(axis=1)
    rank = max(round(NEIGHBOR_FRACTION * len(references)), MIN_NEIGHBOR_RANK)
    return np.maximum(correlations[:, -max(min(rank, len(references) - 1), 1)], 0)
