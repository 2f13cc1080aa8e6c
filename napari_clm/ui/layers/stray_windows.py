"""Keep napari's layer controls from flashing as windows while a layer is added."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QApplication, QWidget

OFFSCREEN = Qt.WidgetAttribute.WA_DontShowOnScreen


class _WindowFilter(QObject):
    def __init__(self) -> None:
        super().__init__()
        self.widgets: list[QWidget] = []

    def eventFilter(self, watched: Any, event: Any) -> bool:
        is_shown = event.type() == QEvent.Type.Show and isinstance(watched, QWidget)
        if is_shown and watched.parent() is None and not watched.testAttribute(OFFSCREEN):
            watched.setAttribute(OFFSCREEN)  # Qt maps a window after this event.
            self.widgets.append(watched)
        return False


@contextmanager
def suppress_stray_windows() -> Iterator[None]:
    """Keep the parentless widgets that are shown in this context off the screen.

    napari 0.10 shows some controls of a new layer before it adds them to their layout.
    """
    window_filter, application = _WindowFilter(), QApplication.instance()
    if application is not None:
        application.installEventFilter(window_filter)
    try:
        yield
    finally:
        if application is not None:
            application.removeEventFilter(window_filter)
        for widget in window_filter.widgets:
            with suppress(RuntimeError):  # The widget was deleted.
                widget.setAttribute(OFFSCREEN, False)
