"""Initializing a local search (section 5.6): from given points, AVG, or AVG and then PSM."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np

from napari_clm.core.frozen_model import FloatArray, FrozenModel
from napari_clm.methods.detection.candidates import Candidate, SearchRange
from napari_clm.methods.detection.detector import Detector
from napari_clm.methods.fit import Fit, list_score_reasons
from napari_clm.methods.model import SearchInput
from napari_clm.methods.pose import Pose
from napari_clm.methods.published.face_box import FaceBox
from napari_clm.methods.published.psm import PictorialStructure
from napari_clm.methods.published.settings import PublishedSettings
from napari_clm.methods.shape import ShapeModel, condition_gaussian
from napari_clm.methods.training_set import TrainingSet

CANDIDATE_COUNT, REFINED_CANDIDATE_COUNT = 8, 3  # Boxes matched by PSM once, and twice.
# Log-odds per unit of the detector's score, and of the template correlation at the PSM result.
BOX_WEIGHT, TEMPLATE_WEIGHT = 30.0, 60.0
# The detector is more reliable than the parts for coarse position. A box that is more than this
# fraction of the diagonal from the top detection is penalized by up to this many log-odds.
MAX_BOX_OFFSET, BOX_OFFSET_PENALTY = 0.2, 20.0
HALF_PENALTY_IMAGE_COUNT = 15
# The PSM threshold is this fraction of the median training score, times N / (N + 2) for N images,
# because that score is more optimistic for fewer images.
MIN_SCORE_RATIO = 0.65
SCORED_IMAGE_COUNT = 15  # Approximately this many images estimate that median.
MIN_SCALE = 0.01  # Coincident fixed points shrink a shape below this.


class InitialShape(NamedTuple):
    """The AVG points (`box`) with their detector score, and the PSM points with theirs."""

    box: FloatArray
    box_score: float
    points: FloatArray
    score: float = 0.0
    template_correlation: float = 0.0
    penalty: float = 0.0

    @property
    def selection_score(self) -> float:
        """The log-odds by which initial shapes are compared."""
        object_score = BOX_WEIGHT * self.box_score + TEMPLATE_WEIGHT * self.template_correlation
        return self.score + object_score - self.penalty


class Initializer(FrozenModel):
    """Finds initial points. `detector` is also the fallback if `face` detects no face."""

    detector: Detector
    face: FaceBox | None
    parts: PictorialStructure | None
    review_threshold: float = 0.0

    @classmethod
    def from_training_set(cls, training_set: TrainingSet, settings: PublishedSettings) -> Self:
        """Train the detectors that `settings.detector` and `settings.start` select."""
        face_rng, detector_rng, parts_rng = np.random.default_rng(settings.seed).spawn(3)
        face = (
            FaceBox.from_training_set(training_set, face_rng)
            if settings.detector == "face"
            else None
        )
        detector, shape = Detector.from_training_set(training_set, detector_rng), training_set.shape
        if settings.start == "avg":
            return cls(detector=detector, face=face, parts=None)
        parts = PictorialStructure.from_training_set(
            training_set, settings.get_searched_indices(training_set.scheme), parts_rng
        )
        scores = [
            parts.match_parts(sample.pyramid, shape.mean, shape.estimate_pose(sample.points))[1]
            for sample in training_set.samples[:: max(len(training_set) // SCORED_IMAGE_COUNT, 1)]
        ]
        threshold = (
            MIN_SCORE_RATIO * len(training_set) / (len(training_set) + 2) * float(np.median(scores))
        )
        return cls(detector=detector, face=face, parts=parts, review_threshold=threshold)

    def compute_steps(self, shape: ShapeModel, search_input: SearchInput) -> list[Fit]:
        """Return the initialization steps; the last is flagged if its PSM score is too low."""
        if search_input.initial_points is not None:
            return [
                Fit(
                    _condition_on_points(
                        shape, search_input.initial_points, search_input.fixed_points
                    ),
                    0.0,
                    "start",
                    is_start=True,
                )
            ]
        pyramid = search_input.pyramid
        faces = (
            [Candidate(pose, 1.0) for pose in self.face.detect_poses(pyramid)] if self.face else []
        )
        detect = partial(
            self.detector.find_candidates,
            self.detector.create_cache(pyramid),
            max_count=CANDIDATE_COUNT,
        )
        best = self._select_start(shape, search_input, faces or detect(SearchRange.EXTENDED))
        if best.score < self.review_threshold and not faces:
            full_range = self._select_start(shape, search_input, detect(SearchRange.FULL))
            if full_range.score >= self.review_threshold:  # Otherwise it is a false positive.
                best = max(best, full_range, key=lambda start: start.selection_score)
        steps = [Fit(best.box, best.box_score, "AVG", is_start=True)]
        if self.parts is not None:
            points = _condition_on_points(shape, best.points, search_input.fixed_points)
            reasons = list_score_reasons(best.score, self.review_threshold)
            steps.append(Fit(points, best.score, "PSM", review_reasons=reasons, is_start=True))
        return steps

    def _select_start(
        self, shape: ShapeModel, search_input: SearchInput, candidates: list[Candidate]
    ) -> InitialShape:
        top_candidate, starts = candidates[0], []
        penalty_weight = len(shape.scores) / (len(shape.scores) + HALF_PENALTY_IMAGE_COUNT)
        for pose, score in candidates:
            is_distant = abs(
                pose.complex_translation - top_candidate.pose.complex_translation
            ) > MAX_BOX_OFFSET * abs(top_candidate.pose.scale_rotation)
            box = pose.apply(shape.mean)
            penalty = (
                penalty_weight * BOX_OFFSET_PENALTY * (is_distant and score < top_candidate.score)
            )
            starts.append(InitialShape(box, score, box, penalty=penalty))
        if not np.isnan(search_input.fixed_points).all():
            nearest = min(
                starts, key=lambda start: np.nansum((start.box - search_input.fixed_points) ** 2)
            )
            box = _condition_on_points(shape, nearest.box, search_input.fixed_points)
            starts = [InitialShape(box, nearest.box_score, box)]
        if self.parts is None:
            return starts[0]
        # A box's scale and angle are coarse, so PSM is repeated at the pose that it finds.
        for keep_count in (REFINED_CANDIDATE_COUNT, 1):
            matched = []
            for start in starts:
                pose = shape.estimate_pose(start.points)
                part_points, score = self.parts.match_parts(search_input.pyramid, shape.mean, pose)
                points = _impute_from_parts(shape, pose.apply(shape.mean), part_points)
                template_correlation = self.detector.object_detector.correlate_template(
                    search_input.pyramid, shape.estimate_pose(points)
                )
                matched.append(
                    start._replace(
                        points=points, score=score, template_correlation=template_correlation
                    )
                )
            starts = sorted(matched, key=lambda start: -start.selection_score)[:keep_count]
        return starts[0]


def _impute_from_parts(shape: ShapeModel, box: FloatArray, part_points: FloatArray) -> FloatArray:
    """Impute all points from `part_points`, or return `box` if their scale is implausible."""
    points = _condition_on_points(shape, box, part_points)
    scale_change = abs(Pose.from_estimate(box, points).scale_rotation)
    return points if 0.5 < scale_change < 2 else box


def _condition_on_points(
    shape: ShapeModel, points: FloatArray, fixed_points: FloatArray
) -> FloatArray:
    """Deform `points` to pass through `fixed_points`, by conditioning the shape prior."""
    if np.isnan(fixed_points).all():
        return points
    pose = shape.estimate_pose(points)
    conditioned, _ = condition_gaussian(
        pose.apply_inverse(points), shape.prior_covariance, pose.apply_inverse(fixed_points)
    )
    return (
        pose.apply(conditioned)
        if abs(shape.estimate_pose(conditioned).scale_rotation) > MIN_SCALE
        else points
    )
