"""Open a directory or a project for editing. A new project imports what its directory holds."""

from dataclasses import dataclass, replace
from pathlib import Path

from napari_clm.api.external_edits import (
    ExternalEdits,
    find_external_edits,
    record_file_digests,
)
from napari_clm.api.importing import import_records, index_records
from napari_clm.api.resolve import find_scheme_file, has_labels, resolve_data
from napari_clm.api.subjects import find_subject_table, read_visits
from napari_clm.api.volume_mode import choose_volume_mode
from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_name_list
from napari_clm.core.image import CalibrationSource
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.core.visit import NO_VISIT
from napari_clm.io.formats import Annotations, FormatOptions, Record, matching
from napari_clm.io.formats.records import LabelStatus
from napari_clm.io.formats.unsupported import find_unsupported_file
from napari_clm.io.scheme_file import read_scheme
from napari_clm.project.jobs import JobRunner
from napari_clm.project.location import PROJECT_SUFFIX
from napari_clm.project.session import Session
from napari_clm.project.store import Project
from napari_clm.project.volume_mode import VolumeMode


@dataclass(frozen=True)
class OpenedProject:
    """A project, with what was read from its directory.

    Attributes
    ----------
    annotations
        What a new project is to import.
    error
        Why the directory's landmarks could not be read.
    external_edits
        The changes to landmark files that an existing project has not seen.
    """

    project: Project
    annotations: Annotations | None = None
    error: ClmError | None = None
    external_edits: tuple[ExternalEdits, ...] = ()

    def start_session(self, jobs: JobRunner) -> tuple[Session, list[str]]:
        """Start a session on the project. Return it with the warnings to show."""
        session = Session(self.project, jobs)
        problems: list[object] = [self.project.write_error, self.error]
        if self.annotations is not None:
            problems += self.annotations.notes
            try:
                _import_initial_labels(session, self.annotations)
            except ClmError as error:
                problems.append(error)
        problems += _import_subject_table(session)
        warnings = [str(problem) for problem in problems if problem]
        for predicate, message in (
            (self.project.is_missing, "cannot be found; the points are kept"),
            (
                self.project.has_changed,
                "changed after being labelled; check the points and accept again",
            ),
        ):
            if names := [
                *dict.fromkeys(image.name for image in filter(predicate, session.navigator.images))
            ]:
                warnings.append(f"{format_name_list(names)} {message}.")
        session.repeats.resume_repeat()
        return session, warnings


def open_project(
    path: Path,
    image_directory: Path | None = None,
    progress: Progress = ignore_progress,
    volume_mode: VolumeMode | str | None = None,
) -> OpenedProject:
    """Do the slow part of opening, which may run in a background job.

    Parameters
    ----------
    path
        A directory or a project file.
    image_directory
        The images, for a new project file that is kept away from them.
    volume_mode : {"volumes", "slices", "frames"}, optional
        Whether landmarks are 3-D, on one picked slice of each volume, or on every slice. By
        default, what the project, its landmark files or its scheme say.

    Raises
    ------
    VolumeModeRequiredError
        If a new project's directory holds volumes, and nothing determines `volume_mode`.
    """
    mode = choose_volume_mode(path, image_directory, volume_mode)
    project = Project.open(path, progress, images=image_directory, volume_mode=mode)
    if project.write_error:
        return OpenedProject(project)
    try:
        if project.get_attribute(None, "scheme") is not None:
            return OpenedProject(project, external_edits=tuple(find_external_edits(project)))
        return OpenedProject(project, _read_initial_labels(project))
    except ClmError as error:
        return OpenedProject(project, error=error)


def resolve_external_edits(session: Session, edits: ExternalEdits, *, should_import: bool) -> None:
    """Import the changed points of a landmark file, or dismiss them. Either is remembered."""
    if should_import:
        records = index_records(edits.annotations.records, session.navigator.list_all_images())
        import_records(session, records, edits.annotations.scheme)
    record_file_digests(session.project, [edits.path])


def _read_initial_labels(project: Project) -> Annotations | None:
    directory, ndim = project.directory, project.scheme.ndim
    options = FormatOptions(ndim=ndim)
    if not has_labels(directory, project.path):
        scheme_file = find_scheme_file(directory)
        error = find_unsupported_file(directory)
        if error and not scheme_file:
            raise error
        notes = (str(error),) if error else ()
        return Annotations(read_scheme(scheme_file, ndim), (), notes) if scheme_file else None
    annotations = matching.select_instance(
        resolve_data(directory, options=options, ignored_project=project.path), None
    )
    matching.require_images(annotations, directory)
    return replace(annotations, records=tuple(map(_prepare_record, annotations.records)))


def _prepare_record(record: Record) -> Record:
    """Adapt a record that comes from another project, whose pixel size is project-wide."""
    if (
        record.status is LabelStatus.PROPOSED
        and record.annotation_path.suffix.lower() == PROJECT_SUFFIX
    ):
        record = replace(
            record,
            landmarks=record.landmarks.create_empty(len(record.landmarks), record.landmarks.ndim),
        )
    if record.file and record.file.pixel_size and record.file.path.is_file():
        calibration = record.file.read_calibration()
        if calibration.source is CalibrationSource.GIVEN:
            # The factor is imported separately, and must not be applied twice.
            return replace(record, calibration=calibration.with_magnification(None))
    return record


def _import_subject_table(session: Session) -> list[str]:
    """Give the images that have no visit theirs from the directory's table. Return any warnings."""
    images = session.navigator.images
    if session.data.write_error or all(image.visit != NO_VISIT for image in images):
        return []
    if (table := find_subject_table(session.data.image_directory)) is None:
        return []
    try:
        visits, notes = read_visits(table, images)
    except ClmError as error:
        return [f"Not used: {error}"]
    pairs = zip(images, visits, strict=True)
    session.data.set_visits({image.id: visit for image, visit in pairs if image.visit == NO_VISIT})
    session.editor.clear_undo_stack()
    return notes


def _import_initial_labels(session: Session, annotations: Annotations) -> None:
    import_records(
        session,
        index_records(annotations.records, session.navigator.list_all_images()),
        annotations.scheme,
    )
    paths = {record.annotation_path for record in annotations.records if not record.regions}
    record_file_digests(
        session.project, [path for path in paths if path.suffix.lower() != PROJECT_SUFFIX]
    )
    session.editor.clear_undo_stack()  # The initial import must not be undoable.
    session.navigator.show_image(session.navigator.get_resume_image_id())
    session.editor.select_landmark(session.editor.get_next_unplaced_index())
