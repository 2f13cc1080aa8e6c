"""The instruction and status texts of the Annotate tab."""

from typing import NamedTuple

from napari_clm.core.formatting import format_count
from napari_clm.core.landmarks import LandmarkState
from napari_clm.core.review import ReviewKind
from napari_clm.project.session import Session
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.annotate.outlines import get_selected_outline


class PromptState(NamedTuple):
    """A prompt, the main button's text, and why that button is disabled if it is."""

    prompt: str
    button_text: str
    disabled_reason: str | None = None


def get_prompt_state(editor: Editor, editing_scheme: bool) -> PromptState:
    """Return the user's next step. `editing_scheme` is whether the Scheme page is shown."""
    session = editor.session
    if editor.gesture is not None:
        if editor.gesture.click_count:
            return PromptState(editor.gesture.get_prompt(), "Cancel  (Esc)")
        return PromptState(editor.gesture.get_prompt(), f"{editor.gesture.finish_text}  (Enter)")
    if editing_scheme:
        if not session.scheme.landmarks:
            prompt = "Click your first landmark on the image, or choose a ready scheme"
            return PromptState(prompt, "Done", "Add a landmark first.")
        return PromptState("Click the image to add a landmark, and type its name", "Done")
    if session.navigator.current is None:
        return PromptState("This project's folder has no images", "Next image", "There is none.")
    if session.navigator.image is None:
        return PromptState("This image cannot be read", "Next image  (Enter)")
    if session.navigator.current.excluded:
        return PromptState("This image is left out of the study", "Next image  (Enter)")
    if not session.scheme.landmarks:
        return PromptState("Name your landmarks first", "Name the landmarks")
    unplaced_count = int(
        ((editor.landmarks.states == LandmarkState.UNPLACED) & ~editor.proposed_mask).sum()
    )
    prompt = _format_landmark_prompt(editor, unplaced_count)
    if session.editor.labels.accepted:
        return PromptState(prompt, "Next image  (Enter)")
    if unplaced_count == len(editor.landmarks):
        return PromptState(prompt, "Accept and next  (Enter)", "Place the landmarks first.")
    if unplaced_count:
        return PromptState(
            prompt, f"Accept without {format_count(unplaced_count, 'point')}  (Enter)"
        )
    return PromptState(prompt, "Accept and next  (Enter)")


def _format_landmark_prompt(editor: Editor, unplaced_count: int) -> str:
    landmark_index = editor.selected_index
    if editor.is_hidden:
        return "The points are hidden: press H to see them"
    if landmark_index is not None and editor.is_placement_enabled:
        name = editor.get_landmark_name(landmark_index)
        if editor.is_estimating:
            return f"Click where you judge {name} to be"
        if editor.is_visible(landmark_index):
            return f"Check {name}: click or drag to move it"
        outline = get_selected_outline(editor)
        if outline and editor.landmarks.ndim == 2 and name == outline.landmarks[0]:
            return f"Press T to trace {outline.name} with a few clicks, or click {name}"
        return f"Click {name}  ({landmark_index + 1} of {len(editor.landmarks)})"
    if editor.session.editor.labels.accepted:
        return "Accepted. Drag a point to change it"
    if reasons := editor.get_review_reasons():
        if any(reason.kind is ReviewKind.MIRRORED for reason in reasons):
            return "Check left and right: is this image mirrored?"
        if all(reason.landmark_indices for reason in reasons):
            return f"Check {format_count(len(editor.get_flagged_indices()), 'point')}: press D"
        return "The model is unsure here: check every point"
    if editor.proposed_mask.any():
        return "Drag the points that are wrong, then accept"
    return "Choose a landmark in the list" if unplaced_count else "All placed: accept the image"


def format_model_status(session: Session) -> str:
    """Describe in one line which model makes the proposals, or why none does."""
    if session.data.write_error:
        return "Read-only: nothing can be saved."
    if session.repeats.current:
        return "The first points and the model's are hidden."
    if session.raters.is_blind:
        return "The model's points are hidden from this rater."
    if session.models.is_loading:
        return "Loading the model…"
    if session.models.has_model and session.models.current is None:
        return "The model cannot be read. Choose another on the Train tab."
    if selected_model := session.models.get_selected_model():
        return f"Proposing with “{selected_model.name}”."
    comparison = session.models.imported.get_comparison()
    if imported_model := session.models.imported.get_active():
        if comparison is None:
            return f"Proposing with “{imported_model.name}”, until your own model is better."
        image_count = comparison.image_count
        return (
            f"Proposing with “{imported_model.name}”: yours is not better on {image_count} images."
        )
    if session.models.is_retraining:
        return "The model is learning from your images…"
    if session.models.current is not None:
        image_count = len(session.models.current.training_images)
        status = f"The model has learnt from {format_count(image_count, 'image')}"
        is_better = comparison and comparison.is_own_better
        return f"{status}, and beat the imported one." if is_better else f"{status}."
    return "Accept one image, and the model proposes the next."
