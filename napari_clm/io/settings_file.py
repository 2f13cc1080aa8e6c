"""Read and write a method's settings as TOML: the key `method`, and any settings fields."""

import tomllib
from pathlib import Path

import tomli_w

from napari_clm.core.errors import FileError
from napari_clm.core.limits import MAX_TOML_BYTES
from napari_clm.io.atomic import Paths, write_text
from napari_clm.io.validation import require_file, wrap_file_errors
from napari_clm.methods.model import Model
from napari_clm.methods.registry import DEFAULT_METHOD, get_method, has_method, list_method_names
from napari_clm.methods.settings import Settings


def read_settings(
    path: Path | str, default_method: str = DEFAULT_METHOD
) -> tuple[type[Model], Settings]:
    """Read the settings file at `path`, and return the model class and its settings.

    `default_method` applies if the file has no key `method`.
    """
    require_file(Path(path), MAX_TOML_BYTES)
    with wrap_file_errors(path, "is not a valid settings file", ValueError, RecursionError):
        fields = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        method_name = str(fields.pop("method", default_method))
        if not has_method(method_name):
            names = ", ".join(list_method_names())
            raise FileError(path, f"names the method {method_name!r}; choose from {names}")
        model_class = get_method(method_name)
        for name in fields:
            if name not in model_class.get_settings_class().model_fields:
                raise FileError(path, f"sets {name!r}, which is no setting of {model_class.method}")
        return model_class, model_class.get_settings_class().model_validate(fields)


def write_settings(path: Path | str, method: str, settings: Settings, inputs: Paths = ()) -> None:
    """Write `settings` of `method` to `path`, refusing to replace any of the files `inputs`.

    Default values are included, so that the file keeps its meaning if a later version changes them.
    """
    fields = settings.model_dump(mode="json", exclude_none=True)
    write_text(path, tomli_w.dumps({"method": method, **fields}), inputs)
