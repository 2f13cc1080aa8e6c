"""The Settings page of the Train tab."""

from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, Container, FloatSpinBox, LineEdit
from magicgui.widgets.bases import ValueWidget
from pydantic import ValidationError
from qtpy.QtWidgets import QFileDialog, QLabel, QVBoxLayout, QWidget

from napari_clm.io.settings_file import read_settings, write_settings
from napari_clm.methods.settings import Settings
from napari_clm.project.session import Session
from napari_clm.ui.messages import Messages
from napari_clm.ui.train.settings_model import SettingsModel
from napari_clm.ui.widgets.controls import (
    ActionButton,
    create_column,
    create_label,
    create_row,
    ignore_wheel_events,
)
from napari_clm.ui.widgets.file_dialogs import prompt_save_path
from napari_clm.ui.widgets.number_input import configure_number_boxes
from napari_clm.ui.widgets.pages import Page

PATCH_FIELDS = ("patch_size", "patch_sizes", "align_patches", "landmarks")
MAX_INPUT_VALUE = 2**31 - 1
MIN_WIDGET_WIDTH = 90
AUTOMATIC = "automatic"
BOUND_LABELS = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}
FILE_TYPE = "Settings (*.toml)"


class SettingsPage(Page):
    """Edit a method's settings in a form generated from its settings class."""

    title = "Settings"

    def __init__(self, session: Session, messages: Messages, settings_model: SettingsModel) -> None:
        super().__init__(session, messages, settings_model.changed)
        self._settings_model = settings_model
        # Forms are cached: Qt can crash on events still queued for a widget that Python has freed.
        self._forms: dict[type[Settings], Container[Any]] = {}
        self._form_layout = create_column()
        self._has_validation_error = False
        self.note = create_label(muted=True)
        layout = QVBoxLayout(self)
        layout.addLayout(self._form_layout)
        layout.addWidget(self.note)
        layout.addLayout(
            create_row(
                ActionButton(
                    messages,
                    "Defaults",
                    self.reset_settings,
                    "Reset these; patch sizes stay as they are.",
                ),
                ActionButton(messages, "Load…", self._prompt_load, "Take a settings file."),
                ActionButton(
                    messages,
                    "Save…",
                    self._prompt_save,
                    "With the patch sizes, as a file for: napari-clm train --settings FILE",
                ),
            )
        )
        layout.addStretch()

    @property
    def form(self) -> Container[Any]:
        """The current method's form, built on first access."""
        settings_class = self._settings_model.method.get_settings_class()
        if settings_class not in self._forms:
            self._forms[settings_class] = self._build_form(settings_class)
            self._form_layout.addWidget(self._forms[settings_class].native)
            _align_labels(self._forms[settings_class].native)
            ignore_wheel_events(self._forms[settings_class].native)
        return self._forms[settings_class]

    def refresh_view(self) -> None:
        settings, current_form = self._settings_model.settings, self.form
        for form in self._forms.values():
            form.native.setVisible(form is current_form)
        for widget in self.form:
            value = getattr(settings, widget.name)
            value = _format_number(value) if isinstance(widget, LineEdit) else value
            if widget.value != value:  # Reassigning the value would move the text cursor.
                with widget.changed.blocked():
                    widget.value = value
        in_form = {*PATCH_FIELDS, *(widget.name for widget in self.form)}
        hidden = settings.model_dump(exclude=in_form, exclude_defaults=True)
        self.note.setText(f"Also set, until Defaults: {', '.join(hidden)}." if hidden else "")

    def reset_settings(self) -> None:
        """Restore the defaults of all fields except PATCH_FIELDS."""
        settings = self._settings_model.settings
        patch_settings = {name: getattr(settings, name) for name in PATCH_FIELDS}
        self._settings_model.apply_settings(
            self._settings_model.method, type(settings)(**patch_settings)
        )

    def load_settings(self, path: Path) -> None:
        """Apply the method and settings of the TOML file at `path`."""
        self._settings_model.apply_settings(*read_settings(path))

    def save_settings(self, path: Path) -> None:
        """Write the current method and settings to `path` as TOML."""
        write_settings(path, self._settings_model.method.method, self._settings_model.settings)
        self.messages.show_message(
            f"Saved. Use it with: napari-clm train DATA --settings {path.name}"
        )

    def _build_form(self, settings_class: type[Settings]) -> Container[Any]:
        form: Container[Any] = Container()
        form.margins = (0, 0, 0, 0)
        fields = settings_class.model_json_schema()["properties"]
        for name in sorted(
            fields, key=Settings.model_fields.__contains__
        ):  # Subclass fields first.
            schema = fields[name]
            if name in PATCH_FIELDS or (widget := _create_field_widget(schema)) is None:
                continue
            widget.name, widget.label = name, name.replace("_", " ")
            widget.native.setMinimumWidth(MIN_WIDGET_WIDTH)  # Overrides Qt's size hint.
            widget.tooltip = schema["description"]
            if limits := _format_constraints(schema):
                widget.tooltip += f" It must be {limits}."
            store = partial(self._store_value, widget)
            if isinstance(widget, LineEdit):
                widget.native.editingFinished.connect(store)
            else:
                widget.changed.connect(store, max_args=0)
            form.append(widget)
        return form

    def _store_value(self, widget: ValueWidget[Any]) -> None:
        if not self.active or widget not in list(self.form):  # Hiding emits editingFinished.
            return
        value = widget.value
        if isinstance(widget, LineEdit):
            value = widget.value.strip().replace(",", ".") or None
        with self.messages.catch_errors():
            try:
                self._settings_model.update_settings(**{widget.name: value})
            except ValidationError:
                self._reject_value(widget, value)
            else:
                if self._has_validation_error:
                    self.messages.show_message("")
                self._has_validation_error = False

    def _reject_value(self, widget: ValueWidget[Any], value: object) -> None:
        settings, self._has_validation_error = self._settings_model.settings, True
        limits = _format_constraints(settings.model_json_schema()["properties"][widget.name])
        entered_value = _format_number(value) if isinstance(value, float) else value
        current_value = _format_number(getattr(settings, widget.name)) or AUTOMATIC
        self.messages.show_warning(
            f"“{widget.label}” must be {limits}, not {entered_value}. It stays {current_value}."
        )
        self.refresh_view()

    def _prompt_load(self) -> None:
        directory = str(self.session.data.output_directory)
        if name := QFileDialog.getOpenFileName(self, "Load settings", directory, FILE_TYPE)[0]:
            self.load_settings(Path(name))

    def _prompt_save(self) -> None:
        name = self._settings_model.method.method
        if path := prompt_save_path(
            self, self.session.data.output_directory, "Save settings", name, {"Settings": ".toml"}
        ):
            self.save_settings(path)


