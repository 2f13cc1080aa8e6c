"""The Measures page: live values of the scheme's measurements, and the image's calibration."""

from functools import partial

from qtpy.QtCore import QEvent, Qt
from qtpy.QtWidgets import QComboBox, QWidget

from napari_clm.analysis.measurements import MeasurementResult, get_selection_columns, measure_image
from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.core.scheme import Measurement
from napari_clm.ui.annotate.calibration import CalibrationDialog, Ruler, format_spacing
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.annotate.geometry_dialogs import MeasurementDialog
from napari_clm.ui.annotate.magnification import MagnificationDialog
from napari_clm.ui.annotate.magnifier import PointerMagnifier
from napari_clm.ui.annotate.measurement_overlay import MeasurementOverlay
from napari_clm.ui.annotate.voxel_size import VoxelSizeDialog
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.tabs import Tab
from napari_clm.ui.widgets.controls import (
    WARNING_COLOR,
    ActionButton,
    Menu,
    create_column,
    create_label,
    create_row,
)
from napari_clm.ui.widgets.table import TableRow, TextTable
from napari_clm.ui.widgets.zoom_checkbox import ZoomToLandmarksCheckBox

ALL_MEASUREMENTS = ""
NORM_COLUMN = 3
VALUE_WIDTH, NORM_WIDTH = 84, 84  # Screen pixels.


def format_calibration(calibration: Calibration) -> str:
    """Describe the pixel size and its source in one line for the user."""
    if calibration.source is CalibrationSource.NONE:
        unit = "pixels" if len(calibration.spacing) == 2 else "voxels"
        return f"Not calibrated: lengths are in {unit}."
    if len(calibration.spacing) == 3 and calibration.source is CalibrationSource.GIVEN:
        return f"{' × '.join(f'{size:.4g}' for size in calibration.spacing)} mm a voxel, as given."
    if len(calibration.spacing) == 3:
        return f"Lengths are in mm, from the {calibration.label}."
    if len({region.spacing for region in calibration.regions}) > 1:
        return "Each ultrasound region has its own scale. Keep a measurement within one region."
    return f"{format_spacing(calibration)} a pixel, from the {calibration.label}."


class _PageZoomCheckBox(ZoomToLandmarksCheckBox):
    """Acts only while its page is shown, so that it never zooms while points are being placed."""

    @property
    def _is_active(self) -> bool:
        return super()._is_active and self.isVisible()


