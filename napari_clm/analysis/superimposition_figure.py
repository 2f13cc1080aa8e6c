"""Draw a superimposition with matplotlib, at life size where that fits a page."""

from io import BytesIO
from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from napari_clm.analysis.figures import COLORS, DOTS_PER_INCH, IMAGE_SUFFIXES, STYLE
from napari_clm.analysis.label_layout import place_labels
from napari_clm.analysis.superimposition import Superimposition
from napari_clm.core.errors import FileError
from napari_clm.io.atomic import Paths, write_atomically

MM_PER_INCH = 25.4
MIN_SIZE_MM, MAX_SIZE_MM = 80, 190  # Of the axes on paper. The maximum fits A4 and Letter.
MARGIN_MM = 16
PADDING = 0.08  # Around the points, as a fraction of their extent.
MAX_LABELED_POINTS = 60
POINTS_PER_MM = 72 / MM_PER_INCH
LABEL_SIZE = 7  # Typographic points.
CHARACTER_WIDTH = 0.6  # On average, as a fraction of the font size.
TRACING_COLORS = (COLORS[0], COLORS[4], *COLORS[1:4])


def draw_superimposition(result: Superimposition) -> Figure:
    """Draw `result` on a new figure, with the registration point at the origin of the axes."""
    origin = result.line[0]
    all_points = np.concatenate([tracing.points for tracing in result.tracings] + [result.line])
    lower, upper = np.nanmin(all_points, axis=0) - origin, np.nanmax(all_points, axis=0) - origin
    padding = PADDING * (upper - lower).max()
    lower, upper = lower - padding, upper + padding
    extent = float((upper - lower).max())
    is_life_size = result.unit == "mm" and MIN_SIZE_MM <= extent <= MAX_SIZE_MM
    height, width = (upper - lower) * (1 if is_life_size else MAX_SIZE_MM / extent)
    page = np.array([max(width, MIN_SIZE_MM) + 1.25 * MARGIN_MM, height + 2 * MARGIN_MM])
    with rc_context(STYLE):
        figure = Figure(tuple(page / MM_PER_INCH))
        box = np.array([MARGIN_MM, MARGIN_MM * 0.75, width, height]) / np.tile(page, 2)
        axes = figure.add_axes(tuple(box), xlim=(lower[1], upper[1]), ylim=(upper[0], lower[0]))
        axes.set_xlabel(result.unit + (" (life size when printed at 100%)" if is_life_size else ""))
        axes.set_ylabel(result.unit)
        figure.suptitle(result.title)
        axes.axline(*(result.line - origin)[:, ::-1], color="0.6", linewidth=0.6, linestyle=":")
        markers = []
        for index, tracing in enumerate(result.tracings):
            color = TRACING_COLORS[index % len(TRACING_COLORS)]
            style = "--" if index else "-"
            for polyline in result.list_polylines(tracing):
                axes.plot(*(polyline - origin).T[::-1], style, color=color, linewidth=0.8)
            markers += axes.plot(*(tracing.points - origin).T[::-1], "o", color=color, markersize=3)
        axes.plot(0, 0, "+", color="black", markersize=12)
        if len(result.scheme) <= MAX_LABELED_POINTS:
            _add_landmark_labels(axes, result, (upper - lower)[0] / height / POINTS_PER_MM)
        labels = [tracing.label for tracing in result.tracings]
        axes.legend(
            markers, labels, frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4
        )
    return figure


def _add_landmark_labels(axes: Axes, result: Superimposition, units_per_point: float) -> None:
    """Label the first tracing's landmarks without overlaps, laid out in typographic points."""
    positions = [(item.points - result.line[0]) / units_per_point for item in result.tracings]
    indices = np.flatnonzero(np.isfinite(positions[0]).all(axis=1))
    texts = [result.scheme.get_short_label(result.scheme.landmarks[index]) for index in indices]
    sizes = LABEL_SIZE * np.array([(1, CHARACTER_WIDTH * len(text)) for text in texts])
    pairs = [pair for line in result.list_polylines(result.tracings[0]) for pair in pairwise(line)]
    segments = (np.reshape(pairs, (-1, 2, 2)) - result.line[0]) / units_per_point
    boxes = place_labels(positions[0][indices], sizes, np.vstack(positions), segments=segments)
    for index, box in boxes.items():
        row, column = box.mean(axis=0) * units_per_point
        axes.text(column, row, texts[index], size=LABEL_SIZE, ha="center", va="center")


def render_superimposition(result: Superimposition, suffix: str) -> bytes:
    """Render `result` as the bytes of a file with `suffix`: ".png", ".svg" or ".pdf"."""
    buffer = BytesIO()
    with rc_context(STYLE):
        draw_superimposition(result).savefig(buffer, format=suffix[1:], dpi=DOTS_PER_INCH)
    return buffer.getvalue()


def save_superimposition(result: Superimposition, path: Path | str, inputs: Paths = ()) -> None:
    """Save `result` as a figure (.png, .svg, .pdf) or as displacements (.csv, .xlsx).

    Neither the files `inputs` nor the superimposed images are replaced.
    """
    inputs = [*inputs, *(item.record.file.path for item in result.tracings if item.record.file)]
    suffix = Path(path).suffix.lower()
    if suffix in (".csv", ".xlsx"):
        result.make_table().save(path, inputs)
    elif suffix in IMAGE_SUFFIXES:
        with write_atomically(path, inputs) as temporary:
            temporary.write_bytes(render_superimposition(result, suffix))
    else:
        raise FileError(path, f"must end in {', '.join(IMAGE_SUFFIXES)}, .csv or .xlsx")
