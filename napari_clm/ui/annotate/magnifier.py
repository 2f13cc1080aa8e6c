"""Magnified views of the image under the pointer, and of the selected landmark on an example."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QSizePolicy, QWidget

from napari_clm.core.errors import FileError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.core.progress import Progress
from napari_clm.methods.pose import compute_bbox_diagonal
from napari_clm.project.records import ImageStatus, ProjectImage
from napari_clm.project.session import Session
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.annotate.markers import GRAY, get_marker_styles
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.layers.image_layer import ImageLayerController, compute_display_range
from napari_clm.ui.layers.qimage import convert_to_qimage, convert_to_uint8
from napari_clm.ui.layers.text_overlay import YELLOW
from napari_clm.ui.widgets.controls import escape_tooltip

LOADING_JOB = "example image"
VIEW_HEIGHT = 132
MAGNIFICATION = 4  # Relative to the canvas zoom.
MAX_SCALE = 8  # Screen pixels per image pixel; a larger scale shows only a blur.
EXAMPLE_SPAN = 0.3  # The view's height, as a fraction of the object's diagonal.
MAX_CONTRAST_GAIN = 12  # Relative to the whole image's contrast; more would show only noise.


def compute_local_limits(
    crop: NDArray[Any], image_limits: tuple[float, float]
) -> tuple[float, float]:
    """Return the (low, high) limits that stretch `crop`, by at most `MAX_CONTRAST_GAIN`.

    A nearly uniform crop keeps the brightness that it has under `image_limits`.
    """
    (low, high), (black, white) = compute_display_range(crop), image_limits
    if crop.min() == crop.max():
        return image_limits
    padding = max((white - black) / MAX_CONTRAST_GAIN - (high - low), 0)
    brightness = float(np.clip(((low + high) / 2 - black) / (white - black), 0, 1))
    return low - brightness * padding, high + (1 - brightness) * padding


class MagnifierView(QWidget):
    """Draws the region of `image` around `center` in local contrast, with a crosshair.

    Attributes
    ----------
    center : ndarray, shape (2,)
        In image pixels.
    scale : float
        Screen pixels per image pixel.
    markers : list of (ndarray, str)
        The position in image pixels and the color of each landmark to draw.
    """

    def __init__(self, caption: str, tooltip: str, image_layer: ImageLayerController) -> None:
        super().__init__()
        self._image_layer = image_layer
        self.caption = caption
        self.placeholder_text = ""
        self.image: Image | None = None
        self.center: FloatArray = np.zeros(2)
        self.scale: float = 1.0
        self.contrast_limits = (0.0, 1.0)
        self.markers: list[tuple[FloatArray, str]] = []
        self.setToolTip(escape_tooltip(tooltip))
        self.setFixedHeight(VIEW_HEIGHT)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        image_layer.contrast_changed.connect(self._schedule_repaint)

    def _schedule_repaint(self) -> None:
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.fillRect(self.rect(), QColor("black"))
            if self.image is None:
                painter.setPen(QColor(GRAY))
                flags = Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap
                painter.drawText(self.rect().adjusted(8, 8, -8, -8), flags, self.placeholder_text)
            else:
                self._paint_image(painter, self.image)
            caption_box = painter.fontMetrics().boundingRect(self.caption).adjusted(0, 0, 8, 0)
            caption_box.moveTo(0, 0)
            painter.fillRect(caption_box, QColor(0, 0, 0, 150))
            painter.setPen(QColor("white"))
            painter.drawText(caption_box, Qt.AlignmentFlag.AlignCenter, self.caption)

    def _paint_image(self, painter: QPainter, image: Image) -> None:
        self._paint_pixels(painter, image)
        self._paint_markers(painter)

    def _get_axis_scales(self) -> FloatArray:
        assert self.image is not None
        return self.scale * self.image.calibration.relative_spacing

    def _to_screen(self, point: FloatArray) -> QPointF:
        row_offset, column_offset = (point - self.center) * self._get_axis_scales()
        return QPointF(self.width() / 2 + column_offset, self.height() / 2 + row_offset)

    def _paint_pixels(self, painter: QPainter, image: Image) -> None:
        half_extent = np.array([self.height(), self.width()]) / 2 / self._get_axis_scales() + 1
        crop_start = np.clip(self.center - half_extent, 0, image.pixels.shape).astype(int)
        crop_stop = np.clip(self.center + half_extent + 1, 0, image.pixels.shape).astype(int)
        stride = max(1, int(0.5 / self.scale))
        is_gray = image.colour is None or self._image_layer.is_inverted
        pixels: Any = image.pixels if is_gray else image.colour
        crop = pixels[crop_start[0] : crop_stop[0] : stride, crop_start[1] : crop_stop[1] : stride]
        if crop.size:
            top_left = crop_start - stride / 2
            bottom_right = top_left + stride * np.array(crop.shape[:2])
            target = QRectF(self._to_screen(top_left), self._to_screen(bottom_right))
            limits = compute_local_limits(crop, self.contrast_limits)
            levels = convert_to_uint8(crop, self._image_layer.orient_limits(limits))
            painter.drawImage(target, convert_to_qimage(levels))

    def _paint_markers(self, painter: QPainter) -> None:
        painter.setPen(QPen(QColor("black"), 1))
        for point, color in self.markers:
            painter.setBrush(QColor(color))
            painter.drawEllipse(self._to_screen(point), 2.5, 2.5)
        paint_reticle(painter, self._to_screen(self.center))


def paint_reticle(painter: QPainter, center: QPointF) -> None:
    """Paint four short lines that point at `center`."""
    for pen in (QPen(QColor("black"), 3), QPen(QColor(YELLOW), 1)):
        painter.setPen(pen)
        for direction in (QPointF(1, 0), QPointF(-1, 0), QPointF(0, 1), QPointF(0, -1)):
            painter.drawLine(center + direction * 5, center + direction * 14)


class PointerMagnifier(MagnifierView):
    """Centers on the pointer, or on the landmark that is dragged, nudged or focused."""

    def __init__(self, editor: Editor, canvas: Canvas) -> None:
        super().__init__(
            "Loupe",
            "The place under the pointer, enlarged and in local contrast.",
            canvas.image_layer,
        )
        self.placeholder_text = "Point at the image"
        self._editor, self._canvas = editor, canvas
        self._has_center = False
        editor.focus_point_changed.connect(self._set_center)
        editor.changed.connect(self._schedule_repaint)

    def _set_center(self, point: FloatArray) -> None:
        self.center, self._has_center = point, True
        self._schedule_repaint()

    def paintEvent(self, event: QPaintEvent) -> None:
        editor, canvas = self._editor, self._canvas
        self.image = editor.session.navigator.image if self._has_center else None
        self.contrast_limits = canvas.image_layer.contrast_limits
        zoom = canvas.zoom
        self.scale = max(zoom, min(MAGNIFICATION * zoom, MAX_SCALE))
        markers = zip(editor.points, get_marker_styles(editor), strict=True)
        self.markers = [(point, style.color) for point, style in markers if not np.isnan(point[0])]
        super().paintEvent(event)


class ExampleMagnifier(MagnifierView):
    """Shows the selected landmark on the example image; by default, the first accepted image."""

    def __init__(self, session: Session, image_layer: ImageLayerController) -> None:
        super().__init__(
            "Example", "Where this landmark was put on an image that is finished.", image_layer
        )
        self._session = session
        self._source: ProjectImage | None = None
        self._rater = ""
        self._example_image: Image | None = None
        session.events.images_changed.connect(self.select_example)
        session.events.selection_changed.connect(self._center_on_landmark)
        session.events.labels_changed.connect(self._center_on_landmark)
        self.select_example()

    def set_current_as_example(self) -> None:
        """Make the current rater's labels on the current image the example for all raters."""
        session = self._session
        assert session.navigator.current is not None
        session.data.set_example_image(session.navigator.current.id)
        self.select_example()

    def select_example(self) -> None:
        """Look up the example image, and load it in a job if it has changed."""
        session = self._session
        source, self._rater = _find_example(session)
        if source != self._source:
            self._source, self._example_image = source, None
            if source:
                task = partial(self._load_image, source)
                session.jobs.submit(
                    "Loading", task, self._on_image_loaded, key=LOADING_JOB, quiet=True
                )
        self._center_on_landmark()

    @staticmethod
    def _load_image(source: ProjectImage, progress: Progress) -> Image | None:
        try:
            return source.file.load(color=True)
        except FileError:
            return None

    def _on_image_loaded(self, image: Image | None) -> None:
        self._example_image = image
        if image is not None:
            self.contrast_limits = compute_display_range(
                image.pixels if image.colour is None else image.colour, image.ndim
            )
        self._center_on_landmark()

    def _center_on_landmark(self) -> None:
        session, source = self._session, self._source
        self.image = None
        if source is None:
            self.placeholder_text = "The first image that you accept becomes the example"
        elif session.editor.selected_index is None:
            self.placeholder_text = "Choose a landmark to see where it belongs"
        elif source == session.navigator.current and self._rater != session.rater:
            self.placeholder_text = "This image is the example"
        else:
            self.placeholder_text = "Not placed on the example"
            points = session.data.get_labels(source.id, self._rater).landmarks.points
            if self._example_image is not None and not np.isnan(
                points[session.editor.selected_index, 0]
            ):
                object_size = compute_bbox_diagonal(points) or len(self._example_image.pixels)
                self.image, self.center = self._example_image, points[session.editor.selected_index]
                self.scale = VIEW_HEIGHT / (EXAMPLE_SPAN * object_size)
                self.markers = [(point, GRAY) for point in points if not np.isnan(point[0])]
        self.update()


def _find_example(session: Session) -> tuple[ProjectImage | None, str]:
    """Return the example image, if there is one, and the rater whose labels to show on it."""
    image_id, rater = session.data.get_example_image()
    if image_id in session.navigator.images_by_id and not session.repeats.current:
        return session.navigator.images_by_id[image_id], rater
    accepted_images = (
        candidate
        for candidate in session.navigator.images
        if session.navigator.statuses[candidate.id] is ImageStatus.ACCEPTED
    )
    return next(accepted_images, None), session.rater
