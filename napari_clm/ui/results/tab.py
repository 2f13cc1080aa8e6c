"""The Results tab."""

from napari_clm.project.session import Session
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.messages import Messages
from napari_clm.ui.results.accuracy import AccuracyPage
from napari_clm.ui.results.evaluation_cache import EvaluationCache, PredictionOverlay
from napari_clm.ui.results.label_issues import LabelIssuesPage
from napari_clm.ui.results.raters import RatersPage
from napari_clm.ui.results.shape import ShapePage
from napari_clm.ui.results.study import StudyPage
from napari_clm.ui.tabs import Tab
from napari_clm.ui.widgets.controls import SPACING
from napari_clm.ui.widgets.pages import PageStack


class ResultsTab(PageStack):
    """Show the Study, Accuracy, Suspects, Raters and Shape pages."""

    def __init__(self, session: Session, canvas: Canvas, messages: Messages) -> None:
        evaluation_cache, prediction_overlay = EvaluationCache(), PredictionOverlay(session, canvas)
        study = StudyPage(session, messages, canvas, prediction_overlay)
        accuracy = AccuracyPage(session, messages, evaluation_cache, prediction_overlay)
        label_issues = LabelIssuesPage(
            session, messages, canvas.active_tab, evaluation_cache, prediction_overlay
        )
        raters = RatersPage(session, messages, canvas, evaluation_cache, prediction_overlay)
        shape = ShapePage(session, messages, canvas, prediction_overlay)
        super().__init__(
            session, canvas.active_tab, Tab.RESULTS, study, accuracy, label_issues, raters, shape
        )
        self.setContentsMargins(SPACING, SPACING, SPACING, 0)
        self.study, self.accuracy, self.label_issues, self.raters = (
            study,
            accuracy,
            label_issues,
            raters,
        )
        self.shape = shape
        self.prediction_overlay = prediction_overlay

    def show_method_error(self) -> None:
        """Open the Raters page, and compute its result."""
        self.open_page(self.raters)
        self.raters.start_comparison()
