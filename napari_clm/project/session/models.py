"""Train, store, select and score the models of a project."""

import time
from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from napari_clm.core.errors import CancelledError, ClmError, FileError
from napari_clm.core.example import Dataset
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.methods.registry import DEFAULT_METHOD, get_method
from napari_clm.methods.settings import Settings
from napari_clm.methods.training_set import TrainingSampleCache
from napari_clm.project import training_settings
from napari_clm.project.jobs import JobRunner, format_error
from napari_clm.project.model_scores import read_landmark_errors, read_point_counts, write_score
from napari_clm.project.records import StoredScheme, has_current_groups
from napari_clm.project.session.events import SessionEvents
from napari_clm.project.session.imported_model import ImportedModel
from napari_clm.project.session.navigator import ImageNavigator
from napari_clm.project.session.prediction import BACKGROUND_DELAY_SECONDS
from napari_clm.project.session.state import SessionState
from napari_clm.project.session.training_data import (
    compute_training_fingerprint,
    select_training_data,
)
from napari_clm.project.store import Project
from napari_clm.project.store.models import StoredModel

if TYPE_CHECKING:
    from napari_clm.analysis.training_config import TrainingConfig
    from napari_clm.methods.model import Model

LOADING_JOB = "loading model"
RETRAINING_JOB = "automatic training"
TRAINING_JOB = "training on request"
SCORING_JOB = "held-out error {}"  # Formatted with the model's id.
MIN_SCORING_IMAGES = 2  # One to train on, and one to hold out.
MODEL_UNCHANGED = "The current model is unchanged."


