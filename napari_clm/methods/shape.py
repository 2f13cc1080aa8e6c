"""The statistical shape model that every method shares.

Shapes are (n, ndim) arrays, flattened point by point where a vector is needed.
"""

from functools import cached_property
from typing import Annotated, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator
from scipy.linalg import eigh, solve
from scipy.spatial.distance import cdist

from napari_clm.core.arguments import as_float_array, validate_type
from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_count
from napari_clm.core.frozen_model import ArraySpec, FloatArray, FrozenModel, IntArray
from napari_clm.methods.pose import Pose, compute_bbox_diagonal
from napari_clm.methods.rotations import find_nearest_rotations, list_generators
from napari_clm.methods.validation import validate_positive

PROCRUSTES_ITERATIONS = 4  # It converges in two or three.
MEDOID_CANDIDATE_COUNT = 16
# An outlier exceeds both this multiple of the median residual and this fraction of the diagonal.
OUTLIER_RESIDUAL_RATIO, MIN_OUTLIER_RESIDUAL = 6, 0.12
IMPUTATION_ITERATIONS = 3
# The smooth prior: Gaussian kernels as (length scale over the diagonal, weight), plus white noise.
SMOOTH_KERNELS = ((0.3, 0.6), (0.08, 0.35))
INDEPENDENT_WEIGHT = 0.05
# Its variance relative to the sample variance is the first plus the second times the shrinkage.
SMOOTH_PRIOR_WEIGHT, SMOOTH_PRIOR_SHRINKAGE_WEIGHT = 0.1, 2.0
HALF_SHRINKAGE_IMAGE_COUNT = 6
TAPER_LENGTH_SCALE = 0.22  # A fraction of the diagonal.
# Lower bounds on the mean sample variance: for one or two shapes, and for more.
FEW_SHAPES_MIN_VARIANCE, MIN_VARIANCE = 5e-4, 1e-5
POSE_VARIANCE = 0.01  # Large enough for the data to determine the pose.
MAX_PRIOR_MODES = 96  # The cost of a fit is quadratic in this.
RANK_TOLERANCE = 1e-12  # Smaller variances are rounding error.


