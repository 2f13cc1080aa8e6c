import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest

from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.core.landmarks import LandmarkState
from napari_clm.ui.tabs import Tab
from tests import synthetic
from tests.session_helpers import make_ground_truth

CLICK_TOLERANCE = 0.3  # Image pixels; about one screen pixel.


def test_placement_tool_places_landmarks_in_order_with_states(session, driver, tab):
    assert "rim_1" in tab.prompt.text()
    driver.click_point((20, 30))
    driver.click_point((20, 31))  # Within the first point's pick radius; must not select it.
    driver.press_keys("N", "X", "E")
    driver.click_point((40, 50))
    driver.click_point((-2, 50))

    expected_states = [
        LandmarkState.PLACED,
        LandmarkState.PLACED,
        LandmarkState.UNPLACED,
        LandmarkState.ABSENT,
        LandmarkState.ESTIMATED,
        LandmarkState.UNPLACED,
    ]
    assert session.editor.labels.landmarks.states[:6].tolist() == expected_states
    assert_allclose(
        session.editor.points[[0, 1, 4]], [(20, 30), (20, 31), (40, 50)], atol=CLICK_TOLERANCE
    )
    notes = [row[2] for row in tab.landmark_list.table.get_cells()[1:6]]
    assert notes == ["placed", "placed", "", "absent", "estimated"]
    assert "without 7 points" in tab.primary_button.text()


def test_double_click_places_one_point_without_zooming(session, driver):
    zoom = driver.workbench.canvas.zoom
    driver.click_point((20, 30))
    QTest.mouseDClick(
        driver.canvas, Qt.MouseButton.LeftButton, pos=driver.to_canvas_position((20, 30))
    )
    assert session.editor.labels.landmarks.has_position.sum() == 1
    assert driver.workbench.canvas.zoom == zoom


def test_placement_tool_handles_anisotropic_pixels(session, driver):
    anisotropic = Calibration((0.2, 0.1), CalibrationSource.GIVEN)
    session.data.update_images([session.navigator.current.id], calibration=anisotropic)
    driver.workbench.canvas.image_layer.fit_view()
    driver.click_point((100, 30))
    assert_allclose(session.editor.points[0], (100, 30), atol=2 * CLICK_TOLERANCE)
    layer = driver.workbench.viewer.layers["Landmarks"]
    assert_allclose(layer.data_to_world(layer.data[0]), (200, 30), atol=4 * CLICK_TOLERANCE)


def test_consecutive_nudges_form_one_undo_command(session, driver):
    driver.click_point((20, 30))
    placed_points = session.editor.points[0]
    driver.press_keys("Left", "Left", "Shift+Down")
    assert_allclose(session.editor.points[0] - placed_points, (2.5, -0.5))
    driver.press_keys("Ctrl+Z")
    assert_array_equal(session.editor.points[0], placed_points)
    driver.press_keys("Ctrl+Shift+Z")
    assert_allclose(session.editor.points[0] - placed_points, (2.5, -0.5))


def test_drag_corrects_proposal_and_updates_other_points(session_with_proposal, driver, tab):
    session, layers = session_with_proposal, driver.workbench.viewer.layers
    initial_points, sigma = session.editor.points, session.proposals.current.sigma
    assert layers["Uncertainty"].visible
    driver.press_keys("D")
    assert session.editor.selected_index == sigma.argmax()

    drag_points, target = [], initial_points[0] + (5, 0)
    driver.drag_pointer(
        initial_points[0],
        initial_points[0] + (2, 0),
        target,
        before_release=lambda: drag_points.append(tab.editor.points),
    )
    assert drag_points[0][1, 0] > initial_points[1, 0]
    assert_allclose(session.editor.points[0], target, atol=2 * CLICK_TOLERANCE)
    colors = layers["Landmarks"].face_color
    assert (colors[0] != colors[1]).any()

    driver.click_point((5, 5))  # A stray click moves nothing.
    displayed_points, image_id = session.editor.points, session.navigator.current.id
    driver.press_keys("Return")
    assert session.navigator.current.name == "007.png"
    assert_array_equal(
        session.project.get_labels(image_id, session.rater).landmarks.points, displayed_points
    )
    assert_allclose(displayed_points[0], target, atol=2 * CLICK_TOLERANCE)


def test_background_drag_pans_and_right_drag_sets_contrast(session, driver):
    viewer = driver.workbench.viewer
    center, limits = viewer.scene.camera.center, viewer.layers["Image"].contrast_limits
    driver.drag_pointer((50, 50), (55, 55), (60, 60))
    assert viewer.scene.camera.center != center
    assert np.isnan(session.editor.points).all()

    zoom = viewer.scene.camera.zoom
    driver.drag_pointer((50, 50), (50, 40), (50, 30), button=Qt.MouseButton.RightButton)
    assert np.ptp(viewer.layers["Image"].contrast_limits) < np.ptp(limits)
    assert viewer.scene.camera.zoom == zoom
    driver.press_keys("W")
    assert_allclose(viewer.layers["Image"].contrast_limits, limits)


