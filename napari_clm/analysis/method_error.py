"""Method error: how well measurements repeat within a rater, between raters, and by the model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import combinations
from typing import Any

import numpy as np

from napari_clm.analysis.accuracy import nanmean_last_axis
from napari_clm.analysis.agreement import MODEL_RATER, Agreement
from napari_clm.analysis.charts import Chart, Series
from napari_clm.analysis.reliability import (
    compute_bland_altman,
    compute_dahlberg_error,
    compute_icc,
    select_complete_rows,
)
from napari_clm.analysis.study_tables import StudyTable, build_table
from napari_clm.core.example import Dataset
from napari_clm.core.formatting import format_count
from napari_clm.core.landmarks import Landmarks

REPEAT_SUFFIX = " (blind repeat)"
HEADINGS = (
    *("Measurement", "Images", "Dahlberg", "ICC(2,1)", "ICC from", "ICC to"),
    *("Bias", "Limit from", "Limit to", "Mean absolute"),
)


class ComparisonKind(StrEnum):
    """Who made the two readings. The values are display text."""

    WITHIN = "Within a rater"
    BETWEEN = "Between raters"
    MODEL = "Model"


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two readings of the same images: the raters `first` and `second` of `agreement`.

    Differences are `first` minus `second`. `note` says which points were compared.
    """

    kind: ComparisonKind
    agreement: Agreement
    first: str
    second: str
    note: str = ""

    @property
    def title(self) -> str:
        return f"{self.first} – {self.second}"

    @property
    def image_count(self) -> int:
        """The number of images on which both readings have a point."""
        distances = self.agreement.compute_distances(self.first, self.second)
        return int(np.isfinite(distances).any(axis=1).sum())

    def make_table(self, analysis: str | None = None) -> StudyTable:
        """Tabulate the distance between the points, and then each measurement of `analysis`."""
        agreement, pair = self.agreement, (self.first, self.second)
        distances = agreement.compute_distances(*pair).ravel()
        rows: list[dict[str, Any]] = [
            dict.fromkeys(HEADINGS)
            | {
                "Measurement": f"Landmarks ({agreement.unit})",
                "Images": self.image_count,
                "Dahlberg": compute_dahlberg_error(distances),
                "Mean absolute": float(nanmean_last_axis(distances)),
            }
        ]
        scheme = agreement.scheme
        for name in scheme.quantities if analysis is None else scheme.analyses[analysis]:
            ratings = select_complete_rows(agreement.get_measurements(name, *pair))
            differences = ratings[:, 0] - ratings[:, 1]
            cells = (
                f"{name} ({agreement.get_unit(name) or 'ratio'})",
                len(ratings),
                compute_dahlberg_error(differences),
                *compute_icc(ratings),
                *compute_bland_altman(ratings),
                float(nanmean_last_axis(abs(differences))),
            )
            rows.append(dict(zip(HEADINGS, cells, strict=True)))
        return build_table(rows, [None] * len(rows), HEADINGS)


@dataclass(frozen=True, eq=False)
class MethodError:
    """The comparisons of a study's readings: within raters, between them, then of the model.

    `notes` say what is unfinished, or why the model is missing.
    """

    comparisons: tuple[Comparison, ...]
    notes: tuple[str, ...] = ()

    def make_table(self, analysis: str | None = None) -> StudyTable:
        """Join the tables of all comparisons, with the columns Comparison and Readings."""
        rows = [
            {"Comparison": item.kind.value, "Readings": item.title, **row}
            for item in self.comparisons
            for row in item.make_table(analysis).to_records()
        ]
        table = build_table(rows, [None] * len(rows), ("Comparison", "Readings", *HEADINGS))
        return replace(table, notes=self.notes)

    def build_landmark_chart(self) -> Chart:
        """Build a bar chart of each landmark's mean distance, for comparisons in the first unit."""
        first = self.comparisons[0]
        chart = first.agreement.build_landmark_chart(first.first, first.second)
        series = tuple(
            Series(
                item.title, chart.series[0].x, item.agreement.by_landmark(item.first, item.second)
            )
            for item in self.comparisons
            if item.agreement.unit == first.agreement.unit
        )
        return replace(chart, title="Distance between two readings", series=series)


def compare_readings(
    raters: Mapping[str, Dataset], repeats: Mapping[str, Dataset], model: Dataset | None = None
) -> tuple[Comparison, ...]:
    """Compare every two readings that share an image. All datasets have one scheme.

    Parameters
    ----------
    raters
        The study's accepted labels, by rater.
    repeats
        The accepted labels of the blind repeats, by rater.
    model
        Held-out predictions, which are compared only with `repeats`.
    """
    comparisons = (item for item in _iter_comparisons(raters, repeats, model) if item.image_count)
    return tuple(sorted(comparisons, key=lambda item: list(ComparisonKind).index(item.kind)))


def _iter_comparisons(
    raters: Mapping[str, Dataset], repeats: Mapping[str, Dataset], model: Dataset | None
) -> Iterator[Comparison]:
    for name, repeat in repeats.items():
        title = name + REPEAT_SUFFIX
        for rater, labels in raters.items():
            # A blind point is independent of an accepted proposal, so that counts as a reading.
            kind = ComparisonKind.WITHIN if rater == name else ComparisonKind.BETWEEN
            labels = _select_shared_images(labels, repeat)
            readings = {rater: _discard_origins(labels), title: repeat}
            yield _build_comparison(kind, readings, _describe_origins(labels))
        if model is not None:
            note = "Each image was searched by a model trained without it and its subject."
            yield _build_comparison(ComparisonKind.MODEL, {MODEL_RATER: model, title: repeat}, note)
    for pair in combinations(repeats, 2):
        readings = {name + REPEAT_SUFFIX: repeats[name] for name in pair}
        yield _build_comparison(ComparisonKind.BETWEEN, readings, "Both readings were blind.")
    for pair in combinations(raters, 2):
        note = "Only points that both raters placed by hand are compared."
        yield _build_comparison(ComparisonKind.BETWEEN, {name: raters[name] for name in pair}, note)


def _build_comparison(kind: ComparisonKind, readings: dict[str, Dataset], note: str) -> Comparison:
    (first, first_data), (second, second_data) = readings.items()
    agreement = Agreement.from_raters(
        {
            first: _select_shared_images(first_data, second_data),
            second: _select_shared_images(second_data, first_data),
        }
    )
    return Comparison(kind, agreement, first, second, note)


def _select_shared_images(data: Dataset, other: Dataset) -> Dataset:
    sources = {example.source for example in other.examples}
    return Dataset(data.scheme, tuple(item for item in data.examples if item.source in sources))


def _discard_origins(data: Dataset) -> Dataset:
    examples = (
        replace(item, landmarks=Landmarks.at(item.landmarks.points)) for item in data.examples
    )
    return Dataset(data.scheme, tuple(examples))


def _describe_origins(data: Dataset) -> str:
    landmarks = [example.landmarks for example in data.examples]
    point_count = sum(int(item.has_position.sum()) for item in landmarks)
    model_count = sum(int((item.has_position & item.from_model).sum()) for item in landmarks)
    if not model_count:
        return "Every point of both readings was placed by hand."
    return (
        f"Of the first reading's {format_count(point_count, 'point')}, {model_count:,} were the "
        "model's, accepted unchanged: this is the error of the assisted procedure."
    )
