"""The form dialogs of the Annotate tab."""

from collections.abc import Callable, Mapping

from qtpy.QtWidgets import (
    QCheckBox,
    QDialog,
    QDialogButtonBox,
    QFormLayout,
    QLabel,
    QLineEdit,
    QPlainTextEdit,
    QSpinBox,
    QWidget,
)

from napari_clm.core import scheme_edits
from napari_clm.core.errors import ClmError
from napari_clm.core.limits import MAX_LANDMARKS
from napari_clm.project.actions import Action, ActionType
from napari_clm.project.session import Session
from napari_clm.ui.widgets.controls import WARNING_COLOR, create_column, create_label
from napari_clm.ui.widgets.number_input import configure_number_boxes


class FormDialog(QDialog):
    """A form with OK and Cancel. If `on_submit` raises `ClmError`, it shows it and stays open."""

    def __init__(
        self,
        parent: QWidget,
        title: str,
        fields: Mapping[str, QWidget],
        on_submit: Callable[[], object],
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setMinimumWidth(380)
        self._on_submit = on_submit
        self.form = QFormLayout()
        for label, field in fields.items():
            self.form.addRow(label, field)
        self.error_label = create_label()
        self.error_label.setStyleSheet(f"color: {WARNING_COLOR};")
        button_types = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(button_types.Ok | button_types.Cancel)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        layout = create_column(self.form, self.error_label, buttons)
        layout.setContentsMargins(12, 12, 12, 12)
        self.setLayout(layout)
        self.finished.connect(self.deleteLater)

    def accept(self) -> None:
        try:
            self._on_submit()
        except ClmError as error:
            set_wrapped_text(self.error_label, str(error))
        else:
            super().accept()


def set_wrapped_text(label: QLabel, text: str) -> None:
    """Set the text and the minimum height of `label`.

    An open window grows to fit a minimum height, but clips text that only wraps.
    """
    label.setText(text)
    if label.isVisible():
        label.setMinimumHeight(0)
        label.setMinimumHeight(label.heightForWidth(label.width()))


def prompt_name(
    parent: QWidget, title: str, on_submit: Callable[[str], object], text: str = ""
) -> None:
    """Ask for a name, initially `text`, and pass it to `on_submit`."""
    name_field = QLineEdit(text)
    name_field.selectAll()
    FormDialog(parent, title, {"Name": name_field}, lambda: on_submit(name_field.text())).open()


def prompt_landmarks(parent: QWidget, session: Session) -> None:
    """Ask for landmark names, one per line, and append them to the scheme."""
    names_field = QPlainTextEdit()
    names_field.setPlaceholderText("One name a line")

    def add_landmarks() -> None:
        scheme = session.scheme
        for name in filter(str.strip, names_field.toPlainText().splitlines()):
            scheme = scheme_edits.add_landmark(scheme, name)
        session.data.set_scheme(scheme, action=Action(ActionType.ADD_LANDMARKS))

    FormDialog(parent, "Add landmarks", {"Names": names_field}, add_landmarks).open()


def prompt_outline(
    parent: QWidget, on_submit: Callable[[str, int, bool], object], include_count: bool
) -> None:
    """Ask for a new outline, and call ``on_submit(name, point_count, is_closed)``.

    The point count field is shown only if `include_count` is true.
    """
    name_field, count_box, closed_box = QLineEdit(), QSpinBox(), QCheckBox("Ends where it starts")
    count_box.setRange(3, MAX_LANDMARKS)
    count_box.setValue(12)
    configure_number_boxes(count_box)
    fields = (
        {"Name": name_field}
        | ({"Points": count_box} if include_count else {})
        | {"Closed": closed_box}
    )
    FormDialog(
        parent,
        "New outline",
        fields,
        lambda: on_submit(name_field.text(), count_box.value(), closed_box.isChecked()),
    ).open()
