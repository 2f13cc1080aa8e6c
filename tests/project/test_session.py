import shutil

import numpy as np
import pytest

from napari_clm.core import scheme_edits
from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.core.landmarks import Landmarks, LandmarkState
from napari_clm.core.scheme import Scheme
from napari_clm.project import landmark_operations
from napari_clm.project.actions import Action, ActionType
from napari_clm.project.records import ImageStatus
from napari_clm.project.store.edits import ConflictError
from tests import synthetic
from tests.session_helpers import make_ground_truth


def place_landmark(session, landmark_index, point):
    session.editor.set_landmarks(
        landmark_operations.place_landmarks(session.editor.labels.landmarks, landmark_index, point),
        Action(ActionType.PLACE_LANDMARK, str(landmark_index)),
    )


def get_point(session, name):
    return tuple(session.editor.points[session.scheme.index_by_name[name]])


def test_session_reopens_at_last_edited_image_and_landmark(session, open_session, image_directory):
    session.navigator.show_image(session.navigator.images[3].id)
    place_landmark(session, 0, (5.25, 6.5))
    session.editor.set_landmarks(
        landmark_operations.set_landmark_state(
            session.editor.labels.landmarks, 1, LandmarkState.ABSENT
        )
    )
    reopened = open_session(image_directory)
    assert reopened.navigator.current.name == "003.png"
    assert reopened.editor.labels == session.editor.labels
    assert reopened.editor.selected_index == 2


def test_undo_shows_edited_image_and_appends_to_history(session):
    first = session.navigator.current.id
    place_landmark(session, 0, (1, 2))
    place_landmark(session, 0, (3, 4))
    session.navigator.show_image(session.navigator.get_next_unfinished_id())
    assert session.editor.undo() == "Place 0"
    assert (session.navigator.current.id, get_point(session, "rim_1")) == (first, (1, 2))
    session.editor.redo()
    assert session.editor.redo() is None

    history = session.project.list_revisions(first, session.rater)
    assert [tuple(revision.labels.landmarks.points[0]) for revision in history] == [
        (1, 2),
        (3, 4),
    ] * 2
    session.editor.set_labels(history[0].labels, Action(ActionType.RESTORE_REVISION))
    assert get_point(session, "rim_1") == (1, 2)


def test_set_scheme_keeps_labels_with_their_landmarks(session):
    session.editor.set_landmarks(make_ground_truth(0))
    big_spot, dark_spot = get_point(session, "big_spot"), get_point(session, "dark_spot")
    renamed = scheme_edits.rename_landmark(session.scheme, "big_spot", "sun")
    session.data.set_scheme(renamed, {"big_spot": "sun"})
    session.data.set_scheme(scheme_edits.add_landmark(session.scheme, "big_spot", position=0))
    session.data.set_scheme(scheme_edits.move_landmark(session.scheme, "sun", 1))
    session.data.set_scheme(scheme_edits.remove_landmarks(session.scheme, ["dark_spot"]))
    place_landmark(session, 2, (9, 9))
    assert get_point(session, "sun") == big_spot
    assert np.isnan(get_point(session, "big_spot")).all()

    session.data.set_scheme(scheme_edits.add_landmark(session.scheme, "dark_spot"))
    assert get_point(session, "dark_spot") == dark_spot
    for _ in range(6):
        session.editor.undo()
    assert (session.scheme, session.editor.labels.landmarks) == (
        synthetic.SCHEME,
        make_ground_truth(0),
    )


def test_import_labels_is_one_undo_step_and_keeps_other_points(session):
    place_landmark(session, 0, (1, 2))
    ids = [image.id for image in session.navigator.images]
    incoming = Landmarks.at([(7, 8), (np.nan, np.nan), (5, 6)])
    scheme = Scheme(landmarks=("extra", "rim_1", "rim_2"))
    session.data.import_labels(dict.fromkeys(ids, incoming), scheme, accepted=False)
    assert [get_point(session, name) for name in scheme.landmarks] == [(7, 8), (1, 2), (5, 6)]

    session.editor.undo()
    assert session.scheme == synthetic.SCHEME
    assert (
        list(session.navigator.statuses.values()) == [ImageStatus.STARTED] + [ImageStatus.NEW] * 7
    )


