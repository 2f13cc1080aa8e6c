"""The Scheme page."""

from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import (
    QCheckBox,
    QFileDialog,
    QLineEdit,
    QWidget,
)

from napari_clm.core import scheme_edits as edits
from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_count
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.scheme import Outline, Scheme
from napari_clm.io.scheme_file import SCHEME_FILE, list_builtin_schemes, read_scheme, write_scheme
from napari_clm.project import landmark_operations
from napari_clm.project.actions import Action, ActionType
from napari_clm.project.tracing.tracer import OutlineTracer, TracedOutline
from napari_clm.project.volume_mode import require_same_ndim
from napari_clm.ui.annotate import dialogs, outlines
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.annotate.geometry_dialogs import ConstructionDialog, MeasurementDialog
from napari_clm.ui.annotate.measurement_overlay import MeasurementOverlay
from napari_clm.ui.annotate.scheme_tree import (
    CONSTRUCTION,
    LANDMARK,
    MEASUREMENT,
    OUTLINE,
    PAIR,
    SchemeItem,
    SchemeTree,
)
from napari_clm.ui.widgets.controls import (
    ActionButton,
    Menu,
    confirm_action,
    create_column,
    create_row,
    escape_tooltip,
)
from napari_clm.ui.widgets.file_dialogs import prompt_save_path

SCHEME_FILE_FILTER = "Scheme (*.toml)"
SHORT_LABEL_WIDTH = 52  # Screen pixels.
ANCHOR_HELP = (
    "For landmarks on an outline. Tracing asks for each anatomical point by name, and spaces "
    "only the points between them."
)
RENAME_BY_KIND = {
    LANDMARK: edits.rename_landmark,
    OUTLINE: edits.rename_outline,
    CONSTRUCTION: edits.rename_construction,
    MEASUREMENT: edits.rename_measurement,
}
REMOVE_BY_KIND = {
    OUTLINE: edits.remove_outline,
    PAIR: edits.remove_pair,
    CONSTRUCTION: edits.remove_construction,
    MEASUREMENT: edits.remove_measurement,
}


