"""From a search's level results to its points, covariance and review flag.

All three are calibrated on searches of held-out training images.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import compress
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from napari_clm.core.frozen_model import ArraySpec, BoolArray, FloatArray, FrozenModel
from napari_clm.methods.mr_clm.level import LevelResult
from napari_clm.methods.mr_clm.search_result import SearchResult
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.uncertainty import (
    ErrorModel,
    compute_residuals,
    extract_point_covariances,
    find_inlier_fits,
)

MIN_TUNING_CASES = 12  # To select the level weights, and to estimate a score quantile.
BLENDED_LEVEL_COUNT = 3
LEVEL_WEIGHT_DECAYS = (0.0, 0.5, 1.0)  # Candidates for a level's weight relative to the next finer.
DEFAULT_LEVEL_WEIGHT_DECAYS = {2: 0.25, 3: 0.15}  # By ndim.
LEVEL_PENALTY = 0.004  # An additional level must lower the error by this fraction.

CHI_SQUARED_90_BY_NDIM = {2: 4.605, 3: 6.251}  # The 90% quantile with ndim degrees of freedom.
TARGET_COVERAGE = 0.935  # Above 90%, because the calibration cases exclude failures.
COVARIANCE_SCALES = np.geomspace(0.05, 50, 512).tolist()  # The grid that is searched.
POSTERIOR_WEIGHT = 0.75  # In the covariance; the rest is the held-out error covariance.
# The variance scales with (median score / score) ** exponent, with that ratio bounded.
SCORE_RATIO_EXPONENT, MAX_SCORE_RATIO = 2.0, 3.0
POINT_LOG_VARIANCE_SLOPE = 0.7  # The increase as a point's match score falls from 1 to 0.
# With a wide fit, a point's standard deviation also grows with the match deficit of its
# neighborhood, with its held-out variance, and with (1 + disagreement / unit) ** exponent.
NEIGHBORHOOD_LENGTH_SCALE, NEIGHBORHOOD_LOG_STD_SLOPE = 0.08, 0.25
HELD_OUT_VARIANCE_EXPONENT = 0.25
DISAGREEMENT_UNIT, DISAGREEMENT_EXPONENT = 0.005, 0.27
DISAGREEMENT_WEIGHT = 0.2  # Of the disagreement's outer product, which is added.
# The errors are calibrated only if a person placed as many points as this many images have.
MIN_MANUAL_IMAGE_COUNT = 5
SMALL_SAMPLE_CORRECTION = 2.0  # Variances fitted to t cases are too small by about 1 + this / t.
DEFAULT_ERROR = 0.03  # A fraction of the diagonal, for a model with no held-out images.
DEFAULT_MEDIAN_SCORES = {2: 0.5, 3: 0.7}  # By ndim.

# The highest score of noise or another object: for one or two training images, and for more.
FEW_IMAGES_BACKGROUND_SCORE, BACKGROUND_SCORE = 0.28, 0.39
# The review threshold is the larger of these multiples of the median and of the background score.
REVIEW_MEDIAN_RATIO, REVIEW_BACKGROUND_RATIO = 0.54, 1.4
MAX_FLAGGED_FRACTION = 0.06  # It is lowered if it would flag more of the held-out inliers.
# With few cases, a fraction of the median replaces that quantile, and the multiple is smaller.
FEW_CASES_MAX_MEDIAN_RATIO, FEW_CASES_BACKGROUND_RATIO = 0.9, 1.25


class FitCalibration(FrozenModel):
    """Parameters that are estimated from held-out searches.

    Attributes
    ----------
    level_count : int
        The number of levels that are searched.
    level_weight_decay : float
        A level's weight, relative to the next finer, in the average of their points.
    posterior_gain : float
        Scales the posterior covariance to the held-out errors.
    covariance_scale : float
        Scales the final covariance to `TARGET_COVERAGE`.
    median_score, review_threshold : float
        The median score of held-out inliers, and the score below which a fit is flagged.
    median_sigmas : (n,) ndarray or None
        Each landmark's median `sigma` in the held-out fits, as a fraction of the diagonal. With
        None, no point is flagged.
    """

    level_count: int = Field(ge=1)
    level_weight_decay: float = Field(ge=0, le=1)
    error_model: ErrorModel
    posterior_gain: float = Field(default=1.0, ge=0)
    covariance_scale: float = Field(default=1.0, gt=0)
    median_score: float = Field(default=DEFAULT_MEDIAN_SCORES[2], gt=0)
    review_threshold: float = FEW_IMAGES_BACKGROUND_SCORE
    median_sigmas: Annotated[FloatArray, ArraySpec("landmarks")] | None = None

    @classmethod
    def create_default(cls, shape: ShapeModel, level_count: int) -> Self:
        """Return the calibration of a model that has no held-out images."""
        error_model = ErrorModel.from_residuals(
            np.zeros((1, *shape.mean.shape)), min_error=DEFAULT_ERROR
        )
        return cls(
            level_count=level_count,
            level_weight_decay=DEFAULT_LEVEL_WEIGHT_DECAYS[shape.ndim],
            error_model=error_model,
            median_score=DEFAULT_MEDIAN_SCORES[shape.ndim],
        )

    @classmethod
    def from_results(
        cls,
        shape: ShapeModel,
        results: Sequence[SearchResult],
        ground_truths: Sequence[FloatArray],
        from_model: BoolArray,
        background_score: float,
        min_failure_error: float,
    ) -> Self:
        """Calibrate on held-out searches.

        Parameters
        ----------
        shape : ShapeModel
        results : sequence of SearchResult
        ground_truths : sequence of (n, ndim) ndarray
            For each result; NaN where unlabeled.
        from_model : (results, n) bool ndarray
            The ground truth points that a model placed. They resemble the predictions, so they
            are excluded from the error estimates.
        background_score : float
            The model's best score on images without an object.
        min_failure_error : float
            A fit with a smaller RMS error, as a fraction of the diagonal, is never an outlier.
        """
        level_residuals = np.stack(
            [
                compute_residuals(
                    shape,
                    np.array([level.points for level in result.level_results[1:]]),
                    ground_truth,
                )
                for result, ground_truth in zip(results, ground_truths, strict=True)
            ],
            axis=1,
        )
        has_enough_cases = len(results) >= MIN_TUNING_CASES
        level_count, level_weight_decay = (
            _select_blend(level_residuals)
            if has_enough_cases
            else (len(level_residuals), DEFAULT_LEVEL_WEIGHT_DECAYS[shape.ndim])
        )
        residuals = _blend_levels(level_residuals[:level_count], level_weight_decay)
        is_inlier = find_inlier_fits(residuals, min_failure_error)
        results = [
            result._replace(level_results=result.level_results[: level_count + 1])
            for result in results
        ]
        scores = [result.score for result in compress(results, is_inlier)]
        median_score = max(float(np.median(scores)), BACKGROUND_SCORE)
        background_ratio = (
            REVIEW_BACKGROUND_RATIO if has_enough_cases else FEW_CASES_BACKGROUND_RATIO
        )
        target_threshold = max(
            REVIEW_MEDIAN_RATIO * median_score, background_ratio * background_score
        )
        max_threshold = (
            np.quantile(scores, MAX_FLAGGED_FRACTION)
            if has_enough_cases
            else FEW_CASES_MAX_MEDIAN_RATIO * median_score
        )
        review_threshold = max(min(target_threshold, max_threshold), BACKGROUND_SCORE)
        calibration = cls.create_default(shape, level_count).replace(
            level_weight_decay=level_weight_decay,
            median_score=median_score,
            review_threshold=review_threshold if len(results) > 2 else FEW_IMAGES_BACKGROUND_SCORE,
        )
        manual_residuals = np.where(from_model[..., None], np.nan, residuals)
        is_manual = ~np.isnan(manual_residuals[..., 0])
        if from_model.any() and is_manual.sum() < MIN_MANUAL_IMAGE_COUNT * len(shape.mean):
            return calibration
        has_manual = is_manual.any(axis=1)
        is_used = np.zeros(len(results), bool)
        is_used[has_manual] = find_inlier_fits(manual_residuals[has_manual], min_failure_error)
        return calibration._calibrate_errors(
            shape, list(compress(results, is_used)), manual_residuals[is_used]
        )

    def compute_points(self, result: SearchResult) -> FloatArray:
        """Return the (n, ndim) weighted average of the finest levels' points."""
        return _blend_levels(
            np.array([level.points for level in result.level_results[1:]]), self.level_weight_decay
        )

    def compute_covariance(
        self, result: SearchResult, shape: ShapeModel, error_covariance: FloatArray
    ) -> FloatArray:
        """Return the (ndim * n, ndim * n) covariance of `result`, in the shape model's frame.

        `error_covariance` is that of `error_model`, which the caller computes once.
        """
        factor = result.level_results[-1].covariance_factor
        score_ratio = self.median_score / max(result.score, self.median_score / MAX_SCORE_RATIO)
        scale = self.covariance_scale * score_ratio**SCORE_RATIO_EXPONENT
        covariance: FloatArray = factor.T @ factor
        covariance *= scale * POSTERIOR_WEIGHT * self.posterior_gain
        covariance += scale * (1 - POSTERIOR_WEIGHT) * error_covariance
        deficits = _compute_match_deficits(result.level_results)
        std_factors = np.exp(POINT_LOG_VARIANCE_SLOPE / 2 * deficits)
        if result.disagreement is None:
            return _scale_points(covariance, std_factors)

        pose = shape.estimate_pose(result.level_results[-1].points)
        to_model_frame = pose.apply_inverse_to_vectors
        disagreement = to_model_frame(result.disagreement)
        kernel = shape.compute_kernel(NEIGHBORHOOD_LENGTH_SCALE)
        variances = self.error_model.variances
        averaging = kernel / kernel.sum(axis=1, keepdims=True)
        squared_lengths = (disagreement**2).sum(axis=1)
        lengths = np.sqrt(np.maximum(squared_lengths, averaging @ squared_lengths))
        std_factors *= (
            np.exp(NEIGHBORHOOD_LOG_STD_SLOPE * averaging @ deficits)
            * (variances / np.median(variances)) ** HELD_OUT_VARIANCE_EXPONENT
            * (1 + lengths / DISAGREEMENT_UNIT) ** DISAGREEMENT_EXPONENT
        )
        covariance = _scale_points(covariance, std_factors)
        # The kernel confines the correlation to the part that moved.
        products = np.outer(DISAGREEMENT_WEIGHT * disagreement, disagreement)
        covariance += products * kernel.repeat(shape.ndim, axis=0).repeat(shape.ndim, axis=1)
        if result.hypothesis_offsets is not None:
            offsets = to_model_frame(result.hypothesis_offsets).reshape(-1, len(covariance))
            covariance += offsets.T @ offsets
        return covariance

    def _calibrate_errors(
        self, shape: ShapeModel, results: Sequence[SearchResult], residuals: FloatArray
    ) -> Self:
        """Fit the covariance so that 90% ellipses contain `TARGET_COVERAGE` of `residuals`."""
        error_model = ErrorModel.from_residuals(residuals)
        posterior_variance = np.mean(
            [(result.level_results[-1].covariance_factor ** 2).sum() for result in results]
        )
        calibration = self.replace(
            error_model=error_model,
            posterior_gain=float(error_model.variances.sum() / posterior_variance),
        )
        error_covariance = error_model.compute_covariance(shape)
        # The covariance is linear in `covariance_scale`: its value at 0, plus that times a slope.
        at_one, at_two = (
            np.array(
                [
                    extract_point_covariances(
                        scaled.compute_covariance(result, shape, error_covariance), shape.ndim
                    )
                    for result in results
                ]
            )
            for scaled in (calibration, calibration.replace(covariance_scale=2.0))
        )
        slope = at_two - at_one
        constant = at_one - slope

        def is_covered(scale: float) -> bool:
            precisions = np.linalg.inv(constant + scale * slope)
            distances = np.einsum("tia,tiab,tib->ti", residuals, precisions, residuals)
            return bool(
                np.nanquantile(distances, TARGET_COVERAGE) <= CHI_SQUARED_90_BY_NDIM[shape.ndim]
            )

        index = bisect_left(COVARIANCE_SCALES[:-1], True, key=is_covered)
        scale = COVARIANCE_SCALES[index] * (1 + SMALL_SAMPLE_CORRECTION / len(results))
        variances = np.trace(constant + scale * slope, axis1=2, axis2=3)
        return calibration.replace(
            covariance_scale=scale, median_sigmas=np.sqrt(np.median(variances, axis=0))
        )


