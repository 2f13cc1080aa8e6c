"""A study's results as tables, with the units in the headings."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_clm.analysis.measurements import get_selection_columns
from napari_clm.analysis.study import DECIMALS, StudyRow
from napari_clm.analysis.study_measurements import StudyColumn, StudyMeasurements
from napari_clm.analysis.study_statistics import (
    CONFIDENCE,
    Study,
    format_record_name,
    get_visit_sort_key,
)
from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_name_list
from napari_clm.core.scheme import Norm
from napari_clm.io.atomic import Paths
from napari_clm.io.formats.records import Record
from napari_clm.io.tables import write_table

if TYPE_CHECKING:
    import pandas as pd

TABLE_NAMES = ("values", "changes", "statistics", "exclusions")
NO_CHANGES = "No subject has two time points yet."
NORM_MARKS = {-1: "▼ ", 0: "", 1: "▲ "}
NO_GROUP = "(no group)"
REASON_HEADING = "Not included because"
TIME_POINT_HEADINGS = ("Time point", "From", "To")
INTERVAL_HEADINGS = (f"{CONFIDENCE:.0%} CI from", f"{CONFIDENCE:.0%} CI to")

type Cell = str | int | float | None


@dataclass(frozen=True)
class StudyTable:
    """Rows of cells, which are numbers, plain text (never markup), or None where empty.

    Attributes
    ----------
    headings : tuple of str
    rows : list of tuple
    records : list of Record or None
        The image that each row is about; for a change, the later one.
    norms : dict
        The norm of each cell that has one, by row index and heading.
    notes : tuple of str
        Sentences on what was excluded, averaged or corrected.
    """

    headings: tuple[str, ...]
    rows: list[tuple[Cell, ...]]
    records: list[Record | None] = field(repr=False)
    norms: dict[tuple[int, str], Norm] = field(default_factory=dict, repr=False)
    notes: tuple[str, ...] = ()

    def to_records(self) -> list[StudyRow]:
        """Return each row as a dictionary by heading."""
        return [dict(zip(self.headings, row, strict=True)) for row in self.rows]

    def format_cell(self, row: int, column: int) -> str:
        """Return the display text of a cell, with a mark if it is outside its norm."""
        value, heading = self.rows[row][column], self.headings[column]
        if not isinstance(value, float):
            return "" if value is None else str(value)
        is_ratio = any(label.endswith("(ratio)") for label in (heading, str(self.rows[row][0])))
        decimals = 3 if is_ratio or heading.startswith("ICC") else 2
        return f"{NORM_MARKS[self.compare_with_norm(row, column)]}{value:z.{decimals}f}"

    def compare_with_norm(self, row: int, column: int) -> int:
        """Return -1 or 1 if a cell is below or above its norm, and otherwise 0."""
        norm, value = self.norms.get((row, self.headings[column])), self.rows[row][column]
        return norm.compare_value(value) if norm and isinstance(value, float) else 0

    def to_dataframe(self) -> pd.DataFrame:
        """Return the table as a data frame."""
        import pandas as pd

        return pd.DataFrame(self.rows, columns=list(self.headings))

    def save(self, path: Path | str, inputs: Paths = ()) -> None:
        """Write the table as .csv or .xlsx. None of the files `inputs` is replaced."""
        write_table(self.to_records() or self.to_dataframe(), path, inputs)


def make_study_table(study: Study, name: str, analysis: str | None = None) -> StudyTable:
    """Make the table `name`, one of `TABLE_NAMES`. See `Study.make_table`."""
    measurements = study.measurements
    columns = measurements.select_columns(analysis)
    match name:
        case "values":
            notes = tuple(measurements.describe_calibrations())
            return replace(_make_value_table(measurements, columns), notes=notes)
        case "changes":
            notes = study.notes if study.changes else (NO_CHANGES, *study.notes)
            return replace(_make_change_table(study, columns), notes=notes)
        case "statistics":
            return replace(_make_statistics_table(study, columns), notes=study.notes)
        case "exclusions":
            rows = [
                _get_image_cells(record) | {REASON_HEADING: text, "Note": record.note}
                for record, text in study.exclusions
            ]
            return build_table(rows, [record for record, _ in study.exclusions], (REASON_HEADING,))
    raise ClmError(f"There is no table {name!r}; choose from {', '.join(TABLE_NAMES)}.")


def _make_value_table(
    measurements: StudyMeasurements, columns: dict[int, StudyColumn]
) -> StudyTable:
    rows = []
    selection_headings = get_selection_columns(measurements.scheme)
    selected_names = [*dict.fromkeys(column.measurement.name for column in columns.values())]
    norms = {index: column.norm for index, column in columns.items() if column.norm}
    records = measurements.records
    order = sorted(range(len(records)), key=lambda index: get_visit_sort_key(records[index].visit))
    for index in order:
        record, values = records[index], measurements.values[index].tolist()
        deviations = [
            f"{columns[i].measurement.name} {'high' if side > 0 else 'low'}"
            for i, norm in norms.items()
            if (side := norm.compare_value(values[i]))
        ]
        rows.append(
            _get_image_cells(record)
            | {"Interval (days)": record.day, "Points": record.status.value}
            | {column.heading: values[i] for i, column in columns.items()}
            | {
                selection_headings[name]: measurements.selections[name][index]
                for name in selected_names
                if name in selection_headings
            }
            | {
                "Outside the norm": "; ".join(deviations),
                "Calibration": record.calibration and record.calibration.label,
                "Review": _format_review(record),
                "Note": record.note,
            }
        )
    cell_norms = {
        (index, columns[i].heading): norm for index in range(len(rows)) for i, norm in norms.items()
    }
    required = (*(column.heading for column in columns.values()), "Points", "Calibration")
    return build_table(rows, [records[index] for index in order], required, cell_norms)


def _make_change_table(study: Study, columns: dict[int, StudyColumn]) -> StudyTable:
    rows = []
    for change in study.changes:
        before, after, values = change.before, change.after, change.values.tolist()
        calibrations = _describe_calibrations(before.records + after.records)
        rows.append(
            {
                "Subject": after.visit.subject,
                "Group": after.visit.group,
                "From": before.visit.time_point,
                "To": after.visit.time_point,
                "Interval (days)": change.interval_days,
                "Points": "accepted" if change.is_checked else "unchecked",
                **{column.heading: values[index] for index, column in columns.items()},
                "Calibration": "; ".join(calibrations.values()),
                "Review": "flagged" if change.needs_review else None,
            }
        )
    required = ("Points", *(column.heading for column in columns.values()), "Calibration")
    return build_table(rows, [change.after.records[0] for change in study.changes], required)


def _make_statistics_table(study: Study, columns: dict[int, StudyColumn]) -> StudyTable:
    rows: list[StudyRow] = []
    norms = {}
    has_groups = any(statistic.group for statistic in study.statistics)
    calibrations = _describe_calibrations(r for item in study.observations for r in item.records)
    headings = {column.heading for column in columns.values()}
    for statistic in study.statistics:
        column, baseline, summary = statistic.column, statistic.baseline, statistic.summary
        if column.heading not in headings:
            continue
        if norm := None if baseline else column.norm:
            norms[len(rows), "Mean"] = norm
        time_point = statistic.time_point
        rows.append(
            {
                "Measurement": column.heading,
                "Group": statistic.group or (NO_GROUP if has_groups else None),
                "Time point": f"{baseline} → {time_point}" if baseline else time_point,
                "Subjects": summary.subject_count,
                "Mean": summary.mean,
                "SD": summary.sd,
                INTERVAL_HEADINGS[0]: summary.lower,
                INTERVAL_HEADINGS[1]: summary.upper,
                "Norm": norm and norm.text,
                "Unchecked": statistic.unchecked_count,
                "Flagged": statistic.flagged_count,
                "Calibration": calibrations.get(column.unit[:2]),
            }
        )
    required = ("Measurement", "Subjects", "Mean", "SD", *INTERVAL_HEADINGS)
    return build_table(rows, [None] * len(rows), required, norms)


def _describe_calibrations(records: Iterable[Record]) -> dict[str, str]:
    """Join the distinct calibration labels of `records`, by unit of length."""
    labels: dict[str, dict[str, None]] = defaultdict(dict)
    for calibration in filter(None, (record.calibration for record in records)):
        labels[calibration.unit][calibration.label] = None
    return {unit: format_name_list(list(names)) for unit, names in labels.items()}


def _get_image_cells(record: Record) -> dict[str, Any]:
    subject, time_point, group, _ = record.visit
    name = format_record_name(record)
    return {"Image": name, "Subject": subject, "Time point": time_point, "Group": group}


def _format_review(record: Record) -> str:
    if not record.needs_review:
        return ""
    return "; ".join(reason.kind.label for reason in record.review_reasons) or "flagged"


def build_table(
    rows: list[dict[str, Any]],
    records: list[Record | None],
    required: tuple[str, ...],
    norms: dict[tuple[int, str], Norm] | None = None,
) -> StudyTable:
    """Drop the empty columns, except those headed `required`, and round the numbers."""
    headings = tuple(
        heading
        for heading in (rows[0] if rows else required)
        if heading in required or any(row[heading] not in (None, "") for row in rows)
    )
    cells = [tuple(_normalize_cell(row[heading]) for heading in headings) for row in rows]
    return StudyTable(headings, cells, records, norms or {})


def _normalize_cell(value: Cell) -> Cell:
    if isinstance(value, float):
        return None if math.isnan(value) else round(value, DECIMALS) + 0.0  # No -0.0.
    return None if value == "" else value