class ModelManager:
    """The current model: the selected one, else an imported one, else the rater's automatic model.

    The automatic model is trained on that rater's labels alone, so that raters stay independent.
    Every change emits `model_changed`, and failed jobs are reported through `JobRunner.failed`.

    Parameters
    ----------
    on_model_set : callable
        Called whenever `current` is assigned.
    on_model_switched : callable
        Called when a request of the user has made a different model current.

    Attributes
    ----------
    current : Model or None
        None if there is no model, or while it is loading.
    imported : ImportedModel
    sample_cache : TrainingSampleCache
        The preprocessed training images, shared by all trainings and evaluations.
    """

    def __init__(
        self,
        project: Project,
        jobs: JobRunner,
        state: SessionState,
        events: SessionEvents,
        navigator: ImageNavigator,
        *,
        on_model_set: Callable[[], None],
        on_model_switched: Callable[[], None],
    ) -> None:
        self._project = project
        self._repository = project.models
        self._jobs = jobs
        self._state = state
        self._events = events
        self._navigator = navigator
        self._on_model_set = on_model_set
        self._on_model_switched = on_model_switched
        self.current: Model | None = None
        self.imported = ImportedModel(project, jobs, state, self._on_models_compared)
        self.sample_cache: TrainingSampleCache = {}
        self._current_key: tuple[int, StoredScheme] | None = None
        self._attempted_fingerprint: str | None = None

    @property
    def is_retraining(self) -> bool:
        """Whether the automatic model is being trained."""
        return self._jobs.is_running(RETRAINING_JOB)

    @property
    def is_loading(self) -> bool:
        return self._jobs.is_running(LOADING_JOB)

    @property
    def has_model(self) -> bool:
        """Whether there is a current model, even if it is still loading."""
        return self._current_key is not None

    # Stored models

    def list_models(self) -> list[StoredModel]:
        """List the metadata of the project's models, oldest first."""
        return self._repository.list_models()

    def get_metadata(self, model_id: int) -> StoredModel:
        """Return the metadata of one stored model."""
        return self._repository.get_model(model_id)

    def get_selected_model(self) -> StoredModel | None:
        """Return the metadata of the model that the user selected instead of the automatic one."""
        model_id = self._repository.selected_model_id
        return None if model_id is None else self._repository.get_model(model_id)

    def get_named_model(self) -> StoredModel | None:
        """Return the metadata of the current model, unless that is the automatic one."""
        return self.get_selected_model() or self.imported.get_active()

    def get_current_id(self) -> int | None:
        """Return the id of the selected, else the imported, else the rater's automatic model."""
        stored = self.get_named_model() or self._repository.get_automatic(self._state.rater)
        return stored.id if stored else None

    def get_point_counts(self, stored: StoredModel) -> tuple[int, int] | None:
        """Return the point counts behind a model's held-out error; see `read_point_counts`."""
        return read_point_counts(self._project, stored)

    def get_landmark_errors(self, stored: StoredModel) -> dict[str, float]:
        """Return a model's held-out error for each landmark; see `read_landmark_errors`."""
        return read_landmark_errors(self._project, stored)

    def load_model(self, model_id: int) -> Model:
        """Read a stored model, with the current landmark names. Safe to call from a job."""
        return self._repository.load_model(model_id)

    def export_model(self, model_id: int, path: Path) -> None:
        """Write a stored model to the .clm file `path`."""
        self._repository.export_model(model_id, path)

    def select_model(self, model_id: int | None, loaded_model: Model | None = None) -> None:
        """Make a stored model current; with None, the automatic one.

        Pass the model as `loaded_model` if it is in memory, so that it is not read again.
        """
        self._repository.select_model(model_id)
        if model_id is not None and self.get_metadata(model_id).is_automatic:
            self.imported.mark_replaced(self._state.rater)
        self._on_repository_changed(loaded_model if self._repository.selected_model_id else None)

    def import_model(self, name: str, model: Model, target_names: Mapping[str, str]) -> None:
        """Store `model` and make it current, until the rater's own is measured to be better.

        `target_names` maps its landmarks to those of the project.
        """
        if name in {stored.name for stored in self.list_models()}:
            name = self._make_unused_name(name)
        self.imported.store_model(name, model, target_names)
        self.select_model(None)

    def rename_model(self, model_id: int, name: str) -> None:
        """Rename a stored model. An automatic model becomes a named one, which is not retrained."""
        self._repository.rename_model(model_id, name)
        self._on_repository_changed()

    def delete_model(self, model_id: int) -> None:
        """Delete a stored model, and cancel its scoring."""
        self._jobs.cancel(SCORING_JOB.format(model_id))
        self._repository.delete_model(model_id)
        self._on_repository_changed()

    def get_settings(self, method: str) -> Settings:
        """Return the project's training settings for the method named `method`."""
        return training_settings.load_training_settings(self._project, method)

    def set_settings(self, method: str, settings: Settings) -> None:
        """Store the project's training settings for the method named `method`."""
        training_settings.save_training_settings(self._project, method, settings)
        self._events.emit_changes(self._events.settings_changed)

    # Training on request

    def train_model(
        self,
        method: type[Model],
        settings: Settings | None = None,
        *,
        on_success: Callable[[StoredModel, Model], None] | None = None,
        on_cancelled: Callable[[], None] | None = None,
    ) -> None:
        """Train on all accepted images in a job, then store, select and score the model.

        Parameters
        ----------
        method : type of Model
        settings : Settings, optional
            By default the method's defaults.
        on_success : callable, optional
            Called with the metadata and the model, once it is current and before it is scored.
        on_cancelled : callable, optional
            Called if the job is cancelled or replaced by a later one. Nothing is stored then.
        """
        dataset, cache = self._project.build_dataset(), self.sample_cache

        def train(progress: Progress) -> Model:
            return method.train(dataset, settings, progress, cache)

        self._start_training(method.title, dataset, train, on_success, on_cancelled)

    def add_model(
        self,
        model: Model,
        *,
        on_success: Callable[[StoredModel, Model], None] | None = None,
        on_cancelled: Callable[[], None] | None = None,
    ) -> None:
        """Store, select and score a trained `model`. See `train_model` for the callbacks."""
        dataset = self._project.build_dataset()
        self._start_training(model.title, dataset, lambda _: model, on_success, on_cancelled)

    def score_model(self, model_id: int, config: TrainingConfig, dataset: Dataset) -> None:
        """Cross-validate `config` on `dataset` in a job, and store the error for `model_id`.

        Every model gets the same folds. Nothing is stored if `dataset` has fewer than
        `MIN_SCORING_IMAGES` images, or if the images are regrouped in the meantime.
        """
        from napari_clm.analysis.evaluation import cross_validate

        if len(dataset.examples) < MIN_SCORING_IMAGES:
            return
        cache = self.sample_cache

        def store_error(progress: Progress) -> None:
            [evaluation] = cross_validate(dataset, [config], progress=progress, cache=cache)
            if has_current_groups(dataset, self._project.list_images()):
                write_score(self._project, model_id, evaluation)

        self._jobs.submit(
            f"Held-out error of {config.label or config.name}",
            store_error,
            lambda _: self._events.emit_changes(self._events.model_changed),
            key=SCORING_JOB.format(model_id),
        )

    def _start_training(
        self,
        method_title: str,
        dataset: Dataset,
        train: Callable[[Progress], Model],
        on_success: Callable[[StoredModel, Model], None] | None,
        on_cancelled: Callable[[], None] | None,
    ) -> None:
        from napari_clm.analysis.training_config import TrainingConfig

        stored_models: list[StoredModel] = []

        def train_and_store(progress: Progress) -> Model:
            try:
                model = train(progress)
                progress(1.0, "Saving")
                name = self._make_unused_name(method_title)
                stored_models.append(self._repository.add_model(name, model, progress))
                return model
            except CancelledError:
                raise
            except Exception as error:
                cause = format_error(error).rstrip(".")
                message = f"Training {method_title} failed. {cause}. {MODEL_UNCHANGED}"
                raise ClmError(message) from error

        def select_and_score(model: Model) -> None:
            [stored] = stored_models
            self.select_model(stored.id, model)
            if on_success:
                on_success(stored, model)
            self.score_model(
                stored.id, TrainingConfig(type(model), model.settings, stored.name), dataset
            )

        def on_finished() -> None:
            if job.cancelled and not self._state.is_closed:
                for stored in stored_models:  # The job was cancelled after it stored the model.
                    self.delete_model(stored.id)
                if on_cancelled:
                    on_cancelled()

        title = f"Training {method_title}"
        job = self._jobs.submit(
            title, train_and_store, select_and_score, key=TRAINING_JOB, on_finished=on_finished
        )

    def _make_unused_name(self, prefix: str) -> str:
        used_names = {stored.name for stored in self.list_models()}
        return next(name for number in count(1) if (name := f"{prefix} {number}") not in used_names)

    # The current model and automatic retraining

    def update_current_model(
        self, *, wait: bool = False, loaded_model: Model | None = None
    ) -> None:
        """Make `current` match the project, loading the model in a job unless `wait` is true."""
        model_id = self.get_current_id()
        key = (model_id, self._project.stored_scheme) if model_id else None
        if key == self._current_key:
            return
        self._set_current_model(None, key)
        if model_id is None:
            return
        can_retrain = not (self.get_named_model() or self._project.write_error)

        def read_model(progress: Progress) -> Model | None:
            try:
                return loaded_model or self.load_model(model_id)
            except FileError:
                if can_retrain:
                    return None
                raise

        def on_success(model: Model | None) -> None:
            self._set_current_model(model, key)
            if model is None:  # An automatic model that cannot be read is trained again.
                self._repository.delete_model(model_id)
                self.update_current_model()
                self.retrain_automatic_model()

        if wait:
            on_success(read_model(ignore_progress))
        else:
            self._jobs.submit(
                "Loading the model", read_model, on_success, key=LOADING_JOB, quiet=True
            )

    def retrain_automatic_model(self) -> None:
        """Retrain the automatic model in a job, if the rater's accepted labels have changed.

        A running job is not cancelled, so that a fast rater still gets new models.
        """
        project, repository = self._project, self._repository
        if self.is_retraining or project.write_error or repository.selected_model_id:
            return
        if self._state.repeat:
            return
        rater, layout = self._state.rater, project.stored_scheme
        dataset = select_training_data(project, rater, self._navigator.images)
        previous = repository.get_automatic(rater)
        if not dataset.examples:
            if previous:
                repository.delete_model(previous.id)
                self._attempted_fingerprint = None
                self.update_current_model()
            return
        fingerprint = compute_training_fingerprint(dataset, layout, self._navigator.images_by_key)
        if fingerprint in (self._attempted_fingerprint, previous and previous.training_fingerprint):
            if previous:
                self.imported.start_comparison(dataset, self.sample_cache)
            return
        self._attempted_fingerprint = fingerprint
        cache = self._prune_sample_cache(dataset)

        def train_and_store(progress: Progress) -> Model:
            time.sleep(BACKGROUND_DELAY_SECONDS)
            model = get_method(DEFAULT_METHOD).train(dataset, None, progress, cache)
            repository.set_automatic(rater, model, layout, fingerprint)
            return model

        def on_success(model: Model) -> None:
            self._attempted_fingerprint = None
            stored = repository.get_automatic(self._state.rater)
            is_applicable = layout == project.stored_scheme and not self.get_named_model()
            is_stored = stored and (stored.source_rater, stored.training_fingerprint) == (
                rater,
                fingerprint,
            )
            if stored and is_stored and is_applicable:
                self._set_current_model(model, (stored.id, layout))
            else:
                self.update_current_model()
            self.retrain_automatic_model()

        title = "Learning from your images"
        self._jobs.submit(title, train_and_store, on_success, key=RETRAINING_JOB, quiet=True)

    def _prune_sample_cache(self, dataset: Dataset) -> TrainingSampleCache:
        """Replace the cache with its entries for `dataset`; running jobs keep the old one."""
        keys = ((sample.source, sample.landmarks.points.tobytes()) for sample in dataset.examples)
        self.sample_cache = {
            key: self.sample_cache[key] for key in keys if key in self.sample_cache
        }
        return self.sample_cache

    def _set_current_model(self, model: Model | None, key: tuple[int, StoredScheme] | None) -> None:
        self._jobs.cancel(LOADING_JOB)
        self.current, self._current_key = model, key
        self._events.emit_changes(self._events.model_changed)
        self._on_model_set()

    def _on_models_compared(self) -> None:
        """Switch to the better model, without replacing the proposal that is being checked."""
        self.update_current_model()
        self.retrain_automatic_model()
        self._events.emit_changes(self._events.model_changed)

    def _on_repository_changed(self, loaded_model: Model | None = None) -> None:
        previous_model = self.current
        self.update_current_model(wait=True, loaded_model=loaded_model)
        self.retrain_automatic_model()
        self._events.emit_changes(self._events.model_changed)
        if self.current is not previous_model:
            self._on_model_switched()
