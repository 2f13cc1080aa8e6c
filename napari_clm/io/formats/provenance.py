"""Encode origins, the review flag and its reasons as text, for formats that allow extra fields."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from napari_clm.core.landmarks import Origin
from napari_clm.core.review import (
    ReviewKind,
    ReviewReason,
    ReviewReasons,
    format_reasons,
    merge_reasons,
    parse_reasons,
)
from napari_clm.io.formats.records import Record, normalize_name

PROVENANCE_FIELDS = ("origins", "review", "review_reason")
POINT_FIELDS = ("origin", "review", "review_reason")
OTHER_POINTS = "other_points"  # The reason cell of a point whose image is flagged for other points.
ORIGINS = {origin.name.lower(): origin for origin in Origin}
REVIEW_FLAGS = dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y"), True) | dict.fromkeys(
    ("0", "0.0", "0,0", "false", "no", "n"), False
)


@lru_cache
def parse_origin(text: str) -> Origin | None:
    """Parse the name of an origin, compared after `normalize_name`; None if it is unknown."""
    return ORIGINS.get(normalize_name(text))


@lru_cache
def parse_review_flag(text: str) -> bool | None:
    """Parse a key of `REVIEW_FLAGS`, compared after `normalize_name`; None if it is unknown."""
    return REVIEW_FLAGS.get(normalize_name(text))


def has_provenance(records: Sequence[Record]) -> bool:
    """Test whether any record has a model's point or a review flag."""
    return any(record.landmarks.from_model.any() or record.needs_review for record in records)


def format_provenance(record: Record) -> dict[str, str | int]:
    """Return the values of `PROVENANCE_FIELDS`.

    `origins` is a word for each landmark or one word for all, `review` is 0 or 1, and
    `review_reason` identifies landmarks by their 1-based number.
    """
    words = [Origin(code).name.lower() for code in record.landmarks.origins]
    origins = " ".join(words[:1] if len(set(words)) == 1 else words)
    reasons = format_reasons(record.review_reasons, range(1, len(words) + 1))
    return {"origins": origins, "review": int(record.needs_review), "review_reason": reasons}


def apply_provenance(record: Record, origins: str, review: str, review_reason: str) -> Record:
    """Set the values of `format_provenance` on `record`.

    `origins` without any known word is unrelated data, and leaves the points manual. A mix of known
    and unknown words raises `ValueError`.
    """
    landmarks = record.landmarks
    parsed = list(map(parse_origin, origins.split()))
    codes = [origin for origin in parsed if origin is not None]
    if codes and None in parsed:
        word = origins.split()[parsed.index(None)]
        raise ValueError(f"origin {word!r} of {record.image} is not one of {', '.join(ORIGINS)}")
    if any(codes):
        if len(codes) not in (1, len(landmarks)):
            raise ValueError(f"{record.image} has {len(codes)} origins for {len(landmarks)} points")
        landmarks = replace(landmarks, origins=np.multiply(codes, landmarks.has_position))
    needs_review = bool(parse_review_flag(review))
    reasons = parse_reasons(review_reason, range(1, len(landmarks) + 1)) if needs_review else ()
    return replace(record, landmarks=landmarks, needs_review=needs_review, review_reasons=reasons)


def format_point_provenance(record: Record) -> list[dict[str, str]]:
    """Return each landmark's values of `POINT_FIELDS`, for formats with fields per point."""
    reasons = format_reason_cells(record.review_reasons, len(record.landmarks))
    review = str(int(record.needs_review))
    return [
        {"origin": Origin(code).name.lower(), "review": review, "review_reason": reason}
        for code, reason in zip(record.landmarks.origins, reasons, strict=True)
    ]


def apply_point_provenance(record: Record, point_fields: Sequence[Mapping[str, str]]) -> Record:
    """Set the values of `format_point_provenance` on `record`.

    A point without an origin is manual. The fields of a landmark without a position are ignored.
    """
    point_fields = [
        fields if has_position else {}
        for fields, has_position in zip(point_fields, record.landmarks.has_position, strict=True)
    ]
    origins = [fields.get("origin", "") for fields in point_fields]
    if any(parse_origin(word) is not None for word in origins):
        record = apply_provenance(record, " ".join(word or "manual" for word in origins), "", "")
    if not any(parse_review_flag(fields.get("review", "")) for fields in point_fields):
        return record
    reasons = parse_reason_cells([fields.get("review_reason") or None for fields in point_fields])
    return replace(record, needs_review=True, review_reasons=reasons)


def format_text_fields(fields: Mapping[str, str | int]) -> list[str]:
    """Format each of `fields` as ``name: [value]``, for a free-text comment or description."""
    return [f"{name}: [{value}]" for name, value in fields.items()]


def parse_text_fields(text: str) -> dict[str, str]:
    """Return the fields of `format_text_fields` that occur in `text`."""
    return dict(re.findall(r"\b(\w+): \[([^][]*)\]", text))


def format_reason_cells(reasons: ReviewReasons, landmark_count: int) -> list[str]:
    """Return each landmark's `review_reason` cell, for a table with one row per point.

    A cell lists the kinds that apply to the whole image or to that landmark.
    """
    kinds: list[list[str]] = [[] for _ in range(landmark_count)]
    for reason in reasons:
        for index in reason.landmark_indices or range(landmark_count):
            kinds[index].append(reason.kind)
    return ["; ".join(row) or (OTHER_POINTS if reasons else "") for row in kinds]


def parse_reason_cells(cells: Sequence[str | None]) -> ReviewReasons:
    """Invert `format_reason_cells`; None stands for a landmark without a row.

    Unknown words are skipped. A kind in every row applies to the whole image, unless it reports
    points outside the image.
    """
    reasons = merge_reasons(
        ReviewReason(reason.kind, (index,))
        for index, cell in enumerate(cells)
        for reason in parse_reasons(cell or "", ())
    )
    row_count = len(cells) - cells.count(None)
    return tuple(
        ReviewReason(reason.kind)
        if len(reason.landmark_indices) == row_count and reason.kind is not ReviewKind.OUTSIDE_IMAGE
        else reason
        for reason in reasons
    )
