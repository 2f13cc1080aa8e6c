import numpy as np
import pytest

from napari_clm.core.landmarks import Landmarks, LandmarkState


def test_reorder_landmarks_matches_by_name():
    landmarks = Landmarks(
        [[1, 2], [np.nan, np.nan]], [LandmarkState.ESTIMATED, LandmarkState.ABSENT], [True, False]
    )
    reordered = landmarks.reorder_landmarks(["a", "b"], ["b", "new", "a"])
    assert list(reordered.states) == [
        LandmarkState.ABSENT,
        LandmarkState.UNPLACED,
        LandmarkState.ESTIMATED,
    ]
    assert reordered.reorder_landmarks(["b", "new", "a"], ["a", "b"]) == landmarks


def test_landmarks_are_immutable():
    points = np.ones((1, 2))
    landmarks = Landmarks.at(points)
    points[:] = 5
    assert landmarks.points.tolist() == [[1, 1]]
    with pytest.raises(ValueError, match="read-only"):
        landmarks.points[0] = 0
