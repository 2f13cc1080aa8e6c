"""Run tasks on background threads, and deliver their results on the calling thread."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

from psygnal import Signal

from napari_clm.core.errors import CancelledError, ClmError
from napari_clm.core.progress import Progress

REPORT_INTERVAL_SECONDS = 0.05  # The minimum interval between progress signals.


@dataclass(eq=False)
class Job:
    """The state of one background task.

    Attributes
    ----------
    key
        Identifies the job for `JobRunner.cancel`. A newer job with the same key cancels this one.
    quiet
        Whether to suppress the progress bar.
    fraction, message
        The latest progress report.
    """

    title: str
    key: str | None
    quiet: bool
    fraction: float = 0.0
    message: str = ""
    cancelled: bool = field(default=False, init=False)

    def cancel(self) -> None:
        """Stop the task at its next progress report. A result that still arrives is discarded."""
        self.cancelled = True


def format_error(error: Exception) -> str:
    """Format `error` as one line for the user. Log the traceback unless it is a `ClmError`."""
    if isinstance(error, ClmError):
        return str(error)
    logging.getLogger(__name__).error("Unexpected failure", exc_info=error)
    return f"Unexpected {type(error).__name__}: {' '.join(str(error).split())}"


class JobRunner:
    """Runs each job on its own thread, and queues its callbacks for `process_events`.

    Parameters
    ----------
    notify
        Called, from any thread, whenever an event is queued.
    """

    changed = Signal()
    failed = Signal(str)

    def __init__(self, notify: Callable[[], None] = lambda: None) -> None:
        self.active: list[Job] = []
        self._notify = notify
        self._event_queue: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def submit[Result](
        self,
        title: str,
        task: Callable[[Progress], Result],
        on_success: Callable[[Result], Any] | None = None,
        *,
        key: str | None = None,
        quiet: bool = False,
        on_finished: Callable[[], Any] | None = None,
    ) -> Job:
        """Start `task` on a new thread, and return its job.

        Parameters
        ----------
        task
            Receives a progress callback, which raises `CancelledError` once the job is cancelled.
        on_success
            Receives the result, unless the task failed or was cancelled.
        key
            An active job with the same key is cancelled first.
        quiet
            Whether to suppress the progress bar.
        on_finished
            Called last, whatever the outcome.
        """
        if key is not None:
            self.cancel(key)
        job = Job(title, key, quiet)

        def finish_job(deliver_result: Callable[[], Any]) -> None:
            self.active.remove(job)
            for callback in filter(None, (None if job.cancelled else deliver_result, on_finished)):
                try:
                    callback()
                except Exception as error:
                    self.failed.emit(format_error(error))
            self.changed.emit()

        def run_task() -> None:
            try:
                result = task(self._make_progress_callback(job))
            except CancelledError:
                job.cancel()
                self._post_event(lambda: finish_job(lambda: None))
            except Exception as error:
                message = "" if job.cancelled else format_error(error)
                self._post_event(lambda: finish_job(lambda: self.failed.emit(message)))
            else:
                self._post_event(lambda: finish_job(lambda: on_success and on_success(result)))

        self.active.append(job)
        threading.Thread(target=run_task, name=title).start()
        self.changed.emit()
        return job

    def is_running(self, key: str) -> bool:
        """Return whether an uncancelled job with `key` is active."""
        return any(job.key == key and not job.cancelled for job in self.active)

    def cancel(self, key: str | None = None) -> None:
        """Cancel the job with this key, or with None all jobs."""
        for job in self.active:
            if key in (None, job.key):
                job.cancel()

    def process_events(self) -> None:
        """Run the queued progress and result callbacks on the calling thread."""
        while True:
            try:
                event = self._event_queue.get_nowait()
            except Empty:
                return
            event()

    def wait_until_idle(self) -> None:
        """Process events until no job is active, including jobs that callbacks start."""
        while self.active:
            self._event_queue.get()()

    def _post_event(self, event: Callable[[], None]) -> None:
        self._event_queue.put(event)
        self._notify()

    def _make_progress_callback(self, job: Job) -> Progress:
        last_report_time = 0.0

        def report_progress(fraction: float, message: str) -> None:
            nonlocal last_report_time
            if job.cancelled or not threading.main_thread().is_alive():
                raise CancelledError("Cancelled.")
            job.fraction, job.message = fraction, message
            if not job.quiet and time.monotonic() - last_report_time > REPORT_INTERVAL_SECONDS:
                last_report_time = time.monotonic()
                self._post_event(self.changed.emit)

        return report_progress
