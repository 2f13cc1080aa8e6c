"""An Image layer as a sequence of images or volumes, which jobs can read."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from napari_clm.core.errors import ClmError
from napari_clm.core.example import ImageSource, LoadedImage
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import (
    UNCALIBRATED_VOLUME,
    VOLUME_CALIBRATION,
    Calibration,
    CalibrationSource,
    Image,
)
from napari_clm.core.limits import MAX_PIXELS, MAX_VOXELS
from napari_clm.io.images import ImageFile
from napari_clm.io.images.pixels import convert_volume_to_gray, split_gray_and_color
from napari_clm.io.images.reader import Pixels
from napari_clm.ui.plugin.geometry import (
    STACK_TO_RAS,
    TOLERANCE,
    compute_layer_matrix,
    get_mm_per_unit,
    is_upright,
    make_matrix,
    plan_upright_grid,
)
from napari_clm.ui.plugin.source_files import SourceFiles, match_source_files

if TYPE_CHECKING:
    from napari.layers import Image as ImageLayer

SOURCE_PATH_KEY = "napari-clm path"  # In the metadata of an image that was read with landmarks.


class _Geometry(NamedTuple):
    """How frames are presented to a model. `matrix` maps the layer's indices to its points."""

    matrix: FloatArray
    shape: tuple[int, ...]
    calibration: Calibration
    uses_files: bool = False


@dataclass(frozen=True, eq=False)
class LayerImages:
    """A snapshot of an Image layer, whose last `ndim` axes are one frame.

    A model sees a frame as it is displayed: a rotated or flipped 2-D layer is resampled. A layer
    that shows a file gets that file's orientation and calibration.

    Attributes
    ----------
    data : array-like
        NumPy, Dask or Zarr. Only the frames that are used are read.
    shape : tuple of int
        Without the color axis.
    to_world : (ndim + 1, ndim + 1) array
        From a frame's indices to napari's world, in mm if `is_calibrated`.
    """

    name: str
    data: Any
    shape: tuple[int, ...]
    ndim: int
    to_world: FloatArray
    is_calibrated: bool
    path: Path | None

    @classmethod
    def from_layer(cls, layer: ImageLayer, ndim: int, mm_per_unit: float | None = None) -> Self:
        """Take a snapshot. `mm_per_unit` applies if the layer's units are no lengths."""
        data = layer.data[0] if layer.multiscale else layer.data
        shape = tuple(data.shape[: layer.ndim])
        if len(shape) < ndim or min(shape[-ndim:]) < 2:
            raise ClmError(
                f"The layer “{layer.name}” has shape {shape}, which holds no {ndim}-D image."
            )
        if math.prod(shape[-ndim:]) > (limit := MAX_PIXELS if ndim == 2 else MAX_VOXELS):
            raise ClmError(
                f"The layer “{layer.name}” has shape {shape}; the limit is {limit:,} pixels in "
                "each image. Crop or downsample it."
            )
        matrix = compute_layer_matrix(layer)
        if np.abs(matrix[: -ndim - 1, -ndim - 1 : -1]).max(initial=0) > TOLERANCE:
            raise ClmError(
                f"The layer “{layer.name}” is rotated out of the plane of its slices; reset its "
                f"transform to use {ndim}-D landmarks."
            )
        units = get_mm_per_unit(layer)[-ndim:]
        if not np.isfinite(units).all():
            units = np.full(ndim, mm_per_unit or np.nan)
        is_calibrated = bool(np.isfinite(units).all())
        to_world = (
            make_matrix(np.diag(np.nan_to_num(units, nan=1))) @ matrix[-ndim - 1 :, -ndim - 1 :]
        )
        return cls(layer.name, data, shape, ndim, to_world, is_calibrated, get_source_path(layer))

    @property
    def stack_shape(self) -> tuple[int, ...]:
        """The sizes of the axes that enumerate frames."""
        return self.shape[: -self.ndim]

    def __len__(self) -> int:
        return math.prod(self.stack_shape)

    @cached_property
    def source_files(self) -> SourceFiles | None:
        """The files that the layer shows. The first access decodes up to two frames."""
        if self.path is None or not self.path.exists():
            return None
        return match_source_files(self.path, self.ndim, len(self), self._read_gray)

    @property
    def to_image(self) -> FloatArray:
        """The map from a frame's indices to points on the images of `get_source`."""
        return self._geometry.matrix

    @property
    def to_file(self) -> FloatArray:
        """The map from a frame's indices to the coordinates of landmark files."""
        if self.source_files:
            return self.source_files.matrix
        return np.eye(3) if self.ndim == 2 else self.to_image

    def list_keys(self) -> list[tuple[str, int | None]]:
        """List the image name and frame that stand for each frame in landmark files."""
        if self.source_files:
            return [(file.name, file.frame) for file in self.source_files.files]
        return [(self.name, index if len(self) > 1 else None) for index in range(len(self))]

    def get_source(self, index: int) -> ImageSource:
        """Return the frame with the flat `index`, without reading it."""
        if not (self._geometry.uses_files and self.source_files):
            return _LayerFrame(self, index)
        file: ImageFile = self.source_files.files[index]
        calibration = self._geometry.calibration
        return file if calibration == Calibration() else replace(file, calibration=calibration)

    def load_frame(self, index: int) -> Image:
        """Read the frame with the flat `index` from the layer's array."""
        matrix, shape, calibration, _ = self._geometry
        if self.ndim == 3:
            return Image(self._read_gray(index), calibration, affine=matrix)
        pixels = self._read_array(index)
        if not np.allclose(matrix, np.eye(3)):
            pixels = _resample_pixels(pixels, matrix, shape)
        gray, color = split_gray_and_color(pixels)
        return Image(gray, calibration, colour=color)

    def get_calibration(self) -> Calibration:
        """Return the calibration that the layer's scale and units give."""
        return self._geometry.calibration

    @cached_property
    def _geometry(self) -> _Geometry:
        shape, source_files = self.shape[-self.ndim :], self.source_files
        if self.ndim == 3:
            if source_files and source_files.files[0].read_calibration().unit == "mm":
                return _Geometry(source_files.matrix, shape, Calibration(), uses_files=True)
            calibration = VOLUME_CALIBRATION if self.is_calibrated else UNCALIBRATED_VOLUME
            return _Geometry(STACK_TO_RAS @ self.to_world, shape, calibration)
        linear = self.to_world[:2, :2]
        matrix, shape, spacing = plan_upright_grid(linear, shape)
        uses_files = False
        if source_files and is_upright(linear):
            matrix, uses_files = source_files.matrix, True
            spacing = np.abs(matrix[:2, :2]) @ spacing
        if self.is_calibrated:
            calibration = Calibration(tuple(spacing.tolist()), CalibrationSource.GIVEN)
        else:
            calibration = Calibration(tuple((spacing / spacing.min()).round(9).tolist()))
        return _Geometry(matrix, shape, calibration, uses_files)

    def _read_array(self, index: int) -> Pixels:
        position = tuple(map(int, np.unravel_index(index, self.stack_shape)))
        return np.asarray(self.data[position] if position else self.data)

    def _read_gray(self, index: int) -> Pixels:
        pixels = self._read_array(index)
        return split_gray_and_color(pixels)[0] if self.ndim == 2 else convert_volume_to_gray(pixels)


