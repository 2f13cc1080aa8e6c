"""Display-only napari layers that are created once, and recreated if they are deleted."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from qtpy.QtCore import QObject, QTimer

from napari_clm.core.frozen_model import FloatArray
from napari_clm.ui.layers.stray_windows import suppress_stray_windows

if TYPE_CHECKING:
    from napari.components import ViewerModel
    from napari.layers import Layer

LayerType = Literal["image", "points", "vectors"]

DEFAULT_STYLES: dict[LayerType, dict[str, Any]] = {
    "image": {},
    "points": {},
    "vectors": {"vector_style": "line"},
}
ROLE_METADATA_KEY = "napari-clm"  # The metadata key that identifies the plugin's layers.
MIN_OPACITY = 0.5  # A layer must be more opaque than this to dominate what is seen.


class ManagedLayer(QObject):
    """A layer in pixel coordinates, visible while it has data, unless it is disabled or hidden.

    Adding a layer is sixty times slower than changing its data, so the layer is created on first
    use and then reused.

    Attributes
    ----------
    on_edited : callable or None
        Called with the (n, 2) points before and after an edit with napari's tools. The layer's data
        is then restored.
    locked : bool
        Whether the napari layer is created locked, and is checked by `CanvasGuard`.
    """

    def __init__(
        self,
        viewer: ViewerModel,
        name: str,
        layer_type: LayerType,
        style: dict[str, Any],
        ndim: int = 2,
    ) -> None:
        super().__init__()
        self.on_edited: Callable[[FloatArray, FloatArray], None] | None = None
        self.locked = False
        self._viewer = viewer
        self.name = name
        self._layer_type = layer_type
        self._style = DEFAULT_STYLES[layer_type] | style
        if layer_type != "image":
            self._style["ndim"] = ndim
        self._layer: Any = None
        self._content: tuple[Any, dict[str, Any]] | None = None
        self._applied_attributes: dict[str, Any] = {}
        self._is_stale = False
        self._is_drawing = False
        self._is_enabled = True
        self._is_hidden_by_user = False
        self._affine = np.eye(ndim + 1)
        self._blending = ""

    @property
    def layer(self) -> Layer | None:
        """The napari layer, or None if it is not in the viewer."""
        return self._layer if self._layer in self._viewer.layers else None

    @property
    def is_shown(self) -> bool:
        """Whether the layer is meant to be visible, whatever the user has done to it."""
        return self._content is not None and self._is_enabled and len(self._content[0]) > 0

    def get_layer_fault(self) -> str | None:
        """Return how the layer of a shown overlay misrepresents its content, as a predicate."""
        if (layer := self.layer) is None:
            return "was deleted"
        if not layer.visible:
            return "is hidden"
        if layer.opacity <= MIN_OPACITY or layer.blending != self._blending:
            return "is transparent"
        corners = np.array([(0, 0), (1, 0), (0, 1)])
        world_corners = [layer.data_to_world(corner)[-2:] for corner in corners]
        if not np.allclose(world_corners, corners @ self._affine[:2, :2]):
            return "was moved, scaled or rotated"
        if self._layer_type == "image" and self._content and layer.data is not self._content[0]:
            return "holds other data"
        return None

    def reset_layer(self) -> None:
        """Undo each change that `get_layer_fault` reports, if the overlay is `locked`."""
        if self.locked and self.layer is not None:
            layer, self._is_hidden_by_user = self._layer, False
            layer.opacity, layer.blending, layer.affine = 1, self._blending, self._affine
            layer.scale, layer.translate, layer.rotate, layer.shear = (1, 1), (0, 0), 0, (0,)
            self._applied_attributes, self._is_stale = {}, True
        self.redraw()

    def show_data(self, data: ArrayLike, **attributes: Any) -> None:
        """Set the data and then, in order, any of the layer's attributes."""
        self._content, self._is_stale = (data, attributes), True
        self.redraw()

    def create_empty_layer(self) -> None:
        """Create an empty points or vectors layer in advance, unless the layer exists."""
        if self.layer is None:
            self._create_layer(None)
            self._applied_attributes, self._is_stale = {}, True
            self.redraw()

    def hide(self) -> None:
        """Discard the content and hide the layer."""
        self._content = None
        self.redraw()

    def set_enabled(self, enabled: bool) -> None:
        """Set whether the layer may be visible, and reset its mode to pan and zoom."""
        self._is_enabled = enabled
        if self.layer is not None:
            self._layer.mode = "pan_zoom"
        self.redraw()

    def set_scale(self, relative_spacing: FloatArray) -> None:
        """Scale the layer by the (ndim,) `relative_spacing` of the image's pixels."""
        affine = np.diag([*relative_spacing, 1.0])
        if not np.array_equal(affine, self._affine):
            self._affine = affine
            if self.layer is not None:
                self._layer.affine = affine

    def redraw(self) -> None:
        """Synchronize the layer with its content, creating the layer if necessary."""
        if self._content is None or not self.is_shown:
            if self.layer is not None and self._layer.visible:
                self._is_drawing = True
                self._layer.visible = False
                self._is_drawing = False
            return
        if self._is_hidden_by_user and self.layer is not None and self._layer_type != "image":
            return  # A hidden layer with text cannot be resized; it is updated when it is shown.
        data, attributes = self._content
        if self._layer_type != "image":
            data = np.array(data, dtype=float)  # napari's tools change it in place.
        self._is_drawing = True
        try:
            if self.layer is None:
                self._create_layer(data)
                self._applied_attributes, self._is_stale = {}, True
            if not (self._layer.visible or self._is_hidden_by_user):
                self._layer.visible = True
            if self._is_stale:
                self._update_layer(data, attributes)
        finally:
            self._is_drawing = self._is_stale = False

    def remove(self) -> None:
        """Remove the layer from the viewer."""
        if self.layer is not None:
            self._viewer.layers.remove(self._layer)

    def _update_layer(self, data: Any, attributes: dict[str, Any]) -> None:
        """Assign only the data and attributes that changed, since each assignment redraws."""
        if self._layer_type == "image" or data.shape != self._layer.data.shape:
            self._layer.data, self._applied_attributes = data, {}
        elif not np.array_equal(data, self._layer.data):
            # Assigning would redraw the thumbnail and measure every layer: most of a drag's cost.
            self._layer.data[...] = data
            self._layer.refresh(thumbnail=False, highlight=False)
        for name, value in attributes.items():
            if not _is_equal(value, self._applied_attributes.get(name)):
                setattr(self._layer, name, value)
        self._applied_attributes = attributes

    def _create_layer(self, data: Any) -> None:
        layers = self._viewer.layers
        selected_layers, camera = set(layers.selection), self._viewer.scene.camera
        camera_state = (camera.center, camera.zoom)
        add_layer = getattr(self._viewer, f"add_{self._layer_type}")
        with suppress_stray_windows():
            self._layer = add_layer(
                data,
                name=self.name,
                affine=self._affine,
                metadata={ROLE_METADATA_KEY: "overlay"},
                **self._style,
            )
        self._is_hidden_by_user = False
        self._layer.events.visible.connect(self._on_visibility_changed)
        self._layer.locked, self._blending = self.locked, self._layer.blending
        self._layer.events.mode.connect(self._reject_transform_mode)
        self._layer.help = ""  # napari's hint offers its own tools, "use <2> for add points".
        if self._layer_type == "points":
            self._layer.events.data.connect(self._on_data_changed)
        if selected_layers:
            layers.selection = selected_layers
        camera.center, camera.zoom = camera_state

    def _on_visibility_changed(self) -> None:
        if not self._is_drawing:
            self._is_hidden_by_user = not self._layer.visible
            if self._layer.visible and self.is_shown:
                self.redraw()

    def _reject_transform_mode(self) -> None:
        """Leave transform mode, in which a dragged layer would show points at wrong positions."""
        if self._layer.mode == "transform":
            self._layer.mode = "pan_zoom"

    def _on_data_changed(self, event: Any) -> None:
        if not self._is_drawing and event.action in ("added", "removed", "changed"):
            QTimer.singleShot(0, self._restore_data)  # Once napari's tool has finished.

    def _restore_data(self) -> None:
        if self.layer is None or self._content is None:
            return
        self._layer.selected_data = set()
        if self.on_edited is not None:
            self.on_edited(np.asarray(self._content[0], dtype=float), np.array(self._layer.data))
        self._applied_attributes, self._is_stale = {}, True
        self.redraw()


def move_below_overlays(viewer: ViewerModel, overlay: ManagedLayer) -> None:
    """Move the layer of `overlay` below the plugin's other layers, and above the user's."""
    layers = viewer.layers
    lowest_index = next(
        index for index, layer in enumerate(layers) if ROLE_METADATA_KEY in layer.metadata
    )
    layers.move(layers.index(overlay.layer), lowest_index)


def _is_equal(value: Any, other: Any) -> bool:
    if isinstance(value, dict) and isinstance(other, dict):
        return value.keys() == other.keys() and all(
            _is_equal(value[key], other[key]) for key in value
        )
    return other is not None and np.array_equal(value, other)
