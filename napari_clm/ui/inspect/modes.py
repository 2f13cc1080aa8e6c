"""The Modes page of the Inspect tab."""

from functools import partial
from itertools import product

import numpy as np
from magicgui.widgets import Container
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QComboBox, QPushButton, QSpinBox

from napari_clm.analysis.inspection.cascade_subsets import index_by_digest
from napari_clm.analysis.inspection.mode_strip import MAX_STD, magnify_modes, make_mode_parameters
from napari_clm.analysis.mosaic import build_mosaic, compute_max_useful_side
from napari_clm.core.example import ImageSource, get_display_name
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.core.progress import Progress
from napari_clm.methods.fit import Patch
from napari_clm.methods.model import Model
from napari_clm.methods.modes import Modes
from napari_clm.methods.pose import Pose
from napari_clm.methods.pyramid import PixelTransform
from napari_clm.methods.training_set import can_estimate_pose
from napari_clm.project.session import Session
from napari_clm.ui.inspect.layers import InspectFrame, InspectLayers
from napari_clm.ui.inspect.mode_views import ModeBrowser, ModeScatter, ModeStrip
from napari_clm.ui.inspect.page import ModelPage
from napari_clm.ui.inspect.wide_panel import WidePanel
from napari_clm.ui.layers.vectors import make_arrow_vectors
from napari_clm.ui.messages import Messages
from napari_clm.ui.widgets.controls import ActionButton, Menu, create_column, create_row
from napari_clm.ui.widgets.number_input import configure_number_boxes
from napari_clm.ui.widgets.pages import create_checkbox
from napari_clm.ui.widgets.plots import HIGHLIGHT_COLOR, Plot, get_series_color
from napari_clm.ui.widgets.slider import create_float_slider

SLIDER_COUNT = 4
MARGIN = 0.25  # Padding around the mean shape, as a fraction of its diagonal.
MAX_BARS = 20
MAX_MAGNIFICATION = 20
BLANK_VOLUME_SIDE = 8  # Voxels.
FRAME_MS, ANIMATION_PERIOD_MS = 50, 3000


