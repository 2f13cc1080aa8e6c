"""The two plots of the Shape page. They are saved with the figure functions of the Python API."""

from pathlib import Path

import numpy as np
import pyqtgraph as pg
from qtpy.QtCore import Signal
from qtpy.QtGui import QContextMenuEvent
from qtpy.QtWidgets import QSizePolicy

from napari_clm.analysis.morphometrics.deformation import Deformation, DeformationStyle
from napari_clm.analysis.morphometrics.scatter import Scatter
from napari_clm.ui.messages import Messages
from napari_clm.ui.widgets.plots import HIGHLIGHT_COLOR, SERIES_COLORS, Plot

MIN_HEIGHT = 130
MAX_LEGEND_LABEL_LENGTH = 24
MAX_LARGE_MARKERS = 500
GRID_COLOR = "#8a8a8a"
PANEL_GAP = 0.08  # In units of centroid size.


class _ShapePlot(Plot):
    """A plot that fills the height that it is given. The page's menu saves it."""

    def __init__(self, messages: Messages, output_directory: Path) -> None:
        super().__init__(messages, output_directory, legend=True, height=None)
        self.setMinimumHeight(MIN_HEIGHT)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        event.ignore()


class ScatterPlot(_ShapePlot):
    """One clickable point for each image."""

    image_picked = Signal(int)
    """The clicked image's index in the analysis."""

    def __init__(self, messages: Messages, output_directory: Path) -> None:
        super().__init__(messages, output_directory)
        self.scatter: Scatter | None = None
        self._highlighted_index: int | None = None
        self._ring = pg.ScatterPlotItem(size=14, brush=None, pen=pg.mkPen(GRID_COLOR, width=2))
        self._ring.setZValue(-1)  # Below the points, so that they receive the clicks.

    def show_scatter(self, scatter: Scatter, names: list[str]) -> None:
        """Draw `scatter`, with the images' `names` as tooltips."""
        self.scatter = scatter
        self.clear()
        self.set_labels(scatter.x_label, scatter.y_label)
        has_position = np.isfinite(scatter.x + scatter.y)
        for series in scatter.series:
            indices, label = series.indices[has_position[series.indices]], series.label
            if len(label) > MAX_LEGEND_LABEL_LENGTH:
                label = f"{label[: MAX_LEGEND_LABEL_LENGTH // 2]}…{label[-10:]}"
            points = self.add_scatter(
                scatter.x[indices],
                scatter.y[indices],
                series.color,
                [names[index] for index in indices],
                size=7 if len(names) <= MAX_LARGE_MARKERS else 4,
                name=label or None,
            )
            points.sigClicked.connect(
                lambda _, spots, event, indices=indices: self.image_picked.emit(
                    int(indices[spots[0].data()])
                )
            )
        item = self.getPlotItem()
        item.addItem(self._ring, ignoreBounds=True)
        item.setAspectLocked(scatter.has_equal_scales)
        self.highlight_image(self._highlighted_index)
        item.enableAutoRange()

    def highlight_image(self, index: int | None) -> None:
        """Draw a ring around the point of the image at `index`, or with None remove it."""
        self._highlighted_index = index
        if self.scatter is not None:
            # A slice is empty where the index belongs to an analysis that is not drawn yet.
            rows = slice(0) if index is None else slice(index, index + 1)
            self._ring.setData(self.scatter.x[rows], self.scatter.y[rows])


class DeformationPlot(_ShapePlot):
    """A deformation as a grid or arrows. In 3-D, its three projections lie side by side."""

    def __init__(self, messages: Messages, output_directory: Path) -> None:
        super().__init__(messages, output_directory)
        item = self.getPlotItem()
        item.hideAxis("left")
        item.hideAxis("bottom")
        item.setAspectLocked(True)

    def show_deformation(
        self, deformation: Deformation, style: DeformationStyle, magnification: float
    ) -> None:
        """Draw `deformation`, multiplied by `magnification`."""
        self.clear()
        item, left = self.getPlotItem(), 0.0
        projections = deformation.compute_projections(style, magnification)
        line_color = GRID_COLOR if style is DeformationStyle.GRID else HIGHLIGHT_COLOR
        bottom = min(np.nanmin(projection.lines[:, 1]) for projection in projections)
        for projection in projections:
            low, high = np.nanmin(projection.lines[:, 0]), np.nanmax(projection.lines[:, 0])
            offset = np.array([left - low, 0])
            for lines, color in (
                (projection.lines, line_color),
                (projection.outlines, SERIES_COLORS[0]),
            ):
                item.plot(*(lines + offset).T, pen=color, connect="finite", antialias=True)
            points = projection.points + offset
            size = 5 if len(points) < 60 else 3
            item.addItem(pg.ScatterPlotItem(*points.T, size=size, pen=None, brush=SERIES_COLORS[0]))
            if projection.label:
                text = pg.TextItem(projection.label, GRID_COLOR, anchor=(0.5, 0))
                text.setPos(left + (high - low) / 2, bottom)
                item.addItem(text)
            left += float(high - low) + PANEL_GAP
        item.enableAutoRange()
