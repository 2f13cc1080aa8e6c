"""Choose patch sizes by cross-validation (the CLM paper's future work)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_clm.analysis.accuracy import nanmean_last_axis
from napari_clm.analysis.evaluation import TrainingConfig, cross_validate
from napari_clm.analysis.ground_truth import get_ground_truth
from napari_clm.analysis.results import Evaluation
from napari_clm.core.example import Dataset
from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.core.progress import Progress, ignore_progress, scale_progress
from napari_clm.core.scheme import Scheme
from napari_clm.methods.model import Model
from napari_clm.methods.settings import MAX_PATCH_SIZE, MIN_PATCH_SIZE, PatchSize, Settings
from napari_clm.methods.training_set import TrainingSampleCache

DEFAULT_SIZES = (0.35, 0.5, 0.7, 1.0, 1.4, 2.0, 2.8)  # Half an octave apart.
DEFAULT_ASPECT_RATIOS = (0.25, 0.5, 2.0, 4.0)  # Width over height, tried at the best size.
FOLD_COUNT = 3
MAX_IMAGES = 60  # Enough to rank sizes, and bounds the time on a large project.
MIN_GAIN_STANDARD_ERRORS = 2.0  # The gain that a landmark needs to get an individual size.
OUTLIER_FACTOR = 4.0  # Times the median error. A failed detection says nothing about a patch.


@dataclass(frozen=True, eq=False)
class PatchSizeSuggestion:
    """Settings with the best sizes found, and the held-out errors that chose them.

    Attributes
    ----------
    errors : (sizes,) array
        The mean error with every patch at each of `sizes`.
    landmark_errors : (sizes, n) array
        The same for each landmark of the data's scheme.
    aspect_ratios : tuple of float
        Ascending, and including 1: the ratios of width to height tried at the best of `sizes`.
    aspect_errors, aspect_landmark_errors : array
        As `errors` and `landmark_errors`, for `aspect_ratios`.
    error_before, error_after
        The mean error with the given settings and the suggested ones. Having been used to
        choose, `error_after` is slightly optimistic.
    scored_point_count, model_point_count
        The number of points in these errors, and of labels excluded as a model's.
    """

    settings: Settings
    sizes: tuple[float, ...]
    errors: FloatArray
    landmark_errors: FloatArray
    aspect_ratios: tuple[float, ...]
    aspect_errors: FloatArray
    aspect_landmark_errors: FloatArray
    error_before: float
    error_after: float
    unit: str
    scored_point_count: int
    model_point_count: int


def suggest_sizes(
    data: Dataset,
    method: type[Model],
    settings: Settings,
    *,
    linked: bool = False,
    sizes: Sequence[float] = DEFAULT_SIZES,
    aspect_ratios: Sequence[float] = DEFAULT_ASPECT_RATIOS,
    progress: Progress = ignore_progress,
    cache: TrainingSampleCache | None = None,
) -> PatchSizeSuggestion:
    """Select patch sizes by cross-validation.

    Each of `sizes` is tried on all patches and, for 2-D images, each of `aspect_ratios` (width over
    height) at the best size. Then each landmark for which one of these is significantly better gets
    that one. The result has the lowest held-out error of `settings`, the uniform candidates and the
    per-landmark sizes. With `linked`, both landmarks of a left/right pair get one size.
    """
    data = _sample_images(data)
    cache = {} if cache is None else cache

    ratios = sorted({1.0, *(aspect_ratios if data.scheme.ndim == 2 else ())})
    run_count = len(sizes) + len(ratios) + 1
    candidates: list[Settings] = []
    evaluations: list[Evaluation] = []

    def evaluate_settings(batch: list[Settings]) -> list[Evaluation]:
        """Cross-validate the settings of `batch` that have no evaluation yet."""
        start = len(candidates)
        candidates.extend(candidate for candidate in batch if candidate not in candidates)
        if configs := [TrainingConfig(method, candidate) for candidate in candidates[start:]]:
            batch_progress = scale_progress(
                progress, start / run_count, len(candidates) / run_count
            )
            evaluations.extend(
                cross_validate(
                    data, configs, folds=FOLD_COUNT, progress=batch_progress, cache=cache
                )
            )
        return [evaluations[candidates.index(candidate)] for candidate in batch]

    def compute_uniform_errors(patch_sizes: Sequence[PatchSize]) -> FloatArray:
        batch = [settings.replace(patch_size=size, patch_sizes={}) for size in patch_sizes]
        return np.array([evaluation.errors() for evaluation in evaluate_settings(batch)])

    [initial] = evaluate_settings([settings])
    size_errors = compute_uniform_errors(sizes)
    best_size = sizes[int(_compute_mean_errors(size_errors).argmin())]
    rectangles = [_make_rectangle(best_size, ratio) for ratio in ratios]
    aspect_errors = compute_uniform_errors(rectangles)

    options, errors = [*sizes, *rectangles], np.concatenate([size_errors, aspect_errors])
    best_index = int(_compute_mean_errors(errors).argmin())
    landmark_sizes = {
        data.scheme.landmarks[landmark_index]: options[option_index]
        for landmark_indices in _group_linked_landmarks(data.scheme, settings, linked)
        if (option_index := _select_size_index(errors, landmark_indices, best_index)) != best_index
        for landmark_index in landmark_indices
    }
    evaluate_settings(
        [settings.replace(patch_size=options[best_index], patch_sizes=landmark_sizes)]
    )
    means = [evaluation.overall().mean for evaluation in evaluations]
    return PatchSizeSuggestion(
        settings=candidates[int(np.argmin(means))],
        sizes=tuple(sizes),
        errors=_compute_mean_errors(size_errors),
        landmark_errors=nanmean_last_axis(size_errors.mT),
        aspect_ratios=tuple(ratios),
        aspect_errors=_compute_mean_errors(aspect_errors),
        aspect_landmark_errors=nanmean_last_axis(aspect_errors.mT),
        error_before=means[0],
        error_after=min(means),
        unit=initial.unit,
        scored_point_count=initial.scored_point_count,
        model_point_count=initial.model_point_count,
    )


def _compute_mean_errors(errors: FloatArray) -> FloatArray:
    """Return the (candidates,) means of (candidates, images, n) `errors`, ignoring NaN."""
    return nanmean_last_axis(errors.reshape(len(errors), -1))


def _make_rectangle(size: float, aspect_ratio: float) -> PatchSize:
    """Return the valid (width, height) with `aspect_ratio` whose area is nearest to `size`'s."""
    if aspect_ratio == 1:
        return size
    stretches = np.array([aspect_ratio, 1 / aspect_ratio]) ** 0.5
    size = np.clip(size, MIN_PATCH_SIZE / stretches.min(), MAX_PATCH_SIZE / stretches.max())
    width, height = (size * stretches).round(2).tolist()
    return width, height


