"""Convert arrays to Qt images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from qtpy.QtGui import QImage

FORMAT_BY_CHANNEL_SHAPE = {
    (): QImage.Format.Format_Grayscale8,
    (3,): QImage.Format.Format_RGB888,
    (4,): QImage.Format.Format_RGBA8888,
}


def convert_to_uint8(
    pixels: NDArray[Any], contrast_limits: tuple[float, float]
) -> NDArray[np.uint8]:
    """Map `contrast_limits` to 0 and 255, and NaN to 0."""
    lower_limit, upper_limit = contrast_limits
    scaled = np.subtract(pixels, lower_limit, dtype=np.float32, order="C")
    scaled *= 255 / (upper_limit - lower_limit)
    return np.asarray(np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled), dtype=np.uint8)


def convert_to_qimage(pixels: NDArray[np.uint8]) -> QImage:
    """Copy C-contiguous gray, RGB or RGBA `pixels`, of shape (height, width[, channels])."""
    image_format = FORMAT_BY_CHANNEL_SHAPE[pixels.shape[2:]]
    return QImage(pixels.data, pixels.shape[1], len(pixels), pixels.strides[0], image_format).copy()
