"""The Cascade page of the Inspect tab."""

from functools import partial

import numpy as np
from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QDoubleSpinBox, QLabel

from napari_clm.analysis.inspection.cascade_comparison import (
    CascadeComparison,
    compute_training_errors,
)
from napari_clm.analysis.inspection.cascade_subsets import (
    StageImage,
    describe_subsets,
    load_stage_images,
)
from napari_clm.core.errors import ClmError
from napari_clm.core.example import get_display_name
from napari_clm.core.formatting import format_count
from napari_clm.core.progress import Progress
from napari_clm.methods.fit import StageResult
from napari_clm.methods.model import Model
from napari_clm.methods.modes import get_shape_modes
from napari_clm.project.session import Session
from napari_clm.ui.inspect.cascade_tables import CascadeTables
from napari_clm.ui.inspect.layers import InspectFrame, InspectLayers, drop_missing_points
from napari_clm.ui.inspect.mode_views import ModeScatter
from napari_clm.ui.inspect.page import ModelPage
from napari_clm.ui.inspect.stage_table import StageTable
from napari_clm.ui.inspect.stage_view import PruningPlot, StageGallery, StageView
from napari_clm.ui.inspect.wide_panel import WidePanel
from napari_clm.ui.messages import Messages
from napari_clm.ui.train.training import add_model, start_training
from napari_clm.ui.widgets.controls import (
    ActionButton,
    Menu,
    create_column,
    create_heading,
    create_label,
    create_row,
    wrap_layout,
)
from napari_clm.ui.widgets.number_input import configure_number_boxes
from napari_clm.ui.widgets.plots import get_series_color
from napari_clm.ui.widgets.slider import create_float_slider

MAX_ACCEPTANCE = 3.0
COMPARISON_JOB = "cascade comparison"


