"""Views of a model's PCA modes, for the Modes and Cascade pages."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from qtpy.QtCore import QSignalBlocker, Signal
from qtpy.QtWidgets import QLabel, QListWidget, QSpinBox, QWidget

from napari_clm.analysis.inspection.mode_strip import STRIP_CAPTIONS, render_mode_strip
from napari_clm.core.scheme import Scheme
from napari_clm.methods.modes import Modes
from napari_clm.ui.messages import Messages
from napari_clm.ui.widgets.controls import create_column, create_row
from napari_clm.ui.widgets.gallery import (
    CaptionedImage,
    create_blank_pixmap,
    draw_polylines,
    render_pixmap,
)
from napari_clm.ui.widgets.number_input import configure_number_boxes
from napari_clm.ui.widgets.plots import HIGHLIGHT_COLOR, Plot

LARGE_CELL_SIDE, MODE_LIST_WIDTH = 220, 150


class ModeStrip(QWidget):
    """Show a mode at -3, 0 and +3 standard deviations, as in the papers' Fig. 1 and Table 2."""

    def __init__(self, side: int, *, captions: bool = True) -> None:
        super().__init__()
        self.side = side
        self.cells = [CaptionedImage(side, caption) for caption in STRIP_CAPTIONS.values()]
        self.setLayout(create_row(*self.cells))
        for cell in self.cells:
            cell.caption.setVisible(captions)

    def show_mode(
        self,
        scheme: Scheme,
        modes: Modes,
        mode: int,
        *,
        patches: bool = True,
        color: str = HIGHLIGHT_COLOR,
    ) -> None:
        """Render `mode` as patches, or as outlines if it has none or `patches` is false."""
        strip = render_mode_strip(scheme, modes, mode, self.side if patches else None)
        for widget, cell in zip(self.cells, strip, strict=True):
            if cell.texture is not None:
                widget.image_label.setPixmap(render_pixmap(cell.texture.values, self.side))
                continue
            center, width = cell.box.mean(axis=0), np.ptp(cell.box[:, 0])
            points, mean_points, *lines = (
                (part - center) / width for part in (cell.points, cell.mean_points, *cell.outlines)
            )
            lines = lines or list(np.stack([mean_points, points], axis=1))
            pixmap = draw_polylines(create_blank_pixmap(self.side), lines, color, points)
            widget.image_label.setPixmap(pixmap)


class ModeBrowser(QWidget):
    """A list of modes beside a large strip of the selected one. `picked` carries a mode's index."""

    picked = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.mode_list = QListWidget()
        self.mode_list.setFixedWidth(MODE_LIST_WIDTH)
        self.strip = ModeStrip(LARGE_CELL_SIDE)
        self.setLayout(create_row(self.mode_list, None, self.strip, None))
        self.mode_list.currentRowChanged.connect(self.picked)

    def show_mode(self, scheme: Scheme, modes: Modes, mode: int) -> None:
        """List all `modes` with their fractions of the variance, and render `mode`."""
        fractions = modes.variances / modes.variances.sum()
        texts = [f"Mode {number}: {fraction:.1%}" for number, fraction in enumerate(fractions, 1)]
        items = map(self.mode_list.item, range(self.mode_list.count()))
        with QSignalBlocker(self.mode_list):
            if texts != [item.text() for item in items]:
                self.mode_list.clear()
                self.mode_list.addItems(texts)
            self.mode_list.setCurrentRow(mode)
        self.strip.show_mode(scheme, modes, mode)


class ModeScatter(QWidget):
    """Plot the training images' scores on two modes, in standard deviations."""

    picked = Signal(int)

    def __init__(self, messages: Messages, output_directory: Path, height: int) -> None:
        super().__init__()
        self.plot = Plot(messages, output_directory, height=height)
        self.plot.setToolTip("The training images. Click one to open it.")
        self.plot.picked.connect(self.picked)
        self.x_mode, self.y_mode = QSpinBox(minimum=1, value=1), QSpinBox(minimum=1, value=2)
        self._content: tuple[Modes, Sequence[str], str | Sequence[str], int | None] | None = None
        configure_number_boxes(self.x_mode, self.y_mode)
        for box in (self.x_mode, self.y_mode):
            box.valueChanged.connect(self._draw_scatter)
        axes = create_row(QLabel("Modes"), self.x_mode, QLabel("and"), self.y_mode, None)
        self.setLayout(create_column(self.plot, axes))

    @property
    def mode_numbers(self) -> tuple[int, int]:
        """The modes of the x and y axes, counted from 1."""
        count = len(self._content[0].variances) if self._content else 1
        return min(self.x_mode.value(), count), min(self.y_mode.value(), count)

    def show_modes(
        self, modes: Modes, names: Sequence[str], colors: str | Sequence[str], current: int | None
    ) -> None:
        """Plot one point per training image, and highlight the one at index `current`."""
        self._content = (modes, names, colors, current)
        self.setVisible(len(modes.variances) > 0)
        for box in (self.x_mode, self.y_mode):
            box.setMaximum(max(len(modes.variances), 2))
        self._draw_scatter()

    def _draw_scatter(self) -> None:
        self.plot.clear()
        if self._content is None or not len(self._content[0].variances):
            return
        modes, names, colors, current = self._content
        axes = [number - 1 for number in self.mode_numbers]
        x, y = (modes.scores[:, axes] / np.sqrt(modes.variances[axes])).T
        self.plot.set_labels(*(f"mode {axis + 1} (sd)" for axis in axes))
        self.plot.add_scatter(x, y, colors, names)
        if current is not None:
            self.plot.highlight_point(x[current], y[current])
