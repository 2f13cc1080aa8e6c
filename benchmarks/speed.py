"""The default method's retraining, locating, tracking, memory and start-up, against dlib's."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import napari_clm as clm
from benchmarks.common import (
    get_data_directory,
    import_shared_module,
    load_into_memory,
    measure_command,
    measure_seconds,
    print_header,
    print_row,
)
from napari_clm.core.image import Image
from napari_clm.methods.registry import DEFAULT_METHOD, get_method
from napari_clm.methods.tracking import track_frames

TIMED_IMAGES, ROUNDS, FRAMES = 40, 5, 5


def print_ratio(
    description: str, measured: float, baseline: float, unit: str, floor: str, goal: str
) -> None:
    print_row(
        description,
        f"{measured:.3g} {unit}",
        f"{baseline:.3g} {unit}",
        f"{measured / baseline:.3f}",
        floor,
        goal,
    )


def time_dlib_training(name: str, count: int | None) -> tuple[float, object]:
    peers, trained = import_shared_module("peers"), []
    _, images, shapes = peers.load(get_data_directory(name) / "train", count)
    boxes = peers.boxes(name, images, shapes)
    return measure_seconds(
        lambda: trained.append(peers.train_dlib(images, shapes, boxes))
    ), trained[0]


def benchmark_retraining() -> None:
    data, method, cache = (
        clm.load(get_data_directory("ceph") / "train"),
        get_method(DEFAULT_METHOD),
        {},
    )
    method.train(replace(data, examples=data.examples[:20]), cache=cache)
    measured = measure_seconds(
        lambda: method.train(replace(data, examples=data.examples[:21]), cache=cache)
    )
    description = "Retrain on `ceph` after the 21st image; dlib on 20"
    print_ratio(description, measured, time_dlib_training("ceph", 20)[0], "s", "0.05", "0.01")


def _prepare_model_and_images(name: str) -> tuple[clm.Model, list[Image]]:
    test = load_into_memory(clm.load(get_data_directory(name) / "test"), TIMED_IMAGES)
    return clm.train(get_data_directory(name) / "train"), [
        each.source.load() for each in test.examples
    ]


def _time_interleaved(*task_lists: list[Callable[[], object]]) -> list[float]:
    """Return each list's mean time in ms, interleaving them so that load affects all alike."""
    rounds = [
        [[measure_seconds(job) for job in turn] for turn in zip(*task_lists, strict=True)]
        for _ in range(ROUNDS)
    ]
    return (1000 * np.min(rounds, axis=0).mean(axis=0)).tolist()


def _make_search_tasks(model: clm.Model, images: list[Image]) -> list[Callable[[], object]]:
    return [partial(model.locate, image) for image in images]


def benchmark_locating() -> None:
    import dlib

    detect, (_, predict) = dlib.get_frontal_face_detector(), time_dlib_training("bioid", 2)

    def locate_with_dlib(pixels: np.ndarray) -> None:
        for box in detect(pixels):
            predict(pixels, (box.left(), box.top(), box.right(), box.bottom()))

    model, images = _prepare_model_and_images("bioid")

    def make_tracking_task(image: Image) -> Callable[[], object]:
        """The image drifts by two pixels a frame; the first frame's points are given."""
        clip = [Image(np.roll(image.pixels, 2 * k, axis=1)) for k in range(FRAMES)]
        start = model.locate(image).points
        return lambda: list(track_frames(model, clip, start))

    baseline, located, tracked = _time_interleaved(
        [partial(locate_with_dlib, np.array(image.pixels)) for image in images],
        _make_search_tasks(model, images),
        [make_tracking_task(image) for image in images],
    )
    description = "Locate in a `bioid` image; dlib's face detector, then dlib"
    print_ratio(description, located, baseline, "ms", "2.5", "0.5")
    print_ratio(
        "Track a frame of that size; the same", tracked / FRAMES, baseline, "ms", "1", "0.25"
    )
    chest, ceph = _time_interleaved(
        *(_make_search_tasks(*_prepare_model_and_images(n)) for n in ("chest", "ceph"))
    )
    print_ratio("Locate on `chest` (166 points); on `ceph` (19)", chest, ceph, "ms", "4", "2")


def benchmark_commands(output_directory: Path) -> None:
    directory = get_data_directory("ceph") / "train"
    cost = measure_command("train", directory, "-o", output_directory / "ceph.clm")
    description = "The whole `train` command on `ceph`; dlib's training alone"
    print_ratio(description, cost.wall_seconds, time_dlib_training("ceph", None)[0], "s", "1", "-")
    decoded = len(clm.load(directory).examples) * 1935 * 2400 / 1e6
    print_ratio(
        "Its peak memory; the decoded images", cost.peak_megabytes, decoded, "MB", "0.75", "0.33"
    )
    measured = min(measure_command("--help").wall_seconds for _ in range(3))
    baseline = measure_seconds(
        lambda: subprocess.run([sys.executable, "-c", "import numpy"], check=True), 3
    )
    print_ratio("`napari-clm --help`; Python importing NumPy", measured, baseline, "s", "-", "-")


def main() -> None:
    print_header("Work; what it is set against", "Ours", "Against", "Ratio", "Floor", "Goal")
    benchmark_retraining()
    benchmark_locating()
    with TemporaryDirectory() as output_directory:
        benchmark_commands(Path(output_directory))


if __name__ == "__main__":
    main()
