"""napari's 3-D rendering of a volume, with anatomical direction letters."""

from typing import TYPE_CHECKING

import numpy as np

from napari_clm.core.image import Image
from napari_clm.ui.layers.managed_layer import ManagedLayer, move_below_overlays
from napari_clm.ui.layers.slice_geometry import DIRECTION_LETTERS
from napari_clm.ui.layers.slice_renderer import has_orientation
from napari_clm.ui.layers.slice_sampling import resample_for_rendering

if TYPE_CHECKING:
    from napari.components import ViewerModel

VIEW_DIRECTION = (0.3, -1, -0.2)  # Slightly oblique, so that the letters A and P do not overlap.
FILL_FRACTION = 0.7
LETTER_DISTANCE = 0.65  # From the center, as a fraction of the extent along that axis.
VOLUME_STYLE = {"rgb": False, "rendering": "attenuated_mip", "attenuation": 0.05}
LETTER_STYLE = {
    "face_color": "transparent",
    "border_color": "transparent",
    "blending": "translucent_no_depth",
}


class VolumeRendering:
    """The layers of the 3-D view. napari's axes are world (x, y, z), which keeps the handedness."""

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = viewer
        self._image: Image | None = None
        self.volume = ManagedLayer(viewer, "Volume", "image", VOLUME_STYLE, ndim=3)
        self._letters = ManagedLayer(viewer, "Directions", "points", LETTER_STYLE, ndim=3)
        self.overlays = (self.volume, self._letters)

    def show_volume(self, image: Image | None, contrast_limits: tuple[float, float]) -> None:
        """Render `image`, resampled to a bounded size; with None, nothing."""
        if image is not self._image or self.volume.layer is None:
            self._image = image
            for overlay in self.overlays:
                overlay.hide()
            if image is not None:
                self._draw_layers(image)
                self.fit_camera()
        if (layer := self.volume.layer) is not None and image is not None:
            layer.contrast_limits = contrast_limits

    def fit_camera(self) -> None:
        """Show the whole volume from the front, with superior at the top."""
        if self._image is not None:
            corners = self._image.grid.corners * self._image.calibration.relative_spacing
            camera = self._viewer.scene.camera
            camera.set_view_direction(VIEW_DIRECTION, (0, 0, 1))
            camera.center = tuple(corners.mean(axis=0))
            extent = np.ptp(corners, axis=0).max()
            camera.zoom = FILL_FRACTION * min(self._viewer.canvas.size) / extent

    def close(self) -> None:
        """Remove the layers, and release the volume."""
        self._image = None
        for overlay in self.overlays:
            overlay.hide()
            overlay.remove()

    def _draw_layers(self, image: Image) -> None:
        spacing = image.calibration.relative_spacing
        samples, affine = resample_for_rendering(image.pixels, image.grid)
        self.volume.show_data(samples, affine=np.diag([*spacing, 1]) @ affine)
        move_below_overlays(self._viewer, self.volume)
        if has_orientation(image):
            corners = image.grid.corners * spacing
            offsets = np.kron(
                np.diag(np.ptp(corners, axis=0)), [[-LETTER_DISTANCE], [LETTER_DISTANCE]]
            )
            text = {"string": {"array": list("".join(DIRECTION_LETTERS))}, "color": "cyan"}
            self._letters.show_data(corners.mean(axis=0) + offsets, text=text, size=1e-3)
