import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, map_coordinates

from napari_clm.core.image import Calibration, Image
from napari_clm.methods.pyramid import Pyramid

TEXTURE = gaussian_filter(np.random.default_rng(0).normal(size=(90, 130)), 2)


def standardize_values(values):
    return (values - values.mean()) / values.std()


def test_pyramid_rotated_windows_match_scipy_across_the_border():
    center, step = np.array([[10.3, 120.8]]), 0.9 * np.exp(0.7j)
    rows, columns = np.indices((21, 31))
    positions = complex(*center[0]) + step * (rows - 10 + 1j * (columns - 15))
    expected = map_coordinates(TEXTURE, [positions.real, positions.imag], order=1, mode="nearest")
    window = Pyramid(Image(TEXTURE)).sample_windows(center, step, (21, 31))[0]
    np.testing.assert_allclose(standardize_values(window), standardize_values(expected), atol=2e-3)


@pytest.mark.parametrize("step", [0.5, 1, 2, 4, 8j])
@pytest.mark.parametrize(
    "options", [{}, {"mirrored": True}, {"calibration": Calibration((1.5, 1.0))}]
)
def test_pyramid_octaves_preserve_positions(step, options):
    rows, columns = np.indices((301, 263))
    spot = np.array([[140.25, 101.5]])
    pixels = np.exp(-((rows - spot[0, 0]) ** 2 + (columns - spot[0, 1]) ** 2) / 200)
    pyramid = Pyramid(Image(pixels, **options))
    window = pyramid.sample_windows(pyramid.pixel_transform.to_isotropic(spot), step, (15, 15))[0]
    offsets = (np.indices(window.shape) - 7) * abs(step)
    assert np.abs((offsets * window).sum(axis=(1, 2)) / window.sum()).max() < 0.05


@pytest.mark.parametrize(
    "recode",
    [
        lambda gray: gray.astype(np.uint16) * 16 + 100,
        lambda gray: gray.astype(np.int16) * 8 - 1024,
        lambda gray: gray / 255e6,
        lambda gray: (gray.astype(np.uint16) * 9).astype(">u2"),
    ],
)
def test_pyramid_is_invariant_to_dtype(recode):
    gray = np.uint8(128 + 25 * standardize_values(TEXTURE))
    windows = [
        Pyramid(Image(pixels)).sample_windows(np.array([[40.0, 60]] * 2), np.array([1, 3j]), (9, 9))
        for pixels in (gray, recode(gray))
    ]
    np.testing.assert_allclose(*windows, atol=0.05)


@pytest.mark.parametrize("pixels", [np.full((30, 30), np.nan), np.ones((1, 1), np.uint8)])
def test_pyramid_is_constant_for_degenerate_images_and_positions(pixels):
    centers = np.array([[5.0, 5], [np.nan, 0], [-1e30, np.inf]])
    assert np.ptp(Pyramid(Image(pixels)).sample_windows(centers, 3.0, (4, 4))) < 1e-3


def test_crop_levels_preserves_pixels_near_the_points():
    pyramid = Pyramid(Image(np.kron(TEXTURE, np.ones((12, 12))), mirrored=True))
    points = np.array([[400.0, 500], [600, 800]])
    before = pyramid.sample_windows(points, 2.0, (20, 20))
    pyramid.crop_levels(points, margin=50, finest_step=2)
    np.testing.assert_allclose(pyramid.sample_windows(points, 2.0, (20, 20)), before, atol=0.02)
