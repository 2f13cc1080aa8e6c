"""Small data sets on disk, with asymmetric shapes on non-square images."""

import numpy as np
from PIL import Image

from napari_clm.api.convert import convert
from napari_clm.io.formats import FormatOptions
from napari_clm.io.formats.codecs.long_csv import LongCsvWriter
from napari_clm.io.formats.writing import WRITABLE_FORMATS

HEIGHT, WIDTH = 60, 90
NAMES = ("tip", "Base", "left eye", "N", "n", "01", "1", "öhrchen", "x", "a,b", "z9", "z10")
IMAGES = ("001.png", "img 2.png", "deeper/001.png")
ONE_BASED_OPTIONS = FormatOptions(origin=1)


def make_shapes(seed, gaps=True):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, (HEIGHT - 1, WIDTH - 1), (len(IMAGES), len(NAMES), 2)).round(3)
    if gaps:
        for image, missing in enumerate(rng.permutation(len(NAMES))[:6].reshape(3, 2)):
            points[image, missing] = np.nan
    return points


def write_blank_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (WIDTH, HEIGHT)).save(path)


def write_data(directory, points, names=NAMES):
    for image in IMAGES:
        write_blank_image(directory / image)
    with (directory / "landmarks.csv").open("w", encoding="utf-8", newline="") as file:
        writer = LongCsvWriter(file)
        for image, image_points in zip(IMAGES, points, strict=True):
            writer.write_rows(image, names, image_points)
    return directory


def export_dataset(data, name, options=ONE_BASED_OPTIONS):
    """Convert `data` to the format `name`, and return the output path and the notes."""
    format = WRITABLE_FORMATS[name]
    target = data.parent / (name if format.per_image else name + format.suffixes[0])
    return target, convert(data, target, format=name, options=options)


def stack_points(dataset):
    by_name = {example.source.name: example.landmarks.points for example in dataset.examples}
    return np.array([by_name[image] for image in IMAGES])
