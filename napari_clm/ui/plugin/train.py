"""The "Train from layers" widget."""

from dataclasses import replace
from typing import TYPE_CHECKING

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, ComboBox, FileEdit
from napari.components import ViewerModel

from napari_clm.api.models import get_model_warnings
from napari_clm.core.errors import ClmError
from napari_clm.core.example import Dataset, Example
from napari_clm.core.formatting import format_count
from napari_clm.core.progress import Progress, scale_progress
from napari_clm.io.atomic import validate_output_path
from napari_clm.io.formats import Annotations
from napari_clm.io.model_file import write_model
from napari_clm.methods.registry import DEFAULT_METHOD, get_method
from napari_clm.ui import recent
from napari_clm.ui.plugin.base_widget import JOB_KEY, NDIM_CHOICES, LayerWidget, get_path
from napari_clm.ui.plugin.layer_images import LayerImages
from napari_clm.ui.plugin.layer_labels import LayerLabels, read_annotations
from napari_clm.ui.plugin.locate import LocateWidget
from napari_clm.ui.plugin.viewer_layers import (
    list_image_layers,
    list_label_layers,
    list_layer_pairs,
)
from napari_clm.ui.widgets.controls import confirm_action

if TYPE_CHECKING:
    from napari_clm.methods.model import Model

READING_FRACTION = 0.1


def build_dataset(annotations: Annotations) -> tuple[Dataset, list[str]]:
    """Return the examples of `annotations` without unchecked predictions, and notes."""
    records, notes = annotations.records, list(annotations.notes)
    if predicted_count := sum(int(record.landmarks.is_predicted.sum()) for record in records):
        notes.append(f"Left out {format_count(predicted_count, 'unchecked prediction')}.")
    records = tuple(
        replace(record, landmarks=record.landmarks.select_points(~record.landmarks.is_predicted))
        for record in records
    )
    examples = tuple(
        Example(record.file, record.landmarks, regions=record.regions)
        for record in records
        if record.file and record.landmarks.has_position.any()
    )
    if not examples:
        raise ClmError(
            "The layer holds only a model's predictions, which are not labels. Correct and "
            "accept them with Layers ▸ Annotate ▸ Start a study from layers."
        )
    return Dataset(annotations.scheme, examples), notes


class TrainWidget(LayerWidget):
    """Trains the default method on Image layers and their labels, and saves the model."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.image = self.create_layer_box("Image", list_image_layers)
        self.label_layer = self.create_layer_box("Labels", list_label_layers)
        self.label_layer.tooltip = "A Points, Shapes or Labels layer."
        self.all_pairs = CheckBox(text="Every image and the layer above it")
        self.all_pairs.tooltip = "For images that are separate layers, each with its own labels."
        self.all_pairs.changed.connect(self._on_all_pairs_changed)
        self.ndim = ComboBox(label="Landmarks", choices=NDIM_CHOICES)
        self.output = FileEdit(label="Save as", mode=FileDialogMode.OPTIONAL_FILE, filter="*.clm")
        fields = [self.image, self.label_layer, self.all_pairs, self.ndim, self.output]
        self.build_form(fields, "Train", self._start_training)

    def get_disabled_reason(self) -> str | None:
        if self.image.value is None:
            return "Open an image in napari."
        if self.label_layer.value is None:
            return "Mark the image in a Points, Shapes or Labels layer."
        if self.all_pairs.value and not list_layer_pairs(self._viewer):
            return "Move each image's labels directly above it in the layer list."
        return "Name the model's file." if get_path(self.output) is None else None

    def _on_all_pairs_changed(self, is_checked: bool) -> None:
        self.image.enabled = self.label_layer.enabled = not is_checked

    def _start_training(self) -> None:
        path = get_path(self.output)
        assert path is not None
        path = path if path.suffix.lower() == ".clm" else path.with_name(f"{path.name}.clm")
        validate_output_path(path)
        layer_pairs = [(self.image.value, self.label_layer.value)]
        if self.all_pairs.value:
            layer_pairs = list_layer_pairs(self._viewer)
        labels = [LayerLabels.from_layer(layer, image) for image, layer in layer_pairs]
        ndim = self.ndim.value or max(layer_labels.infer_ndim() for layer_labels in labels)
        images = [LayerImages.from_layer(image, ndim) for image, _ in layer_pairs]
        if path.exists() and not confirm_action(self.native, f"Replace {path.name}?"):
            return

        def train_and_save(progress: Progress) -> tuple[Model, list[str]]:
            annotations = read_annotations(
                list(zip(images, labels, strict=True)),
                scale_progress(progress, 0, READING_FRACTION),
            )
            dataset, notes = build_dataset(annotations)
            training_progress = scale_progress(progress, READING_FRACTION, 1)
            model = get_method(DEFAULT_METHOD).train(dataset, None, training_progress)
            progress(1, "Saving")
            write_model(model, path)
            return model, notes + get_model_warnings(model, dataset.scheme)

        def on_success(result: tuple[Model, list[str]]) -> None:
            model, notes = result
            recent.add_path("models", path)
            window = getattr(self._viewer, "window", None)
            for widget in window.dock_widgets.values() if window else ():
                if isinstance(widget, LocateWidget):
                    widget.model.value = path
            summary = (
                f"Saved {path.name}: {format_count(len(model.scheme), f'{ndim}-D landmark')} from "
                f"{format_count(len(model.training_images), 'image')}. Use it in Locate landmarks."
            )
            show = self.messages.show_warning if notes else self.messages.show_message
            show(" ".join([summary, *notes]))

        self.jobs.submit("Training", train_and_save, on_success, key=JOB_KEY)
