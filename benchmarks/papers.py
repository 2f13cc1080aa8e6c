"""Repeat the two papers' experiments on the public datasets, and print each with its claim.

python -m benchmarks.papers [automatic] [paired] [displacement] [tracking] [cascade]

It takes several minutes. Models are trained on train/ and tested on test/.
"""

import sys
import time
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np

from benchmarks.common import PIXEL_MM, SUBJECT_PATTERNS, get_data_directory, with_outlines
from napari_clm.analysis.accuracy import nanmean_last_axis
from napari_clm.analysis.comparison import bootstrap_differences
from napari_clm.analysis.displacement import DIAGONAL_SUCCESS, PAIR_SUCCESS
from napari_clm.analysis.evaluation import assign_groups, evaluate_model
from napari_clm.analysis.groups import compute_group_labels
from napari_clm.analysis.inspection.cascade_comparison import (
    CascadeComparison,
    compute_training_errors,
)
from napari_clm.analysis.results import Evaluation
from napari_clm.api.data import load
from napari_clm.core.example import Dataset
from napari_clm.methods.model import Model
from napari_clm.methods.registry import METHODS, get_method
from napari_clm.methods.tracking import track_frames
from napari_clm.methods.training_set import TrainingSampleCache

PUBLISHED_METHODS = ("clm", "sos", "tst", "aam", "mr-asm", "cascade")
UNITS: dict[str, Any] = {"bioid": "m_e", "imm": "px", "chest": "mm"}
EXCLUDED_LANDMARKS = {"bioid": ("right_temple", "left_temple", "chin")}
BIOID_MAX_ERROR = 6.5
DISPLACEMENT_IMAGE_COUNT = 12
# Each claim is that the first has the lower error. AVG and PSM are the CLM's initializations.
CLAIMED_PAIRS = (
    ("PSM", "AVG"),
    ("clm", "PSM"),
    ("clm", "sos"),
    ("clm", "tst"),
    ("clm", "aam"),
    ("cascade", "mr-asm"),
)
# Displacements and success threshold, in percent of the eye distance or else of the diagonal.
DISPLACEMENTS = {
    "bioid": ((10, 20, 30, 40), PAIR_SUCCESS),
    "chest": ((5, 10, 15, 20), DIAGONAL_SUCCESS),
}

_sample_cache: TrainingSampleCache = {}


@cache
def load_split(name: str, split: str) -> Dataset:
    dataset = load(get_data_directory(name) / split, pixel_size=PIXEL_MM.get(name))
    dataset = replace(dataset, scheme=with_outlines(name, dataset.scheme))
    return assign_groups(dataset, SUBJECT_PATTERNS[name]) if name in SUBJECT_PATTERNS else dataset


@cache
def train_model(name: str, method: str, **settings: Any) -> Model:
    model_class = get_method(method)
    return model_class.train(
        load_split(name, "train"), model_class.get_settings_class()(**settings), cache=_sample_cache
    )


@cache
def evaluate_on_test_split(name: str, method: str, **settings: Any) -> Evaluation:
    model = train_model(name, method, **settings)
    return evaluate_model(
        model, load_split(name, "test"), excluded_landmarks=EXCLUDED_LANDMARKS.get(name, ())
    )


