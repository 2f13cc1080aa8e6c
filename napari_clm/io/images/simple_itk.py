"""Read NRRD and MetaImage files with SimpleITK. A 2-D frame is a slice, as it is stored."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import SimpleITK

from napari_clm.core.errors import FileError
from napari_clm.core.image import UNCALIBRATED_VOLUME, VOLUME_CALIBRATION, CalibrationSource
from napari_clm.core.limits import MAX_VOXELS
from napari_clm.io.images.metaimage_checks import validate_data, validate_dimension
from napari_clm.io.images.reader import (
    ImageHeader,
    ImageReader,
    Pixels,
    make_calibration,
    make_volume_affine,
)
from napari_clm.io.images.text_header import list_data_files, read_length_unit
from napari_clm.io.images.tiff_calibration import UNITS_MM

COLOR_CHANNEL_COUNTS = (3, 4)
MAX_DEFLATE_RATIO = 1032


class SimpleItkReader(ImageReader):
    """Reader for the format of `image_io`. Frames enumerate all axes after the second.

    The components of a vector image are further frames, unless they are 8-bit RGB or RGBA.
    """

    image_io: ClassVar[str]

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._open_itk_reader() as reader:
            reader.ReadImageInformation()
        size, component_count = reader.GetSize(), reader.GetNumberOfComponents()
        if len(size) < 2:
            raise FileError(path, "is not an image: it has only one axis")
        if (value_count := math.prod(size) * component_count) > MAX_VOXELS:
            raise FileError(path, f"has {value_count:,} values; the limit is {MAX_VOXELS:,}")
        self._shape = (*size, 1)[2::-1]
        self._component_count = component_count
        self._is_color = (
            reader.GetPixelID() == SimpleITK.sitkVectorUInt8
            and component_count in COLOR_CHANNEL_COUNTS
        )
        stack_count = math.prod(size[3:]) * (1 if self._is_color else component_count)
        self.frame_count = stack_count * self._shape[0]
        self.cached_bytes = (
            value_count * SimpleITK.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
        )
        ndim = min(len(size), 3)
        steps = np.reshape(reader.GetDirection(), (len(size), -1)) * reader.GetSpacing()
        self._steps, self._origin = np.eye(3), np.zeros(3)
        self._steps[:ndim, :ndim] = steps.T[:ndim, :ndim]
        self._origin[:ndim] = reader.GetOrigin()[:ndim]
        self._unit_mm = UNITS_MM.get(read_length_unit(path))

    def read_header(self, frame: int) -> ImageHeader:
        width, height = np.linalg.norm(self._steps[:2], axis=1).tolist()
        is_measured = self._unit_mm or not np.allclose([width, height], 1)
        source = CalibrationSource.FILE if is_measured else CalibrationSource.NONE
        unit_mm = self._unit_mm or 1
        origin = self._origin + frame % self._shape[0] * self._steps[2]
        return ImageHeader(
            self._shape[1:],
            self.frame_count,
            make_calibration(height * unit_mm, width * unit_mm, source),
            np.array([self._steps[1], self._steps[0], origin]),
            itk_spacing=(width, height),
        )

    def read_pixels(self, frame: int) -> Pixels:
        return np.array(self._cached_stacks[divmod(frame, self._shape[0])])

    def count_volumes(self) -> int:
        return self.frame_count // self._shape[0] if self._shape[0] > 1 else 0

    def read_volume_header(self, frame: int) -> ImageHeader:
        is_default = np.array_equal(self._steps, np.eye(3)) and not self._origin.any()
        unit_mm = self._unit_mm or 1
        return ImageHeader(
            self._shape,
            self.count_volumes(),
            UNCALIBRATED_VOLUME if is_default and not self._unit_mm else VOLUME_CALIBRATION,
            affine=make_volume_affine(self._steps * unit_mm, self._origin * unit_mm),
        )

    def read_volume(self, frame: int) -> Pixels:
        stacks = self._read_stacks()
        return np.asarray(stacks[0]) if len(stacks) == 1 else np.array(stacks[frame])

    @cached_property
    def _cached_stacks(self) -> Pixels:
        """The whole file, since a slice of a compressed file cannot be decoded on its own."""
        return self._read_stacks()

    def _read_stacks(self) -> Pixels:
        """Decode the file as (stacks, slices, height, width), followed by any color channels."""
        with self._open_itk_reader() as reader:
            values = SimpleITK.GetArrayFromImage(reader.Execute())
        values = values.reshape(-1, *self._shape, self._component_count)
        return values if self._is_color else np.moveaxis(values, -1, 0).reshape(-1, *self._shape)

    @contextmanager
    def _open_itk_reader(self) -> Iterator[Any]:
        list_data_files(self.path)  # Validates them.
        reader: Any = SimpleITK.ImageFileReader()
        reader.SetImageIO(self.image_io)
        reader.SetFileName(str(self.path).encode().decode())  # SWIG aborts on a surrogate.
        try:
            yield reader
        except RuntimeError as error:  # Its earlier lines are source locations.
            cause = str(error).strip().splitlines()[-1]
            if cause.startswith("Reason:"):  # MetaIO gives only an unrelated errno.
                cause = "its header or data cannot be parsed"
            raise FileError(self.path, f"is damaged: {cause[:200]}") from error


class NrrdReader(SimpleItkReader):
    """Reader for .nrrd files, and .nhdr headers with their data file."""

    image_io = "NrrdImageIO"

    def _read_stacks(self) -> Pixels:
        # NrrdIO fills a buffer of the declared size before it finds that the data is missing.
        size = sum(path.stat().st_size for path in list_data_files(self.path) or [self.path])
        if size * MAX_DEFLATE_RATIO < self.cached_bytes:
            raise FileError(
                self.path,
                f"is damaged: its data does not hold the {self.cached_bytes:,} bytes declared",
            )
        return super()._read_stacks()


class MetaImageReader(SimpleItkReader):
    """Reader for .mha files, and .mhd headers with their data file."""

    image_io = "MetaImageIO"

    def __init__(self, path: Path) -> None:
        validate_dimension(path)
        super().__init__(path)

    def _read_stacks(self) -> Pixels:
        validate_data(self.path, self.cached_bytes)
        return super()._read_stacks()
