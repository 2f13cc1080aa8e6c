"""Reuse of trained models between tests.

Training is a function of the samples and the settings, which `tests/methods` verifies. Tests of the
window, the project and the manual train on the same few images many times.
"""

import inspect
from contextlib import contextmanager

import pytest

from napari_clm.core.progress import ignore_progress
from napari_clm.methods.registry import METHODS, get_method

_models = {}


@contextmanager
def cache_training():
    """Make the `from_training_set` of every method return an earlier model for equal arguments."""
    with pytest.MonkeyPatch.context() as patch:
        for method in map(get_method, METHODS):
            train = inspect.getattr_static(method, "from_training_set").__func__
            patch.setattr(method, "from_training_set", classmethod(_wrap_with_cache(train)))
        yield


def _wrap_with_cache(train):
    def train_once(method, training_set, settings, progress=ignore_progress):
        samples = tuple(
            (sample.digest, sample.group, sample.points.tobytes(), sample.from_model.tobytes())
            for sample in training_set.samples
        )
        key = method, repr(settings), training_set.scheme.model_dump_json(), samples
        if key in _models:
            progress(1.0, "Learning patches")  # It raises if the job was cancelled.
        else:
            _models[key] = train(method, training_set, settings, progress)
        return _models[key]

    return train_once
