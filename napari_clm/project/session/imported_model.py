"""A model from outside the project, which proposes until a rater's own model is better."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from napari_clm.core.errors import CancelledError, ClmError
from napari_clm.core.example import Dataset
from napari_clm.core.progress import Progress
from napari_clm.methods.training_set import TrainingSampleCache
from napari_clm.project.jobs import JobRunner
from napari_clm.project.session.model_comparison import (
    MIN_COMPARED_IMAGES,
    ModelComparison,
    compare_with_own_labels,
)
from napari_clm.project.session.state import SessionState
from napari_clm.project.store import Project, keys
from napari_clm.project.store.models import StoredModel, rename_model_landmarks

if TYPE_CHECKING:
    from napari_clm.methods.model import Model

COMPARISON_JOB = "comparing with the imported model"
# A comparison trains five models, so it waits until the labeled images have grown by this factor.
COMPARISON_GROWTH = 1.25
NO_LANDMARK_ID = -1


class ImportedModel:
    """The project's most recently imported model, and how each rater's own models compare with it.

    `on_compared` is called after a comparison has been stored.
    """

    def __init__(
        self,
        project: Project,
        jobs: JobRunner,
        state: SessionState,
        on_compared: Callable[[], None],
    ) -> None:
        self._project, self._jobs, self._state = project, jobs, state
        self._on_compared = on_compared
        self._attempted_counts: dict[str, int] = {}

    def get_active(self) -> StoredModel | None:
        """Return the imported model, unless it was deleted or the rater's own has replaced it."""
        models = self._project.models
        model_id = self._project.get_preference(keys.IMPORTED_MODEL_ID)
        if model_id is None:
            return None
        is_replaced = self._project.get_preference(keys.REPLACED_MODEL_ID.format(self._state.rater))
        if is_replaced == model_id and models.get_automatic(self._state.rater):
            return None
        return next((stored for stored in models.list_models() if stored.id == model_id), None)

    def get_comparison(self) -> ModelComparison | None:
        """Return the latest comparison of the rater's own models with the imported one."""
        model_id = self._project.get_preference(keys.IMPORTED_MODEL_ID)
        values = self._project.get_preference(self._get_comparison_key(model_id))
        return ModelComparison(*values) if values else None

    def store_model(self, name: str, model: Model, target_names: Mapping[str, str]) -> None:
        """Store `model`, whose landmarks have `target_names` in the project; others are unused."""
        stored_scheme = self._project.stored_scheme
        ids = {
            source: stored_scheme.ids_by_name.get(target_names.get(source, ""), NO_LANDMARK_ID)
            for source in model.scheme.landmarks
        }
        stored = self._project.models.add_model(
            name, rename_model_landmarks(model, ids, stored_scheme)
        )
        self._project.set_preference(keys.IMPORTED_MODEL_ID, stored.id)
        self._jobs.cancel(COMPARISON_JOB)

    def mark_replaced(self, rater: str) -> None:
        """Let the automatic model of `rater` propose from now on."""
        if (model_id := self._project.get_preference(keys.IMPORTED_MODEL_ID)) is not None:
            self._project.set_preference(keys.REPLACED_MODEL_ID.format(rater), model_id)

    def start_comparison(self, dataset: Dataset, cache: TrainingSampleCache) -> None:
        """Compare in a job, if the rater's `dataset` has grown enough since the last time."""
        if self._jobs.is_running(COMPARISON_JOB) or (stored := self.get_active()) is None:
            return
        rater, key = self._state.rater, self._get_comparison_key(stored.id)
        previous, image_count = self.get_comparison(), len(dataset.examples)
        previous_count = self._attempted_counts.get(key, previous.image_count if previous else 0)
        if image_count < max(MIN_COMPARED_IMAGES, int(COMPARISON_GROWTH * previous_count)):
            return
        if image_count == previous_count:
            return
        self._attempted_counts[key] = image_count

        def run_comparison(progress: Progress) -> ModelComparison | None:
            try:
                model = self._project.models.load_model(stored.id)
                return compare_with_own_labels(model, dataset, progress, cache)
            except CancelledError:
                raise
            except ClmError:  # Such as images of one subject, or no point that a person placed.
                return None

        def on_success(comparison: ModelComparison | None) -> None:
            if comparison is not None:
                self._project.set_preference(key, list(comparison))
                if comparison.is_own_better:
                    self.mark_replaced(rater)
            self._on_compared()

        self._jobs.submit(
            "Comparing models", run_comparison, on_success, key=COMPARISON_JOB, quiet=True
        )

    def _get_comparison_key(self, model_id: int | None) -> str:
        return keys.MODEL_COMPARISON.format(model_id, self._state.rater)
