"""Training the levels and the detector, and calibrating them on held-out images."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field
from scipy.cluster.hierarchy import fcluster, ward
from scipy.ndimage import gaussian_filter

from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.core.image import Image
from napari_clm.core.parallel import map_parallel
from napari_clm.core.progress import Progress, scale_progress
from napari_clm.methods.detection.candidates import SearchRange
from napari_clm.methods.detection.detector import Detector
from napari_clm.methods.detection.sliding_window import extract_descriptor
from napari_clm.methods.model import SearchInput
from napari_clm.methods.mr_clm.experts import train_experts
from napari_clm.methods.mr_clm.fit_calibration import FitCalibration
from napari_clm.methods.mr_clm.frame_prior import FramePrior
from napari_clm.methods.mr_clm.level import Level, search_coarse_to_fine
from napari_clm.methods.mr_clm.level_plan import plan_levels
from napari_clm.methods.mr_clm.multi_start import MultiStartSearch
from napari_clm.methods.mr_clm.outline_normals import (
    compute_normal_projections,
    compute_sliding_tangents,
)
from napari_clm.methods.mr_clm.refinement import Refinement
from napari_clm.methods.mr_clm.search_result import SearchResult
from napari_clm.methods.mr_clm.shift_search import compute_rms_length, estimate_shift
from napari_clm.methods.mr_clm.wide_search import widen_levels
from napari_clm.methods.patch_geometry import compute_deformations, select_deformations
from napari_clm.methods.pose import Pose
from napari_clm.methods.pyramid import Pyramid
from napari_clm.methods.rotations import PARAMETER_COUNTS, build_matrices
from napari_clm.methods.settings import Settings
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.splits import Fold, make_group_folds
from napari_clm.methods.training_set import TrainingSet, augment_samples
from napari_clm.methods.uncertainty import compute_residuals

MAX_SAMPLES_PER_IMAGE = 24
# By ndim: beyond this many images, the samples grow with the root of the image count.
SAMPLE_GROWTH_IMAGE_COUNTS = {2: 40, 3: 4}
JITTER_STD = 0.12  # In log-scale and radians.
SAMPLE_FRACTIONS = {2: 1.0, 3: 0.3}  # Of `views`, by ndim: a 3-D sample costs ten times as much.
LANDMARKS_PER_BATCH = 2  # Trained in one pass over the images; each needs about 10 MB.
MAX_CASES_PER_FOLD = 13
START_JITTER_STD, START_OFFSET_STD = 0.08, 0.035  # The offset is a fraction of the diagonal.
SHIFT_FAILURE_RATIO = 1.5  # Errors up to this multiple of the shift count as expected.
TRAINING_PROGRESS_FRACTION = 0.85  # The rest of the progress is calibration.

# By ndim, in pixels: the side of a generated background, and the sigmas of its structures.
BACKGROUND_SIZES = {2: (384, (2, 8, 24)), 3: (56, (0.8, 2, 5))}
BACKGROUND_VOLUME_START_COUNT = 4
BACKGROUND_OBJECT_VOXELS = 40  # The length of the object's diagonal in a generated volume.

FOLD_COUNT = 3
CLUSTER_COUNT = 12
MAX_CLUSTERED_IMAGES = 400  # The cost is quadratic; other images join their nearest neighbor.


class MultiResolutionSettings(Settings):
    """The settings of `mr-clm`."""

    views: int = Field(
        default=300,
        ge=20,
        le=5000,
        description="How many jittered views of the images each patch is learnt from; "
        "more are taken past 40 images.",
    )


class FoldModel(NamedTuple):
    """The levels, under both priors, that were trained without the images at `test_indices`."""

    levels: list[Level]
    wide_levels: list[Level]
    test_indices: IntArray


def train_components(
    training_set: TrainingSet, settings: MultiResolutionSettings, progress: Progress
) -> tuple[Detector, list[Level], Refinement, FitCalibration]:
    """Train the detector, the levels (coarsest first), the refinement and the calibration."""
    rng, ndim = np.random.default_rng(settings.seed), training_set.shape.ndim
    splits = make_appearance_folds(training_set, settings.seed)
    fold_indices = [fold.test for fold in splits] or [np.arange(len(training_set))]
    patch_sizes = settings.get_patch_sizes(training_set.scheme)
    deformations = compute_deformations(settings, training_set.scheme, training_set.shape.mean)
    specs = plan_levels(training_set.shape, settings.get_searched_indices(training_set.scheme))
    sample_count = round(
        SAMPLE_FRACTIONS[ndim]
        * settings.views
        * np.sqrt(max(len(training_set) / SAMPLE_GROWTH_IMAGE_COUNTS[ndim], 1))
    )

    jobs: list[Callable[[], Any]] = [
        partial(Detector.from_training_set, training_set, *rng.spawn(1))
    ]
    for spec in specs:
        augmented = augment_samples(
            training_set, sample_count, MAX_SAMPLES_PER_IMAGE, JITTER_STD, rng
        )
        by_fold = [[augmented[index] for index in fold] for fold in fold_indices]
        for landmark_indices in np.array_split(
            spec.landmark_indices, -(-len(spec.landmark_indices) // LANDMARKS_PER_BATCH)
        ):
            pixel_sizes = patch_sizes[landmark_indices] / spec.diagonal
            train_batch = partial(train_experts, by_fold, landmark_indices, pixel_sizes)
            batch_deformations = select_deformations(deformations, landmark_indices)
            jobs.append(partial(train_batch, rng.spawn(1)[0], batch_deformations))
    training_progress = scale_progress(progress, 0, TRAINING_PROGRESS_FRACTION)
    detector, *batches = map_parallel(
        lambda job: job(), jobs, training_progress, "Learning patches"
    )
    level_ends = np.cumsum([len(spec.landmark_indices) for spec in specs])[:-1]
    response_means = np.split(
        np.concatenate([batch.response_means for batch in batches]), level_ends
    )
    filters = np.concatenate([batch.filters for batch in batches], axis=1)

    def build_levels(model_index: int, shape: ShapeModel, images: TrainingSet) -> list[Level]:
        frame_prior = FramePrior.from_training_set(images) if ndim == 3 else None
        tangents = compute_sliding_tangents(training_set.scheme, shape.mean)
        parts = zip(specs, np.split(filters[model_index], level_ends), response_means, strict=True)
        return [
            Level.from_spec(
                shape, spec, patch_sizes, weights, means, tangents, frame_prior, deformations
            )
            for spec, weights, means in parts
        ]

    def build_fold_model(fold_index: int) -> FoldModel:
        shape = training_set.shape.select_images(splits[fold_index].train)
        fold_levels = build_levels(
            fold_index + 1, shape, training_set.select_samples(splits[fold_index].train)
        )
        projections = compute_normal_projections(training_set.scheme, shape.mean)
        return FoldModel(
            fold_levels, widen_levels(fold_levels, shape, projections), splits[fold_index].test
        )

    levels = build_levels(0, training_set.shape, training_set)
    if not splits:
        progress(1.0, "Learning patches")
        refinement = Refinement(frame_prior=FramePrior.from_training_set(training_set), shift=None)
        calibration = FitCalibration.create_default(training_set.shape, len(levels))
        return detector, levels, refinement, calibration
    refinement, calibration = _calibrate_on_folds(
        training_set,
        detector,
        map_parallel(build_fold_model, range(len(splits))),
        _compute_background_score(training_set.shape, detector, levels),
        rng,
        scale_progress(progress, TRAINING_PROGRESS_FRACTION, 1),
    )
    return detector, levels, refinement, calibration


def _calibrate_on_folds(
    training_set: TrainingSet,
    detector: Detector,
    fold_models: list[FoldModel],
    background_score: float,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[Refinement, FitCalibration]:
    """Search held-out images from their true poses, preferring those with manual points."""
    shape, no_fixed_points = training_set.shape, np.full(training_set.shape.mean.shape, np.nan)
    cases = [
        (fold_model, sample)
        for fold_model in fold_models
        for sample in sorted(
            (training_set.samples[index] for index in rng.permutation(fold_model.test_indices)),
            key=lambda sample: sample.from_model.sum(),
        )[:MAX_CASES_PER_FOLD]
    ]

    starts = [_make_start_shape(shape, rng) for _ in cases]

    def search_case(index: int) -> SearchResult:
        fold_model, sample = cases[index]
        start = shape.estimate_pose(sample.points).apply(starts[index])
        level_results = list(
            search_coarse_to_fine(fold_model.levels, sample.pyramid, start, no_fixed_points)
        )
        pose = shape.estimate_pose(level_results[-1].points)
        return SearchResult(
            level_results, detector.object_detector.correlate_template(sample.pyramid, pose)
        )

    results = map_parallel(
        search_case, range(len(cases)), scale_progress(progress, 0, 0.7), "Checking the fit"
    )
    ground_truths = [sample.points for _, sample in cases]
    residuals = [
        compute_residuals(shape, result.level_results[-1].points, ground_truth)
        for result, ground_truth in zip(results, ground_truths, strict=True)
    ]
    shift = estimate_shift(np.array(residuals))
    refinement = Refinement(frame_prior=FramePrior.from_training_set(training_set), shift=shift)

    def refine_case(index: int) -> SearchResult:
        (levels, wide_levels, _), sample = cases[index]
        search_input = SearchInput(sample.pyramid, None, no_fixed_points)
        return refinement.refine_result(results[index], shape, levels, wide_levels, search_input)

    refined_results = map_parallel(
        refine_case, range(len(cases)), scale_progress(progress, 0.7, 1), "Checking the fit"
    )
    return refinement, FitCalibration.from_results(
        shape,
        refined_results,
        ground_truths,
        np.array([sample.from_model for _, sample in cases]),
        background_score,
        0.0 if shift is None else SHIFT_FAILURE_RATIO * compute_rms_length(shift),
    )


def _make_start_shape(shape: ShapeModel, rng: np.random.Generator) -> FloatArray:
    """Return the mean shape; in 3-D, with the error of a detection, which affects the result."""
    if shape.ndim == 2:
        return shape.mean
    matrix = build_matrices(rng.normal(0, START_JITTER_STD, PARAMETER_COUNTS[3]))
    return Pose(matrix, rng.normal(0, START_OFFSET_STD, 3)).apply(shape.mean)


def _compute_background_score(shape: ShapeModel, detector: Detector, levels: list[Level]) -> float:
    """Return the model's best score on images without an object."""

    def find_best_score(pyramid: Pyramid) -> float:
        search_input = SearchInput(pyramid, None, np.full(shape.mean.shape, np.nan))
        search = MultiStartSearch(shape, detector, levels, search_input)
        if shape.ndim == 3:  # The full range includes the extended one, and fits are expensive.
            starts = search.detect_starts(SearchRange.FULL)[:BACKGROUND_VOLUME_START_COUNT]
            return search.select_best_start(starts).result.score
        extended = search.select_best_start(search.detect_starts(SearchRange.EXTENDED))
        return max(
            extended.result.score,
            search.select_best_start(search.detect_starts(SearchRange.FULL), extended).result.score,
        )

    return max(map_parallel(find_best_score, _make_background_pyramids(shape)))


