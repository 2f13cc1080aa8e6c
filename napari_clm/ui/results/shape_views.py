"""The Shape page's two views of an analysis: the scatter of images, and a shape change."""

from functools import partial
from pathlib import Path

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox, QWidget

from napari_clm.analysis.morphometrics.deformation import Deformation, DeformationStyle
from napari_clm.analysis.morphometrics.effects import GroupComparison, ShapeRegression
from napari_clm.analysis.morphometrics.shape_analysis import SIZE_VARIABLES, ShapeAnalysis
from napari_clm.analysis.study_statistics import format_record_name
from napari_clm.project.jobs import JobRunner
from napari_clm.ui.messages import Messages
from napari_clm.ui.results.shape_plots import DeformationPlot, ScatterPlot
from napari_clm.ui.results.views import CompactComboBox
from napari_clm.ui.widgets.controls import create_column, create_label, create_row
from napari_clm.ui.widgets.slider import create_float_slider

TEST_JOB = "shape test"
MAX_LISTED_COMPONENTS = 10
MAX_MAGNIFICATION = 10


class ScatterView(QWidget):
    """A scatter plot with the choice of its axes and colors."""

    def __init__(self, messages: Messages, output_directory: Path) -> None:
        super().__init__()
        self._analysis: ShapeAnalysis | None = None
        self._regression: ShapeRegression | None = None
        self.x_variable = CompactComboBox("The horizontal axis.")
        self.y_variable = CompactComboBox("The vertical axis.")
        self.color = CompactComboBox("The column that colors the points.")
        self.plot = ScatterPlot(messages, output_directory)
        self.plot.setToolTip("Click a point to open its image.")
        row = create_row(self.x_variable, self.y_variable, self.color)
        for index, stretch in enumerate((2, 2, 3)):
            row.setStretch(index, stretch)
        self.setLayout(create_column(row, self.plot))
        for box in (self.x_variable, self.y_variable, self.color):
            box.activated.connect(messages.wrap_slot(self._draw_scatter))

    def show_analysis(self, analysis: ShapeAnalysis) -> None:
        """Offer the variables of `analysis`, keeping the current choices where they exist."""
        self._analysis, self._regression = analysis, None
        names = [*_list_components(analysis), *_list_numeric_variables(analysis)]
        y_variable = self.y_variable.currentData()
        self.x_variable.set_choices({f"x: {name}": name for name in names})
        self.y_variable.set_choices({f"y: {name}": name for name in names})
        self.y_variable.setCurrentIndex(names.index(y_variable) if y_variable in names else 1)
        columns, had_columns = analysis.covariates.columns, self.color.count() > 1
        self.color.set_choices({"One color": None} | {f"Color: {name}": name for name in columns})
        if not had_columns and (factors := analysis.covariates.list_factors()):
            self.color.setCurrentIndex(self.color.findData(factors[0]))
        self._draw_scatter()

    def show_test(self, test: GroupComparison | ShapeRegression | None) -> None:
        """Color by a comparison's groups, or plot a regression. None returns to the components."""
        had_regression = self._regression is not None
        self._regression = test if isinstance(test, ShapeRegression) else None
        if isinstance(test, GroupComparison):
            self.color.setCurrentIndex(self.color.findData(test.variable))
        if test is not None or had_regression:
            self._draw_scatter()

    def _draw_scatter(self) -> None:
        analysis, color = self._analysis, self.color.currentData()
        if analysis is None:
            return
        for box in (self.x_variable, self.y_variable):
            box.setVisible(self._regression is None)
        if self._regression is None:
            x, y = self.x_variable.currentData(), self.y_variable.currentData()
            scatter = analysis.get_scatter(x, y, color)
        else:
            scatter = analysis.get_regression_scatter(self._regression, color)
        self.plot.show_scatter(scatter, list(map(format_record_name, analysis.sample.records)))


