"""Labeled regions of a 2-D image, and their conversion to pixels."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from itertools import count, takewhile

import numpy as np
from numpy.typing import NDArray

from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import BoolArray, FloatArray
from napari_clm.core.scheme import Outline, Scheme
from napari_clm.core.spline import sample_spline

type LabelImage = NDArray[np.uint32]
"""A (height, width) array of label values, with 0 as background."""

MIN_POLYGON_VERTICES = 3
BINARY_LABELS = (255, 1, 65535)  # The foreground values of a binary mask.
COLOR_LABEL_OFFSET = 0xFF000000  # The label of a color is this plus 0xRRGGBB.


@dataclass(frozen=True, eq=False)
class Region:
    """One connected part of a label, or a hole in it.

    Attributes
    ----------
    contour : (m, 2) array
        A closed polygon of (row, column), without a repeat of its first vertex.
    label : int or None
        The value in a mask; None for a polygon that has only a name.
    name : str
        The name that an annotation tool gave to the label, if any.
    was_cleaned : bool
        Specks of the label were too small to trace.
    is_predicted : bool
        A model drew the region, and nobody has edited it.
    """

    contour: FloatArray
    label: int | None = None
    name: str = ""
    is_hole: bool = False
    was_cleaned: bool = False
    is_predicted: bool = False

    @property
    def area(self) -> float:
        """The enclosed area, in pixels."""
        return abs(compute_signed_area(self.contour))


def compute_signed_area(polygon: FloatArray) -> float:
    """Return the area of the (m, 2) `polygon`, positive if it turns from axis 0 to axis 1."""
    first, second = polygon.T
    return float(first @ np.roll(second, -1) - second @ np.roll(first, -1)) / 2


def fill_polygon(polygon: FloatArray, shape: tuple[int, ...]) -> BoolArray:
    """Return the mask of the pixels of `shape` whose centers lie in the (m, 2) `polygon`.

    A scan-line fill with the nonzero winding rule. Its time is linear in the area plus the
    perimeter, whereas that of `skimage.draw.polygon` is the area times the vertex count.
    """
    start, end = polygon, np.roll(polygon, -1, axis=0)
    start_rows, end_rows = np.ceil([start[:, 0], end[:, 0]]).clip(0, shape[0]).astype(int)
    row_counts = abs(end_rows - start_rows)
    mask = np.zeros(shape, bool)
    if not row_counts.any():
        return mask
    edges = np.repeat(np.arange(len(polygon)), row_counts)
    offsets = np.arange(len(edges)) - (np.cumsum(row_counts) - row_counts)[edges]
    rows = np.minimum(start_rows, end_rows)[edges] + offsets
    start, step = start[edges], (end - start)[edges]
    crossings = start[:, 1] + (rows - start[:, 0]) * step[:, 1] / step[:, 0]
    columns = np.ceil(crossings).clip(0, shape[1]).astype(int)
    top, left = rows.min(), columns.min()
    winding = np.zeros((rows.max() + 1 - top, columns.max() + 1 - left), np.int8)
    np.add.at(winding, (rows - top, columns - left), np.sign(step[:, 0]).astype(np.int8))
    inside = winding.cumsum(axis=1, dtype=np.int8)[:, :-1] != 0
    mask[top : top + inside.shape[0], left : left + inside.shape[1]] = inside
    return mask


def render_regions(regions: Iterable[Region], shape: tuple[int, ...]) -> LabelImage:
    """Draw `regions` into a label image of `shape`.

    Where regions overlap the smaller is on top, so a nested region is never hidden. A hole clears
    only its own label.
    """
    labels = np.zeros(shape, np.uint32)
    for region in sorted(regions, key=lambda region: (-region.area, not region.is_hole)):
        value, mask = region.label or 1, fill_polygon(region.contour, shape)
        if region.is_hole:
            labels[mask & (labels == value)] = 0
        else:
            labels[mask] = value
    return labels


def group_outlines(scheme: Scheme) -> dict[int, list[Outline]]:
    """Group the closed outlines of a 2-D `scheme` by their value in a mask.

    Each outline without a `label` gets the lowest unused value, in the scheme's order.
    """
    outlines = [
        outline
        for outline in scheme.outlines
        if scheme.ndim == 2 and outline.closed and len(outline.landmarks) >= MIN_POLYGON_VERTICES
    ]
    used_labels = {outline.label for outline in outlines}
    unused_labels = (label for label in count(1) if label not in used_labels)
    groups: dict[int, list[Outline]] = {}
    for outline in outlines:
        groups.setdefault(outline.label or next(unused_labels), []).append(outline)
    return groups


def mark_derived(scheme: Scheme, outline_names: Container[str]) -> Scheme:
    """Return `scheme` with `Outline.derived` set on the outlines `outline_names`."""
    return scheme.replace(
        outlines=[
            outline.replace(derived=True) if outline.name in outline_names else outline
            for outline in scheme.outlines
        ]
    )


def require_closed_outlines(scheme: Scheme) -> None:
    """Raise `ClmError` unless masks can be drawn from `scheme`."""
    if scheme.ndim != 2:
        raise ClmError("Masks are 2-D only, but these landmarks are in volumes.")
    if not group_outlines(scheme):
        raise ClmError(
            "Masks need a closed outline, and the scheme has none; add one to the scheme, or "
            "train on images with a masks directory."
        )


def get_group_name(outlines: list[Outline]) -> str:
    """Return the name of a label's outlines: "lung" for "lung_a" and "lung_b"."""
    names = [outline.name for outline in outlines]
    words = zip(*(name.split("_") for name in names), strict=False)
    prefix = [group[0] for group in takewhile(lambda group: len(set(group)) == 1, words)]
    return "_".join(prefix) or " + ".join(names)


def build_regions(scheme: Scheme, points: FloatArray) -> list[Region]:
    """Return the spline through each closed outline of the (n, 2) `points`.

    Missing points are skipped. An outline that lacks over a quarter of its points has no region.
    """
    regions = []
    for label, outlines in group_outlines(scheme).items():
        for outline in outlines:
            knots = points[scheme.get_indices(outline.landmarks)]
            knots = knots[np.isfinite(knots[:, 0])]
            if len(knots) >= max(MIN_POLYGON_VERTICES, 0.75 * len(outline.landmarks)):
                contour = sample_spline(knots, closed=True)
                regions.append(Region(contour, label, get_group_name(outlines), outline.hole))
    return regions


def render_outlines(scheme: Scheme, points: FloatArray, shape: tuple[int, ...]) -> LabelImage:
    """Draw the closed outlines of the (n, 2) `points` into a label image of `shape`."""
    return render_regions(build_regions(scheme, points), shape)


def compute_dice(first: BoolArray, second: BoolArray) -> float:
    """Return the Dice coefficient of two masks; NaN if both are empty."""
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total) if total else np.nan
