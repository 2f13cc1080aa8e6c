"""The study's table, from a project, a landmark file or a model's predictions."""

import logging
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from napari_clm.analysis.study import StudyRow, make_study_rows
from napari_clm.api.resolve import SchemeLike, resolve_data
from napari_clm.core.errors import FileError
from napari_clm.core.formatting import format_name_list
from napari_clm.core.image import VOLUME_CALIBRATION, Calibration
from napari_clm.core.landmarks import LandmarkState
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.core.review import ReviewKind, ReviewReason, merge_reasons
from napari_clm.io.formats import Annotations, FormatOptions, Record, matching
from napari_clm.io.formats.reading import DEFAULT_OPTIONS
from napari_clm.io.formats.records import LabelStatus
from napari_clm.io.images import PixelSize
from napari_clm.io.images.registry import SINGLE_FRAME_SUFFIXES
from napari_clm.io.scheme_file import list_builtin_schemes
from napari_clm.io.validation import require_utf8_name

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger("napari_clm")

UNKNOWN_SHAPE = (sys.maxsize, sys.maxsize)  # Only negative coordinates are known to be outside.


def measure(
    data: Path | str,
    *,
    scheme: SchemeLike = None,
    rater: str | None = None,
    pixel_size: PixelSize | None = None,
    options: FormatOptions = DEFAULT_OPTIONS,
    progress: Progress = ignore_progress,
) -> pd.DataFrame:
    """Compute the scheme's measurements: one row an image, one column a measurement.

    Parameters
    ----------
    data
        A project, a directory, a landmark file or the CSV that `predict` wrote.
    scheme, rater, pixel_size, options
        As for `load`.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    DataFrame
        `subject`, `time_point`, `group` and `interval_days` follow `image`, where they are known.
        After the measurements come `angle_unit` (if there are angles), `length_unit`,
        `calibration` (its source), `checked`, `points`, `review`, `review_reason` and
        `estimated`.
    """
    import pandas as pd

    path = Path(data)
    annotations = resolve_data(
        path, scheme=scheme, rater=rater, pixel_size=pixel_size, options=options
    )
    return pd.DataFrame(measure_records(annotations, path, options.instance, progress))


def measure_records(
    annotations: Annotations,
    path: Path,
    instance: int | None = None,
    progress: Progress = ignore_progress,
) -> list[StudyRow]:
    """Make the rows of `measure` for the records that are not excluded. Errors name `path`.

    pandas is not used, since it takes longer to import than a study takes to measure.
    """
    require_measurements(annotations, path)
    records = prepare_records(annotations, path, instance, progress)
    units = {record.calibration.unit for record in records if record.calibration}
    if len(units) > 1 and {"length", "area"} & set(annotations.scheme.quantities.values()):
        logger.warning(
            "Some lengths are in mm and some in px: see length_unit, or give --table values "
            "for a column of each."
        )
    return make_study_rows(annotations.scheme, records)


def require_measurements(annotations: Annotations, path: Path) -> None:
    """Raise `FileError` for `path` if the scheme has no measurements."""
    if not annotations.scheme.measurements:
        raise FileError(
            path,
            "its scheme has no measurements; give --scheme with a file that has some, or with "
            f"one of {', '.join(list_builtin_schemes())}",
        )


def prepare_records(
    annotations: Annotations,
    path: Path,
    instance: int | None = None,
    progress: Progress = ignore_progress,
) -> list[Record]:
    """Return the records that are not excluded, each with the `calibration` to measure it with."""
    records = tuple(record for record in annotations.records if not record.is_excluded)
    if not records:
        raise FileError(path, "has no images to measure")
    annotations = matching.select_instance(replace(annotations, records=records), instance)
    for note in annotations.notes:
        logger.warning(note)
    if outdated := [record.image for record in records if record.is_outdated]:
        logger.warning(
            "Not measured, changed after being labelled; check the points and accept again: "
            f"{format_name_list(outdated)}."
        )
    check_missing_images(annotations)
    prepared_records = []
    for index, record in enumerate(annotations.records):
        progress(index / len(annotations.records), "Measuring")
        require_utf8_name(record.image)
        prepared_records.append(prepare_record(record))
    return prepared_records


def check_missing_images(annotations: Annotations) -> None:
    """Allow points to be measured without their image, unless its file may hold a calibration."""
    missing = [
        record
        for record in annotations.records
        if record.file is None and not _has_points_in_mm(record)
    ]
    for record in missing:
        if record.calibration is None and not record.image.lower().endswith(SINGLE_FRAME_SUFFIXES):
            raise FileError(
                record.annotation_path,
                f"image {record.image!r}, which may hold its pixel size, was not found; "
                "give --images FOLDER or --pixel-size MM",
            )
    if missing:
        names = format_name_list([record.image for record in missing])
        logger.warning(f"Not found, and taken to have square pixels: {names}. See --images.")


def _has_points_in_mm(record: Record) -> bool:
    """Return whether the points need no image: those of a volume, unless it is a TIFF stack."""
    return record.landmarks.ndim == 3 and not record.image.lower().endswith((".tif", ".tiff"))


def prepare_record(record: Record) -> Record:
    """Set the calibration to measure with, or None where there must be no values.

    A point outside the image was not seen there. Unless it is marked as estimated it is
    dropped, and the record is flagged. Without the image, the review reasons identify such points.
    """
    if record.status in (LabelStatus.NONE, LabelStatus.OUTDATED):
        return replace(record, calibration=None, needs_review=record.is_outdated)
    landmarks = record.landmarks
    if record.file is None:
        is_volume = landmarks.ndim == 3
        calibration = record.calibration or (VOLUME_CALIBRATION if is_volume else Calibration())
        is_outside = record.is_predicted_outside
        if not is_volume:
            is_outside = is_outside | landmarks.find_outside(UNKNOWN_SHAPE) & landmarks.is_predicted
    else:
        try:
            header = record.file.read_header()
        except FileError as error:  # A damaged image must not prevent measuring the others.
            logger.warning(f"{error}; its measurements are left empty")
            return replace(record, calibration=None)
        calibration = header.calibration
        is_outside = header.find_outside(landmarks)
        is_outside &= landmarks.states != LandmarkState.ESTIMATED
    if not is_outside.any():
        return replace(record, calibration=calibration)
    reason = ReviewReason(ReviewKind.OUTSIDE_IMAGE, tuple(is_outside.nonzero()[0].tolist()))
    return replace(
        record,
        landmarks=replace(landmarks, points=landmarks.select_points(~is_outside).points),
        calibration=None if matching.describe_size_mismatch(record) else calibration,
        needs_review=True,
        review_reasons=merge_reasons([*record.review_reasons, reason]),
    )
