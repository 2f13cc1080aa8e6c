import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from napari_clm.analysis.geometry import SchemeGeometry
from napari_clm.analysis.measurements import measure_image, measure_images
from napari_clm.core.image import Calibration, CalibrationRegion, CalibrationSource
from napari_clm.core.scheme import Construction, Measurement, Norm, Outline, Scheme

# The plane abc is z = 0, and e is above it.
VOLUME_POINTS = np.array([(0.0, 0, 0), (4, 0, 0), (0, 3, 0), (3, 4, 12), (1, 1, 5), (0, 2, -2)])
ELEVATION = math.degrees(math.atan2(12, 5))
VOLUME_EXPECTED = [
    ("distance", "ad", 13),
    ("angle", "bad", math.degrees(math.acos(3 / 13))),
    ("angle", "acaf", 45),
    ("line_distance", "dab", math.hypot(4, 12)),
    ("distance_along", "daab", -3),
    ("length", ["rim"], 12),
    ("plane_distance", "fabc", 2),
    ("plane_distance", "dPf", 12),
    ("plane_distance", "dcbae", -12),
    ("line_plane_angle", "daP", ELEVATION),
    ("line_plane_angle", "adPe", -ELEVATION),
    ("plane_angle", "Pabf", 45),
    ("plane_angle", "Pbaf", 45),
    ("distance", "Fd", math.hypot(4, 12)),
]
PLANAR_POINTS = np.array([(0.0, 0), (0, 8), (6, 2), (-2, 6), (3, 12), (5, 8)])
PLANAR_CONSTRUCTIONS = [  # X depends on later ones.
    ("X", "intersection", "LK"),
    ("L", "line", "ab"),
    ("K", "line", "cd"),
    ("M", "midpoint", "cd"),
    ("F", "foot", "eL"),
    ("P", "parallel", "cL"),
    ("N", "perpendicular", "bLd"),
]
PLANAR_EXPECTED = [
    ("distance", "aX", 5),
    ("distance", "aM", math.hypot(2, 4)),
    ("distance", "aF", 12),
    ("line_distance", "dPa", -8),
    ("line_distance", "eNa", 4),
    ("distance_along", "dcN", -8),
    ("angle", "NK", math.degrees(math.atan(0.5))),
    ("signed_angle", "LKc", -math.degrees(math.atan(2))),
    ("sum", "023", 9),
    ("minimum", "023", -8),
    ("maximum", "023", 12),
]


def make_scheme(ndim, constructions, expected):
    return Scheme(
        landmarks=tuple("abcdef"),
        ndim=ndim,
        outlines=[Outline(name="rim", landmarks=tuple("abc"), closed=True)],
        constructions=[Construction(name=n, kind=k, of=tuple(of)) for n, k, of in constructions],
        measurements=[
            Measurement(name=str(index), kind=kind, of=tuple(operands))
            for index, (kind, operands, *_) in enumerate(expected)
        ],
    )


VOLUME_SCHEME = make_scheme(3, [("P", "plane", "abc"), ("F", "foot", "dab")], VOLUME_EXPECTED)
PLANAR_SCHEME = make_scheme(2, PLANAR_CONSTRUCTIONS, PLANAR_EXPECTED)


@pytest.mark.parametrize("facing", [1, -1])
@pytest.mark.parametrize("spacing", [(1, 1, 1), (0.5, 0.7, 3)])
def test_measure_image_in_3d_is_invariant_to_pose_mirroring_and_voxel_size(spacing, facing):
    points = Rotation.from_rotvec((0.3, -1, 2)).apply(VOLUME_POINTS * (facing, 1, 1)) + 40
    calibration = Calibration(spacing, CalibrationSource.GIVEN)
    results = measure_image(VOLUME_SCHEME, points / spacing, calibration)
    assert [r.value for r in results] == pytest.approx([value for *_, value in VOLUME_EXPECTED])


def test_measure_image_in_3d_is_empty_for_collinear_plane_points():
    points = VOLUME_POINTS.copy()
    points[2] = (9, 0, 0)
    results = measure_image(VOLUME_SCHEME, points)
    assert results[0].text == "13.0 px"
    assert {result.text for result in results[6:13]} == {""}


@pytest.mark.parametrize("facing", [1, -1])
def test_constructions_are_invariant_to_rotation_mirroring_and_pixel_shape(facing):
    points = PLANAR_POINTS * (1, facing) @ [[0.6, 0.8], [-0.8, 0.6]] / (0.2, 0.5)
    results = measure_image(PLANAR_SCHEME, points, Calibration((0.2, 0.5), CalibrationSource.FILE))
    assert [r.value for r in results] == pytest.approx([value for *_, value in PLANAR_EXPECTED])
    assert [result.selection for result in results[-3:]] == ["", "3", "2"]


