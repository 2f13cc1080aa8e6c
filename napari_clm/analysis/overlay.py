"""Render thumbnails of an image with its landmarks, for visual review."""

from dataclasses import replace
from io import BytesIO

import numpy as np
import PIL.Image
from PIL import ImageDraw

from napari_clm.analysis.orthogonal_slices import VIEW_LABELS, sample_orthogonal_slices
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.core.scheme import Scheme
from napari_clm.methods.intensity import RANGE_PERCENTILES

THUMBNAIL_SIZE = 512
PREDICTED_COLOR, GROUND_TRUTH_COLOR, REVIEW_COLOR = "#ffb000", "#2ec7ff", "#ff3b30"
DOT_RADIUS, RING_RADIUS = 4, 2
SLICE_SIZE, LABEL_SIZE = 320, 16  # In thumbnail pixels.
NEAR_SLICE_VOXELS = 1.5
BORDER_WIDTH = 6
CROP_SCALE = 1.3  # Times the points' extent.
MIN_CROP_SIZE = 32  # Pixels.
MAX_COORDINATE = (
    10 * THUMBNAIL_SIZE
)  # Coordinates are clipped to this, which is still off the image.


def render_overlay(
    image: Image,
    scheme: Scheme,
    points: FloatArray,
    ground_truth: FloatArray | None = None,
    review: bool = False,
) -> bytes:
    """Render a JPEG thumbnail of `image` with square pixels, and landmarks drawn on it.

    Parameters
    ----------
    image : Image
        A volume is shown as three orthogonal slices through one landmark: the one with the
        largest error, or without `ground_truth` the most central one.
    scheme : Scheme
    points : (n, ndim) array
        The predicted points, drawn in amber.
    ground_truth : (n, ndim) array, optional
        Drawn in blue.
    review : bool
        Whether to draw a red border, which marks an image for review.
    """
    render_thumbnail = _render_volume if image.ndim == 3 else _render_image
    thumbnail = render_thumbnail(image, scheme, points, ground_truth)
    if review:
        ImageDraw.Draw(thumbnail).rectangle(
            (0, 0, thumbnail.width - 1, thumbnail.height - 1),
            outline=REVIEW_COLOR,
            width=BORDER_WIDTH,
        )
    buffer = BytesIO()
    thumbnail.save(buffer, "JPEG", quality=85, subsampling=0)
    return buffer.getvalue()


def crop_to_points(
    image: Image, points: FloatArray, ground_truth: FloatArray
) -> tuple[Image, FloatArray, FloatArray]:
    """Crop `image` around two (n, 2) point sets; return the crop and both in its coordinates.

    A volume is returned whole, since its thumbnail always shows the region of the points.
    """
    if image.ndim == 3:
        return image, points, ground_truth
    all_points = np.vstack([points, ground_truth])
    low, high = np.nanmin(all_points, axis=0), np.nanmax(all_points, axis=0)
    relative_spacing, size = image.calibration.relative_spacing, np.array(image.pixels.shape)
    crop_size = (
        max(CROP_SCALE * ((high - low) * relative_spacing).max(), MIN_CROP_SIZE) / relative_spacing
    )
    crop_size = np.minimum(np.ceil(crop_size), size).astype(int)
    corner = np.clip((low + high - crop_size) / 2, 0, size - crop_size).astype(int)
    window = tuple(map(slice, corner, corner + crop_size, strict=False))
    return replace(image, pixels=image.pixels[window]), points - corner, ground_truth - corner


def select_focus_point(points: FloatArray, ground_truth: FloatArray) -> FloatArray:
    """Return the true point with the largest error or, if there is none, the most central point."""
    errors = np.linalg.norm(points - ground_truth, axis=1)
    if np.isfinite(errors).any():
        return np.asarray(ground_truth[np.nanargmax(errors)])
    distances = np.linalg.norm(points - np.nanmean(points, axis=0), axis=1)
    return np.asarray(points[np.nanargmin(distances)])


