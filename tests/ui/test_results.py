import csv

import numpy as np
import pytest
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog

from napari_clm.analysis.evaluation import TrainingConfig
from napari_clm.core import scheme_edits
from napari_clm.core.landmarks import Landmarks, Origin
from napari_clm.core.visit import Visit
from napari_clm.project.records import ImageStatus
from napari_clm.ui.tabs import Tab
from tests import synthetic

SCHEME = scheme_edits.set_measurement(synthetic.SCHEME, "height", "distance", ["rim_1", "rim_5"])


@pytest.fixture
def tab(dock, labeled_workbench):
    labeled_workbench.session.data.set_scheme(SCHEME)
    labeled_workbench.jobs.wait_until_idle()
    tab = dock.open_tab(Tab.RESULTS)
    tab.accuracy.folds.setValue(2)
    tab.accuracy.displace.setChecked(False)
    return tab


@pytest.fixture
def messages(workbench):
    lines = []

    def record_message(text, warning):
        lines.append(text)

    workbench.messages.posted.connect(record_message)
    yield lines
    workbench.messages.posted.disconnect(record_message)


@pytest.fixture
def save_as(monkeypatch, tmp_path, workbench):
    def save_file(name, action):
        dialog_result = (str(tmp_path / name), "Table (*.csv)")
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: dialog_result)
        action()
        workbench.jobs.wait_until_idle()
        return tmp_path / name

    return save_file


def open_page(tab, page):
    tab.open_page(page)
    page.session.jobs.wait_until_idle()
    return page


def click_button(page, button):
    assert button.isEnabled(), button.disabled_reason
    button.click()
    page.session.jobs.wait_until_idle()


def click_row(qtbot, view, row):
    center = view.visualRect(view.model().index(row, 0)).center()
    qtbot.mouseClick(view.viewport(), Qt.MouseButton.LeftButton, pos=center)


def select_item(box, data):
    assert box.findData(data) >= 0
    box.setCurrentIndex(box.findData(data))
    box.activated.emit(box.currentIndex())


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def set_labels(workbench, seed, points, rater=None):
    session = workbench.session
    session.data.import_labels(
        {session.navigator.images[seed].id: Landmarks.at(points)}, SCHEME, rater
    )


def test_results_tab_shows_disabled_reasons_for_empty_project(dock, workbench, image_directory):
    workbench.open_project(image_directory)
    workbench.jobs.wait_until_idle()
    tab = dock.open_tab(Tab.RESULTS)
    study = open_page(tab, tab.study)
    assert "no model" in study.propose.disabled_reason
    assert "no measurements" in study.save.disabled_reason
    open_page(tab, tab.accuracy)
    assert "at least two images" in tab.notice.text()


def test_study_page_adds_degree_unit_to_angle_heading(tab, labeled_workbench):
    corner = ["rim_1", "rim_3", "rim_5"]
    labeled_workbench.session.data.set_scheme(
        scheme_edits.set_measurement(SCHEME, "bend", "angle", corner)
    )
    assert open_page(tab, tab.study).table.table.headings[2:4] == ("height (px)", "bend (°)")


def test_study_page_creates_unchecked_proposals_without_changing_labels(
    tab, labeled_workbench, save_as, qtbot
):
    page, session = open_page(tab, tab.study), labeled_workbench.session
    labels = session.project.get_all_labels()
    click_button(page, page.propose)
    assert (
        list(session.navigator.statuses.values())
        == [ImageStatus.ACCEPTED] * 6 + [ImageStatus.PROPOSED] * 2
    )
    assert session.project.get_all_labels() == labels
    assert page.table.get_column("Points") == ["accepted"] * 6 + ["proposed"] * 2
    assert "Lengths are in pixels" in page.note.text()
    rows = read_rows(save_as("table", page.save.click).with_suffix(".csv"))
    assert [row["checked"] for row in rows] == ["1"] * 6 + ["0"] * 2
    expected = synthetic.make_synthetic_image(7)[1]
    assert float(rows[7]["height"]) == pytest.approx(
        np.linalg.norm(expected[0] - expected[4]), abs=2
    )
    click_row(qtbot, page.table, 3)
    assert session.navigator.current.name == "003.png"
    click_button(page, page.review)
    assert (
        labeled_workbench.active_tab.current,
        session.navigator.statuses[session.navigator.current.id],
    ) == (
        Tab.ANNOTATE,
        ImageStatus.PROPOSED,
    )


