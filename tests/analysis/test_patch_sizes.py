from dataclasses import replace

import numpy as np
import pytest

from napari_clm.analysis import patch_sizes
from napari_clm.analysis.evaluation import evaluate_model
from napari_clm.analysis.patch_sizes import suggest_sizes
from napari_clm.core.errors import CancelledError, ClmError
from napari_clm.core.example import Dataset
from napari_clm.core.landmarks import Landmarks, Origin
from napari_clm.methods.registry import get_method
from tests import synthetic

METHOD = get_method("mr-clm")
POOR_SETTINGS = METHOD.get_settings_class()(patch_size=4, views=40)


def test_suggest_sizes_lowers_held_out_error():
    paired_scheme = synthetic.SCHEME.replace(pairs=[("rim_2", "rim_8"), ("rim_3", "rim_7")])
    data = Dataset(paired_scheme, synthetic.make_dataset(range(9)).examples)
    suggestion = suggest_sizes(
        data, METHOD, POOR_SETTINGS, sizes=(0.5, 1), aspect_ratios=(), linked=True
    )
    test = synthetic.make_dataset(range(100, 108))
    before, after = (
        evaluate_model(METHOD.train(data, settings), test).overall().mean
        for settings in (POOR_SETTINGS, suggestion.settings)
    )
    assert after < 0.8 * before
    assert suggestion.error_after <= suggestion.errors.min() < suggestion.error_before
    assert suggestion.landmark_errors.mean(axis=1) == pytest.approx(suggestion.errors)
    assert suggestion.settings.views == POOR_SETTINGS.views
    sizes = suggestion.settings.get_patch_sizes(paired_scheme)
    assert np.array_equal(sizes[[1, 2]], sizes[[7, 6]])


def test_suggest_sizes_selects_the_aspect_ratio_with_the_lowest_error():
    method, data = get_method("sos"), synthetic.make_dataset(range(3))
    settings = method.get_settings_class()(patch_size=0.25, alpha=5, start="avg")
    suggestion = suggest_sizes(data, method, settings, sizes=(0.25,), aspect_ratios=(4,))
    assert suggestion.aspect_ratios == (1, 4)
    assert suggestion.aspect_errors[0] == pytest.approx(suggestion.error_before)
    assert suggestion.aspect_errors[1] < suggestion.error_before
    assert suggestion.settings.patch_size == (1, 0.25)


def test_suggest_sizes_keeps_settings_without_improvement():
    good_settings = POOR_SETTINGS.replace(patch_size=1)
    assert (
        suggest_sizes(
            synthetic.make_dataset(range(6)), METHOD, good_settings, sizes=(4,), aspect_ratios=()
        ).settings
        == good_settings
    )


def test_suggest_sizes_samples_the_images_with_ground_truth(monkeypatch):
    monkeypatch.setattr(patch_sizes, "MAX_IMAGES", 4)
    data = synthetic.make_dataset(range(7))
    examples = tuple(
        replace(
            example,
            landmarks=Landmarks.at(example.landmarks.points, origin=Origin(index not in (1, 5))),
        )
        for index, example in enumerate(data.examples)
    )
    result = suggest_sizes(
        Dataset(data.scheme, examples), METHOD, POOR_SETTINGS, sizes=(4,), aspect_ratios=()
    )
    assert (result.scored_point_count, result.model_point_count) == (22, 22)


def test_suggest_sizes_is_cancellable_and_rejects_single_image():
    def cancel_task(fraction, message):
        if fraction > 0.2:
            raise CancelledError

    with pytest.raises(CancelledError):
        suggest_sizes(synthetic.make_dataset(range(3)), METHOD, POOR_SETTINGS, progress=cancel_task)
    with pytest.raises(ClmError, match=r"two|2"):
        suggest_sizes(synthetic.make_dataset(range(1)), METHOD, POOR_SETTINGS)
