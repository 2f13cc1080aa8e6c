"""The crosshair, zoom and pan that a volume's three slices share. No Qt."""

import numpy as np

from napari_clm.core.frozen_model import BoolArray, FloatArray
from napari_clm.core.image import Image
from napari_clm.ui.layers.slice_geometry import (
    PLANE_AXES,
    Pane,
    Plane,
    compute_pane_rectangles,
    compute_view_matrix,
)

FILL_FRACTION = 0.94  # Of a pane, for a fitted volume.
MIN_RELATIVE_ZOOM = 0.25  # Relative to the zoom that fits the volume.
MAX_VOXEL_SCREEN_SIZE = 100  # Screen pixels, along the finest axis.


class SliceView:
    """Three linked panes of one volume.

    Attributes
    ----------
    crosshair : (3,) ndarray
        The world point in which the three slices meet.
    center : (3,) ndarray
        The world point whose projection is at the center of every pane.
    zoom : float
        Screen pixels per world unit in the small panes. The large pane magnifies in proportion
        to its size.
    size : (height, width)
        Of the area that the panes share, in screen pixels.
    main_plane : Plane
        The plane in the large pane.
    """

    def __init__(
        self, image: Image, size: tuple[int, int], main_plane: Plane, *, follow_voxels: bool
    ) -> None:
        self.grid, self.size, self.main_plane = image.grid, size, main_plane
        self.matrix = compute_view_matrix(image, follow_voxels=follow_voxels)
        self.crosshair = self.center = self.grid.to_world(np.array(self.grid.shape) // 2)
        self.zoom = 1.0
        self.fit_points(self.grid.corners)

    def make_panes(self) -> dict[Plane, Pane]:
        """Return the panes for the current state, the large one first."""
        planes = sorted(Plane, key=lambda plane: plane is not self.main_plane)
        rectangles, panes = compute_pane_rectangles(*self.size), {}
        for plane, rectangle in zip(planes, rectangles, strict=True):
            scale = self.zoom * min(rectangle[2:]) / min(rectangles[-1][2:])
            matrix = scale * PLANE_AXES[plane] @ self.matrix
            depth = matrix[2] @ (self.crosshair - self.center)
            center = self.center + depth * np.linalg.inv(matrix)[:, 2]
            panes[plane] = Pane(plane, rectangle, self.grid, matrix, center)
        return panes

    def fit_points(self, points: FloatArray, fill_fraction: float = FILL_FRACTION) -> None:
        """Center (n, 3) `points`, ignoring NaN, and zoom until they span `fill_fraction`."""
        coordinates = points @ self.matrix.T
        middle = (np.nanmin(coordinates, axis=0) + np.nanmax(coordinates, axis=0)) / 2
        self.center = np.linalg.solve(self.matrix, middle)
        self.zoom = self._clip_zoom(fill_fraction * self._compute_fitting_zoom(points))

    def move_crosshair(self, point: FloatArray) -> None:
        """Move the slices to the world `point`, or to the nearest position inside the volume."""
        self.crosshair = self.grid.clip_points(point)

    def scale_zoom(self, factor: float, anchor: FloatArray) -> None:
        """Multiply `zoom` by `factor`, keeping the world point `anchor` at its screen position."""
        zoom = self._clip_zoom(self.zoom * factor)
        self.center = anchor + (self.center - anchor) * self.zoom / zoom
        self.zoom = zoom

    def get_visible_mask(self, points: FloatArray) -> BoolArray:
        """Return whether each of (..., 3) `points` projects into all three panes."""
        masks = [
            abs(pane.project_points(points) - pane.screen_center)[..., :2]
            <= np.divide(pane.rectangle[2:], 2)
            for pane in self.make_panes().values()
        ]
        return np.asarray(np.all(masks, axis=(0, -1)))

    def _compute_fitting_zoom(self, points: FloatArray) -> float:
        fractions = []
        for pane in self.make_panes().values():
            positions = pane.project_points(points)[:, :2]
            extent = np.nanmax(positions, axis=0) - np.nanmin(positions, axis=0)
            fractions.append(max(extent / pane.rectangle[2:]))
        return float(self.zoom / max(*fractions, 1e-9))

    def _clip_zoom(self, zoom: float) -> float:
        fitting_zoom = self._compute_fitting_zoom(self.grid.corners)
        max_zoom = max(fitting_zoom, MAX_VOXEL_SCREEN_SIZE / float(self.grid.voxel_size.min()))
        return float(np.clip(zoom, MIN_RELATIVE_ZOOM * fitting_zoom, max_zoom))