class MeasurementsPage(QWidget):
    """Lists one analysis. While visible, it has the selected measurement drawn, else all."""

    title = "Measures"

    def __init__(self, editor: Editor, canvas: Canvas, overlay: MeasurementOverlay) -> None:
        super().__init__()
        self._editor, self._canvas = editor, canvas
        messages = editor.messages
        self._selected_name = ""
        self._known_names: set[str] = set()
        self._overlay, self.values = overlay, overlay.labels
        self.selections = create_label()
        self.analysis = QComboBox()
        self.analysis.setToolTip("The analysis to list and to draw.")
        self.analysis.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.analysis.activated.connect(lambda: self._update_measurements())
        self._ruler = Ruler(editor, canvas, self)
        self.calibration, self.note = create_label(), create_label(muted=True)
        self.calibrate_button = Menu(self, messages, self._populate_calibration_menu).create_button(
            "Calibrate"
        )
        self.add_button = ActionButton(messages, "New measurement…", self._add_measurement)
        self.table = TextTable.create_status_list(VALUE_WIDTH, NORM_WIDTH)
        self.table.row_clicked.connect(self._on_row_clicked)
        calibration_column = create_column(
            self.calibration,
            None,
            create_row(self.calibrate_button, None),
            create_row(self.add_button, None),
        )
        self.zoom_checkbox = _PageZoomCheckBox(editor.session, canvas, Tab.ANNOTATE)
        analysis_row = create_row(self.analysis, self.zoom_checkbox)
        top_row = create_row(calibration_column)
        if canvas.volume_layer is None:
            top_row.setStretch(0, 1)
            top_row.insertWidget(0, PointerMagnifier(editor, canvas), 1)
        else:
            self.zoom_checkbox.hide()
        layout = create_column(top_row, analysis_row, self.table, self.selections, self.note)
        layout.setStretch(2, 1)
        self.setLayout(layout)
        canvas.active_tab.changed.connect(self._update_measurements)
        editor.changed.connect(self._update_measurements)
        editor.session.events.scheme_changed.connect(self._on_scheme_changed)
        self._on_scheme_changed()

    def event(self, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.ShowToParent, QEvent.Type.HideToParent):
            self._update_measurements()
        return bool(super().event(event))

    def measure_ruler(self) -> None:
        """Start the two-click ruler calibration."""
        self._ruler.start_gesture()

    def _add_measurement(self) -> None:
        MeasurementDialog(self, self._editor)

    def _on_row_clicked(self, index: int) -> None:
        name = self._list_measurement_names()[index]
        self._selected_name = "" if name == self._selected_name else name
        self._update_measurements()

    def _list_measurement_names(self) -> list[str]:
        scheme = self._editor.session.scheme
        return list(scheme.analyses.get(self.analysis.currentData(), scheme.measurement_by_name))

    def _on_scheme_changed(self) -> None:
        """Refill the analyses. The chosen one stays, unless it would hide a new measurement."""
        scheme, analysis = self._editor.session.scheme, self.analysis.currentData()
        new_names = set(scheme.measurement_by_name) - self._known_names
        if analysis not in (ALL_MEASUREMENTS, *scheme.analyses) or not self._known_names:
            analysis = next(iter(scheme.analyses), ALL_MEASUREMENTS)
        elif len(new_names) == 1 and new_names.isdisjoint(scheme.analyses.get(analysis, ())):
            analysis = ALL_MEASUREMENTS
        self._known_names = set(scheme.measurement_by_name)
        self.analysis.clear()
        for name in scheme.analyses:
            self.analysis.addItem(name, name)
        self.analysis.addItem("All measurements", ALL_MEASUREMENTS)
        self.analysis.setCurrentIndex(self.analysis.findData(analysis))
        self.analysis.setEnabled(bool(scheme.analyses))
        self._update_measurements()

    def _populate_calibration_menu(self, menu: Menu) -> None:
        session = self._editor.session
        assert session.navigator.current is not None
        if session.scheme.ndim == 3:
            menu.add_item(
                "By typing the voxel size…", lambda: VoxelSizeDialog(self, session).open()
            )
        else:
            menu.add_item("With two clicks on a ruler", self.measure_ruler)
            menu.add_item(
                "By typing the pixel size…", lambda: CalibrationDialog(self, session).open()
            )
            menu.add_item(
                "Correct magnification…", lambda: MagnificationDialog(self, session).open()
            )
        menu.add_item(
            "Go back to the file's own",
            partial(session.data.update_images, [session.navigator.current.id], calibration=None),
            enabled=session.navigator.current.calibration is not None,
        )
        if session.data.pixel_size is not None:
            menu.add_item(
                "Forget the project's pixel size", partial(session.data.set_pixel_size, None)
            )

    def _update_measurements(self) -> None:
        editor, session = self._editor, self._editor.session
        scheme, image = session.scheme, session.navigator.image
        results = {}
        if image and not self.isHidden() and self._canvas.active_tab.current is Tab.ANNOTATE:
            results = {r.name: r for r in measure_image(scheme, editor.points, image.calibration)}
            self.calibration.setText(format_calibration(image.calibration))
        if self._canvas.active_tab.current is Tab.ANNOTATE:
            self._canvas.image_layer.set_corner_text(self.calibration.text() if results else "")
        self.calibrate_button.set_disabled_reason(None if image else "This image cannot be read.")
        if image and image.ndim == 3:
            self.calibrate_button.setVisible(image.calibration.source is not CalibrationSource.FILE)
        names = self._list_measurement_names()
        rows = [
            _make_row(results[name], scheme.measurement_by_name[name]) for name in names if results
        ]
        self.table.update_rows(len(rows), rows.__getitem__)
        is_selected = self._selected_name in names and bool(rows)
        self.table.highlight_row(names.index(self._selected_name) if is_selected else None)
        self.table.setColumnHidden(NORM_COLUMN, not any(row.cells[NORM_COLUMN] for row in rows))
        selections = [
            f"{heading}: {results[name].selection}"
            for name, heading in get_selection_columns(scheme).items()
            if rows and name in names and results[name].selection
        ]
        self.selections.setText("\n".join(selections))
        self.selections.setVisible(bool(selections))
        if not rows:
            self.note.setText("This scheme has no measurements yet.")
        elif editor.proposed_mask.any():
            self.note.setText("These rest on points that you have not accepted yet.")
        elif self.table.isColumnHidden(NORM_COLUMN):
            self.note.setText("Click one to see it alone on the image.")
        else:
            self.note.setText("Norms are in brackets. Click a row to see it alone.")
        if is_selected:
            self._overlay.request_drawing(self, [self._selected_name])
        else:
            self._overlay.request_drawing(self, names)


def _make_row(result: MeasurementResult, measurement: Measurement) -> TableRow:
    """Return the row of a measurement. An arrow marks a value outside the norm's limits."""
    norm = result.norm
    lines = [measurement.name, measurement.description]
    if norm:
        lines += [f"Norm: {norm.text} {result.unit}".strip(), norm.population]
    elif measurement.norm:
        lines.append("Calibrate the image to compare this with its norm.")
    lines += [
        f"Source: {s}" for s in dict.fromkeys([measurement.source, norm and norm.source]) if s
    ]
    glyph = ("↓", "", "↑")[norm.compare_value(result.value) + 1] if norm else ""
    cells = (glyph, result.name, result.text, f"({norm.text})" if norm else "")
    return TableRow(cells, WARNING_COLOR, "\n".join(filter(None, lines)))
