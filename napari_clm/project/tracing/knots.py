"""The clicked points of an outline, and the orders in which they can be read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.core.spline import NO_INDEX, resample_spline
from napari_clm.methods.pose import compute_bbox_diagonal

# Of the outline's diagonal. An edge click this near an anchor repeats it, and would kink the curve.
DUPLICATE_DISTANCE = 0.015
LENGTH_TOLERANCE = 1e-6  # Pixels. Orders that tie within this keep the order of clicking.


@dataclass(frozen=True, eq=False)
class Knots:
    """The arguments of `resample_spline`, and how they differ from the order of clicking."""

    points: FloatArray
    indices: IntArray
    count: int
    closed: bool
    is_reversed: bool = False
    is_shifted: bool = False

    def resample(self) -> FloatArray:
        """Return the outline's (count, 2) points."""
        return resample_spline(self.points, self.indices, self.count, self.closed)

    def iter_orders(self) -> Iterator[Self]:
        """Yield these knots, then the same curve in each other direction and from each anchor."""
        anchor_indices = self.indices[self.indices != NO_INDEX]
        forward = np.arange(len(self.points))
        backward = np.roll(forward[::-1], 1 if self.closed else 0)
        for order in (forward, backward):
            starts = np.flatnonzero(self.indices[order] != NO_INDEX) if self.closed else [0]
            for start in starts:
                rolled = np.roll(order, -start)
                indices = self.indices[rolled]
                indices[indices != NO_INDEX] = anchor_indices
                yield replace(
                    self,
                    points=self.points[rolled],
                    indices=indices,
                    is_reversed=self.is_reversed != (order is backward),
                    is_shifted=bool(start),
                )


def merge_clicks(anchors: FloatArray, edge_clicks: FloatArray, closed: bool) -> Knots:
    """Interleave an outline's known points with clicks along its edge, by the shortest path.

    Parameters
    ----------
    anchors : (m, 2) array
        The outline's points, NaN where they are to be spaced.
    edge_clicks : (k, 2) array
        In order along the edge, in either direction and, if `closed`, from any start.
    closed : bool

    Returns
    -------
    Knots
        Without the clicks that repeat an anchor.
    """
    anchor_indices = np.flatnonzero(~np.isnan(anchors[:, 0]))
    anchor_points = anchors[anchor_indices]
    distances = np.linalg.norm(edge_clicks[:, None] - anchor_points, axis=2).min(axis=1)
    size = compute_bbox_diagonal(np.vstack([anchor_points, edge_clicks]))
    points = np.vstack([anchor_points, edge_clicks[distances > DUPLICATE_DISTANCE * size]])
    indices = np.pad(
        anchor_indices, (0, len(points) - len(anchor_points)), constant_values=NO_INDEX
    )
    lengths = np.linalg.norm(points[:, None] - points, axis=2).tolist()
    anchor_order = [*range(len(anchor_points)), *([0] if closed else [])]
    forward = list(range(len(anchor_points), len(points)))
    best_length, best_path, is_reversed = np.inf, anchor_order, False
    for order in (forward, forward[::-1]):
        for start in range(max(len(order), 1) if closed else 1):
            length, path = _find_shortest_merge(
                lengths, anchor_order, order[start:] + order[:start]
            )
            if length < best_length - LENGTH_TOLERANCE:
                best_length, best_path, is_reversed = length, path, order is not forward
    best_path = best_path[: len(points)]
    return Knots(points[best_path], indices[best_path], len(anchors), closed, is_reversed)


def _find_shortest_merge(
    lengths: list[list[float]], anchors: list[int], clicks: list[int]
) -> tuple[float, list[int]]:
    """The shortest path from the first to the last of `anchors` that keeps both lists' orders.

    Dynamic programming: `paths[i, j]` holds the shortest paths over the first `i` anchors and `j`
    clicks, at most one that ends on an anchor and one that ends on a click.
    """

    def extend_path(key: tuple[int, int], knot: int) -> tuple[float, list[int]]:
        length, path = min((total + lengths[path[-1]][knot], path) for total, path in paths[key])
        return length, [*path, knot]

    paths = {(1, 0): [(0.0, anchors[:1])]}
    for i in range(1, len(anchors)):
        for j in range(i == 1, len(clicks) + 1):
            paths[i, j] = [extend_path((i - 1, j), anchors[i - 1])] if i > 1 else []
            if j:
                paths[i, j].append(extend_path((i, j - 1), clicks[j - 1]))
    return extend_path((len(anchors) - 1, len(clicks)), anchors[-1])
