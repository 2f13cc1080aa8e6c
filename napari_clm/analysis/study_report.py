"""Render a study as one self-contained HTML page, which holds no pixels of its images."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import islice
from typing import NamedTuple

from napari_clm.analysis import study_report_tables as tables
from napari_clm.analysis.figures import COLORS
from napari_clm.analysis.html_page import encode_plot, render_page
from napari_clm.analysis.method_error import MethodError
from napari_clm.analysis.reliability import MIN_SUBJECTS, select_complete_rows
from napari_clm.analysis.study_measurements import StudyColumn
from napari_clm.analysis.study_statistics import (
    Change,
    Inclusion,
    Observation,
    Study,
    format_record_name,
)
from napari_clm.analysis.superimposition import LineLike, list_line_names, superimpose_records
from napari_clm.analysis.superimposition_figure import TRACING_COLORS
from napari_clm.analysis.tracing_figure import (
    TracingFigure,
    draw_superimposed_tracings,
    draw_tracing,
)
from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_count
from napari_clm.core.progress import Progress, ignore_progress, scale_progress
from napari_clm.core.review import describe_reasons
from napari_clm.core.scheme import Scheme
from napari_clm.io.formats.records import LabelStatus

MAX_PLOTS_PER_COMPARISON = 4
PLOT_FRACTION = 0.2  # Of the progress.
INCLUSION_TEXTS = {
    Inclusion.ACCEPTED: "Only accepted images are included.",
    Inclusion.UNFLAGGED: "Accepted images and unflagged predictions are included.",
    Inclusion.ALL: "Accepted images and all predictions are included.",
}


class SubjectSheet(NamedTuple):
    """One subject's section. The last of `figures` is shown beside `table`."""

    title: str
    figures: list[TracingFigure]
    table: tables.ReportTable
    notes: list[str]


