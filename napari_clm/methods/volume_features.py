"""Feature channels of sampled 3-D windows, with the interface of `features`.

A channel has one value for each cell of 2 by 2 by 2 voxels. The channels are *steerable*: rotating
a window mixes them linearly (`compute_channel_rotations`), so that a detector can rotate its filter
and compute a volume's channels only once.
"""

from functools import cache

import numpy as np

from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.methods.features import CELL_SIZE, VECTOR_LENGTH, correlate_taps
from napari_clm.methods.jit import compile_kernel

# The channels: the gradient g, the tensor g g^T / |g| at `TENSOR_AXES`, dark and bright ridges, and
# brightness.
TENSOR_AXES = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))
FIRST_TENSOR_CHANNEL, FIRST_RIDGE_CHANNEL, BRIGHTNESS_CHANNEL, CHANNEL_COUNT = 3, 9, 11, 12
OUTER_TAP = 0.16  # Of the symmetric 4-tap blur that pools voxels into a cell.
MARGIN_VOXELS = 2  # One for the gradient, and one for that blur.
CONTRAST_SIGMA = 1.3  # In cells: the blur that defines local contrast.
TENSOR_GAIN, RIDGE_GAIN, BRIGHTNESS_GAIN = 2.0, 1.5, 0.5
NOISE_FLOOR = 1.0  # In gray levels: flatter regions are not amplified to full contrast.
BATCH_VOXELS = 150_000  # Windows are normalized in batches that stay in the CPU cache.
CORRELATION_BLOCK_CELLS = 4096

# With these factors, the tensor channels have the tensor's Frobenius norm.
_TENSOR_FACTORS = np.sqrt([1, 1, 1, 2, 2, 2], dtype=np.float32)


def compute_window_side(cell_count: int) -> int:
    """Return the window side, in voxels, that yields `cell_count` cells."""
    return CELL_SIZE * cell_count + 2 * MARGIN_VOXELS


def compute_channels(windows: FloatArray, global_contrast_weight: float) -> FloatArray:
    """Return the contrast-normalized channels of (m, depth, height, width) float32 `windows`.

    The result has shape (m, CHANNEL_COUNT, *cells). See `features.compute_responses` for
    `global_contrast_weight`.
    """
    channels = _pool_channels(windows)
    tensors = channels[:, FIRST_TENSOR_CHANNEL:FIRST_RIDGE_CHANNEL]
    magnitudes = tensors[:, 0] + tensors[:, 1] + tensors[:, 2]
    contrasts = (1 - global_contrast_weight) * _blur_cells(magnitudes)
    contrasts += NOISE_FLOOR + global_contrast_weight * magnitudes.mean((1, 2, 3), keepdims=True)
    gains = 1 / contrasts
    # The gradient and tensor have the magnitude sqrt(|g| / contrast).
    channels[:, :FIRST_RIDGE_CHANNEL] *= np.sqrt(gains / (magnitudes + 1e-3))[:, None]
    tensors *= (TENSOR_GAIN * _TENSOR_FACTORS)[:, None, None, None]
    ridges = channels[:, FIRST_RIDGE_CHANNEL:BRIGHTNESS_CHANNEL]
    ridges *= RIDGE_GAIN**2 * gains[:, None]
    np.sqrt(ridges, out=ridges)
    brightness = channels[:, BRIGHTNESS_CHANNEL]
    brightness -= _blur_cells(brightness)
    brightness *= BRIGHTNESS_GAIN * gains
    return channels


def compute_responses(
    windows: FloatArray, offsets: IntArray, filters: FloatArray, global_contrast_weight: float
) -> FloatArray:
    """Correlate each window's channels with its own filter; see `features.compute_responses`."""
    return np.concatenate(
        [
            correlate_channels(
                compute_channels(windows[batch], global_contrast_weight), offsets, filters[batch]
            )
            for batch in _list_batches(windows)
        ]
    )


def extract_features(
    windows: FloatArray,
    offsets: IntArray,
    corners: IntArray,
    global_contrast_weight: float,
    output_indices: IntArray,
    patches: FloatArray,
) -> None:
    """Extract the feature vectors of patches; see `features.extract_features`."""
    for batch in _list_batches(windows):
        channels = compute_channels(windows[batch], global_contrast_weight)
        extract_patches(channels, offsets, corners[batch], output_indices[batch], patches)


