"""Read TIFF files, with one frame per page, or as volumes."""

import logging
import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from napari_clm.core.errors import FileError
from napari_clm.core.image import UNCALIBRATED_VOLUME, VOLUME_CALIBRATION, Calibration
from napari_clm.io.images.itk import MM_PER_CM, MM_PER_INCH, convert_resolution
from napari_clm.io.images.pixels import (
    apply_header_orientation,
    apply_orientation,
    invert_intensity,
    stack_slices,
)
from napari_clm.io.images.reader import (
    ImageHeader,
    ImageReader,
    Pixels,
    make_volume_affine,
)
from napari_clm.io.images.tiff_calibration import read_calibrations, read_slice_spacing
from napari_clm.io.images.tiff_stacks import list_stack_frames

RESOLUTION_UNITS_MM = {RESUNIT.INCH: MM_PER_INCH, RESUNIT.CENTIMETER: MM_PER_CM}
# ITK (libtiff) applies the flips of an orientation, but never its transposition.
ITK_ORIENTATIONS = {2: 2, 3: 3, 4: 4, 6: 2, 7: 3, 8: 4}

# A damaged file raises `FileError`; suppress tifffile's duplicate log message.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class TiffReader(ImageReader):
    """Reader for TIFF, BigTIFF, ImageJ and OME-TIFF files. Thumbnails and masks are skipped."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with tifffile.TiffFile(path) as file:
            pages: list[Any] = list(file.pages)
            pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages
            if not pages:
                raise FileError(path, "is damaged: it holds no image")
            # ImageJ writes a stack of over 4 GB with one IFD, and the frames' data in sequence.
            self._frames_per_page = 1
            if len(file.pages) == 1 and not file.is_ome and file.series[0].is_truncated:
                self._frames_per_page = file.series[0].size // pages[0].size
            self.frame_count = len(pages) * self._frames_per_page
            self._offsets = [page.offset for page in pages]
            self._page_indices = [page.index for page in pages]
            calibrations = read_calibrations(file, pages)
            self._headers = list(map(self._read_page_header, pages, calibrations, strict=True))

    def _read_page_header(self, page: Any, calibration: Calibration) -> ImageHeader:
        if page.imagedepth > 1 or page.samplesperpixel > 4:
            raise FileError(self.path, "has more than four values a pixel; save it as pages")
        unit_mm = (
            RESOLUTION_UNITS_MM.get(page.resolutionunit) if "XResolution" in page.tags else None
        )
        stored_header = ImageHeader(
            (page.imagelength, page.imagewidth),
            self.frame_count,
            calibration,
            itk_spacing=convert_resolution(page.resolution[0], page.resolution[1], unit_mm),
            itk_orientation=ITK_ORIENTATIONS.get(_get_orientation(page), 1),
        )
        return apply_header_orientation(stored_header, _get_orientation(page))

    def read_header(self, frame: int) -> ImageHeader:
        return self._headers[frame // self._frames_per_page]

    def read_pixels(self, frame: int) -> Pixels:
        page_index, plane_index = divmod(frame, self._frames_per_page)
        with tifffile.TiffFile(self.path) as file:
            file.filehandle.seek(self._offsets[page_index])  # Avoids parsing the earlier pages.
            page = tifffile.TiffPage(file, index=page_index)
            page.dataoffsets = tuple(
                offset + plane_index * page.nbytes for offset in page.dataoffsets
            )
            pixels = page.asarray(squeeze=False, maxworkers=1)[:, 0]
            pixels = np.concatenate(pixels, axis=-1) if len(pixels) > 1 else pixels[0]
            return apply_orientation(
                self._convert_photometric(pixels, page), _get_orientation(page)
            )

    def count_volumes(self) -> int:
        return len(self._stacks)

    def read_volume_header(self, frame: int) -> ImageHeader:
        """As in ITK, the columns, rows and pages run along L, P and S from the origin."""
        frames = self._stacks[frame]
        header = self.read_header(frames[0])
        with tifffile.TiffFile(self.path) as file:
            depth = read_slice_spacing(file, self._page_indices[frames[0] // self._frames_per_page])
        is_measured = header.calibration.unit == "mm" and 0 < depth < math.inf
        voxel_size = (*header.calibration.spacing[::-1], depth) if is_measured else (1, 1, 1)
        return ImageHeader(
            (len(frames), *header.shape),
            self.count_volumes(),
            VOLUME_CALIBRATION if is_measured else UNCALIBRATED_VOLUME,
            affine=make_volume_affine(np.diag(voxel_size)),
        )

    def read_volume(self, frame: int) -> Pixels:
        frames = self._stacks[frame]
        return stack_slices(self.read_frames(frames), len(frames))

    @cached_property
    def _stacks(self) -> list[list[int]]:
        """The frame indices of each volume."""
        # A multi-file OME-TIFF must not open the other files that its metadata names.
        with tifffile.TiffFile(self.path, _multifile=False) as file:
            stacks = list_stack_frames(file, self._offsets, self.frame_count)
        return [
            frames
            for frames in stacks
            if len({self.read_header(frame).shape for frame in frames}) == 1
        ]

    def _convert_photometric(self, pixels: Pixels, page: Any) -> Pixels:
        """Convert (height, width, samples) `pixels` to gray or RGB, with optional alpha."""
        if page.photometric == PHOTOMETRIC.PALETTE:
            return page.colormap.T[pixels[..., 0]]
        if page.photometric == PHOTOMETRIC.SEPARATED:
            inverted = invert_intensity(pixels, page.bitspersample)
            max_value = np.float32(2**page.bitspersample - 1)
            return (inverted[..., :3] * (inverted[..., 3:] / max_value)).astype(pixels.dtype)
        # Only an unassociated alpha is kept: an associated one is already multiplied in, and an
        # unspecified extra sample is not alpha (TIFF 6.0, ExtraSamples).
        has_alpha = page.extrasamples[-1:] == (EXTRASAMPLE.UNASSALPHA,)
        channels, alpha = np.split(pixels, [pixels.shape[2] - has_alpha], axis=2)
        is_color = channels.shape[2] >= 3 and not _has_luma_channel(page)
        channels = channels[..., : 3 if is_color else 1]
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            channels = invert_intensity(channels, page.bitspersample)
        if has_alpha:
            return np.concatenate([channels, alpha], axis=2)
        return channels if is_color else channels[..., 0]


def _has_luma_channel(page: Any) -> bool:
    """Return whether the decoded samples are lightness and chroma. JPEG decodes YCbCr to RGB."""
    if page.photometric == PHOTOMETRIC.YCBCR:
        return page.compression not in tifffile.TIFF.IMAGE_COMPRESSIONS
    return page.photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB)


def _get_orientation(page: Any) -> int:
    return int(page.tags.valueof("Orientation", 1))
