"""The in-memory representation that all landmark formats share."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Self

import numpy as np

from napari_clm.core.errors import FileError
from napari_clm.core.frozen_model import BoolArray
from napari_clm.core.image import Calibration
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.limits import MAX_LANDMARKS, MAX_POINTS
from napari_clm.core.regions import Region
from napari_clm.core.review import ReviewReasons, get_outside_indices, reorder_reasons
from napari_clm.core.scheme import Scheme
from napari_clm.core.visit import Visit
from napari_clm.io.images import ImageFile


def merge_notes(*notes: str) -> str:
    """Join `notes` with semicolons, omitting each that another one already contains."""
    merged = ""
    for note in notes:
        if merged in note:
            merged = note
        elif note not in merged:
            merged = f"{merged}; {note}"
    return merged


class LabelStatus(StrEnum):
    """How far a record's points have been checked. The values appear in the study's table."""

    ACCEPTED = "accepted"
    UNFINISHED = "unfinished"
    PROPOSED = "proposed"
    OUTDATED = "outdated"
    NONE = "none"


@dataclass(frozen=True)
class Record:
    """One object's landmarks on one image, with their provenance.

    Attributes
    ----------
    image : str
        The name in the landmark file or, once resolved, the path relative to the image root.
    instance : int
        The 1-based index of the object on its image.
    group : str, optional
        The subject. See `visit`.
    calibration : optional
        A scale that was measured along with the points.
    is_name_inferred : bool
        The file names no image, so `image` is inferred, usually from the landmark file's name.
    file : optional
        The image, once it is found.
    annotation_path : Path
        The landmark file or project.
    needs_review : bool
        The model that predicted the points flagged the image.
    review_reasons : tuple of ReviewReason
        Why it did, if the source states it.
    is_accepted : bool
        False for a project's image that its rater has not accepted.
    is_excluded : bool
        The image's project leaves it out of the study.
    is_outdated : bool
        The image file has changed since the points were placed.
    was_predicted_mirrored : bool
        A prediction table states that the image was searched as mirrored.
    regions : tuple of Region
        A mask's contours or free polygons, which `derive_annotations` turns into outlines.
    time_point, study_group, day : optional
        See `visit`.
    note : str
        A rater's free text about the image.
    """

    image: str
    landmarks: Landmarks
    frame: int | None = None
    instance: int = 1
    group: str | None = None
    calibration: Calibration | None = None
    is_name_inferred: bool = False
    file: ImageFile | None = None
    annotation_path: Path = Path()
    needs_review: bool = False
    review_reasons: ReviewReasons = ()
    is_accepted: bool = True
    is_excluded: bool = False
    is_outdated: bool = False
    time_point: str | None = None
    study_group: str | None = None
    day: int | None = None
    regions: tuple[Region, ...] = field(default=(), compare=False, repr=False)
    note: str = ""
    was_predicted_mirrored: bool = False

    @property
    def is_mirrored(self) -> bool:
        """Whether the image's project, or the prediction table, marks the image as mirrored."""
        return self.was_predicted_mirrored or (self.file is not None and self.file.mirrored)

    @property
    def visit(self) -> Visit:
        """The image's subject, time point and study group."""
        return Visit(self.group, self.time_point, self.study_group, self.day)

    def with_visit(self, visit: Visit) -> Self:
        """Return a copy whose `visit` is `visit`."""
        subject, time_point, study_group, day = visit
        return replace(self, group=subject, time_point=time_point, study_group=study_group, day=day)

    @property
    def status(self) -> LabelStatus:
        states, is_predicted = self.landmarks.states, self.landmarks.is_predicted
        if not states.any():
            return LabelStatus.NONE
        if self.is_outdated:
            return LabelStatus.OUTDATED
        if self.is_accepted and not is_predicted.any():
            return LabelStatus.ACCEPTED
        return LabelStatus.UNFINISHED if states[~is_predicted].any() else LabelStatus.PROPOSED

    @property
    def is_predicted_outside(self) -> BoolArray:
        """An (n,) mask of the unchecked points that the model reported outside the image."""
        indices = get_outside_indices(self.review_reasons)
        return np.isin(np.arange(len(self.landmarks)), indices) & self.landmarks.is_predicted

    def reorder_landmarks(self, names: Sequence[str], target_names: Sequence[str]) -> Self:
        """Reorder the landmarks and review reasons from the order of `names` to `target_names`."""
        return replace(
            self,
            landmarks=self.landmarks.reorder_landmarks(names, target_names),
            review_reasons=reorder_reasons(self.review_reasons, names, target_names),
        )


