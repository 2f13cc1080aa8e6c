"""Response maps of rectangular or rotated patches, resampled to the square maps of the search."""

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.methods.mr_clm.experts import compute_response_maps
from napari_clm.methods.mr_clm.maps import add_maps
from napari_clm.methods.pose import compute_lengths
from napari_clm.methods.pyramid import Pyramid


def compute_patch_radii(deformations: FloatArray, search_radius: int) -> list[tuple[int, ...]]:
    """Return `search_radius` in the elements of each axis of m patches with `deformations`."""
    radii = np.rint(search_radius / compute_lengths(deformations.mT)).astype(int)
    return list(map(tuple, radii.tolist()))


def compute_deformed_maps(
    pyramid: Pyramid,
    filters: FloatArray,
    centers: FloatArray,
    axes: FloatArray,
    search_radius: int,
    deformations: FloatArray,
) -> FloatArray:
    """Return the result of `compute_response_maps` for filters that read `axes @ deformations`.

    The maps still have `axes`, so a patch's shape does not change how far its point can move.
    `deformations` has shape (m, 2, 2).
    """
    maps = np.zeros((len(filters), *(2 * search_radius + 1,) * 2), np.float32)
    radii = np.max(compute_patch_radii(deformations, search_radius), axis=1)
    for radius in np.unique(radii).tolist():
        indices = np.flatnonzero(radii == radius)
        patch_axes, count = axes[indices] @ deformations[indices], len(indices)
        maps[indices] = add_maps(
            maps[indices],
            compute_response_maps(pyramid, filters[indices], centers[indices], patch_axes, radius),
            np.arange(count),
            np.zeros((count, 2)),
            np.linalg.inv(deformations[indices]),
            np.ones(count),
        )
    return maps
