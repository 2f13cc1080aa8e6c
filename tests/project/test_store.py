import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from napari_clm.core.errors import FileError
from napari_clm.core.landmarks import Landmarks, LandmarkState, Origin
from napari_clm.project import landmark_operations
from napari_clm.project.records import ImageStatus
from napari_clm.project.store import Project
from tests import synthetic
from tests.session_helpers import make_ground_truth


def import_unaccepted_labels(session, seeds, rater=None):
    """Import labels without accepting them, so that no model is trained."""
    labels = {session.navigator.images[seed].id: make_ground_truth(seed) for seed in seeds}
    session.data.import_labels(labels, synthetic.SCHEME, rater, accepted=False)
    session.jobs.wait_until_idle()


def read_landmarks_by_image(path):
    with Project.open(path) as project:
        [labels] = project.get_all_labels().values()
        return {
            image.name: labels[image.id].landmarks
            for image in project.list_images()
            if image.id in labels
        }


def read_directory(directory):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.iterdir()}


def test_open_creates_one_file_and_leaves_images_unchanged(image_directory):
    before = read_directory(image_directory)
    with Project.open(image_directory) as project:
        assert [image.name for image in project.list_images()] == sorted(before)
        assert set(project.get_statuses("anyone").values()) == {ImageStatus.NEW}
    after = read_directory(image_directory)
    del after["project.clmproj"]
    assert after == before


def test_open_read_only_writes_nothing(session, image_directory):
    import_unaccepted_labels(session, [0])
    (image_directory / "000.png").rename(image_directory / "renamed.png")
    before = read_directory(image_directory)
    with Project.open_read_only(image_directory) as project:
        assert project.list_images()[-1].name == "renamed.png"
        with pytest.raises(FileError, match="read-only"):
            project.set_preference("anything", 1)
    assert read_directory(image_directory) == before


def test_open_refuses_empty_directory_and_writes_nothing(tmp_path):
    with pytest.raises(FileError, match="holds no images"):
        Project.open(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("PRAGMA user_version = 3", "format version 3"),
        ("PRAGMA application_id = 7", "not a napari-clm"),
    ],
)
def test_open_refuses_foreign_and_newer_files(image_directory, sql, cause):
    Project.open(image_directory).close()
    with closing(sqlite3.connect(image_directory / "project.clmproj")) as connection:
        connection.execute(sql)
    with pytest.raises(FileError, match=cause):
        Project.open(image_directory)


def test_open_refuses_damaged_file_unchanged(image_directory):
    (image_directory / "project.clmproj").write_text("image,landmark\n" * 100)
    with pytest.raises(FileError, match=r"project\.clmproj: is not a napari-clm project"):
        Project.open(image_directory)
    assert (image_directory / "project.clmproj").read_text() == "image,landmark\n" * 100


def test_open_follows_moved_renamed_and_swapped_files(session, image_directory, tmp_path):
    import_unaccepted_labels(session, range(4))
    moved = shutil.copytree(image_directory, tmp_path / "elsewhere")
    (moved / "sub").mkdir()
    (moved / "000.png").rename(moved / "sub" / "first.png")
    (moved / "001.png").rename(moved / "spare")
    (moved / "002.png").rename(moved / "001.png")
    (moved / "spare").rename(moved / "002.png")
    (moved / "003.png").replace(moved / "007.png")
    expected = {"sub/first.png": 0, "002.png": 1, "001.png": 2, "007.png": 3}
    for _ in range(2):
        assert read_landmarks_by_image(moved) == {
            name: make_ground_truth(seed) for name, seed in expected.items()
        }
    with Project.open(moved) as project:
        assert len(project.list_images()) == 7


def test_open_keeps_labels_off_file_that_replaced_their_image(session, image_directory):
    import_unaccepted_labels(session, [0, 1])
    (image_directory / "001.png").replace(image_directory / "000.png")
    assert read_landmarks_by_image(image_directory) == {
        "000.png": make_ground_truth(1),
        "000.png (replaced)": make_ground_truth(0),
    }