def _scale_points(covariance: FloatArray, std_factors: FloatArray) -> FloatArray:
    """Multiply each point's standard deviation in `covariance` by its one of (n,) `std_factors`."""
    factors = std_factors.repeat(len(covariance) // len(std_factors))
    return covariance * np.outer(factors, factors)


def _compute_match_deficits(level_results: Sequence[LevelResult]) -> FloatArray:
    """Return each point's mean of 1 - match score, over the finest levels that searched for it."""
    sums, counts = np.zeros((2, len(level_results[-1].points)))
    for result in level_results[1:][-BLENDED_LEVEL_COUNT:]:
        sums[result.maps.landmark_indices] += np.clip(1 - result.point_match_scores, -1, 2)
        counts[result.maps.landmark_indices] += 1
    return sums / np.maximum(counts, 1)


def _blend_levels(level_values: FloatArray, level_weight_decay: float) -> FloatArray:
    finest = level_values[-BLENDED_LEVEL_COUNT:]
    return np.average(finest, axis=0, weights=level_weight_decay ** np.arange(len(finest))[::-1])


def _select_blend(level_residuals: FloatArray) -> tuple[int, float]:
    """Return the level count and weight decay that minimize (levels, cases, n, ndim) residuals."""
    level_residuals = level_residuals[:, find_inlier_fits(level_residuals[-1])]

    def compute_cost(blend: tuple[int, float]) -> float:
        level_count, level_weight_decay = blend
        error = np.nanmean(
            np.linalg.norm(
                _blend_levels(level_residuals[:level_count], level_weight_decay), axis=-1
            )
        )
        return float(error * (1 + LEVEL_PENALTY * level_count))

    level_counts = range(min(2, len(level_residuals)), len(level_residuals) + 1)
    return min(
        (
            (level_count, level_weight_decay)
            for level_count in level_counts
            for level_weight_decay in LEVEL_WEIGHT_DECAYS
        ),
        key=compute_cost,
    )
