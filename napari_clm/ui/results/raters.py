"""The Raters page of the Results tab: blind repeats, and the agreement between readings."""

import numpy as np
from qtpy.QtWidgets import QCheckBox

from napari_clm.analysis.agreement import MODEL_RATER, Agreement
from napari_clm.analysis.ground_truth import format_point_counts
from napari_clm.analysis.method_error import Comparison, ComparisonKind, MethodError
from napari_clm.analysis.results import Evaluation
from napari_clm.analysis.study_tables import StudyTable
from napari_clm.api.data import list_input_paths
from napari_clm.api.method_error import compute_method_error
from napari_clm.api.quality_control import compare_raters
from napari_clm.core.errors import ClmError
from napari_clm.core.example import get_display_name
from napari_clm.core.progress import Progress
from napari_clm.io.tables import write_table
from napari_clm.project.session import Session
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.messages import Messages
from napari_clm.ui.results.evaluation_cache import (
    OUTDATED,
    EvaluationCache,
    EvaluationPage,
    PredictionOverlay,
    format_method_label,
)
from napari_clm.ui.results.repeats import RepeatControls
from napari_clm.ui.results.study_table import StudyTableView
from napari_clm.ui.results.views import TABLE_TYPES, ChartView, CompactComboBox
from napari_clm.ui.widgets.controls import (
    ActionButton,
    Menu,
    create_column,
    create_label,
    create_row,
    escape_tooltip,
    wrap_layout,
)
from napari_clm.ui.widgets.file_dialogs import prompt_save_path
from napari_clm.ui.widgets.wide_dock import WideDock

JOB = "comparing raters"
INTRODUCTION = (
    "Compare gives Dahlberg's error, the ICC and the Bland-Altman limits of each measurement, "
    "on the images that were accepted twice: in a blind repeat, or by two raters."
)
NOTHING_TO_COMPARE = (
    "No image has been accepted twice. Start a blind repeat, or tick “With the model”."
)

type Result = tuple[MethodError, list[StudyTable], Evaluation | None]


