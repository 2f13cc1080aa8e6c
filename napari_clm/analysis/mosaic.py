"""Compute patch corners, and composite patches into one image for display."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.ndimage import affine_transform

from napari_clm.core.frozen_model import FloatArray
from napari_clm.methods.fit import Patch
from napari_clm.methods.jit import compile_kernel

MAX_MOSAIC_SIZE = 640  # In mosaic pixels. No method samples an object at a higher resolution.
PIXELS_PER_ELEMENT = 4  # Mosaic pixels per patch element: enough to look smooth.
MIN_CONTRAST_STD = 2.0  # The minimum distance from a template's mean to black and to white.
EDGE_WEIGHT = 1e-3  # Relative to 1 at the center; not 0, so that an isolated edge is visible.
VOXELS_PER_ELEMENT = 1.5
MAX_MOSAIC_VOXELS = 2**19  # 2 MiB.
_UNIT_CORNERS = {
    2: np.array([[-0.5, -0.5], [-0.5, 0.5], [0.5, 0.5], [0.5, -0.5]]),
    3: np.array(list(product((-0.5, 0.5), repeat=3))),
}

type PlacedVolume = tuple[FloatArray, FloatArray]
"""A 3-D array, and its (4, 4) index-to-world affine."""


def compute_patch_corners(patches: Sequence[Patch], *, window: bool = False) -> FloatArray:
    """Compute the outer corners of `patches`; with `window`, of their search windows.

    Returns
    -------
    (patches, 4, 2) or (patches, 8, 3) array
        In order around a rectangle, or in the order of `VoxelGrid.corners`.
    """
    if not patches:
        return np.empty((0, 4, 2))
    extents = np.array([patch.shape for patch in patches])
    if window:
        extents = extents + 2 * np.array([patch.search_radius for patch in patches])
    axes = np.array([patch.axes for patch in patches])
    centers = np.array([patch.center for patch in patches])
    offsets = extents[:, None] * _UNIT_CORNERS[centers.shape[1]]
    return centers[:, None] + np.einsum("pij,pcj->pci", axes, offsets)


@dataclass(frozen=True, eq=False)
class Mosaic:
    """A composite image of patches, with values from 0 to 1 and NaN between patches.

    Element (i, j) of `values` lies at `origin` + `step` * (i, j).
    """

    values: FloatArray
    origin: FloatArray
    step: float


def compute_bounding_box(
    patches: Sequence[Patch], image_shape: tuple[int, ...]
) -> FloatArray | None:
    """Compute the (2, 2) minimum and maximum corners of `patches`, clipped to `image_shape`.

    Returns None if the box is empty.
    """
    if not patches:
        return None
    points = compute_patch_corners(patches).reshape(-1, 2)
    box = np.clip([points.min(axis=0), points.max(axis=0)], 0, np.subtract(image_shape, 1))
    return box if (box[1] > box[0]).all() else None


def compute_max_useful_side(patches: Sequence[Patch], box: FloatArray) -> int:
    """Compute the mosaic `side` over `box` beyond which `patches` show no more detail."""
    min_spacing = np.linalg.norm([patch.axes for patch in patches], axis=1).min()
    return int(
        np.clip(PIXELS_PER_ELEMENT * np.ptp(box, axis=0).max() / min_spacing, 2, MAX_MOSAIC_SIZE)
    )


def build_mosaic(
    patches: Sequence[Patch],
    *,
    peaks: bool = False,
    side: int = MAX_MOSAIC_SIZE,
    around: FloatArray | None = None,
) -> Mosaic | None:
    """Composite the patches that have values, each normalized to its own contrast.

    Parameters
    ----------
    patches : sequence of Patch
    peaks : bool
        Take the maximum where patches overlap, instead of blending towards their edges.
    side : int
        The length of the mosaic's longer side, in mosaic pixels.
    around : (..., 2) array, optional
        The points that the mosaic spans; by default the patches' corners.

    Returns
    -------
    Mosaic or None
        None if no patch has values.
    """
    patches = [patch for patch in patches if patch.values is not None]
    if not patches:
        return None
    boxes = compute_patch_corners(patches)
    bounding_points = (boxes if around is None else around).reshape(-1, 2)
    origin, extent = bounding_points.min(axis=0), np.ptp(bounding_points, axis=0)
    step = float(extent.max() / (side - 1))
    shape = tuple(np.round(extent / step).astype(int) + 1)
    total, weight = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    boxes = (boxes - origin) / step
    bounds = np.clip(np.stack([boxes.min(axis=1), boxes.max(axis=1) + 1], axis=1), 0, shape)
    inverses = np.linalg.inv([patch.axes for patch in patches]) * step
    for patch, bound, inverse in zip(patches, bounds.astype(np.intp), inverses, strict=True):
        values = np.ascontiguousarray(patch.values, dtype=np.float32)
        _blend_patch(values, (patch.center - origin) / step, inverse, bound, peaks, total, weight)
    with np.errstate(invalid="ignore"):
        return Mosaic(total / weight, origin, step)


def build_volume_mosaics(patches: Sequence[Patch]) -> list[PlacedVolume]:
    """Combine 3-D response maps by their maximum, each normalized to the range 0 to 1.

    Returns
    -------
    list of PlacedVolume
        One volume along the world axes or, if that would exceed `MAX_MOSAIC_VOXELS`, one for each
        patch. Such patches are small relative to the object, so few of them overlap.
    """
    volumes = [_normalize_volume(patch) for patch in patches if patch.values is not None]
    if len(volumes) < 2:
        return volumes
    boxes = compute_patch_corners([patch for patch in patches if patch.values is not None])
    origin, extent = boxes.min(axis=(0, 1)), np.ptp(boxes, axis=(0, 1))
    step = np.median([np.linalg.norm(patch.axes, axis=0) for patch in patches]) / VOXELS_PER_ELEMENT
    if np.prod(extent / step + 1) > MAX_MOSAIC_VOXELS:
        return volumes
    mosaic = np.zeros(np.ceil(extent / step).astype(int) + 1, np.float32)
    for volume, box in zip(volumes, (boxes - origin) / step, strict=True):
        start, stop = box.min(axis=0).astype(int), box.max(axis=0).astype(int) + 1
        region = mosaic[tuple(map(slice, start, stop, strict=True))]
        affine = _make_affine(step * np.eye(3), origin + step * start)
        np.fmax(region, _resample_volume(volume, affine, region.shape), out=region)
    return [(mosaic, _make_affine(step * np.eye(3), origin))]


def render_patch(patch: Patch, side: int, *, peaks: bool, view_axes: FloatArray) -> FloatArray:
    """Resample the values of `patch` in the image's orientation, from 0 to 1 and NaN outside.

    Parameters
    ----------
    patch : Patch
    side : int
        The length of the result's longer side, in pixels.
    peaks : bool
        Whether the values are responses. A 3-D patch is then cut through its maximum, and
        otherwise through its center.
    view_axes : (2, 3) array
        For a 3-D patch, the world directions that point down and right.
    """
    if len(patch.shape) == 2:
        mosaic = build_mosaic([patch], peaks=peaks, side=side)
        assert mosaic is not None
        return mosaic.values
    values, affine = volume = _normalize_volume(patch)
    normal, center = np.cross(*view_axes), patch.center
    if peaks:
        peak_index = np.unravel_index(np.nan_to_num(values).argmax(), values.shape)
        peak = affine[:3] @ np.append(peak_index, 1)
        center = center + (peak - center) @ normal * normal
    step = np.linalg.norm(patch.axes * patch.shape, axis=0).max() / side
    axes = step * np.column_stack([*view_axes, normal])
    plane = _make_affine(axes, center - axes @ ((side - 1) / 2, (side - 1) / 2, 0))
    return _resample_volume(volume, plane, (side, side, 1))[..., 0]


def _normalize_volume(patch: Patch) -> PlacedVolume:
    values = np.asarray(patch.values, np.float32)
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    origin = patch.center - patch.axes @ (np.subtract(patch.shape, 1) / 2)
    return (values - low) / (high - low or 1), _make_affine(patch.axes, origin)


def _make_affine(axes: FloatArray, origin: FloatArray) -> FloatArray:
    return np.vstack([np.column_stack([axes, origin]), (0, 0, 0, 1)])


def _resample_volume(
    volume: PlacedVolume, affine: FloatArray, shape: tuple[int, ...]
) -> FloatArray:
    """Interpolate `volume` on the grid of `affine` and `shape`, with NaN outside it."""
    matrix = np.linalg.solve(volume[1], affine)
    matrix[3] = (0, 0, 0, 1)  # SciPy compares this row exactly.
    return np.asarray(affine_transform(volume[0], matrix, output_shape=shape, order=1, cval=np.nan))


@compile_kernel
def _blend_patch(
    values: FloatArray,
    center: FloatArray,
    inverse: FloatArray,
    bounds: np.ndarray,
    peaks: bool,
    total: FloatArray,
    weight: FloatArray,
) -> None:
    """Resample one patch bilinearly, and accumulate it into `total` and `weight` in place."""
    if peaks:
        min_value, value_range = np.nanmin(values), np.nanmax(values) - np.nanmin(values)
    else:
        mean = np.nanmean(values)
        value_range = 2 * max(
            MIN_CONTRAST_STD * np.nanstd(values), np.nanmax(np.abs(values - mean))
        )
        min_value = mean - value_range / 2
    height, width = values.shape
    # Replicate the border, so that the outer half of an edge element needs no special case.
    padded = np.empty((height + 2, width + 2), np.float32)
    for i in range(height + 2):
        for j in range(width + 2):
            value = values[min(max(i - 1, 0), height - 1), min(max(j - 1, 0), width - 1)]
            intensity = (value - min_value) / value_range if value_range > 0 else 0.5
            padded[i, j] = np.nan if np.isnan(value) else min(max(intensity, 0.0), 1.0)
    flat, stride, one = padded.ravel(), np.uint32(width + 2), np.uint32(1)
    di, dj = np.float32(inverse[0, 1]), np.float32(inverse[1, 1])
    half, end_i, end_j = np.float32(0.5), np.float32(height + 0.5), np.float32(width + 0.5)
    for row in range(bounds[0, 0], bounds[1, 0]):
        dy, dx = row - center[0], bounds[0, 1] - center[1]
        i0 = np.float32(inverse[0, 0] * dy + inverse[0, 1] * dx + (height + 1) / 2)
        j0 = np.float32(inverse[1, 0] * dy + inverse[1, 1] * dx + (width + 1) / 2)
        totals, weights = total[row, bounds[0, 1] : bounds[1, 1]], weight[row, bounds[0, 1] :]
        for column in range(len(totals)):
            y, x = i0 + di * np.float32(column), j0 + dj * np.float32(column)
            if not (half <= y <= end_i and half <= x <= end_j):
                continue
            top, left = np.int32(y), np.int32(x)
            offset, x_fraction = np.uint32(top) * stride + np.uint32(left), x - np.float32(left)
            upper = flat[offset] + x_fraction * (flat[offset + one] - flat[offset])
            lower = flat[offset + stride] + x_fraction * (
                flat[offset + stride + one] - flat[offset + stride]
            )
            value = upper + (y - np.float32(top)) * (lower - upper)
            if np.isnan(value):
                continue
            if peaks:
                totals[column], weights[column] = max(totals[column], value), 1
            else:
                y_window = 4 * (y - half) * (end_i - y) / height**2
                x_window = 4 * (x - half) * (end_j - x) / width**2
                blend_weight = (y_window**2 + EDGE_WEIGHT) * (x_window**2 + EDGE_WEIGHT)
                totals[column] += blend_weight * value
                weights[column] += blend_weight
