import numpy as np
import pytest
from numpy.testing import assert_allclose

from napari_clm.core.landmarks import Landmarks
from napari_clm.ui.annotate.scheme_tree import LANDMARK, SchemeItem
from tests.session_helpers import make_ground_truth


def test_tracing_asks_for_anchors_marked_on_scheme_page(session, driver, tab):
    tab.show_page(tab.scheme)
    for name in ("rim_1", "rim_2", "rim_6"):
        tab.scheme.tree.select_item(SchemeItem(LANDMARK, name))
        tab.scheme.anchor_checkbox.click()
    tab.show_page(tab.landmark_list)
    expected = make_ground_truth(0).points[:8]
    driver.press_keys("T")
    for index in (0, 1, 5):
        driver.press_keys("Return")  # Too early: the clicks so far are kept.
        assert tab.prompt.text().startswith(f"Click rim_{index + 1} ")
        assert session.editor.selected_index == index
        driver.click_point(expected[index])
    for index in (2, 3, 4, 6, 7):
        driver.click_point(expected[index])
    driver.press_keys("Return")
    assert_allclose(session.editor.points[[0, 1, 5]], expected[[0, 1, 5]], atol=0.3)
    assert_allclose(session.editor.points[:8], expected, atol=5)


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_tracing_reverses_backward_outline_in_one_step(
    session_with_proposal, driver, dock, is_mirrored
):
    expected = make_ground_truth(6).points[:8]
    session_with_proposal.raters.set_blind(True)
    if is_mirrored:
        session_with_proposal.data.update_images(
            [session_with_proposal.navigator.current.id], mirrored=True
        )
        expected = expected * (1, -1) + (0, 149)
    session_with_proposal.editor.select_landmark(0)
    driver.press_keys("T")
    for point in expected[-np.arange(8)]:
        driver.click_point(point)
    driver.press_keys("Return")
    assert_allclose(session_with_proposal.editor.points[:8], expected, atol=5)
    assert "reversed" in dock.message_bar.message.text()
    driver.press_keys("Ctrl+Z")
    assert not session_with_proposal.editor.labels.landmarks.has_position.any()


def test_measurement_dialog_defaults_to_signed_angle_for_two_lines(session, driver, tab):
    points = np.full((11, 2), np.nan)
    points[:5] = [(10, 10), (10, 110), (50, 10), (40, 110), (100, 60)]
    session.editor.set_landmarks(Landmarks.at(points))
    tab.show_page(tab.measurements)
    tab.measurements.add_button.click()
    dialog = driver.get_open_dialog()
    dialog.name.setText("tilt")
    dialog.kind.setCurrentText("Angle")
    for box, number in zip(dialog.operands, (1, 2, 4, 3), strict=False):
        box.setCurrentText(f"rim_{number}")
    dialog.accept()
    assert "Exchange rim_4 and rim_3" in dialog.error_label.text()
    dialog.operands[2].setCurrentText("rim_3")
    dialog.operands[3].setCurrentText("rim_4")
    dialog.accept()
    assert session.scheme.measurements[0].of[4] == "rim_5"
    assert tab.measurements.table.get_cells()[0][2] == "-5.7°"
