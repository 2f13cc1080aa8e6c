"""Resolve DATA to images, labels, calibration, mirroring and exclusions. Nothing is written.

Every command and the dock go through `resolve_data`, so that they agree on what a path means.
"""

from dataclasses import replace
from pathlib import Path

from napari_clm.api.magnification import apply_magnification
from napari_clm.api.pixel_size import apply_pixel_size, validate_pixel_size
from napari_clm.api.project_index import ProjectIndex
from napari_clm.api.subjects import apply_visit_sources, is_subject_code
from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.formatting import format_name_list
from napari_clm.core.regions import mark_derived
from napari_clm.core.scheme import Scheme
from napari_clm.io.formats import Annotations, FormatOptions, Record, matching, read_landmarks
from napari_clm.io.formats.reading import (
    DEFAULT_OPTIONS,
    LANDMARKS_FILE,
    create_resolver,
    find_file_case_insensitive,
    iter_landmark_files,
    join_annotations,
    list_landmark_files,
)
from napari_clm.io.images import PixelSize
from napari_clm.io.images.discovery import iter_mask_directories, walk_directory
from napari_clm.io.images.file import is_series
from napari_clm.io.images.mask_directory import MASK_DIRECTORY
from napari_clm.io.scheme_file import SCHEME_FILE, read_scheme
from napari_clm.project.location import PROJECT_SUFFIX, find_project

type SchemeLike = Scheme | Path | str | None


def resolve_data(
    path: Path,
    *,
    scheme: SchemeLike = None,
    rater: str | None = None,
    pixel_size: PixelSize | None = None,
    options: FormatOptions = DEFAULT_OPTIONS,
    ignored_project: Path | None = None,
) -> Annotations:
    """Read every record of DATA, whether or not it is accepted, excluded or has its image.

    Parameters
    ----------
    path
        A project, a landmark file or a directory. A directory means its project; or else its
        landmarks.csv; or else the projects and landmark files under it; or else its masks.
    scheme
        A scheme, its file, or a built-in scheme's name, in place of DATA's own.
    rater
        Whose labels to take from a project. By default, the mean of all raters'.
    pixel_size
        In mm, for images that have no calibration. For volumes it may be a tuple: a voxel's
        (width, height, slice spacing).
    options
        The conventions that a landmark file does not record, such as its origin and units.
    ignored_project
        A project file to treat as absent: a new one, which is to import the result.

    Returns
    -------
    Annotations
        Each image that belongs to a project has that project's ruler, mirror mark and exclusion,
        even if its points come from a file.
    """
    if not path.exists():
        raise FileError(path, "no such file or folder")
    validate_pixel_size(pixel_size)
    projects = [] if options.format else _find_projects(path, ignored_project)
    if rater is not None and not projects:
        raise FileError(path, "is not a project, so it has no raters to choose from")
    annotations_by_path = {project: _read_project(project, path, rater) for project in projects}
    project_schemes = [part.scheme for part in annotations_by_path.values()]
    if not projects or (path.is_dir() and projects[0].parent != path):
        index = ProjectIndex([options.images or path], ignored_project)
        scheme = scheme or find_scheme_file(path)
        if scheme is not None:
            scheme = scheme if isinstance(scheme, Scheme) else read_scheme(scheme)
            options = options.replace(ndim=options.ndim or scheme.ndim)
        if not projects and _has_only_masks(path, options):
            annotations_by_path[path] = _read_masks(path, index, options)
        elif files := _list_landmark_files(path, projects, options):
            annotations_by_path[path] = _read_files(path, files, index, pixel_size, options)
        if path in annotations_by_path:
            annotations_by_path[path] = _derive_outlines(annotations_by_path[path], scheme)
        if scheme is None and path in annotations_by_path:
            names = set(annotations_by_path[path].scheme.landmarks)
            scheme = next(
                (candidate for candidate in index.schemes if set(candidate.landmarks) == names),
                None,
            )
    if scheme is None and len({candidate.measurements for candidate in project_schemes}) > 1:
        raise FileError(path, "holds projects with different measurements; give --scheme")
    if scheme is not None:
        scheme = scheme if isinstance(scheme, Scheme) else read_scheme(scheme)
        annotations_by_path = {
            source: _map_to_scheme(part, scheme, source)
            for source, part in annotations_by_path.items()
        }
    annotations = join_annotations(annotations_by_path)
    directories = [] if projects else [path, *filter(None, [options.images])]
    annotations = apply_visit_sources(annotations, options.subjects, directories)
    if pixel_size is not None:
        annotations = apply_pixel_size(annotations, pixel_size, options.override_pixel_size)
    elif options.override_pixel_size:
        raise ClmError("--override-pixel-size needs --pixel-size MM.")
    if options.magnification is not None:
        annotations = apply_magnification(annotations, options.magnification)
    return annotations


def has_labels(directory: Path, ignored_project: Path | None = None) -> bool:
    """Test whether `resolve_data` would find a project, a landmark file or masks in `directory`."""
    return (
        any(iter_landmark_files(directory))
        or any(iter_mask_directories(directory))
        or bool(_find_projects(directory, ignored_project))
    )


