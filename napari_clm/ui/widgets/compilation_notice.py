"""A notice that explains the delay of just-in-time compilation."""

from collections.abc import Callable
from contextlib import suppress

from numba.core import event
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget
from superqt.utils import qdebounced

from napari_clm.ui.widgets.controls import create_column, create_label

COMPILE_EVENT = "numba:compile"  # Not sent for code that is read from numba's cache.
NOTICE_TEXT = "Compiling, on first use only. It can take a minute; go on working."
HIDE_DELAY_MS = 1_500  # Prevents flicker between consecutive compilations.


class _CompilationListener(event.Listener):
    """Calls `callback` on the compiling thread, with +1 at each start and -1 at each end."""

    def __init__(self, callback: Callable[[int], None]) -> None:
        self._callback = callback

    def on_start(self, _: event.Event) -> None:
        self._callback(1)

    def on_end(self, _: event.Event) -> None:
        self._callback(-1)


class CompilationNotice(QWidget):
    """Visible while numba compiles in any thread."""

    _depth_changed = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.setLayout(create_column(create_label(NOTICE_TEXT)))
        self.hide()
        self._compilation_depth = 0
        self._debounced_hide = qdebounced(lambda: self.hide(), HIDE_DELAY_MS, parent=self)
        self._depth_changed.connect(self._on_depth_changed)
        listener = _CompilationListener(self._emit_depth_change)
        event.register(COMPILE_EVENT, listener)
        self.destroyed.connect(lambda: event.unregister(COMPILE_EVENT, listener))

    def _emit_depth_change(self, delta: int) -> None:
        with suppress(RuntimeError):  # A job can outlive the window.
            self._depth_changed.emit(delta)

    def _on_depth_changed(self, delta: int) -> None:
        self._compilation_depth = max(0, self._compilation_depth + delta)
        if self._compilation_depth:
            self._debounced_hide.cancel()
            self.show()
        else:
            self._debounced_hide()
