"""Reading a randomly mutated file returns a result or raises `ClmError`."""

import random
import re
import warnings
from contextlib import suppress

import pytest

from napari_clm.api.convert import convert
from napari_clm.api.resolve import resolve_data
from napari_clm.core.errors import ClmError
from napari_clm.io.formats import FormatOptions
from napari_clm.io.formats.writing import WRITABLE_FORMATS, list_writable_formats
from napari_clm.io.scheme_file import read_scheme, serialize_scheme
from napari_clm.io.tables import write_table
from tests import synthetic
from tests.io.landmark_files import export_dataset, make_shapes, write_data
from tests.io.tool_files import TOOL_FILES
from tests.synthetic_volumes import write_volume_dataset

ITERATION_COUNT = 120
TOKENS = [
    *b'-1 1e999 nan 99999999999 0 null true [] {} [[]] "" " , ; = # < > \xff \xc2\xb2'.split(),
    *(b"", b"\n", b"\0", b"\t", b"9" * 5000, b"[" * 5000),
]
READ_ONLY = {
    "001.asf": "# shape\n2\n0 4 0.1 0.2 0 0 1\n0 4 0.3 0.4 1 0 1\n001.png\n",
    "001.txt": " ,Label,X,Y,Slice\n1,001.png:a,3,4,1\n2,001.png:b,5,6,1\n",
    "001.tsv": "001\t1.5\t2\t3\t4\nimg 2\t5\t6\t7\t8\n",
    "001.tps": "lm=1\n1 2\nCURVES=1\nPOINTS=2\n3 4\n5 6\nIMAGE=001.png\nSCALE=0,5\n",
}
READ_ONLY |= TOOL_FILES


def mutate_bytes(data, rng):
    pieces = re.split(rb'("[^"]*"|[\w.]+)', data)
    for _ in range(rng.randint(1, 3)):
        index, other = rng.randrange(len(pieces)), rng.choice(pieces)
        flipped = bytes(
            rng.randrange(256) if rng.random() < 0.2 else byte for byte in pieces[index]
        )
        pieces[index] = rng.choice([rng.choice(TOKENS), rng.choice(TOKENS), other, flipped])
    joined = b"".join(pieces)
    return joined[: rng.randrange(len(joined) + 1)] if rng.random() < 0.1 else joined


def run_fuzzer(path, read):
    original, rng, rejected_count = path.read_bytes(), random.Random(path.name), 0
    read(path)
    for _ in range(ITERATION_COUNT):
        path.write_bytes(mutate_bytes(original, rng))
        rejected_count += 1
        with suppress(ClmError), warnings.catch_warnings(action="error"):
            read(path)
            rejected_count -= 1
    assert rejected_count > 0


@pytest.mark.parametrize("name", [*WRITABLE_FORMATS, *READ_ONLY])
def test_resolve_data_handles_mutated_landmark_files(tmp_path, name):
    data = write_data(tmp_path / "data", make_shapes(0, gaps=False))
    if name in READ_ONLY:
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(READ_ONLY[name])
    elif (path := export_dataset(data, name)[0]).is_dir():
        path = next(path.rglob(f"img*{WRITABLE_FORMATS[name].suffixes[0]}"))
    options = FormatOptions(images=data, origin=1, y_axis="up", units="px", scale_unit="mm")
    run_fuzzer(path, lambda path: resolve_data(path, options=options))


@pytest.mark.parametrize("format", list_writable_formats(3), ids=lambda format: format.name)
def test_resolve_data_handles_mutated_3d_files(tmp_path, format):
    write_volume_dataset(tmp_path / "data", [0])
    convert(tmp_path / "data", path := tmp_path / f"v0{format.suffixes[0]}", format=format.name)
    options = FormatOptions(images=tmp_path / "data")
    run_fuzzer(path, lambda path: resolve_data(path, options=options))


def test_resolve_data_handles_mutated_workbook_and_yolo_config(tmp_path):
    write_table([{"image": "a", "landmark": "b", "x": 1, "y": 2}], tmp_path / "a.xlsx")
    run_fuzzer(tmp_path / "a.xlsx", resolve_data)
    dataset, _ = export_dataset(write_data(tmp_path / "data", make_shapes(0)), "yolo")
    run_fuzzer(dataset / "data.yaml", lambda _: resolve_data(dataset / "labels" / "001.txt"))


def test_read_scheme_handles_mutated_files(tmp_path):
    (tmp_path / "scheme.toml").write_text(serialize_scheme(synthetic.SCHEME))
    run_fuzzer(tmp_path / "scheme.toml", read_scheme)
