import tomllib

import pytest

from napari_clm.core.errors import FileError
from napari_clm.io.scheme_file import list_builtin_schemes, read_scheme, write_scheme


@pytest.mark.parametrize("name", list_builtin_schemes())
def test_write_scheme_round_trips_builtin_schemes(tmp_path, name):
    write_scheme(read_scheme(name), tmp_path / "scheme.toml")
    assert read_scheme(tmp_path / "scheme.toml") == read_scheme(name.upper())


def test_read_scheme_accepts_minimal_file_with_bom(tmp_path):
    (tmp_path / "s.toml").write_bytes('\ufefflandmarks = ["tip", "öhrchen"]\r\n'.encode())
    assert read_scheme(tmp_path / "s.toml").landmarks == ("tip", "öhrchen")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('version = 3\nlandmarks = ["a"]', "format version 3"),
        ('version = 2\nndim = 4\nlandmarks = ["a"]', "ndim: Input should be 2 or 3"),
        ("landmarks = [a]", "line 1"),
        ('landmarks = ["a", "a"]', "'a' is listed 2 times"),
        ('landmarks = ["a"]\noutline = []', "outline: "),
        ('name = "x"', "names no landmarks"),
    ],
)
def test_read_scheme_reports_cause_of_invalid_file(tmp_path, text, expected_message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(FileError, match=expected_message):
        read_scheme(tmp_path / "s.toml")


def test_read_scheme_lists_builtin_schemes_for_unknown_name():
    with pytest.raises(FileError, match="cephalometry"):
        read_scheme("skull")


def test_write_scheme_upgrades_version_1(tmp_path):
    path = tmp_path / "s.toml"
    path.write_text('version = 1\nlandmarks = ["a"]')
    write_scheme(read_scheme(path), path)
    assert tomllib.loads(path.read_text()) == {"version": 2, "ndim": 2, "landmarks": ["a"]}
