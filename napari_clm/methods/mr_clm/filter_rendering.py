"""Rendering filters as the gray patterns that they respond to. No training pixels are involved."""

from functools import cache

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.methods import features, volume_features
from napari_clm.methods.mr_clm.patch_spec import PATCH_SPECS
from napari_clm.methods.pose import as_complex, compute_lengths

# A basis function's sigma in pixels, and its growth per pixel of distance from the patch center.
BASIS_SIGMA, BASIS_SIGMA_SLOPE = 1.4, 0.14


def render_filters(filters: FloatArray, ndim: int) -> FloatArray:
    """Render (m, weights) `filters` as squares or cubes: sums of edges, ridges and blobs."""
    return (filters @ _make_channel_basis(ndim)).reshape(-1, *(PATCH_SPECS[ndim].side,) * ndim)


@cache
def _make_channel_basis(ndim: int) -> FloatArray:
    """Return the (weights, pixels) pattern that excites each channel at each tap."""
    spec = PATCH_SPECS[ndim]
    positions = np.indices((spec.side,) * ndim).reshape(ndim, -1).T - (spec.side - 1) / 2
    centers = features.CELL_SIZE * (spec.tap_offsets[:, None] - spec.radius)
    sigmas = BASIS_SIGMA + BASIS_SIGMA_SLOPE * compute_lengths(centers.astype(float))
    offsets = (positions - centers) / sigmas[..., None]
    profiles = _make_image_profiles(offsets) if ndim == 2 else _make_volume_profiles(offsets)
    blobs = np.exp(-(offsets**2).sum(axis=-1) / 2)
    return np.asarray(profiles * blobs, np.float32).reshape(-1, len(positions))


def _make_image_profiles(offsets: FloatArray) -> FloatArray:
    """Return each channel's polynomial at (taps, pixels, 2) `offsets`."""
    count = features.DIRECTION_COUNT
    profiles = np.zeros((features.CHANNEL_COUNT, *offsets.shape[:2]))
    profiles[features.BRIGHTNESS_CHANNEL] = 1
    for direction in range(count):
        projections = (as_complex(offsets) * np.exp(-2j * np.pi * direction / count)).real
        profiles[direction] = projections
        sign = 1 if direction < count // 2 else -1
        profiles[features.FIRST_RIDGE_CHANNEL + direction] = sign * (projections**2 - 1)
    return profiles


def _make_volume_profiles(offsets: FloatArray) -> FloatArray:
    """The same in 3-D. The tensor channels have no polarity, so they are not drawn."""
    profiles = np.zeros((volume_features.CHANNEL_COUNT, *offsets.shape[:2]))
    profiles[:3] = np.moveaxis(offsets, -1, 0)
    profiles[volume_features.BRIGHTNESS_CHANNEL] = 1
    dark_spot, first = (offsets**2).mean(axis=-1) - 1, volume_features.FIRST_RIDGE_CHANNEL
    profiles[first : first + 2] = dark_spot, -dark_spot
    return profiles
