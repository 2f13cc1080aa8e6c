"""Slide semilandmarks along their outlines (Gunz and Mitteroecker 2013, Hystrix 24, 103)."""

from enum import StrEnum
from itertools import pairwise

import numpy as np

from napari_clm.analysis.morphometrics.procrustes import (
    align_shapes,
    normalize_shapes,
    superimpose_shapes,
)
from napari_clm.analysis.morphometrics.thin_plate import ThinPlateSpline
from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.core.scheme import Scheme

ITERATION_COUNT = 4
MAX_STEP_HALVINGS = 4
MAX_CHUNK_ELEMENTS = 1 << 22  # Of the linear systems that are solved in one call.
RELATIVE_RIDGE = 1e-12  # Keeps a system regular where a tangent has length 0.


class SlidingCriterion(StrEnum):
    """What sliding minimizes between each shape and the mean shape."""

    BENDING = "bending"
    PROCRUSTES = "procrustes"


def list_sliding_segments(scheme: Scheme) -> list[IntArray]:
    """List the landmark indices along each part of an outline between two fixed points.

    A segment's inner points are semilandmarks. Fixed are the anchors, the ends of open outlines,
    the points that outlines share, and the first point of a closed outline with none of these.
    """
    names = [name for outline in scheme.outlines for name in outline.landmarks]
    occurrence_counts = np.bincount(scheme.get_indices(names), minlength=len(scheme))
    segments = []
    for outline in scheme.outlines:
        path = scheme.get_indices(outline.landmarks)
        is_fixed = np.isin(path, scheme.get_indices(scheme.list_anchors(outline)))
        is_fixed |= occurrence_counts[path] > 1
        if outline.closed:
            order = (np.arange(len(path) + 1) + is_fixed.argmax()) % len(path)
            path, is_fixed = path[order], is_fixed[order]
        is_fixed[[0, -1]] = True
        bounds = pairwise(is_fixed.nonzero()[0])
        segments += [path[start : end + 1] for start, end in bounds if end > start + 1]
    return segments


