"""Compile the default method's Numba kernels while the first image is being annotated."""

from typing import Literal

import numpy as np

from napari_clm.core.example import Dataset, Example, LoadedImage
from napari_clm.core.image import Image
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.progress import Progress
from napari_clm.core.scheme import Scheme
from napari_clm.methods.registry import DEFAULT_METHOD, get_method

IMAGE_SIZES = {2: 64, 3: 24}  # By ndim.
CORNER_POINTS = np.array([(1, 1, 1), (1, 3, 2), (3, 2, 3)]) / 4  # Fractions of the image's size.
# Numba compiles a specialization of the 2-D kernels for each.
PIXEL_DTYPES = {2: (np.uint8, np.uint16, np.float32), 3: (np.uint8,)}


def precompile_kernels(progress: Progress, ndim: Literal[2, 3] = 2) -> None:
    """Compile the kernels for `ndim` dimensions by training on noise images and searching one."""
    rng, size = np.random.default_rng(0), IMAGE_SIZES[ndim]
    examples = tuple(
        Example(
            LoadedImage("noise", Image(rng.integers(256, size=(size,) * ndim).astype(dtype))),
            Landmarks.at(size * CORNER_POINTS[:, :ndim] + rng.normal(size=(3, ndim))),
        )
        for dtype in PIXEL_DTYPES[ndim]
    )
    dataset = Dataset(Scheme(landmarks=("a", "b", "c"), ndim=ndim), examples)
    get_method(DEFAULT_METHOD).train(dataset, None, progress).locate(examples[0].source.load())
