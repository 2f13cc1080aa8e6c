from dataclasses import replace

from napari_clm.core.landmarks import Landmarks, LandmarkState
from napari_clm.project.landmark_operations import compute_consensus


def test_compute_consensus_prefers_manual_points_to_model_points():
    first = Landmarks(
        [[0, 0]] * 3,
        [LandmarkState.ESTIMATED, LandmarkState.PLACED, LandmarkState.PLACED],
        [0, 0, 1],
    )
    second = Landmarks([[4, 4]] * 3, [LandmarkState.PLACED] * 3, [1, 0, 1])
    assert compute_consensus([first, second]) == replace(first, points=[[0, 0], [2, 2], [2, 2]])
