"""The results of a search."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_count
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.core.review import ReviewKind, ReviewReason
from napari_clm.core.scheme import Scheme
from napari_clm.methods.pose import compute_bbox_diagonal
from napari_clm.methods.pyramid import PixelTransform
from napari_clm.methods.shape import ShapeModel, condition_gaussian
from napari_clm.methods.uncertainty import extract_point_covariances

# How far a point may lie outside the image without a flag, as a fraction of the object's diagonal.
# It is about a typical error, which can move a point on the image border to either side of it.
OUTSIDE_TOLERANCE = 0.02


@dataclass(frozen=True, eq=False)
class Patch:
    """A rectangle or box. The element at `index` lies at center + axes @ (index - middle index).

    Attributes
    ----------
    landmark : int or None
        Its index in the model's scheme; None for a patch over the whole object.
    axes : (ndim, ndim) ndarray
        Its columns are the displacements between adjacent elements along each axis of the patch.
    search_radius : tuple of int
        In elements, along each axis of the patch.
    values : ndarray of `shape`, optional
        A template or a response map; NaN is transparent.
    """

    landmark: int | None
    center: FloatArray
    axes: FloatArray
    shape: tuple[int, ...]
    search_radius: tuple[int, ...] = (0, 0)
    values: FloatArray | None = None

    def to_pixels(self, transform: PixelTransform) -> Self:
        """Convert from isotropic to pixel or world coordinates."""
        axes = self.axes / transform.scale[:, None]
        return replace(self, center=transform.to_pixels(self.center), axes=axes)


@dataclass(frozen=True, eq=False)
class StageResult:
    """One cascade stage's result on one image. It is accepted if `distance` <= `threshold`."""

    stage: int
    points: FloatArray
    distance: float
    threshold: float


