"""The geometry of the patch experts in each number of dimensions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_clm.core.frozen_model import IntArray
from napari_clm.methods.feature_sets import FEATURE_SETS
from napari_clm.methods.features import CELL_SIZE


@dataclass(frozen=True)
class PatchSpec:
    """The cells that a patch reads, and its training negatives. Lengths are in cells.

    Attributes
    ----------
    sector_offsets
        A patch reads these offsets from its center, in every order and with every sign: densely
        near the landmark, sparsely further out.
    negative_distances : (float, float)
        Their range. Nearer negatives would lie within the annotation error.
    negative_radius : int
        The largest offset of a negative along an axis.
    ridge : float
        The weight of the filters' uniform penalty.
    """

    sector_offsets: tuple[tuple[int, ...], ...]
    negative_count: int
    negative_distances: tuple[float, float]
    negative_radius: int
    ridge: float

    @cached_property
    def ndim(self) -> int:
        return len(self.sector_offsets[0])

    @cached_property
    def radius(self) -> int:
        """The largest offset of a tap along an axis."""
        return max(map(max, self.sector_offsets))

    @cached_property
    def side(self) -> int:
        """A patch's side, in pixels."""
        return CELL_SIZE * (2 * self.radius + 1)

    @cached_property
    def tap_offsets(self) -> IntArray:
        """The (taps, ndim) cells that a patch reads, from its first corner."""
        return np.array(
            [
                cell
                for cell in np.ndindex((2 * self.radius + 1,) * self.ndim)
                if tuple(sorted(abs(k - self.radius) for k in cell))[::-1] in self.sector_offsets
            ]
        )

    @cached_property
    def weight_count(self) -> int:
        """The length of a filter."""
        return FEATURE_SETS[self.ndim].channel_count * len(self.tap_offsets)


PATCH_SPECS = {
    2: PatchSpec(
        sector_offsets=((0, 0), (1, 1), (2, 0), (3, 1), (3, 3), (5, 0), (5, 3)),
        negative_count=8,
        negative_distances=(1.7, 4),
        negative_radius=4,
        ridge=0.6,
    ),
    3: PatchSpec(
        sector_offsets=(
            (0, 0, 0),
            (1, 0, 0),
            (1, 1, 1),
            (2, 0, 0),
            (2, 2, 0),
            (3, 1, 1),
            (2, 2, 2),
        ),
        negative_count=12,
        negative_distances=(1.0, 2.8),
        negative_radius=2,
        ridge=0.3,
    ),
}
