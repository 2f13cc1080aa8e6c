import numpy as np
import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtGui import QKeySequence
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QDialog, QOpenGLWidget

from napari_clm.ui.tabs import Tab
from tests import synthetic


class InputDriver:
    """Sends Qt mouse and key events to the window. Points are in image pixels."""

    def __init__(self, dock):
        self.dock, self.workbench = dock, dock.workbench
        self.canvas = dock.window().findChild(QOpenGLWidget)

    def to_canvas_position(self, point):
        camera = self.workbench.viewer.scene.camera
        world = self.workbench.canvas.image_layer.to_world(np.asarray(point))
        row_offset, column_offset = (world - camera.center[-2:]) * camera.zoom
        return QPoint(
            round(self.canvas.width() / 2 + column_offset),
            round(self.canvas.height() / 2 + row_offset),
        )

    def click_point(self, point):
        self.drag_pointer(point)

    def drag_pointer(
        self, start, *path, button=Qt.MouseButton.LeftButton, before_release=lambda: None
    ):
        QTest.mousePress(self.canvas, button, pos=self.to_canvas_position(start))
        for point in path:
            QTest.mouseMove(self.canvas, self.to_canvas_position(point))
            QTest.qWait(25)  # napari throttles faster mouse moves.
        before_release()
        QTest.mouseRelease(self.canvas, button, pos=self.to_canvas_position((start, *path)[-1]))

    def press_keys(self, *keys):
        for key in keys:
            QTest.keySequence(QApplication.focusWidget() or self.canvas, QKeySequence(key))
            QApplication.processEvents()

    def type_text(self, text):
        QTest.keyClicks(QApplication.focusWidget(), text)

    def trigger_menu_item(self, menu, text):
        menu.rebuild_items()
        [action] = [item for item in menu.actions() if item.text().startswith(text)]
        assert action.isEnabled()
        action.trigger()

    def get_open_dialog(self):
        [dialog] = [child for child in self.dock.findChildren(QDialog) if child.isVisible()]
        return dialog


@pytest.fixture
def driver(dock, qtbot):
    dock.window().activateWindow()
    qtbot.waitUntil(dock.window().isActiveWindow)
    driver = InputDriver(dock)
    driver.canvas.setFocus()
    return driver


@pytest.fixture
def tab(dock):
    return dock.open_tab(Tab.ANNOTATE)


@pytest.fixture
def empty_session(workbench, image_directory):
    """A session on a directory that contains only images."""
    workbench.open_project(image_directory)
    workbench.jobs.wait_until_idle()
    return workbench.session


@pytest.fixture
def session(empty_session):
    """A session with the synthetic scheme and no labels."""
    empty_session.data.set_scheme(synthetic.SCHEME)
    return empty_session


@pytest.fixture
def session_with_proposal(labeled_workbench):
    """A session on image 6, with the model's proposal shown."""
    session = labeled_workbench.session
    session.navigator.show_image(session.navigator.get_next_unfinished_id())
    session.jobs.wait_until_idle()
    return session
