"""The markers that show each landmark's held-out error and whether it is searched for."""

from collections.abc import Collection

import numpy as np
from napari.utils.colormaps import ensure_colormap
from psygnal import Signal
from qtpy.QtWidgets import QLabel, QWidget

from napari_clm.project.session import Session
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.tabs import Tab
from napari_clm.ui.train.boxes import PatchScene
from napari_clm.ui.widgets.controls import create_row, escape_tooltip
from napari_clm.ui.widgets.pages import create_checkbox

COLORMAP = "plasma"
MARKER_SIZE = 11  # Screen pixels: it covers the Annotate tab's marker.
EXCLUDED_COLOR = (0.7, 0.7, 0.7, 1.0)
BORDER_WIDTHS = (0.1, 0.18)  # Of a searched and an excluded landmark, relative to the size.
UPPER_PERCENTILE = 95  # The top of the color scale, so that one failure does not compress it.
LEGEND_SIZE, LEGEND_STOP_COUNT = (70, 10), 6


class LandmarkMarks(QWidget):
    """A checkbox and a legend for the error colors; excluded landmarks are gray inside.

    The errors are the current model's if it has been scored, else the last scored model's.

    Attributes
    ----------
    errors : dict of float
        By landmark name; empty while the checkbox is off.
    unit : str
        Of `errors`.
    """

    changed = Signal()

    def __init__(self, session: Session, canvas: Canvas) -> None:
        super().__init__()
        self._session, self._canvas = session, canvas
        self._overlay = canvas.get_overlay(Tab.TRAIN, "Patch errors", "points")
        self.errors: dict[str, float] = {}
        self.unit = ""
        self._limits = (0.0, 1.0)
        self._drawn_state: object = None
        self.checkbox = create_checkbox("Held-out error", "", checked=True)
        self.low_label, self.high_label, self._bar = QLabel(), QLabel(), QLabel()
        self._bar.setFixedSize(*LEGEND_SIZE)
        self._bar.setStyleSheet(f"QLabel {{ background: {_format_gradient()}; }}")
        self.setLayout(create_row(self.checkbox, None, self.low_label, self._bar, self.high_label))
        self.checkbox.toggled.connect(self._load_errors)
        session.events.model_changed.connect(self._load_errors)
        session.events.scheme_changed.connect(self._load_errors)
        self._load_errors()

    def show_scene(self, scene: PatchScene, searched_names: Collection[str]) -> None:
        """Mark the landmarks of `scene` that have an error or are not in `searched_names`."""
        points, zoom = scene.transform.to_pixels(scene.points), self._canvas.zoom
        is_searched = np.array([name in searched_names for name in scene.names])
        errors = np.array([self.errors.get(name, np.nan) for name in scene.names])
        state = (zoom, points.tobytes(), is_searched.tobytes(), errors.tobytes(), self._limits)
        if state == self._drawn_state:  # A slider step changes only the boxes.
            return
        self._drawn_state = state
        colors = ensure_colormap(COLORMAP).map(
            np.interp(np.nan_to_num(errors), self._limits, (0, 1))
        )
        colors[np.isnan(errors)] = EXCLUDED_COLOR
        face_colors = np.where(is_searched[:, None], colors, EXCLUDED_COLOR)
        border_colors = np.where(is_searched[:, None], (0, 0, 0, 1), colors)
        is_drawn = np.isfinite(errors) | ~is_searched
        self._overlay.show_data(
            points[is_drawn],
            face_color=list(map(tuple, face_colors[is_drawn].tolist())),
            border_color=list(map(tuple, border_colors[is_drawn].tolist())),
            border_width=np.where(is_searched, *BORDER_WIDTHS)[is_drawn],
            size=MARKER_SIZE / zoom,
            canvas_size_limits=(0, MARKER_SIZE),
        )

    def hide_marks(self) -> None:
        """Hide the markers."""
        self._drawn_state = None
        self._overlay.hide()

    def _load_errors(self) -> None:
        models, errors = self._session.models, {}
        current_id = models.get_current_id()
        tooltip = "Train a model, or score one on the Models page, to color each landmark by it."
        for stored in sorted(models.list_models(), key=lambda m: (m.id != current_id, -m.id)):
            if errors := models.get_landmark_errors(stored):
                values = list(errors.values())
                low, high = min(values), float(np.percentile(values, UPPER_PERCENTILE))
                self._limits, self.unit = (low, max(high, low + 1e-6)), stored.unit or ""
                self.low_label.setText(f"{low:.1f}")
                self.high_label.setText(f"{high:.1f}+ {stored.unit}")
                tooltip = f"Color each landmark by its mean held-out error with {stored.name}."
                break
        self.checkbox.setEnabled(bool(errors))
        self.checkbox.setText("Held-out error" + ("" if errors else " (after training)"))
        self.setToolTip(escape_tooltip(tooltip))
        self.checkbox.setToolTip(self.toolTip())
        self.errors = errors if self.checkbox.isChecked() else {}
        for widget in (self.low_label, self._bar, self.high_label):
            widget.setHidden(not self.errors)
        self.changed.emit()


def _format_gradient() -> str:
    """Return `COLORMAP` as a style sheet's horizontal gradient."""
    positions = np.linspace(0, 1, LEGEND_STOP_COUNT)
    colors = (255 * ensure_colormap(COLORMAP).map(positions)[:, :3]).astype(int).tolist()
    stops = (f"stop:{x:.2f} rgb{tuple(color)}" for x, color in zip(positions, colors, strict=True))
    return f"qlineargradient(x1:0, y1:0, x2:1, y2:0, {', '.join(stops)})"
