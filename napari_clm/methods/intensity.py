"""The mapping of any pixel type to the uint16 values that a pyramid stores."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

RANGE_PERCENTILES = (0.5, 99.5)  # Burned-in text and metal must not set the contrast.
RANGE_SAMPLES_PER_AXIS = {2: 96, 3: 32}  # By ndim: enough to estimate those percentiles.
GRAY_RANGE = 255.0  # The robust range, in sampled windows.
# By ndim: the start and the length of the robust range in uint16, which leaves room for outliers.
# A volume needs more room, because a small bright object may lie wholly above its robust range.
STORED_RANGES = {2: (21845.0, 21845.0), 3: (12288.0, 2048.0)}


def compute_storage_map(pixels: NDArray[Any]) -> tuple[np.float32, np.float32]:
    """Return the (gain, bias) that map the robust range of the finite `pixels` to storage."""
    strides = (max(side // RANGE_SAMPLES_PER_AXIS[pixels.ndim], 1) for side in pixels.shape)
    values = pixels[tuple(slice(None, None, stride) for stride in strides)].astype(np.float32)
    values = np.sort(values[np.isfinite(values)])
    low = high = 0.0
    if len(values):
        low, high = (float(values[int(p / 100 * len(values))]) for p in RANGE_PERCENTILES)
    if high == low:  # A small object on a uniform background.
        is_finite = np.isfinite(pixels) if pixels.dtype.kind == "f" else True
        low = float(pixels.min(where=is_finite, initial=low))
        high = float(pixels.max(where=is_finite, initial=high))
    stored_black, stored_range = STORED_RANGES[pixels.ndim]
    gain = stored_range / (high - low or 1)
    return np.float32(gain), np.float32(stored_black - low * gain)
