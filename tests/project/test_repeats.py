import numpy as np
import pytest

import napari_clm
from napari_clm.analysis.reliability import compute_icc
from napari_clm.api.opening import open_project
from napari_clm.core.errors import ClmError
from napari_clm.core.landmarks import Landmarks, Origin
from napari_clm.core.scheme import Measurement
from napari_clm.core.visit import Visit
from napari_clm.methods.model import Model
from napari_clm.project.jobs import JobRunner
from tests import session_helpers, synthetic
from tests.api.test_report import write_page

SPAN = Measurement(name="span", kind="distance", of=("rim_1", "rim_5"))
SCHEME = synthetic.SCHEME.replace(measurements=[SPAN])


@pytest.fixture
def study(session):
    """Eight accepted images by Ann, two for each subject."""
    session.raters.select_rater("Ann")
    session.data.set_scheme(SCHEME)
    images = session.navigator.images
    session.data.set_visits({image.id: Visit(f"s{i // 2}") for i, image in enumerate(images)})
    session_helpers.import_ground_truth(session, range(8))
    return session


def get_true_points(image):
    return session_helpers.make_ground_truth(int(image.name[:3])).points


def annotate_images(session, images, scale=1.0):
    for image in images:
        session.navigator.show_image(image.id)
        session.editor.set_landmarks(Landmarks.at(get_true_points(image) * scale))
        session.editor.accept_labels()
    session.jobs.wait_until_idle()


def test_repeat_hides_points_and_changes_neither_labels_nor_models(study):
    study.data.update_images(study.navigator.images_by_id, note="rim_1 is at the notch")
    dataset, models = study.data.get_dataset(), study.models.list_models()
    study.repeats.start_repeat("ann", 4)
    study.jobs.wait_until_idle()
    sample = study.navigator.images
    assert sorted(image.group for image in sample) == ["s0", "s1", "s2", "s3"]
    assert np.isnan(study.editor.points).all()
    assert not study.navigator.current.note
    annotate_images(study, sample[:2], 1.02)
    for edit in (
        lambda: study.data.set_scheme(synthetic.SCHEME),
        lambda: study.data.update_images([sample[0].id], excluded=True),
        lambda: session_helpers.import_ground_truth(study, [3]),
        lambda: study.raters.select_rater("Ann"),
    ):
        with pytest.raises(ClmError, match="blind repeat"):
            edit()
    study.navigator.show_image(sample[3].id)
    study.repeats.leave_repeat()
    study.jobs.wait_until_idle()
    assert study.navigator.current.id not in [image.id for image in sample[2:]]
    assert (study.rater, study.raters.list_names()) == ("Ann", ["Ann"])
    assert (study.data.get_dataset(), study.models.list_models()) == (dataset, models)
    assert not study.failures


def test_repeat_resumes_after_reopening_and_shares_its_sample(study):
    study.repeats.start_repeat("Ann", 3)
    sample = study.navigator.images
    annotate_images(study, sample[:1])
    study.close()
    session, _ = open_project(study.data.path).start_session(jobs := JobRunner())
    assert (session.navigator.images, session.navigator.current) == (sample, sample[1])
    session.repeats.leave_repeat()
    session.raters.rename_rater("Anna")
    session.repeats.start_repeat("Bob", 4)
    first, second = session.repeats.list_repeats()
    assert (first.rater, session.repeats.count_progress(first)) == ("Anna", (1, 3))
    assert set(first.image_ids) < set(second.image_ids)
    jobs.cancel()
    jobs.wait_until_idle()
    session.close()


def test_measure_method_error_matches_references_and_holds_out_subjects(study, monkeypatch):
    for rater, scale in (("Ann", 1.02), ("Bob", 0.97)):
        study.repeats.start_repeat(rater, 3)
        annotate_images(study, sample := study.navigator.images, scale)
    rows = napari_clm.measure_method_error(study.data.path, model=False).make_table().to_records()
    assert [(row["Comparison"], row["Readings"]) for row in rows[::2]] == [
        ("Within a rater", "Ann – Ann (blind repeat)"),
        ("Between raters", "Ann – Bob (blind repeat)"),
        ("Between raters", "Ann (blind repeat) – Bob (blind repeat)"),
    ]
    spans = np.array([np.linalg.norm(p[0] - p[4]) for p in map(get_true_points, sample)])
    differences = -0.02 * spans
    expected = {
        "Dahlberg": np.sqrt((differences**2).sum() / 6),
        "ICC(2,1)": compute_icc(np.outer(spans, (1, 1.02))).value,
        "Bias": differences.mean(),
        "Limit to": differences.mean() + 1.96 * differences.std(ddof=1),
    }
    assert {key: rows[1][key] for key in expected} == pytest.approx(expected, abs=1e-4)

    training_groups, train = [], Model.train.__func__

    def record_training(cls, data, *arguments):
        training_groups.append({example.group for example in data.examples})
        return train(cls, data, *arguments)

    monkeypatch.setattr(Model, "train", classmethod(record_training))
    page = write_page(study.data.path.parent)
    held_out = [{"s0", "s1", "s2", "s3"} - groups for groups in training_groups]
    assert sorted(held_out, key=min) == [{name} for name in sorted(image.group for image in sample)]
    assert "Model: model (held out) – Ann (blind repeat)" in page.texts
    assert page.rows["method-error"][2][:3] == ["span (px)", "3", f"{expected['Dahlberg']:.2f}"]
    assert page.rows["provenance"][1][1] == "88"


def test_measure_method_error_counts_accepted_model_points_as_first_reading(session):
    session.data.set_scheme(SCHEME)
    images = session.navigator.images[:3]
    labels = {i.id: Landmarks.at(get_true_points(i), origin=Origin.ACCEPTED) for i in images}
    session.data.import_labels(labels, SCHEME)
    session.repeats.start_repeat(session.rater, 3)
    annotate_images(session, images[:2])
    result = napari_clm.measure_method_error(session.data.path, model=False)
    [comparison] = result.comparisons
    assert comparison.make_table().rows[1][:4] == ("span (px)", 2, 0, None)
    assert "22 were the model's" in comparison.note
    assert "2 of its 3 images" in result.notes[0]
    images[0].path.unlink()
    result = napari_clm.measure_method_error(session.data.path, model=False)
    assert result.comparisons[0].image_count == 1
