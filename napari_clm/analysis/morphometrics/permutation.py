"""A permutation test of the dependence of shape on a variable, with subjects as blocks.

The images of one subject that have the same value are averaged into one observation. Subjects
with equally many observations exchange their values as a whole, and each subject's values are
shuffled among its observations (Winkler et al. 2015, doi 10.1016/j.neuroimage.2015.05.092).
So a between-subject variable is permuted between subjects only, and a variable of which every
subject has every level is permuted within subjects only.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from napari_clm.core.frozen_model import BoolArray, FloatArray, IntArray
from napari_clm.core.progress import Progress

MAX_CHUNK_ELEMENTS = 1 << 22  # Of the permuted design matrices that are multiplied in one call.
TIE_TOLERANCE = 1e-9  # Relative: equivalent permutations differ by rounding.


@dataclass(frozen=True, eq=False)
class Observations:
    """The mean scores of each combination of subject and value, sorted by subject.

    Attributes
    ----------
    scores : (observations, components) array
    subjects, values : (observations,) arrays
    """

    scores: FloatArray
    subjects: IntArray
    values: NDArray[np.number]

    @classmethod
    def from_images(
        cls, scores: FloatArray, subjects: IntArray, values: NDArray[np.number]
    ) -> Self:
        """Average the images' `scores` by their `subjects` and `values`."""
        keys, indices, counts = np.unique(
            np.column_stack([subjects, values]), axis=0, return_inverse=True, return_counts=True
        )
        averaging = csr_array((1 / counts[indices], (indices, np.arange(len(indices)))))
        return cls(averaging @ scores, keys[:, 0].astype(np.intp), keys[:, 1])

    def select_rows(self, mask: BoolArray) -> Self:
        """Return the observations where `mask` is true."""
        return type(self)(self.scores[mask], self.subjects[mask], self.values[mask])

    @property
    def subject_count(self) -> int:
        return len(np.unique(self.subjects))

    @property
    def design(self) -> str:
        """How the values are permuted: "between subjects", "within subjects" or both."""
        if self.subject_count == len(self.subjects):
            return "between subjects"
        if self.subject_count * len(np.unique(self.values)) == len(self.subjects):
            return "within subjects"
        return "between and within subjects"


def run_permutation_test(
    observations: Observations, predictors: FloatArray, permutation_count: int, progress: Progress
) -> tuple[float, float]:
    """Test the linear model of the scores on the (observations, q) `predictors` and an intercept.

    The statistic is the explained sum of squared Procrustes distances, which orders permutations
    as Goodall's F does and, for two groups, as the distance between their means does.

    Returns
    -------
    r_squared : float
        The explained fraction of the observations' variance.
    p_value : float
        The observed assignment counts as a permutation, so the least is 1 / (count + 1).
    """
    scores = observations.scores - observations.scores.mean(axis=0)
    basis = np.linalg.qr(predictors - predictors.mean(axis=0)).Q.T
    observed = float(((basis @ scores) ** 2).sum())
    _, starts, sizes = np.unique(observations.subjects, return_index=True, return_counts=True)
    strata: list[IntArray] = [
        starts[sizes == size, None] + np.arange(size) for size in np.unique(sizes)
    ]
    rng = np.random.default_rng(0)  # The same data must give the same p-value.
    chunk_size = max(MAX_CHUNK_ELEMENTS // (len(basis) * max(scores.shape)), 1)
    extreme_count = 0
    for start in range(0, permutation_count, chunk_size):
        progress(start / permutation_count, "Permuting")
        count = min(chunk_size, permutation_count - start)
        permuted_bases = np.take(basis, _draw_permutations(strata, count, rng), axis=1)
        effects = permuted_bases.reshape(-1, len(scores)) @ scores
        statistics = (effects**2).sum(axis=1).reshape(-1, count).sum(axis=0)
        extreme_count += int((statistics >= observed * (1 - TIE_TOLERANCE)).sum())
    total = float((scores**2).sum())
    return observed / total if total else 0.0, (extreme_count + 1) / (permutation_count + 1)


def adjust_p_values(p_values: list[float]) -> list[float]:
    """Adjust `p_values` for multiple comparisons by Holm's step-down method."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return list(adjusted.clip(max=1).tolist())


def _draw_permutations(strata: list[IntArray], count: int, rng: np.random.Generator) -> IntArray:
    """Draw (count, observations) indices. A stratum has a row of indices for each subject."""
    permutations = np.empty((count, sum(stratum.size for stratum in strata)), dtype=np.intp)
    for stratum in strata:
        blocks = stratum[rng.permuted(np.tile(np.arange(len(stratum)), (count, 1)), axis=1)]
        permutations[:, stratum] = rng.permuted(blocks, axis=2) if stratum.shape[1] > 1 else blocks
    return permutations