def test_accuracy_page_compares_models_and_opens_worst_image(
    tab, labeled_workbench, save_as, qtbot
):
    session, points = labeled_workbench.session, synthetic.make_synthetic_image(4)[1]
    points[10, 1] += 20
    set_labels(labeled_workbench, 4, points)
    labeled_workbench.jobs.wait_until_idle()
    stored = session.project.models.add_model("<b>mine</b>", session.models.current)
    page = open_page(tab, tab.accuracy)
    page.toggle_model(stored.id)
    click_button(page, page.run)
    view = page.errors
    assert [cells[0] for cells in view.summary.get_cells()] == [
        "Multi-resolution CLM",
        "<b>mine</b>",
    ]
    assert {record["series"] for record in view.plot.records} == {
        "Multi-resolution CLM",
        "<b>mine</b>",
    }

    select_item(view.kind, "landmarks")
    dots = view.plot.getPlotItem().listDataItems()
    for series in (1, 0):
        dots[series].sigClicked.emit(dots[series], [dots[series].points()[10]], None)
        assert view.summary.currentIndex().row() == series
    assert view.worst.headings[0] == "Worst for dark_spot"
    click_row(qtbot, view.worst, 0)
    assert (session.navigator.current.name, session.editor.selected_index) == ("004.png", 10)
    fit = view.evaluations[0].trials[4].points
    np.testing.assert_allclose(tab.prediction_overlay.points.layer.data, fit)
    np.testing.assert_allclose(
        tab.prediction_overlay.lines.layer.data[10], [points[10], fit[10] - points[10]]
    )

    rows = read_rows(save_as("plot.csv", view.plot.prompt_save))
    assert float(rows[10]["Mean error (px)"]) > 20 / 6
    assert b"dark_spot" in save_as("plot.svg", view.plot.prompt_save).read_bytes()
    assert save_as("plot.png", view.plot.prompt_save).read_bytes().startswith(b"\x89PNG")

    assert "changed" not in page.note.text()
    session.data.update_images([session.navigator.current.id], excluded=True)
    assert "changed" in page.note.text()
    session.data.set_scheme(scheme_edits.remove_landmarks(SCHEME, ["rim_2"]))
    assert not view.isVisible()
    assert not tab.prediction_overlay.points.layer.visible


def test_accuracy_page_labels_changed_settings_and_counts_scored_points(tab, labeled_workbench):
    session = labeled_workbench.session
    session.models.set_settings(
        "mr-clm", session.models.get_settings("mr-clm").replace(patch_size=1.5)
    )
    session.navigator.show_image(session.navigator.images[5].id)
    session.editor.set_landmarks(
        Landmarks.at(synthetic.make_synthetic_image(5)[1], origin=Origin.ACCEPTED)
    )
    page = open_page(tab, tab.accuracy)
    page.toggle_model("mr-asm")
    click_button(page, page.run)
    names = [cells[0] for cells in page.errors.summary.get_cells()]
    assert names == [
        "Multi-resolution CLM (patch size: 1.5)",
        "Multi-resolution active shape model",
    ]
    assert page.errors.evaluations[1].settings.patch_size == 1
    assert "Scored 55 points that a person placed; left out 11" in page.note.text()
    assert "005.png" not in [cells[0] for cells in page.errors.worst.get_cells()]


def test_accuracy_page_runs_displacement_experiment_and_saves_report(
    tab, labeled_workbench, save_as
):
    session = labeled_workbench.session
    session.data.update_images([image.id for image in session.navigator.images[2:]], excluded=True)
    page = open_page(tab, tab.accuracy)
    page.displace.setChecked(True)
    click_button(page, page.run)
    select_item(page.errors.kind, "convergence")
    assert page.errors.plot.chart.series[0].x.tolist() == [10, 20, 30, 40, 50]
    report = save_as("report.html", page.errors.save_report).read_text()
    assert "Range of convergence" in report


def test_accuracy_page_fits_beside_its_scrollbar(tab, labeled_workbench, qtbot):
    for seed in (1, 2, 3):
        set_labels(labeled_workbench, seed, synthetic.make_synthetic_image(seed)[1] + 1, "second")
    page = open_page(tab, tab.accuracy)
    click_button(page, page.run)
    page.note.setText("A note that wraps over many lines. " * 20)
    qtbot.wait(50)
    viewport = page.parentWidget()
    assert viewport.parentWidget().verticalScrollBar().isVisible()
    assert page.width() <= viewport.width()


def test_score_model_error_is_invalidated_by_regrouping(tab, labeled_workbench):
    session, models = labeled_workbench.session, labeled_workbench.session.project.models
    stored, ungrouped = models.add_model("mine", session.models.current), session.data.get_dataset()
    config = TrainingConfig(type(session.models.current))

    def compute_error(data):
        session.models.score_model(stored.id, config, data)
        labeled_workbench.jobs.wait_until_idle()
        return models.get_model(stored.id).error

    assert compute_error(ungrouped) > 0
    session.data.set_visits({image.id: Visit(image.name) for image in session.navigator.images})
    assert models.get_model(stored.id).error is None
    assert compute_error(ungrouped) is None
    assert compute_error(session.data.get_dataset()) > 0
    session.editor.undo()
    assert models.get_model(stored.id).error is None
    assert compute_error(ungrouped) > 0
    session.data.set_visits({image.id: Visit("a") for image in session.navigator.images[:2]})
    assert models.get_model(stored.id).error is None


def test_accuracy_page_menu_stays_open_while_checking_models(tab, qtbot):
    page = open_page(tab, tab.accuracy)
    page.models.click()
    for entry in page.menu.actions()[1:3]:
        page.menu.setActiveAction(entry)
        position = page.menu.actionGeometry(entry).center()
        qtbot.mouseClick(page.menu, Qt.MouseButton.LeftButton, pos=position)
        assert page.menu.isVisible()
    page.menu.close()
    assert page.models.text().startswith("Compare (3)")


