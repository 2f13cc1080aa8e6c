"""Labels, layouts, buttons and menus for all tabs. None interprets users' text as markup."""

from collections.abc import Callable
from html import escape
from typing import Any

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtGui import QMouseEvent
from qtpy.QtWidgets import (
    QAbstractSpinBox,
    QBoxLayout,
    QComboBox,
    QFrame,
    QGraphicsOpacityEffect,
    QHBoxLayout,
    QLabel,
    QLayout,
    QMenu,
    QMessageBox,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QSlider,
    QVBoxLayout,
    QWidget,
)

from napari_clm.ui.messages import Messages
from napari_clm.ui.widgets.number_input import commit_focused_number

SPACING = 4
MUTED_OPACITY = 0.65
WARNING_COLOR = "#d55e00"
WARNING_STYLE = f"QLabel {{ border-left: 4px solid {WARNING_COLOR}; padding: 3px; }}"
PRIMARY_STYLE = """
QPushButton:enabled { background: #0072b2; color: white; font-weight: bold; }
QPushButton:hover:enabled { background: #1486c6; }
QPushButton { padding: 6px; }
"""


def create_label(text: str = "", muted: bool = False) -> QLabel:
    """Create a plain-text label that wraps and never widens the dock."""
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setMinimumWidth(1)
    label.setText(text)
    if muted:
        # Use opacity, since no single gray is legible on both the dark and the light theme.
        label.setGraphicsEffect(QGraphicsOpacityEffect(label, opacity=MUTED_OPACITY))
    return label


def create_notice(text: str = "") -> QLabel:
    """Create a centered, muted label that replaces a view with nothing to show."""
    label = create_label(text, muted=True)
    label.setAlignment(Qt.AlignmentFlag.AlignCenter)
    return label


def create_heading(text: str) -> QLabel:
    """Create a bold plain-text label."""
    label = create_label(text)
    label.setStyleSheet("QLabel { font-weight: bold; }")
    return label


def set_line_count(label: QLabel, line_count: int) -> None:
    """Fix the height of `label` to a number of lines in its current font.

    napari's theme sets the font only after the label is created.
    """
    label.ensurePolished()
    text_height = label.fontMetrics().size(0, "\n".join("X" * line_count)).height()
    padding = label.contentsMargins()
    label.setFixedHeight(text_height + padding.top() + padding.bottom() + 2 * label.margin())


def escape_tooltip(text: str) -> str:
    """Return HTML that displays `text` literally, since Qt detects HTML in tooltips."""
    return f"<p>{escape(text).replace(chr(10), '<br>')}</p>" if text else ""


def create_row(*items: QWidget | QLayout | None) -> QHBoxLayout:
    """Create a horizontal layout of `items`, in which None adds a stretch."""
    return _populate_layout(QHBoxLayout(), items)


def create_column(*items: QWidget | QLayout | None) -> QVBoxLayout:
    """Create a vertical layout of `items`, in which None adds a stretch."""
    return _populate_layout(QVBoxLayout(), items)


def wrap_layout(layout: QLayout) -> QWidget:
    """Return a new widget with `layout`."""
    widget = QWidget()
    widget.setLayout(layout)
    return widget


class _VerticalScrollArea(QScrollArea):
    """Limits its widget to the viewport's width.

    Qt otherwise can lay out wrapped text for the width without a scroll bar, and then show one.
    """

    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize and (widget := self.widget()) is not None:
            widget.setMaximumWidth(self.viewport().width())
        return bool(super().viewportEvent(event))


def wrap_scroll_area(widget: QWidget) -> QScrollArea:
    """Return a frameless, vertically scrolling area that contains `widget`."""
    area = _VerticalScrollArea()
    area.setWidget(widget)
    area.setWidgetResizable(True)
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    ignore_wheel_events(widget)
    return area


def ignore_wheel_events(page: QWidget) -> None:
    """Make the wheel scroll `page` instead of changing its unfocused boxes and sliders."""
    event_filter = _WheelEventFilter(page)
    for control_type in (QAbstractSpinBox, QComboBox, QSlider):
        for control in page.findChildren(control_type):
            if control.focusPolicy() == Qt.FocusPolicy.WheelFocus:
                control.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
            control.installEventFilter(event_filter)


class _WheelEventFilter(QObject):
    def eventFilter(self, control: Any, event: Any) -> bool:
        should_ignore = event.type() == QEvent.Type.Wheel and not control.hasFocus()
        if should_ignore:
            event.ignore()  # Propagates the event to the page.
        return should_ignore


