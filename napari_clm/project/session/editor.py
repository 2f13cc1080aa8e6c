"""Editing of the current image's labels, with undo and redo."""

from contextlib import AbstractContextManager
from itertools import compress

from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.landmarks import Landmarks, LandmarkState
from napari_clm.project import landmark_operations
from napari_clm.project.actions import Action, ActionType
from napari_clm.project.records import Labels, Revision
from napari_clm.project.session.events import SessionEvents
from napari_clm.project.session.navigator import ImageNavigator
from napari_clm.project.session.proposals import ProposalManager
from napari_clm.project.session.state import SessionState
from napari_clm.project.session.undo import UndoStack, ViewState
from napari_clm.project.store import Project
from napari_clm.project.store.edits import LabelEdit

DEFAULT_LABEL_ACTION = Action(ActionType.EDIT)


class LabelEditor:
    """The rater's labels on the current image, and the selected landmark."""

    def __init__(
        self,
        project: Project,
        state: SessionState,
        events: SessionEvents,
        navigator: ImageNavigator,
        proposals: ProposalManager,
        undo_stack: UndoStack,
    ) -> None:
        self._project = project
        self._state = state
        self._events = events
        self._navigator = navigator
        self._proposals = proposals
        self._undo_stack = undo_stack

    @property
    def labels(self) -> Labels:
        """The rater's labels on the current image."""
        return self._state.labels

    @property
    def points(self) -> FloatArray:
        """The shown points in pixels, shape (n, 2): the rater's, else the proposed, else NaN."""
        return self._proposals.complete_landmarks().points

    @property
    def selected_index(self) -> int | None:
        """The landmark that the next click places."""
        return self._state.selected_index

    @property
    def can_undo(self) -> bool:
        return bool(self._undo_stack.undo_commands)

    @property
    def can_redo(self) -> bool:
        return bool(self._undo_stack.redo_commands)

    def select_landmark(self, index: int | None) -> None:
        """Select the landmark at `index` in the scheme; with None, no landmark."""
        self._state.selected_index = index
        self._events.emit_changes(self._events.selection_changed)

    def get_next_unplaced_index(self, after: int = -1) -> int | None:
        """Return the first landmark after index `after` that is neither labelled nor proposed."""
        return self._proposals.get_next_unplaced_index(after)

    def list_revisions(self) -> list[Revision]:
        """List the rater's revisions of the current image, oldest first."""
        current = self._navigator.current
        return self._project.list_revisions(current.id, self._state.rater) if current else []

    def set_landmarks(
        self, landmarks: Landmarks, action: Action = DEFAULT_LABEL_ACTION, *, extend: bool = False
    ) -> None:
        """Replace the landmarks and keep the accepted flag. See `set_labels` for the parameters."""
        self.set_labels(Labels(landmarks, self.labels.accepted), action, extend=extend)

    def accept_labels(self) -> list[str]:
        """Store the shown points, including the proposed ones, as accepted labels.

        A model's unchecked point outside the image cannot have been verified, so its landmark
        becomes absent. Returns the names of these landmarks.
        """
        landmarks = self._proposals.complete_landmarks()
        if not landmarks.states.any():
            raise ClmError("There is nothing to accept yet: place the landmarks first.")
        outside_names = []
        if (image := self._navigator.image) is not None and not self.labels.accepted:
            is_outside = landmarks.from_model & landmark_operations.find_outside(landmarks, image)
            landmarks = landmark_operations.set_landmark_state(
                landmarks, is_outside, LandmarkState.ABSENT
            )
            outside_names = list(compress(self._state.layout.scheme.landmarks, is_outside))
        self.set_labels(Labels(landmarks, accepted=True), Action(ActionType.ACCEPT))
        return outside_names

    def set_labels(self, labels: Labels, action: Action, *, extend: bool = False) -> None:
        """Replace the rater's labels on the current image.

        Parameters
        ----------
        labels : Labels
            In the order of the scheme.
        action : Action
            What the history and the undo stack show for this change.
        extend : bool, optional
            Merge the change into the last undo command, if that has the same action and image.
        """
        state, current = self._state, self._navigator.current
        if current is None or self._navigator.image is None:
            raise self._navigator.load_error or ClmError("No image is open.")
        confirms_file = action.type is ActionType.ACCEPT and self._project.has_changed(current)
        if labels != state.labels or confirms_file:
            edit = LabelEdit(current.id, state.rater, state.layout.ids, state.labels, labels)
            proposal = self._proposals.unconditioned
            view_state = ViewState(current.id, state.selected_index, proposal, state.layout)
            self._undo_stack.commit_edits([edit], action, view_state, extend=extend)

    def group_edits(self, action: Action) -> AbstractContextManager[None]:
        """Return a context in which all of the session's edits form one undo command."""
        return self._undo_stack.group_edits(action)

    def undo(self) -> str | None:
        """Revert the last command. Return its action's label, or None if there is none."""
        return self._undo_stack.replay_command(is_undo=True)

    def redo(self) -> str | None:
        """Repeat the last undone command. Return its action's label, or None if there is none."""
        return self._undo_stack.replay_command(is_undo=False)

    def clear_undo_stack(self) -> None:
        """Make the edits so far impossible to undo. They remain in each image's history."""
        self._undo_stack.clear()
