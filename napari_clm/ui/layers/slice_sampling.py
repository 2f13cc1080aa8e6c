"""Resample volumes for display."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.core.voxel_grid import VoxelGrid
from napari_clm.methods.jit import compile_kernel
from napari_clm.ui.layers.slice_geometry import Pane

MAX_RENDERED_VOXELS = 2**23  # 32 MiB.


def sample_slice(
    values: NDArray[Any], grid: VoxelGrid, pane: Pane, pixel_ratio: float = 1
) -> NDArray[np.float32]:
    """Interpolate the 3-D array `values`, positioned by `grid`, at each pixel of `pane`.

    Returns
    -------
    (height, width) array
        With `pixel_ratio` elements for each screen pixel, and NaN outside the volume.
    """
    top, left, height, width = pane.rectangle
    samples = np.empty((round(height * pixel_ratio), round(width * pixel_ratio)), np.float32)
    origin = grid.to_indices(pane.to_world(np.add((top, left), 0.5 / pixel_ratio)))
    steps = (grid.inverse_affine[:3, :3] @ pane.inverse_matrix[:, :2]).T / pixel_ratio
    _interpolate_plane(_get_view(values), origin, np.ascontiguousarray(steps), samples)
    return samples


def resample_for_rendering(
    values: NDArray[Any], grid: VoxelGrid
) -> tuple[NDArray[np.float32], FloatArray]:
    """Resample `values` on an isotropic grid along the world axes, within `MAX_RENDERED_VOXELS`.

    napari cannot slice a layer whose affine permutes the axes, which it does on a switch to 2-D.

    Returns
    -------
    samples : 3-D array
        With the lowest sample in place of NaN and outside the volume.
    affine : (4, 4) array
        A scaling and a translation.
    """
    low, extent = grid.corners.min(axis=0), np.ptp(grid.corners, axis=0)
    spacing = max(grid.voxel_size.min(), np.cbrt(extent.prod() / MAX_RENDERED_VOXELS))
    affine = np.diag([spacing, spacing, spacing, 1])
    affine[:3, 3] = low + spacing / 2
    samples = np.empty(np.maximum(extent / spacing + 1e-6, 1).astype(int), np.float32)
    to_indices = (grid.inverse_affine @ affine)[:3]
    steps = np.ascontiguousarray(to_indices[:, 1:3].T)
    for index, plane in enumerate(samples):
        _interpolate_plane(_get_view(values), to_indices @ (index, 0, 0, 1), steps, plane)
    is_finite = np.isfinite(samples)
    samples[~is_finite] = samples.min(where=is_finite, initial=np.inf) if is_finite.any() else 0
    return samples, affine


def downsample_volume(image: Image, max_bytes: int) -> Image:
    """Return `image` or, if it exceeds `max_bytes`, a copy with its finest axes subsampled."""
    strides, shape = np.ones(3, int), np.array(image.pixels.shape)
    while math.prod((-(-shape // strides)).tolist()) * image.pixels.itemsize > max_bytes:
        strides[np.where(strides < shape, image.grid.voxel_size * strides, np.inf).argmin()] += 1
    if (strides == 1).all():
        return image
    pixels = image.pixels[:: strides[0], :: strides[1], :: strides[2]].copy()
    return replace(image, pixels=pixels, affine=image.grid.affine @ np.diag([*strides, 1]))


def _get_view(values: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only, strided 4-D view, so that the kernel is compiled once for each dtype."""
    return np.broadcast_to(values[None], (2, *values.shape))


@compile_kernel
def _interpolate_plane(
    view: NDArray[Any], origin: FloatArray, steps: FloatArray, samples: NDArray[np.float32]
) -> None:
    """Interpolate `view[0]` trilinearly at `origin + (row, column) @ steps`, into `samples`."""
    values = view[0]
    last_i, last_j, last_k = values.shape[0] - 1, values.shape[1] - 1, values.shape[2] - 1
    for row in range(samples.shape[0]):
        for column in range(samples.shape[1]):
            i = origin[0] + row * steps[0, 0] + column * steps[1, 0]
            j = origin[1] + row * steps[0, 1] + column * steps[1, 1]
            k = origin[2] + row * steps[0, 2] + column * steps[1, 2]
            if min(i, j, k) < -0.5 or max(i - last_i, j - last_j, k - last_k) > 0.5:
                samples[row, column] = np.nan
                continue
            i, j, k = max(i, 0.0), max(j, 0.0), max(k, 0.0)
            i0, j0, k0 = np.uint64(i), np.uint64(j), np.uint64(k)
            i1 = np.uint64(min(int(i) + 1, last_i))
            j1 = np.uint64(min(int(j) + 1, last_j))
            k1 = np.uint64(min(int(k) + 1, last_k))
            u, v, w = i - int(i), j - int(j), k - int(k)
            near = (1 - v) * ((1 - w) * values[i0, j0, k0] + w * values[i0, j0, k1]) + v * (
                (1 - w) * values[i0, j1, k0] + w * values[i0, j1, k1]
            )
            far = (1 - v) * ((1 - w) * values[i1, j0, k0] + w * values[i1, j0, k1]) + v * (
                (1 - w) * values[i1, j1, k0] + w * values[i1, j1, k1]
            )
            samples[row, column] = (1 - u) * near + u * far
