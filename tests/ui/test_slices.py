import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from napari_clm.core.image import VOLUME_CALIBRATION, Image
from napari_clm.core.voxel_grid import VoxelGrid
from napari_clm.ui.layers import slice_sampling, slice_sections
from napari_clm.ui.layers.slice_geometry import Plane
from napari_clm.ui.layers.slice_view import SliceView
from tests.synthetic_volumes import GRID, generate_volume

IMAGE, POINTS = generate_volume(0)


def make_panes(image, point, follow_voxels=True):
    view = SliceView(image, (200, 300), Plane.AXIAL, follow_voxels=follow_voxels)
    view.move_crosshair(point)
    return view.make_panes()


def make_oblique_image(shear=0.0):
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_euler("xz", [10, 30], degrees=True).as_matrix()
    affine = transform @ GRID.affine
    affine[:3, 2] += shear * affine[:3, 1]
    return Image(IMAGE.pixels.T, VOLUME_CALIBRATION, affine=affine[:, [2, 1, 0, 3]])


def test_slice_view_is_independent_of_the_storage_order():
    to_stored = np.array([[0, -1, 0, GRID.shape[0] - 1], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    pixels = IMAGE.pixels[::-1].transpose(2, 0, 1)
    permuted = Image(pixels, VOLUME_CALIBRATION, affine=GRID.affine @ to_stored)
    slices = [
        [slice_sampling.sample_slice(image.pixels, image.grid, pane) for pane in panes.values()]
        for image in (IMAGE, permuted)
        for panes in [make_panes(image, POINTS[0])]
    ]
    for expected, actual in zip(*slices, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_pane_follows_the_radiological_convention_in_true_proportions():
    for plane, down, right in (
        (Plane.AXIAL, "P", "L"),
        (Plane.CORONAL, "I", "L"),
        (Plane.SAGITTAL, "I", "P"),
    ):
        pane = make_panes(IMAGE, POINTS[0])[plane]
        assert (pane.format_direction(0, 1), pane.format_direction(1, 1)) == (down, right)
        np.testing.assert_allclose(np.linalg.cond(pane.matrix), 1)
    axial = make_panes(IMAGE, POINTS[0])[Plane.AXIAL]
    assert axial.to_world([100, 10])[0] > axial.to_world([100, 150])[0]  # R is +x, on the left.


@pytest.mark.parametrize("follow_voxels", [True, False])
def test_sample_slice_matches_scipy_on_an_oblique_volume(follow_voxels):
    image = make_oblique_image(shear=0.4)
    for pane in make_panes(image, image.grid.to_world([14, 21, 20]), follow_voxels).values():
        top, left, height, width = pane.rectangle
        position = np.array([height // 2 + 3, width // 2 - 5])
        indices = image.grid.to_indices(pane.to_world(position + (top, left) + 0.5))
        expected = ndimage.map_coordinates(image.pixels.astype(float), indices[:, None], order=1)
        actual = slice_sampling.sample_slice(image.pixels, image.grid, pane)[tuple(position)]
        assert actual == pytest.approx(expected[0], abs=1e-3)


def test_pane_steps_through_the_acquired_slices_of_a_tilted_scan():
    image = make_oblique_image(shear=0.4)
    point = image.grid.to_world([14.2, 21, 20])
    pane = make_panes(image, point)[Plane.AXIAL]
    assert pane.format_direction(1, 1) == "LP"
    assert image.grid.to_indices(pane.to_world([5, 7]))[0] == pytest.approx(14.2)
    for slice_count, expected in ((1, 15), (-1, 13), (99, 29)):
        moved_point = pane.step_point(point, slice_count)
        assert image.grid.to_indices(moved_point)[0] == pytest.approx(expected)


def test_make_box_sections_outlines_only_the_boxes_that_the_slice_cuts():
    corners = VoxelGrid((2, 4, 6), np.eye(4)).corners
    boxes = POINTS[0] + np.array([corners + 20, corners])
    pane = make_panes(IMAGE, POINTS[0])[Plane.AXIAL]
    vectors, indices = slice_sections.make_box_sections(boxes, pane)
    assert indices.tolist() == [1] * 4
    assert sorted(np.linalg.norm(vectors[:, 1], axis=1)) == pytest.approx([2, 2, 4, 4])


def test_downsample_volume_bounds_the_bytes_and_keeps_the_geometry():
    small = slice_sampling.downsample_volume(IMAGE, IMAGE.pixels.nbytes // 4)
    assert small.pixels.nbytes <= IMAGE.pixels.nbytes // 4
    indices = GRID.to_indices(small.grid.to_world([3, 4, 5])).round().astype(int)
    assert small.pixels[3, 4, 5] == IMAGE.pixels[tuple(indices)]


def test_resample_for_rendering_bounds_the_voxels_and_keeps_the_geometry(monkeypatch):
    monkeypatch.setattr(slice_sampling, "MAX_RENDERED_VOXELS", 30_000)
    samples, affine = slice_sampling.resample_for_rendering(IMAGE.pixels, GRID)
    assert samples.size <= 30_000
    peak = VoxelGrid(samples.shape, affine).to_world(
        np.unravel_index(samples.argmax(), samples.shape)
    )
    assert np.linalg.norm(POINTS - peak, axis=1).min() < 1.3
