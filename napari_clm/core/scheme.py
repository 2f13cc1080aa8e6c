"""The annotation scheme: landmark names, outlines, pairs, constructions and measurements."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Literal, Self, cast

import numpy as np
from pydantic import Field, model_validator

from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_count
from napari_clm.core.frozen_model import FrozenModel, IntArray
from napari_clm.core.limits import MAX_LANDMARKS
from napari_clm.core.scheme_items import Construction, Measurement, Norm, Outline
from napari_clm.core.scheme_kinds import KINDS, OperandType, Quantity, group_operands

__all__ = ["Construction", "Measurement", "Norm", "Outline", "Scheme"]

_NAMESPACE_LABELS = {
    "point": "landmark or construction",
    "outline": "outline",
    "measurement": "earlier measurement",
}


class Scheme(FrozenModel):
    """Ordered landmark names, with their outlines, left/right pairs and measurements.

    Attributes
    ----------
    landmarks : tuple of str
        The names, in the order of an array of points.
    ndim : int
        The number of coordinates of a point: 3 for volumes.
    descriptions : dict of str
        Where to place each landmark, by name.
    short_labels : dict of str
        The abbreviations of landmarks and constructions, which share one namespace.
    pairs : tuple of (str, str)
        The landmarks that a left-right reflection exchanges.
    reference : (str, str), optional
        The pair of landmarks whose distance normalizes errors.
    outlines, constructions, measurements : tuple
        As the tables of a scheme file; each may be given as a dict.
    """

    landmarks: tuple[str, ...] = Field(default=(), max_length=MAX_LANDMARKS)
    name: str = ""
    ndim: Literal[2, 3] = 2
    descriptions: dict[str, str] = Field(default_factory=dict)
    short_labels: dict[str, str] = Field(default_factory=dict)
    outlines: tuple[Outline, ...] = ()
    pairs: tuple[tuple[str, str], ...] = ()
    reference: tuple[str, str] | None = None
    constructions: tuple[Construction, ...] = ()
    measurements: tuple[Measurement, ...] = ()

    def __len__(self) -> int:
        return len(self.landmarks)

    def __repr__(self) -> str:
        counts = [
            format_count(len(items), noun)
            for noun, items in (
                ("landmark", self.landmarks),
                ("outline", self.outlines),
                ("measurement", self.measurements),
            )
            if items or noun == "landmark"
        ]
        return (
            f"<Scheme{f' {self.name!r}' if self.name else ''}: {self.ndim}-D, {', '.join(counts)}>"
        )

    __str__ = __repr__

    @cached_property
    def index_by_name(self) -> dict[str, int]:
        """The index of each landmark in an array of points, by name."""
        return {name: index for index, name in enumerate(self.landmarks)}

    def get_indices(self, names: Iterable[str]) -> IntArray:
        """Return the indices of the landmarks `names`."""
        return np.array([self.index_by_name[name] for name in names], dtype=np.intp)

    def get_short_label(self, name: str) -> str:
        """Return the abbreviation of a landmark or construction, or `name` if it has none."""
        return self.short_labels.get(name, name)

    @cached_property
    def measurement_by_name(self) -> dict[str, Measurement]:
        """The measurements, by name."""
        return {measurement.name: measurement for measurement in self.measurements}

    @cached_property
    def analyses(self) -> dict[str, tuple[str, ...]]:
        """The measurement names of each analysis, in order of first mention."""
        return {
            analysis: tuple(m.name for m in self.measurements if analysis in m.analyses)
            for measurement in self.measurements
            for analysis in measurement.analyses
        }

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        """The physical quantity of each measurement, by name, which determines its unit."""
        quantities: dict[str, Quantity] = {}
        for measurement in self.measurements:
            quantity = cast(Quantity | None, KINDS[measurement.kind].result)
            quantities[measurement.name] = quantity or quantities[measurement.of[0]]
        return quantities

    @cached_property
    def geometry_types(self) -> dict[str, OperandType]:
        """The type of each landmark and construction, by name: point, line or plane."""
        types: dict[str, OperandType] = dict.fromkeys(self.landmarks, "point")
        return types | {
            item.name: cast(OperandType, KINDS[item.kind].result) for item in self.constructions
        }

    @cached_property
    def sorted_constructions(self) -> tuple[Construction, ...]:
        """The constructions, each after those that it depends on."""
        return _sort_constructions(self.constructions)

    def group_operands(self, item: Construction | Measurement) -> list[tuple[str, ...]]:
        """Return the operand names of `item` for each parameter of its kind."""
        namespace = KINDS[item.kind].namespace
        types = self.geometry_types if namespace == "point" else dict.fromkeys(item.of, namespace)
        return group_operands(item.kind, item.of, types)

    def list_dependencies(self, item: Construction | Measurement) -> list[str]:
        """Return the landmarks and constructions that `item` depends on, directly or not."""
        items = [item]
        if KINDS[item.kind].namespace == "measurement":
            names = set(item.of)
            for measurement in reversed(self.measurements):
                if measurement.name in names:
                    items.append(measurement)
                    if KINDS[measurement.kind].namespace == "measurement":
                        names.update(measurement.of)
        names = set()
        for dependency in items:
            if KINDS[dependency.kind].namespace == "point":
                names.update(dependency.of)
            elif KINDS[dependency.kind].namespace == "outline":
                names.update(self.list_outline_points(dependency.of))
        for construction in reversed(self.sorted_constructions):
            if construction.name in names:
                names.update(construction.of)
        return [name for name in self.geometry_types if name in names]

    def list_outline_points(self, outline_names: Container[str]) -> list[str]:
        """Concatenate the `Outline.path` of the outlines `outline_names`."""
        return [
            name
            for outline in self.outlines
            if outline.name in outline_names
            for name in outline.path
        ]

    def list_anchors(self, outline: Outline) -> tuple[str, ...]:
        """Return the anatomical points of `outline`, in the outline's order.

        Without `Outline.anchors`, these are the landmarks that have a description, that are
        operands of a measurement or construction, or whose name does not end in a digit.
        """
        if outline.anchors is not None:
            return tuple(name for name in outline.landmarks if name in outline.anchors)
        defined_names = set(self.descriptions).union(
            *(
                item.of
                for item in self.constructions + self.measurements
                if KINDS[item.kind].namespace == "point"
            )
        )
        return tuple(
            name for name in outline.landmarks if name in defined_names or not name[-1].isdigit()
        )

    def select_landmarks(self, names: Iterable[str]) -> Self:
        """Return the scheme with only the landmarks `names` and the items that they can define."""
        selected_names = set(names).intersection(self.landmarks)
        outlines = [
            outline.select_landmarks(selected_names)
            for outline in self.outlines
            if sum(name in selected_names for name in outline.landmarks) > 1
        ]
        namespaces = _make_namespaces(selected_names, outlines)
        for construction in _sort_constructions(self.constructions):
            if namespaces["point"].issuperset(construction.of):
                namespaces["point"].add(construction.name)
        for measurement in self.measurements:
            if namespaces[KINDS[measurement.kind].namespace].issuperset(measurement.of):
                namespaces["measurement"].add(measurement.name)
        return self.replace(
            landmarks=[name for name in self.landmarks if name in selected_names],
            descriptions={
                name: text for name, text in self.descriptions.items() if name in selected_names
            },
            short_labels={
                name: text
                for name, text in self.short_labels.items()
                if name in namespaces["point"]
            },
            outlines=outlines,
            pairs=[pair for pair in self.pairs if selected_names.issuperset(pair)],
            reference=self.reference if selected_names.issuperset(self.reference or ()) else None,
            constructions=[c for c in self.constructions if c.name in namespaces["point"]],
            measurements=[m for m in self.measurements if m.name in namespaces["measurement"]],
        )

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        if not all(name.strip() for name in self.landmarks):
            raise ValueError("a landmark has no name")
        geometry_names = [*self.landmarks, *(item.name for item in self.constructions)]
        _validate_unique_names(self.landmarks, "landmark")
        _validate_unique_names(geometry_names, "landmark or construction")
        _validate_unique_names([outline.name for outline in self.outlines], "outline")
        _validate_unique_names([item.name for item in self.measurements], "measurement")
        _validate_unique_names([name for pair in self.pairs for name in pair], "paired landmark")
        _validate_unique_names(self.reference or (), "reference landmark")
        landmark_references = [
            ("a description", tuple(self.descriptions)),
            ("the reference", self.reference or ()),
            *(("a pair", pair) for pair in self.pairs),
            *((f"outline {outline.name!r}", outline.landmarks) for outline in self.outlines),
        ]
        landmark_names = set(self.landmarks)
        for referrer, names in landmark_references:
            _validate_known_names(referrer, "landmark", names, landmark_names)
        namespaces = _make_namespaces(geometry_names, self.outlines)
        _validate_known_names("a short label", "landmark", self.short_labels, namespaces["point"])
        for construction in _sort_constructions(self.constructions):
            self._validate_operands(construction, namespaces)
        for measurement in self.measurements:
            self._validate_operands(measurement, namespaces)
            namespaces["measurement"].add(measurement.name)
        for measurement in self.measurements:
            if KINDS[measurement.kind].namespace == "measurement":
                quantities = dict.fromkeys(self.quantities[name] for name in measurement.of)
                if len(quantities) > 1:
                    raise ValueError(
                        f"measurement {measurement.name!r} needs measurements of one sort, "
                        f"not {' and '.join(quantities)}"
                    )
        return self

    def _validate_operands(
        self, item: Construction | Measurement, namespaces: dict[str, set[str]]
    ) -> None:
        kind = KINDS[item.kind]
        referrer = f"{type(item).__name__.lower()} {item.name!r}"
        if self.ndim not in kind.ndims:
            raise ValueError(
                f"{referrer} has the kind {item.kind}, which is {kind.ndims[0]}-D only, "
                f"but the scheme has ndim = {self.ndim}"
            )
        _validate_known_names(
            referrer, _NAMESPACE_LABELS[kind.namespace], item.of, namespaces[kind.namespace]
        )
        try:
            groups = self.group_operands(item)
        except ValueError as error:
            raise ValueError(f"{referrer} {error}") from None
        if self.ndim == 3 and item.kind == "line_distance" and len(groups) > 2:
            raise ValueError(
                f"{referrer} is signed by {item.of[-1]!r}, but a line has no sides in 3-D; "
                "omit that point, or use the kind plane_distance"
            )


def _sort_constructions(constructions: Sequence[Construction]) -> tuple[Construction, ...]:
    by_name = {construction.name: construction for construction in constructions}
    sorter = TopologicalSorter({name: item.of for name, item in by_name.items()})
    try:
        return tuple(by_name[name] for name in sorter.static_order() if name in by_name)
    except CycleError as error:
        cycle = " → ".join(reversed(error.args[1]))
        raise ValueError(f"a construction cannot depend on itself: {cycle}") from None


def _make_namespaces(
    geometry_names: Iterable[str], outlines: Iterable[Outline]
) -> dict[str, set[str]]:
    return {
        "point": set(geometry_names),
        "outline": {outline.name for outline in outlines},
        "measurement": set(),
    }


def _validate_unique_names(names: Sequence[str], item_type: str) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise ValueError(f"{item_type} {name!r} is listed {count} times")


def _validate_known_names(
    referrer: str, item_type: str, names: Iterable[str], known_names: Container[str]
) -> None:
    for name in names:
        if name not in known_names:
            raise ValueError(f"{referrer} names {name!r}, but there is no such {item_type}")


def require_same_ndim(scheme: Scheme, reference: Scheme) -> None:
    """Raise `ClmError` unless points of `scheme` can be compared with those of `reference`."""
    if scheme.ndim != reference.ndim:
        raise ClmError(
            f"{scheme.ndim}-D landmarks cannot be compared with {reference.ndim}-D ones; give "
            "data and models that are all of images, or all of volumes."
        )
