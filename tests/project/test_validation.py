import sqlite3
from contextlib import closing

import pytest

from napari_clm.core.errors import FileError
from napari_clm.project.store import Project
from tests.dataset_files import write_synthetic_images

CORRUPTING_STATEMENTS = [
    "CREATE TRIGGER t AFTER INSERT ON revisions BEGIN DELETE FROM latest_revisions; END",
    "DROP VIEW labels; CREATE VIEW labels AS SELECT 1",
    "DROP TABLE latest_revisions",
    "UPDATE images SET name = '../elsewhere.png'",
    "INSERT INTO attributes VALUES (1, 1, 'mirrored', '', '', '{')",
    "INSERT INTO attributes VALUES (1, NULL, 'scheme', '', '', '[1]')",
    "REPLACE INTO preferences VALUES ('image_directory', '7')",
    "INSERT INTO revisions VALUES (1, 1, 'a', '', '', '', 0, 1, 0, x'01');"
    "INSERT INTO latest_revisions VALUES ('a', 1, 1)",
]


@pytest.mark.parametrize("open_project", [Project.open, Project.open_read_only])
@pytest.mark.parametrize("sql", CORRUPTING_STATEMENTS)
def test_open_refuses_tampered_project_unchanged(tmp_path, open_project, sql):
    write_synthetic_images(tmp_path, [0], labeled=False)
    with Project.open(tmp_path) as project, closing(sqlite3.connect(project.path)) as connection:
        connection.executescript(sql)
    before = project.path.read_bytes()
    with pytest.raises(FileError, match=project.path.name):
        open_project(tmp_path)
    assert project.path.read_bytes() == before
