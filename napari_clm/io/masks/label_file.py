"""Read and write the label values of a mask file."""

import hashlib
import io
from contextlib import suppress
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, PngImagePlugin

from napari_clm.core.errors import FileError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.regions import COLOR_LABEL_OFFSET, LabelImage
from napari_clm.io.formats.options import EXIF, Exif, MissingOptionError
from napari_clm.io.images import ImageFile, ImageHeader
from napari_clm.io.images.file import get_reader
from napari_clm.io.images.pixels import ORIENTATIONS, apply_orientation
from napari_clm.io.images.reader import Pixels
from napari_clm.io.images.registry import detect_reader_name
from napari_clm.io.masks.soft_edges import has_blended_values, threshold_soft_mask
from napari_clm.io.masks.tracing import list_values
from napari_clm.io.validation import wrap_file_errors

MAX_LABELS = 100
MAX_PNG_LABEL = 0xFFFF
MIN_SOFT_MAXIMUM = 32  # Lower integers are label numbers, which no program blends on purpose.
BINARY_VALUE = 255
SIGNATURE_PREFIX = "napari-clm "
EXPORT_SIGNATURE = SIGNATURE_PREFIX + "export"
INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # Every other orientation is its own inverse.


def read_labels(mask: ImageFile, image: ImageFile, exif: Exif | None = None) -> LabelImage:
    """Read `mask` as label values on the upright pixel grid of `image`.

    A value is the stored sample, whatever the palette or lookup table shows. A color is
    `COLOR_LABEL_OFFSET` plus its RGB value. A soft mask is thresholded at half its maximum.

    Raises
    ------
    MissingOptionError
        If `image` has an orientation, and neither `exif` nor the files tell whether `mask` does.
    FileError
        If `mask` is unreadable, has another size than `image`, or holds no label values.
    """
    image_header, header = image.read_header(), mask.read_header()
    with wrap_file_errors(mask.path, "cannot be read as a mask", Exception):
        labels = _convert_to_labels(_read_samples(mask), mask.path)
    labels = _orient_labels(labels, mask.path, header, image_header, exif)
    if labels.shape != image_header.shape:
        sizes = [f"{shape[1]} × {shape[0]}" for shape in (labels.shape, image_header.shape)]
        raise FileError(mask.path, f"is {sizes[0]} pixels, but its image is {sizes[1]}")
    return labels


def serialize_labels(labels: LabelImage, suffix: str, is_prediction: bool) -> bytes:
    """Encode `labels` as a ".png" or ".tif" file, with a signature of their provenance."""
    signature = _compute_prediction_signature(labels) if is_prediction else EXPORT_SIGNATURE
    buffer, max_label = io.BytesIO(), labels.max()
    if suffix == ".tif":
        tifffile.imwrite(buffer, labels, description=signature, metadata=None, compression="zlib")
        return buffer.getvalue()
    samples: Pixels = labels.astype(np.uint8 if max_label <= BINARY_VALUE else np.uint16)
    if max_label > COLOR_LABEL_OFFSET:
        colors = np.where(labels > COLOR_LABEL_OFFSET, labels, labels * 0x010101)
        samples = np.stack([colors >> shift for shift in (16, 8, 0)], axis=-1).astype(np.uint8)
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Description", signature)
    Image.fromarray(samples).save(buffer, "PNG", pnginfo=metadata)
    return buffer.getvalue()


def select_mask_suffix(labels: list[int]) -> str:
    """Return ".png", or ".tif" if a PNG file cannot hold the values `labels`."""
    values = [label for label in labels if label <= COLOR_LABEL_OFFSET]
    limit = MAX_PNG_LABEL if len(values) == len(labels) else BINARY_VALUE
    return ".png" if max(values, default=0) <= limit else ".tif"


def is_unedited_prediction(path: Path, labels: LabelImage | None = None) -> bool:
    """Test whether the file is a predicted mask that nobody has changed.

    `labels` is its content, if that was already read.
    """
    with suppress(FileError):
        if (signature := _read_signature(path)) not in (None, EXPORT_SIGNATURE):
            file = ImageFile(path, path.name)
            labels = read_labels(file, file) if labels is None else labels
            return signature == _compute_prediction_signature(labels)
    return False


def _compute_prediction_signature(labels: LabelImage) -> str:
    """Include a digest, since an editor may keep the metadata of a mask that a person corrects."""
    digest = hashlib.sha256(np.ascontiguousarray(labels, "<u4").data).hexdigest()
    return f"{SIGNATURE_PREFIX}prediction {digest}"


def _read_signature(path: Path) -> str | None:
    text = ""
    with wrap_file_errors(path, "cannot be read as a mask", Exception):
        if (reader_name := detect_reader_name(path)) == "pillow.PngReader":
            with PngImagePlugin.PngImageFile(path) as png:
                text = png.info.get("Description", "")
        elif reader_name == "tiff.TiffReader":
            with tifffile.TiffFile(path) as tiff:
                text = tiff.pages.first.description
    return text if text.startswith(SIGNATURE_PREFIX) else None


