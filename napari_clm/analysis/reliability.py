"""Reliability statistics for repeated measurements: Dahlberg's error, ICC and Bland-Altman."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import fdtri

from napari_clm.core.frozen_model import FloatArray

LIMIT_DEVIATIONS = 1.96  # Bland and Altman's limits hold 95% of the differences.
MIN_SUBJECTS = 3


class Icc(NamedTuple):
    """An intraclass correlation with its 95% confidence interval."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


class BlandAltman(NamedTuple):
    """The mean difference, and the limits within which 95% of differences lie."""

    bias: float = math.nan
    low: float = math.nan
    high: float = math.nan


def select_complete_rows(ratings: FloatArray) -> FloatArray:
    """Return the rows of the (subjects, raters) `ratings` that have no NaN."""
    return ratings[~np.isnan(ratings).any(axis=1)]


def compute_icc(ratings: FloatArray) -> Icc:
    """Compute ICC(2,1) of (subjects, raters) `ratings`: two-way random, absolute agreement.

    After Shrout and Fleiss (1979); McGraw and Wong call it ICC(A,1). Subjects with a missing rating
    are excluded. The result is NaN for fewer than three subjects or constant ratings.
    """
    ratings = select_complete_rows(ratings)
    n, k = ratings.shape
    if n < MIN_SUBJECTS or k < 2 or np.ptp(ratings) == 0:
        return Icc()
    if not np.ptp(ratings, axis=1).any():
        return Icc(1.0, 1.0, 1.0)
    centered = ratings - ratings.mean()
    subject_effects, rater_effects = centered.mean(axis=1, keepdims=True), centered.mean(axis=0)
    # The mean squares of a two-way analysis of variance.
    subject_mean_square = k * (subject_effects**2).sum() / (n - 1)
    rater_mean_square = n * (rater_effects**2).sum() / (k - 1)
    error_mean_square = ((centered - subject_effects - rater_effects) ** 2).sum() / (
        (n - 1) * (k - 1)
    )
    denominator_term = k * rater_mean_square + (k * n - k - n) * error_mean_square

    def compute_correlation(f_quantile: float) -> float:
        return float(
            n
            * (f_quantile * subject_mean_square - error_mean_square)
            / (denominator_term + n * f_quantile * subject_mean_square)
        )

    value = compute_correlation(1)
    # Satterthwaite's degrees of freedom for the mix of rater and error variance.
    a, b = (
        k * value * rater_mean_square,
        (n * (1 - value) + k * value * (n - 1)) * error_mean_square,
    )
    if a == b == 0:
        return Icc(value)
    degrees_of_freedom = (a + b) ** 2 / (a**2 / (k - 1) + b**2 / ((n - 1) * (k - 1)))
    low = compute_correlation(1 / fdtri(n - 1, degrees_of_freedom, 0.975))
    return Icc(value, low, compute_correlation(fdtri(degrees_of_freedom, n - 1, 0.975)))


def compute_bland_altman(ratings: FloatArray) -> BlandAltman:
    """Compute the bias and limits of agreement of (subjects, 2) `ratings`, first minus second."""
    first, second = select_complete_rows(ratings).T
    if len(first) < MIN_SUBJECTS:
        return BlandAltman()
    bias = float(np.mean(first - second))
    half_width = LIMIT_DEVIATIONS * float(np.std(first - second, ddof=1))
    return BlandAltman(bias, bias - half_width, bias + half_width)


def compute_dahlberg_error(differences: FloatArray) -> float:
    """Compute Dahlberg's error, sqrt(sum(d²) / 2n), of the (n,) `differences` that are not NaN.

    It estimates the standard deviation of one reading, and includes any bias. NaN if n is 0.
    """
    differences = differences[~np.isnan(differences)]
    return math.sqrt(np.mean(differences**2) / 2) if len(differences) else math.nan
