"""ImageJ's ROI files and zipped ROI sets.

Points and lines are measured from pixel centers, areas from pixel corners. ImageJ ignores an
image's EXIF and TIFF orientation, and a NIfTI volume's affine.
"""

import io
import logging
import re
import struct
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from roifile import ROI_OPTIONS, ROI_TYPE, ImagejRoi

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.limits import MAX_ROI_SET_BYTES
from napari_clm.core.regions import Region
from napari_clm.core.scheme import Outline
from napari_clm.io.formats.codecs.imagej_common import (
    get_custom_names,
    get_view,
    resolve_frame,
    resolve_stack_slices,
)
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.grids import get_stored_grid, resolve_grid
from napari_clm.io.formats.polygons import add_region_records, make_region_record
from napari_clm.io.formats.provenance import (
    POINT_FIELDS,
    apply_point_provenance,
    format_point_provenance,
    has_provenance,
)
from napari_clm.io.formats.records import (
    Annotations,
    Record,
    make_numbered_names,
    require_within_limits,
)
from napari_clm.io.images import ImageFile
from napari_clm.io.validation import require_safe_zip, wrap_file_errors

LINE_TYPES = (ROI_TYPE.LINE, ROI_TYPE.POLYLINE, ROI_TYPE.FREELINE, ROI_TYPE.ANGLE)
AREA_TYPES = (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED)
VALUE_SEPARATOR = "|"  # A ROI property has one value for all points, or one for each point.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, RuntimeError)

logging.getLogger("roifile").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class _RoiPoints:
    """The (n, 2) points of one ROI on one frame, or on all frames if `frame` is None."""

    name: str
    roi_type: ROI_TYPE
    frame: int | None
    points: FloatArray
    point_fields: list[dict[str, str]]


def can_read(context: FormatContext) -> bool:
    """Return whether the file is a .roi file, or a zip that contains one."""
    if context.path.suffix.lower() == ".roi":
        return True
    with (
        wrap_file_errors(context.path, "is damaged", *ZIP_ERRORS),
        zipfile.ZipFile(context.path) as archive,
    ):
        return any(name.lower().endswith(".roi") for name in archive.namelist())


def read_annotations(context: FormatContext) -> Annotations:
    """Read a record for each frame from the point, line and polygon ROIs."""
    with wrap_file_errors(context.path, "is damaged", *ZIP_ERRORS):
        rois = list(_iter_rois(context))
    supported = [roi for roi in rois if roi.roitype in (ROI_TYPE.POINT, *LINE_TYPES, *AREA_TYPES)]
    image = context.find_image(context.make_record([]))
    parts = [part for roi in supported for part in _split_by_frame(context, roi, image)]
    if not parts:
        raise context.make_error("holds no points, lines or polygons")
    notes = []
    if len(supported) < len(rois):
        notes.append(f"Left out {len(rois) - len(supported)} rectangles, ovals or other shapes.")
    areas = [part for part in parts if part.roi_type in AREA_TYPES]
    if not _are_regions(context, areas):
        return _read_vertices(context, parts, notes)
    others = [part for part in parts if part.roi_type not in AREA_TYPES]
    annotations = _read_vertices(context, others, notes) if others else None
    records, slice_notes = _read_regions(context, areas)
    return add_region_records(context, annotations, records, slice_notes + notes)


def _are_regions(context: FormatContext, areas: list[_RoiPoints]) -> bool:
    """Test whether the vertices of `areas` only bound regions, and are no landmarks."""
    if context.options.polygons:
        return context.options.polygons == "regions"
    vertex_counts: Counter[int | None] = Counter()
    for part in areas:
        vertex_counts[part.frame] += len(part.points)
    del vertex_counts[None]
    is_freehand = any(part.roi_type != ROI_TYPE.POLYGON for part in areas)
    return is_freehand or len(set(vertex_counts.values())) > 1


