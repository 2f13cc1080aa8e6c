"""Ordered migration of stored documents, such as scheme files and model headers."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

type Document = dict[str, Any]


def migrate_document(
    document: Document, version: int, steps: Sequence[Callable[[Document], Document]]
) -> Document:
    """Convert a stored document to the current format version.

    Parameters
    ----------
    document : dict
        The parsed document. It is not modified: the steps receive a copy.
    version : int
        The format version of `document`, from 1 to ``len(steps) + 1``.
    steps : sequence of callable
        ``steps[0]`` converts version 1 to version 2, ``steps[1]`` version 2 to 3, and so on.

    Returns
    -------
    dict
        The document in format version ``len(steps) + 1``.

    Raises
    ------
    ValueError
        If `version` is out of range.
    """
    current_version = len(steps) + 1
    if not 1 <= version <= current_version:
        raise ValueError(f"format version must be from 1 to {current_version}, got {version}")
    for step in steps[version - 1 :]:
        document = step(deepcopy(document))
    return document
