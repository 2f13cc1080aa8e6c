"""Export the landmarks and measurements of a session's project. Safe to call from a job."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from napari_clm.analysis.study import StudyRow
from napari_clm.analysis.study_statistics import Inclusion, Study
from napari_clm.api.data import list_input_paths
from napari_clm.api.measure import measure_records
from napari_clm.api.project_records import read_project_records
from napari_clm.api.study import build_study
from napari_clm.core.progress import Progress
from napari_clm.io.formats import Annotations, FormatOptions
from napari_clm.io.formats.image_resolver import ImageResolver
from napari_clm.io.formats.records import LabelStatus
from napari_clm.io.formats.writing import write_landmarks
from napari_clm.io.masks.writing import MASK_FORMAT, write_masks
from napari_clm.io.tables import write_table

if TYPE_CHECKING:
    from napari_clm.project.session import Session


def read_accepted_records(session: Session, rater: str | None) -> Annotations:
    """Return the accepted images that are not excluded, with the points of `rater` or the mean."""
    annotations = read_project_records(session.project, rater)
    records = tuple(
        record
        for record in annotations.records
        if record.status is LabelStatus.ACCEPTED and not record.is_excluded
    )
    return replace(annotations, records=records)


def export_landmarks(
    session: Session, annotations: Annotations, target: Path, options: FormatOptions
) -> None:
    """Write `annotations` to `target` in `options.format`, never over the project or an image."""
    resolver = ImageResolver(session.data.image_directory)
    if options.format == MASK_FORMAT.name:
        write_masks(annotations, target, resolver)
        return
    write_landmarks(annotations, target, options, resolver, session.data.list_input_paths())


def measure_project(session: Session, rater: str | None, progress: Progress) -> list[StudyRow]:
    """Return the rows of `measure` for the points of `rater`, or with None the raters' mean."""
    annotations = read_project_records(session.project, rater)
    return measure_records(annotations, session.data.path, progress=progress)


def build_project_study(
    session: Session, rater: str | None, include: Inclusion, progress: Progress
) -> Study:
    """Return the result of `measure_study` for the points of `rater`, or the raters' mean."""
    annotations = read_project_records(session.project, rater)
    return build_study(annotations, session.data.path, include, progress=progress)


def export_measurements(
    session: Session, rater: str | None, target: Path, progress: Progress
) -> None:
    """Write the rows of `measure_project` to the CSV or Excel file `target`."""
    rows = measure_project(session, rater, progress)
    write_table(rows, target, list_input_paths(session.data.image_directory))
