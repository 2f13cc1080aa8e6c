"""The changes between time points, and the statistics of groups. Subjects are the units."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import combinations, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_clm.analysis.study_measurements import StudyColumn, StudyMeasurements
from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_count, format_name_list
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.visit import Visit, get_time_point_sort_key
from napari_clm.io.formats.records import LabelStatus, Record
from napari_clm.io.images.discovery import get_natural_sort_key

if TYPE_CHECKING:
    from napari_clm.analysis.study_tables import StudyTable

CONFIDENCE = 0.95


class Inclusion(StrEnum):
    """Which of a model's unchecked predictions enter the changes and statistics."""

    ACCEPTED = "accepted"
    UNFLAGGED = "unflagged"
    ALL = "all"


@dataclass(frozen=True, eq=False)
class Observation:
    """One subject at one time point.

    Attributes
    ----------
    visit : Visit
    values : (k,) array
        One for each `StudyColumn`: the mean over `records`.
    records : tuple of Record
        Its images; more than one only if there are duplicates.
    """

    visit: Visit
    values: FloatArray
    records: tuple[Record, ...]

    @property
    def is_checked(self) -> bool:
        """Whether a person has accepted all its points."""
        return all(record.status is LabelStatus.ACCEPTED for record in self.records)

    @property
    def needs_review(self) -> bool:
        return any(record.needs_review for record in self.records)


class Change(NamedTuple):
    """Two observations of one subject, in chronological order."""

    before: Observation
    after: Observation

    @property
    def values(self) -> FloatArray:
        """The (k,) differences, `after` minus `before`."""
        return self.after.values - self.before.values

    @property
    def interval_days(self) -> int | None:
        first, last = self.before.visit.day, self.after.visit.day
        return None if first is None or last is None else last - first

    @property
    def is_checked(self) -> bool:
        return self.before.is_checked and self.after.is_checked

    @property
    def needs_review(self) -> bool:
        return self.before.needs_review or self.after.needs_review


class Summary(NamedTuple):
    """A sample's mean, SD (n - 1) and Student's t interval of the mean. NaN where undefined."""

    subject_count: int
    mean: float
    sd: float
    lower: float
    upper: float


class Statistic(NamedTuple):
    """One measurement in one group: at `time_point`, or its change since `baseline`."""

    column: StudyColumn
    group: str | None
    baseline: str | None
    time_point: str | None
    summary: Summary
    unchecked_count: int
    flagged_count: int


class Exclusion(NamedTuple):
    """An image that is not in the changes and statistics."""

    record: Record
    reason: str


@dataclass(frozen=True, eq=False)
class Study:
    """The measurements of a study, by image, by subject and by group.

    Attributes
    ----------
    measurements : StudyMeasurements
        Of every image that is not left out of its project.
    observations : tuple of Observation
        By group, subject and time point.
    changes : tuple of Change
        From a subject's first and previous time point to each later one.
    statistics : tuple of Statistic
    exclusions : tuple of Exclusion
    notes : tuple of str
        Sentences on what was excluded, averaged or assumed.
    """

    measurements: StudyMeasurements
    observations: tuple[Observation, ...]
    changes: tuple[Change, ...]
    statistics: tuple[Statistic, ...]
    exclusions: tuple[Exclusion, ...]
    notes: tuple[str, ...]

    def make_table(self, name: str, analysis: str | None = None) -> StudyTable:
        """Make the table "values", "changes", "statistics" or "exclusions".

        With `analysis`, a key of `Scheme.analyses`, it has only that analysis's measurements.
        """
        from napari_clm.analysis.study_tables import make_study_table

        return make_study_table(self, name, analysis)


