"""A napari Points layer's CSV: axis-0 and axis-1 are row and column, after a frame if any.

In a volume, the last three axes are the array indices (slice, row, column), after any time point.
napari's own image reader ignores the EXIF and TIFF orientation.
"""

from collections import Counter, defaultdict

from napari_clm.io.formats.columns import (
    find_column,
    find_header,
    iter_data_rows,
    normalize_headings,
)
from napari_clm.io.formats.context import FormatContext, replace_points
from napari_clm.io.formats.grids import get_stored_grid, resolve_grid
from napari_clm.io.formats.options import NDIM, MissingOptionError
from napari_clm.io.formats.provenance import (
    POINT_FIELDS,
    apply_point_provenance,
    format_point_provenance,
    has_provenance,
)
from napari_clm.io.formats.records import Annotations, get_names_if_unique, normalize_name
from napari_clm.io.formats.world_axes import get_volume_grid
from napari_clm.io.tables import TableRow, format_csv

VOLUME_FEATURE = "volume"  # Marks an export whose points are 3-D, even if they share a slice.


def can_read(context: FormatContext) -> bool:
    """Return whether the table has the columns axis-0 and axis-1."""
    return _find_header(context) is not None


def _find_header(context: FormatContext) -> TableRow | None:
    return find_header(context, lambda headings: {"axis 0", "axis 1"} <= set(headings))


def read_annotations(context: FormatContext) -> Annotations:
    """Read a record for each frame that has points."""
    if (header := _find_header(context)) is None:
        raise context.make_error("has no columns axis-0 and axis-1")
    if {"axis 4", "shape type"} & set(normalize_headings(header)):
        raise context.make_error("is not a Points layer of two to four dimensions")
    candidates = (find_column(context, header, f"axis {axis}") for axis in range(4))
    axes = [column for column in candidates if column is not None]
    name = find_column(context, header, "name", "landmark", "label")
    ndim = (
        2 if len(axes) == 2 else context.expected_ndim or _infer_ndim(context, header, axes, name)
    )
    if len(axes) > ndim + 1:
        raise context.make_error("has 4 axes, which 2-D points in frames cannot have")
    frame_column = axes.pop(0) if len(axes) > ndim else None
    field_columns = {key: find_column(context, header, normalize_name(key)) for key in POINT_FIELDS}
    frames: dict[int | None, list[TableRow]] = defaultdict(list)
    for row in iter_data_rows(context, header):
        (frame_coordinate,) = context.parse_numbers([row.get_cell(frame_column)], row.line)
        if frame_column is not None and not frame_coordinate > -0.5:
            raise context.make_error("axis-0 names no frame", row.line)
        frames[None if frame_column is None else round(frame_coordinate)].append(row)
    objects = []
    for frame, rows in frames.items():
        points = [context.parse_coordinates(row, [tuple(axes)])[0] for row in rows]
        names = get_names_if_unique(row.get_cell(name) for row in rows)
        record = apply_point_provenance(
            context.make_record(points, frame=frame),
            [{key: row.get_cell(column) for key, column in field_columns.items()} for row in rows],
        )
        if ndim == 3:
            grid = get_volume_grid(context, record)
            record = replace_points(record, grid.to_world(record.landmarks.points))
        else:
            record = resolve_grid(context, record, "ignored").map_to_upright(record)
        objects.append((record, names))
    return context.merge_named_records(objects)


def _infer_ndim(
    context: FormatContext, header: TableRow, axes: list[int], name_column: int | None
) -> int:
    """Return 2 if the first of `axes` is a frame, each with an object of its own; else 3."""
    if len(axes) == 4 or find_column(context, header, VOLUME_FEATURE) is not None:
        return 3
    rows = list(iter_data_rows(context, header))
    counts = Counter(
        round(context.parse_numbers([row.get_cell(axes[0]) or "0"], row.line)[0], 1) for row in rows
    )
    names = [row.get_cell(name_column) for row in rows]
    is_named = all(names)
    is_repeated = len(set(names)) < len(names) if is_named else len(set(counts.values())) == 1
    if len(counts) <= 1 or (is_named and is_repeated):
        return 2
    is_on_frames = all(frame.is_integer() for frame in counts)
    if not context.is_volume():
        return (
            2
            if (is_on_frames and is_repeated) or context.find_image(context.make_record([]))
            else 3
        )
    if is_on_frames and is_repeated and len(counts) < len(rows):
        raise MissingOptionError(context.path, "may hold 3-D points or an object a slice", NDIM)
    return 3


def serialize_annotations(annotations: Annotations, context: FormatContext) -> bytes:
    """Serialize one image's records as a Points layer on the stored pixel or voxel grid."""
    ndim = annotations.scheme.ndim
    records = [
        replace_points(record, get_volume_grid(context, record).to_indices(record.landmarks.points))
        if ndim == 3
        else get_stored_grid(context, record).map_from_upright(record)
        for record in annotations.records
    ]
    volume_feature = {VOLUME_FEATURE: 1} if ndim == 3 else {}
    features = POINT_FIELDS if has_provenance(records) else ()
    rows = []
    for record in records:
        frame = [] if record.frame is None else [record.frame]
        fields = dict(
            zip(annotations.scheme.landmarks, format_point_provenance(record), strict=True)
        )
        for name, point in annotations.get_points_by_name(record).items():
            rows.append([*frame, *point, name, *(fields[name][key] for key in features)])
            rows[-1] += volume_feature.values()
    axes = [f"axis-{axis}" for axis in range(ndim + (records[0].frame is not None))]
    numbered = ([index, *row] for index, row in enumerate(rows))
    return format_csv([["index", *axes, "name", *features, *volume_feature], *numbered]).encode()
