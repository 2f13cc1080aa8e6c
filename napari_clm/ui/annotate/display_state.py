"""The display state of the Annotate tab. No Qt."""

from typing import Any

import numpy as np
from psygnal import Signal

from napari_clm.core.frozen_model import BoolArray, FloatArray
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.review import (
    ReviewReason,
    ReviewReasons,
    merge_reasons,
)
from napari_clm.project import landmark_operations
from napari_clm.project.records import Proposal
from napari_clm.project.session import Session
from napari_clm.ui.annotate.gestures import Gesture
from napari_clm.ui.messages import Messages


class DisplayState:
    """The landmarks that the views display for the session's current image.

    During a drag, these are a preview that has not been stored.

    Attributes
    ----------
    landmarks : Landmarks
        The rater's landmarks.
    proposal : Proposal or None
        The model's prediction, conditioned on `landmarks`.
    points : ndarray, shape (n, ndim)
        The rater's points, else the proposed ones, else NaN.
    is_placement_enabled : bool
        Whether a click on the image places the selected landmark. False after a drag, so that
        an accidental click does not move the point that was just adjusted.
    is_estimating : bool
        Whether that click marks the landmark as estimated.
    """

    changed = Signal()
    focus_point_changed = Signal(object)  # The point on which to center the magnifier.
    landmark_focused = Signal(object)  # A point that the canvas must bring into view.

    def __init__(self, session: Session, messages: Messages) -> None:
        self.session = session
        self.messages = messages
        self.landmarks = Landmarks.create_empty(0)
        self.proposal: Proposal | None = None
        self.points: FloatArray = self.landmarks.points
        self.gesture: Gesture | None = None
        self.is_placement_enabled = True
        self.is_estimating = False
        self.shows_all_names = False
        self.is_hidden = False
        self._last_placed_index: int | None = None
        self._visited_indices: set[int] = set()
        self._displayed_state: tuple[Any, ...] = ()
        for signal in (session.events.image_changed, session.events.scheme_changed):
            signal.connect(self._reset_state)
        session.events.selection_changed.connect(self._on_selection_changed)
        session.events.labels_changed.connect(self.sync_with_session)
        session.events.proposal_changed.connect(self.sync_with_session)
        self.sync_with_session()

    @property
    def selected_index(self) -> int | None:
        return self.session.editor.selected_index

    @property
    def proposed_mask(self) -> BoolArray:
        """Shape (n,): true for the landmarks that are displayed at a proposed position."""
        return landmark_operations.get_proposed_mask(self.landmarks, self.proposal)

    @property
    def unchecked_mask(self) -> BoolArray:
        """Shape (n,): true for proposed points, and for predicted ones in unaccepted labels."""
        is_predicted = self.landmarks.from_model & self.landmarks.has_position
        return self.proposed_mask | (is_predicted & (not self.session.editor.labels.accepted))

    def get_review_reasons(self) -> ReviewReasons:
        """Return why the displayed points are flagged, omitting those that the rater has set."""
        image, is_unchecked = self.session.navigator.current, self.unchecked_mask
        if image is None or image.excluded:
            return ()
        reasons, is_proposed = [], self.proposed_mask
        for source_reasons, mask in (
            (self.proposal.review_reasons if self.proposal else (), is_proposed),
            (self.session.proposals.get_imported_reasons(image), is_unchecked & ~is_proposed),
        ):
            displayed_indices = set(np.flatnonzero(mask).tolist())
            for reason in source_reasons if displayed_indices else ():
                indices = tuple(displayed_indices.intersection(reason.landmark_indices))
                if indices or not reason.landmark_indices:
                    reasons.append(ReviewReason(reason.kind, indices))
        return merge_reasons(reasons)

    def get_flagged_indices(self) -> set[int]:
        """Return the indices of the landmarks that `get_review_reasons` names."""
        return {index for reason in self.get_review_reasons() for index in reason.landmark_indices}

    def get_landmark_name(self, landmark_index: int) -> str:
        """Return the name of the landmark at `landmark_index` in the scheme."""
        return self.session.scheme.landmarks[landmark_index]

    def is_visible(self, landmark_index: int | None) -> bool:
        """Return whether the landmark has a placed or proposed position."""
        return landmark_index is not None and not np.isnan(self.points[landmark_index, 0])

    def sync_with_session(self) -> None:
        """Display the session's stored landmarks. A burst of its signals causes one redraw."""
        self._set_displayed_landmarks(
            self.session.editor.labels.landmarks, self.session.proposals.current
        )

    def preview_landmarks(self, landmarks: Landmarks) -> None:
        """Display `landmarks` without storing them, until `sync_with_session` is called."""
        self._set_displayed_landmarks(
            landmarks, self.session.proposals.condition_on_landmarks(landmarks)
        )

    def toggle_flag(self, name: str) -> None:
        """Invert the attribute `name`, which is `shows_all_names` or `is_hidden`."""
        setattr(self, name, not getattr(self, name))
        self.changed.emit()

    def _set_displayed_landmarks(self, landmarks: Landmarks, proposal: Proposal | None) -> None:
        state = (
            landmarks,
            proposal,
            self.selected_index,
            self.session.navigator.image,
            self.session.editor.labels,
        )
        if self._displayed_state and all(
            new is old for new, old in zip(state, self._displayed_state, strict=True)
        ):
            return
        self._displayed_state = state
        self.landmarks, self.proposal = landmarks, proposal
        self.points = landmark_operations.fill_from_proposal(landmarks, proposal).points
        self.changed.emit()

    def _reset_state(self) -> None:
        self.gesture = self._last_placed_index = None
        self.is_placement_enabled, self.is_estimating, self.is_hidden = True, False, False
        self._visited_indices.clear()
        self._displayed_state = ()
        self.sync_with_session()

    def _on_selection_changed(self) -> None:
        if not self.is_placement_enabled or self.is_estimating:
            self._displayed_state = ()
        self.is_placement_enabled, self.is_estimating = True, False
        self.sync_with_session()
