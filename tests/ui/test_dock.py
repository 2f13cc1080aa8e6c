import gc
import weakref

import numba
import numpy as np
import pytest
from PIL import Image
from qtpy.QtCore import QCoreApplication, QEvent, QObject
from qtpy.QtWidgets import QShortcut

from napari_clm.project.jobs import JobRunner
from napari_clm.project.records import ImageStatus
from napari_clm.project.session import Session
from napari_clm.project.store import Project
from napari_clm.ui import workbench as workbench_module
from napari_clm.ui.tabs import Tab
from tests.dataset_files import write_synthetic_images
from tests.session_helpers import make_ground_truth


def open_session(workbench, path):
    workbench.open_project(path)
    workbench.jobs.wait_until_idle()
    return workbench.session


def test_canvas_shows_image_name_except_on_annotate_tab(labeled_workbench, dock):
    text_overlay, session = labeled_workbench.viewer.canvas.overlays.text, labeled_workbench.session
    dock.open_tab(Tab.TRAIN)
    session.navigator.show_image(session.navigator.images[1].id)
    assert (text_overlay.visible, text_overlay.text) == (True, "001.png")
    dock.open_tab(Tab.ANNOTATE)
    assert not text_overlay.visible
    dock.open_tab(Tab.RESULTS)
    assert (text_overlay.visible, text_overlay.text) == (True, "001.png")
    labeled_workbench.close_project()
    assert not text_overlay.visible


def test_dock_tabs_fit_a_laptop_screen(labeled_workbench, dock, qtbot):
    assert [dock.tabs.tabText(i) for i in range(4)] == ["Annotate", "Train", "Inspect", "Results"]
    for tab in Tab:
        assert dock.open_tab(tab).isVisible()
        qtbot.wait(10)
        assert dock.minimumSizeHint().width() <= 400
        assert dock.minimumSizeHint().height() <= 660
        assert labeled_workbench.viewer.canvas.size[1] > 900


@pytest.mark.parametrize("tab", [Tab.TRAIN, Tab.INSPECT, Tab.RESULTS])
def test_dock_shows_an_empty_state_without_a_project(dock, tab):
    notice = dock.open_tab(tab)
    assert notice.isVisible()
    assert "Open a folder" in notice.text()


def test_welcome_page_opens_a_directory(dock, workbench, image_directory, monkeypatch):
    monkeypatch.setattr(
        "qtpy.QtWidgets.QFileDialog.getExistingDirectory", lambda *_: str(image_directory)
    )
    welcome_page = dock.open_tab(Tab.ANNOTATE)
    assert welcome_page.sample_button.isVisible()
    welcome_page.open_button.click()
    workbench.jobs.wait_until_idle()
    assert not welcome_page.isVisible()
    assert dock.open_tab(Tab.ANNOTATE).header.image.text() == "000.png"


def count_resources(dock):
    """Count the dock's Qt objects, the window's shortcuts, and the slots of lasting signals."""
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    workbench, canvas = dock.workbench, dock.workbench.canvas
    signals = (
        workbench.jobs.changed,
        workbench.jobs.failed,
        workbench.messages.posted,
        workbench.active_tab.changed,
        canvas.zoom_changed,
        canvas.zoom_settled,
        canvas.guard.changed,
        canvas.image_layer.contrast_changed,
    )
    return (
        len(dock.findChildren(QObject)),
        len(dock.window().findChildren(QShortcut)),
        [len(signal) for signal in signals],
        len(workbench.viewer.mouse_drag_callbacks),
    )


def test_close_project_destroys_the_views_and_reopening_reuses_the_layers(
    dock, workbench, image_directory
):
    write_synthetic_images(image_directory, range(3))
    expected_counts, layers_by_cycle = count_resources(dock), []
    for _ in range(2):
        session = weakref.ref(open_session(workbench, image_directory))
        for tab in Tab:
            dock.open_tab(tab)
            workbench.jobs.wait_until_idle()
        assert workbench.viewer.layers["Landmarks"].visible
        layers_by_cycle.append(list(workbench.viewer.layers))
        workbench.close_project()
        assert count_resources(dock) == expected_counts
        assert not any(layer.visible for layer in workbench.viewer.layers)
        gc.collect()
        assert session() is None
    assert layers_by_cycle[0] == layers_by_cycle[1]


def test_open_project_imports_landmark_files_once(workbench, image_directory):
    write_synthetic_images(image_directory, range(2))
    session = open_session(workbench, image_directory)
    assert list(session.navigator.statuses.values()).count(ImageStatus.ACCEPTED) == 2
    assert session.navigator.current.name == "002.png"
    session.navigator.show_image(session.navigator.images[0].id)
    session.editor.set_landmarks(make_ground_truth(5))
    dataset = open_session(workbench, image_directory).data.get_dataset()
    assert dataset.examples[0].landmarks == make_ground_truth(5)


def test_open_project_preserves_image_groups(workbench, image_directory):
    rows = [f"00{k}.png,{name},{x},9,s{k // 2}" for k in range(3) for name, x in ("a1", "b8")]
    (image_directory / "landmarks.csv").write_text("\n".join(["image,landmark,x,y,group", *rows]))
    open_session(workbench, image_directory)
    with Project.open_read_only(image_directory) as project:
        assert [example.group for example in project.build_dataset().examples] == ["s0", "s0", "s1"]


