"""The dialogs that define a measurement or a construction, by clicks on the image or by name."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, takewhile

import numpy as np
from pydantic import ValidationError
from qtpy.QtCore import QPoint
from qtpy.QtWidgets import QComboBox, QLineEdit, QWidget

from napari_clm.analysis.geometry import SchemeGeometry, compute_direction, compute_normal
from napari_clm.analysis.measurements import find_side_landmark, get_axis_scales, measure_image
from napari_clm.core import scheme_edits
from napari_clm.core.errors import ClmError, format_validation_error
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Calibration
from napari_clm.core.scheme import Construction, Measurement, Norm, Scheme
from napari_clm.core.scheme_kinds import (
    CONSTRUCTION_KINDS,
    KINDS,
    MEASUREMENT_KINDS,
    OperandType,
    group_operands,
)
from napari_clm.project.actions import Action, ActionType
from napari_clm.ui.annotate.dialogs import FormDialog, set_wrapped_text
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.annotate.gestures import SelectionGesture
from napari_clm.ui.annotate.operand_form import OperandForm
from napari_clm.ui.widgets.controls import create_label, wrap_scroll_area

MAX_SIGNED_ANGLE = 160  # Degrees. Beyond it, subjects fall on both sides of the wrap at 180.
MAX_CLICK_DISTANCE = 0.1  # From a point, as a fraction of the landmarks' extent.
MAX_OPERAND_FORM_HEIGHT = 240  # Screen pixels; a longer form scrolls.


class _GeometryDialog(FormDialog):
    """Chooses a name, a kind and operands. While it is open, clicks on the image choose points."""

    def __init__(
        self,
        parent: QWidget,
        editor: Editor,
        title: str,
        kind_names: Sequence[str],
        item: Construction | Measurement | None,
    ) -> None:
        self.name, self.kind, self.help_label = QLineEdit(), QComboBox(), create_label(muted=True)
        super().__init__(parent, title, {"Name": self.name, "Kind": self.kind}, self._save_item)
        self._editor, self._session, self._item = editor, editor.session, item
        self._operand_form = OperandForm()
        self.operands = self._operand_form.boxes
        self._operand_area = wrap_scroll_area(self._operand_form)
        self._click_hint = create_label("Click the points on the image, or choose them here.")
        for widget in (self.help_label, self._click_hint, self._operand_area):
            self.form.addRow(widget)
        for kind_name in kind_names:
            if self._session.scheme.ndim in KINDS[kind_name].ndims:
                self.kind.addItem(KINDS[kind_name].title, kind_name)
        self.name.setText(item.name if item else "")
        self.name.setEnabled(item is None)
        self._gesture = SelectionGesture(
            "Click the points to use, in order",
            lambda _: self.accept(),
            finish_text="Add it" if item is None else "Save it",
        )
        self._gesture_image: object = None

    def start_editing(self, kind_name: str, names: Sequence[str]) -> None:
        """Show the dialog over the dock, without blocking the canvas."""
        self.kind.setCurrentIndex(max(self.kind.findData(kind_name), 0))
        self._operand_form.changed.connect(self._on_operands_changed)
        self._show_kind(names)
        self.kind.currentIndexChanged.connect(lambda: self._show_kind(self._operand_form.names))
        self._begin_gesture()
        self._editor.changed.connect(self._on_editor_changed)
        if parent := self.parentWidget():
            top = parent.window().geometry().top() + 60
            self.move(parent.mapToGlobal(QPoint(0, 0)).x(), top)
        self.show()
        set_wrapped_text(self.help_label, self.help_label.text())

    def done(self, result: int) -> None:
        self._editor.changed.disconnect(self._on_editor_changed)
        if self._editor.gesture is self._gesture:
            self._editor.begin_gesture(None)
        super().done(result)

    def _begin_gesture(self) -> None:
        self._gesture_image = self._session.navigator.current
        self._update_path()
        self._editor.begin_gesture(self._gesture)

    def _on_editor_changed(self) -> None:
        if self._editor.gesture is self._gesture:
            if self._gesture.clicks:
                self._select_point(self._gesture.clicks.pop())
                self.activateWindow()  # Typing must go to the name, not to the canvas's shortcuts.
                self._editor.changed.emit()
        elif self._editor.gesture is None and (
            self._session.navigator.current != self._gesture_image or self.error_label.text()
        ):
            self._begin_gesture()  # Another image is shown, or finishing the gesture failed.
        else:
            self.reject()

    def _select_point(self, click: FloatArray) -> None:
        """Put the landmark or constructed point nearest to `click` in the first empty row."""
        index = self._operand_form.find_empty_slot()
        points = self._editor.points * self._get_scales()
        if index is None or np.isnan(points).all():
            return
        geometry = SchemeGeometry(self._session.scheme, points)
        names = [name for name, kind in self._list_candidates().items() if kind == "point"]
        offsets = np.array([geometry[name] for name in names]) - click * self._get_scales()
        distances = np.linalg.norm(offsets, axis=1)
        extent = np.linalg.norm(np.nanmax(points, axis=0) - np.nanmin(points, axis=0))
        if np.nanmin(distances) <= MAX_CLICK_DISTANCE * extent:
            self.operands[index].setCurrentText(names[np.nanargmin(distances)])
            self._operand_area.ensureWidgetVisible(self.operands[index])

    def _update_path(self) -> None:
        scheme = self._session.scheme
        geometry, types = (
            SchemeGeometry(scheme, self._editor.points * self._get_scales()),
            self._list_candidates(),
        )
        points = [geometry[name] for name in self._operand_form.names if types[name] == "point"]
        self._gesture.path = np.reshape(points, (-1, scheme.ndim)) / self._get_scales()

    def _get_calibration(self) -> Calibration:
        image = self._session.navigator.image
        return image.calibration if image else Calibration()

    def _get_scales(self) -> FloatArray:
        return get_axis_scales(self._get_calibration(), self._session.scheme.ndim)

    def _list_candidates(self) -> Mapping[str, OperandType]:
        scheme = self._session.scheme
        namespace = KINDS[self.kind.currentData()].namespace
        if namespace == "outline":
            return {outline.name: namespace for outline in scheme.outlines}
        if namespace == "measurement":
            return {
                m.name: namespace for m in takewhile(lambda m: m != self._item, scheme.measurements)
            }
        own_name = self._item.name if isinstance(self._item, Construction) else None
        return {name: kind for name, kind in scheme.geometry_types.items() if name != own_name}

    def _show_kind(self, names: Sequence[str]) -> None:
        kind = KINDS[self.kind.currentData()]
        set_wrapped_text(self.help_label, kind.help)
        self._click_hint.setVisible(kind.namespace == "point")
        self._operand_form.set_kind(self.kind.currentData(), self._list_candidates(), names)

    def _on_operands_changed(self) -> None:
        self.error_label.clear()
        self._update_path()
        self._editor.changed.emit()
        for previous_widget, next_widget in pairwise([self.kind, *self.operands]):
            self.setTabOrder(previous_widget, next_widget)
        row_height = self.kind.sizeHint().height() + self.form.verticalSpacing()
        height = row_height * len(self._operand_form.slots)
        self._operand_area.setFixedHeight(min(height, MAX_OPERAND_FORM_HEIGHT))

    def _read_name(self, existing_names: Sequence[str]) -> str:
        name = self.name.text().strip()
        if not name:
            raise ClmError("Give it a name.")
        if self._item is None and name in existing_names:
            raise ClmError(f"There is already one called {name!r}.")
        return name

    def _read_operands(self) -> tuple[str, ...]:
        """Return the operands, or raise `ClmError` that names the first row that needs one."""
        slots = self._operand_form.slots
        names = tuple(self._operand_form.names)
        try:
            group_operands(self.kind.currentData(), names, self._list_candidates())
        except ValueError:
            is_complete = False
        else:
            is_complete = all(slot.name for slot in slots[: len(names)])
        if not is_complete:
            label = next(slot.label for slot in slots if not slot.name)
            raise ClmError(f"Fill in the row “{label.removesuffix(' (optional)')}”.")
        return names

    def _store_scheme(self, scheme: Scheme, action: Action) -> None:
        # A change of scheme ends the gesture, which must not cancel the dialog.
        self._editor.changed.disconnect(self._on_editor_changed)
        try:
            self._session.data.set_scheme(scheme, action=action)
        finally:
            self._editor.changed.connect(self._on_editor_changed)

    def _save_item(self) -> None:
        raise NotImplementedError


class ConstructionDialog(_GeometryDialog):
    """Edits `construction`, or adds a new one with `selected_names` as its initial operands."""

    def __init__(
        self,
        parent: QWidget,
        editor: Editor,
        construction: Construction | None = None,
        selected_names: Sequence[str] = (),
    ) -> None:
        title = "Line or constructed point"
        super().__init__(parent, editor, title, list(CONSTRUCTION_KINDS), construction)
        if construction:
            self.start_editing(construction.kind, construction.of)
        else:
            self.start_editing("best_fit" if len(selected_names) > 2 else "line", selected_names)

    def _save_item(self) -> None:
        scheme = self._session.scheme
        construction = Construction(
            name=self._read_name(list(scheme.geometry_types)),
            kind=self.kind.currentData(),
            of=self._read_operands(),
        )
        if self._item and (self._item.kind, self._item.of) == (construction.kind, construction.of):
            return
        scheme = scheme_edits.set_construction(scheme, construction)
        self._validate_on_image(scheme, construction)
        self._store_scheme(scheme, Action(ActionType.ADD_TO_SCHEME, construction.name))

    def _validate_on_image(self, scheme: Scheme, construction: Construction) -> None:
        """Refuse a construction that has no position although its operands have one."""
        geometry = SchemeGeometry(scheme, self._editor.points * self._get_scales())
        result = geometry[construction.name]
        if result.ndim == 2:
            result = compute_direction(result) if len(result) == 2 else compute_normal(result)
        has_operands = not any(np.isnan(geometry[name]).any() for name in construction.of)
        if has_operands and np.isnan(result).any():
            fix = {
                "intersection": "the lines are parallel",
                "perpendicular": "the point lies on the line, so fill in the row “Towards”",
                "plane": "the points lie on one line",
            }.get(construction.kind, "the points give no direction")
            raise ClmError(f"It is undefined on this image: {fix}.")


class MeasurementDialog(_GeometryDialog):
    """Edits `measurement`, or adds a new one with `selected_names` as its initial operands."""

    def __init__(
        self,
        parent: QWidget,
        editor: Editor,
        measurement: Measurement | None = None,
        selected_names: Sequence[str] = (),
    ) -> None:
        super().__init__(parent, editor, "Measurement", list(MEASUREMENT_KINDS), measurement)
        self._measurement = measurement
        self._suggested_side = ""
        self._has_offered_sign = measurement is not None or len(selected_names) > 3
        self.analyses = QLineEdit(", ".join(measurement.analyses) if measurement else "")
        self.analyses.setPlaceholderText("Optional, such as Steiner, Downs")
        self.norm = QLineEdit(measurement.norm.text if measurement and measurement.norm else "")
        self.norm.setPlaceholderText("Optional, such as 82 ± 2 or 20 to 30")
        self.form.addRow("Analyses", self.analyses)
        self.form.addRow("Norm", self.norm)
        if measurement:
            self.start_editing(measurement.kind, measurement.of)
        else:
            two_line_kind = "signed_angle" if editor.session.scheme.ndim == 2 else "angle"
            kind_name = "angle" if len(selected_names) == 3 else two_line_kind
            self.start_editing(kind_name if len(selected_names) > 2 else "distance", selected_names)

    def _on_operands_changed(self) -> None:
        """Once two lines are chosen, default to the signed angle and suggest its last operand."""
        super()._on_operands_changed()
        self.setTabOrder(self.operands[-1], self.analyses)
        self.setTabOrder(self.analyses, self.norm)
        names = [slot.name for slot in self._operand_form.slots]
        scheme, kind_name = self._session.scheme, self.kind.currentData()
        if kind_name == "angle" and all(names) and scheme.ndim == 2 and not self._has_offered_sign:
            self.kind.setCurrentIndex(self.kind.findData("signed_angle"))
        elif kind_name == "signed_angle" and all(names[:-1]):
            self._has_offered_sign = True
            if names[-1] in ("", self._suggested_side):
                points = self._find_example_points(names[:-1]) * self._get_scales()
                self._suggested_side = find_side_landmark(scheme, points, names[:-1]) or ""
                self.operands[len(names) - 1].setCurrentText(self._suggested_side)

    def _find_example_points(self, names: Sequence[str]) -> FloatArray:
        """Return the current points if they define `names`, else the last accepted image's."""
        session = self._session
        geometry = SchemeGeometry(session.scheme, self._editor.points)
        if any(np.isnan(geometry[name]).any() for name in names):
            for labels in session.data.get_latest_accepted(session.rater, 1).values():
                return labels.landmarks.points
        return self._editor.points

    def _validate_signed_angle(self, measurement: Measurement) -> None:
        scheme = self._session.scheme.replace(measurements=[measurement])
        points = self._find_example_points(measurement.of)
        [angle] = measure_image(scheme, points, self._get_calibration())
        if abs(angle.value) > MAX_SIGNED_ANGLE:
            second_line = scheme.group_operands(measurement)[1]
            fix = (
                f"Exchange {' and '.join(second_line)}."
                if len(second_line) == 2
                else f"Choose the two points of {second_line[0]} instead, in reverse order."
            )
            raise ClmError(
                f"The lines point in opposite directions ({angle.text}), so the value would jump "
                f"between 180° and -180°. {fix}"
            )

    def _read_norm(self) -> Norm | None:
        text, old_norm = self.norm.text().strip(), self._measurement and self._measurement.norm
        if old_norm and text == old_norm.text:
            return old_norm
        try:
            return Norm.from_text(text) if text else None
        except ValidationError as error:
            raise ClmError(f"Check the norm: {format_validation_error(error)}.") from None

    def _save_item(self) -> None:
        scheme = self._session.scheme
        name = self._read_name(list(scheme.measurement_by_name))
        analyses = filter(None, map(str.strip, self.analyses.text().split(",")))
        scheme = scheme_edits.set_measurement(
            scheme,
            name,
            self.kind.currentData(),
            self._read_operands(),
            analyses=tuple(dict.fromkeys(analyses)),
            norm=self._read_norm(),
        )
        if self.kind.currentData() == "signed_angle":
            self._validate_signed_angle(scheme.measurement_by_name[name])
        self._store_scheme(scheme, Action(ActionType.SET_MEASUREMENT, name))
