from itertools import combinations

import numpy as np
import pytest
from PIL import Image
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QCheckBox, QComboBox, QDoubleSpinBox, QLabel, QLineEdit, QSpinBox

from napari_clm.core.image import CalibrationSource
from napari_clm.ui.annotate import scheme_page
from napari_clm.ui.annotate.scheme_tree import LANDMARK, SchemeItem
from tests.session_helpers import import_ground_truth, make_ground_truth


def test_scheme_page_adds_clicked_landmarks_with_typed_names(empty_session, driver, tab, dock):
    for name, point in (("next", (20, 30)), ("<b>exit", (60, 70)), ("next", (90, 20))):
        driver.click_point(point)
        driver.type_text(name)  # These letters are also shortcuts.
        driver.press_keys("Return")
    assert empty_session.scheme.landmarks == ("next", "<b>exit", "point_3")
    assert "next" in dock.message_bar.message.text()
    assert not empty_session.editor.labels.accepted

    tab.scheme.up_button.click()
    assert empty_session.scheme.landmarks == ("next", "point_3", "<b>exit")
    np.testing.assert_allclose(
        empty_session.editor.points, [(20, 30), (90, 20), (60, 70)], atol=0.3
    )
    driver.press_keys("Return", "Return")
    assert empty_session.navigator.current.name == "001.png"


@pytest.mark.parametrize("pixel_offset", [0, 4])
def test_scheme_page_keeps_name_focus_after_double_click(empty_session, driver, pixel_offset):
    driver.click_point((20, 30))
    driver.canvas.setFocus()  # As a real second press does.
    second_position = driver.to_canvas_position((20, 30)) + QPoint(pixel_offset, 0)
    QTest.mouseDClick(driver.canvas, Qt.MouseButton.LeftButton, pos=second_position)
    driver.type_text("apex")
    driver.press_keys("Return")
    assert empty_session.scheme.landmarks == ("apex",)


def test_scheme_page_starts_placement_after_loading_builtin_scheme(empty_session, driver, tab):
    driver.trigger_menu_item(tab.scheme.schemes_menu, "Lateral cephalometry")
    assert tab.prompt.text().startswith("Click sella")
    assert "pituitary" in tab.landmark_list.description.text()


def test_landmark_list_shows_three_line_description_unclipped(session, tab):
    first_name = session.scheme.landmarks[0]
    session.data.set_scheme(session.scheme.replace(descriptions={first_name: "one\ntwo\nthree"}))
    label = tab.landmark_list.description
    reference_label = QLabel(label.text(), label.parentWidget(), wordWrap=True)
    reference_label.ensurePolished()
    required_height = reference_label.heightForWidth(label.width())
    reference_label.deleteLater()
    assert "three" in label.text()
    assert label.height() >= required_height


def test_scheme_page_traces_new_outline_as_one_undo_command(empty_session, driver, tab):
    driver.trigger_menu_item(tab.scheme.add_menu, "An outline, by tracing")
    dialog = driver.get_open_dialog()
    dialog.accept()
    assert "name" in dialog.error_label.text()
    dialog.findChild(QLineEdit).setText("edge")
    dialog.findChild(QSpinBox).setValue(5)
    dialog.findChild(QCheckBox).setChecked(False)
    dialog.accept()
    driver.click_point((10, 10))
    driver.click_point((10, 50))
    tab.primary_button.click()
    np.testing.assert_allclose(
        empty_session.editor.points, [(10, x) for x in range(10, 60, 10)], atol=0.3
    )
    tab.undo_button.click()
    assert len(empty_session.scheme) == 0


@pytest.mark.parametrize("is_confirmed", [False, True])
def test_scheme_page_confirms_removal_of_labeled_landmark(session, tab, monkeypatch, is_confirmed):
    monkeypatch.setattr(scheme_page, "confirm_action", lambda *_: is_confirmed)
    session.editor.set_landmarks(make_ground_truth(0))
    tab.scheme.tree.select_item(SchemeItem(LANDMARK, "big_spot"))
    tab.scheme.remove_button.click()
    assert ("big_spot" not in session.scheme.landmarks) == is_confirmed


def test_measurement_dialog_fits_help_text_and_sets_tab_order(session, driver, tab, qtbot):
    tab.show_page(tab.measurements)
    tab.measurements.add_button.click()
    dialog = driver.get_open_dialog()
    dialog.kind.setCurrentText("Angle")
    qtbot.wait(50)
    height, required_height = (
        dialog.help_label.height(),
        dialog.help_label.heightForWidth(dialog.help_label.width()),
    )
    dialog.kind.setFocus()
    dialog.focusNextChild()
    focused_widget = dialog.focusWidget()
    dialog.reject()
    assert required_height <= height < 2 * required_height
    assert focused_widget is dialog.operands[0]


