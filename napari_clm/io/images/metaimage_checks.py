"""Checks that MetaIO lacks: it crashes on a negative NDims, and ignores decompression errors."""

import re
import zlib
from pathlib import Path

from napari_clm.core.errors import FileError
from napari_clm.io.images.text_header import list_data_files, read_head

CHUNK_BYTES = 1 << 16  # Inflates to at most 70 MB.

_HEADER_PATTERN = re.compile(rb".*?ElementDataFile[^\n]*\n?", re.DOTALL)


def validate_dimension(path: Path) -> None:
    """Raise `FileError` unless the NDims of the MetaImage file `path` is from 2 to 5."""
    values = _find_values(_read_header(path), b"NDims")
    if not values or not all(re.fullmatch(rb"[2-5]", value) for value in values):
        raise FileError(path, "is damaged: its NDims must be from 2 to 5")


def validate_data(path: Path, byte_count: int) -> None:
    """Raise `FileError` unless the binary data of `path` decodes to all its `byte_count` bytes."""
    header = _read_header(path)
    data_path = next(iter(list_data_files(path)), path)
    offset = len(header) if data_path == path else 0
    if not _is_true(header, b"CompressedData"):
        is_intact = data_path.stat().st_size - offset >= byte_count
        is_intact |= not _is_true(header, b"BinaryData")
    else:
        # Without this field, MetaIO reads a detached file whole, and attached data wrongly.
        default_size = 0 if offset else data_path.stat().st_size
        size = int(next(iter(_find_values(header, b"CompressedDataSize")), 0)) or default_size
        is_intact = _count_inflated_bytes(data_path, offset, size, byte_count) == byte_count
    if not is_intact:
        raise FileError(
            path, f"is damaged: its data does not hold the {byte_count:,} bytes declared"
        )


def _count_inflated_bytes(path: Path, offset: int, size: int, max_bytes: int) -> int | None:
    """Inflate `size` bytes from `offset`; None if the stream does not end within `max_bytes`."""
    stream, byte_count = zlib.decompressobj(zlib.MAX_WBITS | 32), 0  # A zlib or gzip header.
    with path.open("rb") as file:
        file.seek(offset)
        for start in range(0, size, CHUNK_BYTES):
            chunk = file.read(min(CHUNK_BYTES, size - start))
            byte_count += len(stream.decompress(chunk))
            if stream.eof or not chunk or byte_count > max_bytes:
                break
    return byte_count if stream.eof else None


def _read_header(path: Path) -> bytes:
    match = _HEADER_PATTERN.match(read_head(path))
    return match[0] if match else b""


def _find_values(header: bytes, key: bytes) -> list[bytes]:
    return re.findall(rb"\b" + key + rb"\b[ \t=:]*(\S*)", header)


def _is_true(header: bytes, key: bytes) -> bool:
    return any(value[:1] in (b"T", b"t", b"1") for value in _find_values(header, key))