def get_source_path(layer: ImageLayer) -> Path | None:
    """Return the file or directory that `layer` was read from."""
    path = layer.metadata.get(SOURCE_PATH_KEY) or layer.source.path
    return Path(path) if path else None


@dataclass(frozen=True, eq=False)
class _LayerFrame:
    """The `ImageSource` of one frame of a layer's array."""

    images: LayerImages
    index: int

    @property
    def name(self) -> str:
        return self.images.name

    @property
    def frame(self) -> int | None:
        return self.index if len(self.images) > 1 else None

    @cached_property
    def digest(self) -> str:
        return LoadedImage(self.name, self.load()).digest

    @property
    def path(self) -> None:
        return None

    @property
    def mirrored(self) -> bool:
        return False

    @property
    def calibration(self) -> Calibration:
        return self.images.get_calibration()

    def read_calibration(self) -> Calibration:
        return self.calibration

    def count_voxels(self) -> int:
        return math.prod(self.images.shape[-3:]) if self.images.ndim == 3 else 0

    def load(self) -> Image:
        return self.images.load_frame(self.index)


def _resample_pixels(pixels: Pixels, matrix: FloatArray, shape: tuple[int, ...]) -> Pixels:
    """Resample (height, width, ...) `pixels` onto the grid that `matrix` maps their indices to."""
    from scipy.ndimage import affine_transform

    if pixels.ndim == 3:
        return np.dstack(
            [_resample_pixels(channel, matrix, shape) for channel in pixels.transpose(2, 0, 1)]
        )
    pixels = split_gray_and_color(pixels)[0]
    return np.asarray(
        affine_transform(pixels, np.linalg.inv(matrix), output_shape=shape, order=1, mode="nearest")
    )
