"""A read-only table of text, which stays fast with any number of rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from qtpy.QtCore import QAbstractTableModel, QModelIndex, QObject, QSignalBlocker, Qt, Signal
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QHeaderView, QSizePolicy, QTableView

from napari_clm.ui.widgets.controls import escape_tooltip

ROW_HEIGHT = 20
GLYPH_WIDTH = 22
SIZING_ROW_COUNT = 50  # Rows that are measured to fit a column's width.

type Cells = Sequence[str]


class TableRow(NamedTuple):
    """A row's text, its first cell's color, and a tooltip that replaces each cell's own text."""

    cells: Cells
    color: str | None = None
    tooltip: str = ""


class _TableModel(QAbstractTableModel):
    """Columns after `name_column` hold values, and are right-aligned."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.headings: Cells = ()
        self.name_column = 0
        self.row_count = 0
        self.get_row: Callable[[int], TableRow] = lambda _: TableRow(())

    def rowCount(self, parent: Any = None) -> int:
        return self.row_count

    def columnCount(self, parent: Any = None) -> int:
        return len(self.headings)

    def headerData(self, section: int, orientation: Any, role: int = 0) -> Any:
        is_title = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return self.headings[section] if is_title else None

    def data(self, index: Any, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        roles, column = Qt.ItemDataRole, index.column()
        if role == roles.DisplayRole:
            return self.get_row(index.row()).cells[column]
        if role == roles.ForegroundRole and column == 0:
            color = self.get_row(index.row()).color
            return QColor(color) if color else None
        if role == roles.ToolTipRole:
            row = self.get_row(index.row())
            return escape_tooltip(row.tooltip or row.cells[column])
        if role == roles.TextAlignmentRole and column > self.name_column:
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        return None


class TextTable(QTableView):
    """Rows of text, of which one can be selected.

    Parameters
    ----------
    wide : bool, optional
        Scroll horizontally, instead of stretching or shrinking the first column.

    Attributes
    ----------
    picked : Signal
        The index of a row that was selected, by mouse or keyboard, or double-clicked.
    row_clicked : Signal
        The index of a clicked row, even if it was already selected.
    """

    picked = Signal(int)
    row_clicked = Signal(int)

    def __init__(self, *, wide: bool = False) -> None:
        super().__init__()
        self._model = _TableModel(self)
        self._is_wide = wide
        self.setModel(self._model)
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.setTabKeyNavigation(False)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.setMinimumHeight(4 * ROW_HEIGHT)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(ROW_HEIGHT)
        self.horizontalHeader().setHighlightSections(False)
        self.horizontalHeader().setResizeContentsPrecision(SIZING_ROW_COUNT)
        self.selectionModel().selectionChanged.connect(self._on_selection_changed)
        self.doubleClicked.connect(lambda index: self.picked.emit(index.row()))
        self.clicked.connect(lambda index: self.row_clicked.emit(index.row()))

    @classmethod
    def create_status_list(cls, note_width: int, *extra_widths: int) -> Self:
        """Create a table without headings, whose rows are a glyph, a name and a note.

        It never takes the keyboard focus, so that keys go to the canvas. `note_width` is in
        screen pixels, as are `extra_widths`, which add further columns.
        """
        table = cls()
        table._model.beginResetModel()
        table._model.headings, table._model.name_column = ("",) * (3 + len(extra_widths)), 1
        table._model.endResetModel()
        table.setMinimumHeight(3 * ROW_HEIGHT)
        table.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        table.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        table.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        for header in (table.horizontalHeader(), table.verticalHeader()):
            header.hide()
            header.setMinimumSectionSize(1)
        table.verticalHeader().setDefaultSectionSize(ROW_HEIGHT)
        table.horizontalHeader().setSectionResizeMode(1, QHeaderView.ResizeMode.Stretch)
        table.setColumnWidth(0, GLYPH_WIDTH)
        for column, width in enumerate((note_width, *extra_widths), start=2):
            table.setColumnWidth(column, width)
        return table

    @property
    def headings(self) -> Cells:
        return self._model.headings

    def get_cells(self) -> list[Cells]:
        """Return the text of all rows."""
        return [self._model.get_row(index).cells for index in range(self._model.row_count)]

    def set_rows(self, headings: Cells, rows: Sequence[Cells]) -> None:
        """Replace all content, clear the selection and scroll to the top."""
        model = self._model
        model.beginResetModel()
        model.headings, model.row_count = headings, len(rows)
        model.get_row = lambda index: TableRow(rows[index])
        model.endResetModel()
        self.scrollToTop()
        header = self.horizontalHeader()
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        if headings and not self._is_wide:
            header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)

    def update_rows(self, row_count: int, get_row: Callable[[int], TableRow]) -> None:
        """Replace the rows. `get_row` is called only for visible rows.

        The selection and the scroll position are kept unless `row_count` changes.
        """
        model = self._model
        model.get_row = get_row
        if row_count != model.row_count:
            model.beginResetModel()
            model.row_count = row_count
            model.endResetModel()
        self.viewport().update()

    def highlight_row(self, index: int | None) -> None:
        """Select a row, or with None no row, without emitting `picked`.

        A newly selected row is scrolled into view, with the row after it.
        """
        with QSignalBlocker(self):
            if index is None:
                self.clearSelection()
            elif not self.selectionModel().isRowSelected(index, QModelIndex()):
                self.selectRow(index)
                column = max(self.columnAt(0), 0)
                for row_index in (min(index + 1, self._model.row_count - 1), index):
                    self.scrollTo(self._model.index(row_index, column))

    def fit_height(self, max_row_count: int) -> None:
        """Fix the height to that of the header and at most `max_row_count` rows."""
        row_count = min(self._model.row_count, max_row_count)
        header_height = self.horizontalHeader().sizeHint().height()
        self.setFixedHeight(header_height + row_count * ROW_HEIGHT + 4)

    def _on_selection_changed(self) -> None:
        if selected_rows := self.selectionModel().selectedRows():
            self.picked.emit(selected_rows[0].row())
