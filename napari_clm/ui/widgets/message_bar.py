"""The bar that shows messages, job progress and the Cancel button."""

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QFrame, QProgressBar, QSizePolicy, QWidget
from superqt.utils import qdebounced

from napari_clm.project.jobs import Job, JobRunner
from napari_clm.ui.messages import Messages
from napari_clm.ui.widgets.compilation_notice import CompilationNotice
from napari_clm.ui.widgets.controls import (
    WARNING_STYLE,
    ActionButton,
    create_column,
    create_label,
    create_row,
    escape_tooltip,
    wrap_layout,
)

MESSAGE_TIMEOUT_MS = 8_000  # Applies to notes; a warning stays until it is dismissed.
MAX_MESSAGE_LENGTH = 600  # Characters.
LINE_COUNT = 2
PROGRESS_HEIGHT, PROGRESS_GAP = 4, 2
PROGRESS_STYLE = "QProgressBar { border: none; padding: 0; margin: 0; min-height: 0; }"


class MessageBar(QFrame):
    """Shows the latest message, and the progress of the most recent job that is not quiet.

    The bar is in no layout, so that nothing moves when its content changes. It covers
    `placeholder`, which has a constant height, and a longer text extends it upward.

    Attributes
    ----------
    placeholder : QWidget
        To be added to the layout of `parent`.
    """

    def __init__(self, jobs: JobRunner, messages: Messages, parent: QWidget) -> None:
        super().__init__(parent)
        self._jobs = jobs
        self.is_warning = False
        self._is_expanded = False
        self.placeholder = QWidget(parent)
        self.message = create_label()
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.job_label = create_label(muted=True)
        self.compilation_notice = CompilationNotice()
        self.progress = QProgressBar(textVisible=False)
        self.progress.setStyleSheet(PROGRESS_STYLE)
        self.progress.setFixedHeight(PROGRESS_HEIGHT)
        self.cancel_button = ActionButton(messages, "Cancel", self._cancel_job)
        self.more_button = ActionButton(messages, "More", self._expand_message)
        self._dismiss_button = ActionButton(messages, "OK", self._clear_message)
        self._debounced_clear = qdebounced(self._clear_message, MESSAGE_TIMEOUT_MS, parent=self)
        self._status = wrap_layout(create_column(self.compilation_notice, self.job_label))
        row = create_row()
        for text_widget in (self.message, self._status):
            text_widget.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
            row.addWidget(text_widget, 1)
        row.addStretch()
        # Cancel is last, so that a message never moves it.
        for button in (self.more_button, self._dismiss_button, self.cancel_button):
            row.addWidget(button, 0, Qt.AlignmentFlag.AlignBottom)
        self._row, layout = row, create_column(row, self.progress)
        layout.setSpacing(PROGRESS_GAP)
        self.setLayout(layout)
        for watched in (self, self.placeholder, self.compilation_notice):
            watched.installEventFilter(self)
        messages.posted.connect(self._show_message)
        self._jobs.changed.connect(self._refresh_view)
        self._clear_message()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        types = QEvent.Type
        if watched is self:
            if event.type() == types.LayoutRequest:  # The text's style or font has been applied.
                self._update_geometry()
        elif watched is self.placeholder:
            if event.type() in (types.Move, types.Resize, types.Show):
                self._refresh_view()
        elif event.type() in (types.ShowToParent, types.HideToParent):
            self._refresh_view()
        return False

    def _get_displayed_job(self) -> Job | None:
        return next(
            (job for job in reversed(self._jobs.active) if not (job.quiet or job.cancelled)), None
        )

    def _cancel_job(self) -> None:
        if job := self._get_displayed_job():
            job.cancel()
            self._show_message(f"{job.title}: cancelled.", False)
        self._refresh_view()

    def _clear_message(self) -> None:
        self._show_message("", False)

    def _expand_message(self) -> None:
        self._is_expanded = True
        self._debounced_clear.cancel()
        self._refresh_view()

    def _show_message(self, text: str, is_warning: bool) -> None:
        self.is_warning = self._is_expanded = is_warning
        self.message.setText(
            text if len(text) <= MAX_MESSAGE_LENGTH else f"{text[:MAX_MESSAGE_LENGTH]}…"
        )
        self.message.setStyleSheet(WARNING_STYLE if is_warning else "")
        if is_warning or not text:
            self._debounced_clear.cancel()
        else:
            self._debounced_clear()
        self._refresh_view()

    def _refresh_view(self) -> None:
        """Show the message if there is one, else the compilation notice, else the job's title."""
        job, has_message = self._get_displayed_job(), bool(self.message.text())
        if job is not None:
            self.job_label.setText(
                job.title if job.message in job.title else f"{job.title}: {job.message}"
            )
            self.cancel_button.setToolTip(escape_tooltip(job.title))
            self.progress.setValue(round(100 * job.fraction))
        self.message.setVisible(has_message)
        self._status.setVisible(not has_message)
        self.job_label.setVisible(job is not None and self.compilation_notice.isHidden())
        self.progress.setVisible(job is not None)
        self.cancel_button.setVisible(job is not None)
        self._dismiss_button.setVisible(self._is_expanded)
        self._update_geometry()

    def _update_geometry(self) -> None:
        self.ensurePolished()
        self.message.ensurePolished()
        margins = self.contentsMargins()  # From napari's style sheet.
        frame_width = margins.left() + margins.right()
        frame_height = margins.top() + margins.bottom()
        progress_height = PROGRESS_HEIGHT + PROGRESS_GAP
        text_height = self.message.fontMetrics().size(0, "\n".join("X" * LINE_COUNT)).height()
        self.placeholder.setFixedHeight(text_height + progress_height + frame_height)
        area = self.placeholder.geometry()
        button_width = sum(
            button.sizeHint().width() + self._row.spacing()
            for button in (self._dismiss_button, self.cancel_button)
            if not button.isHidden()
        )
        height = self.message.heightForWidth(max(area.width() - button_width - frame_width, 1))
        height += frame_height + (0 if self.progress.isHidden() else progress_height)
        is_overflowing = bool(self.message.text()) and height > area.height()
        self.more_button.setVisible(is_overflowing and not self._is_expanded)
        alignment = Qt.AlignmentFlag.AlignTop if is_overflowing else Qt.AlignmentFlag.AlignVCenter
        self.message.setAlignment(Qt.AlignmentFlag.AlignLeft | alignment)
        if is_overflowing and self._is_expanded:
            area.setTop(area.top() + area.height() - height)
        self.setGeometry(area)
        self.raise_()
