"""A cache of open readers, bounded in count and in bytes."""

from contextlib import AbstractContextManager
from pathlib import Path
from threading import Lock

from cachetools import LRUCache, cached

from napari_clm.core.errors import FileError
from napari_clm.core.limits import MAX_FRAMES
from napari_clm.io.images.reader import ImageReader
from napari_clm.io.images.registry import DETACHED_HEADER_SUFFIXES, open_reader
from napari_clm.io.images.text_header import list_data_files
from napari_clm.io.validation import wrap_file_errors

FileSignature = tuple[int, ...]

MAX_CACHED_BYTES = 1 << 30
MAX_CACHED_READERS = 8


def get_reader(path: Path) -> ImageReader:
    """Return a reader for the file at `path`, cached until the file or its data file changes."""
    with wrap_decode_errors(path):
        return _open_cached_reader(path, tuple(map(get_file_signature, list_file_parts(path))))


def list_file_parts(path: Path) -> list[Path]:
    """Return `path`, followed by its data file if it is a detached header."""
    is_detached = path.name.lower().endswith(DETACHED_HEADER_SUFFIXES)
    return [path, *(list_data_files(path) if is_detached else ())]


def wrap_decode_errors(path: Path) -> AbstractContextManager[None]:
    """Convert any exception to a `FileError`: decoders raise all types on corrupt data."""
    return wrap_file_errors(path, "cannot be read as an image", Exception)


def get_file_signature(path: Path) -> FileSignature:
    """Return a cache key that changes whenever the file does."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _get_cache_cost(reader: ImageReader) -> int:
    return max(reader.cached_bytes, MAX_CACHED_BYTES // MAX_CACHED_READERS)


@cached(LRUCache(MAX_CACHED_BYTES, _get_cache_cost), lock=Lock())
def _open_cached_reader(path: Path, signatures: tuple[FileSignature, ...]) -> ImageReader:
    reader = open_reader(path)
    if reader.frame_count > MAX_FRAMES:
        raise FileError(path, f"has {reader.frame_count:,} frames; the limit is {MAX_FRAMES:,}")
    return reader
