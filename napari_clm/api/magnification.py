"""Apply a typed radiographic magnification factor to records."""

from contextlib import suppress
from dataclasses import replace

from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.formatting import format_name_list
from napari_clm.core.image import Magnification
from napari_clm.io.formats import Annotations, Record
from napari_clm.io.images import ImageFile

NOT_MAGNIFIED = "Lengths are in pixels, or already at the patient's scale"


def can_correct_magnification(file: ImageFile) -> bool:
    """Return whether a typed factor would apply to `file`; False if it cannot be read."""
    with suppress(FileError):
        return file.read_calibration().can_be_magnified
    return False


def apply_magnification(annotations: Annotations, factor: float) -> Annotations:
    """Correct the records for `factor`, in place of any other. Raises `ClmError` if none can be."""
    records, skipped_names = [], []
    for record in annotations.records:
        corrected = _correct_record(record, factor)
        records.append(corrected or record)
        skipped_names += [] if corrected else [record.image]
    notes = annotations.notes
    if skipped_names:
        cause = f"{NOT_MAGNIFIED}: {format_name_list(skipped_names)}."
        if len(skipped_names) == len(records):
            raise ClmError(f"--magnification {factor:g} would have no effect. {cause}")
        notes += (f"--magnification {factor:g} does not apply to every image. {cause}",)
    return replace(annotations, records=tuple(records), notes=notes)


def _correct_record(record: Record, factor: float) -> Record | None:
    if record.file:
        if can_correct_magnification(record.file):
            return replace(record, file=replace(record.file, magnification=factor))
    elif record.calibration and record.calibration.can_be_magnified:
        calibration = record.calibration.with_magnification(Magnification(factor, "typed"))
        return replace(record, calibration=calibration)
    return None
