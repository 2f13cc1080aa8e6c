"""Convert the 3-D coordinates of a format that does not define its axes to world coordinates."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from napari_clm.core.errors import FileError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.voxel_grid import VoxelGrid
from napari_clm.io.formats.context import FormatContext, replace_points
from napari_clm.io.formats.options import AXES, MM_PER_UNIT
from napari_clm.io.formats.records import Record
from napari_clm.io.images import ImageHeader
from napari_clm.io.images.reader import RAS_TO_LPS

MAX_SAMPLE_VOLUMES = 20  # Volumes from which the axes are inferred.


def get_volume_grid(context: FormatContext, record: Record) -> VoxelGrid:
    """Return the grid of the volume of `record`, whose points are voxel indices."""
    if (header := context.read_header(record)) is None:
        raise context.make_option_error(
            f"voxel indices need the geometry of volume {record.image!r}, which was not found",
            "--images FOLDER",
        )
    return header.grid


def convert_to_world(
    context: FormatContext, records: Sequence[Record], units: str | None
) -> list[Record]:
    """Convert the (x, y, z) points of `records`, which are in `units`, to RAS world coordinates.

    The axes are those of the option `axes`, or else the only ones that put every point inside its
    volume. Without `units`, world coordinates have the volume's own unit.
    """
    axes = context.options.axes or _infer_axes(context, records, units)
    if axes is None:
        context.require_options("does not say which axes its 3-D points refer to", AXES)
    converted = []
    for record in records:
        if axes == "voxel":
            points = get_volume_grid(context, record).to_world(record.landmarks.points[:, ::-1])
        else:
            header = context.read_header(record) if units in MM_PER_UNIT else None
            points = _convert_from_patient_axes(record, header, axes, units)
        converted.append(replace_points(record, points))
    return converted


def _convert_from_patient_axes(
    record: Record, header: ImageHeader | None, axes: str | None, units: str | None
) -> FloatArray:
    points = record.landmarks.points * (RAS_TO_LPS if axes == "lps" else 1)
    if units in MM_PER_UNIT:
        points = points * MM_PER_UNIT[units] / (header.calibration.spacing if header else 1)
    return np.asarray(points)


def _infer_axes(context: FormatContext, records: Sequence[Record], units: str | None) -> str | None:
    if units == "px":
        return "voxel"
    samples = []
    for record in records[:MAX_SAMPLE_VOLUMES]:
        with suppress(FileError):  # Whoever loads the volume reports the error.
            if header := context.read_header(record):
                samples.append((record, header))
    fitting: dict[str, FloatArray] = {}
    for axes in ("ras", "lps", *(() if units else ("voxel",))) if samples else ():
        worlds = [
            header.grid.to_world(record.landmarks.points[:, ::-1])
            if axes == "voxel"
            else _convert_from_patient_axes(record, header, axes, units)
            for record, header in samples
        ]
        pairs = zip(samples, worlds, strict=True)
        if not any(header.grid.find_outside(world).any() for (_, header), world in pairs):
            fitting[axes] = np.concatenate(worlds)
    first = next(iter(fitting), None)
    is_unique = first and all(
        np.allclose(world, fitting[first], equal_nan=True) for world in fitting.values()
    )
    return first if is_unique else None
