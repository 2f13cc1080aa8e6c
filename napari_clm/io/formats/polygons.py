"""Read polygons with any number of vertices as regions, from which outlines are derived."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.regions import MIN_POLYGON_VERTICES, Region
from napari_clm.core.scheme import Scheme
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.grids import Shape, resolve_grid
from napari_clm.io.formats.options import Exif
from napari_clm.io.formats.records import Annotations, Record
from napari_clm.io.numbers import MAX_MAGNITUDE

MIN_POLYGON_AREA = 1.0  # In pixels.


def make_region_record(
    context: FormatContext,
    record: Record,
    regions: Iterable[Region],
    exif: Exif | None,
    stated_shape: Shape | None = None,
    *,
    volumes: bool = False,
) -> Record:
    """Return `record`, which has no points, with `regions` mapped to its upright image.

    Polygons without an area are dropped. The other parameters are those of `resolve_grid`.
    """

    def with_vertices(vertices: FloatArray) -> Record:
        return replace(record, landmarks=Landmarks.at(vertices))

    regions = [region for region in regions if len(region.contour) >= MIN_POLYGON_VERTICES]
    if not all((abs(region.contour) < MAX_MAGNITUDE).all() for region in regions):
        raise context.make_error(f"a polygon of {record.image} has an invalid coordinate")
    if not (regions := [region for region in regions if region.area >= MIN_POLYGON_AREA]):
        return record
    vertices = np.vstack([region.contour for region in regions])
    grid = resolve_grid(context, with_vertices(vertices), exif, stated_shape, volumes=volumes)
    upright_regions = (
        replace(region, contour=grid.map_to_upright(with_vertices(region.contour)).landmarks.points)
        for region in regions
    )
    return replace(record, regions=tuple(upright_regions))


def add_region_records(
    context: FormatContext,
    annotations: Annotations | None,
    region_records: Iterable[Record],
    notes: Sequence[str] = (),
) -> Annotations:
    """Give the regions of `region_records` to the first object of their images in `annotations`."""
    annotations = annotations or Annotations(Scheme(), (), tuple(notes))
    records = {(r.image, r.frame, r.instance): r for r in annotations.records}
    empty_landmarks = Landmarks.create_empty(len(annotations.scheme))
    for record in (record for record in region_records if record.regions):
        key = (record.image, record.frame, record.instance)
        target = records.get(key, replace(record, landmarks=empty_landmarks))
        records[key] = replace(target, regions=record.regions)
    if not records:
        raise context.make_error("holds no landmarks")
    return replace(annotations, records=tuple(records.values()))


def has_free_polygons(parts: Iterable[Annotations]) -> bool:
    """Test whether files' closed outlines differ in length, so their vertices are no landmarks."""
    lengths, has_regions = defaultdict(set), False
    for part in parts:
        has_regions |= any(record.regions for record in part.records)
        for outline in (outline for outline in part.scheme.outlines if outline.closed):
            lengths[outline.name].add(len(outline.landmarks))
    return any(has_regions or len(counts) > 1 for counts in lengths.values())
