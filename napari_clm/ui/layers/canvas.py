"""The views' access to napari's canvas: overlays, mouse tools, zoom and screen coordinates."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from psygnal import Signal
from qtpy.QtWidgets import QWidget
from superqt.utils import qdebounced

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.project.session import Session
from napari_clm.project.session.navigator import ImageNavigator
from napari_clm.ui.layers.canvas_guard import CanvasGuard
from napari_clm.ui.layers.image_layer import ImageLayerController
from napari_clm.ui.layers.managed_layer import LayerType, ManagedLayer
from napari_clm.ui.layers.mouse import MouseDispatcher, MouseTool
from napari_clm.ui.messages import Messages
from napari_clm.ui.tabs import ActiveTab, Tab

if TYPE_CHECKING:
    from napari.components import ViewerModel

    from napari_clm.ui.layers.volume_layer import VolumeLayerController
    from napari_clm.ui.layers.volume_overlay import VolumeOverlay

PICK_RADIUS = 10  # Screen pixels.
ZOOM_DEBOUNCE_MS = 60


def _make_gl_context_current(_: object) -> None:
    """Select the canvas's OpenGL context, before a layer is removed.

    napari then runs vispy's queued commands in whichever context is current. After any repaint,
    that is the one in which Qt composes a window, and the next draw may crash.
    """
    from vispy.gloo import get_current_canvas

    with suppress(RuntimeError):  # The last canvas that was drawn belongs to a closed viewer.
        if (canvas := get_current_canvas()) is not None:
            canvas.set_current()


class Canvas:
    """Shows a session's current image, and manages the layers that views draw on it.

    The canvas and its layers outlive a project. Its signals, and those of `guard` and
    `image_layer`, are for the views of the open project: `detach_session` disconnects them.

    Points are (row, column) in image pixels. The layers' transform applies the pixel spacing, and
    `to_screen` and `from_screen` do so for sizes that are given in screen pixels. In a volume
    project, points are world (x, y, z), and every overlay is a `VolumeOverlay`.

    Attributes
    ----------
    volume_layer : VolumeLayerController or None
        In a volume project, the same object as `image_layer`.
    zoom_changed, zoom_settled : Signal
        The second is debounced.
    zoom_to_landmarks : bool
        The state of every tab's "Close up" box, since the tabs share the camera.
    """

    zoom_changed = Signal()
    zoom_settled = Signal()

    def __init__(
        self, viewer: ViewerModel, active_tab: ActiveTab, messages: Messages, dock: QWidget
    ) -> None:
        self.viewer = viewer
        self.active_tab = active_tab
        self.zoom_to_landmarks = False
        self._messages = messages
        self._dock = dock
        self._navigator: ImageNavigator | None = None
        self._image_path: Path | None = None
        self._overlays: dict[tuple[tuple[Tab, ...], str], ManagedLayer] = {}
        self._tools: dict[Tab, MouseTool] = {}
        self.image_layer = ImageLayerController(viewer)
        self.volume_layer: VolumeLayerController | None = None
        self.guard = CanvasGuard(viewer, self.image_layer, self._overlays.values, dock)
        self._mouse = MouseDispatcher(
            viewer, self.image_layer, self.get_enabled_tool, messages.catch_errors
        )
        self._emit_zoom_settled = qdebounced(
            lambda: self.zoom_settled.emit(), ZOOM_DEBOUNCE_MS, parent=dock
        )
        viewer.scene.camera.events.zoom.connect(self._on_camera_zoomed)
        viewer.layers.events.removing.connect(_make_gl_context_current)

    # For the owner

    def attach_session(self, session: Session) -> None:
        """Show the current image of `session`, now and whenever it changes."""
        if session.scheme.ndim != self.image_layer.ndim:
            self._replace_controllers(session.scheme.ndim)
        self._navigator = session.navigator
        session.events.image_changed.connect(self._on_image_changed)
        self._on_image_changed()

    def detach_session(self) -> None:
        """Hide all layers, and drop every slot, tool and callback that the views have set."""
        self._navigator = self._image_path = None
        self._tools.clear()
        for signal in (
            self.zoom_changed,
            self.zoom_settled,
            self.guard.changed,
            self.image_layer.contrast_changed,
        ):
            signal.disconnect()
        if self.volume_layer is not None:
            self.volume_layer.mode_changed.disconnect()
            self.viewer.dims.ndisplay = 2
        for overlay in self._overlays.values():
            overlay.on_edited = None
            overlay.hide()
        self.image_layer.set_corner_text("")
        self.show_temporary_image(None)

    def sync_with_tab(self) -> None:
        """Show the session's image, and only the overlays of the active tab."""
        self.show_temporary_image(None)
        for (tabs, _), overlay in list(self._overlays.items()):
            overlay.set_enabled(self.active_tab.current in tabs)

    def disconnect_viewer(self) -> None:
        """Stop listening to the viewer's zoom and layer events."""
        self.guard.close()
        self.image_layer.disconnect_viewer()
        self.viewer.scene.camera.events.zoom.disconnect(self._on_camera_zoomed)

    def close(self) -> None:
        """Remove all layers and callbacks from the viewer."""
        self.disconnect_viewer()
        self._close_controllers()

    # Layers

    def get_overlay(
        self, tab: Tab | tuple[Tab, ...], name: str, layer_type: LayerType, **style: Any
    ) -> ManagedLayer:
        """Return the overlay `name`, visible only on `tab`. `style` applies when it is created."""
        tabs = tab if isinstance(tab, tuple) else (tab,)
        if (tabs, name) not in self._overlays:
            overlay = self._overlays[tabs, name] = self._create_overlay(name, layer_type, style)
            overlay.set_enabled(self.active_tab.current in tabs)
            overlay.set_scale(self.image_layer.relative_spacing)
        return self._overlays[tabs, name]

    def get_volume_overlay(
        self, tab: Tab | tuple[Tab, ...], name: str, layer_type: LayerType, **style: Any
    ) -> VolumeOverlay:
        """Return the result of `get_overlay` in a volume project, with its exact type."""
        assert self.volume_layer is not None
        return cast("VolumeOverlay", self.get_overlay(tab, name, layer_type, **style))

    def show_temporary_image(self, image: Image | None, *, keep_view: bool = True) -> None:
        """Show `image` until the tab or the current image changes; with None, the current image."""
        navigator = self._navigator
        current_image = navigator.image if navigator else None
        self.image_layer.show_image(image or current_image, keep_view=keep_view)
        if self.active_tab.current is not Tab.ANNOTATE:  # That tab's header names the image.
            current = navigator.current if navigator and image is None else None
            self.image_layer.set_corner_text(current.title if current else "")
        for overlay in self._overlays.values():
            overlay.set_scale(self.image_layer.relative_spacing)
        self.guard.schedule_check()

    # Input

    def set_mouse_tool(self, tab: Tab, tool: MouseTool) -> None:
        """Send left-button events to `tool` while `tab` is active."""
        self._tools[tab] = tool

    @property
    def tool(self) -> MouseTool:
        """The active tab's tool, even if input is blocked."""
        return self._tools.get(self.active_tab.current, MouseTool())

    @property
    def blocked_reason(self) -> str | None:
        """Why clicks and keys may not edit the project; None if they may."""
        return self.guard.get_blocked_reason()

    def get_enabled_tool(self) -> MouseTool | None:
        """Return `tool`, or None unless both the dock and the current image are visible."""
        dock_widget = self._dock.parentWidget()
        is_hidden = (
            dock_widget is not None and dock_widget.isHidden() and dock_widget.window().isVisible()
        )
        has_image = self.image_layer.image is not None
        return self.tool if has_image and not (is_hidden or self.blocked_reason) else None

    # Screen coordinates

    @property
    def zoom(self) -> float:
        """Screen pixels per world unit, which is the shorter side of an image pixel."""
        return self.image_layer.zoom

    def to_screen(self, offsets: FloatArray) -> FloatArray:
        """Convert (..., 2) offsets from image pixels to screen pixels."""
        return self.image_layer.to_world(offsets) * self.zoom

    def from_screen(self, offsets: FloatArray) -> FloatArray:
        """Convert (..., 2) offsets from screen pixels to image pixels."""
        return self.image_layer.from_world(offsets / self.zoom)

    def find_nearest_point(
        self, points: FloatArray, point: FloatArray, pick_radius: float = PICK_RADIUS
    ) -> int | None:
        """Return the index of the nearest of `points` within `pick_radius` screen pixels."""
        distances = self.image_layer.compute_screen_distances(points, point)
        distances = np.nan_to_num(distances, nan=np.inf)
        return int(distances.argmin()) if (distances <= pick_radius).any() else None

    def _create_overlay(
        self, name: str, layer_type: LayerType, style: dict[str, Any]
    ) -> ManagedLayer:
        if self.volume_layer is None:
            return ManagedLayer(self.viewer, name, layer_type, style)
        from napari_clm.ui.layers.volume_overlay import VolumeOverlay

        repaint = self.volume_layer.schedule_repaint
        return VolumeOverlay(self.viewer, name, layer_type, style, repaint)

    def _close_controllers(self) -> None:
        self._mouse.close()
        for overlay in self._overlays.values():
            overlay.remove()
        self._overlays.clear()
        self.image_layer.close()

    def _replace_controllers(self, ndim: int) -> None:
        """Replace the image controller, mouse handling and overlays by those for `ndim`."""
        self._close_controllers()
        tool_arguments = (self.get_enabled_tool, self._messages.catch_errors)
        if ndim == 2:
            self.image_layer, self.volume_layer = ImageLayerController(self.viewer), None
            self._mouse = MouseDispatcher(self.viewer, self.image_layer, *tool_arguments)
        else:  # Imported on first use, since they import numba.
            from napari_clm.ui.layers.volume_layer import VolumeLayerController
            from napari_clm.ui.layers.volume_mouse import VolumeMouseDispatcher

            volume_layer = VolumeLayerController(self.viewer, self._overlays.values, self._dock)
            volume_layer.zoom_changed.connect(self._on_view_zoomed)
            self.image_layer = self.volume_layer = volume_layer
            self._mouse = VolumeMouseDispatcher(self.viewer, volume_layer, *tool_arguments)
        self.guard.image_layer = self.image_layer

    def _on_image_changed(self) -> None:
        assert self._navigator is not None
        current, load_error = self._navigator.current, self._navigator.load_error
        previous_path, self._image_path = self._image_path, current.path if current else None
        self.show_temporary_image(None, keep_view=self._image_path == previous_path)
        if load_error:
            self._messages.show_warning(str(load_error))

    def _on_camera_zoomed(self) -> None:
        if self.volume_layer is None or self.volume_layer.is_rendering:
            self.zoom_changed.emit()
            self._emit_zoom_settled()

    def _on_view_zoomed(self) -> None:
        """Emit both signals at once: painted overlays are cheap to update."""
        self.zoom_changed.emit()
        self.zoom_settled.emit()
