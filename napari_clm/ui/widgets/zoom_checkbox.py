"""A checkbox that zooms to the landmarks, since patches are small relative to an image."""

from pathlib import Path

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QCheckBox, QSizePolicy

from napari_clm.methods.training_set import can_estimate_pose
from napari_clm.project.session import Session
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.tabs import Tab

FILL_FRACTION = 0.7  # Of the canvas; the margin is for patches and displaced initial shapes.


class ZoomToLandmarksCheckBox(QCheckBox):
    """Keeps the current image's landmarks in view while it is checked and `tab` is active."""

    def __init__(self, session: Session, canvas: Canvas, tab: Tab) -> None:
        super().__init__("Close up")
        self._session, self._canvas, self._tab = session, canvas, tab
        self._is_zoom_pending = False
        self._image_path: Path | None = None
        self.setToolTip("Zoom in on the landmarks of each image.")
        self.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self.toggled.connect(self._on_toggled)
        session.events.image_changed.connect(self._on_image_changed)
        canvas.active_tab.changed.connect(self._on_tab_changed)
        session.events.proposal_changed.connect(self._on_proposal_changed)
        self._on_tab_changed()

    def _on_toggled(self, is_checked: bool) -> None:
        self._canvas.zoom_to_landmarks = is_checked
        if is_checked:
            self._zoom_to_landmarks()
        else:
            self._canvas.image_layer.fit_view()

    def _on_tab_changed(self) -> None:
        with QSignalBlocker(self):
            self.setChecked(self._canvas.zoom_to_landmarks)
        self._zoom_to_landmarks()

    @property
    def _is_active(self) -> bool:
        return self.isChecked() and self._canvas.active_tab.current is self._tab

    def _zoom_to_landmarks(self) -> None:
        if self._is_active:
            points = self._session.editor.points
            self._is_zoom_pending = not can_estimate_pose(points)
            if not self._is_zoom_pending:
                self._canvas.image_layer.fit_points(points, FILL_FRACTION)

    def _on_image_changed(self) -> None:
        """Zoom for a new file. Within a clip, zoom only if the object has left the view.

        A fixed camera keeps the motion between frames visible.
        """
        current = self._session.navigator.current
        previous_path, self._image_path = self._image_path, current.path if current else None
        if self._image_path != previous_path or self._is_object_out_of_view():
            self._zoom_to_landmarks()

    def _on_proposal_changed(self) -> None:
        """Zoom if necessary, since a proposal arrives after its image and with each new model."""
        if self._is_zoom_pending or self._is_object_out_of_view():
            self._zoom_to_landmarks()

    def _is_object_out_of_view(self) -> bool:
        return (
            self._is_active
            and can_estimate_pose(points := self._session.editor.points)
            and not self._canvas.image_layer.get_visible_mask(points).any()
        )
