"""The octaves of a 2-D image, and their bilinear resampling."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.methods.intensity import GRAY_RANGE, STORED_RANGES, compute_storage_map
from napari_clm.methods.jit import compile_kernel

STORED_BLACK, STORED_RANGE = STORED_RANGES[2]
MIN_LEVEL_SIDE = 8  # In pixels.
MAX_UNCROPPED_PIXELS = 200_000  # Cropping a smaller level saves too little memory.
MAX_CROP_MARGIN = 48  # In a level's pixels: the extent of a patch's search window.


class ImageOctaves:
    """Implements `pyramid.Octaves` for (height, width) `pixels` with an isotropic `spacing`."""

    def __init__(self, pixels: NDArray[Any], spacing: FloatArray) -> None:
        pixels = _to_kernel_array(pixels)
        self.shape, self._spacing = pixels.shape, spacing
        self.base_step = float(np.sqrt(spacing.prod()))
        self._unscaled = (pixels, *compute_storage_map(pixels))
        self._levels = {1: _downsample_by_two(*self._unscaled)}
        while min(self._levels[top := len(self._levels)].shape) >= 2 * MIN_LEVEL_SIDE:
            self._levels[top + 1] = _downsample_by_two(
                self._levels[top], np.float32(1), np.float32(0)
            )
        self._origins = np.zeros((top + 1, 2))
        self.finest, self.coarsest = 0, top

    def sample_grids(
        self, octaves: IntArray, centers: FloatArray, axes: FloatArray, grids: FloatArray
    ) -> None:
        for octave in set(octaves.tolist()):
            size = 2.0**octave
            _sample_bilinear(
                self._get_level(octave),
                (centers - (size - 1) / 2) / size - self._origins[octave],
                axes / size,
                np.flatnonzero(octaves == octave),
                grids,
            )

    def crop_levels(self, points: FloatArray, margin: float, finest: int) -> None:
        self.finest = finest
        self._get_level(finest)
        self._levels = {k: level for k, level in self._levels.items() if k >= finest}
        del self._unscaled
        for octave, level in self._levels.items():
            if level.size > MAX_UNCROPPED_PIXELS:
                margins = min(margin, MAX_CROP_MARGIN * 2**octave * self.base_step) / self._spacing
                first, last = points.min(axis=0) - margins, points.max(axis=0) + margins
                size = np.array(level.shape)
                low = np.clip(first / 2**octave - 1, 0, size - 2).astype(int)
                high = np.clip(last / 2**octave + 2, low + 2, size).astype(int)
                self._levels[octave] = level[low[0] : high[0], low[1] : high[1]].copy()
                self._origins[octave] = low

    def _get_level(self, octave: int) -> NDArray[np.uint16]:
        if octave not in self._levels:  # Large images are seldom read at full size.
            self._levels[octave] = _rescale_intensity(*self._unscaled)
        return self._levels[octave]


def _to_kernel_array(pixels: NDArray[Any]) -> NDArray[Any]:
    """Convert to read-only uint8, uint16 or float32, at least 4 by 4, to limit recompilation."""
    if pixels.dtype not in (np.uint8, np.uint16):
        finite = np.isfinite(pixels)
        lowest = float(pixels.min(where=finite, initial=pixels.max(where=finite, initial=0)))
        pixels = np.where(finite, pixels - lowest, 0).astype(np.float32)
    if min(pixels.shape) < 4:
        pixels = np.pad(pixels, ((0, 3), (0, 3)), mode="edge")
    view = np.ascontiguousarray(pixels).view()
    view.flags.writeable = False
    return view


@compile_kernel
def _round_to_uint16(value: np.float32) -> np.uint16:
    return np.uint16(np.int32(min(max(value + np.float32(0.5), np.float32(0)), np.float32(65535))))


@compile_kernel
def _rescale_intensity(
    pixels: NDArray[Any], gain: np.float32, bias: np.float32
) -> NDArray[np.uint16]:
    scaled = np.empty(pixels.shape, np.uint16)
    for row in range(pixels.shape[0]):
        for column in range(pixels.shape[1]):
            scaled[row, column] = _round_to_uint16(np.float32(pixels[row, column]) * gain + bias)
    return scaled


@compile_kernel
def _downsample_by_two(
    pixels: NDArray[Any], gain: np.float32, bias: np.float32
) -> NDArray[np.uint16]:
    """Blur by [1 3 3 1] / 8 along each axis, and keep every second pixel."""
    height, width = pixels.shape
    downsampled = np.empty((height // 2, width // 2), np.uint16)
    line = np.empty(width + 2, np.float32)
    inner = line[1:-1]
    three, weight = np.float32(3), gain / np.float32(64)
    for row in range(height // 2):
        a, b = pixels[max(2 * row - 1, 0)], pixels[2 * row]
        c, d = pixels[2 * row + 1], pixels[min(2 * row + 2, height - 1)]
        for x in range(width):
            middle = np.float32(b[x]) + np.float32(c[x])
            inner[x] = np.float32(a[x]) + three * middle + np.float32(d[x])
        line[0], line[-1] = line[1], line[-2]
        target = downsampled[row]
        for x in range(width // 2):
            total = line[2 * x] + three * (line[2 * x + 1] + line[2 * x + 2]) + line[2 * x + 3]
            target[x] = _round_to_uint16(total * weight + bias)
    return downsampled


@compile_kernel
def _sample_bilinear(
    level: NDArray[np.uint16],
    centers: FloatArray,
    axes: FloatArray,
    window_indices: NDArray[np.intp],
    windows: FloatArray,
) -> None:
    """Fill `windows[window_indices]` from `level`; `centers` and `axes` are in its pixels."""
    height, width = level.shape
    rows, columns = windows.shape[1:]
    flat, stride = level.ravel(), np.uint32(width)
    zero, one = np.float32(0), np.uint32(1)
    last_y, last_x = np.float32(height - 1), np.float32(width - 1)
    gain, black = np.float32(GRAY_RANGE / STORED_RANGE), np.float32(STORED_BLACK)
    # Addresses, loads and blending are separate loops so that the first and last vectorize.
    addresses, corners = np.empty(columns, np.uint32), np.empty((4, columns), np.uint16)
    y_fractions, x_fractions = np.empty(columns, np.float32), np.empty(columns, np.float32)
    for index in window_indices:
        matrix = axes[index]
        dy, dx = np.float32(matrix[0, 1]), np.float32(matrix[1, 1])
        for row in range(rows):
            row_offset, column_offset = row - (rows - 1) / 2, -(columns - 1) / 2
            y0 = np.float32(
                centers[index, 0] + matrix[0, 0] * row_offset + matrix[0, 1] * column_offset
            )
            x0 = np.float32(
                centers[index, 1] + matrix[1, 0] * row_offset + matrix[1, 1] * column_offset
            )
            for i in range(columns):
                y, x = y0 + dy * np.float32(i), x0 + dx * np.float32(i)
                # This form of clamping also maps NaN into the image.
                y, x = min(y if y > zero else zero, last_y), min(x if x > zero else zero, last_x)
                top = min(np.int32(y), np.int32(height - 2))
                left = min(np.int32(x), np.int32(width - 2))
                y_fractions[i], x_fractions[i] = y - np.float32(top), x - np.float32(left)
                addresses[i] = np.uint32(top) * stride + np.uint32(left)
            for i in range(columns):
                corners[0, i], corners[1, i] = flat[addresses[i]], flat[addresses[i] + one]
                corners[2, i], corners[3, i] = (
                    flat[addresses[i] + stride],
                    flat[addresses[i] + stride + one],
                )
            target = windows[index, row]
            for i in range(columns):
                a, b = np.float32(corners[0, i]), np.float32(corners[1, i])
                c, d = np.float32(corners[2, i]), np.float32(corners[3, i])
                upper, lower = a + x_fractions[i] * (b - a), c + x_fractions[i] * (d - c)
                target[i] = (upper + y_fractions[i] * (lower - upper) - black) * gain
