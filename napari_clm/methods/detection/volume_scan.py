"""Scanning a volume: its channels are computed once for each scale, and the filter is rotated.

The mean of the rotated filters selects positions, and one matrix product then scores every
rotation at each of them. The best poses are then scored on windows sampled at those poses.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.core.parallel import map_parallel
from napari_clm.methods import volume_features
from napari_clm.methods.detection.candidates import Candidate, SearchRange, suppress_non_maxima
from napari_clm.methods.detection.window_spec import GLOBAL_CONTRAST_WEIGHT, WINDOW_SPECS
from napari_clm.methods.features import CELL_SIZE
from napari_clm.methods.pose import Pose
from napari_clm.methods.pyramid import Pyramid
from napari_clm.methods.rotations import build_matrices, build_rotation_grid, compute_angles_between

if TYPE_CHECKING:
    from napari_clm.methods.detection.sliding_window import SlidingWindowDetector

SPEC = WINDOW_SPECS[3]
ROTATION_GRID_SIZE = 1200  # Any rotation is typically 12 degrees from the nearest of these.
# In radians from the nearest training rotation.
ROTATION_MARGINS = {
    SearchRange.TRAINING: 0.3,
    SearchRange.EXTENDED: 0.8,
    SearchRange.TRUNCATED: 0.8,
    SearchRange.FULL: np.pi,
}
# Beyond the training range, this many training rotations are also rotated about world z in this
# many steps. That is the usual normal of thick slices, and the axis about which a subject rolls.
MAX_AXIAL_SOURCES, AXIAL_ROTATION_COUNT = 6, 24
# These bound the time of a scan at one scale: of the whole volume, and near a given position.
MAX_SCAN_POSITIONS, MAX_LOCAL_SCAN_POSITIONS = 2_000_000, 30_000
MIN_ROTATED_SCORE_GAIN = 0.1  # An untrained rotation must outscore the trained ones by this.
MAX_TILE_SIDE = 64  # In positions. It bounds the memory.
MAX_LOCAL_RADIUS, ROTATION_SCAN_SIDE = 1.5, 0.45  # Multiples of the object's diagonal.
SELECTED_POSITION_COUNT = 400  # In each tile.
MAX_BANK_RANK = 96  # The rotated filters are approximated by this many components.
ROTATION_PEAK_COUNT, POSITION_PEAK_COUNT = 12, 4  # In each tile.
RESCORED_PEAK_COUNT, LOCAL_RESCORED_PEAK_COUNT = 32, 16


class _Tile(NamedTuple):
    """A box of `shape` positions, one cell apart, to scan for an object of size `scale`."""

    center: FloatArray
    shape: IntArray
    scale: float


class FilterBank(NamedTuple):
    """The (k, 3, 3) `rotations` of a search range. Their filters are `coefficients @ basis`."""

    rotations: FloatArray
    coefficients: FloatArray
    basis: FloatArray
    mean_filter: FloatArray

    @classmethod
    def from_detector(
        cls, detector: SlidingWindowDetector, search_range: SearchRange
    ) -> FilterBank:
        """Rotate the filter to the training rotations, and to the grid's rotations near them."""
        grid, trained = build_rotation_grid(ROTATION_GRID_SIZE), detector.training_rotations
        is_near = (
            compute_angles_between(grid, trained).min(axis=1) <= ROTATION_MARGINS[search_range]
        )
        rotations = np.concatenate([trained, grid[is_near]])
        if search_range is not SearchRange.TRAINING:
            axial = _list_axial_rotations()[:, None] @ trained[:MAX_AXIAL_SOURCES]
            rotations = np.concatenate([rotations, axial.reshape(-1, 3, 3)])
        filters = _rotate_filter(detector.weights, rotations)
        # One step of subspace iteration finds the leading components of the filters.
        basis = filters[
            np.linspace(0, len(filters) - 1, min(len(filters), MAX_BANK_RANK), dtype=int)
        ]
        coefficients = np.linalg.qr(filters @ basis.T).Q
        return cls(rotations, coefficients, coefficients.T @ filters, filters.mean(axis=0))


