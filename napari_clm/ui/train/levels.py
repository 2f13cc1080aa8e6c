"""The combo box that selects the pyramid level whose patches are shown."""

from collections.abc import Sequence
from statistics import geometric_mean

import numpy as np
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox

from napari_clm.methods.fit import Patch
from napari_clm.methods.model import Model
from napari_clm.project.session import Session

MAX_MAGNIFICATION = 1.5  # Above this, a patch shows mostly image noise.

Levels = Sequence[Sequence[Patch]]


class LevelComboBox(QComboBox):
    """Select a pyramid level. The default is the finest used level within MAX_MAGNIFICATION."""

    level_changed = Signal()  # Emitted when a model change moves the current index.

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._method_and_levels: tuple[type[Model], Levels, float] | None = None
        self._user_level: int | None = None
        self.setToolTip(
            "The resolution whose patches are shown. A size holds for all levels. "
            "An unused level is one that the current model stops short of."
        )
        self.activated.connect(self._set_user_level)
        session.events.model_changed.connect(self._on_model_changed)

    def set_levels(self, method: type[Model], levels: Levels, resolution: float) -> None:
        """List `levels`, coarsest first, marking those that the current model does not use.

        `resolution` is the size of a pixel or voxel, in the coordinates of the patches.
        """
        self._method_and_levels, count, model = (
            (method, levels, resolution),
            len(levels),
            self._session.models.current,
        )
        used_count = min(model.level_count or count, count) if isinstance(model, method) else count
        suffixes = {0: ", coarsest", count - 1: ", finest"} if count > 1 else {}
        suffixes |= dict.fromkeys(range(used_count, count), ", unused")
        titles = [f"Level {k + 1} of {count}{suffixes.get(k, '')}" for k in range(count)]
        if count != self.count():
            self._user_level = None
        if titles != [self.itemText(k) for k in range(self.count())]:
            self.clear()
            self.addItems(titles)
            default_level = _find_default_level(levels[:used_count], resolution)
            self.setCurrentIndex(default_level if self._user_level is None else self._user_level)

    def _set_user_level(self, level: int) -> None:
        self._user_level = level

    def _on_model_changed(self) -> None:
        previous_index = self.currentIndex()
        if self._method_and_levels is not None:
            self.set_levels(*self._method_and_levels)
        if self.currentIndex() != previous_index:
            self.level_changed.emit()


def _find_default_level(levels: Levels, resolution: float) -> int:
    pixel_sizes = [
        np.median([geometric_mean(np.linalg.norm(patch.axes, axis=0)) for patch in patches])
        if patches
        else np.inf
        for patches in levels
    ]
    return max(
        (k for k, size in enumerate(pixel_sizes) if size * MAX_MAGNIFICATION >= resolution),
        default=0,
    )
