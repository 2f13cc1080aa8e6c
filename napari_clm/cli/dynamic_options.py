"""Generate command-line options from the fields of a pydantic model.

A new setting therefore needs no code here. Listing the fields imports the model class, so only the
command being run is expanded.
"""

import inspect
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args, get_origin

from typer import BadParameter, Option

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

Command = Callable[..., None]
METAVARS = {int: "N", float: "X", Path: "PATH", tuple: "A,B,...", dict: "NAME=X,..."}


@dataclass(frozen=True)
class DynamicOptions:
    """An annotation that expands a command's parameter into a panel of options.

    Attributes
    ----------
    get_panel
        Takes the command-line arguments, and returns the panel's title and fields.
    build_value
        Takes the options that were set, by field name, and returns the parameter's value.
    """

    get_panel: Callable[[Sequence[str]], tuple[str, dict[str, FieldInfo]]]
    build_value: Callable[[dict[str, Any]], Any]


def expand_options(command: Command, arguments: Sequence[str] | None) -> Command:
    """Wrap `command` with one option for each field of its `DynamicOptions` parameters.

    If `arguments` is None, the command is not being run, and those parameters are omitted.
    """
    declared_parameters = inspect.signature(command, eval_str=True).parameters
    parameters = []
    panels: dict[str, tuple[DynamicOptions, dict[str, FieldInfo]]] = {}
    for name, parameter in declared_parameters.items():
        marker = getattr(parameter.annotation, "__metadata__", [None])[0]
        if not isinstance(marker, DynamicOptions):
            parameters.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))
        elif arguments is not None:
            title, fields = marker.get_panel(arguments)
            panels[name] = marker, fields
            parameters += [
                _make_parameter(name, key, field, title) for key, field in fields.items()
            ]

    def run_command(**values: Any) -> None:
        for name, (marker, fields) in panels.items():
            texts = {key: values.pop(f"{name}_{key}") for key in fields}
            values[name] = marker.build_value(
                {
                    key: _parse_option(text, fields[key].annotation, key)
                    for key, text in texts.items()
                    if text is not None
                }
            )
        command(**values)

    run_command.__doc__ = command.__doc__
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _make_parameter(prefix: str, key: str, field: FieldInfo, title: str) -> inspect.Parameter:
    field_type, flag = _unwrap_annotation(field.annotation), _format_flag(key)
    default = field.get_default(call_default_factory=True)
    help_text = field.description or ""
    if isinstance(default, str | int | float):
        help_text += f" Default: {default}."
    option_type: Any = str | None
    metavar = METAVARS.get(get_origin(field_type) or field_type, "TEXT")
    if field_type is bool:
        option_type, flag = bool | None, f"{flag}/--no-{flag[2:]}"
    elif get_origin(field_type) is Literal:
        metavar = "|".join(map(str, get_args(field_type)))
    option = Option(flag, help=help_text, metavar=metavar, rich_help_panel=title)
    return inspect.Parameter(
        f"{prefix}_{key}",
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[option_type, option],
    )


def _parse_option(text: Any, annotation: Any, key: str, separator: str = ",") -> Any:
    """Split `text` into the elements of a tuple or dict field. Pydantic validates them later."""
    field_type = _unwrap_annotation(annotation)
    origin = get_origin(field_type)
    if origin is Literal:
        return {str(choice): choice for choice in get_args(field_type)}.get(text, text)
    if origin not in (tuple, dict):
        return text
    parts = [part.strip() for part in text.split(separator) if part.strip()]
    if origin is tuple:
        return [_parse_option(part, get_args(field_type)[0], key, "+") for part in parts]
    if not all("=" in part for part in parts):
        raise BadParameter(f"write it as {METAVARS[dict]}", param_hint=_format_flag(key))
    pairs = (part.rpartition("=") for part in parts)
    return {name.strip(): value.strip() for name, _, value in pairs}


def _unwrap_annotation(annotation: Any) -> Any:
    """Return the type without its `Annotated` constraints or its `| None`."""
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return _unwrap_annotation(
            next(member for member in get_args(annotation) if member is not NoneType)
        )
    return annotation


def _format_flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _get_format_panel(arguments: Sequence[str]) -> tuple[str, dict[str, FieldInfo]]:
    from napari_clm.io.formats.options import FormatOptions

    return "Landmark files", FormatOptions.model_fields


def _get_start_panel(arguments: Sequence[str]) -> tuple[str, dict[str, FieldInfo]]:
    from napari_clm.io.formats.options import DATA_ONLY_OPTIONS

    title, fields = _get_format_panel(arguments)
    return title, {key: field for key, field in fields.items() if key not in DATA_ONLY_OPTIONS}


def _build_format_options(values: dict[str, Any]) -> Any:
    from pydantic import ValidationError

    from napari_clm.core.errors import format_validation_error
    from napari_clm.io.formats.options import FormatOptions

    try:
        return FormatOptions(**values)
    except ValidationError as error:
        raise BadParameter(format_validation_error(error)) from error


def _get_settings_panel(arguments: Sequence[str]) -> tuple[str, dict[str, FieldInfo]]:
    from napari_clm.api.training_configs import build_training_configs

    # Which options there are depends on --method and --settings, so those are parsed first.
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--method", "--settings"):
        parser.add_argument(flag, action="append", nargs="?", default=[])
    parsed_arguments, _ = parser.parse_known_args(arguments)
    names, files = (
        list(filter(None, values))
        for values in (parsed_arguments.method, parsed_arguments.settings)
    )
    methods = {
        config.method.method: config.method for config in build_training_configs(names, files)
    }
    return f"Settings of {', '.join(methods)}", {
        key: field
        for method in methods.values()
        for key, field in method.get_settings_class().model_fields.items()
    }


FILE_FORMAT = DynamicOptions(_get_format_panel, _build_format_options)
START_FORMAT = DynamicOptions(_get_start_panel, _build_format_options)
METHOD_SETTINGS = DynamicOptions(_get_settings_panel, dict)
