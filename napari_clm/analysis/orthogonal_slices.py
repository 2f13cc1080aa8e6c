"""Resample the axial, coronal and sagittal slices of a volume through a point."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import map_coordinates

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image

# By view, the RAS directions that point down and right in it, by the radiological convention.
VIEW_AXES = np.array(
    [
        [[0, -1, 0], [-1, 0, 0]],  # Axial.
        [[0, 0, -1], [-1, 0, 0]],  # Coronal.
        [[0, 0, -1], [0, -1, 0]],  # Sagittal.
    ]
)
MIN_VOXEL_COUNT = 32  # Across a slice.
VIEW_LABELS = (("A", "R"), ("S", "R"), ("S", "A"))  # The sides at the top and at the left.


class OrthogonalSlice(NamedTuple):
    """A square slice of a volume, and points projected onto it.

    Attributes
    ----------
    pixels : (size, size) array
        NaN outside the volume.
    points : (..., 2) array
        (row, column) in `pixels`.
    depths : (...) array
        The points' distances from the slice, in voxels.
    pixel_size : float
        In isotropic world units.
    """

    pixels: FloatArray
    points: FloatArray
    depths: FloatArray
    pixel_size: float


def sample_orthogonal_slices(
    image: Image, points: FloatArray, focus: FloatArray, size: int, margin_scale: float
) -> list[OrthogonalSlice]:
    """Resample the three slices through `focus`, over a cube that contains `points`.

    Parameters
    ----------
    image : Image
        A volume.
    points : (..., 3) array
        World coordinates, NaN where missing.
    focus : (3,) array
        The world point where the slices intersect.
    size : int
        The side of each slice, in pixels.
    margin_scale : float
        The side of the cube, in multiples of the points' extent.
    """
    grid, spacing = image.grid, image.calibration.relative_spacing
    isotropic_points = points * spacing
    valid_points = isotropic_points[np.isfinite(points[..., 0])]
    center = (valid_points.min(axis=0) + valid_points.max(axis=0)) / 2
    extent = margin_scale * np.ptp(valid_points, axis=0).max()
    step = max(extent, MIN_VOXEL_COUNT * grid.voxel_size.min()) / size
    offsets = (np.moveaxis(np.indices((size, size)), 0, -1) - (size - 1) / 2) * step
    slices = []
    for axes in VIEW_AXES:
        normal = np.cross(*axes)
        origin = center + (focus * spacing - center) @ normal * normal
        indices = grid.to_indices((origin + offsets @ axes) / spacing)
        pixels = map_coordinates(
            image.pixels, np.moveaxis(indices, -1, 0), np.float32, order=1, mode="nearest"
        )
        pixels[((indices + 0.5 < 0) | (indices + 0.5 > grid.shape)).any(axis=-1)] = np.nan
        voxels_per_unit = np.linalg.norm(grid.inverse_affine[:3, :3] @ (normal / spacing))
        slices.append(
            OrthogonalSlice(
                pixels,
                (isotropic_points - origin) @ axes.T / step + (size - 1) / 2,
                abs((isotropic_points - origin) @ normal) * voxels_per_unit,
                float(step),
            )
        )
    return slices
