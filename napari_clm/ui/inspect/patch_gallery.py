"""Each landmark's response map or template at one step of a search, side by side."""

from collections.abc import Sequence
from typing import Any

from qtpy.QtCore import QAbstractListModel, QModelIndex, QSize, Qt, Signal
from qtpy.QtGui import QIcon
from qtpy.QtWidgets import QListView, QTabBar, QWidget

from napari_clm.analysis.mosaic import render_patch
from napari_clm.analysis.orthogonal_slices import VIEW_AXES
from napari_clm.methods.fit import Fit, Patch
from napari_clm.ui.widgets.controls import create_column, create_label, create_row, escape_tooltip
from napari_clm.ui.widgets.gallery import render_pixmap

TILE_SIDE = 88
GRID_SIZE = QSize(TILE_SIDE + 14, TILE_SIDE + 22)
ROLE = Qt.ItemDataRole


class _PatchListModel(QAbstractListModel):
    """Renders a patch when the view first asks for it, so a step draws only the visible ones."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.patches: Sequence[Patch] = ()
        self._names: Sequence[str] = ()
        self._are_responses = True
        self._icons: dict[int, QIcon] = {}

    def set_patches(
        self, patches: Sequence[Patch], names: Sequence[str], *, are_responses: bool
    ) -> None:
        """Replace the items. `names` has one name for each landmark of the scheme."""
        is_resized = len(patches) != len(self.patches)
        if is_resized:
            self.beginResetModel()
        self.patches, self._names, self._are_responses = patches, names, are_responses
        self._icons = {}
        if is_resized:
            self.endResetModel()
        elif patches:
            self.dataChanged.emit(self.index(0), self.index(len(patches) - 1))

    def rowCount(self, parent: Any = None) -> int:
        return len(self.patches)

    def data(self, index: Any, role: int = ROLE.DisplayRole) -> Any:
        patch = self.patches[row := index.row()]
        if role in (ROLE.DisplayRole, ROLE.ToolTipRole):
            name = "whole object" if patch.landmark is None else self._names[patch.landmark]
            return name if role == ROLE.DisplayRole else escape_tooltip(name)
        if role == ROLE.SizeHintRole:
            return GRID_SIZE
        if role != ROLE.DecorationRole:
            return None
        if row not in self._icons:
            peaks = self._are_responses
            values = render_patch(patch, TILE_SIDE // 2, peaks=peaks, view_axes=VIEW_AXES[0])
            self._icons[row] = QIcon(render_pixmap(values, TILE_SIDE, "magma" if peaks else "gray"))
        return self._icons[row]


class PatchGallery(QWidget):
    """Show a step's response maps or templates. `picked` carries a clicked landmark's index."""

    picked = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self._content: tuple[Fit | None, Sequence[str]] = (None, ())
        self.kind = QTabBar()
        self.kind.setDrawBase(False)
        for title in ("Response maps", "Templates"):
            self.kind.addTab(title)
        self.hint = create_label(muted=True)
        self.items = _PatchListModel(self)
        self.view = QListView(uniformItemSizes=True, gridSize=GRID_SIZE)
        self.view.setViewMode(QListView.ViewMode.IconMode)
        self.view.setMovement(QListView.Movement.Static)
        self.view.setResizeMode(QListView.ResizeMode.Adjust)
        self.view.setSelectionMode(QListView.SelectionMode.NoSelection)
        self.view.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.view.setIconSize(QSize(TILE_SIDE, TILE_SIDE))
        self.view.setStyleSheet("QListView::item { padding: 0; margin: 0; }")
        self.view.setModel(self.items)
        header = create_row(self.kind, self.hint)
        header.setStretch(1, 1)
        self.setLayout(create_column(header, self.view))
        self.kind.currentChanged.connect(lambda: self.show_step(*self._content))
        self.view.clicked.connect(self._on_clicked)

    def show_step(self, step: Fit | None, names: Sequence[str]) -> None:
        """Show the patches of `step`, or none, labeled with the scheme's landmark `names`."""
        self._content, are_responses = (step, names), self.kind.currentIndex() == 0
        patches = () if step is None else step.responses if are_responses else step.templates
        patches = tuple(patch for patch in patches if patch.values is not None)
        self.items.set_patches(patches, names, are_responses=are_responses)
        hint = "Click one to show only that landmark on the image."
        if patches and len(patches[0].shape) == 3:
            hint = f"Axial slices through the {'peak' if are_responses else 'centre'}. {hint}"
        self.hint.setText(hint if patches else "This step has none. Move the slider to another.")

    def _on_clicked(self, index: QModelIndex) -> None:
        if (landmark := self.items.patches[index.row()].landmark) is not None:
            self.picked.emit(landmark)
