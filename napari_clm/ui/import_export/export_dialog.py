"""The dialog that exports accepted landmarks, and lists what the selected format cannot store."""

from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QDialog, QFileDialog, QFormLayout, QWidget

from napari_clm.api.exporting import export_landmarks, read_accepted_records
from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_count
from napari_clm.core.regions import group_outlines
from napari_clm.io.formats.options import ORIGIN
from napari_clm.io.formats.registry import Format
from napari_clm.io.formats.writing import (
    WRITABLE_FORMATS,
    list_unsupported_features,
    list_writable_formats,
)
from napari_clm.io.masks.writing import MASK_FORMAT
from napari_clm.project.session import Session
from napari_clm.ui.import_export.options_form import FormatOptionsForm
from napari_clm.ui.messages import Messages
from napari_clm.ui.widgets.controls import ActionButton, create_column, create_label, create_row
from napari_clm.ui.widgets.file_dialogs import prompt_save_path

DIALOG_SIZE = (400, 280)
MARGIN = 10
MASK_TEXT = (
    "Each is a label image of the closed outlines, with 0 as background. It carries no points, and "
    "does not record which outlines a model proposed. No existing file is replaced."
)


def open_export_dialog(parent: QWidget, session: Session, messages: Messages) -> ExportDialog:
    """Open a modal export dialog. Raise `ClmError` if no image is accepted."""
    if not session.data.get_dataset().examples:
        raise ClmError("There is nothing to export yet: accept an image first.")
    dialog = ExportDialog(parent, session, messages)
    dialog.open()
    return dialog


class ExportDialog(QDialog):
    """Selects the format, its options and the rater, and exports the accepted landmarks."""

    def __init__(self, parent: QWidget, session: Session, messages: Messages) -> None:
        super().__init__(parent)
        self.setWindowTitle("Export landmarks")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._session, self._messages = session, messages
        self.format, self.rater, self.options_form = QComboBox(), QComboBox(), FormatOptionsForm()
        self.format.setMaxVisibleItems(len(WRITABLE_FORMATS) + 1)
        mask_formats = [MASK_FORMAT] if group_outlines(session.scheme) else []
        for format in (*list_writable_formats(session.project.scheme.ndim), *mask_formats):
            self.format.addItem(f"{format.title} ({format.suffixes[0]})", format.name)
        self.rater.addItem("The mean of all raters", None)
        for rater in (raters := session.raters.list_names()):
            self.rater.addItem(rater, rater)
        self.summary = create_label()
        self.export_button = ActionButton(
            messages, "Export…", self._prompt_export_path, primary=True
        )
        self.export_button.setDefault(True)
        form = QFormLayout()
        form.addRow("Format", self.format)
        form.addRow("Whose", self.rater)
        form.setRowVisible(self.rater, len(raters) > 1)
        buttons = create_row(
            None, ActionButton(messages, "Cancel", self.reject), self.export_button
        )
        layout = create_column(form, self.options_form, self.summary, None, buttons)
        layout.setContentsMargins(*[MARGIN] * 4)
        self.setLayout(layout)
        self.resize(*DIALOG_SIZE)
        self.format.currentIndexChanged.connect(self._on_format_changed)
        self.rater.currentIndexChanged.connect(self._on_rater_changed)
        self.options_form.changed.connect(self._refresh_view)
        self._on_rater_changed()

    @property
    def _format(self) -> Format:
        return WRITABLE_FORMATS.get(self.format.currentData(), MASK_FORMAT)

    def _on_rater_changed(self) -> None:
        self._annotations = read_accepted_records(self._session, self.rater.currentData())
        self._refresh_view()

    def _on_format_changed(self) -> None:
        self.options_form.clear_options()
        self.options_form.add_options(ORIGIN if "origin" in self._format.coordinate_options else {})
        self._refresh_view()

    def _refresh_view(self) -> None:
        image_count = len(self._annotations.records)
        if image_count == 0:
            self.summary.setText("This rater has accepted no image.")
            self.export_button.set_disabled_reason(self.summary.text())
            return
        destination_text = (
            "a folder, with a file for each image" if self._format.per_image else "one file"
        )
        self.summary.setText(
            f"The landmarks of {format_count(image_count, 'accepted image')} go into "
            f"{destination_text}.\n\n{self._describe_support()}"
        )
        has_unset_option = any(
            box.currentData() is None for box in self.options_form.boxes.values()
        )
        self.export_button.set_disabled_reason(
            "Make the choice above." if has_unset_option else None
        )

    def _describe_support(self) -> str:
        if self._format is MASK_FORMAT:
            return MASK_TEXT
        if features := list_unsupported_features(self._annotations, self._format):
            return "This format cannot carry:" + "".join(f"\n • {feature}" for feature in features)
        return "This format carries them in full."

    def _prompt_export_path(self) -> None:
        directory, format = self._session.data.image_directory, self._format
        if format.per_image:
            name = QFileDialog.getExistingDirectory(
                self, "Export into which folder?", str(directory)
            )
            output_path = Path(name) if name else None
        else:
            suffix = format.suffixes[0]
            name, file_types = f"{directory.name}-landmarks{suffix}", {format.title: suffix}
            output_path = prompt_save_path(
                self, self._session.data.output_directory, "Export landmarks", name, file_types
            )
        if output_path:
            self.export_to(output_path)

    def export_to(self, output_path: Path) -> None:
        """Start exporting to the file or directory `output_path`, and close the dialog."""
        session, messages, annotations = self._session, self._messages, self._annotations
        image_directory = session.data.image_directory.resolve()
        if self._format.is_dataset and output_path.resolve().is_relative_to(image_directory):
            raise ClmError(
                f"{self._format.title} has copies of the images, which would join this study; "
                f"choose a folder outside {image_directory.name}."
            )
        options = self.options_form.options.replace(format=self._format.name)
        message = f"Exported {format_count(len(annotations.records), 'image')} to {output_path}."
        session.jobs.submit(
            f"Exporting to {output_path.name}",
            lambda _: export_landmarks(session, annotations, output_path, options),
            lambda _: messages.show_message(message),
        )
        self.accept()
