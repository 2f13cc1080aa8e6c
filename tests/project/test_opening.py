import os
import signal
import sqlite3
from contextlib import closing
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote, urlsplit

import pytest

from napari_clm.core.errors import FileError
from napari_clm.project.location import find_project
from napari_clm.project.store import Project
from napari_clm.project.store.database import make_file_uri


@pytest.mark.parametrize("open_project", [Project.open, Project.open_read_only])
@pytest.mark.parametrize("length", [0, 1, 50, 100, 4096, 10_000, -4096, -100, -1])
def test_open_refuses_a_truncated_project_unchanged(image_directory, open_project, length):
    Project.open(image_directory).close()
    path = image_directory / "project.clmproj"
    content = path.read_bytes()[:length]
    path.write_bytes(content)
    with pytest.raises(FileError, match=r"project\.clmproj: is (damaged|not a napari-clm project)"):
        open_project(image_directory)
    assert path.read_bytes() == content


def test_open_leaves_no_project_when_creation_is_interrupted(image_directory):
    faults = pytest.importorskip("tests.project.interrupted_opening")
    cases = [
        (image_directory, "kill_at_file_size", 0),
        (image_directory, "kill_at_file_size", 5000),
    ]
    exit_codes = faults.open_with_faults([*cases, (image_directory, "limit_file_size", 5000)])
    assert exit_codes == [-signal.SIGXFSZ, -signal.SIGXFSZ, faults.REFUSED]
    assert find_project(image_directory) is None
    with Project.open(image_directory) as project:
        assert len(project.list_images()) == 8


def test_open_ignores_the_journal_of_a_deleted_project(image_directory):
    Project.open(image_directory).close()
    path, journal_path = (
        image_directory / "project.clmproj",
        image_directory / "project.clmproj-journal",
    )
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(
            "INSERT INTO preferences VALUES ('stale', '1'); PRAGMA synchronous = OFF;"
            "BEGIN; DELETE FROM preferences"
        )
        journal = journal_path.read_bytes()
    path.unlink()
    journal_path.write_bytes(journal)
    with Project.open(image_directory) as project:
        assert project.get_preference("stale") is None


@pytest.mark.parametrize(
    "path",
    [
        r"\\server\share\my study\project.clmproj",
        r"\\?\UNC\server\a\b.clmproj",
        r"C:\a#1\ü%20.clmproj",
    ],
)
def test_make_file_uri_has_no_authority_for_windows_paths(path):
    parts = urlsplit(make_file_uri(PureWindowsPath(path)))
    assert (parts.netloc, unquote(parts.path), parts.query) == ("", path, "mode=rw")


@pytest.mark.skipif(os.name == "nt", reason="a POSIX path with the form of a UNC path")
def test_open_accepts_a_path_with_uri_syntax(image_directory):
    directory = Path(f"/{image_directory.rename(image_directory.with_name('a?b#c %41 ü'))}")
    with Project.open(directory) as project:
        assert len(project.list_images()) == 8