def subsample_dataset(dataset: Dataset, count: int) -> Dataset:
    return replace(dataset, examples=dataset.examples[:: max(len(dataset.examples) // count, 1)])


def print_aligned_row(label: str, *cells: object) -> None:
    texts = (f"{cell:10.2f}" if isinstance(cell, float) else f"{cell!s:>10}" for cell in cells)
    print(f"  {label:46}", *texts, flush=True)


def format_config(method: str, settings: dict[str, Any]) -> str:
    return " ".join([method, *(f"{key}={value}" for key, value in settings.items())])


def run_automatic_experiment() -> None:
    print("Claims: AVG > PSM > CLM in error; CLM beats SOS, TST and AAM.")
    print(f"Target: on bioid every method is under {BIOID_MAX_ERROR}% of the eye distance.")
    for name, unit in UNITS.items():
        print_aligned_row(
            f"{name} ({unit})", "mean", "median", "flagged", "their mean", "sigma/rms"
        )
        configs: list[tuple[str, dict[str, Any]]] = [(method, {}) for method in PUBLISHED_METHODS]
        configs.append(("clm", {"features": "gradient", "levels": 2, "resolution": 128}))
        configs += [("clm", {"detector": "face"})] if name == "bioid" else []
        for method, settings in configs:
            result = evaluate_on_test_split(name, method, **settings)
            if method == "clm" and "levels" not in settings:
                for start in result.starts:
                    errors = result.image_errors(unit, start)
                    print_aligned_row(
                        format_config(start, settings), errors.mean(), np.median(errors)
                    )
            errors = result.image_errors(unit)
            is_unflagged = ~np.array([trial.review for trial in result.trials])
            expected, actual = (
                result.expected_errors(unit)[is_unflagged],
                result.errors(unit)[is_unflagged],
            )
            ratio = np.sqrt(np.mean(expected[~np.isnan(actual)] ** 2) / np.nanmean(actual**2))
            print_aligned_row(
                format_config(method, settings),
                errors.mean(),
                np.median(errors),
                (~is_unflagged).sum(),
                "-" if is_unflagged.all() else errors[~is_unflagged].mean(),
                ratio,
            )


def run_paired_experiment() -> None:
    print("Each claim as a paired difference, with its 95% bootstrap interval by subject.")
    for name, unit in UNITS.items():
        clm_result = evaluate_on_test_split(name, "clm")
        errors = {start: clm_result.errors(unit, start) for start in clm_result.starts} | {
            method: evaluate_on_test_split(name, method).errors(unit)
            for method in PUBLISHED_METHODS
        }
        subjects = compute_group_labels(
            [trial.example for trial in clm_result.trials], whole_files=True
        )
        print_aligned_row(
            f"{name} ({unit}), {len(set(subjects))} subjects",
            *("error", "baseline", "difference", "low", "high", "better at", "worse at"),
        )
        for label, baseline in CLAIMED_PAIRS:
            overall, *by_landmark = bootstrap_differences(
                errors[label] - errors[baseline], subjects
            )
            print_aligned_row(
                f"{label} minus {baseline}",
                *(np.nanmean(errors[key]) for key in (label, baseline)),
                *(overall.mean, overall.low, overall.high),
                sum(difference.high < 0 for difference in by_landmark),
                sum(difference.low > 0 for difference in by_landmark),
            )


def run_displacement_experiment() -> None:
    print("Claim: the CLM is more accurate than the AAM, and converges from further.")
    # One level each, as in the paper, with templates that roughly cover a face; then three each.
    configs = [("clm", {}), ("clm", {"resolution": 56}), ("aam", {"levels": 1})]
    configs += [("aam", {"levels": 1, "resolution": 56}), ("clm", {"levels": 3}), ("aam", {})]
    for name, (displacements, success_threshold) in DISPLACEMENTS.items():
        print_aligned_row(
            f"{name}: share under m_e {success_threshold:g}%",
            *(f"at {displacement}%" for displacement in displacements),
            "median m_e",
        )
        for method, settings in [*configs, ("sos", {}), ("tst", {})]:
            result = evaluate_model(
                train_model(name, method, **settings),
                subsample_dataset(load_split(name, "test"), DISPLACEMENT_IMAGE_COUNT),
                displacements=displacements,
                excluded_landmarks=EXCLUDED_LANDMARKS.get(name, ()),
            )
            median_error = np.median(result.displaced_errors()[0])
            print_aligned_row(
                format_config(method, settings),
                *result.convergence(success_threshold),
                median_error,
            )


def run_tracking_experiment() -> None:
    print("Claim: the CLM tracks better than the AAM.")
    print("Target: tracking takes less time than locating, and has at most 1.15 of its error.")
    frames = sorted(load_split("tongue", "test").examples, key=lambda example: example.source.name)
    clips = [
        [frame.source.load() for frame in clip]
        for _, clip in groupby(frames, lambda example: example.source.name.partition("-")[0])
    ]
    ground_truth = np.array([frame.landmarks.points for frame in frames])
    print_aligned_row("tongue (px)", "located", "tracked", "ratio", "time ratio", "searched")
    for method in METHODS:
        model = train_model("tongue", method)
        assert model.scheme.landmarks == load_split("tongue", "test").scheme.landmarks
        model.locate(clips[0][0])
        start_time = time.process_time()
        located = [model.locate(image).points for clip in clips for image in clip]
        split_time = time.process_time()
        tracked_frames = [
            tracked_frame for clip in clips for tracked_frame in track_frames(model, clip)
        ]
        ratio = (time.process_time() - split_time) / (split_time - start_time)
        locate_error, track_error = (
            nanmean_last_axis(np.linalg.norm(points - ground_truth, axis=-1)).mean()
            for points in (located, [tracked_frame.fit.points for tracked_frame in tracked_frames])
        )
        print_aligned_row(
            method,
            locate_error,
            track_error,
            track_error / locate_error,
            ratio,
            sum(tracked_frame.redetected for tracked_frame in tracked_frames),
        )


def run_cascade_experiment() -> None:
    print("Claim: the cascade has 46% less error than MR-ASM on training images, 14% on others.")
    for name in ("imm", "chest"):
        unit, model = UNITS[name], train_model(name, "cascade")
        sizes = [len(stage.model.training_images) for stage in model.stages]
        print_aligned_row(
            f"{name} ({unit}), stages {sizes}",
            "train",
            "gain %",
            "test",
            "gain %",
            "at stage 1",
        )
        train, test = comparisons = [
            CascadeComparison.from_test_set(
                model, train_model(name, "mr-asm"), load_split(name, split)
            )
            for split in ("train", "test")
        ]
        baseline_errors = np.array([result.baseline_errors.mean() for result in comparisons])
        first_stage_fraction = test.count_answers(1)[0] / len(test.baseline_errors)
        for label, errors, *fractions in (
            ("mr-asm", baseline_errors, 1.0),
            (
                "cascade",
                [result.get_cascade_errors(1).mean() for result in comparisons],
                first_stage_fraction,
            ),
            ("best stage for each image", [train.best_routing_error, test.best_routing_error]),
        ):
            gains = 100 * (1 - np.array(errors) / baseline_errors)
            print_aligned_row(label, errors[0], gains[0], errors[1], gains[1], *fractions)
        if training_errors := compute_training_errors(model):
            gain = 100 * (1 - training_errors[1] / training_errors[0])
            print_aligned_row("each image by its own stage", "", gain)


def main(names: tuple[str, ...] = ()) -> None:
    experiments = {
        "automatic": run_automatic_experiment,
        "paired": run_paired_experiment,
        "displacement": run_displacement_experiment,
        "tracking": run_tracking_experiment,
        "cascade": run_cascade_experiment,
    }
    for name, run_experiment in experiments.items():
        if not names or name in names:
            run_experiment()


if __name__ == "__main__":
    main(tuple(sys.argv[1:]))