@dataclass(frozen=True)
class VolumeScan:
    """Implements `DetectionCache`."""

    window_detector: SlidingWindowDetector
    pyramid: Pyramid
    _peaks: dict[SearchRange, list[Candidate]] = field(default_factory=dict)

    def find_peaks(self, search_range: SearchRange) -> list[Candidate]:
        if search_range is SearchRange.TRUNCATED:  # Only the filter's center must be inside.
            search_range = SearchRange.EXTENDED
        if search_range not in self._peaks:
            extent = self.pyramid.extent
            peaks = self._scan_box(extent / 2, extent, search_range, search_range, False)
            if search_range is SearchRange.TRAINING:
                # A nearly symmetric object also matches at a wrong rotation, so try all of them.
                best = max(peaks, key=lambda peak: peak.score)
                size = np.full(3, ROTATION_SCAN_SIDE * best.pose.scale)
                rotated = self._scan_box(
                    best.pose.translation, size, search_range, SearchRange.FULL, True
                )
                peaks += [
                    peak for peak in rotated if peak.score > best.score + MIN_ROTATED_SCORE_GAIN
                ]
            self._peaks[search_range] = peaks
        return list(self._peaks[search_range])

    def find_peaks_near(
        self, center: FloatArray, radius: float, search_range: SearchRange
    ) -> list[Candidate]:
        radius = min(radius, MAX_LOCAL_RADIUS * np.exp(self.window_detector.log_scale_range[1]))
        low, high = (np.clip(center + sign * radius, 0, self.pyramid.extent) for sign in (-1, 1))
        if search_range is not SearchRange.FULL:
            search_range = SearchRange.EXTENDED
        return self._scan_box(
            (low + high) / 2, high - low, SearchRange.EXTENDED, search_range, True
        )

    def _scan_box(
        self,
        center: FloatArray,
        size: FloatArray,
        scale_range: SearchRange,
        rotation_range: SearchRange,
        is_local: bool,
    ) -> list[Candidate]:
        """Return the peaks in a box, or in its middle if it has too many positions."""
        detector = self.window_detector
        bank = detector.get_filter_bank(rotation_range)
        ranges = detector.list_log_scale_ranges(self.pyramid, scale_range)
        max_positions = MAX_LOCAL_SCAN_POSITIONS if is_local else MAX_SCAN_POSITIONS
        tiles = [
            tile
            for scale in np.exp(detector.list_log_scales(ranges))
            for tile in _list_tiles(center, size, scale, max_positions)
        ]
        batches = map_parallel(lambda tile: self._scan_tile(tile, bank), tiles)
        peaks = [peak for batch in batches for peak in batch]
        count = LOCAL_RESCORED_PEAK_COUNT if is_local else RESCORED_PEAK_COUNT
        poses = [peak.pose for peak in suppress_non_maxima(peaks, count)]
        scores = detector.score_poses(self.pyramid, poses).tolist()
        return list(map(Candidate, poses, scores, strict=True))

    def _scan_tile(self, tile: _Tile, bank: FilterBank) -> list[Candidate]:
        center, shape, scale = tile
        step = scale / SPEC.object_diagonal
        sides = map(volume_features.compute_window_side, (shape + SPEC.filter_cells - 1).tolist())
        window = self.pyramid.sample_grids(center[None], step * np.eye(3), tuple(sides))
        channels = volume_features.compute_channels(window, GLOBAL_CONTRAST_WEIGHT)

        indices = np.arange(shape.prod())
        if len(indices) > SELECTED_POSITION_COUNT:
            mean_scores = volume_features.correlate_channels(
                channels, SPEC.tap_offsets, bank.mean_filter[None]
            )
            indices = np.argpartition(mean_scores, -SELECTED_POSITION_COUNT, axis=None)
            indices = indices[-SELECTED_POSITION_COUNT:]
        corners = np.column_stack(np.unravel_index(indices, shape))
        patches = np.empty((1, len(corners), SPEC.weight_count), np.float32)
        volume_features.extract_patches(
            channels, SPEC.tap_offsets, corners[None], np.zeros(1, np.intp), patches
        )
        scores = patches[0] @ bank.basis.T @ bank.coefficients.T + np.float32(
            self.window_detector.bias
        )
        positions = center + CELL_SIZE * step * (corners - (shape - 1) / 2)
        return [
            Candidate(Pose(scale * bank.rotations[k], positions[i]), float(scores[i, k]))
            for i, k in _find_peaks(scores, corners)
        ]


