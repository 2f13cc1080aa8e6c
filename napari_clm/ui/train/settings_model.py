"""The method and settings that the pages of the Train tab share."""

from collections.abc import Iterable
from math import prod, sqrt
from typing import Any

from psygnal import Signal
from qtpy.QtCore import QObject
from superqt.utils import qdebounced

from napari_clm.methods.model import Model
from napari_clm.methods.registry import DEFAULT_METHOD, get_method
from napari_clm.methods.settings import (
    MAX_PATCH_SIZE,
    MIN_PATCH_SIZE,
    PatchSize,
    Settings,
    get_width_and_height,
)
from napari_clm.project.session import Session
from napari_clm.ui.messages import Messages

DEBOUNCE_MS = 150  # Idle time before pending patch sizes are stored.


class SettingsModel:
    """Edit the selected method's settings, which the session stores.

    Patch size changes stay pending during a drag, so that redrawing does not wait for a database
    write.
    """

    changed = Signal()
    resized = Signal()
    """Emitted for each pending patch size change; `changed` follows the commit."""

    def __init__(self, session: Session, messages: Messages, parent: QObject) -> None:
        self._session, self._messages = session, messages
        self.method: type[Model] = get_method(DEFAULT_METHOD)
        self.linked = True
        self._pending: Settings | None = None
        self._commit_later = qdebounced(self.commit_pending, DEBOUNCE_MS, parent=parent)
        session.events.closing.connect(self._commit_later.cancel)
        session.events.settings_changed.connect(self._on_session_changed)
        session.events.scheme_changed.connect(self._on_session_changed)

    @property
    def settings(self) -> Settings:
        """The selected method's settings, including pending patch sizes."""
        return self._pending or self._session.models.get_settings(self.method.method)

    def select_method(self, method: str) -> None:
        """Commit pending changes, and select the method named `method`."""
        self.commit_pending()
        if method != self.method.method:
            self.method = get_method(method)
            self.changed.emit()

    def apply_settings(self, method: type[Model], settings: Settings) -> None:
        """Store `settings` for `method`, and select that method."""
        method.validate_ndim(self._session.scheme.ndim)
        self._session.models.set_settings(method.method, settings)
        self.select_method(method.method)

    def update_settings(self, **fields: Any) -> None:
        """Replace `fields` in the selected method's settings."""
        self.apply_settings(self.method, self.settings.replace(**fields))

    def resize_patches(
        self,
        names: Iterable[str] | None,
        size: float | None = None,
        width: float | None = None,
        height: float | None = None,
    ) -> None:
        """Resize the patches of `names` (None for all) and their linked symmetric landmarks.

        Either `size` sets the geometric mean of each patch's sides and keeps its aspect ratio, or
        `width` and `height` each set that side. All are multiples of the method's default size, and
        are clipped to the valid range.
        """

        def resize_patch(current: PatchSize) -> PatchSize:
            sides = get_width_and_height(current)
            if size is None:
                sides = (
                    sides[0] if width is None else width,
                    sides[1] if height is None else height,
                )
            else:
                factor = size / sqrt(prod(sides))
                factor = min(max(factor, MIN_PATCH_SIZE / min(sides)), MAX_PATCH_SIZE / max(sides))
                sides = (sides[0] * factor, sides[1] * factor)
            first, second = (round(min(max(s, MIN_PATCH_SIZE), MAX_PATCH_SIZE), 2) for s in sides)
            return first if first == second else (first, second)

        default, sizes = (settings := self.settings).patch_size, settings.patch_sizes
        targets = sizes if names is None else sorted(self.include_symmetric(names))
        sizes = sizes | {name: resize_patch(sizes.get(name, default)) for name in targets}
        if names is None:
            default = resize_patch(default)
            sizes = {name: value for name, value in sizes.items() if value != default}
        self._pending = settings.replace(patch_size=default, patch_sizes=sizes)
        self._commit_later()
        self.resized.emit()

    def include_symmetric(self, names: Iterable[str]) -> set[str]:
        """Return `names`, with their symmetric landmarks if `linked` is set."""
        selected = set(names)
        pairs = self._session.scheme.pairs if self.linked else ()
        return selected.union(*(pair for pair in pairs if selected.intersection(pair)))

    def commit_pending(self) -> None:
        """Store the pending patch sizes in the session."""
        pending, self._pending = self._pending, None
        if pending is not None:
            with self._messages.catch_errors():
                self.apply_settings(self.method, pending)

    def _on_session_changed(self) -> None:
        self._pending = None
        self.changed.emit()
