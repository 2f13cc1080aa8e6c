"""The kinds of measurements and constructions, and the operands that each kind takes."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

type OperandType = Literal["point", "line", "plane", "outline", "measurement"]

Quantity = Literal["length", "area", "angle", "ratio"]

MeasurementKind = Literal[
    "distance",
    "angle",
    "signed_angle",
    "line_distance",
    "distance_along",
    "plane_distance",
    "line_plane_angle",
    "plane_angle",
    "cobb_angle",
    "length",
    "area",
    "width",
    "ratio",
    "difference",
    "sum",
    "minimum",
    "maximum",
]

ConstructionKind = Literal[
    "midpoint", "intersection", "foot", "line", "parallel", "perpendicular", "best_fit", "plane"
]

POINT_COUNTS: dict[OperandType, int] = {"point": 1, "line": 2, "plane": 3}
"""The number of points that define each geometric type, and that can stand for it as operands."""


class Parameter(NamedTuple):
    """One input of a kind. `label` is its caption in the dialog."""

    type: OperandType
    label: str
    is_optional: bool = False


class Kind(NamedTuple):
    """The definition of a kind of measurement or construction.

    Attributes
    ----------
    result
        A measurement's quantity, None if that is its operands'; or a construction's type.
    repeat_count
        How many of the last `parameters` may be repeated, as a group, any number of times.
    ndims
        The values of `Scheme.ndim` that allow the kind.
    """

    title: str
    help: str
    parameters: tuple[Parameter, ...]
    result: Quantity | OperandType | None
    repeat_count: int = 0
    ndims: tuple[int, ...] = (2, 3)

    @property
    def namespace(self) -> OperandType:
        """The scope of operand names: "outline", "measurement", or "point" for all geometry."""
        operand_type = self.parameters[0].type
        return "point" if operand_type in POINT_COUNTS else operand_type

    def get_parameter(self, index: int) -> Parameter | None:
        """Return the parameter at `index`, counting repetitions; None beyond the last."""
        if index < len(self.parameters):
            return self.parameters[index]
        if not self.repeat_count:
            return None
        repeated = self.parameters[-self.repeat_count :]
        return repeated[(index - len(self.parameters)) % self.repeat_count]


def _list_parameters(operand_type: OperandType, *labels: str) -> tuple[Parameter, ...]:
    return tuple(Parameter(operand_type, label) for label in labels)


_POINT, _LINE = Parameter("point", "Point"), Parameter("line", "Line")
_PLANE, _THROUGH = Parameter("plane", "Plane"), Parameter("point", "Through")
_NEGATIVE_SIDE = Parameter("point", "Negative towards", is_optional=True)
_TWO_POINTS = _list_parameters("point", "From", "To")
_TWO_LINES = _list_parameters("line", "First line", "Second line")
_TWO_MEASUREMENTS = _list_parameters("measurement", "Of", "and")
_OUTLINE = (Parameter("outline", "Outline"),)

MEASUREMENT_KINDS: dict[MeasurementKind, Kind] = {
    "distance": Kind("Distance", "Between two points.", _TWO_POINTS, "length"),
    "angle": Kind(
        "Angle",
        "At the middle one of three points, or between the directions of two lines. It is never "
        "negative.",
        _TWO_LINES,
        "angle",
    ),
    "signed_angle": Kind(
        "Signed angle between two lines",
        "From the direction of the first line to that of the second. It is positive towards a "
        "point that lies well to one side of the first line, so the sign is the same whichever "
        "way the subject faces.",
        (*_TWO_LINES, Parameter("point", "Positive towards")),
        "angle",
        ndims=(2,),
    ),
    "line_distance": Kind(
        "Distance to a line",
        "From a point, at right angles to the line. Given a further point, it is negative on "
        "that point's side of the line.",
        (_POINT, _LINE, _NEGATIVE_SIDE),
        "length",
    ),
    "distance_along": Kind(
        "Distance along a line",
        "Between two points, measured parallel to a line, as for Wits or overjet. It is negative "
        "against the line's direction.",
        (*_TWO_POINTS, Parameter("line", "Along")),
        "length",
    ),
    "plane_distance": Kind(
        "Distance to a plane",
        "From a point, at right angles to the plane. Given a further point, it is negative on "
        "that point's side of the plane.",
        (_POINT, _PLANE, _NEGATIVE_SIDE),
        "length",
        ndims=(3,),
    ),
    "line_plane_angle": Kind(
        "Angle of a line to a plane",
        "From 0° (parallel) to 90°. Given a further point, it is negative if the line runs "
        "towards that point's side of the plane.",
        (_LINE, _PLANE, _NEGATIVE_SIDE),
        "angle",
        ndims=(3,),
    ),
    "plane_angle": Kind(
        "Angle between two planes",
        "From 0° (parallel) to 90°.",
        _list_parameters("plane", "First plane", "Second plane"),
        "angle",
        ndims=(3,),
    ),
    "cobb_angle": Kind(
        "Cobb angle",
        "The largest angle between the upper endplate of one vertebra and the lower endplate of "
        "one below it. Give the vertebrae from the top down, each endplate from the same side.",
        _list_parameters("line", "Upper endplate", "Lower endplate") * 2,
        "angle",
        repeat_count=2,
        ndims=(2,),
    ),
    "length": Kind("Outline length", "Along one outline.", _OUTLINE, "length"),
    "area": Kind(
        "Outline area",
        "Inside one outline; an open one is closed by a straight line.",
        _OUTLINE,
        "area",
        ndims=(2,),
    ),
    "width": Kind(
        "Width",
        "From the leftmost to the rightmost point of one or more outlines.",
        _OUTLINE,
        "length",
        repeat_count=1,
        ndims=(2,),
    ),
    "ratio": Kind(
        "Ratio",
        "One measurement divided by another.",
        _list_parameters("measurement", "Of", "over"),
        "ratio",
    ),
    "difference": Kind(
        "Difference",
        "One measurement minus another.",
        _list_parameters("measurement", "Of", "minus"),
        None,
    ),
    "sum": Kind("Sum", "Two or more measurements added up.", _TWO_MEASUREMENTS, None, 1),
    "minimum": Kind(
        "Smallest",
        "The smallest of two or more measurements. Tables say which one it was.",
        _TWO_MEASUREMENTS,
        None,
        1,
    ),
    "maximum": Kind(
        "Largest",
        "The largest of two or more measurements. Tables say which one it was.",
        _TWO_MEASUREMENTS,
        None,
        1,
    ),
}

CONSTRUCTION_KINDS: dict[ConstructionKind, Kind] = {
    "line": Kind(
        "Line through two points", "It runs from the first to the second.", _TWO_POINTS, "line"
    ),
    "parallel": Kind(
        "Parallel line", "Through a point, in the direction of a line.", (_THROUGH, _LINE), "line"
    ),
    "perpendicular": Kind(
        "Perpendicular line",
        "Through a point, at right angles to a line. It runs towards that point's side of the "
        "line; if the point lies on or near the line, give another to run towards.",
        (_THROUGH, _LINE, Parameter("point", "Towards", is_optional=True)),
        "line",
    ),
    "best_fit": Kind(
        "Best-fit line",
        "The line closest to several points. It runs from the first towards the last.",
        _list_parameters("point", "Through", "and"),
        "line",
        repeat_count=1,
    ),
    "plane": Kind(
        "Plane through three points",
        "The points must not lie on one line.",
        _list_parameters("point", "Through", "and", "and"),
        "plane",
        ndims=(3,),
    ),
    "midpoint": Kind(
        "Midpoint",
        "Midway between two points, or the centre of more.",
        _list_parameters("point", "Between", "and"),
        "point",
        repeat_count=1,
    ),
    "intersection": Kind(
        "Intersection of two lines", "Where two lines cross.", _TWO_LINES, "point", ndims=(2,)
    ),
    "foot": Kind(
        "Foot of a perpendicular",
        "The point of a line that is nearest to a given point.",
        (_POINT, _LINE),
        "point",
    ),
}

KINDS: dict[str, Kind] = dict([*MEASUREMENT_KINDS.items(), *CONSTRUCTION_KINDS.items()])


def group_operands(
    kind_name: str, names: Sequence[str], type_by_name: Mapping[str, OperandType]
) -> list[tuple[str, ...]]:
    """Assign the operands `names` to the parameters of a kind.

    A line is one named line or two points, and a plane is one named plane or three points.

    Parameters
    ----------
    kind_name
        A key of `KINDS`.
    names
        The operands, all of which are keys of `type_by_name`.

    Returns
    -------
    list of tuple of str
        The names for each parameter that is given.

    Raises
    ------
    ValueError
        If the count or the types do not match. The message continues a sentence about the item.
    """
    kind = KINDS[kind_name]
    types = [type_by_name[name] for name in names]
    if kind_name == "angle" and types == ["point"] * 3:
        return [(names[1], names[0]), (names[1], names[2])]
    groups: list[tuple[str, ...]] = []
    start = 0
    while start < len(names) and (parameter := kind.get_parameter(len(groups))):
        count = 1 if types[start] == parameter.type else POINT_COUNTS[parameter.type]
        if types[start] != parameter.type and types[start : start + count] != ["point"] * count:
            break
        groups.append(tuple(names[start : start + count]))
        start += count
    required_count = sum(not parameter.is_optional for parameter in kind.parameters)
    has_partial_repeat = kind.repeat_count and (len(groups) - required_count) % kind.repeat_count
    if start < len(names) or len(groups) < required_count or has_partial_repeat:
        raise ValueError(
            f"names {list(names)}, but its kind, {kind_name}, takes {_format_signature(kind_name)}"
        )
    return groups


def _format_signature(kind_name: str) -> str:
    kind = KINDS[kind_name]
    types = [f"optional {p.type}" if p.is_optional else p.type for p in kind.parameters]
    text = ", ".join([*types, "..."] if kind.repeat_count else types)
    for operand_type in ("line", "plane"):
        if operand_type in types:
            text += f"; a {operand_type} is a name or {POINT_COUNTS[operand_type]} points"
    return f"3 points, or {text}" if kind_name == "angle" else text