def slide_semilandmarks(
    shapes: FloatArray,
    segments: list[IntArray],
    criterion: SlidingCriterion,
    progress: Progress = ignore_progress,
) -> FloatArray:
    """Slide the inner points of `segments` along a cubic spline through each shape's points.

    Points stay on that spline, in order, and between their segment's ends. Each point's average
    slide over the shapes is removed: bending energy is otherwise least where all points gather.

    Parameters
    ----------
    shapes : (images, landmarks, ndim) array
        Complete.
    segments
        From `list_sliding_segments`.
    criterion, progress

    Returns
    -------
    (images, landmarks, ndim) array
        Normalized before sliding, and not rotated.
    """
    shapes = normalize_shapes(shapes)
    curves = _Curves(segments)
    parameters = np.tile(curves.initial_parameters, (len(shapes), 1))
    chunk_size = max(MAX_CHUNK_ELEMENTS // max(len(curves.indices) ** 2, shapes[0].size), 1)
    slid = shapes.copy()
    for iteration in range(ITERATION_COUNT):
        _, mean = align_shapes(slid)
        is_bending = criterion is SlidingCriterion.BENDING
        metric = ThinPlateSpline(mean).bending_matrix if is_bending else None
        chunks = [slice(start, start + chunk_size) for start in range(0, len(shapes), chunk_size)]
        for index, chunk in enumerate(chunks):
            progress((iteration + index / len(chunks)) / ITERATION_COUNT, "Sliding semilandmarks")
            parameters[chunk] = _step_parameters(
                curves, shapes[chunk], parameters[chunk], mean, metric
            )
        parameters += curves.initial_parameters - parameters.mean(axis=0)
        parameters = curves.constrain_parameters(parameters)
        for chunk in chunks:
            slid[chunk], _ = curves.evaluate_points(shapes[chunk], parameters[chunk])
    return slid


class _Curves:
    """Catmull-Rom splines through the segments, parametrized by the index in their concatenation.

    Attributes
    ----------
    indices : (semilandmarks,) array
        The landmark index of each semilandmark.
    initial_parameters : (semilandmarks,) array
    """

    def __init__(self, segments: list[IntArray]) -> None:
        self._path = np.concatenate(segments)
        lengths = np.array([len(segment) for segment in segments])
        ends = np.repeat(lengths.cumsum() - 1, lengths)
        starts = ends - np.repeat(lengths - 1, lengths)
        knots = np.arange(len(self._path))
        self._previous, self._next = np.maximum(knots - 1, starts), np.minimum(knots + 1, ends)
        is_inner = (starts < knots) & (knots < ends)
        self._minimum, self._maximum = starts[is_inner], ends[is_inner]
        self.indices = self._path[is_inner]
        self.initial_parameters = knots[is_inner].astype(float)

    def constrain_parameters(self, parameters: FloatArray) -> FloatArray:
        """Keep the (images, semilandmarks) `parameters` in order, and within their segments."""
        return np.sort(parameters.clip(self._minimum, self._maximum), axis=1)

    def evaluate_points(
        self, shapes: FloatArray, parameters: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return `shapes` with their semilandmarks at `parameters`, and the derivatives there."""
        points = shapes[:, self._path]
        spans = (self._next - self._previous)[:, None]
        slopes = (points[:, self._next] - points[:, self._previous]) / spans
        knots = np.minimum(parameters.astype(int), self._maximum - 1)
        t, images = (parameters - knots)[..., None], np.arange(len(shapes))[:, None]
        start, start_slope = points[images, knots], slopes[images, knots]
        chord = points[images, knots + 1] - start
        cubic = start_slope + slopes[images, knots + 1] - 2 * chord
        quadratic = chord - start_slope - cubic
        slid = shapes.copy()
        slid[:, self.indices] = start + t * (start_slope + t * (quadratic + t * cubic))
        return slid, start_slope + t * (2 * quadratic + 3 * t * cubic)


def _step_parameters(
    curves: _Curves,
    shapes: FloatArray,
    parameters: FloatArray,
    mean: FloatArray,
    metric: FloatArray | None,
) -> FloatArray:
    """Take one Gauss-Newton step on trace(Rᵀ M R), for the residual R from the fitted `mean`.

    M is `metric`, or the identity if that is None. A step is halved until it lowers the energy.
    """
    slid, tangents = curves.evaluate_points(shapes, parameters)
    targets = superimpose_shapes(mean, slid)

    def compute_energies(points: FloatArray, images: IntArray) -> tuple[FloatArray, FloatArray]:
        residuals = points - targets[images]
        gradients = residuals if metric is None else (residuals.mT @ metric).mT
        return (residuals * gradients).sum(axis=(1, 2)), gradients

    pending = np.arange(len(shapes))
    energies, gradients = compute_energies(slid, pending)
    slopes = (tangents * gradients[:, curves.indices]).sum(axis=2)
    if metric is None:
        steps = -slopes / ((tangents**2).sum(axis=2) + RELATIVE_RIDGE)
    else:
        hessians = metric[np.ix_(curves.indices, curves.indices)] * (tangents @ tangents.mT)
        diagonals = np.einsum("...ii->...i", hessians)  # A writable view.
        diagonals += RELATIVE_RIDGE * (1 + diagonals.max(axis=1, keepdims=True))
        steps = -np.linalg.solve(hessians, slopes[..., None])[..., 0]
    parameters = parameters.copy()
    for halving_count in range(MAX_STEP_HALVINGS + 1):
        trial = curves.constrain_parameters(parameters[pending] + steps[pending] / 2**halving_count)
        points, _ = curves.evaluate_points(shapes[pending], trial)
        is_lower = compute_energies(points, pending)[0] < energies[pending]
        parameters[pending[is_lower]] = trial[is_lower]
        pending = pending[~is_lower]
    return parameters
