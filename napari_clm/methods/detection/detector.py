"""Whole-object detection, supported by the image context if the object is small."""

from collections.abc import Iterator
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from napari_clm.core.frozen_model import ArraySpec, FloatArray, FrozenModel
from napari_clm.methods.detection.candidates import (
    Candidate,
    DetectionCache,
    SearchRange,
    suppress_non_maxima,
)
from napari_clm.methods.detection.sliding_window import (
    LogValue,
    SlidingWindowDetector,
)
from napari_clm.methods.pose import Pose, stack_poses
from napari_clm.methods.pyramid import Pyramid
from napari_clm.methods.rotations import PARAMETER_COUNTS, build_matrices, compute_parameters
from napari_clm.methods.training_set import TrainingSet
from napari_clm.methods.validation import validate_equal

# An object under this fraction of the image's diagonal may have duplicates, and so needs context.
SMALL_OBJECT_FRACTION = 0.16
CONTEXT_FRACTION = 0.5  # The context region's size, as a fraction of the image's diagonal.
INDEPENDENT_POSE_RANGE = 0.4  # Log-scale and radians by which the object varies within its context.
CONTEXT_CANDIDATE_COUNT = 2
CONTEXT_POSITION_ERROR = 0.09  # Search radius, as a fraction of the context's diagonal.
RESCORED_CANDIDATE_COUNT = 24  # Per search region.
SCORE_MARGIN = 0.35  # Candidates that score this far below the best are discarded.
PRIOR_POSITION_STD = 0.06  # Added for one training image; a fraction of the image's size.
MAX_POSITION_PENALTY = 0.6  # Bounded, because the image may have been cropped.


class ContextDetector(FrozenModel):
    """A detector of the region around a small object, with a prior on the object's position.

    Attributes
    ----------
    context_scale : float
        The region's size as a multiple of the object's.
    median_pose : tuple of float
        The median parameters of the object's scale and rotation; see `rotations`.
    position_mean, position_std : (ndim,) ndarray
        Of the object's center, as fractions of the image's extent.
    """

    window_detector: SlidingWindowDetector
    context_scale: float = Field(gt=0, le=1e6)
    median_pose: tuple[LogValue, ...]
    position_mean: Annotated[FloatArray, ArraySpec("ndim")]
    position_std: Annotated[FloatArray, ArraySpec("ndim")]

    @classmethod
    def from_poses(
        cls,
        pyramids: list[Pyramid],
        poses: list[Pose],
        context_scale: float,
        rng: np.random.Generator,
    ) -> Self:
        """Train on the object's pose in each of `pyramids`."""
        matrices, translations = stack_poses(poses)
        median_pose = tuple(np.median(compute_parameters(matrices), axis=0))
        positions = translations / [pyramid.extent for pyramid in pyramids]
        return cls(
            window_detector=SlidingWindowDetector.from_poses(
                pyramids, _compute_context_poses(poses, context_scale, median_pose), rng
            ),
            context_scale=context_scale,
            median_pose=median_pose,
            position_mean=positions.mean(axis=0),
            position_std=positions.std(axis=0) + PRIOR_POSITION_STD / np.sqrt(len(positions)),
        )

    def iter_search_regions(
        self, pyramid: Pyramid, search_range: SearchRange
    ) -> Iterator[tuple[FloatArray, float]]:
        """Yield (center, radius): the mean position, then the best context detections."""
        mean_position = self.position_mean * pyramid.extent
        yield mean_position, float(2 * max(self.position_std * pyramid.extent))
        for pose, _ in suppress_non_maxima(
            self.window_detector.create_cache(pyramid).find_peaks(search_range),
            CONTEXT_CANDIDATE_COUNT,
        ):
            yield pose.translation, CONTEXT_POSITION_ERROR * pose.scale

    def score_poses(self, pyramid: Pyramid, poses: list[Pose]) -> FloatArray:
        """Return each object pose's context score, less a penalty for an improbable position."""
        positions = stack_poses(poses)[1] / pyramid.extent
        position_prior = np.exp(
            -(((positions - self.position_mean) / (2 * self.position_std)) ** 2).sum(axis=1) / 2
        )
        context_scores = self.window_detector.score_poses(
            pyramid, _compute_context_poses(poses, self.context_scale, self.median_pose)
        )
        return context_scores - MAX_POSITION_PENALTY * (1 - position_prior)

    @model_validator(mode="after")
    def _validate_ndim(self) -> Self:
        ndim = self.window_detector.spec.ndim
        validate_equal("len(median_pose)", len(self.median_pose), PARAMETER_COUNTS[ndim])
        validate_equal("len(position_mean)", len(self.position_mean), ndim)
        return self


