"""Detect labels whose points are correct but assigned to the wrong landmarks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.core.scheme import Outline, Scheme

DEGREES_OF_FREEDOM = 4  # Of a Student's t distribution: normal labeling errors have heavy tails.
MIN_LOG_LIKELIHOOD_GAIN = 6.0  # The log-likelihood that a permutation must gain.
INLIER_THRESHOLD = 4.0  # The largest distance, in standard errors, that counts as explained.
# Correctly labeled outlines can slide along their edge by about one point.
MAX_RESIDUAL_FRACTION = 0.4  # A permuted group's median distance must fall to this fraction.
MAX_WORSENED_FRACTION = 0.05  # Of a permuted group, to allow for the model's own errors.


@dataclass(frozen=True, eq=False)
class LabelPermutation:
    """A probable labeling error, as a permutation of some landmarks.

    Landmark `landmark_indices[i]` should have the point of landmark `source_indices[i]`. `gain` is
    the resulting increase in log-likelihood.
    """

    landmark_indices: IntArray
    source_indices: IntArray
    gain: float
    swaps_sides: bool
    reason: str


def find_label_permutations(
    standardized_distances: FloatArray, scheme: Scheme
) -> list[LabelPermutation]:
    """Find disjoint permutations of one image's labels that agree with the model's points.

    `standardized_distances[i, j]` is the distance from the model's landmark i to the label of
    landmark j, in standard errors of landmark i; NaN where either is missing.
    """
    exponent = (DEGREES_OF_FREEDOM + scheme.ndim) / 2
    cost = exponent * np.log1p(standardized_distances**2 / DEGREES_OF_FREEDOM)
    is_unassigned = np.ones(len(scheme), dtype=bool)
    permutations = []
    for indices, source_indices, swaps_sides, reason in _iter_candidate_permutations(cost, scheme):
        before, after = (
            standardized_distances[indices, indices],
            standardized_distances[indices, source_indices],
        )
        is_valid = np.isfinite(before + after)
        if not is_unassigned[indices].all() or is_valid.sum() < 2:
            continue
        gain = float((cost[indices, indices] - cost[indices, source_indices])[is_valid].sum())
        if gain > MIN_LOG_LIKELIHOOD_GAIN and _is_explained_by_permutation(
            before[is_valid], after[is_valid]
        ):
            is_unassigned[indices] = False
            permutations.append(
                LabelPermutation(indices, source_indices, gain, swaps_sides, reason)
            )
    return permutations


def _is_explained_by_permutation(before: FloatArray, after: FloatArray) -> bool:
    """Return whether a permutation turns outliers into inliers without worsening other points.

    `before` and `after` are the standardized distances of the permuted landmarks.
    """
    if len(before) == 2:
        return bool(after.max() < INLIER_THRESHOLD and (after < before).all())
    median_before = float(np.median(before))
    is_corrected = np.median(after) < min(INLIER_THRESHOLD, MAX_RESIDUAL_FRACTION * median_before)
    worsened_fraction = np.mean(after > before + INLIER_THRESHOLD)
    return bool(
        median_before > INLIER_THRESHOLD
        and is_corrected
        and worsened_fraction <= MAX_WORSENED_FRACTION
    )


def _iter_candidate_permutations(
    cost: FloatArray, scheme: Scheme
) -> Iterator[tuple[IntArray, IntArray, bool, str]]:
    """Yield (indices, source indices, swaps sides, reason), the largest permutations first.

    The order is: all left/right pairs, each outline's pairs, each outline's order, any two points.
    """
    names_by_suffix = {"": scheme.landmarks} | {
        f" on {outline.name}": outline.landmarks for outline in scheme.outlines
    }
    for suffix, names in names_by_suffix.items():
        name_set = set(names)
        pairs = np.array(
            [scheme.get_indices(pair) for pair in scheme.pairs if name_set.intersection(pair)]
        )
        if len(pairs) > 1:
            yield (
                pairs.ravel(),
                pairs[:, ::-1].ravel(),
                True,
                f"Left and right are swapped{suffix}.",
            )
    for outline in scheme.outlines:
        yield _find_best_outline_order(cost, scheme.get_indices(outline.landmarks), outline)
    identity_costs = np.diag(cost)
    gains = np.triu(identity_costs[:, None] + identity_costs - cost - cost.T, 1)
    candidate_pairs = np.argwhere(gains > MIN_LOG_LIKELIHOOD_GAIN)
    symmetric_pairs = {frozenset(pair) for pair in scheme.pairs}
    for indices in candidate_pairs[np.argsort(-gains[tuple(candidate_pairs.T)])]:
        first, second = (scheme.landmarks[index] for index in indices)
        swaps_sides = frozenset((first, second)) in symmetric_pairs
        yield indices, indices[::-1], swaps_sides, f"{first} and {second} are swapped."


def _find_best_outline_order(
    cost: FloatArray, indices: IntArray, outline: Outline
) -> tuple[IntArray, IntArray, bool, str]:
    """Find the lowest-cost reversal of `outline` or, if it is closed, cyclic shift."""
    shifts = range(len(indices) if outline.closed else 1)
    reversed_orders = [np.roll(indices[::-1], shift) for shift in shifts]
    orders = np.array(reversed_orders + [np.roll(indices, shift) for shift in shifts[1:]])
    best_index = np.nansum(cost[indices, orders], axis=1).argmin()
    description = (
        "runs backwards" if best_index < len(reversed_orders) else "starts at the wrong point"
    )
    return indices, orders[best_index], False, f"The outline {outline.name} {description}."
