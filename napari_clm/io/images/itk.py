"""How ITK, which loads images for 3D Slicer, indexes and spaces a file's pixels.

The rules are those of ITK's image readers; the tests compare them with SimpleITK.
"""

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.io.images.pixels import DEFAULT_ORIENTATION, ORIENTATIONS
from napari_clm.io.images.reader import ImageHeader

MM_PER_INCH, MM_PER_CM = 25.4, 10.0


def convert_resolution(x: float, y: float, unit_mm: float | None) -> tuple[float, float] | None:
    """Return the (x, y) spacing in mm for `x` and `y` pixels per unit of `unit_mm` mm, if valid."""
    return (unit_mm / x, unit_mm / y) if unit_mm and x > 0 and y > 0 else None


def compute_index_matrix(header: ImageHeader) -> FloatArray:
    """Return the (3, 2) matrix for which ``(row, column, 1) @ matrix`` is ITK's (x, y) index."""
    is_transposed = ORIENTATIONS.get(header.orientation, DEFAULT_ORIENTATION)[0]
    stored_shape = header.shape[::-1] if is_transposed else header.shape
    to_upright = _compute_orientation_matrix(header.orientation, stored_shape)
    to_itk = _compute_orientation_matrix(header.itk_orientation, stored_shape)
    return (np.linalg.inv(to_upright) @ to_itk)[:, [1, 0]]


def _compute_orientation_matrix(orientation: int, stored_shape: tuple[int, ...]) -> FloatArray:
    """Return the (3, 3) matrix that maps a stored (row, column, 1) to the oriented array's."""
    is_transposed, row_step, column_step = ORIENTATIONS.get(orientation, DEFAULT_ORIENTATION)
    height, width = stored_shape[::-1] if is_transposed else stored_shape
    matrix = np.diag([row_step, column_step, 1.0])
    matrix[2, :2] = (row_step < 0) * (height - 1), (column_step < 0) * (width - 1)
    return matrix[[1, 0, 2]] if is_transposed else matrix
