"""The data of an evaluation's charts, shared by the Qt and matplotlib renderers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from napari_clm.analysis.accuracy import UNIT_SYMBOLS, Accuracy, Unit, nanmean_last_axis
from napari_clm.analysis.comparison import Comparison, compare_with_first
from napari_clm.analysis.results import Evaluation
from napari_clm.core.formatting import expand_abbreviation
from napari_clm.core.frozen_model import FloatArray

MAX_CURVE_POINTS = 500
X_LIMIT_PERCENTILE = 97  # Outliers would compress every curve against the y axis.

ERROR_LABELS: dict[Unit, str] = {
    "mm": "error (mm)",
    "px": "error (px)",
    "m_e": "error (% of reference length)",
}


@dataclass(frozen=True, eq=False)
class Series:
    """A labeled data series; `x` and `y` are 1-D arrays of equal length.

    `intervals` is (2, len(y)): the lower and upper ends of error bars, NaN where there is none.
    """

    label: str
    x: FloatArray
    y: FloatArray
    intervals: FloatArray | None = None


@dataclass(frozen=True, eq=False)
class Chart:
    """One or more series on a pair of axes.

    Bars are at x = 0, 1, ... and are labeled by `categories`. `x_limit` is the upper limit of the x
    axis. Each of `reference_lines` is drawn as a dashed horizontal line. `color_indices` holds the
    palette index of each series, by default 0, 1, ...
    """

    key: str
    title: str
    x_label: str
    y_label: str
    kind: Literal["line", "bar", "scatter"]
    series: tuple[Series, ...]
    categories: tuple[str, ...] = ()
    x_limit: float | None = None
    reference_lines: tuple[float, ...] = ()
    color_indices: tuple[int, ...] = ()

    def get_color_index(self, index: int) -> int:
        """Return the palette index of the series at `index`."""
        return self.color_indices[index] if self.color_indices else index


def charts(evaluations: Sequence[Evaluation], unit: Unit | None = None) -> list[Chart]:
    """Build every chart for which `evaluations`, which are of the same images, have data.

    Errors are in `unit`, by default that of the first evaluation.
    """
    first_evaluation = evaluations[0]
    unit = unit or first_evaluation.unit
    error_label = ERROR_LABELS[unit]
    by_image = {evaluation.name: evaluation.image_errors(unit) for evaluation in evaluations}
    by_point = {evaluation.name: evaluation.errors(unit) for evaluation in evaluations}
    expected_series = tuple(
        Series(
            evaluation.name,
            nanmean_last_axis(evaluation.expected_errors(unit)),
            by_image[evaluation.name],
        )
        for evaluation in evaluations
    )
    by_landmark = {evaluation.name: evaluation.by_landmark(unit) for evaluation in evaluations}
    by_outline = {evaluation.name: evaluation.by_outline(unit) for evaluation in evaluations}
    mean_label = f"Mean {error_label}"
    result = [
        _build_cumulative_chart("cumulative", "Cumulative error", mean_label, "Images", by_image),
        _build_cumulative_chart(
            "detection", "Detection rate", error_label.capitalize(), "Points", by_point
        ),
        _build_initialization_chart(evaluations, unit, mean_label),
        Chart(
            "expected",
            "Expected and actual error",
            f"Expected {error_label}",
            mean_label,
            "scatter",
            expected_series,
        ),
    ]
    if first_evaluation.displacements:
        result += _build_displacement_charts(evaluations)
    if first_evaluation.scheme.outlines:
        result.append(_build_bar_chart("outlines", "Outline", mean_label, by_outline))
    result.append(_build_bar_chart("landmarks", "Landmark", mean_label, by_landmark))
    names = [evaluation.name for evaluation in evaluations]
    return result + [
        _build_difference_chart(comparison, names.index(comparison.name))
        for comparison in compare_with_first(evaluations, unit)
    ]


def _build_difference_chart(comparison: Comparison, evaluation_index: int) -> Chart:
    """Plot each landmark's paired difference with its interval, in the model's color."""
    values = np.array([(item.mean, item.low, item.high) for item in comparison.landmarks.values()])
    return Chart(
        f"difference-{evaluation_index}",
        f"Difference by landmark: {comparison.name} minus {comparison.baseline}",
        "Landmark",
        f"Difference ({UNIT_SYMBOLS[comparison.unit]}), 95% CI",
        "bar",
        (
            Series(
                comparison.name, np.arange(len(values), dtype=float), values[:, 0], values[:, 1:].T
            ),
        ),
        tuple(comparison.landmarks),
        color_indices=(evaluation_index,),
    )


def _build_initialization_chart(
    evaluations: Sequence[Evaluation], unit: Unit, x_label: str
) -> Chart:
    """Compare the initial and final errors of the method with the most initializations.

    The method keeps its color; its initializations take colors that no method uses.
    """
    selected = max(evaluations, key=lambda evaluation: len(evaluation.starts))
    errors = {
        expand_abbreviation(label): selected.image_errors(unit, label) for label in selected.starts
    }
    color_indices = {label: index for index, label in enumerate(errors, len(evaluations))}
    errors[selected.name], color_indices[selected.name] = (
        selected.image_errors(unit),
        evaluations.index(selected),
    )
    chart = _build_cumulative_chart("starts", "From start to answer", x_label, "Images", errors)
    return replace(
        chart, color_indices=tuple(color_indices[series.label] for series in chart.series)
    )


def _build_displacement_charts(evaluations: Sequence[Evaluation]) -> list[Chart]:
    """Build the charts of Fig. 6 of Cristinacce and Cootes."""
    first_evaluation = evaluations[0]
    errors = {"start": first_evaluation.displaced_errors(before=True)[0]}
    errors |= {evaluation.name: evaluation.displaced_errors()[0] for evaluation in evaluations}
    errors["start"] = errors.pop("start")  # Last, so that each method keeps its color.
    title = f"Error from a start {first_evaluation.displacements[0]:g}% off"
    success_series = tuple(
        Series(evaluation.name, np.array(evaluation.displacements), 100 * evaluation.convergence())
        for evaluation in evaluations
    )
    return [
        _build_cumulative_chart(
            "displaced", title, f"Mean {ERROR_LABELS['m_e']}", "Searches", errors
        ),
        Chart(
            "convergence",
            "Range of convergence",
            "Displacement (% of reference length)",
            f"Ending within {first_evaluation.success_threshold:g}% (%)",
            "line",
            success_series,
        ),
    ]


def _build_cumulative_chart(
    key: str, title: str, x_label: str, item_name: str, errors: dict[str, FloatArray]
) -> Chart:
    series, x_limit = [], 0.0
    for label, values in errors.items():
        sorted_errors = np.sort(values[~np.isnan(values)])
        if sorted_errors.size:
            ranks = np.unique(np.linspace(0, sorted_errors.size - 1, MAX_CURVE_POINTS).astype(int))
            percentages = np.r_[0, 100 * (ranks + 1) / sorted_errors.size]
            series.append(Series(label, sorted_errors[np.r_[0, ranks]], percentages))
            x_limit = max(x_limit, 1.1 * float(np.percentile(sorted_errors, X_LIMIT_PERCENTILE)))
    y_label = f"{item_name} within it (%)"
    return Chart(key, title, x_label, y_label, "line", tuple(series), x_limit=x_limit or None)


def _build_bar_chart(
    key: str, category_name: str, y_label: str, accuracies: dict[str, dict[str, Accuracy]]
) -> Chart:
    categories = tuple(dict.fromkeys(name for by_name in accuracies.values() for name in by_name))
    positions = np.arange(len(categories), dtype=float)
    series = tuple(
        Series(
            label,
            positions,
            np.array([by_name[name].mean if name in by_name else np.nan for name in categories]),
        )
        for label, by_name in accuracies.items()
    )
    return Chart(
        key, f"Error by {category_name.lower()}", category_name, y_label, "bar", series, categories
    )
