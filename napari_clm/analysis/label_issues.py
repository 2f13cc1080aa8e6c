"""Find probable labeling errors by comparing labels with held-out predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from napari_clm.analysis.duplicates import compute_fingerprint, find_duplicates
from napari_clm.analysis.label_permutations import LabelPermutation, find_label_permutations
from napari_clm.analysis.results import Evaluation, ImageResult
from napari_clm.core.example import Dataset, Example, get_display_name
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.core.scheme import Scheme
from napari_clm.methods.pose import compute_bbox_diagonal
from napari_clm.methods.training_set import TrainingSampleCache, TrainingSet, can_estimate_pose

OUTLIER_THRESHOLD = 7.0  # In standard errors: five or six times a landmark's median error.
MEDIAN_RADIUS_BY_NDIM = {2: 1.18, 3: 1.54}  # Of an isotropic Gaussian, in standard errors.
MIN_STANDARD_ERROR = 1e-3  # Of the object's diagonal: the precision limit of a click.
PRIOR_IMAGE_COUNT = 5  # The weight of the pooled error in a landmark's estimate, in images.
MAX_REASON_COUNT = 2


class IssueType(StrEnum):
    """The type of a label issue. The values are display text."""

    SWAPPED_SIDES = "left and right swapped"
    SWAPPED_ORDER = "order swapped"
    DUPLICATE = "duplicate"
    DISAGREEMENT = "model disagrees"


# A swap is almost certainly a labeling error; a disagreement may be the model's error.
_PRIORITIES = {
    IssueType.SWAPPED_SIDES: 2,
    IssueType.SWAPPED_ORDER: 2,
    IssueType.DUPLICATE: 1,
    IssueType.DISAGREEMENT: 0,
}


@dataclass(frozen=True, eq=False)
class LabelIssue:
    """An image whose labels may be wrong, and why.

    Attributes
    ----------
    landmarks : tuple of str
        The names of the affected landmarks.
    score : float
        The strength of the evidence, comparable within a kind.
    mended : Landmarks, optional
        For a swap, the corrected landmarks: the same points, permuted.
    """

    example: Example
    kind: IssueType
    reason: str
    landmarks: tuple[str, ...] = ()
    score: float = 0.0
    mended: Landmarks | None = None


def find_label_issues(
    evaluation: Evaluation,
    progress: Progress = ignore_progress,
    cache: TrainingSampleCache | None = None,
) -> list[LabelIssue]:
    """Find probable labeling errors from the cross-validation `evaluation`.

    The result is sorted by priority (swaps, duplicates, disagreements), then by descending score.
    `cache` holds training images that are already loaded.
    """
    trials = [trial for trial in evaluation.trials if can_estimate_pose(trial.points)]
    if not trials:
        return []
    examples = tuple(
        trial.example for trial in trials if can_estimate_pose(trial.example.landmarks.points)
    )
    issues = [
        *_find_position_issues(trials, evaluation.scheme),
        *_find_duplicate_issues(Dataset(evaluation.scheme, examples), progress, cache),
    ]
    return sorted(issues, key=lambda issue: (_PRIORITIES[issue.kind], issue.score), reverse=True)


def _find_position_issues(trials: Sequence[ImageResult], scheme: Scheme) -> Iterator[LabelIssue]:
    # Normalize by object size, so that images of any resolution can be pooled.
    scales = [trial.calibration.relative_spacing for trial in trials]
    scales = [
        scale / compute_bbox_diagonal(trial.points * scale)
        for scale, trial in zip(scales, trials, strict=True)
    ]
    fits = np.array([trial.points for trial in trials]) * np.array(scales)[:, None]
    labels = np.array([trial.example.landmarks.points for trial in trials])
    scaled_labels = labels * np.array(scales)[:, None]
    is_scored = np.isfinite([trial.ground_truth[:, 0] for trial in trials])
    # Accepted model points lie near every model's fit, and would shrink the medians.
    standard_errors = _estimate_standard_errors(
        np.where(is_scored, np.linalg.norm(fits - scaled_labels, axis=-1), np.nan), scheme.ndim
    )
    for trial, fit, label in zip(trials, fits, scaled_labels, strict=True):
        distances = np.linalg.norm(fit[:, None] - label, axis=-1)
        standardized_distances = distances / standard_errors[:, None]
        if permutations := find_label_permutations(standardized_distances, scheme):
            yield _make_swap_issue(trial.example, permutations, scheme)
        elif (np.diag(standardized_distances) > OUTLIER_THRESHOLD).any():
            yield _make_disagreement_issue(trial, np.diag(standardized_distances), scheme)


def _estimate_standard_errors(errors: FloatArray, ndim: int) -> FloatArray:
    """Estimate each landmark's standard error, (n,), from (images, n) distances.

    Medians are used because the distances include the outliers to be detected.
    """
    masked_errors = np.ma.masked_invalid(errors)
    medians, counts = np.ma.median(masked_errors, axis=0).filled(0), masked_errors.count(axis=0)
    pooled = (counts * medians + PRIOR_IMAGE_COUNT * np.ma.median(masked_errors)) / (
        counts + PRIOR_IMAGE_COUNT
    )
    return np.maximum(
        np.ma.filled(pooled, np.nan) / MEDIAN_RADIUS_BY_NDIM[ndim], MIN_STANDARD_ERROR
    )


def _make_swap_issue(
    example: Example, permutations: Sequence[LabelPermutation], scheme: Scheme
) -> LabelIssue:
    names = np.array(scheme.landmarks)
    source_names = names.copy()
    for permutation in permutations:
        source_names[permutation.landmark_indices] = names[permutation.source_indices]
    reasons = [permutation.reason for permutation in permutations[:MAX_REASON_COUNT]]
    if len(permutations) > MAX_REASON_COUNT:
        reasons.append(f"And {len(permutations) - MAX_REASON_COUNT} more.")
    return LabelIssue(
        example,
        IssueType.SWAPPED_SIDES if permutations[0].swaps_sides else IssueType.SWAPPED_ORDER,
        " ".join(reasons),
        tuple(names[names != source_names].tolist()),
        sum(permutation.gain for permutation in permutations),
        example.landmarks.reorder_landmarks(scheme.landmarks, source_names.tolist()),
    )


def _make_disagreement_issue(
    trial: ImageResult, standardized_distances: FloatArray, scheme: Scheme
) -> LabelIssue:
    outlier_indices = np.argsort(-standardized_distances)[
        : (standardized_distances > OUTLIER_THRESHOLD).sum()
    ]
    worst_index, calibration = outlier_indices[0], trial.calibration
    offset = (trial.points - trial.example.landmarks.points)[worst_index] * calibration.unit_spacing
    if 2 * len(outlier_indices) > np.isfinite(standardized_distances).sum():
        reason = "Most landmarks are far from the model's. It may have missed the object."
    else:
        ratio = standardized_distances[worst_index] / MEDIAN_RADIUS_BY_NDIM[scheme.ndim]
        suffix = f" {len(outlier_indices) - 1} more far off." if len(outlier_indices) > 1 else ""
        reason = (
            f"{scheme.landmarks[worst_index]} is {np.linalg.norm(offset):.1f} {calibration.unit} "
            f"from the model's point, {ratio:.0f} times the usual.{suffix}"
        )
    names = tuple(scheme.landmarks[index] for index in outlier_indices)
    return LabelIssue(
        trial.example,
        IssueType.DISAGREEMENT,
        reason,
        names,
        float(standardized_distances[worst_index]),
    )


def _find_duplicate_issues(
    data: Dataset, progress: Progress, cache: TrainingSampleCache | None
) -> Iterator[LabelIssue]:
    samples = TrainingSet.from_dataset(data, progress, cache).samples
    for duplicate_index, original_index in find_duplicates(
        [compute_fingerprint(sample.pyramid) for sample in samples]
    ).items():
        is_identical = samples[duplicate_index].digest == samples[original_index].digest
        prefix = "The same picture as" if is_identical else "Looks like a copy of"
        reason = f"{prefix} {get_display_name(data.examples[original_index].source)}."
        yield LabelIssue(
            data.examples[duplicate_index], IssueType.DUPLICATE, reason, score=float(is_identical)
        )
