"""Decide how many parts and holes a label has, and remove specks from each image's regions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from napari_clm.core.formatting import format_count
from napari_clm.core.regions import Region

# Fractions of the area of the label's largest part. Between the two, a part or hole is kept only
# if the label's topology has it, so that one near a threshold does not change the topology.
SIGNIFICANT_FRACTION, MIN_KEPT_FRACTION = 0.03, 0.005
MAX_SPECK_FRACTION = 0.1  # Of the smallest part that is kept.


class Topology(NamedTuple):
    """The numbers of connected parts and of holes of a label."""

    part_count: int
    hole_count: int

    def __str__(self) -> str:
        holes = f" with {format_count(self.hole_count, 'hole')}" if self.hole_count else ""
        return format_count(self.part_count, "part") + holes


def compute_topology(regions: Sequence[Region]) -> Topology:
    """Count the significant parts and holes among one image's `regions` of one label."""
    min_area = SIGNIFICANT_FRACTION * max(region.area for region in regions)
    counts = Counter(region.is_hole for region in regions if region.area >= min_area)
    return Topology(counts[False], counts[True])


def find_common_topology(regions_by_image: Iterable[Sequence[Region]]) -> Topology:
    """Return the most frequent topology of a label; the simplest, in a tie."""
    counts = Counter(map(compute_topology, regions_by_image))
    return min(counts, key=lambda topology: (-counts[topology], topology))


def select_regions(regions: Sequence[Region], topology: Topology) -> list[Region] | None:
    """Return the largest parts and holes that give `topology`; None if the rest are no specks."""
    regions = sorted(regions, key=lambda region: -region.area)
    parts, holes = ([r for r in regions if r.is_hole == is_hole] for is_hole in (False, True))
    part_count, hole_count = topology
    selected = parts[:part_count] + holes[:hole_count]
    if len(selected) < sum(topology):
        return None
    max_speck_area = MAX_SPECK_FRACTION * parts[part_count - 1].area
    specks = parts[part_count:] + holes[hole_count:]
    if any(speck.area > max_speck_area for speck in specks):
        return None
    min_area = MIN_KEPT_FRACTION * parts[0].area
    return selected if all(region.area >= min_area for region in selected) else None
