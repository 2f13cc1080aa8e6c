from io import BytesIO

import numpy as np
import pytest
import tifffile
from PIL import Image
from qtpy.QtWidgets import QFileDialog

from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.core.landmarks import Landmarks
from napari_clm.methods.registry import METHODS, get_method
from napari_clm.ui.tabs import Tab
from tests import session_helpers, synthetic


@pytest.fixture
def inspect(dock, labeled_workbench):
    labeled_workbench.session.navigator.show_image(labeled_workbench.session.navigator.images[0].id)
    tab = dock.open_tab(Tab.INSPECT)
    tab.pages.open_page(tab.search)
    labeled_workbench.jobs.wait_until_idle()
    return tab


def train_and_select_model(workbench, method, **settings):
    model_class, session = get_method(method), workbench.session
    model = model_class.train(
        session.data.get_dataset(),
        model_class.get_settings_class()(**settings),
        cache=session.models.sample_cache,
    )
    session_helpers.store_and_select_model(session, method, model)
    workbench.jobs.wait_until_idle()
    return session.models.current


def open_page(inspect, page):
    inspect.pages.open_page(page)
    page.session.jobs.wait_until_idle()
    return page


def get_layer_data(workbench, name="Model's points"):
    layers = workbench.viewer.layers
    return layers[name].data.copy() if name in layers and layers[name].visible else None


def compute_coverage_mask(workbench, name, points):
    layer = workbench.viewer.layers[name]
    return np.isfinite(np.array([layer.get_value(point, world=True) for point in points], float))


def test_inspect_tab_shows_notice_without_model(dock, workbench, image_directory):
    workbench.open_project(image_directory)
    workbench.jobs.wait_until_idle()
    assert "no model yet" in dock.open_tab(Tab.INSPECT).pages.notice.text()
    assert get_layer_data(workbench) is None


def test_inspect_tab_shows_steps_and_modes_for_every_method(inspect, workbench):
    inspect.search.responses.setChecked(True)
    for method in METHODS:
        page = open_page(inspect, inspect.search)
        model = train_and_select_model(workbench, method)
        steps = list(model.search(workbench.session.navigator.image, detail=True))
        assert page.player.slider.maximum() == len(steps) - 1
        for index in (0, len(steps) - 1):
            page.player.slider.setValue(index)
            assert get_layer_data(workbench) == pytest.approx(steps[index].points, abs=1e-4), method
        assert compute_coverage_mask(workbench, "Templates", steps[-1].points[8:]).all(), method
        assert (get_layer_data(workbench, "Responses") is not None) == bool(steps[-1].responses)
        displacement = (
            get_layer_data(workbench, "Outlines and trails")[:-8, 1].reshape(11, -1, 2).sum(axis=1)
        )
        assert displacement == pytest.approx(steps[-1].points - steps[0].points, abs=1e-4)
        error = synthetic.compute_mean_error(steps[-1].points, synthetic.make_synthetic_image(0)[1])
        assert page.errors.records[-1]["error (px)"] == pytest.approx(error, abs=1e-3)
        assert open_page(inspect, inspect.modes).kind.count() == len(model.get_modes())


def test_search_page_caption_expands_initialization_abbreviation(inspect, workbench):
    train_and_select_model(workbench, "clm")
    inspect.search.player.slider.setValue(1)
    assert inspect.search.caption.text().startswith("PSM (parts matched), error")


def test_search_page_converges_only_from_nearby_initial_shape(inspect, workbench, qtbot):
    page, tool, expected = (
        inspect.search,
        workbench.canvas.tool,
        synthetic.make_synthetic_image(0)[1],
    )
    for offset, converges in (([4, -5], True), ([0, 400], False)):
        press_point = get_layer_data(workbench)[0]
        assert tool.on_press(press_point)
        tool.on_drag(press_point + offset)
        start = get_layer_data(workbench)
        assert start.mean(axis=0) == pytest.approx(expected.mean(axis=0) + offset, abs=1)
        tool.on_release(press_point + offset)
        workbench.jobs.wait_until_idle()
        assert page.player.button.isChecked()
        assert get_layer_data(workbench) == pytest.approx(start)
        page.player.slider.setValue(len(page.steps) - 1)
        assert (synthetic.compute_mean_error(get_layer_data(workbench), expected) < 1) == converges
    page.search_button.click()
    workbench.jobs.wait_until_idle()
    qtbot.waitUntil(lambda: page.player.step == 1)
    inspect.pages.open_page(inspect.track)
    assert not page.player.button.isChecked()
    assert get_layer_data(workbench) is None


def test_zoom_checkbox_is_shared_between_tabs(inspect, dock, workbench):
    camera = workbench.viewer.scene.camera
    initial_zoom = camera.zoom
    inspect.zoom_checkbox.setChecked(True)
    assert camera.zoom != pytest.approx(initial_zoom)
    train = dock.open_tab(Tab.TRAIN)
    assert train.zoom_checkbox.isChecked()
    train.zoom_checkbox.setChecked(False)
    assert not dock.open_tab(Tab.INSPECT).zoom_checkbox.isChecked()
    assert camera.zoom == pytest.approx(initial_zoom)


