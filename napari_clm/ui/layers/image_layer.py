"""The image layer, its window and level, and the camera's view of it."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from psygnal import Signal

from napari_clm.core.display_window import CURVE_LENGTH, DisplayWindow
from napari_clm.core.frozen_model import BoolArray, FloatArray
from napari_clm.core.image import Image
from napari_clm.ui.layers.managed_layer import ROLE_METADATA_KEY, ManagedLayer, move_below_overlays

if TYPE_CHECKING:
    from napari.components import ViewerModel
    from napari.layers import Layer

FILL_FRACTION = 0.97  # Fraction of the canvas that a fitted image spans.
SAMPLES_PER_SIDE = {2: 200, 3: 40}  # By ndim: samples along each axis, for the display range.
FULL_WINDOW = (0.5, 1.0)
CORNER_FONT_SIZE = 9
FINE_NUDGE = 0.25  # Image pixels; used at a zoom of at least `FINE_NUDGE_ZOOM`.
FINE_NUDGE_ZOOM = 4


def compute_display_range(pixels: NDArray[Any], ndim: int = 2) -> tuple[float, float]:
    """Return the (low, high) intensities to display, excluding outliers such as burnt-in text."""
    strides = (max(1, length // SAMPLES_PER_SIDE[ndim]) for length in pixels.shape[:ndim])
    sample = pixels[tuple(slice(None, None, stride) for stride in strides)]
    values = sample[np.isfinite(sample)].astype(float)
    if not values.size:
        return 0.0, 1.0
    low, high = np.percentile(values, [0.2, 99.8])
    if low == high:
        low, high = values.min(), values.max()
    return float(low), float(high if high > low else low + 1)


def select_display_window(image: Image, use_file_window: bool = True) -> DisplayWindow:
    """Return the file's window, unless it would show nothing; else one that fits the pixels."""
    pixels = image.pixels if image.colour is None else image.colour
    low, high = compute_display_range(pixels, image.ndim)
    window = image.window if use_file_window else None
    if window and window.limits[0] < high and window.limits[1] > low:
        return window
    return DisplayWindow((low, high))


