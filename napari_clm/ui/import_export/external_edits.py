"""Ask what to do with a landmark file that was edited after the project imported it."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QMessageBox, QWidget

from napari_clm.api.external_edits import ExternalEdits
from napari_clm.api.opening import resolve_external_edits
from napari_clm.core.formatting import format_count, format_name_list
from napari_clm.project.actions import Action, ActionType
from napari_clm.project.session import Session
from napari_clm.ui.messages import Messages


def prompt_external_edits(
    parent: QWidget, session: Session, messages: Messages, edits: list[ExternalEdits]
) -> None:
    """Open one question about all `edits`. Closing it postpones them to the next opening."""
    files = format_name_list([edit.path.name for edit in edits])
    images = [name for edit in edits for name in edit.image_names]
    image_count_text = format_count(len(images), "image")
    box = QMessageBox(QMessageBox.Icon.Question, "napari-clm", "", parent=parent)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText(
        f"Points in {files} were changed outside this project, on {image_count_text}: "
        f"{format_name_list(images)}.\n\n"
        f"Importing stores only those points, for the rater “{session.rater}”. You can undo it."
    )
    roles = QMessageBox.ButtonRole
    import_button = box.addButton("Import the changes", roles.AcceptRole)
    keep_button = box.addButton("Ignore the changes", roles.DestructiveRole)
    later_button = box.addButton("Ask me later", roles.RejectRole)
    box.setEscapeButton(later_button)
    box.setDefaultButton(later_button)  # Enter, pressed to accept an image, must change nothing.

    def on_clicked(button: object) -> None:
        if button in (import_button, keep_button):
            with (
                messages.catch_errors(),
                session.editor.group_edits(Action(ActionType.IMPORT_LABELS)),
            ):
                for edit in edits:
                    resolve_external_edits(session, edit, should_import=button is import_button)
                if button is import_button:
                    messages.show_message(f"Imported the changed points on {image_count_text}.")

    box.buttonClicked.connect(on_clicked)
    box.open()
