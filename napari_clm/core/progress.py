"""Progress reporting and cancellation for long-running tasks."""

from collections.abc import Callable

Progress = Callable[[float, str], None]
"""Called with the completed fraction and a status message. Raises `CancelledError` to cancel."""


def ignore_progress(fraction: float, message: str) -> None:
    """Discard a progress report."""


def scale_progress(progress: Progress, start: float, end: float) -> Progress:
    """Return a callback for a subtask, which maps fractions 0 to 1 onto `start` to `end`."""
    return lambda fraction, message: progress(start + fraction * (end - start), message)