class RatersPage(EvaluationPage):
    """Show the agreement within and between raters, optionally with the model as a rater."""

    title = "Raters"

    def __init__(
        self,
        session: Session,
        messages: Messages,
        canvas: Canvas,
        evaluation_cache: EvaluationCache,
        prediction_overlay: PredictionOverlay,
    ) -> None:
        super().__init__(session, messages, evaluation_cache, prediction_overlay)
        self.result: MethodError | None = None
        self._tables: list[StudyTable] = []  # Of each comparison.
        self._compared_input: object = None
        self._statistic_index = 0  # Row 0 is the landmarks, then each measurement.
        self._plotted_image_indices: list[int] = []
        self.repeats = RepeatControls(session, messages)
        self.run = ActionButton(messages, "Compare", self.start_comparison, primary=True)
        self.with_model = QCheckBox("With the model")
        self.with_model.setChecked(True)
        self.with_model.setToolTip(
            escape_tooltip("The model marks each image after learning only from other subjects.")
        )
        self.save_menu = Menu(self, messages, self._populate_save_menu)
        self._save_button = self.save_menu.create_button("Save")
        self.note = create_label(INTRODUCTION, muted=True)
        self.pairs = CompactComboBox("The two readings. Differences are first minus second.")
        self.statistics = StudyTableView()
        self.wide = WideDock(canvas.viewer, "Method error", self.statistics)
        self.plot = ChartView(messages, session.data.output_directory)
        self.point_counts = create_label(muted=True)
        pair_row = create_row(self.pairs, self.wide.button)
        pair_row.setStretch(0, 1)
        results_layout = create_column(pair_row, self.point_counts, self.wide, self.plot)
        results_layout.setStretchFactor(self.wide, 1)
        self._results = wrap_layout(results_layout)
        layout = create_column(
            self.repeats,
            create_row(self.run, self.with_model, self._save_button),
            self.note,
            self._results,
            None,
        )
        layout.setStretchFactor(self._results, 1000)
        self.setLayout(layout)
        self.pairs.activated.connect(self._show_comparison)
        self.statistics.picked.connect(self._plot_statistic)
        self.plot.picked.connect(self._open_image)
        session.events.scheme_changed.connect(self._clear_results)
        session.events.rater_changed.connect(self._clear_results)
        self._clear_results()

    def draw_overlays(self) -> None:
        super().draw_overlays()
        self.repeats.refresh_view()
        is_compared = self.result is not None
        is_outdated = is_compared and self._get_input() != self._compared_input
        self.note.setText(OUTDATED if is_compared else INTRODUCTION)
        self.note.setVisible(is_outdated or not is_compared)

    def start_comparison(self) -> None:
        """Submit a job that compares each two readings.

        The model is compared with the blind repeats or, if there is none, with each rater.
        """
        session, with_model = self.session, self.with_model.isChecked()
        raters, compared_input = session.data.get_rater_datasets(), self._get_input()
        manager = session.repeats
        has_repeat = any(manager.count_progress(repeat)[0] for repeat in manager.list_repeats())
        if not (has_repeat or with_model or len(raters) > 1):
            raise ClmError(NOTHING_TO_COMPARE)
        evaluate = self.evaluation_cache.create_evaluation_task(session, None)

        def run_task(progress: Progress) -> Result:
            evaluation = None
            if has_repeat:
                result = compute_method_error(session.project, model=with_model, progress=progress)
            else:
                agreement, evaluation = compare_raters(
                    raters, evaluate if with_model else None, progress
                )
                result = MethodError(_list_comparisons(agreement, evaluation))
            if not result.comparisons:
                raise ClmError("No landmark has a point in two readings of one image.")
            return result, [item.make_table() for item in result.comparisons], evaluation

        def on_success(result: Result) -> None:
            self._compared_input = compared_input
            self._show_result(*result)

        session.jobs.submit("Comparing readings", run_task, on_success, key=JOB)

    def save_summary(self) -> None:
        """Prompt for a path, and write the tables of all comparisons as CSV or Excel."""
        assert self.result is not None
        self._prompt_save("method error", self.result.make_table().to_records())

    def save_table(self) -> None:
        """Prompt for a path, and write the rows of `Agreement.rows`, which has each landmark."""
        assert self.result is not None
        agreements = dict.fromkeys(item.agreement for item in self.result.comparisons)
        self._prompt_save("agreement", [row for item in agreements for row in item.rows()])

    def _prompt_save(self, name: str, rows: list[dict[str, object]]) -> None:
        data = self.session.data
        if path := prompt_save_path(self, data.output_directory, "Save", name, TABLE_TYPES):
            write_table(rows, path, list_input_paths(data.image_directory))
            self.messages.show_message(f"Saved {path.name}.")

    def _populate_save_menu(self, menu: Menu) -> None:
        menu.add_item("The tables, as CSV or Excel…", self.save_summary)
        menu.add_item("Every figure, also by landmark…", self.save_table)
        menu.add_item("This plot, as PNG, SVG or CSV…", self.plot.prompt_save)

    def _get_input(self) -> object:
        return self.session.data.get_rater_datasets(), self.session.repeats.list_repeats()

    def _clear_results(self) -> None:
        self.session.jobs.cancel(JOB)
        self.result = self.evaluation = None
        self._statistic_index = 0
        self._results.hide()
        self._save_button.set_disabled_reason("Press Compare first.")
        self.invalidate()

    def _show_result(
        self, result: MethodError, tables: list[StudyTable], evaluation: Evaluation | None
    ) -> None:
        self.result, self._tables, self.evaluation = result, tables, evaluation
        if evaluation is not None:
            self.evaluation_cache.store_evaluations(evaluation)
        self.pairs.set_choices({item.title: item.title for item in result.comparisons})
        self._show_comparison()
        self._results.show()
        if self.active:
            self.wide.suggest_wide()
        self.messages.show_message(" ".join(result.notes))
        self._save_button.set_disabled_reason(None)
        self.invalidate()

    @property
    def _comparison(self) -> Comparison:
        assert self.result is not None
        comparison: Comparison = self.result.comparisons[self.pairs.currentIndex()]
        return comparison

    def _show_comparison(self) -> None:
        comparison = self._comparison
        self.point_counts.setText(f"{comparison.kind}. {comparison.note}")
        self.statistics.show_table(self._tables[self.pairs.currentIndex()])
        self.statistics.highlight_row(self._statistic_index)
        self._plot_statistic(self._statistic_index)

    def _plot_statistic(self, index: int) -> None:
        comparison, self._statistic_index = self._comparison, index
        agreement, pair = comparison.agreement, (comparison.first, comparison.second)
        if index == 0:
            self.plot.show_chart(agreement.build_landmark_chart(*pair))
            return
        name = agreement.scheme.measurements[index - 1].name
        values = agreement.get_measurements(name, *pair)
        self._plotted_image_indices = np.flatnonzero(np.isfinite(values).all(axis=1)).tolist()
        titles = [
            get_display_name(agreement.sources[image]) for image in self._plotted_image_indices
        ]
        self.plot.show_chart(agreement.build_bland_altman_chart(name, *pair), titles)

    def _open_image(self, index: int) -> None:
        """Open a scatter point's image or, for a landmark's bar, that of the largest distance."""
        comparison, navigator = self._comparison, self.session.navigator
        agreement = comparison.agreement
        if self._statistic_index:
            navigator.show_source(agreement.sources[self._plotted_image_indices[index]])
            return
        distances = agreement.compute_distances(comparison.first, comparison.second)[:, index]
        if np.isfinite(distances).any():
            source = agreement.sources[np.nanargmax(distances)]
            navigator.show_source(source, agreement.scheme.landmarks[index])


def _list_comparisons(
    agreement: Agreement, evaluation: Evaluation | None
) -> tuple[Comparison, ...]:
    comparisons = []
    for pair in agreement.pairs:
        kind, note = ComparisonKind.BETWEEN, format_point_counts(*agreement.count_points(*pair))
        if evaluation is not None and MODEL_RATER in pair:
            kind = ComparisonKind.MODEL
            note += f" The model is {format_method_label(evaluation)}."
        comparisons.append(Comparison(kind, agreement, *pair, note))
    return tuple(comparisons)
