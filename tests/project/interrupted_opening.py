"""Open projects in child processes that are killed, or that exceed a file size limit."""

import json
import os
import resource
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

from napari_clm.core.errors import FileError
from napari_clm.project.store import Project, migration
from napari_clm.project.store.database import Database

OPENED, OPENED_READ_ONLY, REFUSED = 0, 3, 4


def open_with_faults(cases):
    """Return the exit code of `Project.open` for each (directory, fault name, value)."""
    result = subprocess.run(
        [sys.executable, "-m", "tests.project.interrupted_opening", json.dumps(cases, default=str)],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        check=True,
    )
    return [int(line) for line in result.stdout.split()]


def kill_at_statement(statement_index):
    execute, counter = Database.execute, count()

    def execute_or_kill(database, *arguments):
        if next(counter) == statement_index:
            os.kill(os.getpid(), signal.SIGKILL)
        # A tiny cache makes SQLite write uncommitted pages, as it does for a large project.
        execute(database, "PRAGMA cache_size = 1")
        return execute(database, *arguments)

    Database.execute = execute_or_kill


def limit_file_size(byte_count):
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, byte_count))


def limit_file_size_after_backup(byte_count):
    [step, *_] = migration.MIGRATION_STEPS
    migration.MIGRATION_STEPS[0] = lambda database: (limit_file_size(byte_count), step(database))


def kill_at_file_size(byte_count):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    limit_file_size(byte_count)


if __name__ == "__main__":
    for directory, fault_name, value in json.loads(sys.argv[1]):
        if (pid := os.fork()) == 0:  # One import serves all cases.
            globals()[fault_name](value)
            try:
                project = Project.open(Path(directory))
            except FileError:
                os._exit(REFUSED)
            os._exit(OPENED_READ_ONLY if project.write_error else OPENED)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