@dataclass(frozen=True)
class StudyReport:
    """The content and options of a report. See `write_study_report` for the options.

    Attributes
    ----------
    method_error : MethodError or None
        None if the data is no project.
    image_notes : mapping
        The raters' notes, by `format_record_name`.
    raters : sequence of str
        Whose labels are measured.
    has_coded_names : bool
        Whether the records' file names were replaced.
    """

    study: Study
    include: Inclusion
    method_error: MethodError | None = None
    image_notes: Mapping[str, str] = field(default_factory=dict)
    raters: Sequence[str] = ()
    analysis: str | None = None
    line: LineLike | None = None
    has_sheets: bool = True
    has_coded_names: bool = False

    @property
    def scheme(self) -> Scheme:
        return self.study.measurements.scheme

    def render_html(self, progress: Progress = ignore_progress) -> str:
        """Return the page."""
        study, method_error = self.study, self.method_error
        columns = study.measurements.select_columns(self.analysis)
        records = [record for item in study.observations for record in item.records]
        definitions, sources = tables.make_definition_table(columns)
        comparisons = method_error.comparisons if method_error else ()
        return render_page(
            "study_report.html",
            report=self,
            date=date.today().isoformat(),
            summary=self._describe_study(len(records)),
            drawn_analysis=self._drawn_analysis,
            value_tables=list(tables.iter_value_tables(study, columns)),
            change_tables=list(tables.iter_change_tables(study, columns)),
            comparisons=[
                (tables.make_comparison_table(item, self.analysis), item.note)
                for item in comparisons
            ],
            plots=list(self._iter_plots(scale_progress(progress, 0, PLOT_FRACTION))),
            exclusions=tables.convert_table(study.make_table("exclusions")),
            calibration=tables.make_calibration_table(records),
            calibration_notes=list(study.measurements.describe_calibrations()),
            provenance=tables.make_provenance_table(records) if records else None,
            definitions=definitions,
            sources=sources,
            image_notes=tables.ReportTable(("Image", "Note"), list(self.image_notes.items())),
            has_sheets=self.has_sheets and records and (columns or self.scheme.ndim == 2),
            sheets=self._iter_sheets(columns, scale_progress(progress, PLOT_FRACTION, 1)),
            colors=COLORS,
            tracing_colors=TRACING_COLORS,
        )

    @property
    def _drawn_analysis(self) -> str | None:
        """The analysis on tracings and plots, where all measurements would not be legible."""
        return self.analysis or next(iter(self.scheme.analyses), None)

    @property
    def _drawn_names(self) -> Sequence[str]:
        analysis = self._drawn_analysis
        return self.scheme.analyses[analysis] if analysis else list(self.scheme.quantities)

    def _describe_study(self, image_count: int) -> str:
        study = self.study
        subjects = {(item.visit.group, item.visit.subject) for item in study.observations}
        text = f"{format_count(image_count, 'image')} of {format_count(len(subjects), 'subject')}"
        if study.exclusions:
            text += f"; {len(study.exclusions):,} more not included"
        text += f". {INCLUSION_TEXTS[self.include]}"
        if self.raters:
            whose = "the mean of " if len(self.raters) > 1 else "by "
            text += f" Labels are {whose}{', '.join(self.raters)}."
        return text

    def _iter_plots(self, progress: Progress) -> Iterator[dict[str, object]]:
        if not (self.method_error and (comparisons := self.method_error.comparisons)):
            return
        yield encode_plot(self.method_error.build_landmark_chart())
        for index, item in enumerate(comparisons):
            progress(index / len(comparisons), "Drawing plots")
            agreement, pair = item.agreement, (item.first, item.second)
            names = (
                name
                for name in self._drawn_names
                if len(select_complete_rows(agreement.get_measurements(name, *pair)))
                >= MIN_SUBJECTS
            )
            for name in islice(names, MAX_PLOTS_PER_COMPARISON):
                chart = agreement.build_bland_altman_chart(name, *pair)
                yield encode_plot(replace(chart, title=f"{name}\n{item.title}"))

    def _iter_sheets(
        self, columns: dict[int, StudyColumn], progress: Progress
    ) -> Iterator[SubjectSheet]:
        measurements = self.study.measurements
        indices = {id(record): index for index, record in enumerate(measurements.records)}
        observations, changes = defaultdict(list), defaultdict(list)
        for observation in self.study.observations:
            observations[observation.visit.subject, observation.visit.group].append(observation)
        for change in self.study.changes:
            changes[change.after.visit.subject, change.after.visit.group].append(change)
        for index, (key, series) in enumerate(observations.items()):
            progress(index / len(observations), "Drawing tracings")
            selections = {
                name: [texts[indices[id(item.records[0])]] for item in series]
                for name, texts in measurements.selections.items()
            }
            notes = list(self._iter_subject_notes(series, changes[key]))
            yield SubjectSheet(
                " · ".join(filter(None, key)),
                self._draw_figures(series, notes) if self.scheme.ndim == 2 else [],
                tables.make_subject_table(self.study, series, changes[key], columns, selections),
                notes,
            )

    def _draw_figures(self, series: list[Observation], notes: list[str]) -> list[TracingFigure]:
        """Draw each time point, and their superimposition or append to `notes` why not."""
        scheme, records = self.scheme, [item.records[0] for item in series]
        if not all(record.landmarks.has_position.any() for record in records):
            return []
        figures = []
        for record in records:
            caption, label = format_record_name(record), record.time_point
            if caption == series[0].visit.subject:  # The sheet's title.
                caption = ""
            elif label and not self.has_coded_names:
                caption = f"{label}: {caption}"
            figures.append(draw_tracing(scheme, record, self._drawn_names, caption))
        if len(records) > 1 and (line := self.line or get_default_line(scheme)):
            try:
                figures.append(
                    draw_superimposed_tracings(superimpose_records(scheme, records, line))
                )
            except ClmError as error:
                notes.append(f"No superimposition. {error}")
        return figures

    def _iter_subject_notes(
        self, series: list[Observation], changes: list[Change]
    ) -> Iterator[str]:
        for change in changes:
            if (days := change.interval_days) is not None:
                labels = (item.visit.time_point for item in change)
                yield "{} → {}: {}.".format(*labels, format_count(days, "day"))
        for observation in series:
            if len(observation.records) > 1:
                yield (
                    f"{observation.visit.time_point or 'The value'} is the mean of "
                    f"{len(observation.records)} images; the first is drawn."
                )
            for record in observation.records:
                name = format_record_name(record)
                if record.needs_review:
                    reasons = describe_reasons(record.review_reasons, self.scheme.landmarks)
                    yield f"{name}: flagged for review. {reasons}"
                elif record.status is not LabelStatus.ACCEPTED:
                    yield f"{name}: not checked by a person."
                if record.note:
                    yield f"{name}: {record.note}"


def get_default_line(scheme: Scheme) -> LineLike | None:
    """Return the scheme's first named line, or else its reference pair or first two landmarks."""
    if names := list_line_names(scheme):
        return names[0]
    pair = scheme.reference or scheme.landmarks
    return (pair[0], pair[1]) if len(pair) > 1 else None
