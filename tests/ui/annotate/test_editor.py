"""The Annotate tab's editing logic, without a window. An import contract keeps it free of Qt."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from napari_clm.core.errors import ClmError
from napari_clm.core.landmarks import LandmarkState
from napari_clm.project.jobs import JobRunner
from napari_clm.project.session import Session
from napari_clm.project.store import Project
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.annotate.prompt import get_prompt_state
from napari_clm.ui.messages import Messages
from tests import synthetic


@pytest.fixture
def editor(image_directory):
    with Project.open(image_directory) as project:
        session = Session(project, JobRunner())
        session.data.set_scheme(synthetic.SCHEME)
        session.editor.select_landmark(0)
        yield Editor(session, Messages())
        session.jobs.cancel()
        session.jobs.wait_until_idle()


def test_editor_places_marks_and_advances(editor):
    editor.place_landmark(np.array([20.0, 30.0]))
    editor.toggle_absent()
    editor.toggle_estimated()
    editor.place_landmark(np.array([40.0, 50.0]))
    expected_states = [LandmarkState.PLACED, LandmarkState.ABSENT, LandmarkState.ESTIMATED]
    assert editor.session.editor.labels.landmarks.states[:3].tolist() == expected_states
    assert_array_equal(editor.points[[0, 2]], [(20, 30), (40, 50)])
    assert get_prompt_state(editor, editing_scheme=False).prompt == "Click rim_4  (4 of 11)"


def test_editor_undoes_consecutive_shifts_together(editor):
    texts = []
    editor.messages.posted.connect(lambda text, is_warning: texts.append(text))
    editor.place_landmark(np.array([20.0, 30.0]))
    editor.shift_landmark(0, -1)
    editor.shift_landmark(2.5, 0)
    assert_array_equal(editor.points[0], (22.5, 29))
    editor.undo()
    assert_array_equal(editor.points[0], (20, 30))
    assert texts[-1].startswith("Undone")


def test_editor_accepts_an_image_only_with_points(editor):
    with pytest.raises(ClmError, match="nothing to accept"):
        editor.accept_image()
    editor.place_landmark(np.array([20.0, 30.0]))
    editor.accept_image()
    assert editor.session.navigator.current.name == "001.png"
    assert np.isnan(editor.points).all()
