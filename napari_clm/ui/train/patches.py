"""The Patches page of the Train tab."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

from qtpy.QtWidgets import QSizePolicy, QStackedWidget, QVBoxLayout

from napari_clm.analysis.patch_preview import PatchPreview, build_patch_preview
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.landmarks import reorder_rows
from napari_clm.core.progress import Progress
from napari_clm.methods.pyramid import PixelTransform
from napari_clm.methods.settings import get_width_and_height
from napari_clm.methods.training_set import TrainingSet, can_estimate_pose
from napari_clm.project.session import Session
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.messages import Messages
from napari_clm.ui.train.boxes import PatchBoxes, PatchScene
from napari_clm.ui.train.landmark_marks import LandmarkMarks
from napari_clm.ui.train.landmark_tree import LandmarkTree
from napari_clm.ui.train.levels import LevelComboBox, Levels
from napari_clm.ui.train.patch_tool import PatchTool, Resizer
from napari_clm.ui.train.preview import PreviewPanel
from napari_clm.ui.train.settings_model import SettingsModel
from napari_clm.ui.train.size_controls import SizeControls
from napari_clm.ui.train.subset import SubsetControls
from napari_clm.ui.train.suggest import SuggestPanel
from napari_clm.ui.train.training import get_training_disabled_reason
from napari_clm.ui.widgets.controls import create_label, create_row
from napari_clm.ui.widgets.pages import Page
from napari_clm.ui.widgets.wide_dock import WideDock

WIDE_DOCK_HEIGHT, NARROW_PREVIEW_HEIGHT = 250, 118
MAX_WIDGET_HEIGHT = 2**24 - 1  # Qt's value for no limit.
LOAD_JOB, PREVIEW_JOB = "reading for the patches", "patch preview"


class PatchesPage(Page):
    """Edit the searched landmarks and their patch sizes, with a preview of one patch."""

    title = "Patches"

    def __init__(
        self, session: Session, canvas: Canvas, messages: Messages, settings_model: SettingsModel
    ) -> None:
        super().__init__(
            session,
            messages,
            settings_model.changed,
            session.events.image_changed,
            session.events.proposal_changed,
        )
        self._canvas, self._settings_model = canvas, settings_model
        self._training_set: TrainingSet | None = None
        self._name_by_digest: dict[str, str] = {}
        self._preview_landmark: str | None = None
        self._sliced_landmark: tuple[object, str] | None = None
        self.tree = LandmarkTree()
        self.tree.setMinimumHeight(60)
        self.tree.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored)
        self.boxes = PatchBoxes(canvas)
        self.marks = LandmarkMarks(session, canvas)
        self.tool = PatchTool(canvas, self._start_resize)
        self.subset = SubsetControls(session, messages, settings_model, self.tree, self.tool)
        self.sizes = SizeControls(messages, settings_model, session.scheme.ndim)
        self.level = LevelComboBox(session)
        self.count_label = create_label(muted=True)
        self.count_label.setWordWrap(False)
        self.preview = PreviewPanel(session.scheme.ndim)
        stack = QStackedWidget()
        stack.addWidget(self.preview)
        self.suggest_panel = SuggestPanel(session, messages, settings_model, stack)
        self.wide_dock = WideDock(canvas.viewer, "Patches", stack, WIDE_DOCK_HEIGHT)
        self.suggest_panel.button_row.addWidget(self.wide_dock.button)

        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(3)
        layout.addWidget(self.subset)
        layout.addWidget(self.tree, stretch=1)
        layout.addWidget(self.marks)
        layout.addWidget(self.sizes)
        layout.addLayout(create_row(self.level, self.count_label))
        layout.addWidget(self.wide_dock)
        layout.addWidget(self.suggest_panel)

        self.tree.itemSelectionChanged.connect(self._on_selection)
        self.tool.clicked.connect(self.tree.select_landmark)
        self.marks.changed.connect(self._show_errors)
        self.sizes.link_checkbox.toggled.connect(self._on_link)
        self.wide_dock.toggled.connect(self._set_wide)
        self._set_wide(False)
        self.level.activated.connect(self.refresh_view)
        self.level.level_changed.connect(self.invalidate)
        settings_model.resized.connect(self._on_resize)
        canvas.zoom_settled.connect(self.draw_overlays)
        for signal in (
            session.events.labels_changed,
            session.events.images_changed,
            session.events.scheme_changed,
        ):
            signal.connect(self._clear_training_set)

    def get_unavailable_reason(self) -> str | None:
        return get_training_disabled_reason(self.session)

    def refresh_view(self) -> None:
        scheme = self.session.scheme
        self.tree.show_scheme(scheme, self._settings_model.settings)
        self.tree.show_errors(self.marks.errors, self.marks.unit)
        self.sizes.show_options(scheme)
        self.subset.set_training_set(self._training_set)
        self._on_selection()

    def draw_overlays(self) -> None:
        if not self.active:
            return
        training_set, image, points = (
            self._training_set,
            self.session.navigator.image,
            self._get_points(),
        )
        if training_set is None:
            self.hide_overlays()
            self.count_label.clear()
            return
        method, settings = self._settings_model.method, self._settings_model.settings
        shape, scheme = training_set.shape, training_set.scheme
        if image is None or points is None:
            levels = method.compute_patch_layout(
                shape, scheme, settings, training_set.imputed_points[0]
            )
            self.level.set_levels(method, levels, shape.resolution)
            self.hide_overlays()
            self.count_label.setText("This image has no points.")
            return
        transform = PixelTransform.from_image(image)
        points = shape.impute_points(transform.to_isotropic(points))
        levels = method.compute_patch_layout(shape, scheme, settings, points)
        self.level.set_levels(method, levels, shape.resolution)
        patches = levels[self.level.currentIndex()]
        selected, focused = (
            {
                scheme.index_by_name[name]
                for name in self._settings_model.include_symmetric(names)
                if name in scheme.index_by_name
            }
            for names in (self.tree.selection or (), [self._preview_landmark or ""])
        )
        scene = PatchScene(transform, scheme.landmarks, points, patches, selected, focused)
        self.tool.scene = scene
        self.boxes.show_scene(scene)
        self.marks.show_scene(scene, set(settings.landmarks or scheme.landmarks))
        self._move_slices(scene)
        self._show_counts(levels)

    def hide_overlays(self) -> None:
        self.tool.scene = self._sliced_landmark = None
        self.boxes.hide()
        self.marks.hide_marks()

    def _show_counts(self, levels: Levels) -> None:
        index = self.level.currentIndex()
        pixel_counts = [sum(prod(patch.shape) for patch in level) for level in levels]
        unit = "pixels" if self.session.scheme.ndim == 2 else "voxels"
        count, total = len(levels[index]), len(levels[-1])
        self.count_label.setText(
            f"{count} of {total} patches"
            if count < total
            else f"{count} patch{'es' * (count != 1)}, {pixel_counts[index]:,} {unit}"
        )
        self.count_label.setToolTip(
            f"In the model's own {unit}: {sum(pixel_counts):,} on all levels. A larger patch has "
            "coarser ones, not more. Crowded landmarks join at finer levels."
        )

    def _move_slices(self, scene: PatchScene) -> None:
        """Move a volume's three slices to the previewed landmark, when it or the volume changes."""
        volume_layer, name = self._canvas.volume_layer, self._preview_landmark
        if volume_layer is None or name is None or name not in scene.names:
            return
        if (key := (id(volume_layer.image), name)) != self._sliced_landmark:
            self._sliced_landmark = key
            point = scene.transform.to_pixels(scene.points[scene.names.index(name)])
            volume_layer.move_crosshair(point)
            if not volume_layer.get_visible_mask(point[None])[0]:
                volume_layer.scroll_to_point(point)

    def _set_wide(self, is_wide: bool) -> None:
        self.preview.set_wide(is_wide)
        self.wide_dock.content.setMinimumHeight(NARROW_PREVIEW_HEIGHT)
        self.wide_dock.content.setMaximumHeight(
            MAX_WIDGET_HEIGHT if is_wide else NARROW_PREVIEW_HEIGHT
        )

    def _show_errors(self) -> None:
        self.tree.show_errors(self.marks.errors, self.marks.unit)
        self.draw_overlays()

    def _get_points(self) -> FloatArray | None:
        """Return the displayed points in training order, or None if they determine no pose."""
        if self._training_set is None:
            return None
        names = self.session.scheme.landmarks
        points = reorder_rows(
            self.session.editor.points, names, self._training_set.scheme.landmarks
        )
        return points if can_estimate_pose(points) else None

    def _clear_training_set(self) -> None:
        self._training_set = None
        self.session.jobs.cancel(LOAD_JOB)
        self.invalidate()

    def _load_training_set(self) -> None:
        if self.session.jobs.is_running(LOAD_JOB):
            return
        data, cache = self.session.data.get_dataset(), self.session.models.sample_cache

        def run_task(progress: Progress) -> tuple[TrainingSet, dict[str, str]]:
            training_set = TrainingSet.from_dataset(data, progress, cache)
            return training_set, {
                example.source.digest: example.source.name for example in data.examples
            }

        def on_success(result: tuple[TrainingSet, dict[str, str]]) -> None:
            self._training_set, self._name_by_digest = result
            self.invalidate()

        self._submit_preview_job(LOAD_JOB, run_task, on_success)

    def _on_selection(self) -> None:
        selection = self.tree.selection
        names = selection or self.session.scheme.landmarks
        if selection is None:  # Preview a landmark that has a patch.
            names = self._settings_model.settings.landmarks or names
        if self._preview_landmark not in names:
            self._preview_landmark = names[0]
        self._on_resize()
        self.suggest_panel.show_landmark(self._preview_landmark)
        self._start_preview()

    def _on_resize(self) -> None:
        self.sizes.show_sizes(self.session.scheme, self.tree.selection)
        self.tree.show_sizes(self._settings_model.settings)
        self.draw_overlays()

    def _on_link(self, linked: bool) -> None:
        self._settings_model.linked = linked
        self.draw_overlays()

    def _start_resize(self, name: str) -> Resizer:
        settings = self._settings_model.settings
        width, height = get_width_and_height(settings.patch_sizes.get(name, settings.patch_size))

        def resize_patches(width_factor: float | None, height_factor: float | None) -> None:
            if self.tree.selection is None:
                self.tree.select_landmark(name)
            self._settings_model.resize_patches(
                self.tree.selection,
                width=None if width_factor is None else width * width_factor,
                height=None if height_factor is None else height * height_factor,
            )

        return resize_patches

    def _start_preview(self) -> None:
        training_set, name, points = (
            self._training_set,
            self._preview_landmark or "",
            self._get_points(),
        )
        image, current, jobs = (
            self.session.navigator.image,
            self.session.navigator.current,
            self.session.jobs,
        )
        jobs.cancel(PREVIEW_JOB)
        if training_set is None:
            self.preview.show_placeholder("Reading the images…", busy=True)
            self._load_training_set()
            return
        if name not in training_set.scheme.index_by_name:
            self.preview.show_placeholder(f"{name} is on no accepted image")
            return
        method, settings = self._settings_model.method, self._settings_model.settings
        landmark, level = training_set.scheme.index_by_name[name], self.level.currentIndex()

        def build_preview(_: Progress) -> PatchPreview | None:
            held_out_digest = current.digest if current and image else None
            return build_patch_preview(
                training_set, method, settings, landmark, level, held_out_digest
            )

        def on_preview_built(preview: PatchPreview | None) -> None:
            if preview is None:
                self.preview.show_placeholder(f"{name} has no patch at this level")
                return
            self.preview.show_samples(
                name, preview, [self._name_by_digest[digest] for digest in preview.digests]
            )
            if image is None or points is None:
                self.preview.show_status("The response needs an image with points")
            elif not preview.held_out:
                self.preview.show_status("The response needs a second image")
            else:
                point = training_set.shape.impute_points(points)[landmark]
                show = partial(self.preview.show_response, name, point, image.calibration)
                self._submit_preview_job(
                    PREVIEW_JOB, partial(preview.compute_response, image, points), show
                )

        self.preview.show_status(f"{name}: trying it…", busy=True)
        self._submit_preview_job(PREVIEW_JOB, build_preview, on_preview_built)

    def _submit_preview_job(
        self, key: str, task: Callable[[Progress], Any], on_success: Callable[[Any], None]
    ) -> None:
        """Submit a preview job; clear the busy indicator if it fails and none is pending."""
        jobs = self.session.jobs

        def on_finished() -> None:
            is_pending = job.cancelled or jobs.is_running(LOAD_JOB) or jobs.is_running(PREVIEW_JOB)
            if not is_pending and not self.preview.busy_indicator.isHidden():
                self.preview.show_status("No preview")

        job = jobs.submit(key, task, on_success, key=key, quiet=True, on_finished=on_finished)
