"""Request a training from the session's `ModelManager`, and show its outcome as a message."""

from functools import partial

from napari_clm.api.models import get_model_warnings
from napari_clm.core.scheme import Scheme
from napari_clm.methods.model import Model
from napari_clm.methods.settings import Settings
from napari_clm.project.records import ImageStatus
from napari_clm.project.session import Session
from napari_clm.project.session.models import MODEL_UNCHANGED, TRAINING_JOB
from napari_clm.project.store.models import StoredModel
from napari_clm.ui.messages import Messages


def get_training_disabled_reason(session: Session) -> str | None:
    """Return why training is unavailable, or None if there is an accepted image."""
    if (
        ImageStatus.ACCEPTED not in session.navigator.statuses.values()
        and not session.data.get_dataset().examples
    ):
        return "Mark and accept at least one image on the Annotate tab."
    return None


def start_training(
    session: Session, messages: Messages, method: type[Model], settings: Settings
) -> None:
    """Train on the accepted images. The current model changes only if that succeeds."""
    messages.show_message("")  # Clear the previous training's message.
    session.models.train_model(
        method,
        settings,
        on_success=partial(_report_success, messages, session.scheme),
        on_cancelled=partial(_report_cancellation, session, messages, method.title),
    )


def add_model(session: Session, messages: Messages, model: Model) -> None:
    """Store a trained `model` and make it current."""
    messages.show_message("")
    session.models.add_model(
        model,
        on_success=partial(_report_success, messages, session.scheme),
        on_cancelled=partial(_report_cancellation, session, messages, model.title),
    )


def _report_success(messages: Messages, scheme: Scheme, stored: StoredModel, model: Model) -> None:
    messages.show_message(
        " ".join([f"{stored.name} is now the current model.", *get_model_warnings(model, scheme)])
    )


def _report_cancellation(session: Session, messages: Messages, method_title: str) -> None:
    if session.jobs.is_running(TRAINING_JOB):
        messages.show_message(
            f"Training {method_title} gave way to the training that you started next."
        )
    else:
        messages.show_message(f"Training was cancelled. {MODEL_UNCHANGED}")
