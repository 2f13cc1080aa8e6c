"""The default method on each public set's test images, with dlib trained beside it.

`--no-peer` omits dlib, which takes most of the time. Set names as arguments select those sets.
"""

import csv
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

import napari_clm as clm
from benchmarks.common import (
    get_data_directory,
    import_shared_module,
    load_into_memory,
    print_header,
    print_row,
)
from napari_clm.core.example import Dataset
from napari_clm.core.parallel import map_parallel
from napari_clm.methods.fit import Fit
from napari_clm.methods.mr_clm.fit_calibration import CHI_SQUARED_90_BY_NDIM

# For each number of training images: the floor that must hold, and the goal.
TARGETS: dict[str, dict[int, tuple[float, float] | None]] = {
    "ceph": {1: (2.3, 1.7), 5: (1.6, 1.3), 20: (1.3, 1.1), 150: (1.13, 1.0)},
    "chest": {5: (5.5, 4.5), 20: (4.5, 3.8), 123: (3.8, 3.2)},
    "bioid": {5: (4.35, 3.7), 20: (4.15, 3.0), 275: (3.4, 2.3)},
    "imm": {5: (6.15, 5.4), 20: (4.85, 4.2), 180: (4.4, 3.8)},
    "wings": {5: (2.1, 1.9), 20: (1.93, 1.8), 38: (1.93, 1.7)},
    "pelvis": {20: (16.0, 8.0), 110: (10.6, 5.3)},
    "spine": {20: (30.0, 17.0), 150: (28.5, 14.0)},
    "tongue": {20: None, 183: None},
}


class Result(NamedTuple):
    error: float
    hit_percent: float
    training_seconds: float


def read_ground_truth(name: str) -> object:
    """Read the test landmarks of set `name` with the public scorer."""
    return import_shared_module("score").read(get_data_directory(name) / "test" / "landmarks.csv")


def score_points(name: str, test: Dataset, points: Sequence[np.ndarray], seconds: float) -> Result:
    """Apply the public scorer to (row, column) `points`, in the order of `test`."""
    predicted = {
        example.source.name: dict(zip(test.scheme.landmarks, image_points[:, ::-1], strict=True))
        for example, image_points in zip(test.examples, points, strict=True)
    }
    figures = import_shared_module("score").score(name, read_ground_truth(name), predicted)
    return Result(figures["mean"], figures["hit_percent"], seconds)


def count_silent_errors(name: str, test: Dataset, fits: Sequence[Fit]) -> dict[str, int]:
    """Count gross and silent errors, good images and false alarms with the public scorer."""
    with TemporaryDirectory() as directory:
        path = Path(directory) / "predicted.csv"
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(("image", "landmark", "y", "x", "sigma", "review"))
            for example, fit in zip(test.examples, fits, strict=True):
                rows = zip(test.scheme.landmarks, fit.points, fit.sigma, strict=True)
                for landmark, point, sigma in rows:
                    writer.writerow((example.source.name, landmark, *point, sigma, int(fit.review)))
        return dict(
            import_shared_module("score").count_silent_errors(read_ground_truth(name), path)
        )


def evaluate_dlib(name: str, count: int, test: Dataset) -> Result:
    peers = import_shared_module("peers")
    _, images, shapes = peers.load(get_data_directory(name) / "train", count)
    boxes = peers.boxes(name, images, shapes)
    start_time = time.perf_counter()
    locate = peers.train_dlib(images, shapes, boxes)
    seconds = time.perf_counter() - start_time
    _, images, shapes = peers.load(get_data_directory(name) / "test")
    predicted = map(locate, images, peers.boxes(name, images, shapes), strict=False)
    return score_points(name, test, [points[:, ::-1] for points in predicted], seconds)


def compute_coverage_percent(fits: Sequence[Fit], test: Dataset) -> float:
    """Return the percentage of ground truth points that lie in their 90% ellipses."""
    pairs = zip(fits, test.examples, strict=True)
    errors = np.array([fit.points - example.landmarks.points for fit, example in pairs])
    precisions = np.linalg.inv([fit.point_covariances for fit in fits])
    distances = np.einsum("tia,tiab,tib->ti", errors, precisions, errors)
    return float(100 * np.mean(distances[~np.isnan(distances)] <= CHI_SQUARED_90_BY_NDIM[2]))


def report_accuracy(name: str, count: int, train: Dataset, test: Dataset) -> None:
    start_time = time.perf_counter()
    model = clm.train(train, first=count)
    seconds = time.perf_counter() - start_time
    fits = map_parallel(lambda example: model.locate(example.source.load()), test.examples)
    result = score_points(name, test, [fit.points for fit in fits], seconds)
    counts, target = count_silent_errors(name, test, fits), TARGETS[name][count]
    peer_error = time_ratio = "-"
    if target and count > 1 and "--no-peer" not in sys.argv:
        peer = evaluate_dlib(name, count, test)
        peer_error, time_ratio = f"{peer.error:.2f}", f"1/{peer.training_seconds / seconds:.0f}"
    print_row(
        name,
        count,
        f"{result.error:.2f}",
        *(target or ("-", "-")),
        peer_error,
        f"{result.hit_percent:.0f}%",
        f"{compute_coverage_percent(fits, test):.0f}%",
        f"{counts['silent']} of {counts['gross']}",
        f"{counts['false_alarms']} of {counts['good_images']}",
        f"{seconds:.1f} s",
        time_ratio,
    )


def main() -> None:
    clm.train(get_data_directory("wings") / "train", first=3)  # Loads the compiled kernels.
    print_header(
        *("Set", "Images", "Error", "Floor", "Goal", "dlib", "Hits", "In 90% ellipse"),
        *("Silent gross errors", "False alarms", "Training", "Of dlib's"),
    )
    for name in [name for name in TARGETS if name in sys.argv] or TARGETS:
        train, test = (
            load_into_memory(clm.load(get_data_directory(name) / split))
            for split in ("train", "test")
        )
        for count in TARGETS[name]:
            report_accuracy(name, count, train, test)


if __name__ == "__main__":
    main()