class ShapeModel(FrozenModel):
    """x = mean + modes.T b (Eq. 1 of both papers), with every mode that the data has.

    Attributes
    ----------
    mean : (n, ndim) ndarray
        Centered, at the training set's mean angle, with a bounding box diagonal of 1.
    modes : (k, ndim * n) ndarray
        Orthonormal, by descending variance.
    variances : (k,) ndarray
    scores : (images, k) ndarray
        Each training shape's b.
    size : float
        The median length of that diagonal in the training images, in isotropic coordinates.
    resolution : float
        The median of their `Pyramid.resolution`.
    """

    mean: Annotated[FloatArray, ArraySpec("landmarks", "ndim")]
    modes: Annotated[FloatArray, ArraySpec("modes", "coordinates")]
    variances: Annotated[FloatArray, ArraySpec("modes")]
    scores: Annotated[FloatArray, ArraySpec("images", "modes")]
    size: float = Field(gt=0)
    resolution: float = Field(default=1.0, gt=0)

    @classmethod
    def from_shapes(cls, shapes: FloatArray) -> Self:
        """Build the model by generalized Procrustes analysis and PCA.

        Parameters
        ----------
        shapes : (images, n, ndim) ndarray
            NaN where a landmark is missing. Each shape needs two distinct points.
        """
        model = cls._from_complete_shapes(_fill_from_template(shapes))
        if np.isnan(shapes).any():
            for _ in range(IMPUTATION_ITERATIONS):
                model = cls._from_complete_shapes(
                    np.array([model.impute_points(points) for points in shapes])
                )
        return model

    @classmethod
    def _from_complete_shapes(cls, shapes: FloatArray) -> Self:
        centered = shapes - shapes.mean(axis=1, keepdims=True)
        mean = _find_medoid(centered)
        for _ in range(PROCRUSTES_ITERATIONS):
            poses, residuals = _align_shapes(centered, mean)
            rotation_sum = np.sum([pose.matrix / pose.scale for pose in poses], axis=0)
            mean = (mean + residuals.mean(axis=0)) @ find_nearest_rotations(rotation_sum).T
            mean /= compute_bbox_diagonal(mean)
        poses, offsets = _align_shapes(centered, mean)
        flat = offsets.reshape(len(shapes), -1)
        modes, variances = compute_principal_modes(flat)
        return cls(
            mean=mean,
            modes=modes,
            variances=variances,
            scores=flat @ modes.T,
            size=float(np.median([pose.scale for pose in poses])),
        )

    @property
    def ndim(self) -> int:
        """The number of coordinates of a point."""
        return int(self.mean.shape[1])

    def estimate_pose(self, points: FloatArray) -> Pose:
        """Estimate the pose from the model's frame to (n, ndim) `points`, ignoring NaN."""
        return Pose.from_estimate(self.mean, points)

    def __repr__(self) -> str:
        landmarks, modes = format_count(len(self.mean), "landmark"), len(self.modes)
        return f"<ShapeModel: {self.ndim}-D, {landmarks}, {format_count(modes, 'mode')}>"

    __str__ = __repr__

    def project_shape(self, points: ArrayLike) -> FloatArray:
        """Return the (k,) parameters b of a shape, after removing its pose.

        Parameters
        ----------
        points : (n, ndim) ndarray
            In any position, scale and rotation, with square pixels. NaN points are imputed.
        """
        points = as_float_array("points", points)
        if points.shape != self.mean.shape:
            raise ClmError(f"points must have shape {self.mean.shape}, got {points.shape}.")
        points = np.where(np.isfinite(points).all(axis=1, keepdims=True), points, np.nan)
        if np.isnan(points).all() or compute_bbox_diagonal(points) == 0:
            raise ClmError("points must include two distinct points.")
        points = self.impute_points(points)
        return self.modes @ (self.estimate_pose(points).apply_inverse(points) - self.mean).ravel()

    def generate_shape(self, parameters: ArrayLike = ()) -> FloatArray:
        """Return the (..., n, ndim) shape of `parameters`, in the frame of `mean`.

        `estimate_pose(points).apply(shape)` places it on an image's points.

        Parameters
        ----------
        parameters : (..., m) ndarray
            The first m <= k of b; the others are 0. Their standard deviations are the square
            roots of `variances`.
        """
        parameters = np.atleast_1d(as_float_array("parameters", parameters))
        if (count := parameters.shape[-1]) > len(self.modes):
            raise ClmError(f"parameters may have at most {len(self.modes)} values, got {count}.")
        offsets = parameters @ self.modes[:count]
        return self.mean + offsets.reshape(*parameters.shape[:-1], *self.mean.shape)

    def sample_shapes(
        self, count: int, mode_count: int | None = None, seed: int | None = None
    ) -> FloatArray:
        """Draw (count, n, ndim) shapes from the Gaussian of the modes, in the frame of `mean`.

        Parameters
        ----------
        count : int
            The number of shapes.
        mode_count : int, optional
            How many of the first modes vary; by default all.
        seed : int, optional
            The same seed gives the same shapes.
        """
        validate_type("count", count, int)
        for name, value in (("count", count), ("mode_count", mode_count), ("seed", seed)):
            validate_type(name, value, int | None)
            if value is not None and value < 0:
                raise ClmError(f"{name} must be at least 0, got {value}.")
        stds = np.sqrt(self.variances[:mode_count])
        return self.generate_shape(np.random.default_rng(seed).normal(0, stds, (count, len(stds))))

    def select_images(self, indices: IntArray) -> Self:
        """Return the model of only the training shapes at `indices`."""
        aligned = self.generate_shape(self.scores[indices])
        return self._from_complete_shapes(aligned * self.size).replace(resolution=self.resolution)

    def compute_kernel(self, length_scale: float) -> FloatArray:
        """Return the (n, n) Gaussian of the landmarks' distances in `mean`, with unit peak.

        The result is cached, and must not be modified.
        """
        if length_scale not in self._kernels:
            squared_distances = cdist(self.mean, self.mean, "sqeuclidean")
            self._kernels[length_scale] = np.exp(-squared_distances / (2 * length_scale**2))
        return self._kernels[length_scale]

    def compute_distances(self, shapes: FloatArray, noise_variance: float) -> FloatArray:
        """Return the squared Mahalanobis distance of each of (k, n, ndim) `shapes` from the mean.

        Each shape is aligned first, and `noise_variance` is added to `prior_covariance`.
        """
        aligned = np.array([self.estimate_pose(points).apply_inverse(points) for points in shapes])
        offsets = (aligned - self.mean).reshape(len(shapes), -1).T
        covariance = self.prior_covariance + noise_variance * np.eye(len(offsets))
        return (offsets * solve(covariance, offsets, assume_a="pos")).sum(axis=0)

    @cached_property
    def _kernels(self) -> dict[float, FloatArray]:
        return {}

    @cached_property
    def shape_covariance(self) -> FloatArray:
        """The (ndim * n, ndim * n) covariance of a new shape about the mean, at a fixed pose.

        A smooth kernel is added to the sample covariance, with more weight for fewer images, so
        that one to five images generalize to new shapes. The sample covariance is tapered with
        distance, because few images give spurious long-range correlations.
        """
        image_count = len(self.scores)
        sample_covariance = self.modes.T * self.variances @ self.modes
        mean_variance = max(
            np.trace(sample_covariance) / len(sample_covariance),
            FEW_SHAPES_MIN_VARIANCE if image_count <= 2 else MIN_VARIANCE,
        )
        smooth_kernel = INDEPENDENT_WEIGHT * np.eye(len(self.mean))
        for length_scale, weight in SMOOTH_KERNELS:
            smooth_kernel += weight * self.compute_kernel(length_scale)
        shrinkage = HALF_SHRINKAGE_IMAGE_COUNT / (image_count + HALF_SHRINKAGE_IMAGE_COUNT)
        covariance_taper = 1 - shrinkage + shrinkage * self.compute_kernel(TAPER_LENGTH_SCALE)
        smooth_variance = (
            SMOOTH_PRIOR_WEIGHT + SMOOTH_PRIOR_SHRINKAGE_WEIGHT * shrinkage
        ) * mean_variance
        return sample_covariance * np.kron(
            covariance_taper, np.ones((self.ndim, self.ndim))
        ) + smooth_variance * np.kron(smooth_kernel, np.eye(self.ndim))

    @cached_property
    def prior_covariance(self) -> FloatArray:
        """The (ndim * n, ndim * n) `shape_covariance`, plus a weak prior on the pose."""
        linear_basis = (self.mean @ list_generators(self.ndim).mT).reshape(-1, self.mean.size)
        pose_basis = np.vstack([linear_basis, np.tile(np.eye(self.ndim), len(self.mean))])
        return self.shape_covariance + POSE_VARIANCE * pose_basis.T @ pose_basis

    @cached_property
    def prior_factor(self) -> FloatArray:
        """The (k, ndim * n) leading modes of `prior_covariance`, each scaled by its std."""
        return compute_leading_factor(self.prior_covariance, MAX_PRIOR_MODES)

    def impute_points(self, points: FloatArray) -> FloatArray:
        """Return (n, ndim) `points` with each NaN point at its mean given the others."""
        missing = np.isnan(points)
        if not missing.any():
            return points
        pose = self.estimate_pose(points)
        posterior_mean, _ = condition_gaussian(
            self.mean, self.prior_covariance, pose.apply_inverse(points)
        )
        return np.where(missing, pose.apply(posterior_mean), points)

    @model_validator(mode="after")
    def _validate_components(self) -> Self:
        if len(self.mean) < 2:
            raise ValueError(f"mean must have at least 2 points, got {len(self.mean)}")
        if not np.isclose(compute_bbox_diagonal(self.mean), 1):
            raise ValueError(
                f"mean must have a diagonal of 1, got {compute_bbox_diagonal(self.mean)}"
            )
        validate_positive("variances", self.variances)
        if (abs(self.modes) > 1.001).any():
            raise ValueError(f"modes must be unit vectors, got an element {abs(self.modes).max()}")
        return self


