"""napari's reader of landmark files.

napari chooses readers by file name alone, so the manifest lists only names that no other kind of
file has. `OpenLandmarksWidget` reads any format on request.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from napari.layers import Image

    from napari_clm.ui.plugin.landmark_layers import LayerData


def get_landmark_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """Return the reader of one landmark file; None for any other file, and for napari's own CSV."""
    from napari_clm.core.errors import FileError
    from napari_clm.io.formats.context import FormatContext
    from napari_clm.io.formats.image_resolver import ImageResolver
    from napari_clm.io.formats.reading import DEFAULT_OPTIONS, detect_format

    if not isinstance(path, str):
        return None
    try:
        context = FormatContext(Path(path), DEFAULT_OPTIONS, ImageResolver(Path(path).parent))
        return None if detect_format(context).name == "napari" else _read_into_current_viewer
    except FileError:
        return None


def _read_into_current_viewer(path: str) -> list[LayerData]:
    import napari
    from napari.utils.notifications import show_info

    from napari_clm.core.errors import FileError
    from napari_clm.io.formats.options import OptionError
    from napari_clm.ui.plugin.landmark_layers import (
        build_layers,
        get_default_layer,
        read_landmark_file,
    )
    from napari_clm.ui.plugin.point_features import track_inserted_layer
    from napari_clm.ui.plugin.viewer_layers import list_image_layers

    image_layers: Sequence[Image] = ()
    if (viewer := napari.current_viewer()) is not None:
        image_layers = list_image_layers(viewer)
        viewer.layers.events.inserted.connect(track_inserted_layer)
    try:
        annotations = read_landmark_file(Path(path), layer=get_default_layer(image_layers))
    except OptionError as error:
        advice = "open it with File ▸ IO Utilities ▸ Open landmarks"
        raise FileError(path, f"{error.reason}; {advice}") from error
    layers, notes = build_layers(annotations, Path(path), image_layers)
    if notes:
        show_info(" ".join(notes))
    return layers
