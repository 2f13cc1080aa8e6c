"""A prior on where the landmarks lie in the image frame, for images that are framed alike."""

from typing import Annotated, Self

import numpy as np
from pydantic import model_validator

from napari_clm.core.frozen_model import ArraySpec, FloatArray, FrozenModel, IntArray
from napari_clm.methods.training_set import TrainingSet
from napari_clm.methods.validation import validate_positive

# Added to the standard deviation: this fraction of the image over the root of the image count.
SMALL_SAMPLE_STD = 0.04
OUTLIER_DENSITY = 0.05  # Relative to the peak.


class FramePrior(FrozenModel):
    """Each landmark's mean and standard deviation, as fractions of the image's extent."""

    mean: Annotated[FloatArray, ArraySpec("landmarks", "ndim")]
    std: Annotated[FloatArray, ArraySpec("landmarks", "ndim")]

    @classmethod
    def from_training_set(cls, training_set: TrainingSet) -> Self:
        """Estimate the prior from the samples' points and image extents."""
        extents = np.array([sample.pyramid.extent for sample in training_set.samples])
        positions = training_set.imputed_points / extents[:, None]
        return cls(
            mean=positions.mean(axis=0),
            std=positions.std(axis=0) + SMALL_SAMPLE_STD / np.sqrt(len(positions)),
        )

    def compute_distance(self, points: FloatArray, extent: FloatArray) -> float:
        """Return the mean squared z-score of (n, ndim) `points` in an image of (ndim,) `extent`.

        It is about 1 on a training image.
        """
        return float(np.mean(((points / extent - self.mean) / self.std) ** 2))

    def compute_log_density(self, landmark_indices: IntArray, positions: FloatArray) -> FloatArray:
        """Return the (m, k) log-density of m landmarks at (m, k, ndim) fractions of the extent.

        It is flat far from the mean along an axis, so it does not act on another framing.
        """
        offsets = (positions - self.mean[landmark_indices, None]) / self.std[landmark_indices, None]
        densities = (
            np.exp(-0.5 * np.minimum(offsets.astype(np.float32) ** 2, 100)) + OUTLIER_DENSITY
        )
        return np.asarray(np.log(densities) @ np.ones(positions.shape[2], np.float32))

    @model_validator(mode="after")
    def _validate_std(self) -> Self:
        validate_positive("std", self.std)
        return self
