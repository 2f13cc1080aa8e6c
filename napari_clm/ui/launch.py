"""Entry points of the workbench: the command line, napari's reader and its sample menu."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_clm.core.errors import ClmError

if TYPE_CHECKING:
    from napari import Viewer

    from napari_clm.ui.dock import Dock

PLUGIN_NAME, WIDGET_NAME = "napari-clm", "Landmarks"
LOCATE_WIDGET_NAME = "Locate landmarks"
NO_LAYERS = [(None,)]  # napari's return value for a reader that succeeds without layers.


def launch_workbench(path: Path | None = None) -> None:
    """Open a maximized viewer with only the canvas and the dock, and block until it closes."""
    import napari

    viewer = napari.Viewer(title="napari-clm", show=False, show_welcome_screen=False)
    dock = open_dock(viewer)
    hide_napari_docks(dock)
    if path is not None:
        dock.workbench.open_project(path)
    viewer.show()
    dock.window().showMaximized()
    napari.run()
    dock.workbench.jobs.cancel()


def open_dock(viewer: Viewer) -> Dock:
    """Show and return the dock of `viewer`, adding it if necessary."""
    dock_widget, dock = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, WIDGET_NAME)
    dock_widget.show()
    return dock


def find_dock(viewer: Viewer) -> Dock | None:
    """Return the dock of `viewer`, if it has one."""
    from napari_clm.ui.dock import Dock

    widgets = viewer.window.dock_widgets.values()
    return next((widget for widget in widgets if isinstance(widget, Dock)), None)


def hide_napari_docks(dock: Dock) -> None:
    """Hide napari's own panels, which its Window menu brings back."""
    from qtpy.QtWidgets import QDockWidget

    for panel in dock.window().findChildren(QDockWidget):
        if not panel.isAncestorOf(dock):
            panel.hide()


def get_reader(path: str | list[str]) -> Callable[[str], list[Any]] | None:
    """Return napari's reader function for one project file, or None for a list of paths."""
    return _read_project if isinstance(path, str) else None


def get_model_reader(path: str | list[str]) -> Callable[[str], list[Any]] | None:
    """Return napari's reader function for one model file, or None for a list of paths."""
    return _read_model if isinstance(path, str) else None


def open_sample(volumes: bool = False) -> list[Any]:
    """Open the 2-D sample, or with `volumes` the 3-D one, in the dock.

    napari requires layer data, so one image is returned as a preview layer, which is removed
    when the project has opened.
    """
    import napari

    from napari_clm.io.images import find_images, iter_images
    from napari_clm.io.sample import SAMPLE_IMAGES, SAMPLE_TEMPLATE, copy_sample_data
    from napari_clm.ui.layers.managed_layer import ROLE_METADATA_KEY

    if (viewer := napari.current_viewer()) is not None:
        open_dock(viewer).workbench.open_project(copy_sample_data(volumes=volumes))
    first_source = next(iter_images(SAMPLE_IMAGES))
    if volumes:
        slices = find_images(SAMPLE_TEMPLATE)
        first_source = slices[len(slices) // 2]
    return [
        (
            first_source.load().pixels,
            {"name": first_source.name, "metadata": {ROLE_METADATA_KEY: "preview"}},
            "image",
        )
    ]


def open_volume_sample() -> list[Any]:
    """Open the 3-D sample in the dock."""
    return open_sample(volumes=True)


def _get_current_viewer() -> Viewer:
    import napari

    if (viewer := napari.current_viewer()) is None:
        raise ClmError("A project or a model can only be opened in a napari window.")
    return viewer


def _read_project(path: str) -> list[Any]:
    open_dock(_get_current_viewer()).workbench.open_project(path)
    return NO_LAYERS


def _read_model(path: str) -> list[Any]:
    """Import the model into the open project or, without one, offer it for locating landmarks."""
    viewer = _get_current_viewer()
    if (dock := find_dock(viewer)) is not None and dock.workbench.session is not None:
        dock.workbench.open_project(path)
    else:
        dock_widget, widget = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, LOCATE_WIDGET_NAME)
        dock_widget.show()
        widget.model.value = path
    return NO_LAYERS
