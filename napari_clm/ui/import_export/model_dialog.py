"""Import a model file, asking how its landmarks match the project's if their names differ."""

from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtWidgets import QDialog, QDialogButtonBox, QWidget

from napari_clm.api.model_import import import_model, needs_mapping
from napari_clm.core.errors import ClmError
from napari_clm.io.formats import Annotations
from napari_clm.project.session import Session
from napari_clm.ui.import_export.mapping import MappingTable
from napari_clm.ui.messages import Messages
from napari_clm.ui.widgets.controls import WARNING_STYLE, create_column, create_label

if TYPE_CHECKING:
    from napari_clm.methods.model import Model


def open_model_import(
    parent: QWidget, session: Session, messages: Messages, model: Model, path: Path
) -> None:
    """Import `model`, which was read from `path`, at once or after a `ModelMappingDialog`."""
    if needs_mapping(model, session.scheme):
        ModelMappingDialog(parent, session, messages, model, path.stem).open()
    else:
        messages.show_message(import_model(session, model, path.stem))


class ModelMappingDialog(QDialog):
    """Matches each landmark of a model to one of the project."""

    def __init__(
        self, parent: QWidget, session: Session, messages: Messages, model: Model, name: str
    ) -> None:
        super().__init__(parent)
        self._session, self._messages, self._model, self._name = session, messages, model, name
        self.setWindowTitle("Import a model")
        self.mapping = MappingTable()
        self.mapping.setHorizontalHeaderLabels(["In the model", "In this project"])
        self.mapping.set_annotations(Annotations(model.scheme, ()), session.scheme)
        self.error = create_label()
        self.error.setStyleSheet(WARNING_STYLE)
        self.error.hide()
        standard_buttons = QDialogButtonBox.StandardButton
        button_box = QDialogButtonBox(standard_buttons.Ok | standard_buttons.Cancel)
        button_box.accepted.connect(self.accept)
        button_box.rejected.connect(self.reject)
        introduction = create_label(
            f"“{name}” has landmarks that this project does not name. Say which each one is."
        )
        layout = create_column(introduction, self.mapping, self.error, button_box)
        layout.setContentsMargins(12, 12, 12, 12)
        self.setLayout(layout)
        self.resize(460, 480)
        self.finished.connect(self.deleteLater)

    def accept(self) -> None:
        try:
            summary = import_model(self._session, self._model, self._name, self.mapping.names)
        except ClmError as error:
            self.error.setText(str(error))
            self.error.show()
        else:
            self._messages.show_message(summary)
            super().accept()
