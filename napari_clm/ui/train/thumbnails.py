"""A grid of thumbnails that fills its widget, and never scrolls."""

from collections.abc import Sequence

from qtpy.QtCore import QEvent, QRect
from qtpy.QtGui import QHelpEvent, QPainter, QPaintEvent, QPixmap
from qtpy.QtWidgets import QSizePolicy, QToolTip, QWidget

from napari_clm.core.frozen_model import FloatArray
from napari_clm.ui.widgets.controls import escape_tooltip
from napari_clm.ui.widgets.gallery import render_pixmap

MIN_SIDE, GAP = 38, 2  # Screen pixels. Thumbnails that do not fit at `MIN_SIDE` are omitted.


class ThumbnailGrid(QWidget):
    """Thumbnails of one shape, as large as the widget allows, with their names as tooltips."""

    def __init__(self) -> None:
        super().__init__()
        self._thumbnails: Sequence[FloatArray] = ()
        self._names: Sequence[str] = ()
        self._pixmaps: list[QPixmap] = []
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)

    def set_thumbnails(self, thumbnails: Sequence[FloatArray], names: Sequence[str]) -> None:
        """Replace the content with the 2-D arrays `thumbnails`."""
        self._thumbnails, self._names, self._pixmaps = thumbnails, names, []
        self.update()

    def compute_cells(self) -> list[QRect]:
        """Return the rectangles of the thumbnails that fit, in reading order."""
        if not (count := len(self._thumbnails)):
            return []
        shape = self._thumbnails[0].shape
        row_fraction, column_fraction = (length / max(shape) for length in shape)
        width, height = self.width() + GAP, self.height() + GAP
        side = max(
            min(
                (width // k - GAP) / column_fraction,
                (height // -(-count // k) - GAP) / row_fraction,
            )
            for k in range(1, count + 1)
        )
        side = max(side, MIN_SIDE)
        cell_width, cell_height = int(side * column_fraction), int(side * row_fraction)
        column_count, row_count = width // (cell_width + GAP), height // (cell_height + GAP)
        return [
            QRect(
                index % column_count * (cell_width + GAP),
                index // column_count * (cell_height + GAP),
                cell_width,
                cell_height,
            )
            for index in range(min(count, column_count * row_count))
        ]

    def paintEvent(self, event: QPaintEvent) -> None:
        if not (cells := self.compute_cells()):
            return
        side = max(cells[0].width(), cells[0].height())
        if not self._pixmaps or self._pixmaps[0].width() != side:
            self._pixmaps = [render_pixmap(values, side) for values in self._thumbnails]
        source = QRect(cells[0])  # `render_pixmap` centers the image in a square.
        source.moveCenter(self._pixmaps[0].rect().center())
        with QPainter(self) as painter:
            for cell, pixmap in zip(cells, self._pixmaps, strict=False):
                painter.drawPixmap(cell, pixmap, source)

    def event(self, event: QEvent) -> bool:
        if not isinstance(event, QHelpEvent) or event.type() != QEvent.Type.ToolTip:
            return bool(super().event(event))
        cells = zip(self.compute_cells(), self._names, strict=False)
        name = next((name for cell, name in cells if cell.contains(event.pos())), "")
        QToolTip.showText(event.globalPos(), escape_tooltip(name), self)
        return True
