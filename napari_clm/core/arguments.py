"""Check the arguments of public functions against their annotations.

The checks accept whatever works as the annotated type: a NumPy integer as `int`, any collection as
a sequence, and nested lists as an array.
"""

import inspect
import reprlib
from annotationlib import Format
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import wraps
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from types import NoneType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin

import numpy as np
from numpy.typing import ArrayLike

from napari_clm.core.errors import ArgumentError

_EQUIVALENT_TYPES: dict[type, Any] = {int: Integral, float: Real, bool: bool | np.bool_}
_TYPE_NAMES = {NoneType: "None", np.ndarray: "array", Callable: "function", Mapping: "dict"}


def add_argument_checks[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Wrap `function` to raise `ArgumentError` for a missing, unknown or mistyped argument."""
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)

    @wraps(function)
    def call_function(*args: Any, **kwargs: Any) -> Result:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{function.__name__}: {error}.") from None
        for name, value in bound.arguments.items():
            parameter = signature.parameters[name]
            if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                continue
            if isinstance(value, PathLike):
                bound.arguments[name] = value = Path(value)
            if parameter.annotation is not parameter.empty:
                validate_type(f"{function.__name__}: {name}", value, parameter.annotation)
        return function(*bound.args, **bound.kwargs)

    return call_function


def validate_type(name: str, value: object, annotation: Any) -> None:
    """Raise `ArgumentError`, naming the argument `name`, unless `value` matches `annotation`."""
    if not _matches_annotation(value, annotation):
        raise ArgumentError(
            f"{name} must be {_describe_annotation(annotation)}, got {_describe_value(value)}."
        )


def as_float_array(name: str, values: ArrayLike) -> np.ndarray[Any, np.dtype[np.float64]]:
    """Convert the argument `name` to a float array, or raise `ArgumentError`."""
    try:
        return np.asarray(values, dtype=float)
    except TypeError, ValueError:
        raise ArgumentError(
            f"{name} must be an array of numbers, got {_describe_value(values)}."
        ) from None


def _resolve_alias(annotation: Any) -> Any:
    """Return the value of a `type` statement's alias, which may be subscripted as `NDArray` is."""
    alias = get_origin(annotation) or annotation
    return _resolve_alias(alias.__value__) if isinstance(alias, TypeAliasType) else annotation


def _matches_annotation(value: Any, annotation: Any) -> bool:
    annotation = _resolve_alias(annotation)
    origin, members = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Union:
        return any(_matches_annotation(value, member) for member in members)
    if origin is Literal:
        return isinstance(value, str | Integral) and value in members
    if origin is Any or not isinstance(origin, type):  # A forward reference or a type variable.
        return True
    if origin is np.ndarray:
        return hasattr(value, "__array__") or isinstance(value, list | tuple)
    if origin is Mapping:
        return isinstance(value, Mapping) and all(
            _matches_annotation(item, members[1]) for item in value.values()
        )
    if origin in (Iterable, Collection, Sequence, list, tuple):
        if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
            return False
        if not isinstance(value, Collection):  # Checking an iterator's items would consume them.
            return origin is Iterable
        if isinstance(value, np.ndarray) and value.ndim == 0:
            return False
        item_types = [member for member in members if member is not ...] or [Any]
        return all(any(_matches_annotation(item, kind) for kind in item_types) for item in value)
    return isinstance(value, _EQUIVALENT_TYPES.get(origin, origin))


def _describe_annotation(annotation: Any) -> str:
    return " or ".join(dict.fromkeys(_list_type_names(annotation)))


def _list_type_names(annotation: Any) -> list[str]:
    annotation = _resolve_alias(annotation)
    origin, members = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Union:
        return [name for member in members for name in _list_type_names(member)]
    if origin is Literal:
        return list(map(repr, members))
    if origin in (Iterable, Collection, Sequence, list, tuple) and members:
        return [f"a list of {'/'.join(dict.fromkeys(_list_type_names(members[0])))}"]
    return [_TYPE_NAMES.get(origin) or getattr(origin, "__name__", str(origin))]


def _describe_value(value: object) -> str:
    if isinstance(value, NoneType | str | Real | list | tuple):
        return " ".join(reprlib.repr(value).split())
    return f"an object of type {type(value).__name__}"
