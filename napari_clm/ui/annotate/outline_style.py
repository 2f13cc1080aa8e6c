"""How outlines are drawn: their colors, and uncertainty that leaves the edge visible."""

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.scheme import Scheme
from napari_clm.ui.layers.vectors import make_polyline_vectors, merge_colored_vectors

# No orange, which marks a model's points. Saturated, since a thin line has no border.
OUTLINE_COLORS = (
    "#1e90ff", "#2fd07f", "#ff6fb5", "#f0e442", "#b18cff", "#22d3d3", "#ff5c4d", "#b5d96a"
)  # fmt: skip


def get_outline_colors(scheme: Scheme) -> dict[str, str]:
    """Return the color of each outline of `scheme`, by name. Those of one label share a color."""
    indices: dict[int | str, int] = {}
    return {
        outline.name: OUTLINE_COLORS[
            indices.setdefault(outline.label or outline.name, len(indices)) % len(OUTLINE_COLORS)
        ]
        for outline in scheme.outlines
    }


def make_outline_vectors(
    scheme: Scheme, polylines: list[FloatArray]
) -> tuple[FloatArray, FloatArray | str]:
    """Return the vectors of the outlines' `polylines`, and their (k, 4) colors or single color."""
    colors = list(get_outline_colors(scheme).values())
    vectors = make_polyline_vectors(polylines)
    if len(set(colors)) < 2 or not len(vectors):
        return vectors, OUTLINE_COLORS[0]
    parts = (make_polyline_vectors([polyline]) for polyline in polylines)
    return merge_colored_vectors(*zip(parts, colors, strict=True))


def project_onto_normals(scheme: Scheme, points: FloatArray, covariances: FloatArray) -> FloatArray:
    """Remove the variance along a 2-D outline from the (n, 2, 2) `covariances` of its points.

    Their ellipses are then bars across the edge. Anatomical points and the ends of an open outline
    keep their covariance, since they do not slide.
    """
    covariances = covariances.copy()
    for outline in scheme.outlines if scheme.ndim == 2 else ():
        indices = scheme.get_indices(outline.landmarks)
        tangents = np.roll(points[indices], -1, axis=0) - np.roll(points[indices], 1, axis=0)
        lengths = np.linalg.norm(tangents, axis=1)
        is_sliding = ~np.isin(outline.landmarks, scheme.list_anchors(outline)) & (lengths > 0)
        is_sliding[[0, -1]] &= outline.closed
        normals = tangents[is_sliding, ::-1] * (1, -1) / lengths[is_sliding, None]
        projections = normals[:, :, None] * normals[:, None, :]
        indices = indices[is_sliding]
        covariances[indices] = projections @ covariances[indices] @ projections
    return covariances
