"""The numerics of shape statistics, against implementations that share no code with them."""

import numpy as np
import pytest
from scipy import stats
from scipy.interpolate import RBFInterpolator
from scipy.spatial.transform import Rotation

from napari_clm.analysis.morphometrics import effects, procrustes
from napari_clm.analysis.morphometrics.deformation import Deformation, DeformationStyle
from napari_clm.analysis.morphometrics.imputation import impute_points
from napari_clm.analysis.morphometrics.permutation import adjust_p_values
from napari_clm.analysis.morphometrics.scatter import split_series
from napari_clm.analysis.morphometrics.sliding import (
    SlidingCriterion,
    list_sliding_segments,
    slide_semilandmarks,
)
from napari_clm.analysis.morphometrics.thin_plate import ThinPlateSpline
from napari_clm.core.scheme import Outline, Scheme


def apply_random_poses(shapes, rng):
    count, _, ndim = shapes.shape
    rotations = stats.special_ortho_group.rvs(ndim, count, random_state=rng)
    return shapes @ rotations * rng.uniform(5, 50, (count, 1, 1)) + rng.normal(
        0, 99, (count, 1, ndim)
    )


def make_shapes(count, ndim, landmark_count=8):
    rng = np.random.default_rng(ndim)
    mean = rng.normal(size=(landmark_count, ndim))
    return apply_random_poses(mean + rng.normal(0, 0.1, (count, *mean.shape)), rng)


def align_with_scipy(shapes):
    shapes = np.pad(shapes, [(0, 0), (0, 0), (0, 3 - shapes.shape[2])])
    shapes = shapes - shapes.mean(axis=1, keepdims=True)
    shapes /= np.linalg.norm(shapes, axis=(1, 2), keepdims=True)
    for _ in range(6):
        mean = shapes.mean(axis=0) if _ else shapes[-1]
        shapes = np.array([Rotation.align_vectors(mean, x)[0].apply(x) for x in shapes])
    return shapes


@pytest.mark.parametrize(("count", "ndim"), [(30, 2), (9, 2), (30, 3), (9, 3)])
def test_align_shapes_and_principal_components_match_scipy(count, ndim):
    shapes = make_shapes(count, ndim)
    aligned, mean = procrustes.align_shapes(shapes)
    scores, _ = procrustes.compute_principal_components(aligned, mean)
    expected = align_with_scipy(shapes)
    padded = np.pad(aligned, [(0, 0), (0, 0), (0, 3 - ndim)]).reshape(-1, 3)
    assert Rotation.align_vectors(expected.reshape(-1, 3), padded)[1] < 1e-6
    vectors = expected.reshape(count, -1)
    pole = vectors.mean(axis=0) / np.linalg.norm(vectors.mean(axis=0))
    tangents = vectors @ (np.eye(len(pole)) - np.outer(pole, pole))
    left, singular_values, _ = np.linalg.svd(tangents - tangents.mean(axis=0), full_matrices=False)
    rank = min(count - 1, {2: 12, 3: 17}[ndim])
    np.testing.assert_allclose(abs(scores), abs(left * singular_values)[:, :rank], atol=1e-8)
    np.testing.assert_allclose(procrustes.align_shapes(shapes[::-1])[0][::-1], aligned, atol=1e-9)


@pytest.mark.parametrize(("ndim", "kernel"), [(2, "thin_plate_spline"), (3, "linear")])
def test_thin_plate_spline_matches_scipy(ndim, kernel):
    reference, displacements, points = np.random.default_rng(0).normal(size=(3, 9, ndim))
    spline, is_missing = ThinPlateSpline(reference), np.arange(9) % 4 == 0
    expected = RBFInterpolator(reference, displacements, kernel=kernel, degree=1)(points)
    np.testing.assert_allclose(
        spline.interpolate_displacements(displacements, points), expected, atol=1e-6
    )
    expected = RBFInterpolator(
        reference[~is_missing], displacements[~is_missing], kernel=kernel, degree=1
    )(reference[is_missing])
    estimated = spline.estimate_displacements(displacements[None], is_missing)[0]
    np.testing.assert_allclose(estimated, expected, atol=1e-6)


@pytest.mark.parametrize("ndim", [2, 3])
def test_impute_points_needs_no_complete_shape(ndim):
    rng = np.random.default_rng(0)
    mean = rng.normal(size=(9, ndim))
    mean[1] = mean[0]
    shapes = apply_random_poses(np.tile(mean, (9, 1, 1)), rng)
    incomplete = np.where(np.eye(9, dtype=bool)[..., None], np.nan, shapes)
    np.testing.assert_allclose(impute_points(incomplete), shapes, atol=1e-3)


