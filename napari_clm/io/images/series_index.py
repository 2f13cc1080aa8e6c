"""Find the DICOM series that a directory holds, or that a file belongs to."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from napari_clm.core.errors import FileError
from napari_clm.io.images.dicom_series import DicomSlice, group_stacks
from napari_clm.io.images.reader_cache import FileSignature, get_file_signature, get_reader
from napari_clm.io.images.registry import is_dicom
from napari_clm.io.images.sorting import get_natural_sort_key
from napari_clm.io.validation import wrap_file_errors

type Stack = list[DicomSlice]

MAX_CACHED_FILES = 1 << 15  # About 1.5 kB each.


def list_stacks(directory: Path) -> list[Stack]:
    """List the stacks that the single-frame DICOM files in `directory` form, in natural order.

    Subdirectories, hidden files and unreadable files are skipped.
    """
    files = []
    with wrap_file_errors(directory, "cannot be listed"):
        for path in directory.iterdir():
            with suppress(OSError):
                if not path.name.startswith(".") and path.is_file():
                    files.append((path, get_file_signature(path)))
    return _list_cached_stacks(frozenset(files))


def find_stack(path: Path) -> Stack:
    """Return the stack that the directory or DICOM file `path` stands for; or raise `FileError`."""
    if path.is_dir():
        stacks = list_stacks(path)
    elif get_reader(path).frame_count > 1:
        stacks = group_stacks(get_reader(path).list_slices())
    else:
        stacks = [
            stack
            for stack in list_stacks(path.parent)
            if any(member.path == path for member in stack)
        ]
    if not stacks:
        raise FileError(
            path,
            "is not a volume, and the landmarks are 3-D; a DICOM series needs two or more parallel "
            "slices with a patient position and a pixel spacing",
        )
    if len(stacks) > 1:
        advice = "name one by any of its files" if path.is_dir() else "convert it to NIfTI"
        raise FileError(path, f"holds {len(stacks)} stacks of DICOM slices; {advice}")
    return stacks[0]


@lru_cache(maxsize=4)
def _list_cached_stacks(files: frozenset[tuple[Path, FileSignature]]) -> list[Stack]:
    sorted_files = sorted(files, key=lambda file: get_natural_sort_key(file[0].name))
    return group_stacks(member for file in sorted_files for member in _read_cached_slices(*file))


@lru_cache(maxsize=MAX_CACHED_FILES)
def _read_cached_slices(path: Path, signature: FileSignature) -> tuple[DicomSlice, ...]:
    """Return the slice of a single-frame DICOM file; none for any other file."""
    with suppress(FileError), wrap_file_errors(path, "cannot be read", Exception):
        if is_dicom(path) and (reader := get_reader(path)).frame_count == 1:
            return tuple(reader.list_slices())
    return ()
