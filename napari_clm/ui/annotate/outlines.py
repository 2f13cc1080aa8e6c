"""Place an outline's points with a few clicks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.scheme import Outline
from napari_clm.project import landmark_operations
from napari_clm.project.actions import Action, ActionType
from napari_clm.project.tracing.tracer import MissingAnchorError, OutlineTracer, TracedOutline
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.annotate.gestures import Gesture

NO_OUTLINE_MESSAGE = "Choose a landmark that lies on an outline first."
NO_TRACING_MESSAGE = "Tracing is for 2-D images. In a volume, click each point of the outline."


def get_selected_outline(editor: Editor) -> Outline | None:
    """Return the first outline that contains the selected landmark, or None."""
    if editor.selected_index is None:
        return None
    name = editor.get_landmark_name(editor.selected_index)
    return next(
        (outline for outline in editor.session.scheme.outlines if name in outline.landmarks), None
    )


@dataclass(kw_only=True)
class TraceGesture(Gesture):
    """Asks for an outline's anatomical points by name, then for clicks along its edge."""

    tracer: OutlineTracer

    def get_landmark_name(self) -> str | None:
        names = self.tracer.anchor_names
        return names[len(self.clicks)] if len(self.clicks) < len(names) else None

    def get_prompt(self) -> str:
        if (name := self.get_landmark_name()) is None:
            return self.prompt
        anchor_count = len(self.tracer.anchor_names)
        return f"Click {name}  (anatomical point {len(self.clicks) + 1} of {anchor_count})"

    def get_points(self) -> FloatArray:
        clicks = super().get_points()
        self.tracer.validate_clicks(clicks)  # Before the gesture ends, so that no click is lost.
        return clicks

    def get_preview_path(self) -> FloatArray:
        return self.tracer.compute_path(super().get_points())


def fill_selected_outline(editor: Editor) -> None:
    """Space the outline's other points evenly between those that the rater has placed."""
    outline = _require_selected_outline(editor)
    try:
        result = OutlineTracer.from_session(editor.session, outline).fill_outline()
    except MissingAnchorError as error:
        editor.focus_landmark(editor.session.scheme.index_by_name[error.name])
        raise
    place_outline(editor, outline, result, ActionType.FILL_OUTLINE)


def trace_selected_outline(editor: Editor) -> None:
    """Start tracing the outline that contains the selected landmark."""
    outline = _require_selected_outline(editor)
    tracer = OutlineTracer.from_session(editor.session, outline)
    on_finished = (
        _place_matched if outline.derived and not tracer.has_fixed_points else place_outline
    )
    begin_tracing(editor, tracer, partial(on_finished, editor, outline))


def begin_tracing(
    editor: Editor, tracer: OutlineTracer, on_finished: Callable[[TracedOutline], None]
) -> None:
    """Collect clicks for `tracer`, and pass its result to `on_finished`."""
    prompt = f"Click along the edge of {tracer.outline.name}"
    if tracer.has_fixed_points:
        prompt += ", in order. The points that you placed stay"
    elif tracer.anchor_names:
        prompt += ", in order, between its anatomical points"
    elif tracer.outline.closed:
        prompt += f", starting at {tracer.names[0]}"
    else:
        prompt += f", from {tracer.names[0]} to {tracer.names[-1]}"
    notice = f"Tracing again replaces your points of {tracer.outline.name}. Esc keeps them."
    editor.messages.show_message(notice if tracer.is_retraced else "")
    editor.begin_gesture(
        TraceGesture(
            prompt,
            lambda clicks: on_finished(tracer.trace_outline(clicks)),
            click_count=None if tracer.needs_edge else len(tracer.anchor_names),
            tracer=tracer,
        )
    )


def place_outline(
    editor: Editor,
    outline: Outline,
    result: TracedOutline,
    action_type: ActionType = ActionType.TRACE_OUTLINE,
) -> None:
    """Store `result` as one undo step, and report any change to the order of the clicks."""
    session = editor.session
    points = editor.clip_to_image(result.points)
    landmarks = landmark_operations.place_landmarks(
        session.editor.labels.landmarks, result.indices, points
    )
    session.editor.set_landmarks(landmarks, Action(action_type, outline.name))
    session.editor.select_landmark(session.editor.get_next_unplaced_index(result.indices[-1]))
    corrections = []
    if result.is_reversed:
        corrections.append("ran backwards, and was reversed")
    if result.is_shifted:
        corrections.append("began at another point, and was renumbered")
    editor.messages.show_message(
        f"{outline.name} {'; it '.join(corrections)}." if corrections else ""
    )


def _place_matched(editor: Editor, outline: Outline, result: TracedOutline) -> None:
    """Place a traced outline whose points were derived, and so are not evenly spaced."""
    from napari_clm.api.painting import match_traced_points

    is_whole = outline.closed and len(result.indices) == len(outline.landmarks)
    if is_whole and not editor.session.scheme.list_anchors(outline):
        points = match_traced_points(editor.session, outline, result.points)
        result = TracedOutline(result.indices, points, False, False)
    place_outline(editor, outline, result)


def _require_selected_outline(editor: Editor) -> Outline:
    if editor.session.scheme.ndim == 3:
        raise ClmError(NO_TRACING_MESSAGE)
    if (outline := get_selected_outline(editor)) is None:
        raise ClmError(NO_OUTLINE_MESSAGE)
    return outline
