"""The Annotate tab's controls for a volume, and the link from the editor to the crosshair."""

from functools import partial

import numpy as np
from qtpy.QtWidgets import QWidget

from napari_clm.project.records import ProjectImage
from napari_clm.ui.annotate.display_menu import add_display_actions
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.layers.slice_geometry import Plane
from napari_clm.ui.layers.volume_layer import CT_WINDOWS, VolumeLayerController
from napari_clm.ui.widgets.controls import (
    ActionButton,
    Menu,
    create_column,
    create_label,
    create_row,
)

SLICE_HINT = "Wheel: slices.  Shift+click: crosshair only."
RENDERING_HINT = "Drag to rotate. Points are placed on the slices."


def cycle_main_plane(volume_layer: VolumeLayerController) -> None:
    """Show the next plane in the large pane."""
    planes = list(Plane)
    volume_layer.set_main_plane(planes[(planes.index(volume_layer.main_plane) + 1) % len(planes)])


def place_at_crosshair(editor: Editor, volume_layer: VolumeLayerController) -> None:
    """Place the selected landmark where the three slices meet."""
    if volume_layer.view is not None:
        editor.place_landmark(volume_layer.view.crosshair)


class VolumeControls(QWidget):
    """The window and plane menus, and the switch to the 3-D view.

    It also moves the crosshair to a landmark that is selected or moved, so that all three slices
    show the effect of a drag, a nudge or an undo.
    """

    def __init__(self, editor: Editor, volume_layer: VolumeLayerController) -> None:
        super().__init__()
        self._editor, self._volume_layer = editor, volume_layer
        self._image: ProjectImage | None = None
        self._landmarks, self._selected_index = editor.landmarks, editor.selected_index
        self._initial_crosshair: object = None
        self.window_menu = Menu(self, editor.messages, self._populate_window_menu)
        self.planes_menu = Menu(self, editor.messages, self._populate_planes_menu)
        self.rendering_button = ActionButton(
            editor.messages, "", volume_layer.toggle_rendering, "Slices, or all points in 3-D (V)."
        )
        self._hint = create_label(muted=True)
        buttons = create_row(
            self.window_menu.create_button("Window", "CT presets. A right drag adjusts it."),
            self.planes_menu.create_button("Planes"),
            self.rendering_button,
        )
        self.setLayout(create_column(buttons, self._hint))
        volume_layer.mode_changed.connect(self._update_texts)
        editor.changed.connect(self._update_crosshair)
        self._update_texts()

    def _update_texts(self) -> None:
        is_rendering = self._volume_layer.is_rendering
        self.rendering_button.setText("Back to the slices" if is_rendering else "3-D view")
        self._hint.setText(RENDERING_HINT if is_rendering else SLICE_HINT)

    def _populate_window_menu(self, menu: Menu) -> None:
        volume_layer = self._volume_layer
        add_display_actions(menu, volume_layer)
        menu.addSeparator()
        for name, (level, width) in CT_WINDOWS.items():
            menu.add_item(
                f"CT {name.lower()}  (level {level}, width {width})",
                partial(volume_layer.set_window_preset, name),
                checked=name == volume_layer.window_preset,
            )

    def _populate_planes_menu(self, menu: Menu) -> None:
        volume_layer = self._volume_layer
        for plane in Plane:
            menu.add_item(
                f"Large {plane.lower()}",
                partial(volume_layer.set_main_plane, plane),
                checked=plane is volume_layer.main_plane,
            )
        menu.addSeparator()
        menu.add_item(
            "Follow the slices of an oblique scan",
            volume_layer.toggle_voxel_alignment,
            checked=volume_layer.follows_voxels,
        )
        menu.add_item(
            "Crosshair\tC", volume_layer.toggle_crosshair, checked=volume_layer.shows_crosshair
        )
        menu.add_item("Whole volume\tHome", volume_layer.fit_view)

    def _update_crosshair(self) -> None:
        editor, view = self._editor, self._volume_layer.view
        image = editor.session.navigator.current
        if view is None or image is None:
            return
        is_same_image = self._image is not None and self._image.file == image.file
        moved_indices = []
        if not is_same_image:
            self._initial_crosshair = view.crosshair
        elif len(editor.landmarks) == len(self._landmarks):
            old_points, points = self._landmarks.points, editor.landmarks.points
            is_same = np.isclose(old_points, points, rtol=0, atol=0, equal_nan=True).all(axis=1)
            moved_indices = np.flatnonzero(~is_same).tolist()
        index = None
        if len(moved_indices) == 1:
            index = moved_indices[0]
        elif editor.selected_index != self._selected_index:
            index = editor.selected_index
        if index is None and view.crosshair is self._initial_crosshair:
            # The middle slices may show no point, so start at the first one.
            index = next(filter(editor.is_visible, range(len(editor.points))), None)
        if index is not None and editor.is_visible(index):
            self._volume_layer.move_crosshair(editor.points[index])
        self._image, self._landmarks = image, editor.landmarks
        self._selected_index = editor.selected_index
