import threading

import numpy as np
import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import QSlider

import napari_clm
from napari_clm.core.scheme_edits import remove_landmarks, rename_landmark
from napari_clm.core.visit import Visit
from napari_clm.methods.mr_clm.patch_spec import PATCH_SPECS
from napari_clm.methods.registry import METHODS
from tests import session_helpers, synthetic


def get_boxes(workbench):
    """Return the box vectors, shape (patches, 4 edges, start and direction, 2)."""
    layer = workbench.viewer.layers["Patches"]
    assert layer.visible
    is_box = layer.edge_color[:, 3] < 1  # The opaque rest mark the focused patch.
    return layer.data[is_box].reshape(-1, 4, 2, 2)


def get_box_sides(workbench):
    return np.linalg.norm(get_boxes(workbench)[:, 0, 1], axis=-1)


def select_level(train, level):
    train.patches.level.setCurrentIndex(level)
    train.patches.level.activated.emit(level)


def commit_settings(train, workbench):
    train.settings_model.commit_pending()
    workbench.jobs.wait_until_idle()
    return workbench.session.models.get_settings(train.settings_model.method.method)


def test_patches_page_draws_and_previews_every_method(train, workbench):
    points = workbench.session.editor.points
    for method in METHODS:
        train.settings_model.select_method(method)
        workbench.jobs.wait_until_idle()
        centers, preview = get_boxes(workbench)[:, :, 0].mean(axis=1), train.patches.preview
        if method == "aam":  # Its last box is the whole region, which alone has a response.
            assert centers[:-1] == pytest.approx(points)
            assert "no response map" in preview.heading.text()
            continue
        # An ASM has two patches on a landmark that is on no outline.
        assert {*map(tuple, centers.round(4))} == {*map(tuple, points.round(4))}, method
        assert preview.patch_preview.samples.shape[0] == 5
        assert workbench.session.navigator.current.digest not in preview.patch_preview.digests
        assert np.linalg.norm(preview.response_patch.center - points[0]) < 3


def test_patches_page_aligns_asm_patches_with_normals_and_scales_by_level(train, workbench):
    train.settings_model.select_method("mr-asm")
    edges, rim = get_boxes(workbench)[:8, :2, 1], workbench.session.editor.points[:8]
    longer = edges[np.arange(8), np.linalg.norm(edges, axis=-1).argmax(axis=1)]
    tangents = np.roll(rim, -1, axis=0) - np.roll(rim, 1, axis=0)
    lengths = np.linalg.norm(longer, axis=1) * np.linalg.norm(tangents, axis=1)
    assert (abs((longer * tangents).sum(axis=1)) / lengths).max() < 0.2
    select_level(train, 2)
    finest = get_box_sides(workbench)
    select_level(train, 0)
    assert get_box_sides(workbench) == pytest.approx(4 * finest)


def test_size_slider_resizes_all_landmarks_outline_or_linked_pair(train, workbench):
    session, page = workbench.session, train.patches
    session.data.set_scheme(session.scheme.replace(pairs=[("big_spot", "small_spot")]))
    workbench.jobs.wait_until_idle()
    default_sides = get_box_sides(workbench)
    page.sizes.sliders["size"].value = 2
    assert get_box_sides(workbench) / default_sides == pytest.approx([2] * 11)
    page.tree.setCurrentItem(page.tree.groups[1][0])
    page.sizes.sliders["size"].value = 0.5
    page.tree.select_landmark("big_spot")
    page.sizes.sliders["size"].value = 3
    assert get_box_sides(workbench) / default_sides == pytest.approx([0.5] * 8 + [3, 3, 2])
    page.sizes.link_checkbox.setChecked(False)
    page.sizes.sliders["size"].value = 1.5
    assert commit_settings(train, workbench).get_patch_sizes(session.scheme).tolist() == [
        0.5
    ] * 8 + [
        1.5,
        3,
        2,
    ]


def test_patch_boxes_select_on_click_and_resize_on_corner_drag(train, workbench):
    tool, center = workbench.canvas.tool, workbench.session.editor.points[10]
    tool.on_click(center)
    corner, default_sides = get_boxes(workbench)[10, 0, 0], get_box_sides(workbench)
    assert not tool.on_press(center)
    assert tool.on_press(corner)
    tool.on_drag(center + 1.5 * (corner - center))
    tool.on_release(center)
    assert get_box_sides(workbench) / default_sides == pytest.approx([1] * 10 + [1.5])
    assert commit_settings(train, workbench).patch_sizes == {"dark_spot": 1.5}
    assert train.patches.preview.heading.text().startswith("dark_spot: peak")


def test_patches_page_excludes_unchecked_landmarks(train, workbench, qtbot):
    side = train.settings_model.settings.patch_side
    with qtbot.waitSignal(train.patches.tree.check_changed):
        train.patches.tree.groups[1][0].setCheckState(0, Qt.CheckState.Unchecked)
    assert len(get_boxes(workbench)) == 3
    assert train.patches.count_label.text().startswith(f"3 patches, {3 * side**2:,} pixels")
    assert commit_settings(train, workbench).landmarks == synthetic.SCHEME.landmarks[8:]


