"""The tree widget of the Scheme page."""

from collections.abc import Iterable
from typing import NamedTuple

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QAbstractItemView, QTreeWidget, QTreeWidgetItem

from napari_clm.core.scheme import Construction, Measurement, Scheme
from napari_clm.core.scheme_kinds import KINDS

LANDMARK, OUTLINE, PAIR, MEASUREMENT = "Landmarks", "Outlines", "Left and right", "Measurements"
CONSTRUCTION = "Lines and constructed points"


class SchemeItem(NamedTuple):
    """Identifies an item of a scheme. `kind` is its group's title."""

    kind: str
    name: str


class SchemeTree(QTreeWidget):
    """Lists the items of a scheme, grouped by kind."""

    def __init__(self) -> None:
        super().__init__()
        self._items: dict[SchemeItem, QTreeWidgetItem] = {}
        self.setHeaderHidden(True)
        self.setUniformRowHeights(True)
        self.setIndentation(14)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)

    @property
    def selected_items(self) -> list[SchemeItem]:
        """The selected items, in the order in which they were clicked."""
        return [
            SchemeItem(*item.data(0, Qt.ItemDataRole.UserRole)) for item in self.selectedItems()
        ]

    def select_item(self, scheme_item: SchemeItem) -> None:
        """Select only `scheme_item` and scroll to it, if it is in the tree."""
        if scheme_item in self._items:
            self.clearSelection()
            self.setCurrentItem(self._items[scheme_item])
            self.scrollToItem(self._items[scheme_item])

    def set_scheme(self, scheme: Scheme) -> None:
        """Rebuild the tree, keeping the selection, collapsed groups and scroll position."""
        scale_suffixes = dict.fromkeys(scheme.reference or (), "  (scale for errors)")
        anchor_suffixes = {
            name: "  (anatomical)"
            for outline in scheme.outlines
            for name in scheme.list_anchors(outline)
        }
        texts_by_kind = {
            LANDMARK: {
                name: name + anchor_suffixes.get(name, "") + scale_suffixes.get(name, "")
                for name in scheme.landmarks
            },
            OUTLINE: {
                outline.name: f"{outline.name}  ({len(outline.landmarks)} points)"
                for outline in scheme.outlines
            },
            PAIR: {left: f"{left} ↔ {right}" for left, right in scheme.pairs},
            CONSTRUCTION: _format_definitions(scheme.constructions),
            MEASUREMENT: _format_definitions(scheme.measurements),
        }
        selected_items, scroll_position = set(self.selected_items), self.verticalScrollBar().value()
        group_items = (self.topLevelItem(index) for index in range(self.topLevelItemCount()))
        collapsed_kinds = {
            group_item.text(0)
            for group_item in group_items
            if group_item and not group_item.isExpanded()
        }
        self.blockSignals(True)
        self.clear()
        self._items.clear()
        for kind, texts in texts_by_kind.items():
            if texts:
                group_item = QTreeWidgetItem(self, [kind])
                group_item.setFlags(Qt.ItemFlag.ItemIsEnabled)
                for name, text in texts.items():
                    item = self._items[SchemeItem(kind, name)] = QTreeWidgetItem(group_item, [text])
                    item.setData(0, Qt.ItemDataRole.UserRole, [kind, name])
                    item.setSelected(SchemeItem(kind, name) in selected_items)
                group_item.setExpanded(kind not in collapsed_kinds)
        self.blockSignals(False)
        self.doItemsLayout()
        self.verticalScrollBar().setValue(scroll_position)


def _format_definitions(items: Iterable[Construction | Measurement]) -> dict[str, str]:
    return {item.name: f"{item.name}  ({KINDS[item.kind].title})" for item in items}
