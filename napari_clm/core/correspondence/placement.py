"""Choose how many points an outline has, and where they lie on the template."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from napari_clm.core.correspondence.curves import (
    Curve,
    compute_perimeter,
    compute_tangents,
    interpolate_curve,
    to_points,
)
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.regions import compute_dice, fill_polygon
from napari_clm.core.spline import sample_spline

POINT_COUNTS = (16, 20, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192)
TARGET_DICE = 0.995  # The mean, between a contour and the spline through its points.
MIN_POINT_SPACING = 3.0  # In pixels. Closer points only follow the pixel grid.
MAX_TRIAL_CURVES = 12
MAX_TRIAL_SIZE = 512  # In pixels. A larger curve is scaled down to compute its Dice coefficient.
UNIFORM_DENSITY = 1.0  # Added to the square root of the curvature, which is 1 on a circle.


class CurveMatch(NamedTuple):
    """A curve, and the increasing fractions of its perimeter that match the template's nodes."""

    curve: Curve
    fractions: FloatArray

    def locate_points(self, positions: FloatArray) -> Curve:
        """Return the points of the curve that match the fractions `positions` of the template."""
        fractions = np.append(self.fractions, self.fractions[0] + 1)
        nodes = np.linspace(0, 1, len(fractions))
        return interpolate_curve(self.curve, np.interp(positions % 1, nodes, fractions))


def select_positions(
    template: Curve, matches: Sequence[CurveMatch], max_count: int, count: int | None = None
) -> FloatArray:
    """Return the fractions of the template's perimeter at which the outline's points lie.

    Their density grows with the square root of the curvature, which equalizes the distance from
    chords to the curve. The first point is at the sharpest corner. Without `count`, their number
    is the lowest, up to `max_count`, that reproduces the curves of `matches` to `TARGET_DICE`.
    """
    tangents = compute_tangents(template, 0.7)
    turns = abs(np.angle(np.roll(tangents, -1) / np.roll(tangents, 1))) / 2
    curvature = gaussian_filter1d(turns, 0.7, mode="wrap") * len(template) / (2 * np.pi)
    first = curvature.argmax()
    density = np.roll(UNIFORM_DENSITY + np.sqrt(curvature), -first)
    cumulative = np.append(0, np.cumsum(density + np.roll(density, -1)))
    nodes = np.linspace(0, 1, len(cumulative)) + first / len(template)

    def distribute_points(point_count: int) -> FloatArray:
        return np.interp(np.arange(point_count) / point_count, cumulative / cumulative[-1], nodes)

    if count is not None:
        return distribute_points(count)
    perimeter = np.median([compute_perimeter(match.curve) for match in matches])
    limit = min(max_count, perimeter / MIN_POINT_SPACING)
    trial_matches = matches[:: -(-len(matches) // MAX_TRIAL_CURVES)]
    for point_count in [n for n in POINT_COUNTS if n <= limit] or POINT_COUNTS[:1]:
        positions = distribute_points(point_count)
        if np.mean([_compute_spline_dice(m, positions) for m in trial_matches]) >= TARGET_DICE:
            break
    return positions


def _compute_spline_dice(match: CurveMatch, positions: FloatArray) -> float:
    contour = to_points(match.curve)
    spline = sample_spline(to_points(match.locate_points(positions)), closed=True)
    origin = np.floor(np.minimum(contour.min(axis=0), spline.min(axis=0)))
    size = np.maximum(contour.max(axis=0), spline.max(axis=0)) - origin
    scale = min(1, MAX_TRIAL_SIZE / size.max())
    shape = tuple((size * scale).astype(int) + 2)
    return compute_dice(*(fill_polygon((p - origin) * scale, shape) for p in (contour, spline)))
