"""The overlays that draw patch boxes, on an image or on a volume's slices."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from qtpy.QtGui import QColor

from napari_clm.analysis.mosaic import compute_patch_corners
from napari_clm.core.frozen_model import BoolArray, FloatArray
from napari_clm.methods.fit import Patch
from napari_clm.methods.pyramid import PixelTransform
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.layers.vectors import make_box_vectors, make_dashed_vectors
from napari_clm.ui.tabs import Tab
from napari_clm.ui.widgets.plots import HIGHLIGHT_COLOR

LINE_WIDTH, FOCUS_LINE_WIDTH, HANDLE_SIZE = 1.2, 3.0, 7  # Screen pixels.
# The boxes' opacity is divided by the root of the mean number of boxes that cover a landmark.
OPACITY_RANGE = (0.3, 0.9)
WINDOW_OPACITY = 0.6
BOX_COLOR = "#2196f3"  # Visible on both white and black pixels.
_UNIT_DIAMOND = np.array([[-0.5, 0], [0, 0.5], [0.5, 0], [0, -0.5]])
_UNIT_CUBE = np.array(list(product((-0.5, 0.5), repeat=3)))


@dataclass(frozen=True, eq=False)
class PatchScene:
    """The patches on the current image. Landmarks are indices into `names`.

    Attributes
    ----------
    points : (n, ndim) ndarray
        Of all landmarks. They and `patches` are in the isotropic coordinates of `transform`.
    patches : sequence of Patch
        Of the searched landmarks, at one level.
    selected, focused : collection of int
        The landmarks that the sliders resize, and those of them that have handles.
    """

    transform: PixelTransform
    names: Sequence[str]
    points: FloatArray
    patches: Sequence[Patch]
    selected: Collection[int]
    focused: Collection[int]

    @property
    def focused_patches(self) -> list[Patch]:
        return [patch for patch in self.patches if patch.landmark in self.focused]

    def compute_corners(self, patches: Sequence[Patch], *, window: bool = False) -> FloatArray:
        """Return the (patches, 4, 2) or (patches, 8, 3) corners, in pixel or world coordinates.

        With `window`, they are those of the search windows.
        """
        if self.points.shape[1] == 2:
            return self.transform.to_pixels(compute_patch_corners(patches, window=window))
        corners = [
            patch.center
            + _UNIT_CUBE * (patch.shape + 2 * window * np.array(patch.search_radius)) @ patch.axes.T
            for patch in patches
        ]
        return self.transform.to_pixels(np.reshape(corners, (-1, 8, 3)))

    def compute_coverage(self, points: FloatArray) -> BoolArray:
        """Return the (patches, k) mask of the patches that contain each of (k, ndim) `points`."""
        if not self.patches:
            return np.zeros((0, len(points)), dtype=bool)
        offsets = points - np.array([patch.center for patch in self.patches])[:, None]
        edges = np.array([patch.axes * patch.shape for patch in self.patches])
        is_inside = (abs(offsets @ np.linalg.inv(edges).mT) <= 0.5).all(axis=-1)
        is_inside[[patch.landmark is None for patch in self.patches]] = False
        return np.asarray(is_inside)


class PatchBoxes:
    """Draw a `PatchScene`: focused patches bold, and the others fainter where they overlap."""

    def __init__(self, canvas: Canvas) -> None:
        self._canvas = canvas
        self._lines = canvas.get_overlay(Tab.TRAIN, "Patches", "vectors", opacity=1)
        # In 2-D this stays empty: updating a second napari layer would double a slider step.
        self._focus_lines = canvas.get_overlay(Tab.TRAIN, "Selected patch", "vectors", opacity=1)

    def show_scene(self, scene: PatchScene) -> None:
        """Replace the boxes with those of `scene`."""
        corners, colors = scene.compute_corners(scene.patches), _compute_box_colors(scene)
        focused = scene.compute_corners(scene.focused_patches)
        windows = scene.compute_corners(scene.focused_patches, window=True)
        screen_pixel = 1 / self._canvas.zoom
        highlight = np.array(QColor(HIGHLIGHT_COLOR).getRgbF())
        if self._canvas.volume_layer is not None:
            colors = np.vstack(
                [colors, np.tile(np.append(highlight[:3], WINDOW_OPACITY), (len(windows), 1))]
            )
            self._canvas.get_volume_overlay(Tab.TRAIN, self._lines.name, "vectors").show_boxes(
                np.concatenate([corners, windows]),
                edge_width=LINE_WIDTH * screen_pixel,
                edge_color=list(map(tuple, colors.tolist())),
            )
            self._canvas.get_volume_overlay(
                Tab.TRAIN, self._focus_lines.name, "vectors"
            ).show_boxes(
                focused, edge_width=FOCUS_LINE_WIDTH * screen_pixel, edge_color=HIGHLIGHT_COLOR
            )
            return
        focus_vectors = np.concatenate(
            [self._make_bold_vectors(focused), make_dashed_vectors(make_box_vectors(windows))]
        )
        self._lines.show_data(
            np.concatenate([make_box_vectors(corners), focus_vectors]),
            edge_width=LINE_WIDTH * screen_pixel,
            edge_color=np.vstack(
                [colors.repeat(4, axis=0), np.tile(highlight, (len(focus_vectors), 1))]
            ),
        )

    def hide(self) -> None:
        """Hide the boxes."""
        self._lines.hide()
        self._focus_lines.hide()

    def _make_bold_vectors(self, boxes: FloatArray) -> FloatArray:
        """Return displaced copies of (k, 4, 2) `boxes` and their handles: a layer has one width."""
        diamond = self._canvas.from_screen(_UNIT_DIAMOND)
        handles = boxes.reshape(-1, 1, 2) + HANDLE_SIZE * diamond
        offsets = (FOCUS_LINE_WIDTH - LINE_WIDTH) * diamond[:, None, None]
        return make_box_vectors((np.concatenate([boxes, handles]) + offsets).reshape(-1, 4, 2))


def _compute_box_colors(scene: PatchScene) -> FloatArray:
    """Return the (patches, 4) RGBA color of each patch."""
    palette = np.array([QColor(name).getRgbF() for name in (BOX_COLOR, HIGHLIGHT_COLOR)])
    colors = palette[[int(patch.landmark in scene.selected) for patch in scene.patches]]
    if not scene.patches:
        return colors
    coverage = scene.compute_coverage(np.array([patch.center for patch in scene.patches]))
    # One opacity for all, in coarse steps, so that most slider steps leave the colors unchanged.
    opacity = 1 / np.sqrt(max(coverage.sum(axis=0).mean(), 1))
    colors[:, 3] = np.clip(round(opacity * 5) / 5, *OPACITY_RANGE)
    return colors
