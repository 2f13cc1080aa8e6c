"""Convert between records and 3D Slicer's control points, in volumes or on single slices."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from napari_clm.core.landmarks import LandmarkState
from napari_clm.core.scheme import Outline
from napari_clm.io.formats.codecs import slicer_slices, slicer_volumes
from napari_clm.io.formats.codecs.slicer_points import (
    DESCRIPTION_SEPARATOR,
    ControlPoint,
    get_user_description,
    read_spacing_descriptions,
)
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.provenance import (
    apply_point_provenance,
    format_point_provenance,
    format_text_fields,
    has_provenance,
    parse_text_fields,
)
from napari_clm.io.formats.records import (
    Annotations,
    get_names_if_unique,
    make_numbered_names,
    require_within_limits,
)

MIN_PREFIX_LENGTH = 4  # Of a label's prefix that is taken for a renamed file's former name.


def from_world(
    context: FormatContext,
    points: Sequence[ControlPoint],
    curves: Iterable[tuple[slice, bool]] = (),
) -> Annotations:
    """Return a 3-D record of `points`, or a 2-D record for each slice that has some of them.

    `curves` gives each curve's range of indices into `points`, and whether it is closed.
    """
    require_within_limits(context.path, len(points))
    world = np.array([point.position for point in points], dtype=float).reshape(-1, 3)
    if not (np.isfinite(world).all(axis=1).any() or read_spacing_descriptions(points)):
        raise context.make_error("holds no defined points")
    is_volume = (context.expected_ndim or slicer_volumes.infer_ndim(context, points, world)) == 3
    if is_volume:
        positioned = [slicer_volumes.read_record(context, points, world)]
    else:
        positioned = slicer_slices.read_records(context, points, world)
    point_fields = [parse_text_fields(point.description) for point in points]
    records = []
    for record in (apply_point_provenance(record, point_fields) for record in positioned):
        skipped = [point.skipped for point in points]
        states = np.where(skipped, LandmarkState.ABSENT, record.landmarks.states)
        records.append(replace(record, landmarks=replace(record.landmarks, states=states)))
    names = _get_point_names(context, points, is_volume)
    all_names = names or make_numbered_names(len(points))
    outlines = [
        Outline(name=f"curve {number}", landmarks=all_names[indices], closed=closed)
        for number, (indices, closed) in enumerate(curves, 1)
    ]
    annotations = context.make_annotations(records, names, outlines)
    texts = zip(all_names, map(get_user_description, points), strict=True)
    descriptions = {name: text for name, text in texts if is_volume and text not in ("", name)}
    return replace(annotations, scheme=annotations.scheme.replace(descriptions=descriptions))


def _get_point_names(
    context: FormatContext, points: Sequence[ControlPoint], is_volume: bool
) -> tuple[str, ...] | None:
    """Return the labels of `points`; None if they repeat or Slicer generated them, as F-1.

    In a volume, generated labels give way to the descriptions, where SlicerMorph users name points.
    """
    stem = context.default_image_name.rpartition("/")[2]
    prefix = points[0].label.rpartition("-")[0]
    is_former_name = (
        is_volume and len(prefix) >= MIN_PREFIX_LENGTH and (prefix in stem or stem in prefix)
    )
    node_name = re.escape(prefix if is_former_name else stem)
    automatic = re.compile(rf"({node_name}|(F|OC|CC|L|Markups\w+?)(_\d+)?)-\d+")
    if not all(automatic.fullmatch(point.label) for point in points):
        return get_names_if_unique(point.label for point in points)
    return get_names_if_unique(map(get_user_description, points)) if is_volume else None


def to_world(annotations: Annotations, context: FormatContext) -> list[ControlPoint]:
    """Convert the one record of `annotations` to control points in LPS millimeters."""
    (record,), scheme = annotations.records, annotations.scheme
    module = slicer_volumes if scheme.ndim == 3 else slicer_slices
    world, markers = module.compute_positions(context, record)
    skipped = record.landmarks.states == LandmarkState.ABSENT
    is_provenance_needed = has_provenance([record])
    points = []
    for index, fields in enumerate(format_point_provenance(record)):
        name = scheme.landmarks[index]
        text = " ".join(scheme.descriptions.get(name, "").split()) if scheme.ndim == 3 else ""
        parts = [text, *markers, *format_text_fields(fields if is_provenance_needed else {})]
        description = DESCRIPTION_SEPARATOR.join(filter(None, parts))
        points.append(ControlPoint(name, world[index].round(8), description, bool(skipped[index])))
    return points
