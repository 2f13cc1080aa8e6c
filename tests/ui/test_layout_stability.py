from qtpy.QtCore import QEvent, QObject
from qtpy.QtWidgets import QApplication, QTabBar

from napari_clm.ui.tabs import Tab
from tests import session_helpers


class WindowRecorder(QObject):
    """Records each top-level window that is put on the screen."""

    def __init__(self):
        super().__init__()
        self.windows = []

    def eventFilter(self, watched, event):
        if event.type() == QEvent.Type.Show and watched.isWindowType() and watched.isTopLevel():
            self.windows.append(watched.objectName())
        return False


def test_dock_shows_no_other_window_while_opening_pages(dock, workbench, image_directory, qapp):
    recorder = WindowRecorder()
    qapp.installEventFilter(recorder)
    try:
        workbench.open_project(image_directory)
        workbench.jobs.wait_until_idle()
        session_helpers.import_ground_truth(workbench.session, range(6))
        for tab in Tab:
            for bar in dock.open_tab(tab).findChildren(QTabBar):
                for index in range(bar.count()):
                    bar.setCurrentIndex(index)
                    workbench.jobs.wait_until_idle()
    finally:
        qapp.removeEventFilter(recorder)
    assert not recorder.windows, ", ".join(recorder.windows)


def test_message_bar_moves_no_widget_and_shows_long_messages(dock, workbench):
    bar, text = dock.message_bar, "A long message. " * 30
    QApplication.processEvents()
    geometry, height = dock.tabs.geometry(), bar.height()
    workbench.messages.show_message(text)
    QApplication.processEvents()
    assert (dock.tabs.geometry(), bar.height()) == (geometry, height)
    for expand_message in (bar.more_button.click, lambda: workbench.messages.show_warning(text)):
        expand_message()
        QApplication.processEvents()
        assert bar.message.height() >= bar.message.heightForWidth(bar.message.width()) > height
        assert dock.tabs.geometry() == geometry
        workbench.messages.show_message("")
        assert bar.height() == height
