"""A stored model's held-out error, with the points and the settings that it depends on."""

from napari_clm.analysis.results import Evaluation
from napari_clm.analysis.training_config import format_label
from napari_clm.methods.registry import get_method, has_method
from napari_clm.methods.settings import Settings
from napari_clm.project.store import Project, keys
from napari_clm.project.store.models import StoredModel


def write_score(project: Project, model_id: int, evaluation: Evaluation) -> None:
    """Store the mean error of `evaluation` for `model_id`, by landmark too, with its counts."""
    counts = [evaluation.scored_point_count, evaluation.model_point_count]
    project.set_preference(keys.MODEL_POINT_COUNTS.format(model_id), counts)
    ids = project.stored_scheme.ids_by_name
    errors = [
        (ids[name], accuracy.mean)
        for name, accuracy in evaluation.by_landmark().items()
        if accuracy.count and name in ids
    ]
    project.set_preference(keys.MODEL_LANDMARK_ERRORS.format(model_id), errors)
    project.models.set_error(model_id, evaluation.overall().mean, evaluation.unit)


def read_point_counts(project: Project, model: StoredModel) -> tuple[int, int] | None:
    """Return the numbers of scored points and of excluded model points behind `model.error`.

    The result is None if there is no error, or if it was stored without counts.
    """
    counts = project.get_preference(keys.MODEL_POINT_COUNTS.format(model.id), None)
    return None if model.error is None or counts is None else (counts[0], counts[1])


def read_landmark_errors(project: Project, model: StoredModel) -> dict[str, float]:
    """Return the mean held-out errors behind `model.error`, by current landmark name."""
    if model.error is None:
        return {}
    names = project.stored_scheme.names_by_id
    errors = project.get_preference(keys.MODEL_LANDMARK_ERRORS.format(model.id), [])
    return {names[key]: error for key, error in errors if key in names}


def get_model_settings(model: StoredModel) -> Settings:
    """Return the settings that `model` was trained with, without loading it."""
    return get_method(model.method).get_settings_class().model_validate(model.settings)


def format_model_label(model: StoredModel) -> str:
    """Return the name of `model` with its non-default settings."""
    if not has_method(model.method):
        return f"{model.name} ({model.method} is not installed)"
    return format_label(model.name, get_model_settings(model))
