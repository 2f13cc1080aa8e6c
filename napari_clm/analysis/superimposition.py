"""Superimpose a subject's time points on a line, registered at its first point, without scaling."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from napari_clm.analysis.geometry import SchemeGeometry
from napari_clm.analysis.study_statistics import Study, format_record_name
from napari_clm.analysis.study_tables import StudyTable, build_table
from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_name_list
from napari_clm.core.frozen_model import ComplexArray, FloatArray
from napari_clm.core.scheme import Scheme
from napari_clm.io.formats.records import LabelStatus, Record, normalize_name
from napari_clm.methods.pose import as_complex, as_points

type LineLike = str | tuple[str, str]

# An image without a mirror mark is reflected if that divides its squared residual by this.
MIN_REFLECTION_GAIN = 4


class Tracing(NamedTuple):
    """One time point: its image, and its (n, 2) points in the superimposition's frame."""

    record: Record
    points: FloatArray

    @property
    def label(self) -> str:
        """The time point, marked if its points are not accepted."""
        label = self.record.time_point or self.record.image
        if self.record.needs_review:
            return f"{label} (flagged for review)"
        return label if self.record.status is LabelStatus.ACCEPTED else f"{label} (unchecked)"


@dataclass(frozen=True, eq=False)
class Superimposition:
    """A subject's tracings in the frame of one image: (row, column) times its pixel size.

    Attributes
    ----------
    scheme : Scheme
    tracings : tuple of Tracing
        In chronological order.
    line_name : str
    line : (2, 2) array
        The registration point, and a second point of the line.
    unit : str
        "mm", or "px" if no image is calibrated.
    """

    scheme: Scheme
    tracings: tuple[Tracing, ...]
    line_name: str
    line: FloatArray
    unit: str

    @property
    def title(self) -> str:
        return f"{self.tracings[0].record.group}, superimposed on {self.line_name}"

    def list_polylines(self, tracing: Tracing) -> list[FloatArray]:
        """List the (k, 2) polylines that depict `tracing`: its outlines and lines."""
        scheme, points = self.scheme, tracing.points
        paths = [outline.path for outline in scheme.outlines] + list_landmark_pairs(scheme)
        return [points[scheme.get_indices(path)] for path in paths]

    def make_table(self) -> StudyTable:
        """Tabulate each landmark's displacement between each two time points.

        It is positive along the line from its first point, and across it towards the side that
        the landmarks' centroid is on. So mirroring changes nothing.
        """
        origin, end = as_complex(self.line)
        direction = (end - origin) / abs(end - origin)
        centroid = np.nanmean(as_complex(self.tracings[0].points))
        side = np.copysign(1, ((centroid - origin) / direction).imag)
        rows = [
            {
                "Landmark": name,
                f"Along ({self.unit})": offset.real,
                f"Across ({self.unit})": float(side * offset.imag),
                f"Distance ({self.unit})": abs(offset),
                "From": before.label,
                "To": after.label,
            }
            for before, after in combinations(self.tracings, 2)
            for name, offset in zip(
                self.scheme.landmarks,
                (as_complex(after.points - before.points) / direction).tolist(),
                strict=True,
            )
        ]
        return build_table(rows, [None] * len(rows), ())


def list_landmark_pairs(scheme: Scheme) -> list[tuple[str, ...]]:
    """List the pairs of landmarks that the scheme's constructions and measurements join."""
    pairs: list[tuple[str, ...]] = [item.of for item in scheme.constructions if item.kind == "line"]
    for item in scheme.measurements:
        if item.kind == "distance":
            pairs.append(item.of)
        elif item.kind == "angle" and len(item.of) == 3:
            pairs += [item.of[:2], item.of[1:]]
        elif item.kind in ("angle", "signed_angle", "line_distance"):
            pairs += [names for names in scheme.group_operands(item) if len(names) == 2]
    unique_pairs: dict[frozenset[str], tuple[str, ...]] = {}
    for pair in pairs:
        if len(pair) == 2 and all(name in scheme.index_by_name for name in pair):
            unique_pairs.setdefault(frozenset(pair), pair)
    return list(unique_pairs.values())


def list_line_names(scheme: Scheme) -> list[str]:
    """List the scheme's named lines."""
    return [name for name, kind in scheme.geometry_types.items() if kind == "line"]


