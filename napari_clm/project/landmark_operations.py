"""Operations on one image's landmarks. Each returns a copy."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from napari_clm.core.frozen_model import BoolArray, FloatArray
from napari_clm.core.image import Image
from napari_clm.core.landmarks import Landmarks, LandmarkState
from napari_clm.project.records import Proposal


def place_landmarks(
    landmarks: Landmarks, landmark_indices: ArrayLike, points: ArrayLike
) -> Landmarks:
    """Place the indexed landmarks manually at `points`. An estimated one stays estimated."""
    landmark_indices = np.atleast_1d(landmark_indices)
    states = np.where(
        landmarks.states[landmark_indices] == LandmarkState.ESTIMATED,
        LandmarkState.ESTIMATED,
        LandmarkState.PLACED,
    )
    return _replace_landmarks(landmarks, landmark_indices, points, states, from_model=False)


def set_landmark_state(
    landmarks: Landmarks,
    landmark_indices: ArrayLike,
    state: LandmarkState,
    points: ArrayLike = np.nan,
) -> Landmarks:
    """Set the indexed landmarks to `state`. A state that has a position takes it from `points`."""
    return _replace_landmarks(landmarks, landmark_indices, points, state, from_model=False)


def get_proposed_mask(landmarks: Landmarks, proposal: Proposal | None) -> BoolArray:
    """Return the (n,) mask of landmarks that are unplaced and have a point in `proposal`."""
    if proposal is None:
        return np.zeros(len(landmarks), bool)
    return (landmarks.states == LandmarkState.UNPLACED) & ~np.isnan(proposal.points[:, 0])


def fill_from_proposal(landmarks: Landmarks, proposal: Proposal | None) -> Landmarks:
    """Place each unplaced landmark at its proposed point, marked as a model's point."""
    if proposal is None:
        return landmarks
    is_proposed = get_proposed_mask(landmarks, proposal)
    return _replace_landmarks(
        landmarks,
        is_proposed,
        proposal.points[is_proposed],
        LandmarkState.PLACED,
        from_model=True,
    )


def merge_landmarks(landmarks: Landmarks, incoming: Landmarks) -> Landmarks:
    """Overwrite `landmarks` with each landmark of `incoming` that is not unplaced."""
    is_set = incoming.states != LandmarkState.UNPLACED
    return _replace_landmarks(
        landmarks,
        is_set,
        incoming.points[is_set],
        incoming.states[is_set],
        incoming.from_model[is_set],
    )


def compute_consensus(rater_landmarks: Sequence[Landmarks]) -> Landmarks:
    """Average each landmark over the raters who placed it.

    Accepted model points count only for a landmark that no person placed, and their mean is
    again a model's point.
    """
    if len(rater_landmarks) == 1:
        return rater_landmarks[0]
    has_position = np.array([landmarks.has_position for landmarks in rater_landmarks])
    is_manual = has_position & ~np.array([landmarks.from_model for landmarks in rater_landmarks])
    is_superseded = has_position & ~is_manual & is_manual.any(axis=0)
    point_counts = (has_position & ~is_superseded).sum(axis=0)
    point_sums = np.nansum(
        np.where(
            is_superseded[..., None], np.nan, [landmarks.points for landmarks in rater_landmarks]
        ),
        axis=0,
    )
    states = np.where(
        is_superseded, LandmarkState.UNPLACED, [landmarks.states for landmarks in rater_landmarks]
    )
    precedence = [LandmarkState.PLACED, LandmarkState.ESTIMATED, LandmarkState.ABSENT]
    return Landmarks(
        point_sums / np.where(point_counts, point_counts, np.nan)[:, None],
        np.select([(states == state).any(axis=0) for state in precedence], precedence),
        ((point_counts > 0) & ~is_manual.any(axis=0)).astype(int),
    )


def clip_to_image(points: FloatArray, image: Image) -> FloatArray:
    """Clip (..., ndim) `points` to the outer edges of the pixels or voxels of `image`."""
    if image.ndim == 3:
        return image.grid.clip_points(points)
    return np.clip(points, -0.5, np.subtract(image.pixels.shape, 0.5))


def find_outside(landmarks: Landmarks, image: Image) -> BoolArray:
    """Return an (n,) mask of the points over half a pixel or voxel outside `image`."""
    if image.ndim == 3:
        return image.grid.find_outside(landmarks.points)
    return landmarks.find_outside(image.pixels.shape)


def _replace_landmarks(
    landmarks: Landmarks,
    landmark_indices: ArrayLike,
    points: ArrayLike,
    states: ArrayLike,
    from_model: ArrayLike,
) -> Landmarks:
    arrays = [landmarks.points.copy(), landmarks.states.copy(), landmarks.from_model.copy()]
    for array, values in zip(arrays, (points, states, from_model), strict=True):
        array[np.asarray(landmark_indices)] = values
    return Landmarks(*arrays)  # type: ignore[arg-type]
