"""The Annotate tab."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QStackedWidget, QTabBar, QWidget

from napari_clm.project.session import Session
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.annotate.header import Header
from napari_clm.ui.annotate.image_list import ImageListPage
from napari_clm.ui.annotate.landmark_list import LandmarkListPage
from napari_clm.ui.annotate.markers import LandmarkOverlay
from napari_clm.ui.annotate.measurement_overlay import MeasurementOverlay
from napari_clm.ui.annotate.measurements import MeasurementsPage
from napari_clm.ui.annotate.prompt import format_model_status, get_prompt_state
from napari_clm.ui.annotate.review_banner import ReviewBanner
from napari_clm.ui.annotate.scheme_page import SchemePage
from napari_clm.ui.annotate.shortcuts import ShortcutsPage
from napari_clm.ui.annotate.slice_picker import SlicePicker
from napari_clm.ui.annotate.tool import PlacementTool
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.messages import Messages
from napari_clm.ui.tabs import Tab
from napari_clm.ui.widgets.controls import (
    SPACING,
    ActionButton,
    create_column,
    create_heading,
    create_label,
    create_row,
    set_line_count,
)
from napari_clm.ui.widgets.welcome import OpenProject

PROMPT_LINES = 2


class AnnotateTab(QWidget):
    """The header, the prompt, the stacked pages and the primary button."""

    def __init__(
        self,
        session: Session,
        canvas: Canvas,
        messages: Messages,
        dock: QWidget,
        open_project: OpenProject,
    ) -> None:
        super().__init__(dock)  # Labels are sized in the font that they inherit from the dock.
        self._session, self._canvas, self._messages = session, canvas, messages
        self.editor = editor = Editor(session, messages)
        self.markers = LandmarkOverlay(editor, canvas)
        self.tool = PlacementTool(editor, canvas, self.markers)
        canvas.set_mouse_tool(Tab.ANNOTATE, self.tool)

        self.landmark_list = LandmarkListPage(editor, canvas)
        self.images = ImageListPage(editor)
        measurement_overlay = MeasurementOverlay(editor, canvas, self.markers.names, self)
        self.measurements = MeasurementsPage(editor, canvas, measurement_overlay)
        self.scheme = SchemePage(
            editor, measurement_overlay, lambda: self.show_page(self.landmark_list)
        )
        self.shortcuts = ShortcutsPage(editor, canvas, dock, self, self._on_enter)
        self._page_bar, self._pages = QTabBar(), QStackedWidget()
        self._page_bar.setDrawBase(False)
        self._page_bar.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        for page in (
            self.landmark_list,
            self.images,
            self.measurements,
            self.scheme,
            self.shortcuts,
        ):
            self._page_bar.addTab(page.title)
            self._pages.addWidget(page)
        self._page_bar.currentChanged.connect(self._on_page_changed)
        self.tool.click_repeated.connect(self._on_repeated_click)

        self.header = Header(
            editor, canvas, dock, open_project, self.landmark_list.example.set_current_as_example
        )
        self.slice_controls = _create_slice_controls(editor, canvas)
        self.prompt = create_heading("")
        self.review_banner = ReviewBanner(editor)
        self.status = create_label(muted=True)
        self.undo_button = ActionButton(messages, "Undo", editor.undo, "Ctrl+Z")
        self.redo_button = ActionButton(messages, "Redo", editor.redo, "Ctrl+Shift+Z")
        self.primary_button = ActionButton(messages, "", self.run_primary_action, primary=True)
        buttons = create_row(self.undo_button, self.redo_button, self.primary_button)
        buttons.setStretch(2, 1)
        layout = create_column(
            self.header,
            self.prompt,
            self._page_bar,
            self._pages,
            self.review_banner,  # Below the pages, so that it only shortens their lists.
            self.status,
            buttons,
        )
        layout.setStretch(3, 1)
        if self.slice_controls is not None:
            layout.insertWidget(1, self.slice_controls)
        layout.setContentsMargins(0, SPACING, 0, 0)
        self.setLayout(layout)

        events = session.events
        editor.landmark_focused.connect(canvas.image_layer.scroll_to_point)
        for signal in (
            canvas.guard.changed,
            editor.changed,
            events.images_changed,
            events.step_added,
        ):
            signal.connect(self._update_controls)
        for signal in (session.jobs.changed, events.model_changed, events.rater_changed):
            signal.connect(self._update_model_status)
        # The job runner outlives the session.
        events.closing.connect(lambda: session.jobs.changed.disconnect(self._update_model_status))
        if not session.scheme.landmarks:
            self.show_page(self.scheme)
        editor.changed.emit()  # Every page draws its initial state.
        self._update_model_status()

    def show_page(self, page: QWidget) -> None:
        """Switch to `page`, which is one of this tab's page attributes."""
        self._page_bar.setCurrentIndex(self._pages.indexOf(page))

    def run_primary_action(self) -> None:
        """Run the primary button's action: end a gesture, switch page or accept the image."""
        if self._canvas.blocked_reason:  # A queued click can arrive before `guard.changed`.
            return
        editor = self.editor
        if editor.gesture is not None:
            editor.cancel_gesture() if editor.gesture.click_count else editor.finish_gesture()
        elif self._is_editing_scheme:
            self.show_page(self.landmark_list)
        elif not editor.session.scheme.landmarks:
            self.show_page(self.scheme)
        else:
            editor.accept_image()

    @property
    def _is_editing_scheme(self) -> bool:
        return self._pages.currentWidget() is self.scheme

    def _on_enter(self) -> None:
        if self.primary_button.disabled_reason is None:
            self.run_primary_action()
        else:
            self._messages.show_message(self.primary_button.disabled_reason)

    def _on_repeated_click(self) -> None:
        """Refocus the name field, which loses the focus on a double click's second press."""
        if self._is_editing_scheme and self.editor.gesture is None:
            self.scheme.prompt_name()

    def _on_page_changed(self, index: int) -> None:
        if self._is_editing_scheme:
            self._session.editor.select_landmark(self._session.editor.get_next_unplaced_index())
        self._pages.setCurrentIndex(index)
        self._pages.setFocus()  # Not a text field, which would disable the shortcuts.
        self.tool.click_handler = self.scheme.add_landmark_at if self._is_editing_scheme else None
        self._update_controls()

    def _update_controls(self) -> None:
        session = self._session
        prompt, button_text, disabled_reason = get_prompt_state(
            self.editor, self._is_editing_scheme
        )
        blocked_reason = self._canvas.blocked_reason
        self.prompt.setVisible(blocked_reason is None)  # The dock's banner replaces it.
        self.prompt.setText(prompt)
        set_line_count(self.prompt, PROMPT_LINES)
        self.review_banner.update_reasons(blocked_reason is None and not self._is_editing_scheme)
        self.primary_button.setText(button_text)
        self.primary_button.set_disabled_reason(blocked_reason or disabled_reason)
        can_undo = session.editor.can_undo or self.editor.gesture
        self.undo_button.set_disabled_reason(
            blocked_reason or (None if can_undo else "Nothing to undo.")
        )
        self.redo_button.set_disabled_reason(
            blocked_reason or (None if session.editor.can_redo else "Nothing to redo.")
        )
        self.header.image_button.set_disabled_reason(blocked_reason)
        self.landmark_list.setEnabled(
            blocked_reason is None and session.navigator.image is not None
        )
        self.images.selection_button.set_disabled_reason(blocked_reason)
        for page in (self.measurements, self.scheme):
            page.setEnabled(blocked_reason is None)

    def _update_model_status(self) -> None:
        self.status.setText(format_model_status(self._session))


def _create_slice_controls(editor: Editor, canvas: Canvas) -> QWidget | None:
    """Return the row of controls for volumes or for single slices; None for plain images."""
    if canvas.volume_layer is not None:
        from napari_clm.ui.annotate.volume_controls import VolumeControls

        return VolumeControls(editor, canvas.volume_layer)
    return SlicePicker(editor) if editor.session.navigator.has_slices else None
