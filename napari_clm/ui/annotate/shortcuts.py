"""The keyboard shortcuts, from one table that both binds and lists them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from qtpy.QtCore import QEvent, QObject
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import (
    QAbstractSpinBox,
    QApplication,
    QGridLayout,
    QLineEdit,
    QPlainTextEdit,
    QShortcut,
    QTextEdit,
    QWidget,
)

from napari_clm.core.errors import ClmError
from napari_clm.ui.annotate import outlines
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.layers.image_layer import FULL_WINDOW
from napari_clm.ui.widgets.controls import (
    create_column,
    create_heading,
    create_label,
    wrap_scroll_area,
)

ARROW_DIRECTIONS = {"Up": (-1, 0), "Down": (1, 0), "Left": (0, -1), "Right": (0, 1)}
LONG_NUDGE_STEPS = 10
SLICE_KEYS = {",": -1, ".": 1, "<": -10, ">": 10}
TEXT_FIELDS = (QLineEdit, QAbstractSpinBox, QTextEdit, QPlainTextEdit)


class KeyBinding(NamedTuple):
    """One row of the Keys page. `actions` maps key sequences to callbacks.

    `is_global` keys work on the other tabs too. `needs_image` keys edit points, and are refused on
    an image that cannot be read.
    """

    label: str
    description: str
    actions: dict[str, Callable[[], object]]
    auto_repeat: bool = False
    is_global: bool = False
    needs_image: bool = False


def build_key_bindings(
    editor: Editor, canvas: Canvas, run_primary_action: Callable[[], None]
) -> list[KeyBinding]:
    """Return all key bindings, in display order."""
    image_layer = canvas.image_layer

    def nudge_landmark(row_steps: int, column_steps: int) -> None:
        editor.shift_landmark(*image_layer.compute_nudge(row_steps, column_steps))

    nudge_actions: dict[str, Callable[[], object]] = {
        prefix + key: partial(nudge_landmark, step_count * row_step, step_count * column_step)
        for key, (row_step, column_step) in ARROW_DIRECTIONS.items()
        for prefix, step_count in (("", 1), ("Shift+", LONG_NUDGE_STEPS))
    }
    is_volume = canvas.volume_layer is not None
    return [
        KeyBinding(
            "Enter",
            "Accept, and go to the next image",
            {"Return": run_primary_action, "Enter": run_primary_action},
        ),
        KeyBinding(
            "PgUp, PgDn",
            "Previous or next image",
            {"PgUp": partial(editor.step_image, -1), "PgDown": partial(editor.step_image, 1)},
            auto_repeat=True,
            is_global=True,
        ),
        KeyBinding("D", "Next flagged or doubtful point", {"D": editor.focus_next_uncertain}),
        KeyBinding(
            "N, Shift+N",
            "Next or previous landmark",
            {"N": partial(editor.step_landmark, 1), "Shift+N": partial(editor.step_landmark, -1)},
            auto_repeat=True,
        ),
        KeyBinding(
            "Arrows",
            "Nudge; with Shift, further",
            nudge_actions,
            auto_repeat=True,
            needs_image=True,
        ),
        KeyBinding(
            "E", "Estimated: hidden, but judged", {"E": editor.toggle_estimated}, needs_image=True
        ),
        KeyBinding("X", "Absent from this image", {"X": editor.toggle_absent}, needs_image=True),
        KeyBinding(
            "Delete",
            "Clear the point",
            {"Del": editor.clear_landmark, "Backspace": editor.clear_landmark},
            needs_image=True,
        ),
        KeyBinding(
            "T, F",
            "Not for volumes" if is_volume else "Trace an outline, or fill its gaps",
            {
                "T": partial(outlines.trace_selected_outline, editor),
                "F": partial(outlines.fill_selected_outline, editor),
            },
            needs_image=True,
        ),
        KeyBinding("Esc", "Stop tracing; select nothing", {"Esc": editor.cancel_gesture}),
        KeyBinding("Ctrl+Z", "Undo", {"Ctrl+Z": editor.undo}, auto_repeat=True, is_global=True),
        KeyBinding(
            "Ctrl+Shift+Z", "Redo", {"Ctrl+Shift+Z": editor.redo}, auto_repeat=True, is_global=True
        ),
        KeyBinding(
            "L, H",
            "Show all names; hide the points",
            {
                "L": partial(editor.toggle_flag, "shows_all_names"),
                "H": partial(editor.toggle_flag, "is_hidden"),
            },
        ),
        *_build_navigation_bindings(editor, canvas),
        KeyBinding("Home", "The whole image", {"Home": image_layer.fit_view}),
        KeyBinding("Right drag", "Brightness ↕ and contrast ↔", {}),
        KeyBinding(
            "W, I",
            "Reset those; invert",
            {"W": partial(image_layer.set_window, *FULL_WINDOW), "I": image_layer.toggle_inverted},
        ),
    ]


def _build_navigation_bindings(editor: Editor, canvas: Canvas) -> list[KeyBinding]:
    """Return the bindings that differ between images, single slices and volumes."""

    def bind_slice_keys(step_slice: Callable[[int], None]) -> KeyBinding:
        actions: dict[str, Callable[[], object]] = {
            key: partial(step_slice, slice_count) for key, slice_count in SLICE_KEYS.items()
        }
        return KeyBinding(", and .", "Previous or next slice; < and > by ten", actions, True, True)

    if (volume_layer := canvas.volume_layer) is None:
        navigator = editor.session.navigator
        slice_bindings = [bind_slice_keys(navigator.step_slice)] if navigator.has_slices else []
        return [KeyBinding("Wheel, drag", "Zoom and pan", {}), *slice_bindings]
    from napari_clm.ui.annotate.volume_controls import cycle_main_plane, place_at_crosshair
    from napari_clm.ui.layers.volume_mouse import ZOOM_STEP

    zoom_actions: dict[str, Callable[[], object]] = {
        key: partial(volume_layer.scale_zoom, ZOOM_STEP**power)
        for key, power in (("+", 1), ("=", 1), ("-", -1))
    }
    view_actions: dict[str, Callable[[], object]] = {
        "M": partial(cycle_main_plane, volume_layer),
        "C": volume_layer.toggle_crosshair,
        "V": volume_layer.toggle_rendering,
    }
    return [
        KeyBinding("Wheel, drag", "Scroll the slices; pan", {}),
        bind_slice_keys(volume_layer.step_slice),
        KeyBinding("+, −", "Zoom; also Ctrl+wheel", zoom_actions, auto_repeat=True, is_global=True),
        KeyBinding("Shift+click", "Move the crosshair only", {}),
        KeyBinding(
            "Space",
            "Place the landmark at the crosshair",
            {"Space": partial(place_at_crosshair, editor, volume_layer)},
            needs_image=True,
        ),
        KeyBinding("M, C, V", "Large plane; crosshair; 3-D view", view_actions, is_global=True),
    ]


class ShortcutsPage(QWidget):
    """The Keys page. The keys work wherever the focus is, unless text is being typed.

    While `Canvas.blocked_reason` is set they are disabled, so that napari receives them.
    """

    title = "Keys"

    def __init__(
        self,
        editor: Editor,
        canvas: Canvas,
        dock: QWidget,
        tab: QWidget,
        run_primary_action: Callable[[], None],
    ) -> None:
        super().__init__()
        self._session, self._canvas, self._dock = editor.session, canvas, dock
        # Maps each shortcut to the widget that must be visible for it to be enabled.
        self._shortcuts: dict[QShortcut, QWidget] = {}
        content = QWidget()
        grid = QGridLayout(content)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setVerticalSpacing(3)
        for index, binding in enumerate(build_key_bindings(editor, canvas, run_primary_action)):
            key_label = create_heading(binding.label)
            key_label.setWordWrap(False)
            grid.addWidget(key_label, index, 0)
            grid.addWidget(create_label(binding.description), index, 1)
            for sequence, action in binding.actions.items():
                shortcut = QShortcut(QKeySequence(sequence), tab)
                shortcut.setAutoRepeat(binding.auto_repeat)
                shortcut.activated.connect(
                    editor.messages.wrap_slot(partial(self._run_action, binding, action))
                )
                self._shortcuts[shortcut] = dock if binding.is_global else tab
        grid.setColumnMinimumWidth(0, 100)
        grid.setColumnStretch(1, 1)
        grid.setRowStretch(grid.rowCount(), 1)
        self.setLayout(create_column(wrap_scroll_area(content)))
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.focusChanged.connect(self._update_shortcuts)
        editor.session.events.closing.connect(self._delete_shortcuts)
        canvas.guard.changed.connect(self._update_shortcuts)
        for widget in (tab, dock):
            widget.installEventFilter(self)
        self._update_shortcuts()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.Show, QEvent.Type.Hide):
            self._update_shortcuts()
        return False

    def _run_action(self, binding: KeyBinding, action: Callable[[], object]) -> None:
        if self._canvas.blocked_reason:  # The key can arrive before `guard.changed`.
            return
        if binding.needs_image and self._session.navigator.image is None:
            raise ClmError("This image cannot be read, so its points cannot be changed.")
        action()

    def _delete_shortcuts(self) -> None:
        """Delete the shortcuts explicitly, since their parent is the main window."""
        for shortcut in self._shortcuts:
            shortcut.setEnabled(False)
            shortcut.deleteLater()
        self._shortcuts.clear()

    def _update_shortcuts(self) -> None:
        """Enable the usable shortcuts, parented to the main window in case the dock floats."""
        main_window = self._dock
        while (parent := main_window.parentWidget()) is not None:
            main_window = parent
        is_typing = isinstance(QApplication.focusWidget(), TEXT_FIELDS)
        is_enabled = not is_typing and self._canvas.blocked_reason is None
        for shortcut, scope_widget in self._shortcuts.items():
            if is_enabled and shortcut.parent() is not main_window:
                shortcut.setParent(main_window)
            shortcut.setEnabled(is_enabled and scope_widget.isVisible())
