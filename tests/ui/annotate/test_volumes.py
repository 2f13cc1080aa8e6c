import numpy as np
import pytest
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtGui import QWheelEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

from napari_clm.core.landmarks import Landmarks
from napari_clm.project.records import Proposal
from napari_clm.project.volume_mode import VolumeMode
from napari_clm.ui.layers.slice_geometry import Plane
from napari_clm.ui.tabs import Tab
from tests.synthetic_volumes import GRID, VOLUME_SCHEME, generate_volume, write_volume_dataset

POINTS = generate_volume(0)[1]
LEFT_BUTTON, NO_MODIFIER = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier


@pytest.fixture
def open_volumes(workbench, driver, tmp_path, monkeypatch):
    """A function that opens two unlabeled volumes and answers the dialog. Nothing is trained."""
    monkeypatch.setattr("napari_clm.ui.workbench.precompile_kernels", lambda *_, **__: None)
    monkeypatch.setattr(
        "napari_clm.project.session.models.ModelManager.retrain_automatic_model", lambda _: None
    )

    def open_directory(volume_mode):
        write_volume_dataset(tmp_path, [0, 1], labels=False)
        workbench.open_project(tmp_path)
        workbench.jobs.wait_until_idle()
        dialog = driver.get_open_dialog()
        dialog.buttons[volume_mode].click()
        dialog.accept()
        workbench.jobs.wait_until_idle()
        driver.dock.window().activateWindow()
        QTest.qWaitForWindowActive(driver.dock.window())
        driver.canvas.setFocus()
        return workbench.session

    return open_directory


def get_position(volume_layer, plane, point):
    row, column, _ = volume_layer.view.make_panes()[plane].project_points(point)
    return QPoint(round(column), round(row))


def test_annotate_tab_places_drags_and_navigates_in_a_volume(open_volumes, driver, dock):
    session, canvas = open_volumes(VolumeMode.VOLUMES), dock.workbench.canvas
    session.data.set_scheme(VOLUME_SCHEME)
    tab, volume_layer = dock.open_tab(Tab.ANNOTATE), canvas.volume_layer
    tab.editor.focus_landmark(0)
    view = volume_layer.view

    position = get_position(volume_layer, Plane.CORONAL, POINTS[0])
    QTest.mouseClick(driver.canvas, LEFT_BUTTON, Qt.KeyboardModifier.ShiftModifier, position)
    assert not session.editor.labels.landmarks.states.any()
    QTest.mouseClick(
        driver.canvas, LEFT_BUTTON, pos=get_position(volume_layer, Plane.AXIAL, POINTS[0])
    )
    np.testing.assert_allclose(session.editor.points[0], POINTS[0], atol=0.2)

    placed_point, offset = session.editor.points[0], np.array([0, 4, 6])
    end = get_position(volume_layer, Plane.SAGITTAL, placed_point + offset)
    QTest.mousePress(
        driver.canvas, LEFT_BUTTON, pos=get_position(volume_layer, Plane.SAGITTAL, placed_point)
    )
    QTest.mouseMove(driver.canvas, end)
    QTest.mouseRelease(driver.canvas, LEFT_BUTTON, pos=end)
    np.testing.assert_allclose(session.editor.points[0], placed_point + offset, atol=0.2)
    np.testing.assert_allclose(view.crosshair, session.editor.points[0])
    driver.press_keys("Ctrl+Z")
    np.testing.assert_allclose(view.crosshair, placed_point)

    slice_index = round(GRID.to_indices(placed_point)[2])
    center = QPointF(get_position(volume_layer, Plane.AXIAL, placed_point))
    wheel_arguments = (Qt.MouseButton.NoButton, NO_MODIFIER, Qt.ScrollPhase.NoScrollPhase, False)
    QApplication.sendEvent(
        driver.canvas, QWheelEvent(center, center, QPoint(), QPoint(0, 120), *wheel_arguments)
    )
    driver.press_keys(".", "Space")
    assert GRID.to_indices(session.editor.points[1])[2] == pytest.approx(slice_index + 2)

    tab.editor.focus_landmark(0)
    pixels = volume_layer.repaint() or volume_layer.layer.data
    for pane in view.make_panes().values():
        row, column, _ = pane.screen_center.astype(int)
        assert pixels[row, column].tolist() == [0x56, 0xB4, 0xE9, 255]
    assert canvas.zoom == view.zoom and canvas.viewer.scene.camera.zoom == pytest.approx(1)

    driver.trigger_menu_item(tab.slice_controls.window_menu, "CT brain")
    driver.press_keys("Return")
    session.jobs.wait_until_idle()
    assert session.navigator.current.name == "v1.nii"
    assert volume_layer.contrast_limits == pytest.approx((0, 80))
    assert (
        not tab.landmark_list.example.grab().isNull() and tab.landmark_list.example.image.ndim == 3
    )
    for other_tab in Tab:
        assert dock.open_tab(other_tab).isVisible()


def test_volume_layer_renders_all_points_in_3d_and_returns(open_volumes, driver, dock):
    session, canvas = open_volumes(VolumeMode.VOLUMES), dock.workbench.canvas
    session.data.set_scheme(VOLUME_SCHEME)
    session.proposals.set_proposal(Proposal(POINTS, np.full(len(POINTS), 3.0)))
    session.events.proposal_changed.emit()
    maps = canvas.get_volume_overlay(Tab.ANNOTATE, "Maps", "image", colormap="red")
    maps.show_volumes([(np.ones(GRID.shape, np.float32), GRID.affine)])
    canvas.volume_layer.repaint()
    assert canvas.volume_layer.layer.data[200, 200].tolist() == [255, 0, 0, 255]
    maps.hide()

    driver.press_keys("V")
    np.testing.assert_array_equal(canvas.viewer.layers["Landmarks"].data, POINTS)
    assert canvas.viewer.layers["Uncertainty"].visible and canvas.blocked_reason is None
    canvas.viewer.dims.ndisplay = 2  # As napari's own button does.
    QApplication.processEvents()
    assert [layer.name for layer in canvas.viewer.layers] == ["Slices"]
    assert canvas.blocked_reason is None


def test_slice_picker_replaces_the_listed_slice(open_volumes, driver, dock):
    session = open_volumes(VolumeMode.SLICES)
    picker = dock.open_tab(Tab.ANNOTATE).slice_controls
    picker.slider.setValue(7)
    driver.press_keys(".")
    assert [image.frame for image in session.navigator.images] == [8, 15]
    assert picker.label.text() == "Frame 8 (0–29)"


def test_measurements_page_measures_clicked_points_in_a_volume(open_volumes, driver, dock):
    session = open_volumes(VolumeMode.VOLUMES)
    session.data.set_scheme(VOLUME_SCHEME)
    session.editor.set_landmarks(Landmarks.at(POINTS))
    tab = dock.open_tab(Tab.ANNOTATE)
    tab.show_page(tab.measurements)
    tab.measurements.add_button.click()
    dialog = driver.get_open_dialog()
    assert dialog.kind.findData("area") == -1
    dialog.name.setText("height")
    dialog.kind.setCurrentText("Distance to a plane")
    for point in POINTS[:4]:
        tab.tool.on_click(point)
    dialog.accept()
    tab.measurements.grab()  # Paints the page.
    normal = np.cross(*(POINTS[2:4] - POINTS[1]))
    expected = abs((POINTS[0] - POINTS[1]) @ normal) / np.linalg.norm(normal)
    assert tab.measurements.table.get_cells()[0][2] == f"{expected:.1f} mm"
