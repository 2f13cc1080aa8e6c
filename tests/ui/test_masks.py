import numpy as np
from qtpy.QtGui import QOpenGLContext
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from qtpy.QtWidgets import QFileDialog

from napari_clm.core.regions import render_outlines
from napari_clm.ui.annotate.outlines import trace_selected_outline
from napari_clm.ui.import_export import open_export_dialog, open_mask_import_dialog
from napari_clm.ui.tabs import Tab
from tests.synthetic_masks import (
    SHAPE,
    compute_overlap,
    make_label_images,
    read_mask,
    write_mask_data,
)


def test_dock_imports_paints_shows_and_exports_masks(dock, workbench, tmp_path, monkeypatch):
    label_images = make_label_images(range(3), label=3)
    directory = write_mask_data(tmp_path / "scans", label_images)
    (directory / "masks/02.png").unlink()
    (directory / "masks").rename(tmp_path / "labels")
    workbench.open_project(directory)
    workbench.jobs.wait_until_idle()
    session, tab = workbench.session, dock.open_tab(Tab.ANNOTATE)

    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path / "labels"))
    dialog = open_mask_import_dialog(dock, session, workbench.canvas, workbench.messages)
    workbench.jobs.wait_until_idle()
    assert "Without a mask: 02.bmp." in dialog.notes.text()
    preview_points = dialog.preview.overlay.layer.data.copy()
    dialog.accept_images.setChecked(False)
    dialog.import_button.click()
    np.testing.assert_allclose(session.editor.points, preview_points)
    table = tab.landmark_list.table
    assert table.get_cells()[0] == ("▼", "label_3", f"{len(preview_points)} points")
    table.row_clicked.emit(0)
    assert [row[0] for row in table.get_cells() if row[1] != "label_3_1"] == ["▶"]

    session.navigator.show_image(session.navigator.images[2].id)
    paint_dialog = tab.header.masks.open_paint_dialog()
    assert paint_dialog.use_button.disabled_reason == "Paint on the image first."
    paint_dialog.layer.data_setitem(np.nonzero(label_images[2]), 1)
    assert paint_dialog.layer.mode == "paint"
    paint_dialog.use_button.click()
    workbench.jobs.wait_until_idle()
    points = session.editor.labels.landmarks.points
    assert workbench.canvas.blocked_reason is None
    offsets = points - preview_points
    assert np.linalg.norm(offsets - offsets.mean(axis=0), axis=1).max() < 8

    tab.header.masks.toggle_layer()
    np.testing.assert_array_equal(
        tab.header.masks.layer.data, render_outlines(session.scheme, points, SHAPE)
    )
    assert workbench.canvas.blocked_reason is None

    session.editor.accept_labels()
    export_dialog = open_export_dialog(dock, session, workbench.messages)
    export_dialog.format.setCurrentIndex(export_dialog.format.findData("masks"))
    export_dialog.export_to(tmp_path / "out")
    workbench.jobs.wait_until_idle()
    exported = read_mask(tmp_path / "out/02.png")
    assert exported.max() == 3
    assert compute_overlap(exported, label_images[2]) > 0.99


def test_dock_takes_layer_and_matches_traced_outline(dock, workbench, tmp_path):
    label_images = make_label_images(range(3), label=3)
    directory = write_mask_data(tmp_path, label_images)
    (directory / "masks/02.png").unlink()
    workbench.open_project(directory)
    workbench.jobs.wait_until_idle()
    session, tab, viewer = workbench.session, dock.open_tab(Tab.ANNOTATE), workbench.canvas.viewer
    session.navigator.show_image(session.navigator.images[2].id)
    layer = viewer.add_labels(np.pad(label_images[2], 7), translate=(-7, -7))
    tab.header.masks.use_layer(layer)
    workbench.jobs.wait_until_idle()
    points = session.editor.labels.landmarks.points
    assert compute_overlap(render_outlines(session.scheme, points, SHAPE), label_images[2]) > 0.99

    widget = dock.window().findChild(QOpenGLWidget)
    widget.doneCurrent()
    viewer.layers.remove(layer)
    assert QOpenGLContext.currentContext() is widget.context()

    session.editor.select_landmark(0)
    trace_selected_outline(tab.editor)
    tab.editor.gesture.on_finished(np.roll(points[::-1], 9, axis=0))
    assert 0 < abs(session.editor.labels.landmarks.points - points).max() < 1.5

    paint_layer = tab.header.masks.open_paint_dialog().layer
    workbench.close_project()
    assert paint_layer not in viewer.layers
