"""Edge and ridge feature channels of sampled windows, and linear filters over them.

A channel has one value for each cell of 2 by 2 pixels. A filter has a weight for each channel at
each of its `offsets`: (row, column) cells from its top left corner.

A plane is stored as one flat array of cells, so that every loop is long and vectorizes. Values that
wrap from one row to the next stay within `MARGIN_CELLS` of the border and are not read.

The kernels share a file because numba's cache detects edits only to a kernel's own file.
"""

import numpy as np

from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.methods.jit import compile_kernel

CELL_SIZE = 2  # In pixels.
MARGIN_CELLS = 2  # The radius of the widest blur.
DIRECTION_COUNT = 8
# The channels: signed edges by direction, dark and bright ridges by orientation, gradient
# magnitude, and brightness.
FIRST_RIDGE_CHANNEL = DIRECTION_COUNT
MAGNITUDE_CHANNEL = 2 * DIRECTION_COUNT
BRIGHTNESS_CHANNEL = 2 * DIRECTION_COUNT + 1
CHANNEL_COUNT = 18
SIDE_TAP = 0.23  # Of the 3-tap blur over cells; with the pooling, a sigma of 1.4 pixels.
WIDE_TAPS = (0.12, 0.235, 0.29, 0.235, 0.12)  # The blur that defines local contrast.
EDGE_GAIN = 3.4  # 1 / (1 - cos 45°): a gradient along a channel's direction has unit gain.
RIDGE_GAIN, DIAGONAL_RIDGE_GAIN = 3.0, 1.8  # Diagonal second differences span a longer step.
BRIGHTNESS_GAIN = 0.5
NOISE_FLOOR = 1.0  # In gray levels: flatter regions are not amplified to full contrast.
VECTOR_LENGTH = 64  # A loop whose length is a multiple of this has no scalar remainder.
# Workspace planes after the channels. The first five are groups of four, one per pixel of a cell.
_GRAY, _GRADIENT_Y, _GRADIENT_X, _NORM, _SIGNED = (CHANNEL_COUNT + 4 * k for k in range(5))
_POOLED, _SCRATCH, _WIDE, _GAIN, _PLANE_COUNT = (CHANNEL_COUNT + 20 + k for k in range(5))


def compute_window_side(cell_count: int) -> int:
    """Return the window side, in pixels, that yields `cell_count` valid cells."""
    return CELL_SIZE * (cell_count + 2 * MARGIN_CELLS)


@compile_kernel
def compute_responses(
    windows: FloatArray, offsets: IntArray, filters: FloatArray, global_contrast_weight: float
) -> FloatArray:
    """Correlate each window's feature channels with its own filter.

    Parameters
    ----------
    windows : (m, height, width) float32 ndarray
        Gray values.
    offsets : (taps, 2) int ndarray
        The cells that a filter reads.
    filters : (m, CHANNEL_COUNT * taps) float32 ndarray
    global_contrast_weight : float
        From 0 to 1: the weight of the window's mean contrast against the local contrast.

    Returns
    -------
    (m, rows, columns) float32 ndarray
        One response for each cell at which the whole filter fits.
    """
    count, height, width = (
        len(windows),
        windows.shape[1] // CELL_SIZE,
        windows.shape[2] // CELL_SIZE,
    )
    rows, columns = (
        height - 2 * MARGIN_CELLS - offsets.max(),
        width - 2 * MARGIN_CELLS - offsets.max(),
    )
    planes = _allocate_workspace(height, width)
    taps = _compute_tap_indices(offsets, planes, width)
    sums = np.empty(_round_up_to_vector_length((rows - 1) * width + columns), np.float32)
    responses = np.empty((count, rows, columns), np.float32)
    for index in range(count):
        _fill_channels(windows[index], planes, global_contrast_weight)
        correlate_taps(planes.ravel(), taps, filters[index], sums)
        for row in range(rows):
            for column in range(columns):
                responses[index, row, column] = sums[row * width + column]
    return responses


