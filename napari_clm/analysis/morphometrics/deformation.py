"""The geometry of a shape difference as grids or arrows, for both the dock and saved figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np

from napari_clm.analysis.morphometrics.thin_plate import ThinPlateSpline
from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.scheme import Scheme

GRID_CELL_COUNT = 16  # Along the shape's longest side.
SAMPLES_PER_CELL = 4
ARROWHEAD_LENGTH = 0.025  # As a fraction of the shape's longest side.
ARROWHEAD_ANGLE = np.radians(25)
MAX_MAGNIFICATION = 1_000
PROJECTION_AXES = {2: {"": [0, 1]}, 3: {"x–y": [0, 1], "x–z": [0, 2], "y–z": [1, 2]}}


class DeformationStyle(StrEnum):
    """How a shape difference is drawn."""

    GRID = "grid"
    ARROWS = "arrows"


@dataclass(frozen=True, eq=False)
class Projection:
    """One panel of a figure. Each array has shape (n, 2), and rows of NaN separate polylines.

    `lines` are the grid or the arrows. `outlines` and `points` are those of the target shape on a
    grid, and those of the reference shape under arrows.
    """

    label: str
    lines: FloatArray
    outlines: FloatArray
    points: FloatArray


@dataclass(frozen=True, eq=False)
class Deformation:
    """The change from the (landmarks, ndim) shape `reference` to `target`."""

    title: str
    scheme: Scheme
    reference: FloatArray
    target: FloatArray

    def compute_projections(
        self, style: DeformationStyle, magnification: float
    ) -> list[Projection]:
        """Lay out one panel in 2-D, or three orthogonal projections in 3-D.

        A 3-D grid lies in the plane through the centroid, and is projected back onto that plane.
        `magnification` multiplies the difference; a negative one reverses it.
        """
        if not abs(magnification) <= MAX_MAGNIFICATION:
            raise ClmError(
                f"magnification must be within ±{MAX_MAGNIFICATION:,}, got {magnification}."
            )
        target: FloatArray = self.reference + magnification * (self.target - self.reference)
        projections = []
        for label, axes in PROJECTION_AXES[self.reference.shape[1]].items():
            reference_points, points = self.reference[:, axes], target[:, axes]
            if style is DeformationStyle.GRID:
                grid, displacements = self._grids[label]
                lines = grid + magnification * displacements
            else:
                lines = _make_arrows(reference_points, points, ARROWHEAD_LENGTH * self._extent)
                points = reference_points
            paths = [
                points[self.scheme.get_indices(outline.path)] for outline in self.scheme.outlines
            ]
            projections.append(Projection(label, lines, _join_polylines(paths), points))
        return projections

    @property
    def _extent(self) -> float:
        return float(np.ptp(self.reference, axis=0).max())

    @cached_property
    def _grids(self) -> dict[str, tuple[FloatArray, FloatArray]]:
        """Each projection's grid lines and their displacements, which scale with magnification."""
        spline, grids = ThinPlateSpline(self.reference), {}
        for label, axes in PROJECTION_AXES[self.reference.shape[1]].items():
            grid = _make_grid(self.reference[:, axes], self._extent / GRID_CELL_COUNT)
            points = np.zeros((len(grid), self.reference.shape[1]))
            points[:, axes] = grid
            displacements = spline.interpolate_displacements(self.target - self.reference, points)
            grids[label] = grid, displacements[:, axes]
        return grids


def _make_grid(points: FloatArray, cell_size: float) -> FloatArray:
    """Return the lines of a square grid that exceeds `points` by about one cell on each side."""
    cell_counts = np.round(np.ptp(points, axis=0) / cell_size).astype(int) + 2
    centers = (points.min(axis=0) + points.max(axis=0)) / 2
    coordinates = (
        center + cell_size * np.linspace(-count / 2, count / 2, count * SAMPLES_PER_CELL + 1)
        for center, count in zip(centers, cell_counts, strict=True)
    )
    nodes = np.stack(np.meshgrid(*coordinates), axis=-1)
    return _join_polylines([*nodes[::SAMPLES_PER_CELL], *nodes.swapaxes(0, 1)[::SAMPLES_PER_CELL]])


def _make_arrows(tails: FloatArray, tips: FloatArray, max_head_length: float) -> FloatArray:
    vectors = (tips - tails) @ np.array([1, 1j])
    heads = np.minimum(abs(vectors) / 2, max_head_length) * np.exp(1j * np.angle(vectors))
    left, right = (
        tips - np.column_stack([barbs.real, barbs.imag])
        for barbs in (heads * np.exp(sign * 1j * ARROWHEAD_ANGLE) for sign in (1, -1))
    )
    return _join_polylines(list(np.stack([tails, tips, left, tips, right], axis=1)))


def _join_polylines(polylines: Sequence[FloatArray]) -> FloatArray:
    separator = np.full((1, 2), np.nan)
    return np.concatenate([separator[:0], *(np.vstack([line, separator]) for line in polylines)])
