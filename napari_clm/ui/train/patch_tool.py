"""The mouse tool that selects and resizes patches, and picks the searched landmarks."""

from collections.abc import Callable

import numpy as np
from psygnal import Signal

from napari_clm.core.frozen_model import FloatArray
from napari_clm.methods.fit import Patch
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.layers.mouse import CLICK_SLOP, MouseTool
from napari_clm.ui.layers.vectors import make_box_vectors
from napari_clm.ui.tabs import Tab
from napari_clm.ui.train.boxes import LINE_WIDTH, PatchScene

EDGE_TOLERANCE = 6  # Screen pixels.
MAX_EDGE_FRACTION = 0.4  # Of a half side, so that a small box still has an interior.
PROPORTIONAL_TOLERANCE = 0.08  # A corner drag this near the diagonal keeps the aspect ratio.
_UNIT_RECTANGLE = np.array([[0, 0], [0, 1], [1, 1], [1, 0]])

type Resizer = Callable[[float | None, float | None], None]


class PatchTool(MouseTool):
    """A click selects a landmark, and a drag of a focused patch's edge or corner resizes it.

    While `is_picking`, a click or a dragged rectangle emits `picked` instead.

    Parameters
    ----------
    canvas : Canvas
    start_resize : callable
        Takes a landmark's name. Returns a callback for the factors of the width and the height,
        relative to the start of the drag; None for a side that is not dragged.
    """

    clicked = Signal(str)
    picked = Signal(list)
    """The names of the landmarks under the pointer or in the rectangle."""

    def __init__(self, canvas: Canvas, start_resize: Callable[[str], Resizer]) -> None:
        self._canvas, self._start_resize = canvas, start_resize
        self.scene: PatchScene | None = None
        self.is_picking = False
        self._rectangle = canvas.get_overlay(Tab.TRAIN, "Selection", "vectors", edge_color="white")
        self._press_point: FloatArray | None = None
        self._drag_patch: Callable[[FloatArray], None] | None = None
        canvas.set_mouse_tool(Tab.TRAIN, self)

    def on_press(self, point: FloatArray) -> bool:
        if (scene := self.scene) is None:
            return False
        self._press_point = point
        if not self.is_picking:
            # Only focused patches react: on a dense outline, all edges would block panning.
            drags = (self._start_drag(scene, patch, point) for patch in scene.focused_patches)
            self._drag_patch = next(filter(None, drags), None)
        return self.is_picking or self._drag_patch is not None

    def on_drag(self, point: FloatArray) -> None:
        if self._drag_patch is not None:
            self._drag_patch(point)
        elif self._press_point is not None:
            matrix = self._get_screen_matrix()
            offsets = _UNIT_RECTANGLE * (matrix @ (point - self._press_point))[:2]
            corners = self._press_point + offsets @ np.linalg.inv(matrix)[:, :2].T
            self._rectangle.show_data(
                make_box_vectors(corners[None]), edge_width=LINE_WIDTH / self._canvas.zoom
            )

    def on_release(self, point: FloatArray) -> None:
        scene, start, was_resizing = self.scene, self._press_point, self._drag_patch is not None
        self._press_point = self._drag_patch = None
        self._rectangle.hide()
        if scene is None or start is None:
            return
        if was_resizing:
            if np.array_equal(point, start):  # Another landmark may lie under the edge.
                self.on_click(point)
            return
        points, matrix = scene.transform.to_pixels(scene.points), self._get_screen_matrix()[:2]
        extent = matrix @ (point - start)
        if np.linalg.norm(extent) <= CLICK_SLOP:
            nearest = self._canvas.find_nearest_point(points, start)
            indices = [] if nearest is None else [nearest]
        else:
            is_inside = (abs((points - start) @ matrix.T - extent / 2) <= abs(extent) / 2).all(
                axis=1
            )
            is_drawn = np.isfinite(self._canvas.image_layer.compute_screen_distances(points, start))
            indices = np.flatnonzero(is_inside & is_drawn).tolist()
        if indices:
            self.picked.emit([scene.names[index] for index in indices])

    def on_click(self, point: FloatArray) -> None:
        if (scene := self.scene) is None:
            return
        index = self._canvas.find_nearest_point(scene.transform.to_pixels(scene.points), point)
        if index is None:
            point = scene.transform.to_isotropic(point)
            covering = (
                scene.patches[k]
                for k in np.flatnonzero(scene.compute_coverage(point[None])).tolist()
            )
            patch = min(
                covering, key=lambda p: float(np.linalg.norm(point - p.center)), default=None
            )
            index = patch.landmark if patch else None
        if index is not None:
            self.clicked.emit(scene.names[index])

    def on_double_click(self, point: FloatArray) -> bool:
        return self.is_picking

    def _get_screen_matrix(self) -> FloatArray:
        """Return the (ndim, ndim) map from offsets to screen pixels: down, right and depth."""
        volume_layer = self._canvas.volume_layer
        return (
            volume_layer.active_pane.matrix if volume_layer else self._canvas.to_screen(np.eye(2))
        )

    def _start_drag(
        self, scene: PatchScene, patch: Patch, point: FloatArray
    ) -> Callable[[FloatArray], None] | None:
        """Return the handler of pointer moves if `point` is on the border of `patch`."""
        half_edges = patch.axes * patch.shape / 2

        def compute_position(point: FloatArray) -> FloatArray:
            """Return the distance from the center along each axis, where the border is at 1."""
            offset = scene.transform.to_isotropic(point) - patch.center
            return np.asarray(abs(np.linalg.solve(half_edges, offset)))

        start = compute_position(point)
        half_sides = self._canvas.zoom * np.linalg.norm(half_edges, axis=0)
        tolerances = np.minimum(EDGE_TOLERANCE / half_sides, MAX_EDGE_FRACTION)
        is_dragged = abs(start - 1) <= tolerances
        if (start > 1 + tolerances).any() or not is_dragged.any():
            return None
        assert patch.landmark is not None
        resize = self._start_resize(scene.names[patch.landmark])
        # An ASM's second profile of a landmark is its first one rotated, with the width as rows.
        is_transposed = patch is not next(p for p in scene.patches if p.landmark == patch.landmark)

        def drag_patch(point: FloatArray) -> None:
            factors = compute_position(point)[is_dragged] / start[is_dragged]
            if len(point) == 3:
                resize(float(factors.mean()), float(factors.mean()))
                return
            if np.ptp(factors) <= PROPORTIONAL_TOLERANCE * factors.mean():
                factors[:] = factors.mean()
            by_axis = dict(zip(np.flatnonzero(is_dragged).tolist(), factors.tolist(), strict=True))
            resize(by_axis.get(1 - is_transposed), by_axis.get(int(is_transposed)))

        return drag_patch
