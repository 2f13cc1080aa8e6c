"""A sliding-window detector: one linear filter evaluated over positions, scales and rotations."""

import threading
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from napari_clm.core.frozen_model import ArraySpec, FloatArray, FrozenModel
from napari_clm.methods.detection.candidates import (
    SUPPRESSION_DISTANCE,
    DetectionCache,
    SearchRange,
    compute_pose_distances,
    suppress_non_maxima,
)
from napari_clm.methods.detection.image_scan import ImageScan
from napari_clm.methods.detection.volume_scan import FilterBank, VolumeScan
from napari_clm.methods.detection.window_spec import (
    GLOBAL_CONTRAST_WEIGHT,
    WINDOW_SPECS,
    WindowSpec,
)
from napari_clm.methods.feature_sets import FEATURE_SETS
from napari_clm.methods.features import CELL_SIZE
from napari_clm.methods.pose import Pose, compute_lengths, stack_poses
from napari_clm.methods.pyramid import Pyramid
from napari_clm.methods.ranking import train_filter
from napari_clm.methods.rotations import (
    PARAMETER_COUNTS,
    build_matrices,
    compute_angles_between,
    compute_parameters,
    sample_directions,
)
from napari_clm.methods.validation import validate_equal, validate_positive

AUGMENTED_SAMPLE_COUNTS, MAX_SAMPLES_PER_IMAGE = {2: 160, 3: 80}, 24  # The first is by ndim.
POSITIVE_JITTER_STD, NEGATIVE_JITTER_STD = 0.08, 0.2  # In log-scale and radians.
NEAR_NEGATIVE_COUNT, FAR_NEGATIVE_COUNT = 6, 5  # Around the object, and anywhere in the image.
MIN_NEGATIVE_DISTANCE, MAX_NEGATIVE_DISTANCE = 0.12, 0.7  # Fractions of the object's diagonal.
# A volume is scanned at every rotation, so this many near negatives are the rotated object.
ROTATED_NEGATIVE_COUNT, MIN_NEGATIVE_ANGLE = 2, 0.7
MAX_MINED_IMAGES, HARD_NEGATIVES_PER_IMAGE = 24, 6
TEMPLATE_SCORE_GAIN = 1.5  # Gives a correlation about the range of the filter's scores.
RIDGE_DOUBLING_IMAGE_COUNT = 3  # Fewer images need more regularization.
TRUNCATION_PROBABILITY = 0.3  # This fraction of positives is cut on one side, as at a border.
MIN_ROTATION_SPACING = 0.15  # In radians: a nearer training rotation is not stored.

_FILTER_BANK_LOCK = threading.Lock()

LogValue = Annotated[float, Field(ge=-30, le=30)]  # Bounded so that exp() stays finite.


