"""Show and hide the other panels of napari's window."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QDockWidget, QMainWindow, QToolButton, QWidget

PANEL_TITLES = ("layer controls", "layer list")
LAYER_WIDGET_PROPERTY = "napari_clm_layer_widget"  # Marks the plugin's magicgui widgets.


def hide_layer_widgets(dock: QWidget) -> None:
    """Hide the plugin's docked magicgui widgets: with them, `dock` is too tall for a laptop."""
    for panel in _list_panels(dock):
        widget = panel.widget()
        if widget and widget.property(LAYER_WIDGET_PROPERTY) and not panel.isFloating():
            panel.hide()


def _list_panels(dock: QWidget) -> list[QDockWidget]:
    main_window = dock
    while (parent := main_window.parentWidget()) is not None:  # The dock may be floating.
        main_window = parent
    return list(main_window.findChildren(QDockWidget))


class LayerPanelsButton(QToolButton):
    """Toggles the panels of the window that contains `dock`."""

    def __init__(self, dock: QWidget) -> None:
        super().__init__()
        self._dock = dock
        self.setText("Layers")
        self.setToolTip("Show or hide napari's layer list and layer controls.")
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.clicked.connect(self._toggle_panels)

    def _toggle_panels(self) -> None:
        panels = [
            panel for panel in _list_panels(self._dock) if panel.windowTitle() in PANEL_TITLES
        ]
        should_show = any(panel.isHidden() for panel in panels)
        for panel in panels:
            panel.setVisible(should_show)
        if should_show and isinstance(window := panels[0].parentWidget(), QMainWindow):
            # Qt otherwise leaves the list one row high.
            heights = [window.height() // len(panels)] * len(panels)
            window.resizeDocks(panels, heights, Qt.Orientation.Vertical)
