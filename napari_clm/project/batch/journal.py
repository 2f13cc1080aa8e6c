"""The resume journal of a batch run: an SQLite file of finished images, beside the output."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from napari_clm.core.errors import FileError

JOURNAL_SUFFIX = ".resume"
COMMIT_INTERVAL_SECONDS = 0.5  # A killed process loses about this much work.


class JournalEntry(NamedTuple):
    """One image's CSV rows, with a fingerprint of the inputs that produced them."""

    fingerprint: str
    rows: str
    needs_review: bool


class Journal:
    """Journal entries, keyed by the display name of their image."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._last_commit_time = time.monotonic()

    def get_entry(self, image_name: str) -> JournalEntry | None:
        """Return the entry of `image_name`, or None."""
        query = "SELECT fingerprint, rows, review FROM finished WHERE image = ?"
        row = self._database.execute(query, (ascii(image_name),)).fetchone()
        return None if row is None else JournalEntry(*row)

    def put_entry(self, image_name: str, entry: JournalEntry) -> None:
        """Store `entry`, and commit if the commit interval has elapsed."""
        self._database.execute(
            "REPLACE INTO finished VALUES (?, ?, ?, ?)", (ascii(image_name), *entry)
        )
        if time.monotonic() - self._last_commit_time > COMMIT_INTERVAL_SECONDS:
            self._database.commit()
            self._last_commit_time = time.monotonic()


@contextmanager
def open_journal(output: Path) -> Iterator[Journal]:
    """Open the journal of `output` with an exclusive lock.

    The file is deleted if the block succeeds, and kept for resuming if it raises.
    """
    path = output.with_name(output.name + JOURNAL_SUFFIX)
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            database.executescript(
                """
                PRAGMA locking_mode = EXCLUSIVE;
                BEGIN EXCLUSIVE;
                CREATE TABLE IF NOT EXISTS finished (image PRIMARY KEY, fingerprint, rows, review);
                COMMIT;
                """
            )
            # SQLite pads an incomplete last page with zeros, which would reach the output.
            if path.stat().st_size % database.execute("PRAGMA page_size").fetchone()[0]:
                raise FileError(path, "is truncated; remove it to start again")
            try:
                yield Journal(database)
            finally:
                database.commit()
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise FileError(output, "is being written by another run") from error
        raise FileError(path, f"cannot be used ({error}); remove it to start again") from error
    path.unlink(missing_ok=True)
