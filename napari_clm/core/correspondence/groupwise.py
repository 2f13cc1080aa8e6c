"""Groupwise correspondence: match every shape to the group's mean, and sample the same points."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from napari_clm.core.correspondence.alignment import Alignment, RotationSearch, align_shapes
from napari_clm.core.correspondence.appearance import AppearanceLoader
from napari_clm.core.correspondence.curves import (
    Curve,
    PartKey,
    Shape,
    compute_fractions,
    compute_mean_shape,
    compute_perimeter,
    resample_curve,
    smooth_curve,
    to_curve,
    to_points,
)
from napari_clm.core.correspondence.elastic import NODE_COUNT, ElasticMatcher
from napari_clm.core.correspondence.placement import CurveMatch, select_positions
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.limits import MAX_LANDMARKS
from napari_clm.core.parallel import limit_blas_threads
from napari_clm.core.progress import Progress, ignore_progress, scale_progress
from napari_clm.core.regions import compute_signed_area
from napari_clm.core.spline import sample_spline

MAX_MEDOID_CANDIDATES = 10
MAX_TEMPLATE_SHAPES = 24  # More shapes hardly change the mean.
TEMPLATE_ITERATIONS = 2
SMOOTHING_PIXELS = 1.0  # Removes the staircase of a mask's contour.
MIN_CURVE_SAMPLES, MAX_CURVE_SAMPLES = 256, 8192
SAMPLES_PER_SPAN = 8
PROGRESS_MESSAGE = "Matching outlines"

type _ShapeMatch = dict[PartKey, list[CurveMatch]]
type _Positions = dict[PartKey, list[FloatArray]]


class Correspondence(NamedTuple):
    """One shape's corresponding points, and its `Alignment.cost` against the template."""

    points: Shape
    cost: float


