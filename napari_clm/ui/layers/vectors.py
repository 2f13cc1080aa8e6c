"""Build data for napari Vectors layers: (k, 2, ndim) arrays of start points and directions."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from qtpy.QtGui import QColor

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.scheme import Scheme
from napari_clm.methods.pose import as_complex, as_points

ELLIPSE_SEGMENT_COUNT = 16
ARROWHEAD_FACTORS = (-0.25 + 0.12j, -0.25 - 0.12j)  # Complex multiples of an arrow's shaft.


def get_outline_polylines(scheme: Scheme, points: FloatArray) -> list[FloatArray]:
    """Return a polyline for each outline of `scheme`. A closed one repeats its first point."""
    return [points[scheme.get_indices(outline.path)] for outline in scheme.outlines]


def make_path_vectors(paths: FloatArray) -> FloatArray:
    """Return vectors for the segments of (..., k, ndim) `paths` of equal length."""
    vectors = np.stack([paths[..., :-1, :], np.diff(paths, axis=-2)], axis=-2)
    return vectors.reshape(-1, 2, paths.shape[-1])


def make_polyline_vectors(polylines: Iterable[ArrayLike]) -> FloatArray:
    """Return vectors for (k, ndim) `polylines`, omitting segments with a NaN endpoint."""
    segments = [make_path_vectors(np.asarray(polyline, dtype=float)) for polyline in polylines]
    vectors = np.concatenate(segments or [np.empty((0, 2, 2))])
    return vectors[np.isfinite(vectors).all(axis=(1, 2))]


def make_ellipse_vectors(centers: FloatArray, covariances: FloatArray) -> FloatArray:
    """Return vectors for the 1-sigma ellipses of (n, 2, 2) `covariances` at (n, 2) `centers`."""
    is_finite = np.isfinite(covariances).all(axis=(1, 2))
    variances, axes = np.linalg.eigh(covariances[is_finite])
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_SEGMENT_COUNT + 1)
    circle = np.array([np.cos(angles), np.sin(angles)])
    boundaries = (axes * np.sqrt(np.maximum(variances, 0))[:, None]) @ circle
    return make_path_vectors(centers[is_finite, None] + boundaries.swapaxes(1, 2))


def make_arrow_vectors(tails: FloatArray, tips: FloatArray) -> FloatArray:
    """Return vectors for arrows from (n, 2) `tails` to `tips`: a shaft and two head lines each."""
    shafts = as_complex(tips - tails)
    lines = [
        (tails, tips - tails),
        *((tips, as_points(shafts * factor)) for factor in ARROWHEAD_FACTORS),
    ]
    return np.concatenate([np.stack(line, axis=1) for line in lines])


def make_box_vectors(boxes: FloatArray) -> FloatArray:
    """Return vectors for the edges of `boxes`, given as (k, 4, 2) corners."""
    return make_path_vectors(boxes[:, [0, 1, 2, 3, 0]])


def make_dashed_vectors(lines: FloatArray, dash_count: int = 7) -> FloatArray:
    """Split each of the (k, 2, ndim) vectors `lines` into dashes, with a dash at both ends."""
    segment_count = 2 * dash_count - 1
    starts = (
        lines[:, None, 0]
        + lines[:, None, 1] * (np.arange(0, segment_count, 2) / segment_count)[:, None]
    )
    steps = np.broadcast_to(lines[:, None, 1] / segment_count, starts.shape)
    return np.stack([starts, steps], axis=2).reshape(-1, *lines.shape[1:])


def merge_colored_vectors(*parts: tuple[np.ndarray, str]) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate (vectors, color) `parts`, and return the vectors and their (k, 4) RGBA colors.

    Each Vectors layer compiles a shader whenever it changes, so one layer is faster than two.
    """
    rgba_colors = np.array([QColor(name).getRgbF() for _, name in parts])
    counts = [len(vectors) for vectors, _ in parts]
    return np.concatenate([vectors for vectors, _ in parts]), np.repeat(rgba_colors, counts, axis=0)
