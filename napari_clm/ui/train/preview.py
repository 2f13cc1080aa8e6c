"""The panel that previews one landmark's patch."""

import numpy as np
from qtpy.QtWidgets import QComboBox, QProgressBar, QWidget
from scipy.ndimage import zoom

from napari_clm.analysis.patch_preview import MAX_IMAGES, PatchPreview, find_peak
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Calibration
from napari_clm.methods.fit import Patch
from napari_clm.ui.layers.slice_geometry import PLANE_AXES, Plane
from napari_clm.ui.train.thumbnails import ThumbnailGrid
from napari_clm.ui.widgets.controls import create_column, create_label, create_row
from napari_clm.ui.widgets.gallery import (
    CaptionedImage,
    create_blank_pixmap,
    draw_polylines,
    render_pixmap,
)
from napari_clm.ui.widgets.plots import get_series_color

IMAGE_SIDES = {False: 66, True: 128}  # By whether the panel is in the wide dock.
BUSY_INDICATOR_SIZE = (48, 10)
CROSS = 0.09 * np.array([[[-1, 0], [1, 0]], [[0, -1], [0, 1]]])


class PreviewPanel(QWidget):
    """Show a landmark's training patches, their mean and its response on a held-out image.

    A volume's patches are shown as their middle slices in one plane, and its response as the
    maximum along that plane's normal.
    """

    def __init__(self, ndim: int) -> None:
        super().__init__()
        self._side = IMAGE_SIDES[False]
        self._titles: list[str] = []
        self._point: FloatArray = np.zeros(ndim)
        self.heading = create_label()
        self.heading.setWordWrap(False)  # Wrapping would resize the tree above.
        self.plane = QComboBox()
        self.plane.addItems(list(Plane))
        self.plane.setToolTip("The plane in which the patches are cut.")
        self.plane.currentIndexChanged.connect(self._render_images)
        self.samples = ThumbnailGrid()
        self.mean = CaptionedImage(self._side, "mean")
        self.mean.setToolTip(
            f"Of this patch in up to {MAX_IMAGES} training images. A sharp mean is a patch that "
            "looks alike in all."
        )
        self.response = CaptionedImage(self._side, "response")
        self.response.setToolTip(
            "How well each place near the landmark matches, on an image that was left out of a "
            "small trial training. One bright spot on the cross is a distinctive patch; a ridge "
            "can slide."
        )
        self.patch_preview: PatchPreview | None = None
        self.response_patch: Patch | None = None
        self.busy_indicator = QProgressBar(maximum=0, textVisible=False)  # Indeterminate mode.
        self.busy_indicator.setFixedSize(*BUSY_INDICATOR_SIZE)
        heading_row = create_row(self.heading, self.busy_indicator, self.plane)
        image_row = create_row(self.samples, self.mean, self.response)
        layout = create_column(heading_row, image_row)
        for row in (heading_row, image_row):
            row.setStretch(0, 1)
        layout.setStretch(1, 1)
        layout.setSpacing(2)
        self.setLayout(layout)
        self.busy_indicator.hide()
        self.plane.setHidden(ndim == 2)

    def set_wide(self, is_wide: bool) -> None:
        """Size the images for the wide dock, or for the plugin's own."""
        self._side = IMAGE_SIDES[is_wide]
        self._render_images()

    def show_status(self, text: str, *, busy: bool = False) -> None:
        """Set the heading to `text`, and show the progress indicator if `busy`."""
        self.heading.setText(text)
        self.busy_indicator.setVisible(busy)

    def show_placeholder(self, text: str, *, busy: bool = False) -> None:
        """Clear the images, and show `text` as the reason."""
        self.patch_preview = self.response_patch = None
        self.show_status(text, busy=busy)
        self._render_images()

    def show_samples(self, name: str, preview: PatchPreview, titles: list[str]) -> None:
        """Show the samples and their mean, which are ready before the response is computed."""
        self.patch_preview, self.response_patch, self._titles = preview, None, titles
        self.show_status(f"{name}: trying it…", busy=True)
        self._render_images()

    def show_response(
        self, name: str, point: FloatArray, calibration: Calibration, response: Patch | None
    ) -> None:
        """Show the response map, and the distance from its peak to `point`.

        `point`, shape (ndim,), is the landmark's position on the held-out image, and `calibration`
        is that image's.
        """
        self.response_patch, self._point = response, point
        if response is None or response.values is None:
            self.show_status(f"{name}: no response map of its own")
            return
        self._render_images()
        calibration = calibration.resolve_for_points(point)
        peak_error = np.linalg.norm((find_peak(response) - point) * calibration.unit_spacing)
        description = (
            f"{peak_error:.1f} {calibration.unit} off" if peak_error > 1e-6 else "on the point"
        )
        self.show_status(f"{name}: peak {description}")

    def _render_images(self) -> None:
        preview, response, thumbnails = self.patch_preview, self.response_patch, []
        mean = heatmap = create_blank_pixmap(self._side)
        if preview is not None:
            thumbnails = [self._cut_patch(values, preview.spacing) for values in preview.samples]
            mean = render_pixmap(self._cut_patch(preview.mean, preview.spacing), self._side)
        if response is not None and response.values is not None:
            spacing = np.linalg.norm(response.axes, axis=0)
            offset = np.linalg.solve(response.axes, self._point - response.center) * spacing
            offset /= (spacing * response.shape).max()
            if len(offset) == 3:
                values = self._orient_volume(response.values).max(axis=2)
                offset = self._get_plane_axes()[:2] @ offset
            else:
                values = _stretch_image(response.values, spacing)
            heatmap = render_pixmap(values, self._side, "inferno")
            draw_polylines(heatmap, offset + CROSS, get_series_color(0))
        self.samples.set_thumbnails(thumbnails, self._titles)
        self.mean.image_label.setPixmap(mean)
        self.response.image_label.setPixmap(heatmap)

    def _cut_patch(self, values: FloatArray, spacing: FloatArray) -> FloatArray:
        """Return the 2-D image of a patch whose elements have the (ndim,) `spacing`."""
        if values.ndim == 2:
            return _stretch_image(values, spacing)
        return self._orient_volume(values)[:, :, len(values) // 2]

    def _get_plane_axes(self) -> FloatArray:
        return PLANE_AXES[Plane(self.plane.currentText())]

    def _orient_volume(self, values: FloatArray) -> FloatArray:
        """Reorder (x, y, z) `values` to the (down, right, normal) axes of the selected plane."""
        axes = self._get_plane_axes()
        flipped_axes = tuple(np.flatnonzero(axes.sum(axis=1) < 0).tolist())
        return np.flip(values.transpose(abs(axes).argmax(axis=1)), flipped_axes)


def _stretch_image(values: FloatArray, spacing: FloatArray) -> FloatArray:
    """Resample 2-D `values` with the (2,) element `spacing` to square elements."""
    return np.asarray(zoom(values, spacing / spacing.min(), order=1, mode="nearest"))