def compute_principal_modes(centered: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Compute the principal components of zero-mean data.

    Parameters
    ----------
    centered : (samples, d) ndarray

    Returns
    -------
    modes : (k, d) ndarray
        Orthonormal, with k the numerical rank.
    variances : (k,) ndarray
        In descending order.
    """
    _, singular_values, modes = np.linalg.svd(centered, full_matrices=False)
    variances = singular_values**2 / max(len(centered) - 1, 1)
    is_nonzero = variances > RANK_TOLERANCE
    return modes[is_nonzero], variances[is_nonzero]


def compute_leading_factor(covariance: FloatArray, max_rank: int) -> FloatArray:
    """Return up to `max_rank` leading eigenvectors of `covariance` as rows, scaled by their std."""
    dimension = len(covariance)
    index_range = (max(dimension - max_rank, 0), dimension - 1)
    variances, modes = eigh(covariance, subset_by_index=index_range)
    return (modes * np.sqrt(np.maximum(variances, 0))).T[::-1]


def condition_gaussian(
    mean: FloatArray, covariance: FloatArray, observed_points: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Condition a Gaussian over landmark positions on the observed landmarks.

    Parameters
    ----------
    mean : (n, ndim) ndarray
    covariance : (ndim * n, ndim * n) ndarray
    observed_points : (n, ndim) ndarray
        NaN for unobserved landmarks.

    Returns
    -------
    mean : (n, ndim) ndarray
    covariance : (ndim * n, ndim * n) ndarray
    """
    is_observed = ~np.isnan(observed_points).ravel()
    observed_covariance = covariance[np.ix_(is_observed, is_observed)]
    jitter = 1e-9 * np.trace(covariance) / len(covariance) * np.eye(len(observed_covariance))
    gain = solve(observed_covariance + jitter, covariance[is_observed], assume_a="pos").T
    posterior_mean = mean + (gain @ (observed_points - mean).ravel()[is_observed]).reshape(
        mean.shape
    )
    return np.where(
        np.isnan(observed_points), posterior_mean, observed_points
    ), covariance - gain @ covariance[is_observed]


def _find_medoid(centered: FloatArray) -> FloatArray:
    """Return the one of the first shapes that best correlates with all, at unit diagonal."""
    normalized = centered / np.linalg.norm(centered, axis=(1, 2), keepdims=True)
    moments = normalized[:MEDOID_CANDIDATE_COUNT, None].mT @ normalized
    correlations = np.einsum("ijab,ijab->i", find_nearest_rotations(moments), moments)
    medoid: FloatArray = normalized[correlations.argmax()]
    return medoid / compute_bbox_diagonal(medoid)


def _align_shapes(centered: FloatArray, mean: FloatArray) -> tuple[list[Pose], FloatArray]:
    """Return each shape's pose from `mean`, and its residual in the mean's frame.

    An outlier's residual is scaled down to the median: its landmarks are probably permuted, and it
    would otherwise dominate the modes.
    """
    poses = [Pose.from_estimate(mean, points) for points in centered]
    poses = [pose if pose.scale else pose._replace(matrix=np.eye(mean.shape[1])) for pose in poses]
    residuals = np.array(list(map(Pose.apply_inverse, poses, centered, strict=True))) - mean
    rms_residuals = np.sqrt((residuals**2).sum(axis=2).mean(axis=1))
    median_residual = np.median(rms_residuals)
    is_outlier = rms_residuals > max(OUTLIER_RESIDUAL_RATIO * median_residual, MIN_OUTLIER_RESIDUAL)
    residuals[is_outlier] *= median_residual / rms_residuals[is_outlier, None, None]
    return poses, residuals


def _fill_from_template(shapes: FloatArray) -> FloatArray:
    """Fill NaN points from a template that is assembled from the most complete shapes first."""
    is_missing = np.isnan(shapes[..., 0])
    if not is_missing.any():
        return shapes
    order = np.argsort(is_missing.sum(axis=1), kind="stable")
    template = shapes[order[0]].copy()
    while (is_unfilled := np.isnan(template[:, 0])).any():
        can_fill = (~is_missing[:, is_unfilled]).any(axis=1)
        overlap_counts = (~is_missing[:, ~is_unfilled]).sum(axis=1)
        source_index = np.argmax(np.where(can_fill, overlap_counts, -1))
        is_common = ~is_unfilled & ~is_missing[source_index]
        aligned = shapes[source_index]
        if is_common.sum() > 1:
            aligned = Pose.from_estimate(aligned[is_common], template[is_common]).apply(aligned)
        template[is_unfilled] = aligned[is_unfilled]
    return np.array(
        [
            np.where(np.isnan(points), Pose.from_estimate(template, points).apply(template), points)
            for points in shapes
        ]
    )
