"""Synthetic masks: an asymmetric lobed shape in varying poses, and images of it."""

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

SHAPE = (110, 140)


def make_mask(seed, angle=0.0, center=None, radius=32.0, shape=SHAPE):
    """Return a boolean mask, and the (row, column) of its tip. Pose and shape vary with `seed`."""
    rng = np.random.default_rng(seed)
    center = complex(*(np.divide(shape, 2) + rng.uniform(-5, 5, 2) if center is None else center))
    factor = radius * np.exp(rng.normal(0, 0.04) + 1j * (angle + rng.normal(0, 0.05)))
    elongation = rng.normal(0.12, 0.02)

    def compute_radius(theta):
        spike = 0.35 * np.exp(-abs(theta) / 0.25)
        return 0.9 + elongation * np.cos(2 * theta) + 0.1 * np.sin(3 * theta) + spike

    rows, columns = np.indices(shape)
    z = (rows + 1j * columns - center) / factor
    tip = center + factor * compute_radius(0.0)
    return abs(z) < compute_radius(np.angle(z)), np.array([tip.real, tip.imag])


def write_image(path, labels, seed=0):
    """Write a noisy image that is bright where `labels` is nonzero."""
    rng = np.random.default_rng(seed)
    pixels = 50 + gaussian_filter(100.0 * (labels > 0), 1) + rng.normal(0, 3, labels.shape)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)


def write_mask_data(directory, label_images):
    """Write an image NN.bmp and a mask masks/NN.png for each of `label_images`."""
    (directory / "masks").mkdir(parents=True)
    for index, labels in enumerate(label_images):
        write_image(directory / f"{index:02}.bmp", labels, index)
        Image.fromarray(labels).save(directory / "masks" / f"{index:02}.png")
    return directory


def make_label_images(seeds, label=255, **options):
    return [make_mask(seed, **options)[0] * np.uint8(label) for seed in seeds]


def read_mask(path):
    with Image.open(path) as image:
        return np.asarray(image)


def compute_overlap(first, second):
    """Return the Dice coefficient of the nonzero pixels."""
    first, second = first > 0, second > 0
    return 2 * (first & second).sum() / (first.sum() + second.sum())
