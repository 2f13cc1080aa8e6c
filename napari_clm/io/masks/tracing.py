"""Trace the parts and holes of a label image as sub-pixel contours."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from skimage.measure import find_contours

from napari_clm.core.frozen_model import BoolArray, FloatArray
from napari_clm.core.regions import LabelImage, Region
from napari_clm.io.images.reader import Pixels

MIN_REGION_PIXELS = 9  # A smaller part or hole has no shape to learn.
MAX_PARTS = 100  # Of one label; only the largest are traced.
EIGHT_NEIGHBORS = np.ones((3, 3), bool)


def trace_regions(labels: LabelImage) -> list[Region]:
    """Trace each label's parts and holes.

    A contour runs halfway between pixel centers, so `render_regions` restores the pixels. Parts
    are 8-connected. A hole that other labels fill is no region, since these are drawn on top.
    """
    regions, speck_count = [], 0
    for label in list_values(labels).tolist():
        parts, skipped_count = _find_components((labels == label) & bool(label), EIGHT_NEIGHBORS)
        speck_count += skipped_count
        for box, part in parts:
            origin = np.array([axis.start for axis in box])
            background, _ = ndimage.label(np.pad(~part, 1, constant_values=True))
            is_enclosed = background[1:-1, 1:-1] > 1  # Component 1 is the padding.
            regions.append(Region(_trace_contour(part | is_enclosed) + origin, label))
            holes, skipped_count = _find_components(is_enclosed, None)
            speck_count += skipped_count
            for hole_box, hole in holes:
                if np.isin(labels[box][hole_box][hole], (0, label)).mean() > 0.5:
                    contour = _trace_contour(hole) + origin + [axis.start for axis in hole_box]
                    regions.append(Region(contour, label, is_hole=True))
    return [replace(region, was_cleaned=speck_count > 0) for region in regions]


def list_values(pixels: Pixels) -> Pixels:
    """Return the sorted distinct values of the 2-D `pixels`, sorting only one pixel of each run."""
    return np.union1d(pixels[:, 0], pixels[:, 1:][pixels[:, 1:] != pixels[:, :-1]])


def _find_components(
    mask: BoolArray, structure: BoolArray | None
) -> tuple[list[tuple[tuple[slice, ...], BoolArray]], int]:
    """Return the bounding box and cropped mask of each large component, and the others' count."""
    if not mask.any():
        return [], 0
    components, count = ndimage.label(mask, structure)
    boxes, sizes = ndimage.find_objects(components), np.bincount(components[mask])[1:]
    indices = [
        index for index in np.argsort(-sizes)[:MAX_PARTS] if sizes[index] >= MIN_REGION_PIXELS
    ]
    return [(boxes[i], components[boxes[i]] == i + 1) for i in indices], count - len(indices)


def _trace_contour(mask: BoolArray) -> FloatArray:
    """Return the outer contour of the connected `mask`."""
    contours = find_contours(np.pad(mask, 1), 0.5, fully_connected="high")
    return np.asarray(min(contours, key=lambda contour: contour[:, 0].min())[:-1] - 1)
