"""The plugin in a napari window that holds the user's own layers."""

import dask.array
import numpy as np
import pandas as pd
import pytest
from qtpy.QtCore import QMimeData, QPointF, Qt, QUrl
from qtpy.QtGui import QDropEvent
from qtpy.QtWidgets import QDockWidget, QFileDialog

from napari_clm.io.formats import read_landmarks
from napari_clm.ui import recent
from napari_clm.ui.dock import Dock
from napari_clm.ui.launch import PLUGIN_NAME
from napari_clm.ui.layers.managed_layer import ROLE_METADATA_KEY
from tests import synthetic

NAMES = list(synthetic.SCHEME.landmarks)


@pytest.fixture
def viewer(workbench, qapp):
    """The shared viewer. The test's layers and widgets are removed afterwards."""
    viewer = workbench.viewer
    yield viewer
    for widget in list(viewer.window.dock_widgets.values()):
        if hasattr(widget, "run_button"):
            viewer.window.remove_dock_widget(widget.native)
    for layer in [layer for layer in viewer.layers if ROLE_METADATA_KEY not in layer.metadata]:
        viewer.layers.remove(layer)
        qapp.processEvents()


def run_widget(viewer, name, **values):
    _, widget = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, name)
    for field, value in values.items():
        getattr(widget, field).value = value
    widget.run_button.native.click()
    widget.jobs.wait_until_idle()
    return widget


def drop_path(dock, path):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path))])
    no_buttons = (Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier)
    dock.dropEvent(QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, *no_buttons))
    dock.workbench.jobs.wait_until_idle()


def test_widgets_train_locate_save_and_start_studies(
    viewer, dock, image_directory, tmp_path, monkeypatch
):
    pixels, points = zip(*map(synthetic.make_synthetic_image, range(6)), strict=True)
    stack = viewer.add_image(dask.array.stack(pixels), name="stack", scale=(1, 2, 2))
    labels = viewer.add_points(
        [(index, *(2 * point)) for index in range(6) for point in points[index]],
        features={"name": NAMES * 6},
    )
    run_widget(viewer, "Train from layers", output=tmp_path / "model")
    new_pixels, expected = synthetic.make_synthetic_image(7)
    image = viewer.add_image(new_pixels, name="new", scale=(3, 3), translate=(10, 20))
    locate_widget = run_widget(viewer, "Locate landmarks", image=image)
    located = viewer.layers["new points"]
    world = np.array([located.data_to_world(point) for point in located.data])
    assert synthetic.compute_mean_error((world - (10, 20)) / 3, expected) < 1.5

    [path] = located.save(str(tmp_path / "new.landmarks.csv"))
    assert list(pd.read_csv(path).landmark) == NAMES
    run_widget(viewer, "Open landmarks", file=path)
    np.testing.assert_allclose(viewer.layers[-1].extent.world, located.extent.world, atol=1e-3)

    workbench = dock.workbench
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(image_directory))
    drop_path(dock, tmp_path / "model.clm")
    assert list(workbench.session.scheme.landmarks) == NAMES
    assert not locate_widget.native.isVisible()
    assert synthetic.compute_mean_error(workbench.session.proposals.current.points, points[0]) < 1.5
    for name in ("proposal.landmarks.csv", "napari.csv"):
        [path] = viewer.layers["Landmarks"].save(str(tmp_path / name))
        assert read_landmarks(path).records[0].landmarks.is_predicted.all()

    values = {"image": stack, "label_layer": labels, "directory": tmp_path / "study"}
    run_widget(viewer, "Start a study from layers", **values)
    workbench.jobs.wait_until_idle()
    examples = workbench.session.data.get_dataset().examples
    np.testing.assert_allclose([e.landmarks.points for e in examples], points, atol=1e-3)
    assert workbench.canvas.blocked_reason is None


def test_dock_opens_a_dropped_image_and_keeps_hidden_layers_hidden(
    labeled_workbench, dock, image_directory
):
    workbench = labeled_workbench
    drop_path(dock, image_directory / "003.png")
    assert workbench.session.navigator.current.name == "003.png"
    assert recent.list_paths("projects")[0] == workbench.session.data.path

    outlines = workbench.viewer.layers["Outlines"]
    outlines.visible, previous_data = False, outlines.data.copy()
    workbench.session.navigator.show_image(workbench.session.navigator.images[4].id)
    assert not outlines.visible
    outlines.visible = True
    assert not np.array_equal(outlines.data, previous_data)

    panels = dock.window().findChildren(QDockWidget)
    for expected in (3, 1):
        dock.layers_button.click()
        assert sum(panel.isVisible() for panel in panels) == expected


def test_dock_reopens_the_project_of_a_closed_dock(display, qtbot, image_directory):
    from napari.components import ViewerModel

    viewer, container = ViewerModel(), QDockWidget()
    qtbot.addWidget(container)
    for is_first in (True, False):
        dock = Dock(viewer)
        container.setWidget(dock)
        if is_first:
            dock.workbench.open_project(image_directory)
        dock.workbench.jobs.wait_until_idle()
        assert dock.workbench.session.data.image_directory == image_directory
        dock.setParent(None)
