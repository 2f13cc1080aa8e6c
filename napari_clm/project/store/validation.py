"""Validate a project once, as it is opened: the file may be truncated, or from someone else."""

import sqlite3
from contextlib import AbstractContextManager
from pathlib import PurePath

from napari_clm.core.errors import FileError
from napari_clm.io.validation import require_version, wrap_file_errors
from napari_clm.project.store import keys
from napari_clm.project.store.database import ERROR_CAUSES, Database
from napari_clm.project.store.edits import read_attribute
from napari_clm.project.store.landmark_ids import parse_stored_scheme, read_volume_mode
from napari_clm.project.store.packed_landmarks import get_landmark_dtype
from napari_clm.project.store.proposals import get_proposal_dtype
from napari_clm.project.store.schema import APPLICATION_ID, FORMAT_VERSION, SCHEMA_STATEMENTS

DAMAGED = "is damaged"


def wrap_content_errors(database: Database) -> AbstractContextManager[None]:
    """Report the exceptions that malformed stored values raise as a damaged file."""
    return wrap_file_errors(
        database.path, DAMAGED, TypeError, ValueError, LookupError, AttributeError
    )


def validate_format(database: Database) -> None:
    """Raise `FileError` unless this is a complete project with the schema of a known version."""
    path = database.path
    if database.fetch_value("PRAGMA application_id") != APPLICATION_ID:
        raise FileError(path, ERROR_CAUSES[sqlite3.SQLITE_NOTADB])
    version = database.get_format_version()
    require_version(path, version, FORMAT_VERSION)
    # SQLite detects missing pages, but pads an incomplete last page with zeros.
    if path.stat().st_size % database.fetch_value("PRAGMA page_size"):
        raise FileError(path, f"{DAMAGED}: the file is truncated; restore it from a backup")
    # A foreign trigger could rewrite labels, and a foreign view might never terminate.
    rows = database.execute(
        "SELECT sql FROM sqlite_master "
        "WHERE sql NOT NULL AND NOT (type = 'table' AND name GLOB 'sqlite_*')"
    )
    if {sql for (sql,) in rows} != set(SCHEMA_STATEMENTS[version]):
        raise FileError(path, f"{DAMAGED}: another program has changed its tables")


def validate_content(database: Database) -> None:
    """Raise `FileError` if a value in a database of the current version cannot be read."""
    for table in ("attributes", "preferences"):
        _reject_rows(database, table, "NOT json_valid(value)")
    with wrap_content_errors(database):
        PurePath(database.get_preference(keys.IMAGE_DIRECTORY, "."))
        attribute = read_attribute(database, None, keys.SCHEME)
        ndim = parse_stored_scheme(attribute, read_volume_mode(database).ndim).scheme.ndim
        names = database.execute("SELECT DISTINCT name FROM images")
        image_paths = [PurePath(name) for (name,) in names]
    for table, column, dtype in (
        ("labels", "packed_landmarks", get_landmark_dtype(ndim)),
        ("proposals", "points", get_proposal_dtype(ndim)),
    ):
        condition = f"typeof({column}) != 'blob' OR length({column}) % {dtype.itemsize}"
        _reject_rows(database, table, condition)
    _reject_rows(database, "proposals", "typeof(review_reasons) != 'text'")
    for path in image_paths:
        if path.anchor or ".." in path.parts:
            raise FileError(database.path, f"names an image outside its directory: {str(path)!r}")


def _reject_rows(database: Database, table: str, condition: str) -> None:
    if database.execute(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1"):
        raise FileError(database.path, f"{DAMAGED}: some of its {table} cannot be read")
