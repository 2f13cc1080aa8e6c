"""Group a TIFF file's frames into volumes, by the axes that its metadata declares."""

import math
from collections.abc import Sequence

import numpy as np
import tifffile

MAX_CHANNELS = 4  # A longer axis that is labeled as channels is a mislabeled stack.


def list_stack_frames(
    file: tifffile.TiffFile, page_offsets: Sequence[int], frame_count: int
) -> list[list[int]]:
    """Return the frame indices of each volume: one for each series, time point and channel.

    `page_offsets` are the file offsets of the pages that hold the `frame_count` frames. A time
    series of 2-D images holds no volume.
    """
    if len(file.series) > 1 and not file.is_ome:  # Pages that were appended one by one.
        return [list(range(frame_count))] if frame_count > 1 else []
    frame_by_offset = {offset: frame for frame, offset in enumerate(page_offsets)}
    stacks = []
    for series in file.series:
        axes = series.axes[: len(series.axes) - series.keyframe.ndim]
        shape = series.shape[: len(axes)]
        if series.is_truncated:
            frames = list(range(frame_count))
        else:
            frames = [frame_by_offset.get(page.offset, -1) if page else -1 for page in series]
        slice_axis = _find_slice_axis(axes, shape)
        if slice_axis is not None and len(frames) == math.prod(shape) and min(frames) >= 0:
            by_slice = np.moveaxis(np.reshape(frames, shape), slice_axis, -1)
            stacks += by_slice.reshape(-1, shape[slice_axis]).tolist()
    return stacks


def _find_slice_axis(axes: str, shape: Sequence[int]) -> int | None:
    """Return the index of Z in tifffile's `axes`, or else of the last axis of unknown meaning."""
    candidates = [
        index
        for index, (axis, size) in enumerate(zip(axes, shape, strict=True))
        if size > 1 and (axis in "ZQI" or (axis == "C" and size > MAX_CHANNELS))
    ]
    return max(candidates, key=lambda index: (axes[index] == "Z", index), default=None)
