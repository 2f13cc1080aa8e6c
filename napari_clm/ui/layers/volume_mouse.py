"""Mouse input on a volume's slices."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.ui.layers.mouse import (
    CLICK_SLOP,
    LEFT_BUTTON,
    RIGHT_BUTTON,
    MouseDispatcher,
    MouseTool,
    track_drag,
)
from napari_clm.ui.layers.slice_geometry import Pane
from napari_clm.ui.layers.slice_renderer import format_readout
from napari_clm.ui.layers.volume_layer import VolumeLayerController, set_camera_interaction

if TYPE_CHECKING:
    from napari.components import ViewerModel

ZOOM_STEP = 1.25  # For one notch of the wheel, or one key press.


class VolumeMouseDispatcher(MouseDispatcher):
    """Passes world points on the slice under the pointer to the tool, and navigates the volume.

    The wheel steps through slices, or zooms with Ctrl. A drag pans, or moves the crosshair with
    Shift. In the 3-D view, napari receives the mouse.
    """

    def __init__(
        self,
        viewer: ViewerModel,
        volume_layer: VolumeLayerController,
        get_tool: Callable[[], MouseTool | None],
        catch_errors: Callable[[], AbstractContextManager[None]],
    ) -> None:
        super().__init__(viewer, volume_layer, get_tool, catch_errors)
        self._volume_layer = volume_layer
        self._wheel_notches = 0.0

    def _get_position(self, event: Any) -> FloatArray:
        return self._volume_layer.to_screen_position(np.array(event.position[-2:]))

    def _find_target(self, event: Any) -> tuple[MouseTool, Pane] | None:
        """Return the tool and the pane that receive `event`, and make that pane active."""
        tool = None if self._volume_layer.is_rendering else self._get_tool()
        set_camera_interaction(self._viewer, tool is None)
        # While this is true, napari's status bar reports the RGB values of the painted layer.
        self._viewer.mouse_over_canvas = tool is None
        if tool is None or not (pane := self._volume_layer.find_pane(self._get_position(event))):
            return None
        self._volume_layer.active_plane = pane.plane
        return tool, pane

    def _on_wheel(self, viewer: Any, event: Any) -> None:
        if target := self._find_target(event):
            if "Control" in event.modifiers:
                anchor = target[1].to_world(self._get_position(event))
                self._volume_layer.scale_zoom(ZOOM_STEP ** event.delta[1], anchor)
            else:  # A touchpad sends fractions of a notch.
                self._wheel_notches, slice_count = np.modf(self._wheel_notches + event.delta[1])
                if slice_count:
                    self._volume_layer.step_slice(int(slice_count))

    def _on_double_click(self, viewer: Any, event: Any) -> None:
        if (target := self._find_target(event)) and event.button == LEFT_BUTTON:
            tool, pane = target
            if not event.modifiers:
                with self._catch_errors():
                    tool.on_double_click(pane.to_world(self._get_position(event)))

    def _on_move(self, viewer: Any, event: Any) -> None:
        if not event.is_dragging and (target := self._find_target(event)):
            tool, pane = target
            point, image = pane.to_world(self._get_position(event)), self._volume_layer.image
            tool.on_hover(point)
            is_inside = not pane.grid.find_outside(point[None])[0]
            viewer.status = format_readout(image, point) if image and is_inside else ""

    def _on_press(self, viewer: Any, event: Any) -> Iterator[None]:
        if (target := self._find_target(event)) is None:
            return
        tool, pane = target
        press_point = pane.to_world(self._get_position(event))

        # `pane` is immutable, so a drag stays on its slice while the crosshair moves.
        def get_point(offset: FloatArray) -> FloatArray:
            return np.asarray(press_point + pane.inverse_matrix[:, :2] @ offset[::-1])

        with self._catch_errors():
            if event.button == RIGHT_BUTTON:
                yield from self._drag_window_level(event)
            elif "Shift" in event.modifiers:
                move_crosshair = self._volume_layer.move_crosshair
                move_crosshair(press_point)
                yield from track_drag(event, lambda offset: move_crosshair(get_point(offset)))
            elif event.modifiers:
                return
            elif event.button == LEFT_BUTTON and tool.on_press(press_point):
                press_position = np.array(event.pos)
                yield from track_drag(event, lambda offset: tool.on_drag(get_point(offset)))
                tool.on_release(get_point(event.pos - press_position))
            else:
                yield from self._dispatch_pan_or_click(tool, event, get_point)

    def _dispatch_pan_or_click(
        self, tool: MouseTool, event: Any, get_point: Callable[[FloatArray], FloatArray]
    ) -> Iterator[None]:
        volume_layer, view = self._volume_layer, self._volume_layer.view
        assert view is not None
        press_point, press_center, has_moved = get_point(np.zeros(2)), view.center, False
        is_left_button = event.button == LEFT_BUTTON

        def on_move(offset: FloatArray) -> None:
            nonlocal has_moved
            if has_moved := has_moved or float(np.linalg.norm(offset)) > CLICK_SLOP:
                view.center = press_center + press_point - get_point(offset)
                volume_layer.disable_auto_fit()
                volume_layer.schedule_repaint()

        yield from track_drag(event, on_move)
        if not has_moved and volume_layer.view is view:
            if not view.grid.find_outside(press_point[None])[0]:
                volume_layer.move_crosshair(press_point)
            if is_left_button:
                tool.on_click(press_point)
