"""The natural sort order of file names."""

import re

_DIGITS_PATTERN = re.compile(r"([0-9]+)")


def get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a case-insensitive sort key that orders img2 before img10."""
    parts = _DIGITS_PATTERN.split(name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name