def select_subject_records(study: Study, subject: str) -> list[Record]:
    """Return the first usable image of each time point of `subject`, in chronological order."""
    observations = [item for item in study.observations if item.visit.subject == subject]
    if len({item.visit.group for item in observations}) > 1:
        raise ClmError(
            f"Subject {subject!r} is in several groups; give each person their own name."
        )
    if len(observations) > 1:
        return [item.records[0] for item in observations]
    reasons = [
        f"{format_record_name(record)} ({reason})"
        for record, reason in study.exclusions
        if record.group == subject
    ]
    if not (observations or reasons):
        subjects = [*dict.fromkeys(filter(None, (r.group for r in study.measurements.records)))]
        hint = f"the subjects are {format_name_list(subjects)}" if subjects else "none is set"
        raise ClmError(f"There is no subject {subject!r}; {hint}.")
    hint = f" Not included: {format_name_list(reasons)}." if reasons else ""
    raise ClmError(f"Subject {subject!r} needs two time points to superimpose.{hint}")


def superimpose_records(
    scheme: Scheme, records: Sequence[Record], line: LineLike, reference_index: int = 0
) -> Superimposition:
    """Rotate and translate each record so that its `line` lies on that of the reference.

    Parameters
    ----------
    scheme : Scheme
        Of 2-D images.
    records : sequence of Record
        Each with its `calibration`, as in `StudyMeasurements.records`.
    line : str or (str, str)
        A named line; or two points, as a pair or as "first,second". Short labels work too.
    reference_index : int
        The record that stays as it is.
    """
    if scheme.ndim != 2:
        raise ClmError("Superimposition on a line needs 2-D images, but these are volumes.")
    names = resolve_line(scheme, line)
    line_name = "-".join(map(scheme.get_short_label, names)) if len(names) == 2 else names[0]
    units, positions, lines = {}, [], []
    for record in records:
        assert record.calibration is not None
        calibration = record.calibration.resolve_for_points(record.landmarks.points)
        units[calibration.unit] = record.image
        geometry = SchemeGeometry(scheme, record.landmarks.points * calibration.unit_spacing)
        lines.append(np.reshape([geometry[name] for name in names], (2, 2)))
        origin, end = as_complex(lines[-1])
        if not abs(end - origin) > 0:
            raise ClmError(f"{record.image}: {line_name} lacks a point, or its points coincide.")
        direction = (end - origin) / abs(end - origin)
        positions.append((as_complex(geometry.points) - origin) / direction)
    if len(units) > 1:
        raise ClmError(f"{units['px']} is not calibrated, but {units['mm']} is; calibrate both.")
    origin, end = as_complex(lines[reference_index])
    tracings = []
    for record, position in zip(records, positions, strict=True):
        is_marked = record.is_mirrored != records[reference_index].is_mirrored
        oriented = _orient_points(position, positions[reference_index], is_marked)
        tracings.append(
            Tracing(record, as_points(origin + oriented * (end - origin) / abs(end - origin)))
        )
    return Superimposition(scheme, tuple(tracings), line_name, lines[reference_index], min(units))


def _orient_points(points: ComplexArray, reference: ComplexArray, is_marked: bool) -> ComplexArray:
    """Reflect `points` in the real axis if `is_marked`, unless the shapes clearly disagree."""
    expected, opposite = (points.conj(), points) if is_marked else (points, points.conj())
    residuals = [np.nansum(abs(candidate - reference) ** 2) for candidate in (expected, opposite)]
    return opposite if residuals[0] > MIN_REFLECTION_GAIN * residuals[1] else expected


def resolve_line(scheme: Scheme, line: LineLike) -> tuple[str, ...]:
    """Return the name of one line or the names of two points, or raise `ClmError`."""
    types = scheme.geometry_types
    spellings = {label: name for name, label in scheme.short_labels.items()}
    spellings |= {name: name for name in types}
    loose_spellings = {normalize_name(text): name for text, name in spellings.items()}
    candidates = [(line,), line.split(","), line.split("-")] if isinstance(line, str) else [line]
    for texts in candidates:
        names = tuple(
            spellings.get(text.strip()) or loose_spellings.get(normalize_name(text), "")
            for text in texts
        )
        if [types.get(name) for name in names] in (["line"], ["point", "point"]):
            return names
    lines = list_line_names(scheme)
    raise ClmError(
        f"line {line!r} is not in the scheme; give two landmarks, as "
        f"{','.join(scheme.landmarks[:2])}" + (f", or one of {', '.join(lines)}." if lines else ".")
    )
