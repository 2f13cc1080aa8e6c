"""Load DATA as a dataset of labelled examples, without writing anything."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_clm.api.resolve import SchemeLike, find_scheme_file, resolve_data
from napari_clm.api.subjects import find_subject_table
from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.example import Dataset, Example
from napari_clm.core.formatting import format_name_list
from napari_clm.core.scheme import Scheme, require_same_ndim
from napari_clm.io.formats import Annotations, FormatOptions, matching
from napari_clm.io.formats.reading import DEFAULT_OPTIONS, iter_landmark_files
from napari_clm.io.formats.records import LabelStatus
from napari_clm.io.images import PixelSize, iter_image_paths
from napari_clm.io.images.discovery import iter_mask_directories
from napari_clm.project.location import PROJECT_SUFFIX, find_project

__all__ = ["DataLike", "SchemeLike"]

type DataLike = Dataset | Path | str

logger = logging.getLogger("napari_clm")


def load(
    data: Path | str,
    *,
    scheme: SchemeLike = None,
    rater: str | None = None,
    pixel_size: PixelSize | None = None,
    options: FormatOptions = DEFAULT_OPTIONS,
) -> Dataset:
    """Load the labelled images of a project, a directory or a landmark file, in their order there.

    Predictions that nobody has checked are not labels, and are left out. So are excluded images,
    and images whose file has changed since it was labelled.

    Parameters
    ----------
    data
        A directory means its project if it has one, else its landmarks.csv, else the projects
        and landmark files under it.
    scheme
        A scheme, its file, or a built-in scheme's name. By default the project's, or the
        scheme.toml beside the landmarks, or just the landmarks' names.
    rater
        Whose labels to take from a project. By default, the mean of all raters'.
    pixel_size
        In mm, for images that have no calibration. For volumes it may be a tuple: a voxel's
        (width, height, slice spacing).
    options
        The conventions that a landmark file does not record, such as its origin and units.
    """
    path = Path(data)
    if path.is_dir() and not (options.images or find_project(path) or any(iter_image_paths(path))):
        raise FileError(path, "holds no images")
    annotations = resolve_data(
        path, scheme=scheme, rater=rater, pixel_size=pixel_size, options=options
    )
    annotations = select_exportable(annotations, path)
    annotations = _drop_predictions(matching.select_instance(annotations, options.instance), path)
    matching.require_images(annotations, options.images or (path if path.is_dir() else path.parent))
    for note in annotations.notes:
        logger.warning(note)
    examples = (
        Example(record.file, record.landmarks, record.group, record.regions)
        for record in annotations.records
        if record.file
    )
    return Dataset(annotations.scheme, tuple(examples))


def select_exportable(annotations: Annotations, path: Path) -> Annotations:
    """Select the accepted records that are neither excluded nor outdated.

    Every record of a landmark file counts as accepted. Raises `FileError`, naming `path`, if no
    record remains.
    """
    records = [r for r in annotations.records if r.is_accepted and not r.is_excluded]
    if not records:
        is_project = all(
            r.annotation_path.suffix.lower() == PROJECT_SUFFIX for r in annotations.records
        )
        raise FileError(
            path,
            "has no accepted images yet; accept some, or name a landmark file"
            if is_project
            else "every image that it names is left out of its project",
        )
    notes = annotations.notes
    if outdated := [record.image for record in records if record.is_outdated]:
        names = format_name_list(outdated)
        cause = f"changed after being labelled; check the points and accept again: {names}"
        if len(outdated) == len(records):
            raise FileError(path, f"every accepted image has {cause}")
        notes += (f"Left out, {cause}.",)
    current = tuple(record for record in records if not record.is_outdated)
    return replace(annotations, records=current, notes=notes)


def _drop_predictions(annotations: Annotations, path: Path) -> Annotations:
    predicted_count = sum(
        int(record.landmarks.is_predicted.sum()) for record in annotations.records
    )
    if not predicted_count:
        return annotations
    records = tuple(
        replace(record, landmarks=record.landmarks.select_points(~record.landmarks.is_predicted))
        for record in annotations.records
        if record.status is not LabelStatus.PROPOSED
    )
    if not records:
        raise FileError(
            path,
            "holds only a model's predictions, which are not labels; check and accept them in "
            "the workbench first",
        )
    note = f"Left out {predicted_count:,} predicted points that nobody has checked."
    return replace(annotations, records=records, notes=(*annotations.notes, note))


def as_dataset(data: DataLike, first: int | None = None, **load_options: Any) -> Dataset:
    """Load `data` unless it is a `Dataset`, and keep its `first` examples.

    The `load_options` that are not None go to `load`.
    """
    validate_max_images(first)
    options = {name: value for name, value in load_options.items() if value is not None}
    if not isinstance(data, Dataset):
        data = load(data, **options)
    elif options:
        raise ClmError(f"{min(options)} applies only to files, but data is a loaded Dataset.")
    return Dataset(data.scheme, data.examples[:first])


def align_to_scheme(data: Dataset, scheme: Scheme) -> Dataset:
    """Reorder the landmarks of `data` to `scheme`, matching them by normalized name."""
    require_same_ndim(data.scheme, scheme)
    matches = matching.suggest_names(Annotations(data.scheme, ()), scheme)
    names = [match or "" for match in matches]
    unmatched = [
        source_name
        for source_name, target_name in zip(data.scheme.landmarks, names, strict=True)
        if not target_name
    ]
    if any(names) and unmatched:
        logger.warning(
            f"Not compared, since the first set lacks them: {format_name_list(unmatched)}."
        )
    examples = (
        replace(example, landmarks=example.landmarks.reorder_landmarks(names, scheme.landmarks))
        for example in data.examples
    )
    return Dataset(scheme, tuple(examples))


def validate_max_images(max_images: int | None) -> None:
    """Raise `ClmError` if `max_images`, which the public API calls `first`, is below 1."""
    if max_images is not None and max_images < 1:
        raise ClmError(f"first must be at least 1, got {max_images}.")


def list_input_paths(data: Path | str, dataset: Dataset | None = None) -> list[Path]:
    """List the files that DATA consists of, which no output may replace."""
    path = Path(data)
    files = [path, find_project(path), find_scheme_file(path)]
    files.append(find_subject_table(path if path.is_dir() else path.parent))
    if path.is_dir():
        files += iter_image_paths(path)
        files += [file for masks in iter_mask_directories(path) for file in iter_image_paths(masks)]
        files += [file for _, file in iter_landmark_files(path)]
    examples = dataset.examples if dataset else ()
    files += [example.source.path for example in examples]
    return [file for file in files if file is not None]
