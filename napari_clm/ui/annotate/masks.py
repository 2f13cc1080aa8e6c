"""Outlines as napari Labels layers: show them, paint one, or take them from the user's layer."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import QObject, Qt
from qtpy.QtWidgets import QButtonGroup, QComboBox, QDialog, QFormLayout, QSlider, QWidget
from superqt.utils import qdebounced

from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.regions import (
    LabelImage,
    build_regions,
    get_group_name,
    group_outlines,
    render_outlines,
    render_regions,
)
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.annotate.markers import VISIBLE_TABS
from napari_clm.ui.annotate.outline_style import OUTLINE_COLORS, get_outline_colors
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.layers.stray_windows import suppress_stray_windows
from napari_clm.ui.widgets.controls import (
    WARNING_COLOR,
    ActionButton,
    Menu,
    create_column,
    create_heading,
    create_label,
    create_row,
)

if TYPE_CHECKING:
    from napari.layers import Labels

    from napari_clm.api.painting import PaintedOutlines

OPACITY = 0.35  # Below the opacity at which `CanvasGuard` takes a layer to cover the image.
REDRAW_DEBOUNCE_MS = 100
MARGIN = 10
MAX_EXTENT_DEVIATION = 0.02  # An unscaled layer that differs more belongs to another image.
MAX_BRUSH_FRACTION, DEFAULT_BRUSH_FRACTION = 0.2, 0.03  # Of the image's longer side.
PAINT_MODES = {"Brush": "paint", "Eraser": "erase", "Fill": "fill", "Pan": "pan_zoom"}
INSTRUCTIONS = (
    "Paint over the whole structure, or draw around it and fill it. Its edge becomes this "
    "image's outline. Ctrl+Z on the image undoes a stroke."
)


class MaskControls(QObject):
    """The Image menu's mask commands, and the Labels layer that follows the shown outlines."""

    def __init__(self, editor: Editor, canvas: Canvas, dock: QWidget, parent: QWidget) -> None:
        super().__init__(parent)
        self._editor, self._canvas, self._dock = editor, canvas, dock
        self._layer: Labels | None = None
        self._schedule_redraw = qdebounced(self._redraw_layer, REDRAW_DEBOUNCE_MS, parent=self)
        editor.changed.connect(self._on_editor_changed)
        editor.session.events.image_changed.connect(self._redraw_layer)
        canvas.active_tab.changed.connect(self._redraw_layer)
        editor.session.events.closing.connect(self._remove_layer)

    @property
    def layer(self) -> Labels | None:
        """The layer that shows the outlines, or None if it is not in the viewer."""
        return self._layer if self._layer in self._canvas.viewer.layers else None

    def add_menu_items(self, menu: Menu) -> None:
        """Add the commands that apply to the current image."""
        from napari.layers import Labels

        session = self._editor.session
        if (image := session.navigator.image) is None or image.ndim != 2:
            return
        menu.addSeparator()
        menu.add_item("Paint an outline…", self.open_paint_dialog)
        for layer in self._canvas.viewer.layers:
            if isinstance(layer, Labels) and layer is not self._layer:
                menu.add_item(
                    f"Take outlines from the layer “{layer.name}”", partial(self.use_layer, layer)
                )
        if group_outlines(session.scheme):
            menu.add_item(
                "Show outlines as a Labels layer", self.toggle_layer, checked=self.layer is not None
            )

    def toggle_layer(self) -> None:
        """Add or remove the read-only Labels layer of the shown outlines."""
        if self.layer is not None:
            self._remove_layer()
            return
        self._layer = _add_labels_layer(self._canvas, "Masks")
        self._canvas.guard.select_own_layer()
        self._redraw_layer()

    def open_paint_dialog(self) -> PaintDialog:
        """Start painting one outline of the current image."""
        if (layer := self.layer) is not None:
            layer.visible = False
        dialog = PaintDialog(self._editor, self._canvas, self._dock)
        dialog.finished.connect(self._on_editor_changed)
        dialog.show()
        # Cover the dock, whose controls are suspended while the painted layer is selected.
        dialog.resize(self._dock.width(), self._dock.height() - 4 * MARGIN)
        dialog.move(self._dock.mapToGlobal(self._dock.rect().topLeft()))
        return dialog

    def use_layer(self, layer: Labels) -> None:
        """Turn each label of the user's `layer` into the outline with that value."""
        image = self._editor.session.navigator.image
        assert image is not None
        labels = _resample_layer(layer, image.pixels.shape, image.calibration.relative_spacing)
        show_warning = self._editor.messages.show_warning
        _submit_labels(self._editor, labels, self._canvas.guard.select_own_layer, show_warning)

    def _on_editor_changed(self) -> None:
        if self.layer is not None:
            self._schedule_redraw()

    def _redraw_layer(self) -> None:
        if (layer := self.layer) is None:
            return
        editor, scheme = self._editor, self._editor.session.scheme
        image, colors = editor.session.navigator.image, get_outline_colors(scheme)
        is_tab_visible = self._canvas.active_tab.current in VISIBLE_TABS
        layer.visible = image is not None and is_tab_visible and not editor.is_hidden
        if image is not None:
            groups = group_outlines(scheme)
            labels = render_outlines(scheme, editor.points, image.pixels.shape)
            label_colors = {label: colors[outlines[0].name] for label, outlines in groups.items()}
            _show_labels(self._canvas, layer, labels, label_colors)
            layer.editable = False

    def _remove_layer(self) -> None:
        if self.layer is not None:
            self._canvas.viewer.layers.remove(self._layer)
        self._layer = None


