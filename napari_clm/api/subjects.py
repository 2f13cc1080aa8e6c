"""Find each image's subject, time point and group: in a table, in its name, or in DICOM."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import isnan
from pathlib import Path
from typing import NamedTuple, Protocol

from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.example import Dataset
from napari_clm.core.formatting import format_count, format_name_list
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.core.visit import CODE_PATTERN, NO_VISIT, VISIT_COLUMNS, Visit
from napari_clm.io.formats import Annotations
from napari_clm.io.formats.reading import find_file_case_insensitive
from napari_clm.io.image_table import ImageTable, parse_numeric_column, read_image_table
from napari_clm.io.name_template import NameTemplate

DICOM = "dicom"
SUBJECT_TABLES = ("subjects.csv", "subjects.xlsx")
HEADINGS = (
    ("subject", "subject id", "patient", "patient id", "participant", "participant id"),
    ("time point", "timepoint", "visit", "time", "session"),
    ("group", "study group", "arm", "treatment", "cohort"),
    VISIT_COLUMNS[3:],
)
"""The headings that a table may use for each field of `Visit`, the preferred one first."""

type VisitSource = Path | NameTemplate | str  # The only string is `DICOM`.


class StudyImage(Protocol):
    """What `read_visits` needs to know of an image. A `ProjectImage` is one."""

    @property
    def name(self) -> str: ...
    @property
    def frame(self) -> int | None: ...
    @property
    def path(self) -> Path | None: ...
    @property
    def visit(self) -> Visit: ...


class _RecordImage(NamedTuple):
    name: str
    frame: int | None
    path: Path | None
    visit: Visit


def parse_visit_source(text: Path | str) -> VisitSource:
    """Interpret `FormatOptions.subjects`: "dicom", a name template, or a table's path."""
    if str(text).casefold() == DICOM:
        return DICOM
    if isinstance(text, str) and "{" in text:
        return NameTemplate(text)
    if not Path(text).is_file():
        raise FileError(
            text,
            "no such file; --subjects takes a table, dicom, or a name template such as "
            "'{subject}_{time_point}'",
        )
    return Path(text)


def find_subject_table(directory: Path) -> Path | None:
    """Find the subjects.csv or subjects.xlsx in `directory`."""
    paths = (find_file_case_insensitive(directory, name) for name in SUBJECT_TABLES)
    return next(filter(None, paths), None)


def read_visits(
    source: VisitSource, images: Sequence[StudyImage], progress: Progress = ignore_progress
) -> tuple[list[Visit], list[str]]:
    """Read the visits of `images` from `source`. What it does not state stays as it is.

    Returns
    -------
    visits : list of Visit
        One for each image.
    notes : list of str
        Messages that name the images about which `source` says nothing.

    Raises
    ------
    ClmError
        If `source` says nothing about any image.
    """
    if isinstance(source, Path):
        visits, problem = _read_table_visits(source, images), f"No row in {source.name}"
    elif isinstance(source, NameTemplate):
        visits = [source.parse_name(image.name) for image in images]
        problem = "Named differently"
    else:
        from napari_clm.io.images.dicom_subjects import read_dicom_visits

        paths, current = [image.path for image in images], [image.visit for image in images]
        visits, problem = read_dicom_visits(paths, current, progress), "No DICOM Patient ID"
    pairs = list(zip(images, visits, strict=True))
    names = [*dict.fromkeys(image.name for image, visit in pairs if visit == NO_VISIT)]
    notes = [f"{problem}: {format_name_list(names)}."] if names else []
    if all(visit == NO_VISIT for visit in visits):
        raise ClmError(" ".join(["No subjects were found.", *notes]))
    return [_update_visit(image.visit, visit) for image, visit in pairs], notes


def apply_visit_sources(
    annotations: Annotations, subjects: Path | str | None, paths: Sequence[Path]
) -> Annotations:
    """Set the records' visits from the option `subjects`.

    A table of `SUBJECT_TABLES` in or beside one of `paths` fills the gaps.
    """
    tables = (find_subject_table(path if path.is_dir() else path.parent) for path in paths)
    table = next(filter(None, tables), None)
    source = None if subjects is None else parse_visit_source(subjects)
    # A template gives the subjects that a table may list; a table gives the codes that DICOM keeps.
    if isinstance(source, NameTemplate):
        annotations = _apply_source(annotations, source, overrides=True)
    if table and not isinstance(source, Path):
        try:
            annotations = _apply_source(annotations, table, overrides=False)
        except ClmError as error:  # Nobody named this file, so it may serve another purpose.
            annotations = replace(annotations, notes=(*annotations.notes, f"Not used: {error}"))
    if isinstance(source, Path | str):
        annotations = _apply_source(annotations, source, overrides=True)
    return annotations


