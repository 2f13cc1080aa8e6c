"""Similarity alignment of a shape to a template: rotation, start points and the order of parts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from napari_clm.core.correspondence.appearance import (
    ANGLE_COUNT,
    AppearanceLoader,
    correlate_appearance,
)
from napari_clm.core.correspondence.curves import (
    Curve,
    PartKey,
    Shape,
    compute_perimeter,
    resample_curve,
)
from napari_clm.core.frozen_model import BoolArray, FloatArray

SAMPLE_COUNT = 96
ANGLES = np.deg2rad(np.arange(-180, 180, 360 // ANGLE_COUNT))
# A round or symmetric shape does not determine its rotation. So a large rotation must reduce the
# cost, with `COST_FLOOR` added, by the factor 1 + `UPRIGHT_WEIGHT`.
UPRIGHT_WEIGHT, UPRIGHT_STD = 3.0, np.deg2rad(20)
COST_FLOOR = 0.01
# If enough of a group are rotated in spite of a prior of `TEST_WEIGHT`, the prior only breaks ties.
MIN_ROTATED_FRACTION, MIN_ROTATED_COUNT = 0.2, 2
TEST_WEIGHT, TIE_BREAK_WEIGHT = 1.0, 0.05
# The images decide between rotations that are over `MIN_DISTINCT_ANGLE` apart, if their costs are
# within the factor `TIE_RATIO`.
TIE_RATIO, MIN_DISTINCT_ANGLE = 3.0, np.deg2rad(32)
APPEARANCE_FLOOR, APPEARANCE_EXPONENT, APPEARANCE_ITERATIONS = 0.1, 2, 3
MAX_MULTI_START_SHAPES = 8


@dataclass(frozen=True, eq=False)
class Alignment:
    """The similarity transform and the pairing of curves that map a shape onto a template.

    Attributes
    ----------
    factor, offset : complex
        ``factor * curve + offset`` is in the template's frame.
    cost : float
        The mean squared distance of the paired points, relative to the squared RMS radius.
    parts : dict
        For each template curve: the index of the shape's curve, and the fraction of its perimeter
        that corresponds to the template curve's first vertex.
    """

    factor: complex
    offset: complex
    cost: float
    parts: dict[PartKey, list[tuple[int, float]]]


class RotationSearch:
    """The cost of every rotation in `ANGLES`, for the keys that `shape` and `template` share.

    Curves are paired by arc length, so one FFT gives the correlation at every cyclic shift.
    """

    def __init__(self, shape: Shape, template: Shape) -> None:
        keys = sorted(shape.keys() & template.keys())
        self._pairings: dict[PartKey, list[list[tuple[int, float]]]] = {}
        self._costs = np.zeros(len(ANGLES))
        self._scale, self._source_center, self._target_center = 1.0, 0j, 0j
        if not keys:
            return
        sources, self._source_center, source_radius = _normalize_shape(shape, keys)
        targets, self._target_center, target_radius = _normalize_shape(template, keys)
        self._scale = target_radius / source_radius
        total_perimeter = sum(compute_perimeter(curve) for key in keys for curve in targets[key])
        for key in keys:
            source, target = sources[key][None], targets[key][:, None]
            correlation = np.fft.ifft(np.fft.fft(source) * np.fft.fft(target).conj()) / SAMPLE_COUNT
            scores = (np.exp(1j * ANGLES)[:, None, None, None] * correlation).real
            energies = (abs(source) ** 2 + abs(target) ** 2).mean(axis=-1)
            weights = np.array([[compute_perimeter(curve)] for curve in targets[key]])
            costs = (energies - 2 * scores.max(axis=-1)) * weights / total_perimeter
            starts = scores.argmax(axis=-1) / SAMPLE_COUNT
            self._pairings[key] = []
            for angle_index, cost_matrix in enumerate(costs):
                pairs = linear_sum_assignment(cost_matrix)
                self._costs[angle_index] += cost_matrix[pairs].sum()
                self._pairings[key].append(
                    list(zip(pairs[1].tolist(), starts[angle_index][pairs].tolist(), strict=True))
                )

    def compute_posterior_costs(self, upright_weight: float = UPRIGHT_WEIGHT) -> FloatArray:
        """Return the cost of each of `ANGLES`, with the prior for upright images."""
        penalty = 1 - np.exp(-0.5 * (ANGLES / UPRIGHT_STD) ** 2)
        return np.asarray((self._costs + COST_FLOOR) * (1 + upright_weight * penalty))

    def find_alignment(self, upright_weight: float = UPRIGHT_WEIGHT) -> Alignment:
        """Return the alignment with the lowest posterior cost."""
        return self.get_alignment(int(self.compute_posterior_costs(upright_weight).argmin()))

    def get_alignment(self, index: int) -> Alignment:
        """Return the alignment at the rotation ``ANGLES[index]``."""
        factor = self._scale * np.exp(1j * ANGLES[index])
        return Alignment(
            factor,
            self._target_center - factor * self._source_center,
            float(self._costs[index]),
            {key: pairings[index] for key, pairings in self._pairings.items()},
        )


def align_shapes(
    shapes: Sequence[Shape], template: Shape, loaders: Sequence[AppearanceLoader]
) -> list[Alignment]:
    """Align each of `shapes` to `template`, estimating from all whether images are upright.

    `loaders` has an entry for each shape. They are called only if some rotation is ambiguous.
    """
    searches = [RotationSearch(shape, template) for shape in shapes]
    angles = np.angle([search.find_alignment(TEST_WEIGHT).factor for search in searches])
    rotated_count = np.count_nonzero(abs(angles) > 2 * UPRIGHT_STD)
    is_upright = rotated_count < max(MIN_ROTATED_COUNT, MIN_ROTATED_FRACTION * len(shapes))
    weight = UPRIGHT_WEIGHT if is_upright else TIE_BREAK_WEIGHT
    indices = [int(search.compute_posterior_costs(weight).argmin()) for search in searches]
    # A shape that lacks a label has another center, so its appearance is not comparable.
    complete = {
        number: loader
        for number, (shape, loader) in enumerate(zip(shapes, loaders, strict=True))
        if shape.keys() == template.keys()
    }
    costs = {
        number: _compute_tied_costs(searches[number], indices[number], weight)
        for number in complete
    }
    is_ambiguous = any(
        np.isfinite(costs[number][_find_distinct_angles(indices[number])]).any() for number in costs
    )
    if is_ambiguous and len(complete) > 1:
        appearances = {n: a for n, loader in complete.items() if (a := loader()) is not None}
        for number, index in _select_rotations(costs, appearances).items():
            if _find_distinct_angles(indices[number])[index]:  # Else the shape is more precise.
                indices[number] = index
    return list(map(RotationSearch.get_alignment, searches, indices, strict=True))


def _find_distinct_angles(index: int) -> BoolArray:
    """Return which of `ANGLES` differ from ``ANGLES[index]`` by over `MIN_DISTINCT_ANGLE`."""
    return np.asarray(np.cos(ANGLES - ANGLES[index]) < np.cos(MIN_DISTINCT_ANGLE))


def _compute_tied_costs(search: RotationSearch, index: int, upright_weight: float) -> FloatArray:
    """Return the posterior costs, infinite where the shape fits much worse than at `index`."""
    shape_costs = search.compute_posterior_costs(0)
    is_tied = shape_costs <= TIE_RATIO * shape_costs[index]
    return np.where(is_tied, search.compute_posterior_costs(upright_weight), np.inf)


def _select_rotations(
    costs: dict[int, FloatArray], appearances: dict[int, FloatArray]
) -> dict[int, int]:
    """Return each shape's index in `ANGLES`, by its `costs` and the others' mean appearance.

    The mean is not normalized, so images that do not resemble each other carry little weight.
    """
    indices = {number: int(costs[number].argmin()) for number in appearances}
    if len(indices) < 2:
        return indices
    # The worst fits are revised first. This order does not depend on that of the shapes.
    order = sorted(indices, key=lambda number: -costs[number].min())

    def rotate_appearance(number: int, index: int) -> FloatArray:
        return np.roll(appearances[number], index - ANGLE_COUNT // 2, axis=1)

    def compute_costs(number: int, template: FloatArray) -> FloatArray:
        correlations = correlate_appearance(appearances[number], template)
        mismatches = 1 + APPEARANCE_FLOOR - np.roll(correlations, ANGLE_COUNT // 2)
        return np.asarray(costs[number] * mismatches**APPEARANCE_EXPONENT)

    def refine_rotations(indices: dict[int, int]) -> tuple[float, dict[int, int]]:
        total = np.sum([rotate_appearance(*item) for item in indices.items()], axis=0)
        log_costs = {}
        for number in order * APPEARANCE_ITERATIONS:
            total -= rotate_appearance(number, indices[number])
            combined_costs = compute_costs(number, total / len(indices))
            indices[number] = int(combined_costs.argmin())
            log_costs[number] = float(np.log(combined_costs.min()))
            total += rotate_appearance(number, indices[number])
        return sum(log_costs.values()), indices

    # In a small group the wrong rotations may be no minority, so each image is a start too.
    anchors = order if len(order) <= MAX_MULTI_START_SHAPES else []
    templates = [rotate_appearance(number, indices[number]) for number in anchors]
    starts = [
        {n: int(compute_costs(n, template).argmin()) for n in order} for template in templates
    ]
    return min(map(refine_rotations, [indices, *starts]), key=lambda result: result[0])[1]


def _normalize_shape(
    shape: Shape, keys: list[PartKey]
) -> tuple[dict[PartKey, Curve], complex, float]:
    """Resample the curves of `keys`; return them centered and scaled, with the center and scale."""
    samples = {key: np.array([resample_curve(c, SAMPLE_COUNT) for c in shape[key]]) for key in keys}
    stacked = np.concatenate(list(samples.values()))
    weights = [compute_perimeter(curve) for curve in stacked]
    center = np.average(stacked.mean(axis=1), weights=weights)
    radius = np.sqrt(np.average((abs(stacked - center) ** 2).mean(axis=1), weights=weights))
    return {key: (curves - center) / radius for key, curves in samples.items()}, center, radius
