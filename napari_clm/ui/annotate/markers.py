"""The canvas overlays for landmarks, outlines, uncertainty rings and names."""

from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.core.landmarks import LandmarkState
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.annotate.outline_style import make_outline_vectors, project_onto_normals
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.layers.managed_layer import ManagedLayer
from napari_clm.ui.layers.text_overlay import YELLOW, TextOverlay
from napari_clm.ui.layers.vectors import (
    get_outline_polylines,
    make_ellipse_vectors,
    make_polyline_vectors,
)
from napari_clm.ui.tabs import Tab

if TYPE_CHECKING:
    from napari_clm.ui.layers.volume_overlay import VolumeOverlay


class MarkerStyle(NamedTuple):
    """The appearance of a landmark state: `glyph` in the list, and `symbol` on the canvas."""

    label: str
    glyph: str
    symbol: str
    color: str


# Blue against orange is safe for colour-blind eyes, and the shapes differ too.
BLUE, ORANGE, GRAY = "#56b4e9", "#e69f00", "#868e96"
LINE_BLUE = "#1e90ff"  # Darker, since a thin line has no black border for contrast on gray.
PLACED = MarkerStyle("placed", "●", "disc", BLUE)
ACCEPTED = MarkerStyle("accepted", "◆", "diamond", BLUE)
ESTIMATED = MarkerStyle("estimated", "▲", "triangle_up", BLUE)
PROPOSED = MarkerStyle("proposed", "◆", "diamond", ORANGE)
PREDICTED = PROPOSED._replace(label="predicted")  # A model's point in unaccepted labels.
ABSENT = MarkerStyle("absent", "×", "x", GRAY)
UNPLACED = MarkerStyle("", "○", "ring", GRAY)

VISIBLE_TABS = (Tab.ANNOTATE, Tab.TRAIN, Tab.RESULTS)
MARKER_SIZE, DENSE_MARKER_SIZE, LINE_WIDTH = 10, 8, 1.6  # Screen pixels.
RING_SIGMAS = 2  # A one-sigma ring would be hidden by the marker.
MAX_RINGS = 30  # Only the largest are drawn; more would overlap and slow down a drag.
DENSE_LANDMARK_COUNT = 60


def get_marker_styles(editor: Editor) -> list[MarkerStyle]:
    """Return the style of each landmark, in the order of the scheme."""
    style_by_state = {
        LandmarkState.UNPLACED: UNPLACED,
        LandmarkState.ESTIMATED: ESTIMATED,
        LandmarkState.ABSENT: ABSENT,
    }
    landmarks = editor.landmarks
    model_style = ACCEPTED if editor.session.editor.labels.accepted else PREDICTED
    return [
        PROPOSED
        if is_proposed
        else style_by_state.get(state, model_style if from_model else PLACED)
        for state, from_model, is_proposed in zip(
            landmarks.states, landmarks.from_model, editor.proposed_mask, strict=True
        )
    ]


class LineOverlay:
    """A Vectors overlay whose lines keep their width on the screen."""

    def __init__(self, canvas: Canvas, tabs: Tab | tuple[Tab, ...], name: str, color: str) -> None:
        self._canvas = canvas
        self.overlay = canvas.get_overlay(tabs, name, "vectors", edge_color=color, opacity=1)
        self._vectors: FloatArray = np.empty((0, 2, 2))
        self._colors: FloatArray | str | None = None
        canvas.zoom_settled.connect(self._on_zoom)

    def show_vectors(self, vectors: FloatArray, colors: FloatArray | str | None = None) -> None:
        """Display `vectors` of shape (n, 2, ndim): a start point and a direction each."""
        self._vectors, self._colors = vectors, colors
        style = {} if colors is None else {"edge_color": colors}
        self.overlay.show_data(vectors, edge_width=LINE_WIDTH / self._canvas.zoom, **style)

    def _on_zoom(self) -> None:
        self.show_vectors(self._vectors, self._colors)


class RingOverlay(LineOverlay):
    """Uncertainty ellipses. In a volume, each pane shows the marginal of its own plane."""

    def show_rings(self, centers: FloatArray, covariances: FloatArray) -> None:
        """Display the 1-sigma outlines of (n, ndim, ndim) `covariances` at `centers`."""
        if self._canvas.volume_layer is None:
            self.show_vectors(make_ellipse_vectors(centers, covariances))
        else:
            cast("VolumeOverlay", self.overlay).show_ellipsoids(
                centers, covariances, edge_width=LINE_WIDTH / self._canvas.zoom
            )


