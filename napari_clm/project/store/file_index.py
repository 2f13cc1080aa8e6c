"""Compare a project's list of images with the files that are now in its image directory."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path

from napari_clm.core.errors import FileError
from napari_clm.core.progress import Progress
from napari_clm.io.images import (
    ImageFile,
    compute_file_digest,
    iter_image_paths,
    list_frames,
    list_image_files,
)
from napari_clm.io.images.file import get_volume_reader
from napari_clm.io.images.reader_cache import get_reader, wrap_decode_errors
from napari_clm.io.images.registry import SINGLE_FRAME_SUFFIXES
from napari_clm.io.validation import require_utf8_name
from napari_clm.project.store import keys
from napari_clm.project.store.database import Database

HAS_EDITS_SQL = "id IN (SELECT image FROM latest_revisions UNION SELECT image FROM attributes)"
DIGEST_BATCH_SIZE = 50  # Files hashed for each transaction.


@dataclass
class DirectoryScan:
    """Image files by their relative names. Files with edits or proposals are tracked by content.

    Attributes
    ----------
    present : dict
        The index in natural order of every image file.
    moved : dict
        The new name for each old name.
    changed : set
        Files whose content differs from the content that was labelled.
    ndim : int
        With 3, a "file" is a volume, which may be a DICOM series of many files.
    touched : set
        Files whose modification time changed, but not their content.
    """

    present: dict[str, int]
    ndim: int = 2
    moved: dict[str, str] = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)
    touched: set[str] = field(default_factory=set)


def get_file_signature(path: Path, ndim: int = 2) -> str:
    """Return "size:modification time", which shows without reading it that a file is unchanged."""
    paths = [path]
    if ndim == 3:
        with suppress(FileError):  # The error is reported when the volume is shown.
            paths = [file for file in list_image_files(path, ndim) if file.exists()] or paths
    statuses = [file.stat() for file in paths]
    size = sum(status.st_size for status in statuses)
    return f"{size}:{max(status.st_mtime_ns for status in statuses)}"


def scan_directory(directory: Path, ndim: int = 2) -> DirectoryScan:
    """List the image files in `directory` and its subdirectories."""
    prefix_length = len(directory.parts)
    names = ("/".join(path.parts[prefix_length:]) for path in iter_image_paths(directory, ndim))
    return DirectoryScan({name: index for index, name in enumerate(names)}, ndim)


def detect_moved_files(
    scan: DirectoryScan, database: Database, directory: Path, progress: Progress
) -> None:
    """Fill in `scan.moved`, `scan.changed` and `scan.touched` from the stored digests."""
    sql = "SELECT name, file_signature, digest FROM images WHERE digest IS NOT NULL GROUP BY name"
    indexed_files = database.execute(sql)
    # The names whose content is no longer under that name, by file size and then by digest.
    displaced: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for index, (name, signature, digest) in enumerate(indexed_files):
        if name in scan.present:
            if get_file_signature(directory / name, scan.ndim) == signature:
                continue
            progress(index / len(indexed_files), "Checking images")
            if compute_file_digest(directory / name, scan.ndim) == digest:
                scan.touched.add(name)
                continue
            scan.changed.add(name)
        displaced[signature.partition(":")[0]][digest].append(name)
    if not displaced:
        return
    edited = {
        name for (name,) in database.execute(f"SELECT name FROM images WHERE {HAS_EDITS_SQL}")
    }
    unchanged = (edited | {name for name, _, _ in indexed_files}) - scan.changed
    for name, index in scan.present.items():
        if name in unchanged:
            continue
        size = get_file_signature(directory / name, scan.ndim).partition(":")[0]
        if names_by_digest := displaced.get(size):
            progress(index / len(scan.present), "Finding moved images")
            if old_names := names_by_digest.get(compute_file_digest(directory / name, scan.ndim)):
                scan.moved[old_names.pop(0)] = name
    for name in scan.changed.intersection(scan.moved.values()).difference(scan.moved):
        scan.moved[name] = f"{name} (replaced)"  # Its labels must not attach to the new file.
    scan.changed.difference_update(scan.moved)


def store_scan(
    scan: DirectoryScan, database: Database, directory: Path, progress: Progress
) -> None:
    """Store the new names of moved files, and list the frames of new and changed files."""
    rows = database.execute("SELECT name FROM images")
    listed_names = {scan.moved.get(name, name) for (name,) in rows}
    new_names = [name for name in scan.present if name not in listed_names]
    frames_by_name = {}
    for index, name in enumerate(new_names):
        progress(index / len(new_names), "Listing images")
        require_utf8_name(name)
        frames_by_name[name] = [
            file.frame for file in list_frames(ImageFile(directory / name, name, ndim=scan.ndim))
        ]
    frame_counts = _recount_frames(scan, database, directory, progress)
    with database.transaction():
        move_targets = set(scan.moved.values())
        outdated_signatures = scan.touched | move_targets.intersection(scan.present)
        for image_id, name in database.execute("SELECT id, name FROM images"):
            if name in scan.moved:
                name = scan.moved[name]
                database.execute("UPDATE images SET name = ? WHERE id = ?", name, image_id)
            elif name in move_targets:  # A copy that was listed as a separate image.
                database.execute("DELETE FROM proposals WHERE image = ?", image_id)
                database.execute("DELETE FROM images WHERE id = ?", image_id)
            if name in outdated_signatures:
                sql = "UPDATE images SET file_signature = ? WHERE id = ?"
                database.execute(sql, get_file_signature(directory / name, scan.ndim), image_id)
            frames_by_name.pop(name, None)  # Another window may have added it in the meantime.
        for name, frames in frames_by_name.items():
            for frame in frames:
                database.insert_row("images", name=name, frame=frame)
        for name, frame_count in frame_counts.items():
            _update_frame_rows(database, name, frame_count)
        _drop_outdated_proposals(scan, database)
        _mark_frames_verified(database, directory, scan, {*frames_by_name, *frame_counts})
    scan.moved = {}


def _can_have_frames(name: str) -> bool:
    return not name.lower().endswith(SINGLE_FRAME_SUFFIXES)


def _count_frames(path: Path, ndim: int) -> int:
    with wrap_decode_errors(path):
        return (
            get_volume_reader(path).count_volumes() if ndim == 3 else get_reader(path).frame_count
        )


def _recount_frames(
    scan: DirectoryScan, database: Database, directory: Path, progress: Progress
) -> dict[str, int]:
    """Return the frame count of each readable file that has changed or is unverified, by name."""
    unverified_ids = set(database.get_preference(keys.UNVERIFIED_IMAGES, ()))
    # The rows that were added to a changed file have no signature.
    sql = "SELECT name, min(id), max(file_signature) FROM images GROUP BY name"
    rows = database.execute(sql)
    frame_counts = {}
    for index, (old_name, image_id, signature) in enumerate(rows):
        name = scan.moved.get(old_name, old_name)
        if name not in scan.present or not _can_have_frames(name):
            continue
        if image_id in unverified_ids or signature != get_file_signature(
            directory / name, scan.ndim
        ):
            progress(index / len(rows), "Listing images")
            with suppress(FileError):  # The error is reported when the image is shown.
                if frame_count := _count_frames(directory / name, scan.ndim):
                    frame_counts[name] = frame_count
    return frame_counts


def _update_frame_rows(database: Database, name: str, frame_count: int) -> None:
    """Give the file one row for each frame. Rows beyond `frame_count` stay if they have edits."""
    database.execute("UPDATE images SET frame = 0 WHERE name = ? AND frame IS NULL", name)
    has_no_edits = f"({HAS_EDITS_SQL}) IS NOT TRUE"  # NULL, not false, if the project has a scheme.
    surplus = f"SELECT id FROM images WHERE name = ? AND frame >= ? AND {has_no_edits}"
    database.execute(f"DELETE FROM proposals WHERE image IN ({surplus})", name, frame_count)
    database.execute(f"DELETE FROM images WHERE id IN ({surplus})", name, frame_count)
    frames = {
        frame for (frame,) in database.execute("SELECT frame FROM images WHERE name = ?", name)
    }
    for frame in range(frame_count):
        if frame not in frames:
            database.insert_row("images", name=name, frame=frame)
    if frame_count == 1 and frames == {0}:  # As a new single-frame file is listed.
        database.execute("UPDATE images SET frame = NULL WHERE name = ?", name)


def _mark_frames_verified(
    database: Database, directory: Path, scan: DirectoryScan, names: set[str]
) -> None:
    """Record that the frames of the files in `names` are listed as they now are."""
    unverified_ids = set(database.get_preference(keys.UNVERIFIED_IMAGES, ()))
    remaining_ids = []
    for image_id, name, digest in database.execute("SELECT id, name, digest FROM images"):
        if not _can_have_frames(name):
            continue
        if name not in names:
            if image_id in unverified_ids:
                remaining_ids.append(image_id)
        elif digest is None and name not in scan.changed:  # Else it belongs to the digest.
            sql = "UPDATE images SET file_signature = ? WHERE id = ?"
            database.execute(sql, get_file_signature(directory / name, scan.ndim), image_id)
    if unverified_ids != set(remaining_ids):
        database.set_preference(keys.UNVERIFIED_IMAGES, remaining_ids)


def _drop_outdated_proposals(scan: DirectoryScan, database: Database) -> None:
    """Delete the proposals of changed files. A file with no edits is then simply a new image."""
    for name in list(scan.changed):
        sql = "DELETE FROM proposals WHERE image IN (SELECT id FROM images WHERE name = ?)"
        database.execute(sql, name)
        if not database.execute(f"SELECT 1 FROM images WHERE name = ? AND {HAS_EDITS_SQL}", name):
            database.execute("UPDATE images SET digest = NULL WHERE name = ?", name)
            scan.changed.remove(name)


def update_file_digests(database: Database, directory: Path, ndim: int, progress: Progress) -> None:
    """Hash the files that have edits or a proposal, so that a move or a change is detected."""
    ids_by_name = defaultdict(list)
    sql = (
        "SELECT id, name FROM images WHERE digest IS NULL "
        f"AND ({HAS_EDITS_SQL} OR id IN (SELECT image FROM proposals))"
    )
    for image_id, name in database.execute(sql):
        ids_by_name[name].append(image_id)
    names = [name for name in ids_by_name if (directory / name).exists()]
    sql = "UPDATE images SET file_signature = ?, digest = ? WHERE id = ?"
    for index, batch in enumerate(batched(names, DIGEST_BATCH_SIZE, strict=False)):
        progress(index * DIGEST_BATCH_SIZE / len(names), "Indexing images")
        hashed_files = [
            (
                name,
                get_file_signature(directory / name, ndim),
                compute_file_digest(directory / name, ndim),
            )
            for name in batch
        ]
        with database.transaction():
            for name, signature, digest in hashed_files:
                for image_id in ids_by_name[name]:
                    database.execute(sql, signature, digest, image_id)
