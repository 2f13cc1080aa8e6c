"""Build records from the labeled points that annotation tools export."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from napari_clm.core.formatting import format_name_list
from napari_clm.core.image import Calibration
from napari_clm.core.landmarks import LandmarkState, Origin
from napari_clm.io.formats.context import FormatContext, replace_points
from napari_clm.io.formats.grids import Shape, describe_resizing, resolve_grid
from napari_clm.io.formats.options import Exif
from napari_clm.io.formats.provenance import apply_point_provenance
from napari_clm.io.formats.records import Annotations, Record, get_names_if_unique

CORNER_ORIGIN = 0.5  # The first pixel's center, for a tool that measures from its corner.


@dataclass(frozen=True)
class LabeledPoint:
    """A point in a tool's pixel coordinates.

    Attributes
    ----------
    x, y : float
        NaN for a missing point.
    group : hashable, optional
        Identifies the point's object, where an image has several.
    provenance : mapping
        The values of `provenance.POINT_FIELDS`.
    """

    label: str
    x: float
    y: float
    group: Hashable = None
    is_estimated: bool = False
    provenance: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class LabeledImage:
    """The `points` on the image `name`, which is empty if the landmark file is named after it.

    Attributes
    ----------
    stated_shape : (height, width), optional
        The image size that the landmark file states.
    instance : int, optional
        The number of the one object that `points` form, if the file defines it.
    """

    name: str
    points: Sequence[LabeledPoint]
    stated_shape: Shape | None = None
    frame: int | None = None
    instance: int | None = None
    calibration: Calibration | None = None


def make_provenance(origin: Origin) -> dict[str, str]:
    """Return the `provenance` of a `LabeledPoint` with this `origin`."""
    return {"origin": origin.name.lower()}


def make_point_labels(label: str, count: int) -> list[str]:
    """Return a label for each of the `count` points of the shape `label`."""
    return [label] if count == 1 else [f"{label} {number}" for number in range(1, count + 1)]


def describe_skipped_shapes(shape_types: Iterable[str]) -> list[str]:
    """Return a note that names the `shape_types` that were not read, if there are any."""
    names = sorted(set(shape_types))
    return (
        [f"Shapes that are not points were left out: {format_name_list(names)}."] if names else []
    )


def build_annotations(
    context: FormatContext,
    images: Iterable[LabeledImage],
    *,
    pixel_origin: float = 0,
    exif: Exif | None = None,
    notes: Iterable[str] = (),
) -> Annotations:
    """Create a reader's result, with a record for each object of `images`.

    Points are matched between objects by label or, if an object's labels are all equal, by order.

    Parameters
    ----------
    pixel_origin
        The tool's coordinate of the first pixel's center.
    exif
        How the tool treats the orientation tag, if that is known.
    """
    objects, grids = [], []
    instance_counts: Counter[tuple[str, int | None]] = Counter()
    for image in images:
        for points in _split_objects(image.points):
            instance_counts[image.name, image.frame] += 1
            instance = image.instance or instance_counts[image.name, image.frame]
            record = _make_record(context, image, points, instance)
            record = replace_points(record, record.landmarks.points - pixel_origin)
            grids.append(resolve_grid(context, record, exif, image.stated_shape))
            names = _get_names(context, record, [point.label for point in points])
            objects.append((grids[-1].map_to_upright(record), names))
    resizing_notes = describe_resizing([record for record, _ in objects], grids)
    return context.merge_named_records(objects, notes=[*notes, *resizing_notes])


def _split_objects(points: Sequence[LabeledPoint]) -> Iterator[Sequence[LabeledPoint]]:
    """Split `points` by group, unless their labels are distinct: groups have other uses too."""
    groups = defaultdict(list)
    is_one_object = get_names_if_unique(point.label for point in points) is not None
    for point in points:
        groups[None if is_one_object else point.group].append(point)
    yield from groups.values()


def _make_record(
    context: FormatContext, image: LabeledImage, points: Sequence[LabeledPoint], instance: int
) -> Record:
    record = context.make_record(
        [(point.y, point.x) for point in points],
        image.name,
        image.frame,
        instance=instance,
        calibration=image.calibration,
    )
    landmarks = record.landmarks
    for point, has_position in zip(points, landmarks.has_position, strict=True):
        if not has_position and not np.isnan(np.array([point.x, point.y], dtype=float)).all():
            raise context.make_error(f"{point.label!r} on {record.image} has only one coordinate")
    is_estimated = landmarks.has_position & [point.is_estimated for point in points]
    states = np.where(is_estimated, LandmarkState.ESTIMATED, landmarks.states)
    record = replace(record, landmarks=replace(landmarks, states=states))
    return apply_point_provenance(record, [point.provenance for point in points])


def _get_names(context: FormatContext, record: Record, labels: list[str]) -> Sequence[str] | None:
    names = get_names_if_unique(labels)
    if names is None and len(counts := Counter(map(str.strip, labels))) > 1:
        label, count = counts.most_common(1)[0]
        cause = f"{count} points labeled {label!r}" if count > 1 else "a point without a label"
        raise context.make_error(
            f"{record.image} has {cause}; label each landmark once, or group the points by object"
        )
    return names
