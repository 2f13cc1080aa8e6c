"""The Images page: a filtered and sorted list of the images, and a plot of the corrections."""

from collections.abc import Callable
from itertools import groupby
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QItemSelection, QItemSelectionModel, QPoint, Qt
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QComboBox, QLineEdit, QWidget

from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_count
from napari_clm.core.landmarks import LandmarkState
from napari_clm.core.review import ReviewReasons
from napari_clm.project.records import ImageStatus, ProjectImage
from napari_clm.project.session import Session
from napari_clm.project.session.suggestions import ImageSuggester
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.annotate.image_actions import NOTE_GLYPH, add_image_actions
from napari_clm.ui.annotate.markers import BLUE, GRAY, ORANGE
from napari_clm.ui.annotate.review_text import (
    FLAGGED_GLYPH,
    format_main_reason,
    format_reason_lines,
)
from napari_clm.ui.widgets.controls import Menu, create_column, create_label, create_row
from napari_clm.ui.widgets.table import TableRow, TextTable

if TYPE_CHECKING:
    from napari_clm.ui.widgets.plots import Plot

STATUS_GLYPHS = {  # The key order is the sort order by status.
    ImageStatus.STARTED: ("◐", BLUE),
    ImageStatus.PROPOSED: ("◆", ORANGE),
    ImageStatus.NEW: ("○", GRAY),
    ImageStatus.ACCEPTED: ("✓", BLUE),
    ImageStatus.EXCLUDED: ("×", GRAY),
}
UNFINISHED_STATUSES = {ImageStatus.NEW, ImageStatus.PROPOSED, ImageStatus.STARTED}
ALL, NEEDS_REVIEW, INCOMPLETE, WITH_NOTE = "All images", "Needs a look", "With gaps", "With a note"
STATUSES_BY_FILTER = {
    ALL: set(ImageStatus),
    "To do": UNFINISHED_STATUSES,
    NEEDS_REVIEW: UNFINISHED_STATUSES,
    "Started": {ImageStatus.STARTED},
    "Accepted": {ImageStatus.ACCEPTED},
    INCOMPLETE: {ImageStatus.ACCEPTED},
    "Left out": {ImageStatus.EXCLUDED},
    WITH_NOTE: set(ImageStatus),
}
BY_NAME, BY_STATUS, BY_UNCERTAINTY = "By name", "By status", "By doubt"
BY_USEFULNESS = "Most useful first"
SELECTION_HINT = "Ctrl or Shift selects several."


