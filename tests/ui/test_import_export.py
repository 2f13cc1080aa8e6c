import numpy as np
import pytest
from PIL import ExifTags, Image
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog

from napari_clm.api.data import load
from napari_clm.core.errors import ClmError
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.scheme import Scheme
from napari_clm.io.formats import FormatOptions
from napari_clm.project.jobs import JobRunner
from napari_clm.project.session import Session
from napari_clm.project.store import Project
from napari_clm.ui.import_export import open_export_dialog, open_import_dialog

SCHEME = Scheme(landmarks=("tip", "base"))


@pytest.fixture
def session(workbench, image_directory):
    workbench.open_project(image_directory)
    workbench.jobs.wait_until_idle()
    workbench.session.data.set_scheme(SCHEME)
    return workbench.session


@pytest.fixture
def import_text(dock, workbench, session, tmp_path):
    def write_and_import(name, text):
        (tmp_path / name).write_text(text)
        dialog = start_import(dock, [tmp_path / name])
        workbench.jobs.wait_until_idle()
        return dialog

    return write_and_import


def start_import(dock, paths):
    workbench = dock.workbench
    return open_import_dialog(dock, workbench.session, workbench.canvas, workbench.messages, paths)


def select_option(workbench, dialog, option, value):
    box = dialog.options_form.boxes[option]
    box.setCurrentIndex(box.findData(value))
    workbench.jobs.wait_until_idle()


def click_button(qtbot, button):
    qtbot.mouseClick(button, Qt.MouseButton.LeftButton)


def get_labels(session, index, rater=None):
    return session.project.get_labels(session.navigator.images[index].id, rater or session.rater)


def test_import_dialog_previews_options_and_imports_in_one_undo_step(
    workbench, session, import_text, qtbot
):
    dialog = import_text("w.csv", "id,x1,y1,x2,y2\n002,10,20,30,40\n003,1,2,3,4\nother,1,2,3,4\n")
    assert session.navigator.current.name == "002.png"
    assert not dialog.import_button.isEnabled()
    assert dialog.preview.overlay.layer.data.tolist() == [[20, 10], [40, 30]]
    select_option(workbench, dialog, "y_axis", "up")
    assert dialog.preview.overlay.layer.data.tolist() == [[100, 10], [80, 30]]
    assert "not being in this project: other" in dialog.notes.text()
    click_button(qtbot, dialog.preview.next_button)
    assert dialog.preview.overlay.layer.data.tolist() == [[118, 1], [116, 3]]
    assert session.data.get_dataset().examples == ()
    click_button(qtbot, dialog.import_button)
    assert "Import preview" not in workbench.viewer.layers
    assert get_labels(session, 2).landmarks.points.tolist() == [[100, 10], [80, 30]]
    assert len(session.data.get_dataset().examples) == 2
    session.editor.undo()
    assert (session.data.get_dataset().examples, session.scheme) == ((), SCHEME)


def test_import_dialog_maps_adds_and_skips_landmarks(session, import_text, qtbot):
    rows = "".join(f"000.png,{name},{x},5\n" for x, name in enumerate(["TIP", "a", "<b>", "c"]))
    dialog = import_text("l.csv", "image,landmark,x,y\n" + rows)
    assert dialog.mapping.names == ["tip", "a", "<b>", "c"]
    dialog.mapping.cellWidget(1, 1).setCurrentText("tip")
    assert "both given as tip" in dialog.import_button.disabled_reason
    dialog.mapping.cellWidget(1, 1).setCurrentText("base")
    dialog.mapping.cellWidget(3, 1).setCurrentIndex(0)
    click_button(qtbot, dialog.import_button)
    assert session.scheme.landmarks == ("tip", "base", "<b>")
    assert get_labels(session, 0).landmarks.points[:, 1].tolist() == [0, 1, 2]


def test_import_dialog_defaults_to_the_current_image(workbench, session, import_text, qtbot):
    session.navigator.show_image(session.navigator.images[4].id)
    dialog = import_text("points.pts", "version: 1\nn_points: 2\n{\n1 2\n3 4\n}\n")
    select_option(workbench, dialog, "origin", 1)
    dialog.rater.setCurrentText("second")
    click_button(qtbot, dialog.import_button)
    assert get_labels(session, 4, "second").landmarks.points.tolist() == [[1, 0], [3, 2]]


def test_import_dialog_keeps_manual_labels_and_leaves_predictions_unaccepted(
    session, import_text, qtbot
):
    manual_landmarks = Landmarks.at([(5, 5), (9, 9)])
    session.data.import_labels({session.navigator.images[0].id: manual_landmarks}, SCHEME)
    dialog = import_text(
        "p.csv", "image,landmark,x,y,sigma\n000.png,tip,1,2,1\n001.png,tip,1,2,1\n"
    )
    click_button(qtbot, dialog.import_button)
    assert get_labels(session, 0).landmarks == manual_landmarks
    assert get_labels(session, 1).landmarks.has_position[0]
    assert not get_labels(session, 1).accepted


