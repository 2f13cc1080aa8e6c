"""The choice of resolution levels, and of the landmarks that each searches."""

from typing import NamedTuple

import numpy as np

from napari_clm.core.frozen_model import IntArray
from napari_clm.methods.pose import compute_lengths
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.training_set import MAX_OBJECT_DIAGONALS

# The dictionaries are by ndim.
COARSEST_DIAGONALS = {2: 40, 3: 20}  # In pixels; it doubles at each level.
MAX_UPSAMPLING = {2: 3.3, 3: 2.4}  # Finer levels would only magnify the image's pixels.
SEARCH_RADII = {2: (10, 8), 3: (4, 4)}  # In a level's pixels: at the coarsest, and at the others.
# In a level's pixels. Of two closer landmarks, one is deferred to finer levels.
MIN_LANDMARK_SPACING = 2.5
# Schemes with more landmarks than this use a larger spacing, for speed.
DENSE_LANDMARK_COUNT, DENSE_MIN_LANDMARK_SPACING = 32, 4


class LevelSpec(NamedTuple):
    """A level's object diagonal and search radius, in its own pixels, and its landmarks."""

    diagonal: float
    search_radius: int
    landmark_indices: IntArray


def plan_levels(shape: ShapeModel, landmark_indices: IntArray) -> list[LevelSpec]:
    """Choose the resolutions, and which of `landmark_indices` are searched at each.

    The coarsest level is first. Closely spaced landmarks enter at finer levels, and the finest has
    all of them.
    """
    ndim, native_diagonal = shape.ndim, shape.size / shape.resolution
    diagonals = [float(COARSEST_DIAGONALS[ndim])]
    while 2 * diagonals[-1] <= min(
        MAX_OBJECT_DIAGONALS[ndim], MAX_UPSAMPLING[ndim] * native_diagonal
    ):
        diagonals.append(2 * diagonals[-1])
    positions = shape.mean[landmark_indices]
    min_spacing = (
        MIN_LANDMARK_SPACING
        if len(landmark_indices) <= DENSE_LANDMARK_COUNT
        else DENSE_MIN_LANDMARK_SPACING
    )
    nearest_distances, is_selected = np.full(len(positions), np.inf), np.zeros(len(positions), bool)
    levels: list[LevelSpec] = []
    for diagonal in diagonals:
        for index in range(len(positions)):
            if nearest_distances[index] * diagonal >= min_spacing or diagonal == diagonals[-1]:
                is_selected[index] = True
                nearest_distances = np.minimum(
                    nearest_distances, compute_lengths(positions - positions[index])
                )
        levels.append(
            LevelSpec(
                diagonal,
                SEARCH_RADII[ndim][bool(levels)],
                landmark_indices[is_selected],
            )
        )
    return levels
