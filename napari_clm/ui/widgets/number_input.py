"""Typed numbers. Comma and point are both decimal marks in every locale; nothing is dropped."""

import re
from decimal import Decimal
from html import escape
from typing import Any

from qtpy.QtCore import QEvent, QLocale, QObject, Qt, Signal
from qtpy.QtWidgets import QApplication, QDoubleSpinBox, QLineEdit, QSpinBox, QToolTip

from napari_clm.core.errors import ClmError

NUMBER_PATTERN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?")
ENTER_KEYS = (Qt.Key.Key_Return, Qt.Key.Key_Enter)
STEP_KEYS = (Qt.Key.Key_Up, Qt.Key.Key_Down, Qt.Key.Key_PageUp, Qt.Key.Key_PageDown)
# Besides those keys, the events on which a spin box would parse its own text.
COMMIT_EVENTS = (
    QEvent.Type.FocusOut,
    QEvent.Type.Hide,
    QEvent.Type.Close,
    QEvent.Type.Wheel,
    QEvent.Type.MouseButtonPress,
)


class NumberInput(QObject):
    """Replaces the text parsing of a spin box, including one that magicgui created.

    Qt discards each keystroke that its validator refuses, and each group separator, so that
    ``15,5`` becomes 155. Here the box takes any text, which is parsed when editing ends. Text
    that is not a number leaves the value unchanged, and a number out of range is clipped; a
    tooltip reports both.

    Parameters
    ----------
    box
        The spin box, which becomes the parent of this object.
    """

    rejected = Signal(str)  # The error message.

    def __init__(self, box: QSpinBox | QDoubleSpinBox) -> None:
        super().__init__(box)
        box.setLocale(QLocale.c())
        box.setKeyboardTracking(False)
        line_edit: Any = box.findChild(QLineEdit)  # The stubs do not allow a null validator.
        line_edit.setValidator(None)
        box.installEventFilter(self)

    def commit_text(self) -> bool:
        """Set the value from the typed text. Return False if the text is invalid."""
        box: Any = self.parent()
        line_edit = box.findChild(QLineEdit)
        if not line_edit.isModified():
            return True
        line_edit.setModified(False)
        try:
            value = _parse_value(box, line_edit.text())
        except ClmError as error:
            box.setValue(box.value())  # Restores the text.
            box.selectAll()
            self._show_tooltip(str(error))
            self.rejected.emit(str(error))
            return False
        if not box.minimum() <= value <= box.maximum():
            self._show_tooltip(f"The range is {box.minimum():g} to {box.maximum():g}.")
        box.setValue(min(max(value, box.minimum()), box.maximum()))
        return True

    def eventFilter(self, watched: QObject, event: Any) -> bool:
        if event.type() == QEvent.Type.KeyPress and event.key() in ENTER_KEYS + STEP_KEYS:
            return not self.commit_text()  # Enter on invalid text must not accept a dialog.
        if event.type() in COMMIT_EVENTS:
            self.commit_text()
        return False

    def _show_tooltip(self, text: str) -> None:
        box: Any = self.parent()
        QToolTip.showText(box.mapToGlobal(box.rect().bottomLeft()), f"<p>{escape(text)}</p>")


def configure_number_boxes(*boxes: QSpinBox | QDoubleSpinBox) -> None:
    """Attach a `NumberInput` to each of `boxes`. Every spin box in the plugin needs one."""
    for box in boxes:
        NumberInput(box)


def commit_focused_number() -> bool:
    """Commit the text of the focused spin box, if any. Return False if the text is invalid."""
    if not isinstance(box := QApplication.focusWidget(), QSpinBox | QDoubleSpinBox):
        return True
    number_input = box.findChild(NumberInput)
    if number_input is not None and not number_input.commit_text():
        return False
    box.editingFinished.emit()  # The readout of a slider is applied on this signal.
    return True


def _parse_value(box: Any, text: str) -> float:
    """Return the number in `text`, and give `box` enough decimals to hold it."""
    unit = box.suffix().strip()
    text = text.strip().removesuffix(unit).rstrip().removesuffix(unit).rstrip()  # Typed again.
    if box.specialValueText() and text in ("", box.specialValueText()):
        return float(box.minimum())
    if not NUMBER_PATTERN.fullmatch(text):
        raise ClmError(f"“{text}” is not a number. Type it as 1234.5 or 1234,5.")
    number = Decimal(text.replace(",", "."))
    if isinstance(box, QSpinBox) or box.decimals() == 0:
        if not text.lstrip("+-").isdecimal():  # 1,000 may mean 1000.
            raise ClmError(f"“{text}” is not a whole number. Type digits only.")
        return int(number)
    box.setDecimals(max(box.decimals(), -int(number.normalize().as_tuple().exponent)))
    return float(number)
