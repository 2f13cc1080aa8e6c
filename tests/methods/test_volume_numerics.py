import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial.transform import Rotation

from napari_clm.core.image import VOLUME_CALIBRATION, Image
from napari_clm.methods import volume_features, volume_octaves
from napari_clm.methods.mr_clm.maps import add_maps
from napari_clm.methods.pose import Pose
from napari_clm.methods.pyramid import Pyramid
from napari_clm.methods.rotations import build_rotation_grid

RNG = np.random.default_rng(0)
TEXTURE = gaussian_filter(RNG.normal(size=(41, 36, 30)), 1.5).astype(np.float32)
ROTATION = Rotation.from_rotvec([0.9, -1.7, 0.4]).as_matrix()
OBLIQUE_AFFINE = np.vstack([np.column_stack([ROTATION * (1, -1, 3), (5, -7, 9)]), (0, 0, 0, 1)])


def list_offsets(shape):
    return np.moveaxis(np.indices(shape), 0, -1) - (np.array(shape) - 1) / 2


def test_pose_estimate_matches_scipy_in_3d():
    source, target = RNG.normal(size=(2, 7, 3))
    expected, _ = Rotation.align_vectors(target - target.mean(0), source - source.mean(0))
    pose = Pose.from_estimate(source, target)
    np.testing.assert_allclose(pose.matrix / pose.scale, expected.as_matrix(), atol=1e-9)


def test_pose_estimate_takes_the_smallest_rotation_for_two_points():
    source = np.array([[0.0, 0, 0], [1, 2, 3]])
    target = 2 * source @ ROTATION.T + 4
    expected, _ = Rotation.align_vectors(target[1] - target[0], source[1])
    pose = Pose.from_estimate(source, target)
    np.testing.assert_allclose(pose.matrix, 2 * expected.as_matrix(), atol=1e-6)


def test_build_rotation_grid_covers_all_rotations():
    grid = Rotation.from_matrix(build_rotation_grid(1200))
    angles = [(grid * rotation).magnitude().min() for rotation in Rotation.random(50, rng=1)]
    assert np.degrees(max(angles)) < 25


def test_sample_grids_matches_scipy_on_an_oblique_volume():
    image = Image(np.asfortranarray(TEXTURE), VOLUME_CALIBRATION, affine=OBLIQUE_AFFINE)
    pyramid, center, shape = Pyramid(image), image.grid.to_world([[3, 20, 11.5]]), (13, 9, 11)
    grid = pyramid.sample_grids(pyramid.pixel_transform.to_isotropic(center), ROTATION.T, shape)
    indices = image.grid.to_indices(center + list_offsets(shape) @ ROTATION).reshape(-1, 3)
    expected = map_coordinates(TEXTURE, indices.T, order=1, mode="nearest")
    assert np.corrcoef(grid.ravel(), expected)[0, 1] > 0.99999


@pytest.mark.parametrize("step", [2.0, 4.0])
def test_sample_grids_keeps_positions_at_coarse_octaves(step):
    squared_radii = ((list_offsets((65, 60, 21)) * (1, 1, 3) - (3, -2, 1)) ** 2).sum(axis=-1)
    image = Image(np.exp(-squared_radii / 72), VOLUME_CALIBRATION, affine=OBLIQUE_AFFINE)
    pyramid, peak = Pyramid(image), image.grid.to_world([[35, 27.5, 10 + 1 / 3]])
    center = pyramid.pixel_transform.to_isotropic(peak)
    grid = pyramid.sample_grids(center, step * np.eye(3), (9, 9, 9))[0]
    centroid = np.average(list_offsets(grid.shape).reshape(-1, 3), axis=0, weights=grid.ravel())
    np.testing.assert_allclose(step * centroid, 0, atol=0.1)


def test_crop_levels_keeps_the_region_around_the_points(monkeypatch):
    monkeypatch.setattr(volume_octaves, "MAX_UNCROPPED_VOXELS", 100_000)
    pyramid = Pyramid(Image(np.tile(TEXTURE, (3, 3, 3)), VOLUME_CALIBRATION, mirrored=True))
    points = np.array([[30.0, 35, 40], [36, 30, 45]])
    before = pyramid.sample_grids(points, ROTATION, (26, 26, 26))
    pyramid.crop_levels(points, margin=0, finest_step=1)
    after = pyramid.sample_grids(points, ROTATION, (26, 26, 26))
    np.testing.assert_allclose(after, before, atol=0.02)


def test_compute_channel_rotations_matches_a_rotated_window():
    window = 500 * TEXTURE[None, :14, :14, :14].copy()
    rotation = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])  # As np.rot90 in the first two axes.
    channels = np.rot90(volume_features.compute_channels(window, 0.4)[0], axes=(1, 2))
    mixing = volume_features.compute_channel_rotations(rotation[None])[0]
    expected = volume_features.compute_channels(np.rot90(window, axes=(1, 2)).copy(), 0.4)[0]
    np.testing.assert_allclose(np.tensordot(mixing, channels, 1), expected, atol=1e-3)


def test_compute_responses_agrees_with_extract_features():
    windows, offsets = 500 * TEXTURE[None, :16, :18, :20].copy(), np.array([[0, 1, 2], [2, 0, 1]])
    filters = RNG.normal(size=(1, 2 * volume_features.CHANNEL_COUNT)).astype(np.float32)
    patches = np.empty((1, 1, filters.size), np.float32)
    volume_features.extract_features(
        windows, offsets, np.array([[[3, 1, 5]]]), 0.4, np.arange(1), patches
    )
    responses = volume_features.compute_responses(windows, offsets, filters, 0.4)
    assert responses[0, 3, 1, 5] == pytest.approx(np.vdot(patches, filters), abs=1e-4)


def test_add_maps_matches_scipy_in_3d():
    maps, others = RNG.normal(size=(2, 1, 9, 9, 9)).astype(np.float32)
    translation, matrix = np.array([[0.3, -1.2, 2.0]]), 0.7 * ROTATION
    summed = add_maps(maps, others, np.arange(1), translation, matrix[None].copy(), np.array([0.5]))
    positions = np.moveaxis(4 + translation + list_offsets((9, 9, 9)) @ matrix.T, -1, 0)
    expected = maps[0] + 0.5 * map_coordinates(others[0], positions, order=1, mode="nearest")
    np.testing.assert_allclose(summed[0], expected, atol=1e-5)
