"""Mouse input on the canvas: left button for the active tab's tool, right for window and level."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.ui.layers.image_layer import ImageLayerController

if TYPE_CHECKING:
    from napari.components import ViewerModel

LEFT_BUTTON, RIGHT_BUTTON = 1, 2
CLICK_SLOP = 4  # Maximum pointer movement within a click, in screen pixels.
WINDOW_DRAG_DISTANCE = 400  # Screen pixels that add 1 to the level or scale the width by e.


class MouseTool:
    """A tab's handler of left-button events. Points are image pixels or world points."""

    def on_press(self, point: FloatArray) -> bool:
        """Return True to receive `on_drag` and `on_release`; otherwise a drag pans the view."""
        return False

    def on_drag(self, point: FloatArray) -> None:
        """Handle a pointer move after `on_press` returned True."""

    def on_release(self, point: FloatArray) -> None:
        """Handle the button release after `on_press` returned True."""

    def on_click(self, point: FloatArray) -> None:
        """Handle a press and release without a drag, after `on_press` returned False."""

    def on_double_click(self, point: FloatArray) -> bool:
        """Handle a double click. Return True to prevent napari's zoom."""
        return False

    def on_hover(self, point: FloatArray) -> None:
        """Handle a pointer move with no button pressed."""


class MouseDispatcher:
    """Passes the viewer's events to a tool, unless one of napari's own tools is in use.

    Parameters
    ----------
    viewer, image_layer
        The viewer, and the controller of its image layer.
    get_tool
        Returns the tool that receives events, or None to leave them all to napari.
    catch_errors
        Returns a context manager that reports the errors of a tool.
    """

    def __init__(
        self,
        viewer: ViewerModel,
        image_layer: ImageLayerController,
        get_tool: Callable[[], MouseTool | None],
        catch_errors: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._viewer, self._image_layer = viewer, image_layer
        self._get_tool, self._catch_errors = get_tool, catch_errors
        self._hooks = [
            (viewer.mouse_drag_callbacks, self._on_press),
            (viewer.mouse_move_callbacks, self._on_move),
            (viewer.mouse_wheel_callbacks, self._on_wheel),
        ]
        for callbacks, callback in self._hooks:
            callbacks.append(callback)
        self._original_double_click_callbacks = list(viewer.mouse_double_click_callbacks)
        viewer.mouse_double_click_callbacks[:] = [self._on_double_click]

    def close(self) -> None:
        """Remove the mouse callbacks, and restore the viewer's double-click callbacks."""
        for callbacks, callback in self._hooks:
            callbacks.remove(callback)
        double_click_callbacks = self._viewer.mouse_double_click_callbacks
        double_click_callbacks.remove(self._on_double_click)
        double_click_callbacks.extend(self._original_double_click_callbacks)

    def _get_image_point(self, event: Any) -> FloatArray:
        return self._image_layer.from_world(np.array(event.position[-2:]))

    def _on_wheel(self, viewer: Any, event: Any) -> None:
        self._image_layer.disable_auto_fit()

    def _on_double_click(self, viewer: Any, event: Any) -> None:
        with self._catch_errors():
            tool = self._get_tool()
            if tool is None or not tool.on_double_click(self._get_image_point(event)):
                self._image_layer.disable_auto_fit()
                for callback in self._original_double_click_callbacks:
                    callback(viewer, event)

    def _on_move(self, viewer: Any, event: Any) -> None:
        if not event.is_dragging and (tool := self._get_tool()) is not None:
            tool.on_hover(self._get_image_point(event))

    def _on_press(self, viewer: Any, event: Any) -> Iterator[None]:
        active_layer = viewer.layers.selection.active
        is_napari_tool_active = active_layer is not None and active_layer.mode != "pan_zoom"
        if (tool := self._get_tool()) is None or is_napari_tool_active or event.modifiers:
            return
        camera = viewer.scene.camera
        try:
            with self._catch_errors():
                if event.button == LEFT_BUTTON:
                    yield from self._dispatch_drag(tool, camera, event)
                elif event.button == RIGHT_BUTTON:
                    camera.mouse_pan = False  # This also disables right-button zoom.
                    yield from self._drag_window_level(event)
        finally:
            camera.mouse_pan = True

    def _dispatch_drag(self, tool: MouseTool, camera: Any, event: Any) -> Iterator[None]:
        press_point = self._get_image_point(event)
        is_captured, has_moved = tool.on_press(press_point), False
        camera.mouse_pan = not is_captured

        def on_move(offset: FloatArray) -> None:
            nonlocal has_moved
            has_moved = has_moved or float(np.linalg.norm(offset)) > CLICK_SLOP
            camera.mouse_pan = has_moved and not is_captured
            if is_captured:
                tool.on_drag(self._get_image_point(event))

        yield from track_drag(event, on_move)
        if is_captured:
            tool.on_release(self._get_image_point(event))
        elif has_moved:
            self._image_layer.disable_auto_fit()
        else:
            tool.on_click(press_point)

    def _drag_window_level(self, event: Any) -> Iterator[None]:
        level, width = self._image_layer.window

        def on_move(offset: FloatArray) -> None:
            x_offset, y_offset = offset / WINDOW_DRAG_DISTANCE
            self._image_layer.set_window(level + y_offset, width * np.exp(x_offset))

        yield from track_drag(event, on_move)


def track_drag(event: Any, on_move: Callable[[FloatArray], None]) -> Iterator[None]:
    """Call `on_move` with each (x, y) screen offset from the press, up to and including release.

    napari throttles move events. Under load, a move from before the press can arrive after it, and
    moves just before the release can be dropped.
    """
    press_position = np.array(event.pos)
    yield
    while event.type == "mouse_move":
        if event.is_dragging and np.array_equal(event.press_event.pos, press_position):
            on_move(event.pos - press_position)
        yield
    if not np.array_equal(event.pos, press_position):
        on_move(event.pos - press_position)
