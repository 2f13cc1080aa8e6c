"""Commit edits to a project as commands that can be undone and redone."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from napari_clm.core.errors import ClmError
from napari_clm.project.actions import Action, ActionType
from napari_clm.project.records import Proposal, StoredScheme
from napari_clm.project.session.events import SessionEvents
from napari_clm.project.session.state import SessionState
from napari_clm.project.store import Project
from napari_clm.project.store.edits import ConflictError, Edit, LabelEdit

MAX_COMMANDS = 2_000  # Older states remain in each image's history.


@dataclass(frozen=True)
class ViewState:
    """What was shown when a command was committed. Undo and redo restore it."""

    image_id: int
    selected_index: int | None
    proposal: Proposal | None
    layout: StoredScheme


@dataclass(frozen=True)
class UndoCommand:
    """The edits of one gesture."""

    action: Action
    edits: tuple[Edit, ...]
    view_state: ViewState | None = None


class UndoStack:
    """The only path by which a session writes edits.

    Parameters
    ----------
    on_committed : callable
        Called after every write with its edits and, for undo and redo, the view to restore.
    on_conflict : callable
        Called before a `ConflictError` with another window's edit propagates.
    """

    def __init__(
        self,
        project: Project,
        state: SessionState,
        events: SessionEvents,
        *,
        on_committed: Callable[[Sequence[Edit], ViewState | None], None],
        on_conflict: Callable[[], None],
    ) -> None:
        self._project = project
        self._state = state
        self._events = events
        self._on_committed = on_committed
        self._on_conflict = on_conflict
        self.undo_commands: deque[UndoCommand] = deque(maxlen=MAX_COMMANDS)
        self.redo_commands: deque[UndoCommand] = deque()
        self._grouped_commands: list[UndoCommand] | None = None

    def commit_edits(
        self,
        edits: Sequence[Edit],
        action: Action,
        view_state: ViewState | None = None,
        *,
        extend: bool = False,
    ) -> None:
        """Write `edits` in one transaction, as one command.

        With `extend`, merge them into the last command if that has the same action and image.
        """
        if edits:
            self._validate_repeat_edits(edits, action)
            self._write_edits(edits, action)
            self._push_command(UndoCommand(action, tuple(edits), view_state), extend=extend)
            self._on_committed(edits, None)

    def replay_command(self, *, is_undo: bool) -> str | None:
        """Undo or redo one command. Return its action's label, or None if there is no command."""
        source, target = self.undo_commands, self.redo_commands
        if not is_undo:
            source, target = target, source
        if not source:
            return None
        command = source[-1]
        edits, action = command.edits, command.action
        if is_undo:
            edits = tuple(edit.to_inverse() for edit in reversed(edits))
            action = replace(action, is_undo=True)
        try:
            self._write_edits(edits, action)
        except ConflictError:
            source.pop()  # It can never be applied, and would block the commands before it.
            raise
        target.append(source.pop())
        self._on_committed(command.edits, command.view_state)
        return command.action.label

    @contextmanager
    def group_edits(self, action: Action) -> Iterator[None]:
        """Merge all commands committed in this context into one with `action`."""
        commands: list[UndoCommand] = []
        outer_commands, self._grouped_commands = self._grouped_commands, commands
        try:
            yield
        finally:
            self._grouped_commands = outer_commands
            if commands:
                edits = tuple(edit for command in commands for edit in command.edits)
                self._push_command(UndoCommand(action, edits, commands[-1].view_state))

    def clear(self) -> None:
        """Discard all commands."""
        self.undo_commands.clear()
        self.redo_commands.clear()

    def _validate_repeat_edits(self, edits: Sequence[Edit], action: Action) -> None:
        """During a blind repeat, refuse imports and all edits of anything but its labels."""
        if (repeat := self._state.repeat) and (
            action.type is ActionType.IMPORT_LABELS
            or not all(isinstance(edit, LabelEdit) and edit.rater == repeat.key for edit in edits)
        ):
            raise ClmError("A blind repeat changes only its own points. Pause it to do this.")

    def _write_edits(self, edits: Sequence[Edit], action: Action) -> None:
        try:
            self._project.apply_edits(edits, action, self._state.rater)
        except ConflictError:
            self._on_conflict()
            raise

    def _push_command(self, command: UndoCommand, *, extend: bool = False) -> None:
        if self._grouped_commands is not None:
            self._grouped_commands.append(command)
            return
        commands = self.undo_commands
        can_extend = extend and commands and not self.redo_commands
        if can_extend and _is_same_gesture(commands[-1], command):
            previous = commands.pop()
            command = replace(previous, edits=previous.edits + command.edits)
        commands.append(command)
        self.redo_commands.clear()
        self._events.emit_changes(self._events.step_added)


def _is_same_gesture(first: UndoCommand, second: UndoCommand) -> bool:
    return first.action == second.action and first.edits[0].image == second.edits[0].image