def _read_samples(mask: ImageFile) -> Pixels:
    """Decode `mask` upright, without applying its palette or inverted lookup table."""
    reader, frame = get_reader(mask.path), mask.frame or 0
    orientation, reader_name = reader.read_header(frame).orientation, detect_reader_name(mask.path)
    if reader_name == "tiff.TiffReader":
        with tifffile.TiffFile(mask.path) as tiff:
            if tiff.pages.first.samplesperpixel == 1:
                return apply_orientation(tiff.asarray(key=frame), orientation)
    elif reader_name in ("pillow.PngReader", "pillow.GifReader", "pillow.BmpReader"):
        with Image.open(mask.path) as image:
            # The indices of an anti-aliased edge are in no order, so its colors are needed.
            if image.mode == "P" and frame == 0 and not has_blended_values(np.asarray(image)):
                return apply_orientation(np.asarray(image), orientation)
    return reader.read_pixels(frame)


def _convert_to_labels(samples: Pixels, path: Path) -> LabelImage:
    """Convert (height, width) or (height, width, channels) `samples` to label values."""
    if samples.ndim == 3 and samples.shape[2] in (2, 4):
        samples, alpha = samples[..., :-1], samples[..., -1:]
        if alpha.any() and not alpha.all():  # Transparent is background.
            is_opaque = alpha > alpha.max() // 2
            samples = samples * is_opaque
            samples = samples if samples.any() else is_opaque * np.uint8(BINARY_VALUE)
    values = intensities = samples = np.nan_to_num(samples)
    if samples.ndim == 3:
        values = intensities = samples.max(axis=2)
        if (is_color := samples.min(axis=2) != intensities).any():
            if samples.dtype != np.uint8:
                raise FileError(path, "has colors of over 8 bits; save it as a label image")
            colors = samples @ np.array([1 << 16, 1 << 8, 1]) + COLOR_LABEL_OFFSET
            values = np.where(is_color, colors, intensities)
    levels = list_values(values).astype(float)
    if levels[0] < 0:
        raise FileError(path, f"has the negative value {levels[0]:g}; 0 must be the background")
    is_integral = (levels % 1 == 0).all() and levels[-1] < 1 << 32
    is_lossy = detect_reader_name(path) == "pillow.JpegReader" and levels[-1] > 0
    if is_lossy and intensities.max() < MIN_SOFT_MAXIMUM:
        raise FileError(path, "is a JPEG file, which corrupts small label values; save it as PNG")
    if (
        is_lossy
        or not is_integral
        or len(levels) > MAX_LABELS
        or (intensities.max() >= MIN_SOFT_MAXIMUM and has_blended_values(values))
    ):
        return threshold_soft_mask(np.atleast_3d(samples), path) * np.uint32(BINARY_VALUE)
    return np.asarray(values, np.uint32)


def _orient_labels(
    labels: LabelImage,
    path: Path,
    header: ImageHeader,
    image_header: ImageHeader,
    exif: Exif | None,
) -> LabelImage:
    """Map `labels`, which are upright by their own `header`, to the image's upright grid."""
    orientation = image_header.orientation
    if header.plane is not None:
        if (labels_on_image := _orient_by_position(labels, header, image_header)) is not None:
            return labels_on_image
        # No common patient coordinates, so the stored indices correspond, as in ITK-SNAP.
        stored = apply_orientation(
            labels, INVERSE_ORIENTATIONS.get(header.orientation, header.orientation)
        )
        labels = apply_orientation(stored, orientation)
        # An array that was saved as it is has its rows along the first axis.
        transposed = apply_orientation(stored.T, orientation)
        return transposed if labels.shape != image_header.shape == transposed.shape else labels
    if orientation == 1 or header.orientation != 1 or _read_signature(path):
        return labels
    candidates = {"applied": labels, "ignored": apply_orientation(labels, orientation)}
    matching = [key for key, value in candidates.items() if value.shape == image_header.shape]
    if len(matching) < 2:
        return candidates[matching[0]] if matching else labels
    if exif is None:
        reason = "its image is stored rotated or flipped, and the mask may be either way"
        raise MissingOptionError(path, reason, EXIF)
    return candidates[exif]


def _orient_by_position(
    labels: LabelImage, header: ImageHeader, image_header: ImageHeader
) -> LabelImage | None:
    """Return the flip or transposition of `labels` whose corners are the image's, if one is."""
    if image_header.plane is None:
        return None
    corners, image_corners = _compute_corners(header), _compute_corners(image_header)
    tolerance = np.linalg.norm(image_header.plane[:2], axis=1).min()
    for code in (1, *ORIENTATIONS):
        if np.allclose(apply_orientation(corners, code), image_corners, atol=tolerance):
            return apply_orientation(labels, code)
    return None


def _compute_corners(header: ImageHeader) -> FloatArray:
    """Return the (2, 2, 3) patient coordinates of the corner pixels."""
    rows, columns = np.meshgrid(*([0, size - 1] for size in header.shape), indexing="ij")
    return np.asarray(np.dstack([rows, columns, np.ones((2, 2))]) @ header.plane)
