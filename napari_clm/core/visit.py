"""The subject, time point and study group of an image, and the order of time points."""

import re
from typing import NamedTuple

# Words that start a time point's label, in chronological order. None stands for any other label.
PHASE_PATTERNS = (
    "screening",
    "pre|before|baseline|bl$|initial|start",
    "mid|during|intra|progress",
    "post|after",
    None,
    "final|end",
    "follow|fu$|retention",
)
DAYS_PER_UNIT = {"h": 1 / 24, "d": 1, "w": 7, "m": 30.4375, "y": 365.25}
_UNIT = r"(?<![a-z])(h(?:ours?|rs?)?|d(?:ays?)?|w(?:eeks?|ks?)?|m(?:onths?|os?)?|y(?:ears?|rs?)?)"
_NUMBER = r"((?:^-)?\d+(?:[.,]\d+)?)"
_DURATION_PATTERN = re.compile(rf"{_NUMBER}[ _-]?{_UNIT}(?![a-z])|{_UNIT}[ _-]?{_NUMBER}")


class Visit(NamedTuple):
    """Where an image belongs in a study. None means unknown.

    Attributes
    ----------
    subject, time_point
        Labels, such as "S001" and "T2".
    group
        The arm of the study, such as "treated".
    day
        The number of days since the subject's first image.
    """

    subject: str | None = None
    time_point: str | None = None
    group: str | None = None
    day: int | None = None

    def merge_defaults(self, defaults: Visit) -> Visit:
        """Fill the unknown fields from `defaults`."""
        known = {name: value for name, value in self._asdict().items() if value is not None}
        return defaults._replace(**known)


NO_VISIT = Visit()
CODE_PATTERN = re.compile(r"S(\d{3,9})")  # The subject code of a DICOM patient.
VISIT_COLUMNS = ("subject", "time_point", "group", "interval_days")  # Of the fields, in tables.


def get_time_point_sort_key(label: str) -> tuple[int, float, list[str | float], str]:
    """Return a key that orders pre before post, 6 weeks before 3 months, and T2 before T10."""
    text = label.casefold()
    phase = next(
        (i for i, pattern in enumerate(PHASE_PATTERNS) if pattern and re.match(pattern, text)),
        PHASE_PATTERNS.index(None),
    )
    days = 0.0
    for match in _DURATION_PATTERN.finditer(text):
        days += _parse_number(match[1] or match[4]) * DAYS_PER_UNIT[(match[2] or match[3])[0]]
    parts = re.split(r"(\d+)" if text.count(".") > 1 else _NUMBER, text)
    return phase, days, [_parse_number(p) if i % 2 else p for i, p in enumerate(parts)], label


def _parse_number(text: str) -> float:
    return float(text.replace(",", "."))
