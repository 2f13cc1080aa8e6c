import shutil

import numpy as np
import pytest

from napari_clm.api.opening import open_project
from napari_clm.api.volume_mode import VolumeModeRequiredError
from napari_clm.core.errors import ClmError
from napari_clm.core.landmarks import Landmarks, LandmarkState
from napari_clm.core.scheme import Scheme
from napari_clm.project.jobs import JobRunner
from napari_clm.project.records import Proposal
from napari_clm.project.store import Project
from tests.io.dicom_files import write_dicom_series
from tests.synthetic_volumes import GRID, VOLUME_SCHEME, generate_volume, write_volume_dataset

SLICE_SCHEME = Scheme(landmarks=("a",))


@pytest.fixture
def directory(tmp_path):
    """Two NIfTI files and a DICOM series of five slices, without labels."""
    write_volume_dataset(tmp_path / "study", [0, 1], labels=False)
    write_dicom_series(tmp_path / "study" / "ct", generate_volume(2)[0].pixels[:5], GRID.affine)
    return tmp_path / "study"


@pytest.fixture
def start_session(monkeypatch):
    """A function that opens a project as the dock does, without training a model."""
    monkeypatch.setattr(
        "napari_clm.project.session.models.ModelManager.retrain_automatic_model", lambda _: None
    )
    sessions = []

    def open_session(path, volume_mode=None):
        session, warnings = open_project(path, volume_mode=volume_mode).start_session(JobRunner())
        assert not warnings
        sessions.append(session)
        return session

    yield open_session
    for session in sessions:
        session.jobs.cancel()
        session.jobs.wait_until_idle()
        session.close()


def list_titles(session):
    return [image.title for image in session.navigator.images]


def test_open_project_requires_a_volume_mode_once(directory, start_session):
    with pytest.raises(VolumeModeRequiredError, match='volume_mode="volumes"'):
        open_project(directory)
    assert not list(directory.glob("*.clmproj"))
    assert list_titles(start_session(directory, "volumes")) == ["v0.nii", "v1.nii", "ct"]
    session = start_session(directory)
    assert (session.scheme.ndim, session.navigator.image.ndim) == (3, 3)
    with pytest.raises(ClmError, match="has 3-D landmarks"):
        open_project(directory, volume_mode="slices")
    with pytest.raises(ClmError, match="needs ndim = 3"):
        session.data.set_scheme(SLICE_SCHEME)


def test_open_project_takes_the_mode_from_landmark_files(tmp_path, start_session):
    dataset = write_volume_dataset(tmp_path, [0, 1])
    imported = start_session(tmp_path).data.get_dataset()
    for example, expected in zip(imported.examples, dataset.examples, strict=True):
        assert example.landmarks == expected.landmarks


@pytest.mark.parametrize("ndim", [2, 3])
def test_open_project_takes_the_mode_from_a_scheme_that_states_it(directory, start_session, ndim):
    (directory / "scheme.toml").write_text('landmarks = ["a"]\n')
    with pytest.raises(VolumeModeRequiredError):
        open_project(directory)
    (directory / "scheme.toml").write_text(f'landmarks = ["a"]\nndim = {ndim}\n')
    session = start_session(directory)
    assert (session.scheme.ndim, len(session.navigator.images)) == (ndim, 3)
    assert session.editor.selected_index == 0


def test_project_follows_a_renamed_series_and_detects_a_lost_slice(directory, start_session):
    session = start_session(directory, "volumes")
    session.data.set_scheme(VOLUME_SCHEME)
    session.navigator.show_image(image_id := session.navigator.images[-1].id)
    session.editor.set_landmarks(landmarks := Landmarks.at(generate_volume(2)[1]))
    session.jobs.wait_until_idle()
    shutil.move(directory / "ct", directory / "renamed")
    with Project.open(directory) as project:
        image = project.list_images()[-1]
        assert (image.id, image.name, project.has_changed(image)) == (image_id, "renamed", False)
        assert project.get_labels(image_id, session.rater).landmarks == landmarks
    (directory / "renamed" / "IM3").unlink()
    with Project.open(directory) as project:
        assert project.has_changed(project.list_images()[-1])


def test_navigator_lists_only_picked_and_labeled_slices(directory, start_session):
    session = start_session(directory, "slices")
    navigator = session.navigator
    session.data.set_scheme(SLICE_SCHEME)
    assert list_titles(session)[:2] == ["v0.nii, frame 15", "v1.nii, frame 15"]
    navigator.step_slice(-3)
    session.editor.set_landmarks(Landmarks.at([[4, 5]]))
    navigator.step_slice(100)
    assert list_titles(session)[:2] == ["v0.nii, frame 12", "v0.nii, frame 29"]
    navigator.show_image(navigator.get_neighbor_id(1))
    navigator.step_slice(1)
    navigator.show_image(navigator.get_neighbor_id(1))
    assert len(navigator.list_slice_ids()) == 5
    expected = ["v0.nii, frame 12", "v1.nii, frame 16", navigator.current.title]
    assert list_titles(session) == list_titles(start_session(directory)) == expected
    session.editor.undo()
    assert navigator.current.title == "v0.nii, frame 12"
    assert len(start_session(directory, "frames").navigator.images) == 65


def test_accept_labels_marks_proposed_points_outside_a_volume_absent(directory, start_session):
    session = start_session(directory, "volumes")
    session.data.set_scheme(VOLUME_SCHEME)
    points = generate_volume(0)[1]
    points[2] = GRID.to_world([10, 10, 32])
    session.proposals.set_proposal(Proposal(points, np.ones(len(points))))
    assert session.editor.accept_labels() == ["p2"]
    landmarks = session.editor.labels.landmarks
    assert landmarks.states[2] == LandmarkState.ABSENT
    assert landmarks.has_position.sum() == 5


def test_undo_of_a_mirror_mark_deletes_the_proposal_of_another_image(session):
    first_id, second_id = (image.id for image in session.navigator.images[:2])
    session.data.update_images([first_id], mirrored=True)
    count = len(session.scheme)
    proposal = Proposal(np.ones((count, 2)), np.ones(count))
    session.project.proposals.store_proposals({first_id: proposal})
    session.project.proposals.set_draft(first_id, session.rater, proposal)
    session.navigator.show_image(second_id)
    session.editor.undo()
    session.navigator.show_image(first_id)
    assert not session.navigator.current.mirrored
    assert session.proposals.current is None
