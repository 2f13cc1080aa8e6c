"""A model from outside the project, and its comparison with the study's own."""

import numpy as np
import pytest
from scipy.stats import ttest_rel

from napari_clm.api.model_import import import_model
from napari_clm.core.errors import ClmError
from napari_clm.core.example import Dataset, Example
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.scheme import Scheme
from napari_clm.methods.registry import DEFAULT_METHOD, get_method
from napari_clm.project.jobs import JobRunner
from napari_clm.project.session import Session
from napari_clm.project.session.model_comparison import compare_errors
from napari_clm.project.store import Project
from tests import session_helpers, synthetic


def train_model(offset):
    """Train on other images, with every label moved by `offset` pixels."""
    examples = synthetic.make_dataset(range(20, 26)).examples
    examples = (Example(e.source, Landmarks.at(e.landmarks.points + offset)) for e in examples)
    return get_method(DEFAULT_METHOD).train(Dataset(synthetic.SCHEME, tuple(examples)))


@pytest.fixture
def session(tmp_path):
    session = Session(Project.open(session_helpers.write_unlabeled_images(tmp_path)), JobRunner())
    yield session
    session.jobs.wait_until_idle()
    session.close()


def test_import_model_proposes_until_the_own_model_is_better(session):
    import_model(session, train_model(offset=4), "last year")
    session.jobs.wait_until_idle()
    assert session.scheme == synthetic.SCHEME
    expected = session_helpers.make_ground_truth(0).points + 4
    assert synthetic.compute_mean_error(session.proposals.current.points, expected) < 2
    session_helpers.import_ground_truth(session, range(2))
    assert session.models.get_named_model().name == "last year"
    assert len(session.models.current.training_images) == 6
    session_helpers.import_ground_truth(session, range(2, 4))
    assert session.models.imported.get_comparison().is_own_better
    assert len(session.models.current.training_images) == 4


def test_import_model_maps_landmarks_and_yields_to_the_users_choice(session):
    model = train_model(offset=4)
    session.data.set_scheme(Scheme(landmarks=("rim_2", "first", "other")))
    with pytest.raises(ClmError, match="2 landmarks"):
        import_model(session, model, "m", ["first"] * 2 + [None] * 9)
    summary = import_model(session, model, "m", ["first", None, "rim_2", "new", *[None] * 7])
    session.jobs.wait_until_idle()
    assert "lacks other" in summary
    expected = model.locate(session.navigator.image).points[[2, 0, 0, 3]]
    expected[2] = np.nan
    np.testing.assert_allclose(session.proposals.current.points, expected)
    session_helpers.import_ground_truth(session, [1])
    [automatic] = [stored for stored in session.models.list_models() if stored.is_automatic]
    session.models.select_model(automatic.id)
    assert session.models.get_current_id() == automatic.id


@pytest.mark.parametrize("factor", [0.5, 0.9, 1.2])
def test_compare_errors_agrees_with_a_paired_test(factor):
    own, imported = np.random.default_rng(0).lognormal(0, 0.4, (2, 8, 5))
    own *= factor
    test = ttest_rel(np.log(own.mean(axis=1)), np.log(imported.mean(axis=1)), alternative="less")
    result = compare_errors(own, imported, np.zeros(own.shape, bool))
    assert result.is_own_better == (test.pvalue < 0.05)


@pytest.mark.parametrize(("own_std", "expected"), [(0.4, True), (1.0, False), (1.3, False)])
def test_compare_errors_is_not_misled_by_accepted_proposals(own_std, expected):
    """A simulated rater corrects errors over 1.5, and accepts the other proposals as labels."""
    own, imported = np.random.default_rng(0).normal(size=(2, 20, 15, 2))
    is_accepted = np.linalg.norm(imported, axis=-1) < 1.5
    labels = imported * is_accepted[..., None]
    errors = (np.linalg.norm(points - labels, axis=-1) for points in (own * own_std, imported))
    assert compare_errors(*errors, is_accepted).is_own_better == expected
