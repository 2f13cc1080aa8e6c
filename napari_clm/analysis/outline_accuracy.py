"""Overlap and surface distances of outlines, which ignore sliding along an edge."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_clm.core.frozen_model import BoolArray, FloatArray
from napari_clm.core.image import Image
from napari_clm.core.regions import (
    Region,
    build_regions,
    compute_dice,
    get_group_name,
    group_outlines,
    render_regions,
)
from napari_clm.core.scheme import Scheme
from napari_clm.core.spline import sample_spline

HAUSDORFF_PERCENTILE = 95
CURVE_SAMPLE_COUNT = 1000  # Of an open outline, at equal arc lengths.


class OutlineAccuracy(NamedTuple):
    """The agreement of a predicted outline with its ground truth. NaN where undefined.

    Attributes
    ----------
    dice
        The Dice coefficient of the pixels; NaN for an open outline.
    mean_surface_distance
        The mean over both boundaries of the distance to the other boundary.
    hausdorff_95
        The larger of the two directions' 95th percentiles of that distance.
    """

    dice: float = np.nan
    mean_surface_distance: float = np.nan
    hausdorff_95: float = np.nan


def compare_outlines(
    scheme: Scheme,
    points: FloatArray,
    ground_truth: FloatArray,
    true_regions: Sequence[Region],
    image: Image,
) -> dict[str, OutlineAccuracy]:
    """Compare the outlines of the predicted `points` with the ground truth, by name.

    The closed outlines of one label are compared together, as pixels of `image`. Distances are in
    isotropic pixels. The result is empty for a volume.

    Parameters
    ----------
    points, ground_truth : (n, 2) array
        In pixels; NaN for a point that is not predicted or not scored.
    true_regions : sequence of Region
        The contours from which `ground_truth` was derived, which then replace its splines.
    """
    accuracies: dict[str, OutlineAccuracy] = {}
    if scheme.ndim != 2:
        return accuracies
    shape, pixel_size = image.pixels.shape, image.calibration.relative_spacing
    predicted_regions = build_regions(scheme, points)
    labels = {region.label for region in true_regions}
    spline_regions = build_regions(scheme, ground_truth)
    true_regions = [*true_regions, *(r for r in spline_regions if r.label not in labels)]
    # A mask's labels exclude each other, whereas outlines that were placed by hand may overlap.
    mask_labels = {label for label, group in group_outlines(scheme).items() if group[0].label}
    for label, outlines in group_outlines(scheme).items():
        region_count = sum(region.label == label for region in predicted_regions)
        accuracy = OutlineAccuracy()
        indices = scheme.get_indices(name for outline in outlines for name in outline.landmarks)
        if region_count == len(outlines) and np.isfinite(ground_truth[indices]).all():
            drawn_labels = mask_labels if label in mask_labels else {label}
            region_sets = (predicted_regions, true_regions)
            mask, true_mask = _render_label(label, drawn_labels, region_sets, shape)
            accuracy = compare_masks(mask, true_mask, pixel_size)
        accuracies[get_group_name(outlines)] = accuracy
    for outline in (outline for outline in scheme.outlines if not outline.closed):
        indices = scheme.get_indices(outline.landmarks)
        indices = indices[np.isfinite((points + ground_truth)[indices, 0])]
        accuracies[outline.name] = OutlineAccuracy()
        if len(indices) > 1:
            first, second = (_sample_curve(p[indices] * pixel_size) for p in (points, ground_truth))
            accuracies[outline.name] = OutlineAccuracy(np.nan, *_compute_distances(first, second))
    return accuracies


def compare_masks(first: BoolArray, second: BoolArray, pixel_size: FloatArray) -> OutlineAccuracy:
    """Compare two masks. A boundary is the pixels with a 4-neighbor outside the mask."""
    from scipy.ndimage import binary_erosion

    dice = compute_dice(first, second)
    if not (first.any() and second.any()):
        return OutlineAccuracy(dice)
    boundaries = [np.argwhere(m & ~binary_erosion(m)) * pixel_size for m in (first, second)]
    return OutlineAccuracy(dice, *_compute_distances(*boundaries))


def _render_label(
    label: int,
    drawn_labels: set[int],
    region_sets: Sequence[Sequence[Region]],
    shape: tuple[int, ...],
) -> list[BoolArray]:
    """Return the mask of `label` in each of `region_sets`, cropped to one bounding box."""
    vertices = np.vstack(
        [r.contour for regions in region_sets for r in regions if r.label == label]
    )
    start = np.floor(vertices.min(axis=0)).clip(0, shape).astype(int)
    stop = np.ceil(vertices.max(axis=0) + 1).clip(0, shape).astype(int)
    return [
        render_regions(
            [
                Region(region.contour - start, region.label, is_hole=region.is_hole)
                for region in regions
                if region.label in drawn_labels
            ],
            tuple(stop - start),
        )
        == label
        for regions in region_sets
    ]


def _sample_curve(knots: FloatArray) -> FloatArray:
    curve = sample_spline(knots, closed=False)
    lengths = np.append(0, np.linalg.norm(np.diff(curve, axis=0), axis=1).cumsum())
    samples = np.linspace(0, lengths[-1], CURVE_SAMPLE_COUNT)
    return np.column_stack([np.interp(samples, lengths, axis) for axis in curve.T])


def _compute_distances(first: FloatArray, second: FloatArray) -> tuple[float, float]:
    """Return the mean surface distance and the 95% Hausdorff distance of two point sets."""
    from scipy.spatial import KDTree

    distances = [KDTree(second).query(first)[0], KDTree(first).query(second)[0]]
    hausdorff = max(np.percentile(directed, HAUSDORFF_PERCENTILE) for directed in distances)
    return float(np.concatenate(distances).mean()), float(hausdorff)