def test_trace_selected_outline_interpolates_four_clicks(session, driver):
    driver.press_keys("T")
    for point in make_ground_truth(0).points[:8:2]:
        driver.click_point(point)
    driver.click_point((5, 5))
    driver.press_keys("Ctrl+Z", "Return")
    assert (
        synthetic.compute_mean_error(session.editor.points[:8], make_ground_truth(0).points[:8]) < 4
    )
    assert session.scheme.landmarks[session.editor.selected_index] == "big_spot"
    driver.press_keys("Ctrl+Z")
    assert np.isnan(session.editor.points).all()


def test_fill_selected_outline_interpolates_between_placed_points(session, driver):
    for point in make_ground_truth(0).points[:8:2]:
        driver.click_point(point)
        driver.press_keys("N")
    placed_points = session.editor.points[:8:2]
    session.editor.select_landmark(1)
    driver.press_keys("F")
    assert_array_equal(session.editor.points[:8:2], placed_points)
    assert (
        synthetic.compute_mean_error(
            session.editor.points[1:8:2], make_ground_truth(0).points[1:8:2]
        )
        < 4
    )


def test_click_after_import_does_not_extend_scheme(labeled_workbench, driver):
    driver.click_point((5, 5))
    assert labeled_workbench.session.scheme == synthetic.SCHEME


def test_placement_tool_applies_napari_point_tool_edits(session, driver, qtbot):
    layer = driver.workbench.viewer.layers["Landmarks"]
    driver.click_point((20, 30))
    driver.workbench.viewer.layers.selection.active = layer
    layer.mode = "add"
    driver.click_point((60, 70))
    qtbot.waitUntil(lambda: session.editor.labels.landmarks.has_position.sum() == 2)
    layer.mode = "select"
    driver.drag_pointer((20, 30), (22, 30), (23, 30), (30, 30))
    qtbot.waitUntil(lambda: bool(session.editor.points[0, 0] > 25))
    layer.selected_data = {0}
    layer.remove_selected()
    qtbot.waitUntil(lambda: session.editor.labels.landmarks.has_position.sum() == 1)
    layer.mode = "pan_zoom"
    assert_allclose(session.editor.points[1], (60, 70), atol=CLICK_TOLERANCE)


def test_placement_tool_is_disabled_on_other_tabs(session, driver, qtbot):
    driver.click_point((20, 30))
    saved_labels, layer = session.editor.labels, driver.workbench.viewer.layers["Landmarks"]
    driver.dock.open_tab(Tab.TRAIN)
    driver.press_keys("Left", "X")
    layer.data = layer.data + 5
    qtbot.waitUntil(lambda: np.array_equal(layer.data, saved_labels.landmarks.points[:1]))
    assert session.editor.labels == saved_labels


def test_hidden_dock_ignores_clicks_and_keys(session, driver, qtbot):
    driver.dock.parent().hide()
    try:
        driver.click_point((20, 30))
        driver.press_keys("X")
    finally:
        driver.dock.parent().show()
    assert not session.editor.labels.landmarks.states.any()


def test_resume_button_restores_deleted_layers(session, driver, qtbot):
    layers = driver.workbench.viewer.layers
    layers.clear()
    qtbot.wait(10)
    driver.dock.banner.resume_button.click()
    driver.click_point((20, 30))
    assert layers[0].name == "Image"
    assert_allclose(layers["Landmarks"].data, [(20, 30)], atol=CLICK_TOLERANCE)


def test_history_dialog_previews_and_restores_revision(session, driver, tab):
    driver.click_point((20, 30))
    driver.click_point((40, 50))
    driver.trigger_menu_item(tab.header.image_menu, "History")
    history = driver.get_open_dialog()
    history.revision_list.setCurrentRow(1)
    assert (
        tab.editor.landmarks.has_position.sum(),
        session.editor.labels.landmarks.has_position.sum(),
    ) == (
        1,
        2,
    )
    history.restore_button.click()
    assert session.editor.labels.landmarks.has_position.sum() == 1


def test_magnifiers_center_on_selected_landmark(session_with_proposal, tab):
    dark_spot, big_spot = 10, 8
    gray_levels = {}
    for landmark_index in (dark_spot, big_spot):
        tab.editor.focus_landmark(landmark_index)
        for view in (tab.landmark_list.magnifier, tab.landmark_list.example):
            screenshot = view.grab().toImage()
            gray_levels[view, landmark_index] = screenshot.pixelColor(
                view.width() // 2 + 6, view.height() // 2 + 6
            ).red()
    for view in (tab.landmark_list.magnifier, tab.landmark_list.example):
        assert gray_levels[view, big_spot] > gray_levels[view, dark_spot] + 100
    assert_array_equal(tab.landmark_list.example.center, make_ground_truth(0).points[big_spot])
