"""Functions of higher layers that lower layers call. The package's `__init__` assigns them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

    from napari_clm.core.image import Image

load_image: Callable[[Path, int], Image]
"""Reads the file at a path as an image with the given number of dimensions."""
