"""The registry of methods: built in, from installed entry points, or from `register_method`.

A model or settings file holds only a method's name, so it can select no other class.
"""

import inspect
import logging
import re
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from napari_clm.core.errors import ClmError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from napari_clm.methods.model import Model

DEFAULT_METHOD = "mr-clm"
ENTRY_POINT_GROUP = "napari_clm.methods"
NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9_-]*")

# The built-in methods' import paths, so that a command imports only the method that it uses.
METHODS = {
    "mr-clm": "mr_clm.model:MultiResolutionClm",
    "clm": "published.clm:Clm",
    "sos": "published.clm:Sos",
    "tst": "published.clm:Tst",
    "mr-asm": "published.asm:MrAsm",
    "cascade": "published.cascade:Cascade",
    "aam": "published.aam:Aam",
}

_registered_methods: dict[str, type[Model]] = {}


def register_method[ModelType: Model](method: type[ModelType]) -> type[ModelType]:
    """Make a method available by name to `train`, `evaluate`, `load_model` and the window.

    It may be used as a class decorator. Registering a name again replaces its class. A package
    reaches the command line too, with an entry point in the group `napari_clm.methods`.

    Parameters
    ----------
    method
        A subclass of `Model` that sets `method` (its name) and `title`.

    Returns
    -------
    type
        `method` itself.
    """
    _validate_method(method)
    _registered_methods[method.method] = method
    return method


def list_method_names() -> list[str]:
    """List the built-in methods' names, then the others', without importing any."""
    return list(dict.fromkeys([*METHODS, *_find_entry_points(), *_registered_methods]))


def load_methods() -> dict[str, type[Model]]:
    """Import every method, and return them by name. One that fails is logged and omitted."""
    methods = {}
    for name in list_method_names():
        try:
            methods[name] = get_method(name)
        except ClmError as error:
            logging.getLogger("napari_clm").warning(error)
    return methods


def has_method(name: str) -> bool:
    """Return whether `name` is one of `list_method_names`."""
    return name in METHODS or name in list_method_names()


def get_method(name: str) -> type[Model]:
    """Import and return the model class of the method `name`."""
    if name in METHODS:
        method: type[Model] = resolve_name(f"{__package__}.{METHODS[name]}")
        return method
    if not has_method(name):
        names = ", ".join(list_method_names())
        raise ClmError(f"There is no method {name!r}. Choose from {names}.")
    if name not in _registered_methods:
        _register_entry_point(_find_entry_points()[name])
    return _registered_methods[name]


@cache
def _find_entry_points() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


def _register_entry_point(entry: EntryPoint) -> None:
    try:
        method = entry.load()
        _validate_method(method)
        if method.method != entry.name:
            raise ClmError(f"its attribute `method` is {method.method!r}; the names must be equal")
    except Exception as error:  # Another package's import may raise anything.
        raise ClmError(
            f"The method {entry.name!r} could not be loaded from {entry.value}: {error}"
        ) from error
    _registered_methods[entry.name] = method


def _validate_method(method: object) -> None:
    from napari_clm.methods.model import Model
    from napari_clm.methods.settings import Settings

    if not (isinstance(method, type) and issubclass(method, Model)):
        raise ClmError(f"A method must be a subclass of Model, got {method!r}.")
    class_name, name = method.__name__, getattr(method, "method", None)
    if inspect.isabstract(method):
        missing_names = ", ".join(sorted(method.__abstractmethods__))
        raise ClmError(f"{class_name} must implement {missing_names}.")
    if not (isinstance(name, str) and NAME_PATTERN.fullmatch(name)) or name in METHODS:
        raise ClmError(
            f"{class_name}.method must be a name of lowercase letters, digits and hyphens that no "
            f"built-in method has, got {name!r}."
        )
    if not isinstance(getattr(method, "title", None), str):
        raise ClmError(f"{class_name}.title must be the method's name in the window.")
    settings_class = method.get_settings_class()
    if not (isinstance(settings_class, type) and issubclass(settings_class, Settings)) or any(
        field.is_required() for field in settings_class.model_fields.values()
    ):
        raise ClmError(
            f"{class_name}.settings must be a subclass of Settings whose fields all have defaults."
        )
