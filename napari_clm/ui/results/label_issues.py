"""The Suspects page of the Results tab."""

from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QListWidget

from napari_clm.analysis.label_issues import IssueType, LabelIssue
from napari_clm.analysis.results import Evaluation
from napari_clm.api.quality_control import check_labels
from napari_clm.core.example import get_display_name
from napari_clm.project.actions import Action, ActionType
from napari_clm.project.records import ImageStatus
from napari_clm.project.session import Session
from napari_clm.project.session.navigator import get_image_key
from napari_clm.ui.messages import Messages
from napari_clm.ui.results.evaluation_cache import (
    EvaluationCache,
    EvaluationPage,
    PredictionOverlay,
    format_method_label,
)
from napari_clm.ui.tabs import ActiveTab, Tab
from napari_clm.ui.widgets.controls import ActionButton, create_column, create_label, create_row

JOB = "checking labels"
ITEM_STYLE = "QListWidget::item { padding: 3px; border-bottom: 1px solid #868e96; }"
INTRODUCTION = (
    "Finds swapped landmarks, points far from where a model expects them, and pictures that are "
    "in the study twice. Nothing is changed unless you ask."
)


class LabelIssuesPage(EvaluationPage):
    """List probable label errors by priority, with actions to correct or exclude each."""

    title = "Suspects"

    def __init__(
        self,
        session: Session,
        messages: Messages,
        active_tab: ActiveTab,
        evaluation_cache: EvaluationCache,
        prediction_overlay: PredictionOverlay,
    ) -> None:
        super().__init__(session, messages, evaluation_cache, prediction_overlay)
        self._active_tab = active_tab
        self.issues: list[LabelIssue] = []
        self.run = ActionButton(messages, "Check the labels", self.start_check, primary=True)
        self.note = create_label(INTRODUCTION, muted=True)
        self.list = QListWidget()
        self.list.setWordWrap(True)
        self.list.setStyleSheet(ITEM_STYLE)
        self.list.setTextElideMode(Qt.TextElideMode.ElideNone)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.correct_button = ActionButton(
            messages,
            "Swap back",
            self._apply_correction,
            "Rename the points as suggested. Ctrl+Z undoes it.",
        )
        self.exclude_button = ActionButton(
            messages, "Leave out", self._exclude_image, "Leave this image out of the study."
        )
        self.edit_button = ActionButton(
            messages, "Correct…", self._open_annotate_tab, "Move its points on the Annotate tab."
        )
        self.setLayout(
            create_column(
                self.run,
                self.note,
                self.list,
                create_row(self.correct_button, self.edit_button, self.exclude_button),
            )
        )
        self.list.itemSelectionChanged.connect(self._open_selected_issue)
        self.list.itemClicked.connect(self._open_selected_issue)
        session.events.labels_changed.connect(self._update_controls)
        session.events.scheme_changed.connect(self._clear_results)
        session.events.rater_changed.connect(self._clear_results)
        self._update_controls()

    def start_check(self) -> None:
        """Submit a check of the current rater's labels, the only ones that they can edit."""
        session = self.session
        rater = (
            session.rater if ImageStatus.ACCEPTED in session.navigator.statuses.values() else None
        )
        run_evaluation = self.evaluation_cache.create_evaluation_task(session, rater)
        task = partial(check_labels, run_evaluation, cache=session.models.sample_cache)

        def on_success(result: tuple[Evaluation, list[LabelIssue]]) -> None:
            evaluation, issues = result
            self.evaluation_cache.store_evaluations(evaluation)
            self._show_issues(evaluation, issues)
            summary = f"{len(issues)} to look at, most urgent first" if issues else "Nothing odd"
            label = format_method_label(evaluation)
            self.note.setText(
                f"{summary}, in {len(evaluation.trials)} images. Crosses are by {label}."
            )

        self.session.jobs.submit("Checking the labels", task, on_success, key=JOB)

    def _show_issues(self, evaluation: Evaluation | None, issues: list[LabelIssue]) -> None:
        self.list.clear()
        self.evaluation, self.issues = evaluation, issues
        self.list.addItems(
            [f"{get_display_name(s.example.source)}: {s.kind}\n{s.reason}" for s in issues]
        )
        self._update_controls()
        self.invalidate()

    def _clear_results(self) -> None:
        self.session.jobs.cancel(JOB)
        self._show_issues(None, [])
        self.note.setText(INTRODUCTION)

    def _get_selected_issue(self) -> LabelIssue | None:
        items = self.list.selectedItems()
        return self.issues[self.list.row(items[0])] if items else None

    def _open_selected_issue(self) -> None:
        if issue := self._get_selected_issue():
            self.session.navigator.show_source(
                issue.example.source, next(iter(issue.landmarks), None)
            )
        self._update_controls()

    def _is_on_current_image(self, issue: LabelIssue) -> bool:
        current = self.session.navigator.current
        return current is not None and get_image_key(current) == get_image_key(issue.example.source)

    def _is_resolved(self, issue: LabelIssue) -> bool:
        """Return whether `issue`, which must be on the current image, was edited or excluded."""
        session = self.session
        edited = (
            session.editor.labels.accepted
            and session.editor.labels.landmarks != issue.example.landmarks
        )
        excluded = session.navigator.current is not None and session.navigator.current.excluded
        return excluded or (edited and issue.kind is not IssueType.DUPLICATE)

    def _update_controls(self) -> None:
        """Strike out resolved issues, and enable the actions that apply to the current image."""
        for index, listed_issue in enumerate(self.issues):
            if self._is_on_current_image(listed_issue):
                font = self.list.item(index).font()
                font.setStrikeOut(self._is_resolved(listed_issue))
                self.list.item(index).setFont(font)
        issue = self._get_selected_issue()
        reason = None if issue and self._is_on_current_image(issue) else "Click a suspect first."
        self.edit_button.set_disabled_reason(reason)
        self.exclude_button.set_disabled_reason(reason)
        if issue and reason is None:
            if issue.mended is None:
                reason = "This is not a swap."
            elif self.session.editor.labels.landmarks != issue.example.landmarks:
                reason = "These are no longer the labels that were checked."
        self.correct_button.set_disabled_reason(reason)

    def _apply_correction(self) -> None:
        issue = self._get_selected_issue()
        assert issue is not None and issue.mended is not None
        self.session.editor.set_landmarks(issue.mended, Action(ActionType.SWAP_LANDMARKS))

    def _exclude_image(self) -> None:
        assert self.session.navigator.current is not None
        self.session.data.update_images([self.session.navigator.current.id], excluded=True)

    def _open_annotate_tab(self) -> None:
        self._active_tab.show_tab(Tab.ANNOTATE)
