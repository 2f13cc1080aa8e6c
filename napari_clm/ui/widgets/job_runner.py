"""A `JobRunner` whose callbacks run in Qt's event loop."""

from contextlib import suppress

from qtpy import QtCore

from napari_clm.project.jobs import JobRunner


class _ThreadNotifier(QtCore.QObject):
    """Wakes the main thread from a job's thread."""

    notified = QtCore.Signal()

    def notify(self) -> None:
        with suppress(RuntimeError):  # A job can outlive the parent, which deletes this object.
            self.notified.emit()


def create_job_runner(parent: QtCore.QObject) -> JobRunner:
    """Create a runner that processes its events on the main thread while `parent` exists."""
    notifier = _ThreadNotifier(parent)
    jobs = JobRunner(notifier.notify)
    notifier.notified.connect(jobs.process_events, QtCore.Qt.ConnectionType.QueuedConnection)
    return jobs