def correlate_channels(channels: FloatArray, offsets: IntArray, filters: FloatArray) -> FloatArray:
    """Return the responses of (m, weights) `filters` wherever they fit in their `channels`."""
    shape, span = channels.shape[2:], int(offsets.max())
    taps = _compute_tap_indices(offsets, shape)
    responses = np.empty((len(channels), *shape), np.float32)
    cell_count = int(responses[0].size - span * _compute_strides(shape).sum())
    for index, weights in enumerate(filters):
        flat, sums = channels[index].ravel(), responses[index].ravel()[:cell_count]
        for start in range(0, cell_count, CORRELATION_BLOCK_CELLS):
            correlate_taps(flat[start:], taps, weights, sums[start:][:CORRELATION_BLOCK_CELLS])
    return responses[:, :-span, :-span, :-span]


def extract_patches(
    channels: FloatArray,
    offsets: IntArray,
    corners: IntArray,
    output_indices: IntArray,
    patches: FloatArray,
) -> None:
    """Do the work of `extract_features`, from the result of `compute_channels`."""
    shape = channels.shape[2:]
    _gather_taps(
        channels.reshape(len(channels), -1),
        _compute_tap_indices(offsets, shape),
        corners @ _compute_strides(shape),
        output_indices,
        patches,
    )


def compute_channel_rotations(rotations: FloatArray) -> FloatArray:
    """Return the (m, channels, channels) orthogonal maps of a cell's values under `rotations`."""
    basis = np.zeros((len(TENSOR_AXES), 3, 3))
    for element, (a, b), factor in zip(basis, TENSOR_AXES, _TENSOR_FACTORS, strict=True):
        element[a, b] = element[b, a] = 1 / factor
    rotated = rotations[:, None] @ basis @ rotations[:, None].mT
    maps = np.tile(np.eye(CHANNEL_COUNT, dtype=np.float32), (len(rotations), 1, 1))
    tensor_channels = slice(FIRST_TENSOR_CHANNEL, FIRST_RIDGE_CHANNEL)
    maps[:, :3, :3] = rotations
    maps[:, tensor_channels, tensor_channels] = np.einsum("iab,mjab->mij", basis, rotated)
    return maps


