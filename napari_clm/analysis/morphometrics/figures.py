"""Draw scatter plots and deformations with matplotlib, and save them."""

from io import BytesIO
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from napari_clm.analysis.figures import (
    COLORS,
    DOTS_PER_INCH,
    FIGURE_SIZE,
    IMAGE_SUFFIXES,
    STYLE,
    WIDE_FIGURE_SIZE,
)
from napari_clm.analysis.morphometrics.deformation import Deformation, DeformationStyle
from napari_clm.analysis.morphometrics.scatter import Scatter
from napari_clm.core.errors import FileError
from napari_clm.io.atomic import Paths, write_bytes

MAX_VECTOR_POINTS = 5_000  # More markers are embedded as a bitmap, to keep an SVG file small.
MAX_LARGE_MARKERS = 100


def draw_scatter(scatter: Scatter) -> Figure:
    """Draw `scatter` on a new figure that is not attached to a window."""
    with rc_context(STYLE):
        figure = Figure(FIGURE_SIZE, layout="constrained")
        axes = figure.add_subplot(xlabel=scatter.x_label, ylabel=scatter.y_label)
        artists = [
            axes.scatter(
                scatter.x[series.indices],
                scatter.y[series.indices],
                s=16,
                color=series.color,
                linewidths=0,
                rasterized=len(scatter.x) > MAX_VECTOR_POINTS,
            )
            for series in scatter.series
        ]
        axes.grid(color="0.9")
        if scatter.has_equal_scales:
            axes.set_aspect("equal", adjustable="datalim")
        if scatter.legend_title:
            labels = [series.label for series in scatter.series]
            figure.legend(
                artists,
                labels,
                title=scatter.legend_title,
                frameon=False,
                loc="outside right upper",
            )
    return figure


def draw_deformation(
    deformation: Deformation, style: DeformationStyle | str = "grid", magnification: float = 1
) -> Figure:
    """Draw `deformation` on a new figure. The title states the magnification."""
    style = DeformationStyle(style)
    projections = deformation.compute_projections(style, magnification)
    line_style = ("0.65", 0.6) if style is DeformationStyle.GRID else (COLORS[4], 1.0)
    marker_size = 4 if len(deformation.reference) <= MAX_LARGE_MARKERS else 1.5
    with rc_context(STYLE):
        size = FIGURE_SIZE if len(projections) == 1 else WIDE_FIGURE_SIZE
        figure = Figure(size, layout="constrained")
        figure.suptitle(f"{deformation.title}, magnified × {magnification:g}")
        panels = figure.subplots(1, len(projections), sharex=True, sharey=True, squeeze=False)
        for axes, projection in zip(panels[0], projections, strict=True):
            axes.plot(*projection.lines.T, color=line_style[0], linewidth=line_style[1])
            axes.plot(*projection.outlines.T, color=COLORS[0], linewidth=1.2)
            axes.plot(*projection.points.T, "o", color=COLORS[0], markersize=marker_size)
            axes.set(title=projection.label, aspect="equal")
            axes.set_axis_off()
    return figure


def save_figure(figure: Figure, path: Path | str, inputs: Paths = ()) -> None:
    """Write `figure` as .svg, .png or .pdf, by the suffix of `path`, and never over `inputs`."""
    suffix, buffer = validate_figure_suffix(path), BytesIO()
    with rc_context(STYLE):
        figure.savefig(buffer, format=suffix.removeprefix("."), dpi=DOTS_PER_INCH)
    write_bytes(path, buffer.getvalue(), inputs)


def validate_figure_suffix(path: Path | str) -> str:
    """Return the lowercase suffix of `path`, or raise `FileError` if it is not a figure's."""
    suffix = Path(path).suffix.lower()
    if suffix not in IMAGE_SUFFIXES:
        raise FileError(path, f"a figure is saved as {', '.join(IMAGE_SUFFIXES)}, got {suffix!r}")
    return suffix
