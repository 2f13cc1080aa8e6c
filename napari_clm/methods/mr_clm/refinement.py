"""The hypotheses that compete with a completed search: shifted fits, then the wide prior."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from napari_clm.core.frozen_model import ArraySpec, FloatArray, FrozenModel
from napari_clm.methods.model import SearchInput
from napari_clm.methods.mr_clm.frame_prior import FramePrior
from napari_clm.methods.mr_clm.level import Level
from napari_clm.methods.mr_clm.search_result import SearchResult
from napari_clm.methods.mr_clm.shift_search import search_shifts
from napari_clm.methods.mr_clm.wide_search import search_wide_prior
from napari_clm.methods.shape import ShapeModel


class Refinement(FrozenModel):
    """The trained parameters of the competing hypotheses.

    Attributes
    ----------
    shift : (n, ndim) ndarray or None
        From `estimate_shift`; None if the held-out fits show no repeating anatomy.
    """

    frame_prior: FramePrior
    shift: Annotated[FloatArray, ArraySpec("landmarks", "ndim")] | None

    def refine_result(
        self,
        result: SearchResult,
        shape: ShapeModel,
        levels: Sequence[Level],
        wide_levels: Sequence[Level],
        search_input: SearchInput,
    ) -> SearchResult:
        """Compare `result`, which searched `levels`, with its competing hypotheses.

        Initial or fixed points identify the repetition, so a search that has them is not shifted.
        """
        pyramid, fixed_points = search_input.pyramid, search_input.fixed_points
        is_automatic = search_input.initial_points is None and np.isnan(fixed_points).all()
        if self.shift is not None and is_automatic and search_input.first_level == 0:
            result = search_shifts(result, self.shift, shape, levels, self.frame_prior, pyramid)
        return search_wide_prior(result, shape, wide_levels, pyramid, fixed_points)
