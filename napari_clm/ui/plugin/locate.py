"""The "Locate landmarks" widget."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from magicgui.widgets import CheckBox, FileEdit
from napari.components import ViewerModel

from napari_clm.core.formatting import format_count
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.landmarks import Landmarks, Origin
from napari_clm.core.parallel import map_parallel
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.core.voxel_budget import reserve_voxels
from napari_clm.io.model_file import read_model
from napari_clm.ui import recent
from napari_clm.ui.layers.stray_windows import suppress_stray_windows
from napari_clm.ui.plugin.base_widget import JOB_KEY, LayerWidget, get_path
from napari_clm.ui.plugin.geometry import get_transform_arguments, transform_points
from napari_clm.ui.plugin.layer_images import LayerImages
from napari_clm.ui.plugin.points_layer import StackLayout, build_points_layer
from napari_clm.ui.plugin.viewer_layers import list_image_layers

if TYPE_CHECKING:
    from napari.layers import Image

    from napari_clm.methods.fit import Fit
    from napari_clm.methods.model import Model


def locate_on_frames(
    model: Model,
    images: LayerImages,
    frame_indices: list[int],
    progress: Progress = ignore_progress,
) -> tuple[FloatArray, dict[str, Any]]:
    """Search the frames with the flat `frame_indices`; see `build_points_layer` for the result."""

    def locate_on_frame(index: int) -> Fit:
        source = images.get_source(index)
        with reserve_voxels(source):
            return model.locate(source.load())

    layout = StackLayout.from_images(images)
    to_file = layout.matrix @ np.linalg.inv(images.to_image)
    fits = map_parallel(locate_on_frame, frame_indices, progress, "Searching")
    records, sigmas = {}, {}
    for index, fit in zip(frame_indices, fits, strict=True):
        landmarks = Landmarks.at(transform_points(to_file, fit.points), origin=Origin.PREDICTED)
        records[index] = replace(
            layout.make_record(index, landmarks),
            needs_review=fit.review,
            review_reasons=fit.review_reasons,
        )
        sigmas[index] = fit.sigma
    return build_points_layer(f"{images.name} points", model.scheme, records, layout, sigmas)


class LocateWidget(LayerWidget):
    """Adds a Points layer with a model's landmarks on an Image layer."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.image = self.create_layer_box("Image", list_image_layers)
        self.model = FileEdit(label="Model", filter="*.clm")
        if model_paths := recent.list_paths("models"):
            self.model.value = model_paths[0]
        self.all_frames = CheckBox(text="Every image of a stack", value=True)
        self.all_frames.tooltip = "Otherwise, only the one that is displayed."
        self.build_form([self.image, self.model, self.all_frames], "Locate", self._load_model)

    def get_disabled_reason(self) -> str | None:
        if self.image.value is None:
            return "Open an image in napari."
        if get_path(self.model) is None:
            return "Choose a .clm model, or make one with Train from layers."
        return None

    def _load_model(self) -> None:
        path, layer = get_path(self.model), self.image.value
        assert path is not None
        self.jobs.submit(
            f"Reading {path.name}",
            lambda _: read_model(path),
            lambda model: self._start_search(model, path, layer),
            key=JOB_KEY,
        )

    def _start_search(self, model: Model, path: Path, layer: Image) -> None:
        recent.add_path("models", path)
        images = LayerImages.from_layer(layer, model.scheme.ndim)
        frame_indices = list(range(len(images)))
        if images.stack_shape and not self.all_frames.value:
            position = np.array(layer.world_to_data(self._viewer.dims.point))[: -images.ndim]
            indices = tuple(position.round().astype(int))
            frame_indices = [int(np.ravel_multi_index(indices, images.stack_shape, mode="clip"))]

        def add_layer(result: tuple[FloatArray, dict[str, Any]]) -> None:
            data, arguments = result
            with suppress_stray_windows():
                self._viewer.add_points(data, **arguments, **get_transform_arguments(layer))
            flagged_count = sum(arguments["features"]["review"]) // len(model.scheme)
            text = f"Located {format_count(len(model.scheme), 'landmark')} on "
            text += f"{format_count(len(frame_indices), 'image')}."
            if flagged_count:
                self.messages.show_warning(f"{text} Check the {flagged_count} with pink points.")
            else:
                self.messages.show_message(text)

        self.jobs.submit(
            "Locating landmarks",
            lambda progress: locate_on_frames(model, images, frame_indices, progress),
            add_layer,
            key=JOB_KEY,
        )
