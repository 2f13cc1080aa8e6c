"""Test whether models of a study's own labels beat an imported model on held-out images."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_clm.core.example import Dataset
from napari_clm.core.frozen_model import BoolArray, FloatArray
from napari_clm.core.landmarks import reorder_rows
from napari_clm.core.parallel import map_parallel
from napari_clm.core.progress import Progress, ignore_progress, scale_progress
from napari_clm.core.voxel_budget import reserve_voxels
from napari_clm.methods.registry import DEFAULT_METHOD, get_method
from napari_clm.methods.training_set import TrainingSampleCache

if TYPE_CHECKING:
    from napari_clm.analysis.results import ImageResult
    from napari_clm.methods.model import Model

MIN_COMPARED_IMAGES = 3
SIGNIFICANCE_LEVEL = 0.05
TOLERANCE_PERCENTILE = 10  # Of the corrections' lengths: an error that the rater lets pass.
MIN_ERROR = 1e-3  # Bounds the logarithm.
CROSS_VALIDATION_FRACTION = 0.8


class ModelComparison(NamedTuple):
    """The result on `image_count` images. `error_ratio` is own over imported, a geometric mean."""

    image_count: int
    error_ratio: float
    is_own_better: bool


def compare_errors(
    own_errors: FloatArray, imported_errors: FloatArray, is_from_model: BoolArray
) -> ModelComparison | None:
    """Compare two models by a one-sided paired t-test of each image's log mean error.

    An accepted proposal is no ground truth: the imported model reproduces it exactly. Scoring only
    the corrections would favor any other model, since they are the imported model's worst points.
    So an accepted point counts with an error of at least the rater's tolerance for both models.

    Parameters
    ----------
    own_errors, imported_errors : (images, n) array
        Distances to the labels, NaN where there is no label or no prediction.
    is_from_model : (images, n) array
        The labels that are accepted proposals.

    Returns
    -------
    ModelComparison or None
        None if fewer than `MIN_COMPARED_IMAGES` images have errors.
    """
    from scipy.special import stdtr

    is_scored = np.isfinite(own_errors) & np.isfinite(imported_errors)
    point_counts = is_scored.sum(axis=1)
    if (image_count := np.count_nonzero(point_counts)) < MIN_COMPARED_IMAGES:
        return None
    corrections = imported_errors[is_scored & ~is_from_model]
    tolerance = np.percentile(corrections, TOLERANCE_PERCENTILE) if len(corrections) else 0
    min_errors = np.maximum(is_from_model * tolerance, MIN_ERROR)
    own_sums, imported_sums = (
        np.maximum(errors, min_errors).sum(axis=1, where=is_scored)[point_counts > 0]
        for errors in (own_errors, imported_errors)
    )
    log_ratios = np.log(own_sums / imported_sums)
    standard_error = max(log_ratios.std(ddof=1) / np.sqrt(image_count), np.finfo(float).eps)
    p_value = stdtr(image_count - 1, log_ratios.mean() / standard_error)
    return ModelComparison(
        int(image_count), float(np.exp(log_ratios.mean())), bool(p_value < SIGNIFICANCE_LEVEL)
    )


def compare_with_own_labels(
    imported: Model,
    dataset: Dataset,
    progress: Progress = ignore_progress,
    cache: TrainingSampleCache | None = None,
) -> ModelComparison | None:
    """Cross-validate the default method on `dataset`, and compare it with `imported`.

    Only the landmarks that both have are scored, on images that `imported` was not trained on.
    Raises `ClmError` if `dataset` cannot be cross-validated.
    """
    from napari_clm.analysis.evaluation import TrainingConfig, cross_validate

    def compute_errors(trial: ImageResult) -> FloatArray:
        source, labels = trial.example.source, trial.example.landmarks.points
        if trial.leaked or source.digest in imported.training_images:
            return np.full((2, len(labels)), np.nan)
        with reserve_voxels(source):
            points = imported.locate(source.load()).points
        points = reorder_rows(points, imported.scheme.landmarks, dataset.scheme.landmarks)
        offsets = (np.array([trial.points, points]) - labels) * trial.calibration.unit_spacing
        return np.asarray(np.linalg.norm(offsets, axis=-1))

    [evaluation] = cross_validate(
        dataset,
        [TrainingConfig(get_method(DEFAULT_METHOD))],
        progress=scale_progress(progress, 0, CROSS_VALIDATION_FRACTION),
        cache=cache,
    )
    trials, search_progress = (
        evaluation.trials,
        scale_progress(progress, CROSS_VALIDATION_FRACTION, 1),
    )
    errors = np.array(map_parallel(compute_errors, trials, search_progress, "Searching"))
    is_from_model = np.array([trial.example.landmarks.from_model for trial in trials])
    return compare_errors(errors[:, 0], errors[:, 1], is_from_model)
