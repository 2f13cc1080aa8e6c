"""The competing hypotheses of `mr-clm`, its point-level flags, and its calibration labels."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import napari_clm as clm
from napari_clm.core.landmarks import Origin
from napari_clm.core.review import ReviewKind
from napari_clm.core.scheme import Outline
from napari_clm.io.model_file import deserialize_model, serialize_model
from napari_clm.methods.mr_clm.maps import pool_along_tangents
from napari_clm.methods.mr_clm.outline_normals import compute_normal_projections
from napari_clm.methods.mr_clm.shift_search import estimate_shift
from tests import synthetic
from tests.synthetic import SCHEME, compute_mean_error, make_dataset, make_synthetic_image

DARK_SPOT = SCHEME.landmarks.index("dark_spot")
RUNG_COUNT, RUNG_SPACING = 12, 14
LADDER_SCHEME = clm.Scheme(landmarks=tuple(f"corner_{index}" for index in range(2 * RUNG_COUNT)))


@pytest.fixture(scope="module")
def model():
    return clm.train(make_dataset(range(20)))


def make_dislocated_image(seed, monkeypatch):
    """Move the dark spot by 11 standard deviations of its training positions."""
    position, *appearance = synthetic.SPOTS[2]
    monkeypatch.setattr(synthetic, "SPOTS", (*synthetic.SPOTS[:2], (position - 0.45j, *appearance)))
    pixels, points = make_synthetic_image(seed)
    return clm.Image(pixels), points


def make_ladder_example(seed):
    """Return identical rungs that fill the image; only the frame identifies the labeled ones."""
    rng = np.random.default_rng(seed)
    top, center = 28 + rng.uniform(-2, 2), 40 + rng.uniform(-4, 4)
    rows, columns = np.indices((210, 80))
    rungs = (np.cos(2 * np.pi * (rows - top) / RUNG_SPACING) > 0.5) & (abs(columns - center) < 12)
    pixels = gaussian_filter(100 * rungs + rng.normal(0, 20, rungs.shape), 1)
    points = [
        (top + RUNG_SPACING * rung, center + side)
        for rung in range(RUNG_COUNT)
        for side in (-12, 12)
    ]
    return clm.Example(clm.LoadedImage(f"{seed}.png", clm.Image(pixels)), clm.Landmarks.at(points))


@pytest.mark.parametrize("seed", range(50, 53))
def test_locate_follows_a_landmark_beyond_the_trained_prior(model, seed, monkeypatch):
    image, points = make_dislocated_image(seed, monkeypatch)
    errors = np.linalg.norm(model.locate(image).points - points, axis=1)
    assert errors[DARK_SPOT] < 2
    assert errors.mean() < 1.5
    gaussian_points = model.replace(refinement=None).locate(image).points
    assert np.linalg.norm(gaussian_points - points, axis=1)[DARK_SPOT] > 2 * errors[DARK_SPOT]


def test_locate_flags_only_the_dislocated_landmark_unless_it_is_pinned(model, monkeypatch):
    image, points = make_dislocated_image(50, monkeypatch)
    reasons = {
        reason.kind: reason.landmark_indices for reason in model.locate(image).review_reasons
    }
    assert reasons[ReviewKind.UNUSUAL_SHAPE] == (DARK_SPOT,)
    assert set(reasons.values()) == {(DARK_SPOT,)}
    pins = np.where(np.arange(len(points))[:, None] == DARK_SPOT, points, np.nan)
    assert not model.locate(image, pins=pins).review


def test_locate_does_not_flag_typical_images(model):
    images = [clm.Image(make_synthetic_image(seed)[0]) for seed in range(100, 115)]
    assert not any(model.locate(image).review for image in images)


def test_locate_selects_the_repetition_that_matches_the_frame():
    trained = clm.train(clm.Dataset(LADDER_SCHEME, tuple(map(make_ladder_example, range(8)))))
    shift = np.tile([RUNG_SPACING / trained.shape.size, 0], (2 * RUNG_COUNT, 1))
    shifting = trained.replace(refinement=trained.refinement.replace(shift=shift))
    shifting = deserialize_model(serialize_model(shifting))
    for example in map(make_ladder_example, range(20, 26)):
        image, points = example.source.load(), example.landmarks.points
        assert compute_mean_error(shifting.locate(image).points, points) < 2


def test_compute_normal_projections_frees_only_sliding_points():
    names = ("end_1", "edge_2", "apex", "edge_4", "end_5", "other")
    scheme = clm.Scheme(landmarks=names, outlines=[Outline(name="edge", landmarks=names[:5])])
    points = np.array([(0, 0), (0, 1), (0, 2), (1, 3), (2, 4), (5, 5)], float)
    expected = np.tile(np.eye(2), (6, 1, 1))
    expected[1], expected[3] = [[1, 0], [0, 0]], [[0.5, -0.5], [-0.5, 0.5]]
    np.testing.assert_allclose(compute_normal_projections(scheme, points), expected, atol=1e-12)


def test_pool_along_tangents_spreads_a_peak_along_the_tangent_only():
    maps = np.zeros((2, 9, 9), np.float32)
    maps[:, 4, 4] = 1
    expected = maps.copy()
    expected[0, 4, [1, 7]] = 1
    pool_along_tangents(maps, np.array([(0.0, 3.0), (0.0, 0.0)]))
    np.testing.assert_array_equal(maps, expected)


def test_estimate_shift_recovers_off_by_one_failures_and_ignores_a_lost_fit():
    rng, shift = np.random.default_rng(0), np.tile([0.06, 0.0], (10, 1))
    residuals = rng.normal(0, 0.004, (30, 10, 2))
    residuals[0] += (0, 0.9)
    assert estimate_shift(residuals) is None
    residuals[1:5] += shift
    residuals[5:9] -= shift
    np.testing.assert_allclose(abs(estimate_shift(residuals)), shift, atol=0.01)


def test_model_rejects_a_shift_for_other_landmarks(model):
    with pytest.raises(ValueError, match=r"refinement\.shift"):
        model.replace(refinement=model.refinement.replace(shift=np.zeros((3, 2))))


def add_accepted_examples(dataset, seeds):
    labeler = clm.train(dataset)
    accepted = [
        replace(
            example,
            landmarks=clm.Landmarks.at(
                labeler.locate(example.source.load()).points, origin=Origin.ACCEPTED
            ),
        )
        for example in make_dataset(seeds).examples
    ]
    return replace(dataset, examples=(*dataset.examples, *accepted))


def test_train_uses_the_default_error_with_too_few_manual_points():
    manual, image = make_dataset([0]), clm.Image(make_synthetic_image(50)[0])
    sigma = clm.train(add_accepted_examples(manual, range(1, 7))).locate(image).sigma
    assert sigma.mean() > 0.7 * clm.train(manual).locate(image).sigma.mean()


def test_train_calibrates_sigma_on_the_manual_points_only():
    dataset, rng, label_std = make_dataset(range(24)), np.random.default_rng(0), 1.5
    examples = [
        replace(
            example,
            landmarks=clm.Landmarks.at(example.landmarks.points + rng.normal(0, label_std, (11, 2)))
            if index < 6
            else clm.Landmarks.at(example.landmarks.points, origin=Origin.ACCEPTED),
        )
        for index, example in enumerate(dataset.examples)
    ]
    fit = clm.train(replace(dataset, examples=tuple(examples))).locate(
        clm.Image(make_synthetic_image(50)[0])
    )
    assert 0.8 < fit.sigma.mean() / (label_std * np.sqrt(2)) < 2