def _sample_images(data: Dataset) -> Dataset:
    """Select up to `MAX_IMAGES` evenly spaced images, first from those with ground truth."""
    has_ground_truth = np.array(
        [np.isfinite(get_ground_truth(example.landmarks)).any() for example in data.examples]
    )
    selected: list[int] = []
    for indices in (
        np.flatnonzero(has_ground_truth),
        np.flatnonzero(np.logical_not(has_ground_truth)),
    ):
        count = min(len(indices), MAX_IMAGES - len(selected))
        selected += indices[np.linspace(0, len(indices) - 1, count).astype(int)].tolist()
    return replace(data, examples=tuple(data.examples[index] for index in sorted(selected)))


def _group_linked_landmarks(scheme: Scheme, settings: Settings, linked: bool) -> list[IntArray]:
    """Return the indices of the searched landmarks, in groups that share a patch size."""
    searched_indices = set(settings.get_searched_indices(scheme).tolist())
    pairs = [scheme.get_indices(pair) for pair in scheme.pairs] if linked else []
    unpaired_indices = searched_indices.difference(*pairs)
    return [
        landmark_indices
        for landmark_indices in pairs
        if searched_indices.intersection(landmark_indices)
    ] + [np.array([landmark_index]) for landmark_index in sorted(unpaired_indices)]


def _select_size_index(errors: FloatArray, landmark_indices: IntArray, default_index: int) -> int:
    """Return the index of the best size for `landmark_indices`, from (sizes, images, n) `errors`.

    Returns `default_index` unless another size is significantly better.
    """
    clipped_errors = nanmean_last_axis(
        np.minimum(
            errors[..., landmark_indices], OUTLIER_FACTOR * np.nanmedian(errors[default_index])
        )
    )
    clipped_errors = clipped_errors[:, np.isfinite(clipped_errors).all(axis=0)]
    image_count = clipped_errors.shape[1]
    if image_count < 2:
        return default_index
    gains = clipped_errors[default_index] - clipped_errors
    gain_lower_bounds = gains.mean(axis=1) - MIN_GAIN_STANDARD_ERRORS * gains.std(
        axis=1, ddof=1
    ) / np.sqrt(image_count)
    return int(gain_lower_bounds.argmax()) if gain_lower_bounds.max() > 0 else default_index