def test_measure_images_matches_single_images_and_leaves_missing_values_empty():
    points = np.random.default_rng(0).normal(size=(4, 6, 2))
    points[1, 4] = np.nan
    calibrations = [Calibration((2, 1), CalibrationSource.FILE), Calibration(), None, Calibration()]
    values, selections = measure_images(PLANAR_SCHEME, points, calibrations)
    for index in (0, 1, 3):
        results = measure_image(PLANAR_SCHEME, points[index], calibrations[index])
        np.testing.assert_allclose(values[index], [result.value for result in results])
    assert np.isnan(values[1]).nonzero()[0].tolist() == [2, 4, 8, 9, 10]
    assert np.isnan(values[2]).all()
    assert [bool(name) for name in selections["10"]] == [True, False, False, True]
    assert measure_images(PLANAR_SCHEME, [], []).values.shape == (0, 11)


def test_measure_image_uses_the_ultrasound_region_of_a_construction():
    regions = (
        CalibrationRegion((-5, -5), (9, 9), (2, 2)),
        CalibrationRegion((0, 10), (9, 20), (1, 1)),
    )
    calibration = Calibration((1, 1), CalibrationSource.ULTRASOUND, regions)
    results = measure_image(PLANAR_SCHEME, PLANAR_POINTS, calibration)
    assert (results[0].text, results[2].text) == ("10.0 mm", "")


def test_best_fit_matches_singular_vector_and_runs_towards_last_point():
    points = np.random.default_rng(1).normal(size=(6, 3)) * (9, 1, 2)
    start, end = SchemeGeometry(make_scheme(3, [("B", "best_fit", "abcdef")], []), points)["B"]
    axis = np.linalg.svd(points - points.mean(axis=0))[2][0]
    np.testing.assert_allclose(end - start, axis * (axis @ (points[-1] - points[0])))
    np.testing.assert_allclose(np.cross(start - points.mean(axis=0), axis), 0, atol=1e-9)


@pytest.mark.parametrize(
    ("kind", "operands"),
    [("intersection", "abcd"), ("best_fit", "abcd"), ("perpendicular", "eab"), ("foot", "cef")],
)
def test_degenerate_construction_has_no_position(kind, operands):
    square = np.array([(0.0, 0), (0, 1), (1, 0), (1, 1), (0, 5), (0, 5)]) @ [[3, 4], [-4, 3]] / 7
    geometry = SchemeGeometry(make_scheme(2, [("Q", kind, operands)], []), square)
    assert np.isnan(geometry["Q"]).any()


@pytest.mark.parametrize(
    ("ndim", "constructions", "measurements", "message"),
    [
        (3, [], [("area", ["rim"])], "kind area, which is 2-D only, but the scheme has ndim = 3"),
        (3, [], [("width", ["rim"])], "2-D only"),
        (3, [], [("signed_angle", "abcde")], "2-D only"),
        (3, [], [("line_distance", "abcd")], "a line has no sides in 3-D"),
        (2, [], [("plane_distance", "abcd")], "3-D only"),
        (2, [("M", "midpoint", "aN"), ("N", "foot", "Mab")], [], "on itself: . → . → ."),
        (2, [("a", "midpoint", "bc")], [], "'a' is listed 2 times"),
        (2, [("L", "line", "ab")], [("distance", "aL")], "takes point, point"),
        (2, [], [("cobb_angle", "abcdefabcd")], "takes line, line, line, line, ..."),
        (2, [], [("sum", "00")], "no such earlier measurement"),
    ],
)
def test_scheme_refuses_invalid_geometry(ndim, constructions, measurements, message):
    with pytest.raises(ValueError, match=message):
        make_scheme(ndim, constructions, measurements)


@pytest.mark.parametrize(
    ("text", "expected_text", "comparisons"),
    [
        ("2 +/- 1.5", "2 ± 1.5", [-1, 0, 1]),
        ("-8.5 - 3", "-8.5 to 3", [0, 0, 1]),
        ("<10", "≤ 10", [0, 0, 0]),
        (">= 1", "≥ 1", [-1, 0, 0]),
        ("-4", "-4", [0, 0, 0]),
    ],
)
def test_norm_parses_formats_and_compares(text, expected_text, comparisons):
    norm = Norm.from_text(text)
    assert norm.text == expected_text
    assert Norm.from_text(norm.text) == norm
    assert [norm.compare_value(value) for value in (0, 3, 4)] == comparisons


def test_measure_image_gives_no_norm_for_a_length_in_pixels():
    gap = Measurement(name="gap", kind="distance", of=("a", "b"), norm=Norm(mean=8))
    scheme = PLANAR_SCHEME.replace(measurements=[gap])
    calibration = Calibration((1, 1), CalibrationSource.RULER)
    assert measure_image(scheme, PLANAR_POINTS)[0].norm is None
    assert measure_image(scheme, PLANAR_POINTS, calibration)[0].norm == gap.norm
