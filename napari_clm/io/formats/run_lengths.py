"""Decode COCO's run-length encoded masks."""

import numpy as np

from napari_clm.core.frozen_model import BoolArray
from napari_clm.core.limits import MAX_PIXELS


def decode_run_lengths(counts: str | list[int], shape: tuple[int, int]) -> BoolArray:
    """Return the mask of `shape` whose column-major runs are `counts`, starting with background.

    Raises `ValueError` if the runs do not cover `shape` exactly.
    """
    lengths = _decompress_counts(counts) if isinstance(counts, str) else counts
    if not 0 < sum(lengths) == shape[0] * shape[1] <= MAX_PIXELS or min(lengths) < 0:
        raise ValueError(f"the run lengths do not add up to the size {shape[1]} × {shape[0]}")
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(shape, order="F")


def _decompress_counts(text: str) -> list[int]:
    """Parse signed 5-bit groups. From the fourth, a count is relative to the one two before it."""
    lengths: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in text):
        value |= (code & 0x1F) << shift
        shift += 5
        if not code & 0x20:
            value -= bool(code & 0x10) << shift
            lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
            value = shift = 0
    return lengths
