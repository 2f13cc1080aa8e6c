"""Time image decoding, directory listing and dataset loading: python -m benchmarks.files"""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import get_data_directory, measure_seconds
from napari_clm.api.data import load
from napari_clm.io.formats.codecs.long_csv import LongCsvWriter
from napari_clm.io.images import find_images

LANDMARK_COUNT = 19


def benchmark_decoding(name: str) -> None:
    images = find_images(get_data_directory(name) / "test")[:20]
    clm_seconds = measure_seconds(lambda: [image.load().pixels.shape for image in images], 3)
    pillow_seconds = measure_seconds(
        lambda: [Image.open(image.path).convert("L").size for image in images], 3
    )
    image_ms = 1000 * clm_seconds / len(images)
    print(
        f"Decode {name} to grey: {image_ms:.1f} ms, "
        f"{clm_seconds / pillow_seconds:.2f} of Pillow's time"
    )


def benchmark_loading(image_count: int) -> float:
    points = np.random.default_rng(0).uniform(0, 60, (LANDMARK_COUNT, 2))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        Image.new("L", (64, 64)).save(directory / "0.png")
        with (directory / "landmarks.csv").open("w", newline="") as file:
            writer = LongCsvWriter(file)
            for index in range(1, image_count):
                shutil.copy(directory / "0.png", directory / f"{index}.png")
                writer.write_rows(f"{index}.png", [f"p{n}" for n in range(LANDMARK_COUNT)], points)
        list_seconds, load_seconds = (
            measure_seconds(partial(function, directory)) for function in (find_images, load)
        )
    print(
        f"{image_count:,} images: listed in {list_seconds:.2f} s; "
        f"read as DATA and checked in {load_seconds:.2f} s"
    )
    return load_seconds


def main() -> None:
    for name in ("ceph", "chest", "bioid"):
        benchmark_decoding(name)
    small_seconds, large_seconds = benchmark_loading(1_000), benchmark_loading(10_000)
    print(
        f"Ten times the images take {large_seconds / small_seconds:.1f} times as long (target: 10)"
    )


if __name__ == "__main__":
    main()
