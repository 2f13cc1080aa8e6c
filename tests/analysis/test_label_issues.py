from dataclasses import replace

import numpy as np
import pytest
from skimage.transform import rescale

from napari_clm.analysis.evaluation import cross_validate
from napari_clm.analysis.label_issues import IssueType, find_label_issues
from napari_clm.analysis.label_permutations import find_label_permutations
from napari_clm.api.quality_control import find_suspects
from napari_clm.api.training_configs import build_training_configs
from napari_clm.core.example import Dataset, Example, LoadedImage
from napari_clm.core.image import Image
from napari_clm.core.landmarks import Landmarks, Origin
from napari_clm.core.scheme import Outline, Scheme
from tests import synthetic

SCHEME = synthetic.SCHEME.replace(
    pairs=[("rim_2", "rim_8"), ("rim_3", "rim_7"), ("rim_4", "rim_6")]
)
PERMUTATIONS = {
    1: ([0, 1, 2, 3, 4, 5, 6, 7, 9, 8, 10], IssueType.SWAPPED_ORDER, "big_spot and small_spot"),
    5: ([0, 7, 6, 5, 4, 3, 2, 1, 8, 9, 10], IssueType.SWAPPED_SIDES, "Left and right"),
    9: ([7, 6, 5, 4, 3, 2, 1, 0, 8, 9, 10], IssueType.SWAPPED_ORDER, "rim runs backwards"),
    13: ([1, 2, 3, 4, 5, 6, 7, 0, 8, 9, 10], IssueType.SWAPPED_ORDER, "rim starts at the wrong"),
}


@pytest.fixture(scope="module")
def issues():
    examples = list(synthetic.make_dataset(range(30)).examples)

    def set_labels(seed, points):
        examples[seed] = replace(examples[seed], landmarks=Landmarks.at(points))

    for seed, (order, _, _) in PERMUTATIONS.items():
        set_labels(seed, synthetic.make_synthetic_image(seed)[1][order])
    outlier_points, incomplete_points = (
        synthetic.make_synthetic_image(17)[1],
        synthetic.make_synthetic_image(18)[1],
    )
    outlier_points[10, 1] += 14
    incomplete_points[3] = np.nan
    set_labels(17, outlier_points)
    set_labels(18, incomplete_points)
    pixels, points = synthetic.make_synthetic_image(21)
    larger = Image(rescale(pixels, 1.6) ** 0.9)
    examples += [
        replace(examples[20], source=replace(examples[20].source, name="copy.png")),
        Example(LoadedImage("larger.png", larger), Landmarks.at((points + 0.5) * 1.6 - 0.5)),
    ]
    return find_suspects(Dataset(SCHEME, tuple(examples)), folds=3)


def index_by_image_name(issues):
    return {issue.example.source.name: issue for issue in issues}


@pytest.mark.parametrize("seed", PERMUTATIONS)
def test_find_suspects_ranks_swaps_first_and_corrects_them(issues, seed):
    _, kind, reason = PERMUTATIONS[seed]
    issue = index_by_image_name(issues[: len(PERMUTATIONS)])[f"{seed:03}.png"]
    assert issue.kind is kind
    assert reason in issue.reason
    np.testing.assert_array_equal(issue.mended.points, synthetic.make_synthetic_image(seed)[1])


def test_find_suspects_detects_resized_duplicates(issues):
    reasons = {
        issue.example.source.name: issue.reason
        for issue in issues
        if issue.kind is IssueType.DUPLICATE
    }
    assert reasons == {
        "copy.png": "The same picture as 020.png.",
        "larger.png": "Looks like a copy of 021.png.",
    }


def test_find_suspects_ranks_outlier_first_among_few_disagreements(issues):
    first, *others = (issue for issue in issues if issue.kind is IssueType.DISAGREEMENT)
    assert (first.example.source.name, first.landmarks) == ("017.png", ("dark_spot",))
    assert first.mended is None
    assert len(others) <= 2
    assert "018.png" not in index_by_image_name(issues)


def test_find_label_permutations_limits_swap_to_affected_outline():
    outline_landmarks = {
        name: [f"{name}{i}" for i in range(5 if name in "ab" else 3)] for name in "abcd"
    }
    scheme = Scheme(
        landmarks=[name for names in outline_landmarks.values() for name in names],
        outlines=[Outline(name=name, landmarks=names) for name, names in outline_landmarks.items()],
        pairs=[
            *zip(
                outline_landmarks["a"] + outline_landmarks["c"],
                outline_landmarks["b"] + outline_landmarks["d"],
                strict=True,
            )
        ],
    )
    fit = 50.0 * np.arange(16)
    labels = fit[[*range(5, 10), *range(5), *range(10, 16)]]
    (permutation,) = find_label_permutations(abs(fit[:, None] - labels), scheme)
    assert (permutation.reason, sorted(permutation.landmark_indices)) == (
        "Left and right are swapped on a.",
        [*range(10)],
    )


def test_find_label_issues_estimates_errors_from_manual_points():
    (evaluation,) = cross_validate(
        synthetic.make_dataset(range(8)), build_training_configs(), folds=2
    )
    # Six images hold the fit itself, accepted unchanged; two are labelled 2 px from the fit.
    labels = [
        Landmarks.at(
            np.add(trial.points, (0, 2 * (index < 2))),
            origin=Origin.ACCEPTED if index >= 2 else Origin.MANUAL,
        )
        for index, trial in enumerate(evaluation.trials)
    ]
    trials = tuple(
        replace(trial, example=replace(trial.example, landmarks=landmarks))
        for trial, landmarks in zip(evaluation.trials, labels, strict=True)
    )
    assert find_label_issues(replace(evaluation, trials=trials)) == []