def confirm_action(parent: QWidget, question: str) -> bool:
    """Ask a yes-or-no `question` that defaults to no, and return whether the answer is yes."""
    buttons = QMessageBox.StandardButton
    box = QMessageBox(QMessageBox.Icon.Question, "napari-clm", "", buttons.Yes | buttons.No, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText(question)
    box.setDefaultButton(buttons.No)
    return bool(box.exec() == buttons.Yes)


class ActionButton(QPushButton):
    """A button that reports the errors of `action` to `messages`, and has a disabled reason."""

    def __init__(
        self,
        messages: Messages,
        text: str,
        action: Callable[[], object],
        tooltip: str = "",
        primary: bool = False,
    ) -> None:
        super().__init__(text)
        self.disabled_reason: str | None = None
        self._tooltip = tooltip
        self.setToolTip(escape_tooltip(tooltip))
        self.setAutoDefault(False)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # The canvas keeps the focus on a click.
        if primary:
            self.setStyleSheet(PRIMARY_STYLE)
        self.clicked.connect(messages.wrap_slot(action))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        # The button takes no focus, so a number that is being typed would not be applied.
        if commit_focused_number() and self.isEnabled():
            super().mousePressEvent(event)

    def set_disabled_reason(self, reason: str | None) -> None:
        """Disable the button with `reason` as its tooltip, or enable it if `reason` is None."""
        self.disabled_reason = reason
        self.setEnabled(reason is None)
        self.setToolTip(escape_tooltip(reason or self._tooltip))


class Menu(QMenu):
    """A menu that reports errors to `messages`.

    `populate_menu` adds its items each time it opens.
    """

    def __init__(
        self, parent: QWidget, messages: Messages, populate_menu: Callable[[Menu], None]
    ) -> None:
        super().__init__(parent)
        self._messages = messages
        self._populate_menu = populate_menu
        self.aboutToShow.connect(self.rebuild_items)

    def rebuild_items(self) -> None:
        """Clear the menu and add its items again."""
        self.clear()
        self._populate_menu(self)

    def add_item(
        self,
        text: str,
        action: Callable[[], object],
        *,
        checked: bool | None = None,
        enabled: bool = True,
    ) -> None:
        """Add an item that calls `action`. It is checkable unless `checked` is None."""
        menu_action = self.addAction(text.replace("&", "&&"))
        menu_action.setCheckable(checked is not None)
        menu_action.setChecked(bool(checked))
        menu_action.setEnabled(enabled)
        menu_action.triggered.connect(self._messages.wrap_slot(action))

    def create_button(self, text: str, tooltip: str = "") -> ActionButton:
        """Create a button that opens this menu."""
        button = ActionButton(
            self._messages,
            f"{text} ▾",
            lambda: self.popup(button.mapToGlobal(button.rect().bottomLeft())),
            tooltip,
        )
        button.setSizePolicy(QSizePolicy.Policy.Maximum, QSizePolicy.Policy.Fixed)
        return button


class CheckableMenu(Menu):
    """A menu that stays open while its items are toggled.

    A click on the button `apply_button` both closes the menu and activates that button.
    """

    def __init__(
        self,
        parent: QWidget,
        messages: Messages,
        populate_menu: Callable[[Menu], None],
        apply_button: QPushButton,
    ) -> None:
        super().__init__(parent, messages, populate_menu)
        self._apply_button = apply_button
        self.setAttribute(Qt.WidgetAttribute.WA_NoMouseReplay)  # Windows would click it again.

    def mousePressEvent(self, event: QMouseEvent) -> None:
        button_position = self._apply_button.mapFromGlobal(self.mapToGlobal(event.pos()))
        super().mousePressEvent(event)
        if self.isHidden() and self._apply_button.rect().contains(button_position):
            self._apply_button.click()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if (menu_action := self.activeAction()) and menu_action is self.actionAt(event.pos()):
            menu_action.trigger()
        else:
            super().mouseReleaseEvent(event)


def _populate_layout[Box: QBoxLayout](
    layout: Box, items: tuple[QWidget | QLayout | None, ...]
) -> Box:
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(SPACING)
    for item in items:
        if item is None:
            layout.addStretch(1)
        elif isinstance(item, QLayout):
            layout.addLayout(item)
        else:
            layout.addWidget(item)
    return layout
