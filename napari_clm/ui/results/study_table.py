"""A sortable view of a `StudyTable`, which marks the values that are outside their norm."""

from collections.abc import Sequence
from typing import Any

from qtpy.QtCore import QAbstractTableModel, QObject, QSignalBlocker, Qt, Signal
from qtpy.QtGui import QColor, QResizeEvent
from qtpy.QtWidgets import QSizePolicy, QTableView

from napari_clm.analysis.study_tables import TIME_POINT_HEADINGS, Cell, StudyTable
from napari_clm.core.scheme import Norm
from napari_clm.core.visit import get_time_point_sort_key
from napari_clm.io.images.discovery import get_natural_sort_key
from napari_clm.ui.widgets.controls import escape_tooltip
from napari_clm.ui.widgets.plots import HIGHLIGHT_COLOR
from napari_clm.ui.widgets.table import ROW_HEIGHT, SIZING_ROW_COUNT

EMPTY_TABLE = StudyTable((), [], [])
MAX_NAME_WIDTH, MAX_COLUMN_WIDTH = 150, 320
Role = Qt.ItemDataRole


class _StudyTableModel(QAbstractTableModel):
    """The table's first column is the vertical header, so that it never scrolls out of view."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.table = EMPTY_TABLE
        self.row_indices: list[int] = []  # Into `table.rows`, in display order.

    def rowCount(self, parent: Any = None) -> int:
        return len(self.row_indices)

    def columnCount(self, parent: Any = None) -> int:
        return max(len(self.table.headings) - 1, 0)

    def headerData(self, section: int, orientation: Any, role: int = Role.DisplayRole) -> Any:
        if role not in (Role.DisplayRole, Role.ToolTipRole):
            return None
        if orientation == Qt.Orientation.Vertical:
            text = self.format_cell(section, 0)
        else:
            text = self.table.headings[section + 1]
            if "Norm" not in self.table.headings and (norm := self.table.norms.get((0, text))):
                text += f"\n{_describe_norm(norm) if role == Role.ToolTipRole else norm.text}"
        return escape_tooltip(text) if role == Role.ToolTipRole else text

    def data(self, index: Any, role: int = Role.DisplayRole) -> Any:
        row, column = index.row(), index.column() + 1
        if role == Role.DisplayRole:
            return self.format_cell(row, column)
        if role == Role.ToolTipRole:
            norm = self._get_norm(row, column)
            return escape_tooltip(_describe_norm(norm) if norm else self.format_cell(row, column))
        if role == Role.ForegroundRole and self._compare_with_norm(row, column):
            return QColor(HIGHLIGHT_COLOR)
        if role == Role.TextAlignmentRole and not isinstance(self._get_cell(row, column), str):
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        return None

    def format_cell(self, row: int, column: int) -> str:
        return self.table.format_cell(self.row_indices[row], column)

    def _get_cell(self, row: int, column: int) -> Cell:
        return self.table.rows[self.row_indices[row]][column]

    def _get_norm(self, row: int, column: int) -> Norm | None:
        return self.table.norms.get((self.row_indices[row], self.table.headings[column]))

    def _compare_with_norm(self, row: int, column: int) -> int:
        return self.table.compare_with_norm(self.row_indices[row], column)


class StudyTableView(QTableView):
    """A table that a click on a heading sorts; the third click restores the original order."""

    picked = Signal(int)
    """The index in `StudyTable.rows` of a row that the user selected."""

    def __init__(self) -> None:
        super().__init__()
        self._model = _StudyTableModel(self)
        self._visible_indices: Sequence[int] = ()
        self.setModel(self._model)
        self.setShowGrid(False)
        self.setStyleSheet("QTableView::item { padding: 0 5px; }")
        self.setWordWrap(False)
        self.setTabKeyNavigation(False)
        self.setCornerButtonEnabled(False)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.setMinimumHeight(5 * ROW_HEIGHT)
        names, header = self.verticalHeader(), self.horizontalHeader()
        names.setDefaultSectionSize(ROW_HEIGHT)
        names.setMaximumWidth(MAX_NAME_WIDTH)
        names.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        header.setHighlightSections(False)
        header.setResizeContentsPrecision(SIZING_ROW_COUNT)
        header.setMaximumSectionSize(MAX_COLUMN_WIDTH)
        header.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        header.setSortIndicatorShown(True)
        header.setSortIndicatorClearable(True)
        header.sortIndicatorChanged.connect(self._sort_rows)
        self.selectionModel().selectionChanged.connect(self._on_selection_changed)

    @property
    def table(self) -> StudyTable:
        """The table that is shown."""
        return self._model.table

    def get_column(self, heading: str) -> list[str]:
        """Return the text of the column `heading`, in display order."""
        column = self.table.headings.index(heading)
        return [self._model.format_cell(row, column) for row in range(self._model.rowCount())]

    def show_table(self, table: StudyTable, row_indices: Sequence[int] | None = None) -> None:
        """Show the rows `row_indices` of `table`, by default all. Equal headings keep the sort."""
        has_new_headings = table.headings != self.table.headings
        if has_new_headings:
            self.horizontalHeader().setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        self._visible_indices = range(len(table.rows)) if row_indices is None else row_indices
        self._reset_model(table)
        self.resizeColumnsToContents()
        if has_new_headings:
            self.scrollTo(self._model.index(0, 0))

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.verticalHeader().setMaximumWidth(max(MAX_NAME_WIDTH, self.width() // 3))
        super().resizeEvent(event)

    def scroll_to_values(self) -> None:
        """Scroll to the first measured value and the column before it, the points' status."""
        columns = (
            index
            for row in self.table.rows
            for index, cell in enumerate(row[1:])
            if isinstance(cell, float)
        )
        self.updateGeometries()  # Sets the scroll bar's range.
        self.horizontalScrollBar().setValue(
            self.horizontalHeader().sectionPosition(max(next(columns, 0) - 1, 0))
        )

    def highlight_row(self, table_index: int | None) -> None:
        """Select the row with this index in `StudyTable.rows`, or none, without `picked`."""
        indices, position = self._model.row_indices, self.horizontalScrollBar().value()
        with QSignalBlocker(self):
            if table_index is None or table_index not in indices:
                self.clearSelection()
            else:
                self.selectRow(indices.index(table_index))
        self.horizontalScrollBar().setValue(position)

    def _sort_rows(self) -> None:
        self._reset_model(self.table)

    def _reset_model(self, table: StudyTable) -> None:
        indices, header = list(self._visible_indices), self.horizontalHeader()
        if 0 < (column := header.sortIndicatorSection() + 1) < len(table.headings):
            is_time = table.headings[column] in TIME_POINT_HEADINGS
            get_text_key = get_time_point_sort_key if is_time else get_natural_sort_key

            def get_key(index: int) -> tuple[bool, Any]:
                value = table.rows[index][column]
                return (True, get_text_key(value)) if isinstance(value, str) else (False, value)

            is_descending = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
            filled = [index for index in indices if table.rows[index][column] is not None]
            empty = [index for index in indices if table.rows[index][column] is None]
            indices = sorted(filled, key=get_key, reverse=is_descending) + empty
        self._model.beginResetModel()
        self._model.table, self._model.row_indices = table, indices
        self._model.endResetModel()

    def _on_selection_changed(self) -> None:
        if selected_rows := self.selectionModel().selectedRows():
            self.picked.emit(self._model.row_indices[selected_rows[0].row()])


def _describe_norm(norm: Norm) -> str:
    return "\n".join(filter(None, (f"Norm: {norm.text}", norm.population, norm.source)))
