"""The items of a scheme: outlines, constructions, and measurements with their norms."""

import math
import re
from collections.abc import Container
from typing import Self

from pydantic import Field, model_validator

from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import FrozenModel
from napari_clm.core.scheme_kinds import ConstructionKind, MeasurementKind

_NUMBER = r"[-+]?\d*\.?\d+"
_NORM_PATTERNS = (
    rf"(?P<mean>{_NUMBER})(?:(?:±|\+/?-)(?P<sd>{_NUMBER}))?",
    rf"(?P<minimum>{_NUMBER})(?:to|-|\N{{EN DASH}})(?P<maximum>{_NUMBER})",
    rf"(?:≤|<=?)(?P<maximum>{_NUMBER})",
    rf"(?:≥|>=?)(?P<minimum>{_NUMBER})",
)


class Outline(FrozenModel):
    """Landmarks that lie in order along one edge.

    `anchors` names its anatomical points, which a person clicks; tracing spaces only the other
    points. If it is None, `Scheme.list_anchors` infers them.

    `label` is the value of a closed outline's region in a mask; `hole` subtracts the outline from
    that region. `derived` records that the points were computed from masks or polygons.
    """

    name: str = Field(min_length=1)
    landmarks: tuple[str, ...] = Field(min_length=2)
    closed: bool = False
    anchors: tuple[str, ...] | None = None
    label: int | None = Field(default=None, ge=1, lt=1 << 32)
    hole: bool = False
    derived: bool = False

    @property
    def path(self) -> tuple[str, ...]:
        """The landmark names along the polyline; a closed outline repeats the first at the end."""
        return self.landmarks + self.landmarks[:1] if self.closed else self.landmarks

    def select_landmarks(self, names: Container[str]) -> Self:
        """Return the outline with only the landmarks and anchors that are in `names`."""
        return self.replace(
            landmarks=[name for name in self.landmarks if name in names],
            anchors=self.anchors and [name for name in self.anchors if name in names],
        )

    @model_validator(mode="after")
    def _validate_anchors(self) -> Self:
        for name in self.anchors or ():
            if name not in self.landmarks:
                raise ValueError(
                    f"outline {self.name!r} has the anchor {name!r}, which is not in its landmarks"
                )
        return self


class Construction(FrozenModel):
    """A point, line or plane that is computed from landmarks and other constructions.

    `of` lists the operands of `CONSTRUCTION_KINDS[kind]`.
    """

    name: str = Field(min_length=1)
    kind: ConstructionKind
    of: tuple[str, ...]
    description: str = ""
    source: str = ""


class Norm(FrozenModel):
    """The reference values of a measurement, in mm, mm² or degrees.

    It has a `mean`, optionally with `sd`, or a range from `minimum` to `maximum`, or both. A range
    may be open at one end.
    """

    mean: float | None = None
    sd: float | None = Field(default=None, gt=0)
    minimum: float | None = None
    maximum: float | None = None
    population: str = ""
    source: str = ""

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse the forms of `text`, also with "+-", "+/-", "<=", ">=" or a dash for "to"."""
        for pattern in _NORM_PATTERNS:
            if match := re.fullmatch(pattern, text.replace(" ", "").replace("\N{MINUS SIGN}", "-")):
                return cls.model_validate(match.groupdict())
        raise ClmError(f"Write the norm like 82, 82 +- 2, 20 to 30 or <= 10, not {text!r}.")

    @property
    def limits(self) -> tuple[float, float] | None:
        """The range, infinite at an open end; else mean ± SD; None if there is only a mean."""
        if self.minimum is not None or self.maximum is not None:
            return (
                -math.inf if self.minimum is None else self.minimum,
                math.inf if self.maximum is None else self.maximum,
            )
        if self.mean is None or self.sd is None:
            return None
        return self.mean - self.sd, self.mean + self.sd

    @property
    def text(self) -> str:
        """The norm without its unit: "82 ± 2", "82", "82 to 95", "≤ 10" or "≥ 5"."""
        if self.sd is not None:
            return f"{self.mean:g} ± {self.sd:g}"
        if self.minimum is None:
            return f"{self.mean:g}" if self.maximum is None else f"≤ {self.maximum:g}"
        if self.maximum is None:
            return f"≥ {self.minimum:g}"
        return f"{self.minimum:g} to {self.maximum:g}"

    def compare_value(self, value: float) -> int:
        """Return -1 if `value` is below `limits`, 1 if above, else 0 (also for NaN)."""
        lower, upper = self.limits or (-math.inf, math.inf)
        return int(value > upper) - int(value < lower)

    @model_validator(mode="after")
    def _validate_values(self) -> Self:
        if self.mean is None and self.sd is not None:
            raise ValueError(f"a norm with sd {self.sd:g} needs a mean")
        if self.mean is None and self.limits is None:
            raise ValueError("a norm needs a mean, a minimum or a maximum")
        if self.sd is not None and (self.minimum, self.maximum) != (None, None):
            raise ValueError("a norm has either an sd or a minimum and maximum, not both")
        if self.limits and self.limits[0] > self.limits[1]:
            raise ValueError(f"a norm's minimum {self.minimum} exceeds its maximum {self.maximum}")
        return self


class Measurement(FrozenModel):
    """A named measurement. `of` lists the operands of `MEASUREMENT_KINDS[kind]`.

    `analyses` names the sets of measurements that it is shown with, such as "Steiner". `source`
    cites its definition. `short_label` replaces the name in drawings.
    """

    name: str = Field(min_length=1)
    kind: MeasurementKind
    of: tuple[str, ...]
    description: str = ""
    short_label: str = ""
    analyses: tuple[str, ...] = ()
    norm: Norm | None = None
    source: str = ""
