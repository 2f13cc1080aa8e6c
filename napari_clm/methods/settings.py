"""The settings that every method has. Forms and command options are generated from the fields."""

from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import FloatArray, FrozenModel, IntArray
from napari_clm.core.scheme import Scheme

MIN_PATCH_SIZE, MAX_PATCH_SIZE = 0.25, 4.0


def _parse_patch_size(value: Any) -> float | tuple[float, float]:
    """Convert a number, a (width, height) pair or a text such as "2x0.5". A square is a number."""
    parts = value.lower().split("x") if isinstance(value, str) else value
    try:
        width, height = np.broadcast_to(np.array(parts, dtype=float), 2).tolist()
    except TypeError, ValueError:
        width = height = np.nan
    if not all(MIN_PATCH_SIZE <= side <= MAX_PATCH_SIZE for side in (width, height)):
        raise ValueError(
            f"must be a number from {MIN_PATCH_SIZE:g} to {MAX_PATCH_SIZE:g}, or a width and a "
            f"height in that range, got {value!r}"
        )
    return width if width == height else (width, height)


PatchSize = Annotated[float | tuple[float, float], BeforeValidator(_parse_patch_size)]


def get_width_and_height(size: PatchSize) -> tuple[float, float]:
    """Return the width and height that `size` stands for."""
    return size if isinstance(size, tuple) else (size, size)


class Settings(FrozenModel):
    """Subclasses add fields, each with a default and a description."""

    patch_size: PatchSize = Field(
        default=1.0,
        description="The size of every patch, as a multiple of the default: one number or, in "
        "2-D, a width and a height, as in 2x0.5.",
    )
    patch_sizes: dict[str, PatchSize] = Field(
        default_factory=dict, description="The same for single landmarks, by name."
    )
    align_patches: bool = Field(
        default=False,
        description="Turn the patches of outline landmarks so that the width lies along the "
        "outline. For 2-D images; mr-asm always does.",
    )
    landmarks: tuple[str, ...] = Field(
        default=(),
        description="The landmarks that are searched for; the others follow from the shape "
        "model. None named means all.",
    )
    seed: int = Field(default=0, ge=0, description="The same seed gives the same model.")

    @property
    def is_always_aligned(self) -> bool:
        """Whether the method aligns its patches to the outlines regardless of `align_patches`."""
        return False

    def get_patch_sizes(self, scheme: Scheme) -> FloatArray:
        """Return the (n,) geometric mean of each landmark's patch width and height."""
        widths, heights = self.get_patch_dimensions(scheme).T
        return np.asarray(widths * np.sqrt(heights / widths))  # Exact for a square.

    def get_patch_dimensions(self, scheme: Scheme) -> FloatArray:
        """Return the (n, 2) patch width and height of each landmark of `scheme`."""
        sizes = (self.patch_sizes.get(name, self.patch_size) for name in scheme.landmarks)
        return np.array([get_width_and_height(size) for size in sizes]).reshape(-1, 2)

    def get_searched_indices(self, scheme: Scheme) -> IntArray:
        """Return the ascending indices in `scheme` of the landmarks that are searched for."""
        selected_names = set(self.landmarks or scheme.landmarks)
        return scheme.get_indices(name for name in scheme.landmarks if name in selected_names)

    def validate_for_scheme(self, scheme: Scheme) -> None:
        """Raise `ClmError` for a landmark that `scheme` lacks, or a 2-D setting for volumes."""
        if scheme.ndim == 3:
            if self.align_patches:
                raise ClmError("align_patches is for 2-D images. Turn it off for volumes.")
            for size in (self.patch_size, *self.patch_sizes.values()):
                if isinstance(size, tuple):
                    raise ClmError(f"A patch size must be one number for volumes, got {size}.")
        for name in (*self.landmarks, *self.patch_sizes):
            if name not in scheme.index_by_name:
                raise ClmError(f"The settings name {name!r}, which is no landmark of the scheme.")
