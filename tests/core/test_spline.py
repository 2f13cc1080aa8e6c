import numpy as np
import pytest

from napari_clm.core.errors import ClmError
from napari_clm.core.spline import NO_INDEX, resample_spline


def make_circle(degrees):
    return 100 * np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


def test_resample_spline_spaces_points_evenly_between_anchors():
    knots = make_circle([0, 45, 90, 140, 180, 230, 270, 320])
    points = resample_spline(knots, np.array([0, NO_INDEX, 9, *[NO_INDEX] * 5]), 18, closed=True)
    expected = make_circle([*range(0, 90, 10), *range(90, 360, 30)])
    np.testing.assert_allclose(points, expected, atol=2.5)
    np.testing.assert_allclose(points[[0, 9]], knots[[0, 2]], atol=1e-9)


def test_resample_spline_tolerates_repeated_knots():
    knots = np.array([(0.0, 0), (0, 10), (0, 10), (0, 40)])
    points = resample_spline(knots, np.array([0, NO_INDEX, NO_INDEX, 4]), 5, closed=False)
    np.testing.assert_allclose(points, [(0, column) for column in (0, 10, 20, 30, 40)], atol=0.01)


def test_resample_spline_rejects_too_few_knots():
    with pytest.raises(ClmError, match="at least 3"):
        resample_spline(np.array([(0, 0), (5, 5), (5, 5)]), np.arange(3), 8, closed=True)


def test_resample_spline_wraps_around_closed_outline():
    expected, indices = make_circle(np.arange(24) * 15), np.arange(2, 24, 4)
    points = resample_spline(expected[indices], indices, 24, closed=True)
    np.testing.assert_allclose(points, expected, atol=0.6)


def test_resample_spline_does_not_extrapolate_open_outline():
    points = resample_spline(np.array([(0.0, 0), (0, 8)]), np.array([1, 3]), 5, closed=False)
    np.testing.assert_allclose(points[:, 1], [np.nan, 0, 4, 8, np.nan])
