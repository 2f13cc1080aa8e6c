"""The Search page of the Inspect tab."""

from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
from qtpy.QtWidgets import QComboBox, QSpinBox
from scipy.spatial.transform import Rotation

from napari_clm.analysis.inspection.search_steps import format_step, record_steps
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Calibration
from napari_clm.core.progress import Progress
from napari_clm.methods.fit import Fit
from napari_clm.methods.pyramid import PixelTransform, compute_grid_axes
from napari_clm.project.session import Session
from napari_clm.ui.inspect.layers import InspectFrame, InspectLayers, drop_missing_points
from napari_clm.ui.inspect.page import ModelPage
from napari_clm.ui.inspect.patch_gallery import PatchGallery
from napari_clm.ui.inspect.player import Player
from napari_clm.ui.inspect.recording import SearchRecording
from napari_clm.ui.inspect.wide_panel import WidePanel
from napari_clm.ui.layers.mouse import CLICK_SLOP, MouseTool
from napari_clm.ui.messages import Messages
from napari_clm.ui.widgets.controls import (
    ActionButton,
    Menu,
    create_column,
    create_label,
    create_row,
)
from napari_clm.ui.widgets.number_input import configure_number_boxes
from napari_clm.ui.widgets.pages import create_checkbox
from napari_clm.ui.widgets.plots import SUCCESS_COLOR, Plot, get_series_color

AXIS_WIDTH = 64  # The same in both plots, so that their steps line up.
MIN_SCORE_SPAN = 0.2  # Minimum range of the score axis.
SEARCH_JOB = "search playback"
PLAYBACK_MS, MAX_STEP_MS = 4000, 600
TEMPLATE_TEXTS = {  # By ndim: the checkbox's text and tooltip.
    2: ("Templates", "What the model looked for in this step, laid on the image."),
    3: ("Patch boxes", "The region that each landmark's patch covers in this step."),
}


