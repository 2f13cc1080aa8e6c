"""Read subjects, time points and groups from image names, with templates.

A template such as ``{group}/{subject}_{time_point}`` describes the end of a name, less its suffix.
A field matches any text up to the next separator that the template uses. ``*`` skips one such part
or, at either end of a file or directory name, any text.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from napari_clm.core.errors import ClmError
from napari_clm.core.visit import Visit
from napari_clm.io.images.registry import strip_image_suffix

FIELDS = ("subject", "time_point", "group")
WILDCARD = "*"
# A part also ends where a letter follows a digit, as in P01T2.
_PART_PATTERN = re.compile(r"([^\W\d_]+\d*|\d+)")
_TOKEN_PATTERN = re.compile(r"(\{[^{}]*\}|\*)")


def split_name(name: str) -> list[str]:
    """Split the image `name` into the parts that can each be given a field."""
    return _PART_PATTERN.findall(strip_image_suffix(name))


def build_template(name: str, fields: Sequence[str | None]) -> str:
    """Build the template that reads the parts of the example `name` as `fields`.

    `fields` has a member of `FIELDS`, or None to ignore the part, for each of `split_name(name)`.
    """
    separators = _PART_PATTERN.split(strip_image_suffix(name))[::2]
    tokens = [f"{{{field}}}" if field else WILDCARD for field in fields]
    text = "".join(map(str.__add__, separators, [*tokens, ""], strict=True))
    components = []
    for component in text.split("/"):
        used_tokens = set(_TOKEN_PATTERN.findall(component))
        if len(used_tokens) == 1:  # Names may differ in their number of parts.
            component = used_tokens.pop()
        component = re.sub(r"(\{\w+\}|\*)\1+", r"\1", component)
        component = re.sub(r"^[^{]*\*", WILDCARD, component)
        components.append(re.sub(r"\*[^{]*$", WILDCARD, component))
    return re.sub(r"^(\*/)+", "", "/".join(components))


class NameTemplate:
    """A parsed template. Raises `ClmError` if `text` has no field, or an unknown one."""

    def __init__(self, text: str) -> None:
        self._fields: list[str] = []
        components = strip_image_suffix(text.replace("\\", "/")).split("/")
        pattern = "/".join(map(self._compile_component, components))
        if not self._fields or not set(self._fields) <= set(FIELDS):
            raise ClmError(
                f"The name template {text!r} must use only {{subject}}, {{time_point}} and "
                "{group}, as in '{subject}_{time_point}'."
            )
        self._pattern = re.compile(rf"(?:^|/){pattern}$", re.IGNORECASE)

    def parse_name(self, name: str) -> Visit:
        """Return the fields of the image `name`; all are None if it does not match."""
        match = self._pattern.search(strip_image_suffix(name))
        values = defaultdict(list)
        for field, value in zip(self._fields, match.groups() if match else (), strict=False):
            values[field].append(value)
        subject, time_point, group = ("/".join(values[field]) or None for field in FIELDS)
        return Visit(subject, time_point, group)

    def _compile_component(self, component: str) -> str:
        """Compile one file or directory name, with a capture group for each run of one field."""
        pieces = _TOKEN_PATTERN.split(component)
        literals, tokens = pieces[::2], pieces[1::2]
        separators = re.escape("".join(re.findall(r"[\W_]", "".join(literals))))
        pattern, last_index = re.escape(literals[0]), len(tokens) - 1
        for token, run in groupby(range(len(tokens)), tokens.__getitem__):
            parts = []
            for index in run:
                literal = literals[index + 1]
                if index < last_index and not literal:
                    part = rf"[^/\d{separators}]*\d+(?!\d)"
                elif token == WILDCARD and index in (0, last_index):
                    part = "[^/]*"
                else:
                    part = f"[^/{separators}]+"
                parts += [part, re.escape(literal)]
            if token == WILDCARD:
                pattern += "".join(parts)
            else:
                self._fields.append(token[1:-1])
                pattern += f"({''.join(parts[:-1])}){parts[-1]}"
        return pattern