class LandmarkOverlay:
    """Draws the editor's landmarks. `landmark_indices` maps the layer's points to the scheme."""

    def __init__(self, editor: Editor, canvas: Canvas) -> None:
        self._editor, self._canvas = editor, canvas
        self.landmark_indices: IntArray = np.empty(0, int)
        self._hovered_index: int | None = None
        self._outlines = LineOverlay(canvas, VISIBLE_TABS, "Outlines", LINE_BLUE)
        self._uncertainty_rings = RingOverlay(canvas, Tab.ANNOTATE, "Uncertainty", ORANGE)
        self._gesture_path = LineOverlay(canvas, Tab.ANNOTATE, "Tracing", YELLOW)
        self.names = TextOverlay(canvas, (Tab.ANNOTATE, Tab.RESULTS), "Names")
        self.layer: ManagedLayer = canvas.get_overlay(
            VISIBLE_TABS, "Landmarks", "points", border_color="black", border_width=0.12
        )
        self.layer.locked = True
        editor.changed.connect(self.draw_markers)
        canvas.zoom_settled.connect(self.draw_markers)
        for signal in (editor.session.events.image_changed, canvas.active_tab.changed):
            signal.connect(self._clear_hover)

    def set_hovered(self, index: int | None) -> None:
        """Show the name of the landmark at `index`, which is under the pointer; None for none."""
        if index != self._hovered_index:
            self._hovered_index = index
            self._draw_names()

    def draw_markers(self) -> None:
        """Redraw all layers from the editor's state."""
        editor, session = self._editor, self._editor.session
        self._create_layers()
        is_visible = session.navigator.image is not None and not editor.is_hidden
        self.landmark_indices = np.flatnonzero(~np.isnan(editor.points[:, 0]) & is_visible)
        polylines = get_outline_polylines(session.scheme, editor.points) if is_visible else []
        self._outlines.show_vectors(*make_outline_vectors(session.scheme, polylines))
        self._draw_uncertainty(self.landmark_indices[editor.proposed_mask[self.landmark_indices]])
        styles = get_marker_styles(editor)
        size = MARKER_SIZE if len(styles) < DENSE_LANDMARK_COUNT else DENSE_MARKER_SIZE
        self.layer.show_data(
            editor.points[self.landmark_indices],
            symbol=[styles[index].symbol for index in self.landmark_indices],
            face_color=[styles[index].color for index in self.landmark_indices],
            size=size / self._canvas.zoom,
            features=self._get_features(styles),
            canvas_size_limits=(0, size),  # Limits the size until `zoom_settled`.
        )
        self._gesture_path.show_vectors(
            make_polyline_vectors([editor.gesture.get_preview_path()] if editor.gesture else [])
        )
        self._draw_names()

    def _get_features(self, styles: list[MarkerStyle]) -> dict[str, list[str]]:
        """Return the names and origins, so that napari's CSV saves no proposal as a label."""
        origins = {PROPOSED: "predicted", PREDICTED: "predicted", ACCEPTED: "accepted"}
        names, indices = self._editor.session.scheme.landmarks, self.landmark_indices
        return {
            "name": [names[index] for index in indices],
            "origin": [origins.get(styles[index], "manual") for index in indices],
        }

    def _clear_hover(self) -> None:
        """Reset the hovered landmark, which is stale after a change of image or tab."""
        self.set_hovered(None)

    def _create_layers(self) -> None:
        """Create the layers in stacking order, early so that the first edit is not delayed."""
        for overlay in (
            self._outlines.overlay,
            self._uncertainty_rings.overlay,
            self.layer,
            self.names.overlay,
        ):
            overlay.create_empty_layer()

    def _draw_uncertainty(self, indices: IntArray) -> None:
        proposal = self._editor.proposal
        if proposal is None:
            self._uncertainty_rings.show_vectors(make_polyline_vectors([]))
            return
        ndim = proposal.points.shape[1]
        if proposal.covariance is None:
            covariances: FloatArray = proposal.sigma[:, None, None] ** 2 * np.eye(ndim) / ndim
        else:
            covariances = proposal.fit.point_covariances
        covariances = project_onto_normals(
            self._editor.session.scheme, proposal.points, covariances
        )
        ranks = np.linalg.matrix_rank(np.nan_to_num(covariances)).clip(1)
        radii = RING_SIGMAS * np.sqrt(np.einsum("naa->n", covariances) / ranks) * self._canvas.zoom
        indices = indices[radii[indices] > MARKER_SIZE / 2]  # Markers hide smaller rings.
        indices = indices[np.argsort(-radii[indices])[:MAX_RINGS]]
        self._uncertainty_rings.show_rings(
            proposal.points[indices], RING_SIGMAS**2 * covariances[indices]
        )

    def _draw_names(self) -> None:
        """Label the selected and hovered landmarks; by default no others, as text is slow."""
        editor = self._editor
        if editor.gesture is not None:
            clicks = np.reshape(editor.gesture.clicks, (-1, editor.session.scheme.ndim))
            numbers = [str(number + 1) for number in range(len(clicks))]
            self.names.show_texts(clicks, numbers, len(clicks) - 1 if numbers else None)
            return
        labeled_indices = {editor.selected_index, self._hovered_index}
        indices = [
            index
            for index in self.landmark_indices.tolist()
            if editor.shows_all_names or index in labeled_indices
            if editor.is_visible(index)  # A zoom can precede the markers of a new image.
        ]
        highlighted_index = (
            indices.index(editor.selected_index) if editor.selected_index in indices else None
        )
        self.names.show_texts(
            editor.points[indices],
            [
                name if index in labeled_indices else editor.session.scheme.get_short_label(name)
                for index in indices
                for name in [editor.get_landmark_name(index)]
            ],
            highlighted_index,
        )
