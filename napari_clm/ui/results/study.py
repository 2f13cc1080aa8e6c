"""The Study page of the Results tab."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from napari_clm.analysis.study_statistics import Inclusion, Study
from napari_clm.analysis.study_tables import StudyTable
from napari_clm.analysis.superimposition import Superimposition
from napari_clm.api.data import list_input_paths
from napari_clm.api.exporting import build_project_study, export_measurements
from napari_clm.api.subjects import describe_visits
from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_count
from napari_clm.core.progress import Progress
from napari_clm.io.formats.records import LabelStatus
from napari_clm.project.records import ImageStatus, ProjectImage
from napari_clm.project.session import Session
from napari_clm.project.session.prediction import PROPOSE_ALL_JOB
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.messages import Messages
from napari_clm.ui.results.evaluation_cache import PredictionOverlay
from napari_clm.ui.results.study_table import EMPTY_TABLE, StudyTableView
from napari_clm.ui.results.subjects_dialog import SubjectsDialog
from napari_clm.ui.results.superimposition import SuperimpositionControls
from napari_clm.ui.results.views import TABLE_TYPES, CompactComboBox
from napari_clm.ui.tabs import Tab
from napari_clm.ui.widgets.controls import (
    ActionButton,
    create_column,
    create_heading,
    create_label,
    create_row,
)
from napari_clm.ui.widgets.file_dialogs import prompt_save_path
from napari_clm.ui.widgets.pages import Page
from napari_clm.ui.widgets.wide_dock import WideDock

JOB = "measuring"
NO_MEASUREMENTS = "The scheme has no measurements. Add some on the Annotate tab."
SUPERIMPOSITION = "superimposition"
VIEWS = {
    "Values": "values",
    "Changes": "changes",
    "Statistics": "statistics",
    "Superimposition": SUPERIMPOSITION,
    "Not included": "exclusions",
}
INCLUSIONS = {
    "Accepted images and unflagged proposals": Inclusion.UNFLAGGED,
    "Accepted images only": Inclusion.ACCEPTED,
    "All images, flagged proposals too": Inclusion.ALL,
}
REPORT_TYPES = {"Report": ".html"}
FIGURE_TYPES = {"PDF": ".pdf", "Drawing": ".svg", "Picture": ".png"}


class StudyPage(Page):
    """Predict landmarks on the remaining images, and show and export the study's results."""

    title = "Study"

    def __init__(
        self,
        session: Session,
        messages: Messages,
        canvas: Canvas,
        prediction_overlay: PredictionOverlay,
    ) -> None:
        super().__init__(
            session,
            messages,
            session.events.images_changed,
            session.events.model_changed,
            session.events.scheme_changed,
        )
        self._active_tab = canvas.active_tab
        self._prediction_overlay = prediction_overlay
        self._study: Study | None = None
        self._superimposition: Superimposition | None = None
        self._image_ids: list[int | None] = []  # Of each row of the table.
        self.counts = create_label()
        self.propose = ActionButton(
            messages,
            "Mark the remaining images",
            self._propose_remaining,
            "The current model proposes points. They stay unchecked until a person accepts them.",
            primary=True,
        )
        self.review = ActionButton(
            messages,
            "Review…",
            self._open_most_uncertain,
            "Open the proposal that the model doubts most.",
        )
        self.visit_counts = create_label()
        self.subjects = ActionButton(
            messages,
            "Subjects…",
            self.open_subjects_dialog,
            "Set each image's subject, time point and group. A subject's images are then held "
            "out together when accuracy is measured.",
        )
        self.view = CompactComboBox("What the table shows.")
        self.view.set_choices(VIEWS)
        self.analysis = CompactComboBox("Which measurements are shown.")
        self.include = CompactComboBox("The images that changes and statistics are computed from.")
        self.include.set_choices({title: value.value for title, value in INCLUSIONS.items()})
        self.rater = CompactComboBox("Whose points are measured.")
        self.superimposition = SuperimpositionControls(canvas)
        self.note = create_label(muted=True)
        self.table = StudyTableView()
        self.wide = WideDock(canvas.viewer, "Study table", self.table)
        self.save = ActionButton(messages, "Save the table…", self._save_table, "As CSV or Excel.")
        self.save_view = ActionButton(messages, "Save as shown…", self._save_view)
        self.export = ActionButton(
            messages,
            "Export landmarks…",
            self._export_landmarks,
            "In the formats of other programs.",
        )
        self.report = ActionButton(
            messages,
            "Report…",
            self._save_report,
            "One HTML file, which a browser prints to PDF: statistics, changes, method error and "
            "each subject's tracings. It follows the choices on this page.",
        )
        view_row = create_row(self.view, self.analysis, self.wide.button)
        view_row.setStretch(0, 1)
        view_row.setStretch(1, 1)
        layout = create_column(
            self.counts,
            create_row(self.propose, self.review),
            self.visit_counts,
            create_row(self.subjects, self.export),
            create_heading("Measurements"),
            view_row,
            # Above the table, so messages cannot shift them.
            create_row(self.save, self.save_view, self.report),
            self.rater,
            self.include,
            self.superimposition,
            self.note,
            self.wide,
        )
        layout.setStretchFactor(self.wide, 1)
        self.setLayout(layout)
        for box in (self.rater, self.include):
            box.activated.connect(self._compute_study)
        for signal in (self.view.activated, self.analysis.activated, self.superimposition.changed):
            signal.connect(self._show_view)
        self.table.picked.connect(self._open_image)
        session.events.image_changed.connect(self._on_image_changed)

    def refresh_view(self) -> None:
        session = self.session
        counts, uncertainties = (
            Counter(session.navigator.statuses.values()),
            self._get_uncertainties(),
        )
        parts = [f"{counts[status]:,} {status.label}" for status in ImageStatus if counts[status]]
        review_count = sum(review for review, _ in uncertainties.values())
        self.counts.setText(
            f"{format_count(len(session.navigator.images), 'image')}: {', '.join(parts)}."
            + (f" The model asks for a look at {review_count:,}." if review_count else "")
        )
        self.propose.set_disabled_reason(self._get_propose_disabled_reason())
        self.review.set_disabled_reason(
            None if uncertainties else "There are no proposals to review."
        )
        has_points = counts[ImageStatus.NEW] + counts[ImageStatus.EXCLUDED] < counts.total()
        raters = session.raters.list_names()
        self.report.set_disabled_reason(None if has_points or raters else "Accept an image first.")
        self.rater.set_choices({"The raters' mean": None} | {f"By {name}": name for name in raters})
        self.rater.setVisible(len(raters) > 1)
        self.visit_counts.setText(
            describe_visits([image.visit for image in session.navigator.images])
        )
        self.analysis.set_choices(
            {"All analyses": None} | {name: name for name in session.scheme.analyses}
        )
        self.superimposition.set_scheme(session.scheme)
        self._update_controls()
        self.draw_overlays()

    def draw_overlays(self) -> None:
        self._prediction_overlay.show_evaluation(None)
        self._compute_study()

    def hide_overlays(self) -> None:
        self.superimposition.hide_overlays()

    def open_subjects_dialog(self) -> SubjectsDialog:
        """Open and return the dialog that sets subjects, time points and groups."""
        dialog = SubjectsDialog(self, self.session, self.messages)
        dialog.open()
        return dialog

    def _list_remaining_images(self) -> list[ProjectImage]:
        session, statuses = self.session, (ImageStatus.NEW, ImageStatus.PROPOSED)
        return [
            image
            for image in session.navigator.images
            if session.navigator.statuses[image.id] in statuses
        ]

    def _get_uncertainties(self) -> dict[int, tuple[bool, float]]:
        uncertainties = self.session.proposals.get_uncertainties()
        flagged = dict.fromkeys(self.session.proposals.get_review_reasons(), (True, 0.0))
        return flagged | {
            image.id: uncertainties[image.id]
            for image in self._list_remaining_images()
            if image.id in uncertainties
        }

    def _get_propose_disabled_reason(self) -> str | None:
        if self.session.models.current is None:
            return "There is no model yet. One is trained once you accept an image."
        return None if self._list_remaining_images() else "Every image has been worked on."

    def _propose_remaining(self) -> None:
        if not self.session.jobs.is_running(PROPOSE_ALL_JOB):
            session = self.session
            session.proposals.propose_all(self._list_remaining_images())
            if not session.editor.labels.landmarks.states.any():
                # Otherwise its row would show newer points than those drawn.
                session.proposals.refresh_proposal()

    def _open_most_uncertain(self) -> None:
        uncertainties = self._get_uncertainties()
        self.session.navigator.show_image(max(uncertainties, key=uncertainties.__getitem__))
        self._active_tab.show_tab(Tab.ANNOTATE)

    def _compute_study(self) -> None:
        session = self.session
        if not session.scheme.measurements:
            session.jobs.cancel(JOB)
            self._study = None
            self._show_table(EMPTY_TABLE, NO_MEASUREMENTS)
            return
        include = Inclusion(self.include.currentData())
        task = partial(build_project_study, session, self.rater.currentData(), include)
        session.jobs.submit("Measuring", task, self._on_study_computed, key=JOB, quiet=True)

    def _on_study_computed(self, study: Study) -> None:
        self._study = study
        self._show_view()

    def _update_controls(self) -> None:
        view, has_analyses = self.view.currentData(), bool(self.session.scheme.analyses)
        self.analysis.setVisible(has_analyses and view not in (SUPERIMPOSITION, "exclusions"))
        self.include.setVisible(view != "values")
        self.superimposition.setVisible(view == SUPERIMPOSITION)
        self.save_view.setVisible(view in ("values", SUPERIMPOSITION))
        self.save_view.setText("Save as shown…" if view == "values" else "Save the figure…")
        reason = None if self.table.table.rows else self.note.text() or "The table is empty."
        self.save.set_disabled_reason(reason)
        self.save_view.set_disabled_reason(reason)

    def _show_view(self) -> None:
        if self._study is None or not self.active:
            return
        view, records = self.view.currentData(), self._study.measurements.records
        self.superimposition.hide_overlays()
        if view in ("changes", "statistics"):  # Only their labels would fit the dock.
            self.wide.suggest_wide()
        if view == SUPERIMPOSITION:
            self._show_superimposition(self._study)
            return
        analysis = self.analysis.currentData()
        is_known = analysis in self._study.measurements.scheme.analyses
        table = self._study.make_table(view, analysis if is_known else None)
        notes = list(table.notes)
        if view == "values":
            count = sum(record.status is LabelStatus.ACCEPTED for record in records)
            notes.insert(0, f"{count:,} of {len(records):,} rows have accepted labels.")
            notes += ["▲ ▼: outside the norm, which is under each heading."] if table.norms else []
        elif view == "exclusions" and not table.rows:
            notes = ["Every image is included."]
        has_new_headings = table.headings != self.table.table.headings
        self._show_table(table, " ".join(notes))
        if view == "values" and has_new_headings and not self.wide.is_wide:
            self.table.scroll_to_values()

    def _show_superimposition(self, study: Study) -> None:
        image = self.session.navigator.current
        try:
            if image is None or image.id not in self._get_visible_ids().values():
                raise ClmError("Accept this image to see its superimposition.")
            self._superimposition, legend = self.superimposition.draw_subject(study, image)
        except ClmError as error:
            self._show_table(EMPTY_TABLE, str(error))
        else:
            self._show_table(self._superimposition.make_table(), legend)

    def _get_visible_ids(self) -> dict[tuple[str, int | None], int]:
        """Return image ids by name and frame, less those that would bias an independent rater."""
        raters, navigator = self.session.raters, self.session.navigator
        accepted_only = raters.is_blind or set(raters.list_names()) - {self.session.rater}
        return {
            (image.name, image.frame): image.id
            for image in navigator.images
            if not accepted_only or navigator.statuses[image.id] is ImageStatus.ACCEPTED
        }

    def _show_table(self, table: StudyTable, note: str) -> None:
        ids = self._get_visible_ids()
        self._image_ids = [
            ids.get((record.image, record.frame)) if record else None for record in table.records
        ]
        indices = [
            index
            for index, record in enumerate(table.records)
            if record is None or self._image_ids[index] or self.view.currentData() == "exclusions"
        ]
        if len(indices) < len(table.rows):
            note += " Only those that you accepted are shown; all are saved."
        self.note.setText(note)
        self.table.show_table(table, indices)
        self._update_controls()
        self._highlight_current_image()

    def _open_image(self, row_index: int) -> None:
        if (image_id := self._image_ids[row_index]) is not None:
            self.session.navigator.show_image(image_id)

    def _on_image_changed(self) -> None:
        if self.view.currentData() == SUPERIMPOSITION:
            self._show_view()
        elif self.active:
            self._highlight_current_image()

    def _highlight_current_image(self) -> None:
        image = self.session.navigator.current
        is_listed = image is not None and image.id in self._image_ids
        self.table.highlight_row(self._image_ids.index(image.id) if image and is_listed else None)

    def _save_table(self) -> None:
        """Save the shown table; in place of the values, the table that `measure` writes."""
        if (view := self.view.currentData()) == "values":
            task = partial(export_measurements, self.session, self.rater.currentData())
            self._prompt_save("measurements", TABLE_TYPES, task)
        else:
            self._prompt_save(view, TABLE_TYPES, partial(self._write_result, self.table.table.save))

    def _save_view(self) -> None:
        if (result := self._superimposition) and self.view.currentData() == SUPERIMPOSITION:
            from napari_clm.analysis.superimposition_figure import save_superimposition

            write = partial(save_superimposition, result)
            self._prompt_save(result.title, FIGURE_TYPES, partial(self._write_result, write))
        else:
            write_table = self.table.table.save
            self._prompt_save("values", TABLE_TYPES, partial(self._write_result, write_table))

    def _save_report(self) -> None:
        session, has_line = self.session, len(self.session.scheme) > 1
        choices = {
            "include": Inclusion(self.include.currentData()),
            "rater": self.rater.currentData(),
            "analysis": self.analysis.currentData(),
            "line": self.superimposition.line if has_line else None,
        }

        def write_report(path: Path, progress: Progress) -> None:
            from napari_clm.api.report import ReportOptions, export_study_report

            export_study_report(session.project, path, ReportOptions(**choices), progress)

        self._prompt_save("report", REPORT_TYPES, write_report)

    def _write_result(
        self, write: Callable[[Path, list[Path]], None], path: Path, progress: Progress
    ) -> None:
        write(path, list_input_paths(self.session.data.image_directory))

    def _prompt_save(
        self, name: str, types: dict[str, str], task: Callable[[Path, Progress], None]
    ) -> None:
        if path := prompt_save_path(self, self.session.data.output_directory, "Save", name, types):
            self.session.jobs.submit(
                f"Saving {path.name}",
                partial(task, path),
                lambda _: self.messages.show_message(f"Saved {path.name}."),
            )

    def _export_landmarks(self) -> None:
        from napari_clm.ui.import_export import open_export_dialog

        open_export_dialog(self, self.session, self.messages)
