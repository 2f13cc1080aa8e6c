"""Checks of a loaded model's arrays, which the compiled kernels index without bounds checks."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def validate_equal(name: str, actual: object, expected: object) -> None:
    """Raise `ValueError`, naming the field `name`, unless `actual` equals `expected`."""
    if actual != expected:
        raise ValueError(f"{name} must be {expected}, got {actual}")


def validate_positive(name: str, values: ArrayLike) -> None:
    """Raise `ValueError`, naming the field `name`, unless all of `values` are above zero."""
    array = np.asarray(values)
    if (array <= 0).any():
        raise ValueError(f"{name} must be positive, got {array.min()}")


def validate_indices(name: str, indices: NDArray[np.integer], count: int) -> None:
    """Raise `ValueError`, naming the field `name`, if `indices` is empty or not in [0, count)."""
    validate_positive(f"{name}.size", indices.size)
    invalid_indices = indices[(indices < 0) | (indices >= count)]
    if len(invalid_indices):
        raise ValueError(f"{name} must be in [0, {count}), got {invalid_indices[0]}")
