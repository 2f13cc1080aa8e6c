"""Find the files behind an Image layer, whose geometry napari's readers drop."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_clm.core.errors import FileError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.io.images import ImageFile, find_images
from napari_clm.io.images.pixels import ORIENTATIONS
from napari_clm.io.images.reader import Pixels
from napari_clm.ui.plugin.geometry import make_matrix

MIN_CORRELATION = 0.999  # In magnitude: readers differ in rescaling and inverting intensities.
MAX_COMPARED_PER_AXIS = 64


class SourceFiles(NamedTuple):
    """The file of each frame, and the map from the layer's indices to the files' coordinates."""

    files: tuple[ImageFile, ...]
    matrix: FloatArray


def match_source_files(
    path: Path, ndim: int, frame_count: int, read_gray: Callable[[int], Pixels]
) -> SourceFiles | None:
    """Return the images at `path` if they are the layer's frames, which `read_gray` returns.

    The first and last frame are compared, since a layer's data may have been replaced.
    """
    with suppress(FileError):
        files = find_images(path, ndim=ndim)
        if len(files) != frame_count:
            return None
        first, *others = (_match_frame(files[i], read_gray(i)) for i in {0, frame_count - 1})
        if first is None or any(other is None or (other != first).any() for other in others):
            return None
        if len({file.path for file in files}) == 1 or (
            ndim == 2 and all(file.read_header().orientation == 1 for file in files)
        ):
            return SourceFiles(tuple(files), first)
    return None


def _match_frame(file: ImageFile, pixels: Pixels) -> FloatArray | None:
    """Return the map from the indices of `pixels` to coordinates in `file`, if they match."""
    header, ndim = file.read_header(), file.ndim
    if sorted(header.shape) != sorted(pixels.shape):
        return None
    image, forward = file.load(), (1,) * ndim
    # Whether the axes are reversed, as nibabel gives them, and then the step along each.
    orientations: list[tuple[int, ...]] = [(False, *forward), (True, *forward)]
    if ndim == 2 and header.orientation in ORIENTATIONS:
        orientations.insert(1, ORIENTATIONS[header.orientation])
    for is_transposed, *steps in orientations:
        oriented = (pixels.T if is_transposed else pixels)[*(slice(None, None, s) for s in steps)]
        if oriented.shape == header.shape and _is_correlated(oriented, image.pixels):
            linear = np.diag(steps)[:, :: -1 if is_transposed else 1]
            matrix = make_matrix(linear, np.less(steps, 0) * np.subtract(header.shape, 1))
            return matrix if ndim == 2 else header.grid.affine @ matrix
    return None


def _is_correlated(first: Pixels, second: Pixels) -> bool:
    sample = tuple(slice(None, None, size // MAX_COMPARED_PER_AXIS + 1) for size in first.shape)
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = np.corrcoef(first[sample].ravel(), second[sample].ravel())[0, 1]
    return bool(abs(correlation) >= MIN_CORRELATION)
