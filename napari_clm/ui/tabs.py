"""The dock's tabs, and which of them is active."""

from collections.abc import Callable
from enum import StrEnum

from psygnal import Signal


class Tab(StrEnum):
    """The tabs, in workflow order. Each value is the tab's title."""

    ANNOTATE = "Annotate"
    TRAIN = "Train"
    INSPECT = "Inspect"
    RESULTS = "Results"


class ActiveTab:
    """The tab that is shown.

    `changed` is for the views of the open project, and is disconnected when the project closes.

    Parameters
    ----------
    on_changed : callable
        The owner's callback, called before `changed` is emitted.
    """

    changed = Signal()

    def __init__(self, on_changed: Callable[[], None]) -> None:
        self.current = Tab.ANNOTATE
        self._on_changed = on_changed

    def show_tab(self, tab: Tab) -> None:
        """Make `tab` the current tab."""
        if tab is not self.current:
            self.current = tab
            self._on_changed()
            self.changed.emit()