class ModesPage(ModelPage):
    """Draw model instances generated from PCA mode sliders."""

    title = "Modes"

    def __init__(self, session: Session, messages: Messages, layers: InspectLayers) -> None:
        super().__init__(session, messages, layers, session.events.proposal_changed)
        self._displayed_model: Model | None = None
        self._mode_sets: tuple[Modes, ...] = ()
        self._sources: list[ImageSource | None] = []
        self._deviations: FloatArray = np.zeros(0)
        self._mode = 0
        self._arrow_endpoints = np.empty(
            (2, 0, session.scheme.ndim)
        )  # At 0 and +MAX_STD of the mode.
        self._background: Image | None = None
        self._phase = 0.0
        self._has_switched_to_3d = False
        self.kind = QComboBox()
        self.animate = QPushButton("Animate")
        self.animate.setCheckable(True)
        self.animate.setToolTip("Swing the chosen mode between −3 and +3 standard deviations.")
        self.over_image = create_checkbox(
            "Image",
            "Draw over the current image, rather than on a blank ground.",
            checked=session.scheme.ndim == 3,
        )
        self.arrows = create_checkbox(
            "Arrows",
            "Where +3 standard deviations of the chosen mode take each point.",
            checked=True,
        )
        self.patches = create_checkbox(
            "Patches", "The texture that the model generates.", checked=True
        )
        self.sliders = [
            create_float_slider(0, -MAX_STD, MAX_STD, 0.1, "In standard deviations.")
            for _ in range(SLIDER_COUNT)
        ]
        self._form = Container(widgets=self.sliders)
        self._form.margins = (0, 0, 0, 0)
        self._form.native.layout().setSpacing(0)
        self.strip = ModeStrip(88)
        self.variances = Plot(messages, session.data.output_directory, "", "variance %", height=95)
        self.variances.setToolTip("Each mode's share of the variance. Click one to choose it.")
        self.scatter = ModeScatter(messages, session.data.output_directory, height=150)
        self.magnification = QSpinBox(minimum=1, maximum=MAX_MAGNIFICATION, prefix="magnify × ")
        self.magnification.setToolTip("Exaggerate the differences from the mean shape.")
        configure_number_boxes(self.magnification)
        self.browser = ModeBrowser()
        self.wide = WidePanel(
            self.canvas.viewer,
            "Modes",
            self.browser,
            "Show the modes at a larger size, in a wide panel below the image.",
        )
        self.save_menu = Menu(self, messages, self._populate_save_menu)
        save_button = self.save_menu.create_button("Save", "A figure, for a paper or a talk.")
        self.setLayout(
            create_column(
                create_row(
                    self.kind, self.animate, ActionButton(messages, "Mean", self._reset_deviations)
                ),
                self._form.native,
                create_row(self.patches, self.arrows, self.over_image),
                self.strip,
                create_row(self.magnification, self.wide.button, save_button),
                self.variances,
                self.scatter,
                self.wide,
                None,
            )
        )
        self._timer = QTimer(self, interval=FRAME_MS)
        self._timer.timeout.connect(self._advance_animation)
        self.animate.toggled.connect(lambda on: self._timer.start() if on else self._timer.stop())
        self.kind.activated.connect(self._on_kind_changed)
        for slider_index, slider in enumerate(self.sliders):
            slider.changed.connect(partial(self._on_slider, slider_index))
        for box in (self.over_image, self.arrows, self.patches):
            box.toggled.connect(self.draw_overlays)
        self.variances.picked.connect(self.select_mode)
        self.scatter.picked.connect(self._open_image)
        self.wide.toggled.connect(self._show_browser)
        self.magnification.valueChanged.connect(lambda: self.select_mode(self._mode))
        self.browser.picked.connect(self.select_mode)
        # Deferred, since a change of model deactivates and activates the page in one event.
        self._view_timer = QTimer(self, singleShot=True, interval=0)
        self._view_timer.timeout.connect(self._switch_volume_view)

    @property
    def modes(self) -> Modes:
        """The selected kind of modes, magnified."""
        return magnify_modes(self._mode_sets[self.kind.currentIndex()], self.magnification.value())

    def set_active(self, active: bool) -> None:
        if active != self.active:
            self._view_timer.start()
        super().set_active(active)

    def refresh_view(self) -> None:
        model = self.model
        if model is self._displayed_model:
            self._show_scatter()
            self.draw_overlays()
            return
        self._mode_sets, self._displayed_model = (), None
        self.setEnabled(False)
        self.hide_overlays()
        examples = self.session.data.get_dataset().examples

        def run_task(progress: Progress) -> tuple[tuple[Modes, ...], dict[str, ImageSource]]:
            mode_sets = model.get_modes()
            # Triggers JIT compilation off the UI thread.
            build_mosaic(
                mode_sets[0].generate(make_mode_parameters(mode_sets[0], 0, 0)).patches[:1]
            )
            return mode_sets, index_by_digest(examples)

        def on_success(result: tuple[tuple[Modes, ...], dict[str, ImageSource]]) -> None:
            if self.session.models.current is not model:
                return
            self._mode_sets, self._displayed_model = result[0], model
            self._sources = [result[1].get(digest) for digest in model.training_images]
            self.kind.clear()
            self.kind.addItems([modes.kind.title() for modes in self._mode_sets])
            self.setEnabled(True)
            self._on_kind_changed()

        self.session.jobs.submit("Modes", run_task, on_success, key="modes", quiet=True)

    def select_mode(self, mode: int) -> None:
        """Select the mode to render and animate, and show its group of sliders."""
        self._mode = mode
        instances = (
            self.modes.generate(make_mode_parameters(self.modes, mode, std)) for std in (0, MAX_STD)
        )
        self._arrow_endpoints = np.array([instance.points for instance in instances])
        self.strip.show_mode(self.model.scheme, self.modes, mode)
        self._show_browser()
        percentages = 100 * self.modes.variances[:MAX_BARS] / self.modes.variances.sum()
        self.variances.clear()
        self.variances.add_bars(
            percentages,
            [
                HIGHLIGHT_COLOR if k == mode else get_series_color(0)
                for k in range(len(percentages))
            ],
            [f"Mode {k + 1}: {percentage:.1f}%" for k, percentage in enumerate(percentages)],
        )
        self.variances.set_index_axis(len(percentages), first_label=1)
        self._show_sliders()
        self.draw_overlays()

    def draw_overlays(self) -> None:
        if not self.active or not self._mode_sets:
            return
        modes, transform, pose = (
            self.modes,
            PixelTransform.from_image(self.image),
            self._estimate_pose(),
        )

        def to_pixels(points: FloatArray) -> FloatArray:
            return transform.to_pixels(pose.apply(points))

        instance = modes.generate(self._deviations * np.sqrt(modes.variances))
        model_patches = instance.patches if self.patches.isChecked() else ()
        matrix, ndim = pose.matrix / transform.scale[:, None], self.image.ndim
        centers = to_pixels(np.reshape([patch.center for patch in model_patches], (-1, ndim)))
        axes = matrix @ np.reshape([patch.axes for patch in model_patches], (-1, ndim, ndim))
        patches = [
            Patch(patch.landmark, center, patch_axes, patch.shape, values=patch.values)
            for patch, center, patch_axes in zip(model_patches, centers, axes, strict=True)
        ]
        arrows = None
        if self.arrows.isChecked():
            tails, tips = to_pixels(self._arrow_endpoints)
            arrows = (
                make_arrow_vectors(tails, tips) if ndim == 2 else np.stack([tails, tips - tails], 1)
            )
        # All instances share one bounding box, so the layer's transform stays constant.
        bounds = np.stack([self.model.shape.mean.min(axis=0), self.model.shape.mean.max(axis=0)])
        bounds += [[-MARGIN], [MARGIN]]
        pose_box = to_pixels(np.array(list(product(*bounds.T))))
        side = compute_max_useful_side(patches, pose_box) if patches else 0
        self._show_background(not self.over_image.isChecked())
        self.patches.setEnabled(bool(instance.patches))
        self.layers.show_frame(
            InspectFrame(
                self.model.scheme,
                to_pixels(instance.points),
                trails=arrows,
                templates=build_mosaic(patches, side=side, around=pose_box),
            )
        )

    def hide_overlays(self) -> None:
        self.animate.setChecked(False)
        self._show_background(False)
        super().hide_overlays()

    def _estimate_pose(self) -> Pose:
        """Return the object's pose in the current image, or a centered pose without points."""
        transform, shape = PixelTransform.from_image(self.image), self.model.shape
        points = self.to_model_order(self.session.editor.points)
        if can_estimate_pose(points):
            return shape.estimate_pose(transform.to_isotropic(points))
        image = self.image
        center = transform.to_isotropic(
            np.array(image.pixels.shape) / 2 if image.ndim == 2 else image.grid.corners.mean(axis=0)
        )
        return Pose(min(shape.size, 1.6 * float(abs(center).min())) * np.eye(image.ndim), center)

    def _switch_volume_view(self) -> None:
        """Show a volume in the 3-D view while the page is active, and then restore its slices."""
        if (volume_layer := self.canvas.volume_layer) is None:
            return
        if self.active and not volume_layer.is_rendering:
            self._has_switched_to_3d = True
            volume_layer.toggle_rendering()
        elif not self.active and self._has_switched_to_3d:
            self._has_switched_to_3d = False
            if volume_layer.is_rendering:
                volume_layer.toggle_rendering()

    def _show_browser(self) -> None:
        if self.wide.is_open and self._mode_sets:
            self.browser.show_mode(self.model.scheme, self.modes, self._mode)

    def _populate_save_menu(self, menu: Menu) -> None:
        from napari_clm.analysis.inspection import model_figures

        model, modes = self.model, self._mode_sets[self.kind.currentIndex()]
        draw_strips = partial(
            model_figures.draw_mode_strips,
            model,
            modes,
            patches=self.patches.isChecked(),
            magnification=self.magnification.value(),
        )
        for text, name, draw_figure in (
            ("First modes…", "modes", partial(draw_strips, None)),
            (
                f"Mode {self._mode + 1}…",
                f"mode {self._mode + 1}",
                partial(draw_strips, [self._mode + 1]),
            ),
            (
                "Scatter…",
                "scatter",
                partial(model_figures.draw_score_scatter, model, modes, self.scatter.mode_numbers),
            ),
        ):
            save = partial(self.save_drawing, f"{modes.kind} {name}", draw_figure)
            menu.add_item(text, save, enabled=len(modes.variances) > 0)

    def _show_background(self, blank: bool) -> None:
        if not blank:
            self._background = None
        elif self._background is None or self.canvas.image_layer.image is not self._background:
            self._background = _create_blank_image(self.image)
        self.canvas.show_temporary_image(self._background)

    @property
    def _first_slider_mode(self) -> int:
        """The mode index of the first slider."""
        return self._mode - self._mode % SLIDER_COUNT

    def _show_sliders(self) -> None:
        for mode, slider in enumerate(self.sliders, self._first_slider_mode):
            slider.label = f"Mode {mode + 1}"
            slider.enabled = mode < len(self._deviations)
            with slider.changed.blocked():
                deviation = self._deviations[mode] if slider.enabled else 0
                slider.value = float(np.clip(deviation, -MAX_STD, MAX_STD))

    def _show_scatter(self) -> None:
        names = [
            get_display_name(source) if source else "not in the project" for source in self._sources
        ]
        current = self.session.navigator.current
        current_index = self._sources.index(current) if current in self._sources else None
        self.scatter.show_modes(self.modes, names, get_series_color(0), current_index)

    def _on_kind_changed(self) -> None:
        self._deviations = np.zeros(len(self.modes.variances))
        self.animate.setEnabled(len(self._deviations) > 0)
        self.animate.setChecked(self.animate.isChecked() and self.animate.isEnabled())
        self._show_scatter()
        self.select_mode(0)

    def _on_slider(self, slider_index: int, deviation: float) -> None:
        mode = self._first_slider_mode + slider_index
        self.animate.setChecked(False)
        self._deviations[mode] = deviation
        if mode == self._mode:
            self.draw_overlays()
        else:
            self.select_mode(mode)

    def _set_deviations(self, deviations: FloatArray) -> None:
        self._deviations = deviations
        self._show_sliders()
        self.draw_overlays()

    def _reset_deviations(self) -> None:
        self.animate.setChecked(False)
        self._set_deviations(np.zeros_like(self._deviations))

    def _advance_animation(self) -> None:
        self._phase += 2 * np.pi * FRAME_MS / ANIMATION_PERIOD_MS
        self._deviations[self._mode] = MAX_STD * np.sin(self._phase)
        self._set_deviations(self._deviations)

    def _open_image(self, index: int) -> None:
        """Open the training image at `index`, and overlay the model's reconstruction of it."""
        self.animate.setChecked(False)
        self.over_image.setChecked(True)
        self.magnification.setValue(1)
        self.open_training_image(self._sources[index])
        self._set_deviations(self.modes.scores[index] / np.sqrt(self.modes.variances))


def _create_blank_image(image: Image) -> Image:
    """Return a black image with the extent of `image`; for a volume, with few voxels."""
    if image.ndim == 2:
        return Image(np.zeros(image.pixels.shape, np.uint8), image.calibration)
    factors = np.divide(image.pixels.shape, BLANK_VOLUME_SIDE)
    resampling = np.diag([*factors, 1])
    resampling[:3, 3] = (factors - 1) / 2
    pixels = np.zeros((BLANK_VOLUME_SIDE,) * 3, image.pixels.dtype)
    return Image(pixels, image.calibration, affine=image.grid.affine @ resampling)
