"""Inter-rater agreement of landmark positions and measurements."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np

from napari_clm.analysis.accuracy import nanmean_last_axis
from napari_clm.analysis.charts import Chart, Series
from napari_clm.analysis.ground_truth import get_ground_truth
from napari_clm.analysis.measurements import get_quantity_unit, measure_images
from napari_clm.analysis.reliability import (
    BlandAltman,
    Icc,
    compute_bland_altman,
    compute_dahlberg_error,
    compute_icc,
    select_complete_rows,
)
from napari_clm.analysis.results import Evaluation
from napari_clm.core.errors import ClmError
from napari_clm.core.example import Dataset, ImageSource
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Calibration
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.scheme import Scheme

MODEL_RATER = "model (held out)"
RaterPair = tuple[str, str]


@dataclass(frozen=True, eq=False)
class Agreement:
    """Several raters' points on the same images.

    Attributes
    ----------
    calibrations : tuple of Calibration
        One for each image; all in mm, or else all in pixels.
    points : dict of (images, n, ndim) arrays
        By rater, NaN where the rater placed no point. The model, if there is one, is `MODEL_RATER`.
    labels : dict of (images, n, ndim) arrays
        `points`, and also the model points that each rater accepted unchanged. Those are not
        independent ratings: two raters who accept one proposal would agree perfectly.
    """

    scheme: Scheme
    sources: tuple[ImageSource, ...]
    calibrations: tuple[Calibration, ...]
    points: dict[str, FloatArray]
    labels: dict[str, FloatArray]

    @classmethod
    def from_raters(cls, raters: Mapping[str, Dataset]) -> Self:
        """Collect the landmarks of each rater in `raters`, which maps a name to a dataset.

        Images are matched by name and frame. Landmarks are matched by name to the scheme of the
        first rater.
        """
        scheme = next(iter(raters.values())).scheme
        sources = {
            _get_image_key(example.source): example.source
            for dataset in raters.values()
            for example in dataset.examples
        }
        calibrations = _convert_to_common_unit(
            [source.read_calibration() for source in sources.values()]
        )
        agreement = cls(scheme, tuple(sources.values()), tuple(calibrations), {}, {})
        for rater, dataset in raters.items():
            labels = {
                _get_image_key(example.source): example.landmarks.reorder_landmarks(
                    dataset.scheme.landmarks, scheme.landmarks
                )
                for example in dataset.examples
            }
            agreement = agreement._with_rater(rater, labels)
        return agreement

    def with_model(self, evaluation: Evaluation) -> Self:
        """Return a copy with the fits of a cross-validation in this scheme as `MODEL_RATER`."""
        fits = {
            _get_image_key(trial.example.source): Landmarks.at(trial.points)
            for trial in evaluation.trials
            if not trial.leaked
        }
        return self._with_rater(MODEL_RATER, fits)

    def validate_pairs(self) -> None:
        """Raise `ClmError` unless two raters placed one landmark on one image."""
        if self.pairs:
            return
        if self._unfiltered.pairs:
            raise ClmError(
                "Nothing to compare: for every point that two raters share, one of them accepted "
                "a model's point. Have each rater place the landmarks with the proposals hidden."
            )
        raise ClmError("No two raters have marked the same landmark on the same image.")

    def count_points(self, first: str, second: str) -> tuple[int, int]:
        """Return the numbers of points compared, and excluded because a model placed one."""
        scored_count = int(np.isfinite(self.compute_distances(first, second)).sum())
        shared_count = int(np.isfinite(self._unfiltered.compute_distances(first, second)).sum())
        return scored_count, shared_count - scored_count

    @cached_property
    def _unfiltered(self) -> Self:
        """The agreement with the accepted model points, only to count what was excluded."""
        return replace(self, points=self.labels)

    @property
    def unit(self) -> str:
        """The unit of `compute_distances`."""
        return self._distance_calibrations[0].unit if self.calibrations else "px"

    @cached_property
    def _distance_calibrations(self) -> list[Calibration]:
        """Each image's calibration at the human raters' points; all in mm or all in pixels."""
        calibrations = [
            calibration.resolve_for_points(
                np.array([self.points[rater][index] for rater in self.human_raters])
            )
            for index, calibration in enumerate(self.calibrations)
        ]
        return _convert_to_common_unit(calibrations)

    @property
    def human_raters(self) -> tuple[str, ...]:
        """The names of all raters except the model."""
        return tuple(rater for rater in self.points if rater != MODEL_RATER)

    @cached_property
    def pairs(self) -> list[RaterPair]:
        """The pairs of raters who share a landmark on some image, human pairs first."""
        pairs = sorted(combinations(self.points, 2), key=lambda pair: MODEL_RATER in pair)
        return [pair for pair in pairs if np.isfinite(self.compute_distances(*pair)).any()]

    def compute_distances(self, first: str, second: str) -> FloatArray:
        """Compute two raters' (images, n) distances in `unit`; NaN unless both have the point."""
        scales = np.array(
            [calibration.unit_spacing for calibration in self._distance_calibrations]
        ).reshape(-1, 1, self.scheme.ndim)
        return np.linalg.norm((self.points[first] - self.points[second]) * scales, axis=-1)

    def mean_distance(self, first: str, second: str) -> float:
        """Compute the mean distance between two raters in `unit`; NaN with no shared point."""
        return float(nanmean_last_axis(self.compute_distances(first, second).ravel()))

    def by_landmark(self, first: str, second: str) -> FloatArray:
        """Compute the (n,) mean distances between two raters, by landmark, in `unit`."""
        return nanmean_last_axis(self.compute_distances(first, second).T)

    @cached_property
    def values(self) -> dict[str, FloatArray]:
        """An (images, measurements) array of measured values for each rater."""
        return {
            rater: measure_images(self.scheme, rater_points, self.calibrations).values
            for rater, rater_points in self.points.items()
        }

    def get_measurements(self, measurement: str, *raters: str) -> FloatArray:
        """Return the (images, raters) values of `measurement`; by default of `human_raters`."""
        column = list(self.scheme.quantities).index(measurement)
        return np.column_stack(
            [self.values[rater][:, column] for rater in raters or self.human_raters]
        )

    def icc(self, measurement: str, *raters: str) -> Icc:
        """Compute ICC(2,1) on the images that all `raters` measured; by default `human_raters`."""
        return compute_icc(self.get_measurements(measurement, *raters))

    def bland_altman(self, measurement: str, first: str, second: str) -> BlandAltman:
        """Compute the bias and limits of agreement of `measurement`, `first` minus `second`."""
        return compute_bland_altman(self.get_measurements(measurement, first, second))

    def get_unit(self, measurement: str) -> str:
        """Return the unit of `measurement`; empty for a ratio."""
        length_unit = self.calibrations[0].unit if self.calibrations else "px"
        return get_quantity_unit(self.scheme.quantities[measurement], length_unit)

    def rows(self) -> Iterator[dict[str, object]]:
        """Yield the rows of the agreement table: for each pair, landmarks, then measurements."""
        for pair in self._unfiltered.pairs:
            counts = np.isfinite(self.compute_distances(*pair)).sum(axis=0)
            shared_counts = np.isfinite(self._unfiltered.compute_distances(*pair)).sum(axis=0)
            for name, count, shared_count, mean in zip(
                self.scheme.landmarks,
                counts,
                shared_counts,
                self.by_landmark(*pair),
                strict=True,
            ):
                yield _make_row(pair, name, self.unit, count, shared_count, mean)
            for name in self.scheme.quantities:
                yield self._make_measurement_row(name, pair)
        if len(self.human_raters) > 2:
            for name in self.scheme.quantities:
                yield self._make_measurement_row(name, self.human_raters)

    def build_landmark_chart(self, first: str, second: str) -> Chart:
        """Build a bar chart of the mean distance between two raters, by landmark."""
        positions = np.arange(len(self.scheme), dtype=float)
        return Chart(
            key="agreement",
            title=f"{first} to {second}",
            x_label="Landmark",
            y_label=f"Mean distance ({self.unit})",
            kind="bar",
            series=(Series("", positions, self.by_landmark(first, second)),),
            categories=self.scheme.landmarks,
        )

    def build_bland_altman_chart(self, measurement: str, first: str, second: str) -> Chart:
        """Build a plot of difference against mean, with the bias and limits of agreement."""
        measurements = select_complete_rows(self.get_measurements(measurement, first, second))
        unit = f" ({self.get_unit(measurement)})" if self.get_unit(measurement) else ""
        return Chart(
            key="bland-altman",
            title=f"{measurement}: {first} minus {second}",
            x_label=f"Mean {measurement}{unit}",
            y_label=f"Difference{unit}",
            kind="scatter",
            series=(
                Series("", measurements.mean(axis=1), measurements[:, 0] - measurements[:, 1]),
            ),
            reference_lines=tuple(
                level for level in compute_bland_altman(measurements) if np.isfinite(level)
            ),
        )

    def _with_rater(self, rater: str, labels: Mapping[tuple[str, int | None], Landmarks]) -> Self:
        empty = Landmarks.create_empty(len(self.scheme), self.scheme.ndim)
        by_image = [labels.get(_get_image_key(source), empty) for source in self.sources]
        shape = (len(self.sources), len(self.scheme), self.scheme.ndim)
        manual_points = np.reshape([get_ground_truth(landmarks) for landmarks in by_image], shape)
        all_points = np.reshape([landmarks.points for landmarks in by_image], shape)
        return replace(
            self,
            points=self.points | {rater: manual_points},
            labels=self.labels | {rater: all_points},
        )

    def _make_measurement_row(self, name: str, raters: tuple[str, ...]) -> dict[str, object]:
        measurements = select_complete_rows(self.get_measurements(name, *raters))
        limits = compute_bland_altman(measurements) if len(raters) == 2 else BlandAltman()
        shared_count = len(select_complete_rows(self._unfiltered.get_measurements(name, *raters)))
        unit = self.get_unit(name)
        return _make_row(
            raters,
            name,
            unit,
            len(measurements),
            shared_count,
            np.nan,
            compute_icc(measurements),
            limits,
            compute_dahlberg_error(np.diff(measurements)) if len(raters) == 2 else np.nan,
        )


