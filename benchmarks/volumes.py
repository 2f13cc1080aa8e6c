"""Accuracy, calibration, speed and memory of `mr-clm` on volumes.

    python -m benchmarks.volumes [accuracy] [speed] [memory]

For the ratios to ANTs, set NAPARI_CLM_ANTS_PYTHON to a Python that has `antspyx`. Times are CPU
seconds over all threads, for both programs, so that other load matters little.
"""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

import napari_clm as clm
from benchmarks.common import SHARED, get_data_directory, load_into_memory, print_header, print_row
from napari_clm.core.example import Dataset, Example, LoadedImage
from napari_clm.core.image import VOLUME_CALIBRATION, Image
from napari_clm.methods.mr_clm.fit_calibration import CHI_SQUARED_90_BY_NDIM
from napari_clm.methods.pose import compute_bbox_diagonal
from napari_clm.project.precompile import precompile_kernels

# By dataset and training volume count: the floor and the goal of the mean error, in mm.
TARGETS = {
    "skull": {1: (0.24, 0.18), 5: (0.165, 0.13), 15: (0.145, 0.115)},
    "cardiac": {5: (9.0, 6.0), 32: (7.0, 4.5)},
    "hippocampus": {1: (2.15, 1.7), 5: (1.65, 1.3), 60: (1.5, 1.1)},
}
GROSS_ERROR_FRACTION = 0.06  # Of the diagonal, as in the shared scorer.
ATLAS_COUNT = 5
LARGE_SHAPE, LARGE_VOLUME_COUNT = (512, 512, 300), 20


@cache
def load_split(name: str, split: str) -> Dataset:
    """Return the decoded volumes of the `split` ("train" or "test") of the dataset `name`."""
    return load_into_memory(clm.load(get_data_directory(name) / split))


def measure_cpu_seconds[Result](function: Callable[[], Result]) -> tuple[Result, float]:
    """Return the result of `function`, and the CPU time that it took."""
    start_time = time.process_time()
    return function(), time.process_time() - start_time


@cache
def run_case(name: str, count: int) -> tuple[list[clm.Fit], float, float]:
    """Return the test fits, and the CPU seconds to train on `count` volumes and to locate."""
    dataset, examples = load_split(name, "train"), load_split(name, "test").examples
    model, train_seconds = measure_cpu_seconds(
        lambda: clm.train(replace(dataset, examples=dataset.examples[:count]))
    )
    fits, seconds = measure_cpu_seconds(
        lambda: [model.locate(example.source.load()) for example in examples]
    )
    return fits, train_seconds, seconds / len(fits)


def report_accuracy() -> None:
    """Print the errors, silent errors and coverage of fully automatic searches."""
    print_header(
        *("Set", "n", "Mean, mm", "Floor", "Goal", "Worst volume", "Gross", "Silent", "Flagged"),
        *("In 90% ellipsoid", "Train, CPU s", "Locate, CPU s"),
    )
    for name, targets in TARGETS.items():
        ground_truth = np.array([e.landmarks.points for e in load_split(name, "test").examples])
        diagonals = np.array([compute_bbox_diagonal(points) for points in ground_truth])
        for count, (floor, goal) in targets.items():
            fits, train_seconds, locate_seconds = run_case(name, count)
            offsets = np.array([fit.points for fit in fits]) - ground_truth
            errors = np.linalg.norm(offsets, axis=2)
            precisions = np.linalg.inv([fit.point_covariances for fit in fits])
            distances = np.einsum("tia,tiab,tib->ti", offsets, precisions, offsets)
            is_flagged = np.array([fit.review for fit in fits])
            is_gross = errors > GROSS_ERROR_FRACTION * diagonals[:, None]
            is_silent = is_gross & (errors > [3 * fit.sigma for fit in fits]) & ~is_flagged[:, None]
            print_row(
                *(name, count, f"{errors.mean():.3f}", floor, goal),
                f"{errors.mean(axis=1).max():.2f}",
                f"{is_gross.sum()} of {errors.size}",
                is_silent.sum(),
                f"{is_flagged.sum()} of {len(fits)}",
                f"{np.mean(distances <= CHI_SQUARED_90_BY_NDIM[3]):.0%}",
                *(f"{train_seconds:.1f}", f"{locate_seconds:.2f}"),
            )


def report_speed() -> None:
    """Print the time ratios to ANTs. It is timed on one atlas and one volume, and scaled."""
    if not (python := os.environ.get("NAPARI_CLM_ANTS_PYTHON")):
        print("Skipped the ratios to ANTs: set NAPARI_CLM_ANTS_PYTHON.")
        return
    print_header("Set", "ANTs, five atlases, CPU s", "Locate / ANTs", "Train on five / ANTs")
    for name in TARGETS:
        start_times, start_time = os.times(), time.perf_counter()
        output = subprocess.check_output(
            [python, SHARED / "peers_3d.py", get_data_directory(name), "1", "1"]
        )
        cpu_seconds = sum(os.times()[2:4]) - sum(start_times[2:4])
        # The peer reports the wall time of the registration alone, without imports and reading.
        fraction = json.loads(output)["seconds_a_volume"] / (time.perf_counter() - start_time)
        peer_seconds = ATLAS_COUNT * cpu_seconds * fraction
        _, train_seconds, locate_seconds = run_case(name, ATLAS_COUNT)
        ratios = (f"1/{peer_seconds / seconds:.1f}" for seconds in (locate_seconds, train_seconds))
        print_row(name, f"{peer_seconds:.1f}", *ratios)


@dataclass(frozen=True, eq=False)
class EnlargedImage(LoadedImage):
    """An `ImageSource` that resamples its volume to `LARGE_SHAPE` on each load."""

    def load(self) -> Image:
        factors = np.divide(self.image.pixels.shape, LARGE_SHAPE)
        voxels = self.image.pixels.astype(np.int16)
        for axis, side in enumerate(LARGE_SHAPE):
            voxels = voxels.take(((np.arange(side) + 0.5) * factors[axis]).astype(int), axis)
        scaling = np.diag([*factors, 1])
        scaling[:3, 3] = (factors - 1) / 2
        return Image(voxels, VOLUME_CALIBRATION, affine=self.image.grid.affine @ scaling)


def report_memory() -> None:
    """Print the peak memory of training on large volumes that the object fills."""
    dataset = load_split("skull", "train")
    examples = tuple(
        Example(EnlargedImage(example.source.name, example.source.load()), example.landmarks)
        for example in (2 * dataset.examples)[:LARGE_VOLUME_COUNT]
    )
    model, seconds = measure_cpu_seconds(lambda: clm.train(replace(dataset, examples=examples)))
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    example = load_split("skull", "test").examples[0]
    image = EnlargedImage("test", example.source.load()).load()
    fit, locate_seconds = measure_cpu_seconds(lambda: model.locate(image))
    error = np.linalg.norm(fit.points - example.landmarks.points, axis=1).mean()
    print_header("Volumes", "Peak memory, GB", "Train, CPU s", "Locate, CPU s", "Error, mm")
    print_row(
        f"{len(examples)} of {'x'.join(map(str, LARGE_SHAPE))}",
        *(f"{value:.2f}" for value in (peak_gigabytes, seconds, locate_seconds, error)),
    )


if __name__ == "__main__":
    precompile_kernels(lambda *_: None, 3)
    reports = {"memory": report_memory, "accuracy": report_accuracy, "speed": report_speed}
    for report_name in sys.argv[1:] or reports:
        reports[report_name]()
        print()
