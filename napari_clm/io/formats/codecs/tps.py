"""The TPS format of morphometrics programs: x y with y up, or x y z, and no landmark names."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from napari_clm.core.formatting import format_name_list
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.core.scheme import Outline
from napari_clm.core.spline import NO_INDEX, resample_spline
from napari_clm.io.formats.context import (
    FormatContext,
    format_decimal,
    replace_points,
    swap_xy_if_2d,
)
from napari_clm.io.formats.grids import (
    convert_to_rows,
    get_stored_grid,
    has_whole_coordinates,
    is_in_corner,
    resolve_grid,
)
from napari_clm.io.formats.options import LENGTH_UNITS, MM_PER_UNIT, SCALE_UNIT, Exif, OptionNote
from napari_clm.io.formats.provenance import (
    PROVENANCE_FIELDS,
    apply_provenance,
    format_provenance,
    format_text_fields,
    has_provenance,
    parse_text_fields,
)
from napari_clm.io.formats.records import (
    Annotations,
    Record,
    make_numbered_names,
    require_within_limits,
)
from napari_clm.io.formats.world_axes import convert_to_world
from napari_clm.io.numbers import NumberParser

# COMMENT values that an export writes, for conventions that the format does not define.
SCALE_IN_MM = "SCALE is in mm a pixel"
EXIF_APPLIED = "EXIF orientation is applied"
WORLD_AXES = "x y z are RAS"
COMMENT_SEPARATOR = "; "
KEYWORD_PATTERN = re.compile(r"([A-Za-z]+3?)\s*=\s*(.*)")


@dataclass
class _PointBlock:
    """The landmarks or one curve, as declared on `line`."""

    line: int
    count: int
    rows: list[tuple[int, list[str]]] = field(default_factory=list)


@dataclass
class _Specimen:
    has_z: bool
    blocks: list[_PointBlock] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)

    @property
    def rows(self) -> list[tuple[int, list[str]]]:
        return [row for block in self.blocks for row in block.rows]

    @property
    def image(self) -> str:
        return self.values.get("IMAGE") or self.values.get("ID", "")

    @property
    def comments(self) -> list[str]:
        return self.values.get("COMMENT", "").split(COMMENT_SEPARATOR)


def read_annotations(context: FormatContext) -> Annotations:
    """Read a record for each specimen, resampling curves whose point counts differ."""
    specimens = [specimen for specimen in _parse_specimens(context) if specimen.rows]
    if not specimens:
        raise context.make_error("holds no landmarks")
    parser = NumberParser(
        cell for specimen in specimens[:100] for _, row in specimen.rows for cell in row
    )
    counts = _get_point_counts(context, specimens)
    ndim = 3 if specimens[0].has_z or len(specimens[0].rows[0][1]) == 3 else 2
    instance_counts: Counter[str] = Counter()
    records = []
    resampled = {
        index: count
        for index, count in enumerate(counts)
        if any(specimen.blocks[index].count not in (0, count) for specimen in specimens)
    }
    for specimen in specimens:
        points = np.concatenate(
            [
                _resample_block(
                    context,
                    block,
                    _read_block(context, specimen, block, parser, ndim),
                    count,
                    index in resampled,
                )
                for index, (block, count) in enumerate(zip(specimen.blocks, counts, strict=True))
            ]
        )
        if (np.abs(points) > 0).any() and not (np.abs(points) > 1).any():
            raise context.make_error(
                "holds Procrustes-aligned coordinates, not positions on an image"
            )
        record = context.make_record(
            points, specimen.image, is_name_inferred=not specimen.values.get("IMAGE")
        )
        fields = parse_text_fields(specimen.values.get("COMMENT", ""))
        record = apply_provenance(record, *(fields.get(name, "") for name in PROVENANCE_FIELDS))
        instance_counts[record.image] += 1
        records.append(replace(record, instance=instance_counts[record.image]))
    notes = [
        f"Curve {index} differs in its number of points, and was resampled to {count}."
        for index, count in resampled.items()
    ]
    if ndim == 3:
        records = _convert_to_world(context, specimens, records)
    else:
        records, unscaled = _convert_to_pixels(context, specimens, records)
        if unscaled:
            reason = f"SCALE was not used for {format_name_list(unscaled)}: the file gives no unit"
            notes.append(OptionNote(reason, SCALE_UNIT))
    return context.make_annotations(records, None, _build_curve_outlines(counts), notes)


def _convert_to_world(
    context: FormatContext, specimens: list[_Specimen], records: list[Record]
) -> list[Record]:
    """Convert 3-D points. A SCALE multiplies them, unless they are voxel indices."""
    if all(WORLD_AXES in specimen.comments for specimen in specimens):
        return records
    scales = [_parse_scale_value(context, specimen) or 1 for specimen in specimens]
    units = context.options.units
    if set(scales) != {1} and context.options.axes != "voxel" and units != "px":
        context.require_options("its 3-D points have a SCALE without a unit", SCALE_UNIT)
        units = context.options.scale_unit
        records = [
            replace_points(record, record.landmarks.points * scale)
            for record, scale in zip(records, scales, strict=True)
        ]
    return convert_to_world(context, records, units)


def _convert_to_pixels(
    context: FormatContext, specimens: list[_Specimen], parsed: list[Record]
) -> tuple[list[Record], list[str]]:
    """Convert 2-D points. Also return the names of the images whose SCALE has no known unit."""
    records, grids, unscaled = [], [], []
    for specimen, record in zip(specimens, parsed, strict=True):
        calibration = _parse_scale(context, specimen)
        if specimen.values.get("SCALE") and not calibration:
            unscaled.append(record.image)
        if calibration and _is_image_calibration(context, record, calibration):
            calibration = None
        records.append(replace(record, calibration=calibration))
        exif: Exif | None = "applied" if EXIF_APPLIED in specimen.comments else None
        grids.append(resolve_grid(context, record, exif))
    # Digitizers write IMAGE or SCALE, and pixels. geomorph writes neither, and any unit.
    is_digitized = any(specimen.values.keys() & {"IMAGE", "SCALE"} for specimen in specimens)
    if not is_digitized and (not has_whole_coordinates(records) or is_in_corner(records, grids)):
        context.require_options(
            "has no IMAGE or SCALE, so its coordinates may be scaled", LENGTH_UNITS
        )
        records = [
            context.to_pixels(record, context.options.units, grid.orientation)
            for record, grid in zip(records, grids, strict=True)
        ]
    records = convert_to_rows(context, records, grids)
    pairs = zip(records, grids, strict=True)
    return [grid.map_to_upright(record) for record, grid in pairs], unscaled


def _get_point_counts(context: FormatContext, specimens: list[_Specimen]) -> list[int]:
    """Return the number of landmarks, then the largest number of points of each curve."""
    first = specimens[0].blocks
    for specimen in specimens:
        for noun, count, expected in (
            ("points", specimen.blocks[0].count, first[0].count),
            ("curves", len(specimen.blocks) - 1, len(first) - 1),
        ):
            if count != expected:
                raise context.make_error(
                    f"{specimen.image or 'a specimen'} has {count} {noun} where {expected} were "
                    "expected, so they cannot be told apart",
                    specimen.blocks[0].line,
                )
    counts = [
        max(specimen.blocks[index].count for specimen in specimens) for index in range(len(first))
    ]
    require_within_limits(context.path, sum(counts), len(specimens))
    return counts


def _read_block(
    context: FormatContext, specimen: _Specimen, block: _PointBlock, parser: NumberParser, ndim: int
) -> FloatArray:
    """Return the points of `block`. All -1 means missing, except in a 3-D export, which has NA."""
    points = context.parse_points(block.rows, parser, ndim)
    if WORLD_AXES not in specimen.comments:
        points[(points == -1).all(axis=1)] = np.nan
    return points


def _resample_block(
    context: FormatContext, block: _PointBlock, points: FloatArray, count: int, resample: bool
) -> FloatArray:
    """Return `count` points; with `resample`, equally spaced along the curve through `points`."""
    if np.isnan(points).all():
        return np.full((count, points.shape[1]), np.nan)
    if not resample:
        return points
    if np.isnan(points).any() or len(np.unique(points, axis=0)) < 2:
        raise context.make_error(
            f"this curve must be resampled to {count} points, but it has missing points or "
            "fewer than 2 distinct ones",
            block.line,
        )
    indices = np.array([0, *[NO_INDEX] * (len(points) - 2), count - 1])
    return resample_spline(points, indices, count, closed=False)


def _is_image_calibration(context: FormatContext, record: Record, calibration: Calibration) -> bool:
    """Whether SCALE repeats the image's own spacing, whose source must then be kept."""
    if not context.has_header_spacing(record):
        return False
    corrected = context.get_calibration(record)
    return any(
        np.allclose(candidate.spacing, calibration.spacing, rtol=1e-6, atol=0)
        for candidate in (corrected, corrected.with_magnification(None))
    )


