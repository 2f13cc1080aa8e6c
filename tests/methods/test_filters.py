import numpy as np
from scipy.ndimage import convolve1d
from scipy.optimize import minimize
from scipy.special import logsumexp

from napari_clm.methods import features, ranking

TAP_OFFSETS = np.array([(0, 0), (0, 3), (2, 1), (3, 3)])
INNER = slice(features.MARGIN_CELLS, -features.MARGIN_CELLS)


def compute_reference_channels(gray, global_contrast_weight):
    def pool_cells(plane):
        return plane.reshape(len(plane) // 2, 2, -1, 2).mean(axis=(1, 3))

    def blur_plane(plane, taps=(0.23, 0.54, 0.23)):
        return convolve1d(convolve1d(plane, taps, axis=0), taps, axis=1)

    def shift_image(down, across):
        return np.roll(gray, (-down, -across), (0, 1))

    gradient = (
        shift_image(1, 0) - shift_image(-1, 0) + 1j * (shift_image(0, 1) - shift_image(0, -1))
    )
    length = np.pad(pool_cells(abs(gradient))[1:-1, 1:-1], 1, mode="edge")
    contrast = (
        1
        + global_contrast_weight * length.mean()
        + (1 - global_contrast_weight) * blur_plane(length, features.WIDE_TAPS)
    )
    along = [(gradient * np.exp(-0.25j * np.pi * k)).real for k in range(8)]
    edges = [3.4 * (plane - abs(gradient) / 2**0.5) for plane in along]
    steps = ((1, 0, 3.0), (1, 1, 1.8), (0, 1, 3.0), (-1, 1, 1.8))
    ridges = [gain * (shift_image(y, x) + shift_image(-y, -x) - 2 * gray) for y, x, gain in steps]
    parts = [pool_cells(np.maximum(plane, 0)) for plane in (*edges, *ridges, *np.negative(ridges))]
    brightness = (
        (blur_plane(pool_cells(gray)) - blur_plane(pool_cells(gray), features.WIDE_TAPS))
        / 2
        / contrast
    )
    channels = [*(np.sqrt(blur_plane(plane) / contrast) for plane in (*parts, length)), brightness]
    return np.array(channels)[:, INNER, INNER]


def test_compute_responses_matches_scipy():
    rng = np.random.default_rng(0)
    window = rng.uniform(0, 255, (30, 36)).astype(np.float32)
    weights = rng.normal(size=(features.CHANNEL_COUNT, len(TAP_OFFSETS))).astype(np.float32)
    responses = features.compute_responses(window[None], TAP_OFFSETS, weights.reshape(1, -1), 0.4)[
        0
    ]
    channels = compute_reference_channels(window.astype(float), 0.4)
    expected = [
        [(channels[:, y:, x:][:, *TAP_OFFSETS.T] * weights).sum() for x in range(11)]
        for y in range(8)
    ]
    np.testing.assert_allclose(responses, expected, atol=1e-3)


def test_extract_features_agrees_with_compute_responses():
    rng = np.random.default_rng(1)
    windows = rng.uniform(0, 255, (2, 30, 30)).astype(np.float32)
    filters = rng.normal(size=(2, features.CHANNEL_COUNT * len(TAP_OFFSETS))).astype(np.float32)
    corners = rng.integers(8, size=(2, 5, 2))
    patches = np.empty((2, 5, filters.shape[1]), np.float32)
    features.extract_features(windows, TAP_OFFSETS, corners, 0.4, np.arange(2), patches)
    maps = features.compute_responses(windows, TAP_OFFSETS, filters, 0.4)
    for index in range(2):
        expected = maps[index, *corners[index].T]
        np.testing.assert_allclose(patches[index] @ filters[index], expected, atol=1e-3)


def make_ranked_patches(sample_count):
    patches = np.random.default_rng(2).normal(size=(sample_count, 7, 4, 5)).astype(np.float32)
    patches[:, 0] += 0.3
    return patches


def test_train_filter_approaches_scipy_minimum():
    patches = make_ranked_patches(80)
    differences = (patches[:, :1] - patches).reshape(80, 7, -1)
    penalty = ranking.WEIGHT_DECAY * 0.5 * (differences[:, 1:] ** 2).mean()

    def compute_loss(weights):
        return logsumexp(-differences @ weights, axis=1).mean() + penalty / 2 * weights @ weights

    assert (
        compute_loss(ranking.train_filter(patches, 0.5))
        < 1.01 * minimize(compute_loss, np.zeros(20)).fun
    )


def test_train_filters_ignores_masked_samples():
    patches = make_ranked_patches(60)
    patches[10:35, 0, 0] += 0.6  # Only this fold's positives differ in the first channel.
    train_mask = np.ones((2, 60), bool)
    train_mask[1, 10:35] = False
    ridge = ranking.Ridge(0.5, np.zeros((4, 4), np.float32), np.zeros(5, np.float32))
    (full_filter, fold_filter), scores = ranking.train_filters(patches, ridge, train_mask)
    expected = ranking.train_filter(patches[train_mask[1]], 0.5)
    assert np.linalg.norm(fold_filter - expected) < 0.15 * np.linalg.norm(full_filter - expected)
    np.testing.assert_allclose(scores[1], patches.reshape(60, 7, -1) @ fold_filter, atol=1e-4)
