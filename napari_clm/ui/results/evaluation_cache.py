"""The cross-validation cache, prediction overlay and base class of the Results pages."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from psygnal import SignalInstance

from napari_clm.analysis.evaluation import DEFAULT_FOLD_COUNT, TrainingConfig, cross_validate
from napari_clm.analysis.ground_truth import get_ground_truth
from napari_clm.analysis.results import Evaluation, ImageResult
from napari_clm.analysis.training_config import format_label
from napari_clm.core.example import Dataset
from napari_clm.core.progress import Progress
from napari_clm.core.scheme import Scheme
from napari_clm.methods.registry import DEFAULT_METHOD, get_method
from napari_clm.methods.training_set import can_estimate_pose
from napari_clm.project.records import ImageStatus
from napari_clm.project.session import Session
from napari_clm.project.session.navigator import ImageKey, get_image_key
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.messages import Messages
from napari_clm.ui.tabs import Tab
from napari_clm.ui.widgets.pages import Page
from napari_clm.ui.widgets.plots import HIGHLIGHT_COLOR

OUTDATED = "The labels or subjects have changed since; run it again."
MAX_CACHED_EVALUATIONS = 8
MARKER_SIZE, LINE_WIDTH = 9, 2  # Screen pixels.


@dataclass
class EvaluationCache:
    """The fold count and the most recent evaluations, which the pages reuse."""

    folds: int = DEFAULT_FOLD_COUNT
    latest: tuple[Evaluation, ...] = ()

    def create_evaluation_task(
        self, session: Session, rater: str | None
    ) -> Callable[[Progress], Evaluation]:
        """Return a task that cross-validates the current model's method and settings.

        The task returns a cached evaluation if one matches. `rater` selects the labels; None uses
        the raters' mean.
        """
        model = session.models.current
        method = type(model) if model else get_method(DEFAULT_METHOD)
        settings = model.settings if model else method.get_settings_class()()
        latest, folds, cache = self.latest, self.folds, session.models.sample_cache

        def run_evaluation(progress: Progress) -> Evaluation:
            data = session.data.get_dataset(rater)
            for evaluation in latest:
                same_config = (evaluation.method, evaluation.settings) == (method.method, settings)
                if same_config and _matches_dataset(evaluation, data):
                    return evaluation
            configs = [TrainingConfig(method, settings)]
            return cross_validate(data, configs, folds=folds, progress=progress, cache=cache)[0]

        return run_evaluation

    def store_evaluations(self, *evaluations: Evaluation) -> None:
        """Cache `evaluations`, evicting the oldest beyond MAX_CACHED_EVALUATIONS."""
        self.latest = tuple(dict.fromkeys((*evaluations, *self.latest)))[:MAX_CACHED_EVALUATIONS]


def _matches_dataset(evaluation: Evaluation, data: Dataset) -> bool:
    """Return whether `evaluation` used the same labels, images and scheme as `data`."""
    usable = [example for example in data.examples if can_estimate_pose(example.landmarks.points)]
    return evaluation.scheme == data.scheme and [t.example for t in evaluation.trials] == usable


def format_method_label(evaluation: Evaluation) -> str:
    """Return the title of the evaluated method, with its non-default settings."""
    return format_label(get_method(evaluation.method).title, evaluation.settings)


class PredictionOverlay:
    """Draw held-out predictions as crosses, each with a line to the rater's point."""

    def __init__(self, session: Session, canvas: Canvas) -> None:
        self._session, self._canvas = session, canvas
        self._scheme: Scheme | None = None
        self._results: dict[ImageKey, ImageResult] = {}
        self.lines = canvas.get_overlay(
            Tab.RESULTS, "Errors", "vectors", edge_color=HIGHLIGHT_COLOR
        )
        self.points = canvas.get_overlay(
            Tab.RESULTS,
            "Held-out fit",
            "points",
            symbol="x",
            face_color=HIGHLIGHT_COLOR,
            border_width=0,
        )
        session.events.labels_changed.connect(self._draw_prediction)
        canvas.zoom_changed.connect(self._draw_prediction)
        session.events.scheme_changed.connect(lambda: self.show_evaluation(None))

    def show_evaluation(self, evaluation: Evaluation | None) -> None:
        """Draw the predictions of `evaluation` from now on; None hides the overlay."""
        self._scheme = evaluation.scheme if evaluation else None
        self._results = (
            {get_image_key(t.example.source): t for t in evaluation.trials} if evaluation else {}
        )
        self._draw_prediction()

    def _draw_prediction(self) -> None:
        session = self._session
        current = session.navigator.current if session.scheme == self._scheme else None
        result = self._results.get(get_image_key(current)) if current else None
        # Hide the prediction until this rater has accepted the image, to avoid biasing them.
        if result is None or not session.editor.labels.accepted:
            self.points.hide()
            self.lines.hide()
            return
        zoom, labels = (
            self._canvas.zoom,
            get_ground_truth(session.editor.labels.landmarks),
        )
        lines = np.stack([labels, result.points - labels], axis=1)
        self.lines.show_data(
            lines[np.isfinite(lines).all(axis=(1, 2))], edge_width=LINE_WIDTH / zoom
        )
        self.points.show_data(
            result.points[~np.isnan(result.points[:, 0])], size=MARKER_SIZE / zoom
        )


class EvaluationPage(Page):
    """A page that requires two accepted images, and overlays the predictions of `evaluation`."""

    def __init__(
        self,
        session: Session,
        messages: Messages,
        evaluation_cache: EvaluationCache,
        prediction_overlay: PredictionOverlay,
        *refresh_signals: SignalInstance,
    ) -> None:
        super().__init__(session, messages, *refresh_signals)
        self.evaluation_cache = evaluation_cache
        self.evaluation: Evaluation | None = None
        self._prediction_overlay = prediction_overlay

    def get_unavailable_reason(self) -> str | None:
        accepted = list(self.session.navigator.statuses.values()).count(ImageStatus.ACCEPTED)
        if accepted < 2 and len(self.session.data.get_dataset().examples) < 2:
            return "Accept at least two images on the Annotate tab first."
        return None

    def refresh_view(self) -> None:
        self.draw_overlays()

    def draw_overlays(self) -> None:
        self._prediction_overlay.show_evaluation(self.evaluation)
