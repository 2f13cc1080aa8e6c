"""Texture features of the published methods: gray values, gradients, or edges and corners."""

from typing import Literal

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.methods.jit import compile_kernel
from napari_clm.methods.pyramid import Pyramid
from napari_clm.methods.validation import validate_equal

Features = Literal["grey", "gradient"]
CHANNEL_COUNTS: dict[Features, int] = {"grey": 1, "gradient": 2}
STRUCTURE_CHANNEL_COUNT = 4
STRUCTURE_BORDER = 2  # Pixels lost on each side by `compute_structure_features`.
MIN_VARIANCE = 1e-3  # A smaller variance is rounding error, in gray levels or in features.


def sample_patches(
    pyramid: Pyramid,
    centers: FloatArray,
    axes: FloatArray,
    side: int,
    features: Features,
) -> FloatArray:
    """Return (m, channels, side, side) `features`; `centers` and `axes` as in
    `Pyramid.sample_grids`.
    """
    if features == "grey":
        return pyramid.sample_grids(centers, axes, (side, side))[:, None]
    return _compute_gradients(pyramid.sample_grids(centers, axes, (side + 2, side + 2)))


def normalize_vectors(vectors: FloatArray) -> FloatArray:
    """Scale to zero mean and unit variance along the last axis. A flat vector becomes zero."""
    size = vectors.shape[-1]
    return _normalize_rows(np.ascontiguousarray(vectors, np.float32).reshape(-1, size)).reshape(
        vectors.shape
    )


def render_patch(patch: FloatArray) -> FloatArray:
    """Convert a (channels, rows, columns) patch to one channel: for gradients, the magnitude."""
    return patch[0] if len(patch) == 1 else np.hypot(patch[0], patch[1])


@compile_kernel
def _normalize_rows(vectors: FloatArray) -> FloatArray:
    count, size = vectors.shape
    result = np.empty_like(vectors)
    for index in range(count):
        vector, target = vectors[index], result[index]
        total = energy = np.float32(0)
        for i in range(size):
            total += vector[i]
        mean = total / np.float32(size)
        for i in range(size):
            energy += (vector[i] - mean) * (vector[i] - mean)
        gain = np.float32(np.sqrt(size / energy) if energy > MIN_VARIANCE * size else 0)
        for i in range(size):
            target[i] = (vector[i] - mean) * gain
    return result


@compile_kernel
def _compute_gradients(windows: FloatArray) -> FloatArray:
    """Return g / (|g| + mean |g|) for each window, without its one-pixel border."""
    count, rows, columns = windows.shape[0], windows.shape[1] - 2, windows.shape[2] - 2
    result = np.empty((count, 2, rows, columns), np.float32)
    magnitudes = np.empty((rows, columns), np.float32)
    for index in range(count):
        gray, gradient_y, gradient_x = windows[index], result[index, 0], result[index, 1]
        total = np.float32(0)
        for y in range(rows):
            for x in range(columns):
                gradient_y[y, x] = dy = gray[y + 2, x + 1] - gray[y, x + 1]
                gradient_x[y, x] = dx = gray[y + 1, x + 2] - gray[y + 1, x]
                magnitudes[y, x] = np.sqrt(dy * dy + dx * dx)
                total += magnitudes[y, x]
        mean_magnitude = np.float32(total / magnitudes.size + np.sqrt(MIN_VARIANCE))
        for y in range(rows):
            for x in range(columns):
                gradient_y[y, x] /= magnitudes[y, x] + mean_magnitude
                gradient_x[y, x] /= magnitudes[y, x] + mean_magnitude
    return result


def compute_structure_features(gray: FloatArray) -> FloatArray:
    """Compute two gradients, edgeness and cornerness, after Scott, Cootes and Taylor (2003).

    Each measure m is normalized to m / (|m| + mean |m|), for invariance to contrast.

    Parameters
    ----------
    gray : (rows, columns) float32 ndarray

    Returns
    -------
    (4, rows - 4, columns - 4) float32 ndarray
    """
    gradients = _compute_gradients(gray[None])[0]
    return _compute_tensor_features(gradients[0], gradients[1])


