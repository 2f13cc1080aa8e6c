"""The signals of a session, and the order in which they are emitted."""

from collections.abc import Iterator
from contextlib import contextmanager

from psygnal import Signal, SignalGroup, SignalInstance


class SessionEvents(SignalGroup):
    """Signals without arguments. Each is emitted after its change has been stored.

    The signals of one change are emitted in the order of their declaration below: the image
    before what is drawn over it, and the scheme before everything that is indexed by landmark.
    """

    image_changed = Signal()
    scheme_changed = Signal()
    settings_changed = Signal()
    labels_changed = Signal()
    proposal_changed = Signal()
    selection_changed = Signal()
    rater_changed = Signal()
    images_changed = Signal()
    model_changed = Signal()
    proposals_stored = Signal()
    proposal_replaced = Signal()  # One image's stored proposal, with no change of status.
    step_added = Signal()
    closing = Signal()  # The last signal, emitted while the project can still be read.

    def __init__(self) -> None:
        super().__init__()
        self._deferred_signals: set[SignalInstance] | None = None

    def emit_changes(self, *signals: SignalInstance) -> None:
        """Emit each of `signals` once, in declaration order, or at the end of `defer_changes`."""
        if self._deferred_signals is not None:
            self._deferred_signals.update(signals)
            return
        for name in EMISSION_ORDER:
            if self[name] in signals:
                self[name].emit()

    @contextmanager
    def defer_changes(self) -> Iterator[None]:
        """Collect the signals passed to `emit_changes` in this context, and emit them on exit."""
        signals: set[SignalInstance] = set()
        outer_signals, self._deferred_signals = self._deferred_signals, signals
        try:
            yield
        finally:
            self._deferred_signals = outer_signals
            self.emit_changes(*signals)


EMISSION_ORDER = tuple(
    name for name, attribute in vars(SessionEvents).items() if isinstance(attribute, Signal)
)