def _parse_specimens(context: FormatContext) -> list[_Specimen]:
    specimens: list[_Specimen] = []
    for number, line in context.iter_lines():
        keyword = KEYWORD_PATTERN.fullmatch(line)
        key, value = (keyword[1].upper(), keyword[2]) if keyword else ("", "")
        if key in ("LM", "LM3"):
            specimens.append(_Specimen(key == "LM3"))
        if not specimens:
            continue
        specimen = specimens[-1]
        if key in ("LM", "LM3", "POINTS", "POINTS3"):
            if not (count := re.fullmatch(r"([0-9]{1,9})(?:\s+(.*))?", value)):
                raise context.make_error(f"{key}= needs a count", number)
            specimen.blocks.append(_PointBlock(number, int(count[1])))
            if count[2]:
                specimen.values["ID"] = count[2]
        elif key in ("OUTLINES", "RADII"):
            raise context.make_error(f"{key}= is not read; save them as curves", number)
        elif key:
            specimen.values[key] = value
        elif not line.startswith(("#", "'", '"')):
            specimen.blocks[-1].rows.append((number, line.split()))
            require_within_limits(context.path, len(specimen.blocks[-1].rows), len(specimens))
    for block in (block for specimen in specimens for block in specimen.blocks):
        if len(block.rows) != block.count:
            raise context.make_error(
                f"declares {block.count} points but lists {len(block.rows)}", block.line
            )
    return specimens


