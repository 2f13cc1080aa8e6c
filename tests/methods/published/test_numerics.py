"""The compiled and vectorised parts, each against a plain reference."""

from itertools import product

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.optimize import minimize
from skimage.feature import match_template

from napari_clm.methods.pose import Pose, as_complex
from napari_clm.methods.published import gaussians
from napari_clm.methods.published.appearance import Appearance
from napari_clm.methods.published.psm import maximize_on_tree
from napari_clm.methods.published.shape_space import ShapeSpace
from napari_clm.methods.published.simplex import Objective, compute_cost, maximize_objective
from napari_clm.methods.published.texture import (
    compute_structure_features,
    correlate_templates,
    normalize_vectors,
)
from napari_clm.methods.shape import ShapeModel
from tests.synthetic import make_synthetic_image

SHAPE = ShapeModel.from_shapes(
    np.array([make_synthetic_image(seed, size=(8, 8))[1] for seed in range(20)])
)
SPACE = ShapeSpace.from_shape_model(SHAPE, 0.95)
PIXEL, SIDE = 0.02, 21


def make_objective(seed):
    rng, count = np.random.default_rng(seed), len(SPACE.mean)
    responses = 6 * gaussian_filter(rng.normal(size=(count, SIDE, SIDE)), (0, 2, 2))
    return Objective(
        SPACE.mean.ravel(),
        SPACE.basis[4:].copy(),
        SPACE.variances,
        responses.astype(np.float32),
        as_complex(SPACE.mean + rng.normal(0, PIXEL, (count, 2))),
        np.full(count, PIXEL),
        np.tile(np.eye(2), (count, 1, 1)),
        5.0,
    )