class ImageListPage(QWidget):
    """Lists the images. A status change does not reorder the list, so rows stay in position."""

    title = "Images"

    def __init__(self, editor: Editor) -> None:
        super().__init__()
        session, messages = editor.session, editor.messages
        self._editor, self._session, self._messages = editor, session, messages
        self._highlighted_id: int | None = None
        self._image_ids: list[int] = []
        self._project_image_ids: tuple[int, ...] = ()
        self._uncertainties: dict[int, float] = {}
        self._review_reasons: dict[int, ReviewReasons] = {}
        self._suggester = ImageSuggester(session, self._on_suggestions_finished)
        self.filter, self.sorting, self.search = QComboBox(), QComboBox(), QLineEdit()
        self.filter.addItems(list(STATUSES_BY_FILTER))
        self.sorting.addItems([BY_NAME, BY_STATUS, BY_UNCERTAINTY, BY_USEFULNESS])
        self.sorting.currentIndexChanged.connect(messages.wrap_slot(self._restart_suggestions))
        for box in (self.filter, self.sorting):
            box.setFocusPolicy(Qt.FocusPolicy.TabFocus)
            box.currentIndexChanged.connect(messages.wrap_slot(self._on_options_changed))
        self.search.setPlaceholderText("Find")
        self.search.textChanged.connect(messages.wrap_slot(self._filter_and_sort_images))
        self.search.returnPressed.connect(self.search.clearFocus)
        self.table = TextTable.create_status_list(note_width=160)
        self.table.row_clicked.connect(self._on_row_clicked)
        self.table.setSelectionMode(TextTable.SelectionMode.ExtendedSelection)
        self.table.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.table.customContextMenuRequested.connect(self._show_context_menu)
        self.table.selectionModel().selectionChanged.connect(self._update_selection_button)
        self.selection_menu = Menu(self, messages, self._populate_selection_menu)
        self.selection_button = self.selection_menu.create_button("Selected")
        selection_row = create_row(create_label(SELECTION_HINT, muted=True), self.selection_button)
        selection_row.setStretch(0, 1)
        self.plot: Plot | None = None
        self._layout = create_column(
            create_row(self.filter, self.sorting, self.search), self.table, selection_row
        )
        self.setLayout(self._layout)
        session.events.proposals_stored.connect(self._filter_and_sort_images)
        session.events.rater_changed.connect(self._restart_suggestions)
        session.events.rater_changed.connect(self._filter_and_sort_images)
        session.events.images_changed.connect(self._update_table)
        session.events.proposal_replaced.connect(self._update_table)
        session.events.image_changed.connect(self._highlight_current_image)
        self._filter_and_sort_images()

    def showEvent(self, event: QShowEvent) -> None:
        self._update_table()

    def _on_row_clicked(self, index: int) -> None:
        self.search.clearFocus()
        if len(selected_ids := self._list_selected_ids()) == 1:
            with self._messages.catch_errors():
                self._session.navigator.show_image(selected_ids[0])
        else:
            self._highlight_current_image()

    def _list_selected_ids(self) -> list[int]:
        selection: Any = self.table.selectionModel().selection()  # The stubs lack __iter__.
        return [
            image_id
            for rows in selection
            for image_id in self._image_ids[rows.top() : rows.bottom() + 1]
        ]

    def _select_images(self, image_ids: set[int]) -> None:
        model, selection = self.table.model(), QItemSelection()
        last_column, start = model.columnCount() - 1, 0
        for is_selected, run in groupby(self._image_ids, image_ids.__contains__):
            stop = start + len(list(run))
            if is_selected:
                selection.select(model.index(start, 0), model.index(stop - 1, last_column))
            start = stop
        flag = QItemSelectionModel.SelectionFlag.ClearAndSelect
        self.table.selectionModel().select(selection, flag)

    def _update_selection_button(self) -> None:
        self.selection_button.setText(f"{len(self._list_selected_ids())} selected ▾")

    def _show_context_menu(self, position: QPoint) -> None:
        if self.selection_button.disabled_reason is None:
            self.selection_menu.popup(self.table.viewport().mapToGlobal(position))

    def _populate_selection_menu(self, menu: Menu) -> None:
        images_by_id = self._session.navigator.images_by_id
        if images := [images_by_id[image_id] for image_id in self._list_selected_ids()]:
            add_image_actions(menu, self, self._editor, images)
            menu.addSeparator()
        menu.add_item("Select all in this list", self.table.selectAll)

    def _restart_suggestions(self) -> None:
        if self.sorting.currentText() == BY_USEFULNESS:
            self._suggester.start_batch()
        else:
            self._suggester.reset()

    def _on_suggestions_finished(self, errors: list[ClmError] | None) -> None:
        if errors is None:
            self.sorting.setCurrentText(BY_NAME)
            return
        self._filter_and_sort_images()
        self.table.scrollToTop()
        count = len(self._suggester.ranks)
        text = (
            f"Numbered {format_count(count, 'image')}. Enter follows that order."
            if count
            else "There is no image left to suggest."
        )
        if errors:
            text += f" Skipped {format_count(len(errors), 'image')}, such as {errors[0]}"
        self._messages.show_message(text)

    def _on_options_changed(self) -> None:
        session = self._session
        if self.sorting.currentText() == BY_UNCERTAINTY or self._filter_name == NEEDS_REVIEW:
            if session.models.current is None or session.raters.is_blind:
                self._messages.show_message(
                    "Doubt comes from the model, which is not proposing now."
                )
            else:
                unfinished_images = [
                    image
                    for image in session.navigator.images
                    if session.navigator.statuses[image.id] in UNFINISHED_STATUSES
                ]
                session.proposals.propose_all(unfinished_images)
        self._filter_and_sort_images()

    @property
    def _filter_name(self) -> str:
        return str(self.filter.currentText())

    def _filter_and_sort_images(self) -> None:
        session = self._session
        selected_ids = set(self._list_selected_ids())
        self._project_image_ids = tuple(session.navigator.images_by_id)
        self._load_uncertainties(session)
        statuses, text = session.navigator.statuses, self.search.text().casefold()
        included_statuses, predicate = (
            STATUSES_BY_FILTER[self._filter_name],
            self._make_filter_predicate(session),
        )
        self._image_ids = [
            image.id
            for image in session.navigator.images
            if statuses[image.id] in included_statuses
            and (text in image.title.casefold() or text in image.note.casefold())
            and predicate(image)
        ]
        if self.sorting.currentText() == BY_STATUS:
            self._image_ids.sort(key=lambda image_id: list(STATUS_GLYPHS).index(statuses[image_id]))
        elif self.sorting.currentText() == BY_UNCERTAINTY:
            self._image_ids.sort(
                key=lambda image_id: (
                    image_id in self._review_reasons,
                    self._uncertainties.get(image_id, -1.0),
                ),
                reverse=True,
            )
        elif self.sorting.currentText() == BY_USEFULNESS:
            self._image_ids.sort(key=self._suggester.get_sort_key)
        session.navigator.set_order(self._image_ids)
        self.table.update_rows(len(self._image_ids), self._make_table_row)
        self._select_images(selected_ids)
        self._update_selection_button()
        self._update_table()

    def _make_filter_predicate(self, session: Session) -> Callable[[ProjectImage], bool]:
        if self._filter_name == NEEDS_REVIEW:
            return lambda image: image.id in self._review_reasons
        if self._filter_name == INCOMPLETE:
            labels = session.data.get_latest_accepted(session.rater, len(session.navigator.images))
            return lambda image: LandmarkState.UNPLACED in labels[image.id].landmarks.states
        return lambda image: self._filter_name != WITH_NOTE or bool(image.note)

    def _load_uncertainties(self, session: Session) -> None:
        uncertainties = {} if session.raters.is_blind else session.proposals.get_uncertainties()
        self._review_reasons = session.proposals.get_review_reasons()
        self._uncertainties = {
            image_id: uncertainty
            for image_id, (_, uncertainty) in uncertainties.items()
            if session.navigator.statuses.get(image_id) in UNFINISHED_STATUSES
        }

    def _update_table(self) -> None:
        session = self._session
        if tuple(session.navigator.images_by_id) != self._project_image_ids:
            self._filter_and_sort_images()
            return
        self.table.update_rows(len(self._image_ids), self._make_table_row)
        if self.isVisible():
            self._load_uncertainties(session)
            self._highlight_current_image()
            self._plot_corrections(session)

    def _make_table_row(self, index: int) -> TableRow:
        session = self._session
        image = session.navigator.images_by_id[self._image_ids[index]]
        status = session.navigator.statuses[image.id]
        if status is ImageStatus.PROPOSED and session.raters.is_blind:
            status = ImageStatus.NEW
        (glyph, color), note, tooltip = STATUS_GLYPHS[status], status.label, image.title
        if session.navigator.is_missing(image):
            note = "file missing"
        elif reasons := self._review_reasons.get(image.id):
            glyph, note = FLAGGED_GLYPH, format_main_reason(reasons)
            tooltip = "\n".join([tooltip, *format_reason_lines(reasons, session.scheme.landmarks)])
        elif status is ImageStatus.PROPOSED and image.id in self._uncertainties:
            tooltip += (
                f"\nThe model expects its points to be off by {self._uncertainties[image.id]:.1%} "
                "of the anatomy's size."
            )
        rank = self._suggester.ranks.get(image.id)
        name = f"{rank}. {image.title}" if rank else image.title
        if image.mirrored and note == status.label:
            note += ", mirrored"
        if visit_text := ", ".join(filter(None, image.visit[:3])):
            tooltip += f"\n{visit_text}"
        if image.note:
            name, tooltip = f"{NOTE_GLYPH} {name}", f"{tooltip}\n{NOTE_GLYPH} {image.note}"
        return TableRow((glyph, name, note), color, tooltip)

    def _highlight_current_image(self) -> None:
        """Select the current image, unless several are selected and it has not changed."""
        session = self._session
        current_id = session.navigator.current.id if session.navigator.current else None
        is_same_image, self._highlighted_id = current_id == self._highlighted_id, current_id
        if len(self._list_selected_ids()) > 1:
            if is_same_image:
                return
            self.table.clearSelection()
        self.table.highlight_row(
            self._image_ids.index(current_id) if current_id in self._image_ids else None
        )

    def _plot_corrections(self, session: Session) -> None:
        correction_counts = session.data.count_corrections(session.rater)
        if self.plot is None and len(correction_counts) > 1:
            from napari_clm.ui.widgets.plots import Plot

            self.plot = Plot(
                self._messages,
                self._session.data.output_directory,
                "Images accepted",
                "Points moved",
                height=125,
            )
            self._layout.addWidget(self.plot)
        if self.plot is not None:
            self.plot.setVisible(len(correction_counts) > 1)
            self.plot.clear()
            self.plot.add_line(
                range(1, len(correction_counts) + 1),
                correction_counts,
                show_markers=len(correction_counts) < 60,
            )
            self.plot.set_index_axis(len(correction_counts) + 1)
            self.plot.setYRange(0, max(correction_counts, default=1))
