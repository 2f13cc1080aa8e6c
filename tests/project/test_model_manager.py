"""Training on request, without Qt."""

import pytest

from napari_clm.methods.registry import DEFAULT_METHOD, get_method
from tests.session_helpers import import_ground_truth

METHOD = get_method(DEFAULT_METHOD)


@pytest.fixture
def models(session):
    import_ground_truth(session, range(3))
    return session.models


def test_train_model_stores_selects_and_scores(session, models):
    results = []
    models.train_model(METHOD, on_success=lambda *result: results.append(result))
    session.jobs.wait_until_idle()
    [(stored, model)] = results
    assert models.current is model
    selected = models.get_selected_model()
    assert (selected.id, selected.name, selected.image_count) == (
        stored.id,
        "Multi-resolution CLM 1",
        3,
    )
    assert 0 < selected.error < 10
    assert not session.failures


def test_train_model_failure_keeps_current_model(session, models, monkeypatch):
    def raise_error(*args):
        raise MemoryError("out of memory")

    previous_model = models.current
    monkeypatch.setattr(METHOD, "train", raise_error)
    models.train_model(METHOD)
    session.jobs.wait_until_idle()
    [message] = session.failures
    assert "out of memory. The current model is unchanged." in message
    assert models.current is previous_model
    assert len(models.list_models()) == 1


def test_add_model_replaced_by_later_request_stores_nothing(session, models):
    outcomes = []
    for name in ("first", "second"):
        models.add_model(
            models.current,
            on_success=lambda *_, name=name: outcomes.append((name, "stored")),
            on_cancelled=lambda name=name: outcomes.append((name, "cancelled")),
        )
    session.jobs.wait_until_idle()
    assert sorted(outcomes) == [("first", "cancelled"), ("second", "stored")]
    named_ids = [stored.id for stored in models.list_models() if not stored.is_automatic]
    assert named_ids == [models.get_current_id()]