def test_compute_cost_matches_equation_9():
    objective, rng = make_objective(0), np.random.default_rng(1)
    b = rng.normal(0, np.sqrt(SPACE.variances))
    points = SPACE.compute_points(Pose.from_complex(1.02 - 0.03j, 0.01 + 0.02j), b)
    offsets = (as_complex(points) - objective.centers) / PIXEL + (1 + 1j) * (SIDE // 2)
    responses = [
        map_coordinates(grid, [[at.real], [at.imag]], order=2, prefilter=False)[0]
        for grid, at in zip(objective.responses, offsets, strict=True)
    ]
    actual = -compute_cost(
        objective, np.array([0.02, -0.03, 0.01, 0.02, *b]), np.empty(SPACE.mean.size)
    )
    assert actual == pytest.approx(5 * sum(responses) - (b**2 / SPACE.variances).sum(), abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("iterations", [1, 40, 400])
def test_maximize_objective_matches_scipy_iterates(seed, iterations):
    objective, workspace = make_objective(seed), np.empty(SPACE.mean.size)
    start = np.zeros(len(SPACE.basis))
    steps = np.full(len(start), 3 * PIXEL)
    options = {
        "initial_simplex": np.vstack([start, start + np.diag(steps)]),
        "adaptive": True,
        "maxiter": iterations + 1,  # SciPy counts from 1.
        "xatol": 0,
        "fatol": 0,
    }
    expected = minimize(
        lambda s: compute_cost(objective, s, workspace),
        start,
        method="Nelder-Mead",
        options=options,
    )
    actual, value = maximize_objective(objective, start, steps, 0.0, iterations)
    np.testing.assert_allclose(actual, expected.x, atol=1e-7)
    assert value == pytest.approx(-expected.fun)


@pytest.mark.parametrize("extreme_value", [np.nan, np.inf, -1e30])
def test_compute_cost_stays_in_bounds_for_extreme_parameters(extreme_value):
    value = compute_cost(
        make_objective(0), np.full(len(SPACE.basis), extreme_value), np.empty(SPACE.mean.size)
    )
    assert not value < 1e6


@pytest.mark.parametrize("channels", [1, 2])
def test_correlate_templates_matches_skimage(channels):
    rng = np.random.default_rng(0)
    windows = rng.normal(120, 9, (3, channels, 17, 14))
    templates = rng.normal(3, 2, (3, channels, 5, 7))
    expected = [match_template(*pair)[0] for pair in zip(windows, templates, strict=True)]
    np.testing.assert_allclose(correlate_templates(windows, templates), expected, atol=1e-4)
    assert not correlate_templates(np.full_like(windows, 77.7), templates).any()


def test_compute_structure_features_separates_edges_and_corners():
    gray = np.zeros((24, 24), np.float32)
    gray[12:, 12:] = 100
    down, across, edges, corners = compute_structure_features(gray)
    assert down[9, 17] > 0.5 and across[9, 17] == 0
    assert edges[9, 17] > 0.5 > corners[9, 17]
    assert corners[10, 10] > 0.9
    np.testing.assert_allclose(
        compute_structure_features(3 * gray + 20), compute_structure_features(gray), atol=0.01
    )


def test_maximize_on_tree_matches_exhaustive_search():
    rng, side, parents = np.random.default_rng(0), 3, np.array([0, 0, 1, 1])
    scores, variances = rng.normal(0, 2, (4, side, side)), rng.uniform(0.2, 2, (4, 2))

    def compute_total_score(positions):
        positions = np.array(positions)
        deformation_energy = ((positions - positions[parents]) ** 2 / (2 * variances)).sum()
        return scores[np.arange(4), *positions.T].sum() - deformation_energy

    expected = max(product(np.ndindex(side, side), repeat=4), key=compute_total_score)
    positions, score = maximize_on_tree(scores, parents, variances)
    np.testing.assert_array_equal(positions, expected)
    assert score == pytest.approx(compute_total_score(expected))


@pytest.mark.parametrize("image_count", [6, 40])
def test_compute_distances_matches_the_shrunk_covariance(image_count):
    rng, pixels = np.random.default_rng(0), 12
    samples = normalize_vectors(
        rng.normal(size=(image_count + 1, 1, pixels)) + np.arange(pixels) / 4
    )
    is_labeled = np.arange(image_count + 1)[:, None] < image_count
    covariance = np.cov(samples[:-1, 0].T)
    shrinkage = (
        gaussians.PRIOR_IMAGES_PER_DIMENSION
        * pixels
        / (gaussians.PRIOR_IMAGES_PER_DIMENSION * pixels + image_count - 1)
    )
    shrunk = (1 - shrinkage) * covariance + shrinkage * np.trace(covariance) / pixels * np.eye(
        pixels
    )
    difference = samples[-1, 0] - samples[:-1, 0].mean(axis=0)
    actual = gaussians.Gaussians.from_samples(samples, is_labeled).compute_distances(samples[-1:])
    assert actual.item() == pytest.approx(
        difference @ np.linalg.solve(shrunk, difference), rel=1e-3
    )


def test_project_points_recovers_pose_and_parameters():
    pose, b = Pose.from_complex(50 + 20j, 7 - 3j), np.sqrt(SPACE.variances)
    actual, parameters = SPACE.project_points(SPACE.compute_points(pose, b))
    np.testing.assert_allclose(np.vstack(actual), np.vstack(pose))
    np.testing.assert_allclose(parameters, b)
    np.testing.assert_allclose(SPACE.project_points(SPACE.compute_points(pose, 9 * b))[1], 3 * b)


def test_appearance_couples_texture_and_shape():
    rng = np.random.default_rng(0)
    shapes = rng.normal(0, 0.01, (30, 2))
    shapes -= shapes.mean(axis=0)
    link = rng.normal(0, 100, (2, 50))
    model = Appearance.from_textures(shapes, shapes @ link + 5, 0.999)
    assert len(model.joint_variances) == 2
    joint = model.fit_parameters(shapes[0], (shapes[0] @ link + 5).astype(np.float32))
    np.testing.assert_allclose(model.compute_shape_parameters(joint), shapes[0], atol=1e-6)
    np.testing.assert_allclose(model.compute_texture(joint), shapes[0] @ link + 5, atol=1e-3)
