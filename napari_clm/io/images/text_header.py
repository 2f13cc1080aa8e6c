"""The fields of NRRD and MetaImage headers that SimpleITK hides: the data file and the unit."""

import os
import re
from pathlib import Path

from napari_clm.core.errors import FileError

MAX_HEADER_BYTES = 1 << 20

_NRRD_HEADER_END = re.compile(rb"\n\r?\n")
# Wider than ITK's own syntax, so that every reference that it would follow is validated.
_NRRD_DATA_FILE = re.compile(rb"(?:^|[\r\n])data ?file:([^\r\n]*)", re.IGNORECASE)
_NRRD_UNIT = re.compile(rb'[\r\n](?:space )?units: *"([^"\n]*)"')
_METAIMAGE_DATA_FILE = re.compile(rb"ElementDataFile([^\n]*)")


def list_data_files(path: Path) -> list[Path]:
    """List the data files of the NRRD or MetaImage header at `path`; none if its data is attached.

    Raises `FileError` unless each is a single file within the header's directory.
    """
    head = read_head(path)
    if head.startswith(b"NRRD"):
        header, *body = _NRRD_HEADER_END.split(head, maxsplit=1)
        is_complete = bool(body) or len(head) < MAX_HEADER_BYTES
        values = [value.strip() for value in _NRRD_DATA_FILE.findall(header)]
    else:
        matches = list(_METAIMAGE_DATA_FILE.finditer(head))
        is_complete = bool(matches) and matches[-1].end() < MAX_HEADER_BYTES
        values = [match[1].lstrip(b" \t=:").rstrip() for match in matches]
        values = [value for value in values if value not in (b"LOCAL", b"Local", b"local")]
    if not is_complete:
        raise FileError(path, f"is damaged: its header does not end in {MAX_HEADER_BYTES:,} bytes")
    return [_resolve_data_file(path, os.fsdecode(value)) for value in values]


def read_length_unit(path: Path) -> str:
    """Return the unit of a NRRD file's first spatial axis; empty if it states none."""
    match = _NRRD_UNIT.search(_NRRD_HEADER_END.split(read_head(path), maxsplit=1)[0])
    return match[1].decode(errors="replace") if match else ""


def read_head(path: Path) -> bytes:
    """Read the first `MAX_HEADER_BYTES` of the file at `path`."""
    with path.open("rb") as file:
        return file.read(MAX_HEADER_BYTES)


def _resolve_data_file(path: Path, name: str) -> Path:
    if name.startswith("LIST") or "%" in name:
        raise FileError(path, "has its data in several files; save it as one .nrrd or .mha file")
    data_path = path.parent / name
    # MetaIO takes a name that starts with a tilde as an absolute path.
    if name.startswith(("~", "-")) or not data_path.resolve().is_relative_to(path.resolve().parent):
        raise FileError(
            path, f"names the data file {name!r:.100}, outside its directory; put them together"
        )
    if not data_path.is_file():
        raise FileError(path, f"lacks its data file {name!r:.100}")
    return data_path
