import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import napari_clm as clm
from napari_clm.analysis.charts import charts
from napari_clm.analysis.comparison import bootstrap_differences
from napari_clm.analysis.figures import save_chart
from napari_clm.analysis.summary import as_json
from tests.external_method import MeanPosition
from tests.synthetic import make_dataset


@pytest.fixture(scope="module")
def evaluations():
    """Two results on 6 subjects of 2 images, in which every error is 2, and 1 + subject / 10."""
    data = make_dataset(range(13))
    examples = [replace(example, group=f"s{index // 2}") for index, example in enumerate(data[:12])]
    (result,) = clm.evaluate(replace(data, examples=examples), models=MeanPosition.train(data[12:]))

    def set_errors(name, errors):
        trials = [
            replace(trial, points=trial.ground_truth + np.array([error, 0]))
            for trial, error in zip(result.trials, errors, strict=True)
        ]
        return replace(result, name=name, trials=tuple(trials))

    return set_errors("old", [2] * 12), set_errors("<new>", 1 + np.arange(12) // 2 / 10)


def test_bootstrap_differences_agrees_with_scipy_on_unequal_subjects():
    rng = np.random.default_rng(1)
    subjects = np.repeat(np.arange(20), rng.integers(1, 5, 20))
    differences = rng.normal(0.3, 1, 20)[subjects, None] + rng.normal(0, 0.5, (len(subjects), 3))
    differences[subjects < 6, 1] = np.nan
    results = bootstrap_differences(differences, subjects.astype(str))
    for result, values in zip(results, (differences, *differences.T), strict=True):
        samples = [values[subjects == subject] for subject in range(20)]
        totals = np.array([(np.nansum(sample), np.isfinite(sample).sum()) for sample in samples])
        totals = totals[totals[:, 1] > 0]
        count = len(totals)
        z_score = stats.t.ppf(0.975, count - 1) * np.sqrt(count / (count - 1))
        expected = stats.bootstrap(
            tuple(totals.T),
            lambda sums, counts, axis: sums.sum(axis) / counts.sum(axis),
            paired=True,
            method="percentile",
            confidence_level=2 * stats.norm.cdf(z_score) - 1,
            rng=2,
        ).confidence_interval
        assert (result.subject_count, result.point_count) == (count, totals[:, 1].sum())
        assert result.mean == pytest.approx(np.nanmean(values))
        assert (result.low, result.high) == pytest.approx(expected, abs=0.04)


def test_bootstrap_differences_covers_the_true_mean_of_few_subjects():
    samples = np.random.default_rng(0).normal(size=(8, 600))
    _, *results = bootstrap_differences(samples, list("abcdefgh"))
    assert 0.02 < np.mean([result.excludes_zero for result in results]) < 0.08


def test_compare_evaluations_pairs_images_by_identity_and_counts_subjects(evaluations):
    old, new = evaluations
    comparison = clm.compare_evaluations(old, replace(new, trials=new.trials[::-1]))
    assert comparison == clm.compare_evaluations(old, new)
    overall = comparison.overall
    assert (overall.mean, overall.subject_count) == (pytest.approx(-0.75), 6)
    assert -1 <= overall.low < -0.75 < overall.high <= -0.5
    assert comparison.conclusion == "better"
    assert clm.compare_evaluations(new, old).conclusion == "worse"
    assert clm.compare_evaluations(old, old).conclusion == "unclear"


def test_compare_evaluations_gives_no_interval_for_four_subjects(evaluations):
    old, new = evaluations
    comparison = clm.compare_evaluations(old, replace(new, trials=new.trials[:8]))
    assert comparison.overall.mean == pytest.approx(-0.85)
    assert (comparison.overall.format_interval(), comparison.conclusion) == (
        "–",
        "too few subjects",
    )
    with pytest.raises(clm.ClmError, match="no scored point in common"):
        clm.compare_evaluations(
            replace(old, trials=old.trials[:2]), replace(new, trials=new.trials[2:])
        )


def test_comparison_reaches_the_json_the_report_and_the_chart(evaluations, tmp_path):
    expected = clm.compare_evaluations(*evaluations).overall
    (document,) = json.loads(json.dumps(as_json(evaluations), allow_nan=False))["comparisons"]
    assert (document["baseline"], document["overall"]["low"]) == ("old", expected.low)
    assert document["landmarks"]["big_spot"]["high"] == pytest.approx(expected.high)
    clm.write_report(tmp_path / "report.html", evaluations)
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert report.count(expected.format_interval()) == 1 + 11
    assert "<new>" not in report
    save_chart(charts(evaluations)[-1], tmp_path / "chart.csv")
    values = (tmp_path / "chart.csv").read_text().splitlines()[1].split(",")[-3:]
    assert list(map(float, values)) == pytest.approx([-0.75, expected.low, expected.high], abs=1e-4)