def _list_axial_rotations() -> FloatArray:
    """Return (k, 3, 3) rotations about world z, without the identity."""
    angles = np.linspace(0, 2 * np.pi, AXIAL_ROTATION_COUNT, endpoint=False)[1:]
    return build_matrices(np.outer(angles, (0, 0, 0, 1)))


def _list_tiles(
    center: FloatArray, size: FloatArray, scale: float, max_positions: int
) -> list[_Tile]:
    spacing = CELL_SIZE * scale / SPEC.object_diagonal
    counts = size / spacing + 1
    while counts.prod() > max_positions:
        counts = np.minimum(counts, 0.95 * counts.max())
    tile_counts = np.ceil(counts / MAX_TILE_SIDE).astype(int)
    shape = -(-counts.astype(int) // tile_counts)
    return [
        _Tile(center + spacing * shape * (index - (tile_counts - 1) / 2), shape, scale)
        for index in np.ndindex(*tile_counts)
    ]


def _find_peaks(scores: FloatArray, corners: IntArray) -> list[tuple[int, int]]:
    """Return (position, rotation) indices into `scores`, for positions at the cells `corners`."""
    best_positions, position_scores = scores.argmax(axis=0), scores.max(axis=1)
    peaks = [
        (int(best_positions[k]), int(k))
        for k in np.argsort(-scores.max(axis=0))[:ROTATION_PEAK_COUNT]
    ]
    for _ in range(POSITION_PEAK_COUNT):
        best = int(position_scores.argmax())
        peaks.append((best, int(scores[best].argmax())))
        position_scores[abs(corners - corners[best]).max(axis=1) <= 2] = -np.inf
    return peaks


def _rotate_filter(weights: FloatArray, rotations: FloatArray) -> FloatArray:
    """Return the (k, weights) filters that match the object under each of (k, 3, 3) `rotations`."""
    center, tap_count = (SPEC.filter_cells - 1) / 2, len(SPEC.tap_offsets)
    side = SPEC.filter_cells + 2  # Zeros surround the filter.
    strides = np.array([side * side, side, 1])
    table = np.zeros((side**3, volume_features.CHANNEL_COUNT), np.float32)
    table[(SPEC.tap_offsets + 1) @ strides] = weights.reshape(-1, tap_count).T
    positions = ((SPEC.tap_offsets - center) @ rotations + center + 1).reshape(-1, 3)
    starts = positions.astype(np.intp)
    x, y, z = (np.array([1 - t, t]) for t in (positions - starts).T.astype(np.float32))
    corner_weights = (x[:, None, None] * y[:, None] * z).reshape(8, -1).T
    corner_indices = (starts @ strides)[:, None] + np.array(list(np.ndindex(2, 2, 2))) @ strides
    interpolation = csr_array(
        (corner_weights.ravel(), corner_indices.ravel(), 8 * np.arange(len(starts) + 1)),
        (len(starts), len(table)),
    )
    resampled = (interpolation @ table).reshape(len(rotations), tap_count, -1)
    rotated = volume_features.compute_channel_rotations(rotations) @ resampled.mT
    return np.asarray(rotated.reshape(len(rotations), -1))
