"""A Gaussian for each landmark's texture, and the distance of Zhang, Wu and Wang's Eq. 2."""

from typing import Annotated, Self

import numpy as np

from napari_clm.core.frozen_model import ArraySpec, BoolArray, FloatArray, FrozenModel

PRIOR_IMAGES_PER_DIMENSION = 6.0  # The identity's weight, as pseudo-observations.
MIN_SHRINKAGE = 0.02
MIN_VARIANCE = 0.1  # Of a normalized pixel; one image, or identical ones, have none.
FLAT_DISTANCE = 10.0  # Per dimension. A flat patch is near every mean, but is not a match.


class Gaussians(FrozenModel):
    """Covariances shrunk toward the identity, since pixels usually outnumber images.

    Each inverse covariance is stored compactly as precision * I - factor @ factor.T.
    """

    means: Annotated[FloatArray, ArraySpec("patches", "pixels", dtype=np.float32)]
    precisions: Annotated[FloatArray, ArraySpec("patches", dtype=np.float32)]
    low_rank_factors: Annotated[
        FloatArray, ArraySpec("patches", "pixels", "rank", dtype=np.float32)
    ]

    @classmethod
    def from_samples(cls, samples: FloatArray, is_labeled: BoolArray) -> Self:
        """Estimate one Gaussian for each of m patches.

        Parameters
        ----------
        samples : (images, m, pixels) ndarray
        is_labeled : (images, m) bool ndarray
            The samples to use.
        """
        pixel_count, counts = samples.shape[2], is_labeled.sum(axis=0)[:, None]
        means = samples.mean(axis=0, where=is_labeled[..., None])
        centered = np.where(is_labeled[..., None], samples - means, 0).swapaxes(0, 1)
        if len(samples) > pixel_count:  # The scatter matrix is then the smaller problem.
            eigenvalues, eigenvectors = np.linalg.eigh(centered.swapaxes(1, 2) @ centered)
        else:
            eigenvectors, singular_values, _ = np.linalg.svd(
                centered.swapaxes(1, 2), full_matrices=False
            )
            eigenvalues = singular_values**2
        variances = np.maximum(eigenvalues, 0) / np.maximum(counts - 1, 1)
        mean_variance = np.maximum(variances.sum(axis=1, keepdims=True) / pixel_count, MIN_VARIANCE)
        shrinkage = np.maximum(
            PRIOR_IMAGES_PER_DIMENSION
            * pixel_count
            / (PRIOR_IMAGES_PER_DIMENSION * pixel_count + counts - 1),
            MIN_SHRINKAGE,
        )
        isotropic_variance = shrinkage * mean_variance
        factor_scales = np.sqrt(
            1 / isotropic_variance - 1 / (isotropic_variance + (1 - shrinkage) * variances)
        )
        return cls(
            means=means,
            precisions=1 / isotropic_variance[:, 0],
            low_rank_factors=eigenvectors * factor_scales[:, None],
        )

    def compute_distances(self, samples: FloatArray) -> FloatArray:
        """Return (m, k) squared Mahalanobis distances of (m, k, pixels) normalized `samples`."""
        centered = samples - self.means[:, None]
        projections = centered @ self.low_rank_factors
        distances = self.precisions[:, None] * np.vecdot(centered, centered)
        distances -= np.vecdot(projections, projections)
        is_flat = np.vecdot(samples, samples) == 0
        return np.where(is_flat, np.maximum(distances, FLAT_DISTANCE * samples.shape[2]), distances)
