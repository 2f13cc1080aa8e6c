"""Scheme edits that keep outlines, pairs, constructions and measurements consistent.

Each function returns a new scheme, or raises `ClmError` with a message for the user.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from pydantic import ValidationError

from napari_clm.core.errors import ClmError, format_validation_error
from napari_clm.core.limits import MAX_LANDMARKS
from napari_clm.core.scheme import Construction, Measurement, Outline, Scheme
from napari_clm.core.scheme_kinds import KINDS, MeasurementKind


def add_landmark(
    scheme: Scheme, name: str, description: str = "", position: int | None = None
) -> Scheme:
    """Add a landmark at the index `position`, by default at the end."""
    name = _validate_new_name(name, scheme.landmarks, "landmark")
    landmarks = list(scheme.landmarks)
    landmarks.insert(len(landmarks) if position is None else position, name)
    return set_landmark_description(_replace_fields(scheme, landmarks=landmarks), name, description)


def rename_landmark(scheme: Scheme, old_name: str, new_name: str) -> Scheme:
    """Rename a landmark and every reference to it. The caller must update stored labels."""
    new_name = _validate_new_name(
        new_name, _exclude_name(scheme.landmarks, old_name, "landmark"), "landmark"
    )
    return _replace_fields(
        scheme,
        landmarks=_replace_name(scheme.landmarks, old_name, new_name),
        descriptions=_rename_key(scheme.descriptions, old_name, new_name),
        short_labels=_rename_key(scheme.short_labels, old_name, new_name),
        outlines=[
            outline.replace(
                landmarks=_replace_name(outline.landmarks, old_name, new_name),
                anchors=outline.anchors and _replace_name(outline.anchors, old_name, new_name),
            )
            for outline in scheme.outlines
        ],
        pairs=[_replace_name(pair, old_name, new_name) for pair in scheme.pairs],
        reference=scheme.reference and _replace_name(scheme.reference, old_name, new_name),
        constructions=_rename_operand(scheme.constructions, "point", old_name, new_name),
        measurements=_rename_operand(scheme.measurements, "point", old_name, new_name),
    )


def remove_landmarks(scheme: Scheme, names: Iterable[str]) -> Scheme:
    """Remove the landmarks `names` and every item that depends on them."""
    return scheme.select_landmarks(set(scheme.landmarks).difference(names))


def move_landmark(scheme: Scheme, name: str, position: int) -> Scheme:
    """Move a landmark to the index `position`. The order within outlines is unchanged."""
    landmarks = _exclude_name(scheme.landmarks, name, "landmark")
    landmarks.insert(max(position, 0), name)
    return _replace_fields(scheme, landmarks=landmarks)


def set_landmark_description(scheme: Scheme, name: str, text: str) -> Scheme:
    """Set the description of the landmark `name`; blank `text` removes it."""
    descriptions = scheme.descriptions | {name: text.strip()}
    return _replace_fields(
        scheme, descriptions={key: value for key, value in descriptions.items() if value}
    )


def set_short_label(scheme: Scheme, name: str, text: str) -> Scheme:
    """Set the abbreviation of the landmark or construction `name`; blank `text` removes it."""
    labels = scheme.short_labels | {name: text.strip()}
    return _replace_fields(
        scheme, short_labels={key: value for key, value in labels.items() if value}
    )


def add_outline(scheme: Scheme, name: str, point_count: int, closed: bool) -> Scheme:
    """Add an outline of `point_count` new landmarks, named `name`_1, `name`_2 and so on."""
    name = _validate_new_name(name, _list_names(scheme.outlines), "outline")
    if not 2 <= point_count <= MAX_LANDMARKS:
        raise ClmError(f"An outline has from 2 to {MAX_LANDMARKS} points, not {point_count}.")
    added_names = tuple(f"{name}_{number}" for number in range(1, point_count + 1))
    extended_scheme = _replace_fields(scheme, landmarks=scheme.landmarks + added_names)
    return set_outline(extended_scheme, Outline(name=name, landmarks=added_names, closed=closed))


def set_outline(scheme: Scheme, outline: Outline) -> Scheme:
    """Add an outline of existing landmarks, or replace the outline with the same name."""
    return _replace_fields(scheme, outlines=_set_item(scheme.outlines, outline))


def set_anchors(scheme: Scheme, names: Collection[str], is_anchor: bool) -> Scheme:
    """Mark or unmark the landmarks `names` as anatomical points of every outline they lie on."""
    for outline in scheme.outlines:
        if any(name in names for name in outline.landmarks):
            previous_anchors = scheme.list_anchors(outline)
            anchors = [
                name
                for name in outline.landmarks
                if (is_anchor if name in names else name in previous_anchors)
            ]
            scheme = set_outline(scheme, outline.replace(anchors=anchors))
    return scheme


def rename_outline(scheme: Scheme, old_name: str, new_name: str) -> Scheme:
    """Rename an outline and the measurement operands that refer to it."""
    new_name = _validate_new_name(
        new_name, _exclude_name(_list_names(scheme.outlines), old_name, "outline"), "outline"
    )
    return _replace_fields(
        scheme,
        outlines=_rename_item(scheme.outlines, old_name, new_name),
        measurements=_rename_operand(scheme.measurements, "outline", old_name, new_name),
    )


def remove_outline(scheme: Scheme, name: str) -> Scheme:
    """Remove an outline and the measurements that depend on it, but not its landmarks."""
    return _replace_and_prune(
        scheme, outlines=[outline for outline in scheme.outlines if outline.name != name]
    )


def set_pair(scheme: Scheme, first: str, second: str) -> Scheme:
    """Make two landmarks a left/right pair, and remove their previous pairs."""
    if first == second:
        raise ClmError(f"A pair needs two different landmarks, not {first!r} twice.")
    unpaired_scheme = remove_pair(remove_pair(scheme, first), second)
    return _replace_fields(unpaired_scheme, pairs=[*unpaired_scheme.pairs, (first, second)])


def remove_pair(scheme: Scheme, name: str) -> Scheme:
    """Remove the left/right pair that contains the landmark `name`."""
    return _replace_fields(scheme, pairs=[pair for pair in scheme.pairs if name not in pair])


def set_reference(scheme: Scheme, pair: tuple[str, str] | None) -> Scheme:
    """Set the pair of landmarks whose distance normalizes errors; None removes it."""
    return _replace_fields(scheme, reference=pair)


def set_construction(scheme: Scheme, construction: Construction) -> Scheme:
    """Add a construction, or replace the construction with the same name."""
    return _replace_fields(scheme, constructions=_set_item(scheme.constructions, construction))


def rename_construction(scheme: Scheme, old_name: str, new_name: str) -> Scheme:
    """Rename a construction and the operands that refer to it."""
    other_names = _exclude_name(_list_names(scheme.constructions), old_name, "construction")
    new_name = _validate_new_name(new_name, other_names, "construction")
    constructions = _rename_operand(scheme.constructions, "point", old_name, new_name)
    return _replace_fields(
        scheme,
        short_labels=_rename_key(scheme.short_labels, old_name, new_name),
        constructions=_rename_item(constructions, old_name, new_name),
        measurements=_rename_operand(scheme.measurements, "point", old_name, new_name),
    )


def remove_construction(scheme: Scheme, name: str) -> Scheme:
    """Remove a construction, and the constructions and measurements that depend on it."""
    return _replace_and_prune(
        scheme, constructions=[item for item in scheme.constructions if item.name != name]
    )


def set_measurement(
    scheme: Scheme, name: str, kind: MeasurementKind, operands: Sequence[str], **fields: Any
) -> Scheme:
    """Add a measurement, or replace the one with the same name. `fields` sets its other fields.

    The description and source of a replaced measurement are kept if its definition is unchanged.
    """
    name = _validate_new_name(name, (), "measurement")
    measurement = Measurement(name=name, kind=kind, of=tuple(operands), **fields)
    previous = scheme.measurement_by_name.get(name)
    if previous and (previous.kind, previous.of) == (kind, measurement.of):
        measurement = previous.replace(**fields)
    return _replace_fields(scheme, measurements=_set_item(scheme.measurements, measurement))


def rename_measurement(scheme: Scheme, old_name: str, new_name: str) -> Scheme:
    """Rename a measurement and the operands that refer to it."""
    new_name = _validate_new_name(
        new_name,
        _exclude_name(_list_names(scheme.measurements), old_name, "measurement"),
        "measurement",
    )
    measurements = _rename_operand(scheme.measurements, "measurement", old_name, new_name)
    return _replace_fields(scheme, measurements=_rename_item(measurements, old_name, new_name))


def remove_measurement(scheme: Scheme, name: str) -> Scheme:
    """Remove a measurement and those computed from it."""
    return _replace_and_prune(
        scheme, measurements=[m for m in scheme.measurements if m.name != name]
    )


def list_removed_items(old_scheme: Scheme, new_scheme: Scheme) -> list[str]:
    """List the outlines, constructions and measurements that only `old_scheme` has."""
    return [
        f"{item_type} {name!r}"
        for item_type, old_items, new_items in (
            ("outline", old_scheme.outlines, new_scheme.outlines),
            ("construction", old_scheme.constructions, new_scheme.constructions),
            ("measurement", old_scheme.measurements, new_scheme.measurements),
        )
        for name in _list_names(old_items)
        if name not in _list_names(new_items)
    ]


def _replace_fields(scheme: Scheme, **changes: Any) -> Scheme:
    try:
        return scheme.replace(**changes)
    except ValidationError as error:
        message = format_validation_error(error)
        raise ClmError(f"{message[0].upper()}{message[1:]}.") from None


def _replace_and_prune(scheme: Scheme, **changes: Any) -> Scheme:
    # Skip validation: the copy may refer to removed items, which `select_landmarks` then drops.
    return scheme.model_copy(update=changes).select_landmarks(scheme.landmarks)


def _validate_new_name(name: str, existing_names: Sequence[str], item_type: str) -> str:
    name = name.strip()
    if not name:
        raise ClmError(f"The {item_type} needs a name.")
    if name in existing_names:
        raise ClmError(f"Another {item_type} is already called {name!r}.")
    return name


def _exclude_name(names: Sequence[str], name: str, item_type: str) -> list[str]:
    if name not in names:
        raise ClmError(f"There is no {item_type} called {name!r}.")
    return [other_name for other_name in names if other_name != name]


def _list_names(items: Iterable[Outline | Construction | Measurement]) -> list[str]:
    return [item.name for item in items]


def _replace_name(names: Iterable[str], old_name: str, new_name: str) -> tuple[str, ...]:
    return tuple(new_name if name == old_name else name for name in names)


def _set_item[Item: (Outline, Construction, Measurement)](
    items: Sequence[Item], item: Item
) -> list[Item]:
    return list(({existing.name: existing for existing in items} | {item.name: item}).values())


def _rename_item[Item: (Outline, Construction, Measurement)](
    items: Sequence[Item], old_name: str, new_name: str
) -> list[Item]:
    return [item.replace(name=new_name) if item.name == old_name else item for item in items]


def _rename_key(texts: dict[str, str], old_name: str, new_name: str) -> dict[str, str]:
    return dict(zip(_replace_name(texts, old_name, new_name), texts.values(), strict=True))


def _rename_operand[Item: (Construction, Measurement)](
    items: Sequence[Item], namespace: str, old_name: str, new_name: str
) -> list[Item]:
    return [
        item.replace(of=_replace_name(item.of, old_name, new_name))
        if KINDS[item.kind].namespace == namespace
        else item
        for item in items
    ]