def test_search_page_filters_templates_by_clicked_landmark(inspect, workbench):
    points = get_layer_data(workbench)
    workbench.canvas.tool.on_press(points[0])
    workbench.canvas.tool.on_release(points[0])
    assert compute_coverage_mask(workbench, "Templates", points[[0, 4]]).tolist() == [True, False]


def test_inspect_pages_save_figures_but_not_over_an_image(
    inspect, workbench, tmp_path, monkeypatch
):
    def save_output(page, item_index, path):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))
        open_page(inspect, page).save_menu.rebuild_items()
        page.save_menu.actions()[item_index].trigger()
        workbench.jobs.wait_until_idle()
        return path.read_bytes()

    with Image.open(BytesIO(save_output(inspect.search, 1, tmp_path / "search.gif"))) as animation:
        assert animation.n_frames == len(inspect.search.steps)
    assert b"Shape mode 2 (sd)" in save_output(inspect.modes, 2, tmp_path / "scatter.svg")
    image_path = workbench.session.navigator.images[1].path
    content = image_path.read_bytes()
    assert save_output(inspect.modes, 2, image_path) == content


def test_modes_page_sliders_move_shape_by_standard_deviations(inspect, workbench, qtbot):
    model = train_and_select_model(workbench, "clm")
    page = open_page(inspect, inspect.modes)
    page.over_image.setChecked(False)
    assert not get_layer_data(workbench, "Image").any()
    mean, pose = (
        get_layer_data(workbench),
        model.shape.estimate_pose(workbench.session.editor.points),
    )
    assert mean == pytest.approx(pose.apply(model.shape.mean))
    page.sliders[1].value = 3
    moved = get_layer_data(workbench) - mean
    assert np.linalg.norm(moved) / abs(pose.scale_rotation) == pytest.approx(
        3 * model.shape.variances[1] ** 0.5
    )
    assert get_layer_data(workbench, "Outlines and trails")[:11, 1] == pytest.approx(moved)

    page.kind.setCurrentText("Texture")
    page.kind.activated.emit(0)
    texture = get_layer_data(workbench, "Templates")
    page.animate.click()
    qtbot.waitUntil(lambda: page.sliders[0].value > 0.5)
    assert get_layer_data(workbench) == pytest.approx(mean)
    assert np.nanmax(abs(get_layer_data(workbench, "Templates") - texture)) > 0.01
    inspect.pages.open_page(inspect.search)
    assert get_layer_data(workbench, "Image").any()


def test_plots_follow_the_viewers_theme(inspect, workbench):
    lightness = []
    for theme in ("light", "dark"):
        workbench.viewer.theme = theme
        lightness.append(inspect.search.scores.backgroundBrush().color().lightnessF())
    assert lightness[0] > 0.5 > lightness[1]


def test_modes_page_opens_image_of_clicked_scatter_point(inspect, workbench):
    page = open_page(inspect, inspect.modes)
    page.scatter.plot.picked.emit(3)
    assert (
        workbench.session.navigator.current.name
        == page.scatter.plot.records[3]["name"]
        == "003.png"
    )
    assert get_layer_data(workbench) == pytest.approx(
        synthetic.make_synthetic_image(3)[1], abs=1e-3
    )


def test_inspect_tab_shows_mean_shape_for_single_image_model(inspect, workbench):
    session = workbench.session
    session.data.update_images([image.id for image in session.navigator.images[1:]], excluded=True)
    for method in ("clm", "cascade"):
        train_and_select_model(workbench, method)
        for page in (inspect.modes, inspect.cascade if method == "cascade" else inspect.search):
            open_page(inspect, page)
            assert (
                synthetic.compute_mean_error(
                    get_layer_data(workbench), synthetic.make_synthetic_image(0)[1]
                )
                < 1
            )
        assert not inspect.modes.sliders[0].enabled


def test_inspect_layers_align_with_mirrored_anisotropic_image(dock, inspect, workbench):
    session = workbench.session
    anisotropic = Calibration((0.2, 0.1), CalibrationSource.RULER)
    session.data.update_images(
        [image.id for image in session.navigator.images], mirrored=True, calibration=anisotropic
    )
    train_and_select_model(workbench, "sos")
    expected = synthetic.make_synthetic_image(0)[1]
    for page in (inspect.search, inspect.modes):
        open_page(inspect, page)
        assert synthetic.compute_mean_error(get_layer_data(workbench), expected) < 3
        assert compute_coverage_mask(workbench, "Templates", expected * [2, 1]).all()


