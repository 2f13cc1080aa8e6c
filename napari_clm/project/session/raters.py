"""The current rater of a session."""

import getpass
from collections.abc import Callable, Sequence

from napari_clm.core.errors import ClmError
from napari_clm.project.session.events import SessionEvents
from napari_clm.project.session.proposals import ProposalManager
from napari_clm.project.session.state import SessionState
from napari_clm.project.session.undo import UndoStack
from napari_clm.project.store import Project, keys


class RaterManager:
    """Selects, renames and blinds the rater.

    Parameters
    ----------
    on_rater_changed : callable
        Reloads everything that depends on the rater.
    """

    def __init__(
        self,
        project: Project,
        state: SessionState,
        events: SessionEvents,
        proposals: ProposalManager,
        undo_stack: UndoStack,
        *,
        on_rater_changed: Callable[[], None],
    ) -> None:
        self._project = project
        self._state = state
        self._events = events
        self._proposals = proposals
        self._undo_stack = undo_stack
        self._on_rater_changed = on_rater_changed

    @property
    def is_blind(self) -> bool:
        """Whether the current rater works without seeing proposals."""
        return self._proposals.is_hidden

    def list_names(self) -> list[str]:
        """List the raters who have labels on any image."""
        return self._project.list_raters()

    def select_rater(self, name: str) -> None:
        """Continue as the rater `name`, which is matched to existing raters ignoring case.

        The undo stack is cleared, so that one rater cannot undo another's edits.
        """
        self._require_no_repeat()
        name = match_rater_name(name, self.list_names())
        self._undo_stack.clear()
        if not self._project.write_error:
            self._project.set_preference(keys.RATER_OF_ACCOUNT.format(get_login_name()), name)
        self._state.rater = name
        self._on_rater_changed()

    def rename_rater(self, name: str) -> None:
        """Move the current rater's labels and history to the unused name `name`."""
        self._require_no_repeat()
        name, is_blind = _normalize_name(name), self.is_blind
        self._project.rename_rater(self._state.rater, name)
        self.select_rater(name)
        self.set_blind(is_blind)

    def set_blind(self, is_blind: bool) -> None:
        """Hide or show proposals for the current rater."""
        self._project.set_preference(keys.BLIND_RATER.format(self._state.rater), is_blind)
        self._proposals.refresh_proposal()
        self._events.emit_changes(self._events.rater_changed)

    def _require_no_repeat(self) -> None:
        if self._state.repeat:
            raise ClmError("The rater cannot be changed during a blind repeat; pause it first.")


def get_default_rater(project: Project) -> str:
    """Return this account's last rater, else the project's only rater, else the login name."""
    names, login_name = project.list_raters(), get_login_name()
    default_name = names[0] if len(names) == 1 else login_name
    return str(project.get_preference(keys.RATER_OF_ACCOUNT.format(login_name), default_name))


def match_rater_name(name: str, known_names: Sequence[str]) -> str:
    """Return the one of `known_names` that equals `name` ignoring case, or else `name`."""
    name = _normalize_name(name)
    if name in known_names:
        return name
    return {known.casefold(): known for known in known_names}.get(name.casefold(), name)


def _normalize_name(name: str) -> str:
    if not name.strip():
        raise ClmError("A rater needs a name.")
    return name.strip()


def get_login_name() -> str:
    """Return the name of the operating system's account."""
    try:
        return getpass.getuser()
    except KeyError, OSError:  # An account without a name, as in some containers.
        return "rater"
