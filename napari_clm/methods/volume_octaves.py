"""The octaves of a volume, and their trilinear resampling.

An octave halves only the axes that are finer than its step, so thick slices are kept until the
other axes have caught up. Halving is symmetric about the volume's center, so the order and
direction of the stored axes do not matter.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.core.parallel import get_core_count, map_parallel
from napari_clm.core.voxel_grid import VoxelGrid
from napari_clm.methods.intensity import GRAY_RANGE, STORED_RANGES, compute_storage_map
from napari_clm.methods.jit import compile_kernel
from napari_clm.methods.pose import compute_lengths

STORED_BLACK, STORED_RANGE = STORED_RANGES[3]
MIN_HALVED_SIDE = 4  # In voxels.
MAX_STEP_RATIO = 1.4  # An axis is halved if its voxels stay within this multiple of the step.
# The blur before halving an axis of even and of odd length. Both have a variance of 0.75.
HALVING_TAPS = np.array([[4, 12, 12, 4, 0], [1, 8, 14, 8, 1]], np.float32) / 32
CONVERSION_BLOCK_VOXELS = 1 << 16  # A block stays in the CPU cache.
MAX_UNCROPPED_VOXELS = 2_000_000  # Such levels show the object's context.
CROP_MARGIN_VOXELS = 26  # In a level's finest voxels: the extent of a patch's search window.


class _Level(NamedTuple):
    """Stored values, and their position. `is_cropped` if they cover part of the volume."""

    values: NDArray[np.uint16]
    grid: VoxelGrid
    is_cropped: bool = False


class VolumeOctaves:
    """Implements `pyramid.Octaves` for `voxels` on `grid`; a world unit measures `spacing`."""

    def __init__(self, voxels: NDArray[Any], grid: VoxelGrid, spacing: FloatArray) -> None:
        self.shape, self._spacing = voxels.shape, spacing
        order = np.argsort(np.abs(voxels.strides))[::-1].tolist()  # Read in memory order.
        values = _convert_to_storage(voxels.transpose(order))
        level = _Level(values, VoxelGrid(values.shape, grid.affine[:, [*order, 3]]))
        if 1 in values.shape:  # Interpolation needs two voxels along each axis.
            values = np.pad(values, [(0, int(side == 1)) for side in values.shape], mode="edge")
            level = _Level(values, VoxelGrid(values.shape, level.grid.affine))
        self.base_step = float(self._compute_voxel_size(level).min())
        self._levels = {0: level}
        while max(level.values.shape) >= 2 * MIN_HALVED_SIDE:
            max_size = MAX_STEP_RATIO * self.base_step * 2 ** len(self._levels)
            for axis, size in enumerate(self._compute_voxel_size(level)):
                if 2 * size <= max_size and level.values.shape[axis] >= MIN_HALVED_SIDE:
                    level = _halve_level(level, axis)
            self._levels[len(self._levels)] = level
        self.finest, self.coarsest = 0, len(self._levels) - 1

    def sample_grids(
        self, octaves: IntArray, centers: FloatArray, axes: FloatArray, grids: FloatArray
    ) -> None:
        for octave, (values, grid, is_cropped) in self._levels.items():
            indices = np.flatnonzero(octaves == octave)
            if len(indices) == 0:
                continue
            level_centers = grid.to_indices(centers)
            level_axes = grid.inverse_affine[:3, :3] @ axes
            if is_cropped:  # A grid that lies mostly outside the crop reads the next octave.
                radii = compute_lengths(level_axes * grids.shape[1:]) / 2
                is_outside = grid.find_outside(centers) | (radii > 2 * max(grid.shape)).any(axis=1)
                octaves = octaves + ((octaves == octave) & is_outside)
                indices = np.flatnonzero(octaves == octave)
            _sample_trilinear(values, level_centers, level_axes, indices, grids)

    def crop_levels(self, points: FloatArray, margin: float, finest: int) -> None:
        """Crop by `CROP_MARGIN_VOXELS`: a volume's patches reach further than `margin`."""
        self.finest = finest
        self._levels = {k: level for k, level in self._levels.items() if k >= finest}
        for octave, level in self._levels.items():
            if level.values.size > MAX_UNCROPPED_VOXELS:
                positions, size = level.grid.to_indices(points), np.array(level.values.shape)
                step = self.base_step * 2**octave
                margins = CROP_MARGIN_VOXELS * step / self._compute_voxel_size(level) + 1
                low = np.clip(positions.min(axis=0) - margins, 0, size - 2).astype(int)
                high = np.clip(positions.max(axis=0) + margins + 2, low + 2, size).astype(int)
                values = level.values[tuple(map(slice, low, high, strict=True))].copy()
                affine = level.grid.affine.copy()
                affine[:3, 3] = level.grid.to_world(low)
                is_cropped = values.size < level.values.size
                self._levels[octave] = _Level(values, VoxelGrid(values.shape, affine), is_cropped)

    def _compute_voxel_size(self, level: _Level) -> FloatArray:
        return compute_lengths(level.grid.affine[:3, :3].T * self._spacing)


