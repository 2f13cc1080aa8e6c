"""Bound the memory of the volumes that the threads of a process work on at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition

from napari_clm.core.example import ImageSource

MAX_CONCURRENT_VOXELS = 1 << 28  # Three CTs of 512 × 512 × 300.

_condition = Condition()
_reserved_counts: list[int] = []


@contextmanager
def reserve_voxels(source: ImageSource) -> Iterator[None]:
    """Block until `source` fits in `MAX_CONCURRENT_VOXELS`, and count it within the context.

    A larger volume runs alone, and a 2-D image never waits. The contexts must not be nested.
    """
    voxel_count = min(source.count_voxels(), MAX_CONCURRENT_VOXELS)
    with _condition:
        _condition.wait_for(lambda: sum(_reserved_counts) + voxel_count <= MAX_CONCURRENT_VOXELS)
        _reserved_counts.append(voxel_count)
    try:
        yield
    finally:
        with _condition:
            _reserved_counts.remove(voxel_count)
            _condition.notify_all()