class PaintDialog(QDialog):
    """A modeless dialog with the tools to paint one label of the current image."""

    def __init__(self, editor: Editor, canvas: Canvas, dock: QWidget) -> None:
        super().__init__(dock, Qt.WindowType.Tool)
        self.setWindowTitle("Paint an outline")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        session, messages = editor.session, editor.messages
        assert session.navigator.current is not None and session.navigator.image is not None
        self._editor, self._canvas = editor, canvas
        self._image, self._shape = session.navigator.current, session.navigator.image.pixels.shape
        self._is_painted = self._is_closed = False
        self.layer = _add_labels_layer(canvas, "Painted outline")
        self.outline = self._create_outline_box()
        self.brush_size = QSlider(Qt.Orientation.Horizontal)
        self.brush_size.setRange(1, max(2, round(MAX_BRUSH_FRACTION * max(self._shape))))
        self.brush_size.valueChanged.connect(partial(setattr, self.layer, "brush_size"))
        self.brush_size.setValue(max(2, round(DEFAULT_BRUSH_FRACTION * max(self._shape))))
        self.mode_buttons, mode_group = {}, QButtonGroup(self)
        for text, mode in PAINT_MODES.items():
            button = ActionButton(messages, text, partial(self._set_mode, mode))
            button.setCheckable(True)
            mode_group.addButton(button)
            self.mode_buttons[mode] = button
        self.notes = create_label()
        self.notes.setStyleSheet(f"QLabel {{ color: {WARNING_COLOR}; }}")
        self.use_button = ActionButton(
            messages, "Use as the outline", self._use_layer, primary=True
        )
        form = QFormLayout()
        form.addRow("Outline", self.outline)
        form.addRow("Brush size", self.brush_size)
        layout = create_column(
            create_heading(self._image.title),
            create_label(INSTRUCTIONS),
            create_row(*self.mode_buttons.values()),
            form,
            create_row(
                ActionButton(messages, "Start from nothing", self._clear_layer),
                None,
            ),
            self.notes,
            None,
            create_row(None, ActionButton(messages, "Cancel", self.reject), self.use_button),
        )
        layout.setContentsMargins(*[MARGIN] * 4)
        self.setLayout(layout)
        self.outline.currentIndexChanged.connect(self._load_outline)
        self.layer.events.paint.connect(self._on_painted)
        session.events.image_changed.connect(self._refresh_view)
        session.events.closing.connect(self._on_session_closing)
        self._load_outline()

    def done(self, result: int) -> None:
        self._is_closed = True
        self._editor.session.events.image_changed.disconnect(self._refresh_view)
        self._editor.session.events.closing.disconnect(self._on_session_closing)
        if self.layer in self._canvas.viewer.layers:
            self._canvas.viewer.layers.remove(self.layer)
        self._canvas.guard.select_own_layer()
        super().done(result)

    def _on_session_closing(self) -> None:
        self.reject()

    def _create_outline_box(self) -> QComboBox:
        """List the scheme's labels and an unused one, selecting that of the selected landmark."""
        editor, box = self._editor, QComboBox()
        groups, index = group_outlines(editor.session.scheme), editor.selected_index
        name = None if index is None else editor.get_landmark_name(index)
        for label, outlines in groups.items():
            box.addItem(get_group_name(outlines), label)
            if any(name in outline.landmarks for outline in outlines):
                box.setCurrentIndex(box.count() - 1)
        # With one outline, the value 1 would be taken for its binary mask.
        unused_labels = set(range(1 + bool(groups), len(groups) + 3)) - groups.keys()
        box.addItem("(a new outline)", min(unused_labels))
        return box

    def _load_outline(self) -> None:
        """Fill the layer with the shown outlines of the selected label."""
        scheme, label = self._editor.session.scheme, self.outline.currentData()
        regions = [r for r in build_regions(scheme, self._editor.points) if r.label == label]
        outlines = group_outlines(scheme).get(label)
        color = get_outline_colors(scheme)[outlines[0].name] if outlines else OUTLINE_COLORS[0]
        _show_labels(self._canvas, self.layer, render_regions(regions, self._shape) > 0, {1: color})
        self.layer.selected_label, self._is_painted = 1, False
        self._set_mode("paint")
        self._refresh_view()

    def _clear_layer(self) -> None:
        self.layer.data = np.zeros_like(self.layer.data)
        self._is_painted = False
        self._set_mode("paint")
        self._refresh_view()

    def _set_mode(self, mode: str) -> None:
        self._canvas.viewer.layers.selection.active = self.layer
        self.layer.mode = mode
        self.mode_buttons[mode].setChecked(True)

    def _on_painted(self, _: object) -> None:
        self._is_painted = True
        self._refresh_view()

    def _refresh_view(self) -> None:
        current = self._editor.session.navigator.current
        is_current = current is not None and current.id == self._image.id
        if self.layer.visible != is_current:  # Any assignment resets the layer's mode.
            self.layer.visible = is_current
        self.outline.setEnabled(is_current and not self._is_painted)
        self.outline.setToolTip("" if self.outline.isEnabled() else "Use or cancel this one first.")
        reason = None if self._is_painted else "Paint on the image first."
        self.use_button.set_disabled_reason(
            reason if is_current else f"Go back to {self._image.title} first."
        )

    def _use_layer(self) -> None:
        def on_error(text: str) -> None:
            if not self._is_closed:
                self.notes.setText(text)
                self._refresh_view()

        def on_stored() -> None:
            if not self._is_closed:
                self.accept()

        labels = (self.layer.data > 0) * np.uint32(self.outline.currentData())
        self.use_button.set_disabled_reason("The outline is being matched.")
        _submit_labels(self._editor, labels, on_stored, on_error)