def test_open_project_warns_about_averaged_duplicates(workbench, dock, image_directory):
    duplicate_rows = [
        f"000.png,{name},{x + shift},9" for shift in (0, 2) for name, x in (("a", 1), ("b", 80))
    ]
    (image_directory / "landmarks.csv").write_text(
        "\n".join(["image,landmark,x,y", *duplicate_rows])
    )
    open_session(workbench, image_directory)
    assert dock.message_bar.is_warning
    assert "averaged: 000.png" in dock.message_bar.message.text()


def test_open_project_imports_predictions_as_unaccepted(workbench, image_directory):
    (image_directory / "landmarks.csv").write_text(
        "image,landmark,x,y,sigma,review\n000.png,a,1,2,0.5,0\n000.png,b,30,40,0.5,0\n"
    )
    session = open_session(workbench, image_directory)
    assert session.editor.points.tolist() == [[2, 1], [40, 30]]
    assert not session.editor.labels.accepted


def test_open_project_keeps_session_if_directory_is_empty(
    workbench, dock, image_directory, tmp_path
):
    session = open_session(workbench, image_directory)
    (tmp_path / "empty").mkdir()
    assert open_session(workbench, tmp_path / "empty") is session
    assert dock.message_bar.message.text() == f"{tmp_path / 'empty'}: holds no images"


@pytest.mark.parametrize(
    ("name", "content"),
    [("000.png", "not a picture"), ("landmarks.csv", "image,landmark,x,y\nnone.png,a,1,2\n")],
)
def test_open_project_warns_about_an_invalid_file_and_continues(
    workbench, dock, image_directory, name, content
):
    (image_directory / name).write_text(content)
    assert len(open_session(workbench, image_directory).navigator.images) == 8
    assert dock.message_bar.is_warning
    [line] = dock.message_bar.message.text().splitlines()
    assert name in line


def test_image_layer_switches_between_8_bit_16_bit_and_rgb(workbench, image_directory):
    Image.fromarray(np.arange(40_000, dtype=np.uint16).reshape(200, 200)).save(
        image_directory / "001.png"
    )
    Image.fromarray(np.full((30, 40, 3), (200, 50, 0), np.uint8)).save(image_directory / "002.png")
    session = open_session(workbench, image_directory)
    for index, shape, expected_upper_limit in (
        (1, (200, 200), 40_000),
        (2, (30, 40, 3), 200),
        (0, (120, 150), 200),
    ):
        session.navigator.show_image(session.navigator.images[index].id)
        [layer] = [layer for layer in workbench.viewer.layers if layer.visible]
        assert layer.data.shape == shape
        assert layer.contrast_limits[1] == pytest.approx(expected_upper_limit, rel=0.15)


def test_message_bar_cancels_the_displayed_job(workbench, dock):
    def run_until_cancelled(progress):
        while True:
            progress(0.5, "Going on")

    workbench.jobs.submit("Counting", run_until_cancelled)
    assert dock.message_bar.progress.isVisible()
    dock.message_bar.cancel_button.click()
    workbench.jobs.wait_until_idle()
    assert not dock.message_bar.progress.isVisible()
    assert dock.message_bar.message.text() == "Counting: cancelled."


def test_poll_external_changes_loads_edits_of_another_session(labeled_workbench, image_directory):
    with Project.open(image_directory) as project:
        other_session = Session(project, JobRunner())
        other_session.navigator.show_image(other_session.navigator.images[0].id)
        other_session.editor.set_landmarks(make_ground_truth(7))
        other_session.jobs.cancel()
        other_session.jobs.wait_until_idle()
    labeled_workbench.poll_external_changes()
    np.testing.assert_array_equal(
        labeled_workbench.viewer.layers["Landmarks"].data, make_ground_truth(7).points
    )


def test_reader_opens_a_project_file_in_the_dock(workbench, image_directory):
    Project.open(image_directory).close()
    workbench.viewer.open(image_directory / "project.clmproj", plugin="napari-clm")
    workbench.jobs.wait_until_idle()
    assert workbench.session.project.directory == image_directory


def test_open_sample_opens_a_copy(workbench, tmp_path, monkeypatch, qtbot):
    monkeypatch.setattr("platformdirs.user_data_path", lambda *_, **__: tmp_path)
    [preview] = workbench.viewer.open_sample("napari-clm", "brain")
    qtbot.waitUntil(lambda: workbench.session is not None, timeout=30_000)
    assert workbench.session.project.directory == tmp_path / "sample"
    assert preview not in workbench.viewer.layers
    assert len(workbench.session.data.get_dataset().examples) > 40


def test_compilation_notice_is_visible_during_compilation(dock, workbench, qtbot):
    workbench.jobs.submit("Work", lambda _: numba.njit(lambda x: x + 1)(1), quiet=True)
    qtbot.waitUntil(dock.message_bar.compilation_notice.isVisible)
    workbench.jobs.wait_until_idle()
    qtbot.waitUntil(dock.message_bar.compilation_notice.isHidden)


def test_open_project_without_a_model_precompiles_once(
    dock, workbench, image_directory, monkeypatch
):
    precompile_kernels, runs = workbench_module.precompile_kernels, []
    monkeypatch.setattr(
        workbench_module,
        "precompile_kernels",
        lambda progress, ndim: runs.append(precompile_kernels(progress, ndim)),
    )
    monkeypatch.setattr(workbench, "_precompiled_ndims", set())
    for _ in range(2):
        session = open_session(workbench, image_directory)
    assert len(runs) == 1
    assert not dock.message_bar.is_warning
    assert not session.project.models.list_models()
