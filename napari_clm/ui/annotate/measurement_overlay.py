"""The canvas overlay for measurements: lines, arcs, constructed points and their labels."""

from collections.abc import Sequence

import numpy as np
from qtpy.QtCore import QEvent, QObject
from qtpy.QtWidgets import QWidget

from napari_clm.analysis.label_layout import find_nearest_box_point, place_labels
from napari_clm.analysis.measurement_drawing import Drawing, draw_measurements
from napari_clm.core.frozen_model import FloatArray
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.annotate.gestures import SelectionGesture
from napari_clm.ui.annotate.markers import LineOverlay
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.layers.text_overlay import FONT_SIZE, YELLOW, TextOverlay, measure_texts
from napari_clm.ui.layers.vectors import make_path_vectors
from napari_clm.ui.tabs import Tab

GREEN, NAME_COLOR = "#00b377", "white"
BACKGROUND_OPACITY = 0.72
LABEL_FONT_SIZE = 7.5
LABEL_PADDING = np.array([0, 3])  # Screen pixels, as are the sizes below.
MIN_LEADER_LENGTH = 13
MAX_NAME_GAP = 14  # A name with no nearer position is omitted until zooming in makes space.
CORNER_TEXT_HEIGHT = 32
CONSTRUCTED_POINT_SIZE = 7


class DrawingLabels(TextOverlay):
    """The labels of a `Drawing`, on dark backgrounds, with leader lines to distant anchors.

    Unlike the labels of its base class, they keep clear of landmarks and lines.
    """

    def __init__(self, canvas: Canvas, avoids: TextOverlay) -> None:
        self._leaders = canvas.get_overlay(
            Tab.ANNOTATE, "Leader lines", "vectors", edge_color=YELLOW, opacity=0.8
        )
        self._backgrounds = canvas.get_overlay(
            Tab.ANNOTATE,
            "Label backgrounds",
            "vectors",
            edge_color="black",
            opacity=BACKGROUND_OPACITY,
        )
        self._drawing: Drawing | None = None
        self._offsets: dict[int, FloatArray] = {}
        self._placed_count, self._is_dragging = 0, False
        self._points: FloatArray = np.empty((0, 2))
        super().__init__(canvas, Tab.ANNOTATE, "Values", avoids=avoids)

    def show_drawing(self, drawing: Drawing, points: FloatArray, is_dragging: bool) -> None:
        """Show the labels of `drawing`, leaving the (n, ndim) landmarks `points` uncovered.

        While `is_dragging`, labels follow their anchors: a new layout is slow, and makes them jump.
        """
        self._drawing, self._points, self._is_dragging = drawing, points, is_dragging
        labels = drawing.name_labels + drawing.value_labels
        anchors = np.reshape([label.anchor for label in labels], (-1, points.shape[1]))
        self.show_texts(anchors, [label.text for label in labels])

    def _draw_texts(self) -> None:
        anchors, texts, _ = self._content
        canvas, drawing = self._canvas, self._drawing
        if drawing is None or not texts or anchors.shape[1] == 3:
            self._leaders.hide()
            self._backgrounds.hide()
            super()._draw_texts()
            return
        anchors, name_count = canvas.to_screen(anchors), len(drawing.name_labels)
        if not self._is_dragging or len(texts) != self._placed_count:
            self._offsets, self._placed_count = (
                self._place_boxes(drawing, anchors, texts),
                len(texts),
            )
        indices = list(self._offsets)
        offsets = np.reshape(list(self._offsets.values()), (-1, 2, 2))
        self.boxes = boxes = anchors[indices, None] + offsets
        leaders = np.stack([anchors[indices], find_nearest_box_point(boxes, anchors[indices])], 1)
        leaders = make_path_vectors(leaders)
        leaders = leaders[np.linalg.norm(leaders[:, 1], axis=1) > MIN_LEADER_LENGTH]
        self._leaders.show_data(canvas.from_screen(leaders), edge_width=1 / canvas.zoom)
        # A background is one thick line through the middle of its box.
        middles = boxes.copy()
        middles[..., 0] = boxes[..., 0].mean(axis=1, keepdims=True)
        box_height = np.ptp(boxes[..., 0], axis=1).max(initial=1)
        self._backgrounds.show_data(
            canvas.from_screen(make_path_vectors(middles)),
            edge_width=canvas.from_screen(np.full(2, box_height))[0],
        )
        self.overlay.show_data(
            canvas.from_screen(boxes.mean(axis=1)),
            text={
                "string": {"array": [texts[index] for index in indices]},
                "color": {"array": [NAME_COLOR if i < name_count else YELLOW for i in indices]},
                "anchor": "center",
                "size": LABEL_FONT_SIZE,
            },
        )

    def _place_boxes(
        self, drawing: Drawing, anchors: FloatArray, texts: Sequence[str]
    ) -> dict[int, FloatArray]:
        """Return each label's box relative to its anchor, by index, in screen pixels."""
        canvas = self._canvas
        assert self._avoided_overlay is not None
        center = np.multiply(canvas.viewer.scene.camera.center[-2:], canvas.zoom)
        bounds = center + np.outer((-0.5, 0.5), canvas.viewer.canvas.size)
        bounds[1, 0] -= CORNER_TEXT_HEIGHT
        name_count = len(drawing.name_labels)
        # A panned view is not redrawn, so only a drawing that is wholly visible is confined to it.
        is_visible = ((anchors > bounds[0]) & (anchors < bounds[1])).all()
        boxes_by_index = place_labels(
            anchors,
            measure_texts(texts) * LABEL_FONT_SIZE / FONT_SIZE + 2 * LABEL_PADDING,
            canvas.to_screen(np.vstack([self._points, drawing.constructed_points])),
            segments=canvas.to_screen(drawing.segments),
            occupied_boxes=self._avoided_overlay.boxes,
            bounds=bounds if is_visible else None,
            max_gaps=np.where(np.arange(len(texts)) < name_count, MAX_NAME_GAP, np.inf),
        )
        return {index: box - anchors[index] for index, box in boxes_by_index.items()}


