"""The directions in which landmarks are free to slide along their outlines."""

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.scheme import Scheme
from napari_clm.methods.pose import compute_lengths


def compute_sliding_tangents(scheme: Scheme, points: FloatArray) -> FloatArray:
    """Return each landmark's unit tangent if it slides, else zero.

    A point slides along an outline unless it is an anatomical point, the end of an open outline,
    or on several outlines.

    Parameters
    ----------
    scheme : Scheme
    points : (n, ndim) ndarray
        A shape, which gives the tangents.

    Returns
    -------
    (n, ndim) ndarray
    """
    tangents, outline_counts = np.zeros(points.shape), np.zeros(len(scheme), int)
    for outline in scheme.outlines:
        indices = scheme.get_indices(outline.landmarks)
        path = points[indices]
        tangents[indices] = np.roll(path, -1, axis=0) - np.roll(path, 1, axis=0)
        tangents[scheme.get_indices(scheme.list_anchors(outline))] = 0
        if not outline.closed:
            tangents[indices[[0, -1]]] = 0
        outline_counts[indices] += 1
    lengths = compute_lengths(tangents)
    is_sliding = (outline_counts == 1) & (lengths > 0)
    return tangents / np.where(is_sliding, lengths, np.inf)[:, None]


def compute_normal_projections(scheme: Scheme, points: FloatArray) -> FloatArray:
    """Return (n, ndim, ndim) projections that remove the tangents of `compute_sliding_tangents`."""
    tangents = compute_sliding_tangents(scheme, points)
    return np.eye(points.shape[1]) - tangents[:, :, None] * tangents[:, None, :]
