"""Evaluation results: the fit of each held-out image, and the errors computed from them."""

from dataclasses import dataclass, field

import numpy as np

from napari_clm.analysis.accuracy import Accuracy, Unit, compute_pixel_size, nanmean_last_axis
from napari_clm.analysis.displacement import DIAGONAL_SUCCESS, PAIR_SUCCESS, DisplacementErrors
from napari_clm.analysis.ground_truth import get_ground_truth
from napari_clm.analysis.outline_accuracy import OutlineAccuracy
from napari_clm.core.errors import ClmError
from napari_clm.core.example import Example, get_display_name
from napari_clm.core.formatting import format_count
from napari_clm.core.frozen_model import BoolArray, FloatArray
from napari_clm.core.image import Calibration
from napari_clm.core.review import ReviewReasons
from napari_clm.core.scheme import Scheme
from napari_clm.methods.fit import StageResult
from napari_clm.methods.settings import Settings


@dataclass(frozen=True, eq=False)
class ImageResult:
    """One model's fit to one labeled image, in pixels and in the order of the data's scheme.

    Attributes
    ----------
    points : (n, ndim) array
        NaN for a landmark that is not in the training data.
    covariances : (n, ndim, ndim) array
    starts : dict of (n, ndim) arrays
        The initial points of the search, by the step's label ("AVG", "PSM").
    review_reasons : tuple of ReviewReason
        Why the fit was flagged, with landmark indices in the order of `points`.
    stage : int or None
        The 0-based index of the cascade stage whose fit was accepted.
    attempts : tuple of StageResult
        The result of each cascade stage that was tried, with its points in the order of `points`.
    leaked : bool
        Whether the model was trained on proposals that may derive from this image's labels.
        Such a trial has no errors.
    outline_accuracies : dict of OutlineAccuracy
        By the name of an outline or mask label, with distances in isotropic pixels.
    """

    example: Example
    calibration: Calibration
    points: FloatArray
    covariances: FloatArray
    starts: dict[str, FloatArray]
    score: float
    review_reasons: ReviewReasons
    stage: int | None
    seconds: float
    displacement_errors: DisplacementErrors
    attempts: tuple[StageResult, ...] = ()
    leaked: bool = False
    outline_accuracies: dict[str, OutlineAccuracy] = field(default_factory=dict)

    @property
    def review(self) -> bool:
        """Whether the fit was flagged for review."""
        return bool(self.review_reasons)

    @property
    def ground_truth(self) -> FloatArray:
        """The (n, ndim) points that the fit is scored against, NaN elsewhere."""
        ground_truth = get_ground_truth(self.example.landmarks)
        return np.full_like(ground_truth, np.nan) if self.leaked else ground_truth

    @property
    def name(self) -> str:
        """The display name of the image."""
        return get_display_name(self.example.source)

    @property
    def sigma(self) -> FloatArray:
        """The (n,) expected error of each point, in pixels."""
        return np.sqrt(np.maximum(np.trace(self.covariances, axis1=1, axis2=2), 0))


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The results of one method on one set of images.

    Each `unit` below is "mm", "px" or "m_e" (percent of the reference length, Eq. 10), and is
    by default `self.unit`.

    Attributes
    ----------
    name : str
        The method or model, with the settings that are not the default.
    trials : tuple of ImageResult
        For each held-out image: its `example`, and the predicted `points`, `covariances` and
        `review` flag.
    displacements : tuple of float
        Of the displacement experiment, in percent of the reference length.
    protocol : str
        How images were held out, in a sentence.
    training_seconds : float or None
        The time to train one model, excluding image loading; None for a pretrained model.
    excluded_landmarks : tuple of str
        The names of the landmarks that are not scored.
    """

    name: str
    method: str
    settings: Settings
    scheme: Scheme
    protocol: str
    trials: tuple[ImageResult, ...]
    training_seconds: float | None = None
    displacements: tuple[float, ...] = ()
    excluded_landmarks: tuple[str, ...] = ()

    def __repr__(self) -> str:
        images, error = format_count(len(self.trials), "image"), self.overall().mean
        return f"<Evaluation {self.name!r}: {images}, mean error {error:.2f} {self.unit}>"

    @property
    def units(self) -> tuple[Unit, ...]:
        """The available error units, the preferred one first."""
        if not all(trial.calibration.unit == "mm" for trial in self.trials):
            return ("px", "m_e")
        return ("mm", "px", "m_e") if self.scheme.ndim == 2 else ("mm", "m_e")

    @property
    def unit(self) -> Unit:
        """The default unit: "mm" if every image is calibrated, otherwise "px"."""
        return self.units[0]

    def errors(self, unit: Unit | None = None, start: str | None = None) -> FloatArray:
        """Compute the (images, n) distances to the manual points, NaN for all other points.

        With `start`, the distances are those of the initial points with that label.
        """
        ground_truth = np.array([trial.ground_truth for trial in self.trials])
        ground_truth[:, self.scheme.get_indices(self.excluded_landmarks)] = np.nan
        points = np.array(
            [trial.points if start is None else trial.starts[start] for trial in self.trials]
        )
        return np.linalg.norm((points - ground_truth) * self._compute_pixel_sizes(unit), axis=-1)

    def expected_errors(self, unit: Unit | None = None) -> FloatArray:
        """Compute the (images, n) errors that the model predicted, NaN where `errors` is."""
        variances = np.einsum("inaa->ina", np.array([trial.covariances for trial in self.trials]))
        expected = np.sqrt(
            np.maximum((variances * self._compute_pixel_sizes(unit) ** 2).sum(axis=-1), 0)
        )
        return np.where(np.isnan(self.errors(unit)), np.nan, expected)

    def image_errors(self, unit: Unit | None = None, start: str | None = None) -> FloatArray:
        """Compute the (images,) mean of `errors` for each image."""
        return nanmean_last_axis(self.errors(unit, start))

    @property
    def starts(self) -> list[str]:
        """The labels of the initializations that every search used."""
        first_starts = self.trials[0].starts
        return [
            label for label in first_starts if all(label in trial.starts for trial in self.trials)
        ]

    def overall(self, unit: Unit | None = None) -> Accuracy:
        """Summarize the errors of all points."""
        return Accuracy.from_errors(self.errors(unit), unit or self.unit)

    def by_landmark(self, unit: Unit | None = None) -> dict[str, Accuracy]:
        """Summarize the errors of each scored landmark, by name."""
        errors, unit = self.errors(unit), unit or self.unit
        return {
            name: Accuracy.from_errors(errors[:, index], unit)
            for name, index in self.scheme.index_by_name.items()
            if name not in self.excluded_landmarks
        }

    def by_outline(self, unit: Unit | None = None) -> dict[str, Accuracy]:
        """Summarize the errors of each outline's landmarks, by outline name."""
        errors, unit = self.errors(unit), unit or self.unit
        return {
            outline.name: Accuracy.from_errors(
                errors[:, self.scheme.get_indices(outline.landmarks)], unit
            )
            for outline in self.scheme.outlines
        }

    def compute_outline_accuracies(self, unit: Unit | None = None) -> dict[str, FloatArray]:
        """Compute the (images, 3) values of `OutlineAccuracy` of each scored outline, by name."""
        sizes = self._compute_pixel_sizes(unit)[:, 0].min(axis=-1)
        factors = np.column_stack([np.ones_like(sizes), sizes, sizes])
        factors[[trial.leaked for trial in self.trials]] = np.nan
        values = {
            name: factors * [trial.outline_accuracies[name] for trial in self.trials]
            for name in self.trials[0].outline_accuracies
        }
        return {name: value for name, value in values.items() if np.isfinite(value).any()}

    @property
    def scored_point_count(self) -> int:
        """The number of points that have an error."""
        return self.overall().count

    @property
    def model_point_count(self) -> int:
        """The number of labels that have no error because a model placed them."""
        return self._count_labels(
            np.array([trial.example.landmarks.from_model for trial in self.trials])
        )

    @property
    def unpredicted_count(self) -> int:
        """The number of ground-truth points whose landmark is not in the training data."""
        return self._count_labels(
            np.array(
                [
                    np.isnan(trial.points[:, 0]) & np.isfinite(trial.ground_truth[:, 0])
                    for trial in self.trials
                ]
            )
        )

    def worst(self, count: int, unit: Unit | None = None) -> list[ImageResult]:
        """Return up to `count` scored trials, in descending order of mean error."""
        errors = self.image_errors(unit)
        order = np.argsort(-errors)[: np.isfinite(errors).sum()]
        return [self.trials[index] for index in order[:count]]

    def displaced_errors(self, *, before: bool = False) -> FloatArray:
        """Return the (displacements, images * 8) m_e after each displaced search, or `before`."""
        return np.hstack(
            [
                trial.displacement_errors.before if before else trial.displacement_errors.after
                for trial in self.trials
            ]
        )

    @property
    def success_threshold(self) -> float:
        """The m_e threshold, in percent, below which a displaced search has converged."""
        return PAIR_SUCCESS if self.scheme.reference else DIAGONAL_SUCCESS

    def convergence(self, success: float | None = None) -> FloatArray:
        """Compute the (displacements,) fraction of searches with m_e under `success` percent."""
        errors, threshold = (
            self.displaced_errors(),
            self.success_threshold if success is None else success,
        )
        return nanmean_last_axis(np.where(np.isnan(errors), np.nan, errors < threshold))

    def _count_labels(self, mask: BoolArray) -> int:
        """Count the labels in the (images, n) `mask`, except for `excluded_landmarks`."""
        has_position = np.array([trial.example.landmarks.has_position for trial in self.trials])
        has_position[:, self.scheme.get_indices(self.excluded_landmarks)] = False
        return int((has_position & mask).sum())

    def _compute_pixel_sizes(self, unit: Unit | None) -> FloatArray:
        unit = unit or self.unit
        if unit not in self.units:
            raise ClmError(
                f"These errors can be given in {' or '.join(self.units)}, not {unit}."
                + (" Millimetres need a pixel size for every image." if unit == "mm" else "")
            )
        sizes = [
            compute_pixel_size(unit, self.scheme, trial.example.landmarks.points, trial.calibration)
            for trial in self.trials
        ]
        return np.array(sizes)[:, None]
