"""Immutable pydantic models with array fields, serializable without pickle."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, model_validator
from pydantic_core import core_schema

FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]
ComplexArray = NDArray[np.complexfloating[Any, Any]]


@dataclass(frozen=True, init=False)
class ArraySpec:
    """The shape and dtype of an array field: ``mean: Annotated[FloatArray, ArraySpec("n", 2)]``.

    Axes with the same name must have the same length within a model. Compiled kernels do not check
    bounds, so this validation protects them from a corrupt model file. With a dict as pydantic's
    context, serialization moves each array into the dict and writes its key, and validation looks
    the key up.
    """

    axes: tuple[str | int, ...]
    dtype: type

    def __init__(self, *axes: str | int, dtype: type = np.float64) -> None:
        object.__setattr__(self, "axes", axes)
        object.__setattr__(self, "dtype", dtype)

    def __get_pydantic_core_schema__(self, source: object, handler: object) -> Any:
        return core_schema.with_info_plain_validator_function(
            self._validate_array,
            serialization=core_schema.plain_serializer_function_ser_schema(
                self._serialize_array, info_arg=True, when_used="json"
            ),
        )

    def _validate_array(self, value: Any, info: core_schema.ValidationInfo) -> NDArray[Any]:
        if isinstance(value, str):
            if value not in (info.context or {}):
                raise ValueError(f"array {value} is missing")
            value = info.context[value]  # type: ignore[index]
        array: NDArray[Any] = np.array(value, dtype=self.dtype, order="C")
        if array.ndim != len(self.axes):
            raise ValueError(f"expected {len(self.axes)} axes, got shape {array.shape}")
        if not np.isfinite(array).all():
            raise ValueError(f"values must be finite, got {array[~np.isfinite(array)][0]}")
        return array

    @staticmethod
    def _serialize_array(array: NDArray[Any], info: core_schema.SerializationInfo) -> Any:
        if info.context is None:
            return array.tolist()
        key = str(len(info.context))
        info.context[key] = array
        return key


class FrozenModel(BaseModel):
    """The immutable, validated base class of schemes, settings, models and their components."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with the fields in `changes` replaced."""
        return type(self)(
            **{name: getattr(self, name) for name in type(self).model_fields} | changes
        )

    @model_validator(mode="after")
    def _validate_axis_lengths(self) -> Self:
        lengths: dict[str | int, int] = {}
        for name, field in type(self).model_fields.items():
            # The spec of an optional array is on a member of its union.
            member_metadata = (getattr(t, "__metadata__", ()) for t in get_args(field.annotation))
            for spec in chain(field.metadata, *member_metadata):
                if isinstance(spec, ArraySpec) and isinstance(getattr(self, name), np.ndarray):
                    for axis, length in zip(spec.axes, getattr(self, name).shape, strict=True):
                        expected = lengths.setdefault(
                            axis, length if isinstance(axis, str) else axis
                        )
                        if length != expected:
                            raise ValueError(
                                f"{name} has an axis of length {length}, not {expected}"
                            )
        return self
