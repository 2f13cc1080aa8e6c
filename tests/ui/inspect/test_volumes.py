import numpy as np
import pytest

from napari_clm.analysis.mosaic import compute_patch_corners
from napari_clm.ui.layers.slice_geometry import Plane
from napari_clm.ui.tabs import Tab
from tests.synthetic_volumes import write_volume_dataset


def test_inspect_tab_shows_search_on_slices_and_modes_in_3d(dock, workbench, tmp_path, qtbot):
    dataset = write_volume_dataset(tmp_path, [0, 1])
    workbench.open_project(tmp_path, "volumes")
    workbench.jobs.wait_until_idle()
    inspect = dock.open_tab(Tab.INSPECT)
    workbench.jobs.wait_until_idle()
    page, volume_layer, layers = (
        inspect.search,
        workbench.canvas.volume_layer,
        workbench.viewer.layers,
    )
    assert [inspect.pages.bar.isTabVisible(index) for index in range(4)] == [1, 1, 0, 0]

    def paint_slices():
        volume_layer.repaint()
        return volume_layer.layer.data.copy()

    page.wide.set_wide(True)
    assert page.gallery.items.rowCount() == 6
    page.gallery.view.clicked.emit(page.gallery.items.index(2))
    step = page.steps[-1]
    assert volume_layer.view.crosshair == pytest.approx(step.points[2])
    page.wide.set_wide(False)
    pane = volume_layer.view.make_panes()[Plane.AXIAL]
    top, left, height, width = pane.rectangle
    box = pane.project_points(compute_patch_corners(step.templates[2:3])[0])[:, :2]
    for checkbox in (page.responses, page.templates):
        pixels = paint_slices()
        checkbox.setChecked(False)
        is_changed = (paint_slices() != pixels).any(axis=-1)
        changed = np.argwhere(is_changed[top : top + height, left : left + width])
        changed += (top, left)
        assert len(changed)
        assert (changed.min(axis=0) > box.min(axis=0) - 3).all()
        assert (changed.max(axis=0) < box.max(axis=0) + 3).all()

    page.start_angle.setValue(90)
    rotated_points = page.compute_initial_points()
    page.start_angle.setValue(0)
    points = page.compute_initial_points()
    assert rotated_points[:, 2] == pytest.approx(points[:, 2])
    assert np.vecdot(*(np.diff(p[:, :2], axis=0) for p in (points, rotated_points))) == (
        pytest.approx(0, abs=1e-6)
    )

    inspect.pages.open_page(inspect.modes)
    workbench.jobs.wait_until_idle()
    qtbot.waitUntil(inspect.rendering_checkbox.isChecked)
    mean, shape = layers["Model's points"].data.copy(), workbench.session.models.current.shape
    assert mean == pytest.approx(dataset.examples[0].landmarks.points, abs=1.5)
    inspect.modes.sliders[0].value = 3
    assert np.linalg.norm(layers["Model's points"].data - mean) == pytest.approx(
        3 * shape.variances[0] ** 0.5 * shape.estimate_pose(mean).scale
    )
    inspect.pages.open_page(page)
    qtbot.waitUntil(lambda: not volume_layer.is_rendering)