def test_list_sliding_segments_fixes_anchors_ends_and_shared_points():
    names = tuple("abcdefghijklm")
    outlines = [
        Outline(name="closed", landmarks=names[:5], closed=True, anchors=["c"]),
        Outline(name="open", landmarks=names[4:9], anchors=["g"]),
        Outline(name="free", landmarks=names[9:], closed=True, anchors=[]),
    ]
    segments = list_sliding_segments(Scheme(landmarks=names, outlines=outlines))
    paths = ["".join(names[index] for index in segment) for segment in segments]
    assert paths == ["cde", "eabc", "efg", "ghi", "jklmj"]


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("criterion", SlidingCriterion)
def test_slide_semilandmarks_removes_spacing_and_keeps_the_curve(criterion, ndim):
    rng, count = np.random.default_rng(0), 17
    uniform = np.linspace(0, np.pi, count)
    angles = uniform + rng.normal(0, 0.06, (12, 1)) * np.sin(2 * uniform)
    angles[:, 1:-1] += rng.normal(0, 0.015, (12, count - 2))
    curves = np.stack([2 * np.cos(angles), np.sin(angles), np.sin(angles) ** 2][:ndim], axis=-1)
    fixed_points = np.tile(np.array([[0.3, -1, 0], [0, -0.4, 1]])[:, :ndim], (12, 1, 1))
    shapes = apply_random_poses(np.concatenate([curves, fixed_points], axis=1), rng)
    slid = slide_semilandmarks(shapes, [np.arange(count)], criterion)
    variance_before, variance_after = (
        procrustes.align_shapes(points)[0].var(axis=0).sum() for points in (shapes, slid)
    )
    assert variance_after < 0.01 * variance_before
    fixed = [0, count - 1, count, count + 1]
    np.testing.assert_allclose(slid[:, fixed], procrustes.normalize_shapes(shapes)[:, fixed])


@pytest.mark.parametrize("is_paired", [False, True])
def test_compare_groups_matches_scipy_exact_test(is_paired):
    scores = np.random.default_rng(1).normal(size=(12, 1)) + np.repeat([[0], [0.6]], 6, axis=0)
    subjects = np.arange(12) % (6 if is_paired else 12)
    result = effects.compare_groups(scores, subjects, "arm", ["a"] * 6 + ["b"] * 6, 9_999)
    expected = stats.permutation_test(
        (scores[:6, 0], scores[6:, 0]),
        lambda a, b, axis: abs(a.mean(axis) - b.mean(axis)),
        permutation_type="samples" if is_paired else "independent",
        alternative="greater",
    )
    assert result.pairs[0].distance == pytest.approx(expected.statistic)
    assert result.p_value == pytest.approx(expected.pvalue, abs=0.015)
    assert result.design == ("within subjects" if is_paired else "between subjects")


@pytest.mark.parametrize("design", ["independent", "between", "within", "mixed", "regression"])
def test_permutation_tests_reject_five_percent_of_random_variables(design):
    rng, p_values = np.random.default_rng(0), []
    for _ in range(300):
        image_counts = rng.integers(2, 6, 16) if design != "independent" else np.ones(16, int)
        subjects = np.repeat(np.arange(16), image_counts)
        scores = rng.normal(size=(16, 4))[subjects] + rng.normal(0, 0.3, (len(subjects), 4))
        if design == "regression":
            sizes = rng.normal(size=16)[subjects] + rng.normal(0, 0.2, len(subjects))
            p_values.append(effects.regress_shape(scores, subjects, "size", sizes, 99).p_value)
            continue
        labels = {
            "within": np.concatenate([rng.permutation(np.arange(n) % 2) for n in image_counts]),
            "mixed": rng.integers(0, 2, len(subjects)),
        }.get(design, rng.permutation(np.arange(16) % 2)[subjects])
        result = effects.compare_groups(scores, subjects, "arm", list(map(str, labels)), 99)
        p_values.append(result.p_value)
    assert 0.02 <= np.mean(np.array(p_values) <= 0.05) <= 0.085


def test_compare_groups_adjusts_the_pairs():
    scores = np.random.default_rng(0).normal(size=(31, 3))
    scores[20:] += 3
    labels = [*"a" * 10, *"b" * 10, *"c" * 10, ""]
    result = effects.compare_groups(scores, np.arange(31), "arm", labels, 999)
    assert (result.image_count, result.p_value) == (30, 0.001)
    assert [pair.p_value < 0.01 for pair in result.pairs] == [False, True, True]
    assert adjust_p_values([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_regress_shape_matches_linregress():
    values, noise = np.random.default_rng(0).normal(5, 1, (2, 20))
    result = effects.regress_shape((values + noise)[:, None], np.arange(20), "age", values, 99)
    expected = stats.linregress(values, values + noise)
    assert (result.slope[0], result.intercept[0], result.r_squared) == pytest.approx(
        (expected.slope, expected.intercept, expected.rvalue**2)
    )


@pytest.mark.parametrize("ndim", [2, 3])
def test_compute_projections_magnifies_grids_and_arrows(ndim):
    reference = procrustes.normalize_shapes(make_shapes(2, ndim)[0])
    deformation = Deformation("", Scheme(), reference, reference * 1.1)
    grids = [deformation.compute_projections(DeformationStyle.GRID, m) for m in (0, 3)]
    assert len(grids[0]) == {2: 1, 3: 3}[ndim]
    for unwarped, warped in zip(*grids, strict=True):
        np.testing.assert_allclose(warped.lines, unwarped.lines * 1.3, atol=1e-9)
    arrows = deformation.compute_projections(DeformationStyle.ARROWS, -2)[-1]
    np.testing.assert_allclose(arrows.lines[1::6], reference[:, -2:] * 0.8)


def test_split_series_bins_numbers_and_merges_rare_values():
    series = split_series([*map(str, range(1, 11)), ""], 11)
    assert [item.indices.tolist() for item in series[-2:]] == [[8, 9], [10]]
    assert (series[0].label, series[-1].label) == ("1 to 2.8", "(no value)")
    series = split_series([*"abcdefghii"], 10)
    assert [item.label for item in series] == [*"abcdefi", "(other)"]