def analyze_study(
    measurements: StudyMeasurements,
    include: Inclusion = Inclusion.UNFLAGGED,
    excluded_records: tuple[Record, ...] = (),
) -> Study:
    """Compute the changes and statistics of `measurements`.

    `excluded_records` are the images that their project leaves out, which are only listed.
    """
    indices_by_visit, exclusions = _select_images(measurements, include)
    exclusions += [Exclusion(record, "left out of the project") for record in excluded_records]
    observations = [
        _make_observation(measurements, visit, indices_by_visit[visit])
        for visit in sorted(indices_by_visit, key=get_visit_sort_key)
    ]
    changes = _list_changes(observations)
    return Study(
        measurements,
        tuple(observations),
        tuple(changes),
        tuple(_iter_statistics(measurements.columns, observations, changes)),
        tuple(exclusions),
        tuple(_iter_notes(measurements, observations, exclusions)),
    )


def parse_inclusion(include: Inclusion | str) -> Inclusion:
    """Return the member of `Inclusion` with the value `include`, or raise `ClmError`."""
    if include not in Inclusion:
        raise ClmError(f"include must be one of {', '.join(Inclusion)}, got {include!r}.")
    return Inclusion(include)


def fill_study_groups(records: Sequence[Record]) -> list[Record]:
    """Give a record without a study group that of its subject's other records, if they agree."""
    groups_by_subject = defaultdict(set)
    for record in records:
        if record.group and record.study_group:
            groups_by_subject[record.group].add(record.study_group)
    return [
        replace(record, study_group=min(groups))
        if len(groups := groups_by_subject.get(record.group or "", ())) == 1
        else record
        for record in records
    ]


def summarize_sample(values: FloatArray) -> Summary:
    """Summarize the (n,) `values` that are not NaN, with a `CONFIDENCE` interval."""
    from scipy.special import stdtrit

    values = values[~np.isnan(values)]
    count = len(values)
    mean = float(values.mean()) if count else math.nan
    if count < 2:
        return Summary(count, mean, math.nan, math.nan, math.nan)
    sd = float(values.std(ddof=1))
    margin = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * sd / math.sqrt(count)
    return Summary(count, mean, sd, mean - margin, mean + margin)


def get_visit_sort_key(visit: Visit) -> tuple[object, ...]:
    """Return a key that orders by group, then subject, then time point."""
    return (
        get_natural_sort_key(visit.group or ""),
        get_natural_sort_key(visit.subject or ""),
        get_time_point_sort_key(visit.time_point or ""),
    )


def format_record_name(record: Record) -> str:
    """Return the image name of `record`, with its frame index if it has one."""
    return record.image if record.frame is None else f"{record.image}, frame {record.frame}"


def _select_images(
    measurements: StudyMeasurements, include: Inclusion
) -> tuple[dict[Visit, list[int]], list[Exclusion]]:
    """Return the indices of the usable images by visit (without its day), and the others."""
    records = measurements.records
    has_subjects = any(record.group for record in records)
    has_time_points = any(record.time_point for record in records)
    indices_by_visit, exclusions = defaultdict(list), []
    for index, record in enumerate(records):
        reason = _get_exclusion_reason(record, measurements.values[index], include)
        if has_subjects and not record.group:
            reason = reason or "no subject"
        if has_time_points and not record.time_point:
            reason = reason or "no time point"
        if reason:
            exclusions.append(Exclusion(record, reason))
            continue
        visit = Visit(record.group or record.image, record.time_point, record.study_group)
        indices_by_visit[visit].append(index)
    for indices in indices_by_visit.values():
        if accepted := [i for i in indices if records[i].status is LabelStatus.ACCEPTED]:
            reason = "unchecked duplicate of an accepted image"
            exclusions += [Exclusion(records[i], reason) for i in sorted({*indices} - {*accepted})]
            indices[:] = accepted
    return indices_by_visit, exclusions


def _get_exclusion_reason(record: Record, values: FloatArray, include: Inclusion) -> str | None:
    if record.status is LabelStatus.NONE:
        return "no points yet"
    if record.status is LabelStatus.OUTDATED:
        return "changed after being labelled"
    if record.calibration is None or (values.size and np.isnan(values).all()):
        return "nothing could be measured"
    if record.needs_review and include is not Inclusion.ALL:
        return "flagged for review"
    if record.status is not LabelStatus.ACCEPTED and include is Inclusion.ACCEPTED:
        return "not accepted"
    return None


