"""Whether an object's mirror image can be distinguished from the object by its shape."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from napari_clm.methods.rotations import find_nearest_rotations, list_reflections
from napari_clm.methods.shape import ShapeModel

MATCHING_ITERATIONS = 2
MAX_MATCHED_POINTS = 200  # Matching is cubic in the number of points.
MAX_MODE_STD = 2.5
# The residual of an asymmetric object, as a fraction of the diagonal, exceeds the first plus the
# second over the image count: the mean of a few symmetric objects is asymmetric by chance.
MIN_RESIDUAL, CHANCE_RESIDUAL = 0.018, 0.08


def is_asymmetric(shape: ShapeModel) -> bool:
    """Return whether the reflection of the mean shape lies outside the model's variation.

    The landmarks are matched to their reflections by position, so the scheme needs no symmetric
    pairs. A face is symmetric, and so is a spine if the training spines curve both ways.
    """
    stride = -(-len(shape.mean) // MAX_MATCHED_POINTS)
    mean = shape.mean[::stride] - shape.mean[::stride].mean(axis=0)
    displacements = []
    for reflection in mean @ list_reflections(shape.ndim):
        matched = reflection
        for _ in range(MATCHING_ITERATIONS):
            matched = matched[linear_sum_assignment(cdist(mean, matched, "sqeuclidean"))[1]]
            matched = matched @ find_nearest_rotations(matched.T @ mean)
        displacements.append((matched - mean).ravel())
    displacement = min(displacements, key=lambda vector: vector @ vector)
    modes = shape.modes.reshape(-1, *shape.mean.shape)[:, ::stride].reshape(-1, mean.size)
    limits = MAX_MODE_STD * np.sqrt(shape.variances)
    parameters = np.clip(stride * modes @ displacement, -limits, limits)
    residual = np.linalg.norm(displacement - parameters @ modes) / np.sqrt(len(mean))
    return bool(residual > MIN_RESIDUAL + CHANCE_RESIDUAL / len(shape.scores))
