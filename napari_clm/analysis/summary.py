"""Summarize evaluations as JSON, and as text tables for the terminal and the report."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from napari_clm.analysis.accuracy import (
    DETECTION_RADII,
    UNIT_SYMBOLS,
    Accuracy,
    Unit,
    nanmean_last_axis,
)
from napari_clm.analysis.comparison import METHOD_NOTE, Comparison, compare_with_first
from napari_clm.analysis.ground_truth import format_point_counts
from napari_clm.analysis.outline_accuracy import OutlineAccuracy
from napari_clm.analysis.results import Evaluation
from napari_clm.core.review import format_reasons


class SummaryTable(NamedTuple):
    """A titled table of text. The first row is the header."""

    title: str
    rows: list[list[str]]


def as_json(evaluations: Sequence[Evaluation], unit: Unit | None = None) -> dict[str, Any]:
    """Convert `evaluations` to JSON-compatible values, with None for undefined statistics."""
    unit = unit or evaluations[0].unit
    document = {
        "unit": unit,
        "reference": evaluations[0].scheme.reference,
        "remarks": format_notes(evaluations),
        "methods": [_serialize_evaluation(evaluation, unit) for evaluation in evaluations],
        "comparisons": [
            asdict(comparison) | {"conclusion": comparison.conclusion}
            for comparison in compare_with_first(evaluations, unit)
        ],
    }
    return _to_json_value(document)


def build_tables(evaluations: Sequence[Evaluation], unit: Unit | None = None) -> list[SummaryTable]:
    """Build the applicable tables: overall, differences, by displacement, stage and landmark."""
    first_evaluation = evaluations[0]
    unit = unit or first_evaluation.unit
    unit_symbol = UNIT_SYMBOLS[unit]
    names = [evaluation.name for evaluation in evaluations]
    tables = [SummaryTable(f"Error ({unit_symbol})", _build_overall_rows(evaluations, unit))]
    if comparisons := compare_with_first(evaluations, unit):
        tables.append(_build_difference_table(comparisons))
    if outline_table := build_outline_table(evaluations, unit):
        tables.append(outline_table)
    if first_evaluation.displacements:
        success_rates = np.transpose([evaluation.convergence() for evaluation in evaluations])
        rows = [
            [f"{displacement:g}%", *map(_format_percent, row)]
            for displacement, row in zip(first_evaluation.displacements, success_rates, strict=True)
        ]
        title = f"Searches that end with m_e under {first_evaluation.success_threshold:g}%"
        tables.append(SummaryTable(title, [["Displacement", *names], *rows]))
    tables += [
        _build_stage_table(evaluation, unit)
        for evaluation in evaluations
        if evaluation.trials[0].stage is not None
    ]
    for item_type, accuracies in (
        ("outline", [evaluation.by_outline(unit) for evaluation in evaluations]),
        ("landmark", [evaluation.by_landmark(unit) for evaluation in evaluations]),
    ):
        if accuracies[0]:
            tables.append(_build_breakdown_table(item_type, names, accuracies, unit))
    return [*tables, _build_landmark_difference_table(comparisons)] if comparisons else tables


def build_outline_table(evaluations: Sequence[Evaluation], unit: Unit) -> SummaryTable | None:
    """Build the table of mean Dice coefficients and surface distances; None without outlines."""
    rows = []
    for evaluation in evaluations:
        for name, values in evaluation.compute_outline_accuracies(unit).items():
            dice, *distances = nanmean_last_axis(values.T)
            dice_text = "–" if math.isnan(dice) else f"{dice:.3f}"
            rows.append([name, evaluation.name, dice_text, *map(format_number, distances)])
    header = ["Outline", "Method", "Dice", "Mean surface distance", "95% Hausdorff"]
    title = f"Overlap and surface distance ({UNIT_SYMBOLS[unit]}), by outline"
    return SummaryTable(title, [header, *rows]) if rows else None


def format_notes(evaluations: Sequence[Evaluation]) -> list[str]:
    """Return the notes needed to interpret the statistics: protocol, unit and unscored points."""
    first_evaluation = evaluations[0]
    lines = describe_protocols(evaluations)
    pair = first_evaluation.scheme.reference
    length = f"distance from {pair[0]} to {pair[1]}" if pair else "diagonal of the landmarks' box"
    lines.append(f"m_e is the mean error as a percentage of the {length}.")
    if any(outline.derived for outline in first_evaluation.scheme.outlines):
        lines.append(
            "Outline points were derived from masks or polygons, so their errors include sliding "
            "along the edge; Dice and surface distances do not."
        )
    if len(evaluations) > 1:
        lines.append(METHOD_NOTE)
    if first_evaluation.excluded_landmarks:
        lines.append(f"Not scored: {', '.join(first_evaluation.excluded_landmarks)}.")
    lines += [
        f"{evaluation.name}: {evaluation.unpredicted_count} points are not scored, "
        "because training never saw their landmarks."
        for evaluation in evaluations
        if evaluation.unpredicted_count
    ]
    return lines


def describe_protocols(evaluations: Sequence[Evaluation]) -> list[str]:
    """Return how images were held out and which points were scored, by name where that differs."""
    lines = []
    for texts in (
        [evaluation.protocol for evaluation in evaluations],
        [
            format_point_counts(evaluation.scored_point_count, evaluation.model_point_count)
            for evaluation in evaluations
        ],
    ):
        named_texts = [
            f"{evaluation.name}: {text}"
            for evaluation, text in zip(evaluations, texts, strict=True)
        ]
        lines += named_texts if len(set(texts)) > 1 else texts[:1]
    return lines


def format_number(value: float) -> str:
    """Format `value` with two decimals, or as a dash if it is NaN."""
    return "–" if math.isnan(value) else f"{value:.2f}"


def _format_percent(fraction: float) -> str:
    return "–" if math.isnan(fraction) else f"{fraction:.1%}"


def _build_overall_rows(evaluations: Sequence[Evaluation], unit: Unit) -> list[list[str]]:
    radius_headers = [f"≤{radius:g}" for radius in DETECTION_RADII[unit]]
    rows = [
        [
            "Method",
            "Mean",
            "SD",
            "Median",
            "m_e %",
            *radius_headers,
            "Review",
            "Train s",
            "Search ms",
        ]
    ]
    for evaluation in evaluations:
        overall = evaluation.overall(unit)
        rows.append(
            [
                evaluation.name,
                *map(
                    format_number,
                    (
                        overall.mean,
                        overall.sd,
                        overall.median,
                        _compute_normalized_error(evaluation),
                    ),
                ),
                *map(_format_percent, overall.within.values()),
                str(sum(trial.review for trial in evaluation.trials)),
                "–"
                if evaluation.training_seconds is None
                else f"{evaluation.training_seconds:.1f}",
                f"{1000 * _compute_median_search_seconds(evaluation):.0f}",
            ]
        )
    return rows


def _build_difference_table(comparisons: Sequence[Comparison]) -> SummaryTable:
    header = ["Method", "Difference", "95% interval", "Subjects", "Result"]
    rows = [
        [
            comparison.name,
            comparison.overall.format_mean(),
            comparison.overall.format_interval(),
            str(comparison.overall.subject_count),
            comparison.conclusion,
        ]
        for comparison in comparisons
    ]
    return SummaryTable(_format_difference_title(comparisons[0]), [header, *rows])


def _build_landmark_difference_table(comparisons: Sequence[Comparison]) -> SummaryTable:
    rows = [["Landmark", *(cell for item in comparisons for cell in (item.name, "95% interval"))]]
    for name in dict.fromkeys(name for item in comparisons for name in item.landmarks):
        rows.append([name])
        for comparison in comparisons:
            item = comparison.landmarks.get(name)
            rows[-1] += [item.format_mean(), item.format_interval()] if item else ["–", "–"]
    return SummaryTable(f"{_format_difference_title(comparisons[0])}, by landmark", rows)


def _format_difference_title(comparison: Comparison) -> str:
    return f"Error minus that of {comparison.baseline} ({UNIT_SYMBOLS[comparison.unit]})"


def _build_stage_table(cascade: Evaluation, unit: Unit) -> SummaryTable:
    stages, errors = np.array([trial.stage for trial in cascade.trials]), cascade.errors(unit)
    rows = [["Stage", "Images", "Mean", "Median"]]
    for stage, image_count in enumerate(np.bincount(stages)):
        accuracy = Accuracy.from_errors(errors[stages == stage], unit)
        rows.append(
            [
                str(stage + 1),
                str(image_count),
                format_number(accuracy.mean),
                format_number(accuracy.median),
            ]
        )
    return SummaryTable(
        f"{cascade.name}: error ({UNIT_SYMBOLS[unit]}), by the stage that answered", rows
    )


def _build_breakdown_table(
    item_type: str,
    method_names: Sequence[str],
    accuracies: Sequence[dict[str, Accuracy]],
    unit: Unit,
) -> SummaryTable:
    radius, unit_symbol = DETECTION_RADII[unit][0], UNIT_SYMBOLS[unit]
    empty_accuracy = Accuracy.from_errors(np.empty(0), unit)
    rows = [
        [
            item_type.capitalize(),
            *(cell for name in method_names for cell in (name, f"≤{radius:g}")),
        ]
    ]
    for name in accuracies[0]:
        row_accuracies = [by_name.get(name, empty_accuracy) for by_name in accuracies]
        cells = (
            cell
            for accuracy in row_accuracies
            for cell in (format_number(accuracy.mean), _format_percent(accuracy.within[radius]))
        )
        rows.append([name, *cells])
    return SummaryTable(f"Mean error ({unit_symbol}) and detection rate, by {item_type}", rows)


def _compute_normalized_error(evaluation: Evaluation) -> float:
    return float(nanmean_last_axis(evaluation.image_errors("m_e")))


def _compute_median_search_seconds(evaluation: Evaluation) -> float:
    """Compute the median search time, since the first search also loads the compiled kernels."""
    return float(np.median([trial.seconds for trial in evaluation.trials]))


def _serialize_evaluation(evaluation: Evaluation, unit: Unit) -> dict[str, Any]:
    outline_values = evaluation.compute_outline_accuracies(unit)
    images = [
        {
            "image": trial.example.source.name,
            "frame": trial.example.source.frame,
            "error": error,
            "m_e": m_e,
            "review": trial.review,
            "review_reason": format_reasons(trial.review_reasons, evaluation.scheme.landmarks),
            "stage": None if trial.stage is None else trial.stage + 1,
            "surfaces": {
                name: OutlineAccuracy(*values[index])._asdict()
                for name, values in outline_values.items()
            },
        }
        for index, trial, error, m_e in zip(
            range(len(evaluation.trials)),
            evaluation.trials,
            evaluation.image_errors(unit),
            evaluation.image_errors("m_e"),
            strict=True,
        )
    ]
    after, before = evaluation.displaced_errors(), evaluation.displaced_errors(before=True)
    improved = nanmean_last_axis(np.where(np.isnan(after), np.nan, after < before))
    displaced = zip(
        evaluation.displacements,
        nanmean_last_axis(after),
        evaluation.convergence(),
        improved,
        strict=True,
    )
    return {
        "name": evaluation.name,
        "method": evaluation.method,
        "protocol": evaluation.protocol,
        "settings": evaluation.settings.model_dump(mode="json"),
        "overall": evaluation.overall(unit),
        "m_e": _compute_normalized_error(evaluation),
        "starts": {
            label: Accuracy.from_errors(evaluation.errors(unit, label), unit).mean
            for label in evaluation.starts
        },
        "scored_points": evaluation.scored_point_count,
        "model_points": evaluation.model_point_count,
        "unpredicted_points": evaluation.unpredicted_count,
        "training_seconds": evaluation.training_seconds,
        "search_seconds": _compute_median_search_seconds(evaluation),
        "displacements": [
            dict(zip(("displacement", "m_e", "success", "improved"), row, strict=True))
            for row in displaced
        ],
        "outlines": evaluation.by_outline(unit),
        "surfaces": {
            name: OutlineAccuracy(*nanmean_last_axis(values.T))._asdict()
            for name, values in outline_values.items()
        },
        "landmarks": evaluation.by_landmark(unit),
        "images": images,
    }


def _to_json_value(value: Any) -> Any:
    if isinstance(value, Accuracy):
        return _to_json_value(asdict(value))
    if isinstance(value, dict):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value
