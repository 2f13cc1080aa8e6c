import sqlite3
from contextlib import closing

import numpy as np
import pytest

from napari_clm.core import scheme_edits
from napari_clm.io.model_file import read_model
from napari_clm.methods.fit import Fit
from napari_clm.project import landmark_operations
from napari_clm.project.records import ImageStatus, Proposal
from tests import synthetic
from tests.session_helpers import import_ground_truth, make_ground_truth, store_and_select_model


@pytest.fixture
def session_with_proposal(session):
    """A session on image 3, with a proposal from a model of images 0 to 2."""
    import_ground_truth(session, range(3))
    session.navigator.show_image(session.navigator.images[3].id)
    session.jobs.wait_until_idle()
    return session


def drag_landmark(session, landmark_index, offset):
    session.editor.set_landmarks(
        landmark_operations.place_landmarks(
            session.editor.labels.landmarks,
            landmark_index,
            session.editor.points[landmark_index] + offset,
        )
    )


def test_accept_labels_triggers_proposal_but_no_label_on_next_image(session):
    session.editor.set_landmarks(make_ground_truth(0))
    session.editor.accept_labels()
    session.navigator.show_image(session.navigator.get_next_unfinished_id())
    session.jobs.wait_until_idle()
    assert synthetic.compute_mean_error(session.editor.points, make_ground_truth(1).points) < 4
    assert session.navigator.statuses[session.navigator.current.id] is ImageStatus.PROPOSED
    assert len(session.data.get_dataset().examples) == 1

    session.navigator.show_image(session.navigator.get_next_unfinished_id())
    assert session.proposals.current is not None  # It was prefetched.
    assert not session.failures


def test_dragging_moves_proposed_neighbors_but_not_placed_points(session_with_proposal):
    before = session_with_proposal.editor.points
    drag_landmark(session_with_proposal, 0, (3, 0))
    assert session_with_proposal.editor.points[1, 0] > before[1, 0]
    drag_landmark(session_with_proposal, 1, (-5, 2))
    np.testing.assert_array_equal(session_with_proposal.editor.points[0], before[0] + (3, 0))

    displayed_points = session_with_proposal.editor.points
    session_with_proposal.editor.accept_labels()
    np.testing.assert_array_equal(
        session_with_proposal.editor.labels.landmarks.points, displayed_points
    )
    assert (
        session_with_proposal.editor.labels.landmarks.from_model.tolist()
        == [False] * 2 + [True] * 9
    )
    assert session_with_proposal.project.count_corrections(session_with_proposal.rater) == [2]

    session_with_proposal.navigator.show_image(
        session_with_proposal.navigator.get_next_unfinished_id()
    )
    session_with_proposal.jobs.wait_until_idle()
    session_with_proposal.editor.undo()
    np.testing.assert_array_equal(session_with_proposal.editor.points, displayed_points)
    assert session_with_proposal.editor.labels.landmarks.has_position.sum() == 2


def test_condition_on_points_moves_mainly_the_same_outline():
    points = make_ground_truth(0).points
    shared_shift = np.kron(np.ones((11, 11)), np.eye(2)) + 0.01 * np.eye(22)
    fit = Fit(points, 0.0, "answer", covariance=shared_shift)
    proposal = Proposal.from_fit(fit, synthetic.SCHEME, synthetic.SCHEME)
    np.testing.assert_allclose(proposal.fit.point_covariances, fit.point_covariances)

    fixed_points = np.full_like(points, np.nan)
    fixed_points[0] = points[0] + (10, 0)
    displacements = (proposal.condition_on_points(fixed_points).points - points)[:, 0]
    assert displacements[:8].min() > 9
    assert displacements[8:].max() < 2


def test_displayed_proposal_survives_retraining_and_reopening(
    session_with_proposal, open_session, image_directory
):
    drag_landmark(session_with_proposal, 0, (2, 2))
    displayed_points = session_with_proposal.editor.points
    import_ground_truth(session_with_proposal, [5, 6])
    assert len(session_with_proposal.models.current.training_images) == 5
    np.testing.assert_array_equal(session_with_proposal.editor.points, displayed_points)

    reopened = open_session(image_directory)
    assert not reopened.models.is_retraining
    reopened.jobs.wait_until_idle()
    np.testing.assert_array_equal(reopened.editor.points, displayed_points)
    reopened.proposals.refresh_proposal()
    reopened.jobs.wait_until_idle()
    assert (reopened.editor.points[1:] != displayed_points[1:]).all()


