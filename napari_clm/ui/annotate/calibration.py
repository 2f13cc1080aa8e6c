"""Calibration by a ruler on the image, or by a typed pixel size."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from qtpy.QtCore import QPoint
from qtpy.QtWidgets import QComboBox, QDoubleSpinBox, QWidget

from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.project.actions import Action, ActionType
from napari_clm.project.records import ProjectImage
from napari_clm.project.session import Session
from napari_clm.ui.annotate.dialogs import FormDialog
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.annotate.gestures import Gesture
from napari_clm.ui.annotate.markers import LineOverlay
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.layers.text_overlay import YELLOW, TextOverlay
from napari_clm.ui.layers.vectors import make_polyline_vectors
from napari_clm.ui.tabs import Tab
from napari_clm.ui.widgets.controls import confirm_action
from napari_clm.ui.widgets.number_input import NumberInput

SCOPE_CURRENT, SCOPE_UNCALIBRATED, SCOPE_ALL = (
    "This image",
    "All images without a pixel size",
    "All images",
)
MAX_SPACING_RATIO = 1.25  # A ruler corrects radiographic magnification of up to about this.
MAX_LENGTH_MM = 1e9
TICK_HALF_LENGTH = 7  # Screen pixels.


class Ruler:
    """Draws the ruler from its first click until its length has been entered or cancelled."""

    def __init__(self, editor: Editor, canvas: Canvas, parent: QWidget) -> None:
        self._editor, self._parent = editor, parent
        self._canvas = canvas
        self._gesture: Gesture | None = None
        self._lines = LineOverlay(canvas, Tab.ANNOTATE, "Ruler", YELLOW)
        self._caption = TextOverlay(canvas, Tab.ANNOTATE, "Ruler length")
        editor.focus_point_changed.connect(self._on_pointer_moved)
        editor.changed.connect(self._on_editor_changed)

    def start_gesture(self) -> None:
        """Collect the next two clicks as the endpoints of the ruler."""
        self._gesture = Gesture("Click two marks on the ruler", self._prompt_length, click_count=2)
        self._editor.begin_gesture(self._gesture)

    def _on_pointer_moved(self, point: FloatArray) -> None:
        if self._gesture is not None and self._gesture.clicks:
            self._draw_ruler(np.array([self._gesture.clicks[0], point]))

    def _on_editor_changed(self) -> None:
        if self._gesture is None:
            return
        if self._editor.gesture is not self._gesture:
            self._gesture = None
        if self._gesture is None or not self._gesture.clicks:
            self._hide_ruler()

    def _prompt_length(self, endpoints: FloatArray) -> None:
        pixel_length = float(
            np.linalg.norm(self._canvas.image_layer.to_world(endpoints[1] - endpoints[0]))
        )
        if pixel_length < 1:
            raise ClmError("Click two different marks, as far apart as the ruler allows.")
        self._gesture = None
        self._draw_ruler(endpoints)
        dialog = CalibrationDialog(self._parent, self._editor.session, pixel_length)
        dialog.finished.connect(lambda: self._hide_ruler())
        dialog.open()

    def _draw_ruler(self, endpoints: FloatArray) -> None:
        """Draw a line between the (2, 2) `endpoints`, with a tick at each and a length label."""
        row_offset, column_offset = self._canvas.image_layer.to_world(endpoints[1] - endpoints[0])
        pixel_length = float(np.hypot(row_offset, column_offset))
        normal = np.array([-column_offset, row_offset]) / max(pixel_length, 1)
        tick = self._canvas.from_screen(normal * TICK_HALF_LENGTH)
        self._lines.show_vectors(
            make_polyline_vectors(
                [endpoints, *([endpoint - tick, endpoint + tick] for endpoint in endpoints)]
            )
        )
        self._caption.show_texts(endpoints.mean(axis=0, keepdims=True), [f"{pixel_length:.1f} px"])

    def _hide_ruler(self) -> None:
        self._lines.show_vectors(make_polyline_vectors([]))
        self._caption.hide()


class CalibrationDialog(FormDialog):
    """Asks for a length in mm and the images that it applies to, and calibrates them.

    Parameters
    ----------
    parent
        The widget that the dialog opens over, so that it does not cover the ruler.
    session
        Its current image, which must be loaded, is the one that was measured.
    ruler_length
        The length of the ruler in pixels, or None to ask for the size of one pixel.
    """

    def __init__(
        self, parent: QWidget, session: Session, ruler_length: float | None = None
    ) -> None:
        self.length = QDoubleSpinBox(decimals=5, maximum=MAX_LENGTH_MM, suffix=" mm")
        self.length.setMinimumWidth(1)  # Not the width of MAX_LENGTH_MM.
        self.scope = QComboBox()
        self.scope.addItems([SCOPE_CURRENT, SCOPE_UNCALIBRATED, SCOPE_ALL])
        label = "Pixel size" if ruler_length is None else "Ruler length"
        fields = {label: self.length, "Use for": self.scope}
        super().__init__(parent, "Calibrate", fields, self._calibrate_images)
        navigator = session.navigator
        assert navigator.current is not None and navigator.image is not None
        self._session, self._image = session, navigator.current
        self._relative_spacing = navigator.image.calibration.relative_spacing
        self._ruler_length = ruler_length
        self._number_input = NumberInput(self.length)
        self._number_input.rejected.connect(self._on_invalid_length)
        self.length.selectAll()
        self.adjustSize()
        self.move(parent.mapToGlobal(QPoint(parent.width() - self.width(), 0)))

    def _on_invalid_length(self, message: str) -> None:
        self.length.setValue(0)  # OK must not apply a length that was typed earlier.
        self.length.selectAll()
        self.error_label.setText(message)

    def _calibrate_images(self) -> None:
        self._number_input.commit_text()
        if self.length.value() == 0:
            raise ClmError("Give a length above 0 mm, such as 15.5 or 15,5.")
        session, scope = self._session, self.scope.currentText()
        is_ruler = self._ruler_length is not None
        pixel_size = self.length.value() / (self._ruler_length or 1)
        height, width = (self._relative_spacing * pixel_size).tolist()
        source = CalibrationSource.RULER if is_ruler else CalibrationSource.GIVEN
        calibration = Calibration((height, width), source)
        images = list(session.navigator.images) if scope == SCOPE_ALL else [self._image]
        if scope == SCOPE_UNCALIBRATED and not is_ruler:
            images = []
        if (conflict := _describe_conflict(images, calibration)) and not confirm_action(
            self, f"{conflict}\n\nUse it in place of the file's own?"
        ):
            raise ClmError("Nothing was changed. Correct the length, or cancel.")
        with session.editor.group_edits(Action(ActionType.CALIBRATE)):
            if scope == SCOPE_UNCALIBRATED:
                session.data.set_pixel_size(pixel_size)
            if images:
                session.data.update_images([image.id for image in images], calibration=calibration)


def format_spacing(calibration: Calibration) -> str:
    """Return the pixel size as text, such as ``0.2 × 0.1 mm``."""
    return " × ".join(dict.fromkeys(f"{size:.4g}" for size in calibration.spacing)) + " mm"


def _describe_conflict(images: Iterable[ProjectImage], calibration: Calibration) -> str | None:
    """Describe the first image whose file spacing conflicts with `calibration`, or return None."""
    for image in images:
        with suppress(FileError):  # An unreadable file has no spacing to compare with.
            file_calibration = (
                replace(image.file, calibration=None, pixel_size=None).read_header().calibration
            )
            ratios = np.divide(calibration.spacing, file_calibration.spacing)
            ratio = max(*ratios, *(1 / ratios))
            if file_calibration.unit == "mm" and ratio > MAX_SPACING_RATIO:
                return (
                    f"This gives {format_spacing(calibration)} a pixel, but {image.title} says "
                    f"{format_spacing(file_calibration)}. They differ by a factor of {ratio:.3g}."
                )
    return None