class Detector(FrozenModel):
    """Proposes poses of the whole object. `context_detector` is None unless the object is small."""

    object_detector: SlidingWindowDetector
    context_detector: ContextDetector | None

    @classmethod
    def from_training_set(cls, training_set: TrainingSet, rng: np.random.Generator) -> Self:
        """Train on the poses that align the mean shape with each training sample."""
        pyramids = [sample.pyramid for sample in training_set.samples]
        poses = [training_set.shape.estimate_pose(points) for points in training_set.imputed_points]
        scales = np.array([pose.scale for pose in poses])
        relative_size = float(np.median(scales / [pyramid.diagonal for pyramid in pyramids]))
        context_detector = None
        if relative_size < SMALL_OBJECT_FRACTION:
            context_detector = ContextDetector.from_poses(
                pyramids, poses, CONTEXT_FRACTION / relative_size, rng
            )
        return cls(
            object_detector=SlidingWindowDetector.from_poses(pyramids, poses, rng),
            context_detector=context_detector,
        )

    def create_cache(self, pyramid: Pyramid) -> DetectionCache:
        """Return an empty cache of the scans of `pyramid`, for `find_candidates`."""
        return self.object_detector.create_cache(pyramid)

    def find_candidates(
        self, cache: DetectionCache, search_range: SearchRange, max_count: int
    ) -> list[Candidate]:
        """Detect the object in the image of `cache`.

        Parameters
        ----------
        cache : DetectionCache
        search_range : SearchRange
        max_count : int

        Returns
        -------
        list of Candidate
            From 1 to `max_count` distinct poses, by descending score. In a volume, the best
            match of the object alone is appended if its context excluded it.
        """
        candidates, pyramid = cache.find_peaks(search_range), cache.pyramid
        retained = []
        if (context := self.context_detector) is not None:
            candidates = suppress_non_maxima(candidates, RESCORED_CANDIDATE_COUNT)
            # Rescanning a volume is slow, so its best match is tried even in another context.
            retained = candidates[:1] if pyramid.ndim == 3 else []
            for position, radius in context.iter_search_regions(pyramid, search_range):
                candidates += suppress_non_maxima(
                    cache.find_peaks_near(position, radius, search_range), RESCORED_CANDIDATE_COUNT
                )
            scores = context.score_poses(pyramid, [candidate.pose for candidate in candidates])
            pairs = zip(candidates, scores, strict=True)
            candidates = [
                Candidate(pose, float(object_score + score) / 2)
                for (pose, object_score), score in pairs
            ]
        best = suppress_non_maxima(candidates, max_count)
        best = [item for item in best if not item.score < best[0].score - SCORE_MARGIN]
        return best + [item for item in retained if all(item.pose is not pose for pose, _ in best)]

    @model_validator(mode="after")
    def _validate_ndim(self) -> Self:
        if self.context_detector is not None:
            ndim = self.context_detector.window_detector.spec.ndim
            validate_equal("ndim of context_detector", ndim, self.object_detector.spec.ndim)
        return self


def _compute_context_poses(
    poses: list[Pose], context_scale: float, median_pose: tuple[float, ...]
) -> list[Pose]:
    """Return context poses, which follow only changes beyond `INDEPENDENT_POSE_RANGE`."""
    (matrices, translations), median = stack_poses(poses), build_matrices(np.array(median_pose))
    change = compute_parameters(matrices @ np.linalg.inv(median))
    change -= np.clip(change, -INDEPENDENT_POSE_RANGE, INDEPENDENT_POSE_RANGE)
    return list(
        map(Pose, context_scale * build_matrices(change) @ median, translations, strict=True)
    )