@dataclass(frozen=True)
class Annotations:
    """Records whose landmarks are in the order of `scheme`.

    Attributes
    ----------
    notes : tuple of str
        Messages for the user about what was skipped or assumed.
    is_positional : bool
        The landmarks were numbered in file order, so an omitted one cannot be detected.
    format : str
        The name of the format that was read.
    """

    scheme: Scheme
    records: tuple[Record, ...]
    notes: tuple[str, ...] = ()
    is_positional: bool = False
    format: str = ""

    @property
    def has_names(self) -> bool:
        """Whether any landmark name is not a number."""
        return not all(name.isdecimal() for name in self.scheme.landmarks)

    def list_source_paths(self) -> list[Path]:
        """List the landmark files, projects and image files of the records."""
        paths = [record.annotation_path for record in self.records]
        return [*dict.fromkeys(paths + [r.file.path for r in self.records if r.file])]

    def get_points_by_name(self, record: Record) -> dict[str, list[float]]:
        """Return the coordinates of each landmark of `record` that has a position."""
        pairs = zip(self.scheme.landmarks, record.landmarks.points.round(4).tolist(), strict=True)
        return {name: point for name, point in pairs if not math.isnan(point[0])}

    def map_to_scheme(self, scheme: Scheme, names: Sequence[str] | None = None) -> Self:
        """Reorder the records' landmarks to the order of `scheme`.

        `names` gives the name in `scheme` of each current landmark; by default, its current name.
        """
        names = self.scheme.landmarks if names is None else names
        if tuple(names) == scheme.landmarks:
            return replace(self, scheme=scheme)
        records = (record.reorder_landmarks(names, scheme.landmarks) for record in self.records)
        return replace(self, scheme=scheme, records=tuple(records))


def normalize_name(name: str) -> str:
    """Normalize case, separators and Unicode form: “Left Eye” equals “left_eye” and “left-eye.”."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip(
        "#. \ufeff"
    )


def make_numbered_names(count: int) -> tuple[str, ...]:
    """Return the names "1" to `count`, for unnamed landmarks."""
    return tuple(map(str, range(1, count + 1)))


def get_names_if_unique(names: Iterable[str]) -> tuple[str, ...] | None:
    """Return the stripped `names` if all are non-empty and distinct; else None."""
    names = tuple(name.strip() for name in names)
    return names if all(names) and len(set(names)) == len(names) else None


def merge_names(name_lists: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """Return the union of `name_lists`, inserting each new name after its predecessor.

    If all names are numbers, they are sorted numerically.
    """
    merged: list[str] = []
    merged_set: set[str] = set()
    for names in name_lists:
        for index, name in enumerate(names):
            if name not in merged_set and len(merged) <= MAX_LANDMARKS:
                if index:
                    position = merged.index(names[index - 1]) + 1
                else:
                    position = next(
                        (merged.index(n) for n in names if n in merged_set), len(merged)
                    )
                merged.insert(position, name)
                merged_set.add(name)
    if all(name.isdecimal() for name in merged):
        merged.sort(key=float)
    return tuple(merged)


def unify_names(name_lists: Sequence[Sequence[str]]) -> list[tuple[str, ...]]:
    """Respell names like their first equivalent, “Tip” as “tip”, unless a list has both.

    N and n on one image are two landmarks.
    """
    first_by_form: dict[str, str] = {}
    distinct_forms: set[str] = set()
    forms_by_list: dict[tuple[str, ...], list[str]] = {}
    for names in dict.fromkeys(map(tuple, name_lists)):
        forms = forms_by_list[names] = list(map(normalize_name, names))
        distinct_forms.update(form for form, count in Counter(forms).items() if count > 1)
        first_by_form = dict(zip(forms, names, strict=True)) | first_by_form
    unified = {
        names: tuple(
            name if form in distinct_forms else first_by_form[form]
            for name, form in zip(names, forms, strict=True)
        )
        for names, forms in forms_by_list.items()
    }
    return [unified[tuple(names)] for names in name_lists]


def require_within_limits(path: Path, landmark_count: int, image_count: int = 1) -> None:
    """Raise `FileError` for `path` if the counts exceed `MAX_LANDMARKS` or `MAX_POINTS`."""
    if landmark_count > MAX_LANDMARKS:
        raise FileError(path, f"has more than the limit of {MAX_LANDMARKS:,} landmarks an image")
    if landmark_count * image_count > MAX_POINTS:
        raise FileError(path, f"has more than the limit of {MAX_POINTS:,} points")
