from dataclasses import replace
from math import inf

import numpy as np
import pytest

from napari_clm.core.errors import ClmError
from napari_clm.core.example import Dataset, LoadedImage
from napari_clm.core.image import Image
from napari_clm.io.model_file import deserialize_model, serialize_model
from napari_clm.methods.published.cascade import Cascade
from napari_clm.methods.published.settings import CascadeSettings
from napari_clm.methods.published.subsets import compute_acceptance_thresholds, find_subsets
from tests.synthetic import (
    SCHEME,
    SPOTS,
    compute_mean_error,
    make_dataset,
    make_example,
    make_synthetic_image,
)


def make_variant_example(seed):
    """A figure of a second kind, with its spots reversed, and half its rim marked well inside."""
    plain = make_example(seed)
    points, pixels = plain.landmarks.points.copy(), plain.source.load().pixels
    points[1:8:2] += 0.3 * (points[:8].mean(axis=0) - points[1:8:2])
    for spot, (_, width, contrast) in zip(points[8:], SPOTS, strict=True):
        distances = np.hypot(*(np.indices(pixels.shape) - spot[:, None, None]))
        pixels = pixels - 2 * contrast * np.exp(-((distances / (32 * width)) ** 2))
    source = LoadedImage(f"bent{seed}.png", Image(pixels))
    return replace(plain, source=source, landmarks=replace(plain.landmarks, points=points))


COMMON, RARE = (
    [make_example(seed) for seed in range(16)],
    [make_variant_example(seed) for seed in range(20, 27)],
)
MIXED = Dataset(SCHEME, (*COMMON, *RARE))


def train_cascade(data, **settings):
    return Cascade.train(data, CascadeSettings(**settings))


def list_digests(examples):
    return tuple(item.source.digest for item in examples)


def list_subset_sizes(model):
    return [len(stage.model.training_images) for stage in model.stages]


@pytest.fixture(scope="module")
def two_group_cascade():
    return train_cascade(MIXED, least_subset=5)


def test_cascade_recovers_two_synthetic_groups(two_group_cascade):
    subsets = [stage.model.training_images for stage in two_group_cascade.stages]
    assert subsets == [list_digests(COMMON), list_digests(RARE)]


def test_cascade_accepts_each_group_at_its_stage(two_group_cascade):
    for factory, group in ((make_example, COMMON), (make_variant_example, RARE)):
        for new in map(factory, range(40, 43)):
            fit = two_group_cascade.locate(new.source.load())
            *rejected, accepted = fit.attempts
            assert set(two_group_cascade.stages[accepted.stage].model.training_images) <= set(
                list_digests(group)
            )
            assert all(item.distance > item.threshold for item in rejected)
            assert accepted.distance <= accepted.threshold
            np.testing.assert_array_equal(accepted.points, fit.points)
            assert compute_mean_error(fit.points, new.landmarks.points) < 3


def test_cascade_prunes_images_above_the_mean_error(two_group_cascade):
    first, second, *_ = two_group_cascade.stages[0].rounds
    kept = np.array(first.image_digests)[np.array(first.errors) <= np.mean(first.errors)]
    assert first.image_digests == list_digests(MIXED.examples)
    assert second.image_digests == tuple(kept)
    assert (
        np.mean(two_group_cascade.stages[0].rounds[-1].errors) < two_group_cascade.error_threshold
    )


def test_with_acceptance_scales_thresholds_without_retraining(two_group_cascade):
    image = make_variant_example(40).source.load()
    assert len(two_group_cascade.with_acceptance(1000).locate(image).attempts) == 1
    assert len(two_group_cascade.with_acceptance(0).locate(image).attempts) == len(
        two_group_cascade.stages
    )


@pytest.mark.parametrize("base", ["mr-asm", "clm"])
def test_cascade_preserves_fixed_subset_order_when_saved(base):
    data = Dataset(SCHEME, (*COMMON[:5], *RARE[:4]))
    model = train_cascade(data, base=base, subsets=[list_digests(RARE)])
    model = deserialize_model(serialize_model(model))
    subsets = [stage.model.training_images for stage in model.stages]
    assert subsets == [list_digests(RARE[:4]), list_digests(COMMON[:5])]
    assert {stage.model.method for stage in model.stages} == {base}
    assert [
        len(model.locate(make_example(41).source.load()).attempts)
        for make_example in (make_variant_example, make_example)
    ] == [
        1,
        2,
    ]


def test_cascade_rejects_subsets_without_training_images():
    with pytest.raises(ClmError, match="none of the training images"):
        train_cascade(make_dataset(range(2)), subsets=[["0" * 64]])


@pytest.mark.parametrize(
    "data",
    [make_dataset(range(5)), Dataset(SCHEME, (make_example(0),) * 8)],
    ids=["five", "identical"],
)
def test_cascade_has_one_stage_for_indivisible_data(data):
    model = train_cascade(data, least_subset=4)
    assert list_subset_sizes(model) == [len(data.examples)]
    assert model.stages[0].threshold == inf
    pixels, points = make_synthetic_image(0)
    assert compute_mean_error(model.locate(Image(pixels)).points, points) < 2


def test_cascade_stops_pruning_at_least_subset():
    model = train_cascade(make_dataset(range(12)), error_threshold=0, least_subset=3, max_stages=3)
    assert list_subset_sizes(model) == [3, 3, 6]


def test_find_subsets_sorts_all_but_the_last_by_size():
    errors = np.array([1.0] * 3 + [9.0] * 5 + [50.0] * 6)
    stages, _ = find_subsets(
        len(errors), errors.__getitem__, CascadeSettings(error_threshold=2, least_subset=2)
    )
    assert [set(errors[iterations[-1].image_indices]) for iterations in stages] == [{9}, {1}, {50}]


def test_compute_acceptance_thresholds_minimizes_total_error():
    distances = np.array([[10, 20, 30, 40], [9, 9, 5, 7], [0, 0, 0, 0]], float)
    errors = np.array([[1, 1, 5, 5], [4, 4, 2, 9], [3, 3, 3, 3]], float)
    assert compute_acceptance_thresholds(distances, errors) == [25, 6]
