"""Figures of a model's modes and of a cascade's stages."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from napari_clm.analysis.figures import COLORS, STYLE
from napari_clm.analysis.inspection.cascade_comparison import validate_cascade
from napari_clm.analysis.inspection.mode_strip import (
    STRIP_CAPTIONS,
    ModeCell,
    magnify_modes,
    render_mode_strip,
)
from napari_clm.analysis.morphometrics.figures import draw_scatter
from napari_clm.analysis.morphometrics.scatter import GROUP_COLORS, Scatter, ScatterSeries
from napari_clm.analysis.mosaic import Mosaic
from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_count
from napari_clm.core.frozen_model import FloatArray
from napari_clm.methods.model import Model
from napari_clm.methods.modes import Modes, get_shape_modes

CELL_INCHES, LABEL_INCHES = 1.6, 0.45
TEXTURE_SIDE = 320  # Pixels: one cell at the resolution of a saved figure.
DEFAULT_MODE_COUNT, STAGE_MODE_COUNT = 3, 2
MAX_LARGE_MARKERS = 60


def draw_mode_strips(
    model: Model,
    modes: Modes,
    mode_numbers: Sequence[int] | None,
    *,
    patches: bool,
    magnification: float,
) -> Figure:
    """Draw a row for each of `mode_numbers`, counted from 1; with None, for the first three."""
    if mode_numbers is None:
        mode_numbers = range(1, min(len(modes.variances), DEFAULT_MODE_COUNT) + 1)
    _validate_mode_numbers(modes, mode_numbers)
    modes = magnify_modes(modes, magnification)
    views, side = range(model.scheme.ndim - 1), TEXTURE_SIDE if patches else None
    rows = [
        [
            cell
            for view in views
            for cell in render_mode_strip(model.scheme, modes, number - 1, side, view)
        ]
        for number in mode_numbers
    ]
    fractions = modes.variances / modes.variances.sum()
    figure = _draw_cells(
        rows,
        [
            f"{modes.kind.title()} mode {n}\n{fractions[n - 1]:.0%} of variance"
            for n in mode_numbers
        ],
        [
            f"View {view + 1}, {caption}" if len(views) > 1 else caption
            for view in views
            for caption in STRIP_CAPTIONS.values()
        ],
        [COLORS[0]] * len(rows),
    )
    if magnification != 1:
        figure.supxlabel(f"Differences from the mean are magnified × {magnification:g}", size=9)
    return figure


def draw_stage_shapes(cascade: Model) -> Figure:
    """Draw a row for each stage, with its first two shape modes."""
    validate_cascade(cascade)
    models = [stage.model for stage in cascade.stages]
    rows = [
        [
            cell
            for mode in range(STAGE_MODE_COUNT)
            for cell in render_mode_strip(model.scheme, get_shape_modes(model.shape), mode, None)
        ]
        for model in models
    ]
    return _draw_cells(
        rows,
        [
            f"Stage {number}\n{format_count(len(model.training_images), 'image')}"
            for number, model in enumerate(models, 1)
        ],
        [
            f"Mode {mode + 1}, {caption}"
            for mode in range(STAGE_MODE_COUNT)
            for caption in STRIP_CAPTIONS.values()
        ],
        [_get_stage_color(index) for index in range(len(rows))],
    )


def draw_score_scatter(model: Model, modes: Modes, mode_numbers: tuple[int, int]) -> Figure:
    """Plot the training images on two modes, counted from 1, colored by cascade stage."""
    _validate_mode_numbers(modes, mode_numbers)
    indices = np.subtract(mode_numbers, 1)
    x, y = (modes.scores[:, indices] / np.sqrt(modes.variances[indices])).T
    series = tuple(
        ScatterSeries(
            f"Stage {index + 1}",
            _get_stage_color(index),
            np.flatnonzero(np.isin(model.training_images, stage.model.training_images)),
        )
        for index, stage in enumerate(model.stages)
    )
    x_label, y_label = (f"{modes.kind.title()} mode {number} (sd)" for number in mode_numbers)
    return draw_scatter(
        Scatter(
            x_label,
            y_label,
            x,
            y,
            "Subset" if series else "",
            series or (ScatterSeries("", COLORS[0], np.arange(len(x))),),
            has_equal_scales=True,
        )
    )


def create_panel_grid(row_count: int, column_count: int, aspect: float) -> tuple[Figure, Any]:
    """Create a figure and its 2-D array of frameless axes, each of height / width `aspect`.

    Call this within `rc_context(STYLE)`.
    """
    size = (
        CELL_INCHES * column_count + LABEL_INCHES,
        CELL_INCHES * aspect * row_count + LABEL_INCHES,
    )
    figure = Figure(size, layout="constrained")
    panels = figure.subplots(row_count, column_count, squeeze=False)
    for axes in panels.flat:
        axes.set(xticks=[], yticks=[], frame_on=False, aspect="equal")
    return figure, panels


def draw_mosaic(axes: Axes, mosaic: Mosaic, colormap: Any = "gray") -> None:
    """Draw `mosaic` at its coordinates, transparent between the patches."""
    top, left = mosaic.origin - mosaic.step / 2
    bottom, right = (top, left) + mosaic.step * np.array(mosaic.values.shape)
    axes.imshow(mosaic.values, colormap, vmin=0, vmax=1, extent=(left, right, bottom, top))


def draw_shape(axes: Axes, points: FloatArray, outlines: Sequence[FloatArray], color: str) -> None:
    """Draw (n, 2) `points` and the (k, 2) polylines `outlines`, given as (row, column)."""
    lines = [outline[:, ::-1] for outline in outlines]
    axes.add_collection(LineCollection(lines, colors=color, linewidths=0.9))
    size = 3 if len(points) <= MAX_LARGE_MARKERS and not lines else 1.6
    axes.plot(*points.T[::-1], "o", color=color, markersize=size, markeredgewidth=0)


def set_view_box(axes: Axes, box: FloatArray) -> None:
    """Show the (2, 2) minimum and maximum (row, column) corners `box`, with rows going down."""
    axes.set(xlim=box[:, 1], ylim=box[::-1, 0])


def _draw_cells(
    rows: list[list[ModeCell]], row_labels: list[str], titles: list[str], colors: list[str]
) -> Figure:
    """Draw a grid of cells, all at one scale."""
    cells = [cell for row in rows for cell in row]
    has_texture = any(cell.texture is not None for cell in cells)
    points = np.concatenate([cell.box if has_texture else cell.points for cell in cells])
    low, high = points.min(axis=0), points.max(axis=0)
    margins = 0 if has_texture else np.maximum(0.04, (0.5 * max(high - low) - (high - low)) / 2)
    box = np.array([low - margins, high + margins])
    height, width = box[1] - box[0]
    with rc_context(STYLE):
        figure, panels = create_panel_grid(len(rows), len(titles), max(height / width, 0.7))
        for row_panels, row, label, color in zip(panels, rows, row_labels, colors, strict=True):
            row_panels[0].set_ylabel(label)
            for axes, cell in zip(row_panels, row, strict=True):
                _draw_cell(axes, cell, color)
                set_view_box(axes, box)
        for axes, title in zip(panels[0], titles, strict=True):
            axes.set_title(title, fontsize="medium")
    return figure


def _draw_cell(axes: Axes, cell: ModeCell, color: str) -> None:
    if cell.texture is not None:
        draw_mosaic(axes, cell.texture)
        return
    if not cell.outlines:  # Unconnected points show a change of shape poorly.
        segments = np.stack([cell.mean_points, cell.points], axis=1)[..., ::-1]
        axes.add_collection(LineCollection(list(segments), colors="0.55", linewidths=0.8))
    draw_shape(axes, cell.points, cell.outlines, color)


def _get_stage_color(index: int) -> str:
    """Return the color that the stage has in the dock."""
    return GROUP_COLORS[index % len(GROUP_COLORS)]


def _validate_mode_numbers(modes: Modes, mode_numbers: Sequence[int]) -> None:
    if not (count := len(modes.variances)):
        raise ClmError(f"The model has no {modes.kind} modes; train it on at least two images.")
    if not len(mode_numbers) or any(number not in range(1, count + 1) for number in mode_numbers):
        raise ClmError(
            f"modes must be numbers from 1 to {count}, the model's number of {modes.kind} modes, "
            f"got {list(mode_numbers)}."
        )
