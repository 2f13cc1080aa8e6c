"""The geometry of the detector's filter and of its scale grid, in each number of dimensions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_clm.core.frozen_model import IntArray
from napari_clm.methods.feature_sets import FEATURE_SETS

GLOBAL_CONTRAST_WEIGHT = 0.0  # Scanned windows differ in size, so contrast must be local.


@dataclass(frozen=True)
class WindowSpec:
    """The detector's constants for one number of dimensions.

    Attributes
    ----------
    object_diagonal : float
        In filter pixels.
    filter_cells : int
        The filter's side, in feature cells.
    tap_radius : float
        The filter reads the cells this near its center. A ball lets a 3-D filter be rotated.
    log_scale_step, log_scale_margin : float
        The scan's grid, and how far `SearchRange.EXTENDED` exceeds the training range.
    ridge : float
        The filter's penalty, with many training images.
    template_weight : float
        In a pose's score: the weight of its correlation with the template, against the filter.
    truncation_range : (int, int)
        The number of pixels that a truncated positive loses on one side.
    """

    ndim: int
    object_diagonal: float
    filter_cells: int
    tap_radius: float
    log_scale_step: float
    log_scale_margin: float
    ridge: float
    template_weight: float
    truncation_range: tuple[int, int]

    @cached_property
    def tap_offsets(self) -> IntArray:
        """The (taps, ndim) cells that the filter reads, from its first corner."""
        cells = np.array(list(np.ndindex((self.filter_cells,) * self.ndim)))
        radii = np.linalg.norm(cells - (self.filter_cells - 1) / 2, axis=1)
        return np.asarray(cells[radii <= self.tap_radius])

    @cached_property
    def weight_count(self) -> int:
        """The length of the filter."""
        return FEATURE_SETS[self.ndim].channel_count * len(self.tap_offsets)


WINDOW_SPECS = {
    2: WindowSpec(2, 26.0, 12, np.inf, 0.14, 0.27, 1.5, 0.0, (5, 14)),
    3: WindowSpec(3, 20.0, 9, 4.2, 0.18, 0.27, 8.0, 0.7, (3, 9)),
}
