"""The paired difference between two models' errors, with a bootstrap interval by subject."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, stdtrit

from napari_clm.analysis.accuracy import UNIT_SYMBOLS, Unit
from napari_clm.analysis.groups import compute_group_labels
from napari_clm.analysis.results import Evaluation
from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import FloatArray

CONFIDENCE_LEVEL = 0.95
RESAMPLE_COUNT, RESAMPLE_BATCH_SIZE = 10_000, 1_000
# No resample lies outside the subjects' range, which for 4 subjects covers the center only 88% of
# the time.
MIN_SUBJECT_COUNT = 5
METHOD_NOTE = (
    "A difference is the mean over the points that both models were scored on; negative is better. "
    f"Its {CONFIDENCE_LEVEL:.0%} interval is a bootstrap of whole subjects (an image without a "
    f"subject is one), and needs {MIN_SUBJECT_COUNT} of them. It omits the variation between "
    "training sets, and is not corrected for the number of comparisons."
)


@dataclass(frozen=True)
class PairedDifference:
    """A model's error minus the baseline's, on the same points. Negative is better.

    Attributes
    ----------
    mean : float
        Over the points.
    low, high : float
        The 95% confidence interval of `mean`; NaN with fewer than 5 subjects.
    point_count, subject_count : int
        How many both models were scored on.
    """

    mean: float
    low: float
    high: float
    point_count: int
    subject_count: int

    @property
    def excludes_zero(self) -> bool:
        """Whether the interval lies wholly on one side of 0."""
        return self.low > 0 or self.high < 0

    def format_mean(self) -> str:
        """Return `mean` with its sign, as in "-0.25"."""
        return f"{self.mean:+z.2f}"

    def format_interval(self) -> str:
        """Return the interval, as in "-0.40 to -0.10", or a dash if there is none."""
        return "–" if np.isnan(self.low) else f"{self.low:+z.2f} to {self.high:+z.2f}"


@dataclass(frozen=True, repr=False)
class Comparison:
    """The paired differences of the model `name` from the model `baseline`.

    Attributes
    ----------
    name, baseline : str
        The evaluations' names.
    unit : str
        "mm", "px" or "m_e".
    overall : PairedDifference
        Of all landmarks.
    landmarks : dict of PairedDifference
        By the name of each landmark that both models were scored on.
    """

    name: str
    baseline: str
    unit: Unit
    overall: PairedDifference
    landmarks: dict[str, PairedDifference]

    def __repr__(self) -> str:
        return (
            f"<Comparison {self.name!r} minus {self.baseline!r}: {self.overall.format_mean()} "
            f"{UNIT_SYMBOLS[self.unit]} ({self.overall.format_interval()})>"
        )

    @property
    def conclusion(self) -> str:
        """What the overall interval shows: "better", "worse", "unclear" or "too few subjects"."""
        if self.overall.subject_count < MIN_SUBJECT_COUNT:
            return "too few subjects"
        if not self.overall.excludes_zero:
            return "unclear"
        return "better" if self.overall.mean < 0 else "worse"


def compare_evaluations(
    baseline: Evaluation, evaluation: Evaluation, unit: Unit | None = None
) -> Comparison:
    """Compute the paired difference of two models' errors, overall and by landmark.

    The 95% intervals are from 10,000 bootstrap resamples of whole subjects, with a fixed seed. An
    image without a subject is one, as are the frames of one file.

    Parameters
    ----------
    baseline, evaluation
        Results of `evaluate`. Only the images and landmarks that both have are compared.
    unit
        "mm", "px" or "m_e"; by default that of `baseline`.

    Returns
    -------
    Comparison
        Of the errors of `evaluation` minus those of `baseline`.
    """
    unit = unit or baseline.unit
    baseline_indices, other_indices = _index_images(baseline), _index_images(evaluation)
    image_keys = [key for key in baseline_indices if key in other_indices]
    names = [name for name in baseline.scheme.landmarks if name in evaluation.scheme.index_by_name]
    baseline_errors, errors = (
        result.errors(unit)[[indices[key] for key in image_keys]][
            :, result.scheme.get_indices(names)
        ]
        for result, indices in ((baseline, baseline_indices), (evaluation, other_indices))
    )
    differences = errors - baseline_errors
    if np.isnan(differences).all():
        raise ClmError(
            f"{evaluation.name} and {baseline.name} have no scored point in common; "
            "evaluate them on the same images."
        )
    examples = [baseline.trials[baseline_indices[key]].example for key in image_keys]
    overall, *by_landmark = bootstrap_differences(
        differences, compute_group_labels(examples, whole_files=True)
    )
    landmarks = {
        name: difference
        for name, difference in zip(names, by_landmark, strict=True)
        if difference.point_count
    }
    return Comparison(evaluation.name, baseline.name, unit, overall, landmarks)


def compare_with_first(evaluations: Sequence[Evaluation], unit: Unit) -> list[Comparison]:
    """Compare each evaluation with the first, except those that share no scored point with it."""
    comparisons = []
    for evaluation in evaluations[1:]:
        with suppress(ClmError):
            comparisons.append(compare_evaluations(evaluations[0], evaluation, unit))
    return comparisons


def bootstrap_differences(
    differences: FloatArray, subjects: Sequence[str]
) -> list[PairedDifference]:
    """Estimate the mean of all `differences`, followed by the mean of each column.

    Parameters
    ----------
    differences : (images, n) ndarray
        NaN for a point that is not scored.
    subjects : sequence of str
        Each image's subject. A column resamples only the subjects that have a value in it.
    """
    subject_names, subject_indices = np.unique(subjects, return_inverse=True)
    totals = np.zeros((len(subject_names), 2, differences.shape[1]))
    np.add.at(
        totals, subject_indices, np.stack([np.nan_to_num(differences), ~np.isnan(differences)], 1)
    )
    # Each (1 + n, subjects), with the total over the landmarks first.
    sums, counts = np.dstack([totals.sum(axis=2), totals]).transpose(1, 2, 0)
    subject_counts, point_counts = (counts > 0).sum(axis=1), counts.sum(axis=1)
    intervals = np.full((len(sums), 2), np.nan)
    for subject_count in np.unique(subject_counts[subject_counts >= MIN_SUBJECT_COUNT]):
        is_selected = subject_counts == subject_count
        mask = is_selected[:, None] & (counts > 0)
        intervals[is_selected] = _compute_intervals(
            sums[mask].reshape(-1, subject_count), counts[mask].reshape(-1, subject_count)
        )
    means = sums.sum(axis=1) / np.where(point_counts > 0, point_counts, np.nan)
    return [
        PairedDifference(float(mean), float(low), float(high), int(point_count), int(count))
        for mean, (low, high), point_count, count in zip(
            means, intervals, point_counts, subject_counts, strict=True
        )
    ]


def _compute_intervals(sums: FloatArray, counts: FloatArray) -> FloatArray:
    """Return the (k, 2) intervals of the ratios of the (k, subjects) `sums` to `counts`.

    Plain percentiles are too narrow for few subjects, so they are expanded until, for normal data,
    they give Student's interval (Hesterberg's expanded percentile interval).
    """
    subject_count, rng = sums.shape[1], np.random.default_rng(0)
    probabilities = np.full(subject_count, 1 / subject_count)
    means = []
    for _ in range(RESAMPLE_COUNT // RESAMPLE_BATCH_SIZE):
        weights = rng.multinomial(subject_count, probabilities, RESAMPLE_BATCH_SIZE).T.astype(float)
        means.append((sums @ weights) / (counts @ weights))
    t_quantile = stdtrit(subject_count - 1, (1 - CONFIDENCE_LEVEL) / 2)
    tail = ndtr(t_quantile * np.sqrt(subject_count / (subject_count - 1)))
    return np.asarray(np.quantile(np.hstack(means), [tail, 1 - tail], axis=1).T)


def _index_images(evaluation: Evaluation) -> dict[tuple[str, str], int]:
    return {
        (trial.name, trial.example.source.digest): index
        for index, trial in enumerate(evaluation.trials)
    }
