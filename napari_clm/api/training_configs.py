"""Build training configurations from method names, settings files and overrides."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from napari_clm.analysis.training_config import TrainingConfig
from napari_clm.core.errors import ClmError, FileError, format_validation_error
from napari_clm.io.settings_file import read_settings
from napari_clm.methods.model import Model
from napari_clm.methods.registry import DEFAULT_METHOD, get_method


def build_training_configs(
    methods: Sequence[str] = (),
    files: Sequence[Path | str] = (),
    changes: Mapping[str, Any] | None = None,
) -> list[TrainingConfig]:
    """Return a configuration for each settings file, and a default one for each other method.

    Parameters
    ----------
    methods
        Method names. If there are neither methods nor files, the default method is used.
    files
        Settings files. A file that names no method applies to each of `methods`.
    changes
        Overrides by setting name. Each applies to every method that has the setting.
    """
    changes = changes or {}
    requested_methods = [get_method(name) for name in dict.fromkeys(methods)]
    configs = [
        config
        for file in files
        for config in _read_configs(Path(file), requested_methods, with_file_name=len(files) > 1)
    ]
    configured_methods = {config.method for config in configs}
    configs += [
        TrainingConfig(method) for method in requested_methods if method not in configured_methods
    ]
    if len(files) == 1 and requested_methods:
        configs.sort(key=lambda config: requested_methods.index(config.method))
    configs = configs or [TrainingConfig(get_method(DEFAULT_METHOD))]
    setting_names = {
        name: None for config in configs for name in config.method.get_settings_class().model_fields
    }
    for name in changes:
        if name not in setting_names:
            raise ClmError(f"There is no setting {name!r}. Choose from {', '.join(setting_names)}.")
    return [_apply_overrides(config, changes) for config in configs]


def make_names_unique(names: Sequence[str]) -> list[str]:
    """Append a number to each repeated name, so that table rows stay distinct."""
    total_counts, running_counts = Counter(names), Counter[str]()
    unique_names = []
    for name in names:
        running_counts[name] += 1
        unique_names.append(name if total_counts[name] == 1 else f"{name} {running_counts[name]}")
    return unique_names


def _read_configs(
    file: Path, requested_methods: Sequence[type[Model]], *, with_file_name: bool
) -> list[TrainingConfig]:
    names = [method.method for method in requested_methods]
    settings_by_method = dict(read_settings(file, name) for name in names or [DEFAULT_METHOD])
    for method in settings_by_method:
        if requested_methods and method not in requested_methods:
            raise FileError(
                file,
                f"holds settings of {method.method}, not of {' or '.join(names)}; choose the "
                f"method {method.method}, or change the file's `method` line",
            )
    return [
        TrainingConfig(method, settings, f"{method.method}, {file.stem}" if with_file_name else "")
        for method, settings in settings_by_method.items()
    ]


def _apply_overrides(config: TrainingConfig, changes: Mapping[str, Any]) -> TrainingConfig:
    settings = config.settings or config.method.get_settings_class()()
    overrides = {
        name: value for name, value in changes.items() if name in type(settings).model_fields
    }
    try:
        return replace(config, settings=settings.replace(**overrides))
    except ValidationError as error:
        raise ClmError(f"Setting {format_validation_error(error)}.") from error
