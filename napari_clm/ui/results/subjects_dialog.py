"""The dialog that sets each image's subject, time point and group."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QAbstractTableModel, QObject, Qt, Signal
from qtpy.QtWidgets import (
    QComboBox,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QGridLayout,
    QHeaderView,
    QLabel,
    QScrollArea,
    QTabBar,
    QTableView,
    QWidget,
)

from napari_clm.api.subjects import DICOM, VisitSource, describe_visits, read_visits
from napari_clm.core.errors import CancelledError, ClmError
from napari_clm.core.progress import Progress
from napari_clm.core.visit import Visit
from napari_clm.io.name_template import FIELDS, NameTemplate, build_template, split_name
from napari_clm.project.records import ProjectImage
from napari_clm.project.session import Session
from napari_clm.ui.messages import Messages
from napari_clm.ui.results.views import CompactComboBox
from napari_clm.ui.widgets.controls import (
    WARNING_COLOR,
    ActionButton,
    create_column,
    create_heading,
    create_label,
    create_row,
    escape_tooltip,
    wrap_layout,
)
from napari_clm.ui.widgets.table import ROW_HEIGHT

JOB = "reading subjects"
HEADINGS = ("Image", "Subject", "Time point", "Group", "Days since first")
FROM_NAMES, FROM_DICOM, FROM_TABLE, BY_HAND = range(4)
SOURCES = {
    "From the names": "Say what each part of one image's name means. The others follow.",
    "From DICOM": "Each Patient ID becomes a code (S001), and each date a time point (T1) and a "
    "number of days. No identifier or date is stored. Codes stay the same when you add images.",
    "From a table": "A CSV or Excel table with the columns image, subject, time point and group; "
    "or with only subject and group.",
    "By hand": "These are the stored values.",
}
EDIT_HINT = "Type in a cell to correct it. With several cells selected, all get the text."
PART_PICKER_HEIGHT = 76


class _VisitModel(QAbstractTableModel):
    """The images with their visits. Typed cells take precedence over those of a source."""

    edited = Signal(int, int, str)

    def __init__(self, parent: QObject, images: Sequence[ProjectImage]) -> None:
        super().__init__(parent)
        self.images = images
        self.source_visits = [image.visit for image in images]
        self.typed_fields: dict[int, dict[str, Any]] = {}

    def get_visit(self, row: int) -> Visit:
        return self.source_visits[row]._replace(**self.typed_fields.get(row, {}))

    def rowCount(self, parent: Any = None) -> int:
        return len(self.images)

    def columnCount(self, parent: Any = None) -> int:
        return len(HEADINGS)

    def headerData(self, section: int, orientation: Any, role: int = 0) -> Any:
        is_title = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return HEADINGS[section] if is_title else None

    def flags(self, index: Any) -> Any:
        is_editable = 1 <= index.column() <= len(FIELDS)
        flags = super().flags(index)
        return flags | Qt.ItemFlag.ItemIsEditable if is_editable else flags

    def data(self, index: Any, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        roles, row = Qt.ItemDataRole, index.row()
        if role not in (roles.DisplayRole, roles.EditRole, roles.ToolTipRole):
            return None
        value = (self.images[row].title, *self.get_visit(row))[index.column()]
        text = "" if value is None else str(value)
        return escape_tooltip(text) if role == roles.ToolTipRole else text

    def setData(self, index: Any, value: Any, role: int = Qt.ItemDataRole.EditRole) -> bool:
        self.edited.emit(index.row(), index.column(), value)
        return True


class NamePartPicker(QScrollArea):
    """The parts of an example name, each above a choice of what it means."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.boxes: list[QComboBox] = []
        self._name = ""
        self.setWidgetResizable(True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self.setFixedHeight(PART_PICKER_HEIGHT)

    def set_example(self, name: str) -> None:
        """Show the parts of the image `name`, with none chosen."""
        self._name, self.boxes = name, []
        grid = QGridLayout()
        grid.setContentsMargins(0, 0, 0, 0)
        for column, part in enumerate(split_name(name)):
            box, label = QComboBox(), create_heading(part)
            label.setWordWrap(False)
            label.setMinimumWidth(label.sizeHint().width())
            for title, field in zip(("Ignore", *HEADINGS[1:]), (None, *FIELDS), strict=False):
                box.addItem(title, field)
            box.currentIndexChanged.connect(self.changed)
            grid.addWidget(label, 0, column)
            grid.addWidget(box, 1, column)
            self.boxes.append(box)
        grid.setColumnStretch(len(self.boxes), 1)
        self.setWidget(wrap_layout(grid))
        self.changed.emit()

    def get_template(self) -> NameTemplate | None:
        """Return the template for the chosen parts; None if none is chosen."""
        fields = [box.currentData() for box in self.boxes]
        return NameTemplate(build_template(self._name, fields)) if any(fields) else None


class SubjectsDialog(QDialog):
    """Previews the visits from one source, lets the user edit them, and stores them."""

    def __init__(self, parent: QWidget, session: Session, messages: Messages) -> None:
        super().__init__(parent)
        self.setWindowTitle("Subjects, time points and groups")
        self.resize(720, 560)
        self._session = session
        self._table_path: Path | None = None
        self._model = model = _VisitModel(self, session.navigator.images)
        self.sources = QTabBar()
        self.sources.setDrawBase(False)
        for title in SOURCES:
            self.sources.addTab(title)
        self._explanation, self.summary, self.warning = (create_label() for _ in range(3))
        self.warning.setStyleSheet(f"color: {WARNING_COLOR};")
        self.example = CompactComboBox("The image whose name is split into parts.")
        self.example.addItems([*dict.fromkeys(image.name for image in model.images)])
        self.example.setCurrentText((session.navigator.current or model.images[0]).name)
        self.parts = NamePartPicker()
        example_row = create_row(QLabel("Example"), self.example)
        example_row.setStretch(1, 1)
        self._name_controls = wrap_layout(create_column(example_row, self.parts))
        self.choose_table = ActionButton(messages, "Choose the table…", self._prompt_table)
        self.preview = self._create_preview()
        types = QDialogButtonBox.StandardButton
        self._buttons = buttons = QDialogButtonBox(types.Ok | types.Apply | types.Cancel)
        layout = create_column(
            self.sources,
            self._explanation,
            self._name_controls,
            create_row(self.choose_table, None),
            self.preview,
            self.summary,
            self.warning,
            create_label(EDIT_HINT, muted=True),
            buttons,
        )
        layout.setContentsMargins(12, 12, 12, 12)
        layout.setStretchFactor(self.preview, 1)
        self.setLayout(layout)
        if any(image.group for image in model.images):
            self.sources.setCurrentIndex(BY_HAND)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        buttons.button(types.Apply).clicked.connect(self._store_visits)
        model.edited.connect(self._on_cell_edited)
        self.sources.currentChanged.connect(self._read_source)
        self.parts.changed.connect(self._read_source)
        self.example.currentTextChanged.connect(self.parts.set_example)
        self.finished.connect(self._on_finished)
        self.parts.set_example(self.example.currentText())

    def get_visits(self) -> list[Visit]:
        """Return the previewed visit of each image."""
        return [self._model.get_visit(row) for row in range(len(self._model.images))]

    def accept(self) -> None:
        if self._store_visits():
            super().accept()

    def _create_preview(self) -> QTableView:
        preview = QTableView()
        preview.setModel(self._model)
        preview.setWordWrap(False)
        preview.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        preview.verticalHeader().hide()
        preview.verticalHeader().setDefaultSectionSize(ROW_HEIGHT + 4)
        preview.horizontalHeader().setDefaultSectionSize(110)
        preview.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        return preview

    def _prompt_table(self) -> None:
        directory = str(self._session.data.image_directory)
        name, _ = QFileDialog.getOpenFileName(
            self, "Choose the table", directory, "Tables (*.csv *.tsv *.txt *.xlsx)"
        )
        if name:
            self._table_path = Path(name)
            self._read_source()

    def _get_source(self) -> VisitSource | None:
        index = self.sources.currentIndex()
        if index == FROM_NAMES:
            return self.parts.get_template()
        return {FROM_DICOM: DICOM, FROM_TABLE: self._table_path}.get(index)

    def _read_source(self) -> None:
        index, images = self.sources.currentIndex(), self._model.images
        self._explanation.setText(list(SOURCES.values())[index])
        self._name_controls.setVisible(index == FROM_NAMES)
        self.choose_table.setVisible(index == FROM_TABLE)
        self._session.jobs.cancel(JOB)
        self._show_visits(([image.visit for image in images], []))
        if (source := self._get_source()) is not None:
            self.summary.setText("Reading…")
            self._set_storable(False)
            task = partial(_read_visits_or_error, source, images)
            self._session.jobs.submit("Reading subjects", task, self._show_visits, key=JOB)

    def _show_visits(self, result: tuple[list[Visit], list[str]]) -> None:
        self._model.source_visits, notes = result
        self.warning.setText(" ".join(notes))
        self._set_storable(True)
        self._update_preview()

    def _set_storable(self, is_storable: bool) -> None:
        types = QDialogButtonBox.StandardButton
        for button_type in (types.Ok, types.Apply):
            self._buttons.button(button_type).setEnabled(is_storable)

    def _update_preview(self) -> None:
        visits = self.get_visits()
        self.preview.setColumnHidden(len(HEADINGS) - 1, all(v.day is None for v in visits))
        self.preview.viewport().update()
        self.summary.setText(describe_visits(visits))

    def _on_cell_edited(self, row: int, column: int, text: str) -> None:
        selected_rows = [
            cell.row() for cell in self.preview.selectedIndexes() if cell.column() == column
        ]
        for index in {row, *selected_rows}:
            fields = self._model.typed_fields.setdefault(index, {})
            fields[FIELDS[column - 1]] = text.strip() or None
        self._update_preview()

    def _store_visits(self) -> bool:
        self.preview.setFocus()  # Commits the cell that is being typed.
        model = self._model
        try:
            self._session.data.set_visits(
                {image.id: v for image, v in zip(model.images, self.get_visits(), strict=True)}
            )
        except ClmError as error:
            self.warning.setText(str(error))
            return False
        model.images = [self._session.navigator.images_by_id[image.id] for image in model.images]
        model.source_visits, model.typed_fields = [image.visit for image in model.images], {}
        return True

    def _on_finished(self) -> None:
        self._session.jobs.cancel(JOB)
        self.deleteLater()


def _read_visits_or_error(
    source: VisitSource, images: Sequence[ProjectImage], progress: Progress
) -> tuple[list[Visit], list[str]]:
    """Return the result of `read_visits`, or the stored visits with its error as a note."""
    try:
        return read_visits(source, images, progress)
    except CancelledError:
        raise
    except ClmError as error:
        return [image.visit for image in images], [str(error)]