class CascadePage(ModelPage):
    """Show the stages of a cascade, and edit its thresholds and training subsets."""

    title = "Cascade"

    def __init__(self, session: Session, messages: Messages, layers: InspectLayers) -> None:
        super().__init__(session, messages, layers)
        self.stage_results: tuple[StageResult, ...] = ()
        self.stage = 0
        self.comparison: CascadeComparison | None = None
        self._descriptions: list[str] = []
        self._displayed_model: Model | None = None
        self._stage_images: dict[str, StageImage] = {}
        self._trained_stage_by_digest: dict[str, int] = {}
        self._stage_by_digest: dict[str, int] = {}
        self.table = StageTable()
        self.result_label = create_label()
        self.acceptance = create_float_slider(
            1, 0, MAX_ACCEPTANCE, 0.01, "More lets earlier stages answer for more images."
        )
        self.save_button = ActionButton(
            messages, "Keep", self._save_model, "Save as a new model with these thresholds."
        )
        self.stage_heading = create_heading("")
        self.move_menu = Menu(self, messages, self._populate_move_menu)
        self.move_button = self.move_menu.create_button(
            "Move to", "Put the selected images in another subset."
        )
        self.description = create_label()
        self.view, self.gallery = StageView(), StageGallery()
        self.gallery_heading = create_heading("")
        self._gallery_box = wrap_layout(
            create_column(create_row(self.gallery_heading, self.move_button), self.gallery)
        )
        self._gallery_layout = create_column(self._gallery_box)
        self.evidence = create_label()
        self.compare_button = ActionButton(
            messages,
            "Compare with one model",
            self._compare_with_baseline,
            "Cross-validate these subsets against a single model of all the images.",
        )
        self.tables = CascadeTables()
        self.wide = WidePanel(
            self.canvas.viewer,
            "Cascade",
            self.tables,
            "Show all subsets, their errors and their images in a wide panel below the image.",
        )
        self.save_menu = Menu(self, messages, self._populate_save_menu)
        figure_button = self.save_menu.create_button("Save", "A figure, for a paper or a talk.")
        self.scatter = ModeScatter(messages, session.data.output_directory, height=170)
        self.pruning_plot = PruningPlot(messages, session.data.output_directory)
        self.error_threshold = QDoubleSpinBox(maximum=1e4, singleStep=0.1, suffix=" px")
        self.error_threshold.setToolTip(
            "The paper's C_th: subsets are pruned until their mean error is under this."
        )
        self.error_threshold.setMinimumWidth(110)
        configure_number_boxes(self.error_threshold)
        self.retrain_button = ActionButton(
            messages,
            "Retrain",
            self._retrain_model,
            "Train a new cascade, with the changes made here.",
        )
        self.setLayout(
            create_column(
                self.table,
                self.result_label,
                create_row(QLabel("Thresholds ×"), self.acceptance.native, self.save_button),
                create_row(QLabel("Subset error"), self.error_threshold, self.retrain_button),
                self.evidence,
                create_row(self.compare_button, self.wide.button, figure_button),
                self.stage_heading,
                self.description,
                self.view,
                create_heading("Training images by subset"),
                self.scatter,
                create_heading("Pruning"),
                self.pruning_plot,
                self._gallery_layout,
                self.wide,
                None,
            )
        )
        self.table.currentCellChanged.connect(lambda _, stage: self.select_stage(stage))
        self.acceptance.changed.connect(self._show_thresholds)
        self.gallery.itemDoubleClicked.connect(
            lambda: self._open_image(self.gallery.selected_digests[-1])
        )
        self.gallery.itemSelectionChanged.connect(self._update_controls)
        self.wide.toggled.connect(self._on_wide_toggled)
        self.scatter.picked.connect(
            lambda index: self._open_image(self.model.training_images[index])
        )

    @property
    def thresholds(self) -> list[float]:
        """Each stage's threshold, scaled by the slider; infinite for the last stage."""
        return [
            *(
                threshold * self.acceptance.value
                for threshold in self.model.cascade_thresholds.thresholds
            ),
            np.inf,
        ]

    @property
    def accepted_stage(self) -> int:
        """The index of the first stage whose distance on this image is within its threshold."""
        pairs = zip(self.stage_results, self.thresholds, strict=True)
        accepted = (result.stage for result, threshold in pairs if result.distance <= threshold)
        return next(accepted, len(self.stage_results) - 1)

    def get_unavailable_reason(self) -> str | None:
        return super().get_unavailable_reason() or (
            None
            if self.model.stages
            else "The current model has no stages. Press Cascade on the Train tab."
        )

    def refresh_view(self) -> None:
        cascade, image = self.model, self.image
        self.stage_results = ()
        if cascade is not self._displayed_model:
            self._load_cascade(cascade)
        self._show_thresholds()
        self._show_scatter()

        def on_success(stage_results: tuple[StageResult, ...]) -> None:
            if self.session.models.current is cascade and self.session.navigator.image is image:
                self.stage_results = stage_results
                self._show_thresholds()

        self.session.jobs.submit(
            "Trying every stage",
            lambda _: cascade.with_acceptance(0).locate(image).attempts,
            on_success,
            key="cascade attempts",
            quiet=True,
        )

    def select_stage(self, stage: int) -> None:
        """Show the training images, pruning history and fit of the stage at index `stage`."""
        self.stage, stages = stage, self.model.stages
        with QSignalBlocker(self.table):
            self.table.selectColumn(stage)
        digests = [digest for digest, index in self._stage_by_digest.items() if index == stage]
        self.stage_heading.setText(f"Stage {stage + 1}: {format_count(len(digests), 'image')}")
        self.gallery_heading.setText(f"Images of stage {stage + 1}")
        self.description.setText(self._descriptions[stage] if self._descriptions else "")
        images = {d: self._stage_images[d] for d in digests if d in self._stage_images}
        self.view.show_stage(stages[stage], stage, list(images.values()))
        self.gallery.show_images(images)
        self.pruning_plot.show_stages(stages, stage, self.model.cascade_thresholds.error_threshold)
        self._update_controls()
        self.draw_overlays()

    def move_images(self, digests: list[str], stage: int) -> None:
        """Reassign the images `digests` from the selected stage to `stage`, for retraining."""
        stage_by_digest = self._stage_by_digest | dict.fromkeys(digests, stage)
        if self.stage not in stage_by_digest.values():
            raise ClmError("A stage must keep at least one image.")
        self._stage_by_digest = stage_by_digest
        self.select_stage(self.stage)
        self._show_scatter()

    def draw_overlays(self) -> None:
        if not self.active:
            return
        if not self.stage_results:
            self.layers.hide()
            return
        points, labels = self.stage_results[self.stage].points, drop_missing_points(self.labels)
        self.layers.show_frame(
            InspectFrame(self.model.scheme, points, get_series_color(self.stage), labels=labels)
        )

    def _load_cascade(self, cascade: Model) -> None:
        self._displayed_model, self._stage_images = cascade, {}
        self.comparison, self._descriptions = None, []
        self.session.jobs.cancel(COMPARISON_JOB)
        self._stage_by_digest = self._trained_stage_by_digest = {
            digest: index
            for index, stage in enumerate(cascade.stages)
            for digest in stage.model.training_images
        }
        self.table.show_stages(cascade.stages)
        with self.acceptance.changed.blocked():
            self.acceptance.max = max(MAX_ACCEPTANCE, cascade.cascade_thresholds.acceptance)
            self.acceptance.value = cascade.cascade_thresholds.acceptance
        fixed = cascade.cascade_thresholds.error_threshold is None
        self.error_threshold.setSpecialValueText("fixed subsets" if fixed else "automatic")
        self.error_threshold.setValue(cascade.cascade_thresholds.error_threshold or 0)
        self.select_stage(0)
        self._show_shapes()
        data, cache = self.session.data.get_dataset(), self.session.models.sample_cache

        def run_task(progress: Progress) -> tuple[dict[str, StageImage], list[str]]:
            stage_images = load_stage_images(data, progress, cache) if data.examples else {}
            return stage_images, describe_subsets(cascade, stage_images)

        def on_success(result: tuple[dict[str, StageImage], list[str]]) -> None:
            if self.session.models.current is cascade:
                self._stage_images, self._descriptions = result
                self.select_stage(self.stage)
                self._show_scatter()
                self._show_shapes()

        self.session.jobs.submit("Reading images", run_task, on_success, key="cascade members")

    def _show_thresholds(self) -> None:
        stage = self.accepted_stage if self.stage_results else None
        self.table.show_thresholds(
            [result.distance for result in self.stage_results], self.thresholds, stage
        )
        self._show_evidence()
        unchanged = np.isclose(self.acceptance.value, self.model.cascade_thresholds.acceptance)
        self.save_button.set_disabled_reason("Move the slider first." if unchanged else None)
        if stage is None:
            self.result_label.setText("Trying every stage on this image…")
            self.draw_overlays()
            return
        text = f"Stage {stage + 1} answers for this image."
        if len(self.stage_results) == 1:
            text = "No subset split off. Lower the subset error, or “least subset” in Settings."
        self.result_label.setText(text)
        if stage == self.stage:
            self.draw_overlays()
        else:
            self.select_stage(stage)

    def _show_evidence(self) -> None:
        comparison, acceptance = self.comparison, self.acceptance.value
        self.table.show_answer_counts(
            comparison.count_answers(acceptance).tolist() if comparison else None
        )
        self.compare_button.set_disabled_reason(
            "The result is shown above." if comparison else None
        )
        text = "Compare to see whether the cascade helps on held-out images."
        if comparison is not None:
            text = comparison.format_summary(acceptance)
        elif errors := compute_training_errors(self.model):
            text = (
                f"Training error: {errors[1]:.2f} px by each image's own stage, {errors[0]:.2f} by "
                f"a single model. {text}"
            )
        self.evidence.setText(text)
        self.evidence.setToolTip(comparison.protocol if comparison else "")
        if self.wide.is_open:
            self.tables.show_errors(self.model, comparison, acceptance)

    def _compare_with_baseline(self) -> None:
        cascade, data = self.model, self.session.data.get_dataset()
        cache = self.session.models.sample_cache

        def on_success(comparison: CascadeComparison) -> None:
            if self.session.models.current is cascade:
                self.comparison = comparison
                self._show_evidence()

        task = partial(CascadeComparison.from_cross_validation, cascade, data, cache=cache)
        self.session.jobs.submit("Comparing", task, on_success, key=COMPARISON_JOB)

    def _on_wide_toggled(self, is_wide: bool) -> None:
        (self.tables.images_layout if is_wide else self._gallery_layout).addWidget(
            self._gallery_box
        )
        self._gallery_box.show()
        self.gallery.set_wide(is_wide)
        if is_wide and self.active:
            self._show_shapes()
            self._show_evidence()

    def _show_shapes(self) -> None:
        if self.wide.is_open:
            self.tables.show_shapes(self.model, self._stage_images, self._descriptions)

    def _populate_save_menu(self, menu: Menu) -> None:
        from napari_clm.analysis.inspection import model_figures

        model, modes = self.model, get_shape_modes(self.model.shape)
        draw_stages = partial(model_figures.draw_stage_shapes, model)
        draw_scatter = partial(
            model_figures.draw_score_scatter, model, modes, self.scatter.mode_numbers
        )
        menu.add_item("Stages' shape modes…", partial(self.save_drawing, "stages", draw_stages))
        menu.add_item("Scatter by subset…", partial(self.save_drawing, "subsets", draw_scatter))

    def _show_scatter(self) -> None:
        digests = self.model.training_images
        sources = [
            self._stage_images[d].source if d in self._stage_images else None for d in digests
        ]
        current = self.session.navigator.current
        self.scatter.show_modes(
            get_shape_modes(self.model.shape),
            [get_display_name(source) if source else "not in the project" for source in sources],
            [get_series_color(self._stage_by_digest.get(digest, -1)) for digest in digests],
            sources.index(current) if current in sources else None,
        )

    def _update_controls(self) -> None:
        self.move_button.set_disabled_reason(
            None if self.gallery.selected_digests else "Select thumbnails first."
        )
        moved_count = sum(
            self._stage_by_digest[digest] != index
            for digest, index in self._trained_stage_by_digest.items()
        )
        self.retrain_button.setText(f"Retrain, {moved_count} moved" if moved_count else "Retrain")
        self.error_threshold.setEnabled(not moved_count)

    def _populate_move_menu(self, menu: Menu) -> None:
        for index in range(len(self.model.stages)):
            move = partial(self.move_images, self.gallery.selected_digests, index)
            menu.add_item(f"Stage {index + 1}", move, enabled=index != self.stage)

    def _open_image(self, digest: str) -> None:
        self.open_training_image(
            self._stage_images[digest].source if digest in self._stage_images else None
        )

    def _save_model(self) -> None:
        model = self.model.with_acceptance(self.acceptance.value)
        add_model(self.session, self.messages, model)

    def _retrain_model(self) -> None:
        model = self.model.with_acceptance(self.acceptance.value)
        settings, threshold = model.settings, self.error_threshold.value()
        if self._stage_by_digest != self._trained_stage_by_digest:
            subsets = [
                [digest for digest, index in self._stage_by_digest.items() if index == stage]
                for stage in range(len(model.stages) - 1)
            ]
            settings = model.make_stage_settings(subsets)
        elif threshold != round(model.cascade_thresholds.error_threshold or 0, 2):
            settings = model.make_stage_settings(error_threshold=threshold or None)
        start_training(self.session, self.messages, type(model), settings)
