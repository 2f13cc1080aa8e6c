"""The table of a cascade's stages."""

from collections.abc import Sequence

import numpy as np
from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem

from napari_clm.methods.model import Stage
from napari_clm.ui.widgets.plots import FAILURE_COLOR, SUCCESS_COLOR, get_series_color

ROW_HEIGHT = 18
ROW_TITLES = ("This image", "Threshold", "Images", "Error (px)", "Held out")
HELD_OUT_ROW = 4


class StageTable(QTableWidget):
    """Show each stage's size and error, and its distance on the current image."""

    def __init__(self) -> None:
        super().__init__()
        self.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        self.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectColumns)
        self.setToolTip(
            "Errors are in pixels, on each stage's own images. The first stage at which this "
            "image's distance is within the threshold answers. Held out: how many images it "
            "answered in the comparison. Click a stage to see it."
        )
        self.setStyleSheet("QHeaderView::section { padding: 0 3px; }")
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.verticalHeader().setMinimumSectionSize(ROW_HEIGHT)
        self.verticalHeader().setDefaultSectionSize(ROW_HEIGHT)
        self.verticalHeader().setMaximumWidth(130)

    def show_stages(self, stages: Sequence[Stage]) -> None:
        """Show one column per stage, with its image count and mean error in pixels."""
        with QSignalBlocker(self):
            self.clear()
            self.setRowCount(len(ROW_TITLES))
            self.setColumnCount(len(stages))
            self.setVerticalHeaderLabels(ROW_TITLES)
            for index, stage in enumerate(stages):
                self.setHorizontalHeaderItem(
                    index, QTableWidgetItem(create_stage_icon(index), f"{index + 1}")
                )
                self._set_cell(2, index, str(len(stage.model.training_images)))
                self._set_cell(3, index, f"{stage.errors.mean():.2f}")
        self.setFixedHeight(ROW_HEIGHT * len(ROW_TITLES) + 28)

    def show_answer_counts(self, counts: Sequence[int] | None) -> None:
        """Show how many held-out images each stage answers; None if that is not known."""
        for index in range(self.columnCount()):
            self._set_cell(HELD_OUT_ROW, index, "–" if counts is None else str(counts[index]))

    def show_thresholds(
        self, distances: Sequence[float], thresholds: Sequence[float], accepted_stage: int | None
    ) -> None:
        """Show the thresholds and any `distances`, marking the stages up to `accepted_stage`."""
        for index, threshold in enumerate(thresholds):
            self._set_cell(
                1, index, _format_distance(threshold) if np.isfinite(threshold) else "none"
            )
            cell = self._set_cell(0, index, _format_distance(distances[index]) if distances else "")
            if accepted_stage is not None and index <= accepted_stage:
                mark, color = (
                    ("✓", SUCCESS_COLOR) if index == accepted_stage else ("✗", FAILURE_COLOR)
                )
                cell.setText(cell.text() + mark)
                cell.setForeground(QColor(color))

    def _set_cell(self, row: int, column: int, text: str) -> QTableWidgetItem:
        cell = QTableWidgetItem(text)
        cell.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
        self.setItem(row, column, cell)
        return cell


def create_stage_icon(stage: int) -> QIcon:
    """Return a square icon in the color of `stage`."""
    square = QPixmap(10, 10)
    square.fill(QColor(get_series_color(stage)))
    return QIcon(square)


def _format_distance(distance: float) -> str:
    return f"{distance:.0f}" if 100 <= distance < 1e6 else f"{distance:.3g}"
