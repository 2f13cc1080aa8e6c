"""The selected landmark on the example volume, in the same three planes as the canvas."""

from typing import Any

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QPainter

from napari_clm.core.image import Image
from napari_clm.core.progress import Progress
from napari_clm.project.records import ProjectImage
from napari_clm.project.session import Session
from napari_clm.ui.annotate.magnifier import ExampleMagnifier, paint_reticle
from napari_clm.ui.annotate.markers import GRAY
from napari_clm.ui.layers import slice_painter
from napari_clm.ui.layers.image_layer import select_display_window
from napari_clm.ui.layers.slice_geometry import PANE_GAP, PLANE_AXES, Pane, compute_view_matrix
from napari_clm.ui.layers.slice_renderer import render_slice
from napari_clm.ui.layers.slice_sampling import downsample_volume
from napari_clm.ui.layers.volume_layer import VolumeLayerController

MAX_EXAMPLE_BYTES = 256 * 2**20
MARKER_SIZE = 5  # Screen pixels.
CONTEXT_FACTOR = 2  # A slice shows less of an object than a projection, so it needs a wider view.
MIN_VOXEL_COUNT = 32  # Across a pane; fewer would show no context.


class VolumeExample(ExampleMagnifier):
    """Three slices through the selected landmark. A CT window preset applies to them too."""

    def __init__(self, session: Session, volume_layer: VolumeLayerController) -> None:
        super().__init__(session, volume_layer)
        self._volume_layer = volume_layer

    @staticmethod
    def _load_image(source: ProjectImage, progress: Progress) -> Image | None:
        image = ExampleMagnifier._load_image(source, progress)
        return image and downsample_volume(image, MAX_EXAMPLE_BYTES)

    def _paint_image(self, painter: QPainter, image: Image) -> None:
        volume_layer, grid = self._volume_layer, image.grid
        width = (self.width() + PANE_GAP) // len(PLANE_AXES)
        max_scale = width / (MIN_VOXEL_COUNT * float(grid.voxel_size.min()))
        scale: float = min(self.scale / CONTEXT_FACTOR, max_scale)
        matrix = scale * compute_view_matrix(image, follow_voxels=volume_layer.follows_voxels)
        limits = volume_layer.contrast_limits
        if not volume_layer.window_preset:
            limits = select_display_window(image, volume_layer.uses_file_window).limits
        limits = volume_layer.orient_limits(limits)
        points = np.array([point for point, _ in self.markers])
        for index, (plane, axes) in enumerate(PLANE_AXES.items()):
            rectangle = (0, index * width, self.height(), width - PANE_GAP)
            pane = Pane(plane, rectangle, grid, axes @ matrix, self.center)
            bounds = slice_painter.get_pane_rectangle(pane)
            painter.setClipRect(bounds)
            painter.drawImage(bounds, render_slice(image, pane, limits, self.devicePixelRatioF()))
            styles: list[Any] = ["disc", MARKER_SIZE, QColor(GRAY), QColor("black")]
            symbols, sizes, face_colors, border_colors = ([item] * len(points) for item in styles)
            slice_painter.paint_markers(
                painter, pane, points, symbols, sizes, face_colors, border_colors
            )
            paint_reticle(painter, bounds.center())
            alignment = Qt.AlignmentFlag.AlignBottom | Qt.AlignmentFlag.AlignLeft
            color = slice_painter.PLANE_COLORS[plane]
            slice_painter.paint_caption(painter, pane, alignment, plane.value, color)
        painter.setClipping(False)
