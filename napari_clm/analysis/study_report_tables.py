"""The tables of a study's report, arranged and formatted to fit a portrait page."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from napari_clm.analysis.measurements import get_selection_columns
from napari_clm.analysis.method_error import Comparison
from napari_clm.analysis.study import DECIMALS
from napari_clm.analysis.study_measurements import StudyColumn
from napari_clm.analysis.study_statistics import CONFIDENCE, Change, Observation, Statistic, Study
from napari_clm.analysis.study_tables import NO_GROUP, NORM_MARKS, StudyTable
from napari_clm.core.landmarks import LandmarkState, Origin
from napari_clm.io.formats.records import Record

MAX_SAMPLES_PER_TABLE = 2
MISSING = "–"


class ReportTable(NamedTuple):
    """Rows of text. `spans` are (text, column count) pairs for a row above the `headings`."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    spans: Sequence[tuple[str, int]] = ()


def convert_table(table: StudyTable) -> ReportTable:
    """Format every cell of `table` as the window does."""
    columns = range(len(table.headings))
    rows = [[table.format_cell(row, index) for index in columns] for row in range(len(table.rows))]
    return ReportTable(table.headings, rows)


def iter_value_tables(study: Study, columns: dict[int, StudyColumn]) -> Iterator[ReportTable]:
    """Yield each group's statistics, with its time points side by side."""
    has_groups = any(item.group for item in study.statistics)
    return _iter_statistics_tables(
        [item for item in study.statistics if not item.baseline],
        columns,
        lambda item: (item.group or NO_GROUP if has_groups else "", item.time_point or ""),
    )


def iter_change_tables(study: Study, columns: dict[int, StudyColumn]) -> Iterator[ReportTable]:
    """Yield the changes between each two time points, with the groups side by side."""
    has_groups = any(item.group for item in study.statistics)
    return _iter_statistics_tables(
        [item for item in study.statistics if item.baseline],
        columns,
        lambda item: (
            f"{item.baseline} → {item.time_point}",
            item.group or NO_GROUP if has_groups else "",
        ),
    )


def make_subject_table(
    study: Study,
    observations: Sequence[Observation],
    changes: Sequence[Change],
    columns: dict[int, StudyColumn],
    selections: dict[str, list[str]],
) -> ReportTable:
    """Tabulate one subject's values and changes. `selections` has one text per observation."""
    has_norms = any(column.norm for column in columns.values())
    headings = ["Measurement", *["Norm"] * has_norms]
    headings += [item.visit.time_point or "Value" for item in observations]
    headings += [
        f"{item.before.visit.time_point} → {item.after.visit.time_point}" for item in changes
    ]
    arrays = [item.values for item in observations]
    arrays += [change.values for change in changes]
    values = np.transpose(arrays).tolist()
    selection_headings = get_selection_columns(study.measurements.scheme)
    rows, count = [], len(observations)
    for index, column in columns.items():
        if all(map(math.isnan, values[index])):
            continue
        norm_cells = [column.norm.text if column.norm else ""] * has_norms
        cells = [_mark_norm(v, column) + _format_value(v, column) for v in values[index][:count]]
        cells += [_format_value(value, column, "+") for value in values[index][count:]]
        rows.append([column.heading, *norm_cells, *cells])
        if (name := column.measurement.name) in selections:
            cells = [*[""] * has_norms, *selections[name], *[""] * len(changes)]
            rows.append([selection_headings[name], *cells])
    return ReportTable(headings, rows)


def make_comparison_table(comparison: Comparison, analysis: str | None) -> ReportTable:
    """Format `Comparison.make_table`, with each interval in one cell."""
    rows = [
        [
            name,
            count,
            dahlberg or MISSING,
            f"{icc} ({icc_low} to {icc_high})" if icc_low else icc,
            bias,
            f"{low} to {high}" if low else "",
            mean,
        ]
        for name, count, dahlberg, icc, icc_low, icc_high, bias, low, high, mean in convert_table(
            comparison.make_table(analysis)
        ).rows
    ]
    headings = ("Measurement", "n", "Dahlberg", "ICC(2,1) (95% CI)", "Bias", "95% limits")
    return ReportTable((*headings, "Mean |d|"), rows, f"{comparison.kind}: {comparison.title}")


def make_calibration_table(records: Sequence[Record]) -> ReportTable:
    """Count the images of each calibration source, with the range of their pixel sizes."""
    spacings = defaultdict(list)
    for calibration in filter(None, (record.calibration for record in records)):
        spacings[calibration.label, calibration.unit].append(calibration.spacing)
    rows = []
    for (label, unit), sizes in spacings.items():
        limits = dict.fromkeys(f"{size:.4g}" for size in (np.min(sizes), np.max(sizes)))
        has_size = unit == "mm" and len(sizes[0]) == 2
        rows.append([label, f"{len(sizes):,}", unit, " to ".join(limits) if has_size else MISSING])
    return ReportTable(("Source", "Images", "Unit of length", "Pixel size (mm)"), rows)


