"""The plugin's dock widget."""

from pathlib import Path
from typing import TYPE_CHECKING, cast
from weakref import WeakKeyDictionary

from napari.components import ViewerModel  # napari evaluates the signature of Dock.
from qtpy.QtCore import QEvent, QSize, Qt
from qtpy.QtGui import QDragEnterEvent, QDropEvent
from qtpy.QtWidgets import QDialog, QSizePolicy, QTabWidget, QWidget

from napari_clm.project.session import Session
from napari_clm.ui.annotate.repeat_banner import RepeatBanner
from napari_clm.ui.tabs import Tab
from napari_clm.ui.widgets.canvas_banner import CanvasBanner
from napari_clm.ui.widgets.controls import SPACING, create_column, create_notice, wrap_layout
from napari_clm.ui.widgets.message_bar import MessageBar
from napari_clm.ui.widgets.napari_panels import LayerPanelsButton, hide_layer_widgets
from napari_clm.ui.widgets.welcome import WelcomePage
from napari_clm.ui.workbench import Workbench

if TYPE_CHECKING:
    from napari_clm.ui.results.tab import ResultsTab

PREFERRED_WIDTH = 380
NO_PROJECT_TEXT = "Open a folder of images on the Annotate tab."

# The project of each viewer's closed dock, which its next dock reopens.
_closed_project_paths: WeakKeyDictionary[ViewerModel, Path] = WeakKeyDictionary()


class Dock(QWidget):
    """Four tabs above the message bar.

    While a project is open, a tab's view is created when the tab is first shown, and destroyed
    when the project closes. Otherwise each tab shows an empty state.

    Attributes
    ----------
    banner, repeat_banner : QWidget or None
        None while no project is open.
    """

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__()
        # napari's proxy inspects the stack at each access, which is too slow for dragging.
        self.workbench = workbench = Workbench(
            getattr(napari_viewer, "__wrapped__", napari_viewer), self
        )
        self.message_bar = MessageBar(workbench.jobs, workbench.messages, self)
        self.banner: CanvasBanner | None = None
        self.repeat_banner: RepeatBanner | None = None
        self.tabs = QTabWidget()
        self._is_closed = False
        self._views: dict[Tab, QWidget] = {}
        self._empty_states: dict[Tab, QWidget] = {
            tab: WelcomePage(workbench.messages, workbench.open_project)
            if tab is Tab.ANNOTATE
            else create_notice(NO_PROJECT_TEXT)
            for tab in Tab
        }
        self._tab_layouts = {tab: create_column(self._empty_states[tab]) for tab in Tab}
        for tab, layout in self._tab_layouts.items():
            self.tabs.addTab(wrap_layout(layout), tab.value)
        self._layout = create_column(self.tabs, self.message_bar.placeholder)
        self._layout.setStretch(0, 1)
        self._layout.setContentsMargins(SPACING, 0, SPACING, SPACING)
        self.setLayout(self._layout)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self.tabs.currentChanged.connect(lambda index: self.open_tab(list(Tab)[index]))
        workbench.tab_changed.connect(self._on_tab_changed)
        workbench.session_changed.connect(self._on_session_changed)
        self.layers_button = LayerPanelsButton(self)
        self.tabs.setCornerWidget(self.layers_button)
        self.setAcceptDrops(True)
        if path := _closed_project_paths.pop(workbench.viewer, None):
            workbench.open_project(path)

    def open_tab(self, tab: Tab) -> QWidget:
        """Show `tab`, and return its view or, if no project is open, its empty state."""
        self.workbench.active_tab.show_tab(tab)
        return self._views.get(tab, self._empty_states[tab])

    def sizeHint(self) -> QSize:
        return QSize(PREFERRED_WIDTH, super().sizeHint().height())

    def event(self, event: QEvent) -> bool:
        # napari closes a dock by removing the widget from it.
        is_removed = event.type() == QEvent.Type.ParentChange and self.parent() is None
        if is_removed and not self._is_closed:
            self._is_closed = True
            if (session := self.workbench.session) is not None:
                _closed_project_paths[self.workbench.viewer] = session.data.path
            self.workbench.close()
        return bool(super().event(event))

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.setDropAction(Qt.DropAction.CopyAction)  # A move would delete the source.
            event.accept()

    def dropEvent(self, event: QDropEvent) -> None:
        """Open the first dropped path. Other images in its directory are listed with it."""
        paths = [url.toLocalFile() for url in event.mimeData().urls() if url.isLocalFile()]
        event.setDropAction(Qt.DropAction.CopyAction)
        event.accept()
        self.workbench.open_project(paths[0])

    def _on_tab_changed(self) -> None:
        tab, session = self.workbench.active_tab.current, self.workbench.session
        if session is not None:
            self._add_view(tab, session)
        self.tabs.setCurrentIndex(list(Tab).index(tab))

    def _on_session_changed(self) -> None:
        workbench = self.workbench
        if workbench.session is None:
            self._destroy_views()
        for empty_state in self._empty_states.values():
            empty_state.setVisible(workbench.session is None)
        if workbench.session is not None:
            hide_layer_widgets(self)
            self.banner = CanvasBanner(workbench.canvas, workbench.messages)
            self._layout.insertWidget(0, self.banner)
            self.repeat_banner = RepeatBanner(
                workbench.session, workbench.messages, self.tabs, self._show_method_error
            )
            self._layout.insertWidget(0, self.repeat_banner)
            # Annotate draws the landmarks and binds the shortcuts for the other tabs too.
            for tab in (Tab.ANNOTATE, workbench.active_tab.current):
                self._add_view(tab, workbench.session)

    def _show_method_error(self) -> None:
        cast("ResultsTab", self.open_tab(Tab.RESULTS)).show_method_error()

    def _add_view(self, tab: Tab, session: Session) -> None:
        if tab not in self._views:
            self._views[tab] = view = self._create_view(tab, session)
            self._tab_layouts[tab].addWidget(view)
            view.show()

    def _create_view(self, tab: Tab, session: Session) -> QWidget:
        """Import the tab's package on first use, so that the dock opens quickly."""
        canvas, messages = self.workbench.canvas, self.workbench.messages
        match tab:
            case Tab.ANNOTATE:
                from napari_clm.ui.annotate.tab import AnnotateTab

                return AnnotateTab(session, canvas, messages, self, self.workbench.open_project)
            case Tab.TRAIN:
                from napari_clm.ui.train.tab import TrainTab

                return TrainTab(session, canvas, messages)
            case Tab.INSPECT:
                from napari_clm.ui.inspect.tab import InspectTab

                return InspectTab(session, canvas, messages)
            case Tab.RESULTS:
                from napari_clm.ui.results.tab import ResultsTab

                return ResultsTab(session, canvas, messages)

    def _destroy_views(self) -> None:
        for dialog in self.findChildren(QDialog):
            if dialog.isVisible():
                dialog.reject()
        for view in filter(None, (self.banner, self.repeat_banner, *self._views.values())):
            view.hide()
            view.deleteLater()  # One of its slots may be running, in a nested event loop.
        self.banner, self.repeat_banner, self._views = None, None, {}
