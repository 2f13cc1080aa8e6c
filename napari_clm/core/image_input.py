"""Convert the images that public functions accept: an `Image`, an array, a source or a path."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_clm.core import hooks
from napari_clm.core.arguments import validate_type
from napari_clm.core.errors import ClmError
from napari_clm.core.example import Example, ImageSource
from napari_clm.core.image import Image
from napari_clm.core.voxel_grid import is_valid_affine

type ImageLike = Image | NDArray[Any] | Path | str | Example | ImageSource


def as_image(image: ImageLike, ndim: int) -> Image:
    """Return `image` as an `Image`, for a model with `ndim` coordinates, or raise `ClmError`."""
    if isinstance(image, str | PathLike):
        return hooks.load_image(Path(image), ndim)
    if isinstance(image, Example):
        image = image.source
    if isinstance(image, ImageSource):
        image = image.load()
    if not isinstance(image, Image):
        validate_type("image", image, ImageLike)
        image = Image(image)
    shape, dtype = image.pixels.shape, image.pixels.dtype
    if ndim == 2 and image.affine is None and shape[2:] in ((3,), (4,)):
        raise ClmError(
            f"An image in memory must be grey, got shape {shape}; "
            "convert it with skimage.color.rgb2gray."
        )
    if image.ndim not in (2, 3) or image.pixels.size == 0 or dtype.kind not in "biuf":
        raise ClmError(
            f"An image in memory must be a {ndim}-D array of grey values, "
            f"got shape {shape} and dtype {dtype}."
        )
    if image.ndim != ndim:
        raise ClmError(
            f"The model was trained on {ndim}-D images, but the image is {image.ndim}-D, with "
            f"shape {shape}. Use a {image.ndim}-D model."
        )
    if image.affine is not None and not is_valid_affine(image.affine):
        raise ClmError(
            "An Image's affine must be a finite, invertible (4, 4) array, "
            f"got {np.asarray(image.affine).tolist()}."
        )
    return image
