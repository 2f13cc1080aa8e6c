"""A view that exists only in the wide dock."""

from typing import Any

from qtpy.QtWidgets import QSizePolicy, QWidget

from napari_clm.ui.widgets.wide_dock import WideDock


class WidePanel(WideDock):
    """A `WideDock` that takes no space in its page, so `content` is visible only while wide.

    Attributes
    ----------
    is_open : bool
        As `is_wide`, but already updated when the page's slots receive `toggled`.
    """

    def __init__(self, viewer: Any, title: str, content: QWidget, tooltip: str) -> None:
        super().__init__(viewer, title, content)
        self._tooltip = tooltip
        self.setFixedHeight(0)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.toggled.connect(self._on_toggled)
        self._on_toggled(False)

    def _on_toggled(self, is_wide: bool) -> None:
        self.is_open = is_wide
        self.content.setEnabled(is_wide)  # The collapsed content must not take the focus.
        self.button.setToolTip("Close the wide panel." if is_wide else self._tooltip)
