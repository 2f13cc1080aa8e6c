"""Limit the size of a deflated DICOM file (PS3.5 A.5), which pydicom decompresses unchecked."""

import zlib
from pathlib import Path

from pydicom import uid
from pydicom.filereader import read_dataset, read_preamble

from napari_clm.core.limits import MAX_DEFLATED_DICOM_BYTES
from napari_clm.io.validation import require_size

COMMAND_GROUP, META_GROUP = 0, 2
CHUNK_BYTES = 1 << 14  # At deflate's maximum ratio of about 1000, this yields 17 MB.


def check_deflated_size(path: Path) -> int:
    """Return the decompressed size of `path` in bytes; 0 if it is not deflated.

    Raises `FileError` if it decompresses to more than `MAX_DEFLATED_DICOM_BYTES`.
    """
    with path.open("rb") as file:
        read_preamble(file, force=True)
        meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != META_GROUP)
        if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
            return 0
        # Skip the command set as pydicom does, to measure the same stream that it decompresses.
        read_dataset(file, True, True, stop_when=lambda tag, *_: tag.group != COMMAND_GROUP)
        stream, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while not stream.eof and (chunk := file.read(CHUNK_BYTES)):
            size += len(stream.decompress(chunk))
            require_size(path, size, MAX_DEFLATED_DICOM_BYTES, "unpacks to at least")
    return size
