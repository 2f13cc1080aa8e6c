"""The "Start a study from layers" widget."""

from magicgui.types import FileDialogMode
from magicgui.widgets import ComboBox, FileEdit
from napari import Viewer

from napari_clm.core.errors import ClmError
from napari_clm.project.volume_mode import VolumeMode
from napari_clm.ui.launch import open_dock
from napari_clm.ui.plugin.base_widget import JOB_KEY, NDIM_CHOICES, LayerWidget, get_path
from napari_clm.ui.plugin.layer_images import LayerImages
from napari_clm.ui.plugin.layer_labels import LayerLabels
from napari_clm.ui.plugin.study_files import write_study
from napari_clm.ui.plugin.viewer_layers import list_image_layers, list_label_layers

UNIT_CHOICES = [("The layer's units", 0.0), ("mm", 1.0), ("µm", 1e-3)]


class StudyWidget(LayerWidget):
    """Stores an Image layer and its labels in a new directory, and opens that in the dock."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self.image = self.create_layer_box("Image", list_image_layers)
        self.label_layer = self.create_layer_box("Labels", list_label_layers, nullable=True)
        self.label_layer.tooltip = "Optional: a Points, Shapes or Labels layer."
        self.ndim = ComboBox(label="Landmarks", choices=NDIM_CHOICES)
        self.unit = ComboBox(label="Scale is in", choices=UNIT_CHOICES)
        self.unit.tooltip = "For a layer that has a scale, but whose units are pixels."
        self.directory = FileEdit(label="New folder", mode=FileDialogMode.EXISTING_DIRECTORY)
        self.directory.tooltip = "It receives a copy of the images, and the project."
        fields = [self.image, self.label_layer, self.ndim, self.unit, self.directory]
        self.build_form(fields, "Start the study", self._store_layers)

    def get_disabled_reason(self) -> str | None:
        if self.image.value is None:
            return "Open an image in napari."
        return "Name a new or empty folder." if get_path(self.directory) is None else None

    def _store_layers(self) -> None:
        directory, layer = get_path(self.directory), self.image.value
        assert directory is not None
        label_layer = self.label_layer.value
        labels = None if label_layer is None else LayerLabels.from_layer(label_layer, layer)
        ndim = self.ndim.value or (labels.infer_ndim() if labels else layer.ndim == 2 and 2)
        if not ndim:
            raise ClmError(f"“{layer.name}” may be a volume or a stack of images. Set “Landmarks”.")
        images = LayerImages.from_layer(layer, ndim, self.unit.value)

        def open_study(notes: tuple[str, ...]) -> None:
            viewer: Viewer = self._viewer
            workbench = open_dock(viewer).workbench

            def hide_source_layers() -> None:
                """Hide the layers, which would show around the study's copy of their image."""
                for source_layer in (layer, label_layer):
                    if source_layer is not None:
                        source_layer.visible = False
                workbench.canvas.guard.restore_canvas()
                workbench.canvas.image_layer.fit_view()
                if notes:
                    workbench.messages.show_warning(" ".join(notes))

            mode = VolumeMode.VOLUMES if ndim == 3 else VolumeMode.FRAMES
            workbench.open_project(directory, mode, hide_source_layers)

        self.jobs.submit(
            "Storing the layers",
            lambda progress: write_study(directory.absolute(), images, labels, progress),
            open_study,
            key=JOB_KEY,
        )