def test_cascade_page_shows_stages_and_edits_thresholds_and_subsets(inspect, workbench):
    session, page = workbench.session, open_page(inspect, inspect.cascade)
    assert "no stages" in inspect.pages.notice.text()
    digests = [image.digest for image in session.navigator.images[:6]]
    model = train_and_select_model(workbench, "cascade", subsets=[digests[:3]])
    assert [page.table.item(2, stage).text() for stage in (0, 1)] == ["3", "3"]
    page.wide.set_wide(True)
    assert page.tables.errors.item(0, 5).text() == f"{model.stages[0].errors[:8].mean():.2f}"
    page.compare_button.click()
    workbench.jobs.wait_until_idle()
    page.acceptance.value = 0
    assert [page.table.item(4, stage).text() for stage in (0, 1)] == ["0", "6"]
    assert page.tables.errors.item(1, 1).text() == "6"
    assert "on 6 held-out images" in page.evidence.text()
    page.wide.set_wide(False)
    assert page.isAncestorOf(page.gallery)
    for acceptance in (3, 0):
        page.acceptance.value = acceptance
        fit = model.with_acceptance(acceptance).locate(workbench.session.navigator.image)
        assert get_layer_data(workbench) == pytest.approx(fit.points)
        assert page.result_label.text().startswith(f"Stage {len(fit.attempts)} answers")
        accepted_stages = [stage for stage in (1, 2) if "✓" in page.table.item(0, stage - 1).text()]
        assert accepted_stages == [len(fit.attempts)]
    page.save_button.click()
    workbench.jobs.wait_until_idle()
    assert session.models.current.stages[0].threshold == 0

    page.table.setCurrentCell(0, 0)
    assert page.gallery.digests == digests[:3]
    page.gallery.item(2).setSelected(True)
    page.move_menu.rebuild_items()
    page.move_menu.actions()[1].trigger()
    page.retrain_button.click()
    workbench.jobs.wait_until_idle()
    subsets = [set(stage.model.training_images) for stage in session.models.current.stages]
    assert subsets == [set(digests[:2]), set(digests[2:])]
    assert page.error_threshold.text() == "fixed subsets"

    page.error_threshold.setValue(50)
    page.retrain_button.click()
    workbench.jobs.wait_until_idle()
    assert (session.models.current.error_threshold, page.table.columnCount()) == (50, 1)


@pytest.fixture
def clip(image_directory):
    pixels, points = synthetic.make_synthetic_image(20)
    frames = [np.roll(pixels, 2 * number, axis=1) for number in range(5)]
    frames[2] = np.random.default_rng(0).integers(0, 255, pixels.shape, dtype=np.uint8)
    tifffile.imwrite(image_directory / "clip.tif", np.array(frames), photometric="minisblack")
    return [points + np.array([0, 2 * number]) for number in range(5)]


def test_zoom_checkbox_keeps_camera_until_object_leaves_view(clip, inspect, workbench):
    session, camera = workbench.session, workbench.viewer.scene.camera
    frames = [image.id for image in session.navigator.images if image.frame is not None]
    labels = zip(frames, (clip[0], clip[1], clip[2] + 500), strict=False)
    session.data.import_labels(
        {key: Landmarks.at(points) for key, points in labels}, session.scheme
    )
    inspect.zoom_checkbox.setChecked(True)
    centers = []
    for frame in (0, 1, 2, 0):
        session.navigator.show_image(frames[frame])
        workbench.jobs.wait_until_idle()
        centers.append(camera.center)
    assert centers[0] == centers[1] == centers[3] != centers[2]


def test_track_page_proposals_stay_locked_until_discarded(clip, inspect, workbench):
    session, page = workbench.session, open_page(inspect, inspect.track)
    page.track_button.click()
    workbench.jobs.wait_until_idle()
    page.player.pause()
    tracked = {key: frame.proposal.points for key, frame in page.frame_results.items()}
    page.keep_button.click()
    session_helpers.store_and_select_model(
        session, "other", get_method("sos").train(session.data.get_dataset())
    )
    session.proposals.propose_all(session.navigator.images)
    for key, points in tracked.items():
        session.navigator.show_image(key)
        workbench.jobs.wait_until_idle()
        assert (session.editor.points == points).all()
        assert (session.project.proposals.get_proposal(key).points == points).all()
    session.proposals.discard_proposal()
    workbench.jobs.wait_until_idle()
    assert (session.editor.points != points).any()
    assert (session.project.proposals.get_proposal(key).points == session.editor.points).all()


def test_track_page_tracks_clip_and_marks_lost_frame(clip, inspect, workbench):
    session, page = workbench.session, open_page(inspect, inspect.track)
    page.track_button.click()
    workbench.jobs.wait_until_idle()
    page.player.pause()
    states = [row["name"] for row in page.plot.records if row["name"]]
    assert states == ["found", "followed", "lost", "found again", "followed"]
    assert page.summary.text() == (
        "Lost in 1 of 5 frames (red). Found again by a new search in 1 (green)."
    )
    page.player.slider.setValue(4)
    assert session.navigator.current.frame == 4
    assert synthetic.compute_mean_error(get_layer_data(workbench), clip[4]) < 1
    page.keep_button.click()
    assert session.project.proposals.get_proposal(list(page.frame_results)[2]).needs_review
    assert len(session.data.get_dataset().examples) == 6
