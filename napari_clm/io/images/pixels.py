"""Convert decoded pixel arrays to upright grayscale."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from napari_clm.io.images.reader import ImageHeader, Pixels

LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R 601, which JPEG stores.

# EXIF and TIFF orientations: (transpose, then the step down the rows, and along the columns).
ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
DEFAULT_ORIENTATION = (False, 1, 1)


def apply_orientation(pixels: Pixels, orientation: int) -> Pixels:
    """Return an upright view of (height, width, ...) `pixels` with the EXIF code `orientation`."""
    is_transposed, row_step, column_step = ORIENTATIONS.get(orientation, DEFAULT_ORIENTATION)
    return (pixels.swapaxes(0, 1) if is_transposed else pixels)[::row_step, ::column_step]


def swap_if_transposed[T](pair: tuple[T, T], orientation: int) -> tuple[T, T]:
    """Convert a (row, column) pair of sizes between the stored and the upright axes."""
    return (pair[1], pair[0]) if ORIENTATIONS.get(orientation, DEFAULT_ORIENTATION)[0] else pair


def apply_header_orientation(header: ImageHeader, orientation: int) -> ImageHeader:
    """Convert the `header` of a stored array to that of the upright image."""
    header = replace(header, orientation=orientation if orientation in ORIENTATIONS else 1)
    if not ORIENTATIONS.get(orientation, DEFAULT_ORIENTATION)[0]:
        return header
    calibration = replace(header.calibration, spacing=header.calibration.spacing[::-1])
    return replace(header, shape=header.shape[::-1], calibration=calibration)


def invert_intensity(pixels: Pixels, bits: int) -> Pixels:
    """Invert `pixels` of `bits` bits, for files in which larger values are darker."""
    if pixels.dtype.kind == "u":
        return pixels ^ pixels.dtype.type((1 << min(bits, 8 * pixels.itemsize)) - 1)
    return -pixels if pixels.dtype.kind == "f" else ~pixels


def split_gray_and_color(pixels: Pixels) -> tuple[Pixels, Pixels | None]:
    """Convert (height, width) or (height, width, channels) `pixels` to gray and color.

    Alpha is composited over black, and non-finite values become the minimum.

    Returns
    -------
    gray : (height, width) array
    color : (height, width, 3) array or None
        None if all channels are equal.
    """
    pixels = _to_native_dtype(pixels)
    if pixels.ndim == 2:
        return pixels, None
    if pixels.shape[2] in (2, 4):
        pixels, alpha = pixels[..., :-1], pixels[..., -1:]
        max_alpha = 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max
        if alpha.any() and alpha.min() < max_alpha:  # Some programs leave an unused alpha at zero.
            pixels = _cast_like(pixels * (alpha / np.float32(max_alpha)), pixels)
    first_channel = pixels[..., 0]
    if all(
        np.array_equal(first_channel, pixels[..., channel]) for channel in range(1, pixels.shape[2])
    ):
        return np.ascontiguousarray(first_channel), None
    weights = np.array(LUMA_WEIGHTS, np.result_type(pixels, np.float32))
    gray = sum(weight * pixels[..., channel] for channel, weight in enumerate(weights))
    return _cast_like(np.asarray(gray), pixels), pixels


def convert_volume_to_gray(voxels: Pixels) -> Pixels:
    """Convert (slices, height, width[, channels]) `voxels` to a finite, contiguous gray array."""
    if voxels.ndim == 3:
        return _to_native_dtype(voxels)
    return stack_slices(voxels, len(voxels))


def stack_slices(slices: Iterable[Pixels], slice_count: int) -> Pixels:
    """Convert `slice_count` slices to gray, and stack them one at a time.

    float32 slices are stored as int16 while that is exact, as for a CT in Hounsfield units.
    """
    volume = np.empty(0)
    for index, pixels in enumerate(slices):
        gray = split_gray_and_color(pixels)[0]
        if gray.dtype == np.float32:
            with np.errstate(invalid="ignore"):
                integers = gray.astype(np.int16)
            gray = integers if np.array_equal(integers, gray) else gray
        if index == 0:
            volume = np.zeros((slice_count, *gray.shape), gray.dtype)
        elif not np.can_cast(gray.dtype, volume.dtype):
            is_wide = max(gray.itemsize, volume.itemsize) > 4
            volume = volume.astype(np.float64 if is_wide else np.float32)
        volume[index] = gray
    return volume


def rescale_intensity(pixels: Pixels, slope: float, intercept: float) -> Pixels:
    """Return ``pixels * slope + intercept``: as int16 if that is exact, otherwise as float32."""
    if (slope, intercept) == (1, 0):
        return pixels
    if pixels.dtype.kind in "iu" and slope == 1 and float(intercept).is_integer():
        limits = np.iinfo(np.int16)
        values = [int(pixels.min()), int(pixels.max()), 0]
        values += [value + int(intercept) for value in values]
        if limits.min <= min(values) and max(values) <= limits.max:
            return np.add(pixels, int(intercept), dtype=np.int16, casting="unsafe")
    result: Pixels = np.multiply(pixels, slope, dtype=np.float32)
    result += np.float32(intercept)
    return result


def _cast_like(values: Pixels, original: Pixels) -> Pixels:
    """Cast `values` to the dtype of `original`, rounding for an integer dtype."""
    return (values if original.dtype.kind == "f" else np.rint(values)).astype(original.dtype)


def _to_native_dtype(pixels: Pixels) -> Pixels:
    """Return finite, contiguous pixels in native byte order and a dtype that Numba supports."""
    if pixels.dtype.kind == "b":
        return np.where(pixels, np.uint8(255), np.uint8(0))
    if pixels.dtype.kind == "c":
        pixels = np.abs(pixels)
    dtype = pixels.dtype.newbyteorder("=")
    pixels = np.require(pixels, np.float32 if dtype == np.float16 else dtype, ("C", "W", "E"))
    if pixels.dtype.kind == "f" and not (finite := np.isfinite(pixels)).all():
        return np.where(finite, pixels, pixels[finite].min() if finite.any() else 0)
    return pixels
