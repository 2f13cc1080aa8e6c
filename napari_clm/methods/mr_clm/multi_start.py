"""Multi-start search, which prunes the hypotheses after each level."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.methods.detection.candidates import (
    DetectionCache,
    SearchRange,
)
from napari_clm.methods.detection.detector import Detector
from napari_clm.methods.model import SearchInput
from napari_clm.methods.mr_clm.frame_prior import FramePrior
from napari_clm.methods.mr_clm.level import Level, LevelResult, search_coarse_to_fine
from napari_clm.methods.mr_clm.search_result import SearchResult, compute_mean_match_score
from napari_clm.methods.pose import Pose
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.training_set import can_estimate_pose

CANDIDATE_COUNTS = {  # By range and ndim.
    SearchRange.TRAINING: {2: 1, 3: 3},
    SearchRange.EXTENDED: {2: 8, 3: 8},
    SearchRange.TRUNCATED: {2: 8, 3: 8},
    SearchRange.FULL: {2: 14, 3: 8},
}
# A hypothesis this far below the best match score is pruned: after the first iteration, and later.
FIRST_PRUNING_MARGIN, PRUNING_MARGIN = 0.25, 0.15
MIN_TRUNCATED_SCORE_RATIO = 0.6  # Of the review threshold; lower truncated fits are background.
TRUNCATED_SCORE_MARGIN = 0.08  # A truncated fit below the review threshold must win by this much.
DUPLICATE_DISTANCE = 0.03  # A fraction of the diagonal.
# Fractions of the median score. Below the first, more detections are tried; below the second,
# truncated and perturbed poses too.
ACCEPT_SCORE_RATIO, RETRY_SCORE_RATIO = 0.9, 0.75
# A poor fit is often near the solution: at the wrong scale, or shifted to an adjacent feature.
PERTURBED_SCALES, PERTURBED_DISTANCE = (1.25, 0.8), 0.15
# A strongly deformed object is out of reach from the mean shape. Starts lie this many standard
# deviations along this many leading modes, if that is this fraction of the diagonal or more.
MODE_START_STD, MODE_START_COUNT, MIN_MODE_START_DISTANCE = 2.5, 2, 0.03
# Small regions of background often match well, so a fit at an improbable scale must win by a
# margin: this much for each unit of log-scale outside the expected range, up to a maximum.
SCALE_PENALTY, MAX_SCALE_PENALTY = 0.4, 0.2
TEMPLATE_WEIGHT = 0.3  # Relative to the match score, which occlusion affects less.


class Hypothesis(NamedTuple):
    """Initial points, the level results computed so far, and an iterator over the rest."""

    start: FloatArray
    level_results: list[LevelResult]
    remaining: Iterator[LevelResult]


class BestHypothesis(NamedTuple):
    """The initial points and the result of the best completed search."""

    start: FloatArray
    result: SearchResult
    scale_penalty: float

    def compute_selection_score(self) -> float:
        """Return the score by which completed searches are compared."""
        return (
            compute_mean_match_score(self.result.level_results)
            + TEMPLATE_WEIGHT * self.result.template_correlation
            - self.scale_penalty
        )


@dataclass(frozen=True)
class MultiStartSearch:
    """The search of one image from several initial poses.

    Without a `frame_prior`, as in models of format version 1, it omits the starts from that prior
    and the shape modes, the scale penalty, the margin for truncated fits and the reuse of maps.
    """

    shape: ShapeModel
    detector: Detector
    levels: Sequence[Level]
    search_input: SearchInput
    frame_prior: FramePrior | None = None
    _tried_starts: set[bytes] = field(default_factory=set)

    def find_best_fit(self, median_score: float, review_threshold: float) -> BestHypothesis:
        """Return the best fit, trying less probable initial poses while its score is too low.

        Parameters
        ----------
        median_score : float
            Of held-out fits.
        review_threshold : float
            A fit from the full range is used only if it reaches this.
        """
        if self.search_input.initial_points is not None:
            return self.select_best_start([self.search_input.initial_points])
        accept_score, retry_score = (
            max(ACCEPT_SCORE_RATIO * median_score, review_threshold),
            max(RETRY_SCORE_RATIO * median_score, review_threshold),
        )
        starts = self._iter_probable_starts()
        best = self.select_best_start(next(starts))
        while best.result.score < accept_score and (next_starts := next(starts, None)) is not None:
            best = self.select_best_start(next_starts, best)
        if best.result.score < retry_score:
            truncated = self.select_best_start(self.detect_starts(SearchRange.TRUNCATED), best)
            min_score = MIN_TRUNCATED_SCORE_RATIO * review_threshold
            if self.frame_prior is not None:
                winning_score = min(best.result.score + TRUNCATED_SCORE_MARGIN, review_threshold)
                min_score = max(min_score, winning_score)
            if truncated.result.score >= min_score:
                best = truncated
        if best.result.score < retry_score:
            pose = self.shape.estimate_pose(best.result.level_results[-1].points)
            perturbed = self._list_perturbed_starts(pose) + self._list_mode_starts()
            best = self.select_best_start(perturbed, best)
        # A specimen in a volume may lie at any rotation, and score fairly well at a wrong one.
        if best.result.score < (review_threshold if self.shape.ndim == 2 else accept_score):
            # The full range has more false positives, so its fit must reach the threshold.
            full_range = self.select_best_start(self.detect_starts(SearchRange.FULL), best)
            if full_range.result.score >= review_threshold:
                return full_range
        return best

    def detect_starts(self, search_range: SearchRange) -> list[FloatArray]:
        """Return (n, ndim) initial points for each detection in `search_range` not yet tried."""
        candidates = self.detector.find_candidates(
            self.detection_cache, search_range, CANDIDATE_COUNTS[search_range][self.shape.ndim]
        )
        starts = [candidate.pose.apply(self.shape.mean) for candidate in candidates]
        starts = [start for start in starts if start.tobytes() not in self._tried_starts]
        self._tried_starts.update(start.tobytes() for start in starts)
        return starts

    def select_best_start(
        self, starts: list[FloatArray], incumbent: BestHypothesis | None = None
    ) -> BestHypothesis:
        """Search from all `starts` level by level, and return the best result or `incumbent`.

        The stored level results of `incumbent` take part in the pruning.
        """
        pyramid, first_level = (
            self.search_input.pyramid,
            min(self.search_input.first_level, len(self.levels) - 1),
        )
        hypotheses = (
            [Hypothesis(incumbent.start, [], iter(incumbent.result.level_results))]
            if incumbent
            else []
        )
        reuse_maps = self.frame_prior is not None and self.search_input.initial_points is not None
        for start in starts:
            remaining = search_coarse_to_fine(
                self.levels, pyramid, start, self.search_input.fixed_points, first_level, reuse_maps
            )
            hypotheses.append(Hypothesis(start, [], remaining))
        for margin in (FIRST_PRUNING_MARGIN, *(PRUNING_MARGIN for _ in self.levels[first_level:])):
            for hypothesis in hypotheses:
                hypothesis.level_results.append(next(hypothesis.remaining))
            best, *others = sorted(
                hypotheses,
                key=lambda hypothesis: -compute_mean_match_score(hypothesis.level_results),
            )
            hypotheses = [best]
            for hypothesis in others:
                is_within_margin = (
                    compute_mean_match_score(hypothesis.level_results)
                    >= compute_mean_match_score(best.level_results) - margin
                )
                if is_within_margin and not any(
                    self._is_duplicate(hypothesis, better) for better in hypotheses
                ):
                    hypotheses.append(hypothesis)
        template_correlation = self.detector.object_detector.correlate_template(
            pyramid, self.shape.estimate_pose(best.level_results[-1].points)
        )
        challenger = BestHypothesis(
            best.start,
            SearchResult(best.level_results, template_correlation),
            self._compute_scale_penalty(best),
        )
        return max(incumbent or challenger, challenger, key=BestHypothesis.compute_selection_score)

    @cached_property
    def detection_cache(self) -> DetectionCache:
        """The detector's scans of the image."""
        return self.detector.create_cache(self.search_input.pyramid)

    def _iter_probable_starts(self) -> Iterator[list[FloatArray]]:
        if can_estimate_pose(self.search_input.fixed_points):
            yield [self.shape.impute_points(self.search_input.fixed_points)]
        yield self.detect_starts(SearchRange.TRAINING)
        frame_starts = [pose.apply(self.shape.mean) for pose in self._list_frame_poses()]
        yield self.detect_starts(SearchRange.EXTENDED) + frame_starts

    def _list_frame_poses(self) -> list[Pose]:
        """Return the pose at the frame prior's mean, if there is a frame prior."""
        if self.frame_prior is None:
            return []
        return [self.shape.estimate_pose(self.frame_prior.mean * self.search_input.pyramid.extent)]

    def _list_perturbed_starts(self, pose: Pose) -> list[FloatArray]:
        mean, steps = self.shape.mean, PERTURBED_DISTANCE * np.eye(self.shape.ndim)
        shapes = [scale * mean for scale in PERTURBED_SCALES]
        shapes += [mean + step for step in (*steps, *-steps)]
        return list(map(pose.apply, shapes))

    def _list_mode_starts(self) -> list[FloatArray]:
        mean, amplitudes = self.shape.mean, MODE_START_STD * np.sqrt(self.shape.variances)
        is_large = amplitudes > MIN_MODE_START_DISTANCE * np.sqrt(len(mean))
        offsets = (amplitudes[:, None] * self.shape.modes)[is_large][:MODE_START_COUNT]
        return [
            pose.apply(mean + sign * offset.reshape(mean.shape))
            for pose in self._list_frame_poses()
            for offset in offsets
            for sign in (1, -1)
        ]

    def _compute_scale_penalty(self, hypothesis: Hypothesis) -> float:
        if self.frame_prior is None:
            return 0.0
        excess = self.detector.object_detector.compute_scale_excess(
            self.search_input.pyramid, self.shape.estimate_pose(hypothesis.level_results[-1].points)
        )
        return min(SCALE_PENALTY * excess, MAX_SCALE_PENALTY)

    def _is_duplicate(self, hypothesis: Hypothesis, other: Hypothesis) -> bool:
        points, other_points = hypothesis.level_results[-1].points, other.level_results[-1].points
        distance = np.linalg.norm(points - other_points, axis=1).mean()
        return bool(distance < DUPLICATE_DISTANCE * self.shape.estimate_pose(points).scale)
