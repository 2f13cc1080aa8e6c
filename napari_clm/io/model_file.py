"""The `.clm` file: a zip of one JSON document and the `.npy` arrays that it refers to."""

import io
import json
import math
import zipfile
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from napari_clm.core.errors import FileError
from napari_clm.core.limits import MAX_MODEL_BYTES, MAX_MODEL_JSON_BYTES
from napari_clm.io.atomic import Paths, write_bytes
from napari_clm.io.migration import migrate_document
from napari_clm.io.model_migration import MIGRATION_STEPS
from napari_clm.io.validation import (
    require_file,
    require_safe_zip,
    require_size,
    require_version,
    wrap_file_errors,
)
from napari_clm.methods.registry import get_method, has_method

if TYPE_CHECKING:
    from napari_clm.methods.model import Model

VERSION = len(MIGRATION_STEPS) + 1
DOCUMENT_NAME = "model.json"
MAX_ITEM_SIZE = 8  # In bytes. Validation may convert any array to float64, so limits assume it.
DAMAGED_MESSAGE = "is damaged, or is not a model"


def write_model(model: Model, path: Path | str, inputs: Paths = ()) -> None:
    """Write `model` to `path` atomically, refusing to replace any of the files `inputs`."""
    write_bytes(path, serialize_model(model), inputs)


def read_model(path: Path | str) -> Model:
    """Read the model at `path`, migrating an older format in memory; or raise `FileError`."""
    require_file(Path(path), MAX_MODEL_BYTES)
    return _read_archive(Path(path), path)


def serialize_model(model: Model) -> bytes:
    """Serialize `model` deterministically: zip members have no timestamp or host system."""
    arrays: dict[str, NDArray[Any]] = {}
    fields = model.model_dump(mode="json", context=arrays)
    document = {"format": "napari-clm", "version": VERSION, "method": model.method, "model": fields}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(_make_zip_info(DOCUMENT_NAME), json.dumps(document))
        for key, array in arrays.items():
            with archive.open(_make_zip_info(f"{key}.npy"), "w") as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)
    return buffer.getvalue()


def deserialize_model(data: bytes, source: Path | str = "model") -> Model:
    """Deserialize a model from `data`. Error messages refer to it as `source`."""
    return _read_archive(io.BytesIO(data), source)


def _make_zip_info(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.create_system = 3
    member.external_attr = 0o644 << 16
    return member


def _read_archive(file: Path | IO[bytes], source: Path | str) -> Model:
    with wrap_file_errors(source, DAMAGED_MESSAGE, Exception), zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        require_safe_zip(source, members, MAX_MODEL_BYTES)
        if DOCUMENT_NAME not in archive.namelist():
            raise FileError(source, f"{DAMAGED_MESSAGE}: it holds no {DOCUMENT_NAME}")
        document_info = archive.getinfo(DOCUMENT_NAME)
        require_size(source, document_info.file_size, MAX_MODEL_JSON_BYTES, "has a description of")
        with archive.open(document_info) as text:
            document = json.loads(text.read(document_info.file_size))
        require_version(source, document.get("version"), VERSION)
        document = migrate_document(document, document["version"], MIGRATION_STEPS)
        if not has_method(method := document["method"]):
            raise FileError(
                source,
                f"uses the method {method!r}, which this napari-clm lacks; install the package "
                "that provides it",
            )
        arrays = _ArrayLoader(archive, source)
        return get_method(method).model_validate(document["model"], context=arrays)


class _ArrayLoader:
    """The validation context: loads each array on demand, within `MAX_MODEL_BYTES` in total."""

    def __init__(self, archive: zipfile.ZipFile, source: Path | str) -> None:
        self._archive = archive
        self._source = source
        self._names = set(archive.namelist())
        self._loaded_bytes = 0

    def __contains__(self, key: str) -> bool:
        return f"{key}.npy" in self._names

    def __getitem__(self, key: str) -> NDArray[Any]:
        with self._archive.open(f"{key}.npy") as member:
            np.lib.format.read_magic(member)
            shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(member)
            if dtype.kind not in "biufc" or min(shape, default=0) < 0:
                raise ValueError(f"array {key} does not hold numbers: dtype {dtype}, shape {shape}")
            count = math.prod(shape)
            self._loaded_bytes += count * max(dtype.itemsize, MAX_ITEM_SIZE)
            require_size(self._source, self._loaded_bytes, MAX_MODEL_BYTES, "unpacks to at least")
            # Reading one extra byte reaches the member's end, which verifies its checksum.
            data = member.read(count * dtype.itemsize + 1)
        return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran_order else "C")
