"""Preview what a landmark file would add to an open project, and import it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from napari_clm.api.external_edits import record_file_digests
from napari_clm.api.importing import import_records
from napari_clm.core.errors import FileError
from napari_clm.core.formatting import format_name_list
from napari_clm.core.progress import Progress, ignore_progress, scale_progress
from napari_clm.core.scheme import Scheme
from napari_clm.io.formats import Annotations, FormatOptions, Record, matching
from napari_clm.io.formats.image_resolver import ImageResolver
from napari_clm.io.formats.options import Choices, MissingOptionError, OptionError, OptionNote
from napari_clm.io.formats.reading import read_landmarks
from napari_clm.io.images import ImageFile
from napari_clm.io.masks.derivation import OutlineReference, derive_annotations
from napari_clm.io.masks.reading import read_masks
from napari_clm.project.records import Labels, ProjectImage

if TYPE_CHECKING:
    from napari_clm.project.session import Session

# Records of images outside the project are dropped, so any size serves for reading them.
PLACEHOLDER_IMAGE_SIZE, PLACEHOLDER_PIXEL_SIZE = "1x1", 1.0


@dataclass(frozen=True)
class ImportPlan:
    """The result of reading landmark files with given options. No text names a command-line flag.

    Attributes
    ----------
    paths : sequence of Path
        The files that were read.
    required_choices : dict
        The options that must still be chosen. Until then, each has its first value.
    annotations : Annotations or None
        None if the files cannot be read; `error_reason` then says why.
    records : dict
        The records that can be imported, by image id.
    optional_choices : dict
        The options that would make more of the files usable.
    notes : tuple of str
        What was skipped or assumed.
    """

    paths: Sequence[Path]
    required_choices: Choices
    annotations: Annotations | None = None
    records: dict[int, Record] = field(default_factory=dict)
    optional_choices: Choices = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    error_reason: str = ""

    @property
    def has_predictions(self) -> bool:
        return any(record.landmarks.is_predicted.any() for record in self.records.values())

    def find_labeled_ids(self, labels: Mapping[int, Labels]) -> set[int]:
        """Return the ids in `records` that already have points in `labels`, one rater's by id."""
        return {key for key in self.records if key in labels and labels[key].landmarks.states.any()}

    def select_records(self, labels: Mapping[int, Labels]) -> dict[int, Record]:
        """Return the records to import over `labels`. Predictions never replace points."""
        skipped_ids = self.find_labeled_ids(labels) if self.has_predictions else set()
        return {key: record for key, record in self.records.items() if key not in skipped_ids}


def build_import_plan(
    paths: Sequence[Path],
    options: FormatOptions,
    directory: Path,
    images: Sequence[ProjectImage],
    current_image: ProjectImage | None,
    pixel_size: float | None = None,
    reference: OutlineReference | None = None,
    progress: Progress = ignore_progress,
) -> ImportPlan:
    """Read `paths` and match their records to `images`, without changing the project.

    Parameters
    ----------
    paths : sequence of Path
        Landmark files, or one directory of masks.
    directory : Path
        The project's image directory.
    current_image : ProjectImage or None
        Receives the points of a single file that neither names an image nor is named like one.
    pixel_size : float, optional
        In mm, for the images without a pixel size.
    reference : OutlineReference, optional
        The project's outlines, to which masks and polygons are matched.
    """
    files = [
        replace(image.file, pixel_size=image.file.pixel_size or pixel_size) for image in images
    ]
    has_fallback = current_image in images and len(paths) == 1
    fallback = files[images.index(current_image)] if has_fallback else None
    options, required_choices = options.replace(image_size=PLACEHOLDER_IMAGE_SIZE), Choices()
    if reference and any(outline.derived for outline in reference.scheme.outlines):
        options = options.replace(polygons="regions")
    while True:
        try:
            if paths[0].is_dir():
                reading_progress = scale_progress(progress, 0, 0.5)
                annotations = read_masks(
                    files, {paths[0]: directory}, options.exif, reading_progress
                )
            else:
                annotations = _read_annotations(paths, options, directory, files, fallback)
            annotations = derive_annotations(
                annotations, reference, scale_progress(progress, 0.5, 1)
            )
            return _match_records(ImportPlan(paths, required_choices), annotations, images)
        except FileError as error:
            choices = error.choices if isinstance(error, MissingOptionError) else {}
            if not choices or required_choices.keys() & choices.keys():
                reason = error.reason if isinstance(error, OptionError) else error.cause
                return ImportPlan(paths, required_choices, error_reason=reason)
            required_choices |= choices
            options = options.replace(
                **{option: next(iter(values)) for option, values in choices.items()}
            )


