"""Paint points, lines, text and the crosshair on one pane. Positions are in screen pixels."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from qtpy.QtCore import QLineF, QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPainterPath, QPen, QPolygonF

from napari_clm.core.frozen_model import FloatArray
from napari_clm.ui.layers.slice_geometry import Pane, Plane

# As in 3D Slicer. A crosshair line has the color of the plane that it represents.
PLANE_COLORS = {Plane.AXIAL: "#f2705f", Plane.CORONAL: "#7fc45c", Plane.SAGITTAL: "#edd54c"}
CROSSHAIR_GAP, CROSSHAIR_OPACITY = 14, 0.6
TEXT_MARGIN, LABEL_GAP = 5, 13
QUARTER_TURNS = ((1, 0), (0, -1), (-1, 0), (0, 1))  # (cosine, sine)
X_ARM = [(0, 0.3), (0.8, 1.1), (1.1, 0.8)]
# (x, y) vertices for a diameter of 2. Any other symbol is a disc.
POLYGON_BY_SYMBOL: dict[str, list[tuple[float, float]]] = {
    "diamond": [(0, -1.2), (1.2, 0), (0, 1.2), (-1.2, 0)],
    "x": [(x * c - y * s, x * s + y * c) for c, s in QUARTER_TURNS for x, y in X_ARM],
    "square": [(-1, -1), (1, -1), (1, 1), (-1, 1)],
    "triangle_up": [(0, -1.2), (1.1, 0.8), (-1.1, 0.8)],
}
ALIGN = Qt.AlignmentFlag


def get_pane_rectangle(pane: Pane) -> QRectF:
    """Return `pane.rectangle` in Qt's convention."""
    top, left, height, width = pane.rectangle
    return QRectF(left, top, width, height)


def paint_markers(
    painter: QPainter,
    pane: Pane,
    points: FloatArray,
    symbols: Sequence[str],
    diameters: Sequence[float],
    face_colors: Sequence[QColor],
    border_colors: Sequence[QColor],
) -> None:
    """Paint the (n, 3) world `points` that are near the slice, fainter with their distance."""
    positions = pane.project_points(points)
    opacities = pane.compute_opacities(positions[:, 2])
    for index in np.flatnonzero(opacities).tolist():
        painter.setOpacity(opacities[index])
        painter.setPen(QPen(border_colors[index], 1.2))
        painter.setBrush(face_colors[index])
        path = _make_marker_path(symbols[index], round(diameters[index], 1))
        painter.drawPath(path.translated(positions[index, 1], positions[index, 0]))
    painter.setOpacity(1)


def paint_labels(
    painter: QPainter, pane: Pane, points: FloatArray, texts: Sequence[str], color: QColor
) -> None:
    """Label the (n, 3) world `points` near the slice, omitting labels that would overlap."""
    positions, bounds = pane.project_points(points), get_pane_rectangle(pane)
    opacities = pane.compute_opacities(positions[:, 2])
    occupied_boxes: list[QRectF] = []
    for index in np.flatnonzero(opacities).tolist():
        row, column, _ = positions[index]
        size = painter.fontMetrics().size(0, texts[index])
        box = QRectF(column + LABEL_GAP, row - size.height(), size.width(), size.height())
        if box.right() > bounds.right():
            box.moveRight(column - LABEL_GAP)
        if not any(map(box.intersects, occupied_boxes)):
            occupied_boxes.append(box)
            painter.setOpacity(np.sqrt(opacities[index]))
            paint_text(painter, box, ALIGN.AlignLeft, texts[index], color)
    painter.setOpacity(1)


def paint_segments(
    painter: QPainter, pane: Pane, vectors: FloatArray, colors: Sequence[QColor], width: float
) -> None:
    """Paint the parts of (k, 2, 3) world `vectors` that are within the pane's fade distance."""
    starts, steps = pane.project_points(vectors[:, 0]), vectors[:, 1] @ pane.matrix.T
    depth_steps = np.where(abs(steps[:, 2]) < 1e-9, 1e-9, steps[:, 2])
    limits = np.array([[-pane.fade_distance], [0], [pane.fade_distance]])
    fractions = np.clip((limits - starts[:, 2]) / depth_steps, 0, 1)
    first, nearest, last = starts + fractions[..., None] * steps
    opacities = pane.compute_opacities(nearest[:, 2])
    for index in np.flatnonzero(opacities).tolist():
        painter.setOpacity(opacities[index])
        painter.setPen(QPen(colors[index], width))
        painter.drawLine(QLineF(first[index, 1], first[index, 0], last[index, 1], last[index, 0]))
    painter.setOpacity(1)


def paint_crosshair(painter: QPainter, pane: Pane, point: FloatArray) -> None:
    """Paint the other two planes as lines through the world `point`, with a gap around it."""
    row, column, _ = pane.project_points(point)
    bounds = get_pane_rectangle(pane)
    horizontal, vertical = (plane for plane in Plane if plane is not pane.plane)
    painter.setOpacity(CROSSHAIR_OPACITY)
    for start, stop in ((bounds.left(), column - CROSSHAIR_GAP), (column + CROSSHAIR_GAP, 1e5)):
        line = QRectF(start, int(row), max(int(stop - start), 0), 1)
        painter.fillRect(line.toRect(), QColor(PLANE_COLORS[horizontal]))
    for start, stop in ((bounds.top(), row - CROSSHAIR_GAP), (row + CROSSHAIR_GAP, 1e5)):
        line = QRectF(int(column), start, 1, max(int(stop - start), 0))
        painter.fillRect(line.toRect(), QColor(PLANE_COLORS[vertical]))
    painter.setOpacity(1)


def paint_directions(painter: QPainter, pane: Pane) -> None:
    """Paint the anatomical direction at the middle of each edge of `pane`."""
    for screen_axis, sign, alignment in (
        (0, -1, ALIGN.AlignTop | ALIGN.AlignHCenter),
        (0, 1, ALIGN.AlignBottom | ALIGN.AlignHCenter),
        (1, -1, ALIGN.AlignLeft | ALIGN.AlignVCenter),
        (1, 1, ALIGN.AlignRight | ALIGN.AlignVCenter),
    ):
        paint_caption(painter, pane, alignment, pane.format_direction(screen_axis, sign))


def paint_caption(
    painter: QPainter, pane: Pane, alignment: Qt.AlignmentFlag, text: str, color: str = "white"
) -> None:
    """Paint `text` at the edge or corner of `pane` that `alignment` names."""
    box = get_pane_rectangle(pane).adjusted(TEXT_MARGIN, TEXT_MARGIN, -TEXT_MARGIN, -TEXT_MARGIN)
    paint_text(painter, box, alignment, text, QColor(color))


def paint_text(
    painter: QPainter, box: QRectF, alignment: Qt.AlignmentFlag, text: str, color: QColor
) -> None:
    """Paint `text` on a dark backing, which keeps it legible on bone."""
    painter.fillRect(painter.boundingRect(box, alignment, text), QColor(0, 0, 0, 140))
    painter.setPen(color)
    painter.drawText(box, alignment | Qt.TextFlag.TextDontClip, text)


@lru_cache(maxsize=32)
def _make_marker_path(symbol: str, diameter: float) -> QPainterPath:
    path, radius = QPainterPath(), diameter / 2
    if vertices := POLYGON_BY_SYMBOL.get(symbol):
        path.addPolygon(QPolygonF([QPointF(x * radius, y * radius) for x, y in vertices]))
        path.closeSubpath()
    else:
        path.addEllipse(QPointF(), radius, radius)
    return path
