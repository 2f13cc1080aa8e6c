"""Suspends annotation while the canvas shows something else, or a foreign layer has the input."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from psygnal import Signal
from qtpy.QtCore import QObject
from superqt.utils import qdebounced

from napari_clm.ui.layers.image_layer import ImageLayerController
from napari_clm.ui.layers.managed_layer import MIN_OPACITY, ManagedLayer

if TYPE_CHECKING:
    from napari.components import ViewerModel
    from napari.layers import Layer

ORIENTATION_2D = ("down", "right")  # Of rows and columns on the screen.
BLENDING_WITHOUT_OPACITY = ("opaque", "minimum", "multiplicative")


class CanvasGuard:
    """Decides whether a click or key may edit the current image.

    A foreign layer is one that no overlay created. Metadata cannot identify it, because napari
    copies the metadata to a duplicate.

    Parameters
    ----------
    viewer, image_layer
        The viewer, and the controller of its image layer.
    get_overlays
        Returns all overlays other than those of `image_layer`.
    parent
        Owns the timer that emits `changed`, once for each burst of viewer events.
    """

    changed = Signal()

    def __init__(
        self,
        viewer: ViewerModel,
        image_layer: ImageLayerController,
        get_overlays: Callable[[], Iterable[ManagedLayer]],
        parent: QObject,
    ) -> None:
        self._viewer, self.image_layer, self._get_overlays = viewer, image_layer, get_overlays
        self._emitted_reason: str | None = None
        self._debounced_check = qdebounced(self._emit_if_changed, 0, parent=parent)
        self._emitters: list[Any] = [
            viewer.layers.events,  # Also relays the events of each layer.
            viewer.layers.selection.events.changed,
            viewer.dims.events.ndisplay,
            viewer.dims.events.order,
            viewer.canvas.grid.events.enabled,
            viewer.scene.camera.events.orientation,
        ]
        for emitter in self._emitters:
            emitter.connect(self.schedule_check)

    def get_blocked_reason(self) -> str | None:
        """Return a sentence that says why annotation is suspended, or None if it is not."""
        if self.image_layer.image is not None:
            if reason := self._get_view_fault():
                return reason
            if covering_layers := self._list_covering_layers():
                return f"The layer “{covering_layers[-1].name}” covers the study's image."
            if reason := self._get_layer_fault():
                return reason
        own_layers = [overlay.layer for overlay in self._list_overlays()]
        for layer in self._viewer.layers.selection:
            if layer not in own_layers:
                return f"Your layer “{layer.name}” is selected, so clicks and keys go to napari."
        return None

    def restore_canvas(self) -> list[str]:
        """Remove every cause of `get_blocked_reason`, without deleting a layer.

        Returns
        -------
        list of str
            The names of the layers that were hidden because they covered the image.
        """
        viewer, layers = self._viewer, self._viewer.layers
        is_view_changed = self._get_view_fault() is not None
        viewer.canvas.grid.enabled = False
        viewer.dims.ndisplay = 2
        viewer.dims.order = tuple(range(viewer.dims.ndim))
        viewer.scene.camera.orientation2d = ORIENTATION_2D
        self.image_layer.restore_layer()
        for overlay in self._list_overlays():
            overlay.reset_layer()
        if (image_layer := self.image_layer.layer) is not None:
            own_layers = [overlay.layer for overlay in self._get_overlays()]
            indices = [index for index, layer in enumerate(layers) if layer in own_layers]
            if indices and indices[0] < layers.index(image_layer):
                layers.move(layers.index(image_layer), indices[0])
        covering_layers = self._list_covering_layers()
        for layer in covering_layers:
            layer.visible = False
        if is_view_changed or covering_layers:
            self.image_layer.fit_view()
        self.select_own_layer()
        return [layer.name for layer in covering_layers]

    def select_own_layer(self) -> None:
        """Make the landmarks layer active or, if there is none, the image layer. Emit `changed`."""
        editable_layers = (overlay.layer for overlay in self._get_overlays() if overlay.on_edited)
        selection = self._viewer.layers.selection
        if self.image_layer.ndim == 2:
            selection.active = next(editable_layers, None) or self.image_layer.layer
        else:  # None of napari's tools or keys applies to the painted slices.
            selection.clear()
        self._emitted_reason = self.get_blocked_reason()
        self.changed.emit()

    def schedule_check(self, event: object = None) -> None:
        """Emit `changed` from the event loop, if the reason is different by then."""
        self._debounced_check()

    def close(self) -> None:
        """Disconnect from the viewer."""
        for emitter in self._emitters:
            emitter.disconnect(self.schedule_check)

    def _emit_if_changed(self) -> None:
        if (reason := self.get_blocked_reason()) != self._emitted_reason:
            self._emitted_reason = reason
            self.changed.emit()

    def _list_overlays(self) -> list[ManagedLayer]:
        return [*self.image_layer.overlays, *self._get_overlays()]

    def _get_view_fault(self) -> str | None:
        dims = self._viewer.dims
        if self._viewer.canvas.grid.enabled:
            return "napari is in grid mode."
        if dims.ndisplay != 2 and self.image_layer.ndim == 3:
            return None  # A volume's 3-D view.
        if dims.ndisplay != 2:
            return "napari's display is 3-D."
        if tuple(dims.displayed) != (dims.ndim - 2, dims.ndim - 1):
            return "napari's axes are transposed or rolled."
        if tuple(map(str, self._viewer.scene.camera.orientation2d)) != ORIENTATION_2D:
            return "napari's view is flipped."
        return None

    def _get_layer_fault(self) -> str | None:
        """Check the locked overlays, which are the image and the landmarks."""
        overlays = [
            overlay for overlay in self._list_overlays() if overlay.locked and overlay.is_shown
        ]
        for overlay in overlays:
            if fault := overlay.get_layer_fault():
                return f"The layer “{overlay.name}” {fault}."
        layers, image_layer = self._viewer.layers, self.image_layer.layer
        for overlay in overlays:
            if overlay.layer is None or image_layer is None:  # A volume's overlays are painted.
                continue
            if layers.index(overlay.layer) < layers.index(image_layer):
                return f"The layer “{overlay.name}” is below the image."
        return None

    def _list_covering_layers(self) -> list[Layer]:
        """Return the raster layers above the image if they outweigh it, else an empty list."""
        layers, image_layer = self._viewer.layers, self.image_layer.layer
        if image_layer is None:
            return []
        # An overlay that should be hidden still holds the pixels of an earlier image.
        shown_layers = [overlay.layer for overlay in self._list_overlays() if overlay.is_shown]
        covering_layers, transmittance = [], 1.0
        for index in range(layers.index(image_layer) + 1, len(layers)):
            layer = layers[index]
            if layer not in shown_layers and (opacity := _get_covering_opacity(layer)):
                covering_layers.append(layer)
                transmittance *= 1 - opacity
        return covering_layers if transmittance <= MIN_OPACITY else []


def _get_covering_opacity(layer: Layer) -> float:
    """Return the fraction of what is below `layer` that it replaces, from 0 to 1."""
    from napari.layers import Image, Labels

    if not layer.visible or not isinstance(layer, Image | Labels):
        return 0.0
    if layer.blending in BLENDING_WITHOUT_OPACITY:
        return 1.0
    if isinstance(layer, Image):
        return float(layer.opacity)
    # napari opens a 32-bit integer image as labels. Only label 0 is transparent.
    labeled_fraction = layer.thumbnail[..., :3].any(axis=-1).mean()
    return float(layer.opacity if labeled_fraction > MIN_OPACITY else 0)
