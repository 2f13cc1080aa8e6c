import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from napari_clm.analysis.mosaic import build_mosaic, compute_bounding_box, compute_patch_corners
from napari_clm.methods.fit import Patch
from napari_clm.methods.pyramid import compute_grid_axes


def make_patch(values, center=(10.0, 20.0), step=1.0, search_radius=(0, 0)):
    values = np.array(values, dtype=float)
    return Patch(
        0, np.array(center), compute_grid_axes(complex(step)), values.shape, search_radius, values
    )


def get_value_at(mosaic, point):
    return mosaic.values[tuple(np.round((point - mosaic.origin) / mosaic.step).astype(int))]


def test_compute_patch_corners_encloses_elements_and_search_window():
    rotated = make_patch(np.zeros((3, 5)), step=2j, search_radius=(1, 0))
    assert np.ptp(compute_patch_corners([rotated])[0], axis=0) == pytest.approx([10, 6])
    assert np.ptp(compute_patch_corners([rotated], window=True)[0], axis=0) == pytest.approx(
        [10, 10]
    )
    assert compute_patch_corners([rotated])[0].mean(axis=0) == pytest.approx([10, 20])


@pytest.mark.parametrize("step", [1.0, 2.5 * np.exp(0.7j), -1.5j])
def test_build_mosaic_resamples_rotated_patch_like_scipy(step):
    values = np.random.default_rng(0).random((5, 7))
    patch = make_patch(values, step=step)
    mosaic = build_mosaic([patch], peaks=True, side=90)
    positions = mosaic.origin + mosaic.step * np.moveaxis(np.indices(mosaic.values.shape), 0, -1)
    elements = (positions - patch.center) @ np.linalg.inv(patch.axes).T + [2, 3]
    expected = map_coordinates(values, np.moveaxis(elements, -1, 0), order=1, mode="nearest")
    distance_outside = (abs(elements - [2, 3]) - [2.5, 3.5]).max(axis=-1)
    inside = distance_outside < -1e-3
    assert mosaic.values[inside] == pytest.approx(
        (expected[inside] - values.min()) / np.ptp(values), abs=1e-4
    )
    assert np.isnan(mosaic.values[distance_outside > 1e-3]).all()


def test_build_mosaic_takes_mean_or_maximum_of_overlaps():
    pair = [make_patch([[0, 0, 1, 1]] * 4), make_patch([[1, 1, 0, 0]] * 4)]
    assert get_value_at(build_mosaic(pair), np.array([10, 21])) == pytest.approx(0.5)
    assert get_value_at(build_mosaic(pair, peaks=True), np.array([10, 21])) == pytest.approx(1)


def test_build_mosaic_blends_neighbors_without_seam():
    ramp = np.tile(np.arange(20.0), (20, 1))
    mosaic = build_mosaic([make_patch(ramp), make_patch(ramp, center=(10, 30))], side=120)
    assert np.nanmax(abs(np.diff(mosaic.values))) < 0.05


def test_build_mosaic_does_not_saturate_peak():
    spike = np.zeros((9, 9))
    spike[4, 4:6] = 10, 6
    mosaic = build_mosaic([make_patch(spike)])
    assert get_value_at(mosaic, np.array([10, 21])) < get_value_at(mosaic, np.array([10, 20])) - 0.1


def test_build_mosaic_keeps_nan_and_renders_constant_patch_gray():
    mosaic = build_mosaic([make_patch([[np.nan, np.nan, 7, 7]] * 4)])
    assert np.isnan(get_value_at(mosaic, np.array([10, 18.5])))
    assert get_value_at(mosaic, np.array([10, 21.5])) == 0.5
    assert build_mosaic([]) is None


def test_compute_bounding_box_clips_to_image():
    assert compute_bounding_box([make_patch(np.zeros((4, 4)))], (11, 100)).tolist() == [
        [8, 18],
        [10, 22],
    ]
    assert compute_bounding_box([make_patch(np.zeros((4, 4)))], (5, 5)) is None
