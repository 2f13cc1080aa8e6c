"""Landmark editing with the mouse, through the plugin's handlers or napari's point tools."""

from collections.abc import Callable

import numpy as np
from psygnal import Signal

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.landmarks import LandmarkState
from napari_clm.project import landmark_operations
from napari_clm.project.actions import Action, ActionType
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.annotate.markers import LandmarkOverlay
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.layers.mouse import CLICK_SLOP, MouseTool

DOUBLE_CLICK_RADIUS = 2  # Screen pixels.


class PlacementTool(MouseTool):
    """A click places the selected landmark, and a drag moves the one under the pointer.

    While `click_handler` is set, it receives the clicks instead. `click_repeated` is emitted when
    the second click of a double click is ignored.
    """

    click_repeated = Signal()

    def __init__(self, editor: Editor, canvas: Canvas, markers: LandmarkOverlay) -> None:
        self.click_handler: Callable[[FloatArray], None] | None = None
        self._editor = editor
        self._markers = markers
        self._canvas = canvas
        self._dragged_index = 0
        self._press_point: FloatArray = np.zeros(2)
        self._drag_offset: FloatArray = np.zeros(2)
        self._is_dragging = False
        self._drag_image: object = None
        self._last_handled_click: FloatArray | None = None
        if canvas.volume_layer is None:  # In the 3-D view, napari's tools would guess the depth.
            markers.layer.on_edited = self._on_layer_edit

    def on_hover(self, point: FloatArray) -> None:
        self._markers.set_hovered(self._find_landmark_at(point))
        self._editor.focus_point_changed.emit(point)

    def on_press(self, point: FloatArray) -> bool:
        self._last_handled_click = None
        if (landmark_index := self._find_landmark_at(point)) is None:
            return False
        self._dragged_index, self._press_point, self._is_dragging = landmark_index, point, False
        self._drag_offset = self._editor.points[landmark_index] - point
        return True

    def on_drag(self, point: FloatArray) -> None:
        editor = self._editor
        if not self._is_dragging:
            drag_threshold = CLICK_SLOP if self._can_place_landmark() else 1
            if (
                self._canvas.find_nearest_point(self._press_point[None], point, drag_threshold)
                is not None
            ):
                return
            self._is_dragging, self._drag_image = True, editor.session.navigator.current
            # An unplaced landmark stays selected, so that sequential placement can continue.
            if editor.selected_index is None or editor.is_visible(editor.selected_index):
                editor.select_for_drag(self._dragged_index)
        if editor.session.navigator.current == self._drag_image:
            target = editor.clip_to_image(point + self._drag_offset)
            editor.preview_landmarks(
                landmark_operations.place_landmarks(
                    editor.session.editor.labels.landmarks, self._dragged_index, target
                )
            )
            editor.focus_point_changed.emit(target)

    def on_release(self, point: FloatArray) -> None:
        editor = self._editor
        if not self._is_dragging:
            if self._can_place_landmark():
                self.on_click(self._press_point)
            else:
                editor.select_for_drag(self._dragged_index)
            return
        try:
            # A shortcut may have changed the image during the drag.
            if editor.session.navigator.current == self._drag_image:
                editor.move_landmark(self._dragged_index, point + self._drag_offset)
        finally:
            editor.sync_with_session()

    def on_click(self, point: FloatArray) -> None:
        editor = self._editor
        if not np.array_equal(editor.clip_to_image(point), point):
            return
        self._last_handled_click = point
        if editor.gesture is not None:
            editor.add_click(point)
        elif self.click_handler is not None:
            self.click_handler(point)
        elif self._can_place_landmark():
            editor.place_landmark(point)
        else:
            self._last_handled_click = None
            editor.session.editor.select_landmark(None)

    def on_double_click(self, point: FloatArray) -> bool:
        """Ignore the second click, unless it is far enough away to place the next landmark."""
        if (first_click := self._last_handled_click) is None:
            return False
        is_distinct = (
            self._canvas.find_nearest_point(first_click[None], point, DOUBLE_CLICK_RADIUS) is None
        )
        if is_distinct and self.click_handler is None:
            self.on_click(point)
        else:
            self.click_repeated.emit()
        return True

    def _can_place_landmark(self) -> bool:
        editor = self._editor
        return self.click_handler is not None or (
            editor.is_placement_enabled and editor.selected_index is not None
        )

    def _find_landmark_at(self, point: FloatArray) -> int | None:
        if self._editor.gesture is not None or self._editor.is_hidden:
            return None
        return self._canvas.find_nearest_point(self._editor.points, point)

    def _on_layer_edit(self, old_points: FloatArray, new_points: FloatArray) -> None:
        """Apply an edit made with napari's add, move or delete tool to the landmarks."""
        editor, landmark_indices = self._editor, self._markers.landmark_indices
        if self._canvas.get_enabled_tool() is not self:
            return
        with editor.messages.catch_errors():
            landmarks = editor.session.editor.labels.landmarks
            if len(new_points) == len(old_points):
                moved_mask = (new_points != old_points).any(axis=1) & np.isfinite(new_points).all(
                    axis=1
                )
                landmarks = landmark_operations.place_landmarks(
                    landmarks,
                    landmark_indices[moved_mask],
                    editor.clip_to_image(new_points[moved_mask]),
                )
                editor.session.editor.set_landmarks(landmarks, Action(ActionType.MOVE_POINTS))
            elif len(new_points) == len(old_points) + 1:
                self.on_click(new_points[-1])
            elif len(new_points) < len(old_points):
                removed_mask = ~(old_points[:, None] == new_points).all(axis=2).any(axis=1)
                landmarks = landmark_operations.set_landmark_state(
                    landmarks, landmark_indices[removed_mask], LandmarkState.UNPLACED
                )
                editor.session.editor.set_landmarks(landmarks, Action(ActionType.CLEAR_POINTS))
