"""Messages from the views to the message bar. No Qt."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from psygnal import Signal

from napari_clm.core.errors import ClmError
from napari_clm.project.jobs import format_error


class Messages:
    """Publishes notes and warnings. `posted` carries the text, and whether it is a warning."""

    posted = Signal(str, bool)

    def show_message(self, text: str) -> None:
        """Show a note that expires. An empty `text` clears the message bar."""
        self.posted.emit(text, False)

    def show_warning(self, text: str) -> None:
        """Show a warning that stays until it is dismissed or replaced."""
        self.posted.emit(text, True)

    @contextmanager
    def catch_errors(self) -> Iterator[None]:
        """Show a `ClmError` raised in this context as a warning, and suppress it."""
        try:
            yield
        except ClmError as error:
            self.show_warning(format_error(error))

    def wrap_slot(self, action: Callable[[], object]) -> Callable[[], None]:
        """Return a Qt slot without arguments that calls `action` within `catch_errors`."""

        def run_action() -> None:
            with self.catch_errors():
                action()

        return run_action