class ImageLayerController:
    """Displays one image in a grayscale or an RGB layer, and controls the camera.

    Attributes
    ----------
    window : tuple of float
        (level, width) as fractions of the image's display range, so that it carries over to the
        next image.
    uses_file_window : bool
        Whether the display range is the file's window, if it has one.
    is_inverted : bool
        Whether the image is displayed as a gray negative.
    """

    ndim = 2  # The number of coordinates of a point.
    contrast_changed = Signal()

    def __init__(self, viewer: ViewerModel) -> None:
        self.image: Image | None = None
        self.window = FULL_WINDOW
        self.uses_file_window, self.is_inverted = True, False
        self._viewer = viewer
        self._curve: tuple[float, ...] | None = None
        self._applied_palette: object = None
        self._display_range = (0.0, 1.0)
        self._is_auto_fit = True
        self._corner_text = ""
        self._contrast_emitter: Any = None
        style = {"interpolation2d": "linear"}
        self._gray_overlay = ManagedLayer(viewer, "Image", "image", style | {"rgb": False})
        self._color_overlay = ManagedLayer(viewer, "Colour image", "image", style | {"rgb": True})
        self.overlays: tuple[ManagedLayer, ...] = (self._gray_overlay, self._color_overlay)
        self._gray_overlay.locked = self._color_overlay.locked = True
        viewer.canvas.events.size.connect(self._on_resize)

    @property
    def layer(self) -> Layer | None:
        """The layer for `image`, unless it was deleted."""
        return self._get_active_overlay().layer

    @property
    def relative_spacing(self) -> FloatArray:
        """The (row, column) size of an image pixel in world units."""
        return np.ones(2) if self.image is None else self.image.calibration.relative_spacing

    @property
    def contrast_limits(self) -> tuple[float, float]:
        """The values that are shown as black and as white, before any inversion."""
        (low, high), (level, width) = self._display_range, self.window
        return low + (level - width / 2) * (high - low), low + (level + width / 2) * (high - low)

    def orient_limits(self, limits: tuple[float, float]) -> tuple[float, float]:
        """Return (low, high) `limits` as the values that are shown as (black, white)."""
        return (limits[1], limits[0]) if self.is_inverted else limits

    @property
    def zoom(self) -> float:
        """Screen pixels per world unit, which is the shorter side of an image pixel."""
        return float(self._viewer.scene.camera.zoom)

    def compute_screen_distances(self, points: FloatArray, point: FloatArray) -> FloatArray:
        """Return the (n,) distances of `points` from `point`, in screen pixels."""
        return np.asarray(np.linalg.norm(self.to_world(points - point), axis=1) * self.zoom)

    def compute_nudge(self, row_steps: int, column_steps: int) -> FloatArray:
        """Return the offset of a point for a number of arrow key steps down and to the right."""
        step = FINE_NUDGE if self.zoom >= FINE_NUDGE_ZOOM else 1.0
        return step * np.array([row_steps, column_steps])

    def to_world(self, points: FloatArray) -> FloatArray:
        """Convert (..., 2) points from image pixels to world units, like the layer transform."""
        return points * self.relative_spacing

    def from_world(self, points: FloatArray) -> FloatArray:
        """Convert (..., 2) points from world units to image pixels."""
        return points / self.relative_spacing

    def show_image(self, image: Image | None, *, keep_view: bool = False) -> None:
        """Display `image`, or nothing. `keep_view` keeps the camera if the shape is unchanged."""
        if image is not self.image:
            is_same_size = self.image and image and self.image.pixels.shape == image.pixels.shape
            self.image = image
            self._draw_image()
            if not (keep_view and is_same_size):
                self.fit_view()

    def restore_layer(self) -> None:
        """Draw the image again, in a new layer if its layer was deleted."""
        if self.layer is not None and self.layer.ndim != 2:  # Its data was replaced by a volume.
            self._get_active_overlay().remove()
        self._draw_image()

    def set_window(self, level: float, width: float) -> None:
        """Set the window's `level` and `width`, as fractions of the display range."""
        self.window = (float(np.clip(level, -0.5, 1.5)), float(np.clip(width, 0.01, 4)))
        self._apply_window()
        self.contrast_changed.emit()

    def toggle_inverted(self) -> None:
        """Switch between the image and its negative, for the following images too."""
        self.is_inverted = not self.is_inverted
        self._draw_image()
        self.contrast_changed.emit()

    def reset_window(self, use_file_window: bool) -> None:
        """Set `uses_file_window`, and discard the user's adjustment of the window."""
        self.uses_file_window = use_file_window
        self._draw_image()
        self.set_window(*FULL_WINDOW)

    def fit_view(self) -> None:
        """Fit the whole image to the canvas, now and whenever the canvas is resized."""
        if self.image is not None:
            shape = np.array(self.image.pixels.shape)
            camera = self._viewer.scene.camera
            camera.center = tuple(self.to_world((shape - 1) / 2))
            camera.zoom = FILL_FRACTION * min(self._viewer.canvas.size / self.to_world(shape))
            self._is_auto_fit = True

    def fit_points(self, points: FloatArray, fill_fraction: float) -> None:
        """Center (n, 2) `points`, ignoring NaN, and zoom until they span `fill_fraction`."""
        world_points = self.to_world(points)
        low, high = np.nanmin(world_points, axis=0), np.nanmax(world_points, axis=0)
        camera = self._viewer.scene.camera
        camera.center = tuple((low + high) / 2)
        camera.zoom = fill_fraction / max((high - low) / self._viewer.canvas.size)
        self.disable_auto_fit()

    def disable_auto_fit(self) -> None:
        """Stop fitting the image to the canvas on resize, because the user has set the view."""
        self._is_auto_fit = False

    def get_visible_mask(self, points: FloatArray) -> BoolArray:
        """Return whether each of (..., 2) `points`, in image pixels, is within the view."""
        camera = self._viewer.scene.camera
        offset = abs(self.to_world(points) - camera.center[-2:]) * camera.zoom
        is_visible: BoolArray = (
            offset <= FILL_FRACTION / 2 * np.array(self._viewer.canvas.size)
        ).all(axis=-1)
        return is_visible

    def scroll_to_point(self, point: FloatArray) -> None:
        """Center the view on `point`, in image pixels, unless it is already visible."""
        if not self.get_visible_mask(point):
            self._viewer.scene.camera.center = tuple(self.to_world(point))

    def set_corner_text(self, text: str) -> None:
        """Set the viewer's text overlay. The user's own text stays until `text` is non-empty."""
        if text != self._corner_text:
            overlay = self._viewer.canvas.overlays.text
            overlay.text, overlay.visible, overlay.font_size = text, bool(text), CORNER_FONT_SIZE
            self._corner_text = text

    def disconnect_viewer(self) -> None:
        """Stop listening to the viewer's events."""
        self._viewer.canvas.events.size.disconnect(self._on_resize)

    def close(self) -> None:
        """Disconnect from the viewer and remove the image layers."""
        self.disconnect_viewer()
        for overlay in self.overlays:
            overlay.remove()

    def _apply_window(self) -> None:
        if (layer := self._get_active_overlay().layer) is not None:
            with layer.events.contrast_limits.blocker(self._on_contrast_changed):
                layer.contrast_limits = self.contrast_limits

    def _get_active_overlay(self) -> ManagedLayer:
        return (
            self._gray_overlay
            if self.image is None or self.image.colour is None or self.is_inverted
            else self._color_overlay
        )

    def _draw_image(self) -> None:
        overlay = self._get_active_overlay()
        (self._color_overlay if overlay is self._gray_overlay else self._gray_overlay).hide()
        if self.image is None:
            overlay.hide()
            return
        pixels = self.image.pixels
        if overlay is self._color_overlay and self.image.colour is not None:
            pixels = self.image.colour
        self._display_range, self._curve = select_display_window(self.image, self.uses_file_window)
        low, high = self._display_range
        if self._contrast_emitter is not None:
            self._contrast_emitter.disconnect(self._on_contrast_changed)
        is_new = overlay.layer is None
        overlay.set_scale(self.relative_spacing)
        black, white = self.contrast_limits
        limits_range = (min(low, black), max(high, white))
        overlay.show_data(
            pixels, contrast_limits_range=limits_range, contrast_limits=(black, white)
        )
        assert overlay.layer is not None
        if overlay is self._gray_overlay:
            self._apply_palette(overlay.layer, is_new)
        self._remove_previews()
        if is_new:
            move_below_overlays(self._viewer, overlay)
        self._contrast_emitter = overlay.layer.events.contrast_limits
        self._contrast_emitter.connect(self._on_contrast_changed)

    def _remove_previews(self) -> None:
        """Remove the placeholder layers that napari's sample menu requires."""
        layers = self._viewer.layers
        for preview in [
            layer for layer in layers if layer.metadata.get(ROLE_METADATA_KEY) == "preview"
        ]:
            layers.remove(preview)

    def _apply_palette(self, layer: Any, is_new: bool) -> None:
        """Set the colormap if the curve or inversion has changed, so that a user's own stays."""
        palette = (self._curve, self.is_inverted)
        if is_new or palette != self._applied_palette:
            self._applied_palette = palette
            if self._curve is None:
                layer.colormap = "gray_r" if self.is_inverted else "gray"
            else:
                brightness = np.interp(self._curve, (0, 1), self.orient_limits((0, 1)))
                colors = np.column_stack([brightness] * 3 + [np.ones(CURVE_LENGTH)])
                layer.colormap = {"name": "DICOM curve", "colors": colors}

    def _on_contrast_changed(self, event: Any) -> None:
        """Update `window` from napari's contrast limits slider."""
        (black, white), (low, high) = event.source.contrast_limits, self._display_range
        self.window = (((black + white) / 2 - low) / (high - low), (white - black) / (high - low))
        self.contrast_changed.emit()

    def _on_resize(self) -> None:
        if self._is_auto_fit:
            self.fit_view()
