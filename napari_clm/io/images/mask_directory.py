"""Recognize a directory of masks, whose files are labels and not images of the study."""

import os
import re
from contextlib import suppress
from pathlib import Path

from napari_clm.io.images.registry import strip_image_suffix

MASK_DIRECTORY, IMAGE_DIRECTORY = "masks", "images"
MASK_NAME_SUFFIX_PATTERN = re.compile(r"[_. -](mask|seg|segmentation|labels?)$")
FRAME_SUFFIX_PATTERN = re.compile(r"_frame[0-9]{4,7}$")


def list_image_keys(mask_name: str) -> list[str]:
    """Return the lowercase names or stems that a mask's image may have, the most exact first."""
    stem = strip_image_suffix(mask_name.casefold())
    return list(dict.fromkeys([stem, MASK_NAME_SUFFIX_PATTERN.sub("", stem)]))


def is_mask_directory(directory: Path) -> bool:
    """Test whether `directory` is called masks, and shares a stem with the images beside it.

    The images are in its parent, or in a sibling called images.
    """
    if directory.name.casefold() != MASK_DIRECTORY:
        return False
    names = _list_names(directory.parent)
    for name in [name for name in names if name.casefold() == IMAGE_DIRECTORY]:
        names += _list_names(directory.parent / name)
    keys = {key.casefold() for name in names for key in (name, strip_image_suffix(name))}
    return any(
        FRAME_SUFFIX_PATTERN.sub("", key) in keys or key in keys
        for name in _list_names(directory)
        if strip_image_suffix(name) != name or (directory / name).is_dir()
        for key in list_image_keys(name)
    )


def _list_names(directory: Path) -> list[str]:
    with suppress(OSError):
        return [name for name in os.listdir(directory) if not name.startswith(".")]  # noqa: PTH208
    return []
