"""The header of the Annotate tab."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QWidget
from superqt import QElidingLabel

from napari_clm.core.landmarks import Landmarks
from napari_clm.io.images.registry import SINGLE_FRAME_SUFFIXES
from napari_clm.project.actions import Action, ActionType
from napari_clm.project.location import PROJECT_SUFFIX
from napari_clm.project.records import ImageStatus, Labels
from napari_clm.project.volume_mode import VolumeMode
from napari_clm.ui.annotate.dialogs import prompt_name
from napari_clm.ui.annotate.display_menu import add_display_actions
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.annotate.history import HistoryDialog
from napari_clm.ui.annotate.image_actions import NOTE_GLYPH, add_image_actions
from napari_clm.ui.annotate.masks import MaskControls
from napari_clm.ui.annotate.repeat_banner import IN_REPEAT
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.widgets.controls import (
    ActionButton,
    Menu,
    create_column,
    create_label,
    create_row,
    escape_tooltip,
)
from napari_clm.ui.widgets.welcome import (
    OpenProject,
    add_recent_projects,
    open_sample,
    prompt_import_model,
    prompt_open_directory,
)

PROJECT_FILE_FILTER = f"Project (*{PROJECT_SUFFIX})"
MAX_RATER_NAME_WIDTH = 110  # Screen pixels.


class Header(QWidget):
    """The project, rater and image menus, the progress count and the navigation buttons."""

    def __init__(
        self,
        editor: Editor,
        canvas: Canvas,
        dock: QWidget,
        open_project: OpenProject,
        use_as_example: Callable[[], None],
    ) -> None:
        super().__init__()
        self._editor, self._use_as_example = editor, use_as_example
        self._canvas, self._dock, self._open_project = canvas, dock, open_project
        self._session = session = editor.session
        self._messages = messages = editor.messages
        self.masks = MaskControls(editor, canvas, dock, self)
        self.project_menu = Menu(self, messages, self._populate_project_menu)
        self.recent_menu = Menu(
            self, messages, lambda menu: add_recent_projects(menu, open_project)
        )
        self.recent_menu.setTitle("Open a recent project")
        self.rater_menu = Menu(self, messages, self._populate_rater_menu)
        self.image_menu = Menu(self, messages, self._populate_image_menu)
        self.rater_button = self.rater_menu.create_button(
            "Rater", "Whose points you see and change."
        )
        self.progress_label = create_label(muted=True)
        self.progress_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.progress_label.setWordWrap(False)
        self.image = QElidingLabel()
        self.image.setTextFormat(Qt.TextFormat.PlainText)
        self.image.setElideMode(Qt.TextElideMode.ElideMiddle)
        self.note = QElidingLabel()
        self.note.setTextFormat(Qt.TextFormat.PlainText)
        self.previous_button = ActionButton(
            messages, "◀", partial(editor.step_image, -1), "Page Up"
        )
        self.next_button = ActionButton(messages, "▶", partial(editor.step_image, 1), "Page Down")
        self.image_button = self.image_menu.create_button("Image")
        project_row = create_row(
            self.project_menu.create_button("Project"), self.progress_label, self.rater_button
        )
        image_row = create_row(
            self.previous_button, self.next_button, self.image, self.image_button
        )
        project_row.setStretch(1, 1)
        image_row.setStretch(2, 1)
        self.setLayout(create_column(project_row, image_row, self.note))
        for signal in (
            session.events.image_changed,
            session.events.images_changed,
            session.events.rater_changed,
        ):
            signal.connect(self._update_labels)
        self._update_labels()

    def _update_labels(self) -> None:
        session = self._session
        statuses = list(session.navigator.statuses.values())
        included_count = len(statuses) - statuses.count(ImageStatus.EXCLUDED)
        self.progress_label.setText(
            f"{statuses.count(ImageStatus.ACCEPTED)} of {included_count} done"
        )
        self.progress_label.setToolTip(
            escape_tooltip(f"Every change is saved at once in {session.data.path}")
        )
        repeat = session.repeats.current
        self.rater_button.set_disabled_reason(IN_REPEAT if repeat else None)
        name = self.fontMetrics().elidedText(
            repeat.rater if repeat else session.rater,
            Qt.TextElideMode.ElideRight,
            MAX_RATER_NAME_WIDTH,
        )
        self.rater_button.setText(f"Rater: {name.replace('&', '&&')} ▾")
        current = session.navigator.current
        title = current.title + ("  (mirrored)" if current.mirrored else "") if current else ""
        self.image.setText(title)
        self.image.setToolTip(escape_tooltip(title))
        note = current.note if current else ""
        self.note.setText(f"{NOTE_GLYPH} {' '.join(note.split())}")
        self.note.setToolTip(escape_tooltip(note))
        self.note.setVisible(bool(note))

    def _populate_project_menu(self, menu: Menu) -> None:
        open_project, session = self._open_project, self._session
        menu.add_item("Open a folder…", partial(prompt_open_directory, self, open_project))
        menu.add_item(
            "Open a project file…", lambda: self._prompt_project_path("Open", open_project)
        )
        menu.addMenu(self.recent_menu)
        menu.add_item("Open the sample", partial(open_sample, open_project))
        menu.add_item("Open the 3-D sample", partial(open_sample, open_project, volumes=True))
        menu.add_item("Look for new images", partial(open_project, session.data.path))
        if session.repeats.current:
            return
        self._add_slice_mode_item(menu)
        menu.addSeparator()
        menu.add_item("Import landmarks…", self._import_landmarks)
        if session.scheme.ndim == 2:
            menu.add_item("Import masks…", self._import_masks)
        menu.add_item("Import a model…", partial(prompt_import_model, self, open_project))
        menu.add_item("Export landmarks…", self._export_landmarks)

    def _add_slice_mode_item(self, menu: Menu) -> None:
        """Offer to hide or list unpicked slices, if the project may have any."""
        navigator, data = self._session.navigator, self._session.data
        may_have_slices = data.volume_mode is VolumeMode.FRAMES and any(
            not image.name.lower().endswith(SINGLE_FRAME_SUFFIXES) for image in navigator.images
        )
        if navigator.has_slices or may_have_slices:
            other_mode = VolumeMode.FRAMES if navigator.has_slices else VolumeMode.SLICES
            menu.add_item(
                "List one slice of each volume",
                partial(self._open_project, data.path, other_mode),
                checked=navigator.has_slices,
                enabled=data.write_error is None,
            )

    def _populate_rater_menu(self, menu: Menu) -> None:
        session = self._session
        for name in sorted({*session.raters.list_names(), session.rater}):
            menu.add_item(
                name, partial(session.raters.select_rater, name), checked=name == session.rater
            )
        menu.addSeparator()
        menu.add_item(
            "New rater…", partial(prompt_name, self, "New rater", session.raters.select_rater)
        )
        menu.add_item(
            "Rename this rater…",
            partial(
                prompt_name, self, "Rename this rater", session.raters.rename_rater, session.rater
            ),
        )
        menu.add_item(
            "Add the raters of another project…",
            partial(self._prompt_project_path, "Add the raters of", self._import_raters),
        )
        menu.addSeparator()
        is_blind = session.raters.is_blind
        menu.add_item(
            "Work without the model's points",
            partial(session.raters.set_blind, not is_blind),
            checked=is_blind,
        )

    def _populate_image_menu(self, menu: Menu) -> None:
        session = self._session
        if (image := session.navigator.current) is None:
            return
        is_accepted = session.editor.labels.accepted
        empty_labels = Labels(Landmarks.create_empty(len(session.scheme), session.scheme.ndim))
        menu.add_item("History…", lambda: HistoryDialog(self._dock, self._editor).open())
        menu.add_item(
            "Propose again",
            session.proposals.discard_proposal,
            enabled=session.models.current is not None
            and not is_accepted
            and not session.raters.is_blind,
        )
        menu.add_item(
            "Take back the acceptance",
            partial(
                session.editor.set_labels,
                Labels(session.editor.labels.landmarks),
                Action(ActionType.REVOKE_ACCEPTANCE),
            ),
            enabled=is_accepted,
        )
        menu.add_item(
            "Clear my points",
            partial(self._clear_labels, empty_labels),
            enabled=session.editor.labels != empty_labels,
        )
        menu.addSeparator()
        menu.add_item(
            "Use as the example",
            self._use_as_example,
            enabled=is_accepted and not session.repeats.current,
        )
        add_image_actions(menu, self, self._editor, [image])
        if self._canvas.volume_layer is None:  # A volume has these in its Window menu.
            menu.addSeparator()
            add_display_actions(menu, self._canvas.image_layer)
        self.masks.add_menu_items(menu)

    def _clear_labels(self, empty_labels: Labels) -> None:
        session = self._session
        session.editor.set_labels(empty_labels, Action(ActionType.CLEAR_ALL_POINTS))
        session.editor.select_landmark(session.editor.get_next_unplaced_index())

    def _prompt_project_path(self, verb: str, on_selected: Callable[[Path], None]) -> None:
        if file_name := QFileDialog.getOpenFileName(
            self, f"{verb} a project", "", PROJECT_FILE_FILTER
        )[0]:
            on_selected(Path(file_name))

    def _import_raters(self, path: Path) -> None:
        self._messages.show_message(f"Added {', '.join(self._session.data.import_raters(path))}.")

    def _import_landmarks(self) -> None:
        from napari_clm.ui.import_export import open_import_dialog

        open_import_dialog(self._dock, self._session, self._canvas, self._messages)

    def _import_masks(self) -> None:
        from napari_clm.ui.import_export import open_mask_import_dialog

        open_mask_import_dialog(self._dock, self._session, self._canvas, self._messages)

    def _export_landmarks(self) -> None:
        from napari_clm.ui.import_export import open_export_dialog

        open_export_dialog(self, self._session, self._messages)
