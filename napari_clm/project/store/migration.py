"""Apply the ordered migration steps to a project's file, or to a copy in memory."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path

from napari_clm.io.atomic import write_atomically
from napari_clm.project.store import migration_to_version_2
from napari_clm.project.store.database import IN_MEMORY, Database, make_file_uri
from napari_clm.project.store.schema import FORMAT_VERSION
from napari_clm.project.store.validation import (
    validate_content,
    validate_format,
    wrap_content_errors,
)

MIGRATION_STEPS: list[Callable[[Database], None]] = [migration_to_version_2.migrate_database]
"""The first converts format version 1 to 2. Steps run without foreign key enforcement."""


def migrate_file(database: Database) -> None:
    """Back up the project file, then migrate it in one transaction.

    On failure the transaction is rolled back, and the backup, now redundant, is removed.
    """
    with ExitStack() as on_failure:
        with database.transaction():  # Its lock keeps other writers out during the backup too.
            if database.get_format_version() < FORMAT_VERSION:  # Another window may have won.
                on_failure.callback(_discard_backup, database, _write_backup(database.path))
                _apply_steps(database)
        on_failure.pop_all()


def migrate_in_memory(database: Database) -> Database:
    """Return a migrated in-memory copy of `database`."""
    with ExitStack() as on_failure:
        copy = on_failure.enter_context(closing(database.copy_to(IN_MEMORY)))
        with copy.transaction():
            _apply_steps(copy)
        on_failure.pop_all()
    return copy


def _apply_steps(database: Database) -> None:
    with wrap_content_errors(database):
        for step in MIGRATION_STEPS[database.get_format_version() - 1 :]:
            step(database)
    database.set_format_version(FORMAT_VERSION)
    validate_format(database)
    validate_content(database)


def _discard_backup(database: Database, backup_path: Path) -> None:
    # Reading completes the rollback. If the disk fails again, this raises and the backup stays.
    if database.get_format_version() < FORMAT_VERSION:
        backup_path.unlink()


def _write_backup(path: Path) -> Path:
    """Copy the project to an unused name with a suffix that `find_project` does not match."""
    # SQLite cannot back up from a connection that is in a write transaction, and a plain file
    # copy would release this process's POSIX locks when it closes the file.
    with closing(Database(path)) as source:
        stem = f"{path.name}.v{source.get_format_version()}"
        names = (f"{stem}{f'-{number}' if number > 1 else ''}.backup" for number in count(1))
        backup_path = next(p for p in map(path.with_name, names) if not p.exists())
        with write_atomically(backup_path) as temporary_path:
            temporary_path.touch()
            shutil.copymode(path, temporary_path)
            source.copy_to(make_file_uri(temporary_path)).close()
    return backup_path
