"""Small interactive plots that use napari's theme and can be exported."""

import math
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pyqtgraph as pg
from napari import current_viewer
from napari.settings import get_settings
from napari.utils.theme import get_theme
from numpy.typing import ArrayLike
from pyqtgraph.exporters import ImageExporter
from qtpy.QtCore import QEvent, Qt, Signal
from qtpy.QtGui import QContextMenuEvent, QPainter, QWheelEvent
from qtpy.QtSvg import QSvgGenerator
from qtpy.QtWidgets import QFrame, QGraphicsTextItem, QMenu, QSizePolicy

from napari_clm.core.errors import FileError
from napari_clm.io.atomic import write_atomically
from napari_clm.io.tables import write_table
from napari_clm.ui.messages import Messages
from napari_clm.ui.widgets.file_dialogs import prompt_save_path

# The Okabe-Ito palette, which is colorblind-safe and visible on both themes.
SERIES_COLORS = (
    "#56b4e9",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#d55e00",
    "#0072b2",
    "#b8a800",
    "#999999",
)
SUCCESS_COLOR, FAILURE_COLOR, HIGHLIGHT_COLOR = SERIES_COLORS[2], SERIES_COLORS[4], SERIES_COLORS[1]
MAX_TICK_LABELS = 6
MAX_INDEX_TICKS = 10
EXPORT_WIDTH = 1200
LEGEND_INDENT = 24
FILE_TYPES = {"Picture": ".png", "Drawing": ".svg", "Numbers": ".csv"}


def get_series_color(index: int) -> str:
    """Return the color of the series at `index`, cycling through `SERIES_COLORS`."""
    return SERIES_COLORS[index % len(SERIES_COLORS)]