def test_open_flags_missing_and_changed_files_and_keeps_labels(session, image_directory):
    import_unaccepted_labels(session, [0, 1])
    (image_directory / "000.png").unlink()
    (image_directory / "005.png").unlink()
    Image.fromarray(synthetic.make_synthetic_image(99)[0]).save(image_directory / "001.png")
    with Project.open(image_directory) as project:
        images = project.list_images()
        assert [image.name for image in images if project.is_missing(image)] == ["000.png"]
        assert [image.name for image in images if project.has_changed(image)] == ["001.png"]
    assert read_landmarks_by_image(image_directory) == {
        "000.png": make_ground_truth(0),
        "001.png": make_ground_truth(1),
    }


def test_open_adds_new_files_and_their_frames(session, image_directory):
    frames = [Image.fromarray(synthetic.make_synthetic_image(seed)[0]) for seed in range(3)]
    frames[0].save(image_directory / "clip.tif", save_all=True, append_images=frames[1:])
    with Project.open(image_directory) as project:
        assert [image.title for image in project.list_images()[8:]] == [
            f"clip.tif, frame {n}" for n in range(3)
        ]


def test_open_supports_separate_image_directory(image_directory, tmp_path):
    Project.open(tmp_path / "study.clmproj", images=image_directory).close()
    assert not list(image_directory.glob("*.clmproj"))
    with Project.open_read_only(tmp_path / "study.clmproj") as project:
        assert project.list_images()[0].load().pixels.shape == (120, 150)


def test_get_dataset_averages_accepted_labels_of_raters(session):
    first, second, _ = (image.id for image in session.navigator.images[:3])
    shifted = landmark_operations.place_landmarks(
        make_ground_truth(0), range(11), make_ground_truth(0).points + 2
    )
    session.data.import_labels(
        {first: make_ground_truth(0), second: make_ground_truth(1)}, synthetic.SCHEME, "A"
    )
    session.data.import_labels(
        {first: landmark_operations.set_landmark_state(shifted, 3, LandmarkState.ABSENT)},
        synthetic.SCHEME,
        "B",
    )
    import_unaccepted_labels(session, [0, 2], "C")
    session.data.update_images([second], excluded=True)

    [example] = session.data.get_dataset().examples
    expected = make_ground_truth(0).points + 1
    expected[3] -= 1
    np.testing.assert_allclose(example.landmarks.points, expected)
    assert session.data.get_dataset("A").examples[0].landmarks == make_ground_truth(0)
    with pytest.raises(FileError, match="its raters are A, B, C"):
        session.data.get_dataset("D")


def test_get_labels_preserves_each_origin(session):
    for origin in Origin:
        landmarks = Landmarks.at(make_ground_truth(0).points, origin=origin)
        session.editor.set_landmarks(landmarks)
        assert (
            session.project.get_labels(session.navigator.current.id, session.rater).landmarks
            == landmarks
        )


def test_edit_on_full_disk_raises_and_changes_nothing(session):
    import_unaccepted_labels(session, [0])
    database = session.project._database
    database.execute(f"PRAGMA max_page_count = {database.fetch_value('PRAGMA page_count')}")
    with pytest.raises(FileError, match="disk is full"):
        for step in range(1000):
            saved = session.editor.labels
            session.editor.set_landmarks(
                landmark_operations.place_landmarks(saved.landmarks, 0, (step, step))
            )
    assert (
        session.editor.labels
        == saved
        == session.project.get_labels(session.navigator.current.id, session.rater)
    )


def test_open_reports_write_error_for_read_only_project(
    session, open_session, image_directory, monkeypatch
):
    import_unaccepted_labels(session, [0])
    connect = sqlite3.connect  # File permissions would not stop root.
    monkeypatch.setattr(
        sqlite3,
        "connect",
        lambda name, *args, **kwargs: connect(name.replace("=rw", "=ro"), *args, **kwargs),
    )
    reader = open_session(image_directory)
    assert "read-only" in str(reader.project.write_error)
    with pytest.raises(FileError, match="read-only"):
        reader.editor.accept_labels()
    reader.jobs.wait_until_idle()
    assert reader.editor.labels.landmarks == make_ground_truth(0)
    assert not reader.editor.labels.accepted
    assert not reader.failures