def test_patch_tool_drags_one_edge_and_sliders_keep_the_other_side(train, workbench):
    tool, center, sliders = (
        workbench.canvas.tool,
        workbench.session.editor.points[10],
        train.patches.sizes.sliders,
    )
    tool.on_click(center)
    start, direction = get_boxes(workbench)[10, 1]  # The right edge.
    edge = start + direction / 2
    assert tool.on_press(edge)
    tool.on_drag(center + 2 * (edge - center))
    tool.on_release(center)
    assert train.settings_model.settings.patch_sizes == {"dark_spot": (2, 1)}
    sliders["height"].value = 0.5
    assert train.patches.tree.leaves["dark_spot"].text(1) == "2.00 × 0.50"
    sliders["size"].value = 3  # The width reaches its limit first.
    assert commit_settings(train, workbench).patch_sizes == {"dark_spot": (4, 1)}
    assert np.divide(*train.patches.preview.patch_preview.spacing) == pytest.approx(1 / 4)
    train.patches.sizes.align_checkbox.click()
    assert commit_settings(train, workbench).align_patches


def test_subset_controls_pick_by_click_and_rectangle_and_spread(train, workbench):
    tool, points, subset = (
        workbench.canvas.tool,
        workbench.session.editor.points,
        train.patches.subset,
    )

    def drag_pointer(start, end):
        assert tool.on_press(start)
        tool.on_drag(end)
        tool.on_release(end)
        return train.settings_model.settings.landmarks

    subset.pick_button.click()
    assert drag_pointer(points[-1], points[-1]) == synthetic.SCHEME.landmarks[:-1]
    assert len(get_boxes(workbench)) == 10
    assert workbench.viewer.layers["Patch errors"].data == pytest.approx(points[-1:])
    assert drag_pointer(points.min(axis=0) - 1, points.max(axis=0) + 1) == ()
    assert drag_pointer(points[0] + 4, points[0] - 4) == synthetic.SCHEME.landmarks[1:]
    subset.count_box.setValue(4)
    subset.spread_button.click()
    assert train.settings_model.settings.landmarks == ("rim_1", "rim_3", "rim_5", "rim_7")
    subset.pick_button.click()
    tool.on_click(points[-1])
    assert train.patches.tree.selection == ["dark_spot"]
    subset.all_button.click()
    assert train.settings_model.settings.landmarks == ()


def test_landmark_marks_color_held_out_errors_after_training(train, workbench):
    marks = train.patches.marks
    assert not marks.checkbox.isEnabled()
    train.settings_model.update_settings(alpha=5, start="avg")
    train.train_method("sos")
    workbench.jobs.wait_until_idle()
    errors = np.array([marks.errors[name] for name in synthetic.SCHEME.landmarks])
    assert errors.mean() == pytest.approx(workbench.session.models.get_selected_model().error)
    layer = workbench.viewer.layers["Patch errors"]
    lightness = layer.face_color[:, :3] @ (0.3, 0.6, 0.1)
    assert (lightness.argmin(), lightness.argmax()) == (errors.argmin(), errors.argmax())
    marks.checkbox.click()
    assert not layer.visible


def test_wide_dock_enlarges_all_thumbnails(train, qtbot):
    train.patches.wide_dock.button.click()
    qtbot.waitUntil(lambda: len(train.patches.preview.samples.compute_cells()) == 5)
    qtbot.waitUntil(lambda: train.patches.preview.samples.compute_cells()[0].width() > 70)
    train.patches.wide_dock.button.click()


