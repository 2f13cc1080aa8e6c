"""The landmarks of one image: positions, states and origins."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import BoolArray, FloatArray, IntArray


class LandmarkState(IntEnum):
    """The annotation state of a landmark. The values are stored in projects."""

    UNPLACED = 0
    PLACED = 1
    ESTIMATED = 2  # Occluded; the rater estimated its position.
    ABSENT = 3


class Origin(IntEnum):
    """The provenance of a point's position."""

    MANUAL = 0  # A person placed it.
    ACCEPTED = 1  # A model placed it, and a person accepted it unchanged.
    PREDICTED = 2  # A model placed it, and nobody has checked it.


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Immutable landmark positions, states and origins, in the order of a scheme.

    Attributes
    ----------
    points : (n, 2) or (n, 3) array
        In an image, (row, column), 0-based, with integers at pixel centers. In a volume, world
        (x, y, z); see `VoxelGrid`. NaN where unplaced or absent.
    states : (n,) array of `LandmarkState`
    origins : (n,) array of `Origin`
    """

    points: FloatArray
    states: IntArray
    origins: IntArray

    def __post_init__(self) -> None:
        for name, dtype in (("points", np.float64), ("states", np.int8), ("origins", np.int8)):
            array: NDArray[Any] = np.array(getattr(self, name), dtype=dtype, order="C")
            array.flags.writeable = False
            object.__setattr__(self, name, array)
        count = len(self.states)
        if self.points.shape not in ((count, 2), (count, 3)):
            raise ClmError(
                f"points must have shape ({count}, 2) or ({count}, 3), got {self.points.shape}."
            )

    @classmethod
    def at(cls, points: ArrayLike, *, origin: Origin = Origin.MANUAL) -> Self:
        """Make landmarks from (n, 2) or (n, 3) `points`. A row with NaN is unplaced."""
        try:
            array = np.array(points, dtype=float)
        except (TypeError, ValueError) as error:
            raise ClmError(f"points must be an array of numbers: {error}") from error
        if array.shape == (0,):
            array = array.reshape(0, 2)
        if array.shape[1:] not in ((2,), (3,)):
            raise ClmError(f"points must have shape (n, 2) or (n, 3), got {array.shape}.")
        is_placed = np.isfinite(array).all(axis=1)
        array[~is_placed] = np.nan
        return cls(
            array,
            np.where(is_placed, LandmarkState.PLACED, LandmarkState.UNPLACED),
            is_placed * origin,
        )

    @classmethod
    def create_empty(cls, landmark_count: int, ndim: int = 2) -> Self:
        """Create `landmark_count` unplaced landmarks with `ndim` coordinates."""
        return cls.at(np.full((landmark_count, ndim), np.nan))

    def __len__(self) -> int:
        return len(self.points)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Landmarks) and all(
            np.array_equal(getattr(self, name), getattr(other, name), equal_nan=True)
            for name in ("points", "states", "origins")
        )

    @property
    def ndim(self) -> int:
        """The number of coordinates of a point."""
        return int(self.points.shape[1])

    @property
    def has_position(self) -> BoolArray:
        """An (n,) mask of the landmarks that have a position."""
        return ~np.isnan(self.points[:, 0])

    @property
    def from_model(self) -> BoolArray:
        """An (n,) mask of the points that a model placed, accepted or not."""
        return np.not_equal(self.origins, Origin.MANUAL)

    @property
    def is_predicted(self) -> BoolArray:
        """An (n,) mask of the points that a model placed and nobody has accepted."""
        return np.equal(self.origins, Origin.PREDICTED)

    def find_outside(self, shape: tuple[int, ...]) -> BoolArray:
        """Return an (n,) mask of the points over half a pixel outside an image of `shape`."""
        return np.asarray(((self.points < -1) | (self.points > shape[:2])).any(axis=1))

    def select_points(self, mask: BoolArray) -> Self:
        """Keep the landmarks where the (n,) `mask` is true, and make the others unplaced."""
        points = np.where(mask[:, None], self.points, np.nan)
        return type(self)(points, self.states * mask, self.origins * mask)

    def reorder_landmarks(self, names: Sequence[str], target_names: Sequence[str]) -> Self:
        """Reorder the landmarks from the order of `names` to that of `target_names`.

        A target name that is not in `names` gives an unplaced landmark.
        """
        return type(self)(
            reorder_rows(self.points, names, target_names),
            reorder_rows(self.states, names, target_names, LandmarkState.UNPLACED),
            reorder_rows(self.origins, names, target_names, Origin.MANUAL),
        )


def reorder_rows(
    array: NDArray[Any],
    names: Sequence[str],
    target_names: Sequence[str],
    fill_value: float = np.nan,
) -> NDArray[Any]:
    """Reorder the first axis of `array` by name.

    Parameters
    ----------
    array : (len(names), ...) array
    names, target_names : sequence of str
        The name of each row of `array`, and of each row of the result.
    fill_value : float
        The value of the rows whose target name is not in `names`.

    Returns
    -------
    (len(target_names), ...) array
    """
    index_by_name = {name: index for index, name in enumerate(names)}
    padded = np.concatenate([array, np.full((1, *array.shape[1:]), fill_value, dtype=array.dtype)])
    return padded[[index_by_name.get(name, -1) for name in target_names]]