def _parse_scale(context: FormatContext, specimen: _Specimen) -> Calibration | None:
    is_scale_in_mm = SCALE_IN_MM in specimen.comments
    unit = "mm" if is_scale_in_mm else context.options.scale_unit
    if not (unit and (scale := _parse_scale_value(context, specimen))):
        return None
    size = scale * MM_PER_UNIT[unit]
    return Calibration((size, size), CalibrationSource.RULER)


def _parse_scale_value(context: FormatContext, specimen: _Specimen) -> float | None:
    text = specimen.values.get("SCALE", "").replace(",", ".")
    (scale,) = context.parse_numbers([text], specimen.blocks[0].line, NumberParser(()))
    return scale if scale > 0 else None


def _build_curve_outlines(counts: list[int]) -> list[Outline]:
    names, ends = make_numbered_names(sum(counts)), np.cumsum(counts)
    return [
        Outline(name=f"curve {number}", landmarks=names[end - count : end])
        for number, (count, end) in enumerate(zip(counts, ends, strict=True))
        if number and count > 1
    ]


def serialize_annotations(annotations: Annotations, context: FormatContext) -> bytes:
    """Serialize `annotations` in RAS, or in pixels with y up and SCALE in mm per pixel."""
    lines = []
    for number, record in enumerate(annotations.records):
        if is_volume := record.landmarks.ndim == 3:
            points, keyword, comments = record.landmarks.points, "LM3", [WORLD_AXES]
        else:
            points, keyword = (
                np.nan_to_num(context.flip_y_axis(record).landmarks.points, nan=-1),
                "LM",
            )
            comments = [] if get_stored_grid(context, record).orientation == 1 else [EXIF_APPLIED]
        rows = (" ".join(map(format_decimal, point)) for point in swap_xy_if_2d(points))
        lines += [f"{keyword}={len(points)}", *(row.replace("nan", "NA") for row in rows)]
        lines += [f"IMAGE={' '.join(record.image.splitlines())}", f"ID={number}"]
        if not is_volume and (size := _get_pixel_size(context, record)):
            lines.append(f"SCALE={size:.9g}")
            comments.append(SCALE_IN_MM)
        if has_provenance([record]):
            comments += format_text_fields(format_provenance(record))
        if comments:
            lines.append(f"COMMENT={COMMENT_SEPARATOR.join(comments)}")
    return "\n".join([*lines, ""]).encode()


def _get_pixel_size(context: FormatContext, record: Record) -> float | None:
    calibration = context.get_calibration(record)
    height, width = calibration.spacing
    if not np.isclose(height, width, rtol=1e-3):
        raise context.make_error(
            f"TPS has one scale, but the pixels of {record.image} are not square"
        )
    return None if calibration.source is CalibrationSource.NONE else height
