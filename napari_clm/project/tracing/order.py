"""Decide an outline's direction and start, from what is known of its shape."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_clm.core.frozen_model import BoolArray, ComplexArray, FloatArray, IntArray
from napari_clm.core.scheme import Scheme
from napari_clm.methods.pose import Pose, as_complex, compute_bbox_diagonal

MIRROR = np.array([1.0, -1.0])
# Costs are squared distances between centered outlines of unit norm.
COST_FLOOR = 0.015  # Added to every cost: differences below it are clicking noise.
DECISIVE_RATIO = 2.5  # One cost must exceed another by this factor to count as evidence.
ALTERNATIVE_RATIO = 1.5  # The same, for a rotated or mirrored subject against a wrong order.
MAX_COST = 0.35  # Above this, the references do not resemble the outline in any order.
UPRIGHT_WEIGHT = 0.1  # The weight of a rotation where images are only assumed to be upright.
MIN_CONTEXT_SIZE = 0.5  # Of the outline's diagonal: smaller sets of points give no rotation.


class Reference(NamedTuple):
    """Where an outline's (m, 2) `points` are expected, up to translation and scale.

    `is_aligned` is True if their rotation and handedness were estimated on the current image.
    """

    points: FloatArray
    is_aligned: bool


def align_reference(example: FloatArray, placed: FloatArray, indices: IntArray) -> Reference:
    """Take an outline from another image, rotated and mirrored to match the points placed here.

    Parameters
    ----------
    example, placed : (n, 2) arrays
        All landmarks of the other image and of the current one, NaN where missing.
    indices : (m,) array
        The outline's landmarks, which take no part in the alignment.
    """
    is_shared = ~np.isnan(example[:, 0] + placed[:, 0])
    is_shared[indices] = False
    source, target, outline = example[is_shared], placed[is_shared], example[indices]
    if (
        len(source) < 2
        or np.isnan(outline).all()
        or compute_bbox_diagonal(source) <= MIN_CONTEXT_SIZE * compute_bbox_diagonal(outline)
        or compute_bbox_diagonal(target) == 0
    ):
        return Reference(outline, is_aligned=False)
    direct, mirrored = (
        _compute_costs(as_complex(points), as_complex(target), 0.0)
        for points in (source, source * MIRROR)
    )
    if direct > DECISIVE_RATIO * mirrored:
        source, outline = source * MIRROR, outline * MIRROR
    return Reference(Pose.from_estimate(source, target).apply(outline), is_aligned=True)


def mirror_partner(scheme: Scheme, placed: FloatArray, indices: IntArray) -> Reference:
    """Take the outline `indices` from the (n, 2) `placed` points of its left/right partners."""
    partners = np.full_like(placed, np.nan)
    others = placed.copy()
    others[indices] = np.nan
    for pair in scheme.pairs:
        partners[scheme.get_indices(pair)] = others[scheme.get_indices(pair[::-1])]
    return Reference(partners[indices] * MIRROR, is_aligned=False)


def list_usable_references(references: Sequence[Reference]) -> list[Reference]:
    """Return the references that locate at least a third of the outline, at distinct points."""
    return [
        reference
        for reference in references
        if np.isfinite(reference.points).mean() >= 1 / 3
        and compute_bbox_diagonal(reference.points) > 0
    ]


def choose_order(
    candidates: FloatArray, is_compound: BoolArray, references: Sequence[Reference]
) -> int:
    """Choose among the orders of one traced curve.

    Parameters
    ----------
    candidates : (k, m, 2) array
        The outline's points in each order; the first is the order of clicking.
    is_compound : (k,) array
        True for the orders that change both the direction and the start.
    references : sequence of Reference
        From `list_usable_references`, and not empty. Their median cost decides, so that one
        wrongly labeled image does not.

    Returns
    -------
    int
        The index of the best candidate; 0 unless the evidence against the first is decisive.
    """
    outlines = as_complex(candidates)

    def compute_median_costs(scale: FloatArray | float, use_rotation: bool) -> FloatArray:
        costs = [
            _compute_costs(
                as_complex(points * scale),
                outlines,
                use_rotation * (1.0 if is_aligned else UPRIGHT_WEIGHT),
            )
            for points, is_aligned in references
        ]
        return np.asarray(np.median(costs, axis=0))

    costs = compute_median_costs(1.0, use_rotation=True)
    best = int(costs.argmin())
    if costs[best] > MAX_COST or costs[0] < DECISIVE_RATIO * costs[best]:
        return 0
    # The clicks are right if the subject is rotated, or mirrored without being marked so.
    shape_costs = compute_median_costs(1.0, use_rotation=False)
    is_rotated = shape_costs[best] > ALTERNATIVE_RATIO * shape_costs[0]
    # A symmetric outline fits both explanations. Then one mistake is likelier than a mirrored
    # subject, and two mistakes are less likely.
    ratio = 1 / ALTERNATIVE_RATIO if is_compound[best] else ALTERNATIVE_RATIO
    is_mirrored = costs[best] > ratio * compute_median_costs(MIRROR, use_rotation=True)[0]
    return 0 if is_rotated or is_mirrored else best


def choose_even_order(candidates: FloatArray) -> int:
    """Return the index of the closed (k, m, 2) candidate that is decisively most evenly spaced.

    Without a reference, the number of points between two anchors tells which side is which.
    """
    steps = np.linalg.norm(candidates - np.roll(candidates, 1, axis=1), axis=2)
    costs = steps.var(axis=1) / steps.mean(axis=1) ** 2 + COST_FLOOR
    return int(costs.argmin()) if costs[0] > DECISIVE_RATIO * costs.min() else 0


def _compute_costs(
    reference: ComplexArray, outlines: ComplexArray, rotation_weight: float
) -> FloatArray:
    """Squared Procrustes distances of (..., m) `outlines`, plus a weighted cost of the rotation."""
    is_located = ~np.isnan(reference)
    correlation = _normalize(outlines[..., is_located]) @ _normalize(reference[is_located]).conj()
    rotation_cost = 2 * (abs(correlation) - correlation.real)
    return np.asarray(COST_FLOOR + 1 - abs(correlation) ** 2 + rotation_weight * rotation_cost)


def _normalize(points: ComplexArray) -> ComplexArray:
    centered = points - points.mean(axis=-1, keepdims=True)
    return np.asarray(centered / np.linalg.norm(centered, axis=-1, keepdims=True))