def _make_background_pyramids(shape: ShapeModel) -> list[Pyramid]:
    affine = np.diag([*[shape.size / BACKGROUND_OBJECT_VOXELS] * 3, 1])
    return [
        Pyramid(Image(pixels, affine=affine if shape.ndim == 3 else None))
        for pixels in _generate_background_images(shape.ndim)
    ]


@cache
def _generate_background_images(ndim: int) -> tuple[FloatArray, ...]:
    """Generate images without an object, with curved edges and lines at several scales."""
    side, sigmas = BACKGROUND_SIZES[ndim]
    noise = np.random.default_rng(0).normal(size=(side,) * ndim)
    fine, medium, coarse = (gaussian_filter(noise, sigma) * sigma ** (ndim / 2) for sigma in sigmas)
    blobs = np.sign(medium + 2 * coarse) + 2 * coarse + fine
    lines = np.exp(-((8 * (coarse + medium / 4)) ** 2)) + fine / 3
    return blobs, lines


def make_appearance_folds(training_set: TrainingSet, seed: int) -> list[Fold]:
    """Split into folds that keep similar images together, unless groups are given.

    A dataset often has several images of a subject without declaring it. Splitting them between
    folds would make the calibration optimistic.
    """
    if len(training_set) <= CLUSTER_COUNT or any(sample.group for sample in training_set.samples):
        return training_set.make_folds(FOLD_COUNT, seed)
    pairs = zip(training_set.samples, training_set.imputed_points, strict=True)
    descriptors = np.array(
        [
            extract_descriptor(sample.pyramid, training_set.shape.estimate_pose(points))
            for sample, points in pairs
        ]
    )
    clustered = descriptors[:: -(-len(descriptors) // MAX_CLUSTERED_IMAGES)]
    cluster_labels = fcluster(ward(clustered), CLUSTER_COUNT, "maxclust")[
        (descriptors @ clustered.T).argmax(axis=1)
    ]
    return make_group_folds(
        list(map(str, cluster_labels)), FOLD_COUNT, seed
    ) or training_set.make_folds(FOLD_COUNT, seed)
