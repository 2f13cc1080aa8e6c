"""Format counts, name lists and abbreviations for messages."""

from collections.abc import Sequence

ABBREVIATIONS = {"AVG": "mean shape in the box", "PSM": "parts matched"}


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`, as in "1,200 images"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_name_list(names: Sequence[str], max_names: int = 3) -> str:
    """Join the first `max_names` of `names`, followed by the number of omitted names."""
    suffix = f" and {len(names) - max_names:,} more" if len(names) > max_names else ""
    return ", ".join(names[:max_names]) + suffix


def expand_abbreviation(label: str) -> str:
    """Return a search step's `label`, with its meaning if it is in `ABBREVIATIONS`."""
    return f"{label} ({ABBREVIATIONS[label]})" if label in ABBREVIATIONS else label
