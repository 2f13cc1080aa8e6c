"""The Shape page of the Results tab."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QBoxLayout, QFileDialog

from napari_clm.analysis.morphometrics.shape_analysis import ShapeAnalysis
from napari_clm.analysis.morphometrics.sliding import SlidingCriterion, list_sliding_segments
from napari_clm.analysis.study_statistics import Inclusion
from napari_clm.api.project_records import read_project_records
from napari_clm.api.shape import analyze_records
from napari_clm.core.errors import CancelledError, ClmError, FileError
from napari_clm.core.progress import Progress
from napari_clm.project.session import Session
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.messages import Messages
from napari_clm.ui.results.evaluation_cache import PredictionOverlay
from napari_clm.ui.results.shape_views import TEST_JOB, DeformationView, ScatterView
from napari_clm.ui.results.views import TABLE_TYPES
from napari_clm.ui.widgets.controls import (
    SPACING,
    WARNING_STYLE,
    Menu,
    create_column,
    create_label,
    create_row,
    wrap_layout,
)
from napari_clm.ui.widgets.file_dialogs import prompt_save_path
from napari_clm.ui.widgets.pages import Page
from napari_clm.ui.widgets.wide_dock import WideDock

JOB = "shape analysis"
PLOTS_STRETCH = 1_000  # The spacer below them expands only while they are hidden.
FIGURE_TYPES = {"Drawing": ".svg", "Picture": ".png", "PDF": ".pdf"}
SELECTION_TITLES = {
    Inclusion.ACCEPTED: "Accepted labels only",
    Inclusion.UNFLAGGED: "Labels and unflagged predictions",
    Inclusion.ALL: "Labels and all predictions",
}
CRITERION_TITLES = {
    None: "Keep outline points fixed",
    SlidingCriterion.BENDING: "Slide them by bending energy",
    SlidingCriterion.PROCRUSTES: "Slide them by Procrustes distance",
}


class ShapePage(Page):
    """Procrustes analysis of the project's labels and predictions.

    Attributes
    ----------
    analysis : ShapeAnalysis or None
        None until one has been computed, or if the project has too few labels.
    """

    title = "Shape"

    def __init__(
        self,
        session: Session,
        messages: Messages,
        canvas: Canvas,
        prediction_overlay: PredictionOverlay,
    ) -> None:
        events = session.events
        super().__init__(
            session,
            messages,
            events.images_changed,
            events.scheme_changed,
            events.proposals_stored,
            events.rater_changed,
        )
        self.analysis: ShapeAnalysis | None = None
        self._prediction_overlay = prediction_overlay
        self._selection = Inclusion.UNFLAGGED
        self._criterion: SlidingCriterion | None = None
        self._covariates_path = session.data.covariates_path
        self._index_by_key: dict[tuple[str, int | None], int] = {}
        self.summary, self.notes = create_label(), create_label()
        self.notes.setStyleSheet(WARNING_STYLE)
        self.notes.hide()
        output_directory = session.data.output_directory
        self.scatter_view = ScatterView(messages, output_directory)
        self.deformation_view = DeformationView(session.jobs, messages, output_directory)
        self._views = create_column(self.scatter_view, self.deformation_view)
        self._views.setSpacing(2 * SPACING)
        self._views.setStretchFactor(self.scatter_view, 1)
        self.wide_dock = WideDock(canvas.viewer, "Shape statistics", wrap_layout(self._views))
        self.data_menu = Menu(self, messages, self._populate_data_menu)
        self.save_menu = Menu(self, messages, self._populate_save_menu)
        self.save = self.save_menu.create_button("Save", "The table, or a figure.")
        buttons = create_row(
            self.data_menu.create_button("Data", "Covariates, predictions and semilandmarks."),
            self.save,
            None,
            self.wide_dock.button,
        )
        result = self.deformation_view.result
        self._layout = create_column(
            buttons, self.summary, self.notes, self.wide_dock, result, None
        )
        self.setLayout(self._layout)
        self._arrange_views(False)
        self._show_result("")
        self.wide_dock.toggled.connect(self._arrange_views)
        self.scatter_view.plot.image_picked.connect(self._open_image)
        self.deformation_view.test_changed.connect(self.scatter_view.show_test)
        events.image_changed.connect(self._highlight_current_image)
        events.labels_changed.connect(self._on_labels_changed)

    def refresh_view(self) -> None:
        session, covariates_path = self.session, self._covariates_path
        # Predictions would bias an independent rater.
        selection = Inclusion.ACCEPTED if session.raters.is_blind else self._selection
        rater = session.rater if session.raters.is_blind else None
        criterion = self._criterion if list_sliding_segments(session.scheme) else None

        def run_task(progress: Progress) -> ShapeAnalysis | str:
            try:
                annotations = read_project_records(session.project, rater)
                analyze = partial(analyze_records, annotations, selection, criterion)
                try:
                    return analyze(covariates_path, None, progress)
                except FileError as error:
                    if error.path != covariates_path:
                        raise
                    analysis = analyze(None, None, progress)
                    return replace(analysis, notes=(str(error), *analysis.notes))
            except CancelledError:
                raise
            except ClmError as error:
                return str(error)

        session.jobs.submit("Analyzing shapes", run_task, self._show_result, key=JOB)
        self.draw_overlays()

    def draw_overlays(self) -> None:
        self._prediction_overlay.show_evaluation(None)
        self._highlight_current_image()

    def _on_labels_changed(self) -> None:
        if not self.active:  # While the page is active, the signal means another image was opened.
            self.invalidate()

    def _show_result(self, result: ShapeAnalysis | str) -> None:
        """Show an analysis, or the reason why there is none."""
        self.session.jobs.cancel(TEST_JOB)
        self.analysis = analysis = None if isinstance(result, str) else result
        for widget in (self.wide_dock, self.wide_dock.button, self.deformation_view.result):
            widget.setVisible(analysis is not None)
        self.save.set_disabled_reason(None if analysis else "There is no analysis to save.")
        self.notes.setVisible(bool(analysis and analysis.notes))
        if analysis is None:
            self.summary.setText(
                f"{result}\n\nAccept images on the Annotate tab, or mark the remaining images on "
                "the Study page."
                if result
                else "Analyzing…"
            )
            return
        self.summary.setText(analysis.sample.format_summary())
        self.notes.setText("\n".join(analysis.notes))
        self._index_by_key = {
            (record.image, record.frame): index
            for index, record in enumerate(analysis.sample.records)
        }
        self._highlight_current_image()
        self.scatter_view.show_analysis(analysis)
        self.deformation_view.show_analysis(analysis)

    def _arrange_views(self, is_wide: bool) -> None:
        self._layout.setStretchFactor(self.wide_dock, 0 if is_wide else PLOTS_STRETCH)
        has_projections = is_wide and self.session.scheme.ndim == 3
        self._views.setStretchFactor(self.deformation_view, 2 if has_projections else 1)
        directions = QBoxLayout.Direction
        self._views.setDirection(directions.LeftToRight if is_wide else directions.TopToBottom)

    def _open_image(self, index: int) -> None:
        for image in self.session.navigator.images:
            if self._index_by_key.get((image.name, image.frame)) == index:
                self.session.navigator.show_image(image.id)
                return

    def _highlight_current_image(self) -> None:
        image = self.session.navigator.current
        index = self._index_by_key.get((image.name, image.frame)) if image else None
        self.scatter_view.plot.highlight_image(index)

    def _populate_data_menu(self, menu: Menu) -> None:
        menu.add_item("Join covariates from CSV or Excel…", self._choose_covariates)
        if path := self._covariates_path:
            menu.add_item(f"Read {path.name} again", self.invalidate)
            menu.add_item("Remove the covariates", partial(self._set_covariates_path, None))
        menu.addSeparator()
        is_blind = self.session.raters.is_blind
        for selection, title in SELECTION_TITLES.items():
            menu.add_item(
                title,
                partial(self._set_options, selection, self._criterion),
                checked=selection is (Inclusion.ACCEPTED if is_blind else self._selection),
                enabled=not is_blind,
            )
        if list_sliding_segments(self.session.scheme):
            menu.addSeparator()
            for criterion, title in CRITERION_TITLES.items():
                action = partial(self._set_options, self._selection, criterion)
                menu.add_item(title, action, checked=criterion is self._criterion)

    def _set_options(self, selection: Inclusion, criterion: SlidingCriterion | None) -> None:
        self._selection, self._criterion = selection, criterion
        self.invalidate()

    def _choose_covariates(self) -> None:
        name, _ = QFileDialog.getOpenFileName(
            self,
            "Choose a table with a row for each image",
            str(self.session.data.output_directory),
            "Table (*.csv *.tsv *.txt *.xlsx)",
        )
        if name:
            self._set_covariates_path(Path(name))

    def _set_covariates_path(self, path: Path | None) -> None:
        self._covariates_path = path
        self.session.data.set_covariates_path(path)
        self.invalidate()

    def _populate_save_menu(self, menu: Menu) -> None:
        from napari_clm.analysis.morphometrics import figures

        assert self.analysis is not None
        inputs = (*self.analysis.input_paths, *self.session.data.list_input_paths())
        analysis, view = replace(self.analysis, input_paths=inputs), self.deformation_view

        def save_scatter(path: Path) -> None:
            assert scatter is not None
            figures.save_figure(figures.draw_scatter(scatter), path, inputs)

        def save_deformation(path: Path) -> None:
            assert deformation is not None
            figures.save_figure(figures.draw_deformation(deformation, *style), path, inputs)

        scatter, deformation = self.scatter_view.plot.scatter, view.deformation
        style = view.drawing_style.currentData(), view.magnification.value
        for title, name, types, write_file, is_enabled in (
            ("Table", "shapes", TABLE_TYPES, analysis.write_table, True),
            ("Variance explained", "variance", TABLE_TYPES, analysis.write_variance, True),
            ("Coordinates for MorphoJ", "morphoj", {"Text": ".txt"}, analysis.write_morphoj, True),
            ("Scatter plot", "scatter", FIGURE_TYPES, save_scatter, scatter),
            ("Grid or arrows", "deformation", FIGURE_TYPES, save_deformation, deformation),
        ):
            action = partial(self._save_file, title, name, types, write_file)
            menu.add_item(f"{title}…", action, enabled=bool(is_enabled))

    def _save_file(
        self, title: str, name: str, types: dict[str, str], write_file: Callable[[Path], None]
    ) -> None:
        if path := prompt_save_path(self, self.session.data.output_directory, title, name, types):
            self.session.jobs.submit(
                f"Saving {path.name}",
                lambda _: write_file(path),
                lambda _: self.messages.show_message(f"Saved {path.name}."),
            )
