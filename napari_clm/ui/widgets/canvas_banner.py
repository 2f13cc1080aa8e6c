"""The notice that annotation is suspended, with the button that resumes it."""

from qtpy.QtWidgets import QWidget

from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.messages import Messages
from napari_clm.ui.widgets.controls import (
    SPACING,
    WARNING_STYLE,
    ActionButton,
    create_column,
    create_label,
)


class CanvasBanner(QWidget):
    """Visible while `Canvas.blocked_reason` is set."""

    def __init__(self, canvas: Canvas, messages: Messages) -> None:
        super().__init__()
        self._canvas, self._messages = canvas, messages
        self.message = create_label()
        self.message.setStyleSheet(WARNING_STYLE)
        self.resume_button = ActionButton(
            messages,
            "Back to the study's image",
            self._resume_annotation,
            "Restore the view and select the landmarks. None of your layers is deleted.",
            primary=True,
        )
        layout = create_column(self.message, self.resume_button)
        layout.setContentsMargins(0, 0, 0, SPACING)
        self.setLayout(layout)
        self.hide()
        canvas.guard.changed.connect(self._refresh_view)

    def _refresh_view(self) -> None:
        reason = self._canvas.blocked_reason
        self.message.setText(f"Annotation is paused. {reason}" if reason else "")
        self.setVisible(reason is not None)

    def _resume_annotation(self) -> None:
        if hidden_names := self._canvas.guard.restore_canvas():
            names = ", ".join(f"“{name}”" for name in hidden_names)
            self._messages.show_message(f"Hidden, and still in Window ▸ Layer List: {names}.")
