"""Checks for a competing interpretation of an image: its mirror image, or a second object.

Each check screens with the detector and abandons its search at the first level that scores too
low, so that most images cost little. Neither changes the fitted points.
"""

from dataclasses import dataclass

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.review import ReviewKind, ReviewReason
from napari_clm.methods.detection.candidates import Candidate, SearchRange
from napari_clm.methods.mr_clm.fit_calibration import FitCalibration
from napari_clm.methods.mr_clm.level import search_coarse_to_fine
from napari_clm.methods.mr_clm.multi_start import MultiStartSearch
from napari_clm.methods.mr_clm.search_result import SearchResult
from napari_clm.methods.pose import compute_bbox_diagonal
from napari_clm.methods.pyramid import Pyramid

MAX_MIRRORED_MEDIAN_RATIO = 1.1  # A mirrored object scores below this multiple of the median.
# The mirrored search needs a detection within this margin of the best unmirrored one. Its score
# must reach the first multiple of the fit's at each level, and the second at the end.
MIRROR_DETECTION_MARGIN = 0.08
MIRROR_LEVEL_RATIO, MIRROR_SCORE_RATIO = 0.98, 1.07
# The same for a second object, whose context must also score within a margin of the fit's.
SECOND_DETECTION_MARGIN, SECOND_CONTEXT_MARGIN = 0.3, 0.3
SECOND_LEVEL_RATIO, SECOND_SCORE_RATIO = 0.7, 0.85
BOX_PADDING = 0.03  # A fraction of the diagonal, so that collinear points have an area.
MAX_OVERLAP = 0.3  # Of the smaller bounding box, for two distinct objects.


@dataclass(frozen=True)
class AlternativeSearch:
    """Compares the `result` of a completed global `search` with its alternatives."""

    search: MultiStartSearch
    result: SearchResult
    calibration: FitCalibration

    def list_review_reasons(self, is_asymmetric: bool) -> tuple[ReviewReason, ...]:
        """Return the mirrored and second-object reasons that apply.

        Initial or fixed points identify the object, so a search that has them is not checked.

        Parameters
        ----------
        is_asymmetric : bool
            Whether the model can distinguish the object from its mirror image.
        """
        search_input = self.search.search_input
        if search_input.initial_points is not None or np.isfinite(search_input.fixed_points).any():
            return ()
        peaks = self.search.detection_cache.find_peaks(SearchRange.TRAINING)
        peaks.sort(key=lambda peak: -peak.score)
        checks = {
            ReviewKind.MIRRORED: is_asymmetric and self._fits_better_mirrored(peaks[0].score),
            ReviewKind.SECOND_OBJECT: self._is_found and self._has_second_object(peaks),
        }
        return tuple(ReviewReason(kind) for kind, applies in checks.items() if applies)

    @property
    def _points(self) -> FloatArray:
        return self.result.level_results[-1].points

    @property
    def _is_found(self) -> bool:
        return self.result.score >= self.calibration.review_threshold

    def _fits_better_mirrored(self, detection_score: float) -> bool:
        if self.result.score > MAX_MIRRORED_MEDIAN_RATIO * self.calibration.median_score:
            return False
        pyramid, detector = self.search.search_input.pyramid, self.search.detector
        mirrored = pyramid.create_mirrored_view()
        cache = detector.create_cache(mirrored)
        best_score = max(peak.score for peak in cache.find_peaks(SearchRange.TRAINING))
        if best_score < detection_score - MIRROR_DETECTION_MARGIN:
            return False
        pose = detector.find_candidates(cache, SearchRange.TRAINING, 1)[0].pose
        points = self._search_alternative(
            mirrored,
            pose.apply(self.search.shape.mean),
            MIRROR_LEVEL_RATIO,
            MIRROR_SCORE_RATIO * self.result.score,
        )
        if points is None:
            return False
        # Away from an object that was found, the mirrored fit is its contralateral counterpart.
        points = pyramid.pixel_transform.to_isotropic(mirrored.pixel_transform.to_pixels(points))
        return not self._is_found or _is_overlapping(points, self._points)

    def _has_second_object(self, peaks: list[Candidate]) -> bool:
        pyramid, shape = self.search.search_input.pyramid, self.search.shape
        distinct_poses = (
            peak.pose
            for peak in peaks
            if peak.score >= peaks[0].score - SECOND_DETECTION_MARGIN
            and not _is_overlapping(peak.pose.apply(shape.mean), self._points)
        )
        if (pose := next(distinct_poses, None)) is None:
            return False
        if (context := self.search.detector.context_detector) is not None:
            first, second = context.score_poses(pyramid, [shape.estimate_pose(self._points), pose])
            if second < first - SECOND_CONTEXT_MARGIN:
                return False
        points = self._search_alternative(
            pyramid,
            pose.apply(shape.mean),
            SECOND_LEVEL_RATIO,
            SECOND_SCORE_RATIO * self.result.score,
        )
        return points is not None and not _is_overlapping(points, self._points)

    def _search_alternative(
        self, pyramid: Pyramid, start: FloatArray, min_level_ratio: float, min_score: float
    ) -> FloatArray | None:
        """Return the (n, ndim) points fitted from `start`, or None if the fit scores too low.

        After each level, its score must reach `min_level_ratio` times that of `result` at the
        same level; at the end, `min_score` and the review threshold.
        """
        search, reference = self.search, self.result.level_results
        steps = search_coarse_to_fine(
            search.levels, pyramid, start, search.search_input.fixed_points, reference[0].level
        )
        level_results, score = [next(steps)], 0.0
        for level_result in steps:
            level_results.append(level_result)
            correlation = search.detector.object_detector.correlate_template(
                pyramid, search.shape.estimate_pose(level_result.points)
            )
            score = SearchResult(level_results, correlation).score
            partial_result = self.result._replace(level_results=reference[: len(level_results)])
            if score < min_level_ratio * partial_result.score:
                return None
        is_accepted = score >= max(min_score, self.calibration.review_threshold)
        return level_results[-1].points if is_accepted else None


def _is_overlapping(points: FloatArray, other_points: FloatArray) -> bool:
    """Return whether the padded bounding boxes of two (n, ndim) shapes share over `MAX_OVERLAP`."""
    shapes, padding = np.array([points, other_points]), BOX_PADDING * compute_bbox_diagonal(points)
    lows, highs = shapes.min(axis=1) - padding, shapes.max(axis=1) + padding
    intersection = np.maximum(highs.min(axis=0) - lows.max(axis=0), 0).prod()
    return bool(intersection > MAX_OVERLAP * (highs - lows).prod(axis=1).min())