class Plot(pg.PlotWidget):
    """A plot for the dock. The wheel scrolls the dock, and a right click saves the plot."""

    picked = Signal(int)
    """The index of a point or bar that was clicked."""
    series_picked = Signal(str)
    """The name of the clicked point's series, if it has one. Emitted before `picked`."""

    def __init__(
        self,
        messages: Messages,
        output_directory: Path,
        x_label: str = "",
        y_label: str = "",
        height: int | None = 150,
        legend: bool = False,
    ) -> None:
        super().__init__(enableMenu=False)
        self.file_name = "plot"
        self._messages, self._output_directory = messages, output_directory
        self._plot_item = self.getPlotItem()
        del self.clear  # PlotWidget puts its item's method on the instance, hiding ours.
        self._plot_item.setMouseEnabled(x=False, y=False)
        self._plot_item.hideButtons()
        self._height, self._has_legend = height, legend
        self._legend_colors: dict[str, str] = {}
        self.legend = QGraphicsTextItem(self._plot_item)
        self.legend.document().setDocumentMargin(0)
        self.legend.setPos(LEGEND_INDENT, 0)
        self._records: list[dict[str, object]] = []
        self._text_color = ""
        self._playhead = QFrame(self)
        self._playhead_x: float | None = None
        self._playhead.setStyleSheet(f"background: {HIGHLIGHT_COLOR}; border: none;")
        self._playhead.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self._playhead.hide()
        self._plot_item.getViewBox().sigResized.connect(self._position_playhead)
        self._plot_item.geometryChanged.connect(self._update_legend)
        self._plot_item.getViewBox().sigXRangeChanged.connect(self._position_playhead)
        self.setAntialiasing(True)
        self._update_legend()
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        for side in ("bottom", "left"):
            # Call before labeling: on a labeled axis, it selects an SI prefix that persists.
            self._plot_item.getAxis(side).enableAutoSIPrefix(False)
        self.set_labels(x_label, y_label)
        self._apply_theme()

    def set_labels(self, x_label: str, y_label: str) -> None:
        """Set the axis labels, which are also the column names of `records`."""
        self._labels = (x_label, y_label)
        for side, label in (("bottom", x_label), ("left", y_label)):
            self._plot_item.getAxis(side).setLabel(escape(label))
            self._plot_item.getAxis(side).resizeEvent()  # Only this handler centers the label.

    def add_line(
        self,
        x: ArrayLike,
        y: ArrayLike,
        color: str = SERIES_COLORS[0],
        name: str | None = None,
        dashed: bool = False,
        show_markers: bool = False,
    ) -> pg.PlotDataItem:
        """Add a line with gaps at NaN. `name` identifies it in the legend and in `records`."""
        style = Qt.PenStyle.DashLine if dashed else Qt.PenStyle.SolidLine
        self._add_legend_entry(name, color)
        return self._plot_item.plot(
            *self._record_points(x, y, name),
            pen=pg.mkPen(color, width=1.5, style=style),
            symbol="o" if show_markers else None,
            symbolSize=5,
            symbolBrush=color,
            symbolPen=None,
            connect="finite",
            antialias=True,
        )

    def add_scatter(
        self,
        x: ArrayLike,
        y: ArrayLike,
        colors: str | Sequence[str] = SERIES_COLORS[0],
        names: Sequence[str] | None = None,
        size: float = 7,
        name: str | None = None,
    ) -> pg.ScatterPlotItem:
        """Add clickable points. `names` are their tooltips, and `name` identifies the series."""
        xs, ys = self._record_points(x, y, name, names)
        if isinstance(colors, str):
            self._add_legend_entry(name, colors)
        points = pg.ScatterPlotItem(
            xs,
            ys,
            data=np.arange(len(xs)),
            brush=_make_brushes(colors, len(xs)),
            pen=None,
            size=size,
            hoverable=names is not None,
            hoverSize=size + 4,
            tip=lambda x, y, data: _escape_label(names[data]) if names else "",
            antialias=True,
        )
        if name is not None:
            points.sigClicked.connect(lambda *_: self.series_picked.emit(name))
        points.sigClicked.connect(
            lambda _, clicked_points, event: self.picked.emit(int(clicked_points[0].data()))
        )
        self._plot_item.addItem(points)
        return points

    def add_bars(
        self,
        heights: ArrayLike,
        colors: str | Sequence[str] = SERIES_COLORS[0],
        labels: Sequence[str] | None = None,
    ) -> pg.BarGraphItem:
        """Add clickable bars at x = 0, 1, ...

        `labels` are tooltips, and also tick labels if there are at most `MAX_TICK_LABELS`.
        """
        xs, ys = self._record_points(np.arange(np.size(heights)), heights, None, labels)
        bars = _ClickableBarGraph(
            labels, x=xs, height=np.nan_to_num(ys), brushes=_make_brushes(colors, len(xs))
        )
        bars.picked.connect(self.picked)
        self._plot_item.addItem(bars)
        if labels is not None:
            has_tick_labels = len(labels) <= MAX_TICK_LABELS
            self._plot_item.getAxis("bottom").setTicks(
                [list(enumerate(labels)) if has_tick_labels else []]
            )
        return bars

    def add_reference_line(
        self, value: float, vertical: bool = True, color: str = HIGHLIGHT_COLOR
    ) -> pg.InfiniteLine:
        """Add an infinite line at x = `value` if `vertical`, else at y = `value`."""
        line = pg.InfiniteLine(value, angle=90 if vertical else 0, pen=pg.mkPen(color))
        self._plot_item.addItem(line)
        return line

    def set_playhead(self, x: float | None) -> None:
        """Move the playhead to `x`, or hide it if `x` is None.

        It is a widget, since moving a scene item causes a second repaint of the window.
        """
        self._playhead_x = x
        self._position_playhead()

    def set_index_axis(self, count: int, first_label: int = 0) -> None:
        """Set the x axis to `count` positions 0, 1, ..., with tick labels starting at
        `first_label`.
        """
        step = _round_tick_step(count / MAX_INDEX_TICKS)
        tick_positions = range(-first_label % step, count, step)
        self._plot_item.getAxis("bottom").setTicks(
            [[(position, str(position + first_label)) for position in tick_positions]]
        )
        self._plot_item.setXRange(-0.5, max(count, 1) - 0.5, padding=0.01)

    def set_min_y_span(self, fraction: float) -> None:
        """Make the y axis span at least `fraction` of the largest absolute y value.

        This prevents a negligible change from looking like a trend.
        """
        y_values = np.array(
            [record[self._labels[1] or "y"] for record in self._records], dtype=float
        )
        y_values = y_values[np.isfinite(y_values)]
        self._plot_item.setLimits(minYRange=fraction * np.abs(y_values).max(initial=0) or None)

    def highlight_point(self, x: float, y: float) -> None:
        """Draw a ring around the point (`x`, `y`)."""
        ring = pg.ScatterPlotItem([x], [y], size=14, brush=None, pen=self._text_color)
        ring.setZValue(-1)  # Below the point, so that the point still receives clicks.
        self._plot_item.addItem(ring)

    def clear(self) -> None:
        """Remove all items, records, ticks and legend entries, and hide the playhead."""
        self._plot_item.clear()
        self._plot_item.getAxis("bottom").setTicks(None)
        self._records.clear()
        self._legend_colors.clear()
        self._update_legend()
        self.set_playhead(None)

    @property
    def records(self) -> list[dict[str, object]]:
        """One table row for each plotted point."""
        return list(self._records)

    def save_plot(self, path: Path) -> None:
        """Write the plot as .png or .svg, or `records` as .csv, by the suffix of `path`."""
        suffix = path.suffix.lower()
        if suffix not in FILE_TYPES.values():
            raise FileError(path, f"the suffix must be .png, .svg or .csv, got {suffix!r}")
        if suffix == ".csv":
            write_table(self._records, path)
            return
        with write_atomically(path) as temporary_path:
            if suffix == ".png":
                exporter = ImageExporter(self._plot_item)
                exporter.parameters()["width"] = EXPORT_WIDTH
                exporter.export(str(temporary_path))
            else:  # By Qt, since pyqtgraph's own exporter fails on the paths that Qt 6 writes.
                generator = QSvgGenerator()
                generator.setFileName(str(temporary_path))
                generator.setSize(self.size())
                generator.setViewBox(self.rect())
                generator.setResolution(self.logicalDpiX())
                with QPainter(generator) as painter:
                    self.render(painter)

    def prompt_save(self) -> None:
        """Ask for an output path and save the plot there."""
        with self._messages.catch_errors():
            if path := prompt_save_path(
                self, self._output_directory, "Save plot", self.file_name, FILE_TYPES
            ):
                self.save_plot(path)
                self._messages.show_message(f"Saved {path.name}.")

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        menu.addAction("Save as PNG, SVG or CSV…", self.prompt_save)
        menu.popup(event.globalPos())

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()

    def changeEvent(self, event: QEvent) -> None:
        # napari changes theme by restyling its window, which reaches every widget in it.
        if event.type() == QEvent.Type.StyleChange and "_text_color" in vars(self):
            self._apply_theme()
        super().changeEvent(event)

    def _position_playhead(self) -> None:
        self._playhead.setVisible(self._playhead_x is not None)
        if self._playhead_x is not None:
            view_box = self._plot_item.getViewBox()
            area, (low, high) = view_box.sceneBoundingRect().toRect(), view_box.viewRange()[0]
            x_offset = round((self._playhead_x - low) / (high - low) * area.width())
            self._playhead.setGeometry(area.left() + x_offset, area.top(), 1, area.height())

    def _apply_theme(self) -> None:
        viewer = current_viewer()
        theme = get_theme(viewer.theme if viewer else get_settings().appearance.theme)
        if theme.text.as_hex() == self._text_color:
            return
        self._text_color = theme.text.as_hex()
        self.setBackground(theme.background.as_hex())
        for side in ("bottom", "left"):
            self._plot_item.getAxis(side).setPen(theme.secondary.as_hex())
            self._plot_item.getAxis(side).setTextPen(self._text_color)
        self.legend.setDefaultTextColor(pg.mkColor(self._text_color))

    def _add_legend_entry(self, name: str | None, color: str) -> None:
        if name and self._has_legend:
            self._legend_colors[name] = color
            self._update_legend()

    def _update_legend(self) -> None:
        """Lay out the legend above the axes, and increase the plot's height by the legend's."""
        self.legend.setHtml(
            " &nbsp; ".join(
                f'<nobr><font color="{color}">●</font> {escape(name)}</nobr>'
                for name, color in self._legend_colors.items()
            )
        )
        self.legend.setTextWidth(max(self.width() - LEGEND_INDENT, 1))
        legend_height = round(self.legend.boundingRect().height()) if self._legend_colors else 0
        # Labels at the edges are cut without these margins.
        self._plot_item.layout.setContentsMargins(1, 6 + legend_height, 6, 5)
        if self._height is not None:  # Otherwise the layout decides.
            self.setFixedHeight(self._height + legend_height)

    def _record_points(
        self, x: ArrayLike, y: ArrayLike, series: str | None, names: Sequence[str] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        xs, ys = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
        x_label, y_label = self._labels
        self._records += [
            {"series": series, "name": name, x_label or "x": x_value, y_label or "y": y_value}
            for x_value, y_value, name in zip(xs, ys, names or [""] * len(xs), strict=True)
        ]
        return xs, ys


class _ClickableBarGraph(pg.BarGraphItem):
    picked = Signal(int)

    def __init__(self, labels: Sequence[str] | None, **options: Any) -> None:
        super().__init__(width=0.8, pen=pg.mkPen(None), **options)
        self._labels = labels

    def _get_bar_index(self, event: Any) -> int:
        return int(np.clip(round(event.pos().x()), 0, len(self.opts["x"]) - 1))

    def hoverEvent(self, event: Any) -> None:
        if self._labels and not event.isExit():
            self.setToolTip(_escape_label(self._labels[self._get_bar_index(event)]))

    def mouseClickEvent(self, event: Any) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            event.accept()
            self.picked.emit(self._get_bar_index(event))


def _round_tick_step(min_step: float) -> int:
    """Return the first of 1, 2, 5, 10, 20, ... that is at least `min_step`."""
    power = 10 ** math.floor(math.log10(max(min_step, 1)))
    return next(digit * power for digit in (1, 2, 5, 10) if digit * power >= min_step)


def _make_brushes(colors: str | Sequence[str], count: int) -> list[Any]:
    color_names = [colors] * count if isinstance(colors, str) else colors
    brushes = {name: pg.mkBrush(name) for name in set(color_names)}
    return [brushes[name] for name in color_names]


def _escape_label(text: str) -> str:
    return f"<nobr>{escape(text)}</nobr>"
