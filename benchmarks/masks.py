"""Dice of `predict --masks` on `mandible`, the mask round trip, and the time to derive outlines."""

import csv
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import napari_clm
from benchmarks.common import get_data_directory, measure_command, print_header, print_row
from napari_clm.core.regions import compute_dice

FLOORS = {1: 0.93, 5: 0.955, 76: 0.968}
ROUND_TRIP_FLOOR = 0.99


def compare_directories(first: Path, second: Path) -> list[float]:
    """Return the Dice coefficient of each mask in `first` with its namesake in `second`."""
    return [
        compute_dice(*(np.asarray(Image.open(root / path.name)) > 0 for root in (first, second)))
        for path in sorted(first.glob("*.png"))
    ]


def copy_first_images(source: Path, target: Path, count: int) -> None:
    """Copy the first `count` images in the metadata.csv of `source`, with their masks."""
    (target / "masks").mkdir(parents=True)
    with (source / "metadata.csv").open() as file:
        for row in list(csv.DictReader(file))[:count]:
            shutil.copy(source / row["image"], target)
            shutil.copy((source / "masks" / row["image"]).with_suffix(".png"), target / "masks")


def main() -> int:
    data, is_met = get_data_directory("mandible"), []
    with tempfile.TemporaryDirectory() as name:
        print_header("Masks", "Mean Dice", "Lowest Dice", "Floor")
        for count, floor in FLOORS.items():
            train, output = Path(name, f"train{count}"), Path(name, f"masks{count}")
            model, table = Path(name, "model.clm"), Path(name, "points.csv")
            copy_first_images(data / "train", train, count)
            measure_command("train", train, "-o", model)
            measure_command("predict", model, data / "test", "-o", table, "--masks", output)
            dice = compare_directories(data / "test" / "masks", output)
            print_row(count, f"{np.mean(dice):.5f}", f"{min(dice):.4f}", floor)
            is_met.append(np.mean(dice) >= floor)
        napari_clm.convert(train, output := Path(name, "round_trip"), format="masks")
        dice = compare_directories(train / "masks", output)
        print_row("Round trip", f"{np.mean(dice):.4f}", f"{min(dice):.4f}", ROUND_TRIP_FLOOR)
        start_time = time.process_time()
        dataset = napari_clm.load(train)
        derived_time = time.process_time()
        napari_clm.train(dataset)
        seconds = derived_time - start_time, time.process_time() - derived_time
    print(f"\nCPU seconds: {seconds[0]:.1f} to derive outlines, {seconds[1]:.1f} to train.")
    return int(not (all(is_met) and min(dice) > ROUND_TRIP_FLOOR and seconds[0] < seconds[1]))


if __name__ == "__main__":
    raise SystemExit(main())
