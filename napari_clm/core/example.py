"""Lazily loaded images, labeled examples and datasets."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol, overload, runtime_checkable

import numpy as np

from napari_clm.core.arguments import validate_type
from napari_clm.core.errors import ArgumentError, ClmError
from napari_clm.core.formatting import format_count
from napari_clm.core.image import Calibration, Image
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.regions import Region
from napari_clm.core.scheme import Scheme


@runtime_checkable
class ImageSource(Protocol):
    """A reference to an image that is loaded on demand: a frame of a file, or an array."""

    @property
    def name(self) -> str:
        """The image's name in tables: a path relative to its directory, with forward slashes."""

    @property
    def frame(self) -> int | None:
        """The 0-based frame index; None for a single-frame file."""

    @property
    def digest(self) -> str:
        """A hash of the content, which does not identify the subject."""

    @property
    def path(self) -> Path | None:
        """The path of the file; None for an image in memory."""

    @property
    def mirrored(self) -> bool:
        """Whether the object is the mirror image of those that models are trained on."""

    @property
    def calibration(self) -> Calibration | None:
        """The calibration that overrides the file's, if one was set."""

    def read_calibration(self) -> Calibration:
        """Return the calibration that `load` would give, without decoding pixels."""

    def count_voxels(self) -> int:
        """Return the size of the volume, without decoding it; 0 for a 2-D image."""

    def load(self) -> Image:
        """Decode and return the image."""


def get_display_name(source: ImageSource) -> str:
    """Return the name of `source`, followed by its frame index if it has one."""
    return source.name if source.frame is None else f"{source.name}, frame {source.frame}"


@dataclass(frozen=True, eq=False)
class LoadedImage:
    """An `ImageSource` that is already in memory.

    Attributes
    ----------
    name : str
        Its name in tables.
    image : Image
    frame : int, optional
        Its 0-based index in a clip.
    """

    name: str
    image: Image
    frame: int | None = None

    def __post_init__(self) -> None:
        validate_type("LoadedImage: name", self.name, str)
        validate_type("LoadedImage: image", self.image, Image)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(np.ascontiguousarray(self.image.pixels).data).hexdigest()

    @property
    def path(self) -> None:
        return None

    @property
    def mirrored(self) -> bool:
        return self.image.mirrored

    @property
    def calibration(self) -> Calibration:
        return self.image.calibration

    def read_calibration(self) -> Calibration:
        return self.image.calibration

    def count_voxels(self) -> int:
        return self.image.pixels.size if self.image.ndim == 3 else 0

    def load(self) -> Image:
        return self.image


@dataclass(frozen=True)
class Example:
    """A labeled image.

    Attributes
    ----------
    source : ImageSource
        Its `load()` returns the `Image`. For an array, use `LoadedImage`.
    landmarks : Landmarks
    group : str, optional
        The subject. Examples of one group are held out together.
    regions : tuple of Region
        The mask contours or polygons from which the outlines' points were derived, if any.
    """

    source: ImageSource
    landmarks: Landmarks
    group: str | None = None
    regions: tuple[Region, ...] = field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        if not hasattr(self.source, "load"):
            raise ArgumentError(
                "Example: source must be an image source, such as LoadedImage(name, Image(array)), "
                f"got an object of type {type(self.source).__name__}."
            )
        validate_type("Example: landmarks", self.landmarks, Landmarks)

    def __repr__(self) -> str:
        points = format_count(int(self.landmarks.has_position.sum()), "point")
        subject = "" if self.group is None else f", subject {self.group!r}"
        return f"<Example {get_display_name(self.source)!r}: {points}{subject}>"


@dataclass(frozen=True)
class Dataset:
    """A sequence of labeled images. An index gives an `Example`; a slice or list, a `Dataset`.

    Attributes
    ----------
    scheme : Scheme
    examples : tuple of Example
        Their landmarks are in the order of `scheme`.
    """

    scheme: Scheme
    examples: tuple[Example, ...]

    def __post_init__(self) -> None:
        validate_type("Dataset: scheme", self.scheme, Scheme)
        if isinstance(self.examples, Iterator):
            object.__setattr__(self, "examples", tuple(self.examples))
        validate_type("Dataset: examples", self.examples, Sequence[Example])
        object.__setattr__(self, "examples", tuple(self.examples))
        for example in self.examples:
            if len(example.landmarks.points) != len(self.scheme):
                raise ClmError(
                    f"{get_display_name(example.source)} has {len(example.landmarks.points)} "
                    f"landmarks, but the scheme has {len(self.scheme)}."
                )

    def __len__(self) -> int:
        return len(self.examples)

    def __iter__(self) -> Iterator[Example]:
        return iter(self.examples)

    @overload
    def __getitem__(self, index: int) -> Example: ...

    @overload
    def __getitem__(self, index: slice | Sequence[int]) -> Dataset: ...

    def __getitem__(self, index: int | slice | Sequence[int]) -> Example | Dataset:
        validate_type("A Dataset's index", index, slice | int | Sequence[int] | Sequence[bool])
        indices = np.arange(len(self))[index if not isinstance(index, tuple) else list(index)]
        if indices.ndim == 0:
            return self.examples[int(indices)]
        return Dataset(self.scheme, tuple(self.examples[position] for position in indices))

    def __repr__(self) -> str:
        images = format_count(len(self), "image" if self.scheme.ndim == 2 else "volume")
        return f"<Dataset: {images}, {format_count(len(self.scheme), 'landmark')}>"
