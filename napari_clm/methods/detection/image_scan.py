"""Scanning a 2-D image: it is resampled at each scale and angle, and correlated with the filter."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.methods.detection.candidates import Candidate, SearchRange
from napari_clm.methods.detection.window_spec import GLOBAL_CONTRAST_WEIGHT, WINDOW_SPECS
from napari_clm.methods.features import CELL_SIZE, compute_responses, compute_window_side
from napari_clm.methods.jit import compile_kernel
from napari_clm.methods.pose import Pose, as_points
from napari_clm.methods.pyramid import Pyramid

if TYPE_CHECKING:
    from napari_clm.methods.detection.sliding_window import SlidingWindowDetector

SPEC = WINDOW_SPECS[2]
PEAKS_PER_GRID = 3
ANGLE_STEP = 0.25  # The scan's grid, in radians.
FULL_ANGLE_MARGIN = 0.4  # Radians beyond the training range, for `SearchRange.FULL`.
OVERHANG_CELLS = 4  # How far the filter may extend beyond the image.
# These bound a scan's cost: its longest side in filter pixels, at training and at other scales.
MAX_SCAN_SIDE, MAX_FULL_SCAN_SIDE = 800, 350
TRUNCATION_BONUS = 1.5  # Times the fraction of the filter outside the image, which cannot score.


class ScoreGrid(NamedTuple):
    """Detector scores at one scale and angle.

    The element at complex offset z from the grid's center scores `pose` translated by `step * z`.
    """

    pose: Pose
    step: complex
    scores: FloatArray

    def compute_positions(self) -> FloatArray:
        """Return the (rows, columns, 2) position of every element, in isotropic coordinates."""
        rows, columns = (np.arange(count) - (count - 1) / 2 for count in self.scores.shape)
        return self.pose.translation + as_points(self.step * (rows[:, None] + 1j * columns))

    def find_peaks(self) -> Iterator[Candidate]:
        """Yield up to `PEAKS_PER_GRID` local maxima, highest first."""
        center = self.pose.complex_translation
        for row, column, score in _find_peaks(self.scores, PEAKS_PER_GRID).tolist():
            position = center + self.step * complex(row, column)
            yield Candidate(Pose(self.pose.matrix, np.array((position.real, position.imag))), score)


@dataclass(frozen=True)
class ImageScan:
    """Implements `DetectionCache`: each scale and angle is scanned once."""

    window_detector: SlidingWindowDetector
    pyramid: Pyramid
    _grids: dict[complex, ScoreGrid] = field(default_factory=dict)

    def find_peaks(self, search_range: SearchRange) -> list[Candidate]:
        longest_side = float(self.pyramid.extent.max())
        within_limit = [
            scale_rotation
            for scale_rotation in self._list_scale_rotations(search_range)
            if longest_side * SPEC.object_diagonal / abs(scale_rotation) <= MAX_SCAN_SIDE
        ]
        grids = map(
            self._get_image_grid,
            within_limit or [longest_side * SPEC.object_diagonal / MAX_FULL_SCAN_SIDE],
        )
        if search_range is SearchRange.TRUNCATED:
            grids = map(self._add_truncation_bonus, grids)
        return [candidate for grid in grids for candidate in grid.find_peaks()]

    def find_peaks_near(
        self, center: FloatArray, radius: float, search_range: SearchRange
    ) -> list[Candidate]:
        candidates: list[Candidate] = []
        for scale_rotation in self._list_scale_rotations(SearchRange.EXTENDED):
            span = int(2 * radius * SPEC.object_diagonal / abs(scale_rotation))
            side = min(span, MAX_SCAN_SIDE) // CELL_SIZE + SPEC.filter_cells
            pose = Pose.from_complex(scale_rotation, complex(*center))
            candidates += self._compute_score_grid(pose, (side, side)).find_peaks()
        return candidates

    def _list_scale_rotations(self, search_range: SearchRange) -> list[complex]:
        """List the scales and angles to scan, each as scale * exp(i * angle)."""
        detector, pyramid = self.window_detector, self.pyramid
        is_full_range = search_range is SearchRange.FULL
        ranges = detector.list_log_scale_ranges(pyramid, search_range)
        if is_full_range:
            min_scale = pyramid.extent.max() * SPEC.object_diagonal / MAX_FULL_SCAN_SIDE
            ranges.append((np.log(min_scale), np.log(pyramid.diagonal)))
        low, high = detector.angle_range
        span = min(high - low + 2 * FULL_ANGLE_MARGIN * is_full_range, 2 * np.pi)
        angle_count = int(span / ANGLE_STEP) or 1
        angles = (low + high) / 2 + ANGLE_STEP * (np.arange(angle_count) - (angle_count - 1) / 2)
        log_scales = detector.list_log_scales(ranges)
        scale_rotations: list[complex] = np.exp(log_scales[:, None] + 1j * angles).ravel().tolist()
        return scale_rotations

    def _compute_score_grid(self, pose: Pose, cell_shape: tuple[int, int]) -> ScoreGrid:
        """Score every position in a window of `cell_shape` (rows, columns) centered on `pose`."""
        window = self.pyramid.sample_grids(
            pose.translation[None],
            pose.matrix / SPEC.object_diagonal,
            tuple(map(compute_window_side, cell_shape)),
        )
        weights, bias = self.window_detector.weights, np.float32(self.window_detector.bias)
        scores = compute_responses(window, SPEC.tap_offsets, weights[None], GLOBAL_CONTRAST_WEIGHT)
        step = pose.scale_rotation / SPEC.object_diagonal
        return ScoreGrid(pose, step * CELL_SIZE, scores[0] + bias)

    def _get_image_grid(self, scale_rotation: complex) -> ScoreGrid:
        if scale_rotation not in self._grids:
            extent = self.pyramid.extent
            spans = abs(Pose.from_complex(SPEC.object_diagonal / scale_rotation, 0).matrix) @ extent
            rows, columns = (
                max(int(span / CELL_SIZE) + 1 + 2 * OVERHANG_CELLS, SPEC.filter_cells + 2)
                for span in spans
            )
            centered_pose = Pose.from_complex(scale_rotation, complex(*(extent - 1) / 2))
            self._grids[scale_rotation] = self._compute_score_grid(centered_pose, (rows, columns))
        return self._grids[scale_rotation]

    def _add_truncation_bonus(self, grid: ScoreGrid) -> ScoreGrid:
        """Reward the fraction outside the image along one axis; with both, corners always win."""
        centers, side, extent = (
            grid.compute_positions(),
            SPEC.filter_cells * abs(grid.step),
            self.pyramid.extent,
        )
        overlap = np.minimum(centers + side / 2, extent) - np.maximum(centers - side / 2, 0)
        outside_fraction = 1 - (np.maximum(overlap, 0) / np.minimum(side, extent)).min(axis=-1)
        return grid._replace(
            scores=grid.scores + TRUNCATION_BONUS * outside_fraction.astype(np.float32)
        )


@compile_kernel
def _find_peaks(scores: FloatArray, max_count: int) -> FloatArray:
    """Return up to `max_count` rows of (row offset, column offset, score), from the center."""
    rows, columns = scores.shape
    remaining = np.empty_like(scores)
    for row, column in np.ndindex(rows, columns):  # On a blank image, the middle wins the tie.
        center_distance = abs(2 * row - rows) + abs(2 * column - columns)
        remaining[row, column] = scores[row, column] - 1e-6 * center_distance
    peaks = np.empty((max_count, 3))
    for index in range(max_count):
        row, column = divmod(remaining.argmax(), columns)
        if remaining[row, column] == -np.inf:
            return peaks[:index]
        peaks[index, :2] = row - (rows - 1) / 2, column - (columns - 1) / 2
        peaks[index, 2] = remaining[row, column]
        remaining[max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3] = -np.inf
    return peaks
