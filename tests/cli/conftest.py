from typing import NamedTuple

import pytest

from napari_clm.cli import main
from napari_clm.io.scheme_file import write_scheme
from tests.dataset_files import write_synthetic_images
from tests.synthetic import SCHEME


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    def assert_refused(self, *expected_texts):
        """Assert a failure with one line on standard error that contains `expected_texts`."""
        assert self.status != 0
        assert len(self.err.splitlines()) == 1, self.err
        for text in expected_texts:
            assert str(text) in self.err


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """A function that runs a command line in an empty working directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        return CommandResult(main([str(argument) for argument in arguments]), *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A directory of ten labelled synthetic images with their scheme. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("data")
    write_synthetic_images(directory, range(10))
    write_scheme(SCHEME, directory / "scheme.toml")
    return directory


@pytest.fixture(scope="session")
def model(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "figures.clm"
    assert main(["train", str(data), "-o", str(path)]) == 0
    return path


@pytest.fixture
def ground_truth(tmp_path):
    """The ground-truth points of four unlabelled images, written to the directory `new`."""
    return write_synthetic_images(tmp_path / "new", range(100, 104), labeled=False)