@compile_kernel
def extract_features(
    windows: FloatArray,
    offsets: IntArray,
    corners: IntArray,
    global_contrast_weight: float,
    output_indices: IntArray,
    patches: FloatArray,
) -> None:
    """Extract the feature vectors that `compute_responses` would multiply with a filter.

    Parameters
    ----------
    windows, offsets, global_contrast_weight
        As in `compute_responses`.
    corners : (m, k, 2) int ndarray
        The top left cells of k patches in each window.
    output_indices : (m,) int ndarray
        Each window's index in `patches`.
    patches : (any, k, CHANNEL_COUNT * taps) float32 ndarray
        The output.
    """
    width = windows.shape[2] // CELL_SIZE
    planes = _allocate_workspace(windows.shape[1] // CELL_SIZE, width)
    flat, taps = planes.ravel(), _compute_tap_indices(offsets, planes, width)
    for index in range(len(windows)):
        _fill_channels(windows[index], planes, global_contrast_weight)
        for k in range(corners.shape[1]):
            corner_offset = np.uint64(corners[index, k, 0] * width + corners[index, k, 1])
            patch = patches[output_indices[index], k]
            for tap in range(len(taps)):
                patch[tap] = flat[corner_offset + np.uint64(taps[tap])]


@compile_kernel
def _round_up_to_vector_length(count: int) -> int:
    return -(-count // VECTOR_LENGTH) * VECTOR_LENGTH


@compile_kernel
def _compute_padding(width: int) -> int:
    """Return the number of zeros before and after each plane's cells, which blurs read."""
    return _round_up_to_vector_length(MARGIN_CELLS * (width + 1))


@compile_kernel
def _allocate_workspace(height: int, width: int) -> FloatArray:
    """Allocate the channels and intermediate planes for `height` by `width` cells."""
    return np.zeros(
        (_PLANE_COUNT, _round_up_to_vector_length(height * width) + 2 * _compute_padding(width)),
        np.float32,
    )


@compile_kernel
def _compute_tap_indices(offsets: IntArray, planes: FloatArray, width: int) -> IntArray:
    """Return the flat workspace index of each channel at each of `offsets`."""
    taps, corner = (
        np.empty((CHANNEL_COUNT, len(offsets)), np.uint32),
        _compute_padding(width) + MARGIN_CELLS * (width + 1),
    )
    for channel, k in np.ndindex(taps.shape):
        taps[channel, k] = (
            channel * planes.shape[1] + corner + offsets[k, 0] * width + offsets[k, 1]
        )
    return taps.ravel()


@compile_kernel
def _fill_channels(window: FloatArray, planes: FloatArray, global_contrast_weight: float) -> None:
    """Write the contrast-normalized channels of `window` to the workspace `planes`."""
    height, width = window.shape[0] // CELL_SIZE, window.shape[1] // CELL_SIZE
    flat, padding, length = planes.ravel(), _compute_padding(width), planes.shape[1]
    cell_count = np.uint64(length - 2 * padding)
    zero, two, quarter = np.float32(0), np.float32(2), np.float32(0.25)

    def get_index(plane: int, offset: int) -> np.uint64:
        """Return an unsigned index, for which numba omits the negative-index check."""
        return np.uint64(plane * length + padding + offset)

    def get_pixel_index(subpixel: int, row_offset: int, column_offset: int) -> np.uint64:
        row, column = subpixel // CELL_SIZE + row_offset, subpixel % CELL_SIZE + column_offset
        plane = _GRAY + row % CELL_SIZE * CELL_SIZE + column % CELL_SIZE
        return get_index(plane, row // CELL_SIZE * width + column // CELL_SIZE)

    def pool_cells(source: int, sign: float, threshold: float) -> None:
        """Write each cell's mean of max(0, sign * source - threshold * norm) to `_POOLED`."""
        s, c, target = np.float32(sign / 4), np.float32(threshold / 4), get_index(_POOLED, 0)
        a, b, d, e = (
            get_index(source, 0),
            get_index(source + 1, 0),
            get_index(source + 2, 0),
            get_index(source + 3, 0),
        )
        m, n, o, p = (
            get_index(_NORM, 0),
            get_index(_NORM + 1, 0),
            get_index(_NORM + 2, 0),
            get_index(_NORM + 3, 0),
        )
        for i in range(cell_count):
            flat[target + i] = (
                max(s * flat[a + i] - c * flat[m + i], zero)
                + max(s * flat[b + i] - c * flat[n + i], zero)
                + max(s * flat[d + i] - c * flat[o + i], zero)
                + max(s * flat[e + i] - c * flat[p + i], zero)
            )

    def blur_narrow(source: int, target: int, stride: int) -> None:
        a, b, c, output = (
            get_index(source, -stride),
            get_index(source, 0),
            get_index(source, stride),
            get_index(target, 0),
        )
        side, middle = np.float32(SIDE_TAP), np.float32(1 - 2 * SIDE_TAP)
        for i in range(cell_count):
            flat[output + i] = side * (flat[a + i] + flat[c + i]) + middle * flat[b + i]

    def blur_wide(source: int, target: int, stride: int) -> None:
        a, b, c = get_index(source, -2 * stride), get_index(source, -stride), get_index(source, 0)
        d, e, output = (
            get_index(source, stride),
            get_index(source, 2 * stride),
            get_index(target, 0),
        )
        outer, inner, middle = (
            np.float32(WIDE_TAPS[0]),
            np.float32(WIDE_TAPS[1]),
            np.float32(WIDE_TAPS[2]),
        )
        for i in range(cell_count):
            flat[output + i] = (
                outer * (flat[a + i] + flat[e + i])
                + inner * (flat[b + i] + flat[d + i])
                + middle * flat[c + i]
            )

    def finalize_channel(channel: int) -> None:
        """Blur `_POOLED`, divide by the contrast, and write the square root to `channel`."""
        blur_narrow(_POOLED, _SCRATCH, 1)
        blur_narrow(_SCRATCH, channel, width)
        output, gain = get_index(channel, 0), get_index(_GAIN, 0)
        for i in range(cell_count):
            flat[output + i] = np.sqrt(flat[output + i] * flat[gain + i])

    for subpixel in range(4):
        for row in range(height):
            output, source_row = (
                get_index(_GRAY + subpixel, row * width),
                CELL_SIZE * row + subpixel // CELL_SIZE,
            )
            for i in range(np.uint64(width)):
                flat[output + i] = window[
                    source_row, np.uint64(CELL_SIZE) * i + np.uint64(subpixel % CELL_SIZE)
                ]
    for subpixel in range(4):
        above, below = get_pixel_index(subpixel, -1, 0), get_pixel_index(subpixel, 1, 0)
        left, right = get_pixel_index(subpixel, 0, -1), get_pixel_index(subpixel, 0, 1)
        gradient_y, gradient_x, norm = (
            get_index(_GRADIENT_Y + subpixel, 0),
            get_index(_GRADIENT_X + subpixel, 0),
            get_index(_NORM + subpixel, 0),
        )
        for i in range(cell_count):
            flat[gradient_y + i] = flat[below + i] - flat[above + i]
        for i in range(cell_count):
            flat[gradient_x + i] = flat[right + i] - flat[left + i]
        for i in range(cell_count):
            flat[norm + i] = np.sqrt(flat[gradient_y + i] ** 2 + flat[gradient_x + i] ** 2)

    pool_cells(_NORM, 1.0, 0.0)
    mean_magnitude = _replicate_border(
        planes[_POOLED, padding : padding + height * width].reshape(height, width)
    )
    blur_wide(_POOLED, _SCRATCH, 1)
    blur_wide(_SCRATCH, _WIDE, width)
    floor, local_weight = (
        np.float32(NOISE_FLOOR + global_contrast_weight * mean_magnitude),
        np.float32(1 - global_contrast_weight),
    )
    gain, wide = get_index(_GAIN, 0), get_index(_WIDE, 0)
    for i in range(cell_count):
        flat[gain + i] = np.float32(1) / (floor + local_weight * flat[wide + i])
    finalize_channel(MAGNITUDE_CHANNEL)

    for orientation, (dy, dx) in enumerate(((1, 0), (1, 1), (0, 1), (-1, 1))):
        step = np.sqrt(dy * dy + dx * dx)
        cos, sin = np.float32(dy / step), np.float32(dx / step)
        for subpixel in range(4):
            gradient_y, gradient_x = (
                get_index(_GRADIENT_Y + subpixel, 0),
                get_index(_GRADIENT_X + subpixel, 0),
            )
            signed = get_index(_SIGNED + subpixel, 0)
            for i in range(cell_count):
                flat[signed + i] = cos * flat[gradient_y + i] + sin * flat[gradient_x + i]
        for polarity in range(2):
            pool_cells(_SIGNED, EDGE_GAIN * (1 - 2 * polarity), EDGE_GAIN * np.sqrt(0.5))
            finalize_channel(orientation + 4 * polarity)
        for subpixel in range(4):
            forward, backward = (
                get_pixel_index(subpixel, dy, dx),
                get_pixel_index(subpixel, -dy, -dx),
            )
            center, signed = get_index(_GRAY + subpixel, 0), get_index(_SIGNED + subpixel, 0)
            for i in range(cell_count):
                flat[signed + i] = flat[forward + i] + flat[backward + i] - two * flat[center + i]
        for polarity in range(2):
            pool_cells(
                _SIGNED,
                (DIAGONAL_RIDGE_GAIN if orientation % 2 else RIDGE_GAIN) * (1 - 2 * polarity),
                0.0,
            )
            finalize_channel(FIRST_RIDGE_CHANNEL + orientation + 4 * polarity)

    a, b, c, d = (
        get_index(_GRAY, 0),
        get_index(_GRAY + 1, 0),
        get_index(_GRAY + 2, 0),
        get_index(_GRAY + 3, 0),
    )
    mean, brightness = get_index(_POOLED, 0), get_index(BRIGHTNESS_CHANNEL, 0)
    for i in range(cell_count):
        flat[mean + i] = quarter * (flat[a + i] + flat[b + i] + flat[c + i] + flat[d + i])
    blur_wide(_POOLED, _SCRATCH, 1)
    blur_wide(_SCRATCH, _WIDE, width)
    blur_narrow(_POOLED, _SCRATCH, 1)
    blur_narrow(_SCRATCH, BRIGHTNESS_CHANNEL, width)
    for i in range(cell_count):
        contrast = np.float32(BRIGHTNESS_GAIN) * flat[gain + i]
        flat[brightness + i] = (flat[brightness + i] - flat[wide + i]) * contrast


@compile_kernel
def _replicate_border(magnitudes: FloatArray) -> float:
    """Overwrite the border cells, whose gradients wrapped around, and return the mean."""
    height, width = magnitudes.shape
    for row in range(height):
        magnitudes[row, 0], magnitudes[row, -1] = magnitudes[row, 1], magnitudes[row, -2]
    for column in range(width):
        magnitudes[0, column], magnitudes[-1, column] = (
            magnitudes[1, column],
            magnitudes[-2, column],
        )
    total = np.float32(0)
    for value in magnitudes.ravel():
        total += value
    return float(total) / magnitudes.size


@compile_kernel
def correlate_taps(flat: FloatArray, taps: IntArray, weights: FloatArray, sums: FloatArray) -> None:
    """Set sums[i] to the dot product of `weights` and flat[taps + i]."""
    sums[:] = 0
    for k in range(0, len(taps), 6):  # Unrolled, to save five of six passes over `sums`.
        a, b, c = np.uint64(taps[k]), np.uint64(taps[k + 1]), np.uint64(taps[k + 2])
        d, e, f = np.uint64(taps[k + 3]), np.uint64(taps[k + 4]), np.uint64(taps[k + 5])
        wa, wb, wc = weights[k], weights[k + 1], weights[k + 2]
        wd, we, wf = weights[k + 3], weights[k + 4], weights[k + 5]
        for i in range(np.uint64(len(sums))):
            first = wa * flat[a + i] + wb * flat[b + i] + wc * flat[c + i]
            sums[i] += first + wd * flat[d + i] + we * flat[e + i] + wf * flat[f + i]
