"""The result of a completed search, and its score."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.methods.mr_clm.level import LevelResult


class SearchResult(NamedTuple):
    """A completed search, in isotropic coordinates.

    Attributes
    ----------
    level_results : list of LevelResult
        Two for the first level, then one for each further level.
    template_correlation : float
        Of the fit's region with the detector's template.
    disagreement : (n, ndim) ndarray or None
        The points under the wide prior, minus those under the trained prior.
    hypothesis_offsets : (hypotheses, n, ndim) ndarray or None
        Each shifted hypothesis's offset from this one, times the root of its probability.
    """

    level_results: list[LevelResult]
    template_correlation: float
    disagreement: FloatArray | None = None
    hypothesis_offsets: FloatArray | None = None

    @property
    def score(self) -> float:
        """The geometric mean of match score and correlation; background is rarely high in both."""
        return float(
            np.sqrt(
                max(compute_mean_match_score(self.level_results), 0)
                * max(self.template_correlation, 0)
            )
        )


def compute_mean_match_score(level_results: Sequence[LevelResult]) -> float:
    """Average the match scores, counting the first level only once."""
    final_results = level_results[1:] or level_results
    return sum(result.match_score for result in final_results) / len(final_results)
