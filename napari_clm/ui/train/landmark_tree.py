"""A tree of landmarks grouped by outline, with a checkbox, a patch size and an error for each."""

from collections.abc import Collection, Iterable, Mapping
from statistics import fmean

from qtpy.QtCore import QSignalBlocker, Qt, Signal
from qtpy.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem
from superqt.utils import qdebounced

from napari_clm.core.scheme import Scheme
from napari_clm.methods.settings import PatchSize, Settings

SIZE_COLUMN, ERROR_COLUMN = 1, 2
CHECKED, UNCHECKED = Qt.CheckState.Checked, Qt.CheckState.Unchecked
# Under napari's dark theme, Qt draws a checkbox's border in the background color.
UNCHECKED_STYLE = "QTreeView::indicator:unchecked { border: 1px solid #868e96; margin: 1px; }"


class LandmarkTree(QTreeWidget):
    """Select the landmarks that are searched (checkboxes) and resized (selection)."""

    check_changed = Signal()
    """Emitted once per click, regardless of how many checkboxes changed."""

    def __init__(self) -> None:
        super().__init__()
        self.setColumnCount(3)
        self.setHeaderHidden(True)
        self.setIndentation(12)
        self.setStyleSheet(UNCHECKED_STYLE)
        self.setUniformRowHeights(True)
        self.setSelectionMode(QTreeWidget.SelectionMode.ExtendedSelection)
        self.setToolTip("Tick what the model searches for. Select what the sliders resize.")
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.header().resizeSection(SIZE_COLUMN, 84)
        self.header().resizeSection(ERROR_COLUMN, 62)
        self._scheme: Scheme | None = None
        self.leaves: dict[str, QTreeWidgetItem] = {}
        self.groups: list[tuple[QTreeWidgetItem, list[str]]] = []
        emit_check_changed = qdebounced(lambda: self.check_changed.emit(), 0, parent=self)
        self.itemChanged.connect(lambda: emit_check_changed())

    def show_scheme(self, scheme: Scheme, settings: Settings) -> None:
        """List the landmarks of `scheme`, and check those that `settings` searches."""
        with QSignalBlocker(self):
            if scheme != self._scheme:
                self._build_items(scheme)
        self.show_checked(set(settings.landmarks or scheme.landmarks))
        self.show_sizes(settings)

    def show_checked(self, names: Collection[str]) -> None:
        """Check only the landmarks in `names`, without emitting `check_changed`."""
        with QSignalBlocker(self):
            for name, leaf in self.leaves.items():
                leaf.setCheckState(0, CHECKED if name in names else UNCHECKED)

    def show_sizes(self, settings: Settings) -> None:
        """Show the patch size of each landmark and the size range of each group."""
        sizes = {name: settings.patch_sizes.get(name, settings.patch_size) for name in self.leaves}
        with QSignalBlocker(self):
            for name, leaf in self.leaves.items():
                leaf.setText(SIZE_COLUMN, _format_sizes({sizes[name]}))
            for group, names in self.groups:
                group.setText(SIZE_COLUMN, _format_sizes({sizes[name] for name in names}))

    def show_errors(self, errors: Mapping[str, float], unit: str) -> None:
        """Show `errors`, which are by landmark name, and their mean for each group."""
        self.setColumnHidden(ERROR_COLUMN, not errors)
        with QSignalBlocker(self):
            for item, names in (*self.groups, *((leaf, [n]) for n, leaf in self.leaves.items())):
                values = [errors[name] for name in names if name in errors]
                item.setText(ERROR_COLUMN, f"{fmean(values):.1f} {unit}" if values else "")

    @property
    def checked_names(self) -> set[str]:
        return {name for name, leaf in self.leaves.items() if leaf.checkState(0) == CHECKED}

    @property
    def selection(self) -> list[str] | None:
        """The names of the selected landmarks, with those of selected outlines; None for all."""
        names = [name for name, leaf in self.leaves.items() if leaf.isSelected()]
        names += [name for group, members in self.groups if group.isSelected() for name in members]
        return list(dict.fromkeys(names)) if 0 < len(set(names)) < len(self.leaves) else None

    def select_landmark(self, name: str) -> None:
        """Make the landmark `name` the only selected item."""
        self.setCurrentItem(self.leaves[name])

    def _build_items(self, scheme: Scheme) -> None:
        self.clear()
        self._scheme, self.leaves, self.groups = scheme, {}, []
        root = self._add_group(self, "All landmarks", scheme.landmarks)
        for outline in scheme.outlines:
            if members := [name for name in outline.landmarks if name not in self.leaves]:
                self._add_leaves(self._add_group(root, outline.name, outline.landmarks), members)
        self._add_leaves(root, [name for name in scheme.landmarks if name not in self.leaves])
        root.setExpanded(True)
        self.setCurrentItem(root)

    def _add_group(
        self, parent: QTreeWidget | QTreeWidgetItem, title: str, names: Iterable[str]
    ) -> QTreeWidgetItem:
        group = QTreeWidgetItem(parent, [title])
        group.setFlags(group.flags() | Qt.ItemFlag.ItemIsAutoTristate)
        self.groups.append((group, list(names)))
        return group

    def _add_leaves(self, group: QTreeWidgetItem, names: Iterable[str]) -> None:
        self.leaves |= {name: QTreeWidgetItem(group, [name]) for name in names}


def _format_sizes(sizes: set[PatchSize]) -> str:
    """Return one size, the range of several squares, or "mixed"."""
    squares = sorted(size for size in sizes if not isinstance(size, tuple))
    match list(sizes):
        case []:
            return ""
        case [(width, height)]:
            return f"{width:.2f} × {height:.2f}"
        case [size]:
            return f"{size:.2f}"
    return f"{squares[0]:.2f}–{squares[-1]:.2f}" if len(squares) == len(sizes) else "mixed"