@dataclass(frozen=True, eq=False)
class Fit:
    """One step of a search. The last step is the result.

    Attributes
    ----------
    points : (n, ndim) ndarray
        (row, column) positions in an image; world (x, y, z) in a volume.
    score : float
        Higher is better. Comparable within one model and level.
    label : str
        The step's display name, such as "start" or "iteration 2".
    level : int
        The resolution level; 0 is the coarsest.
    covariance : (ndim * n, ndim * n) ndarray, optional
        Of the points' errors, in the units of `points` squared. The last step always has one.
    review_reasons : tuple of ReviewReason
        On the last step: why a person should check the result; at most one of each kind.
    is_start : bool
        The step only initializes the local search.
    templates, responses : tuple of Patch
        The evidence for this step, if the search ran with `detail=True`.
    attempts : tuple of StageResult
        The cascade stages tried so far; this step belongs to the last.
    scheme : Scheme
        The model's. `Model.search` sets it, and the next two.
    shape_model : ShapeModel
        The model's.
    pixel_transform : PixelTransform
        From `points` to the isotropic, unmirrored coordinates that methods work in.
    """

    points: FloatArray
    score: float
    label: str
    level: int = 0
    covariance: FloatArray | None = None
    review_reasons: tuple[ReviewReason, ...] = ()
    is_start: bool = False
    templates: tuple[Patch, ...] = ()
    responses: tuple[Patch, ...] = ()
    attempts: tuple[StageResult, ...] = ()
    scheme: Scheme | None = field(default=None, kw_only=True)
    shape_model: ShapeModel | None = field(default=None, kw_only=True)
    pixel_transform: PixelTransform | None = field(default=None, kw_only=True)

    def __repr__(self) -> str:
        kinds = ", ".join(reason.kind for reason in self.review_reasons)
        return (
            f"<Fit {self.label!r}: {format_count(len(self.points), 'point')}, "
            f"score {self.score:.3g}{f', review: {kinds}' if kinds else ''}>"
        )

    @property
    def shape_parameters(self) -> FloatArray:
        """The (k,) parameters of `points` in the shape model, free of pose and mirroring."""
        if self.shape_model is None or self.pixel_transform is None:
            raise ClmError("Only a Fit from Model.search or Model.locate has shape parameters.")
        return self.shape_model.project_shape(self.pixel_transform.to_isotropic(self.points))

    @property
    def review(self) -> bool:
        """Whether a person should check the result, for any of `review_reasons`."""
        return bool(self.review_reasons)

    @property
    def has_low_score(self) -> bool:
        """Whether the object may not have been found at all."""
        return any(reason.kind is ReviewKind.LOW_SCORE for reason in self.review_reasons)

    @property
    def point_covariances(self) -> FloatArray:
        """Each point's covariance, (n, ndim, ndim); NaN for a step without a covariance."""
        if self.covariance is None:
            return np.full((*self.points.shape, self.points.shape[1]), np.nan)
        return extract_point_covariances(self.covariance, self.points.shape[1])

    @property
    def sigma(self) -> FloatArray:
        """Each point's expected (root mean square) error, (n,), in the units of `points`."""
        return np.sqrt(np.maximum(np.trace(self.point_covariances, axis1=1, axis2=2), 0))

    def condition_on_points(self, fixed_points: FloatArray) -> Self:
        """Condition the fit on known points, which moves the points correlated with them.

        Parameters
        ----------
        fixed_points : (n, ndim) ndarray
            NaN for the landmarks that are not known.
        """
        if self.covariance is None:
            return replace(self, points=np.where(np.isnan(fixed_points), self.points, fixed_points))
        if np.isnan(fixed_points).all():
            return self
        points, covariance = condition_gaussian(self.points, self.covariance, fixed_points)
        return replace(self, points=points, covariance=covariance)

    def flag_outside_points(self, image: Image, fixed_points: FloatArray) -> Self:
        """Add the outside-image reason if a point is over `OUTSIDE_TOLERANCE` outside `image`.

        Parameters
        ----------
        image : Image
        fixed_points : (n, ndim) ndarray
            Points that were given, and so are not flagged; NaN elsewhere.
        """
        spacing, size = image.calibration.relative_spacing, np.array(image.pixels.shape)
        positions, pixel_size = self.points, spacing
        if image.ndim == 3:
            positions = image.grid.to_indices(self.points)
            pixel_size = np.linalg.norm(spacing * image.grid.affine[:3, :3].T, axis=1)
        excess = np.maximum(-0.5 - positions, positions + 0.5 - size)  # In pixels.
        distances = (excess * pixel_size).max(axis=1)
        distances[np.isfinite(fixed_points[:, 0])] = 0
        is_outside = (excess > 0.5).any(axis=1) & (distances > 0)
        indices = tuple(np.flatnonzero(is_outside).tolist())
        tolerance = OUTSIDE_TOLERANCE * compute_bbox_diagonal(self.points * spacing)
        if not indices or distances.max() <= tolerance:
            return self
        reason = ReviewReason(ReviewKind.OUTSIDE_IMAGE, indices)
        return replace(self, review_reasons=(*self.review_reasons, reason))

    def to_pixels(self, transform: PixelTransform) -> Self:
        """Convert from isotropic to pixel or world coordinates."""
        if (transform.scale == 1).all() and not transform.offset.any():
            return self
        scale = np.tile(transform.scale, len(self.points))
        covariance = self.covariance
        return replace(
            self,
            points=transform.to_pixels(self.points),
            covariance=None if covariance is None else covariance / np.outer(scale, scale),
            templates=tuple(patch.to_pixels(transform) for patch in self.templates),
            responses=tuple(patch.to_pixels(transform) for patch in self.responses),
            attempts=tuple(
                replace(result, points=transform.to_pixels(result.points))
                for result in self.attempts
            ),
        )


def list_score_reasons(score: float, review_threshold: float) -> tuple[ReviewReason, ...]:
    """Return the low-score reason if `score` is NaN or below `review_threshold`, else nothing."""
    return () if score >= review_threshold else (ReviewReason(ReviewKind.LOW_SCORE),)