class DeformationView(QWidget):
    """A mode, a group difference or a regression, with its test's result.

    Attributes
    ----------
    deformation : Deformation or None
        The one that is drawn.
    result : QLabel
        Describes it. The owner adds this to a layout of its own.
    """

    test_changed = Signal(object)
    """The comparison or regression that is shown; None for a mode."""

    def __init__(self, jobs: JobRunner, messages: Messages, output_directory: Path) -> None:
        super().__init__()
        self._jobs, self._messages = jobs, messages
        self._analysis: ShapeAnalysis | None = None
        self._comparison: GroupComparison | None = None
        self.deformation: Deformation | None = None
        self.effect = CompactComboBox("A principal component, a comparison or a regression.")
        self.pair = CompactComboBox("The two groups whose difference is drawn.")
        self.result = create_label()
        self.plot = DeformationPlot(messages, output_directory)
        self.drawing_style = QComboBox()
        self.drawing_style.setToolTip("A thin-plate-spline grid, or arrows.")
        for style in DeformationStyle:
            self.drawing_style.addItem(style.title(), style.value)
        self.magnification = create_float_slider(
            1,
            -MAX_MAGNIFICATION,
            MAX_MAGNIFICATION,
            0.1,
            "Multiplies the change. A negative value reverses it.",
        )
        row = create_row(self.drawing_style, create_label("Magnify"), self.magnification.native)
        row.setStretchFactor(self.magnification.native, 1)
        layout = create_column(create_row(self.effect, self.pair), self.plot, row)
        layout.setStretchFactor(self.plot, 1)
        self.setLayout(layout)
        self.effect.activated.connect(messages.wrap_slot(self._show_effect))
        self.pair.activated.connect(self._show_pair)
        self.drawing_style.activated.connect(self._draw_deformation)
        self.magnification.changed.connect(self._draw_deformation)

    def show_analysis(self, analysis: ShapeAnalysis) -> None:
        """Offer the components and tests of `analysis`, keeping the current choice if it exists."""
        self._analysis = analysis
        choices = {f"Mode {name}": f"mode:{name}" for name in _list_components(analysis)}
        for name in analysis.covariates.list_factors():
            choices[f"Compare by {name}"] = f"compare:{name}"
        for name in _list_numeric_variables(analysis):
            choices[f"Regress on {name}"] = f"regress:{name}"
        self.effect.set_choices(choices)
        self._show_effect()

    def _show_effect(self) -> None:
        analysis = self._analysis
        assert analysis is not None
        kind, _, name = self.effect.currentData().partition(":")
        self._jobs.cancel(TEST_JOB)
        self.pair.hide()
        self._set_deformation(analysis.get_mode_deformation(name) if kind == "mode" else None)
        if kind == "mode":
            self.test_changed.emit(None)
            return
        run_test = analysis.compare_groups if kind == "compare" else analysis.regress_shape
        self._jobs.submit(
            "Testing",
            lambda progress: run_test(name, progress=progress),
            partial(self._show_test, analysis),
            key=TEST_JOB,
        )

    def _show_test(self, analysis: ShapeAnalysis, test: GroupComparison | ShapeRegression) -> None:
        if isinstance(test, GroupComparison):
            self._comparison = test
            self.pair.set_choices(
                {f"{pair.first} → {pair.second}": index for index, pair in enumerate(test.pairs)}
            )
            self.pair.setVisible(len(test.pairs) > 1)
            self._show_pair()
        else:
            self._set_deformation(
                analysis.get_regression_deformation(test), f"\n{test.format_summary()}"
            )
        self.test_changed.emit(test)

    def _show_pair(self) -> None:
        analysis, comparison = self._analysis, self._comparison
        assert analysis is not None and comparison is not None
        pair = comparison.pairs[self.pair.currentData()]
        deformation = analysis.get_group_deformation(comparison, (pair.first, pair.second))
        text = f"Procrustes distance {pair.distance:.3g}"
        text += f", adjusted p = {pair.p_value:.3g}." if len(comparison.pairs) > 1 else "."
        self._set_deformation(deformation, f"{text}\n{comparison.format_summary()}")

    def _set_deformation(self, deformation: Deformation | None, result: str = "") -> None:
        self.deformation = deformation
        self.result.setText(f"{deformation.title}. {result}".strip() if deformation else "")
        self._draw_deformation()

    def _draw_deformation(self) -> None:
        if self.deformation is None:
            self.plot.clear()
        else:
            style = DeformationStyle(self.drawing_style.currentData())
            self.plot.show_deformation(self.deformation, style, self.magnification.value)


def _list_components(analysis: ShapeAnalysis) -> list[str]:
    return [f"PC{index + 1}" for index in range(min(len(analysis.modes), MAX_LISTED_COMPONENTS))]


def _list_numeric_variables(analysis: ShapeAnalysis) -> list[str]:
    return [*SIZE_VARIABLES, *filter(analysis.covariates.is_numeric, analysis.covariates.columns)]