class SearchPage(ModelPage):
    """Play back the steps of a search, initialized by the detector or by a dragged shape."""

    title = "Search"

    def __init__(self, session: Session, messages: Messages, layers: InspectLayers) -> None:
        super().__init__(session, messages, layers, session.events.labels_changed)
        self.tool = _InitialShapeTool(self)
        self.steps: list[Fit] = []
        self._model_and_image: tuple[object, object] = (None, None)
        self._errors: FloatArray | None = None
        self._labels: FloatArray | None = None
        self._recording: SearchRecording | None = None
        self._is_centering_pending = False
        self.search_button = ActionButton(
            messages,
            "Search whole image",
            self._search_whole_image,
            "Let the model find its own start.",
        )
        self.start_size = QSpinBox(minimum=25, maximum=400, value=100, suffix=" %", singleStep=5)
        self.start_angle = QSpinBox(minimum=-180, maximum=180, suffix="°", singleStep=5)
        self.start_size.setToolTip("A dragged start's size, from 25 to 400 % of the object's.")
        self.start_angle.setToolTip("How far a dragged start is turned from the object.")
        configure_number_boxes(self.start_size, self.start_angle)
        self.player = Player()
        self.caption = create_label()
        is_volume = session.scheme.ndim == 3
        self.templates = create_checkbox(*TEMPLATE_TEXTS[session.scheme.ndim], checked=True)
        self.responses = create_checkbox(
            "Responses", "How well each place matched; brighter is better.", checked=is_volume
        )
        self.trails = create_checkbox("Trails", "The way that each point has come.", checked=True)
        self.landmark_filter = QComboBox()
        self.landmark_filter.setToolTip("Whose template and response are shown. Or click a point.")
        self.landmark_filter.setSizeAdjustPolicy(
            QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        self.scores = Plot(
            messages, session.data.output_directory, "step", "score", height=140, legend=True
        )
        self.scores.setToolTip(
            "How well the image matches; higher is better. Compare within a level."
        )
        self.errors = Plot(messages, session.data.output_directory, "step", height=140)
        self.gallery = PatchGallery()
        self.wide = WidePanel(
            self.canvas.viewer,
            "Search patches",
            self.gallery,
            "Show every landmark's response map and template in a wide panel below the image.",
        )
        self.save_menu = Menu(self, messages, self._populate_save_menu)
        save_button = self.save_menu.create_button("Save", "This search, for a paper or a talk.")
        self.setLayout(
            create_column(
                self.player,
                self.caption,
                create_row(self.templates, self.responses, self.trails),
                create_row(self.landmark_filter, self.wide.button, save_button),
                self.scores,
                self.errors,
                create_label("Drag any point to start the mean shape elsewhere:", muted=True),
                create_row(
                    create_label("size"), self.start_size, create_label("angle"), self.start_angle
                ),
                self.search_button,
                self.wide,
                None,
            )
        )
        self.player.stepped.connect(self.draw_overlays)
        for signal in (self.templates.toggled, self.responses.toggled, self.trails.toggled):
            signal.connect(self.draw_overlays)
        self.landmark_filter.activated.connect(self.draw_overlays)
        self.gallery.picked.connect(self.toggle_landmark)
        self.wide.toggled.connect(self._show_gallery)
        for plot in (self.scores, self.errors):
            plot.picked.connect(self.player.slider.setValue)

    def refresh_view(self) -> None:
        model, image = self._model_and_image
        if self.model is not model:
            self.landmark_filter.clear()
            self.landmark_filter.addItems(["All landmarks", *self.model.scheme.landmarks])
        if self.model is model and self.image is image:
            self._show_steps()
        else:
            self.run_search()

    def run_search(self, initial_points: FloatArray | None = None, *, play: bool = False) -> None:
        """Record a search of the current image, and show its last step or, with `play`, all.

        `initial_points` has shape (n, ndim), as `Fit.points`; None searches the whole image.
        """
        model, image = self._model_and_image = self.model, self.image
        if not play:
            self.steps, self._recording = [], None
            self._show_steps()

        def run_task(progress: Progress) -> tuple[list[Fit], SearchRecording]:
            steps = record_steps(model, image, initial_points, progress)
            recording = SearchRecording(steps, image)
            # Cache the first frame off the UI thread.
            recording.get_patch_fields(len(steps) - 1, None, templates=True, responses=True)
            return steps, recording

        def on_success(result: tuple[list[Fit], SearchRecording]) -> None:
            if self.session.models.current is model and self.session.navigator.image is image:
                self.steps, self._recording = result
                self._is_centering_pending = initial_points is None
                self._show_steps()
                if play and self.active:
                    self.player.play()
                self.session.jobs.submit(
                    "Drawing", result[1].prefetch_mosaics, key=SEARCH_JOB, quiet=True
                )

        self.session.jobs.submit("Searching", run_task, on_success, key=SEARCH_JOB, quiet=True)

    def draw_overlays(self) -> None:
        if not self.active:
            return
        self._show_gallery()
        if (recording := self._recording) is None:
            self.layers.hide()
            self.caption.setText("Searching…")
            return
        index = self.player.step
        step = self.steps[index]
        landmark_index = (
            self.landmark_filter.currentIndex() - 1
            if self.landmark_filter.currentIndex() > 0
            else None
        )
        self.layers.show_frame(
            InspectFrame(
                self.model.scheme,
                step.points,
                trails=recording.get_trails(index) if self.trails.isChecked() else None,
                labels=self._labels,
                **recording.get_patch_fields(
                    index,
                    landmark_index,
                    templates=self.templates.isChecked(),
                    responses=self.responses.isChecked(),
                ),
            )
        )
        self._move_slices(step.points, landmark_index)
        self.caption.setText(self._format_caption(index))
        for plot in (self.scores, self.errors):
            plot.set_playhead(index)

    def hide_overlays(self) -> None:
        self.player.pause()
        super().hide_overlays()

    def toggle_landmark(self, landmark_index: int) -> None:
        """Show only this landmark's patches or, if that is the case already, those of all."""
        is_selected = self.landmark_filter.currentIndex() == landmark_index + 1
        self.landmark_filter.setCurrentIndex(0 if is_selected else landmark_index + 1)
        self.draw_overlays()

    def compute_initial_points(self) -> FloatArray:
        """Return the mean shape, in pixels, centered on the displayed points.

        Its scale and rotation are the final fit's, perturbed by the size and angle inputs. In a
        volume, the rotation is within the active pane.
        """
        transform, shape = PixelTransform.from_image(self.image), self.model.shape
        current_pose = shape.estimate_pose(
            transform.to_isotropic(self.steps[self.player.step].points)
        )
        final_pose = shape.estimate_pose(transform.to_isotropic(self.steps[-1].points))
        angle = np.radians(self.start_angle.value())
        if (volume_layer := self.canvas.volume_layer) is None:
            rotation = compute_grid_axes(np.exp(1j * angle))
        else:
            normal = np.cross(*volume_layer.active_pane.inverse_matrix.T[:2] * transform.scale)
            rotation = Rotation.from_rotvec(angle * normal / np.linalg.norm(normal)).as_matrix()
        matrix = self.start_size.value() / 100 * rotation @ final_pose.matrix
        return transform.to_pixels(current_pose._replace(matrix=matrix).apply(shape.mean))

    def _move_slices(self, points: FloatArray, landmark_index: int | None) -> None:
        """Follow the selected landmark in a volume; without one, cut a new result at its center."""
        if (volume_layer := self.canvas.volume_layer) is None:
            return
        if landmark_index is None and self._is_centering_pending:
            landmark_index = int(np.linalg.norm(points - points.mean(axis=0), axis=1).argmin())
        self._is_centering_pending = False
        if landmark_index is not None:
            point = points[landmark_index]
            is_visible = volume_layer.get_visible_mask(point[None])[0]
            (volume_layer.move_crosshair if is_visible else volume_layer.scroll_to_point)(point)

    def _show_gallery(self) -> None:
        has_step = self.wide.is_open and self.active and self._recording is not None
        if has_step:
            self.gallery.show_step(self.steps[self.player.step], self.model.scheme.landmarks)
        elif self.gallery.items.patches:
            self.gallery.show_step(None, ())

    def _populate_save_menu(self, menu: Menu) -> None:
        from napari_clm.analysis.inspection.search_figures import draw_steps, save_steps_animation

        search = (self.model.scheme, self.image, self.steps)

        def write_animation(path: Path, inputs: list[Path], progress: Progress) -> None:
            save_steps_animation(*search, path, inputs, progress)

        for text, action in {
            "Iterations as a figure…": partial(
                self.save_drawing, "iterations", partial(draw_steps, *search)
            ),
            "Playback as an animation…": partial(
                self.save_output, "search", {"GIF animation": ".gif"}, write_animation
            ),
        }.items():
            menu.add_item(text, action, enabled=bool(self.steps))

    def _search_whole_image(self) -> None:
        self.run_search(play=True)

    def _format_caption(self, index: int) -> str:
        step, parts = self.steps[index], [format_step(self.steps, index)]
        if self._errors is not None:
            parts.append(f"error {self._errors[index]:.2f} {self._error_calibration.unit}")
        if step.review:
            parts.append("doubtful")
        return ", ".join(parts)

    @property
    def _error_calibration(self) -> Calibration:
        return self.image.calibration.resolve_for_points(self.labels)

    def _show_steps(self) -> None:
        count, labels = len(self.steps), self.labels
        self.player.reset_steps(count, count - 1, min(PLAYBACK_MS // max(count, 1), MAX_STEP_MS))
        self._labels, self._errors = drop_missing_points(labels), None
        if count and len(self._labels):
            residuals = (
                np.array([s.points for s in self.steps]) - labels
            ) * self._error_calibration.unit_spacing
            self._errors = np.nanmean(np.linalg.norm(residuals, axis=-1), axis=1)
        self._plot_steps()
        self.draw_overlays()

    def _plot_steps(self) -> None:
        self.scores.clear()
        self.errors.clear()
        self.errors.setVisible(self._errors is not None)
        step_indices = np.arange(len(self.steps))
        # Initial steps have no score, and scores are comparable only within a stage and level.
        scores = np.array([s.score if s.templates or s.responses else np.nan for s in self.steps])
        colors = [get_series_color(step.level) for step in self.steps]
        for _, run in groupby(step_indices, lambda i: (len(self.steps[i].attempts), colors[i])):
            indices = list(run)
            self.scores.add_line(
                indices,
                scores[indices],
                colors[indices[0]],
                f"level {self.steps[indices[0]].level + 1}",
            )
        self.scores.add_scatter(step_indices, scores, colors, [s.label for s in self.steps], size=6)
        self.scores.set_min_y_span(MIN_SCORE_SPAN)
        if self._errors is not None:
            self.errors.set_labels("step", f"error ({self._error_calibration.unit})")
            self.errors.add_line(step_indices, self._errors, SUCCESS_COLOR)
            self.errors.add_scatter(step_indices, self._errors, SUCCESS_COLOR, size=6)
        for plot in (self.scores, self.errors):
            plot.set_index_axis(len(step_indices))
            plot.getAxis("left").setWidth(AXIS_WIDTH)


class _InitialShapeTool(MouseTool):
    """A drag positions the initial shape; a click toggles the filter for that landmark."""

    def __init__(self, page: SearchPage) -> None:
        self._page = page
        self._drag: tuple[int, FloatArray, FloatArray] | None = None
        self._has_moved = False

    def on_press(self, point: FloatArray) -> bool:
        page = self._page
        if not page.steps:
            return False
        nearest = page.canvas.find_nearest_point(page.steps[page.player.step].points, point)
        if nearest is not None:
            page.player.pause()
            self._drag, self._has_moved = (nearest, point, page.compute_initial_points()), False
        return nearest is not None

    def on_drag(self, point: FloatArray) -> None:
        assert self._drag is not None
        _, press_point, initial_points = self._drag
        page = self._page
        self._has_moved = (
            self._has_moved
            or page.canvas.find_nearest_point(press_point[None], point, CLICK_SLOP) is None
        )
        if self._has_moved:
            page.layers.show_frame(
                InspectFrame(
                    page.model.scheme, initial_points + point - press_point, get_series_color(0)
                )
            )

    def on_release(self, point: FloatArray) -> None:
        assert self._drag is not None
        landmark, press_point, initial_points = self._drag
        page = self._page
        if self._has_moved:
            page.run_search(initial_points + point - press_point, play=True)
        else:
            page.toggle_landmark(landmark)
