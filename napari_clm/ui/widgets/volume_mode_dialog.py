"""The question of how a directory's volumes are to be annotated."""

from collections.abc import Callable

from qtpy.QtWidgets import QDialog, QDialogButtonBox, QRadioButton, QWidget

from napari_clm.project.volume_mode import VolumeMode
from napari_clm.ui.widgets.controls import create_column, create_heading, create_label

CHOICES = {
    VolumeMode.VOLUMES: ("In 3-D", "Anywhere in each volume, shown in three planes."),
    VolumeMode.SLICES: (
        "On one slice of each volume",
        "You pick the slice, and the others stay out of the list.",
    ),
    VolumeMode.FRAMES: ("On every slice or frame", "For clips, and stacks of separate images."),
}


class VolumeModeDialog(QDialog):
    """Calls `on_selected` with the chosen mode, unless it is cancelled."""

    def __init__(
        self, parent: QWidget, directory_name: str, on_selected: Callable[[VolumeMode], None]
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Open volumes")
        heading = create_heading(f"“{directory_name}” holds volumes. Where are your landmarks?")
        layout = create_column(heading)
        self.buttons: dict[VolumeMode, QRadioButton] = {}
        for mode, (title, description) in CHOICES.items():
            self.buttons[mode] = QRadioButton(title)
            label = create_label(description, muted=True)
            label.setIndent(24)
            layout.addSpacing(6)
            layout.addWidget(self.buttons[mode])
            layout.addWidget(label)
        self.buttons[VolumeMode.VOLUMES].setChecked(True)
        standard_buttons = QDialogButtonBox.StandardButton
        button_box = QDialogButtonBox(standard_buttons.Ok | standard_buttons.Cancel)
        button_box.accepted.connect(self.accept)
        button_box.rejected.connect(self.reject)
        layout.addSpacing(6)
        layout.addWidget(create_label("A project cannot change between 2-D and 3-D later."))
        layout.addWidget(button_box)
        layout.setContentsMargins(12, 12, 12, 12)
        self.setLayout(layout)
        self.setMinimumWidth(460)
        self.accepted.connect(lambda: on_selected(self._get_selected_mode()))
        self.finished.connect(self.deleteLater)

    def _get_selected_mode(self) -> VolumeMode:
        return next(mode for mode, button in self.buttons.items() if button.isChecked())
