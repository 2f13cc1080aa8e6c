"""Validate files, and convert read and write failures to a one-line `FileError`."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from napari_clm.core.errors import ClmError, FileError, format_validation_error

HEAD_BYTES = 1 << 16
MAX_CAUSE_LENGTH = 300  # Characters; a library's message may quote half the file.


@contextmanager
def wrap_file_errors(
    path: Path | str, message: str, *error_types: type[Exception]
) -> Iterator[None]:
    """Convert exceptions in the block to a `FileError` that names `path`.

    Parameters
    ----------
    path : Path or str
        The file being read or written.
    message : str
        The description of the failure, such as "is damaged". The exception's text is appended.
    *error_types : type
        Exceptions to convert, in addition to `OSError`, decoding and pydantic validation errors.
    """
    caught_types: tuple[type[Exception], ...] = (OSError, *error_types)
    try:
        yield
    except ClmError:
        raise
    except UnicodeDecodeError as error:
        cause = "is not UTF-8 text; save it again as UTF-8 (in a spreadsheet, “CSV UTF-8”)"
        raise FileError(path, message if Exception in error_types else cause) from error
    except ValidationError as error:
        raise FileError(
            path, f"{message}: {format_validation_error(error)[:MAX_CAUSE_LENGTH]}"
        ) from error
    except caught_types as error:
        if isinstance(error, OSError) and error.strerror:
            raise FileError(path, error.strerror.lower()) from error
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise FileError(path, f"{message}: {cause[:MAX_CAUSE_LENGTH]}") from error


def require_size(path: Path | str, size: int, max_bytes: int, message_prefix: str = "is") -> None:
    """Raise `FileError` if `size`, in bytes, exceeds `max_bytes`."""
    if size > max_bytes:
        raise FileError(
            path, f"{message_prefix} {size >> 20:,} MB, past the limit of {max_bytes >> 20:,} MB"
        )


def require_file(path: Path, max_bytes: int) -> None:
    """Raise `FileError` unless `path` is a regular file of at most `max_bytes` bytes."""
    with wrap_file_errors(path, "cannot be read"):
        require_size(path, path.stat().st_size, max_bytes)
    if not path.is_file():
        raise FileError(path, "is a folder, not a file" if path.is_dir() else "is not a file")


def read_head(path: Path) -> bytes:
    """Return the first `HEAD_BYTES` of the file at `path`, by which a format is recognized."""
    with wrap_file_errors(path, "cannot be read"), path.open("rb") as file:
        return file.read(HEAD_BYTES)


def require_utf8_name(name: str) -> None:
    """Raise `FileError` if the file name `name` cannot be encoded as UTF-8 for a table."""
    try:
        name.encode()
    except UnicodeEncodeError as error:
        raise FileError(name, "has a name that is not valid text; rename it") from error


def require_version(path: Path | str, version: object, max_version: int) -> None:
    """Raise `FileError` unless the format `version` is an integer from 1 to `max_version`."""
    if type(version) is not int or version < 1:
        raise FileError(path, f"has no valid format version, got {version!r:.40}")
    if version > max_version:
        raise FileError(
            path,
            f"has format version {version}, and this napari-clm reads up to {max_version}; "
            "upgrade it",
        )


def require_safe_zip(source: Path | str, members: list[zipfile.ZipInfo], max_bytes: int) -> None:
    """Raise `FileError` if the zip `members` could decompress to more than `max_bytes`.

    Only stored and deflated members are accepted: `zipfile` does not bound the output of other
    compression methods.
    """
    require_size(source, sum(member.file_size for member in members), max_bytes, "unpacks to")
    if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
        raise FileError(source, "is packed by a method other than deflate")