def _read_regions(
    context: FormatContext, areas: list[_RoiPoints]
) -> tuple[list[Record], list[str]]:
    """Read a record of regions for each frame. Only the ROIs of a set have names."""
    is_named = zipfile.is_zipfile(context.path)
    frames: list[int | None] = [*sorted({p.frame for p in areas if p.frame is not None})]
    records = []
    for frame in frames or [None]:
        regions = tuple(
            Region(
                part.points, name=part.name if is_named and get_custom_names([part.name]) else ""
            )
            for part in areas
            if part.frame in (frame, None)
        )
        records.append(context.make_record([], frame=frame, regions=regions))
    records, notes = resolve_stack_slices(context, records)
    return [
        make_region_record(context, replace(r, regions=()), r.regions, "ignored", volumes=True)
        for r in records
    ], notes


def _read_vertices(
    context: FormatContext, parts: list[_RoiPoints], file_notes: list[str]
) -> Annotations:
    """Read a record for each frame, with a landmark for each vertex of `parts`."""
    by_frame: dict[int | None, list[int]] = {}
    for index, part in enumerate(parts):
        by_frame.setdefault(part.frame, []).append(index)
    shared_indices = by_frame.pop(None) if None in by_frame and len(by_frame) > 1 else []
    require_within_limits(
        context.path, sum(len(parts[i].points) for i in shared_indices), len(by_frame)
    )
    objects = {
        f: [parts[i] for i in sorted(members + shared_indices)] for f, members in by_frame.items()
    }
    records, notes = resolve_stack_slices(
        context,
        [
            apply_point_provenance(
                context.make_record(np.vstack([p.points for p in members]), frame=f),
                [fields for part in members for fields in part.point_fields],
            )
            for f, members in objects.items()
        ],
    )
    records = [resolve_grid(context, r, "ignored", volumes=True).map_to_upright(r) for r in records]
    notes += file_notes
    names = [
        _get_landmark_names(members) if zipfile.is_zipfile(context.path) else None
        for members in objects.values()
    ]
    first = next(iter(objects.values()))
    outlines = _build_outlines(first, names[0] if all(names) else None)
    return context.merge_named_records(list(zip(records, names, strict=True)), outlines, notes)


def _iter_rois(context: FormatContext) -> Iterator[ImagejRoi]:
    if not zipfile.is_zipfile(context.path):
        yield ImagejRoi.frombytes(context.path.read_bytes())
        return
    with zipfile.ZipFile(context.path) as archive:
        require_safe_zip(context.path, archive.infolist(), MAX_ROI_SET_BYTES)
        for member in archive.infolist():
            name = PurePosixPath(member.filename)
            if name.suffix.lower() == ".roi" and not name.name.startswith("._"):
                with archive.open(member) as file:
                    roi = ImagejRoi.frombytes(file.read(member.file_size))
                roi.name = roi.name or name.stem
                yield roi


def _split_by_frame(
    context: FormatContext, roi: ImagejRoi, image: ImageFile | None
) -> Iterator[_RoiPoints]:
    points = np.asarray(roi.coordinates(), dtype=float)[:, ::-1] - 0.5 * (roi.roitype in AREA_TYPES)
    position = {"C": roi.c_position, "Z": roi.z_position, "T": roi.t_position}
    # A multi-point has a stack number for each point; 0 means the position of the whole ROI.
    numbers = np.zeros(len(points), int) if roi.counter_positions is None else roi.counter_positions
    point_fields = _read_point_fields(context, roi, len(points))
    for number in dict.fromkeys(numbers.tolist()):
        if number > 0:
            frame = resolve_frame(context, image, number, {})
        else:
            frame = resolve_frame(context, image, roi.position, position)
        indices = np.flatnonzero(numbers == number)
        fields = [point_fields[index] for index in indices]
        yield _RoiPoints(roi.name, roi.roitype, frame, points[indices], fields)


