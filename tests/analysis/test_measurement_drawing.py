from itertools import combinations

import numpy as np
import pytest

from napari_clm.analysis.label_layout import POINT_RADIUS, place_labels
from napari_clm.analysis.measurement_drawing import draw_measurements
from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.io.scheme_file import read_scheme
from tests.analysis.test_geometry import PLANAR_POINTS, PLANAR_SCHEME, VOLUME_POINTS, VOLUME_SCHEME
from tests.analysis.test_ready_schemes import SKULL

SCHEME = read_scheme("cephalometry_full")
POINTS = np.array([SKULL[SCHEME.short_labels[name]][::-1] for name in SCHEME.landmarks]) * (-1, 1.0)
SPACING = (0.2, 0.5)
CALIBRATION = Calibration(SPACING, CalibrationSource.FILE)


@pytest.mark.parametrize("name", ["SNA", "ANB", "FMA", "IMPA", "U1-NA angle", "Interincisal angle"])
def test_draw_measurements_gives_circular_arc_that_spans_the_angle(name):
    drawing = draw_measurements(SCHEME, POINTS / SPACING, CALIBRATION, [name])
    [arc], [label] = drawing.arcs * SPACING, drawing.value_labels
    chords = np.diff(arc, axis=0) @ (1, 1j)
    np.testing.assert_allclose(abs(chords), abs(chords[0]))
    degrees = abs(np.angle(chords[1] / chords[0], deg=True)) * len(chords)
    assert label.text.endswith(f" {degrees:.1f}°")
    np.testing.assert_allclose(label.anchor * SPACING, arc[len(arc) // 2])


def test_draw_measurements_puts_arcs_at_their_vertex_with_distinct_radii():
    arcs = draw_measurements(SCHEME, POINTS, names=["SNA", "SNB", "ANB"]).arcs
    radii = np.linalg.norm(arcs - POINTS[1], axis=2)
    np.testing.assert_allclose(np.ptp(radii, axis=1), 0, atol=1e-9)
    assert (np.diff(radii[:, 0]) > 1).all()


def test_draw_measurements_gives_constructions_of_only_the_chosen_measurements():
    drawing = draw_measurements(SCHEME, POINTS / SPACING, CALIBRATION, ["Wits"])
    assert [label.text for label in drawing.name_labels] == ["A", "B", "M6", "P4", "OP", "AO", "BO"]
    [label] = drawing.value_labels
    np.testing.assert_allclose(label.anchor, drawing.constructed_points.mean(axis=0))


@pytest.mark.parametrize(
    ("scheme", "points"),
    [(SCHEME, POINTS), (PLANAR_SCHEME, PLANAR_POINTS), (VOLUME_SCHEME, VOLUME_POINTS)],
)
@pytest.mark.parametrize("missing", [slice(0), slice(3, 4), slice(None)])
def test_draw_measurements_is_finite_for_every_kind(scheme, points, missing):
    points = points.copy()
    points[missing] = np.nan
    drawing = draw_measurements(scheme, points)
    anchors = [label.anchor for label in drawing.value_labels + drawing.name_labels]
    for array in (drawing.segments, drawing.arcs, drawing.constructed_points, anchors):
        assert np.isfinite(array).all()
    assert bool(drawing.value_labels) == (missing != slice(None))


def test_place_labels_fits_a_whole_analysis_without_covering_points_or_labels():
    points = 3 * POINTS  # The size on a 768-pixel screen.
    drawing = draw_measurements(SCHEME, points, names=SCHEME.analyses["Steiner"])
    labels = drawing.name_labels + drawing.value_labels
    bounds = np.array([(-200, -200), (500, 550)])
    boxes = place_labels(
        np.array([label.anchor for label in labels]),
        np.array([(16, 7 * len(label.text)) for label in labels]),
        points,
        segments=drawing.segments,
        bounds=bounds,
    )
    assert len(boxes) == len(labels)
    for first, second in combinations(boxes.values(), 2):
        assert (first[1] <= second[0]).any() or (second[1] <= first[0]).any()
    for minimum, maximum in boxes.values():
        assert (minimum >= bounds[0]).all() and (maximum <= bounds[1]).all()
        distances = np.linalg.norm(points.clip(minimum, maximum) - points, axis=1)
        assert distances.min() >= POINT_RADIUS


def test_place_labels_avoids_a_line_through_the_anchor():
    line = np.array([[(0, -200), (0, 200.0)]])
    [box] = place_labels(np.zeros((1, 2)), np.array([(16, 60)]), line[0], segments=line).values()
    assert box[0, 0] > 0 or box[1, 0] < 0
