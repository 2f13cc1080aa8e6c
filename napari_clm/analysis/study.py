"""The study's table: one row an image, one column a measurement."""

from collections.abc import Sequence
from typing import Any

from napari_clm.analysis.measurements import get_selection_columns, measure_images
from napari_clm.core.landmarks import LandmarkState
from napari_clm.core.review import format_reasons
from napari_clm.core.scheme import Scheme
from napari_clm.core.visit import VISIT_COLUMNS
from napari_clm.io.formats.records import LabelStatus, Record

DECIMALS = 4
RESERVED_COLUMNS = (
    *("image", "frame", "angle_unit", "length_unit"),
    *("calibration", "checked", "points", "review", "review_reason", "estimated"),
)

type StudyRow = dict[str, Any]


def make_study_rows(scheme: Scheme, records: Sequence[Record]) -> list[StudyRow]:
    """Measure each record with its `calibration`; a record without one has empty values.

    Lengths are in the row's `length_unit`, areas in its square, and angles in degrees.
    """
    has_frames = any(record.frame is not None for record in records)
    visit_columns = {
        name: index
        for index, name in enumerate(VISIT_COLUMNS)
        if any(record.visit[index] is not None for record in records)
    }
    has_notes = any(record.note for record in records)
    reserved = {*RESERVED_COLUMNS, *visit_columns, *(["note"] if has_notes else [])}
    columns = [f"{name} (value)" if name in reserved else name for name in scheme.quantities]
    angle_unit = {"angle_unit": "degrees"} if "angle" in scheme.quantities.values() else {}
    rows: list[StudyRow] = []
    values, selections = measure_images(
        scheme,
        [record.landmarks.points for record in records],
        [record.calibration for record in records],
    )
    selection_columns = get_selection_columns(scheme)
    for index, record in enumerate(records):
        landmarks, calibration, status = record.landmarks, record.calibration, record.status
        rounded_values = [round(value, DECIMALS) for value in values[index].tolist()]
        estimated = (landmarks.states == LandmarkState.ESTIMATED).nonzero()[0]
        rows.append(
            {
                "image": record.image,
                **({"frame": record.frame} if has_frames else {}),
                **{name: record.visit[index] for name, index in visit_columns.items()},
                **dict(zip(columns, rounded_values, strict=True)),
                **{column: selections[name][index] for name, column in selection_columns.items()},
                **angle_unit,
                "length_unit": calibration.unit if calibration else "",
                "calibration": calibration.label if calibration else "",
                "checked": status is LabelStatus.ACCEPTED,
                "points": status.value,
                "review": int(record.needs_review),
                "review_reason": format_reasons(record.review_reasons, scheme.landmarks),
                "estimated": "; ".join(scheme.landmarks[i] for i in estimated),
                **({"note": record.note} if has_notes else {}),
            }
        )
    return rows