def _convert_to_storage(voxels: NDArray[Any]) -> NDArray[np.uint16]:
    """Rescale `voxels` to uint16, block by block. NaN becomes black."""
    gain, bias = compute_storage_map(voxels)
    stored = np.empty(voxels.shape, np.uint16)
    block_length = max(CONVERSION_BLOCK_VOXELS // voxels[0].size, 1)

    def convert_blocks(starts: IntArray) -> None:
        for start in starts:
            block = voxels[start : start + block_length].astype(np.float32)
            block *= gain
            block += bias + 0.5
            if voxels.dtype.kind == "f":
                block[np.isnan(block)] = STORED_BLACK
            stored[start : start + block_length] = block.clip(0, 65535, out=block)

    starts = np.arange(0, len(voxels), block_length)
    map_parallel(convert_blocks, np.array_split(starts, min(get_core_count(), len(starts))))
    return stored


def _halve_level(level: _Level, axis: int) -> _Level:
    shape, length = list(level.values.shape), level.values.shape[axis]
    shape[axis] = (length + 1) // 2
    lines = level.values.reshape(math.prod(shape[:axis]), length, -1)
    affine = level.grid.affine.copy()
    affine[:, 3] += affine[:, axis] * (0.0 if length % 2 else 0.5)
    affine[:, axis] *= 2
    values = _halve_middle_axis(lines, HALVING_TAPS[length % 2]).reshape(shape)
    return _Level(values, VoxelGrid(values.shape, affine))


@compile_kernel
def _halve_middle_axis(values: NDArray[np.uint16], taps: FloatArray) -> NDArray[np.uint16]:
    """Blur the middle axis of `values` by five `taps`, and keep every second element."""
    outer_count, length, inner_count = values.shape
    halved = np.empty((outer_count, (length + 1) // 2, inner_count), np.uint16)
    source, target = values.ravel(), halved.ravel()
    w0, w1, w2, w3, w4 = taps[0], taps[1], taps[2], taps[3], taps[4]

    def get_start(outer: int, position: int) -> np.uint64:
        return np.uint64((outer * length + min(max(position, 0), length - 1)) * inner_count)

    for outer in range(outer_count):
        for position in range(halved.shape[1]):
            first = 2 * position - 1 - length % 2
            a, b, c = (
                get_start(outer, first),
                get_start(outer, first + 1),
                get_start(outer, first + 2),
            )
            d, e = get_start(outer, first + 3), get_start(outer, first + 4)
            output = np.uint64((outer * halved.shape[1] + position) * inner_count)
            for i in range(np.uint64(inner_count)):
                total = w0 * source[a + i] + w1 * source[b + i] + w2 * source[c + i]
                total += w3 * source[d + i] + w4 * source[e + i]
                target[output + i] = np.int32(total + np.float32(0.5))
    return halved


@compile_kernel
def _sample_trilinear(
    level: NDArray[np.uint16],
    centers: FloatArray,
    axes: FloatArray,
    grid_indices: IntArray,
    grids: FloatArray,
) -> None:
    """Fill `grids[grid_indices]` from `level`; `centers` and `axes` are in its voxels."""
    slice_count, rows, columns = grids.shape[1:]
    count, flat, output = rows * columns, level.ravel(), grids.ravel()
    row_stride, slice_stride = np.uint64(level.shape[2]), np.uint64(level[0].size)
    zero, one, shift, mask = np.float32(0), np.uint64(1), np.uint32(16), np.uint32(0xFFFF)
    gain, black = np.float32(GRAY_RANGE / STORED_RANGE), np.float32(STORED_BLACK)
    offsets, fractions = np.empty((3, count), np.float32), np.empty((3, count), np.float32)
    addresses, pairs = np.empty(count, np.uint32), np.empty((4, count), np.uint32)

    def split_position(x: np.float32, side: int) -> tuple[np.int32, np.float32]:
        last, last_start = np.float32(side - 1), np.float32(side - 2)
        x = x if x > zero else zero  # This form of clamping also maps NaN into the volume.
        x = x if x < last else last
        start = np.int32(x if x < last_start else last_start)
        return start, x - np.float32(start)

    def load_pair(address: np.uint64) -> np.uint32:
        """Read two adjacent voxels, which compiles to one load."""
        return np.uint32(np.uint32(flat[address]) | np.uint32(flat[address + one]) << shift)

    def blend_pair(pair: np.uint32, fraction: np.float32) -> np.float32:
        first, second = np.float32(np.int32(pair & mask)), np.float32(np.int32(pair >> shift))
        return first + fraction * (second - first)

    for index in grid_indices:
        for axis in range(3):
            for row in range(rows):
                row_offset = axes[index, axis, 1] * (row - (rows - 1) / 2)
                for column in range(columns):
                    column_offset = axes[index, axis, 2] * (column - (columns - 1) / 2)
                    offsets[axis, row * columns + column] = row_offset + column_offset
        # Addresses, loads and blending are separate loops so that the first and last vectorize.
        for position in range(slice_count):
            depth = position - (slice_count - 1) / 2
            z0 = np.float32(centers[index, 0] + axes[index, 0, 0] * depth)
            y0 = np.float32(centers[index, 1] + axes[index, 1, 0] * depth)
            x0 = np.float32(centers[index, 2] + axes[index, 2, 0] * depth)
            for i in range(count):
                z_start, z = split_position(z0 + offsets[0, i], level.shape[0])
                y_start, y = split_position(y0 + offsets[1, i], level.shape[1])
                x_start, x = split_position(x0 + offsets[2, i], level.shape[2])
                fractions[0, i], fractions[1, i], fractions[2, i] = z, y, x
                addresses[i] = (z_start * level.shape[1] + y_start) * level.shape[2] + x_start
            for i in range(count):
                near, far = np.uint64(addresses[i]), np.uint64(addresses[i]) + slice_stride
                pairs[0, i], pairs[1, i] = load_pair(near), load_pair(near + row_stride)
                pairs[2, i], pairs[3, i] = load_pair(far), load_pair(far + row_stride)
            target = output[(index * slice_count + position) * count :]
            for i in range(count):
                z, y, x = fractions[0, i], fractions[1, i], fractions[2, i]
                a, b = blend_pair(pairs[0, i], x), blend_pair(pairs[1, i], x)
                c, d = blend_pair(pairs[2, i], x), blend_pair(pairs[3, i], x)
                a, c = a + y * (b - a), c + y * (d - c)
                target[i] = (a + z * (c - a) - black) * gain
