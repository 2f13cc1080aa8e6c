"""The revision history of the current image."""

from qtpy.QtWidgets import QDialog, QListWidget, QWidget

from napari_clm.project.actions import Action, ActionType
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.widgets.controls import ActionButton, create_column, create_label, create_row


class HistoryDialog(QDialog):
    """Lists the rater's revisions, newest first, and previews or restores the selected one."""

    def __init__(self, dock: QWidget, editor: Editor) -> None:
        super().__init__(dock)
        self._editor = editor
        session = editor.session
        assert session.navigator.current is not None
        self._revisions = session.editor.list_revisions()[::-1]
        self.setWindowTitle(f"History of {session.navigator.current.title}")
        self.revision_list = QListWidget()
        self.revision_list.addItems(
            [
                f"{revision.time.astimezone():%Y-%m-%d %H:%M:%S}   {revision.action.label}"
                for revision in self._revisions
            ]
        )
        self.revision_list.currentRowChanged.connect(self._preview_revision)
        self.restore_button = ActionButton(
            editor.messages, "Go back to this", self._restore_revision
        )
        self.restore_button.set_disabled_reason("Select a line first.")
        close_button = ActionButton(editor.messages, "Close", self.reject)
        hint = create_label("Click a line to see the points as they were after it.", muted=True)
        layout = create_column(
            hint, self.revision_list, create_row(None, self.restore_button, close_button)
        )
        layout.setContentsMargins(12, 12, 12, 12)
        self.setLayout(layout)
        self.resize(380, 360)
        self.finished.connect(self._on_finished)
        # Over the dock, so that the image stays in view.
        self.move(dock.mapToGlobal(dock.rect().center()) - self.rect().center())

    def _preview_revision(self, index: int) -> None:
        self._editor.preview_landmarks(self._revisions[index].labels.landmarks)
        self.restore_button.set_disabled_reason(None)

    def _restore_revision(self) -> None:
        revision = self._revisions[self.revision_list.currentRow()]
        timestamp = f"{revision.time.astimezone():%Y-%m-%d %H:%M:%S}"
        self.accept()
        self._editor.session.editor.set_labels(
            revision.labels, Action(ActionType.RESTORE_REVISION, timestamp)
        )

    def _on_finished(self) -> None:
        self._editor.sync_with_session()
        self.deleteLater()
