"""A form for the format options that a file does not specify."""

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox, QFormLayout, QWidget

from napari_clm.io.formats import FormatOptions
from napari_clm.io.formats.options import Choices

OPTION_LABELS = {
    "origin": "Pixels count",
    "y_axis": "y runs",
    "units": "Unit",
    "scale_unit": "SCALE is in",
    "exif": "EXIF orientation",
    "instance": "Object",
    "ndim": "Points are",
    "axes": "x, y, z are",
    "sheet": "Worksheet",
}
PLACEHOLDER_TEXT = "Choose…"


class FormatOptionsForm(QWidget):
    """One combo box per option, with no default, since a wrong value shifts or flips all points."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.boxes: dict[str, QComboBox] = {}
        self._form = QFormLayout(self)
        self._form.setContentsMargins(0, 0, 0, 0)

    def add_options(self, choices: Choices, placeholder_text: str = PLACEHOLDER_TEXT) -> None:
        """Add a combo box for each option in `choices` that is not yet in the form."""
        for option, values in choices.items():
            if option not in self.boxes:
                box = self.boxes[option] = QComboBox()
                box.addItem(placeholder_text, None)
                for value, description in values.items():
                    box.addItem(description, value)
                box.currentIndexChanged.connect(self.changed)
                self._form.addRow(OPTION_LABELS[option], box)

    def clear_options(self) -> None:
        """Remove all combo boxes."""
        for box in self.boxes.values():
            self._form.removeRow(box)
        self.boxes = {}

    @property
    def options(self) -> FormatOptions:
        """The selected values, with None for each option that is not set."""
        return FormatOptions(**{option: box.currentData() for option, box in self.boxes.items()})
