"""The reasons for which a prediction is flagged for review."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from napari_clm.core.formatting import format_name_list


class ReviewKind(StrEnum):
    """Why a prediction is flagged. The values are stored in projects and tables."""

    LOW_SCORE = "low_score"
    UNCERTAIN_POINTS = "uncertain_points"
    UNUSUAL_SHAPE = "unusual_shape"
    MIRRORED = "mirrored"
    OUTSIDE_IMAGE = "outside_image"
    SECOND_OBJECT = "second_object"

    @property
    def label(self) -> str:
        """The text that is shown to a user."""
        return _LABELS[self]


_LABELS = {
    ReviewKind.LOW_SCORE: "Poor match to the training images",
    ReviewKind.UNCERTAIN_POINTS: "Uncertain points",
    ReviewKind.UNUSUAL_SHAPE: "Unusual shape",
    ReviewKind.MIRRORED: "Fits better mirrored",
    ReviewKind.OUTSIDE_IMAGE: "Points outside the image",
    ReviewKind.SECOND_OBJECT: "A second object fits as well",
}


@dataclass(frozen=True)
class ReviewReason:
    """One reason for a review flag.

    Attributes
    ----------
    kind : ReviewKind
    landmark_indices : tuple of int
        The landmarks concerned, ascending; empty if the reason applies to the whole image.
    """

    kind: ReviewKind
    landmark_indices: tuple[int, ...] = ()


type ReviewReasons = tuple[ReviewReason, ...]
type LandmarkKeys = Sequence[str | int]  # Each landmark's name, number or stored id.


def get_outside_indices(reasons: ReviewReasons) -> list[int]:
    """Return the indices of the landmarks that `reasons` report outside the image."""
    outside = (reason for reason in reasons if reason.kind is ReviewKind.OUTSIDE_IMAGE)
    return [index for reason in outside for index in reason.landmark_indices]


def merge_reasons(reasons: Iterable[ReviewReason]) -> ReviewReasons:
    """Return one reason of each kind in `reasons`, with the union of their landmarks."""
    indices_by_kind: dict[ReviewKind, set[int]] = {}
    for reason in reasons:
        indices_by_kind.setdefault(reason.kind, set()).update(reason.landmark_indices)
    return tuple(
        ReviewReason(kind, tuple(sorted(indices_by_kind[kind])))
        for kind in ReviewKind
        if kind in indices_by_kind
    )


def reorder_reasons(
    reasons: ReviewReasons, keys: LandmarkKeys, target_keys: LandmarkKeys
) -> ReviewReasons:
    """Convert landmark indices from the order of `keys` to that of `target_keys`.

    A reason is dropped if none of its landmarks is in `target_keys`.
    """
    keys_by_kind = {
        reason.kind: [keys[index] for index in reason.landmark_indices] for reason in reasons
    }
    return _resolve_keys(keys_by_kind, target_keys)


def format_reasons(reasons: ReviewReasons, keys: LandmarkKeys) -> str:
    """Format identifiers and landmark `keys`, as in "mirrored; outside_image: apex, base"."""
    return _join_reasons(reasons, keys, str, ", ".join)


def describe_reasons(reasons: ReviewReasons, names: Sequence[str]) -> str:
    """Format labels and the first landmark `names`, as in "Uncertain points: apex, base"."""
    return _join_reasons(reasons, names, lambda kind: kind.label, format_name_list)


def parse_reasons(text: str, keys: Sequence[int]) -> ReviewReasons:
    """Invert `format_reasons` for integer `keys`. Unknown kinds and keys are skipped."""
    parts = (part.partition(":") for part in text.split(";"))
    keys_by_kind = {
        ReviewKind(kind.strip()): landmarks.replace(",", " ").split()
        for kind, _, landmarks in parts
        if kind.strip() in ReviewKind
    }
    return _resolve_keys(keys_by_kind, [str(key) for key in keys]) if keys_by_kind else ()


def _resolve_keys(
    keys_by_kind: Mapping[ReviewKind, LandmarkKeys], target_keys: LandmarkKeys
) -> ReviewReasons:
    reasons = []
    for kind, keys in keys_by_kind.items():
        key_set = set(keys)
        indices = tuple(index for index, key in enumerate(target_keys) if key in key_set)
        if indices or not keys:
            reasons.append(ReviewReason(kind, indices))
    return tuple(reasons)


def _join_reasons(
    reasons: ReviewReasons,
    keys: LandmarkKeys,
    format_kind: Callable[[ReviewKind], str],
    format_keys: Callable[[list[str]], str],
) -> str:
    def format_reason(reason: ReviewReason) -> str:
        landmarks = format_keys([str(keys[index]) for index in reason.landmark_indices])
        return format_kind(reason.kind) + (f": {landmarks}" if landmarks else "")

    return "; ".join(map(format_reason, reasons))