def make_provenance_table(records: Sequence[Record]) -> ReportTable:
    """Count the points of `records` by origin, and the images that have any such point."""
    states = np.array([record.landmarks.states for record in records])
    origins = np.array([record.landmarks.origins for record in records])
    is_placed = np.array([record.landmarks.has_position for record in records])
    masks = {
        "Placed by a person": is_placed & (origins == Origin.MANUAL),
        "Placed by the model, and accepted unchanged": is_placed & (origins == Origin.ACCEPTED),
        "Predicted by the model, and not checked": is_placed & (origins == Origin.PREDICTED),
        "Absent, unplaced or outside the image": ~is_placed,
        "Of the placed points: hidden, and estimated": states == LandmarkState.ESTIMATED,
    }
    rows = [
        [title, f"{mask.sum():,}", f"{mask.mean():.1%}", f"{mask.any(axis=1).sum():,}"]
        for title, mask in masks.items()
    ]
    return ReportTable(("Origin", "Points", "Share", "Images"), rows)


def make_definition_table(columns: dict[int, StudyColumn]) -> tuple[ReportTable, list[str]]:
    """Tabulate each measurement's definition and norm. Returns it with the sources it numbers."""
    numbers: dict[str, int] = {}

    def append_citation(text: str, source: str) -> str:
        return f"{text} [{numbers.setdefault(source, len(numbers) + 1)}]" if source else text

    rows = []
    for item in dict.fromkeys(column.measurement for column in columns.values()):
        definition = item.description or f"{item.kind.replace('_', ' ')}: {', '.join(item.of)}"
        row = [item.name, append_citation(definition, item.source), "", ""]
        if item.norm:
            row[2:] = append_citation(item.norm.text, item.norm.source), item.norm.population
        rows.append(row)
    count = 4 if any(row[2] for row in rows) else 2
    headings = ("Measurement", "Definition", "Norm", "Population")[:count]
    return ReportTable(headings, [row[:count] for row in rows]), list(numbers)


def _iter_statistics_tables(
    statistics: Sequence[Statistic],
    columns: dict[int, StudyColumn],
    get_titles: Callable[[Statistic], tuple[str, str]],
) -> Iterator[ReportTable]:
    """`get_titles` returns the title of a statistic's table, and that of its sample's columns."""
    tables: dict[str, dict[str, dict[str, Statistic]]] = defaultdict(lambda: defaultdict(dict))
    for statistic in statistics:
        title, sample_title = get_titles(statistic)
        tables[title][sample_title][statistic.column.heading] = statistic
    has_norms = any(c.norm for c in columns.values()) and not any(s.baseline for s in statistics)
    for title, samples in tables.items():
        for names in batched(samples, MAX_SAMPLES_PER_TABLE, strict=False):
            rows = [
                [
                    column.heading,
                    *[column.norm.text if column.norm else ""] * has_norms,
                    *(
                        cell
                        for name in names
                        for cell in _format_statistic(samples[name].get(column.heading))
                    ),
                ]
                for column in columns.values()
            ]
            headings = ["Measurement", *["Norm"] * has_norms]
            spans = [("", len(headings)), *((name, 3) for name in names)] if any(names) else []
            headings += ["n", "Mean ± SD", f"{CONFIDENCE:.0%} CI"] * len(names)
            yield ReportTable(headings, rows, title, spans)


def _format_statistic(statistic: Statistic | None) -> tuple[str, str, str]:
    if statistic is None:
        return "0", MISSING, MISSING
    column, (count, mean, *spread) = statistic.column, statistic.summary
    if statistic.baseline:
        text = _format_value(mean, column, "+")
    else:
        text = _mark_norm(mean, column) + _format_value(mean, column)
    if count < 2:
        return str(count), text, MISSING
    sd, lower, upper = (_format_value(value, column) for value in spread)
    return f"{count:,}", f"{text} ± {sd}", f"{lower} to {upper}"


def _format_value(value: float, column: StudyColumn, sign: str = "") -> str:
    value = round(value, DECIMALS)  # As in `StudyTable`, so that the last digits agree.
    return MISSING if math.isnan(value) else f"{value:{sign}z.{2 if column.unit else 3}f}"


def _mark_norm(value: float, column: StudyColumn) -> str:
    return NORM_MARKS[column.norm.compare_value(value)] if column.norm else ""