@pytest.mark.parametrize(("clicked", "runs"), [("run", 1), ("folds", 0)])
def test_cross_validate_takes_one_click_while_the_menu_is_open(tab, qtbot, clicked, runs):
    page = open_page(tab, tab.accuracy)
    page.models.click()
    page.menu.move(0, 0)  # Away from both controls.
    control = getattr(page, clicked)
    position = page.menu.mapFromGlobal(control.mapToGlobal(control.rect().center()))
    qtbot.mousePress(page.menu, Qt.MouseButton.LeftButton, pos=position)
    qtbot.mouseRelease(page.menu, Qt.MouseButton.LeftButton, pos=position)
    page.session.jobs.wait_until_idle()
    assert page.menu.isHidden()
    assert len(page.errors.evaluations) == runs


def test_study_page_highlights_current_image(tab, labeled_workbench, qtbot):
    session, table = labeled_workbench.session, open_page(tab, tab.study).table
    click_row(qtbot, table, 1)
    assert session.navigator.current.name == "001.png"
    session.navigator.show_image(session.navigator.images[3].id)
    assert [index.row() for index in table.selectionModel().selectedRows()] == [3]
    click_row(qtbot, table, 1)
    assert session.navigator.current.name == "001.png"


def test_label_issues_page_finds_and_corrects_swap_with_undo(tab, labeled_workbench, qtbot):
    session, expected = labeled_workbench.session, synthetic.make_synthetic_image(2)[1]
    swapped = expected[[*range(8), 9, 8, 10]]
    set_labels(labeled_workbench, 2, swapped)
    page = open_page(tab, tab.label_issues)
    click_button(page, page.run)
    assert "002.png" in page.list.item(0).text()
    assert "big_spot and small_spot are swapped" in page.list.item(0).text()
    assert not page.correct_button.isEnabled()
    click_row(qtbot, page.list, 0)
    assert (session.navigator.current.name, session.editor.selected_index) == ("002.png", 8)
    page.correct_button.click()
    np.testing.assert_array_equal(session.editor.labels.landmarks.points, expected)
    assert page.list.item(0).font().strikeOut()
    assert not page.correct_button.isEnabled()
    session.editor.undo()
    np.testing.assert_array_equal(session.editor.labels.landmarks.points, swapped)
    session.navigator.show_image(session.navigator.images[0].id)
    assert not page.correct_button.isEnabled()


def test_raters_page_compares_raters_and_hides_unaccepted_images(
    tab, labeled_workbench, save_as, qtbot
):
    session = labeled_workbench.session
    for seed in (1, 2, 3, 6):
        set_labels(
            labeled_workbench,
            seed,
            synthetic.make_synthetic_image(seed)[1] + np.array([3, 4]),
            "second",
        )
    page = open_page(tab, tab.raters)
    click_button(page, page.run)
    assert page.statistics.get_column("Mean absolute")[0] == "5.00"
    titles = [page.pairs.itemText(index) for index in range(page.pairs.count())]
    assert ["model (held out)" in title for title in titles] == [False, True, True]
    click_row(qtbot, page.statistics, 1)
    assert page.statistics.table.rows[1][:4] == ("height (px)", 3, 0, 1)
    page.plot.picked.emit(2)
    assert session.navigator.current.name == "003.png"
    assert tab.prediction_overlay.points.layer.visible
    rows = read_rows(save_as("agreement.csv", page.save_table))
    assert (len(rows), rows[0]["mean_distance"]) == (3 * 12, "5.0")

    session.navigator.show_image(session.navigator.images[6].id)  # Labeled only by the other rater.
    assert not tab.prediction_overlay.points.layer.visible
    listed = open_page(tab, tab.study).table.get_column("Image")
    assert listed == [f"{seed:03}.png" for seed in range(6)]


def test_blind_repeat_goes_from_sample_to_method_error_and_report(dock, tab, save_as):
    page, session = open_page(tab, tab.raters), dock.workbench.session
    session.data.set_example_image(session.navigator.images[0].id)
    page.with_model.setChecked(False)
    page.repeats.prompt_repeat().accept()
    assert [dock.tabs.isTabEnabled(index) for index in range(4)] == [True, False, False, False]
    annotate = dock.open_tab(Tab.ANNOTATE)
    assert annotate.landmark_list.example.image is None
    for _ in range(6):
        assert np.isnan(session.editor.points).all()
        points = synthetic.make_synthetic_image(int(session.navigator.current.name[:3]))[1]
        session.editor.set_landmarks(Landmarks.at(points + np.array([3, 4])))
        annotate.primary_button.click()
    click_button(page, dock.repeat_banner.button)
    assert page.isVisible()
    assert page.statistics.get_column("Dahlberg") == [f"{5 / np.sqrt(2):.2f}", "0.00"]
    assert read_rows(save_as("error.csv", page.save_summary))[0]["Comparison"] == "Within a rater"
    report = save_as("report.html", open_page(tab, tab.study).report.click)
    assert "Within a rater" in report.read_text(encoding="utf-8")
