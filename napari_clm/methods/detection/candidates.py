"""Candidate object poses, the interface of the scans that find them, and their suppression."""

from enum import Enum, auto
from typing import NamedTuple, Protocol

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.methods.pose import Pose, compute_lengths, stack_poses
from napari_clm.methods.pyramid import Pyramid

SUPPRESSION_DISTANCE = 0.15  # Closer poses are duplicates; a fraction of the object's diagonal.


class Candidate(NamedTuple):
    """A detected pose. `score` is about 1 on a training object and 0 on its background."""

    pose: Pose
    score: float


class SearchRange(Enum):
    """The poses that a scan covers, from the most probable to the least."""

    TRAINING = auto()  # The scales and rotations of the training images.
    EXTENDED = auto()  # Those, and scales within a margin; in 3-D, rotations too.
    TRUNCATED = auto()  # As EXTENDED, with a bonus for crossing the image border.
    FULL = auto()  # Every scale and more angles in 2-D; every rotation in 3-D.


class DetectionCache(Protocol):
    """A detector's scans of one image, which are kept for later calls."""

    @property
    def pyramid(self) -> Pyramid:
        """The image."""

    def find_peaks(self, search_range: SearchRange) -> list[Candidate]:
        """Return local maxima of the score in `search_range`, which may include duplicates."""

    def find_peaks_near(
        self, center: FloatArray, radius: float, search_range: SearchRange
    ) -> list[Candidate]:
        """Return the peaks within `radius` of `center`, over at least the extended range."""


def suppress_non_maxima(candidates: list[Candidate], max_count: int) -> list[Candidate]:
    """Select the highest-scoring candidates, skipping duplicates of a selected one.

    Parameters
    ----------
    candidates : list of Candidate
    max_count : int

    Returns
    -------
    list of Candidate
        By descending score, more than `SUPPRESSION_DISTANCE` apart.
    """
    ranked = sorted(candidates, key=lambda candidate: -candidate.score)
    if max_count == 1:
        return ranked[:1]
    matrices, translations = stack_poses([candidate.pose for candidate in ranked])
    selected: list[Candidate] = []
    is_distinct = np.ones(len(ranked), bool)
    while len(selected) < max_count and is_distinct.any():
        selected.append(best := ranked[is_distinct.argmax()])
        is_distinct &= (
            compute_pose_distances(matrices, translations, best.pose) > SUPPRESSION_DISTANCE
        )
    return selected


def compute_pose_distances(
    matrices: FloatArray, translations: FloatArray, reference: Pose
) -> FloatArray:
    """Approximate a typical landmark's displacement, as a fraction of `reference`'s diagonal.

    `matrices` and `translations` are m poses, from `stack_poses`; the result has shape (m,).
    """
    linear_changes = compute_lengths((matrices - reference.matrix).reshape(len(matrices), -1))
    distances = compute_lengths(translations - reference.translation) + linear_changes / np.sqrt(18)
    return distances / reference.scale
