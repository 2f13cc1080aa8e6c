import math

import numpy as np
import pytest

from napari_clm.analysis.measurements import find_side_landmark, measure_image
from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.core.scheme import Measurement, Outline, Scheme
from napari_clm.io.scheme_file import read_scheme

# A 3-4-5 triangle, with its right angle at b, and a point past its side ab.
POINTS = np.array([(0.0, 0), (0, 4), (3, 4), (-2, 6)])
EXPECTED = [
    ("distance", "ac", 5, "mm"),
    ("angle", "abc", 90, "°"),
    ("angle", "abac", math.degrees(math.atan2(3, 4)), "°"),
    ("angle", "abca", 180 - math.degrees(math.atan2(3, 4)), "°"),
    ("line_distance", "bac", 2.4, "mm"),
    ("line_distance", "dabc", 2, "mm"),
    ("line_distance", "bacd", -2.4, "mm"),
    ("length", ["open"], 7, "mm"),
    ("length", ["closed"], 12, "mm"),
    ("area", ["open"], 6, "mm²"),
    ("area", ["closed"], 6, "mm²"),
    ("width", ["open", "tail"], 6, "mm"),
    ("ratio", ["0", "7"], 5 / 7, ""),
    ("difference", ["2", "1"], math.degrees(math.atan2(3, 4)) - 90, "°"),
]
SCHEME = Scheme(
    landmarks=tuple("abcd"),
    outlines=[
        Outline(name="open", landmarks=tuple("abc")),
        Outline(name="closed", landmarks=tuple("abc"), closed=True),
        Outline(name="tail", landmarks=tuple("bd")),
    ],
    measurements=[
        Measurement(name=str(index), kind=kind, of=tuple(operands))
        for index, (kind, operands, _, _) in enumerate(EXPECTED)
    ],
)


@pytest.mark.parametrize("spacing", [(1, 1), (0.1, 0.1), (0.2, 0.5)])
@pytest.mark.parametrize("facing", [1, -1])
def test_measure_image_is_invariant_to_spacing_and_mirroring(spacing, facing):
    calibration = Calibration(spacing, CalibrationSource.RULER)
    results = measure_image(SCHEME, POINTS * (1, facing) / spacing + 50, calibration)
    assert [(result.value, result.unit) for result in results] == [
        (pytest.approx(value), unit) for _, _, value, unit in EXPECTED
    ]
    assert {result.source for result in results} == {CalibrationSource.RULER}


def test_measure_image_uses_isotropic_pixels_when_uncalibrated():
    results = measure_image(SCHEME, POINTS / (1, 2), Calibration((3, 6)))
    assert [results[index].text for index in (0, 1, 9, 12)] == [
        "5.0 px",
        "90.0°",
        "6.0 px²",
        "0.714",
    ]


def test_measure_image_gives_nan_only_for_missing_operands():
    points = POINTS.copy()
    points[1] = np.nan
    defined, *undefined = measure_image(SCHEME, points)
    assert defined.value == 5
    assert all(math.isnan(result.value) and result.text == "" for result in undefined)


def test_measure_image_gives_nan_for_coincident_points():
    results = measure_image(SCHEME, np.zeros((4, 2)))
    assert [results[index].text for index in (0, 1, 4, 12)] == ["0.0 px", "", "", ""]


@pytest.mark.parametrize(("ahead", "sign"), [(5, -1), (-5, 1)])
def test_measure_image_gives_negative_anb_for_protruding_mandible(ahead, sign):
    scheme = read_scheme("cephalometry")
    points = np.full((len(scheme), 2), np.nan)
    indices = scheme.get_indices(["sella", "nasion", "subspinale", "supramentale"])
    points[indices] = [(0, 0), (0, 70), (50, 70), (100, 70 + ahead)]
    values = {result.name: result.value for result in measure_image(scheme, points)}
    assert values["ANB"] == pytest.approx(sign * math.degrees(math.atan(0.05)))


@pytest.mark.parametrize("name", ["cephalometry", "mandible"])
def test_builtin_scheme_describes_every_landmark(name):
    scheme = read_scheme(name)
    assert set(scheme.descriptions) == set(scheme.landmarks)


@pytest.mark.parametrize("degrees", [-100, -8.26, -0.01, 0, 0.01, 8.26, 100])
@pytest.mark.parametrize("offset", [30, 0.001, 0, -0.001], ids=lambda offset: f"offset {offset}")
def test_signed_angle_is_invariant_to_mirroring_rotation_and_pixel_shape(degrees, offset):
    """The second line is centered `offset` from the first, so at 0 they cross."""
    center = np.array([offset, 0])
    half_line = 20 * np.array([math.sin(math.radians(degrees)), math.cos(math.radians(degrees))])
    points = np.array([(0, -40), (0, 40), center - half_line, center + half_line, (90, 10)])
    measurement = Measurement(name="tilt", kind="signed_angle", of=tuple("abcde"))
    scheme = Scheme(landmarks=tuple("abcde"), measurements=[measurement])
    calibration = Calibration((0.2, 0.5), CalibrationSource.FILE)
    for rotation in (0, 1, 3):
        cos, sin = math.cos(rotation), math.sin(rotation)
        for facing in (1, -1):
            pixels = points * (1, facing) @ [[cos, sin], [-sin, cos]] / (0.2, 0.5)
            [result] = measure_image(scheme, pixels, calibration)
            assert (result.value, result.unit) == (pytest.approx(degrees, abs=1e-9), "°")


def test_signed_angle_is_undefined_without_side():
    measurement = Measurement(name="tilt", kind="signed_angle", of=tuple("abcdb"))
    assert measure_image(SCHEME.replace(measurements=[measurement]), POINTS)[0].text == ""


def test_find_side_landmark_takes_side_of_second_line():
    points = np.array([(0.0, 0), (0, 9), (2, 0), (3, 9), (8, 4), (-20, 4), (np.nan, np.nan)])
    scheme = Scheme(landmarks=tuple("abcdefg"))
    assert find_side_landmark(scheme, points, "abcd") == "e"
    assert find_side_landmark(scheme, points, "abcg") is None


def test_measure_image_gives_negative_mmpa_for_converging_planes():
    scheme = read_scheme("cephalometry")
    points = np.full((len(scheme), 2), np.nan)
    names = ["posterior_nasal_spine", "anterior_nasal_spine", "gonion", "menton"]
    points[scheme.get_indices(names)] = [(0, 0), (0, 50), (45, -20), (40, 80)]
    values = {result.name: result.value for result in measure_image(scheme, points)}
    assert values["MMPA"] == pytest.approx(-math.degrees(math.atan(0.05)))