def test_landmark_tree_draws_unchecked_checkbox_border(train):
    tree = train.patches.tree
    train.settings_model.update_settings(landmarks=synthetic.SCHEME.landmarks[:-1])
    rect = tree.visualItemRect(tree.leaves["dark_spot"])
    box = tree.viewport().grab(rect).toImage()
    lightness = [box.pixelColor(x, rect.height() // 2).lightnessF() for x in range(rect.height())]
    assert np.ptp(lightness) > 0.3


def test_preview_panel_shows_samples_and_is_busy_until_response(
    train, workbench, qtbot, monkeypatch
):
    panel, train_model, resume = (
        train.patches.preview,
        train.settings_model.method.from_training_set,
        threading.Event(),
    )
    monkeypatch.setattr(
        train.settings_model.method,
        "from_training_set",
        lambda *args: resume.wait(30) and train_model(*args),
    )
    previous = panel.patch_preview
    train.patches.tree.select_landmark("dark_spot")
    assert panel.busy_indicator.isVisible()
    qtbot.waitUntil(lambda: panel.patch_preview is not previous)
    assert (
        panel.patch_preview.samples.shape[0],
        panel.response_patch,
        panel.busy_indicator.isVisible(),
    ) == (
        5,
        None,
        True,
    )
    resume.set()
    workbench.jobs.wait_until_idle()
    assert (panel.response_patch.landmark, panel.busy_indicator.isVisible()) == (10, False)


def test_preview_panel_clears_busy_indicator_on_failure(
    train, workbench, messages, monkeypatch, failing_trainer
):
    monkeypatch.setattr(train.settings_model.method, "from_training_set", failing_trainer)
    train.patches.tree.select_landmark("dark_spot")
    workbench.jobs.wait_until_idle()
    assert (messages[-1], train.patches.preview.busy_indicator.isVisible()) == (
        "No edges here.",
        False,
    )


def test_preview_panel_shows_samples_for_image_without_points(train, workbench):
    workbench.session.raters.set_blind(True)
    workbench.session.navigator.show_image(workbench.session.navigator.images[7].id)
    workbench.jobs.wait_until_idle()
    assert train.patches.preview.patch_preview.samples.shape[0] == 6
    assert "an image with points" in train.patches.preview.heading.text()


def test_patches_page_updates_sizes_after_landmark_rename_and_removal(train, workbench):
    session, default_sides = workbench.session, get_box_sides(workbench)
    train.patches.tree.select_landmark("dark_spot")
    train.patches.sizes.sliders["size"].value = 2
    train.settings_model.commit_pending()
    session.data.set_scheme(
        rename_landmark(session.scheme, "dark_spot", "pit"), {"dark_spot": "pit"}
    )
    session.data.set_scheme(remove_landmarks(session.scheme, ["big_spot"]))
    workbench.jobs.wait_until_idle()
    assert get_box_sides(workbench) / default_sides[0] == pytest.approx([1] * 9 + [2], rel=0.03)
    assert train.patches.tree.leaves["pit"].text(1) == "2.00"


def test_suggest_panel_applies_plots_and_restores_sizes(train, workbench):
    train.settings_model.update_settings(patch_size=0.25, alpha=5, start="avg")
    initial_sides, panel = get_box_sides(workbench), train.patches.suggest_panel
    panel.button.click()
    workbench.jobs.wait_until_idle()
    assert (get_box_sides(workbench) > initial_sides).all()
    assert len([row for row in panel.plot.records if row["series"] == "all"]) == 7
    assert panel.result_label.text().startswith("Shape optimised search: held-out error")
    suggested = train.settings_model.settings
    train.settings_model.update_settings(patch_size=3.9)
    assert panel.result_label.isHidden()
    assert panel.restore_button.isHidden()  # Restoring would discard this edit.
    train.settings_model.apply_settings(train.settings_model.method, suggested)
    assert not panel.result_label.isHidden()
    workbench.session.data.set_visits({workbench.session.navigator.images[0].id: Visit("a")})
    workbench.jobs.wait_until_idle()
    assert panel.result_label.isHidden()
    assert not panel.restore_button.isHidden()
    panel.restore_button.click()
    assert get_box_sides(workbench) == pytest.approx(initial_sides)


def test_suggest_sizes_changes_only_the_method_that_it_was_started_for(train, workbench):
    session, panel = workbench.session, train.patches.suggest_panel
    session.data.update_images([image.id for image in session.navigator.images[3:]], excluded=True)
    train.settings_model.update_settings(patch_size=0.25, alpha=5, start="avg")
    panel.button.click()
    train.settings_model.select_method("mr-asm")
    workbench.jobs.wait_until_idle()
    assert np.max(session.models.get_settings("sos").patch_size) > 0.25
    assert session.models.get_settings("mr-asm").model_dump(exclude_defaults=True) == {}
    assert panel.restore_button.isHidden()


def test_level_combo_box_defaults_to_last_level_of_model(train, workbench):
    session, box = workbench.session, train.patches.level
    train.settings_model.select_method("mr-clm")

    def set_level_count(level_count):
        model = session.models.current.replace(
            calibration=session.models.current.calibration.replace(level_count=level_count)
        )
        session_helpers.store_and_select_model(session, f"{level_count} deep", model)
        workbench.jobs.wait_until_idle()

    set_level_count(2)
    assert box.currentIndex() == 1
    assert "unused" in box.itemText(2)
    select_level(train, 2)
    set_level_count(1)
    assert box.currentIndex() == 2


def test_level_combo_box_defaults_to_unmagnified_level_for_other_method(train, workbench):
    session, box = workbench.session, train.patches.level
    session_helpers.store_and_select_model(
        session, "asm", napari_clm.train(session.project.build_dataset(), method="mr-asm")
    )
    train.settings_model.select_method("mr-clm")
    workbench.jobs.wait_until_idle()
    pixel = get_box_sides(workbench).mean() / PATCH_SPECS[2].side
    assert box.currentIndex() < box.count() - 1
    assert 2 / 3 <= pixel < 4 / 3


def test_size_slider_moves_on_groove_click(train, workbench, qtbot):
    groove = train.patches.sizes.sliders["size"].native.findChild(QSlider)
    far_end = QPoint(groove.width() - 5, groove.height() // 2)
    qtbot.mouseClick(groove, Qt.MouseButton.LeftButton, pos=far_end)
    assert commit_settings(train, workbench).patch_size > 1.1
