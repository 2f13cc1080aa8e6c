"""Evaluation protocols, tested with a method whose errors can be computed by hand."""

import json
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest

from napari_clm.analysis.charts import charts
from napari_clm.analysis.evaluation import (
    TrainingConfig,
    assign_groups,
    cross_validate,
    evaluate_model,
    train_and_test,
)
from napari_clm.analysis.figures import draw, save_chart
from napari_clm.analysis.summary import as_json, build_tables, format_notes
from napari_clm.core.errors import CancelledError, ClmError, FileError
from napari_clm.core.example import Dataset, Example, LoadedImage
from napari_clm.core.image import Calibration, CalibrationSource, Image
from napari_clm.core.landmarks import Landmarks, Origin
from napari_clm.core.scheme import Outline, Scheme
from napari_clm.methods.fit import Fit
from napari_clm.methods.model import Model
from tests.dataset_files import read_table

SCHEME = Scheme(
    landmarks=("a", "b", "c"),
    outlines=[Outline(name="ab", landmarks=("a", "b"))],
    reference=("a", "b"),
)
TRIANGLE = np.array([[10.0, 10], [10, 60], [40, 10]])


class MeanShapeModel(Model):
    """Returns the initial points if there are any, otherwise the mean training points."""

    method: ClassVar[str] = "average"
    mean_points: list[list[float]]

    @classmethod
    def from_training_set(cls, images, settings, progress=None):
        return cls(
            scheme=images.scheme,
            settings=settings,
            shape=images.shape,
            training_images=[sample.digest for sample in images.samples],
            mean_points=np.nanmean([sample.points for sample in images.samples], axis=0).tolist(),
        )

    def iter_fit_steps(self, search_input):
        points = (
            np.array(self.mean_points)
            if search_input.initial_points is None
            else search_input.initial_points
        )
        yield Fit(points + np.array([0, 100]), 0, "AVG", is_start=True)
        yield Fit(points, 1, "iteration 1", covariance=np.eye(points.size))

    @classmethod
    def compute_patch_layout(cls, shape, scheme, settings, points):
        return []


CONFIGS = [TrainingConfig(MeanShapeModel)]


def make_example(seed, shift=(0, 0), name=None, frame=None, group=None, **image_options):
    pixels = np.random.default_rng(seed).integers(0, 255, (64, 80), dtype=np.uint8)
    source = LoadedImage(name or f"{seed}.png", Image(pixels, **image_options), frame)
    return Example(source, Landmarks.at(TRIANGLE + shift), group)


def make_dataset(*examples):
    return Dataset(SCHEME, examples)


def test_cross_validate_holds_out_each_image():
    shifts = [0, 3, 9, 12]
    dataset = make_dataset(*(make_example(seed, (0, shift)) for seed, shift in enumerate(shifts)))
    (result,) = cross_validate(dataset, CONFIGS, folds=4)
    assert [trial.example for trial in result.trials] == list(dataset.examples)
    assert result.image_errors() == pytest.approx([8, 4, 4, 8])
    assert result.image_errors("m_e") == pytest.approx([16, 8, 8, 16])
    assert result.image_errors(start="AVG") == pytest.approx([108, 104, 96, 92])
    overall = result.overall()
    assert (overall.mean, overall.sd, overall.worst, overall.count) == pytest.approx((6, 2, 8, 12))
    assert overall.within == {2: 0, 3: 0, 5: 0.5, 10: 1}


def test_build_tables_includes_cascade_stages():
    dataset = make_dataset(
        *(make_example(seed, (0, shift)) for seed, shift in enumerate([0, 3, 9, 12]))
    )
    (baseline,) = cross_validate(dataset, CONFIGS, folds=4)
    staged = (
        replace(trial, stage=stage)
        for trial, stage in zip(baseline.trials, [2, 0, 0, 0], strict=True)
    )
    cascade = replace(baseline, name="staged", trials=tuple(staged))
    [table] = [table for table in build_tables([baseline, cascade]) if "stage" in table.title]
    assert table.title.startswith("staged")
    assert table.rows[1:] == [
        ["1", "3", "5.33", "4.00"],
        ["2", "0", "–", "–"],
        ["3", "1", "8.00", "8.00"],
    ]


