"""One resolution level: its experts, its shape prior, and the coarse-to-fine search."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from napari_clm.core.frozen_model import (
    ArraySpec,
    BoolArray,
    FloatArray,
    FrozenModel,
    IntArray,
)
from napari_clm.methods.mr_clm import experts
from napari_clm.methods.mr_clm.deformed_maps import compute_deformed_maps
from napari_clm.methods.mr_clm.expectation_propagation import (
    create_sites,
    run_expectation_propagation,
)
from napari_clm.methods.mr_clm.frame_prior import FramePrior
from napari_clm.methods.mr_clm.level_plan import LevelSpec
from napari_clm.methods.mr_clm.maps import (
    add_maps,
    interpolate_maps,
    list_element_positions,
    mask_out_of_bounds,
    pool_along_tangents,
)
from napari_clm.methods.mr_clm.patch_spec import PATCH_SPECS
from napari_clm.methods.patch_geometry import select_deformations, validate_deformations
from napari_clm.methods.pose import Pose, compute_lengths
from napari_clm.methods.pyramid import Pyramid
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.validation import validate_equal, validate_indices, validate_positive

# Experts are down-weighted for correlated errors: from overlapping patches and a common image.
CORRELATION_LENGTH = 3.0  # In the level's pixels.
GLOBAL_CORRELATIONS = {2: 0.05, 3: 0.0}  # Between any two experts, by ndim.
# By ndim: the weight of the responses against the prior is gain * (diagonal / 40) ** exponent.
# Coarse 3-D patches each cover most of the object, so their errors are strongly correlated.
LIKELIHOOD_GAINS = {2: (2.2, 0.0), 3: (0.8, 0.5)}
COARSER_WEIGHTS = {2: 0.75, 3: 0.45}  # Of the previous level's responses, added to this level's.
OUT_OF_BOUNDS_WEIGHTS = (0.75, 0.25)  # Of the negative and positive means, outside the image.
# Without a penalty on the fraction of points outside, a poor fit would gain by leaving the image.
# By ndim: the fraction that is free, and the slope beyond it.
OUTSIDE_PENALTIES = {2: (0.6, 2.0), 3: (0.0, 0.5)}
FRAME_PRIOR_DIAGONAL = 20  # The frame prior has the weight (this / diagonal) ** 2 in a map.
MIN_RESIDUAL_VARIANCE = 0.05  # Of each point about the shape model, in pixels squared.
MIN_MODE_VARIANCE = 0.01  # Per point, in pixels squared; weaker modes become residual variance.
INITIAL_SITE_PRECISION = 1 / 9  # A standard deviation of 3 pixels.
FIXED_POINT_PRECISION = 100.0  # A standard deviation of 0.1 pixels.
MAX_MAP_OFFSETS = {
    2: 2.5,
    3: 1.5,
}  # In map elements: a point this near a map's center reuses the map.
MAX_POSE_CHANGE = 0.04  # In log-scale and radians: the first level reuses its maps within this.
SLIDING_DISTANCE = 3.0  # In map elements: a sliding point also matches this far along its outline.
MAX_REPEATS = 4  # Of the first level.
MAX_RECENTERINGS = {2: 0, 3: 2}  # Of a finer level's maps, by ndim: 3-D maps are small.
CONVERGENCE_TOLERANCES = {2: 0.3, 3: 0.15}  # The mean displacement, in the level's pixels.


@dataclass(frozen=True)
class ResponseMaps:
    """Square or cubic response maps.

    Position x in a map lies at center + axes @ x. (m,) `steps` are the scales of the m `axes`.
    """

    landmark_indices: IntArray
    values: FloatArray
    centers: FloatArray
    axes: FloatArray
    steps: FloatArray

    def compute_positions(
        self, points: FloatArray, indices: IntArray | slice = slice(None)
    ) -> FloatArray:
        """Return the position of each of (k, ndim) `points` in its one of the maps at `indices`."""
        offsets = np.vecmat(points - self.centers[indices], self.axes[indices])
        return np.asarray(offsets / self.steps[indices, None] ** 2)


@dataclass(frozen=True)
class LevelResult:
    """The result of one search at one level.

    Attributes
    ----------
    points : (n, ndim) ndarray
        In isotropic coordinates.
    covariance_factor : (rank, ndim * n) ndarray
        V such that V.T @ V is the points' covariance, in the shape model's frame.
    pose : Pose
        From the level's frame; the maps have its scale and angle.
    responses, maps : ResponseMaps
        The level's own maps, and their sum with the coarser levels'.
    match_score : float
        About 1 on a training object and 0 on its background.
    point_match_scores : (m,) ndarray
        The same for each of `maps`.
    """

    level: int
    points: FloatArray
    covariance_factor: FloatArray
    pose: Pose
    responses: ResponseMaps
    maps: ResponseMaps
    match_score: float
    point_match_scores: FloatArray


class Level(FrozenModel):
    """One level. Lengths are in its pixels, in which the object's diagonal is `diagonal`.

    The prior on the points is `mean` + `basis`.T b + e, with b ~ N(0, I) and e ~ N(0,
    `residual_variance`). See `Experts` for `filters` and `response_means`.
    `sliding_offsets` lie along the outlines, and are zero for points that do not slide.
    At the coarsest levels of a volume, `frame_prior` is added to the response maps.
    `deformations` are from `compute_deformations`.
    """

    diagonal: float = Field(gt=0)
    search_radius: int = Field(ge=1, le=32)
    landmark_indices: Annotated[IntArray, ArraySpec("searched", dtype=np.intp)]
    patch_sizes: Annotated[FloatArray, ArraySpec("searched")]
    filters: Annotated[FloatArray, ArraySpec("searched", "weights", dtype=np.float32)]
    response_means: Annotated[FloatArray, ArraySpec("searched", 2)]
    expert_weights: Annotated[FloatArray, ArraySpec("searched")]
    mean: Annotated[FloatArray, ArraySpec("landmarks", "ndim")]
    basis: Annotated[FloatArray, ArraySpec("rank", "landmarks", "ndim")]
    residual_variance: Annotated[FloatArray, ArraySpec("landmarks")]
    sliding_offsets: Annotated[FloatArray, ArraySpec("searched", "ndim")] | None = None
    frame_prior: FramePrior | None = None
    deformations: Annotated[FloatArray, ArraySpec("searched", "ndim", 2)] | None = None

    @classmethod
    def from_spec(
        cls,
        shape: ShapeModel,
        spec: LevelSpec,
        patch_sizes: FloatArray,
        filters: FloatArray,
        response_means: FloatArray,
        tangents: FloatArray,
        frame_prior: FramePrior | None,
        deformations: FloatArray | None,
    ) -> Self:
        """Assemble a level from its trained experts.

        (n,) `patch_sizes`, (n, 2, 2) `deformations` and (n, ndim) `tangents`, from
        `compute_sliding_tangents`, are of all landmarks.
        """
        sliding_offsets = SLIDING_DISTANCE * tangents[spec.landmark_indices]
        positions = shape.mean[spec.landmark_indices]
        distances = compute_lengths(positions[:, None] - positions)
        overlaps = np.exp(-0.5 * (distances * spec.diagonal / CORRELATION_LENGTH) ** 2).sum(axis=1)
        basis, residual_variance = _scale_prior(
            shape.prior_covariance, shape.prior_factor, spec.diagonal, shape.ndim
        )
        return cls(
            **spec._asdict(),
            patch_sizes=patch_sizes[spec.landmark_indices],
            filters=filters,
            response_means=response_means,
            expert_weights=1 / (overlaps + GLOBAL_CORRELATIONS[shape.ndim] * len(positions)),
            mean=shape.mean * spec.diagonal,
            basis=basis,
            residual_variance=residual_variance,
            sliding_offsets=sliding_offsets if sliding_offsets.any() else None,
            frame_prior=frame_prior if spec.diagonal <= 2 * FRAME_PRIOR_DIAGONAL else None,
            deformations=select_deformations(deformations, spec.landmark_indices),
        )

    def replace_prior(self, covariance: FloatArray, factor: FloatArray) -> Self:
        """Return the level with another prior: its `covariance` and (rank, ndim * n) `factor`."""
        basis, residual_variance = _scale_prior(covariance, factor, self.diagonal, self.ndim)
        return self.replace(basis=basis, residual_variance=residual_variance)

    @property
    def ndim(self) -> int:
        """The number of coordinates of a point."""
        return int(self.mean.shape[1])

    @property
    def likelihood_gain(self) -> float:
        """The weight of the responses against the prior."""
        gain, exponent = LIKELIHOOD_GAINS[self.ndim]
        return float(gain * (self.diagonal / 40) ** exponent)

    @cached_property
    def response_margins(self) -> FloatArray:
        """Each expert's mean response to positives, less its mean response to negatives."""
        return np.maximum(self.response_means[:, 1] - self.response_means[:, 0], 1e-6)

    def compute_responses(self, pyramid: Pyramid, points: FloatArray, pose: Pose) -> ResponseMaps:
        """Compute the response maps around (n, ndim) `points`, at the scale and angle of `pose`."""
        centers = points[self.landmark_indices]
        axes = np.multiply.outer(self.patch_sizes, pose.matrix)
        values = self._compute_map_values(pyramid, slice(None), centers, axes)
        steps = pose.scale * self.patch_sizes
        return ResponseMaps(self.landmark_indices, values, centers, axes, steps)

    def recenter_responses(
        self, pyramid: Pyramid, responses: ResponseMaps, points: FloatArray
    ) -> ResponseMaps:
        """Recompute the maps that (n, ndim) `points` have left; return `responses` if none has."""
        centers = points[self.landmark_indices]
        has_moved = (
            compute_lengths(centers - responses.centers)
            > MAX_MAP_OFFSETS[self.ndim] * responses.steps
        )
        if not has_moved.any():
            return responses
        values = responses.values.copy()
        values[has_moved] = self._compute_map_values(
            pyramid, has_moved, centers[has_moved], responses.axes[has_moved]
        )
        return replace(
            responses,
            values=values,
            centers=np.where(has_moved[:, None], centers, responses.centers),
        )

    def _compute_map_values(
        self,
        pyramid: Pyramid,
        selection: BoolArray | slice,
        centers: FloatArray,
        axes: FloatArray,
    ) -> FloatArray:
        arguments = (pyramid, self.filters[selection], centers, axes, self.search_radius)
        if self.deformations is None:
            values = experts.compute_response_maps(*arguments)
        else:
            values = compute_deformed_maps(*arguments, self.deformations[selection])
        if self.sliding_offsets is not None:
            pool_along_tangents(values, self.sliding_offsets[selection])
        neutral_values = self.response_means[selection] @ OUT_OF_BOUNDS_WEIGHTS
        mask_out_of_bounds(values, centers, axes, pyramid.border_planes, neutral_values)
        if self.frame_prior is not None:
            positions = centers[:, None] + list_element_positions(values.shape[1:]).T @ axes.mT
            log_prior = self.frame_prior.compute_log_density(
                self.landmark_indices[selection], positions / pyramid.extent
            )
            log_prior -= log_prior[:, log_prior.shape[1] // 2, None]  # Leaves the scores unbiased.
            values += (FRAME_PRIOR_DIAGONAL / self.diagonal) ** 2 * log_prior.reshape(values.shape)
        return values

    def fit_responses(
        self,
        level_index: int,
        responses: ResponseMaps,
        coarser: ResponseMaps | None,
        points: FloatArray,
        pose: Pose,
        fixed_points: FloatArray,
    ) -> LevelResult:
        """Fit the shape to the sum of `responses` and the `coarser` maps, starting at `points`."""
        maps = responses if coarser is None else _add_coarser_maps(responses, coarser)
        points, covariance_factor = self._fit_shape(maps, points, pose, fixed_points)
        scores = self.compute_match_scores(responses, points)
        return LevelResult(level_index, points, covariance_factor, pose, responses, maps, *scores)

    def _fit_shape(
        self, maps: ResponseMaps, points: FloatArray, pose: Pose, fixed_points: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the (n, ndim) posterior mean given `maps`, and its covariance factor."""
        is_fixed = ~np.isnan(fixed_points[:, 0])
        offsets = pose.apply_inverse(np.where(is_fixed[:, None], fixed_points, points)) - self.mean
        precisions = np.zeros(len(points))
        precisions[self.landmark_indices] = INITIAL_SITE_PRECISION * self.expert_weights
        precisions[is_fixed] = FIXED_POINT_PRECISION
        fitted_offsets, covariance_factor = run_expectation_propagation(
            self.basis.reshape(len(self.basis), -1),
            self.residual_variance,
            create_sites(precisions, offsets),
            self.landmark_indices,
            maps.values.reshape(len(maps.values), -1),
            list_element_positions(maps.values.shape[1:]),
            pose.apply_inverse(maps.centers) - self.mean[self.landmark_indices],
            self.patch_sizes,
            np.where(
                is_fixed[self.landmark_indices], 0.0, self.likelihood_gain * self.expert_weights
            ),
        )
        return pose.apply(self.mean + fitted_offsets), covariance_factor / self.diagonal

    def sample_responses(self, maps: ResponseMaps, points: FloatArray) -> FloatArray:
        """Return each map's (m,) value at its own one of (n, ndim) `points`."""
        return interpolate_maps(maps.values, maps.compute_positions(points[self.landmark_indices]))

    def compute_match_scores(
        self, maps: ResponseMaps, points: FloatArray
    ) -> tuple[float, FloatArray]:
        """Return the normalized response at `points`: the weighted mean, and each map's."""
        responses = self.sample_responses(maps, points) - self.response_means[:, 0]
        margins = self.response_margins
        # Clip, so that one strong edge cannot compensate for many absent landmarks.
        return float(
            self.expert_weights @ np.minimum(responses, margins) / (self.expert_weights @ margins)
        ), responses / margins

    @model_validator(mode="after")
    def _validate_arrays(self) -> Self:
        if self.ndim not in PATCH_SPECS:
            raise ValueError(f"mean must have 2 or 3 columns, got {self.ndim}")
        validate_equal(
            "filters.shape[1]", self.filters.shape[1], PATCH_SPECS[self.ndim].weight_count
        )
        if self.frame_prior is not None:
            validate_equal(
                "frame_prior.mean.shape", self.frame_prior.mean.shape, (len(self.mean), 3)
            )
        validate_indices("landmark_indices", self.landmark_indices, len(self.mean))
        for name in ("patch_sizes", "expert_weights", "residual_variance"):
            validate_positive(name, getattr(self, name))
        validate_deformations("deformations", self.deformations)
        validate_positive("len(basis)", len(self.basis))
        return self


def _scale_prior(
    covariance: FloatArray, factor: FloatArray, diagonal: float, ndim: int
) -> tuple[FloatArray, FloatArray]:
    """Return a level's `basis` and `residual_variance`, from a prior in the shape model's frame."""
    basis = factor.reshape(len(factor), -1, ndim) * diagonal
    basis = basis[(basis**2).sum(axis=2).mean(axis=1) > MIN_MODE_VARIANCE]
    total_variance = np.diag(covariance).reshape(-1, ndim) * diagonal**2
    return basis, MIN_RESIDUAL_VARIANCE + (total_variance - (basis**2).sum(axis=0)).mean(axis=1)


def search_coarse_to_fine(
    levels: Sequence[Level],
    pyramid: Pyramid,
    points: FloatArray,
    fixed_points: FloatArray,
    first_level: int = 0,
    reuse_maps: bool = False,
) -> Iterator[LevelResult]:
    """Search each level in turn, adding its response maps to those of the coarser levels.

    Parameters
    ----------
    levels : sequence of Level
    pyramid : Pyramid
    points : (n, ndim) ndarray
        The initial points.
    fixed_points : (n, ndim) ndarray
        Known points, NaN elsewhere.
    first_level : int
    reuse_maps : bool
        Whether repeats of `first_level` keep their maps while the pose is stable. This suits
        initial points that are already near the solution.

    Yields
    ------
    LevelResult
        Two for `first_level` (after one iteration, and at convergence), then one per level.
    """

    def search_level(index: int, points: FloatArray, previous: LevelResult | None) -> LevelResult:
        level = levels[index]
        pose = Pose.from_estimate(level.mean, points)
        is_repeat = previous is not None and previous.level == index
        if previous and is_repeat and reuse_maps and _is_pose_stable(previous.pose, pose):
            pose = previous.pose
            responses = level.recenter_responses(pyramid, previous.responses, points)
            if responses is previous.responses:
                return previous
        else:
            responses = level.compute_responses(pyramid, points, pose)
        coarser = previous.maps if previous and not is_repeat else None
        result = level.fit_responses(index, responses, coarser, points, pose, fixed_points)
        for _ in range(MAX_RECENTERINGS[level.ndim] if coarser else 0):
            responses = level.recenter_responses(pyramid, responses, result.points)
            if responses is result.responses:
                break
            result = level.fit_responses(
                index, responses, coarser, result.points, pose, fixed_points
            )
        is_outside = pyramid.compute_border_distances(result.points) < 0
        free_fraction, slope = OUTSIDE_PENALTIES[level.ndim]
        penalty = slope * max(float(is_outside.mean()) - free_fraction, 0)
        return replace(result, match_score=result.match_score - penalty)

    yield (result := search_level(first_level, points, None))
    for _ in range(MAX_REPEATS):
        previous_points, result = result.points, search_level(first_level, result.points, result)
        displacement = compute_lengths(result.points - previous_points).mean()
        if displacement < CONVERGENCE_TOLERANCES[pyramid.ndim] * result.maps.steps[0]:
            break
    yield result
    for index in range(first_level + 1, len(levels)):
        yield (result := search_level(index, result.points, result))


def _is_pose_stable(previous: Pose, pose: Pose) -> bool:
    change = np.linalg.norm(pose.matrix - previous.matrix) / np.sqrt(2)
    return bool(change <= MAX_POSE_CHANGE * previous.scale)


def _add_coarser_maps(maps: ResponseMaps, coarser: ResponseMaps) -> ResponseMaps:
    coarser_indices = np.minimum(
        np.searchsorted(coarser.landmark_indices, maps.landmark_indices), len(coarser.steps) - 1
    )
    values = add_maps(
        maps.values,
        coarser.values,
        coarser_indices,
        coarser.compute_positions(maps.centers, coarser_indices),
        coarser.axes[coarser_indices].mT
        @ maps.axes
        / coarser.steps[coarser_indices, None, None] ** 2,
        COARSER_WEIGHTS[maps.centers.shape[1]]
        * (coarser.landmark_indices[coarser_indices] == maps.landmark_indices),
    )
    return ResponseMaps(maps.landmark_indices, values, maps.centers, maps.axes, maps.steps)
