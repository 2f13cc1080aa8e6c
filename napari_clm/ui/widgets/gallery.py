"""Thumbnail rendering and thumbnail widgets."""

from collections.abc import Iterable, Sequence

import numpy as np
from napari.utils.colormaps import ensure_colormap
from qtpy.QtCore import QPointF, QSize, Qt
from qtpy.QtGui import QColor, QIcon, QImage, QPainter, QPen, QPixmap
from qtpy.QtWidgets import QLabel, QListView, QListWidget, QListWidgetItem, QVBoxLayout, QWidget

from napari_clm.core.frozen_model import FloatArray
from napari_clm.ui.widgets.controls import create_label, escape_tooltip


def render_pixmap(values: FloatArray, side: int, colormap: str = "gray") -> QPixmap:
    """Render 2-D `values`, min-max normalized, centered in a black square of `side` pixels.

    NaN is rendered as the minimum.
    """
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    normalized_values = np.nan_to_num((values - low) / (high - low or 1))
    colors = ensure_colormap(colormap).map(normalized_values.ravel())
    pixels = np.ascontiguousarray(255 * colors, dtype=np.uint8)
    height, width = values.shape
    image = QImage(pixels.data, width, height, QImage.Format.Format_RGBX8888).scaled(
        side, side, Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
    )
    pixmap = create_blank_pixmap(side)
    with QPainter(pixmap) as painter:
        painter.drawImage((side - image.width()) // 2, (side - image.height()) // 2, image)
    return pixmap


def create_blank_pixmap(side: int) -> QPixmap:
    """Create a black square pixmap of `side` pixels."""
    pixmap = QPixmap(side, side)
    pixmap.fill(Qt.GlobalColor.black)
    return pixmap


def draw_polylines(
    pixmap: QPixmap, lines: Iterable[FloatArray], color: str, dots: Iterable[FloatArray] = ()
) -> QPixmap:
    """Draw on a square `pixmap` in place. (row, column) coordinates span -0.5 to 0.5."""

    def to_pixmap_point(point: FloatArray) -> QPointF:
        return QPointF(*((point[::-1] + 0.5) * pixmap.width()))

    with QPainter(pixmap) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(QPen(QColor(color), 1.2))
        for line in lines:
            painter.drawPolyline([to_pixmap_point(point) for point in line])
        for dot in dots:
            painter.drawEllipse(to_pixmap_point(dot), 0.7, 0.7)
    return pixmap


class CaptionedImage(QWidget):
    """A square image of `side` pixels above a caption."""

    def __init__(self, side: int, caption: str = "") -> None:
        super().__init__()
        self.image_label = QLabel()
        self.image_label.setPixmap(create_blank_pixmap(side))
        self.caption = create_label(caption, muted=True)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        for label in (self.image_label, self.caption):
            label.setAlignment(Qt.AlignmentFlag.AlignCenter)
            layout.addWidget(label)
        layout.addStretch()


class Gallery(QListWidget):
    """A grid of thumbnails, with their names as tooltips."""

    def __init__(self, side: int, row_count: int) -> None:
        super().__init__()
        self.setViewMode(QListView.ViewMode.IconMode)
        self.setMovement(QListView.Movement.Static)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.set_side(side)
        self.set_row_count(row_count)
        self.setStyleSheet("QListView::item { padding: 0; margin: 0; }")

    def set_side(self, side: int) -> None:
        """Set the side in pixels of the thumbnails that `set_thumbnails` renders from now on."""
        self._side = side
        self.setIconSize(QSize(side, side))
        self.setGridSize(QSize(side + 4, side + 4))

    def set_row_count(self, row_count: int) -> None:
        """Fix the height to `row_count` rows of thumbnails."""
        self.setFixedHeight(row_count * self.gridSize().height() + 6)

    def set_thumbnails(self, thumbnails: Sequence[FloatArray], names: Sequence[str]) -> None:
        """Replace the items with the 2-D arrays `thumbnails`."""
        self.clear()
        for values, name in zip(thumbnails, names, strict=True):
            item = QListWidgetItem(self)
            item.setIcon(QIcon(render_pixmap(values, self._side)))
            item.setSizeHint(self.gridSize())
            item.setToolTip(escape_tooltip(name))