def apply_import_plan(
    session: Session, plan: ImportPlan, names: Sequence[str | None], rater: str, accept: bool
) -> int:
    """Import `plan` as one undo command, and return the number of images.

    Parameters
    ----------
    names : sequence of str or None
        For each landmark of `plan.annotations`, its name in the project; None to skip it.
    rater : str
        Who placed the points.
    accept : bool
        Whether to accept the images. One with unchecked points is never accepted.
    """
    assert plan.annotations is not None
    scheme = plan.annotations.scheme
    if (target_names := tuple(filter(None, names))) != scheme.landmarks:
        scheme = Scheme(landmarks=target_names, ndim=scheme.ndim)
    source_names = [name or "" for name in names]
    labels = session.data.get_all_labels().get(rater, {})
    records = {
        image_id: record.reorder_landmarks(source_names, scheme.landmarks)
        for image_id, record in plan.select_records(labels).items()
    }
    import_records(session, records, scheme, rater, accept)
    record_file_digests(session.project, [path for path in plan.paths if not path.is_dir()])
    return len(records)


def _read_annotations(
    paths: Sequence[Path],
    options: FormatOptions,
    directory: Path,
    files: Sequence[ImageFile],
    fallback: ImageFile | None,
) -> Annotations:
    def read_records(resolver: ImageResolver, frame: int | None = None) -> Annotations:
        annotations = read_landmarks(paths, options, resolver)
        annotations = matching.select_instance(annotations, options.instance)
        records = tuple(
            replace(record, frame=frame) if record.frame is None else record
            for record in annotations.records
        )
        return matching.resolve_images(replace(annotations, records=records), resolver)

    annotations = read_records(ImageResolver(directory, PLACEHOLDER_PIXEL_SIZE, files))
    first, *others = annotations.records
    if fallback is None or others or first.file or not first.is_name_inferred:
        return annotations
    annotations = read_records(ImageResolver(fallback.path, images=[fallback]), fallback.frame)
    note = f"The file names no image, so it goes on the one that was open, {fallback.name}."
    return replace(annotations, notes=(*annotations.notes, note))


def _match_records(
    plan: ImportPlan, annotations: Annotations, images: Sequence[ProjectImage]
) -> ImportPlan:
    """Complete `plan` with the records that fit one of `images`, and with notes on the rest."""
    image_ids = {(image.name, image.frame): image.id for image in images}
    records, unknown_names, mismatched_names = {}, [], []
    for record in annotations.records:
        if record.file is None or (record.image, record.frame) not in image_ids:
            unknown_names.append(record.image)
        elif matching.describe_size_mismatch(record):
            mismatched_names.append(record.image)
        elif record.landmarks.states.any():
            records[image_ids[record.image, record.frame]] = record
    notes = [
        f"Left out, {reason}: {format_name_list(names)}."
        for reason, names in (
            ("not being in this project", unknown_names),
            ("as the points lie outside the image", mismatched_names),
        )
        if names
    ]
    optional_choices = Choices()
    for note in annotations.notes:
        if isinstance(note, OptionNote):
            optional_choices |= note.choices
            notes.append(f"{note.reason}.")
        else:
            notes.append(note)
    return replace(
        plan,
        annotations=annotations,
        records=records,
        optional_choices=optional_choices,
        notes=tuple(notes),
    )