def _list_batches(windows: FloatArray) -> list[slice]:
    length = max(BATCH_VOXELS // int(np.prod(windows.shape[1:])), 1)
    return [slice(start, start + length) for start in range(0, len(windows), length)]


def _compute_strides(shape: tuple[int, ...]) -> IntArray:
    return np.array([shape[1] * shape[2], shape[2], 1])


def _compute_tap_indices(offsets: IntArray, shape: tuple[int, ...]) -> IntArray:
    """Return the flat index of each channel at each of `offsets`, in cells of `shape`."""
    channel_starts = np.arange(CHANNEL_COUNT) * (shape[0] * shape[1] * shape[2])
    return (channel_starts[:, None] + offsets @ _compute_strides(shape)).astype(np.uint32).ravel()


def _blur_cells(values: FloatArray) -> FloatArray:
    """Blur the last three axes of (m, depth, height, width) `values` by `CONTRAST_SIGMA`."""
    count, depth, height, width = values.shape
    blurred = _build_blur_matrix(depth) @ values.reshape(count, depth, -1)
    blurred = _build_blur_matrix(height) @ blurred.reshape(-1, height, width)
    return (blurred.reshape(-1, width) @ _build_blur_matrix(width).T).reshape(values.shape)


@cache
def _build_blur_matrix(length: int) -> FloatArray:
    distances = abs(np.subtract.outer(np.arange(length), np.arange(length))) / CONTRAST_SIGMA
    weights = np.exp(-0.5 * distances**2) * (distances < 4)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


@compile_kernel
def _gather_taps(
    channels: FloatArray,
    taps: IntArray,
    corners: IntArray,
    output_indices: IntArray,
    patches: FloatArray,
) -> None:
    for index in range(len(channels)):
        for k in range(corners.shape[1]):
            flat, patch = channels[index, corners[index, k] :], patches[output_indices[index], k]
            for tap in range(len(taps)):
                patch[tap] = flat[taps[tap]]


@compile_kernel
def _pool_channels(windows: FloatArray) -> FloatArray:
    """Return the unnormalized channels. Each slice is a flat array, so that loops vectorize."""
    count, depth, height, width = windows.shape
    cell_depth, cell_height, cell_width = depth // 2 - 2, height // 2 - 2, width // 2 - 2
    channels = np.empty((count, CHANNEL_COUNT, cell_depth, cell_height, cell_width), np.float32)
    area, voxels, output = height * width, windows.ravel(), channels.ravel()
    length = area - 2 * (width + 1)  # From the first to the last voxel that has all neighbors.
    # The workspace holds the channels of the last four slices, then two temporary planes.
    plane_size = (area + width) // VECTOR_LENGTH * VECTOR_LENGTH + 2 * VECTOR_LENGTH
    work = np.zeros((4 * CHANNEL_COUNT + 2) * plane_size, np.float32)
    outer, inner, zero = np.float32(OUTER_TAP), np.float32(0.5 - OUTER_TAP), np.float32(0)
    size, one = np.uint64(length), np.uint64(1)

    def get_plane(z: int, channel: int) -> np.uint64:
        """Return an unsigned index, for which numba omits the negative-index check."""
        return np.uint64((z % 4 * CHANNEL_COUNT + channel) * plane_size)

    def blur_planes(
        a: np.uint64, b: np.uint64, c: np.uint64, d: np.uint64, target: np.uint64
    ) -> None:
        for i in range(np.uint64(-(-length // VECTOR_LENGTH) * VECTOR_LENGTH)):
            work[target + i] = outer * (work[a + i] + work[d + i]) + inner * (
                work[b + i] + work[c + i]
            )

    pooled, blurred = get_plane(3, CHANNEL_COUNT), get_plane(3, CHANNEL_COUNT + 1)
    for index in range(count):
        for z in range(depth - 2):
            start = (index * depth + z + 1) * area + width + 1
            gray, dark = get_plane(z, BRIGHTNESS_CHANNEL), get_plane(z, FIRST_RIDGE_CHANNEL)
            for i in range(size):
                value = voxels[np.uint64(start) + i]
                work[gray + i], work[dark + i] = value, np.float32(-6) * value
            for axis in range(3):
                stride, gradient = (area, width, 1)[axis], get_plane(z, axis)
                before, after = np.uint64(start - stride), np.uint64(start + stride)
                for i in range(size):
                    first, second = voxels[before + i], voxels[after + i]
                    work[gradient + i] = second - first
                    work[dark + i] += second + first
            a, b, c = get_plane(z, 0), get_plane(z, 1), get_plane(z, 2)
            for i in range(size):
                squared_norm = work[a + i] ** 2 + work[b + i] ** 2 + work[c + i] ** 2
                work[pooled + i] = np.float32(1) / np.sqrt(squared_norm + np.float32(1e-6))
            for k in range(len(TENSOR_AXES)):
                a, b = get_plane(z, TENSOR_AXES[k][0]), get_plane(z, TENSOR_AXES[k][1])
                tensor = get_plane(z, FIRST_TENSOR_CHANNEL + k)
                for i in range(size):
                    work[tensor + i] = work[a + i] * work[b + i] * work[pooled + i]
            bright = get_plane(z, FIRST_RIDGE_CHANNEL + 1)
            for i in range(size):
                laplacian = work[dark + i]
                positive_part = laplacian if laplacian > zero else zero
                work[dark + i], work[bright + i] = positive_part, positive_part - laplacian
            if z < 3 or z % 2 == 0:
                continue
            for channel in range(CHANNEL_COUNT):
                a, b = get_plane(z + 1, channel), get_plane(z + 2, channel)
                blur_planes(a, b, get_plane(z + 3, channel), get_plane(z, channel), blurred)
                b = blurred + np.uint64(width)
                blur_planes(blurred, b, b + np.uint64(width), b + np.uint64(2 * width), a)
                blur_planes(a, a + one, a + np.uint64(2), a + np.uint64(3), blurred)
                cell_slice = (index * CHANNEL_COUNT + channel) * cell_depth + z // 2 - 1
                for row in range(cell_height):
                    source = blurred + np.uint64(2 * row * width)
                    target = np.uint64((cell_slice * cell_height + row) * cell_width)
                    for column in range(np.uint64(cell_width)):
                        output[target + column] = work[source + column + column]
    return channels
