"""Tracking an object through a clip (Cristinacce and Cootes, section 5.7), with any model."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.core.review import ReviewKind, ReviewReason
from napari_clm.methods.fit import Fit
from napari_clm.methods.model import Model
from napari_clm.methods.pose import compute_bbox_diagonal

MAX_DRIFT = 0.06  # A fraction of the diagonal: about 20% in scale, or 12 degrees.
# An unflagged false detection would be tracked indefinitely, so the global search is repeated
# this many frames after each initialization.
REDETECTION_FRAMES = (2, 8)
# Only a global search checks for these, so the frames tracked from it inherit them.
INHERITED_KINDS = (ReviewKind.MIRRORED, ReviewKind.SECOND_OBJECT)


@dataclass(frozen=True)
class TrackedFrame:
    """The result for one frame.

    Attributes
    ----------
    fit : Fit
        Its `review` is set until the object is found again.
    lost : bool
        Tracking from the previous frame failed, or that frame had a low score.
    redetected : bool
        The whole image was searched: initially, after a loss, or at `REDETECTION_FRAMES`.
    """

    fit: Fit
    lost: bool
    redetected: bool


def track_frames(
    model: Model, frames: Iterable[Image], start: FloatArray | None = None
) -> Iterator[TrackedFrame]:
    """Initialize each frame from the previous fit, and search globally when the object is lost.

    Parameters
    ----------
    model : Model
    frames : iterable of Image
    start : (n, 2) ndarray, optional
        Initial (row, column) points for the first frame.

    Yields
    ------
    TrackedFrame
    """
    if model.scheme.ndim == 3:
        raise ClmError("Tracking works on 2-D clips only, but the model was trained on volumes.")
    lost, reference_points = False, start
    frames_since_reset = (
        0 if start is None else max(REDETECTION_FRAMES)
    )  # A given start is not redetected.
    inherited_reasons: list[ReviewReason] = []
    for image in frames:
        fits, frames_since_reset = [], frames_since_reset + 1
        if start is not None and reference_points is not None:
            fits.append(model.locate(image, start))
            lost = fits[0].has_low_score or _has_drifted(reference_points, fits[0].points)
        reinitialize = lost or start is None
        if redetected := reinitialize or frames_since_reset in REDETECTION_FRAMES:
            fits.append(model.locate(image))
            # A redetection can only confirm a reason: one frame must not flag all that follow it.
            inherited_reasons = [
                reason
                for reason in fits[-1].review_reasons
                if reason.kind in INHERITED_KINDS and (reinitialize or reason in inherited_reasons)
            ]
        if reinitialize:
            # Keep the tracked fit if only its score passes: its pose may exceed the detector's.
            fit, frames_since_reset = min(reversed(fits), key=lambda fit: fit.has_low_score), 0
        else:
            fit = max(fits, key=lambda fit: (not fit.has_low_score, fit.score))
        reference_points = fit.points if redetected else reference_points
        reasons = tuple(dict.fromkeys([*fit.review_reasons, *inherited_reasons]))
        yield TrackedFrame(replace(fit, review_reasons=reasons), lost, redetected)
        start, lost = (None, True) if fit.has_low_score else (fit.points, False)


def _has_drifted(reference_points: FloatArray, points: FloatArray) -> bool:
    """Return whether scale, angle and shape differ from the last global search by `MAX_DRIFT`.

    This detects a fit that moves gradually onto another structure with a similar score.
    """
    displacements = points - reference_points
    rms_deformation = np.sqrt(
        np.nanmean(np.sum((displacements - np.nanmean(displacements, axis=0)) ** 2, axis=1))
    )
    return bool(rms_deformation > MAX_DRIFT * compute_bbox_diagonal(reference_points))
