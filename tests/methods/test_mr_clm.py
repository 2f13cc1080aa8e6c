from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.ndimage import gaussian_filter, zoom

import napari_clm as clm
from napari_clm.core.example import Dataset, LoadedImage
from napari_clm.methods.mr_clm.expectation_propagation import (
    GRID_VARIANCE,
    create_sites,
    run_expectation_propagation,
)
from napari_clm.methods.mr_clm.maps import list_element_positions
from napari_clm.methods.mr_clm.training import make_appearance_folds
from napari_clm.methods.training_set import TrainingSet
from tests.synthetic import (
    SCHEME,
    compute_mean_error,
    make_dataset,
    make_example,
    make_synthetic_image,
)


@pytest.fixture(scope="module")
def model():
    return clm.train(make_dataset(range(20)))


@pytest.mark.parametrize("ndim", [2, 3])
def test_expectation_propagation_is_exact_for_gaussian_maps(ndim):
    rng, ones, shape = np.random.default_rng(0), np.ones(5), (25,) * ndim
    basis, peaks = rng.normal(size=(4, 5 * ndim)), rng.uniform(-2, 2, (5, ndim))
    tilts = rng.uniform(-0.4, 0.4, (5, ndim, ndim))
    precisions = np.linalg.inv(3 * np.eye(ndim) + tilts + tilts.mT)
    positions = list_element_positions(shape)
    offsets = positions[:ndim].T - peaks[:, None]
    maps = -0.5 * np.einsum("iea,iab,ieb->ie", offsets, precisions, offsets)
    points, _ = run_expectation_propagation(
        basis,
        0.5 * ones,
        create_sites(0.3 * ones, np.zeros((5, ndim))),
        np.arange(5),
        maps.astype(np.float32, order="C"),
        positions,
        np.zeros((5, ndim)),
        ones,
        ones,
    )
    evidence = block_diag(*precisions)
    precision = np.linalg.inv(basis.T @ basis + 0.5 * np.eye(5 * ndim)) + evidence
    expected = np.linalg.solve(precision, evidence @ peaks.ravel())
    np.testing.assert_allclose(points.ravel(), expected, atol=GRID_VARIANCE / 2)


def test_locate_ellipses_have_90_percent_coverage(model):
    distances = []
    for pixels, ground_truth in map(make_synthetic_image, range(100, 140)):
        fit = model.locate(clm.Image(pixels))
        errors, precisions = fit.points - ground_truth, np.linalg.inv(fit.point_covariances)
        distances += list(np.einsum("ia,iab,ib->i", errors, precisions, errors))
    assert 0.82 < np.mean(np.array(distances) < 4.605) < 0.98


@pytest.mark.parametrize("scale", [0.7, 3.0])
def test_locate_handles_resized_images(model, scale):
    pixels, ground_truth = make_synthetic_image(50)
    fit = model.locate(clm.Image(zoom(pixels, scale, order=1, grid_mode=True, mode="nearest")))
    assert compute_mean_error((fit.points + 0.5) / scale - 0.5, ground_truth) < 1
    assert not fit.review


def test_locate_handles_scale_and_angle_outside_the_training_range(model):
    pixels, ground_truth = make_synthetic_image(51, size=(300, 260), radius=100, angle=0.25)
    assert compute_mean_error(model.locate(clm.Image(pixels)).points, ground_truth) < 3


def test_train_handles_all_angles_and_mixed_image_sizes():
    sizes = [(120, 150), (170, 130)]
    examples = [make_example(seed, angle=seed * 0.9, size=sizes[seed % 2]) for seed in range(14)]
    rotation_model = clm.train(clm.Dataset(SCHEME, tuple(examples)))
    for seed, angle in enumerate([-3.1, -1.3, 0.4, 2.0, 3.1], 60):
        pixels, ground_truth = make_synthetic_image(seed, angle=angle)
        assert (
            compute_mean_error(rotation_model.locate(clm.Image(pixels)).points, ground_truth) < 1.5
        )


