"""Replace DICOM patient identifiers by codes, and dates by time points and intervals.

Identifiers and dates never leave this module. A code is a serial number, so it cannot be traced
back; a patient keeps it because their earlier images already have it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from itertools import count
from pathlib import Path
from typing import NamedTuple

from napari_clm.core.errors import FileError
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.core.visit import CODE_PATTERN, NO_VISIT, Visit
from napari_clm.io.images.dicom import DicomReader
from napari_clm.io.images.discovery import iter_image_paths
from napari_clm.io.images.reader_cache import get_reader

DATE_KEYWORDS = ("StudyDate", "SeriesDate", "AcquisitionDate", "ContentDate")


class _Identity(NamedTuple):
    patient_id: str
    issuer: str
    birth_date: str
    study_date: date | None


def read_dicom_visits(
    paths: Sequence[Path | None], current: Sequence[Visit], progress: Progress = ignore_progress
) -> list[Visit]:
    """Give each patient a code (S001), and each of their dates a time point (T1) and a day.

    Parameters
    ----------
    paths
        Each image's file, or the directory of its series; None if it is missing.
    current
        Each image's present visit. Its code is kept, and so is its time point unless an earlier
        image of the patient has been added.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    list of Visit
        `NO_VISIT` for an image that is not DICOM or has no Patient ID.
    """
    identities: dict[int, _Identity] = {}
    indices_by_patient: dict[str, list[int]] = defaultdict(list)
    for index, path in enumerate(paths):
        progress(index / len(paths), "Reading DICOM headers")
        if path is None or (identity := _read_identity(path)) is None:
            continue
        indices = indices_by_patient[identity.patient_id]
        _require_same_patient(path, identity, [identities[other] for other in indices])
        identities[index] = identity
        indices.append(index)
    patients = list(indices_by_patient.values())
    visits = [NO_VISIT] * len(paths)
    for indices, code in zip(patients, _iter_codes(patients, current), strict=True):
        dates = {index: value for index in indices if (value := identities[index].study_date)}
        kept_labels = {
            value: label
            for index, value in dates.items()
            if current[index].subject == code and current[index].day is not None
            if (label := current[index].time_point)
        }
        labels = _label_dates(sorted(set(dates.values())), kept_labels)
        for index in indices:
            visits[index] = Visit(code)
        for index, value in dates.items():
            visits[index] = Visit(code, labels[value], None, (value - min(labels)).days)
    return visits


def _read_identity(path: Path) -> _Identity | None:
    try:
        reader = get_reader(next(iter_image_paths(path), path) if path.is_dir() else path)
    except FileError:  # A damaged image is reported where its pixels are needed.
        return None
    if not isinstance(reader, DicomReader):
        return None
    patient_id, issuer, birth_date, *date_texts = map(
        reader.get_text, ("PatientID", "IssuerOfPatientID", "PatientBirthDate", *DATE_KEYWORDS)
    )
    study_date = None
    for text in reversed(date_texts):
        with suppress(ValueError):
            study_date = date.fromisoformat(text.replace(".", ""))  # ACR-NEMA wrote yyyy.mm.dd.
    return _Identity(patient_id, issuer, birth_date, study_date) if patient_id else None


def _require_same_patient(path: Path, identity: _Identity, others: list[_Identity]) -> None:
    """Refuse a Patient ID that several people share, as after careless anonymization."""
    for field in ("issuer", "birth_date"):
        if len({getattr(other, field) for other in (identity, *others)} - {""}) > 1:
            raise FileError(
                path,
                f"has the Patient ID of another image, but a different {field.replace('_', ' ')}; "
                "take the subjects from the names or from a table",
            )


def _iter_codes(patients: list[list[int]], current: Sequence[Visit]) -> Iterator[str]:
    """Yield for each patient's image indices the code that only they have, or else a new one."""
    matches = [CODE_PATTERN.fullmatch(visit.subject or "") for visit in current]
    numbers = count(max((int(match[1]) for match in matches if match), default=0) + 1)
    kept_codes = [  # A subject with a day came from DICOM, though it may have been renamed since.
        visit.subject if match or visit.day is not None else None
        for visit, match in zip(current, matches, strict=True)
    ]
    codes = [{code for index in indices if (code := kept_codes[index])} for indices in patients]
    patient_counts = Counter(code for patient_codes in codes for code in patient_codes)
    for patient_codes in codes:
        unique_codes = [code for code in patient_codes if patient_counts[code] == 1]
        yield min(unique_codes) if unique_codes else f"S{next(numbers):03}"


def _label_dates(dates: list[date], kept_labels: dict[date, str]) -> dict[date, str]:
    """Number the sorted `dates`, using `kept_labels` if every other date follows them."""
    labels = {value: f"T{number}" for number, value in enumerate(dates, start=1)}
    merged = labels | kept_labels
    is_appended = set(dates[: len(kept_labels)]) == set(kept_labels)
    return merged if is_appended and len(set(merged.values())) == len(dates) else labels
