"""A thread-safe SQLite connection that reports every failure as a one-line `FileError`."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path, PurePath
from typing import Any, Self
from urllib.parse import quote

from napari_clm.core.errors import FileError

BUSY_TIMEOUT_SECONDS = 5.0
IN_MEMORY = ":memory:"

ERROR_CAUSES = {
    sqlite3.SQLITE_FULL: "the disk is full, so the change was not saved",
    sqlite3.SQLITE_READONLY: "is read-only, so nothing can be saved",
    sqlite3.SQLITE_READONLY_DBMOVED: "was moved or deleted, so nothing can be saved; open it again",
    sqlite3.SQLITE_BUSY: "is locked by another program; try again in a moment",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened or written; is its directory read-only?",
    sqlite3.SQLITE_IOERR: "the disk failed or is full, so the change was not saved",
    sqlite3.SQLITE_NOTADB: "is not a napari-clm project",
    sqlite3.SQLITE_CORRUPT: "is damaged; restore it from a backup",
}


def make_timestamp() -> str:
    """Return the current UTC time in ISO 8601 format."""
    return datetime.now(UTC).isoformat(timespec="seconds")


def make_file_uri(path: PurePath) -> str:
    """Return the SQLite URI that opens an existing file and never creates one.

    The separators are percent-encoded too, so SQLite receives `path` verbatim. `Path.as_uri`
    would turn the server of a Windows UNC path into a URI authority, which SQLite rejects.

    Even readers use ``mode=rw``, to roll back the journal of a killed writer. SQLite falls back
    to read-only access if the file is write-protected.
    """
    return f"file:{quote(os.fsencode(path), safe='')}?mode=rw"


class Database:
    """One connection, shared by all threads under a lock.

    Parameters
    ----------
    path : Path
        The project file, which error messages name.
    uri : str, optional
        The database to connect to, if it is not the file at `path`.
    """

    def __init__(self, path: Path, uri: str | None = None) -> None:
        self.path = path
        self._lock = threading.RLock()
        with self._wrap_errors():
            self._connection = sqlite3.connect(
                uri or make_file_uri(path),
                timeout=BUSY_TIMEOUT_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def execute(self, sql: str, *parameters: Any) -> list[Any]:
        """Run one statement and return all its rows."""
        with self._lock, self._wrap_errors():
            return self._connection.execute(sql, parameters).fetchall()

    def fetch_value(self, sql: str, *parameters: Any) -> Any:
        """Return the first column of the first row, or None if there is no row."""
        return next((row[0] for row in self.execute(sql, *parameters)), None)

    def insert_row(self, table: str, **columns: Any) -> int:
        """Add a row to `table` and return its id."""
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        with self._lock, self._wrap_errors():
            return self._connection.execute(sql, tuple(columns.values())).lastrowid or 0

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the block atomically. A nested transaction is part of the outer one."""
        with self._lock, self._wrap_errors():
            if self._connection.in_transaction:
                yield
                return
            self._connection.execute("BEGIN IMMEDIATE")
            with self._connection:
                yield

    def get_preference(self, key: str, default: Any = None) -> Any:
        """Return the JSON value stored under `key`, or `default`."""
        text = self.fetch_value("SELECT value FROM preferences WHERE name = ?", key)
        return default if text is None else json.loads(text)

    def set_preference(self, key: str, value: Any) -> None:
        """Store a JSON-serializable `value` under `key`."""
        self.execute("REPLACE INTO preferences VALUES (?, ?)", key, json.dumps(value))

    def get_format_version(self) -> int:
        return int(self.fetch_value("PRAGMA user_version"))

    def set_format_version(self, version: int) -> None:
        self.execute(f"PRAGMA user_version = {version}")

    def get_data_version(self) -> int:
        """Return a number that changes whenever another connection commits."""
        return int(self.fetch_value("PRAGMA data_version"))

    def copy_to(self, uri: str) -> Self:
        """Copy the committed content into the empty database at `uri`, and return it open."""
        copy = type(self)(self.path, uri)
        try:
            with self._lock, self._wrap_errors():
                self._connection.backup(copy._connection)
        except BaseException:
            copy.close()
            raise
        return copy

    def serialize(self) -> bytes:
        """Return the content as the bytes of a database file."""
        with self._lock, self._wrap_errors():
            return self._connection.serialize()

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0)  # The low byte is the primary code.
            cause = ERROR_CAUSES.get(code) or ERROR_CAUSES.get(code & 0xFF, str(error))
            raise FileError(self.path, cause) from error
