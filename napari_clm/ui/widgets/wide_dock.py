"""A container whose content can move to a second, wide dock below the canvas, and back."""

from contextlib import suppress
from functools import partial
from typing import Any

from qtpy.QtCore import QEvent, QObject, Qt, Signal
from qtpy.QtGui import QHideEvent, QShowEvent
from qtpy.QtWidgets import QDockWidget, QPushButton, QSizePolicy, QWidget

from napari_clm.ui.widgets.controls import SPACING, create_column, create_notice, wrap_layout

DEFAULT_HEIGHT = 280  # At 1366 × 768, the canvas keeps over half of the window's height.
BUTTON_TEXTS = {False: "Wide view", True: "Narrow view"}
BUTTON_TOOLTIPS = {
    False: "Show this in a wide panel below the image.",
    True: "Close the wide panel, and show its content here.",
}


class WideDock(QWidget):
    """Show `content` in this widget or, while `is_wide`, in a napari dock below the canvas.

    The dock is visible only while this widget is, and is removed when this widget is destroyed.
    Closing or hiding the dock moves `content` back.

    Parameters
    ----------
    viewer : napari.Viewer
    title : str
        The dock's title. It must be unique among the viewer's docks.
    content : QWidget
    height : int, optional
        The dock's initial height in pixels.

    Attributes
    ----------
    button : QPushButton
        Toggles the dock. The owner adds it to a layout of its own.
    """

    toggled = Signal(bool)
    """The new value of `is_wide`, emitted before `content` is laid out in its new parent."""

    def __init__(
        self, viewer: Any, title: str, content: QWidget, height: int = DEFAULT_HEIGHT
    ) -> None:
        super().__init__()
        self.content = content
        self._viewer, self._title, self._height = viewer, title, height
        self._dock: QDockWidget | None = None
        self._was_wide = False
        self._notice = create_notice("Shown in the wide panel.")
        self._layout = create_column(self._notice, content)
        self.setLayout(self._layout)
        self._notice.hide()
        self.button = QPushButton()
        self.button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.button.setSizePolicy(QSizePolicy.Policy.Maximum, QSizePolicy.Policy.Fixed)
        self.button.clicked.connect(lambda: self.set_wide(not self.is_wide))
        self._publish_state(False)

    @property
    def is_wide(self) -> bool:
        """Whether `content` is in the wide dock."""
        return self._dock is not None

    def set_wide(self, is_wide: bool) -> None:
        """Move `content` to the wide dock, or back to this widget."""
        if is_wide and self._dock is None:
            self._add_dock()
        elif not is_wide and self._dock is not None:
            dock = self._dock
            self._restore_content()
            _remove_dock(self._viewer, dock)

    def suggest_wide(self) -> None:
        """Open the wide dock, unless it was open before and the user has closed it."""
        if not self._was_wide:
            self.set_wide(True)

    def showEvent(self, event: QShowEvent) -> None:
        if self._dock is not None and not event.spontaneous():
            self._dock.show()

    def hideEvent(self, event: QHideEvent) -> None:
        if self._dock is not None and not event.spontaneous():
            self._dock.hide()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        # napari's close button takes the frame out of the dock; its hide button hides the dock.
        if event.type() == QEvent.Type.ParentChange and watched.parent() is None:
            self._restore_content()
        elif event.type() == QEvent.Type.HideToParent and watched is self._dock:
            self.set_wide(not self.isVisible())
        return False

    def _add_dock(self) -> None:
        self._was_wide = True
        self._publish_state(True)
        layout = create_column(self.content)
        layout.setContentsMargins(SPACING, SPACING, SPACING, SPACING)
        self._frame = frame = wrap_layout(layout)
        self._dock = dock = self._viewer.window.add_dock_widget(
            frame, name=self._title, area="bottom", add_vertical_stretch=False
        )
        window = dock.parentWidget()
        # By default the bottom area spans the window, and would shorten the plugin's own dock.
        window.setCorner(Qt.Corner.BottomRightCorner, Qt.DockWidgetArea.RightDockWidgetArea)
        window.resizeDocks([dock], [self._height], Qt.Orientation.Vertical)
        dock.setVisible(self.isVisible())
        frame.installEventFilter(self)
        dock.installEventFilter(self)
        dock.destroyed.connect(frame.deleteLater)
        self._on_destroyed = self.destroyed.connect(partial(_remove_dock, self._viewer, dock))

    def _restore_content(self) -> None:
        assert self._dock is not None
        self._dock.removeEventFilter(self)
        self._frame.removeEventFilter(self)
        self._dock = None
        QObject.disconnect(self._on_destroyed)
        self._publish_state(False)
        self._layout.addWidget(self.content)
        self.content.show()

    def _publish_state(self, is_wide: bool) -> None:
        self._notice.setVisible(is_wide)
        self.button.setText(BUTTON_TEXTS[is_wide])
        self.button.setToolTip(BUTTON_TOOLTIPS[is_wide])
        self.toggled.emit(is_wide)


def _remove_dock(viewer: Any, dock: QDockWidget, *_: object) -> None:
    with suppress(RuntimeError, AttributeError):  # The window itself is being destroyed.
        viewer.window.remove_dock_widget(dock)
