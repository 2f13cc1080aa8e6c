"""Compare the mean shapes of groups, and regress shape on a variable."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from napari_clm.analysis.morphometrics.permutation import (
    Observations,
    adjust_p_values,
    run_permutation_test,
)
from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_count
from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.core.progress import Progress, ignore_progress, scale_progress

DEFAULT_PERMUTATIONS = 999
MAX_GROUPS = 20


@dataclass(frozen=True, eq=False)
class ShapeTest:
    """The result of a permutation test of shape against one variable.

    Attributes
    ----------
    variable : str
    r_squared : float
        The fraction of shape variance that it explains, after averaging each subject's images
        that have the same value.
    p_value : float
    permutations, image_count, subject_count : int
        Images without a value are not counted.
    design : str
        Whether values were permuted between subjects, within subjects, or both.
    """

    variable: str
    r_squared: float
    p_value: float
    permutations: int
    image_count: int
    subject_count: int
    design: str

    def format_summary(self) -> str:
        """Return the result as one sentence."""
        return (
            f"{self.variable} explains {self.r_squared:.1%} of shape variance, "
            f"p = {self.p_value:.3g} ({format_count(self.image_count, 'image')} of "
            f"{format_count(self.subject_count, 'subject')}; "
            f"{format_count(self.permutations, 'permutation')} {self.design})."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes of `ShapeTest` by name."""
        return {name: getattr(self, name) for name in ShapeTest.__dataclass_fields__}


@dataclass(frozen=True)
class GroupDifference:
    """The Procrustes distance between two groups' mean shapes, with its Holm-adjusted p-value."""

    first: str
    second: str
    distance: float
    p_value: float


@dataclass(frozen=True, eq=False)
class GroupComparison(ShapeTest):
    """A test of whether any groups differ, and of each pair.

    Attributes
    ----------
    mean_scores : dict of str to (components,) array
        Each group's mean, in which its subjects have equal weight.
    pairs : tuple of GroupDifference
    """

    mean_scores: dict[str, FloatArray]
    pairs: tuple[GroupDifference, ...]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"pairs": [vars(pair).copy() for pair in self.pairs]}


@dataclass(frozen=True, eq=False)
class ShapeRegression(ShapeTest):
    """A linear regression of shape on a variable.

    Attributes
    ----------
    intercept, slope : (components,) arrays
        The predicted scores are ``intercept + value * slope``.
    values, scores : (images,) arrays
        The variable, NaN where it is missing, and each shape's projection onto the direction of
        `slope`: the regression score of Drake and Klingenberg 2008 (doi 10.1098/rspb.2007.1169).
    """

    intercept: FloatArray
    slope: FloatArray
    values: FloatArray
    scores: FloatArray


def compare_groups(
    scores: FloatArray,
    subjects: IntArray,
    variable: str,
    labels: Sequence[str],
    permutations: int,
    progress: Progress = ignore_progress,
) -> GroupComparison:
    """Compare the groups that `labels` give to the rows of `scores`; "" is a missing label."""
    has_label = np.array([bool(label) for label in labels])
    names, codes = np.unique([label for label in labels if label], return_inverse=True)
    if not 2 <= len(names) <= MAX_GROUPS:
        raise ClmError(
            f"A comparison needs 2 to {MAX_GROUPS} groups, but {variable!r} has {len(names):,}."
        )
    observations = Observations.from_images(scores[has_label], subjects[has_label], codes)
    if len(observations.values) == len(names):
        raise ClmError(
            f"Each group of {variable!r} has only one subject, so there is nothing to permute. "
            "The frames of one file are one subject, unless a column of subjects says otherwise."
        )
    indicators = observations.values[:, None] == np.arange(len(names))
    means = [observations.scores[mask].mean(axis=0) for mask in indicators.T]
    pairs = list(combinations(range(len(names)), 2))
    test_progress = scale_progress(progress, 0, 1 if len(pairs) == 1 else 0.5)
    test = _test_predictors(
        variable, observations, indicators[:, 1:] * 1.0, len(codes), permutations, test_progress
    )
    p_values = [test.p_value] if len(pairs) == 1 else []
    for index, (first, second) in enumerate(pairs if len(pairs) > 1 else ()):
        mask = indicators[:, first] | indicators[:, second]
        pair_progress = scale_progress(progress, *(0.5 + (index + np.r_[0, 1]) / len(pairs) / 2))
        _, p_value = run_permutation_test(
            observations.select_rows(mask),
            indicators[mask, second, None] * 1.0,
            permutations,
            pair_progress,
        )
        p_values.append(p_value)
    differences = (
        GroupDifference(
            str(names[first]),
            str(names[second]),
            float(np.linalg.norm(means[second] - means[first])),
            p_value,
        )
        for (first, second), p_value in zip(pairs, adjust_p_values(p_values), strict=True)
    )
    mean_scores = dict(zip(names.tolist(), means, strict=True))
    return GroupComparison(**vars(test), mean_scores=mean_scores, pairs=tuple(differences))


def regress_shape(
    scores: FloatArray,
    subjects: IntArray,
    variable: str,
    values: FloatArray,
    permutations: int,
    progress: Progress = ignore_progress,
) -> ShapeRegression:
    """Regress the rows of `scores` on `values`, in which NaN is a missing value."""
    has_value = np.isfinite(values)
    known_values = values[has_value]
    if len(known_values) < 3 or np.ptp(known_values) <= 1e-12 * abs(known_values).max():
        raise ClmError(f"A regression needs 3 images whose {variable!r} is known and varies.")
    observations = Observations.from_images(scores[has_value], subjects[has_value], known_values)
    mean_value = observations.values.mean()
    offsets = np.asarray(observations.values - mean_value, dtype=float)
    test = _test_predictors(
        variable, observations, offsets[:, None], len(known_values), permutations, progress
    )
    slope = offsets @ observations.scores / (offsets @ offsets)
    return ShapeRegression(
        **vars(test),
        intercept=observations.scores.mean(axis=0) - mean_value * slope,
        slope=slope,
        values=values,
        scores=scores @ slope / (np.linalg.norm(slope) or 1),
    )


def _test_predictors(
    variable: str,
    observations: Observations,
    predictors: FloatArray,
    image_count: int,
    permutations: int,
    progress: Progress,
) -> ShapeTest:
    if permutations < 1:
        raise ClmError(f"permutations must be at least 1, got {permutations}.")
    return ShapeTest(
        variable,
        *run_permutation_test(observations, predictors, permutations, progress),
        permutations,
        image_count,
        observations.subject_count,
        observations.design,
    )