def _align_labels(form: QWidget) -> None:
    """Equalize label widths: magicgui measures them in Qt's default font, not the theme's."""
    form.ensurePolished()
    labels = form.findChildren(QLabel)
    width = max(label.sizeHint().width() for label in labels)
    for label in labels:
        label.setMinimumWidth(width)


def _create_field_widget(schema: dict[str, Any]) -> ValueWidget[Any] | None:
    """Return an editor for a field's JSON `schema`, or None for a list or mapping."""
    if "enum" in schema:
        return ComboBox(choices=schema["enum"])
    if "anyOf" in schema:  # An optional number; None selects the method's default.
        box = LineEdit()
        box.native.setPlaceholderText(AUTOMATIC)
        return box
    if schema.get("type") == "boolean":
        return CheckBox()
    if schema.get("type") not in ("integer", "number"):
        return None
    # The spin box is unbounded so that validation can report the error: with a range, Qt would
    # silently drop a digit or restore the old value. Integer fields also use FloatSpinBox,
    # because magicgui's SpinBox emits a change for each typed digit.
    is_integer = schema["type"] == "integer"
    step = 1 if is_integer else 0.01
    number = FloatSpinBox(
        value=schema["default"], min=-MAX_INPUT_VALUE, max=MAX_INPUT_VALUE, step=step
    )
    number.native.setDecimals(0 if is_integer else 3)
    configure_number_boxes(number.native)
    return number


def _format_constraints(schema: dict[str, Any]) -> str:
    """Describe the type and bounds of a numeric field; return "" for other fields."""
    schema = schema.get("anyOf", [schema])[0]
    kind = {"integer": "a whole number", "number": "a number"}.get(schema.get("type", ""), "")
    bounds = [
        f"{label} {_format_number(schema[key])}"
        for key, label in BOUND_LABELS.items()
        if key in schema
    ]
    return f"{kind}, {' and '.join(bounds)}" if bounds else kind


def _format_number(value: float | None) -> str:
    return "" if value is None else f"{value:.10g}"
