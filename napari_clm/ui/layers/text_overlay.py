"""Text labels on the image, positioned so that they do not overlap."""

from collections.abc import Sequence

import numpy as np
from psygnal import Signal
from qtpy.QtGui import QFont, QFontMetricsF

from napari_clm.core.frozen_model import FloatArray
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.tabs import Tab

YELLOW = "#ffe14d"
FONT_SIZE, FONT_HEIGHT = 9, 16  # napari's text size, and its rendered height in screen pixels.
MARKER_SIZE, POINT_GAP, TEXT_MARGIN = 18, 13, 2  # Screen pixels.
SHADOW_OFFSETS = np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)])
NO_BOXES = np.empty((0, 2, 2))


class TextOverlay:
    """Outlined text labels beside points. They do not overlap the labels of `avoids`.

    Attributes
    ----------
    boxes : ndarray, shape (k, 2, 2)
        The minimum and maximum corner of each visible label, in screen pixels.
    moved : Signal
        Emitted when `boxes` changes.
    """

    moved = Signal()

    def __init__(
        self,
        canvas: Canvas,
        tabs: Tab | tuple[Tab, ...],
        name: str,
        color: str = YELLOW,
        avoids: TextOverlay | None = None,
    ) -> None:
        self._canvas, self._color, self._avoided_overlay = canvas, color, avoids
        self.boxes: FloatArray = NO_BOXES
        self.overlay = canvas.get_overlay(
            tabs,
            name,
            "points",
            face_color="transparent",
            border_color="transparent",
            border_width=0.08,
            symbol="square",
            canvas_size_limits=(0, MARKER_SIZE),
        )
        self._content: tuple[FloatArray, Sequence[str], int | None] = (np.empty((0, 2)), [], None)
        canvas.zoom_settled.connect(self._draw_texts)
        if avoids is not None:
            avoids.moved.connect(self._draw_texts)

    def show_texts(
        self, points: FloatArray, texts: Sequence[str], priority_index: int | None = None
    ) -> None:
        """Label (n, ndim) `points` with `texts`.

        The point at `priority_index` is labeled first and gets a marker. A label with no free
        position is omitted until zooming in makes space for it.
        """
        self._content = (points, texts, priority_index)
        self._draw_texts()

    def hide(self) -> None:
        """Remove all labels."""
        self.show_texts(np.empty((0, 2)), [])

    def _draw_texts(self) -> None:
        points, texts, priority_index = self._content
        zoom = self._canvas.zoom
        if self._canvas.volume_layer is not None:  # Its painter positions the labels on each pane.
            self.overlay.show_data(
                points[: len(texts)],
                size=MARKER_SIZE / zoom,
                border_color=[
                    self._color if index == priority_index else "transparent"
                    for index in range(len(texts))
                ],
                text={
                    # The 3-D view centers text on its point, so blank lines raise it.
                    "string": {"array": [f"{text}\n\n " for text in texts]},
                    "color": {"constant": self._color},
                    "size": FONT_SIZE,
                },
            )
            return
        screen_pixel_size = self._canvas.from_screen(np.ones(2))
        order = sorted(range(len(texts)), key=lambda index: index != priority_index)
        occupied_boxes = NO_BOXES if self._avoided_overlay is None else self._avoided_overlay.boxes
        boxes_by_index = place_text_boxes(
            points[order] / screen_pixel_size,
            measure_texts([texts[i] for i in order]),
            occupied_boxes,
        )
        visible_texts = [texts[order[index]] for index in boxes_by_index]
        previous_boxes, self.boxes = (
            self.boxes,
            np.reshape(list(boxes_by_index.values()), (-1, 2, 2)),
        )

        # napari's text has no outline, so black copies are drawn first, offset by one pixel.
        corners = self.boxes[:, 0] * screen_pixel_size
        shadows = (corners + SHADOW_OFFSETS[:, None] * screen_pixel_size).reshape(-1, 2)
        markers = points[[] if priority_index is None else [priority_index]]
        strings = visible_texts * (len(SHADOW_OFFSETS) + 1)
        colors = ["black"] * len(shadows) + [self._color] * (len(corners) + len(markers))
        self.overlay.show_data(
            np.vstack([shadows, corners, markers]),
            size=MARKER_SIZE / zoom,
            border_color=["transparent"] * len(strings) + [self._color] * len(markers),
            text={
                "string": {"array": strings + [""] * len(markers)},
                "color": {"array": colors},
                "anchor": "lower_left",  # Rows increase downward, so the text is below its point.
                "size": FONT_SIZE,
            },
        )
        if not np.array_equal(previous_boxes, self.boxes):
            self.moved.emit()


def place_text_boxes(
    points: FloatArray, sizes: FloatArray, occupied_boxes: FloatArray = NO_BOXES
) -> dict[int, FloatArray]:
    """Position a box to the right of each point or, if occupied, left, below or above.

    Parameters
    ----------
    points, sizes : ndarray, shape (n, 2)
        Anchor points and box sizes, in screen pixels.
    occupied_boxes : ndarray, shape (k, 2, 2)
        Minimum and maximum corners of the boxes to avoid.

    Returns
    -------
    dict
        The (2, 2) corners by point index, omitting points with no free position.
    """
    boxes_by_index = {}
    for index, (point, size) in enumerate(zip(points, sizes, strict=True)):
        centers = point + np.array([(0, 1), (0, -1), (1, 0), (-1, 0)]) * (size / 2 + POINT_GAP)
        min_corners, max_corners = centers - size / 2, centers + size / 2
        overlaps = (min_corners[:, None] < occupied_boxes[:, 1] + TEXT_MARGIN) & (
            max_corners[:, None] > occupied_boxes[:, 0] - TEXT_MARGIN
        )
        if len(free_indices := np.flatnonzero(~overlaps.all(axis=2).any(axis=1))):
            boxes_by_index[index] = np.array(
                [min_corners[free_indices[0]], max_corners[free_indices[0]]]
            )
            occupied_boxes = np.concatenate([occupied_boxes, [boxes_by_index[index]]])
    return boxes_by_index


def measure_texts(texts: Sequence[str]) -> FloatArray:
    """Return the (k, 2) heights and widths of `texts`, in screen pixels."""
    font = QFont()
    font.setPixelSize(FONT_HEIGHT)
    metrics = QFontMetricsF(font)
    sizes = [(metrics.height(), metrics.horizontalAdvance(text)) for text in texts]
    return np.reshape(sizes, (-1, 2))
