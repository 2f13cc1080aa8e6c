"""The Track page of the Inspect tab."""

from collections import defaultdict
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
from qtpy.QtWidgets import QComboBox

from napari_clm.core.progress import Progress
from napari_clm.methods.model import Model
from napari_clm.methods.tracking import TrackedFrame, track_frames
from napari_clm.project.records import ProjectImage, Proposal
from napari_clm.project.session import Session
from napari_clm.ui.inspect.layers import InspectFrame, InspectLayers, drop_missing_points
from napari_clm.ui.inspect.page import ModelPage
from napari_clm.ui.inspect.player import Player
from napari_clm.ui.messages import Messages
from napari_clm.ui.widgets.controls import ActionButton, create_column, create_label, create_row
from napari_clm.ui.widgets.plots import (
    FAILURE_COLOR,
    HIGHLIGHT_COLOR,
    SUCCESS_COLOR,
    Plot,
    get_series_color,
)

FRAME_MS = 120
TRACKING_JOB = "tracking a clip"
LOST, RECOVERED = "lost", "found again"
STATE_COLORS = {LOST: FAILURE_COLOR, RECOVERED: SUCCESS_COLOR}


class FrameResult(NamedTuple):
    """A tracked frame without its joint covariance, which uses too much memory in long clips."""

    proposal: Proposal
    score: float
    state: str

    @classmethod
    def from_tracked_frame(cls, tracked: TrackedFrame) -> FrameResult:
        """Extract the proposal, score and tracking state of `tracked`."""
        fit = tracked.fit
        state = RECOVERED if tracked.lost else "found" if tracked.redetected else "followed"
        proposal = Proposal(fit.points, fit.sigma, fit.review_reasons)
        return cls(proposal, fit.score, LOST if fit.has_low_score else state)


def list_clips(images: list[ProjectImage]) -> dict[str, list[ProjectImage]]:
    """Group `images` into clips by title: multi-frame files, then directories of stills."""
    clips: dict[tuple[bool, str], list[ProjectImage]] = defaultdict(list)
    for image in images:
        directory = PurePosixPath(image.name).parent
        directory_title = f"Images in {directory}" if directory.name else "The folder's images"
        clips[(True, directory_title) if image.frame is None else (False, image.name)].append(image)
    return {
        f"{name} ({len(frames)})": frames
        for (_, name), frames in sorted(clips.items())
        if len(frames) > 1
    }


def _format_summary(states: list[str]) -> str:
    lost_count, recovered_count = states.count(LOST), states.count(RECOVERED)
    text = (
        f"Lost in {lost_count} of {len(states)} frames (red)."
        if lost_count
        else "No frame was lost."
    )
    return (
        f"{text} Found again by a new search in {recovered_count} (green)."
        if recovered_count
        else text
    )


class TrackPage(ModelPage):
    """Track the object through a clip, and play back the result."""

    title = "Track"

    def __init__(self, session: Session, messages: Messages, layers: InspectLayers) -> None:
        super().__init__(session, messages, layers, session.events.images_changed)
        self.frame_results: dict[int, FrameResult] = {}
        self._tracking_model: Model | None = None
        self._clips: dict[str, list[ProjectImage]] = {}
        self.clip = QComboBox()
        self.clip.setSizeAdjustPolicy(
            QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        self.track_button = ActionButton(
            messages, "Track", self._start_tracking, "Start each frame from the one before."
        )
        self.keep_button = ActionButton(
            messages,
            "Keep as proposals",
            self._save_proposals,
            "Offer these points on the Annotate tab. No label is changed.",
        )
        self.player = Player()
        self.caption = create_label()
        self.summary = create_label(muted=True)
        self.plot = Plot(messages, session.data.output_directory, "frame", "score", height=200)
        clip_row = create_row(self.clip, self.track_button)
        clip_row.setStretch(0, 1)
        self.setLayout(
            create_column(
                clip_row, self.player, self.caption, self.plot, self.summary, self.keep_button, None
            )
        )
        self.player.stepped.connect(self._show_frame)
        self.plot.picked.connect(self._show_frame)

    def refresh_view(self) -> None:
        if (clips := list_clips(self.session.navigator.images)).keys() != self._clips.keys():
            self.clip.clear()
            self.clip.addItems(list(clips))
        self._clips = clips
        self.track_button.set_disabled_reason(
            None if clips else "A clip needs at least two frames."
        )
        if self.model is not self._tracking_model:
            self._show_results(self.model, {})
        self.draw_overlays()

    def draw_overlays(self) -> None:
        if not self.active:
            return
        current = self.session.navigator.current
        if current is None or current.id not in self.frame_results:
            self.layers.hide()
            self.caption.setText("" if self.frame_results else "Choose a clip and press Track.")
            return
        index, frame = list(self.frame_results).index(current.id), self.frame_results[current.id]
        self.player.set_step(index)
        self.plot.set_playhead(index)
        self.caption.setText(f"{current.title}: {frame.state}, score {frame.score:.3g}")
        color = FAILURE_COLOR if frame.proposal.needs_review else HIGHLIGHT_COLOR
        labels = drop_missing_points(self.labels)
        self.layers.show_frame(
            InspectFrame(self.model.scheme, frame.proposal.points, color, labels=labels)
        )

    def hide_overlays(self) -> None:
        self.player.pause()
        super().hide_overlays()

    def _start_tracking(self) -> None:
        model, frames = self.model, self._clips[self.clip.currentText()]

        def run_task(progress: Progress) -> dict[int, FrameResult]:
            results = {}
            images = (frame.load() for frame in frames)
            for frame, tracked_frame in zip(frames, track_frames(model, images), strict=True):
                results[frame.id] = FrameResult.from_tracked_frame(tracked_frame)
                progress(len(results) / len(frames), frame.title)
            return results

        def on_success(results: dict[int, FrameResult]) -> None:
            if self.session.models.current is model:
                self._show_results(model, results)
                if self.active:
                    self._show_frame(0)
                    self.player.play()

        self.session.jobs.submit("Tracking", run_task, on_success, key=TRACKING_JOB)

    def _show_results(self, model: Model, results: dict[int, FrameResult]) -> None:
        self._tracking_model, self.frame_results = model, results
        self.player.reset_steps(len(results), 0, FRAME_MS)
        self.keep_button.set_disabled_reason(None if results else "Track a clip first.")
        frames = list(results.values())
        indices, scores = np.arange(len(frames)), np.array([frame.score for frame in frames])
        states = [frame.state for frame in frames]
        self.plot.clear()
        self.plot.add_line(indices, scores)
        colors = [STATE_COLORS.get(frame, get_series_color(0)) for frame in states]
        self.plot.add_scatter(indices, scores, colors, states)
        self.plot.set_index_axis(len(frames))
        self.summary.setText(_format_summary(states) if frames else "")

    def _show_frame(self, index: int) -> None:
        with self.messages.catch_errors():
            self.session.navigator.show_image(list(self.frame_results)[index])
            self.draw_overlays()

    def _save_proposals(self) -> None:
        session = self.session
        session.proposals.lock_proposals(
            {
                image_id: frame.proposal.reorder_landmarks(
                    self.model.scheme.landmarks, session.scheme.landmarks
                )
                for image_id, frame in self.frame_results.items()
            }
        )
        self.messages.show_message(
            f"{len(self.frame_results)} frames have proposals on the Annotate tab."
        )
