"""Write a study's report, from DATA or from an open project."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from napari_clm.analysis.study_measurements import StudyMeasurements
from napari_clm.analysis.study_report import StudyReport
from napari_clm.analysis.study_statistics import (
    Inclusion,
    Study,
    analyze_study,
    fill_study_groups,
    format_record_name,
    parse_inclusion,
)
from napari_clm.analysis.superimposition import LineLike, resolve_line
from napari_clm.api.data import list_input_paths
from napari_clm.api.measure import prepare_records
from napari_clm.api.method_error import compute_method_error
from napari_clm.api.project_records import read_project_records
from napari_clm.api.resolve import SchemeLike, resolve_data
from napari_clm.api.subjects import is_subject_code
from napari_clm.core.progress import Progress, ignore_progress, scale_progress
from napari_clm.io.atomic import validate_output_path, write_text
from napari_clm.io.formats import Annotations, FormatOptions, Record
from napari_clm.io.formats.reading import DEFAULT_OPTIONS
from napari_clm.io.images import PixelSize
from napari_clm.project.location import find_project
from napari_clm.project.store import Project

MEASURING_END, METHOD_ERROR_END = 0.1, 0.6  # Fractions of the progress.


@dataclass(frozen=True)
class ReportOptions:
    """The parameters of `write_study_report` that do not select or read DATA."""

    include: Inclusion = Inclusion.UNFLAGGED
    rater: str | None = None
    analysis: str | None = None
    line: LineLike | None = None
    sheets: bool = True
    model_error: bool = True
    file_names: bool = False
    instance: int | None = None


def write_study_report(
    data: Path | str,
    output: Path | str,
    *,
    include: Inclusion | str = Inclusion.UNFLAGGED,
    analysis: str | None = None,
    line: LineLike | None = None,
    sheets: bool = True,
    model_error: bool = True,
    file_names: bool = False,
    scheme: SchemeLike = None,
    rater: str | None = None,
    pixel_size: PixelSize | None = None,
    options: FormatOptions = DEFAULT_OPTIONS,
    progress: Progress = ignore_progress,
) -> Study:
    """Write a study's statistics, method error and tracings as one self-contained HTML file.

    Parameters
    ----------
    data, include, scheme, rater, pixel_size, options, progress
        As for `measure_study`. Only a project has a method error.
    output
        The file to write.
    analysis
        One of the scheme's analyses. By default, tables have every measurement, and tracings
        show the first analysis.
    line
        What time points are superimposed on, as for `superimpose`. By default the scheme's first
        named line, or else its reference pair or first two landmarks.
    sheets
        Whether to add each subject's tracings and table.
    model_error
        Whether to compare the model with the blind repeats, which retrains it.
    file_names
        Whether to keep the file names although the subjects are codes from DICOM.

    Returns
    -------
    Study
        What the report shows.
    """
    path, target = Path(data), Path(output)
    other_inputs = [scheme if isinstance(scheme, Path | str) else None, options.subjects]
    inputs = list_input_paths(path) + [Path(item) for item in other_inputs if item]
    validate_output_path(target, inputs)
    report_options = ReportOptions(
        parse_inclusion(include),
        *(rater, analysis, line, sheets, model_error, file_names, options.instance),
    )
    annotations = resolve_data(
        path, scheme=scheme, rater=rater, pixel_size=pixel_size, options=options
    )
    has_project = not options.format and find_project(path)
    with Project.open_read_only(path) if has_project else nullcontext() as project:
        html, study = _render_report(annotations, path, project, report_options, progress)
    write_text(target, html, inputs)
    return study


def export_study_report(
    project: Project, target: Path, options: ReportOptions, progress: Progress
) -> None:
    """Write the report of an open `project` to `target`. Safe to call from a job."""
    inputs = [project.path, *list_input_paths(project.directory)]
    validate_output_path(target, inputs)
    annotations = read_project_records(project, options.rater)
    html, _ = _render_report(annotations, project.path, project, options, progress)
    write_text(target, html, inputs)


def _render_report(
    annotations: Annotations,
    path: Path,
    project: Project | None,
    options: ReportOptions,
    progress: Progress = ignore_progress,
) -> tuple[str, Study]:
    """Return the HTML of `write_study_report` for resolved `annotations`, with its study.

    `project` is the one that they were read from, if any. Errors name `path`.
    """
    scheme = annotations.scheme
    if options.line:
        resolve_line(scheme, options.line)
    records = fill_study_groups(
        prepare_records(
            annotations, path, options.instance, scale_progress(progress, 0, MEASURING_END)
        )
    )
    record_count = len(records)
    records += [record for record in annotations.records if record.is_excluded]
    has_coded_names = not options.file_names and any(
        is_subject_code(record.group, record.image) for record in records
    )
    if has_coded_names:
        records = _replace_file_names(records)
    measurements = StudyMeasurements.from_records(scheme, records[:record_count])
    measurements.select_columns(options.analysis)  # Raises before a model is trained.
    study = analyze_study(measurements, options.include, tuple(records[record_count:]))
    method_error = None
    if project is not None:
        method_error = compute_method_error(
            project,
            annotations,
            model=options.model_error,
            progress=scale_progress(progress, MEASURING_END, METHOD_ERROR_END),
        )
    if method_error and has_coded_names:
        notes = (_redact_file_names(note, annotations.records) for note in method_error.notes)
        method_error = replace(method_error, notes=tuple(notes))
    report = StudyReport(
        study,
        options.include,
        method_error,
        image_notes={format_record_name(record): record.note for record in records if record.note},
        raters=[options.rater] if options.rater else project.list_raters() if project else (),
        analysis=options.analysis,
        line=options.line,
        has_sheets=options.sheets,
        has_coded_names=has_coded_names,
    )
    return report.render_html(scale_progress(progress, METHOD_ERROR_END, 1)), study


def _redact_file_names(text: str, records: Sequence[Record]) -> str:
    """Remove the paths and names of the records' images, which an error in `text` may quote."""
    paths = [str(record.file.path) for record in records if record.file]
    for name in sorted({*paths, *(record.image for record in records)}, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "[image]", text) if name in text else text
    return text


def _replace_file_names(records: Sequence[Record]) -> list[Record]:
    """Name each file by its subject and time point, with a number if that is not unique."""
    counts: Counter[str] = Counter()
    names: dict[str, str] = {}
    for record in records:
        if record.image not in names:
            name = " ".join(filter(None, (record.group or "No subject", record.time_point)))
            counts[name] += 1
            names[record.image] = name if counts[name] == 1 else f"{name} ({counts[name]})"
    return [replace(record, image=names[record.image]) for record in records]
