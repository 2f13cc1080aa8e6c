"""Space an outline's points along a smooth curve through clicked points."""

from itertools import pairwise

import numpy as np

from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import FloatArray, IntArray

NO_INDEX = -1  # The index of a knot that only shapes the curve and is not an outline point.
SAMPLES_PER_SPAN = 64  # Line segments that approximate the curve between two knots.
MIN_CHORD_LENGTH = 1e-6  # Keeps the spline parameter strictly increasing at a repeated knot.


def resample_spline(
    knots: FloatArray, indices: IntArray, point_count: int, closed: bool
) -> FloatArray:
    """Space an outline's points evenly between its anchors, on the spline through `knots`.

    Parameters
    ----------
    knots : (k, ndim) array
        Points in order along the outline, in isotropic coordinates.
    indices : (k,) array
        For each knot, the index of the outline point that lies exactly on it (an anchor), or
        `NO_INDEX` if it only shapes the curve. The anchors' indices ascend, and the first knot is
        an anchor. On an open outline the last knot is one too.
    point_count : int
        The number of points of the outline.
    closed : bool
        Whether the curve returns from the last knot to the first.

    Returns
    -------
    (point_count, ndim) array
        NaN beyond the first and last anchor of an open outline.
    """
    min_count = 3 if closed else 2
    if len(np.unique(knots, axis=0)) < min_count:
        raise ClmError(f"Click at least {min_count} different points along the outline.")
    spans = _sample_spline_spans(knots, closed)
    if closed:
        indices = np.append(indices, indices[0] + point_count)
    points = np.full((point_count, knots.shape[1]), np.nan)
    for start, end in pairwise(np.flatnonzero(indices != NO_INDEX)):
        section = np.arange(indices[start], indices[end] + 1)
        curve = spans[start:end].reshape(-1, knots.shape[1])
        points[section % point_count] = _interpolate_polyline(
            curve, np.linspace(0, 1, len(section))
        )
    return points


def sample_spline(knots: FloatArray, closed: bool, samples_per_span: int = 8) -> FloatArray:
    """Return the spline through the (k, ndim) `knots` as a polyline.

    Knot i is vertex ``i * samples_per_span``. A closed curve does not repeat its first vertex.
    """
    spans = _sample_spline_spans(knots, closed, samples_per_span)
    curve = spans[:, :-1].reshape(-1, knots.shape[1])
    return curve if closed else np.vstack([curve, knots[-1]])


def _sample_spline_spans(
    knots: FloatArray, closed: bool, samples_per_span: int = SAMPLES_PER_SPAN
) -> FloatArray:
    """Sample the cubic spline between consecutive knots, as a (spans, samples, 2) array.

    The parameterization is centripetal (the square root of each chord length), which overshoots
    less than chord length where knots are dense at a corner.
    """
    from scipy.interpolate import CubicSpline

    if closed:
        knots = np.vstack([knots, knots[0]])
    steps = np.sqrt(np.maximum(_compute_chord_lengths(knots), MIN_CHORD_LENGTH))
    parameter = np.append(0, np.cumsum(steps))
    spline = CubicSpline(parameter, knots, bc_type="periodic" if closed else "natural")
    return spline(np.linspace(parameter[:-1], parameter[1:], samples_per_span + 1, axis=1))


def _interpolate_polyline(curve: FloatArray, fractions: FloatArray) -> FloatArray:
    """Return the points at `fractions` of the arc length of the (n, 2) polyline `curve`."""
    arc_lengths = np.append(0, np.cumsum(_compute_chord_lengths(curve)))
    return np.column_stack(
        [np.interp(fractions * arc_lengths[-1], arc_lengths, axis) for axis in curve.T]
    )


def _compute_chord_lengths(points: FloatArray) -> FloatArray:
    return np.linalg.norm(np.diff(points, axis=0), axis=1)
