from importlib.metadata import version
from pathlib import Path

import pytest

from napari_clm.cli.app import COMMANDS


@pytest.fixture
def opened_paths(monkeypatch):
    paths = []
    monkeypatch.setattr("napari_clm.ui.launch.launch_workbench", paths.append)
    return paths


def test_main_opens_workbench_for_path_or_no_arguments(run, opened_paths):
    for name in ("scans", "train"):
        Path(name).mkdir()
    for arguments in ([], ["scans"], ["./train"], ["open", "train"]):
        assert run(*arguments).status == 0
    assert opened_paths == [None, Path("scans"), Path("train"), Path("train")]


def test_demo_opens_a_copy_of_the_sample(run, opened_paths, monkeypatch, tmp_path):
    monkeypatch.setattr("platformdirs.user_data_path", lambda *_, **__: tmp_path)
    assert run("demo").status == 0
    assert opened_paths == [tmp_path / "sample"]
    assert (opened_paths[0] / "landmarks.csv").is_file()


def test_main_opens_nothing_for_invalid_arguments(run, opened_paths):
    run("trian", "data").assert_refused("trian", "train")
    run("no/such/folder").assert_refused("no such file")
    run("train", "data").assert_refused("--output")
    assert not opened_paths


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_usage_of_each_command(run, command):
    outcome = run(command, "--help")
    assert outcome.status == 0
    assert f"napari-clm {command}" in outcome.out


def test_version_prints_package_version(run):
    assert run("--version").out == f"napari-clm {version('napari-clm')}\n"