def test_charts_use_one_color_per_method():
    dataset = make_dataset(*(make_example(seed, (0, seed)) for seed in range(4)))
    evaluations = cross_validate(
        dataset, [TrainingConfig(MeanShapeModel, label=name) for name in "ab"], folds=2
    )
    color_indices = {
        (series.label, chart.get_color_index(index))
        for chart in charts(evaluations)
        for index, series in enumerate(chart.series)
    }
    assert color_indices == {("a", 0), ("b", 1), ("AVG (mean shape in the box)", 2)}


def test_draw_fits_long_legend_within_figure():
    dataset = make_dataset(*(make_example(seed, (0, seed)) for seed in range(4)))
    configs = [
        TrainingConfig(MeanShapeModel, label=f"Constrained local model, trial {k}")
        for k in range(3)
    ]
    figure = draw(charts(cross_validate(dataset, configs, folds=2))[0])
    (legend,) = figure.legends
    assert legend.get_window_extent().width <= figure.bbox.width


GROUPED_EXAMPLE_FACTORIES = {
    "group": lambda k, subject: make_example(k, (0, 6 * subject), group=str(subject)),
    "copy": lambda k, subject: make_example(subject, (0, 6 * subject), name=f"{k}.png"),
    "file": lambda k, subject: make_example(k, (0, 6 * subject), name=f"{subject}.tif", frame=k),
    "pattern": lambda k, subject: make_example(
        k, (0, 6 * subject), name=f"visit{k}_p{subject}.png"
    ),
}


@pytest.mark.parametrize("grouping", GROUPED_EXAMPLE_FACTORIES)
def test_cross_validate_keeps_groups_together(grouping):
    dataset = make_dataset(*(GROUPED_EXAMPLE_FACTORIES[grouping](k, k % 2) for k in range(6)))
    dataset = assign_groups(dataset, r"_p(\d)") if grouping == "pattern" else dataset
    (result,) = cross_validate(dataset, CONFIGS)
    assert result.image_errors() == pytest.approx([6] * 6)
    assert "2 groups" in result.protocol


def test_cross_validate_merges_groups_that_share_an_image():
    copies = [make_example(0, group="p"), make_example(0, group="q"), make_example(1, group="q")]
    (result,) = cross_validate(make_dataset(*copies, make_example(2, (0, 6), group="r")), CONFIGS)
    assert result.image_errors() == pytest.approx([6] * 4)


def test_cross_validate_splits_frames_of_single_file_with_note():
    dataset = make_dataset(*(make_example(k, name="clip.tif", frame=k) for k in range(3)))
    assert "frames of one file" in cross_validate(dataset, CONFIGS)[0].protocol


def accept_model_points(labeled, landmark_indices):
    """Mark these landmarks as model points that were accepted unchanged."""
    origins = np.isin(np.arange(len(SCHEME)), landmark_indices) * Origin.ACCEPTED
    return replace(labeled, landmarks=replace(labeled.landmarks, origins=origins))


def test_train_and_test_excludes_trained_images_and_subjects():
    training = make_dataset(
        make_example(0, group="p"), make_example(4), make_example(5, name="a.tif", frame=0)
    )
    test = make_dataset(
        make_example(4, name="copy.png"),
        make_example(1, group="p"),
        make_example(6, name="a.tif", frame=1),
        make_example(2, (0, 5), group="q"),
    )
    (result,) = train_and_test(training, test, CONFIGS)
    assert ([trial.name for trial in result.trials], result.overall().mean) == (["2.png"], 5)
    assert "1 test image used in training" in result.protocol
    assert "2 test images of subjects" in result.protocol
    with pytest.raises(ClmError, match="No held-out image"):
        train_and_test(training, training, CONFIGS)


def test_train_and_test_uses_other_frames_of_the_only_file():
    frames = [make_example(k, (0, k), name="clip.tif", frame=k) for k in range(3)]
    (result,) = train_and_test(make_dataset(frames[0]), make_dataset(*frames), CONFIGS)
    assert result.image_errors() == pytest.approx([1, 2])
    assert "frames of one file" in result.protocol


