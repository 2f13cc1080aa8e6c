"""Measure how `predict` scales with cohort size, and compare it with dlib on radiographs."""

import shutil
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import PIL.Image

import napari_clm as clm
from benchmarks.common import (
    get_data_directory,
    import_shared_module,
    measure_command,
    measure_seconds,
)

TRAINING_IMAGE_COUNT = 20


def main() -> None:
    with TemporaryDirectory() as temporary_directory:
        benchmark_cohort_sizes(Path(temporary_directory))
        benchmark_radiographs(Path(temporary_directory))


def list_image_paths(directory: Path) -> list[Path]:
    return [example.source.path for example in clm.load(directory).examples if example.source.path]


def benchmark_cohort_sizes(temporary_directory: Path) -> None:
    """Measure the time and memory of the whole command on copies of the `bioid` test images."""
    bioid, model = get_data_directory("bioid"), temporary_directory / "bioid.clm"
    clm.save_model(clm.train(bioid / "train", first=TRAINING_IMAGE_COUNT), model)
    images = list_image_paths(bioid / "test")
    clm.predict(model, images[0])  # Compiles the search, if this is its first use.
    usages = []
    for count in (1, 500, 5000):
        (directory := temporary_directory / str(count)).mkdir()
        for index, image in enumerate(islice(cycle(images), count)):
            shutil.copyfile(image, directory / f"{index}{image.suffix}")
        usages.append(
            usage := measure_command(
                "predict", model, directory, "-o", temporary_directory / "found.csv"
            )
        )
        print(
            f"predict on {count:>5,}: {usage.wall_seconds:6.2f} s, "
            f"{usage.cpu_seconds:6.2f} s of CPU, {usage.peak_megabytes:.0f} MB"
        )
    startup, small_cohort, large_cohort = np.array(usages)
    wall_ratio, cpu_ratio, _ = (large_cohort - startup) / (small_cohort - startup)
    print(
        f"5,000 against 500, after start-up: {wall_ratio:.1f} times as long and "
        f"{cpu_ratio:.1f} times the CPU (target 10), in "
        f"{usages[2].peak_megabytes / usages[1].peak_megabytes:.2f} times the memory (target 1)"
    )


def benchmark_radiographs(temporary_directory: Path) -> None:
    """Time prediction from cephalogram files, including decoding, against Pillow and dlib."""
    ceph, peers = get_data_directory("ceph"), import_shared_module("peers")
    model = clm.train(ceph / "train", first=TRAINING_IMAGE_COUNT)
    paths = list_image_paths(ceph / "test")
    # dlib's speed depends on the number and depth of its trees, not on the training set size.
    _, images, shapes = peers.load(ceph / "train", 2)
    boxes = peers.boxes("ceph", images, shapes)
    locate = peers.train_dlib(images, shapes, boxes)

    def predict_with_dlib() -> None:
        for path in paths:
            locate(np.array(PIL.Image.open(path).convert("L")), boxes[0])

    clm_seconds = measure_seconds(
        lambda: clm.predict_to_csv(model, ceph / "test", temporary_directory / "found.csv"), 3
    )
    dlib_seconds = measure_seconds(predict_with_dlib, 3)
    print(
        f"A folder of ceph files to a CSV: {1000 * clm_seconds / len(paths):.1f} ms an image; "
        f"Pillow, then dlib: {1000 * dlib_seconds / len(paths):.1f} ms; "
        f"ratio {clm_seconds / dlib_seconds:.2f} (floor 0.9, goal 0.4)"
    )


if __name__ == "__main__":
    main()
