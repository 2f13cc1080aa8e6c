"""Write outputs atomically, never replacing an input file or a person's labels."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from napari_clm.core.errors import FileError
from napari_clm.io.overwrite import require_replaceable
from napari_clm.io.validation import wrap_file_errors

Paths = Iterable[Path | str]


def validate_output_path(target: Path | str, inputs: Paths = ()) -> None:
    """Raise `FileError` if `target` is not writable, is one of `inputs`, or may hold labels.

    Call this before a long computation, so that it fails early.
    """
    target = Path(target)
    with wrap_file_errors(target, "cannot be written"):
        if target.is_dir():
            raise FileError(target, "is a folder; name a file to write")
        _require_writable_parent(target)
        if not target.exists():
            return
        if not target.is_file() or not os.access(target, os.W_OK):
            raise FileError(target, "is not a writable file")
    _require_not_input(target, inputs)
    with wrap_file_errors(target, "cannot be checked for labels"):
        require_replaceable(target)


@contextmanager
def write_atomically(target: Path | str, inputs: Paths = ()) -> Iterator[Path]:
    """Yield a temporary path that replaces `target` if the block ends without an error.

    `target` and `inputs` are checked with `validate_output_path`.
    """
    validate_output_path(target, inputs)
    resolved_target = Path(target).resolve()
    temporary = _make_temporary_path(resolved_target)
    try:
        with wrap_file_errors(target, "cannot be written"):
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            if resolved_target.exists():
                shutil.copymode(resolved_target, temporary)
            temporary.replace(resolved_target)
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(target: Path | str, data: bytes, inputs: Paths = ()) -> None:
    """Write `data` to `target`. A file that already holds exactly `data` is left as it is."""
    path = Path(target)
    with suppress(OSError):
        if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
            _require_not_input(path, inputs)
            return
    with write_atomically(target, inputs) as temporary:
        temporary.write_bytes(data)


def write_text(target: Path | str, text: str, inputs: Paths = ()) -> None:
    """Write `text` to `target` as UTF-8, like `write_bytes`."""
    write_bytes(target, text.encode(errors="backslashreplace"), inputs)


def write_directory(target: Path, files: Mapping[Path, bytes | Callable[[], bytes]]) -> None:
    """Write `files`, keyed by relative path, into the new or existing directory `target`.

    A function in place of the content is called when its file is written, to bound memory.
    Raises `FileError` before writing anything if one of the files already exists.
    """
    staging = _make_temporary_path(target.resolve())
    with wrap_file_errors(target, "cannot be written"):
        _require_writable_parent(target)
        if target.is_file():
            raise FileError(target, "is a file; name a folder to write")
        for name in files:
            if (target / name).exists():
                raise FileError(target / name, "already exists; choose an empty folder")
        try:
            for name, data in files.items():
                (staging / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).write_bytes(data() if callable(data) else data)
            if not target.exists():
                staging.rename(target)
                return
            for name in files:
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(staging / name, target / name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _require_not_input(target: Path, inputs: Paths) -> None:
    for source in inputs:
        with suppress(OSError):  # A deleted input cannot be the target.
            if target.samefile(source):
                raise FileError(target, "is also an input; choose another name for the output")


def _require_writable_parent(target: Path) -> None:
    directory = target.resolve().parent
    if not directory.is_dir():
        raise FileError(target, "cannot be written, because its folder does not exist")
    if not os.access(directory, os.W_OK):
        raise FileError(target, "cannot be written, because its folder is read-only")


def _make_temporary_path(target: Path) -> Path:
    """Return a hidden sibling of `target` with the same suffix, which selects a writer's format."""
    return target.with_name(f".partial-{secrets.token_hex(6)}{target.suffix}")
