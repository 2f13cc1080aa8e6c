"""The summary table, charts and worst images of a cross-validation."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from qtpy.QtWidgets import QWidget

from napari_clm.analysis.accuracy import DETECTION_RADII, UNIT_SYMBOLS, Unit, nanmean_last_axis
from napari_clm.analysis.charts import Chart, charts
from napari_clm.analysis.comparison import METHOD_NOTE, compare_with_first
from napari_clm.analysis.results import Evaluation
from napari_clm.analysis.summary import build_outline_table
from napari_clm.project.session import Session
from napari_clm.ui.messages import Messages
from napari_clm.ui.results.evaluation_cache import PredictionOverlay
from napari_clm.ui.results.views import ChartView, CompactComboBox, format_value
from napari_clm.ui.widgets.controls import (
    Menu,
    create_column,
    create_row,
    escape_tooltip,
)
from napari_clm.ui.widgets.file_dialogs import prompt_save_path
from napari_clm.ui.widgets.table import TextTable

MAX_WORST_IMAGES = 50
UNIT_TITLES: dict[Unit, str] = {"mm": "mm", "px": "px", "m_e": "% size"}


class ErrorsView(QWidget):
    """Show evaluations. The worst images are filtered by the selected model and clicked bar."""

    def __init__(
        self, session: Session, messages: Messages, prediction_overlay: PredictionOverlay
    ) -> None:
        super().__init__()
        self.evaluations: Sequence[Evaluation] = ()
        self._session, self._messages = session, messages
        self._prediction_overlay = prediction_overlay
        self._selected_index = 0
        self._charts: dict[str, Chart] = {}
        self._cases: list[tuple[int, str]] = []
        self.summary, self.worst = TextTable(), TextTable()
        self.outlines = TextTable()
        self.differences = TextTable()
        self.differences.horizontalHeader().setToolTip(escape_tooltip(METHOD_NOTE))
        self.kind = CompactComboBox("What to plot.")
        self.unit = CompactComboBox(
            "% size: of the reference pair's distance, else the object's diagonal."
        )
        self.plot = ChartView(messages, session.data.output_directory)
        self.save_menu = Menu(self, messages, self._populate_save_menu)
        controls = create_row(self.kind, self.unit, self.save_menu.create_button("Save"))
        controls.setStretch(0, 5)
        controls.setStretch(1, 2)
        self.setLayout(
            create_column(
                self.summary, self.differences, self.outlines, controls, self.plot, self.worst
            )
        )
        self.summary.picked.connect(self._select_evaluation)
        self.kind.activated.connect(self._show_chart)
        self.unit.activated.connect(self._show_summary)
        self.plot.series_picked.connect(self._select_evaluation_by_name)
        self.plot.picked.connect(self._on_plot_clicked)
        self.worst.picked.connect(lambda index: self._open_image(*self._cases[index]))
        self.hide()

    def show_evaluations(self, evaluations: Sequence[Evaluation]) -> None:
        """Show `evaluations` with the first selected, or hide the view if there are none."""
        self.evaluations, self._selected_index = evaluations, 0
        self.setVisible(bool(evaluations))
        if evaluations:
            self.unit.clear()
            self.unit.set_choices({UNIT_TITLES[unit]: unit for unit in evaluations[0].units})
            self._show_summary()

    def highlight_current_image(self) -> None:
        """Overlay the selected model's held-out prediction on the current image."""
        self._prediction_overlay.show_evaluation(
            self.evaluations[self._selected_index] if self.evaluations else None
        )

    def save_report(self) -> None:
        """Prompt for a path, and write the HTML report in a job."""
        from napari_clm.analysis.report import write_report

        if path := prompt_save_path(
            self,
            self._session.data.output_directory,
            "Save report",
            "report",
            {"Web page": ".html"},
        ):
            task = partial(write_report, path, self.evaluations, unit=self.unit.currentData())
            self._session.jobs.submit(
                "Writing the report",
                task,
                lambda _: self._messages.show_message(f"Saved {path.name}."),
            )

    def _populate_save_menu(self, menu: Menu) -> None:
        menu.add_item("This plot, as PNG, SVG or CSV…", self.plot.prompt_save)
        menu.add_item("Everything, as an HTML report…", self.save_report)

    def _show_summary(self) -> None:
        unit: Unit = self.unit.currentData()
        radius, symbol = DETECTION_RADII[unit][0], UNIT_SYMBOLS[unit]
        rows = []
        for evaluation in self.evaluations:
            overall = evaluation.overall(unit)
            within = f"{overall.within[radius]:.0%}"
            rows.append(
                [evaluation.name, format_value(overall.mean), format_value(overall.median), within]
            )
        self.summary.set_rows(["Model", f"Mean {symbol}", "Median", f"≤ {radius:g} {symbol}"], rows)
        self.summary.fit_height(4)
        self._show_differences(unit)
        self._charts = {chart.key: chart for chart in charts(self.evaluations, unit)}
        self.kind.set_choices({chart.title: key for key, chart in self._charts.items()})
        self.summary.selectRow(self._selected_index)
        self._show_outlines()
        self._show_chart()

    def _show_differences(self, unit: Unit) -> None:
        """List each model's paired difference from the first, with its interval."""
        rows = []
        for comparison in compare_with_first(self.evaluations, unit):
            overall = comparison.overall
            interval = "" if np.isnan(overall.low) else f" ({overall.format_interval()})"
            rows.append([comparison.name, overall.format_mean() + interval, comparison.conclusion])
        headings = ["Minus the first", f"{UNIT_SYMBOLS[unit]} (95% interval)", "Result"]
        self.differences.set_rows(headings, rows)
        self.differences.fit_height(3)
        self.differences.setVisible(bool(rows))

    def _show_outlines(self) -> None:
        """List the selected model's Dice coefficient and surface distances of each outline."""
        unit: Unit = self.unit.currentData()
        table = build_outline_table([self.evaluations[self._selected_index]], unit)
        self.outlines.setVisible(table is not None)
        if table is not None:
            headings = ["Outline", "Dice", f"Surface {UNIT_SYMBOLS[unit]}", "95% Hausdorff"]
            self.outlines.set_rows(headings, [[row[0], *row[2:]] for row in table.rows[1:]])
            self.outlines.fit_height(3)

    def _select_evaluation(self, index: int) -> None:
        self._selected_index = index
        self.highlight_current_image()
        self._show_outlines()
        self._list_worst_images()

    def _select_evaluation_by_name(self, name: str) -> None:
        self.summary.selectRow([evaluation.name for evaluation in self.evaluations].index(name))

    def _show_chart(self) -> None:
        names = [result.name for result in self.evaluations[0].trials]
        self.plot.show_chart(self._charts[self.kind.currentData()], names)
        self._list_worst_images()

    def _on_plot_clicked(self, index: int) -> None:
        chart, evaluation = (
            self._charts[self.kind.currentData()],
            self.evaluations[self._selected_index],
        )
        if chart.kind == "scatter":
            self._open_image(index, None)
            return
        if chart.key.startswith("difference"):
            self.summary.selectRow(chart.get_color_index(0))
        name = chart.categories[index]
        outlines = {outline.name: outline.landmarks for outline in evaluation.scheme.outlines}
        self._list_worst_images(name, outlines[name] if chart.key == "outlines" else [name])

    def _list_worst_images(self, category: str = "", landmarks: Sequence[str] = ()) -> None:
        evaluation, unit = self.evaluations[self._selected_index], self.unit.currentData()
        landmarks = landmarks or evaluation.scheme.landmarks
        errors = evaluation.errors(unit)[:, evaluation.scheme.get_indices(landmarks)]
        means = nanmean_last_axis(errors)
        order = np.argsort(-means)[: min(MAX_WORST_IMAGES, np.isfinite(means).sum())]
        self._cases = [(i, landmarks[int(np.nanargmax(errors[i]))]) for i in order]
        self.worst.set_rows(
            [
                f"Worst for {category}" if category else "Worst images",
                f"Mean {UNIT_SYMBOLS[unit]}",
                "Most off",
            ],
            [[evaluation.trials[i].name, format_value(means[i]), name] for i, name in self._cases],
        )

    def _open_image(self, index: int, landmark: str | None) -> None:
        source = self.evaluations[self._selected_index].trials[index].example.source
        self._session.navigator.show_source(source, landmark)
