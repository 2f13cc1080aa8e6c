"""The display texts of review reasons."""

from collections.abc import Sequence

from napari_clm.core.review import ReviewKind, ReviewReason, ReviewReasons, describe_reasons

FLAGGED_GLYPH = "⚠"
# A likely cause precedes its effects: a mirrored image also has a poor match and uncertain points.
DISPLAY_ORDER = (
    ReviewKind.MIRRORED,
    ReviewKind.SECOND_OBJECT,
    ReviewKind.OUTSIDE_IMAGE,
    ReviewKind.UNCERTAIN_POINTS,
    ReviewKind.UNUSUAL_SHAPE,
    ReviewKind.LOW_SCORE,
)
SHORT_LABELS = {ReviewKind.LOW_SCORE: "Poor match", ReviewKind.SECOND_OBJECT: "A second object"}


def format_reason_lines(reasons: ReviewReasons, names: Sequence[str]) -> list[str]:
    """Return each reason's label with the first of its landmarks' `names`, in display order."""
    return [describe_reasons((reason,), names) for reason in _sort_reasons(reasons)]


def format_reason_summary(reasons: ReviewReasons, names: Sequence[str]) -> str:
    """Return one reason with its landmarks' `names`, or several with their landmark counts."""
    if len(reasons) == 1:
        return f"{describe_reasons(reasons, names)}."
    return " ".join(
        f"{reason.kind.label} ({count})."
        if (count := len(reason.landmark_indices))
        else f"{reason.kind.label}."
        for reason in _sort_reasons(reasons)
    )


def format_main_reason(reasons: ReviewReasons) -> str:
    """Return a label for a narrow column: that of the first of `reasons` in display order."""
    kind = _sort_reasons(reasons)[0].kind
    return SHORT_LABELS.get(kind, kind.label)


def _sort_reasons(reasons: ReviewReasons) -> list[ReviewReason]:
    return sorted(reasons, key=lambda reason: DISPLAY_ORDER.index(reason.kind))
