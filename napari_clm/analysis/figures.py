"""Render charts with matplotlib, and save them as images or CSV."""

from collections.abc import Iterator
from io import BytesIO
from math import ceil
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from napari_clm.analysis.charts import Chart
from napari_clm.core.errors import FileError
from napari_clm.io.atomic import write_bytes
from napari_clm.io.tables import write_table

IMAGE_SUFFIXES = (".png", ".svg", ".pdf")
# Okabe and Ito's palette, which colour-blind readers can tell apart. In the order of the
# window's plots, but with the darker blue first, for print.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000")
FIGURE_SIZE, WIDE_FIGURE_SIZE = (5.2, 3.6), (10.6, 3.9)  # Inches.
DOTS_PER_INCH = 200
MAX_SPARSE_COUNT = 10  # More bars need a wide figure, and more points get no markers.
MAX_LABELS, MAX_SLANTED_LABELS = 60, 40
MAX_LABEL_LENGTH = 24
STYLE: Any = {
    "text.parse_math": False,  # Names may contain dollar signs.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "svg.fonttype": "none",
}


def draw(chart: Chart) -> Figure:
    """Draw `chart` on a new matplotlib figure that is not attached to a window."""
    with rc_context(STYLE):
        figure = Figure(WIDE_FIGURE_SIZE if is_wide(chart) else FIGURE_SIZE, layout="constrained")
        axes = figure.add_subplot(title=chart.title, xlabel=chart.x_label, ylabel=chart.y_label)
        artists = [_draw_series(axes, chart, index) for index in range(len(chart.series))]
        for level in chart.reference_lines:
            axes.axhline(level, color="0.4", linestyle="--", linewidth=1)
        if chart.kind == "bar":
            _set_category_labels(axes, chart)
        if chart.x_limit is not None:
            axes.set_xlim(0, chart.x_limit)
        if chart.kind == "line":
            axes.set_ylim(bottom=min(axes.dataLim.y0, 0))
        axes.grid(axis="y" if chart.kind == "bar" else "both", color="0.9")
        if any(series.label for series in chart.series):
            _add_legend(figure, artists, [series.label for series in chart.series])
    return figure


def is_wide(chart: Chart) -> bool:
    """Return whether `chart` has enough categories to need `WIDE_FIGURE_SIZE`."""
    return len(chart.categories) > MAX_SPARSE_COUNT


def render_chart(chart: Chart, suffix: str) -> bytes:
    """Render `chart` as the bytes of a file with `suffix`: ".png", ".svg" or ".pdf"."""
    buffer = BytesIO()
    with rc_context(STYLE):
        draw(chart).savefig(buffer, format=suffix.removeprefix("."), dpi=DOTS_PER_INCH)
    return buffer.getvalue()


def save_chart(chart: Chart, path: Path | str) -> None:
    """Save `chart` as an image (.png, .svg, .pdf) or as data (.csv), by the suffix of `path`."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix == ".csv":
        write_table(_iter_csv_rows(chart), path)
    elif suffix in IMAGE_SUFFIXES:
        write_bytes(path, render_chart(chart, suffix))
    else:
        raise FileError(path, f"a chart is saved as {', '.join(IMAGE_SUFFIXES)} or .csv")


def _draw_series(axes: Axes, chart: Chart, index: int) -> Any:
    series, color = chart.series[index], COLORS[chart.get_color_index(index) % len(COLORS)]
    if series.intervals is not None:
        axes.vlines(series.x, *series.intervals, color="black", linewidth=1, zorder=3)
    if chart.kind == "bar":
        width = 0.8 / len(chart.series)
        return axes.bar(series.x - 0.4 + (index + 0.5) * width, series.y, width, color=color)
    if chart.kind == "scatter":
        return axes.scatter(series.x, series.y, s=14, color=color, alpha=0.7, linewidths=0)
    marker = "o" if len(series.x) <= MAX_SPARSE_COUNT else ""
    return axes.plot(series.x, series.y, color=color, marker=marker, markersize=4)[0]


def _add_legend(figure: Figure, artists: list[Any], labels: list[str]) -> None:
    """Add a legend below the axes, with as many columns as fit."""
    for column_count in range(len(labels), 0, -1):
        legend = figure.legend(
            artists, labels, frameon=False, loc="outside lower center", ncols=column_count
        )
        if column_count == 1 or legend.get_window_extent().width <= figure.bbox.width:
            return
        legend.remove()


def _set_category_labels(axes: Axes, chart: Chart) -> None:
    count = len(chart.categories)
    step = max(ceil(count / MAX_LABELS), 1)
    names = [
        name if len(name) <= MAX_LABEL_LENGTH else f"{name[: MAX_LABEL_LENGTH - 1]}…"
        for name in chart.categories[::step]
    ]
    angle, align = (45, "top") if len(names) <= MAX_SLANTED_LABELS else (90, "center")
    tick_positions = range(0, count, step)
    axes.set_xticks(
        tick_positions, names, rotation=angle, ha="right", va=align, rotation_mode="anchor"
    )
    axes.set_xlim(-0.6, count - 0.4)


def _iter_csv_rows(chart: Chart) -> Iterator[dict[str, object]]:
    for series in chart.series:
        for index, (x, y) in enumerate(zip(series.x, series.y, strict=True)):
            interval = [] if series.intervals is None else series.intervals[:, index].tolist()
            x_value = chart.categories[int(x)] if chart.categories else float(x)
            yield {
                "series": series.label,
                chart.x_label or "x": x_value,
                chart.y_label or "y": float(y),
                **dict(zip(("low", "high"), interval, strict=False)),
            }