@compile_kernel
def _compute_tensor_features(gradient_y: FloatArray, gradient_x: FloatArray) -> FloatArray:
    rows, columns = gradient_y.shape[0] - 2, gradient_y.shape[1] - 2
    result = np.empty((STRUCTURE_CHANNEL_COUNT, rows, columns), np.float32)
    for y in range(rows):
        for x in range(columns):
            a = b = c = np.float32(0)  # The structure tensor [[a, c], [c, b]].
            for i in range(3):
                for j in range(3):
                    weight = np.float32((1 + i % 2) * (1 + j % 2) / 16)
                    dy, dx = gradient_y[y + i, x + j], gradient_x[y + i, x + j]
                    a, b, c = a + weight * dy * dy, b + weight * dx * dx, c + weight * dy * dx
            result[0, y, x], result[1, y, x] = gradient_y[y + 1, x + 1], gradient_x[y + 1, x + 1]
            result[2, y, x] = np.sqrt((a - b) * (a - b) + np.float32(4) * c * c)
            result[3, y, x] = np.sqrt(max(a * b - c * c, np.float32(0)))
    for channel in (2, 3):
        measure = result[channel].ravel()
        mean_measure = np.float32(measure.mean() + MIN_VARIANCE)
        for i in range(len(measure)):
            measure[i] /= measure[i] + mean_measure
    return result


def correlate_templates(windows: FloatArray, templates: FloatArray) -> FloatArray:
    """Compute the normalized cross-correlation of each template with its window.

    Parameters
    ----------
    windows : (m, channels, height, width) ndarray
    templates : (m, channels, rows, columns) ndarray

    Returns
    -------
    (m, height - rows + 1, width - columns + 1) float32 ndarray
        Zero where the window or the template is flat.
    """
    validate_equal("templates.shape[:2]", templates.shape[:2], windows.shape[:2])
    normalized = normalize_vectors(templates.reshape(len(templates), -1)).reshape(templates.shape)
    return _correlate_normalized(np.ascontiguousarray(windows, np.float32), normalized)


@compile_kernel
def _correlate_normalized(windows: FloatArray, templates: FloatArray) -> FloatArray:
    count, channels, height, width = windows.shape
    rows, columns = templates.shape[2:]
    responses = np.empty((count, height - rows + 1, width - columns + 1), np.float32)
    # Windows are flattened so that the inner loops vectorize. Positions at which a
    # template wraps around the border are computed but not read.
    position_count = (height - rows) * width + width - columns + 1
    products = np.empty(position_count, np.float32)
    integral_images = np.zeros((2, height + 1, width + 1))
    size = channels * rows * columns
    for index in range(count):
        centered = windows[index] - np.float32(windows[index].mean())
        products[:] = 0
        for channel in range(channels):
            line = centered[channel].ravel()
            for i in range(rows):
                for j in range(columns):
                    weight, shifted = templates[index, channel, i, j], line[i * width + j :]
                    for position in range(position_count):
                        products[position] += weight * shifted[position]
        for y in range(height):
            total = energy = 0.0
            for x in range(width):
                for channel in range(channels):
                    total += centered[channel, y, x]
                    energy += centered[channel, y, x] * centered[channel, y, x]
                integral_images[0, y + 1, x + 1] = integral_images[0, y, x + 1] + total
                integral_images[1, y + 1, x + 1] = integral_images[1, y, x + 1] + energy
        for y in range(height - rows + 1):
            for x in range(width - columns + 1):
                bottom, right = y + rows, x + columns
                total = (
                    integral_images[0, bottom, right]
                    - integral_images[0, y, right]
                    - integral_images[0, bottom, x]
                    + integral_images[0, y, x]
                )
                energy = (
                    integral_images[1, bottom, right]
                    - integral_images[1, y, right]
                    - integral_images[1, bottom, x]
                    + integral_images[1, y, x]
                )
                energy -= total * total / size
                gain = 1 / np.sqrt(energy * size) if energy > MIN_VARIANCE * size else 0.0
                responses[index, y, x] = products[y * width + x] * gain
    return responses
