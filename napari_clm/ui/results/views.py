"""The chart and controls that the Results pages share."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyqtgraph as pg
from qtpy.QtWidgets import QComboBox, QSizePolicy

from napari_clm.analysis.charts import Chart
from napari_clm.core.frozen_model import FloatArray
from napari_clm.ui.messages import Messages
from napari_clm.ui.widgets.controls import escape_tooltip
from napari_clm.ui.widgets.plots import HIGHLIGHT_COLOR, Plot, get_series_color

TABLE_TYPES = {"Table": ".csv", "Workbook": ".xlsx"}
CHART_HEIGHT = 200
MAX_NAMED_BARS = 24  # More labels would overlap; tooltips still name each bar.
BAR_OPACITY = "80"  # Hexadecimal alpha, low enough to keep labels legible.


def format_value(value: float, decimals: int = 2) -> str:
    """Format `value` with `decimals` decimal places; NaN gives an empty string."""
    return "" if math.isnan(value) else f"{value:z.{decimals}f}"


class CompactComboBox(QComboBox):
    """A combo box that never widens the dock."""

    def __init__(self, tooltip: str) -> None:
        super().__init__()
        self.setToolTip(escape_tooltip(tooltip))
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def set_choices(self, choices: dict[str, Any]) -> None:
        """Replace the items with `choices` (title to data), keeping the selection if possible."""
        selected = self.currentData()
        self.clear()
        for title, data in choices.items():
            self.addItem(title, data)
        self.setCurrentIndex(max(self.findData(selected), 0))


class ChartView(Plot):
    """Display a `Chart` interactively. Export uses matplotlib, on white and with all labels."""

    def __init__(self, messages: Messages, output_directory: Path) -> None:
        super().__init__(messages, output_directory, height=CHART_HEIGHT, legend=True)
        self.chart: Chart | None = None

    def show_chart(self, chart: Chart, point_names: Sequence[str] | None = None) -> None:
        """Draw `chart`. `point_names` are the tooltips of a scatter plot's points."""
        self.chart, self.file_name = chart, chart.key
        self.clear()
        self.set_labels(chart.x_label, chart.y_label)
        is_multi_series = len(chart.series) > 1
        for index, series in enumerate(chart.series):
            name, color = (
                series.label if is_multi_series else None,
                get_series_color(chart.get_color_index(index)),
            )
            if chart.kind == "line":
                self.add_line(series.x, series.y, color, name, show_markers=len(series.x) < 10)
            elif chart.kind == "scatter" or is_multi_series:  # Bars side by side would be too thin.
                names = chart.categories or point_names
                self.add_scatter(series.x, series.y, color, names, size=6, name=name)
            else:
                self.add_bars(series.y, color + BAR_OPACITY, chart.categories)
            if series.intervals is not None:
                self._add_error_bars(series.x, series.intervals)
        for level in chart.reference_lines:
            self.add_reference_line(level, vertical=False, color=HIGHLIGHT_COLOR)
        item = self.getPlotItem()
        item.enableAutoRange()
        if chart.x_limit is not None:
            item.setXRange(0, chart.x_limit)
        if chart.kind == "bar":
            has_error_bars = any(series.intervals is not None for series in chart.series)
            self._add_category_labels(chart.categories, is_beside_center=has_error_bars)

    def prompt_save(self) -> None:
        if self.chart is not None:
            super().prompt_save()

    def save_plot(self, path: Path) -> None:
        from napari_clm.analysis.figures import save_chart

        assert self.chart is not None
        save_chart(self.chart, path)

    def _add_error_bars(self, xs: FloatArray, intervals: FloatArray) -> None:
        has_interval = np.isfinite(intervals[0])
        low, high = intervals[:, has_interval]
        item = self.getPlotItem()
        pen = item.getAxis("bottom").textPen()
        bars = pg.ErrorBarItem(x=xs[has_interval], y=(low + high) / 2, height=high - low, pen=pen)
        item.addItem(bars)

    def _add_category_labels(self, names: Sequence[str], is_beside_center: bool = False) -> None:
        item = self.getPlotItem()
        axis = item.getAxis("bottom")
        axis.setTicks([[]])
        item.setXRange(-0.5, len(names) - 0.5)
        if len(names) <= MAX_NAMED_BARS:
            # Labels overlap the data, so they are small, translucent and behind the markers.
            font, color = self.font(), axis.textPen().color()
            font.setPixelSize(9)
            color.setAlpha(170)
            for index, name in enumerate(names):
                text = pg.TextItem(
                    name, color, anchor=(0, 0.8 if is_beside_center else 0.5), angle=90
                )
                text.setFont(font)
                text.setZValue(-1 if len(item.listDataItems()) > 1 else 1)
                text.setPos(index, 0)
                item.addItem(text)