def find_scheme_file(path: Path) -> Path | None:
    """Find the scheme.toml in the directory `path`, or beside the file `path`."""
    return find_file_case_insensitive(path if path.is_dir() else path.parent, SCHEME_FILE)


def _find_projects(path: Path, ignored: Path | None) -> list[Path]:
    """Find the project that `path` is or holds; or else the outermost projects under it."""
    if (project := find_project(path)) and project != ignored:
        return [project]
    if not path.is_dir() or find_file_case_insensitive(path, LANDMARKS_FILE):
        return []
    projects: list[Path] = []
    for directory, prefix, names in walk_directory(path):
        has_project = prefix and any(name.lower().endswith(PROJECT_SUFFIX) for name in names)
        if has_project and not _is_in_project(directory, projects):
            projects += filter(None, [find_project(directory)])
    return projects


def _is_in_project(path: Path, projects: list[Path]) -> bool:
    return any(path.is_relative_to(project.parent) for project in projects)


def _list_landmark_files(path: Path, projects: list[Path], options: FormatOptions) -> list[Path]:
    """List the landmark files of DATA, less those that a project has superseded."""
    if not projects:
        return list_landmark_files(path, options)
    return [
        file for _, file in iter_landmark_files(path, options) if not _is_in_project(file, projects)
    ]


def _read_project(project_path: Path, path: Path, rater: str | None) -> Annotations:
    """Read a project, naming its images relative to `path` if it lies below that directory."""
    from napari_clm.api.external_edits import find_external_edits
    from napari_clm.api.project_records import read_project_records
    from napari_clm.project.store import Project

    with Project.open_read_only(project_path) as project:
        if path != project_path and (edits := find_external_edits(project)):
            raise FileError(
                edits[0].path,
                "differs from the project beside it on "
                f"{format_name_list(edits[0].image_names)}. Open the "
                f"folder in the workbench to import or dismiss the changes, or give "
                f"{edits[0].path.name} or {project_path.name} as DATA",
            )
        annotations = read_project_records(project, rater)
    if path in (project_path, project_path.parent):
        return annotations
    prefix = project_path.parent.relative_to(path).as_posix()

    def add_prefix(record: Record) -> Record:
        name = f"{prefix}/{record.image}"
        if _has_dicom_code(record):  # Each project numbers its DICOM patients from S001.
            record = replace(record, group=f"{prefix}/{record.group}")
        return replace(record, image=name, file=record.file and replace(record.file, name=name))

    return replace(annotations, records=tuple(map(add_prefix, annotations.records)))


def _has_dicom_code(record: Record) -> bool:
    if record.file is None or not is_subject_code(record.group, record.image):
        return False
    return is_series(record.file.path) or not record.file.path.exists()


def _read_files(
    path: Path,
    files: list[Path],
    index: ProjectIndex,
    pixel_size: PixelSize | None,
    options: FormatOptions,
) -> Annotations:
    resolver = create_resolver(path, options, pixel_size)
    annotations = matching.resolve_images(read_landmarks(files, options, resolver), resolver)
    return _apply_projects(annotations, index)


def _has_only_masks(path: Path, options: FormatOptions) -> bool:
    if options.format or not path.is_dir():
        return options.format == MASK_DIRECTORY
    return any(iter_mask_directories(path)) and not any(iter_landmark_files(path))


def _read_masks(path: Path, index: ProjectIndex, options: FormatOptions) -> Annotations:
    from napari_clm.io.masks.reading import read_mask_data

    return _apply_projects(read_mask_data(path, options), index)


def _derive_outlines(annotations: Annotations, scheme: Scheme | None) -> Annotations:
    """Turn masks and polygons into outlines, with the names and point counts in `scheme`."""
    if not any(record.regions for record in annotations.records):
        return annotations
    from napari_clm.io.masks.derivation import OutlineReference, derive_annotations

    return derive_annotations(annotations, OutlineReference.from_examples(scheme or Scheme()))


def _apply_projects(annotations: Annotations, index: ProjectIndex) -> Annotations:
    """Apply the settings of the images' projects, and check that the points fit the images."""

    def apply_project(record: Record) -> Record:
        if record.file is None or (image := index.find_image(record.file)) is None:
            return record
        return replace(
            record.with_visit(record.visit.merge_defaults(image.visit)),
            file=index.apply_settings(record.file),
            calibration=image.calibration or record.calibration,
            is_excluded=image.excluded,
            note=image.note or record.note,
        )

    records = tuple(map(apply_project, annotations.records))
    for record in records:
        is_checked = not record.is_excluded and not record.landmarks.is_predicted.any()
        if is_checked and (cause := matching.describe_size_mismatch(record)):
            raise FileError(record.annotation_path, cause)
    return replace(annotations, records=records)


def _map_to_scheme(annotations: Annotations, scheme: Scheme, path: Path) -> Annotations:
    source = annotations.records[0].annotation_path if annotations.records else path
    derived_names = {outline.name for outline in annotations.scheme.outlines if outline.derived}
    return matching.match_to_scheme(annotations, mark_derived(scheme, derived_names), source)
