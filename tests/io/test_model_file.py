import io
import json
import random
import tracemalloc
import zipfile
from contextlib import suppress

import numpy as np
import pytest

from napari_clm.core.errors import FileError
from napari_clm.io.model_file import deserialize_model, read_model, serialize_model, write_model
from napari_clm.methods.registry import DEFAULT_METHOD, get_method
from tests import synthetic
from tests.io.test_fuzz import mutate_bytes


@pytest.fixture(scope="module")
def model():
    return get_method(DEFAULT_METHOD).train(synthetic.make_dataset(range(3)))


@pytest.fixture(scope="module")
def members(model):
    with zipfile.ZipFile(io.BytesIO(serialize_model(model))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def pack_archive(members, compression=zipfile.ZIP_STORED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def serialize_array(array):
    np.save(data := io.BytesIO(), array)
    return data.getvalue()


def update_document(members, **changes):
    return members | {"model.json": json.dumps(json.loads(members["model.json"]) | changes)}


def test_write_model_round_trips_byte_for_byte(model, tmp_path):
    write_model(model, tmp_path / "a.clm")
    reloaded, image = read_model(tmp_path / "a.clm"), synthetic.make_example(9).source.load()
    assert serialize_model(reloaded) == (tmp_path / "a.clm").read_bytes()
    np.testing.assert_array_equal(reloaded.locate(image).points, model.locate(image).points)


def test_deserialize_model_names_file_and_cause_of_corruption(model, members):
    serialized = serialize_model(model)
    offset = serialized.index(members["0.npy"]) + len(members["0.npy"]) - 8
    flipped = serialized[:offset] + bytes([serialized[offset] ^ 1]) + serialized[offset + 1 :]
    for data, expected_message in (
        (b"", "not a model"),
        (serialized[:-100], "damaged"),
        (flipped, "CRC"),
        (pack_archive({"other.txt": ""}), "no model.json"),
        (pack_archive(update_document(members, version=3)), "format version 3"),
        (pack_archive(update_document(members, method="os.system")), "method 'os.system'"),
        (
            pack_archive({name: members[name] for name in members if name != "0.npy"}),
            "0 is missing",
        ),
        (pack_archive(members | {"0.npy": serialize_array(np.zeros((3, 2)))}), "damaged"),
        (
            pack_archive(members | {"0.npy": serialize_array(np.array([print]))}),
            "does not hold numbers",
        ),
        (pack_archive({"model.json": ""}, zipfile.ZIP_BZIP2), "other than deflate"),
    ):
        with pytest.raises(FileError, match=f"^a.clm: .*{expected_message}"):
            deserialize_model(data, "a.clm")


def test_deserialize_model_rejects_oversized_array_without_allocating(members):
    buffer = io.BytesIO()
    header = {"descr": "|u1", "fortran_order": False, "shape": (1 << 20, 1 << 20)}
    np.lib.format.write_array_header_1_0(buffer, header)
    data = pack_archive(members | {"0.npy": buffer.getvalue()})
    tracemalloc.start()
    try:
        with pytest.raises(FileError, match="past the limit"):
            deserialize_model(data)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_deserialize_model_does_not_extract_members(members, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    deserialize_model(pack_archive(members | {"../escaped.npy": members["0.npy"]}))
    assert [path.name for path in tmp_path.rglob("*")] == ["here"]


def test_deserialize_model_handles_mutated_document(members):
    rng, loaded_count = random.Random(0), 0
    for _ in range(60):
        with suppress(FileError):
            deserialize_model(
                pack_archive(members | {"model.json": mutate_bytes(members["model.json"], rng)})
            )
            loaded_count += 1
    assert loaded_count < 30
