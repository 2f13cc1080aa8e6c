"""Patch experts: for each landmark and level, a filter whose response is a log-likelihood."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.ndimage import map_coordinates

from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.core.parallel import get_core_count, map_parallel
from napari_clm.methods.feature_sets import FEATURE_SETS
from napari_clm.methods.features import CELL_SIZE, DIRECTION_COUNT
from napari_clm.methods.mr_clm.patch_spec import PATCH_SPECS, PatchSpec
from napari_clm.methods.pyramid import Pyramid
from napari_clm.methods.ranking import Ridge, train_filters
from napari_clm.methods.rotations import build_directions
from napari_clm.methods.training_set import AugmentedSamples

GLOBAL_CONTRAST_WEIGHT = 0.4  # The weight of the window's mean contrast against the local one.

MIN_VOLUME_MAPS_PER_THREAD = 6  # Fewer do not repay the start of a thread.

GOLDEN_ANGLE = 0.382  # In revolutions; distributes a spiral's points evenly.
RIDGE_DOUBLING_IMAGE_COUNT = (
    30  # With this many images, the structured ridge equals the uniform one.
)
# The structured ridge's coefficients: see `_build_ridge`.
RADIAL_PENALTY, OPPOSITE_COUPLING, ADJACENT_COUPLING = 0.8, 0.55, 0.2
INVERSE_TEMPERATURES = np.geomspace(0.3, 3, 15, dtype=np.float32)  # The grid that is searched.


class Experts(NamedTuple):
    """Trained filters for m landmarks.

    Attributes
    ----------
    filters : (models, m, weights) ndarray
    response_means : (m, 2) ndarray
        The first model's mean response to negatives and to positives.
    """

    filters: FloatArray
    response_means: FloatArray


def compute_response_maps(
    pyramid: Pyramid,
    filters: FloatArray,
    centers: FloatArray,
    axes: FloatArray,
    search_radius: int,
) -> FloatArray:
    """Evaluate each filter at every pixel within `search_radius` of its center.

    Parameters
    ----------
    pyramid : Pyramid
    filters : (m, weights) ndarray
    centers, axes
        As in `Pyramid.sample_grids`.
    search_radius : int
        In the pixels of `axes`.

    Returns
    -------
    ndarray
        m squares or cubes, with a side of 2 * search_radius + 1.
    """
    spec, radius_cells = PATCH_SPECS[pyramid.ndim], -(-search_radius // CELL_SIZE)

    def compute_cell_responses(batch: slice) -> FloatArray:
        windows = _sample_windows(pyramid, centers[batch], axes[batch], radius_cells)
        return FEATURE_SETS[spec.ndim].compute_responses(
            windows, spec.tap_offsets, filters[batch], GLOBAL_CONTRAST_WEIGHT
        )

    thread_count = 1
    if spec.ndim == 3:
        thread_count = min(len(filters) // MIN_VOLUME_MAPS_PER_THREAD, get_core_count())
    if thread_count > 1:
        length = -(-len(filters) // thread_count)
        batches = [slice(start, start + length) for start in range(0, len(filters), length)]
        responses = np.concatenate(map_parallel(compute_cell_responses, batches))
    else:
        responses = compute_cell_responses(slice(None))
    interpolation = _build_interpolation_matrix(radius_cells, search_radius)
    maps = interpolation @ responses @ interpolation.T
    if spec.ndim == 3:
        maps = interpolation @ maps.reshape(*maps.shape[:2], -1)
    return maps.reshape(len(filters), *(len(interpolation),) * spec.ndim)


def train_experts(
    folds: Sequence[Sequence[AugmentedSamples]],
    landmark_indices: IntArray,
    pixel_sizes: FloatArray,
    rng: np.random.Generator,
    deformations: FloatArray | None = None,
) -> Experts:
    """Train the experts of m landmarks at one level.

    Parameters
    ----------
    folds : sequence of sequence of AugmentedSamples
        The training images, by fold.
    landmark_indices : (m,) int ndarray
    pixel_sizes : (m,) ndarray
        Each patch's pixel size, as a fraction of the object's diagonal.
    rng : numpy.random.Generator
    deformations : (m, 2, 2) ndarray, optional
        From `compute_deformations`.

    Returns
    -------
    Experts
        Model 0 is trained on all folds. With several folds, model k + 1 omits fold k.
    """
    augmented_images = [augmented for fold in folds for augmented in fold]
    samples_per_image, ndim, _ = augmented_images[0].matrices.shape
    spec, feature_set = PATCH_SPECS[ndim], FEATURE_SETS[ndim]
    corners = spec.negative_radius + _sample_patch_offsets(
        spec, (len(augmented_images), len(landmark_indices) * samples_per_image), rng
    )

    # Each landmark's samples are contiguous. Unlabeled ones go to an unused last index.
    is_labeled = np.array(
        [~np.isnan(augmented.points[landmark_indices, 0]) for augmented in augmented_images]
    )
    preceding_counts = samples_per_image * np.vstack(
        [np.zeros(len(landmark_indices), np.intp), is_labeled.cumsum(axis=0)]
    )
    starts = np.append(0, preceding_counts[-1].cumsum())
    output_indices = (starts[:-1] + preceding_counts[:-1])[..., None] + np.arange(samples_per_image)
    output_indices = np.where(is_labeled[..., None], output_indices, starts[-1]).reshape(
        len(augmented_images), -1
    )
    patches = np.empty((starts[-1] + 1, 1 + spec.negative_count, spec.weight_count), np.float32)
    for index, augmented in enumerate(augmented_images):
        centers = augmented.points[landmark_indices].repeat(samples_per_image, axis=0)
        axes = np.multiply.outer(pixel_sizes, augmented.matrices)
        if deformations is not None:
            axes = axes @ deformations[:, None]
        axes = axes.reshape(-1, ndim, ndim)
        feature_set.extract_features(
            _sample_windows(augmented.pyramid, centers, axes, spec.negative_radius),
            spec.tap_offsets,
            corners[index],
            GLOBAL_CONTRAST_WEIGHT,
            output_indices[index],
            patches,
        )

    fold_indices = np.repeat(np.arange(len(folds)), [len(fold) for fold in folds])
    held_out = np.arange(-1, len(folds) if len(folds) > 1 else 0)
    filters, response_means = [], []
    for column, has_landmark in enumerate(is_labeled.T):
        landmark_patches = patches[starts[column] : starts[column + 1]].reshape(
            -1, 1 + spec.negative_count, feature_set.channel_count, len(spec.tap_offsets)
        )
        train_mask = fold_indices[has_landmark].repeat(samples_per_image) != held_out[:, None]
        weights, scores = train_filters(
            landmark_patches, _build_ridge(spec, int(has_landmark.sum())), train_mask
        )
        inverse_temperature = _fit_inverse_temperature(scores[~train_mask], samples_per_image)
        filters.append(inverse_temperature * weights)
        response_means.append(
            (
                inverse_temperature * scores[0, :, 1:].mean(),
                inverse_temperature * scores[0, :, 0].mean(),
            )
        )
    return Experts(np.stack(filters, axis=1), np.array(response_means, dtype=float))


def _sample_windows(
    pyramid: Pyramid, centers: FloatArray, axes: FloatArray, radius_cells: int
) -> FloatArray:
    """Sample windows in which a patch can move by `radius_cells` in each direction."""
    cell_count = 2 * (PATCH_SPECS[pyramid.ndim].radius + radius_cells) + 1
    side = FEATURE_SETS[pyramid.ndim].compute_window_side(cell_count)
    return pyramid.sample_grids(centers, axes, (side,) * pyramid.ndim)


@cache
def _build_interpolation_matrix(radius_cells: int, search_radius: int) -> FloatArray:
    """Return the matrix that upsamples a row of cells to pixels with a cubic spline."""
    positions = [radius_cells + np.arange(-search_radius, search_radius + 1) / CELL_SIZE]
    unit_vectors = np.eye(2 * radius_cells + 1, dtype=np.float32)
    return np.transpose(
        [map_coordinates(unit_vector, positions, mode="nearest") for unit_vector in unit_vectors]
    ).copy()


def _sample_patch_offsets(
    spec: PatchSpec, shape: tuple[int, int], rng: np.random.Generator
) -> IntArray:
    """Return (*shape, 1 + negatives, ndim) cell offsets: zero, then a randomly rotated spiral."""
    radial_phase, angular_phase = rng.random((2, *shape, 1))
    order, (nearest, furthest) = np.arange(spec.negative_count), spec.negative_distances
    distances = nearest * (furthest / nearest) ** ((order + radial_phase) / spec.negative_count)
    heights = None
    if spec.ndim == 3:  # An irrational step, unrelated to the angle's, covers the sphere evenly.
        heights = 2 * ((np.sqrt(3) * order + rng.random((*shape, 1))) % 1) - 1
    directions = build_directions(2 * np.pi * (GOLDEN_ANGLE * order + angular_phase), heights)
    negatives = np.rint(distances[..., None] * directions).astype(np.intp)
    return np.insert(negatives.clip(-spec.negative_radius, spec.negative_radius), 0, 0, axis=-2)


def _fit_inverse_temperature(held_out_scores: FloatArray, samples_per_image: int) -> np.float32:
    """Return the factor that best calibrates `held_out_scores` as log-likelihoods.

    It gives little weight to a landmark that is not discriminable at this level.
    """
    odds = np.exp(
        np.minimum(
            INVERSE_TEMPERATURES[:, None, None] * (held_out_scores[:, 1:] - held_out_scores[:, :1]),
            30,
        )
    )
    loss = np.log1p(odds.sum(axis=2)).sum(axis=1) / samples_per_image  # Each image has unit weight.
    return np.float32(INVERSE_TEMPERATURES[np.argmin(loss + np.log(INVERSE_TEMPERATURES) ** 2)])


@cache
def _build_ridge(spec: PatchSpec, image_count: int) -> Ridge:
    """Build a ridge whose structured part grows as `image_count` falls.

    It penalizes outer taps more than central ones. In 2-D it also penalizes differences between
    opposite edge directions, and agreement between adjacent directions.
    """
    channel_weights = np.eye(FEATURE_SETS[spec.ndim].channel_count, dtype=np.float32)
    if spec.ndim == 2:
        differences = abs(np.subtract.outer(range(DIRECTION_COUNT), range(DIRECTION_COUNT)))
        edge_weights = channel_weights[:DIRECTION_COUNT, :DIRECTION_COUNT]
        edge_weights += ADJACENT_COUPLING * np.isin(differences, (1, DIRECTION_COUNT - 1))
        edge_weights -= OPPOSITE_COUPLING * (differences == DIRECTION_COUNT // 2)
    squared_radii = ((spec.tap_offsets - spec.radius) ** 2).sum(axis=1).astype(np.float32)
    tap_weights = 1 - RADIAL_PENALTY + RADIAL_PENALTY * squared_radii / squared_radii.mean()
    structured_weight = spec.ridge * RIDGE_DOUBLING_IMAGE_COUNT / image_count
    return Ridge(spec.ridge, channel_weights, structured_weight * tap_weights)
