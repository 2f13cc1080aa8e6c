"""The outlines of boxes and ellipsoids on a slice, and their wireframes for the 3-D view.

Each function returns (k, 2, 3) world vectors, and the (k,) index of the shape of each vector.
"""

import itertools

import numpy as np

from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.ui.layers.slice_geometry import Pane
from napari_clm.ui.layers.vectors import make_ellipse_vectors, make_path_vectors

type IndexedVectors = tuple[FloatArray, IntArray]

# The pairs of corner indices that differ in one bit.
BOX_EDGES = np.array(
    [pair for pair in itertools.combinations(range(8), 2) if (pair[0] ^ pair[1]).bit_count() == 1]
)


def make_box_wireframes(corners: FloatArray) -> IndexedVectors:
    """Return the edges of boxes with (n, 8, 3) `corners`, ordered as `VoxelGrid.corners`."""
    return make_path_vectors(corners[:, BOX_EDGES]), np.arange(len(corners)).repeat(len(BOX_EDGES))


def make_box_sections(corners: FloatArray, pane: Pane) -> IndexedVectors:
    """Return the polygons in which the slice of `pane` cuts boxes with (n, 8, 3) `corners`."""
    depths = pane.project_points(corners)[..., 2][:, BOX_EDGES]
    is_cut = (depths[..., 0] > 0) != (depths[..., 1] > 0)
    vectors: list[FloatArray] = [np.empty((0, 2, 3))]
    indices = []
    for index in np.flatnonzero(is_cut.any(axis=1)):
        starts, ends = corners[index, BOX_EDGES[is_cut[index]].T]
        start_depths, end_depths = depths[index, is_cut[index]].T
        vertices = starts + (ends - starts) * (start_depths / (start_depths - end_depths))[:, None]
        rows, columns, _ = pane.matrix @ (vertices - vertices.mean(axis=0)).T
        order = np.arctan2(rows, columns).argsort()
        vectors.append(make_path_vectors(vertices[[*order, order[0]]]))
        indices += [index] * len(order)
    return np.concatenate(vectors), np.array(indices, dtype=np.intp)


def make_ellipsoid_silhouettes(
    centers: FloatArray, covariances: FloatArray, matrix: FloatArray
) -> IndexedVectors:
    """Return the 1-sigma outlines of (n, 3, 3) `covariances` at (n, 3) `centers`.

    Each is the marginal on the first two rows of the (3, 3) `matrix`, at the depth of its center.
    """
    indices = np.flatnonzero(np.isfinite(covariances).all(axis=(1, 2)))
    projected = matrix[:2] @ covariances[indices] @ matrix[:2].T
    vectors = make_ellipse_vectors(np.zeros((len(indices), 2)), projected)
    vectors = vectors @ np.linalg.inv(matrix)[:, :2].T
    indices = indices.repeat(len(vectors) // max(len(indices), 1))
    vectors[:, 0] += centers[indices]
    return vectors, indices


def make_ellipsoid_wireframes(centers: FloatArray, covariances: FloatArray) -> IndexedVectors:
    """Return the silhouettes of each ellipsoid along the three world axes."""
    parts = [
        make_ellipsoid_silhouettes(centers, covariances, np.roll(np.eye(3), shift, axis=0))
        for shift in range(3)
    ]
    return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