def _make_observation(
    measurements: StudyMeasurements, visit: Visit, indices: list[int]
) -> Observation:
    records, values = tuple(measurements.records[i] for i in indices), measurements.values[indices]
    counts = (~np.isnan(values)).sum(axis=0)
    means = np.nansum(values, axis=0) / np.where(counts, counts, np.nan)
    days = [record.day for record in records if record.day is not None]
    return Observation(visit._replace(day=min(days, default=None)), means, records)


def _list_changes(observations: list[Observation]) -> list[Change]:
    """Pair the sorted `observations`. A pair that one subject needs is made for all who have it."""
    series: dict[object, dict[str, Observation]] = defaultdict(dict)
    for observation in observations:
        subject, time_point, group, _ = observation.visit
        series[group, subject][time_point or ""] = observation
    pairs: set[tuple[str, str]] = set()
    for first, *others in series.values():
        pairs.update(pairwise([first, *others]), ((first, other) for other in others))
    return [
        Change(by_label[before], by_label[after])
        for by_label in series.values()
        for before, after in combinations(by_label, 2)
        if (before, after) in pairs
    ]


def _iter_statistics(
    columns: tuple[StudyColumn, ...], observations: list[Observation], changes: list[Change]
) -> Iterator[Statistic]:
    samples: dict[tuple[str, str, str], list[Observation | Change]] = defaultdict(list)
    for observation in observations:
        visit = observation.visit
        samples[visit.group or "", "", visit.time_point or ""].append(observation)
    for change in changes:
        before, after = change.before.visit, change.after.visit
        samples[after.group or "", before.time_point or "", after.time_point or ""].append(change)
    keys = sorted(
        samples,
        key=lambda key: (
            get_natural_sort_key(key[0]),
            bool(key[1]),
            *map(get_time_point_sort_key, key[1:]),
        ),
    )
    values = {key: np.array([item.values for item in samples[key]]) for key in keys}
    flags = {
        key: np.array([(not item.is_checked, item.needs_review) for item in samples[key]])
        for key in keys
    }
    for index, column in enumerate(columns):
        for key in keys:
            sample = values[key][:, index]
            if (is_known := ~np.isnan(sample)).any():
                group, baseline, time_point = (label or None for label in key)
                summary, counts = summarize_sample(sample), flags[key][is_known].sum(axis=0)
                yield Statistic(column, group, baseline, time_point, summary, *counts.tolist())


def _iter_notes(
    measurements: StudyMeasurements, observations: list[Observation], exclusions: list[Exclusion]
) -> Iterator[str]:
    records = [record for observation in observations for record in observation.records]
    if records and not any(record.group for record in records):
        yield "No subjects are set, so each file counts as one subject."
    if count := sum(record.status is not LabelStatus.ACCEPTED for record in records):
        yield f"Included with points that nobody has checked: {format_count(count, 'image')}."
    if names := [format_record_name(record) for record in records if record.needs_review]:
        yield f"Included although flagged for review: {format_name_list(names)}."
    names_by_reason = defaultdict(list)
    for record, reason in exclusions:
        names_by_reason[reason].append(format_record_name(record))
    for reason, names in names_by_reason.items():
        yield f"Not included ({reason}): {format_name_list(names)}."
    if duplicates := [
        f"{' at '.join(filter(None, item.visit[:2]))} ({len(item.records)} images)"
        for item in observations
        if len(item.records) > 1
    ]:
        yield f"Images of one subject and time point are averaged: {format_name_list(duplicates)}."
    pairs = dict.fromkeys((item.visit.subject or "", item.visit.group) for item in observations)
    group_counts = Counter(subject for subject, _ in pairs)
    if names := [subject for subject, count in group_counts.items() if count > 1]:
        yield f"In several groups, and counted as a subject of each: {format_name_list(names)}."
    yield from measurements.describe_calibrations()
