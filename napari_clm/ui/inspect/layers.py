"""The napari layers that the pages of the Inspect tab share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.utils import Colormap

from napari_clm.analysis.mosaic import Mosaic, PlacedVolume
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.scheme import Scheme
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.layers.managed_layer import ManagedLayer
from napari_clm.ui.layers.vectors import (
    get_outline_polylines,
    make_polyline_vectors,
    merge_colored_vectors,
)
from napari_clm.ui.tabs import Tab
from napari_clm.ui.widgets.plots import HIGHLIGHT_COLOR, get_series_color

LINE_WIDTH, POINT_SIZE = 1.6, 8.0  # Screen pixels.
LABEL_COLOR = "#8cff32"  # Distinct from all stage colors.
BOX_COLOR = "#4dd9d0"
# Low responses are transparent, so that the image is visible between the peaks.
RESPONSE_COLORS = Colormap(
    [[0.3, 0, 0.5, 0], [0.3, 0, 0.5, 0.1], [0.7, 0.1, 0.55, 0.55], [1, 0.85, 0.95, 0.9]],
    controls=[0, 0.5, 0.85, 1],
    name="responses",
)
VOLUME_RESPONSE_STYLE = {"colormap": "magma", "contrast_limits": (0.6, 1), "opacity": 0.85}
MAX_PROMINENT_BOXES = 3


@dataclass(frozen=True, eq=False)
class InspectFrame:
    """The content of the layers, in image pixels.

    `points` has shape (n, ndim), `trails` is napari Vectors data, and `labels` holds the rater's
    points. An image has the mosaics `templates` and `responses`. A volume has world coordinates,
    the (m, 8, 3) corners of patch `boxes`, and `response_volumes`.
    """

    scheme: Scheme
    points: FloatArray
    color: str = HIGHLIGHT_COLOR
    trails: FloatArray | None = None
    labels: FloatArray | None = None
    templates: Mosaic | None = None
    responses: Mosaic | None = None
    boxes: FloatArray | None = None
    response_volumes: Sequence[PlacedVolume] = ()


class InspectLayers:
    """Draw an `InspectFrame`, keeping marker sizes constant on the screen."""

    def __init__(self, canvas: Canvas) -> None:
        self.canvas = canvas
        self._frame: InspectFrame | None = None

        def get_overlay(name: str, kind: Any, **style: Any) -> ManagedLayer:
            return canvas.get_overlay(Tab.INSPECT, name, kind, **style)

        mosaic_style = {"contrast_limits": (0, 1), "rgb": False}
        if canvas.volume_layer is None:
            self.templates = get_overlay("Templates", "image", **mosaic_style)
            self.responses = get_overlay(
                "Responses", "image", colormap=RESPONSE_COLORS, **mosaic_style
            )
        else:
            self.responses = get_overlay("Responses", "image", **VOLUME_RESPONSE_STYLE)
            self.templates = get_overlay("Patch boxes", "vectors")
        self.lines = get_overlay("Outlines and trails", "vectors", opacity=0.9)
        self.labels = get_overlay(
            "Labels",
            "points",
            face_color=LABEL_COLOR,
            border_width=0,
            symbol="cross" if canvas.volume_layer is None else "x",
        )
        self.points = get_overlay(
            "Model's points", "points", border_color="black", border_width=0.15
        )
        self._marker_layers = (self.lines, self.labels, self.points)
        canvas.zoom_settled.connect(self._redraw_frame)

    def show_frame(self, frame: InspectFrame) -> None:
        """Replace the content of all layers with `frame`."""
        self._frame = frame
        screen_pixel = 1 / self.canvas.zoom
        width, size = LINE_WIDTH * screen_pixel, POINT_SIZE * screen_pixel
        if self.canvas.volume_layer is None:
            self._show_mosaic(self.templates, frame.templates)
            self._show_mosaic(self.responses, frame.responses)
        else:
            self._show_volume_patches(frame, screen_pixel)
        vector_shape = (2, frame.scheme.ndim)
        trails = np.empty((0, *vector_shape)) if frame.trails is None else frame.trails
        outlines = make_polyline_vectors(get_outline_polylines(frame.scheme, frame.points))
        outlines = outlines.reshape(-1, *vector_shape)
        lines, colors = merge_colored_vectors(
            (trails, get_series_color(0)), (outlines, frame.color)
        )
        self.lines.show_data(lines, edge_width=width, edge_color=colors)
        self.labels.show_data([] if frame.labels is None else frame.labels, size=1.3 * size)
        self.points.show_data(frame.points, size=size, face_color=frame.color)

    def hide(self) -> None:
        """Hide all layers."""
        self._frame = None
        for overlay in (self.templates, self.responses, *self._marker_layers):
            overlay.hide()

    def _show_volume_patches(self, frame: InspectFrame, screen_pixel: float) -> None:
        """Show the boxes, thinner if there are many, and on the slices the response maps."""
        boxes = self.canvas.get_volume_overlay(Tab.INSPECT, self.templates.name, "vectors")
        responses = self.canvas.get_volume_overlay(Tab.INSPECT, self.responses.name, "image")
        if frame.boxes is None or not len(frame.boxes):
            boxes.hide()
        else:
            width = LINE_WIDTH if len(frame.boxes) <= MAX_PROMINENT_BOXES else LINE_WIDTH / 3
            boxes.show_boxes(frame.boxes, edge_width=width * screen_pixel, edge_color=BOX_COLOR)
        is_rendering = self.canvas.viewer.dims.ndisplay == 3
        responses.show_volumes(() if is_rendering else frame.response_volumes)

    def _show_mosaic(self, overlay: ManagedLayer, mosaic: Mosaic | None) -> None:
        """Show `mosaic`, overwriting the layer's data in place if its extent is unchanged.

        Changing a layer's transform makes napari redraw every other layer.
        """
        layer = overlay.layer
        if mosaic is None:
            overlay.hide()
            return
        transform = {"scale": (mosaic.step, mosaic.step), "translate": tuple(mosaic.origin)}
        if (
            layer is None
            or not layer.visible
            or layer.data.shape != mosaic.values.shape
            or not all(
                np.array_equal(getattr(layer, name), value) for name, value in transform.items()
            )
        ):
            overlay.show_data(mosaic.values.copy(), **transform)
        else:
            layer.data[...] = mosaic.values
            layer.refresh(thumbnail=False, extent=False)
        if layer is None:
            self._move_below_markers(overlay)

    def _move_below_markers(self, image_overlay: ManagedLayer) -> None:
        layers = self.canvas.viewer.layers
        indices = [
            layers.index(marker.layer) for marker in self._marker_layers if marker.layer is not None
        ]
        if indices and image_overlay.layer is not None:
            layers.move(layers.index(image_overlay.layer), min(indices))

    def _redraw_frame(self) -> None:
        if self._frame is not None:
            self.show_frame(self._frame)


def drop_missing_points(points: FloatArray) -> FloatArray:
    """Return `points` without the NaN rows, which would make a layer's extent NaN."""
    return points[np.isfinite(points).all(axis=1)]