def test_context_detector_selects_among_identical_small_objects():
    def make_scene(seed):
        """A row of identical small figures under a large one; the third is the object."""
        small, points = make_synthetic_image(seed, size=(48, 48), radius=11)
        large, _ = make_synthetic_image(seed + 1000, size=(220, 336), radius=85)
        pixels = np.vstack([large, np.tile(small, 7)])
        source = clm.LoadedImage(f"{seed}.png", clm.Image(pixels))
        return clm.Example(source, clm.Landmarks.at(points + np.array([220, 96])))

    context_model = clm.train(clm.Dataset(SCHEME, tuple(map(make_scene, range(8)))))
    for item in map(make_scene, range(20, 25)):
        assert (
            compute_mean_error(
                context_model.locate(item.source.load()).points, item.landmarks.points
            )
            < 2
        )


def test_train_accepts_two_landmarks():
    pair = clm.Scheme(landmarks=("big_spot", "dark_spot"))
    examples = [
        replace(item, landmarks=item.landmarks.reorder_landmarks(SCHEME.landmarks, pair.landmarks))
        for item in make_dataset(range(6)).examples
    ]
    pixels, ground_truth = make_synthetic_image(70)
    predicted_points = (
        clm.train(clm.Dataset(pair, tuple(examples))).locate(clm.Image(pixels)).points
    )
    assert (
        compute_mean_error(predicted_points, ground_truth[SCHEME.get_indices(pair.landmarks)]) < 1.5
    )


def test_sigma_is_not_reduced_by_duplicate_training_images():
    image = clm.Image(make_synthetic_image(71)[0])
    one, copies = (clm.train(make_dataset([0] * count)).locate(image) for count in (1, 6))
    assert copies.sigma.mean() > one.sigma.mean() / 2


def test_train_on_five_wings_halves_the_baseline_error(shared):
    wings = clm.train(shared / "data/wings/train", first=5)
    test = clm.load(shared / "data/wings/test").examples
    errors = [
        compute_mean_error(wings.locate(e.source.load()).points, e.landmarks.points) for e in test
    ]
    assert np.mean(errors) < 7.2 / 2


@pytest.mark.parametrize("seed", range(50, 54))
def test_locate_finds_a_truncated_object_with_larger_variance_outside(model, seed):
    pixels, ground_truth = make_synthetic_image(seed)
    top = round(ground_truth[:, 0].min() + 0.25 * np.ptp(ground_truth[:, 0]))
    whole, truncated = model.locate(clm.Image(pixels)), model.locate(clm.Image(pixels[top:]))
    is_outside = ground_truth[:, 0] < top - 4
    assert compute_mean_error(truncated.points, np.subtract(ground_truth, (top, 0))) < 2
    widening = np.linalg.det(truncated.point_covariances) / np.linalg.det(whole.point_covariances)
    assert np.median(widening[is_outside]) > 2 * np.median(widening[~is_outside])


def test_locate_flags_a_blank_image_and_keeps_points_inside(model):
    fit = model.locate(clm.Image(np.zeros((120, 150), np.uint8)))
    assert fit.review
    assert ((fit.points >= 0) & (fit.points < (120, 150))).all(axis=1).mean() > 0.35


def test_render_filters_preserves_contrast_polarity(model):
    *_, result = model.search(clm.Image(make_synthetic_image(50)[0]), detail=True)
    middles = {
        SCHEME.landmarks[item.landmark]: item.values[9:13, 9:13].mean() - item.values.mean()
        for item in result.templates
    }
    assert middles["dark_spot"] < 0 < middles["small_spot"]


def test_make_appearance_folds_keeps_undeclared_subjects_together():
    rng, examples = np.random.default_rng(0), []
    for subject in range(12):
        pixels, _ = make_synthetic_image(subject)
        texture = 400 * gaussian_filter(rng.normal(size=pixels.shape), 4)
        for visit in range(3):
            image = clm.Image(pixels + texture + rng.normal(0, 2, pixels.shape))
            source = LoadedImage(f"{subject}-{visit}", image)
            examples.append(replace(make_example(subject), source=source))
    splits = make_appearance_folds(
        TrainingSet.from_dataset(Dataset(SCHEME, tuple(examples))), seed=0
    )
    assert len(splits) == 3
    for train, test in splits:
        assert not set(train // 3) & set(test // 3)
