import numpy as np

from napari_clm.core.landmarks import Landmarks
from napari_clm.io.scheme_file import read_scheme
from napari_clm.ui.tabs import Tab
from tests.io.test_ultrasound_regions import write_study


def test_measures_page_uses_scale_of_ultrasound_region(tmp_path, dock, qtbot):
    (directory := tmp_path / "echo").mkdir()
    write_study(directory, [(10, 60), (40, 80), (140, 40)])
    dock.workbench.open_project(directory)
    dock.workbench.jobs.wait_until_idle()
    tab = dock.open_tab(Tab.ANNOTATE)
    tab.show_page(tab.measurements)
    qtbot.waitUntil(
        lambda: [row[2] for row in tab.measurements.table.get_cells()] == ["10.0 mm", ""]
    )
    assert "own scale" in tab.measurements.calibration.text()


def test_geometry_dialogs_take_points_from_clicks(session, driver, tab, workbench):
    points = np.full((11, 2), np.nan)
    points[:3] = [(20, 20), (20, 100), (80, 60)]
    session.editor.set_landmarks(Landmarks.at(points))
    tab.show_page(tab.scheme)
    driver.trigger_menu_item(tab.scheme.add_menu, "A line or constructed point")
    dialog = driver.get_open_dialog()
    dialog.name.setText("M")
    dialog.kind.setCurrentText("Midpoint")
    driver.click_point((21, 20))
    tab.primary_button.click()
    assert "Fill in the row" in dialog.error_label.text()
    driver.click_point((20, 99))
    dialog.accept()
    assert workbench.viewer.layers["Constructed points"].data.tolist() == [[20, 60]]

    tab.show_page(tab.measurements)
    tab.measurements.add_button.click()
    dialog = driver.get_open_dialog()
    dialog.name.setText("tilt")
    dialog.kind.setCurrentText("Angle")
    assert dialog.kind.findData("plane_angle") == -1
    for point in [(20, 60), (20, 20), (80, 60)]:
        driver.click_point(point)
    dialog.norm.setText("40 +- 5")
    dialog.analyses.setText("Mine")
    dialog.accept()
    assert session.scheme.measurements[0].of == ("M", "rim_1", "rim_3")
    assert tab.measurements.table.get_cells() == [("↑", "tilt", "56.3°", "(40 ± 5)")]
    assert tab.editor.gesture is None
    np.testing.assert_array_equal(session.editor.labels.landmarks.points, points)


def test_measurements_page_lists_and_draws_one_analysis(session, tab, workbench):
    session.data.set_scheme(read_scheme("cephalometry"))
    session.editor.set_landmarks(Landmarks.at(np.random.default_rng(0).uniform(9, 99, (19, 2))))
    tab.show_page(page := tab.measurements)
    assert [row[1] for row in page.table.get_cells()] == ["SNA", "SNB", "ANB", "SN-GoGn"]
    page.analysis.setCurrentText("Tweed")
    page.analysis.activated.emit(page.analysis.currentIndex())
    [(_, _, value, _)] = page.table.get_cells()
    assert {*workbench.viewer.layers["Values"].text.values} <= {
        *("Or", "Po", "Me", "Go", f"FMA {value}")
    }
    tab.show_page(tab.landmark_list)
    assert not workbench.viewer.layers["Measurements"].visible
