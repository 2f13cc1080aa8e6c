"""Shows a volume as three linked slices in one image layer, or with napari's 3-D rendering."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np
from psygnal import Signal
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QWidget

from napari_clm.core.frozen_model import BoolArray, FloatArray
from napari_clm.core.image import Image
from napari_clm.ui.layers.image_layer import ImageLayerController, select_display_window
from napari_clm.ui.layers.managed_layer import ManagedLayer
from napari_clm.ui.layers.slice_geometry import Pane, Plane
from napari_clm.ui.layers.slice_renderer import SliceRenderer
from napari_clm.ui.layers.slice_view import SliceView
from napari_clm.ui.layers.volume_overlay import VolumeOverlay
from napari_clm.ui.layers.volume_rendering import VolumeRendering

if TYPE_CHECKING:
    from napari.components import ViewerModel

MIN_CANVAS_SIZE = 64  # Screen pixels.
CT_WINDOWS = {  # (level, width) in Hounsfield units.
    "Bone": (400, 1800),
    "Soft tissue": (50, 400),
    "Lung": (-600, 1500),
    "Brain": (40, 80),
}


class VolumeLayerController(ImageLayerController):
    """The image controller of a volume project. Points are world (x, y, z).

    The slices and their overlays are painted at screen resolution into one layer, under a fixed
    camera. So each pane clips its content, and a slice step updates a single texture.

    Parameters
    ----------
    get_overlays
        Returns the overlays to paint, in stacking order.
    dock
        Owns the repaint timer, and gives the screen's pixel ratio.

    Attributes
    ----------
    view : SliceView or None
        None without an image. Call `schedule_repaint` after changing it.
    active_plane : Plane
        The plane that was last under the pointer, to which keys and picking apply.
    window_preset : str or None
        The key of `CT_WINDOWS` that is in effect.
    zoom_changed, mode_changed : Signal
        The second is emitted when `is_rendering` has changed.
    """

    ndim = 3
    zoom_changed = Signal()
    mode_changed = Signal()

    def __init__(
        self, viewer: ViewerModel, get_overlays: Callable[[], Iterable[ManagedLayer]], dock: QWidget
    ) -> None:
        super().__init__(viewer)
        self.view: SliceView | None = None
        self.main_plane = self.active_plane = Plane.AXIAL
        self.window_preset: str | None = None
        self.follows_voxels = self.shows_crosshair = True
        self.is_rendering = False
        self._get_overlays, self._dock = get_overlays, dock
        self._renderer, self._rendering = SliceRenderer(), VolumeRendering(viewer)
        self._slices = ManagedLayer(viewer, "Slices", "image", {"rgb": True})
        self._slices.locked = True
        self.overlays = (self._slices, *self._rendering.overlays)
        self._pixel_ratio = 1.0
        self._is_zoom_pending = False
        self._repaint_timer = QTimer(dock, singleShot=True, interval=0)
        self._repaint_timer.timeout.connect(self.repaint)
        viewer.dims.events.ndisplay.connect(self.schedule_repaint)

    @property
    def relative_spacing(self) -> FloatArray:
        return np.ones(3) if self.image is None else self.image.calibration.relative_spacing

    @property
    def zoom(self) -> float:
        return super().zoom if self.is_rendering or self.view is None else self.view.zoom

    @property
    def active_pane(self) -> Pane:
        """The pane of `active_plane`. There must be an image."""
        assert self.view is not None
        return self.view.make_panes()[self.active_plane]

    def find_pane(self, position: FloatArray) -> Pane | None:
        """Return the pane at a (row, column) screen `position`, if there is one."""
        panes = self.view.make_panes().values() if self.view else ()
        return next((pane for pane in panes if pane.contains_position(position)), None)

    def to_screen_position(self, viewer_position: FloatArray) -> FloatArray:
        """Convert a (row, column) position in napari's world to the panes' screen pixels."""
        return (viewer_position + 0.5) / self._pixel_ratio

    def compute_screen_distances(self, points: FloatArray, point: FloatArray) -> FloatArray:
        """Measure within the active pane. A point that is not drawn there is infinitely far."""
        pane = self.active_pane
        offsets = (points - point) @ pane.matrix.T
        is_drawn = pane.compute_opacities(offsets[:, 2]) > 0
        return np.where(is_drawn, np.linalg.norm(offsets[:, :2], axis=1), np.inf)

    def compute_nudge(self, row_steps: int, column_steps: int) -> FloatArray:
        """Return the world offset of steps of half the finest voxel size, in the active pane."""
        pane = self.active_pane
        axes = pane.inverse_matrix[:, :2] / np.linalg.norm(pane.inverse_matrix[:, :2], axis=0)
        return np.asarray(axes @ (row_steps, column_steps) * pane.grid.voxel_size.min() / 2)

    # The image and its window

    def show_image(self, image: Image | None, *, keep_view: bool = False) -> None:
        if image is self.image:
            return
        previous_spacing = self.relative_spacing
        previous_view, self.image = self.view, image
        self._reset_view()
        self._draw_image()
        if (
            keep_view
            and previous_view
            and self.view
            and np.allclose(previous_view.grid.corners, self.view.grid.corners)
            and np.array_equal(previous_spacing, self.relative_spacing)
        ):
            self.view.crosshair = previous_view.crosshair
            self.view.center, self.view.zoom = previous_view.center, previous_view.zoom
        self._is_zoom_pending = True  # The views have yet to be notified of the new image.
        self.schedule_repaint()
        if image is None or not self._get_active_overlay().is_shown:  # The guard checks the layer.
            self._update_layers()

    def restore_layer(self) -> None:
        self.repaint()

    def set_window(self, level: float, width: float) -> None:
        self.window_preset = None
        super().set_window(level, width)

    def set_window_preset(self, name: str) -> None:
        """Apply `CT_WINDOWS[name]`, to this volume and the following ones."""
        (level, width), (low, high) = CT_WINDOWS[name], self._display_range
        self.window_preset, self.window = name, ((level - low) / (high - low), width / (high - low))
        self._apply_window()
        self.contrast_changed.emit()

    # The view

    def fit_view(self) -> None:
        if self.view is not None:
            self.view.fit_points(self.view.grid.corners)
            self._is_auto_fit = True
            self._on_view_zoomed()
            if self.is_rendering:
                self._rendering.fit_camera()

    def fit_points(self, points: FloatArray, fill_fraction: float) -> None:
        if self.view is not None:
            self.view.fit_points(points, fill_fraction)
            self.disable_auto_fit()
            self._on_view_zoomed()

    def get_visible_mask(self, points: FloatArray) -> BoolArray:
        return self.view.get_visible_mask(points) if self.view else np.zeros(len(points), bool)

    def scroll_to_point(self, point: FloatArray) -> None:
        """Center all three panes and the crosshair on `point`."""
        if self.view is not None:
            self.move_crosshair(point)
            self.view.center = self.view.crosshair
            self.disable_auto_fit()

    def move_crosshair(self, point: FloatArray) -> None:
        """Move the three slices to `point`, without panning."""
        if self.view is not None:
            self.view.move_crosshair(point)
            self.schedule_repaint()

    def step_slice(self, slice_count: int) -> None:
        """Move the active pane by `slice_count` slices, toward S, A or R if it is positive."""
        if self.view is not None:
            self.move_crosshair(self.active_pane.step_point(self.view.crosshair, slice_count))

    def scale_zoom(self, factor: float, anchor: FloatArray | None = None) -> None:
        """Zoom all panes by `factor` about the world point `anchor`, by default the crosshair."""
        if self.view is not None:
            self.view.scale_zoom(factor, self.view.crosshair if anchor is None else anchor)
            self.disable_auto_fit()
            self._on_view_zoomed()

    def set_main_plane(self, plane: Plane) -> None:
        """Show `plane` in the large pane."""
        self.main_plane = self.active_plane = plane
        self._on_resize()

    def toggle_voxel_alignment(self) -> None:
        """Switch the planes between the acquired slices' axes and the patient's."""
        self.follows_voxels, previous_view = not self.follows_voxels, self.view
        self._reset_view()
        if previous_view is not None:
            self.move_crosshair(previous_view.crosshair)
        self._on_view_zoomed()

    def toggle_crosshair(self) -> None:
        """Show or hide the crosshair's lines."""
        self.shows_crosshair = not self.shows_crosshair
        self.schedule_repaint()

    def toggle_rendering(self) -> None:
        """Switch between the slices and the 3-D view, as napari's own 2D/3D button does."""
        self._viewer.dims.ndisplay = 2 if self.is_rendering else 3
        self.repaint()

    def set_corner_text(self, text: str) -> None:
        self._corner_text = text
        self.schedule_repaint()

    # Painting

    def schedule_repaint(self, event: object = None) -> None:
        """Call `repaint` from the event loop, once for a burst of changes."""
        self._repaint_timer.start()

    def repaint(self) -> None:
        """Update the layers now."""
        if self._is_zoom_pending:
            self._is_zoom_pending = False
            self.zoom_changed.emit()
        self._update_layers()
        self._repaint_timer.stop()

    def disconnect_viewer(self) -> None:
        super().disconnect_viewer()
        self._viewer.dims.events.ndisplay.disconnect(self.schedule_repaint)

    def close(self) -> None:
        super().close()
        self._repaint_timer.stop()
        self._repaint_timer.deleteLater()
        self._viewer.dims.ndisplay = 2
        set_camera_interaction(self._viewer, True)

    def _update_layers(self) -> None:
        if (self._viewer.dims.ndisplay == 3) != self.is_rendering:
            self._switch_mode()
        if self.is_rendering:
            self._rendering.show_volume(self.image, self.contrast_limits)
        elif self.image is None or self.view is None:
            self._slices.hide()
        else:
            self._paint_slices(self.image, self.view)

    def _paint_slices(self, image: Image, view: SliceView) -> None:
        self._pixel_ratio = self._dock.window().devicePixelRatioF()
        pixels = self._renderer.render_panes(
            image,
            view,
            (overlay for overlay in self._get_overlays() if isinstance(overlay, VolumeOverlay)),
            self.orient_limits(self.contrast_limits),
            self._pixel_ratio,
            self._corner_text,
            shows_crosshair=self.shows_crosshair,
        )
        layer = self._slices.layer
        if layer is not None and self._slices.is_shown and layer.data is pixels:
            layer.refresh(thumbnail=False, highlight=False, extent=False)
        else:
            self._slices.show_data(pixels)
        camera = self._viewer.scene.camera
        center = tuple((length - 1) / 2 for length in pixels.shape[:2])
        if not np.allclose([*camera.center[-2:], camera.zoom], [*center, 1 / self._pixel_ratio]):
            camera.center, camera.zoom = center, 1 / self._pixel_ratio

    def _switch_mode(self) -> None:
        self.is_rendering = not self.is_rendering
        if self.is_rendering:
            self._slices.hide()
            self._rendering.show_volume(self.image, self.contrast_limits)
            set_camera_interaction(self._viewer, True)
        else:
            self._rendering.close()
        self.zoom_changed.emit()
        for overlay in self._get_overlays():
            overlay.redraw() if self.is_rendering else overlay.remove()
        self._viewer.layers.selection.clear()
        self.mode_changed.emit()

    def _reset_view(self) -> None:
        self._renderer.clear_cache()
        self._is_auto_fit = True
        self.view, size = None, self._get_canvas_size()
        if (image := self.image) is not None:
            self.view = SliceView(image, size, self.main_plane, follow_voxels=self.follows_voxels)

    def _get_canvas_size(self) -> tuple[int, int]:
        height, width = (max(int(length), MIN_CANVAS_SIZE) for length in self._viewer.canvas.size)
        return height, width

    def _get_active_overlay(self) -> ManagedLayer:
        return self._rendering.volume if self.is_rendering else self._slices

    def _draw_image(self) -> None:
        if self.image is not None:
            self._remove_previews()
            self._display_range = select_display_window(self.image, self.uses_file_window).limits
            if self.window_preset:
                self.set_window_preset(self.window_preset)
        self.schedule_repaint()

    def _apply_window(self) -> None:
        self.schedule_repaint()

    def _on_view_zoomed(self) -> None:
        self.zoom_changed.emit()
        self.schedule_repaint()

    def _on_resize(self) -> None:
        if self.view is not None:
            self.view.size, self.view.main_plane = self._get_canvas_size(), self.main_plane
            if self._is_auto_fit:
                self.view.fit_points(self.view.grid.corners)
            self._on_view_zoomed()


def set_camera_interaction(viewer: ViewerModel, is_enabled: bool) -> None:
    """Set whether the mouse pans and zooms napari's camera."""
    camera = viewer.scene.camera
    camera.mouse_pan = camera.mouse_zoom = is_enabled
