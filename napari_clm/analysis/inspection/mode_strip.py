"""A mode of variation at -3, 0 and +3 standard deviations, for the dock and for figures."""

from dataclasses import dataclass, replace

import numpy as np

from napari_clm.analysis.mosaic import Mosaic, build_mosaic, compute_patch_corners
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.scheme import Scheme
from napari_clm.methods.modes import Modes

MAX_STD = 3.0  # Standard deviations on each side of the mean.
STRIP_CAPTIONS = {-MAX_STD: "−3 sd", 0.0: "mean", MAX_STD: "+3 sd"}
MARGIN_SCALE = 1.06


@dataclass(frozen=True, eq=False)
class ModeCell:
    """One instance of a mode, in (row, column) coordinates of the shape model's frame.

    Attributes
    ----------
    points, mean_points : (n, 2) array
    outlines : list of (k, 2) array
    texture : Mosaic or None
    box : (2, 2) array
        The minimum and maximum corners of the square that all cells of the strip share.
    """

    points: FloatArray
    mean_points: FloatArray
    outlines: list[FloatArray]
    texture: Mosaic | None
    box: FloatArray


def make_mode_parameters(modes: Modes, mode: int, deviations: float) -> FloatArray:
    """Return parameters that are zero except for `deviations` standard deviations of `mode`."""
    parameters = np.zeros(len(modes.variances))
    parameters[mode : mode + 1] = deviations * np.sqrt(modes.variances[mode : mode + 1])
    return parameters


def magnify_modes(modes: Modes, magnification: float) -> Modes:
    """Return `modes` whose instances are `magnification` times as far from the mean."""
    return replace(modes, generate=lambda parameters: modes.generate(magnification * parameters))


def render_mode_strip(
    scheme: Scheme, modes: Modes, mode: int, texture_side: int | None, view: int = 0
) -> list[ModeCell]:
    """Generate one cell for each of `STRIP_CAPTIONS`.

    Parameters
    ----------
    scheme : Scheme
    modes : Modes
    mode : int
        The mode's index. Beyond the last mode, all cells show the mean.
    texture_side : int or None
        The side of the textures in pixels; with None, they are omitted.
    view : {0, 1}
        A 3-D shape is projected with its first principal axis horizontal, and its second (0) or
        third (1) vertical.
    """
    instances = [modes.generate(make_mode_parameters(modes, mode, std)) for std in STRIP_CAPTIONS]
    points = np.array([instance.points for instance in instances])
    if scheme.ndim == 3:
        axes = np.linalg.svd(points[1] - points[1].mean(axis=0))[2]
        points = points @ axes[[1 + view, 0]].T
    patches = [instance.patches if texture_side else () for instance in instances]
    corners = [compute_patch_corners(cell_patches).reshape(-1, 2) for cell_patches in patches]
    all_points = np.concatenate([*points, *corners])
    center = (all_points.min(axis=0) + all_points.max(axis=0)) / 2
    box = center + MARGIN_SCALE * np.ptp(all_points, axis=0).max() * np.array([[-0.5], [0.5]])
    return [
        ModeCell(
            cell_points,
            points[1],
            [cell_points[scheme.get_indices(outline.path)] for outline in scheme.outlines],
            build_mosaic(cell_patches, side=texture_side or 0, around=box),
            box,
        )
        for cell_points, cell_patches in zip(points, patches, strict=True)
    ]