def is_subject_code(subject: str | None, image_name: str) -> bool:
    """Return whether `subject` has the form of a DICOM patient's code, and is not in the name."""
    code = (subject or "").rpartition("/")[2]  # Less the prefix of a nested project.
    return bool(CODE_PATTERN.fullmatch(code)) and code not in image_name


def unify_subject_codes(*datasets: Dataset) -> list[Dataset]:
    """Number the DICOM patients of `datasets` together, since each has its own S001.

    Nothing changes unless, in each dataset, the codes correspond one to one to the Patient IDs.
    """
    coded = [
        [
            example
            for example in data.examples
            if is_subject_code(example.group, example.source.name)
        ]
        for data in datasets
    ]
    if not all(coded):
        return list(datasets)
    from napari_clm.io.images.dicom_subjects import read_dicom_visits

    paths = [example.source.path for examples in coded for example in examples]
    try:
        visits = iter(read_dicom_visits(paths, [NO_VISIT] * len(paths)))
    except FileError:  # The Patient IDs do not identify people.
        return list(datasets)
    unified = []
    for data, examples in zip(datasets, coded, strict=True):
        pairs = {(example.group, next(visits).subject) for example in examples}
        codes = dict(pairs)
        if len(set(codes.values()) - {None}) != len(pairs):
            return list(datasets)
        renamed = (replace(item, group=codes.get(item.group, item.group)) for item in data.examples)
        unified.append(Dataset(data.scheme, tuple(renamed)))
    return unified


def describe_visits(visits: Sequence[Visit]) -> str:
    """Count the subjects, time points and groups, and the images that have no subject."""
    counts = (len({visit[index] for visit in visits} - {None}) for index in range(3))
    nouns = ("subject", "time point", "group")
    parts = [format_count(count, noun) for count, noun in zip(counts, nouns, strict=True) if count]
    missing_count = sum(visit.subject is None for visit in visits)
    if missing_count == len(visits):
        parts.insert(0, "No subjects yet")
    elif missing_count:
        parts.append(f"{format_count(missing_count, 'image')} without a subject")
    return f"{', '.join(parts)}."


def _apply_source(annotations: Annotations, source: VisitSource, overrides: bool) -> Annotations:
    images = [
        _RecordImage(
            record.image, record.frame, record.file.path if record.file else None, record.visit
        )
        for record in annotations.records
    ]
    visits, notes = read_visits(source, images)
    records = tuple(
        record.with_visit(visit if overrides else record.visit.merge_defaults(visit))
        for record, visit in zip(annotations.records, visits, strict=True)
    )
    return replace(annotations, records=records, notes=(*annotations.notes, *notes))


def _update_visit(old: Visit, new: Visit) -> Visit:
    """Overlay `new` on `old`. The interval of another subject no longer applies."""
    return new.merge_defaults(old if new.subject in (None, old.subject) else old._replace(day=None))


def _read_table_visits(path: Path, images: Sequence[StudyImage]) -> list[Visit]:
    """Read a table with a row for each image; or else the groups from a row for each subject."""
    try:
        table = read_image_table(path, [(image.name, image.frame) for image in images])
    except FileError:
        with suppress(FileError):
            table = read_image_table(path, [(image.visit.subject or "/", None) for image in images])
            if table.find_heading(*HEADINGS[2]) and not table.find_heading(*HEADINGS[0]):
                return [Visit(group=cell or None) for cell in _get_cells(table, 2, len(images))]
        raise
    if not any(table.find_heading(*names) for names in HEADINGS):
        raise FileError(path, "has no column headed subject, time_point or group")
    subjects, time_points, groups, day_cells = (
        _get_cells(table, index, len(images)) for index in range(len(HEADINGS))
    )
    try:
        days = parse_numeric_column(day_cells).tolist()
    except ValueError as error:
        raise FileError(path, f"{VISIT_COLUMNS[3]}: {error}") from error
    return [
        Visit(
            subject or None, time_point or None, group or None, None if isnan(day) else round(day)
        )
        for subject, time_point, group, day in zip(subjects, time_points, groups, days, strict=True)
    ]


def _get_cells(table: ImageTable, field_index: int, count: int) -> list[str]:
    """Return the column for a field of `Visit`, or `count` empty cells if there is none."""
    heading = table.find_heading(*HEADINGS[field_index])
    return table.columns[heading] if heading else [""] * count