class SchemePage(QWidget):
    """Edits the scheme's landmarks, outlines, symmetric pairs, constructions and measurements."""

    title = "Scheme"

    def __init__(
        self, editor: Editor, overlay: MeasurementOverlay, on_scheme_loaded: Callable[[], None]
    ) -> None:
        """`on_scheme_loaded` is called after a complete scheme has been loaded or imported."""
        super().__init__()
        self._editor, self._on_scheme_loaded = editor, on_scheme_loaded
        self._overlay = overlay
        self._messages = messages = editor.messages
        self._selected_item: SchemeItem | None = None
        self._is_awaiting_scheme = self._is_entry_finished = False
        self.tree = SchemeTree()
        self.tree.itemSelectionChanged.connect(self._on_selection_changed)
        self.tree.itemDoubleClicked.connect(messages.wrap_slot(self._edit_selected_item))
        self.name, self.short_label, self.description = QLineEdit(), QLineEdit(), QLineEdit()
        self.short_label.setFixedWidth(SHORT_LABEL_WIDTH)
        self.short_label.setToolTip("A short label for the image and for tracings, such as S or N.")
        for field, placeholder, slot in (
            (self.name, "Name", self._rename_selected_item),
            (self.short_label, "Label", self._store_short_label),
            (self.description, "Description: how to find it", self._store_description),
        ):
            field.setPlaceholderText(placeholder)
            field.editingFinished.connect(messages.wrap_slot(slot))
            field.returnPressed.connect(partial(self._finish_entry, field))
        self.up_button = ActionButton(
            messages, "↑", partial(self._move_landmark, -1), "Place it earlier."
        )
        self.down_button = ActionButton(
            messages, "↓", partial(self._move_landmark, 1), "Place it later."
        )
        self.remove_button = ActionButton(messages, "Remove", self._remove_selected_items)
        self.anchor_checkbox = QCheckBox("Anatomical point")
        self.anchor_checkbox.setToolTip(escape_tooltip(ANCHOR_HELP))
        if editor.session.scheme.ndim == 3:  # Anchors matter only for tracing.
            self.anchor_checkbox.hide()
        self.anchor_checkbox.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.anchor_checkbox.clicked.connect(messages.wrap_slot(self._set_anchors))
        self.schemes_menu = Menu(self, messages, self._populate_schemes_menu)
        self.add_menu = Menu(self, messages, self._populate_add_menu)
        menu_row = create_row(
            self.schemes_menu.create_button("Ready schemes"),
            self.add_menu.create_button("Add"),
            None,
        )
        edit_row = create_row(
            self.name, self.short_label, self.up_button, self.down_button, self.remove_button
        )
        self.setLayout(
            create_column(
                menu_row, self.tree, edit_row, create_row(self.description, self.anchor_checkbox)
            )
        )
        editor.session.events.scheme_changed.connect(self._update_widgets)
        self._update_widgets()

    def add_landmark_at(self, point: FloatArray) -> None:
        """Add a landmark to the scheme, place it at `point` in pixels, and ask for its name."""
        self._rename_selected_item()
        self._is_awaiting_scheme = False
        session = self._editor.session
        names = (f"point_{number}" for number in count(len(session.scheme) + 1))
        name = next(name for name in names if name not in session.scheme.index_by_name)
        with session.editor.group_edits(Action(ActionType.ADD_TO_SCHEME, name)):
            session.data.set_scheme(edits.add_landmark(session.scheme, name))
            landmarks = landmark_operations.place_landmarks(
                session.editor.labels.landmarks, len(session.scheme) - 1, point
            )
            session.editor.set_landmarks(landmarks, Action(ActionType.PLACE_LANDMARK, name))
        with self._editor.landmark_focused.blocked():  # The view stays under the pointer.
            self.tree.select_item(SchemeItem(LANDMARK, name))
        self.prompt_name()

    def prompt_name(self) -> None:
        """Focus the name field and select its text."""
        self._is_entry_finished = False
        self.name.setFocus()
        self.name.selectAll()

    def load_scheme(self, source: Path | str) -> None:
        """Load a built-in scheme or a scheme file. Points are matched to it by landmark name."""
        scheme = read_scheme(source, self._scheme.ndim)
        require_same_ndim(scheme, self._scheme)
        if self._confirm_removal(scheme):
            self._editor.session.data.set_scheme(scheme, action=Action(ActionType.REPLACE_SCHEME))
            self._on_scheme_loaded()

    @property
    def _scheme(self) -> Scheme:
        return self._editor.session.scheme

    def _finish_entry(self, field: QLineEdit) -> None:
        """Clear the focus after this key event, unless a queued click has prompted for a name."""
        self._is_entry_finished = True
        QTimer.singleShot(0, lambda: field.clearFocus() if self._is_entry_finished else None)

    def _list_selected_landmarks(self) -> list[str]:
        return [item.name for item in self.tree.selected_items if item.kind == LANDMARK]

    def _set_scheme(
        self, scheme: Scheme, action: Action, renamed: dict[str, str] | None = None
    ) -> None:
        self._editor.session.data.set_scheme(scheme, renamed, action)

    def _populate_schemes_menu(self, menu: Menu) -> None:
        for name in list_builtin_schemes():
            scheme = read_scheme(name)
            if scheme.ndim == self._scheme.ndim:
                text = f"{scheme.name or name} ({len(scheme)} points)"
                menu.add_item(text, partial(self.load_scheme, name))
        menu.addSeparator()
        menu.add_item("Load from a file…", self._prompt_load_scheme)
        menu.add_item("Save to a file…", self._prompt_save_scheme, enabled=len(self._scheme) > 0)

    def _populate_add_menu(self, menu: Menu) -> None:
        session, selected_names = self._editor.session, self._list_selected_landmarks()
        menu.add_item("Landmarks, by name…", partial(dialogs.prompt_landmarks, self, session))
        if self._scheme.ndim == 2:
            menu.add_item(
                "An outline, by tracing…",
                partial(dialogs.prompt_outline, self, self._trace_new_outline, True),
            )
        operands = [
            item.name for item in self.tree.selected_items if item.kind in (LANDMARK, CONSTRUCTION)
        ]
        for text, dialog_type in (
            ("A line or constructed point…", ConstructionDialog),
            ("A measurement…", MeasurementDialog),
        ):
            menu.add_item(text, partial(self._add_geometry, dialog_type, operands))
        menu.addSeparator()
        menu.add_item("With the selected landmarks (Ctrl+click):", lambda: None, enabled=False)
        prompt_outline = partial(
            dialogs.prompt_outline, self, self._create_outline_from_selection, False
        )
        menu.add_item("An outline through them…", prompt_outline, enabled=len(selected_names) > 1)
        menu.add_item(
            "A left and right pair",
            lambda: self._set_scheme(
                edits.set_pair(self._scheme, *selected_names), Action(ActionType.SET_SYMMETRIC_PAIR)
            ),
            enabled=len(selected_names) == 2,
        )
        menu.add_item(
            "Their distance as the scale for errors",
            lambda: self._set_scheme(
                edits.set_reference(self._scheme, (selected_names[0], selected_names[1])),
                Action(ActionType.SET_NORMALIZATION_PAIR),
            ),
            enabled=len(selected_names) == 2,
        )

    def _add_geometry(
        self, dialog_type: type[ConstructionDialog | MeasurementDialog], operands: list[str]
    ) -> None:
        dialog = dialog_type(self, self._editor, None, operands)
        kind = CONSTRUCTION if dialog_type is ConstructionDialog else MEASUREMENT
        dialog.accepted.connect(
            lambda: self.tree.select_item(SchemeItem(kind, dialog.name.text().strip()))
        )

    def _prompt_load_scheme(self) -> None:
        directory = str(self._editor.session.data.image_directory)
        if name := QFileDialog.getOpenFileName(
            self, "Load a scheme", directory, SCHEME_FILE_FILTER
        )[0]:
            self.load_scheme(Path(name))

    def _prompt_save_scheme(self) -> None:
        data = self._editor.session.data
        title, file_types = "Save the scheme", {"Scheme": ".toml"}
        if path := prompt_save_path(self, data.image_directory, title, SCHEME_FILE, file_types):
            write_scheme(self._scheme, path, data.list_input_paths())
            self._messages.show_message(f"Saved {path}")

    def _trace_new_outline(self, name: str, point_count: int, closed: bool) -> None:
        scheme = edits.add_outline(self._scheme, name, point_count, closed)
        outline = scheme.outlines[-1]

        def on_traced(traced_outline: TracedOutline) -> None:
            self._is_awaiting_scheme = False
            with self._editor.session.editor.group_edits(
                Action(ActionType.ADD_TO_SCHEME, outline.name)
            ):
                self._set_scheme(scheme, Action(ActionType.EDIT_SCHEME))
                outlines.place_outline(self._editor, outline, traced_outline)

        tracer = OutlineTracer.from_session(self._editor.session, outline, scheme)
        outlines.begin_tracing(self._editor, tracer, on_traced)

    def _create_outline_from_selection(self, name: str, _: int, closed: bool) -> None:
        name = name.strip()
        if not name or name in [existing.name for existing in self._scheme.outlines]:
            raise ClmError("Give the outline a name of its own.")
        outline = Outline(
            name=name, landmarks=tuple(self._list_selected_landmarks()), closed=closed
        )
        self._set_scheme(
            edits.set_outline(self._scheme, outline), Action(ActionType.ADD_TO_SCHEME, name)
        )

    def _edit_selected_item(self) -> None:
        item, scheme = self._selected_item, self._scheme
        if item and item.kind == MEASUREMENT:
            MeasurementDialog(self, self._editor, scheme.measurement_by_name[item.name])
        elif item and item.kind == CONSTRUCTION:
            construction = next(c for c in scheme.constructions if c.name == item.name)
            ConstructionDialog(self, self._editor, construction)
        else:
            self.prompt_name()

    def _rename_selected_item(self) -> None:
        item, new_name = self._selected_item, self.name.text().strip()
        if item is None or item.kind not in RENAME_BY_KIND or new_name == item.name:
            return
        self.name.setText(item.name)  # Remains if the new name is rejected.
        scheme = RENAME_BY_KIND[item.kind](self._scheme, item.name, new_name)
        self._set_scheme(
            scheme,
            Action(ActionType.RENAME_SCHEME_ITEM, item.name),
            {item.name: new_name} if item.kind == LANDMARK else None,
        )
        with self._editor.landmark_focused.blocked():
            self.tree.select_item(SchemeItem(item.kind, new_name))

    def _store_description(self) -> None:
        if self._selected_item and self._selected_item.kind == LANDMARK:
            scheme = edits.set_landmark_description(
                self._scheme, self._selected_item.name, self.description.text()
            )
            self._set_scheme(scheme, Action(ActionType.DESCRIBE_LANDMARK, self._selected_item.name))

    def _store_short_label(self) -> None:
        if self._selected_item and not self.short_label.isReadOnly():
            name = self._selected_item.name
            scheme = edits.set_short_label(self._scheme, name, self.short_label.text())
            self._set_scheme(scheme, Action(ActionType.EDIT_SCHEME))

    def _set_anchors(self) -> None:
        scheme = edits.set_anchors(
            self._scheme, self._list_selected_landmarks(), self.anchor_checkbox.isChecked()
        )
        self._set_scheme(scheme, Action(ActionType.EDIT_SCHEME))

    def _update_anchor_checkbox(self) -> None:
        names = set(self._list_selected_landmarks())
        anchor_flags = [
            name in self._scheme.list_anchors(outline)
            for outline in (self._scheme.outlines if names else ())
            for name in names.intersection(outline.landmarks)
        ]
        self.anchor_checkbox.setEnabled(bool(anchor_flags))
        self.anchor_checkbox.setChecked(bool(anchor_flags) and all(anchor_flags))

    def _move_landmark(self, offset: int) -> None:
        assert self._selected_item is not None
        name = self._selected_item.name
        new_index = min(max(self._scheme.index_by_name[name] + offset, 0), len(self._scheme) - 1)
        self._set_scheme(
            edits.move_landmark(self._scheme, name, new_index),
            Action(ActionType.REORDER_LANDMARK, name),
        )

    def _remove_selected_items(self) -> None:
        scheme = self._scheme
        for item in self.tree.selected_items:
            if item.kind in REMOVE_BY_KIND:
                scheme = REMOVE_BY_KIND[item.kind](scheme, item.name)
        scheme = edits.remove_landmarks(scheme, self._list_selected_landmarks())
        if self._confirm_removal(
            scheme, len(self.tree.selected_items) - len(self._list_selected_landmarks())
        ):
            self._set_scheme(scheme, Action(ActionType.REMOVE_FROM_SCHEME))

    def _confirm_removal(self, scheme: Scheme, expected_item_count: int = 0) -> bool:
        """Return whether to apply `scheme`, asking first if it removes labelled landmarks.

        Also ask if it removes more outlines and measurements than `expected_item_count`.
        """
        removed_landmark_count = len(set(self._scheme.landmarks) - set(scheme.landmarks))
        removed_items = edits.list_removed_items(self._scheme, scheme)
        lines = []
        if removed_landmark_count and self._editor.session.raters.list_names():
            lines.append(
                f"{format_count(removed_landmark_count, 'landmark')} will be taken off every "
                "image. The points are kept, and come back with a landmark of the same name."
            )
        if len(removed_items) > expected_item_count:
            lines.append(f"This also removes {', '.join(removed_items)}.")
        return not lines or confirm_action(self, "\n\n".join([*lines, "Go on?"]))

    def _update_widgets(self) -> None:
        self.tree.set_scheme(self._scheme)
        self._update_item_fields()
        was_awaiting = self._is_awaiting_scheme
        self._is_awaiting_scheme = not self._scheme.landmarks
        if was_awaiting and not self._is_awaiting_scheme:
            # A complete scheme was loaded, so the next click must not add a landmark.
            self._on_scheme_loaded()

    def _on_selection_changed(self) -> None:
        self._update_item_fields()
        if self._selected_item and self._selected_item.kind == LANDMARK:
            self._editor.focus_landmark(self._scheme.index_by_name[self._selected_item.name])

    def _update_item_fields(self) -> None:
        selected_items = self.tree.selected_items
        item = self._selected_item = selected_items[0] if len(selected_items) == 1 else None
        landmark = item.name if item and item.kind == LANDMARK else None
        self.name.setText(item.name if item and item.kind in RENAME_BY_KIND else "")
        self.name.setReadOnly(item is None or item.kind not in RENAME_BY_KIND)
        geometry_name = item.name if item and item.kind in (LANDMARK, CONSTRUCTION) else ""
        self.short_label.setText(self._scheme.short_labels.get(geometry_name, ""))
        self.short_label.setReadOnly(not geometry_name)
        self.description.setText(self._scheme.descriptions.get(landmark, "") if landmark else "")
        self.description.setCursorPosition(0)
        self.description.setReadOnly(landmark is None)
        self._update_anchor_checkbox()
        self._overlay.request_drawing(
            self,
            [selected.name for selected in selected_items if selected.kind == MEASUREMENT],
            [selected.name for selected in selected_items if selected.kind == CONSTRUCTION],
        )
        for button in (self.up_button, self.down_button):
            button.set_disabled_reason(None if landmark else "Select one landmark in the list.")
        self.remove_button.set_disabled_reason(
            None if selected_items else "Select something in the list."
        )
