"""Selects the implementation of the feature channels for a number of dimensions."""

from collections.abc import Callable
from typing import NamedTuple

from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.methods import features, volume_features


class FeatureSet(NamedTuple):
    """The functions of `features`, or their counterparts in `volume_features`."""

    channel_count: int
    compute_window_side: Callable[[int], int]
    compute_responses: Callable[[FloatArray, IntArray, FloatArray, float], FloatArray]
    extract_features: Callable[[FloatArray, IntArray, IntArray, float, IntArray, FloatArray], None]


FEATURE_SETS = {
    ndim: FeatureSet(
        module.CHANNEL_COUNT,
        module.compute_window_side,
        module.compute_responses,
        module.extract_features,
    )
    for ndim, module in ((2, features), (3, volume_features))
}
