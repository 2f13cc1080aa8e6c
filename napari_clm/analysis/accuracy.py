"""Error units and summary statistics of landmark errors."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Calibration
from napari_clm.core.scheme import Scheme
from napari_clm.methods.pose import compute_bbox_diagonal
from napari_clm.methods.training_set import can_estimate_pose

Unit = Literal["mm", "px", "m_e"]

UNIT_SYMBOLS: dict[Unit, str] = {"mm": "mm", "px": "px", "m_e": "%"}

# The radii in mm are those of the ISBI 2015 cephalometry challenge.
DETECTION_RADII: dict[Unit, tuple[float, ...]] = {
    "mm": (2, 2.5, 3, 4),
    "px": (2, 3, 5, 10),
    "m_e": (2, 5, 10, 15),
}


@dataclass(frozen=True)
class Accuracy:
    """Summary statistics of `count` point errors.

    `within` maps each detection radius to the fraction of errors that do not exceed it.
    """

    mean: float
    sd: float
    median: float
    p90: float
    worst: float
    count: int
    within: dict[float, float]

    @classmethod
    def from_errors(cls, errors: FloatArray, unit: Unit) -> Self:
        """Summarize the non-NaN `errors`, given in `unit`; with none, every statistic is NaN."""
        valid_errors = errors[~np.isnan(errors)]
        radii = DETECTION_RADII[unit]
        if valid_errors.size == 0:
            return cls(np.nan, np.nan, np.nan, np.nan, np.nan, 0, dict.fromkeys(radii, np.nan))
        median, p90, worst = np.percentile(valid_errors, [50, 90, 100]).tolist()
        within = {radius: float(np.mean(valid_errors <= radius)) for radius in radii}
        return cls(
            float(valid_errors.mean()),
            float(valid_errors.std()),
            median,
            p90,
            worst,
            valid_errors.size,
            within,
        )


def compute_reference_length(
    scheme: Scheme, labeled_points: FloatArray, calibration: Calibration
) -> float:
    """Compute the length that normalizes errors (s in Eq. 10 of Cristinacce and Cootes).

    Parameters
    ----------
    scheme : Scheme
    labeled_points : (n, ndim) array
        (row, column) in pixels or world (x, y, z), NaN where missing.
    calibration : Calibration

    Returns
    -------
    float
        In isotropic pixels: the distance between the scheme's reference pair or, without one, the
        diagonal of the landmarks' bounding box. NaN if those landmarks are missing.
    """
    points = (
        labeled_points[scheme.get_indices(scheme.reference)] if scheme.reference else labeled_points
    )
    return (
        compute_bbox_diagonal(points * calibration.relative_spacing)
        if can_estimate_pose(points)
        else np.nan
    )


def compute_pixel_size(
    unit: Unit, scheme: Scheme, labeled_points: FloatArray, calibration: Calibration
) -> FloatArray:
    """Compute the (height, width) of a pixel, or the (x, y, z) size of a world unit, in `unit`.

    "m_e" is percent of `compute_reference_length`, which takes the other parameters.
    """
    if unit == "m_e":
        return (
            100
            * calibration.relative_spacing
            / compute_reference_length(scheme, labeled_points, calibration)
        )
    return np.array(calibration.spacing if unit == "mm" else np.ones(len(calibration.spacing)))


def nanmean_last_axis(values: FloatArray) -> FloatArray:
    """Average the non-NaN `values` along the last axis; NaN, without a warning, if all are NaN."""
    counts = (~np.isnan(values)).sum(axis=-1)
    return np.nansum(values, axis=-1) / np.where(counts > 0, counts, np.nan)
