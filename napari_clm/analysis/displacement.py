"""The displacement experiment of Cristinacce and Cootes (2008), section 5.2."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from napari_clm.analysis.accuracy import compute_reference_length, nanmean_last_axis
from napari_clm.analysis.ground_truth import get_ground_truth
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.scheme import Scheme
from napari_clm.methods.model import Model
from napari_clm.methods.pose import as_points
from napari_clm.methods.pyramid import PixelTransform
from napari_clm.methods.training_set import can_estimate_pose

DISPLACEMENTS = (10.0, 20.0, 30.0, 40.0, 50.0)  # Percent of the reference length.
# The paper's threshold on m_e for brains and faces (Fig. 6), in percent of the reference distance;
# and about the same length in percent of the object's diagonal.
PAIR_SUCCESS, DIAGONAL_SUCCESS = 15.0, 4.0
DIRECTION_COUNT = 8
DIRECTIONS_BY_NDIM = {  # The compass points, or the corners of a cube.
    2: as_points(np.exp(2j * np.pi * np.arange(DIRECTION_COUNT) / DIRECTION_COUNT)),
    3: np.array(list(product((-1, 1), repeat=3))) / np.sqrt(3),
}


class DisplacementErrors(NamedTuple):
    """m_e in percent, before and after each search: (displacements, 8) arrays."""

    before: FloatArray
    after: FloatArray


def run_displacement_test(
    model: Model,
    image: Image,
    scheme: Scheme,
    landmarks: Landmarks,
    displacements: Sequence[float],
    excluded_landmarks: Sequence[str] = (),
) -> DisplacementErrors:
    """Fit from the aligned mean shape, displaced in eight directions by each displacement.

    Parameters
    ----------
    model : Model
    image : Image
    scheme : Scheme
        The scheme of `landmarks`.
    landmarks : Landmarks
        All points determine the pose and the reference length; only manual points are scored.
    displacements : sequence of float
        In percent of the reference length.
    excluded_landmarks : sequence of str
        The names of landmarks that are not scored.

    Returns
    -------
    DisplacementErrors
        NaN if the image has no manual point or lacks its reference pair.
    """
    errors = np.full((2, len(displacements), DIRECTION_COUNT), np.nan)
    pixel_transform = PixelTransform.from_image(image)
    reference_length = compute_reference_length(scheme, landmarks.points, image.calibration)
    landmarks = landmarks.reorder_landmarks(scheme.landmarks, model.scheme.landmarks)
    labeled_points = pixel_transform.to_isotropic(landmarks.points)
    ground_truth = pixel_transform.to_isotropic(get_ground_truth(landmarks))
    ground_truth[np.isin(model.scheme.landmarks, excluded_landmarks)] = np.nan
    if (
        np.isnan(reference_length)
        or not can_estimate_pose(labeled_points)
        or np.isnan(ground_truth).all()
    ):
        return DisplacementErrors(*errors)
    aligned_mean = model.shape.estimate_pose(labeled_points).apply(model.shape.mean)
    for displacement_index, direction_index in np.ndindex(errors.shape[1:]):
        initial_points = (
            aligned_mean
            + displacements[displacement_index]
            / 100
            * reference_length
            * DIRECTIONS_BY_NDIM[scheme.ndim][direction_index]
        )
        fitted_points = pixel_transform.to_isotropic(
            model.locate(image, pixel_transform.to_pixels(initial_points)).points
        )
        distances = np.linalg.norm(
            np.array([initial_points, fitted_points]) - ground_truth, axis=-1
        )
        errors[:, displacement_index, direction_index] = (
            100 * nanmean_last_axis(distances) / reference_length
        )
    return DisplacementErrors(*errors)
