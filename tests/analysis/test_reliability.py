import math

import numpy as np
import pytest

from napari_clm.analysis.reliability import compute_bland_altman, compute_icc

# Table 2 of Shrout and Fleiss (1979): six targets, four judges.
RATINGS = np.array(
    [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7.0]]
)


def test_compute_icc_matches_pingouin():
    # As pingouin.intraclass_corr gives ICC(A,1), which rounds the interval to two places.
    icc = compute_icc(RATINGS)
    assert icc.value == pytest.approx(0.289764, abs=1e-6)
    assert (icc.low, icc.high) == pytest.approx((0.02, 0.76), abs=0.005)


def test_compute_icc_penalizes_constant_offset():
    values = np.arange(20.0)
    assert compute_icc(np.column_stack([values, values])) == (1, 1, 1)
    offset = compute_icc(np.column_stack([values, values + 10]))
    assert offset.low < offset.value == pytest.approx(35 / (35 + 50))


def test_compute_icc_excludes_incomplete_subjects():
    assert compute_icc(np.vstack([RATINGS, [1, np.nan, 50, 2]])) == compute_icc(RATINGS)


@pytest.mark.parametrize(
    "ratings", [RATINGS[:2], RATINGS[:, :1], np.ones((5, 2)), RATINGS * np.nan]
)
def test_compute_icc_returns_nan_for_insufficient_data(ratings):
    assert all(map(math.isnan, compute_icc(ratings)))


def test_compute_bland_altman_returns_bias_and_limits():
    ratings = np.array([[11, 10], [23, 20], [35, 30], [np.nan, 0]])
    assert compute_bland_altman(ratings) == pytest.approx((3, 3 - 3.92, 3 + 3.92))
