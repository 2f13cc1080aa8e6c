"""Read common image formats. Pillow reads the headers; imagecodecs decodes JPEG and PNG faster."""

import logging
from importlib import import_module
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from napari_clm.core.errors import FileError
from napari_clm.io.images.itk import MM_PER_CM, MM_PER_INCH, convert_resolution
from napari_clm.io.images.pixels import apply_header_orientation, apply_orientation
from napari_clm.io.images.reader import ImageHeader, ImageReader, Pixels, make_calibration

END_OF_JPEG = b"\xff\xd9"
JFIF_UNITS_MM = {1: MM_PER_INCH, 2: MM_PER_CM}
PNG_SIGNATURE_BYTES, PNG_CRC_BYTES = 8, 4
ARRAY_MODES = ("1", "L", "LA", "I", "F", "I;16", "I;16B", "I;16L", "RGB", "RGBA")

# Suppress libpng's warnings about color profiles, which are not used.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


class PillowReader(ImageReader):
    """Base reader for a format that the Pillow plugin named by `plugin` opens."""

    plugin: str

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._open_image() as image:
            # Use the base class's method: the PNG override decodes the whole image to find EXIF.
            self._orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
            self._read_format_metadata(image)
            # A print density is no calibration, but it gives the pixel aspect ratio.
            info = image.info
            x_density, y_density = (
                info.get("jfif_density") or info.get("aspect") or info.get("dpi", (1, 1))
            )
            calibration = make_calibration(x_density, y_density)
            spacing = self._read_itk_spacing(image)
            stored_header = ImageHeader(
                image.size[::-1], self.frame_count, calibration, itk_spacing=spacing
            )
        self._header = apply_header_orientation(stored_header, self._orientation)

    def _open_image(self) -> Any:
        """Open the file without `Image.open`, whose process-wide pixel limit is too low."""
        module = import_module(f"PIL.{self.plugin}ImagePlugin")
        return getattr(module, f"{self.plugin}ImageFile")(self.path)

    def _read_format_metadata(self, image: Any) -> None:
        """Store format-specific header values. Subclasses override this."""

    def _read_itk_spacing(self, image: Any) -> tuple[float, float] | None:
        return None

    def read_header(self, frame: int) -> ImageHeader:
        return self._header

    def read_pixels(self, frame: int) -> Pixels:
        return apply_orientation(self._decode_frame(frame), self._orientation)

    def _decode_frame(self, frame: int) -> Pixels:
        with self._open_image() as image:
            image.seek(frame)
            converted = image if image.mode in ARRAY_MODES else image.convert("RGBA")
            return np.array(converted)


class JpegReader(PillowReader):
    """Reader for JPEG files, which decodes gray directly from the luma channel."""

    plugin = "Jpeg"

    def _read_format_metadata(self, image: Any) -> None:
        self._mode = image.mode
        self._scan_start = image.fp.tell()

    def _read_itk_spacing(self, image: Any) -> tuple[float, float] | None:
        x, y = image.info.get("jfif_density", (0, 0))
        return convert_resolution(x, y, JFIF_UNITS_MM.get(image.info.get("jfif_unit")))

    def read_gray(self, frame: int) -> Pixels | None:
        if self._mode == "CMYK":
            return None
        data = self.path.read_bytes()
        if data.rfind(END_OF_JPEG, self._scan_start) < 0:  # libjpeg would pad with gray.
            raise FileError(self.path, "is cut short; copy it again")
        pixels = imagecodecs.jpeg8_decode(data, outcolorspace="GRAYSCALE")
        return np.ascontiguousarray(apply_orientation(pixels, self._orientation))


class PngReader(PillowReader):
    """Reader for PNG files, at their full bit depth."""

    plugin = "Png"

    def _read_itk_spacing(self, image: Any) -> tuple[float, float] | None:
        """ITK reads the sCAL chunk (a unit byte, then x and y as text), and ignores pHYs."""
        image.fp.seek(PNG_SIGNATURE_BYTES)
        chunks = PngImagePlugin.ChunkStream(image.fp)
        while (chunk := chunks.read())[0] != b"IDAT":
            name, offset, length = chunk
            if name == b"sCAL":
                x, y = map(float, image.fp.read(length)[1:].split(b"\0"))
                return x, y
            image.fp.seek(offset + length + PNG_CRC_BYTES)
        return None

    def _decode_frame(self, frame: int) -> Pixels:
        return imagecodecs.png_decode(self.path.read_bytes())  # Pillow reduces color to 8 bits.


class GifReader(PillowReader):
    """Reader for GIF files, including animations."""

    plugin = "Gif"

    def _read_format_metadata(self, image: Any) -> None:
        self.frame_count = image.n_frames


class BmpReader(PillowReader):
    """Reader for BMP files."""

    plugin = "Bmp"


class NetpbmReader(PillowReader):
    """Reader for PBM, PGM and PPM files."""

    plugin = "Ppm"


class WebPReader(PillowReader):
    """Reader for WebP files."""

    plugin = "WebP"


class Jpeg2000Reader(PillowReader):
    """Reader for JPEG 2000 files."""

    plugin = "Jpeg2K"
