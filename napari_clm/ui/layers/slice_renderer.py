"""Render a volume's three slices and their overlays into one RGBA array."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QFont, QImage, QPainter

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import CalibrationSource, Image
from napari_clm.ui.layers import slice_painter
from napari_clm.ui.layers.qimage import convert_to_qimage, convert_to_uint8
from napari_clm.ui.layers.slice_geometry import Pane, Plane
from napari_clm.ui.layers.slice_sampling import sample_slice
from napari_clm.ui.layers.slice_view import SliceView
from napari_clm.ui.layers.volume_overlay import VolumeOverlay

GAP_COLOR = "#414851"
FONT_HEIGHT = 13  # Screen pixels.
ALIGN = Qt.AlignmentFlag


def render_slice(
    image: Image, pane: Pane, contrast_limits: tuple[float, float], pixel_ratio: float
) -> QImage:
    """Return the slice of `image` that fills `pane`, at `pixel_ratio` pixels per screen pixel."""
    samples = sample_slice(image.pixels, pane.grid, pane, pixel_ratio)
    return convert_to_qimage(convert_to_uint8(samples, contrast_limits))


class SliceRenderer:
    """Keeps the last image of each plane, so that a step resamples only the slice that moved."""

    def __init__(self) -> None:
        self._pixels = np.empty((0, 0, 4), np.uint8)
        self._slices: dict[Plane, tuple[Any, QImage]] = {}

    def clear_cache(self) -> None:
        """Discard the slices, because the volume has changed."""
        self._slices.clear()

    def render_panes(
        self,
        image: Image,
        view: SliceView,
        overlays: Iterable[VolumeOverlay],
        contrast_limits: tuple[float, float],
        pixel_ratio: float,
        footer: str,
        *,
        shows_crosshair: bool,
    ) -> NDArray[np.uint8]:
        """Return the (height, width, 4) pixels; the same array as long as the size is the same."""
        height, width = (round(length * pixel_ratio) for length in view.size)
        if self._pixels.shape != (height, width, 4):
            self._pixels = np.empty((height, width, 4), np.uint8)
        target = QImage(width, height, QImage.Format.Format_RGB32)
        target.setDevicePixelRatio(pixel_ratio)
        target.fill(QColor(GAP_COLOR))
        font, panes, overlays = QFont(), view.make_panes(), list(overlays)
        font.setPixelSize(FONT_HEIGHT)
        with QPainter(target) as painter:
            painter.setFont(font)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for pane in panes.values():
                bounds = slice_painter.get_pane_rectangle(pane)
                painter.setClipRect(bounds)
                painter.drawImage(
                    bounds, self._get_slice(image, pane, contrast_limits, pixel_ratio)
                )
                if shows_crosshair:
                    slice_painter.paint_crosshair(painter, pane, view.crosshair)
                for overlay in overlays:
                    overlay.paint_pane(painter, pane, view.zoom)
                _paint_captions(painter, image, pane, view.crosshair)
                if pane.plane is view.main_plane:
                    text = "\n".join(filter(None, [footer, format_readout(image, view.crosshair)]))
                    slice_painter.paint_caption(
                        painter, pane, ALIGN.AlignBottom | ALIGN.AlignLeft, text
                    )
        target.convertTo(QImage.Format.Format_RGBX8888)
        self._pixels.ravel()[:] = np.frombuffer(_get_buffer(target), np.uint8)
        return self._pixels

    def _get_slice(
        self, image: Image, pane: Pane, contrast_limits: tuple[float, float], pixel_ratio: float
    ) -> QImage:
        geometry = np.round([*pane.matrix, pane.matrix @ pane.center], 4).tolist()
        key = (pane.rectangle, geometry, contrast_limits, pixel_ratio)
        if pane.plane not in self._slices or self._slices[pane.plane][0] != key:
            self._slices[pane.plane] = key, render_slice(image, pane, contrast_limits, pixel_ratio)
        return self._slices[pane.plane][1]


def has_orientation(image: Image) -> bool:
    """Return whether the world axes of `image` are anatomical, which a bare stack's are not."""
    return image.calibration.source not in (CalibrationSource.NONE, CalibrationSource.GIVEN)


def _get_buffer(image: QImage) -> Any:
    """Return the bytes of `image`. PyQt returns a pointer without a size, and PySide a view."""
    bits: Any = image.constBits()
    if hasattr(bits, "setsize"):
        bits.setsize(image.sizeInBytes())
    return bits


def _paint_captions(painter: QPainter, image: Image, pane: Pane, crosshair: FloatArray) -> None:
    slice_count = pane.grid.shape[pane.slice_axis]
    index = np.clip(round(pane.grid.to_indices(crosshair)[pane.slice_axis]), 0, slice_count - 1)
    slice_painter.paint_caption(
        painter,
        pane,
        ALIGN.AlignTop | ALIGN.AlignLeft,
        f"{pane.plane}  {index + 1}/{slice_count}",
        slice_painter.PLANE_COLORS[pane.plane],
    )
    if has_orientation(image):
        slice_painter.paint_directions(painter, pane)


def format_readout(image: Image, point: FloatArray) -> str:
    """Format the world coordinates of `point`, and the value of its voxel."""
    indices = np.clip(image.grid.to_indices(point).round(), 0, np.subtract(image.grid.shape, 1))
    coordinates = ", ".join(f"{coordinate:.1f}" for coordinate in point)
    return f"{coordinates}   value {image.pixels[tuple(indices.astype(int))]:.5g}"
