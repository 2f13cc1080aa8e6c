"""The rows of the landmark list, with a collapsible group for each outline."""

from collections.abc import Container

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.scheme import Outline, Scheme
from napari_clm.ui.widgets.table import TableRow

MAX_EXPANDED_POINTS = 20  # A longer outline without anatomical points starts collapsed.


class LandmarkGroups:
    """Remembers which outlines are collapsed.

    An outline is a group if its landmarks are consecutive in the scheme, so that the list stays
    in the order of placement.
    """

    def __init__(self) -> None:
        self._toggled_names: set[str] = set()

    def is_collapsed(self, scheme: Scheme, outline: Outline) -> bool:
        """Test whether the group of `outline` hides its landmarks."""
        is_long = len(outline.landmarks) > MAX_EXPANDED_POINTS and not scheme.list_anchors(outline)
        return is_long != (outline.name in self._toggled_names)

    def toggle_group(self, outline: Outline) -> None:
        """Collapse or expand the group of `outline`."""
        self._toggled_names ^= {outline.name}

    def make_row(
        self, scheme: Scheme, outline: Outline, points: FloatArray, color: str
    ) -> TableRow:
        """Return the heading of the group of `outline`, which counts its shown `points`."""
        total_count = len(outline.landmarks)
        shown_count = int(np.isfinite(points[scheme.get_indices(outline.landmarks), 0]).sum())
        note = f"{shown_count} of " * (shown_count < total_count) + f"{total_count} points"
        glyph = "▶" if self.is_collapsed(scheme, outline) else "▼"
        tooltip = "Derived from masks or polygons. " * outline.derived + "Click to fold or unfold."
        return TableRow((glyph, outline.name, note), color, tooltip)

    def list_rows(
        self, scheme: Scheme, pinned_indices: Container[int | None]
    ) -> list[int | Outline]:
        """Return a landmark's index, or a group's outline, for each row.

        The landmarks `pinned_indices` are listed even in a collapsed group.
        """
        groups = {}
        for outline in reversed(scheme.outlines):
            indices = scheme.get_indices(outline.landmarks)
            if indices.max() - indices.min() + 1 == len(indices):
                groups[int(indices.min())] = outline
        rows: list[int | Outline] = []
        group_end, is_collapsed = 0, False
        for index in range(len(scheme)):
            if index >= group_end and index in groups:
                rows.append(outline := groups[index])
                group_end = index + len(outline.landmarks)
                is_collapsed = self.is_collapsed(scheme, outline)
            if index >= group_end or not is_collapsed or index in pinned_indices:
                rows.append(index)
        return rows
