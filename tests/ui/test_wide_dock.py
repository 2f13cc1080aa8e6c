from qtpy.QtCore import QCoreApplication, QEvent
from qtpy.QtWidgets import QLabel

from napari_clm.ui.widgets.wide_dock import WideDock


def test_wide_dock_moves_content_and_follows_its_owner(dock, qtbot):
    viewer, content = dock.workbench.viewer, QLabel("content")
    container = WideDock(viewer, "Wide", content)
    dock.layout().addWidget(container)
    container.show()
    qtbot.wait(20)
    initial_height = dock.height()

    def open_wide_dock():
        container.button.click()
        assert container.is_wide and not container.isAncestorOf(content)
        return viewer.window.dock_widgets["Wide"].parent()

    open_wide_dock()
    qtbot.waitUntil(lambda: content.isVisible() and content.width() > 2 * dock.width())
    assert dock.height() == initial_height
    container.hide()
    assert container.is_wide and not content.isVisible()
    container.show()
    assert content.isVisible()
    container.button.click()

    for close_dock in (viewer.window.remove_dock_widget, lambda wide_dock: wide_dock.close()):
        close_dock(open_wide_dock())
        QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        assert container.isAncestorOf(content) and content.isVisible()
        assert "Wide" not in viewer.window.dock_widgets

    open_wide_dock()
    container.deleteLater()
    qtbot.waitUntil(lambda: "Wide" not in viewer.window.dock_widgets)
