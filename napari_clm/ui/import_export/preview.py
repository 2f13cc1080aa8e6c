"""The preview of imported landmarks on the canvas."""

from collections.abc import Sequence

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget

from napari_clm.io.formats import Record
from napari_clm.project.session import Session
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.layers.mouse import MouseTool
from napari_clm.ui.layers.text_overlay import TextOverlay
from napari_clm.ui.messages import Messages
from napari_clm.ui.tabs import Tab
from napari_clm.ui.widgets.controls import ActionButton, create_label, create_row

PREVIEW_COLOR = "#ff2fc0"  # Distinct from all colors of the project's landmarks.
POINT_SCREEN_SIZE = 5
MAX_LABEL_COUNT = 40  # More names than this would hide the image.


class ImportPreview(QWidget):
    """Draws the current image's record, with buttons that step through the imported images."""

    def __init__(self, session: Session, canvas: Canvas, messages: Messages) -> None:
        super().__init__()
        self._session, self._canvas = session, canvas
        self._records: dict[int, Record] = {}
        self._names: Sequence[str | None] = ()
        self.overlay = canvas.get_overlay(
            tuple(Tab),
            "Import preview",
            "points",
            face_color=PREVIEW_COLOR,
            border_color=PREVIEW_COLOR,
            canvas_size_limits=(POINT_SCREEN_SIZE, POINT_SCREEN_SIZE),
        )
        self._text_overlay = TextOverlay(canvas, tuple(Tab), "Imported names", PREVIEW_COLOR)
        self._caption = create_label()
        self._caption.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.previous_button = ActionButton(messages, "Previous", lambda: self._step_image(-1))
        self.next_button = ActionButton(messages, "Next", lambda: self._step_image(1))
        layout = create_row(self.previous_button, self._caption, self.next_button)
        layout.setStretchFactor(self._caption, 1)
        self.setLayout(layout)
        session.events.image_changed.connect(self._draw_preview)
        self._tab, self._previous_tool = canvas.active_tab.current, canvas.tool
        canvas.set_mouse_tool(self._tab, MouseTool())  # Clicks must not place landmarks.

    def show_records(self, records: dict[int, Record], names: Sequence[str | None]) -> None:
        """Preview `records`, keyed by image id. A None in `names` is displayed as a dash."""
        self._records, self._names = records, names
        self.setVisible(bool(records))
        for button in (self.previous_button, self.next_button):
            button.set_disabled_reason(None if len(records) > 1 else "The file has just one image.")
        if records and self._record_index is None:
            self._step_image(0)
        self._draw_preview()

    def close_preview(self) -> None:
        """Remove the preview layers and restore the tab's mouse tool."""
        self._session.events.image_changed.disconnect(self._draw_preview)
        self._canvas.set_mouse_tool(self._tab, self._previous_tool)
        self._hide_overlays()
        self.overlay.remove()
        self._text_overlay.overlay.remove()

    @property
    def _record_index(self) -> int | None:
        current = self._session.navigator.current
        return (
            list(self._records).index(current.id)
            if current and current.id in self._records
            else None
        )

    def _step_image(self, offset: int) -> None:
        index = 0 if self._record_index is None else self._record_index + offset
        self._session.navigator.show_image(list(self._records)[index % len(self._records)])

    def _hide_overlays(self) -> None:
        self.overlay.hide()
        self._text_overlay.hide()

    def _draw_preview(self) -> None:
        if (index := self._record_index) is None:
            self._caption.setText("Nothing for this image")
            self._hide_overlays()
            return
        self._caption.setText(f"In pink: image {index + 1} of {len(self._records)}")
        landmarks = list(self._records.values())[index].landmarks
        names = [
            name or "–"
            for name, has_position in zip(self._names, landmarks.has_position, strict=True)
            if has_position
        ]
        points = landmarks.points[landmarks.has_position]
        self.overlay.show_data(points)
        label_count = len(names) if len(names) <= MAX_LABEL_COUNT else 0
        self._text_overlay.show_texts(points[:label_count], names[:label_count])
