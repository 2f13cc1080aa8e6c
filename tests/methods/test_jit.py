import runpy
import sys

import numba
import pytest

SOURCE = """
from napari_clm.methods.jit import compile_kernel

@compile_kernel
def add_one(value):
    return value + 1
"""


def run_kernel(directory):
    """Define and call a kernel in `directory`; return the cache index files that it wrote."""
    (directory / "kernels.py").write_text(SOURCE)
    assert runpy.run_path(directory / "kernels.py", run_name=__name__)["add_one"](1) == 2
    return list(directory.rglob("*.nbi"))


@pytest.fixture(autouse=True)
def default_cache_directory(monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")


def test_kernel_is_cached_in_a_private_directory(tmp_path):
    assert run_kernel(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME applies to Linux")
def test_kernel_runs_if_no_cache_directory_is_writable(tmp_path, monkeypatch):
    (tmp_path / "__pycache__").touch()  # Unlike permissions, a file blocks root too.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "__pycache__"))
    assert run_kernel(tmp_path) == []


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
@pytest.mark.parametrize(("name", "mode"), [("__pycache__", 0o1777), (".", 0o777)])
def test_kernel_is_not_cached_in_a_world_writable_directory(tmp_path, name, mode):
    (tmp_path / "__pycache__").mkdir()
    (tmp_path / name).chmod(mode)
    assert run_kernel(tmp_path) == []
