"""The editing commands of the Annotate tab. No Qt."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_name_list
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.landmarks import LandmarkState
from napari_clm.core.review import (
    ReviewKind,
    get_outside_indices,
)
from napari_clm.project import landmark_operations
from napari_clm.project.actions import Action, ActionType
from napari_clm.project.records import ProjectImage
from napari_clm.project.session import Session
from napari_clm.ui.annotate.display_state import DisplayState
from napari_clm.ui.annotate.gestures import Gesture


class Editor(DisplayState):
    """The commands that edit the session's current image. Points are those of `Landmarks`."""

    # Images

    def accept_image(self) -> None:
        """Accept the current image and show the next unfinished one."""
        with self.changed.paused(lambda *_: ()):  # Only the final state is drawn.
            self._accept_and_advance(self.session)

    def _accept_and_advance(self, session: Session) -> None:
        was_accepted = session.editor.labels.accepted
        next_image_id = session.navigator.get_next_unfinished_id()
        image, notices = session.navigator.current, []
        is_acceptable = image and session.navigator.image is not None and not image.excluded
        if image and is_acceptable and (outside_names := session.editor.accept_labels()):
            notices.append(
                f"Marked absent, because the model's point was outside {image.title}: "
                f"{format_name_list(outside_names)}."
            )
        if next_image_id is None and was_accepted:
            next_image_id = session.navigator.get_neighbor_id(1)
        if next_image_id is None and session.repeats.current:
            notices.append("That was the last. Press “Show the result” at the top.")
        elif next_image_id is None:
            notices.append("That was the last. The Results tab has the measurements and export.")
        self.messages.show_message(" ".join(notices))
        if next_image_id is not None:
            session.navigator.show_image(next_image_id)

    def step_image(self, offset: int) -> None:
        """Show the image `offset` positions after the current one, if there is one."""
        if (image_id := self.session.navigator.get_neighbor_id(offset)) is not None:
            self.messages.show_message("")
            self.session.navigator.show_image(image_id)

    def toggle_mirrored(self) -> None:
        """Invert the current image's mirrored mark with `set_mirrored`."""
        if (image := self.session.navigator.current) is not None:
            self.set_mirrored([image], not image.mirrored)

    def set_mirrored(self, images: Sequence[ProjectImage], is_mirrored: bool) -> None:
        """Set the mirrored mark of `images` as one undo command, and propose again.

        Imported predictions that were flagged as mirrored are cleared, with their flag, since
        they would hide the new proposal. The rater's own points are kept.
        """
        session, current = self.session, self.session.navigator.current
        images = [image for image in images if image.mirrored != is_mirrored]
        image_ids = [image.id for image in images]
        if current is None:
            return
        with session.editor.group_edits(Action(ActionType.SET_IMAGE_ATTRIBUTES, "mirrored")):
            for image in images:
                reasons = session.proposals.get_imported_reasons(image)
                if any(reason.kind is ReviewKind.MIRRORED for reason in reasons):
                    self._clear_imported_predictions(image)
            session.navigator.show_image(current.id)
            session.data.update_images(image_ids, mirrored=is_mirrored)
        if current.id in image_ids:
            session.proposals.discard_proposal()

    def _clear_imported_predictions(self, image: ProjectImage) -> None:
        """Make `image` current, and clear its unchecked imported points and their flag."""
        session = self.session
        session.navigator.show_image(image.id)
        if indices := np.flatnonzero(self.unchecked_mask & ~self.proposed_mask).tolist():
            landmarks = landmark_operations.set_landmark_state(
                session.editor.labels.landmarks, indices, LandmarkState.UNPLACED
            )
            session.editor.set_landmarks(landmarks)
            session.data.update_images([image.id], needs_review=False, review_reason="")

    def undo(self) -> None:
        """Remove the last click of the active gesture; without a gesture, undo the last command."""
        if self.gesture is None:
            self._report_undo_result(self.session.editor.undo(), "undo", "Undone")
        elif self.gesture.clicks:
            self.gesture.clicks.pop()
            self._show_gesture()

    def redo(self) -> None:
        """Repeat the last undone command."""
        self._report_undo_result(self.session.editor.redo(), "redo", "Redone")

    # Landmarks

    def focus_landmark(self, landmark_index: int) -> None:
        """Select a landmark, and bring it into view if it has a position."""
        self.session.editor.select_landmark(landmark_index)
        if self.is_visible(landmark_index):
            self.landmark_focused.emit(self.points[landmark_index])
            self.focus_point_changed.emit(self.points[landmark_index])

    def select_for_drag(self, landmark_index: int) -> None:
        """Select a landmark without letting a click move it."""
        self.session.editor.select_landmark(landmark_index)
        self.is_placement_enabled = False
        self.changed.emit()

    def step_landmark(self, offset: int) -> None:
        """Focus the landmark `offset` positions after the selected one, wrapping around."""
        if landmark_count := len(self.landmarks):
            start_index = (
                self.selected_index if self.selected_index is not None else min(0, -offset)
            )
            self.focus_landmark((start_index + offset) % landmark_count)

    def focus_next_uncertain(self) -> None:
        """Focus the next landmark to check: flagged ones first, then by decreasing uncertainty."""
        flagged_indices = self.get_flagged_indices()
        candidate_indices = flagged_indices.union(np.flatnonzero(self.proposed_mask).tolist())
        if not candidate_indices:
            raise ClmError("The model has no point left to check on this image.")
        if self._visited_indices.issuperset(candidate_indices):
            self._visited_indices.clear()
        sigma = np.where(self.proposed_mask, self.proposal.sigma if self.proposal else 0, 0)
        landmark_index = max(
            sorted(candidate_indices - self._visited_indices),
            key=lambda index: (index in flagged_indices, sigma[index]),
        )
        self._visited_indices.add(landmark_index)
        self.focus_landmark(landmark_index)

    def place_landmark(self, point: FloatArray) -> None:
        """Place the selected landmark at `point`, and select the next unplaced one."""
        landmark_index = self._require_selected_index()
        landmarks = landmark_operations.place_landmarks(
            self.session.editor.labels.landmarks, landmark_index, point
        )
        if self.is_estimating:
            landmarks = landmark_operations.set_landmark_state(
                landmarks, landmark_index, LandmarkState.ESTIMATED, point
            )
        self.session.editor.set_landmarks(
            landmarks, Action(ActionType.PLACE_LANDMARK, self.get_landmark_name(landmark_index))
        )
        self._last_placed_index = landmark_index
        self._advance_selection(landmark_index)

    def move_landmark(
        self,
        landmark_index: int,
        point: FloatArray,
        action_type: ActionType = ActionType.MOVE_LANDMARK,
        *,
        extend: bool = False,
    ) -> None:
        """Move a landmark to `point`, clipped to the image.

        With `extend`, merge the edit into the last undo command if that has the same action.
        """
        landmarks = landmark_operations.place_landmarks(
            self.session.editor.labels.landmarks, landmark_index, self.clip_to_image(point)
        )
        self.session.editor.set_landmarks(
            landmarks, Action(action_type, self.get_landmark_name(landmark_index)), extend=extend
        )

    def shift_landmark(self, *offset: float) -> None:
        """Move the selected landmark by `offset`; if it is unplaced, the last placed one."""
        landmark_index = (
            self.selected_index if self.is_visible(self.selected_index) else self._last_placed_index
        )
        if landmark_index is not None and self.is_visible(landmark_index):
            self.move_landmark(
                landmark_index,
                self.points[landmark_index] + offset,
                ActionType.NUDGE_LANDMARK,
                extend=True,
            )
            self.focus_point_changed.emit(self.points[landmark_index])

    def toggle_estimated(self) -> None:
        """Toggle the selected landmark's estimated state; if it is unplaced, `is_estimating`."""
        landmark_index = self._require_selected_index()
        if not self.is_visible(landmark_index):
            self.is_estimating = not self.is_estimating
            self.changed.emit()
        elif self.landmarks.states[landmark_index] == LandmarkState.ESTIMATED:
            self._set_landmark_state(
                landmark_index,
                LandmarkState.PLACED,
                ActionType.MARK_VISIBLE,
                self.points[landmark_index],
            )
        else:
            self._set_landmark_state(
                landmark_index,
                LandmarkState.ESTIMATED,
                ActionType.MARK_ESTIMATED,
                self.points[landmark_index],
            )

    def toggle_absent(self) -> None:
        """Mark the selected landmark as absent, or clear it if it already is."""
        landmark_index = self._require_selected_index()
        if self.landmarks.states[landmark_index] == LandmarkState.ABSENT:
            self.clear_landmark()
        else:
            self._set_landmark_state(landmark_index, LandmarkState.ABSENT, ActionType.MARK_ABSENT)
            self.session.editor.select_landmark(
                self.session.editor.get_next_unplaced_index(landmark_index)
            )

    def mark_outside_absent(self) -> None:
        """Mark the landmarks that are flagged as outside the image as absent, in one command."""
        indices = get_outside_indices(self.get_review_reasons())
        landmarks = landmark_operations.set_landmark_state(
            self.session.editor.labels.landmarks, indices, LandmarkState.ABSENT
        )
        names = format_name_list([self.get_landmark_name(index) for index in indices])
        self.session.editor.set_landmarks(landmarks, Action(ActionType.MARK_ABSENT, names))
        self.session.editor.select_landmark(self.session.editor.get_next_unplaced_index())

    def clear_landmark(self) -> None:
        """Reset the selected landmark to unplaced."""
        landmark_index = self._require_selected_index()
        self._set_landmark_state(landmark_index, LandmarkState.UNPLACED, ActionType.CLEAR_LANDMARK)
        self.session.editor.select_landmark(landmark_index)

    def clip_to_image(self, point: FloatArray) -> FloatArray:
        """Clip points of shape (..., ndim) to the bounds of the current image."""
        image = self.session.navigator.image
        return point if image is None else landmark_operations.clip_to_image(point, image)

    # Gestures

    def begin_gesture(self, gesture: Gesture | None) -> None:
        """Send the following clicks to `gesture`; with None, end the active gesture."""
        self.gesture = gesture
        self._show_gesture()

    def add_click(self, point: FloatArray) -> None:
        """Append `point` to the active gesture, and finish it if it has `click_count` clicks."""
        assert self.gesture is not None
        self.gesture.clicks.append(point)
        self._show_gesture()
        if len(self.gesture.clicks) == self.gesture.click_count:
            self.finish_gesture()

    def finish_gesture(self) -> None:
        """End the gesture, unless it has too few clicks."""
        if (gesture := self.gesture) and len(gesture.clicks) >= (gesture.click_count or 0):
            points = gesture.get_points()
            try:
                gesture.on_finished(points)
            finally:
                self.begin_gesture(None)

    def cancel_gesture(self) -> None:
        """Discard the active gesture; without one, clear the selection."""
        if self.gesture is not None:
            self.begin_gesture(None)
        else:
            self.session.editor.select_landmark(None)

    def _show_gesture(self) -> None:
        """Select the landmark that the gesture asks for, to show its description and example."""
        if self.gesture and (name := self.gesture.get_landmark_name()):
            self.session.editor.select_landmark(self.session.scheme.index_by_name[name])
        self.changed.emit()

    def _advance_selection(self, landmark_index: int) -> None:
        if (next_index := self.session.editor.get_next_unplaced_index(landmark_index)) is None:
            self.select_for_drag(landmark_index)
        else:
            self.session.editor.select_landmark(next_index)

    def _set_landmark_state(
        self,
        landmark_index: int,
        state: LandmarkState,
        action_type: ActionType,
        point: Any = np.nan,
    ) -> None:
        landmarks = landmark_operations.set_landmark_state(
            self.session.editor.labels.landmarks, landmark_index, state, point
        )
        self.session.editor.set_landmarks(
            landmarks, Action(action_type, self.get_landmark_name(landmark_index))
        )

    def _require_selected_index(self) -> int:
        if self.selected_index is None:
            raise ClmError("Choose a landmark first: click its point, or its name in the list.")
        return self.selected_index

    def _report_undo_result(self, action: str | None, verb: str, past_participle: str) -> None:
        self.messages.show_message(
            f"{past_participle}: {action}" if action else f"Nothing to {verb}."
        )
        self.is_placement_enabled = not self.is_visible(self.selected_index)
        self.changed.emit()
