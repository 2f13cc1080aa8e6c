import numpy as np
from scipy.spatial import procrustes
from skimage.transform import estimate_transform

from napari_clm.methods.pose import Pose
from napari_clm.methods.shape import ShapeModel, condition_gaussian
from napari_clm.methods.uncertainty import transform_covariance
from tests.synthetic import make_synthetic_image

RNG = np.random.default_rng(0)
SHAPES = np.array([make_synthetic_image(seed)[1] for seed in range(30)])


def test_pose_estimate_matches_skimage_on_observed_points():
    target = SHAPES[1].copy()
    target[0] = np.nan
    expected = estimate_transform("similarity", SHAPES[0, 1:], target[1:])(SHAPES[0])
    np.testing.assert_allclose(Pose.from_estimate(SHAPES[0], target).apply(SHAPES[0]), expected)


def test_shape_model_variance_matches_scipy_procrustes():
    model = ShapeModel.from_shapes(SHAPES)
    residual_variance = sum(procrustes(model.mean, shape)[2] for shape in SHAPES) / (
        len(SHAPES) - 1
    )
    np.testing.assert_allclose(
        model.variances.sum() / (model.mean**2).sum(), residual_variance, rtol=0.02
    )
    np.testing.assert_allclose(np.cov(model.scores.T), np.diag(model.variances), atol=1e-9)


def test_shape_model_is_robust_to_one_permuted_shape():
    clean, corrupted = (
        ShapeModel.from_shapes(SHAPES),
        ShapeModel.from_shapes(np.vstack([SHAPES[:1, ::-1], SHAPES])),
    )
    assert corrupted.variances.sum() < 1.1 * clean.variances.sum()


def test_impute_points_improves_on_the_mean_shape():
    deformations = np.linspace(-6, 6, 20)[:, None, None] * RNG.normal(size=(11, 2))
    shapes = SHAPES[0] + deformations
    incomplete = np.where(RNG.random((20, 11, 1)) < 0.15, np.nan, shapes)
    model, partial = ShapeModel.from_shapes(incomplete[1:]), shapes[0].copy()
    partial[3] = np.nan
    by_mean = model.estimate_pose(partial).apply(model.mean)
    errors = [
        np.linalg.norm(points[3] - shapes[0, 3])
        for points in (model.impute_points(partial), by_mean)
    ]
    assert errors[0] < errors[1] / 2


def test_condition_gaussian_matches_the_precision_form():
    factor, points = RNG.normal(size=(8, 12)), RNG.normal(size=(4, 2))
    observed_points = np.full((4, 2), np.nan)
    observed_points[0] = (1, 2)
    posterior_mean, covariance = condition_gaussian(points, factor @ factor.T, observed_points)
    precision = np.linalg.inv(factor @ factor.T)
    expected = np.linalg.inv(precision[2:, 2:])
    translation = -expected @ precision[2:, :2] @ (observed_points[0] - points[0])
    np.testing.assert_allclose(covariance[2:, 2:], expected, atol=1e-6)
    np.testing.assert_allclose(
        posterior_mean[1:].ravel(), points[1:].ravel() + translation, atol=1e-6
    )


def test_transform_covariance_matches_transformed_samples():
    samples, pose = RNG.normal(size=(9, 3, 2)), Pose.from_complex(2 - 1j, 5j)
    before, after = (np.cov(s.reshape(9, -1).T) for s in (samples, pose.apply(samples)))
    np.testing.assert_allclose(transform_covariance(before, pose), after)
