"""Interactions of several clicks, such as tracing an outline or measuring a ruler."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from napari_clm.core.frozen_model import FloatArray


@dataclass
class Gesture:
    """Collects clicks, and passes the result of `get_points` to `on_finished`.

    It finishes automatically after `click_count` clicks, unless that is None.
    """

    prompt: str
    on_finished: Callable[[FloatArray], None]
    click_count: int | None = None
    clicks: list[FloatArray] = field(default_factory=list)
    finish_text: str = "Finish the outline"

    def get_prompt(self) -> str:
        """Return the instruction for the next click."""
        return self.prompt

    def get_landmark_name(self) -> str | None:
        """Return the landmark that the next click locates, if it locates one."""
        return None

    def get_points(self) -> FloatArray:
        """Return the clicks in pixels, shape (n, 2)."""
        return np.reshape(self.clicks, (-1, 2))

    def get_preview_path(self) -> FloatArray:
        """Return the polyline to draw while the gesture is active, in pixels, shape (m, 2)."""
        return self.get_points()


class SelectionGesture(Gesture):
    """Chooses existing points for a dialog, which consumes each click and sets `path`."""

    path: FloatArray | None = None

    def get_points(self) -> FloatArray:
        return self.get_preview_path()

    def get_preview_path(self) -> FloatArray:
        return np.empty((0, 2)) if self.path is None else self.path
