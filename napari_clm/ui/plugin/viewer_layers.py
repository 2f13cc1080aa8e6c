"""List the user's layers, as opposed to those that the dock draws."""

from itertools import pairwise

from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer, Points, Shapes

from napari_clm.ui.layers.managed_layer import ROLE_METADATA_KEY


def list_image_layers(viewer: ViewerModel) -> list[Image]:
    """List the user's Image layers, topmost first."""
    return [layer for layer in _list_user_layers(viewer) if isinstance(layer, Image)]


def list_label_layers(viewer: ViewerModel) -> list[Layer]:
    """List the user's Points, Shapes and Labels layers, topmost first."""
    layers = _list_user_layers(viewer)
    return [layer for layer in layers if isinstance(layer, Points | Shapes | Labels)]


def list_layer_pairs(viewer: ViewerModel) -> list[tuple[Image, Layer]]:
    """List each Image layer that has a layer of labels directly above it, with that layer."""
    layers, label_layers = _list_user_layers(viewer)[::-1], list_label_layers(viewer)
    return [
        (lower, upper)
        for lower, upper in pairwise(layers)
        if isinstance(lower, Image) and upper in label_layers
    ]


def _list_user_layers(viewer: ViewerModel) -> list[Layer]:
    return [layer for layer in viewer.layers if ROLE_METADATA_KEY not in layer.metadata][::-1]
