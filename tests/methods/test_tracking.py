"""The tracker's decisions, on a scripted model; test_contract.py tracks with the real ones."""

import numpy as np

from napari_clm.core.scheme import Scheme
from napari_clm.methods.fit import Fit, list_score_reasons
from napari_clm.methods.tracking import track_frames

SQUARE = np.array([(0, 0), (0, 10), (10, 0), (10, 10)], float)


class ScriptedModel:
    """A frame is its own global search result; `follow` maps a start to a fit."""

    scheme = Scheme(landmarks=tuple("abcd"))

    def __init__(self, follow):
        self.follow = follow

    def locate(self, frame, start=None):
        return frame if start is None else self.follow(start)


def test_track_recovers_from_a_false_initial_detection():
    frames = [Fit(SQUARE + 50, 0.5, ""), *[Fit(SQUARE, 0.9, "")] * 11]
    results = list(track_frames(ScriptedModel(lambda start: Fit(start, 0.5, "")), frames))
    assert [result.fit.points[0, 0] for result in results] == [50, 50] + [0] * 10
    assert sum(result.redetected for result in results) == 3


def test_track_keeps_a_given_start_despite_a_higher_score():
    frames = [Fit(SQUARE, 0.9, "")] * 12
    results = list(
        track_frames(ScriptedModel(lambda start: Fit(start + 1, 0.5, "")), frames, SQUARE + 50)
    )
    assert not any(result.redetected for result in results)
    np.testing.assert_array_equal(results[-1].fit.points, SQUARE + 62)


def test_track_resets_a_drifting_fit_unless_detection_fails():
    model = ScriptedModel(lambda start: Fit(0.95 * start, 1.0, ""))
    for review_threshold, min_size in ((0.4, 8), (0.6, 10 * 0.95**30)):
        reasons = list_score_reasons(0.5, review_threshold)
        results = list(
            track_frames(model, [Fit(SQUARE, 0.5, "", review_reasons=reasons)] * 30, SQUARE)
        )
        assert any(result.lost for result in results)
        assert min_size * 0.99 < min(result.fit.points.max() for result in results) < min_size * 1.1