class MeasurementOverlay(QObject):
    """Draws the measurements and constructions that the visible page has requested."""

    def __init__(
        self, editor: Editor, canvas: Canvas, name_overlay: TextOverlay, parent: QObject
    ) -> None:
        super().__init__(parent)
        self._editor, self._canvas = editor, canvas
        self._requests: dict[QWidget, tuple[Sequence[str], Sequence[str]]] = {}
        self._lines = LineOverlay(canvas, Tab.ANNOTATE, "Measurements", GREEN)
        self._points = canvas.get_overlay(
            Tab.ANNOTATE, "Constructed points", "points", face_color=GREEN, border_color="black"
        )
        self.labels = DrawingLabels(canvas, name_overlay)
        self._is_empty = True
        for signal in (editor.changed, canvas.active_tab.changed):
            signal.connect(self._draw_request)

    def request_drawing(
        self, page: QWidget, names: Sequence[str], construction_names: Sequence[str] = ()
    ) -> None:
        """Draw the measurements `names` and further constructions while `page` is shown."""
        if page not in self._requests:
            page.installEventFilter(self)
        if self._requests.get(page) != (names, construction_names):
            self._requests[page] = (names, construction_names)
            self._draw_request()

    def eventFilter(self, page: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.ShowToParent, QEvent.Type.HideToParent):
            self._draw_request()
        return False

    def _draw_request(self) -> None:
        editor, canvas = self._editor, self._canvas
        scheme, image = editor.session.scheme, editor.session.navigator.image
        names: list[str] = []
        construction_names: list[str] = []
        if image and not editor.is_hidden and canvas.active_tab.current is Tab.ANNOTATE:
            for page, request in self._requests.items():
                if not page.isHidden():
                    names += filter(scheme.measurement_by_name.__contains__, request[0])
                    construction_names += request[1]
            if isinstance(editor.gesture, SelectionGesture):  # Constructed points can be clicked.
                types = scheme.geometry_types
                construction_names += [
                    c.name for c in scheme.constructions if types[c.name] == "point"
                ]
        was_empty, self._is_empty = self._is_empty, not (names or construction_names)
        if was_empty and self._is_empty:
            return
        calibration = image.calibration if image else None
        drawing = draw_measurements(scheme, editor.points, calibration, names, construction_names)
        self._lines.show_vectors(
            np.concatenate([make_path_vectors(drawing.segments), make_path_vectors(drawing.arcs)])
        )
        self._points.show_data(
            drawing.constructed_points,
            symbol="square",
            size=CONSTRUCTED_POINT_SIZE / canvas.zoom,
            canvas_size_limits=(CONSTRUCTED_POINT_SIZE, CONSTRUCTED_POINT_SIZE),
        )
        stored_points = editor.session.editor.labels.landmarks.points
        is_dragging = not np.array_equal(editor.landmarks.points, stored_points, equal_nan=True)
        self.labels.show_drawing(drawing, editor.points, is_dragging)