def test_import_dialog_reports_an_invalid_file_and_closes_with_the_project(workbench, import_text):
    dialog = import_text("bad.tps", "LM=3\n1 2\n")
    assert "declares 3 points but lists 1" in dialog.notes.text()
    assert not dialog.import_button.isEnabled()
    workbench.close_project()
    assert not dialog.isVisible()


def test_open_import_dialog_imports_raters_from_a_project_file(
    dock, session, image_directory, tmp_path
):
    (other_directory := tmp_path / "copy").mkdir()
    (other_directory / "renamed.png").write_bytes((image_directory / "003.png").read_bytes())
    jobs = JobRunner(lambda: None)
    with Project.open(other_directory) as project:
        other_session = Session(project, jobs)
        other_session.data.import_labels(
            {other_session.navigator.images[0].id: Landmarks.at([(1, 2), (30, 40)])},
            SCHEME,
            "second",
        )
        jobs.wait_until_idle()
    start_import(dock, [project.path])
    assert get_labels(session, 3, "second").landmarks.points.tolist() == [[1, 2], [30, 40]]
    session.editor.undo()
    assert session.data.get_dataset().examples == ()


def test_import_dialog_asks_for_exif_and_units(dock, workbench, tmp_path, qtbot):
    (directory := tmp_path / "study").mkdir()
    image = Image.new("L", (80, 60))
    image.getexif()[ExifTags.Base.Orientation] = 3  # Rotated by 180 degrees.
    image.save(directory / "a.png", exif=image.getexif())
    (tmp_path / "a.tps").write_text("LM=2\n2 2.6\n0.75 1.65\nID=a\n")
    workbench.open_project(directory)
    workbench.jobs.wait_until_idle()
    workbench.session.data.set_scheme(Scheme(landmarks=("tip", "base")))
    dialog = start_import(dock, [tmp_path / "a.tps"])
    workbench.jobs.wait_until_idle()
    assert not dialog.import_button.isEnabled()
    select_option(workbench, dialog, "exif", "ignored")
    select_option(workbench, dialog, "units", "cm")
    assert dialog.pixel_size.isVisibleTo(dialog)
    dialog.pixel_size.setValue(0.5)
    workbench.jobs.wait_until_idle()
    click_button(qtbot, dialog.import_button)
    points = get_labels(workbench.session, 0).landmarks.points
    np.testing.assert_allclose(points, [(59 - 8, 79 - 40), (59 - 27, 79 - 15)])


def test_import_dialog_offers_the_scale_unit_without_naming_a_flag(
    dock, workbench, image_directory, tmp_path
):
    (tmp_path / "a.tps").write_text("LM=2\n20 26\n75 65\nIMAGE=000.png\nSCALE=0.1\n")
    workbench.open_project(image_directory)
    workbench.jobs.wait_until_idle()
    dialog = start_import(dock, [tmp_path / "a.tps"])
    workbench.jobs.wait_until_idle()
    assert "SCALE was not used for 000.png: the file gives no unit." in dialog.notes.text()
    select_option(workbench, dialog, "scale_unit", "mm")
    assert "SCALE" not in dialog.notes.text()


def test_export_dialog_lists_unsupported_features_and_round_trips(
    dock, workbench, session, image_directory, tmp_path
):
    with pytest.raises(ClmError, match="nothing to export"):
        open_export_dialog(dock, session, workbench.messages)
    points = [(5.5, 6), (40, 70)]
    session.data.import_labels({session.navigator.images[1].id: Landmarks.at(points)}, SCHEME)
    dialog = open_export_dialog(dock, session, workbench.messages)
    assert "in full" in dialog.summary.text()
    dialog.format.setCurrentIndex(dialog.format.findData("yolo"))
    with pytest.raises(ClmError, match="copies of the images"):
        dialog.export_to(image_directory / "yolo")
    dialog.format.setCurrentIndex(dialog.format.findData("pts"))
    assert "names" in dialog.summary.text()
    assert not dialog.export_button.isEnabled()
    select_option(workbench, dialog, "origin", 1)
    dialog.export_to(tmp_path / "out")
    workbench.jobs.wait_until_idle()
    (example,) = load(
        tmp_path / "out", options=FormatOptions(images=image_directory, origin=1)
    ).examples
    np.testing.assert_array_equal(example.landmarks.points, points)


def test_export_dialog_appends_a_missing_suffix(
    dock, workbench, session, tmp_path, monkeypatch, qtbot
):
    session.data.import_labels(
        {session.navigator.images[1].id: Landmarks.at([(5, 6), (40, 70)])}, SCHEME
    )
    entered_path = str(tmp_path / "out")
    monkeypatch.setattr(
        QFileDialog, "getSaveFileName", lambda *arguments: (entered_path, arguments[3])
    )
    qtbot.keyClick(open_export_dialog(dock, session, workbench.messages), Qt.Key.Key_Return)
    workbench.jobs.wait_until_idle()
    assert "tip" in (tmp_path / "out.csv").read_text()