def test_cross_validate_holds_out_a_reencoded_copy_with_its_original():
    original = make_example(0)
    darker = LoadedImage("darker.png", Image(original.source.image.pixels // 2))
    examples = make_dataset(original, replace(original, source=darker), make_example(1, (0, 6)))
    (result,) = cross_validate(examples, CONFIGS)
    assert result.image_errors() == pytest.approx([6] * 3)


def test_cross_validate_scores_only_points_that_a_person_placed():
    examples = make_dataset(
        make_example(0),
        make_example(3, (0, 2)),
        accept_model_points(make_example(1, (0, 3)), [0, 1]),
        accept_model_points(make_example(2, (0, 13)), [0, 1, 2]),
    )
    (result,) = cross_validate(examples, CONFIGS, displacements=[10])
    # The two hand-labelled images are searched by a model of each other, without the proposals.
    expected = [[2, 2, 2], [2, 2, 2], [np.nan, np.nan, 2], [np.nan] * 3]
    np.testing.assert_allclose(result.errors(), expected)
    assert np.array_equal(np.isnan(result.expected_errors()), np.isnan(expected))
    assert {trial.name for trial in result.worst(4)} == {"0.png", "1.png", "3.png"}
    assert np.isfinite(result.displaced_errors()).sum() == 3 * 8
    (document,) = as_json([result])["methods"]
    assert document["overall"]["mean"] == pytest.approx(2)
    assert (document["scored_points"], document["model_points"]) == (7, 5)
    assert "Scored 7 points that a person placed; left out 5" in format_notes([result])[1]
    assert "hard sample" in format_notes([result])[1]


def test_cross_validate_does_not_score_the_image_that_the_proposals_derive_from():
    proposals = [accept_model_points(make_example(seed), [0, 1, 2]) for seed in (1, 2)]
    with pytest.raises(ClmError, match="Label another by hand"):
        cross_validate(make_dataset(make_example(0), *proposals), CONFIGS)
    corrected = accept_model_points(make_example(3, np.array([[0, 0], [0, 0], [0, 4]])), [0, 1])
    (result,) = cross_validate(
        make_dataset(make_example(0), *proposals, corrected), CONFIGS, displacements=[10]
    )
    assert (result.overall().mean, result.scored_point_count) == (4, 1)
    assert np.isfinite(result.displaced_errors()).sum() == 8
    assert "Left out 1 hand-labelled image" in result.protocol


def test_evaluate_model_excludes_model_points_from_displacement_errors():
    model = MeanShapeModel.train(make_dataset(make_example(0)))
    # Moving c changes the residuals of the three points differently.
    labeled = make_example(1, np.array([[0, 0], [0, 0], [9, 0]]))
    accepted = evaluate_model(
        model, make_dataset(accept_model_points(labeled, [2])), displacements=[10]
    )
    excluded = evaluate_model(
        model, make_dataset(labeled), displacements=[10], excluded_landmarks=["c"]
    )
    complete = evaluate_model(model, make_dataset(labeled), displacements=[10])
    assert accepted.displaced_errors() == pytest.approx(excluded.displaced_errors())
    assert accepted.displaced_errors() != pytest.approx(complete.displaced_errors())


def test_evaluation_refuses_data_without_ground_truth():
    accepted = make_dataset(
        *(accept_model_points(make_example(seed), [0, 1, 2]) for seed in range(2))
    )
    training = make_dataset(make_example(5))
    for run_experiment in (
        lambda: cross_validate(accepted, CONFIGS),
        lambda: train_and_test(training, accepted, CONFIGS),
        lambda: evaluate_model(MeanShapeModel.train(training), accepted),
    ):
        with pytest.raises(ClmError, match="a model placed all 6 points"):
            run_experiment()


def test_evaluation_converts_units_with_anisotropic_pixels():
    calibration = Calibration((0.5, 0.25), CalibrationSource.PATIENT)
    train, test = (
        make_dataset(make_example(k, (6 * k, 16 * k), calibration=calibration)) for k in (0, 1)
    )
    (result,) = train_and_test(train, test, CONFIGS)
    assert result.unit == "mm"
    assert result.overall().mean == pytest.approx(5)
    assert result.overall("px").mean == pytest.approx(np.hypot(6, 16))
    assert result.overall("m_e").mean == pytest.approx(100 * 5 / 12.5)


def test_train_and_test_matches_landmarks_by_name():
    shifts = np.array([[0, 1], [0, 2], [0, 6]])
    reversed_example = replace(make_example(1), landmarks=Landmarks.at((TRIANGLE + shifts)[::-1]))
    test = Dataset(Scheme(landmarks=("c", "b", "a")), (reversed_example,))
    (result,) = train_and_test(
        make_dataset(make_example(0)), test, CONFIGS, excluded_landmarks=["b"]
    )
    assert {name: accuracy.mean for name, accuracy in result.by_landmark().items()} == {
        "a": 1,
        "c": 6,
    }
    assert (result.overall().mean, result.by_outline()["ab"].mean) == (3.5, 1)


def test_cross_validate_reports_untrained_landmarks_as_unscored():
    missing_shift = np.array([[0, 0], [0, 0], [np.nan, np.nan]])
    results = cross_validate(
        make_dataset(
            make_example(0, missing_shift), make_example(1, missing_shift), make_example(2)
        ),
        CONFIGS,
    )
    assert results[0].unpredicted_count == 1
    assert "never saw" in format_notes(results)[-1]
    document = json.loads(json.dumps(as_json(results), allow_nan=False))
    assert document["methods"][0]["landmarks"]["c"]["mean"] is None


@pytest.mark.parametrize(
    "image_options", [{}, {"mirrored": True}, {"calibration": Calibration((2, 1))}]
)
def test_displaced_errors_equal_displacement_for_identity_search(image_options):
    model = MeanShapeModel.train(make_dataset(make_example(0, **image_options)))
    result = evaluate_model(
        model, make_dataset(make_example(1, (3, 4), **image_options)), displacements=(10, 20)
    )
    assert result.displaced_errors() == pytest.approx(np.repeat([[10], [20]], 8, axis=1))
    assert result.convergence().tolist() == [1, 0]


def test_convergence_uses_lower_threshold_without_reference_pair():
    unpaired = Dataset(SCHEME.replace(reference=None), (make_example(1, (3, 4)),))
    result = evaluate_model(
        MeanShapeModel.train(make_dataset(make_example(0))), unpaired, displacements=(3, 10)
    )
    assert result.convergence().tolist() == [1, 0]


def test_cross_validate_progress_is_monotonic_and_cancellable():
    dataset, fractions = make_dataset(*map(make_example, range(4))), []
    cross_validate(
        dataset, CONFIGS * 2, progress=lambda fraction, message: fractions.append(fraction)
    )
    assert np.diff(fractions).min() > -1e-9
    assert fractions[-1] == pytest.approx(1)

    def cancel_task(fraction, message):
        if fraction > 0.5:
            raise CancelledError

    with pytest.raises(CancelledError):
        cross_validate(dataset, CONFIGS, progress=cancel_task)


def test_save_chart_writes_csv_and_images(tmp_path):
    test = make_dataset(*(make_example(k, (0, k)) for k in (4, 1, 2, 3)))
    chart = charts(train_and_test(make_dataset(make_example(0)), test, CONFIGS))[0]
    save_chart(chart, tmp_path / "c.csv")
    curve = [tuple(map(float, list(row.values())[1:])) for row in read_table(tmp_path / "c.csv")]
    assert curve == [(1, 0), (1, 25), (2, 50), (3, 75), (4, 100)]
    for suffix, signature in ((".PNG", b"\x89PNG"), (".svg", b"Cumulative error")):
        save_chart(chart, tmp_path / f"c{suffix}")
        assert signature in (tmp_path / f"c{suffix}").read_bytes()
    with pytest.raises(FileError, match="svg"):
        save_chart(chart, tmp_path / "c.doc")
