"""Measure how far "Suggest sizes" lowers the test error from deliberately poor patch sizes,
and whether rectangular patches lower the cross-validated error of `clm`.
"""

from dataclasses import replace

from scipy.stats import sem

from benchmarks.common import PIXEL_MM, SUBJECT_PATTERNS, get_data_directory, with_outlines
from napari_clm.analysis.evaluation import (
    TrainingConfig,
    assign_groups,
    cross_validate,
    train_and_test,
)
from napari_clm.analysis.patch_sizes import suggest_sizes
from napari_clm.api.data import load
from napari_clm.methods.registry import get_method
from napari_clm.methods.training_set import TrainingSampleCache

TRAINING_IMAGE_COUNT, TEST_IMAGE_COUNT = 24, 40
TOO_SMALL, TOO_LARGE = 0.25, 4.0
CASES = (("ceph", "mr-clm", TOO_LARGE), ("ceph", "clm", TOO_SMALL), ("imm", "clm", TOO_LARGE))
# The first two are squares; each rectangle has the area of one of them.
SHAPES = (
    (1.0, False),
    (0.7, False),
    (1.0, True),
    ((1.4, 0.7), True),
    ((0.7, 1.4), True),
    ((1.0, 0.5), True),
    ((0.5, 1.0), True),
)
FOLD_COUNT = 3


def compare_shapes() -> None:
    """Print the error of each of `SHAPES` on `chest`, and its paired difference from the first."""
    data = load(get_data_directory("chest") / "train", pixel_size=PIXEL_MM["chest"])
    data = replace(
        data,
        scheme=with_outlines("chest", data.scheme),
        examples=data.examples[:TRAINING_IMAGE_COUNT],
    )
    method = get_method("clm")
    configs = [
        TrainingConfig(method, method.get_settings_class()(patch_size=size, align_patches=aligned))
        for size, aligned in SHAPES
    ]
    evaluations = cross_validate(data, configs, folds=FOLD_COUNT)
    print(f"chest, {FOLD_COUNT}-fold cross-validation on {TRAINING_IMAGE_COUNT} images.")
    for evaluation in evaluations:
        differences = evaluation.image_errors() - evaluations[0].image_errors()
        print(
            f"{evaluation.name:<52} {evaluation.overall().mean:.2f} {evaluation.unit}, "
            f"difference {differences.mean():+.2f} (standard error {sem(differences):.2f})"
        )


def measure_suggestions() -> None:
    print(f"Mean error on {TEST_IMAGE_COUNT} test images, trained on {TRAINING_IMAGE_COUNT}.")
    cache: TrainingSampleCache = {}
    for name, method_name, size in CASES:
        train, test = (
            load(get_data_directory(name) / split, pixel_size=PIXEL_MM.get(name))
            for split in ("train", "test")
        )
        train = replace(train, examples=train.examples[:TRAINING_IMAGE_COUNT])
        test = replace(test, examples=test.examples[:TEST_IMAGE_COUNT])
        if name in SUBJECT_PATTERNS:
            train = assign_groups(train, SUBJECT_PATTERNS[name])
        method = get_method(method_name)
        default_settings = method.get_settings_class()()
        poor_settings = default_settings.replace(patch_size=size)
        suggested = suggest_sizes(train, method, poor_settings, cache=cache).settings
        configs = [
            TrainingConfig(method, settings)
            for settings in (poor_settings, suggested, default_settings)
        ]
        evaluations = train_and_test(train, test, configs, cache=cache)
        before, after, default = (evaluation.overall().mean for evaluation in evaluations)
        print(
            f"{name:<5} {method_name:<7} size {size:g}: {before:.2f} -> {after:.2f} "
            f"{evaluations[0].unit} (target: lower) with size {suggested.patch_size:g} and "
            f"{len(suggested.patch_sizes)} of their own; default sizes {default:.2f}"
        )


def main() -> None:
    measure_suggestions()
    compare_shapes()


if __name__ == "__main__":
    main()
