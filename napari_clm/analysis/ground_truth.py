"""Select the points that an error may be measured against: those that a person placed."""

import numpy as np

from napari_clm.core.formatting import format_count
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.landmarks import Landmarks


def get_ground_truth(landmarks: Landmarks) -> FloatArray:
    """Return the points that a person placed.

    A model's point that was accepted unchanged is no ground truth: a similar model reproduces
    it, error included.

    Returns
    -------
    (n, ndim) array
        As `Landmarks.points`, NaN for a model's point and for a landmark without a position.
    """
    return np.where(landmarks.from_model[:, None], np.nan, landmarks.points)


def format_point_counts(scored_count: int, model_point_count: int) -> str:
    """Return sentences that say which points a mean error is of.

    Parameters
    ----------
    scored_count
        The number of points in the mean.
    model_point_count
        The number of points that were excluded because a model placed them.
    """
    if not model_point_count:
        return f"Scored {format_count(scored_count, 'labelled point')}."
    return (
        f"Scored {format_count(scored_count, 'point')} that a person placed; left out "
        f"{model_point_count:,} that a model placed. Corrections are a hard sample, so the error "
        "over all points may be lower."
    )
