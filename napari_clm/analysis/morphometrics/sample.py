"""Select the records of a shape analysis, and convert their points to comparable coordinates."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_clm.analysis.study_statistics import Inclusion, format_record_name
from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_count, format_name_list
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Calibration
from napari_clm.core.scheme import Scheme
from napari_clm.io.formats.records import LabelStatus, Record

MIN_IMAGES = 3
MIN_LANDMARKS = 3


@dataclass(frozen=True, eq=False)
class ShapeSample:
    """The images of an analysis.

    Attributes
    ----------
    scheme : Scheme
        Without the landmarks that no image has.
    records : tuple of Record
        Their landmarks are still in the order of DATA's scheme, `landmark_names`.
    landmark_names : tuple of str
    calibrations : tuple of Calibration
    shapes : (images, landmarks, ndim) array
        In each calibration's unit, with mirroring undone, and NaN for a missing point. The axes
        are (x right, y up) in 2-D, as in TPS files, and RAS in 3-D.
    notes : tuple of str
        Messages that name what was left out.
    """

    scheme: Scheme
    records: tuple[Record, ...]
    landmark_names: tuple[str, ...]
    calibrations: tuple[Calibration, ...]
    shapes: FloatArray
    notes: tuple[str, ...]

    def format_summary(self) -> str:
        """Return the counts of images by provenance, and of landmarks, as one sentence."""
        accepted_count = sum(record.status is LabelStatus.ACCEPTED for record in self.records)
        flagged_count = sum(record.needs_review for record in self.records)
        parts = [f"{accepted_count:,} accepted"]
        if unchecked_count := len(self.records) - accepted_count:
            parts.append(f"{unchecked_count:,} unchecked")
        if flagged_count:
            parts.append(f"{flagged_count:,} flagged for review")
        return f"{len(self.records):,} images ({', '.join(parts)}), {len(self.scheme):,} landmarks."


def select_sample(scheme: Scheme, records: Sequence[Record], selection: Inclusion) -> ShapeSample:
    """Select the usable `records`, whose `calibration` is None if their points are not valid.

    Raises `ClmError` if there are too few images or landmarks.
    """
    names_by_reason = defaultdict(list)
    candidates = []
    for record in records:
        if record.status is LabelStatus.NONE:
            continue
        if reason := _get_rejection_reason(record, selection):
            names_by_reason[reason].append(format_record_name(record))
        else:
            candidates.append(record)
    has_position = np.array([record.landmarks.has_position for record in candidates], dtype=bool)
    has_position = has_position.reshape(len(candidates), len(scheme))
    min_point_count = max(has_position.any(axis=0).sum() / 2, MIN_LANDMARKS)
    selected, calibrations, shapes = [], [], []
    for record, point_count in zip(candidates, has_position.sum(axis=1), strict=True):
        assert record.calibration is not None
        points = record.landmarks.points
        if point_count < min_point_count:
            names_by_reason["with too few points"].append(format_record_name(record))
        elif (np.nanmin(points, axis=0) == np.nanmax(points, axis=0)).all():
            names_by_reason["whose points all coincide"].append(format_record_name(record))
        else:
            selected.append(record)
            calibrations.append(record.calibration.resolve_for_points(points))
            shapes.append(_convert_points(points, calibrations[-1], record.is_mirrored))
    notes = [
        f"Left out {format_count(len(names), 'image')} {reason}: {format_name_list(names)}."
        for reason, names in names_by_reason.items()
    ]
    if len(selected) < MIN_IMAGES:
        problem = (
            f"Shape statistics need {MIN_IMAGES} images with at least {MIN_LANDMARKS} landmarks, "
            f"got {len(selected)}."
        )
        raise ClmError(" ".join([problem, *notes]))
    stacked_shapes = np.array(shapes)
    is_unused = np.isnan(stacked_shapes[..., 0]).all(axis=0)
    unused_names = [scheme.landmarks[index] for index in is_unused.nonzero()[0]]
    if unused_names:
        notes.append(f"Left out the landmarks that no image has: {format_name_list(unused_names)}.")
    return ShapeSample(
        scheme.select_landmarks(set(scheme.landmarks) - set(unused_names)),
        tuple(selected),
        scheme.landmarks,
        tuple(calibrations),
        stacked_shapes[:, ~is_unused],
        tuple(notes),
    )


def _get_rejection_reason(record: Record, selection: Inclusion) -> str | None:
    if record.status is LabelStatus.OUTDATED:
        return "that changed after being labelled"
    if record.calibration is None:
        return "that cannot be read, or whose points lie outside it"
    if selection is Inclusion.ACCEPTED and record.status is not LabelStatus.ACCEPTED:
        return "without accepted labels"
    if selection is not Inclusion.ALL and record.needs_review:
        return "flagged for review"
    return None


def _convert_points(points: FloatArray, calibration: Calibration, is_mirrored: bool) -> FloatArray:
    converted = points * calibration.unit_spacing
    if points.shape[1] == 2:
        converted = converted[:, ::-1] * (1, -1)
    if is_mirrored:
        converted[:, 0] *= -1
    return converted
