"""The Landmarks page."""

from functools import partial

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget

from napari_clm.core.landmarks import LandmarkState
from napari_clm.core.scheme import Outline
from napari_clm.ui.annotate import outlines
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.annotate.landmark_groups import LandmarkGroups
from napari_clm.ui.annotate.magnifier import ExampleMagnifier, PointerMagnifier
from napari_clm.ui.annotate.markers import PROPOSED, get_marker_styles
from napari_clm.ui.annotate.outline_style import get_outline_colors
from napari_clm.ui.annotate.review_text import FLAGGED_GLYPH
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.widgets.controls import (
    ActionButton,
    Menu,
    create_column,
    create_label,
    create_row,
    escape_tooltip,
    set_line_count,
)
from napari_clm.ui.widgets.table import TableRow, TextTable

DESCRIPTION_LINES = 3  # Fixed, so that the magnifiers below do not move.
LEGEND = (
    "Orange points are the model's: a larger ring or bar means more doubt. Blue ones are yours."
)


class LandmarkListPage(QWidget):
    """Lists the landmarks and their states, below the selected one's description and magnifiers."""

    title = "Landmarks"

    def __init__(self, editor: Editor, canvas: Canvas) -> None:
        super().__init__()
        self._editor = editor
        messages = editor.messages
        self.description = create_label()
        self.description.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.magnifier: PointerMagnifier | None = None
        if canvas.volume_layer is None:
            self.magnifier = PointerMagnifier(editor, canvas)
            self.example = ExampleMagnifier(editor.session, canvas.image_layer)
        else:
            from napari_clm.ui.annotate.volume_example import VolumeExample

            self.example = VolumeExample(editor.session, canvas.volume_layer)
        self.skip_button = ActionButton(messages, "Skip", self._skip_landmark)
        self.estimated_button = ActionButton(
            messages,
            "Estimated",
            editor.toggle_estimated,
            "It is hidden, and you judge where it is (E).",
        )
        self.absent_button = ActionButton(
            messages, "Absent", editor.toggle_absent, "It is not on this image (X)."
        )
        self.outline_button = Menu(self, messages, self._populate_outline_menu).create_button(
            "Outline", "Place a whole outline with a few clicks."
        )
        self.table = TextTable.create_status_list(note_width=110)
        self._groups = LandmarkGroups()
        self._rows: list[int | Outline] = []
        self.table.row_clicked.connect(self._on_row_clicked)
        buttons = create_row(
            self.skip_button, self.estimated_button, self.absent_button, self.outline_button
        )
        magnifiers = create_row(*filter(None, [self.magnifier, self.example]))
        self.setLayout(create_column(self.description, magnifiers, buttons, self.table))
        editor.changed.connect(self._update_widgets)

    def _on_row_clicked(self, row_index: int) -> None:
        if isinstance(row := self._rows[row_index], Outline):
            self._groups.toggle_group(row)
            self._update_widgets()
        else:
            self._editor.focus_landmark(row)

    def _skip_landmark(self) -> None:
        if self._editor.proposed_mask.any() or self._editor.get_flagged_indices():
            self._editor.focus_next_uncertain()
        else:
            self._editor.step_landmark(1)

    def _populate_outline_menu(self, menu: Menu) -> None:
        menu.add_item(
            "Trace it with a few clicks\tT", partial(outlines.trace_selected_outline, self._editor)
        )
        menu.add_item(
            "Fill in between my points\tF", partial(outlines.fill_selected_outline, self._editor)
        )

    def _update_widgets(self) -> None:
        editor, session = self._editor, self._editor.session
        scheme, selected_index, styles = (
            session.scheme,
            editor.selected_index,
            get_marker_styles(editor),
        )
        uncertainty_texts = self._format_uncertainties()
        flagged_indices = editor.get_flagged_indices()

        rows = self._rows = self._groups.list_rows(scheme, {selected_index, *flagged_indices})
        colors = get_outline_colors(scheme)

        def make_table_row(row_index: int) -> TableRow:
            if isinstance(index := rows[row_index], Outline):
                return self._groups.make_row(scheme, index, editor.points, colors[index.name])
            style, name = styles[index], scheme.landmarks[index]
            note = uncertainty_texts[index] if style is PROPOSED else style.label
            glyph = FLAGGED_GLYPH if index in flagged_indices else style.glyph
            return TableRow((glyph, name, note), style.color, scheme.descriptions.get(name) or name)

        self.table.update_rows(len(rows), make_table_row)
        self.table.highlight_row(rows.index(selected_index) if selected_index in rows else None)
        description = (
            ""
            if selected_index is None
            else scheme.descriptions.get(editor.get_landmark_name(selected_index), "")
        )
        if not description and editor.proposed_mask.any():
            description = LEGEND
        self.description.setText(description)
        set_line_count(self.description, DESCRIPTION_LINES)
        self.description.setToolTip(escape_tooltip(description))
        has_points_to_check = editor.proposed_mask.any() or bool(flagged_indices)
        self.skip_button.setText("Most doubtful" if has_points_to_check else "Skip")
        tooltip = (
            "Go to the model's least sure point (D)."
            if has_points_to_check
            else "Leave it for now (N)."
        )
        self.skip_button.setToolTip(escape_tooltip(tooltip))
        state = None if selected_index is None else editor.landmarks.states[selected_index]
        for button, is_checked in (
            (self.estimated_button, editor.is_estimating or state == LandmarkState.ESTIMATED),
            (self.absent_button, state == LandmarkState.ABSENT),
        ):
            button.set_disabled_reason(
                "Choose a landmark first." if selected_index is None else None
            )
            button.setCheckable(True)
            button.setChecked(bool(is_checked))
        self.outline_button.setVisible(bool(scheme.outlines) and scheme.ndim == 2)
        self.outline_button.set_disabled_reason(
            None if outlines.get_selected_outline(editor) else outlines.NO_OUTLINE_MESSAGE
        )

    def _format_uncertainties(self) -> list[str]:
        proposal, image = self._editor.proposal, self._editor.session.navigator.image
        if proposal is None or image is None:
            return []
        calibration = image.calibration.resolve_for_points(proposal.points)
        sigmas = proposal.sigma * np.mean(calibration.unit_spacing)
        return [f"± {sigma:.{1 + (sigma < 0.5)}f} {calibration.unit}" for sigma in sigmas]
