"""Create a project's database file, or open it in the current format version."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from napari_clm.core.errors import FileError
from napari_clm.io.atomic import write_atomically
from napari_clm.io.validation import wrap_file_errors
from napari_clm.project.store.database import IN_MEMORY, Database
from napari_clm.project.store.migration import migrate_file, migrate_in_memory
from napari_clm.project.store.schema import APPLICATION_ID, FORMAT_VERSION, SCHEMA_STATEMENTS
from napari_clm.project.store.validation import validate_content, validate_format


def create_database(path: Path, preferences: Mapping[str, Any]) -> None:
    """Write a new project file atomically, so that a kill leaves no incomplete project.

    Parameters
    ----------
    path : Path
        The file to create. An existing file, such as one that another window has just
        created, is left as it is.
    preferences : mapping
        The initial preferences, by key.
    """
    with closing(Database(path, IN_MEMORY)) as database:
        for statement in SCHEMA_STATEMENTS[FORMAT_VERSION]:
            database.execute(statement)
        database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        database.set_format_version(FORMAT_VERSION)
        for key, value in preferences.items():
            database.set_preference(key, value)
        content = database.serialize()
    if not path.exists():
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
            # SQLite would roll the journal of a deleted project into the new file.
            path.with_name(f"{path.name}-journal").unlink(missing_ok=True)


def open_database(path: Path, *, writable: bool) -> tuple[Database, FileError | None]:
    """Open and validate a project file, and migrate it if its format version is older.

    Parameters
    ----------
    path : Path
        An existing project file.
    writable : bool
        If true, an older file is backed up and migrated on disk. If false, or if the file cannot
        be written, a copy is migrated in memory and the file is unchanged.

    Returns
    -------
    database : Database
        In the current format version.
    write_error : FileError or None
        Why nothing can be saved although `writable` is true.
    """
    with wrap_file_errors(path, "cannot be read"):
        if path.stat().st_size == 0:  # SQLite would treat it as a new database.
            raise FileError(
                path,
                "is damaged: the file is empty (0 bytes); restore it from a backup, "
                "or delete it to start a new project",
            )
    write_error = None
    with ExitStack() as on_failure:
        database = on_failure.enter_context(closing(Database(path)))
        validate_format(database)
        if writable and database.get_format_version() < FORMAT_VERSION:
            write_error = _try_migration(database)
        if database.get_format_version() < FORMAT_VERSION:
            with closing(database):
                database = on_failure.enter_context(closing(migrate_in_memory(database)))
            writable = False
        else:
            validate_content(database)
        database.execute("PRAGMA foreign_keys = ON")
        database.execute(f"PRAGMA query_only = {not writable}")
        if writable:
            write_error = _try_writing(database)
        on_failure.pop_all()
    return database, write_error


def _try_migration(database: Database) -> FileError | None:
    """Migrate the file, or return why it cannot be written."""
    try:
        migrate_file(database)
    except FileError as error:
        return FileError(
            database.path,
            f"is open read-only and unchanged, because it could not be upgraded to format version "
            f"{FORMAT_VERSION} ({Path(error.path).name}: {error.cause})",
        )
    return None


def _try_writing(database: Database) -> FileError | None:
    """Return the error that an edit would raise later, if any."""
    try:
        database.set_format_version(FORMAT_VERSION)
    except FileError as error:
        return error
    return None