def test_selected_model_is_not_replaced_by_retraining(
    session_with_proposal, open_session, image_directory, tmp_path
):
    stored = store_and_select_model(
        session_with_proposal, "Mine", session_with_proposal.models.current
    )
    session_with_proposal.jobs.wait_until_idle()
    session_with_proposal.editor.accept_labels()
    session_with_proposal.jobs.wait_until_idle()
    reopened = open_session(image_directory)
    reopened.jobs.wait_until_idle()
    assert (
        len(session_with_proposal.models.current.training_images)
        == len(reopened.models.current.training_images)
        == 3
    )
    session_with_proposal.project.models.export_model(stored.id, tmp_path / "mine.clm")
    assert (
        read_model(tmp_path / "mine.clm").training_images
        == session_with_proposal.models.current.training_images
    )

    session_with_proposal.models.delete_model(stored.id)
    session_with_proposal.jobs.wait_until_idle()
    assert len(session_with_proposal.models.current.training_images) == 4


def test_stored_model_follows_renamed_reordered_and_added_landmarks(session_with_proposal):
    store_and_select_model(session_with_proposal, "Mine", session_with_proposal.models.current)
    session_with_proposal.jobs.wait_until_idle()
    before = session_with_proposal.editor.points
    exchange = {"big_spot": "dark_spot", "dark_spot": "big_spot"}
    names = [exchange.get(name, name) for name in session_with_proposal.scheme.landmarks]
    session_with_proposal.data.set_scheme(
        session_with_proposal.scheme.replace(landmarks=names), exchange
    )
    session_with_proposal.data.set_scheme(
        scheme_edits.add_landmark(session_with_proposal.scheme, "new", position=0)
    )
    for _ in range(2):
        np.testing.assert_allclose(session_with_proposal.editor.points[1:], before)
        assert np.isnan(session_with_proposal.editor.points[0]).all()
        session_with_proposal.proposals.refresh_proposal()
        session_with_proposal.jobs.wait_until_idle()
    drag_landmark(session_with_proposal, 1, (1, 1))
    assert np.isfinite(session_with_proposal.editor.points[1:]).all()


def test_proposals_do_not_reveal_another_raters_labels(session_with_proposal):
    model = session_with_proposal.models.current
    session_with_proposal.raters.select_rater("second")
    session_with_proposal.navigator.show_image(session_with_proposal.navigator.images[0].id)
    session_with_proposal.jobs.wait_until_idle()
    assert session_with_proposal.models.current is session_with_proposal.proposals.current is None

    store_and_select_model(session_with_proposal, "The first rater's", model)
    session_with_proposal.jobs.wait_until_idle()
    assert session_with_proposal.proposals.current is None
    session_with_proposal.navigator.show_image(session_with_proposal.navigator.images[5].id)
    session_with_proposal.jobs.wait_until_idle()
    assert session_with_proposal.proposals.current is not None


def test_propose_all_skips_and_reports_unreadable_image(session_with_proposal, image_directory):
    (image_directory / "005.png").write_bytes(b"not an image")
    session_with_proposal.proposals.propose_all(session_with_proposal.navigator.images[4:])
    session_with_proposal.jobs.wait_until_idle()
    assert list(session_with_proposal.navigator.statuses.values())[5:] == [
        ImageStatus.NEW,
        ImageStatus.PROPOSED,
        ImageStatus.PROPOSED,
    ]
    [line] = session_with_proposal.failures
    assert "3 of 4" in line
    assert "005.png" in line


def test_propose_all_stops_at_unexpected_search_error(session_with_proposal, monkeypatch):
    session = session_with_proposal
    monkeypatch.setattr(type(session.models.current), "locate", lambda *_: 1 / 0)
    session.proposals.propose_all(session.navigator.images[4:])
    session.jobs.wait_until_idle()
    assert session.failures == ["Unexpected ZeroDivisionError: division by zero"]


def test_blind_rater_gets_no_proposals(session_with_proposal):
    session_with_proposal.raters.set_blind(True)
    for _ in range(2):
        session_with_proposal.jobs.wait_until_idle()
        assert np.isnan(session_with_proposal.editor.points).all()
        session_with_proposal.navigator.show_image(
            session_with_proposal.navigator.get_next_unfinished_id()
        )


def test_damaged_automatic_model_is_retrained(session_with_proposal, open_session, image_directory):
    with closing(sqlite3.connect(session_with_proposal.project.path)) as connection, connection:
        connection.execute("UPDATE model_files SET file = x'00'")
    reopened = open_session(image_directory)
    reopened.jobs.wait_until_idle()
    assert reopened.proposals.current is not None
    assert not reopened.failures


def test_undo_of_all_labels_deletes_automatic_model(session):
    import_ground_truth(session, [0])
    session.editor.undo()
    session.jobs.wait_until_idle()
    assert session.models.current is None
    assert session.project.models.list_models() == []


def test_set_scheme_emits_scheme_changed_before_model_changed(session_with_proposal):
    events = []
    session_with_proposal.events.scheme_changed.connect(
        lambda: events.append(("scheme", session_with_proposal.models.current))
    )
    session_with_proposal.events.model_changed.connect(
        lambda: events.append(("model", session_with_proposal.models.current))
    )
    session_with_proposal.data.set_scheme(
        scheme_edits.add_landmark(session_with_proposal.scheme, "extra")
    )
    assert events == [("scheme", None), ("model", None)]
