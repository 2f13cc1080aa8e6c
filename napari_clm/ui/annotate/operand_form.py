"""The rows in which the operands of a measurement or construction are chosen."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from qtpy.QtCore import QSignalBlocker, Signal
from qtpy.QtWidgets import QComboBox, QFormLayout, QLabel, QWidget

from napari_clm.core.scheme_kinds import KINDS, POINT_COUNTS, OperandType

VERTEX_ANGLE_LABELS = ("From", "Vertex", "To")


class OperandSlot(NamedTuple):
    """A row of the form: its caption, the types that it accepts, and its operand or ""."""

    label: str
    types: tuple[OperandType, ...]
    name: str


def list_operand_slots(
    kind_name: str, names: Sequence[str], type_by_name: Mapping[str, OperandType]
) -> list[OperandSlot]:
    """Lay out the operands `names`, of which some may be "", for a kind.

    A line takes one slot if it is named, else two; a plane one or three. A name of the wrong type
    is cleared. A kind with repeated parameters ends with empty slots for one more repetition.
    """
    kind = KINDS[kind_name]
    slots: list[OperandSlot] = []

    def add_slot(label: str, *types: OperandType) -> None:
        name = names[len(slots)] if len(slots) < len(names) else ""
        slots.append(OperandSlot(label, types, name if type_by_name.get(name) in types else ""))

    index = 0
    while parameter := kind.get_parameter(index):
        is_repetition = index >= len(kind.parameters)
        if is_repetition and index % kind.repeat_count == 0 and not slots[-1].name:
            break
        label = parameter.label + (" (optional)" if parameter.is_optional or is_repetition else "")
        if parameter.type in ("line", "plane"):
            add_slot(label, parameter.type, "point")
            if type_by_name.get(slots[-1].name) != parameter.type:
                for _ in range(POINT_COUNTS[parameter.type] - 1):
                    add_slot("… to" if parameter.type == "line" else "… and", "point")
        else:
            add_slot(label, parameter.type)
        index += 1
    if kind_name == "angle" and len(slots) == 4 and not slots[3].name:
        labels = [*VERTEX_ANGLE_LABELS, "Fourth, for two lines"]
        return [slot._replace(label=label) for slot, label in zip(slots, labels, strict=True)]
    return slots


class OperandForm(QWidget):
    """A combo box for each operand. Rows appear and disappear as operands are chosen."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.boxes: list[QComboBox] = []
        self.slots: list[OperandSlot] = []
        self._labels: list[QLabel] = []
        self._kind_name = ""
        self._type_by_name: Mapping[str, OperandType] = {}
        self._layout = QFormLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)

    @property
    def names(self) -> list[str]:
        """The chosen operands, in order."""
        return [slot.name for slot in self.slots if slot.name]

    def set_kind(
        self, kind_name: str, type_by_name: Mapping[str, OperandType], names: Sequence[str]
    ) -> None:
        """Show the rows of a kind. `type_by_name` has the candidates, and `names` the choices."""
        self._kind_name, self._type_by_name = kind_name, type_by_name
        self._show_names(names)

    def find_empty_slot(self) -> int | None:
        """Return the index of the first empty row that accepts a point."""
        indices = (
            i for i, slot in enumerate(self.slots) if "point" in slot.types and not slot.name
        )
        return next(indices, None)

    def _on_box_changed(self) -> None:
        self._show_names([box.currentText() for box in self.boxes[: len(self.slots)]])

    def _show_names(self, names: Sequence[str]) -> None:
        self.slots = list_operand_slots(self._kind_name, names, self._type_by_name)
        while len(self.boxes) < len(self.slots):
            self._labels.append(QLabel())
            self.boxes.append(QComboBox())
            self.boxes[-1].currentIndexChanged.connect(self._on_box_changed)
            self._layout.addRow(self._labels[-1], self.boxes[-1])
        for index in range(len(self.boxes)):
            self._layout.setRowVisible(index, index < len(self.slots))
        for slot, label, box in zip(self.slots, self._labels, self.boxes, strict=False):
            label.setText(slot.label)
            candidates = [""] + [
                name
                for slot_type in slot.types
                for name, operand_type in self._type_by_name.items()
                if operand_type == slot_type
            ]
            with QSignalBlocker(box):
                if candidates != [box.itemText(index) for index in range(box.count())]:
                    box.clear()
                    box.addItems(candidates)
                box.setCurrentText(slot.name)
        self.changed.emit()
