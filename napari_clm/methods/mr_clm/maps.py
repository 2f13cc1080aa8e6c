"""Interpolating and combining square or cubic response maps.

Positions are in elements, relative to a map's center. The kernels take a map as a stack of slices,
of which a 2-D map has one.
"""

from functools import cache

import numpy as np

from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.methods.jit import compile_kernel

BORDER_RAMP_WIDTHS = {2: 4.0, 3: 4.0}  # In map elements, by ndim: the transition at the border.


@cache
def list_element_positions(shape: tuple[int, ...]) -> FloatArray:
    """Return the (3, elements) positions in a map of `shape`; in 2-D the last row is 0."""
    positions = np.zeros((3, np.prod(shape)), np.float32)
    positions[: len(shape)] = np.indices(shape).reshape(len(shape), -1) - shape[0] // 2
    return positions


def interpolate_maps(maps: FloatArray, positions: FloatArray) -> FloatArray:
    """Return the value of each of the m `maps` at its own one of (m, ndim) `positions`."""
    return _interpolate_positions(_as_slices(maps), positions)


def add_maps(
    maps: FloatArray,
    other_maps: FloatArray,
    other_indices: IntArray,
    translations: FloatArray,
    matrices: FloatArray,
    weights: FloatArray,
) -> FloatArray:
    """Return `maps + weights * other_maps[other_indices]`, with the latter resampled.

    Position x in a map corresponds to translation + matrix @ x in the other map.
    """
    summed = maps.copy()
    _add_resampled(
        _as_slices(summed), _as_slices(other_maps), other_indices, translations, matrices, weights
    )
    return summed


def pool_along_tangents(maps: FloatArray, offsets: FloatArray) -> None:
    """Raise each map, in place, to its values at plus and minus its one of (m, ndim) `offsets`."""
    matrices = np.tile(np.eye(offsets.shape[1]), (len(maps), 1, 1))
    weights, indices = offsets.any(axis=1).astype(float), np.arange(len(maps))
    shifted = [
        add_maps(np.zeros_like(maps), maps, indices, sign * offsets, matrices, weights)
        for sign in (1, -1)
    ]
    maps[weights > 0] = np.max([maps, *shifted], axis=0)[weights > 0]


def mask_out_of_bounds(
    maps: FloatArray,
    centers: FloatArray,
    axes: FloatArray,
    border_planes: FloatArray,
    neutral_values: FloatArray,
) -> None:
    """Blend each map, in place, to its neutral value where center + axes @ x is outside the image.

    `border_planes` are those of the `Pyramid`.
    """
    _blend_outside(
        maps.reshape(len(maps), -1),
        list_element_positions(maps.shape[1:]),
        centers,
        axes,
        border_planes,
        neutral_values,
        BORDER_RAMP_WIDTHS[maps.ndim - 1],
    )


def _as_slices(maps: FloatArray) -> FloatArray:
    return maps.reshape(len(maps), -1, *maps.shape[-2:])


@compile_kernel
def _interpolate_map(
    maps: FloatArray, index: int, depth: float, row: float, column: float
) -> float:
    """Interpolate `maps[index]` linearly, replicating its border. A 2-D map ignores `depth`."""
    last = maps.shape[3] - 1

    def split_position(position: float) -> tuple[np.uint64, float]:
        position += last / 2
        position = min(position if position > 0 else 0.0, last)
        start = min(int(position), last - 1)
        return np.uint64(start), position - start

    (top, y), (left, x), one = split_position(row), split_position(column), np.uint64(1)

    def interpolate_slice(k: np.uint64) -> float:
        a, b = maps[index, k, top, left], maps[index, k, top, left + one]
        c, d = maps[index, k, top + one, left], maps[index, k, top + one, left + one]
        upper, lower = a + x * (b - a), c + x * (d - c)
        return float(upper + y * (lower - upper))

    if maps.shape[1] == 1:
        return interpolate_slice(np.uint64(0))
    front, z = split_position(depth)
    return (1 - z) * interpolate_slice(front) + z * interpolate_slice(front + one)


@compile_kernel
def _interpolate_positions(maps: FloatArray, positions: FloatArray) -> FloatArray:
    values = np.empty(len(maps))
    for index in range(len(maps)):
        position = positions[index]
        values[index] = _interpolate_map(maps, index, position[0], position[-2], position[-1])
    return values


@compile_kernel
def _add_resampled(
    maps: FloatArray,
    other_maps: FloatArray,
    other_indices: IntArray,
    translations: FloatArray,
    matrices: FloatArray,
    weights: FloatArray,
) -> None:
    _, slice_count, side, _ = maps.shape
    start = np.empty(translations.shape[1])
    for index in range(len(maps)):
        if weights[index] == 0:
            continue
        matrix, other_index, weight = matrices[index], other_indices[index], weights[index]
        dz, dy, dx = matrix[0, -1], matrix[-2, -1], matrix[-1, -1]
        for k in range(slice_count):
            for row in range(side):
                for axis in range(len(start)):
                    start[axis] = (
                        translations[index, axis]
                        + matrix[axis, 0] * (k - slice_count // 2)
                        + matrix[axis, -2] * (row - side // 2)
                        - matrix[axis, -1] * (side // 2)
                    )
                z, y, x = start[0], start[-2], start[-1]
                for i in range(side):
                    maps[index, k, row, i] += weight * _interpolate_map(
                        other_maps, other_index, z + i * dz, y + i * dy, x + i * dx
                    )


@compile_kernel
def _blend_outside(
    maps: FloatArray,
    positions: FloatArray,
    centers: FloatArray,
    axes: FloatArray,
    planes: FloatArray,
    neutral_values: FloatArray,
    ramp_width: float,
) -> None:
    ndim, distances, slopes = centers.shape[1], np.empty(maps.shape[1]), np.zeros(3)
    for index in range(len(maps)):
        squared_step = 0.0
        for axis in range(ndim):
            squared_step += axes[index, axis, 0] ** 2
        step, is_near_border = np.sqrt(squared_step), False
        for plane in planes:
            center_distance = plane[ndim]
            slopes[:] = 0
            for axis in range(ndim):
                center_distance += plane[axis] * centers[index, axis]
                for map_axis in range(ndim):
                    slopes[map_axis] += plane[axis] * axes[index, axis, map_axis]
            if center_distance > (2 * positions[0, -1] + ramp_width) * step:
                continue
            a, b, c = slopes[0], slopes[1], slopes[2]
            for i in range(len(distances)):
                distance = (
                    center_distance
                    + a * positions[0, i]
                    + b * positions[1, i]
                    + c * positions[2, i]
                )
                distances[i] = min(distances[i], distance) if is_near_border else distance
            is_near_border = True
        if is_near_border:
            for i in range(len(distances)):
                outside_weight = min(max(0.5 - distances[i] / (step * ramp_width), 0.0), 1.0)
                maps[index, i] += outside_weight * (neutral_values[index] - maps[index, i])
