"""The banner that is shown above the tabs during a blind repeat."""

from collections.abc import Callable

from qtpy.QtWidgets import QTabWidget, QWidget

from napari_clm.project.records import ImageStatus
from napari_clm.project.session import Session
from napari_clm.project.session.navigator import FINISHED_STATUSES
from napari_clm.ui.messages import Messages
from napari_clm.ui.tabs import Tab
from napari_clm.ui.widgets.controls import (
    PRIMARY_STYLE,
    WARNING_STYLE,
    ActionButton,
    create_label,
    create_row,
)

IN_REPEAT = "Not available during a blind repeat."


class RepeatBanner(QWidget):
    """Names the repeat, offers to leave it, and disables the tabs that would reveal points.

    `on_finished` is called after a repeat with no pending image is left.
    """

    def __init__(
        self,
        session: Session,
        messages: Messages,
        tabs: QTabWidget,
        on_finished: Callable[[], None],
    ) -> None:
        super().__init__(tabs.parentWidget())
        self._session, self._messages = session, messages
        self._tabs, self._on_finished = tabs, on_finished
        self.label = create_label()
        self.label.setStyleSheet(WARNING_STYLE)
        self.button = ActionButton(
            messages,
            "",
            self._leave_repeat,
            "Return to the study's points. Results > Raters continues the repeat.",
        )
        layout = create_row(self.label, self.button)
        layout.setStretch(0, 1)
        self.setLayout(layout)
        session.events.rater_changed.connect(self._update_tabs)
        session.events.images_changed.connect(self._update_banner)
        session.events.closing.connect(lambda: self._enable_tabs(True))
        self._update_tabs()
        self._update_banner()

    @property
    def _is_finished(self) -> bool:
        statuses: dict[int, ImageStatus] = self._session.navigator.statuses
        return all(status in FINISHED_STATUSES for status in statuses.values())

    def _update_tabs(self) -> None:
        if self._session.repeats.current:
            self._tabs.setCurrentIndex(list(Tab).index(Tab.ANNOTATE))
        self._enable_tabs(self._session.repeats.current is None)

    def _enable_tabs(self, is_enabled: bool) -> None:
        for index, tab in enumerate(Tab):
            if tab is not Tab.ANNOTATE:
                self._tabs.setTabEnabled(index, is_enabled)
                self._tabs.setTabToolTip(index, "" if is_enabled else IN_REPEAT)

    def _update_banner(self) -> None:
        repeat = self._session.repeats.current
        self.setVisible(repeat is not None)
        if repeat is not None:
            self.label.setText(f"Blind repeat by {repeat.rater}")
            self.button.setText("Show the result" if self._is_finished else "Pause")
            self.button.setStyleSheet(PRIMARY_STYLE if self._is_finished else "")

    def _leave_repeat(self) -> None:
        is_finished = self._is_finished
        self._session.repeats.leave_repeat()
        self._messages.show_message(
            "" if is_finished else "Paused. Continue the repeat under Results > Raters."
        )
        if is_finished:
            self._on_finished()
