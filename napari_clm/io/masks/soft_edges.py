"""Recognize and threshold masks with blended edges: anti-aliased, lossy or probabilities."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from napari_clm.core.errors import FileError
from napari_clm.core.frozen_model import BoolArray
from napari_clm.io.images.reader import Pixels
from napari_clm.io.masks.tracing import list_values

MIN_BLENDED_VALUES = 2
TOLERANCE = 0.1  # The deviation from a label's value, as a fraction of the maximum.
MIN_SATURATED_FRACTION = 0.8  # Of all pixels: within `TOLERANCE` of 0 or of the maximum.
PLATEAU_SIZE = 5  # In pixels. A window of this size that varies by under `TOLERANCE` is no edge.
MIN_LABEL_PIXELS = 25
MAX_HUE_DEVIATION = 0.4  # Of a channel, as a fraction of the pixel's brightest channel.


def has_blended_values(values: Pixels) -> bool:
    """Test whether most nonzero values of the 2-D `values` fill no 3 × 3 block, as on an edge."""
    if (value_count := np.count_nonzero(list_values(values))) <= MIN_BLENDED_VALUES:
        return False
    is_uniform = (values[:, :-2] == values[:, 1:-1]) & (values[:, 2:] == values[:, 1:-1])
    centers = values[1:-1, 1:-1]
    is_solid = is_uniform[:-2] & is_uniform[1:-1] & is_uniform[2:] & (centers != 0)
    is_solid &= (values[:-2, 1:-1] == centers) & (values[2:, 1:-1] == centers)
    return bool(2 * len(np.unique(centers[is_solid])) < value_count)


def threshold_soft_mask(samples: Pixels, path: Path) -> BoolArray:
    """Return where the (height, width, channels) `samples` exceed half their maximum.

    Raises `FileError` if they are an ordinary image, or have several labels, which would merge.
    """
    fractions = samples.astype(np.float32) / np.float32(samples.max())
    intensities = fractions.max(axis=2)
    (box,) = ndimage.find_objects((intensities > TOLERANCE).view(np.uint8))
    ranges = ndimage.morphological_gradient(fractions[box], (PLATEAU_SIZE, PLATEAU_SIZE, 1))
    is_plateau = (ranges.max(axis=2) < TOLERANCE) & (intensities[box] > TOLERANCE)
    # The colors of a JPEG file ripple too much for plateaus, but their hues remain distinct.
    is_interior = ndimage.minimum_filter(intensities[box], PLATEAU_SIZE) > 0.5
    hues = fractions[box][is_interior] / intensities[box][is_interior, None]
    plateaus = fractions[box][is_plateau]
    if _has_outliers(plateaus, 2 * TOLERANCE) or _has_outliers(hues, MAX_HUE_DEVIATION):
        raise FileError(
            path,
            "has several gray values or colors with blended edges, so its labels cannot be "
            "separated; save it as PNG without anti-aliasing",
        )
    if len(plateaus):  # JPEG ringing exceeds the foreground's value.
        intensities /= np.median(plateaus.max(axis=1))
    if (abs(intensities - 0.5) >= 0.5 - TOLERANCE).mean() < MIN_SATURATED_FRACTION:
        raise FileError(path, "has mostly intermediate gray values, so it is no mask")
    return np.asarray(intensities > 0.5)


def _has_outliers(colors: Pixels, tolerance: float) -> bool:
    """Test whether `MIN_LABEL_PIXELS` of the (n, channels) `colors` are far from their median."""
    if len(colors) < MIN_LABEL_PIXELS:
        return False
    deviations = abs(colors - np.median(colors, axis=0)).max(axis=1)
    return bool(np.count_nonzero(deviations > tolerance) >= MIN_LABEL_PIXELS)