def _convert_to_common_unit(calibrations: list[Calibration]) -> list[Calibration]:
    """Return `calibrations` if all are in mm, and otherwise all of them in pixels."""
    if all(calibration.unit == "mm" for calibration in calibrations):
        return calibrations
    return [Calibration(calibration.spacing) for calibration in calibrations]


def _make_row(
    raters: tuple[str, ...],
    name: str,
    unit: str,
    image_count: int,
    shared_image_count: int,
    distance: float,
    icc: Icc | None = None,
    limits: BlandAltman | None = None,
    dahlberg_error: float = np.nan,
) -> dict[str, object]:
    statistics = (distance, *(icc or Icc()), *(limits or BlandAltman()))
    column_names = (
        "mean_distance",
        "icc",
        "icc_low",
        "icc_high",
        "bias",
        "limit_low",
        "limit_high",
    )
    return {
        "raters": " – ".join(raters),
        "kind": "landmark" if icc is None else "measurement",
        "name": name,
        "unit": unit,
        "images": int(image_count),
        **dict(zip(column_names, np.round(statistics, 4).tolist(), strict=True)),
        "images_with_model_points": int(shared_image_count - image_count),
        "dahlberg": round(dahlberg_error, 4),
    }


def _get_image_key(source: ImageSource) -> tuple[str, int | None]:
    return source.name, source.frame
