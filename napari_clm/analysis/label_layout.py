"""Position text labels near their anchors, so that they cover neither each other nor any point."""

import numpy as np

from napari_clm.core.frozen_model import FloatArray

# Lengths are in the units of the output: screen pixels, or SVG user units.
POINT_RADIUS, BOX_MARGIN = 7, 2
GAPS = np.array([9, 14, 22, 36, 56, 80, 110, 150, 200])  # From an anchor to its label's box.
DIRECTION_COUNT = 16
LINE_CROSSING_COST = 18  # A label moves this much further to leave one line uncovered.
AMBIGUITY_COST = 10
OUT_OF_BOUNDS_COST = 1000
NO_BOXES = np.empty((0, 2, 2))

_ANGLES = np.linspace(0, 2 * np.pi, DIRECTION_COUNT, endpoint=False)
_DIRECTIONS = np.stack([np.sin(_ANGLES), np.cos(_ANGLES)], axis=1)


def place_labels(
    anchors: FloatArray,
    sizes: FloatArray,
    points: FloatArray,
    *,
    segments: FloatArray = NO_BOXES,
    occupied_boxes: FloatArray = NO_BOXES,
    bounds: FloatArray | None = None,
    max_gaps: FloatArray | float = np.inf,
) -> dict[int, FloatArray]:
    """Give each label in turn the nearest free box, preferring one that covers few lines.

    Coordinates are (row, column) in screen pixels, or in SVG units of a similar size.

    Parameters
    ----------
    anchors, sizes : (n, 2) arrays
        The point that each label refers to, and the label's height and width.
    points : (p, 2) array
        Markers that must stay visible, besides the anchors. NaN rows are ignored.
    segments : (s, 2, 2) array
        The start and end of each line.
    occupied_boxes : (k, 2, 2) array
        The minimum and maximum corners of other labels.
    bounds : (2, 2) array, optional
        The corners of the visible area, which a label leaves only if it has no other position.
    max_gaps : float or (n,) array
        The limit on each label's distance from its anchor.

    Returns
    -------
    dict
        The (2, 2) minimum and maximum corner by label index, omitting labels with no free box.
    """
    marker_boxes = np.vstack([points, anchors])[:, None] + [[-POINT_RADIUS], [POINT_RADIUS]]
    obstacles = np.concatenate([marker_boxes, occupied_boxes])
    boxes = {}
    max_gaps = np.broadcast_to(max_gaps, len(anchors))
    for index, (anchor, size) in enumerate(zip(anchors, sizes, strict=True)):
        gaps = GAPS[max_gaps[index] >= GAPS]
        # Offsets are on a square, so that a box clears its anchor in every direction.
        offsets = _DIRECTIONS / abs(_DIRECTIONS).max(axis=1, keepdims=True)
        centers = (anchor + offsets * (size / 2 + gaps[:, None, None])).reshape(-1, 2)
        candidates = np.stack([centers - size / 2, centers + size / 2], axis=1)
        is_blocked = (
            (candidates[:, None, 0] < obstacles[:, 1] + BOX_MARGIN)
            & (candidates[:, None, 1] > obstacles[:, 0] - BOX_MARGIN)
        ).all(axis=2)
        if not len(candidates := candidates[~is_blocked.any(axis=1)]):
            continue
        costs = np.linalg.norm(find_nearest_box_point(candidates, anchor) - anchor, axis=1)
        # A label beside another point would seem to name that point.
        distances = np.linalg.norm(
            find_nearest_box_point(candidates[:, None], points) - points, axis=2
        )
        costs += AMBIGUITY_COST * (distances < costs[:, None] - 1).any(axis=1)
        costs += LINE_CROSSING_COST * _count_crossings(candidates, segments)
        if bounds is not None:
            is_outside = (candidates[:, 0] < bounds[0]) | (candidates[:, 1] > bounds[1])
            costs += OUT_OF_BOUNDS_COST * is_outside.any(axis=1)
        boxes[index] = candidates[costs.argmin()]
        obstacles = np.concatenate([obstacles, [boxes[index]]])
    return boxes


def find_nearest_box_point(boxes: FloatArray, anchors: FloatArray) -> FloatArray:
    """Return the point of each (..., 2, 2) box nearest to its anchor: the end of a leader line."""
    return np.clip(anchors, boxes[..., 0, :], boxes[..., 1, :])


def _count_crossings(boxes: FloatArray, segments: FloatArray) -> FloatArray:
    """Count the segments that intersect each box, by the separating axis test."""
    half_sizes = np.diff(boxes, axis=1) / 2
    half_segments = np.diff(segments, axis=1)[:, 0] / 2
    offsets = boxes.mean(axis=1)[:, None] - segments.mean(axis=1)
    normals = half_segments[:, ::-1] * (-1, 1)
    overlaps = (abs(offsets) <= half_sizes + abs(half_segments)).all(axis=2)
    overlaps &= abs(np.vecdot(offsets, normals)) <= np.vecdot(half_sizes, abs(normals))
    return np.asarray(overlaps.sum(axis=1))
