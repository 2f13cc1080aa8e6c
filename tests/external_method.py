"""A method as another package would define it, from public names only."""

from typing import Annotated

import numpy as np
from pydantic import Field

import napari_clm as clm


class MeanPositionSettings(clm.Settings):
    spread: float = Field(default=2.0, gt=0, description="The expected error along each axis.")


class MeanPosition(clm.Model):
    """Put each landmark at its mean position in the training images."""

    method = "mean-position"
    title = "Mean position"
    supports_volumes = True

    settings: MeanPositionSettings
    points: Annotated[np.ndarray, clm.ArraySpec("landmarks", "ndim")]

    @classmethod
    def from_training_set(cls, training_set, settings, progress):
        return cls(
            scheme=training_set.scheme,
            settings=settings,
            shape=training_set.shape,
            training_images=training_set.digests,
            points=training_set.imputed_points.mean(axis=0),
        )

    def iter_fit_steps(self, search_input):
        covariance = self.settings.spread**2 * np.eye(self.points.size)
        yield clm.Fit(self.points, score=1.0, label="mean", covariance=covariance)
