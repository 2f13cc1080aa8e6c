"""The stored form of landmarks: packed binary records, each keyed by its landmark id."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from napari_clm.core.frozen_model import BoolArray
from napari_clm.core.landmarks import Landmarks, LandmarkState


@cache
def get_landmark_dtype(ndim: int) -> np.dtype[np.void]:
    """Return the record type of one landmark with `ndim` coordinates."""
    return np.dtype([("id", "<i4"), ("state", "i1"), ("origin", "i1"), ("point", "<f8", ndim)])


def unpack_landmarks(packed: bytes, ids: Sequence[int], ndim: int) -> Landmarks:
    """Return the landmarks with `ids`, in that order; those not in `packed` are unplaced."""
    records = np.frombuffer(packed, get_landmark_dtype(ndim))
    if not np.array_equal(records["id"], ids):
        _, targets, sources = np.intersect1d(
            ids, records["id"], assume_unique=True, return_indices=True
        )
        ordered = np.zeros(len(ids), records.dtype)
        ordered["state"], ordered["point"] = LandmarkState.UNPLACED, np.nan
        ordered[targets] = records[sources]
        records = ordered
    return Landmarks(records["point"], records["state"], records["origin"])


def update_packed_landmarks(
    packed: bytes, landmarks: Landmarks, ids: Sequence[int], changed: BoolArray
) -> bytes:
    """Return `packed` with the records of the changed landmarks replaced.

    Parameters
    ----------
    packed : bytes
        The stored records. Those of landmarks outside `ids` are preserved.
    landmarks : Landmarks
        The n new landmarks. Unplaced ones get no record.
    ids : sequence of int
        The id of each of the n landmarks.
    changed : (n,) bool array
        Which landmarks to write.
    """
    new_records = _make_records(landmarks, ids)[changed]
    old_records = np.frombuffer(packed, new_records.dtype)
    unchanged = (
        old_records[~np.isin(old_records["id"], new_records["id"])] if packed else old_records
    )
    return (
        unchanged.tobytes() + new_records[new_records["state"] != LandmarkState.UNPLACED].tobytes()
    )


def find_changed_landmarks(first: Landmarks, second: Landmarks) -> BoolArray:
    """Return an (n,) mask of the landmarks that differ in position, state or origin."""
    moved = first.has_position & (first.points != second.points).any(axis=1)
    return moved | (first.states != second.states) | (first.origins != second.origins)


def _make_records(landmarks: Landmarks, ids: Sequence[int]) -> NDArray[np.void]:
    records = np.empty(len(ids), get_landmark_dtype(landmarks.points.shape[1]))
    records["id"], records["state"] = ids, landmarks.states
    records["origin"], records["point"] = landmarks.origins, landmarks.points
    return records