def _resample_layer(layer: Labels, shape: tuple[int, ...], spacing: FloatArray) -> LabelImage:
    """Return the labels that `layer` shows on an image of `shape`, whose pixels have `spacing`.

    A new layer of napari's may cover all other layers, so its grid need not be the image's.
    """
    from scipy.ndimage import affine_transform

    if layer.multiscale or layer.ndim != 2:
        raise ClmError(
            f"The layer “{layer.name}” is not a single 2-D array. Use Paint an outline instead."
        )
    labels = np.asarray(layer.data).clip(0).astype(np.uint32)
    corners = np.array([(0, 0), (1, 0), (0, 1)])
    if np.allclose([layer.data_to_world(corner) for corner in corners], corners):
        if labels.shape == shape:
            return labels  # A mask file, which has no pixel spacing.
        if not np.allclose(labels.shape, shape * spacing, rtol=MAX_EXTENT_DEVIATION):
            raise ClmError(
                f"The layer “{layer.name}” has the shape {labels.shape}, but the image has "
                f"{shape}. Use Paint an outline instead."
            )
    origin, *ends = np.array([layer.world_to_data(corner * spacing) for corner in corners])
    matrix = (np.array(ends) - origin).T
    return np.asarray(
        affine_transform(labels, matrix, origin, shape, order=0, mode="grid-constant")
    )


def _submit_labels(
    editor: Editor,
    labels: LabelImage,
    on_stored: Callable[[], None],
    on_error: Callable[[str], None],
) -> None:
    """Derive the current image's outlines from `labels` in a job, and store them."""
    from napari_clm.api import painting

    session, image = editor.session, editor.session.navigator.current
    assert image is not None
    reference = painting.build_reference(session)
    is_from_model = editor.proposed_mask | editor.landmarks.from_model
    model_points = np.where(is_from_model[:, None], editor.points, np.nan)

    def run_task(_: object) -> PaintedOutlines | ClmError:
        try:
            return painting.derive_painted_outlines(labels, image, reference, model_points)
        except ClmError as error:
            return error

    def on_success(result: PaintedOutlines | ClmError) -> None:
        if isinstance(result, ClmError):
            on_error(str(result))
            return
        painting.store_painted_outlines(session, image, result)
        session.editor.select_landmark(session.editor.get_next_unplaced_index())
        on_stored()
        text = "Placed the outline's points on the painted edge. Undo takes them out."
        editor.messages.show_message(" ".join([text, *result.notes]))

    session.jobs.submit("Matching the outline", run_task, on_success)


def _add_labels_layer(canvas: Canvas, name: str) -> Labels:
    """Add an empty Labels layer directly above the image, without moving the camera."""
    viewer, camera = canvas.viewer, canvas.viewer.scene.camera
    camera_state = (camera.center, camera.zoom)
    with suppress_stray_windows():
        layer = viewer.add_labels(np.zeros((1, 1), np.uint8), name=name, opacity=OPACITY)
    if (image_layer := canvas.image_layer.layer) is not None:
        viewer.layers.move(viewer.layers.index(layer), viewer.layers.index(image_layer) + 1)
    camera.center, camera.zoom = camera_state
    return layer


def _show_labels(canvas: Canvas, layer: Labels, labels: Any, colors: dict[int, str]) -> None:
    from napari.utils.colormaps import DirectLabelColormap

    # napari maps 8-bit and 16-bit labels to colors without compiling a kernel.
    layer.data = labels.astype(np.min_scalar_type(max(colors, default=0)))
    layer.scale = canvas.image_layer.relative_spacing
    color_dict: dict[Any, Any] = {None: "transparent"}
    layer.colormap = DirectLabelColormap(color_dict=color_dict | colors)
