"""The table that maps a file's landmark names to the project's scheme."""

from qtpy.QtCore import QStringListModel, Qt, Signal
from qtpy.QtGui import QWheelEvent
from qtpy.QtWidgets import QComboBox, QHeaderView, QTableWidget, QTableWidgetItem

from napari_clm.core.scheme import Scheme
from napari_clm.io.formats import Annotations
from napari_clm.io.formats.matching import suggest_names

SKIP_INDEX, ADD_INDEX = 0, 1
FIXED_ITEMS = ("(leave out)", "(add as new)")


class MappingTable(QTableWidget):
    """One row per landmark in the file, with a combo box that selects its name in the project."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__(0, 2)
        self._source_names: tuple[str, ...] = ()
        self._scheme = Scheme()
        self._boxes: list[QComboBox] = []
        self.setHorizontalHeaderLabels(["In the file", "In this project"])
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.verticalHeader().hide()
        self.setSelectionMode(QTableWidget.SelectionMode.NoSelection)
        self.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)

    def set_annotations(self, annotations: Annotations, scheme: Scheme) -> None:
        """Rebuild the rows, unless the file's landmark names and `scheme` are both unchanged."""
        if (annotations.scheme.landmarks, scheme) == (self._source_names, self._scheme):
            return
        self._source_names, self._scheme, self._boxes = annotations.scheme.landmarks, scheme, []
        self.setRowCount(0)
        item_model = QStringListModel([*FIXED_ITEMS, *scheme.landmarks], self)  # Shared.
        self.setRowCount(len(self._source_names))
        unmatched_index = ADD_INDEX if annotations.has_names or not scheme.landmarks else SKIP_INDEX
        for row, suggested_name in enumerate(suggest_names(annotations, scheme)):
            box = _NoWheelComboBox()
            box.setModel(item_model)
            box.setCurrentIndex(
                scheme.index_by_name[suggested_name] + len(FIXED_ITEMS)
                if suggested_name
                else unmatched_index
            )
            box.currentIndexChanged.connect(self.changed)
            self.setItem(row, 0, QTableWidgetItem(self._source_names[row]))
            self.setCellWidget(row, 1, box)
            self._boxes.append(box)

    @property
    def names(self) -> list[str | None]:
        """For each of the file's landmarks, its name in the project; None if it is left out."""
        return [
            {SKIP_INDEX: None, ADD_INDEX: source_name}.get(box.currentIndex(), box.currentText())
            for source_name, box in zip(self._source_names, self._boxes, strict=True)
        ]


class _NoWheelComboBox(QComboBox):
    def __init__(self) -> None:
        super().__init__()
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)

    def wheelEvent(self, event: QWheelEvent) -> None:
        """Ignore the event, so that scrolling the table does not change the selection."""
        event.ignore()
