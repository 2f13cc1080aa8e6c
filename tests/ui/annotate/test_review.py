"""Review reasons and suggested images in the dock. Only the last two tests open a window."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from napari_clm.analysis.selection import select_sources
from napari_clm.core.landmarks import LandmarkState, Origin
from napari_clm.core.review import ReviewKind, ReviewReason, format_reasons
from napari_clm.core.scheme import Measurement
from napari_clm.project.jobs import JobRunner
from napari_clm.project.records import Proposal
from napari_clm.project.session import Session
from napari_clm.project.session.suggestions import ImageSuggester
from napari_clm.project.store import Project
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.annotate.prompt import get_prompt_state
from napari_clm.ui.messages import Messages
from napari_clm.ui.results.study import StudyPage
from napari_clm.ui.tabs import Tab
from tests import synthetic
from tests.session_helpers import import_ground_truth, make_ground_truth

MIRRORED = ReviewReason(ReviewKind.MIRRORED)
OUTSIDE = ReviewReason(ReviewKind.OUTSIDE_IMAGE, (2, 4))


@pytest.fixture
def editor(image_directory):
    with Project.open(image_directory) as project:
        session = Session(project, JobRunner())
        session.data.set_scheme(synthetic.SCHEME)
        yield Editor(session, Messages())
        session.jobs.cancel()
        session.jobs.wait_until_idle()


def import_prediction(session, reasons):
    """Give the current image unaccepted, predicted points that are flagged for `reasons`."""
    image_id = session.navigator.current.id
    landmarks = replace(make_ground_truth(0), origins=np.full(11, Origin.PREDICTED))
    session.data.import_labels({image_id: landmarks}, synthetic.SCHEME, accepted=False)
    text = format_reasons(reasons, session.project.stored_scheme.ids)
    session.data.update_images([image_id], needs_review=True, review_reason=text)


def lock_proposal(session, reasons):
    """Give the current image a proposal whose sigma increases with the landmark index."""
    proposal = Proposal(make_ground_truth(0).points, np.arange(1.0, 12.0), reasons)
    session.proposals.lock_proposals({session.navigator.current.id: proposal})


@pytest.mark.parametrize(
    ("add_points", "expected_indices"),
    [(lock_proposal, [4, 2, 10]), (import_prediction, [2, 4, 2])],
)
def test_focus_next_uncertain_visits_flagged_points_first(editor, add_points, expected_indices):
    add_points(editor.session, (OUTSIDE,))
    editor.session.editor.select_landmark(None)
    assert get_prompt_state(editor, editing_scheme=False).prompt == "Check 2 points: press D"
    for expected_index in expected_indices:
        editor.focus_next_uncertain()
        assert editor.selected_index == expected_index


@pytest.mark.parametrize("add_points", [lock_proposal, import_prediction])
def test_get_review_reasons_omits_corrected_points_and_accepted_images(editor, add_points):
    session = editor.session
    add_points(session, (MIRRORED, OUTSIDE))
    expected_reasons = {session.navigator.current.id: (MIRRORED, OUTSIDE)}
    assert session.proposals.get_review_reasons() == expected_reasons
    editor.move_landmark(2, np.array([20.0, 30.0]))
    assert editor.get_review_reasons() == (MIRRORED, replace(OUTSIDE, landmark_indices=(4,)))
    session.editor.accept_labels()
    assert (editor.get_review_reasons(), session.proposals.get_review_reasons()) == ((), {})


@pytest.mark.parametrize("add_points", [lock_proposal, import_prediction])
def test_mark_outside_absent_changes_only_the_flagged_points(editor, add_points):
    add_points(editor.session, (OUTSIDE,))
    editor.mark_outside_absent()
    assert np.flatnonzero(editor.landmarks.states == LandmarkState.ABSENT).tolist() == [2, 4]
    assert editor.get_review_reasons() == ()
    editor.undo()
    assert editor.get_review_reasons() == (OUTSIDE,)


def test_toggle_mirrored_clears_imported_predictions_in_one_undo_command(editor):
    session = editor.session
    import_prediction(session, (MIRRORED,))
    editor.move_landmark(2, np.array([20.0, 30.0]))
    previous_labels = session.editor.labels
    editor.toggle_mirrored()
    assert session.navigator.current.mirrored
    assert_array_equal(editor.points[editor.landmarks.has_position], [(20, 30)])
    assert session.proposals.get_review_reasons() == {}
    editor.undo()
    assert not session.navigator.current.mirrored
    assert (session.editor.labels, editor.get_review_reasons()) == (previous_labels, (MIRRORED,))


def test_suggester_orders_navigation_and_starts_the_next_batch(editor):
    session, results = editor.session, []
    images = session.navigator.images
    suggester = ImageSuggester(session, results.append, batch_size=2)
    suggester.start_batch()
    session.jobs.wait_until_idle()
    first_ids = list(suggester.ranks)
    assert first_ids == [image.id for image in select_sources(images, 2)]
    session.navigator.set_order(sorted(session.navigator.statuses, key=suggester.get_sort_key))
    expected_id = next(key for key in first_ids if key != session.navigator.current.id)
    assert session.navigator.get_next_unfinished_id() == expected_id

    seeds = [seed for seed, image in enumerate(images) if image.id in first_ids]
    import_ground_truth(session, seeds)
    expected = select_sources(images, 2, labeled_sources=[images[seed] for seed in seeds])
    assert list(suggester.ranks) == [image.id for image in expected]
    assert results == [[], []]


def test_review_banner_marks_a_mirrored_image(dock, workbench, image_directory):
    pixels, points = synthetic.make_synthetic_image(7)
    Image.fromarray(pixels[:, ::-1]).save(image_directory / "007.png")
    workbench.open_project(image_directory)
    workbench.jobs.wait_until_idle()
    session = workbench.session
    import_ground_truth(session, range(7))
    tab = dock.open_tab(Tab.ANNOTATE)
    session.navigator.show_image(session.navigator.images[7].id)
    tab.show_page(tab.images)
    workbench.jobs.wait_until_idle()
    banner = tab.review_banner
    assert banner.label.text().startswith("Fits better mirrored")
    assert tab.images.table.get_cells()[7][2] == "Fits better mirrored"
    banner.mirror_button.click()
    workbench.jobs.wait_until_idle()
    assert not banner.mirror_button.isVisible()
    assert_allclose(tab.editor.points, points * (1, -1) + (0, pixels.shape[1] - 1), atol=4)
    assert tab.images.table.get_cells()[7][2] != "Fits better mirrored"
    tab.undo_button.click()
    workbench.jobs.wait_until_idle()
    assert banner.mirror_button.isVisible()

    measurement = Measurement(name="height", kind="distance", of=("rim_1", "rim_5"))
    session.data.set_scheme(session.scheme.replace(measurements=[measurement]))
    workbench.jobs.wait_until_idle()
    workbench.active_tab.show_tab(Tab.RESULTS)
    workbench.jobs.wait_until_idle()
    table = dock.open_tab(Tab.RESULTS).findChild(StudyPage).table
    assert "Fits better mirrored" in table.get_column("Review")[7]


def test_image_list_sorts_by_usefulness_unless_cancelled(dock, workbench, image_directory):
    workbench.open_project(image_directory)
    workbench.jobs.wait_until_idle()
    page = dock.open_tab(Tab.ANNOTATE).images
    page.sorting.setCurrentText("Most useful first")
    workbench.jobs.cancel()
    workbench.jobs.wait_until_idle()
    assert page.sorting.currentText() == "By name"
    page.sorting.setCurrentText("Most useful first")
    workbench.jobs.wait_until_idle()
    selected = select_sources(workbench.session.navigator.images, 8)
    names = [f"{rank}. {image.title}" for rank, image in enumerate(selected, 1)]
    expected_names = sorted(names, key=lambda name: not name.endswith("000.png"))
    assert [cells[1] for cells in page.table.get_cells()] == expected_names
