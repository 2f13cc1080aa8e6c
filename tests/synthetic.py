"""Synthetic labelled images: a lobed disc and three spots on a textured background."""

import numpy as np
from scipy.ndimage import gaussian_filter

from napari_clm.core.example import Dataset, Example, LoadedImage
from napari_clm.core.image import Image
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.scheme import Outline, Scheme

RIM = tuple(f"rim_{number}" for number in range(1, 9))
SCHEME = Scheme(
    landmarks=(*RIM, "big_spot", "small_spot", "dark_spot"),
    outlines=[Outline(name="rim", landmarks=RIM, closed=True)],
    reference=("rim_1", "rim_5"),
)
SPOTS = ((-0.4 - 0.3j, 0.16, 110), (-0.3 + 0.45j, 0.09, 110), (0.45 + 0.1j, 0.12, -70))


def make_synthetic_image(seed, size=(120, 150), radius=32.0, angle=0.0):
    """Return an 8-bit image and its (11, 2) points. Pose and shape vary with `seed`."""
    rng = np.random.default_rng(seed)
    center = complex(*(np.array(size) / 2 + rng.uniform(-12, 12, 2)))
    scale_rotation = radius * np.exp(rng.normal(0, 0.05) + 1j * (angle + rng.normal(0, 0.07)))
    elongation, lobe_amplitude = rng.normal(0.1, 0.04), rng.normal(0.08, 0.02)

    def compute_rim_radius(theta):
        return 1 + elongation * np.cos(2 * theta) + lobe_amplitude * np.sin(3 * theta)

    rows, columns = np.indices(size)
    z = (rows + 1j * columns - center) / scale_rotation
    inside = 1 / (1 + np.exp(np.clip((abs(z) - compute_rim_radius(np.angle(z))) * 40, -50, 50)))
    pixels = 40 + 70 * inside + 40 * gaussian_filter(rng.normal(size=size), 3)
    theta = np.arange(8) * np.pi / 4
    points = list(compute_rim_radius(theta) * np.exp(1j * theta))
    for position, width, contrast in SPOTS:
        points.append(position + complex(*rng.normal(0, 0.04, 2)))
        pixels += contrast * np.exp(-((abs(z - points[-1]) / width) ** 2))
    pixels += rng.normal(0, 2, size)
    image_points = center + scale_rotation * np.array(points)
    return np.clip(pixels, 0, 255).astype(np.uint8), np.column_stack(
        [image_points.real, image_points.imag]
    )


def make_example(seed, **options):
    pixels, points = make_synthetic_image(seed, **options)
    return Example(LoadedImage(f"{seed:03}.png", Image(pixels)), Landmarks.at(points))


def make_dataset(seeds, **options):
    return Dataset(SCHEME, tuple(make_example(seed, **options) for seed in seeds))


def compute_mean_error(predicted, expected):
    return float(np.nanmean(np.linalg.norm(predicted - expected, axis=-1)))
