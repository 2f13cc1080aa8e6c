"""Write and read synthetic datasets, independently of the product's own readers and writers."""

import csv

import numpy as np
from PIL import Image

from tests.synthetic import SCHEME, make_synthetic_image


def write_synthetic_images(directory, seeds, name="{:03}.png", labeled=True):
    """Write one image per seed, and return the ground-truth (row, column) points by image name."""
    directory.mkdir(parents=True, exist_ok=True)
    points_by_image = {}
    for seed in seeds:
        pixels, points_by_image[name.format(seed)] = make_synthetic_image(seed)
        Image.fromarray(pixels).save(directory / name.format(seed))
    if labeled:
        write_points(directory / "landmarks.csv", points_by_image)
    return points_by_image


def write_points(path, points_by_image):
    """Write (row, column) points by image name as a CSV of image, landmark, x and y."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "landmark", "x", "y"])
        for image, points in points_by_image.items():
            for landmark, point in zip(SCHEME.landmarks, points, strict=True):
                writer.writerow(
                    [image, landmark, *("" if np.isnan(value) else value for value in point[::-1])]
                )


def read_table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_points(path, by="image"):
    """Return the (row, column) points of a CSV file, grouped by the column `by`."""
    points = {}
    for row in read_table(path):
        points.setdefault(row[by], []).append((float(row["y"]), float(row["x"])))
    return {key: np.array(rows) for key, rows in points.items()}


def make_synthetic_clip(seed, count):
    """Return (count, height, width) frames of a drifting object, and its (count, n, 2) points."""
    pixels, points = make_synthetic_image(seed)
    shifts = [(step, 2 * step) for step in range(count)]
    frames = [np.roll(pixels, shift, axis=(0, 1)) for shift in shifts]
    return np.array(frames), points + np.array(shifts)[:, None]