def _read_point_fields(
    context: FormatContext, roi: ImagejRoi, point_count: int
) -> list[dict[str, str]]:
    """Return each point's values of `POINT_FIELDS`, from the properties of `roi`."""
    columns = {}
    for key in POINT_FIELDS:
        values = str(roi.properties.get(key, "")).split(VALUE_SEPARATOR)
        if len(values) not in (1, point_count):
            raise context.make_error(
                f"property {key!r} of ROI {roi.name!r} has {len(values)} values for {point_count} "
                "points; set one value, or one for each point"
            )
        columns[key] = values * point_count if len(values) == 1 else values
    return [{key: columns[key][index] for key in columns} for index in range(point_count)]


def _get_landmark_names(parts: list[_RoiPoints]) -> tuple[str, ...] | None:
    if get_custom_names(part.name for part in parts) is None:
        return None
    return get_custom_names(
        part.name if len(part.points) == 1 else f"{part.name}_{number}"
        for part in parts
        for number in make_numbered_names(len(part.points))
    )


def _build_outlines(parts: list[_RoiPoints], names: tuple[str, ...] | None) -> list[Outline]:
    ends = np.cumsum([len(part.points) for part in parts])
    return [
        Outline(
            name=part.name if names else f"outline {number}",
            landmarks=(names or make_numbered_names(ends[-1]))[end - len(part.points) : end],
            closed=part.roi_type in AREA_TYPES,
        )
        for number, (part, end) in enumerate(zip(parts, ends, strict=True), 1)
        if part.roi_type != ROI_TYPE.POINT and len(part.points) > 1
    ]


def serialize_annotations(annotations: Annotations, context: FormatContext) -> bytes:
    """Serialize one multi-point ROI, or a ROI set with a named point for each landmark."""
    records = [
        get_stored_grid(context, r, volumes=True).map_from_upright(r) for r in annotations.records
    ]
    if context.options.format == "imagej-roi":
        return _serialize_point_roi(
            "landmarks", records[0].landmarks.points, {}, _list_point_fields(records[0])
        )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        used_names: set[str] = set()
        for record in records:
            position = _get_roi_position(context, record)
            fields = dict(
                zip(annotations.scheme.landmarks, _list_point_fields(record), strict=True)
            )
            for name, point in annotations.get_points_by_name(record).items():
                entry = re.sub(r"[^\w -]", "_", name)
                entry += "" if record.frame is None else f"-{record.frame + 1}"
                while entry.casefold() in used_names:
                    entry += "_"
                used_names.add(entry.casefold())
                roi = _serialize_point_roi(name, np.array([point]), position, [fields[name]])
                archive.writestr(zipfile.ZipInfo(f"{entry}.roi"), roi)
    return buffer.getvalue()


def _get_roi_position(context: FormatContext, record: Record) -> dict[str, Any]:
    """Return the 0-based position arguments of `ImagejRoi.frompoints` for the record's frame."""
    if record.frame is None or not (view := get_view(context, record)).dimensions:
        return {"position": record.frame}
    position = view.get_position(record.frame)
    return {axis.lower(): position.get(axis, 0) for axis in "CZT"}


def _list_point_fields(record: Record) -> list[dict[str, str]]:
    if has_provenance([record]):
        return format_point_provenance(record)
    return [{}] * len(record.landmarks)


def _serialize_point_roi(
    name: str, points: FloatArray, position: dict[str, Any], point_fields: list[dict[str, str]]
) -> bytes:
    roi = ImagejRoi.frompoints(points[:, ::-1], name=name, **position)
    roi.roitype, roi.options = ROI_TYPE.POINT, ROI_OPTIONS.SUB_PIXEL_RESOLUTION
    columns = {key: [fields[key] for fields in point_fields] for key in point_fields[0]}
    roi.properties = {
        key: VALUE_SEPARATOR.join(values if len(set(values)) > 1 else values[:1])
        for key, values in columns.items()
    }
    return roi.tobytes()