def test_concurrent_sessions_merge_edits_and_detect_conflicts(
    session, open_session, image_directory
):
    other_session = open_session(image_directory)
    place_landmark(session, 0, (1, 1))
    place_landmark(other_session, 1, (2, 2))
    assert other_session.editor.points[:2].tolist() == [[1, 1], [2, 2]]

    with pytest.raises(ConflictError, match="another window"):
        place_landmark(session, 1, (3, 3))
    assert session.editor.labels == other_session.editor.labels

    place_landmark(other_session, 0, (4, 4))
    assert session.project.has_external_changes
    with pytest.raises(ConflictError):
        session.editor.undo()
    assert get_point(session, "rim_1") == (4, 4)


def test_session_with_stale_scheme_neither_mislabels_nor_reverts(
    session, open_session, image_directory
):
    other_session = open_session(image_directory)
    other_session.data.set_scheme(scheme_edits.move_landmark(other_session.scheme, "rim_1", 5))
    place_landmark(session, 0, (1, 1))
    with pytest.raises(ConflictError):
        session.data.set_scheme(scheme_edits.add_landmark(session.scheme, "new"))
    assert session.scheme == other_session.scheme
    assert get_point(session, "rim_1") == (1, 1)


def test_select_rater_isolates_labels_and_undo(session, open_session, image_directory):
    session.raters.rename_rater("A")
    place_landmark(session, 0, (1, 1))
    session.raters.select_rater("B")
    assert np.isnan(session.editor.points).all()
    assert session.editor.undo() is None
    place_landmark(session, 0, (2, 2))
    assert open_session(image_directory).rater == "B"
    with pytest.raises(ClmError, match="already a rater"):
        session.raters.rename_rater("a")
    session.raters.select_rater("a")
    assert (session.rater, get_point(session, "rim_1")) == ("A", (1, 1))


def test_import_raters_matches_images_by_digest(session, open_session, image_directory, tmp_path):
    copy = shutil.copytree(
        image_directory, tmp_path / "copy", ignore=shutil.ignore_patterns("*.clmproj")
    )
    (copy / "005.png").replace(copy / "000.png")
    other_session = open_session(copy)
    other_session.data.set_scheme(synthetic.SCHEME)
    other_session.editor.set_landmarks(make_ground_truth(5))
    other_session.jobs.wait_until_idle()

    [name] = session.data.import_raters(copy)
    assert name == f"{session.rater} (2)"
    assert session.project.get_all_labels() == {
        name: {session.navigator.images[5].id: other_session.editor.labels}
    }
    session.editor.undo()
    assert session.project.list_raters() == []


def test_ruler_overrides_project_pixel_size_and_is_undoable(session):
    ruler = Calibration((0.2, 0.2), CalibrationSource.RULER)
    session.data.set_pixel_size(0.5)
    session.data.update_images([session.navigator.current.id], calibration=ruler, mirrored=True)
    assert (session.navigator.image.calibration, session.navigator.image.mirrored) == (ruler, True)
    assert session.navigator.images[1].load().calibration.spacing == (0.5, 0.5)
    session.editor.undo()
    assert (session.navigator.image.calibration.spacing, session.navigator.image.mirrored) == (
        (0.5, 0.5),
        False,
    )


def test_session_reports_and_skips_unreadable_image(open_session, image_directory):
    (image_directory / "000.png").write_bytes(b"not an image")
    session = open_session(image_directory)
    session.data.set_scheme(synthetic.SCHEME)
    with pytest.raises(FileError, match=r"000\.png"):
        place_landmark(session, 0, (1, 1))
    session.navigator.show_image(session.navigator.get_next_unfinished_id())
    assert session.navigator.image is not None


def test_settings_are_per_method_and_follow_renamed_landmarks(session):
    changed = session.models.get_settings("mr-clm").replace(
        patch_sizes={"rim_1": 2}, landmarks=["rim_1"], patch_size=3, seed=3
    )
    session.models.set_settings("mr-clm", changed)
    session.data.set_scheme(
        scheme_edits.rename_landmark(session.scheme, "rim_1", "a"), {"rim_1": "a"}
    )
    assert session.models.get_settings("mr-clm") == changed.replace(
        patch_sizes={"a": 2}, landmarks=["a"]
    )
    assert session.models.get_settings("clm").model_dump(exclude_defaults=True) == {}
    session.project.set_preference("settings:clm", {"unknown_setting": 1})
    with pytest.raises(ClmError, match="unknown_setting"):
        session.models.get_settings("clm")