def _render_image(
    image: Image, scheme: Scheme, points: FloatArray, ground_truth: FloatArray | None
) -> PIL.Image.Image:
    extent = image.pixels.shape * image.calibration.relative_spacing
    size = np.maximum(np.rint(extent * THUMBNAIL_SIZE / extent.max()), 1)
    thumbnail = _render_grayscale(image, size).convert("RGB")
    canvas = ImageDraw.Draw(thumbnail)

    def to_thumbnail_xy(image_points: FloatArray) -> FloatArray:
        return np.clip(
            (image_points + 0.5) * size / image.pixels.shape - 0.5, -MAX_COORDINATE, MAX_COORDINATE
        )[:, ::-1]

    if ground_truth is not None:
        for segment in np.hstack([to_thumbnail_xy(ground_truth), to_thumbnail_xy(points)]):
            if np.isfinite(segment).all():
                canvas.line(segment.tolist(), "white")
        _draw_shape(canvas, scheme, to_thumbnail_xy(ground_truth), GROUND_TRUTH_COLOR)
    _draw_shape(canvas, scheme, to_thumbnail_xy(points), PREDICTED_COLOR)
    return thumbnail


def _render_volume(
    image: Image, scheme: Scheme, points: FloatArray, ground_truth: FloatArray | None
) -> PIL.Image.Image:
    """Draw three slices side by side. A point off a slice is projected onto it as a small ring."""
    if ground_truth is None:
        ground_truth = np.full_like(points, np.nan)
    errors = np.linalg.norm(points - ground_truth, axis=1)
    focus = select_focus_point(points, ground_truth)
    point_sets = np.array([ground_truth, points])
    slices = sample_orthogonal_slices(image, point_sets, focus, SLICE_SIZE, CROP_SCALE)
    values = np.hstack([view.pixels for view in slices])
    thumbnail = _normalize_contrast(values).convert("RGB")
    canvas = ImageDraw.Draw(thumbnail)
    for index, (view, (top, left)) in enumerate(zip(slices, VIEW_LABELS, strict=True)):
        offset = index * SLICE_SIZE
        xy, is_near = view.points[..., ::-1] + (offset, 0), view.depths <= NEAR_SLICE_VOXELS
        for segment in np.hstack(list(xy))[is_near.any(axis=0) & np.isfinite(errors)]:
            canvas.line(segment.tolist(), "white")
        for set_index, color in enumerate((GROUND_TRUTH_COLOR, PREDICTED_COLOR)):
            is_drawn = np.isfinite(view.depths[set_index])
            for position in xy[set_index, is_drawn & ~is_near[set_index]].tolist():
                canvas.circle(position, RING_RADIUS, outline=color)
            for position in xy[set_index, is_near[set_index]].tolist():
                canvas.circle(position, DOT_RADIUS, color)
        canvas.line([offset, 0, offset, SLICE_SIZE], "black", width=2)
        for label, x, y in (top, SLICE_SIZE // 2, LABEL_SIZE), (left, LABEL_SIZE, SLICE_SIZE // 2):
            canvas.text(
                (offset + x, y),
                label,
                "white",
                anchor="mm",
                font_size=LABEL_SIZE,
                stroke_width=1,
                stroke_fill="black",
            )
    return thumbnail


def _render_grayscale(image: Image, size: FloatArray) -> PIL.Image.Image:
    pixels = image.pixels
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    resized = PIL.Image.fromarray(pixels).resize(
        (int(size[1]), int(size[0])), PIL.Image.Resampling.BILINEAR, reducing_gap=1.0
    )
    return _normalize_contrast(np.asarray(resized, dtype=np.float32))


def _normalize_contrast(values: FloatArray) -> PIL.Image.Image:
    """Stretch `values` to an 8-bit image, in which NaN is black."""
    samples = values[::4, ::4][np.isfinite(values[::4, ::4])]
    low, high = np.percentile(samples, RANGE_PERCENTILES) if samples.size else (0, 1)
    normalized = np.clip(np.nan_to_num(values - low) * (255 / (high - low or 1)), 0, 255)
    return PIL.Image.fromarray(normalized.astype(np.uint8))


def _draw_shape(canvas: ImageDraw.ImageDraw, scheme: Scheme, xy: FloatArray, color: str) -> None:
    for outline in scheme.outlines:
        path = xy[scheme.get_indices(outline.path)]
        canvas.line(path[~np.isnan(path[:, 0])].ravel().tolist(), color, width=2)
    for x, y in xy[~np.isnan(xy[:, 0])]:
        canvas.ellipse((x - DOT_RADIUS, y - DOT_RADIUS, x + DOT_RADIUS, y + DOT_RADIUS), color)
