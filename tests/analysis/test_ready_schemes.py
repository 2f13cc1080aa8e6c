"""The ready schemes against plain trigonometry, on figures in mm with x forwards and y up."""

import math
from itertools import combinations

import numpy as np
import pytest

from napari_clm.analysis.measurements import measure_image
from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.io.scheme_file import read_scheme

SKULL = {
    "S": (0, 0), "N": (69, 9), "Or": (56, -19), "Po": (-22, -20), "A": (68, -50), "B": (61, -91),
    "Pog": (63, -103), "Me": (55, -110), "Gn": (60, -108), "Go": (-8, -80), "L1": (69, -71),
    "U1": (73, -74), "Ls": (86, -65), "Li": (83, -79), "Sn": (84, -52), "Pog'": (75, -104),
    "PNS": (19, -44), "ANS": (72, -45), "Ar": (-15, -32), "U1a": (64, -51), "L1a": (59, -90),
    "M6": (41, -67), "P4": (57, -70), "Prn": (99, -40), "Cm": (93, -48), "D": (55, -101),
    "Cp": (-20, -24),
}  # fmt: skip
CLASS_III = {
    "B": (74, -90), "Pog": (78, -101), "L1": (73, -76), "L1a": (68, -95), "U1": (66, -73),
    "U1a": (69, -50), "Li": (92, -79), "P4": (57, -66),
}  # fmt: skip


def compute_cephalometric_values(points):
    def get_slope(start, end):
        (x, y), (end_x, end_y) = points[start], points[end]
        return math.degrees(math.atan2(end_y - y, end_x - x))

    def get_offset(point, top, bottom):
        """The horizontal offset from a steep line, times the sine of the line's slope."""
        (x, y), (top_x, top_y), angle = (
            points[point],
            points[top],
            math.radians(get_slope(bottom, top)),
        )
        return (x - top_x - (y - top_y) / math.tan(angle)) * math.sin(angle)

    def get_component(start, end, degrees):
        return get_length(start, end) * math.cos(math.radians(get_slope(start, end) - degrees))

    def get_length(start, end):
        return math.dist(points[start], points[end])

    points = points | {"I": np.mean([points["U1"], points["L1"]], axis=0)}
    base, frankfort, mandible = get_slope("S", "N"), get_slope("Po", "Or"), get_slope("Go", "Me")
    occlusal, upper, lower = get_slope("M6", "P4"), get_slope("U1", "U1a"), get_slope("L1a", "L1")
    return {
        **{f"SN{name}": get_slope(name, "N") - base for name in "ABD"},
        "ANB": get_slope("A", "N") - get_slope("B", "N"),
        "FMA": frankfort - mandible,
        "SN-GoGn": base - get_slope("Go", "Gn"),
        "MMPA": get_slope("PNS", "ANS") - mandible,
        "Facial angle": get_slope("Pog", "N") - frankfort,
        "Y-axis": frankfort - get_slope("S", "Gn"),
        "Gonial angle": get_slope("Go", "Ar") - mandible,
        "Convexity": get_offset("A", "N", "Pog"),
        "Anterior face height": get_length("N", "Me"),
        "Posterior face height": get_length("S", "Go"),
        "Jarabak ratio": get_length("S", "Go") / get_length("N", "Me"),
        "SN-OP": base - occlusal,
        "U1-NA angle": upper - get_slope("A", "N"),
        "U1-NA": get_offset("U1", "N", "A"),
        "L1-NB angle": get_slope("B", "N") - lower,
        "L1-NB": get_offset("L1", "N", "B"),
        "Pog-NB": get_offset("Pog", "N", "B"),
        "Interincisal angle": 180 - upper + lower,
        "SL": get_component("S", "Pog", base),
        "SE": get_component("Cp", "S", base),
        "Upper lip to S-line": get_offset("Ls", "Cm", "Pog'"),
        "Lower lip to S-line": get_offset("Li", "Cm", "Pog'"),
        "Angle of convexity": get_slope("A", "N") - get_slope("Pog", "A"),
        "A-B plane angle": get_slope("B", "A") - get_slope("Pog", "N"),
        "Mandibular plane angle": frankfort - mandible,
        "Occlusal plane cant": frankfort - get_slope("M6", "I"),
        "U1-L1": 180 - upper + lower,
        "L1-OP": 90 - lower + get_slope("M6", "I"),
        "L1-MP": 90 - lower + mandible,
        "U1-APog": get_offset("U1", "A", "Pog"),
        "FMIA": lower - frankfort,
        "IMPA": 180 - lower + mandible,
        "Wits": get_component("B", "A", occlusal),
        "Overjet": get_component("L1", "U1", occlusal),
        "Overbite": get_component("U1", "L1", occlusal + 90),
        "Upper lip to E-line": get_offset("Ls", "Prn", "Pog'"),
        "Lower lip to E-line": get_offset("Li", "Prn", "Pog'"),
        "Nasolabial angle": get_slope("Sn", "Cm") - get_slope("Sn", "Ls"),
    }


