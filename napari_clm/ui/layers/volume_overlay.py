"""Overlays in a volume's world coordinates, shown on its three slices and in the 3-D view."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from qtpy.QtGui import QColor, QPainter

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.voxel_grid import VoxelGrid
from napari_clm.ui.layers import slice_painter, slice_sections
from napari_clm.ui.layers.managed_layer import LayerType, ManagedLayer
from napari_clm.ui.layers.qimage import convert_to_qimage, convert_to_uint8
from napari_clm.ui.layers.slice_geometry import Pane
from napari_clm.ui.layers.slice_sampling import resample_for_rendering, sample_slice
from napari_clm.ui.layers.slice_sections import IndexedVectors

if TYPE_CHECKING:
    from napari.components import ViewerModel

DEFAULT_MARKER_SIZE = 10  # Screen pixels.
RENDERING_BLENDING = "translucent_no_depth"  # Points inside the volume stay visible.

type PlacedVolume = tuple[NDArray[Any], FloatArray]


class VolumeOverlay(ManagedLayer):
    """A `ManagedLayer` whose points and vectors have three world coordinates.

    It is painted on the slices, and is a napari layer only while napari's display is 3-D. These
    napari attributes apply on the slices, from the style or from `show_data`:

    - points: `size`, `canvas_size_limits`, `symbol`, `face_color`, `border_color` and `text`
    - vectors: `edge_width` and `edge_color`
    - image: `colormap` (a name), `contrast_limits` and `opacity`

    Sizes are in world units at `Canvas.zoom`, as in 2-D. `on_changed` requests a repaint.
    """

    def __init__(
        self,
        viewer: ViewerModel,
        name: str,
        layer_type: LayerType,
        style: dict[str, Any],
        on_changed: Callable[[], None],
    ) -> None:
        super().__init__(viewer, name, layer_type, {"blending": RENDERING_BLENDING} | style, ndim=3)
        self._on_changed = on_changed
        self._make_sections: Callable[[Pane], IndexedVectors] | None = None
        self._section_colors: Any = None
        self._volumes: list[tuple[NDArray[Any], VoxelGrid]] = []
        self._volume_corners = np.empty((0, 8, 3))

    def show_data(self, data: ArrayLike, **attributes: Any) -> None:
        """Show (n, 3) points or (k, 2, 3) vectors. An image overlay takes `show_volumes`."""
        self._make_sections = None
        super().show_data(data, **attributes)

    def show_boxes(self, corners: FloatArray, **attributes: Any) -> None:
        """Show boxes in a vectors overlay: their sections on the slices, their edges in 3-D.

        `corners` has shape (n, 8, 3), ordered as `VoxelGrid.corners`. `edge_color` is one color,
        or one for each box.
        """
        make_sections = partial(slice_sections.make_box_sections, corners)
        self._show_shapes(slice_sections.make_box_wireframes(corners), make_sections, attributes)

    def show_ellipsoids(
        self, centers: FloatArray, covariances: FloatArray, **attributes: Any
    ) -> None:
        """Show the 1-sigma outlines of (n, 3, 3) `covariances` at (n, 3) `centers`."""
        self._show_shapes(
            slice_sections.make_ellipsoid_wireframes(centers, covariances),
            lambda pane: slice_sections.make_ellipsoid_silhouettes(
                centers, covariances, pane.matrix
            ),
            attributes,
        )

    def show_volumes(self, volumes: Sequence[PlacedVolume], **attributes: Any) -> None:
        """Show 3-D arrays, each with its (4, 4) index-to-world affine, in an image overlay.

        They are resampled on the slices, where low values and NaN are transparent. The 3-D view
        shows the first.
        """
        self._volumes = [(values, VoxelGrid(values.shape, affine)) for values, affine in volumes]
        self._volume_corners = np.array([grid.corners for _, grid in self._volumes])
        if volumes:
            samples, affine = resample_for_rendering(*self._volumes[0])
            self.show_data(samples, affine=self._affine @ affine, **attributes)
        else:
            self.hide()

    def create_empty_layer(self) -> None:
        """Do nothing, since a 3-D layer would give napari a slider for its first axis."""

    def get_layer_fault(self) -> str | None:
        """Return None, since no click edits through this overlay's layer."""
        return None

    def reset_layer(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        if self._viewer.dims.ndisplay == 3:
            super().redraw()
        else:
            self._on_changed()

    def paint_pane(self, painter: QPainter, pane: Pane, zoom: float) -> None:
        """Paint the content on `pane`. `zoom` converts the sizes to screen pixels."""
        if self._content is None or not self.is_shown:
            return
        data, style = self._content[0], self._style | self._content[1]
        if self._layer_type == "image":
            corners = pane.project_points(self._volume_corners)
            is_cut = (corners[..., 2].min(axis=1) <= 0) & (corners[..., 2].max(axis=1) >= 0)
            for index in np.flatnonzero(is_cut):
                _paint_volume(painter, pane, *self._volumes[index], corners[index], style)
        elif self._layer_type == "points":
            _paint_points(painter, pane, np.asarray(data, dtype=float), style, zoom)
        else:
            colors = style.get("edge_color", "white")
            if self._make_sections is not None:
                data, indices = self._make_sections(pane)
                colors = _select_colors(self._section_colors or colors, indices)
            width = style.get("edge_width", 1 / zoom) * zoom
            slice_painter.paint_segments(
                painter, pane, np.asarray(data), _convert_colors(colors, len(data)), width
            )

    def _show_shapes(
        self,
        wireframes: IndexedVectors,
        make_sections: Callable[[Pane], IndexedVectors],
        attributes: dict[str, Any],
    ) -> None:
        vectors, indices = wireframes
        self._section_colors = None
        if not isinstance(colors := attributes.get("edge_color", ""), str):
            self._section_colors = list(colors)
            attributes["edge_color"] = _select_colors(colors, indices)
        self.show_data(vectors, **attributes)
        self._make_sections = make_sections


def _select_colors(colors: Any, indices: Sequence[int] | NDArray[Any]) -> Any:
    return colors if isinstance(colors, str) else [colors[index] for index in indices]


def _convert_colors(colors: Any, count: int) -> list[QColor]:
    """Return `count` colors from one name or RGBA tuple, or from a sequence of either."""
    if isinstance(colors, str):
        return [QColor(colors)] * count
    if len(colors) and np.isreal(colors[0]) is True:
        return [QColor.fromRgbF(*colors)] * count
    items = colors.tolist() if isinstance(colors, np.ndarray) else colors
    keys = [item if isinstance(item, str) else tuple(item) for item in items]
    by_key = {
        key: QColor(key) if isinstance(key, str) else QColor.fromRgbF(*key) for key in {*keys}
    }
    return [by_key[key] for key in keys]


def _paint_points(
    painter: QPainter, pane: Pane, points: FloatArray, style: dict[str, Any], zoom: float
) -> None:
    count = len(points)
    diameters = np.multiply(style.get("size", DEFAULT_MARKER_SIZE / zoom), zoom)
    diameters = np.clip(diameters, *style.get("canvas_size_limits", (0, np.inf)))
    slice_painter.paint_markers(
        painter,
        pane,
        points,
        np.broadcast_to(style.get("symbol", "disc"), count).tolist(),
        np.broadcast_to(diameters, count).tolist(),
        _convert_colors(style.get("face_color", "white"), count),
        _convert_colors(style.get("border_color", "black"), count),
    )
    if text := style.get("text"):
        color = QColor(text["color"]["constant"])
        texts = [string.strip() for string in text["string"]["array"]]
        slice_painter.paint_labels(painter, pane, points, texts, color)


def _paint_volume(
    painter: QPainter,
    pane: Pane,
    values: NDArray[Any],
    grid: VoxelGrid,
    corners: FloatArray,
    style: dict[str, Any],
) -> None:
    """Resample `values` around their projected `corners` on `pane`, and blend them in color."""
    pane_start = np.array(pane.rectangle[:2])
    start = np.maximum(corners.min(axis=0)[:2], pane_start).astype(int)
    stop = np.minimum(corners.max(axis=0)[:2] + 1, pane_start + pane.rectangle[2:]).astype(int)
    if (stop <= start).any():
        return
    rectangle = (*start.tolist(), *(stop - start).tolist())
    region = replace(pane, rectangle=rectangle, center=pane.to_world((start + stop) / 2))
    levels = convert_to_uint8(
        sample_slice(values, grid, region), style.get("contrast_limits", (0, 1))
    )
    colors = _make_palette(style.get("colormap", "gray"), style.get("opacity", 1)).take(levels, 0)
    painter.drawImage(slice_painter.get_pane_rectangle(region), convert_to_qimage(colors))


@lru_cache(maxsize=8)
def _make_palette(colormap: str, opacity: float) -> NDArray[np.uint8]:
    """Return the (256, 4) RGBA colors of the named `colormap`, with alpha rising to `opacity`."""
    from napari.utils.colormaps import ensure_colormap

    ramp = np.linspace(0, 1, 256)
    palette = ensure_colormap(colormap).map(ramp)
    palette[:, 3] = ramp * opacity
    return np.asarray(255 * palette, np.uint8)
