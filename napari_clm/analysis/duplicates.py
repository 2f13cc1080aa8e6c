"""Find duplicate images in a dataset, including resized and recompressed copies."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter

from napari_clm.core.frozen_model import FloatArray
from napari_clm.methods.pyramid import Pyramid

THUMBNAIL_SIZE_BY_NDIM = {2: 64, 3: 24}
OVERSAMPLING = 3  # Averaged, so that copies of different sizes do not alias differently.
HIGH_PASS_SIGMA = 2.0  # Radiographs share low frequencies; only detail distinguishes them.
# A resized, recompressed copy scores above this; different radiographs score under 0.85.
DUPLICATE_CORRELATION = 0.99
BLOCK_ROW_COUNT = 512  # Rows of the correlation matrix held at once.


def compute_fingerprint(pyramid: Pyramid) -> FloatArray:
    """Compute a high-pass filtered thumbnail as a unit vector, invariant to size and contrast."""
    ndim, size = pyramid.ndim, THUMBNAIL_SIZE_BY_NDIM[pyramid.ndim]
    window_size = size * OVERSAMPLING
    # In 2-D, coordinates start at the first pixel's center; in a volume, at its corner.
    center = (pyramid.extent - abs(pyramid.pixel_transform.scale) * (ndim == 2)) / 2
    axes = np.eye(ndim) * pyramid.extent.max() / window_size
    window = pyramid.sample_grids(center[None], axes, (window_size,) * ndim)
    thumbnail = window.reshape((size, OVERSAMPLING) * ndim).mean(axis=tuple(range(1, 2 * ndim, 2)))
    detail = (thumbnail - gaussian_filter(thumbnail, HIGH_PASS_SIGMA)).ravel()
    return detail / (np.linalg.norm(detail) or 1)


def find_duplicates(fingerprints: Sequence[FloatArray]) -> dict[int, int]:
    """Map the index of each duplicate in `fingerprints` to the index of its first occurrence."""
    matrix = np.array(fingerprints)
    original_indices = {}
    for start in range(0, len(matrix), BLOCK_ROW_COUNT):
        end = start + BLOCK_ROW_COUNT
        is_duplicate = np.tril(
            matrix[start:end] @ matrix[:end].T > DUPLICATE_CORRELATION, start - 1
        )
        for row in np.flatnonzero(is_duplicate.any(axis=1)):
            original_indices[start + int(row)] = int(is_duplicate[row].argmax())
    return original_indices
