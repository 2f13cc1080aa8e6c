"""The image around a shape, as evidence of the shape's rotation."""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import map_coordinates

from napari_clm.core.correspondence.curves import Shape, resample_curve
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image

type AppearanceLoader = Callable[[], FloatArray | None]
"""Returns the result of `sample_appearance`; None if the image cannot be read."""

ANGLE_COUNT = 72
RING_COUNT = 8
MIN_RADIUS, MAX_RADIUS = 0.2, 1.8  # In RMS radii of the shape.
OVERSAMPLING = 4  # Samples along each side of a cell, which are averaged against noise.


def sample_appearance(image: Image, shape: Shape, scale: FloatArray) -> FloatArray:
    """Sample `image` on rings about the center of `shape`, whose units are pixels times `scale`.

    Returns
    -------
    (RING_COUNT, ANGLE_COUNT) array
        Each ring has the mean 0. The norm is 1, or 0 if the rings are uniform. Rotating the image
        shifts the last axis.
    """
    points = np.hstack([resample_curve(c, ANGLE_COUNT) for part in shape.values() for c in part])
    radii = np.linspace(MIN_RADIUS, MAX_RADIUS, RING_COUNT * OVERSAMPLING) * points.std()
    angles = np.linspace(0, 2 * np.pi, ANGLE_COUNT * OVERSAMPLING, endpoint=False)
    grid = points.mean() + np.outer(radii, np.exp(1j * angles))
    coordinates = [grid.real / scale[0], grid.imag / scale[1]]
    samples = map_coordinates(image.pixels, coordinates, float, order=0, mode="nearest")
    rings = samples.reshape(RING_COUNT, OVERSAMPLING, ANGLE_COUNT, OVERSAMPLING).mean(axis=(1, 3))
    rings -= rings.mean(axis=1, keepdims=True)
    return np.asarray(rings / max(np.linalg.norm(rings), 1e-6 * abs(samples).max(), 1e-30))


def correlate_appearance(appearance: FloatArray, template: FloatArray) -> FloatArray:
    """Return the (ANGLE_COUNT,) dot products of `template` with each shift of `appearance`."""
    spectrum = (np.fft.rfft(template) * np.fft.rfft(appearance).conj()).sum(axis=0)
    return np.fft.irfft(spectrum, ANGLE_COUNT)
