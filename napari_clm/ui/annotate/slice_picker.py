"""The slider that picks the slice of the current volume, in a single-slice project."""

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QSlider, QWidget

from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.widgets.controls import create_label, create_row, escape_tooltip

SLIDER_HELP = "Pick the slice to annotate (, and .). A slice that has points stays in the list."


class SlicePicker(QWidget):
    """Shows the slices of the current image's volume. Disabled for a plain image."""

    def __init__(self, editor: Editor) -> None:
        super().__init__()
        self._navigator = editor.session.navigator
        self.label = create_label()
        self.label.setWordWrap(False)
        self.label.setMinimumWidth(135)
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.slider.setToolTip(escape_tooltip(SLIDER_HELP))
        self.slider.valueChanged.connect(editor.messages.wrap_slot(self._show_slice))
        self.setLayout(create_row(self.label, self.slider))
        editor.session.events.image_changed.connect(self._update_widgets)
        self._update_widgets()

    def _show_slice(self) -> None:
        self._navigator.show_image(self._navigator.list_slice_ids()[self.slider.value()])

    def _update_widgets(self) -> None:
        slice_ids, current = self._navigator.list_slice_ids(), self._navigator.current
        self.slider.setEnabled(bool(slice_ids))
        self.label.setText("Not a volume")
        if slice_ids and current:
            index = slice_ids.index(current.id)
            if current.frame is None:
                self.label.setText(f"Slice {index + 1} of {len(slice_ids)}")
            else:  # The 0-based index that the title and the `frame` column give.
                self.label.setText(f"Frame {current.frame} (0–{len(slice_ids) - 1})")
            with QSignalBlocker(self.slider):
                self.slider.setRange(0, len(slice_ids) - 1)
                self.slider.setValue(index)