@limit_blas_threads()
def derive_points(
    shapes: Sequence[Shape],
    loaders: Sequence[AppearanceLoader],
    point_counts: Mapping[PartKey, Sequence[int]] | None = None,
    progress: Progress = ignore_progress,
) -> list[Correspondence]:
    """Place corresponding points on each of `shapes`. The result does not depend on their order.

    Parameters
    ----------
    shapes : sequence of Shape
        In isotropic pixels. No shape is empty.
    loaders : sequence
        For each shape, the loader of its image's appearance, which resolves ambiguous rotations.
    point_counts : mapping, optional
        The number of points of each curve. By default, as many as the curves need.

    Returns
    -------
    list of Correspondence
        The curves of a key are in the order of their mean position along the longer axis of
        their arrangement.
    """
    shapes = [_prepare_shape(shape) for shape in shapes]
    order = sorted(range(len(shapes)), key=lambda index: _compute_sort_key(shapes[index]))
    sample_indices = order[:: -(-len(order) // MAX_TEMPLATE_SHAPES)]
    for index in order:  # A rare label must be in the sample too.
        if any(all(key not in shapes[i] for i in sample_indices) for key in shapes[index]):
            sample_indices.append(index)
    sample = [shapes[index] for index in sample_indices]
    sample_loaders = [loaders[index] for index in sample_indices]
    template = _create_initial_template(sample)
    for iteration in range(TEMPLATE_ITERATIONS):
        bounds = np.array([iteration, iteration + 1]) / (2 * TEMPLATE_ITERATIONS)
        matches, _ = _match_shapes(
            sample, sample_loaders, template, scale_progress(progress, *bounds)
        )
        template = _compute_template(matches, template)
    matches, alignments = _match_shapes(shapes, loaders, template, scale_progress(progress, 0.5, 1))
    max_count = MAX_LANDMARKS // sum(map(len, template.values()))
    positions = {
        key: [
            select_positions(
                curve,
                [matches[index][key][part] for index in order if key in matches[index]],
                max_count,
                point_counts[key][part] if point_counts and key in point_counts else None,
            )
            for part, curve in enumerate(curves)
        ]
        for key, curves in template.items()
    }
    return _locate_points(matches, alignments, positions)


@limit_blas_threads()
def match_points(
    shapes: Sequence[Shape],
    loaders: Sequence[AppearanceLoader],
    reference: Shape,
    progress: Progress = ignore_progress,
) -> list[Correspondence]:
    """Place the points of existing outlines on each of `shapes`.

    `reference` has the outlines' points on a typical shape, for every key of `shapes`. `loaders`
    is as for `derive_points`.
    """
    template: Shape = {}
    positions: _Positions = {}
    for key, outlines in reference.items():
        for points in outlines:
            spline = to_curve(sample_spline(to_points(points), True, SAMPLES_PER_SPAN))
            fractions = compute_fractions(spline)[::SAMPLES_PER_SPAN]
            if compute_signed_area(to_points(spline)) < 0:
                spline, fractions = np.roll(spline[::-1], 1), 1 - fractions
            template.setdefault(key, []).append(resample_curve(spline, NODE_COUNT))
            positions.setdefault(key, []).append(fractions)
    prepared = [_prepare_shape(shape) for shape in shapes]
    return _locate_points(*_match_shapes(prepared, loaders, template, progress), positions)


def _prepare_shape(shape: Shape) -> Shape:
    return {key: [_prepare_curve(curve) for curve in shape[key]] for key in sorted(shape)}


def _prepare_curve(curve: Curve) -> Curve:
    """Give `curve` a positive orientation and equally spaced vertices, and smooth it."""
    if compute_signed_area(to_points(curve)) < 0:
        curve = curve[::-1]
    perimeter = compute_perimeter(curve)
    count = int(np.clip(perimeter, MIN_CURVE_SAMPLES, MAX_CURVE_SAMPLES))
    # On a small curve, the full smoothing would reduce the area.
    sigma = min(SMOOTHING_PIXELS / perimeter, 0.01) * count
    return smooth_curve(resample_curve(curve, count), sigma)


def _compute_sort_key(shape: Shape) -> tuple[float, ...]:
    """Return a key that depends only on the geometry, with the most complete shapes first."""
    curves = [curve for curves in shape.values() for curve in curves]
    center = np.concatenate(curves).mean()
    return -len(shape), sum(map(compute_perimeter, curves)), center.real, center.imag


def _create_initial_template(shapes: Sequence[Shape]) -> Shape:
    """Return the medoid of `shapes`, completed with the labels that only other shapes have."""
    candidates = [shape for shape in shapes if shape.keys() == shapes[0].keys()]
    candidates = candidates[:: -(-len(candidates) // MAX_MEDOID_CANDIDATES)]
    template = dict(
        min(
            candidates,
            key=lambda candidate: sum(
                RotationSearch(shape, candidate).compute_posterior_costs().min()
                for shape in candidates
            ),
        )
    )
    for shape in shapes:
        if missing_keys := shape.keys() - template.keys():
            alignment = RotationSearch(shape, template).find_alignment()
            for key in missing_keys:
                template[key] = [alignment.factor * c + alignment.offset for c in shape[key]]
    return {
        key: [resample_curve(curve, NODE_COUNT) for curve in template[key]]
        for key in sorted(template)
    }


def _match_shapes(
    shapes: Sequence[Shape],
    loaders: Sequence[AppearanceLoader],
    template: Shape,
    progress: Progress,
) -> tuple[list[_ShapeMatch], list[Alignment]]:
    matchers = {key: list(map(ElasticMatcher, curves)) for key, curves in template.items()}
    alignments = align_shapes(shapes, template, loaders)
    matches: list[_ShapeMatch] = []
    for shape, alignment in zip(shapes, alignments, strict=True):
        progress(len(matches) / len(shapes), PROGRESS_MESSAGE)
        matches.append({key: [] for key in shape})
        for key, curves in shape.items():
            for matcher, (index, start) in zip(matchers[key], alignment.parts[key], strict=True):
                aligned = alignment.factor * curves[index] + alignment.offset
                fractions = matcher.match_curve(aligned, start)
                matches[-1][key].append(CurveMatch(curves[index], fractions))
    return matches, alignments


def _compute_template(matches: Sequence[_ShapeMatch], template: Shape) -> Shape:
    """Return the mean of the points that match the nodes of `template`."""
    nodes = np.arange(NODE_COUNT) / NODE_COUNT
    parts = [(key, index) for key, curves in template.items() for index in range(len(curves))]
    shapes = np.full((len(matches), len(parts), NODE_COUNT), np.nan, complex)
    for shape, match in zip(shapes, matches, strict=True):
        for points, (key, index) in zip(shape, parts, strict=True):
            if key in match:
                points[:] = match[key][index].locate_points(nodes)
    mean = compute_mean_shape(shapes.reshape(len(matches), -1)).reshape(len(parts), -1)
    mean_template: Shape = {key: [] for key in template}
    for (key, _), curve in zip(parts, mean, strict=True):
        mean_template[key].append(resample_curve(curve, NODE_COUNT))
    return {key: _sort_by_position(curves) for key, curves in mean_template.items()}


def _sort_by_position(curves: list[Curve]) -> list[Curve]:
    centers = to_points(np.mean(curves, axis=1))
    return [curves[index] for index in centers[:, np.ptp(centers, axis=0).argmax()].argsort()]


def _locate_points(
    matches: Sequence[_ShapeMatch], alignments: Sequence[Alignment], positions: _Positions
) -> list[Correspondence]:
    return [
        Correspondence(
            {
                key: list(map(CurveMatch.locate_points, parts, positions[key], strict=True))
                for key, parts in match.items()
            },
            alignment.cost,
        )
        for match, alignment in zip(matches, alignments, strict=True)
    ]