class SlidingWindowDetector(FrozenModel):
    """A linear filter over the whole object, and the pose ranges of its training images.

    Attributes
    ----------
    weights, bias
        Scaled so that positives score about 1 and nearby negatives about 0.
    template : ndarray
        The normalized mean descriptor of the positives.
    log_scale_range, log_relative_scale_range : (float, float)
        Of the object's diagonal: in pixels, and as a fraction of the image's diagonal.
    angle_range : (float, float)
        In 2-D: of the object's angle, in radians.
    rotation_vectors : (k, 3) ndarray or None
        In 3-D: the object's distinct rotations.
    """

    weights: Annotated[FloatArray, ArraySpec("weights", dtype=np.float32)]
    bias: float
    template: Annotated[FloatArray, ArraySpec("weights", dtype=np.float32)]
    log_scale_range: tuple[LogValue, LogValue]
    log_relative_scale_range: tuple[LogValue, LogValue]
    angle_range: tuple[LogValue, LogValue] = (0.0, 0.0)
    rotation_vectors: Annotated[FloatArray, ArraySpec("rotations", 3)] | None = None

    @classmethod
    def from_poses(
        cls, pyramids: Sequence[Pyramid], poses: Sequence[Pose], rng: np.random.Generator
    ) -> SlidingWindowDetector:
        """Train against random negatives, then once more with mined hard negatives.

        Parameters
        ----------
        pyramids : sequence of Pyramid
        poses : sequence of Pose
            The object's pose in each image.
        rng : numpy.random.Generator
        """
        pose_ranges = _compute_pose_ranges(pyramids, poses)
        channel_count = FEATURE_SETS[pyramids[0].ndim].channel_count
        sample_count = AUGMENTED_SAMPLE_COUNTS[pyramids[0].ndim]
        samples_per_image = int(np.clip(round(sample_count / len(poses)), 1, MAX_SAMPLES_PER_IMAGE))
        image_indices = rng.permutation(len(poses))[: 2 * sample_count]
        patches = np.concatenate(
            [
                _sample_training_patches(pyramids[i], poses[i], samples_per_image, rng)
                for i in image_indices
            ]
        )
        template = _normalize_descriptor(patches[:, 0].mean(axis=0), pyramids[0].ndim)

        def fit_detector() -> SlidingWindowDetector:
            ridge = WINDOW_SPECS[pyramids[0].ndim].ridge * (
                1 + RIDGE_DOUBLING_IMAGE_COUNT / len(poses)
            )
            weights = train_filter(patches.reshape(*patches.shape[:2], channel_count, -1), ridge)
            scores = patches @ weights
            negative_mean = scores[:, 1 : 1 + NEAR_NEGATIVE_COUNT].mean()
            margin = max(scores[:, 0].mean() - negative_mean, 1e-6)
            return cls(
                weights=weights / margin,
                bias=-negative_mean / margin,
                template=template,
                **pose_ranges,
            )

        initial_detector = fit_detector()
        mined = [
            initial_detector._mine_hard_negatives(pyramids[i], poses[i])
            for i in image_indices[:MAX_MINED_IMAGES]
        ]
        hard_negatives = np.concatenate(mined)
        if len(hard_negatives) == 0:
            return initial_detector
        patches[:, -2:] = hard_negatives[rng.integers(len(hard_negatives), size=(len(patches), 2))]
        return fit_detector()

    @property
    def spec(self) -> WindowSpec:
        """The constants for the detector's number of dimensions."""
        return WINDOW_SPECS[2 if self.rotation_vectors is None else 3]

    @cached_property
    def training_rotations(self) -> FloatArray:
        """In 3-D: `rotation_vectors` as (k, 3, 3) matrices."""
        return build_matrices(np.insert(np.asarray(self.rotation_vectors), 0, 0, axis=1))

    def create_cache(self, pyramid: Pyramid) -> DetectionCache:
        """Return an empty cache of the scans of `pyramid`."""
        return (ImageScan if self.spec.ndim == 2 else VolumeScan)(self, pyramid)

    def get_filter_bank(self, search_range: SearchRange) -> FilterBank:
        """In 3-D: return the filter at each rotation of `search_range`."""
        with _FILTER_BANK_LOCK:  # Parallel searches build a bank only once.
            if search_range not in self._filter_banks:
                self._filter_banks[search_range] = FilterBank.from_detector(self, search_range)
        return self._filter_banks[search_range]

    def score_poses(self, pyramid: Pyramid, poses: Sequence[Pose]) -> FloatArray:
        """Return the score at each of `poses`, with shape (len(poses),)."""
        patches = _extract_window_features(_sample_windows(pyramid, *stack_poses(list(poses))))
        scores = patches @ self.weights + self.bias
        if weight := self.spec.template_weight:
            descriptors = np.array(
                [_normalize_descriptor(patch, pyramid.ndim) for patch in patches]
            )
            scores += weight * (TEMPLATE_SCORE_GAIN * descriptors @ self.template - scores)
        return scores

    def correlate_template(self, pyramid: Pyramid, pose: Pose) -> float:
        """Return the correlation, from -1 to 1, of the descriptor at `pose` with `template`."""
        return float(extract_descriptor(pyramid, pose) @ self.template)

    def list_log_scale_ranges(
        self, pyramid: Pyramid, search_range: SearchRange
    ) -> list[tuple[float, float]]:
        """List the training scales in the image's coordinates, with the margin of `search_range`.

        Both absolute and relative scales are covered, because an image may have been either
        cropped or resized. A volume has a physical size, so only its full range has both.
        """
        spec, ranges = self.spec, [self.log_scale_range]
        if spec.ndim == 2 or search_range is SearchRange.FULL:
            ranges.append(tuple(np.log(pyramid.diagonal) + self.log_relative_scale_range))
        is_narrow = search_range is SearchRange.TRAINING
        margin = spec.log_scale_step / 2 if is_narrow else spec.log_scale_margin
        return [(low - margin, high + margin) for low, high in ranges]

    def list_log_scales(self, ranges: Iterable[tuple[float, float]]) -> FloatArray:
        """Return the ascending values of the scan's log-scale grid that lie in `ranges`."""
        center, step = sum(self.log_scale_range) / 2, self.spec.log_scale_step
        indices = {
            index
            for low, high in ranges
            for index in range(-int((center - low) // step), int((high - center) // step) + 1)
        }
        return center + step * np.array(sorted(indices))

    def compute_scale_excess(self, pyramid: Pyramid, pose: Pose) -> float:
        """Return how far the log-scale of `pose` lies outside `SearchRange.EXTENDED`, or 0."""
        log_scale = np.log(pose.scale)
        ranges = self.list_log_scale_ranges(pyramid, SearchRange.EXTENDED)
        return max(float(min(max(low - log_scale, log_scale - high) for low, high in ranges)), 0.0)

    @cached_property
    def _filter_banks(self) -> dict[SearchRange, FilterBank]:
        return {}

    def _mine_hard_negatives(self, pyramid: Pyramid, true_pose: Pose) -> FloatArray:
        """Return the features of the highest-scoring detections that are far from `true_pose`."""
        cache = self.create_cache(pyramid)
        if pyramid.ndim == 2:
            peaks = cache.find_peaks(SearchRange.EXTENDED)
        else:  # Scanning a large volume whole would dominate the training time.
            peaks = cache.find_peaks_near(
                true_pose.translation, pyramid.diagonal, SearchRange.EXTENDED
            )
        candidates = suppress_non_maxima(peaks, HARD_NEGATIVES_PER_IMAGE + 1)
        matrices, translations = stack_poses([candidate.pose for candidate in candidates])
        is_false = (
            compute_pose_distances(matrices, translations, true_pose) > 2 * SUPPRESSION_DISTANCE
        )
        return _extract_window_features(
            _sample_windows(pyramid, matrices[is_false], translations[is_false])
        )

    @model_validator(mode="after")
    def _validate_arrays(self) -> Self:
        validate_equal("len(weights)", len(self.weights), self.spec.weight_count)
        if self.rotation_vectors is not None:
            validate_positive("len(rotation_vectors)", len(self.rotation_vectors))
        return self


def extract_descriptor(pyramid: Pyramid, pose: Pose) -> FloatArray:
    """Return a unit vector for the region at `pose`; a dot product of two is their correlation."""
    window = _sample_windows(pyramid, pose.matrix[None], pose.translation[None])
    return _normalize_descriptor(_extract_window_features(window), pyramid.ndim)


def _compute_pose_ranges(pyramids: Sequence[Pyramid], poses: Sequence[Pose]) -> dict[str, Any]:
    """Return the detector's fields that describe `poses`."""
    parameters = compute_parameters(stack_poses(list(poses))[0])
    log_scales = parameters[:, 0]
    values = {
        "log_scale_range": log_scales,
        "log_relative_scale_range": log_scales - np.log([pyramid.diagonal for pyramid in pyramids]),
    }
    if pyramids[0].ndim == 2:
        values["angle_range"] = parameters[:, 1]
    fields: dict[str, Any] = {name: (array.min(), array.max()) for name, array in values.items()}
    if pyramids[0].ndim == 3:
        rotations, indices = np.array([pose.matrix / pose.scale for pose in poses]), [0]
        for index, rotation in enumerate(rotations):
            if compute_angles_between(rotation, rotations[indices]).min() > MIN_ROTATION_SPACING:
                indices.append(index)
        fields["rotation_vectors"] = parameters[indices, 1:]
    return fields


def _sample_windows(pyramid: Pyramid, matrices: FloatArray, translations: FloatArray) -> FloatArray:
    spec = WINDOW_SPECS[pyramid.ndim]
    side = FEATURE_SETS[spec.ndim].compute_window_side(spec.filter_cells)
    return pyramid.sample_grids(translations, matrices / spec.object_diagonal, (side,) * spec.ndim)


def _extract_window_features(windows: FloatArray) -> FloatArray:
    spec = WINDOW_SPECS[windows.ndim - 1]
    patches = np.empty((len(windows), 1, spec.weight_count), np.float32)
    corners = np.zeros((len(windows), 1, spec.ndim), np.intp)
    FEATURE_SETS[spec.ndim].extract_features(
        windows, spec.tap_offsets, corners, GLOBAL_CONTRAST_WEIGHT, np.arange(len(windows)), patches
    )
    return patches[:, 0]


def _normalize_descriptor(patch: FloatArray, ndim: int) -> FloatArray:
    """Subtract each channel's mean from `patch`, and scale it to unit length."""
    channels = patch.reshape(FEATURE_SETS[ndim].channel_count, -1)
    descriptor = (channels - channels.mean(axis=1, keepdims=True)).ravel()
    return descriptor / (np.linalg.norm(descriptor) + 1e-6)


def _sample_training_patches(
    pyramid: Pyramid, pose: Pose, sample_count: int, rng: np.random.Generator
) -> FloatArray:
    """Return (sample_count, 1 + negatives, features) patches; each sample's positive is first."""
    ndim, spec = pyramid.ndim, WINDOW_SPECS[pyramid.ndim]
    shape = (sample_count, 1 + NEAR_NEGATIVE_COUNT + FAR_NEGATIVE_COUNT)
    jitter_std = np.append(POSITIVE_JITTER_STD, np.full(shape[1] - 1, NEGATIVE_JITTER_STD))
    jitter = jitter_std[:, None] * rng.normal(size=(*shape, PARAMETER_COUNTS[ndim]))
    distances = rng.uniform(MIN_NEGATIVE_DISTANCE, MAX_NEGATIVE_DISTANCE, (*shape, 1))
    offsets = distances * sample_directions(shape, ndim, rng)
    offsets[:, 0] = rng.uniform(-0.5, 0.5, (sample_count, ndim)) * CELL_SIZE / spec.object_diagonal
    if ndim == 3:
        rotated, rotated_shape = (
            slice(1, 1 + ROTATED_NEGATIVE_COUNT),
            (sample_count, ROTATED_NEGATIVE_COUNT),
        )
        angles = rng.uniform(MIN_NEGATIVE_ANGLE, np.pi, (*rotated_shape, 1))
        jitter[:, rotated, 1:] = angles * sample_directions(rotated_shape, ndim, rng)
        offsets[:, rotated] = offsets[:, :1]
    translations = pose.apply(offsets)
    random_positions = pyramid.extent * rng.random((*shape, ndim))
    is_far_negative = (
        compute_lengths(random_positions - pose.translation) > MIN_NEGATIVE_DISTANCE * pose.scale
    )
    is_far_negative[:, :-FAR_NEGATIVE_COUNT] = False
    translations[is_far_negative] = random_positions[is_far_negative]
    matrices = pose.matrix @ build_matrices(jitter)
    windows = _sample_windows(
        pyramid, matrices.reshape(-1, ndim, ndim), translations.reshape(-1, ndim)
    )
    for positive in windows[:: shape[1]]:
        if rng.random() < TRUNCATION_PROBABILITY:
            side_index, length = int(rng.integers(2 * ndim)), rng.integers(*spec.truncation_range)
            direction = -1 if ndim - 1 <= side_index < 2 * ndim - 1 else 1
            layers = np.moveaxis(positive, side_index % ndim, 0)[::direction]
            layers[:length] = layers[length]
    return _extract_window_features(windows).reshape(*shape, -1)
