"""Choose a line, and draw the current subject's other time points on the current image."""

import numpy as np
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QLabel, QWidget

from napari_clm.analysis.study_statistics import Study
from napari_clm.analysis.superimposition import (
    LineLike,
    Superimposition,
    list_line_names,
    select_subject_records,
    superimpose_records,
)
from napari_clm.core.errors import ClmError
from napari_clm.core.scheme import Scheme
from napari_clm.project.records import ProjectImage
from napari_clm.ui.annotate.markers import LineOverlay
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.layers.vectors import make_polyline_vectors
from napari_clm.ui.results.views import CompactComboBox
from napari_clm.ui.tabs import Tab
from napari_clm.ui.widgets.controls import create_row
from napari_clm.ui.widgets.plots import HIGHLIGHT_COLOR, SERIES_COLORS

CROSS_HALF_LENGTH = 5  # Screen pixels.


class SuperimpositionControls(QWidget):
    """The choice of a named line or of two landmarks, and the overlays that show the result."""

    changed = Signal()

    def __init__(self, canvas: Canvas) -> None:
        super().__init__()
        self._canvas, self._scheme = canvas, Scheme()
        self._is_drawn = False
        self._current = LineOverlay(canvas, Tab.RESULTS, "This time point", SERIES_COLORS[0])
        self._others = LineOverlay(canvas, Tab.RESULTS, "Other time points", HIGHLIGHT_COLOR)
        self.first = CompactComboBox("A line, or the landmark that all time points share.")
        self.second = CompactComboBox("The landmark that gives the line its direction.")
        layout = create_row(QLabel("On"), self.first, self.second)
        layout.setStretch(1, 1)
        layout.setStretch(2, 1)
        self.setLayout(layout)
        self.first.activated.connect(self._on_line_chosen)
        self.second.activated.connect(self._on_line_chosen)

    @property
    def line(self) -> LineLike:
        """The chosen line's name, or its two landmarks."""
        first: str = self.first.currentData()
        return (first, self.second.currentData()) if first in self._scheme.index_by_name else first

    def set_scheme(self, scheme: Scheme) -> None:
        """Offer the lines and landmarks of `scheme`."""
        if scheme == self._scheme:
            return
        self._scheme = scheme
        landmarks = {name: name for name in scheme.landmarks}
        self.first.set_choices({f"{n} (line)": n for n in list_line_names(scheme)} | landmarks)
        self.second.set_choices(landmarks)
        if self.first.currentData() == self.second.currentData():
            self.second.setCurrentIndex(int(self.second.currentIndex() == 0))
        self.second.setVisible(isinstance(self.line, tuple))

    def draw_subject(self, study: Study, image: ProjectImage) -> tuple[Superimposition, str]:
        """Draw the subject of `image` on it, or raise `ClmError` with the reason why not.

        Returns the superimposition in the frame of the first time point, and a legend.
        """
        self.hide_overlays()
        if image.group is None:
            raise ClmError("This image has no subject. Set it under “Subjects…”.")
        scheme, records = study.measurements.scheme, select_subject_records(study, image.group)
        result = superimpose_records(scheme, records, self.line)
        keys = [(record.image, record.frame) for record in records]
        if (image.name, image.frame) not in keys:
            return result, f"{result.title}. Open {records[0].image} to see it drawn."
        current_index = keys.index((image.name, image.frame))
        drawn = superimpose_records(scheme, records, self.line, current_index)
        current = drawn.tracings[current_index]
        calibration, points = current.record.calibration, current.record.landmarks.points
        assert calibration is not None
        spacing = calibration.resolve_for_points(points).unit_spacing
        others = [tracing for tracing in drawn.tracings if tracing is not current]
        arms = self._canvas.from_screen(np.array([(1.0, 1.0), (1.0, -1.0)]) * CROSS_HALF_LENGTH)
        lines = [line / spacing for tracing in others for line in drawn.list_polylines(tracing)]
        lines += [
            np.array([point - arm, point + arm])
            for tracing in others
            for point in tracing.points / spacing
            for arm in arms
        ]
        self._is_drawn = True
        self._others.show_vectors(make_polyline_vectors(lines))
        self._current.show_vectors(
            make_polyline_vectors([line / spacing for line in drawn.list_polylines(current)])
        )
        labels = ", ".join(tracing.label for tracing in others)
        return result, (
            f"{result.title}, without scaling. Blue: {current.label}. Orange: {labels}. "
            "The table gives each point's movement along and across the line."
        )

    def hide_overlays(self) -> None:
        """Remove the tracings from the canvas."""
        if self._is_drawn:  # Otherwise drawing nothing would add the layers.
            for overlay in (self._current, self._others):
                overlay.show_vectors(make_polyline_vectors([]))
        self._is_drawn = False

    def _on_line_chosen(self) -> None:
        self.second.setVisible(isinstance(self.line, tuple))
        self.changed.emit()
