"""Views of one cascade stage: its images, mean image, shape modes and pruning history."""

from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtGui import QPixmap, QResizeEvent
from qtpy.QtWidgets import QWidget

from napari_clm.analysis.inspection.cascade_subsets import StageImage
from napari_clm.core.example import get_display_name
from napari_clm.methods.model import Stage
from napari_clm.methods.modes import get_shape_modes
from napari_clm.ui.inspect.mode_views import ModeStrip
from napari_clm.ui.messages import Messages
from napari_clm.ui.widgets.controls import create_column, create_row
from napari_clm.ui.widgets.gallery import (
    CaptionedImage,
    Gallery,
    create_blank_pixmap,
    render_pixmap,
)
from napari_clm.ui.widgets.plots import Plot, get_series_color

MEAN_SIDE, CELL_SIDE = 116, 56
THUMBNAIL_SIDES = {False: 41, True: 84}  # By whether the gallery is in the wide dock.


class StageView(QWidget):
    """Show the mean of a stage's training images, and its first two shape modes."""

    def __init__(self) -> None:
        super().__init__()
        self.mean = CaptionedImage(MEAN_SIDE, "mean image")
        self.strips = [ModeStrip(CELL_SIDE, captions=False), ModeStrip(CELL_SIDE)]
        self.setLayout(create_row(self.mean, create_column(*self.strips)))

    def show_stage(self, stage: Stage, index: int, images: Sequence[StageImage]) -> None:
        """Show the stage at `index`, whose training images are `images`."""
        self.mean.image_label.setPixmap(render_mean_image(images, MEAN_SIDE))
        show_stage_modes(self.strips, stage, index)


def render_mean_image(images: Sequence[StageImage], side: int) -> QPixmap:
    """Render the mean thumbnail of `images`; a black square if there are none."""
    if not images:
        return create_blank_pixmap(side)
    return render_pixmap(np.mean([image.thumbnail for image in images], axis=0), side)


def show_stage_modes(strips: Sequence[ModeStrip], stage: Stage, index: int) -> None:
    """Show the first shape modes of the stage at `index`, one in each of `strips`."""
    modes = get_shape_modes(stage.model.shape)
    for mode, strip in enumerate(strips):
        strip.setToolTip(f"This stage's shape mode {mode + 1}.")
        strip.show_mode(stage.model.scheme, modes, mode, color=get_series_color(index))


class StageGallery(Gallery):
    """A stage's training images. In the page it is as tall as its rows, and so never scrolls."""

    def __init__(self) -> None:
        super().__init__(THUMBNAIL_SIDES[False], row_count=1)
        self.setSelectionMode(Gallery.SelectionMode.ExtendedSelection)
        self._images: Mapping[str, StageImage] = {}
        self.set_wide(False)

    @property
    def digests(self) -> list[str]:
        return list(self._images)

    @property
    def selected_digests(self) -> list[str]:
        digests = self.digests
        return [digests[index.row()] for index in self.selectedIndexes()]

    def show_images(self, images: Mapping[str, StageImage]) -> None:
        """Show `images`, which are keyed by digest."""
        self.clearSelection()
        self._images = images
        self.set_thumbnails(
            [image.thumbnail for image in images.values()],
            [get_display_name(image.source) for image in images.values()],
        )
        self._update_height()

    def set_wide(self, is_wide: bool) -> None:
        """Switch between large thumbnails that scroll, and small ones that do not."""
        self._is_wide, policies = is_wide, Qt.ScrollBarPolicy
        self.setVerticalScrollBarPolicy(
            policies.ScrollBarAsNeeded if is_wide else policies.ScrollBarAlwaysOff
        )
        self.set_side(THUMBNAIL_SIDES[is_wide])
        self.show_images(self._images)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._update_height()

    def _update_height(self) -> None:
        if self._is_wide:
            self.setMinimumHeight(0)
            self.setMaximumHeight(self.screen().size().height())
            return
        cell = self.gridSize()
        column_count = max((self.viewport().width() - 1) // cell.width(), 1)
        self.set_row_count(max(ceil(self.count() / column_count), 1))


class PruningPlot(Plot):
    """Plot the mean error against the subset size for each stage's pruning iterations."""

    def __init__(self, messages: Messages, output_directory: Path) -> None:
        super().__init__(
            messages, output_directory, "images left", "error (px)", height=160, legend=True
        )
        self.setToolTip(
            "Each round, from the right, drops the images above the mean error, until the mean is "
            "under the subset error (the level line). The chosen stage shows each image's too."
        )

    def show_stages(
        self, stages: Sequence[Stage], selected_stage: int, threshold: float | None
    ) -> None:
        """Plot all stages, per-image errors for `selected_stage`, and `threshold` in pixels."""
        self.clear()
        for index, stage in enumerate(stages):
            sizes = [len(iteration.image_digests) for iteration in stage.rounds]
            if index == selected_stage:
                errors = np.concatenate([iteration.errors for iteration in stage.rounds])
                self.add_scatter(
                    np.repeat(sizes, sizes), errors, get_series_color(index) + "70", size=4
                )
            means = [np.mean(iteration.errors) for iteration in stage.rounds]
            self.add_line(
                sizes, means, get_series_color(index), f"stage {index + 1}", show_markers=True
            )
        self.set_index_axis(1 + sum(len(stage.model.training_images) for stage in stages))
        if threshold is not None:
            self.add_reference_line(threshold, vertical=False, color=get_series_color(-1))
