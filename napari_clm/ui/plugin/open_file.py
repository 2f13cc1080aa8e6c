"""The "Open landmarks" widget, for the formats whose suffix other kinds of file share."""

from pathlib import Path
from typing import TYPE_CHECKING

from magicgui.widgets import FileEdit
from napari.components import ViewerModel
from napari.layers import Layer

from napari_clm.core.errors import FileError
from napari_clm.core.progress import Progress
from napari_clm.io.formats import MissingOptionError
from napari_clm.io.formats.options import OptionError
from napari_clm.ui.import_export.options_form import FormatOptionsForm
from napari_clm.ui.layers.stray_windows import suppress_stray_windows
from napari_clm.ui.plugin.base_widget import JOB_KEY, LayerWidget, get_path
from napari_clm.ui.plugin.landmark_layers import build_layers, get_default_layer, read_landmark_file
from napari_clm.ui.plugin.viewer_layers import list_image_layers

if TYPE_CHECKING:
    from napari_clm.io.formats import Annotations


class OpenLandmarksWidget(LayerWidget):
    """Opens a landmark file of any format, asking for the conventions that it does not state."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.file = FileEdit(label="File")
        self.options_form = FormatOptionsForm()
        self.file.changed.connect(self.options_form.clear_options)
        self.build_form([self.file], "Open as points", self._read_file)
        self.native.layout().insertWidget(1, self.options_form)

    def get_disabled_reason(self) -> str | None:
        return "Choose a landmark file of any format." if get_path(self.file) is None else None

    def _read_file(self) -> None:
        path, options = get_path(self.file), self.options_form.options
        assert path is not None
        layer = get_default_layer(list_image_layers(self._viewer))

        def try_reading(progress: Progress) -> Annotations | MissingOptionError:
            try:
                return read_landmark_file(path, options, layer)
            except MissingOptionError as error:
                return error
            except OptionError as error:
                raise FileError(error.path, error.reason) from error

        self.jobs.submit(
            f"Reading {path.name}",
            try_reading,
            lambda result: self._show_result(path, result),
            key=JOB_KEY,
        )

    def _show_result(self, path: Path, result: Annotations | MissingOptionError) -> None:
        if isinstance(result, MissingOptionError):
            self.options_form.add_options(result.choices)
            self.messages.show_warning(f"{path.name} {result.reason}. Choose above.")
            return
        layers, notes = build_layers(result, path, list_image_layers(self._viewer))
        with suppress_stray_windows():
            for layer_data in layers:
                self._viewer.add_layer(Layer.create(*layer_data))
        if notes:
            self.messages.show_warning(" ".join(notes))
