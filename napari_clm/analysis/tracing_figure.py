"""The geometry of a report's tracings: points, lines and labels, without any image pixels.

Reports write it as inline SVG, since matplotlib is too slow for thousands of figures.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from napari_clm.analysis.label_layout import find_nearest_box_point, place_labels
from napari_clm.analysis.measurement_drawing import Label, draw_measurements
from napari_clm.analysis.superimposition import Superimposition
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.scheme import Scheme
from napari_clm.io.formats.records import Record

# Lengths are in SVG user units. A figure is about 90 mm wide on paper.
WIDTH, MAX_HEIGHT, MARGIN = 440, 460, 44
FONT_SIZE, CHARACTER_WIDTH, LABEL_PADDING = 12, 6.6, 5
ARC_OBSTACLE_STEP = 8
MAX_NAME_GAP, MIN_LEADER_LENGTH = 36, 16
MAX_NAMED_POINTS, MAX_VALUE_LABELS = 40, 12
MAX_SCALE_BAR_LENGTH = 90


class SvgPath(NamedTuple):
    """The CSS classes and the `d` attribute of a path."""

    classes: str
    commands: str


class SvgText(NamedTuple):
    """A text with its CSS classes, centered at (x, y)."""

    classes: str
    text: str
    x: int
    y: int


@dataclass(frozen=True)
class TracingFigure:
    """The elements of an SVG that is `WIDTH` wide, and its caption."""

    caption: str
    height: int
    paths: list[SvgPath]
    texts: list[SvgText]
    legend: tuple[str, ...] = ()
    width: int = WIDTH


def draw_tracing(
    scheme: Scheme, record: Record, measurement_names: Sequence[str], caption: str
) -> TracingFigure:
    """Draw the 2-D landmarks and outlines of `record`, and its `measurement_names`."""
    assert record.calibration is not None
    points = record.landmarks.points
    calibration = record.calibration.resolve_for_points(points)
    spacing = np.asarray(calibration.unit_spacing)
    drawing = draw_measurements(scheme, points, record.calibration, measurement_names)
    extent = [points, drawing.constructed_points, *drawing.segments, *drawing.arcs]
    builder = _FigureBuilder(np.vstack(extent), spacing)
    builder.add_lines("line", drawing.segments)
    builder.add_lines("outline", (points[scheme.get_indices(o.path)] for o in scheme.outlines))
    builder.add_lines("arc", drawing.arcs, obstacle_step=ARC_OBSTACLE_STEP)
    builder.add_points("point constructed", drawing.constructed_points)
    builder.add_points("point", points[~record.landmarks.is_predicted])
    builder.add_points("point predicted", points[record.landmarks.is_predicted])
    names = _list_name_labels(scheme, points)
    named_texts = {label.text for label in names}
    names += [label for label in drawing.name_labels if label.text not in named_texts]
    has_room = len(drawing.value_labels) <= MAX_VALUE_LABELS
    builder.add_labels(names, drawing.value_labels if has_room else [])
    return builder.build_figure(caption, calibration.unit)


def draw_superimposed_tracings(result: Superimposition) -> TracingFigure:
    """Draw each time point of `result` in its own color, with the line and its first point."""
    extent = np.vstack([result.line, *(tracing.points for tracing in result.tracings)])
    builder = _FigureBuilder(extent, np.ones(2))
    builder.add_lines("line", [result.line])
    for index, tracing in enumerate(result.tracings):
        builder.add_lines(f"trace time-{index}", result.list_polylines(tracing))
        builder.add_points(f"point time-{index}", tracing.points)
    builder.add_labels(_list_name_labels(result.scheme, result.tracings[0].points), [])
    legend = tuple(tracing.label for tracing in result.tracings)
    return builder.build_figure(f"Superimposed on {result.line_name}", result.unit, legend)


def _list_name_labels(scheme: Scheme, points: FloatArray) -> list[Label]:
    """Label the landmarks that are in no outline, unless there are too many."""
    outline_names = {name for outline in scheme.outlines for name in outline.landmarks}
    labels = [
        Label(scheme.get_short_label(name), point)
        for name, point in zip(scheme.landmarks, points, strict=True)
        if name not in outline_names and not math.isnan(point[0])
    ]
    return labels if len(labels) <= MAX_NAMED_POINTS else []


class _FigureBuilder:
    """Fits the (m, 2) points `extent`, whose pixel size is `spacing`, into a figure."""

    def __init__(self, extent: FloatArray, spacing: FloatArray) -> None:
        lower, upper = np.nanmin(extent, axis=0), np.nanmax(extent, axis=0)
        size = (upper - lower) * spacing
        self._zoom = 1 / (float(max(size / (np.array([MAX_HEIGHT, WIDTH]) - 2 * MARGIN))) or 1)
        self._size = np.array([round(size[0] * self._zoom) + 2 * MARGIN, WIDTH])
        self._scale = spacing * self._zoom
        self._offset = self._size / 2 - (lower + upper) / 2 * self._scale
        self._paths: list[SvgPath] = []
        self._texts: list[SvgText] = []
        self._points = np.empty((0, 2))
        self._segments: list[tuple[FloatArray, FloatArray]] = []

    def add_lines(
        self, classes: str, polylines: Iterable[FloatArray], obstacle_step: int = 1
    ) -> None:
        """Add (k, 2) `polylines`, with a gap at each NaN point.

        Labels avoid the segments between every `obstacle_step`-th point.
        """
        lines = [line * self._scale + self._offset for line in polylines]
        self._add_path(classes, lines)
        self._segments += [pair for line in lines for pair in pairwise(line[::obstacle_step])]

    def add_points(self, classes: str, points: FloatArray) -> None:
        """Add (m, 2) `points`, as lines of zero length that CSS gives round caps."""
        points = points[~np.isnan(points[:, 0])] * self._scale + self._offset
        self._points = np.vstack([self._points, points])
        if commands := "".join(f"M{x:.1f} {y:.1f}h0" for y, x in points.tolist()):
            self._paths.append(SvgPath(classes, commands))

    def add_labels(self, names: list[Label], values: list[Label]) -> None:
        """Add the labels for which there is room; `names` stay near their anchors."""
        if not (labels := names + values):
            return
        anchors = np.array([label.anchor for label in labels]) * self._scale + self._offset
        boxes = place_labels(
            anchors,
            np.array(
                [(FONT_SIZE, CHARACTER_WIDTH * len(label.text) + LABEL_PADDING) for label in labels]
            ),
            self._points,
            segments=np.reshape(self._segments, (-1, 2, 2)),
            bounds=np.array([(0, 0), self._size - (2 * FONT_SIZE, 0)]),
            max_gaps=np.array([MAX_NAME_GAP] * len(names) + [np.inf] * len(values)),
        )
        leaders = []
        for index, box in boxes.items():
            y, x = box.mean(axis=0).round().astype(int).tolist()
            classes = "name" if index < len(names) else "value"
            self._texts.append(SvgText(classes, labels[index].text, x, y))
            end = find_nearest_box_point(box, anchors[index])
            if math.dist(end, anchors[index]) > MIN_LEADER_LENGTH:
                leaders.append(np.array([anchors[index], end]))
        self._add_path("leader", leaders)

    def build_figure(self, caption: str, unit: str, legend: tuple[str, ...] = ()) -> TracingFigure:
        """Add a scale bar in `unit`, and return the figure."""
        limit, height = MAX_SCALE_BAR_LENGTH / self._zoom, int(self._size[0])
        decade = 10.0 ** math.floor(math.log10(limit))
        length = decade * max(step for step in (1, 2, 5) if step == 1 or step * decade <= limit)
        width, text, y = length * self._zoom, f"{length:g} {unit}", height - FONT_SIZE
        self._paths.append(SvgPath("scale", f"M8 {y}h{width:.1f}"))
        x = round(16 + width + CHARACTER_WIDTH * len(text) / 2)
        self._texts.append(SvgText("name", text, x, y))
        return TracingFigure(caption, height, self._paths, self._texts, legend)

    def _add_path(self, classes: str, polylines: list[FloatArray]) -> None:
        commands = []
        for polyline in polylines:
            command = "M"
            for y, x in polyline.tolist():
                if not math.isnan(x):
                    commands.append(f"{command}{x:.1f} {y:.1f}")
                command = "M" if math.isnan(x) else "L"
        if commands:
            self._paths.append(SvgPath(classes, "".join(commands)))
