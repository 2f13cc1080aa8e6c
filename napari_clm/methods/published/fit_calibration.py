"""The error model and the review threshold, calibrated on searches of labeled images."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from napari_clm.core.frozen_model import FloatArray, FrozenModel
from napari_clm.core.parallel import map_parallel
from napari_clm.methods.fit import Fit
from napari_clm.methods.pose import as_points
from napari_clm.methods.published.fitter import Fitter, ValidationCase
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.splits import Fold
from napari_clm.methods.training_set import TrainingSet
from napari_clm.methods.uncertainty import (
    MIN_ERROR,
    ErrorModel,
    compute_residuals,
    find_inlier_fits,
)

MIN_IMAGES_FOR_HOLDOUT = 5
FOLD_COUNT = 4
TARGET_CASE_COUNT, MAX_CASES_PER_FOLD = 20, 40
START_ERROR = 0.03  # A fraction of the diagonal: a typical detection error.
NEGATIVE_START_OFFSET = 0.6  # A fraction of the diagonal, from which a search does not converge.
NEGATIVE_CASE_COUNT = 16
DEFAULT_ERROR = 0.03  # A fraction of the diagonal: the minimum without held-out images.
INLIER_MAD_COUNT = 4.5  # Median absolute deviations; about three standard deviations.
DEFAULT_THRESHOLD_FRACTION = (
    0.15  # From the negative score to the training score, without held-out images.
)


class FitCalibration(FrozenModel):
    """The errors of inlier fits, and the score below which a fit is flagged for review."""

    error_model: ErrorModel
    review_threshold: float

    @classmethod
    def from_cases(
        cls,
        shape: ShapeModel,
        cases: Sequence[ValidationCase],
        fits: Sequence[Fit],
        search: Callable[[ValidationCase], Fit],
    ) -> Self:
        """Calibrate on the `fits` of `cases`, and on what `search` returns from off the object."""
        pairs = zip(fits, cases, strict=True)
        residuals = np.array(
            [compute_residuals(shape, fit.points, case.sample.points) for fit, case in pairs]
        )
        is_inlier, is_held_out = (
            find_inlier_fits(residuals),
            all(case.is_held_out for case in cases),
        )
        positive_scores = np.array([fit.score for fit in fits])[is_inlier]
        negative_score = np.median(
            [fit.score for fit in map_parallel(search, _make_negative_cases(shape, cases))]
        )
        return cls(
            error_model=ErrorModel.from_residuals(
                residuals[is_inlier], MIN_ERROR if is_held_out else DEFAULT_ERROR
            ),
            review_threshold=_compute_review_threshold(
                positive_scores, negative_score, is_held_out
            ),
        )


def make_validation_cases(
    training_set: TrainingSet,
    train_fitter: Callable[[TrainingSet], Fitter],
    full_fitter: Fitter,
    seed: int,
) -> list[ValidationCase]:
    """Pair images with fitters trained without them; with too few images, with `full_fitter`."""
    rng = np.random.default_rng(seed)

    def make_case(fitter: Fitter, index: int) -> ValidationCase:
        ground_truth = training_set.imputed_points[index]
        start = _make_displaced_start(
            training_set.shape, ground_truth, START_ERROR * np.exp(2j * np.pi * rng.random())
        )
        return ValidationCase(
            fitter, training_set.samples[index], ground_truth, start, fitter is not full_fitter
        )

    cases: list[ValidationCase] = []
    for fold in make_validation_folds(training_set, seed):
        if len(cases) < TARGET_CASE_COUNT:
            fitter = train_fitter(training_set.select_samples(fold.train))
            cases += [make_case(fitter, i) for i in rng.permutation(fold.test)[:MAX_CASES_PER_FOLD]]
    return cases or [make_case(full_fitter, index) for index in range(len(training_set))]


def make_validation_folds(training_set: TrainingSet, seed: int) -> list[Fold]:
    """Return the folds, or an empty list for fewer than `MIN_IMAGES_FOR_HOLDOUT` images."""
    return (
        training_set.make_folds(FOLD_COUNT, seed)
        if len(training_set) >= MIN_IMAGES_FOR_HOLDOUT
        else []
    )


def _make_displaced_start(
    shape: ShapeModel, ground_truth: FloatArray, translation: complex
) -> FloatArray:
    return shape.estimate_pose(ground_truth).apply(shape.mean + as_points(np.array(translation)))


def _make_negative_cases(
    shape: ShapeModel, cases: Sequence[ValidationCase]
) -> list[ValidationCase]:
    translations = NEGATIVE_START_OFFSET * np.exp(
        2j * np.pi * np.arange(NEGATIVE_CASE_COUNT) / NEGATIVE_CASE_COUNT
    )
    selected = (cases[i * len(cases) // NEGATIVE_CASE_COUNT] for i in range(NEGATIVE_CASE_COUNT))
    return [
        replace(case, start=_make_displaced_start(shape, case.ground_truth, translation))
        for case, translation in zip(selected, translations, strict=True)
    ]


def _compute_review_threshold(
    positive_scores: FloatArray, negative_score: float, is_held_out: bool
) -> float:
    """Return the midpoint of positive and negative scores, lowered if it would flag inliers."""
    median_score = np.median(positive_scores)
    margin = median_score - negative_score
    if not is_held_out:
        return float(negative_score + DEFAULT_THRESHOLD_FRACTION * margin)
    return float(
        min(
            negative_score + margin / 2,
            median_score - INLIER_MAD_COUNT * np.median(abs(positive_scores - median_score)),
        )
    )
