"""The frames of a file are listed again after it changes, and after a migration."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import tifffile

from napari_clm.project.store import Project
from napari_clm.project.store.file_index import get_file_signature
from tests import synthetic
from tests.project.test_migration import STUDY
from tests.session_helpers import make_ground_truth


def write_stack(path, frame_count, **options):
    pixels = np.zeros((frame_count, 16, 16), np.uint8)
    tifffile.imwrite(path, pixels, imagej=True, metadata={"axes": "TYX"}, **options)


def list_frames(directory):
    """Return the image id by frame of stack.tif."""
    with Project.open(directory) as project:
        return {
            image.frame: image.id for image in project.list_images() if image.name == "stack.tif"
        }


@pytest.mark.parametrize(
    ("old_count", "new_count", "expected"), [(1, 2, [0, 1]), (5, 2, [0, 1]), (2, 1, [None])]
)
def test_open_relists_frames_of_changed_file(tmp_path, old_count, new_count, expected):
    write_stack(tmp_path / "stack.tif", old_count)
    first_id = min(list_frames(tmp_path).values())
    write_stack(tmp_path / "stack.tif", new_count)
    ids_by_frame = list_frames(tmp_path)
    assert list(ids_by_frame) == expected
    assert ids_by_frame[expected[0]] == first_id


def test_open_keeps_edited_frames_beyond_frame_count(tmp_path, open_session):
    write_stack(tmp_path / "stack.tif", 6)
    session = open_session(tmp_path)
    labeled_id = session.navigator.images[4].id
    session.data.import_labels({labeled_id: make_ground_truth(0)}, synthetic.SCHEME, accepted=False)
    session.jobs.wait_until_idle()
    for frame_count, expected in [(2, [0, 1, 4]), (6, [0, 1, 2, 3, 4, 5])]:
        write_stack(tmp_path / "stack.tif", frame_count)
        ids_by_frame = list_frames(tmp_path)
        assert (list(ids_by_frame), ids_by_frame[4]) == (expected, labeled_id)
    (tmp_path / "stack.tif").write_bytes(b"damaged")
    assert list_frames(tmp_path) == ids_by_frame


def test_open_relists_frames_after_migration(tmp_path):
    directory = shutil.copytree(STUDY, tmp_path / "study")
    path = directory / "stack.tif"
    write_stack(path, 6, truncate=True)  # One IFD, which version 1 read as one frame.
    with closing(sqlite3.connect(directory / "project.clmproj")) as connection, connection:
        sql = "UPDATE images SET name = 'stack.tif', stamp = ? WHERE id = 1"
        connection.execute(sql, [get_file_signature(path)])
    with Project.open_read_only(directory) as project:
        expected_labels = project.get_all_labels()
    hidden_path = path.rename(tmp_path / path.name)
    assert list_frames(directory) == {None: 1}  # The file is missing during the migration.
    hidden_path.rename(path)
    ids_by_frame = list_frames(directory)
    assert (list(ids_by_frame), ids_by_frame[0]) == (list(range(6)), 1)
    with Project.open_read_only(directory) as project:
        assert project.get_all_labels() == expected_labels
