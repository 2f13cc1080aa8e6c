"""The menu items that choose how intensities are displayed."""

from functools import partial

from napari_clm.ui.layers.image_layer import FULL_WINDOW, ImageLayerController
from napari_clm.ui.widgets.controls import Menu


def add_display_actions(menu: Menu, image_layer: ImageLayerController) -> None:
    """Add the choice between the file's window and an automatic one, and inversion."""
    has_file_window = image_layer.image is not None and image_layer.image.window is not None
    is_file_window = has_file_window and image_layer.uses_file_window
    is_unadjusted = image_layer.window == FULL_WINDOW
    if has_file_window:
        menu.add_item(
            "The DICOM file's window",
            partial(image_layer.reset_window, True),
            checked=is_unadjusted and is_file_window,
        )
    menu.add_item(
        "Automatic window",
        partial(image_layer.reset_window, image_layer.uses_file_window and not has_file_window),
        checked=is_unadjusted and not is_file_window,
    )
    menu.add_item("Invert\tI", image_layer.toggle_inverted, checked=image_layer.is_inverted)