def assert_invariant_values(scheme, points, expected):
    """Check `expected` after mirroring and rotating (x, y) `points`, on non-square pixels."""
    calibration = Calibration((0.1, 0.25), CalibrationSource.FILE)
    for facing in (1, -1):
        for angle in (0, 0.4, 3):
            rotation = [[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]]
            pixels = (np.multiply(points, (facing, -1)) @ rotation)[:, ::-1] / calibration.spacing
            results = measure_image(scheme, pixels, calibration)
            assert {result.name: result.value for result in results} == pytest.approx(expected)
    return results


@pytest.mark.parametrize("name", ["cephalometry", "cephalometry_full"])
@pytest.mark.parametrize("skull", [SKULL, SKULL | CLASS_III], ids=["class I", "class III"])
def test_cephalometry_matches_trigonometry(name, skull):
    scheme, expected = read_scheme(name), compute_cephalometric_values(skull)
    points = [skull[scheme.short_labels[landmark]] for landmark in scheme.landmarks]
    assert_invariant_values(scheme, points, {name: expected[name] for name in scheme.quantities})


def test_cephalometry_full_gives_clinical_signs_and_values_near_norms():
    normal, class_iii = map(compute_cephalometric_values, (SKULL, SKULL | CLASS_III))
    for name in ("ANB", "Overjet", "Overbite", "U1-NA angle", "U1-NA", "Angle of convexity"):
        assert class_iii[name] < 0 < normal[name]
    for measurement in read_scheme("cephalometry_full").measurements:
        if (norm := measurement.norm) and norm.mean is not None:
            assert normal[measurement.name] == pytest.approx(norm.mean, abs=12), measurement.name
        assert not norm or (norm.source and norm.population)


def test_cephalometry_full_extends_cephalometry():
    basic, full = read_scheme("cephalometry"), read_scheme("cephalometry_full")
    assert (full.landmarks[:19], full.measurements[:13]) == (basic.landmarks, basic.measurements)
    assert {name for m in full.measurements for name in full.list_dependencies(m)} >= set(
        full.landmarks
    )
    assert [len(full.analyses[name]) for name in ("Steiner", "Downs", "Tweed")] == [16, 10, 3]


def test_pelvis_matches_trigonometry():
    """The hip on the right of the image is dislocated, upwards and laterally."""
    left = [(-50, 6), (-32, 0), (-43, -8), (-45, -17)]
    right = [(48, 14), (32, 0), (57, 5), (60, -3)]
    expected = {
        "Acetabular index": (math.degrees(math.atan(6 / 18)), math.degrees(math.atan(14 / 16))),
        "Lateral displacement": (-7, 9),
        "Superior displacement": (-8, 5),
        "Metaphysis to Perkin": (-5, 12),
    }
    expected = {
        f"{name} {side}": value
        for name, values in expected.items()
        for side, value in zip(("left", "right"), values, strict=True)
    }
    assert_invariant_values(read_scheme("pelvis"), left + right, expected)


@pytest.mark.parametrize("seed", range(3))
def test_spine_finds_cobb_angle_and_end_vertebrae(seed):
    rng = np.random.default_rng(seed)
    tilts = 25 * np.sin(np.linspace(0, 7, 34) + 2 * seed).reshape(17, 2) + rng.normal(size=(17, 2))
    points = [
        (side * 15 * math.cos(tilt), side * 15 * math.sin(tilt) - 12 * index)
        for index, tilt in enumerate(np.radians(tilts.ravel()))
        for side in (-1, 1)
    ]
    angle, upper, lower = max(
        (abs(tilts[i, 0] - tilts[j, 1]), i, j) for i, j in combinations(range(17), 2)
    )
    levels = [f"T{number}" for number in range(1, 13)] + [f"L{number}" for number in range(1, 6)]
    [result] = assert_invariant_values(read_scheme("spine"), points, {"Cobb angle": angle})
    assert result.selection == f"{levels[upper]} upper to {levels[lower]} lower"
