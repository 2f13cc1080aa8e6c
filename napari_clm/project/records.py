"""The value types of a project: images, labels, revisions and proposals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Self

import numpy as np

from napari_clm.core.example import Dataset, get_display_name
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Calibration, Image
from napari_clm.core.landmarks import Landmarks, reorder_rows
from napari_clm.core.parallel import limit_blas_threads
from napari_clm.core.review import ReviewReasons, reorder_reasons
from napari_clm.core.scheme import Scheme
from napari_clm.core.visit import NO_VISIT, Visit
from napari_clm.io.images import ImageFile
from napari_clm.methods.fit import Fit
from napari_clm.methods.pose import compute_bbox_diagonal
from napari_clm.project.actions import Action
from napari_clm.project.covariance_taper import taper_covariance


class ImageStatus(StrEnum):
    """The annotation status of one image for one rater."""

    NEW = "new"
    PROPOSED = "proposed"
    STARTED = "started"
    ACCEPTED = "accepted"
    EXCLUDED = "excluded"

    @property
    def label(self) -> str:
        """The display text."""
        return "left out" if self is ImageStatus.EXCLUDED else self.value

    @classmethod
    def from_labels(cls, image: ProjectImage, accepted: bool | None, proposed: bool) -> ImageStatus:
        """Derive the status. `accepted` is None if the rater has no labels on `image`."""
        if image.excluded:
            return cls.EXCLUDED
        if accepted is None:
            return cls.PROPOSED if proposed else cls.NEW
        return cls.ACCEPTED if accepted else cls.STARTED


@dataclass(frozen=True)
class ProjectImage:
    """An `ImageSource` with a stable id, which survives renaming its file."""

    id: int
    file: ImageFile
    excluded: bool = False
    visit: Visit = NO_VISIT
    needs_review: bool = False  # Its imported predictions were flagged.
    review_reason: str = ""  # Why, as `format_reasons` gives it for the stored landmark ids.
    note: str = ""  # Free text, shared by all raters.

    @property
    def group(self) -> str | None:
        """The subject, whose images are held out together."""
        return self.visit.subject

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def frame(self) -> int | None:
        return self.file.frame

    @property
    def title(self) -> str:
        return get_display_name(self)

    @property
    def digest(self) -> str:
        return self.file.digest

    @property
    def path(self) -> Path:
        return self.file.path

    @property
    def mirrored(self) -> bool:
        return self.file.mirrored

    @property
    def calibration(self) -> Calibration | None:
        """The calibration that a rater set to override the file's, if any."""
        return self.file.calibration

    def count_voxels(self) -> int:
        return self.file.count_voxels()

    def read_calibration(self) -> Calibration:
        """Return the calibration that `load` would give, without decoding pixels."""
        return self.file.read_calibration()

    def load(self) -> Image:
        """Decode the image."""
        return self.file.load()


@dataclass(frozen=True)
class StoredScheme:
    """A scheme, and for each landmark the id that its labels are stored under."""

    scheme: Scheme
    ids: tuple[int, ...]

    @property
    def ids_by_name(self) -> dict[str, int]:
        return dict(zip(self.scheme.landmarks, self.ids, strict=True))

    @property
    def names_by_id(self) -> dict[int, str]:
        return dict(zip(self.ids, self.scheme.landmarks, strict=True))


@dataclass(frozen=True)
class Labels:
    """One rater's landmarks on one image. Only accepted labels are used for training."""

    landmarks: Landmarks
    accepted: bool = False


@dataclass(frozen=True)
class Revision:
    """One entry in the history of a rater's labels on an image."""

    id: int
    time: datetime
    action: Action
    labels: Labels


@dataclass(frozen=True, eq=False)
class Proposal:
    """A model's points in the project's order, NaN for landmarks that the model lacks.

    Attributes
    ----------
    points : (n, ndim) array
    sigma : (n,) array
        Each point's expected error, in pixels.
    review_reasons : tuple of ReviewReason
        With landmark indices in the order of `points`.
    covariance : (ndim * n, ndim * n) array, optional
        Kept only while a person works on the image.
    """

    points: FloatArray
    sigma: FloatArray
    review_reasons: ReviewReasons = ()
    covariance: FloatArray | None = None

    @classmethod
    def from_fit(cls, fit: Fit, model_scheme: Scheme, target_scheme: Scheme) -> Self:
        """Reorder `fit` from `model_scheme` to `target_scheme`, and taper its covariance."""
        proposal = cls(fit.points, fit.sigma, fit.review_reasons, fit.covariance)
        proposal = proposal.reorder_landmarks(model_scheme.landmarks, target_scheme.landmarks)
        if proposal.covariance is None or np.isnan(proposal.points).all():
            return proposal
        return replace(
            proposal,
            covariance=taper_covariance(proposal.covariance, proposal.points, target_scheme),
        )

    def reorder_landmarks(
        self, keys: Sequence[str | int], target_keys: Sequence[str | int]
    ) -> Self:
        """Reorder from `keys` to `target_keys`, which are both landmark names or both ids."""
        if tuple(keys) == tuple(target_keys):
            return self
        source_indices = reorder_rows(
            np.arange(len(keys)), [*map(str, keys)], [*map(str, target_keys)], -1
        )
        covariance, ndim = self.covariance, self.points.shape[1]
        if covariance is not None:
            coordinate_indices = np.where(
                source_indices[:, None] < 0, -1, ndim * source_indices[:, None] + np.arange(ndim)
            ).ravel()
            covariance = np.pad(covariance, (0, 1))[np.ix_(coordinate_indices, coordinate_indices)]
        points = np.vstack([self.points, np.full(ndim, np.nan)])[source_indices]
        reasons = reorder_reasons(self.review_reasons, keys, target_keys)
        return type(self)(
            points, np.append(self.sigma, np.nan)[source_indices], reasons, covariance
        )

    @property
    def needs_review(self) -> bool:
        """Whether a person should check the proposal, for any of `review_reasons`."""
        return bool(self.review_reasons)

    @property
    def fit(self) -> Fit:
        return Fit(self.points, 0.0, "proposal", covariance=self.covariance)

    @property
    def relative_uncertainty(self) -> float:
        """The mean expected error as a fraction of the bounding-box diagonal."""
        if not np.isfinite(self.sigma).any():
            return 0.0
        return float(np.nanmean(self.sigma)) / max(compute_bbox_diagonal(self.points), 1.0)

    def condition_on_points(self, fixed_points: FloatArray) -> Self:
        """Condition on the (n, ndim) `fixed_points`, which are NaN for unobserved landmarks."""
        if self.covariance is None:
            return self
        with limit_blas_threads():
            fit = self.fit.condition_on_points(
                np.where(np.isnan(self.points), np.nan, fixed_points)
            )
        sigma = np.where(np.isnan(self.sigma), np.nan, fit.sigma)
        return replace(self, points=fit.points, sigma=sigma, covariance=fit.covariance)


def has_current_groups(data: Dataset, images: Iterable[ProjectImage]) -> bool:
    """Return whether each example of `data` has the group that its image has in `images`."""
    groups = {(image.name, image.frame): image.group for image in images}
    return all(
        groups.get((example.source.name, example.source.frame)) == example.group
        for example in data.examples
    )
