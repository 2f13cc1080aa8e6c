"""The geometry of a volume's three orthogonal slices on the screen. No Qt."""

import itertools
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.core.voxel_grid import VoxelGrid

PANE_GAP = 2  # Screen pixels.
FADE_SLICES = 1.5  # Off-slice points are drawn up to this many slices away,
FADE_FRACTION = 0.04  # or up to this fraction of the volume's diagonal if that is more.
FADED_OPACITY_RANGE = (0.6, 0.3)  # Just off the slice, and at the fade distance.
MIN_OBLIQUE_COMPONENT = 0.26  # sin(15 degrees): a smaller component gets no direction letter.
DIRECTION_LETTERS = ("LR", "PA", "IS")  # The negative and positive direction of each world axis.


class Plane(StrEnum):
    """An anatomical plane. Each value is its caption."""

    AXIAL = "Axial"
    CORONAL = "Coronal"
    SAGITTAL = "Sagittal"


# The directions (down, right, normal) in RAS, by the radiological convention.
PLANE_AXES = {
    Plane.AXIAL: np.array([(0, -1, 0), (-1, 0, 0), (0, 0, 1)]),
    Plane.CORONAL: np.array([(0, 0, -1), (-1, 0, 0), (0, 1, 0)]),
    Plane.SAGITTAL: np.array([(0, 0, -1), (0, -1, 0), (1, 0, 0)]),
}


def compute_view_matrix(image: Image, *, follow_voxels: bool = True) -> FloatArray:
    """Return the (3, 3) map from world offsets to isotropic view coordinates, ordered as RAS.

    With `follow_voxels`, the view's axes are the orthonormal frame of the acquired slices, permuted
    and flipped to lie nearest to RAS. Otherwise they are the world's axes.
    """
    scaling = np.diag(image.calibration.relative_spacing)
    if not follow_voxels:
        return scaling
    axes = (scaling @ image.grid.affine[:3, :3]).T
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    first, second = axes[1:]  # These span an acquired slice. A tilted gantry shears the other.
    normal = np.cross(first, second)
    normal /= np.linalg.norm(normal)
    frames = map(np.array, itertools.permutations([first, np.cross(normal, first), normal]))
    frame = max(frames, key=lambda candidate: abs(candidate.diagonal()).sum())
    return np.asarray(frame * np.copysign(1, frame.diagonal())[:, None] @ scaling)


def compute_pane_rectangles(height: int, width: int) -> list[tuple[int, int, int, int]]:
    """Return the (top, left, height, width) of one large pane and two small ones beside it."""
    if height > width:
        return [(left, top, w, h) for top, left, h, w in compute_pane_rectangles(width, height)]
    small_height = (height - PANE_GAP) // 2
    small_width = max(small_height, width - height) if width < 2 * height else width // 2
    left = width - small_width
    return [
        (0, 0, height, left - PANE_GAP),
        (0, left, small_height, small_width),
        (height - small_height, left, small_height, small_width),
    ]


@dataclass(frozen=True, eq=False)
class Pane:
    """One slice of a volume, and the rectangle that shows it.

    Attributes
    ----------
    plane : Plane
    rectangle : (top, left, height, width)
        In screen pixels.
    grid : VoxelGrid
    matrix : (3, 3) ndarray
        Maps a world offset to screen pixels: (down, right, along the normal).
    center : (3,) ndarray
        The world point on the slice that is at the center of `rectangle`.
    """

    plane: Plane
    rectangle: tuple[int, int, int, int]
    grid: VoxelGrid
    matrix: FloatArray
    center: FloatArray

    @cached_property
    def inverse_matrix(self) -> FloatArray:
        """The (3, 3) map whose columns are the world offsets of one screen pixel."""
        return np.linalg.inv(self.matrix)

    @cached_property
    def screen_center(self) -> FloatArray:
        """The result of `project_points` for `center`."""
        top, left, height, width = self.rectangle
        return np.array([top + height / 2, left + width / 2, 0])

    @cached_property
    def _index_rates(self) -> FloatArray:
        """The (3,) change of the array indices for one screen pixel along the normal."""
        return self.grid.inverse_affine[:3, :3] @ self.inverse_matrix[:, 2]

    @cached_property
    def slice_axis(self) -> int:
        """The array axis whose index changes fastest along the normal."""
        return int(abs(self._index_rates).argmax())

    @property
    def slice_thickness(self) -> float:
        """The distance between adjacent slices, in screen pixels."""
        return float(1 / abs(self._index_rates[self.slice_axis]))

    @cached_property
    def fade_distance(self) -> float:
        """The distance from the slice beyond which nothing is drawn, in screen pixels."""
        diagonal = np.linalg.norm(self.matrix @ (self.grid.corners[-1] - self.grid.corners[0]))
        return max(FADE_SLICES * self.slice_thickness, FADE_FRACTION * float(diagonal))

    def project_points(self, points: ArrayLike) -> FloatArray:
        """Convert (..., 3) world points to (row, column, depth) in screen pixels."""
        return np.asarray((np.asarray(points) - self.center) @ self.matrix.T + self.screen_center)

    def to_world(self, position: ArrayLike) -> FloatArray:
        """Return the world point on the slice at a (row, column) screen `position`."""
        offset = np.asarray(position) - self.screen_center[:2]
        return np.asarray(self.center + self.inverse_matrix[:, :2] @ offset)

    def contains_position(self, position: FloatArray) -> bool:
        """Return whether a (row, column) screen `position` is in `rectangle`."""
        offset = position - self.rectangle[:2]
        return bool(((offset >= 0) & (offset <= self.rectangle[2:])).all())

    def compute_opacities(self, depths: FloatArray) -> FloatArray:
        """Return 1 for `depths` on the slice, less for nearby ones, and 0 for the others or NaN."""
        distances, half_thickness = abs(depths), self.slice_thickness / 2
        faded = np.interp(distances, (half_thickness, self.fade_distance), FADED_OPACITY_RANGE)
        return np.select([distances <= half_thickness, distances <= self.fade_distance], [1, faded])

    def step_point(self, point: FloatArray, slice_count: int) -> FloatArray:
        """Move `point` along the normal to the center of the slice `slice_count` slices away."""
        index, rate = self.grid.to_indices(point)[self.slice_axis], self._index_rates
        target = round(index) + slice_count * np.sign(rate[self.slice_axis])
        target = np.clip(target, 0, self.grid.shape[self.slice_axis] - 1)
        moved_point = point + self.inverse_matrix[:, 2] * (target - index) / rate[self.slice_axis]
        return np.asarray(moved_point)

    def format_direction(self, screen_axis: int, sign: int) -> str:
        """Return the anatomical letters for a screen direction, such as "L", or "LP" if oblique."""
        direction = sign * self.inverse_matrix[:, screen_axis]
        direction = direction / np.linalg.norm(direction)
        return "".join(
            DIRECTION_LETTERS[axis][int(direction[axis] > 0)]
            for axis in np.argsort(-abs(direction))
            if abs(direction[axis]) > MIN_OBLIQUE_COMPONENT
        )
