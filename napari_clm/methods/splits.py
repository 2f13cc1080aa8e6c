"""Cross-validation splits that keep each group's images together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_clm.core.frozen_model import IntArray


class Fold(NamedTuple):
    """Ascending indices of the training images and of the held-out images."""

    train: IntArray
    test: IntArray


def make_group_folds(groups: Sequence[str | None], fold_count: int, seed: int = 0) -> list[Fold]:
    """Split images into folds of near-equal size, holding each image out once.

    Parameters
    ----------
    groups : sequence of str or None
        Each image's group. An image with None forms its own group.
    fold_count : int
    seed : int

    Returns
    -------
    list of Fold
        At most one for each group, and empty if there is only one group.
    """
    indices_by_group: dict[str | int, list[int]] = {}
    for index, group in enumerate(groups):
        indices_by_group.setdefault(index if group is None else group, []).append(index)
    fold_count = min(fold_count, len(indices_by_group))
    if fold_count < 2:
        return []
    group_indices = list(indices_by_group.values())
    shuffled = [
        group_indices[i] for i in np.random.default_rng(seed).permutation(len(group_indices))
    ]
    fold_indices, fold_sizes = (
        np.empty(len(groups), dtype=np.intp),
        np.zeros(fold_count, dtype=np.intp),
    )
    for indices in sorted(shuffled, key=len, reverse=True):
        fold_indices[indices] = smallest = fold_sizes.argmin()
        fold_sizes[smallest] += len(indices)
    return [
        Fold(np.flatnonzero(fold_indices != k), np.flatnonzero(fold_indices == k))
        for k in range(fold_count)
    ]