def test_measurements_page_updates_during_drag_with_ruler_calibration(session, driver, tab):
    driver.click_point((20, 30))
    tab.show_page(tab.measurements)
    tab.measurements.add_button.click()
    dialog = driver.get_open_dialog()
    dialog.name.setText("gap")
    dialog.operands[0].setCurrentText("rim_1")
    dialog.operands[1].setCurrentText("rim_2")
    dialog.accept()
    assert tab.measurements.table.get_cells()[0][2] == ""

    def read_distance():
        value, unit = tab.measurements.table.get_cells()[0][2].split()
        return pytest.approx(float(value), rel=0.02), unit

    driver.click_point((20, 70))
    assert read_distance() == (40, "px")

    tab.measurements.measure_ruler()
    driver.click_point((100, 20))
    driver.click_point((100, 120))
    dialog = driver.get_open_dialog()
    dialog.findChild(QDoubleSpinBox).setValue(50)
    dialog.findChild(QComboBox).setCurrentText("All images")
    dialog.accept()
    assert "ruler" in tab.measurements.calibration.text()
    assert session.navigator.images[7].load().calibration.source is CalibrationSource.RULER

    drag_values = []
    driver.drag_pointer(
        (20, 70), (20, 80), (20, 90), before_release=lambda: drag_values.append(read_distance())
    )
    assert drag_values == [(30, "mm")]
    layers = driver.workbench.viewer.layers
    assert layers["Measurements"].visible
    tab.show_page(tab.landmark_list)
    assert not layers["Measurements"].visible


def test_image_list_filters_and_sorts_navigation_by_uncertainty(session, tab, image_directory):
    noise = np.random.default_rng(0).integers(0, 255, (120, 150), dtype=np.uint8)
    Image.fromarray(noise).save(image_directory / "006.png")
    import_ground_truth(session, range(4))
    tab.show_page(tab.images)
    tab.images.filter.setCurrentText("To do")
    assert [row[1] for row in tab.images.table.get_cells()] == [f"00{n}.png" for n in range(4, 8)]
    tab.images.sorting.setCurrentText("By doubt")
    session.jobs.wait_until_idle()
    assert tab.images.table.get_cells()[0][1] == "006.png"
    tab.primary_button.click()
    assert session.navigator.current.name == "006.png"


def test_image_list_plots_manual_point_counts(session, tab):
    session.editor.set_landmarks(make_ground_truth(0))
    tab.primary_button.click()
    session.jobs.wait_until_idle()
    tab.editor.move_landmark(0, make_ground_truth(1).points[0])
    tab.primary_button.click()
    tab.show_page(tab.images)
    assert [row["Points moved"] for row in tab.images.plot.records] == [11, 1]


def test_add_landmark_at_is_undoable_for_first_landmark(empty_session, tab):
    tab.scheme.add_landmark_at(np.array([20.0, 30.0]))
    tab.undo_button.click()
    assert len(empty_session.scheme) == 0


def test_landmark_overlay_clears_hovered_name_on_image_change(
    session_with_proposal, tab, workbench
):
    session_with_proposal.editor.select_landmark(None)
    tab.tool.on_hover(session_with_proposal.editor.points[0])
    assert workbench.viewer.layers["Names"].visible
    session_with_proposal.navigator.show_image(session_with_proposal.navigator.images[0].id)
    assert not workbench.viewer.layers["Names"].visible


def test_measurement_labels_do_not_overlap_landmark_names(session, driver, tab, workbench):
    driver.click_point((60, 30))
    driver.click_point((60, 70))
    tab.show_page(tab.measurements)
    for name in ("WIDE GAP", "SAME GAP"):
        tab.measurements.add_button.click()
        dialog = driver.get_open_dialog()
        dialog.name.setText(name)
        dialog.operands[0].setCurrentText("rim_1")
        dialog.operands[1].setCurrentText("rim_2")
        dialog.accept()
    driver.click_point((60, 50))  # The anchor of both value labels.
    session.editor.select_landmark(2)
    boxes = [*tab.markers.names.boxes, *tab.measurements.values.boxes]
    assert len(boxes) >= 3
    for first_box, second_box in combinations(boxes, 2):
        assert (first_box[1] <= second_box[0]).any() or (second_box[1] <= first_box[0]).any()
    displayed_text = " ".join(workbench.viewer.layers["Values"].text.values)
    assert "WIDE GAP" in displayed_text and "SAME GAP" in displayed_text
