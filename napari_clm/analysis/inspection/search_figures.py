"""The steps of a search, as a figure and as an animation."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image as PillowImage
from scipy.ndimage import affine_transform, uniform_filter

from napari_clm.analysis.figures import COLORS, STYLE
from napari_clm.analysis.inspection.model_figures import (
    create_panel_grid,
    draw_mosaic,
    draw_shape,
    set_view_box,
)
from napari_clm.analysis.inspection.search_steps import format_step
from napari_clm.analysis.mosaic import Mosaic, build_mosaic
from napari_clm.analysis.orthogonal_slices import sample_orthogonal_slices
from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.core.scheme import Scheme
from napari_clm.io.atomic import Paths, validate_output_path, write_bytes
from napari_clm.methods.fit import Fit
from napari_clm.methods.pyramid import PixelTransform

PANEL_SIDE = 400  # Pixels.
MARGIN_SCALES = {2: 1.35, 3: 1.15}  # By ndim, in multiples of the points' extent.
MAX_SLICE_DEPTH = 3  # In voxels. Points further from a slice are drawn as rings.
PLANE_NAMES = ("Axial", "Coronal", "Sagittal")
DEFAULT_STEP_COUNT = 6
ANIMATION_DPI = 220
PLAYBACK_MS, MIN_FRAME_MS, MAX_FRAME_MS, LAST_FRAME_MS = 6000, 100, 700, 2000


class _StepPainter:
    """Draws a step on a list of axes: the image and the templates, or a volume's three slices."""

    def __init__(self, scheme: Scheme, image: Image, steps: Sequence[Fit]) -> None:
        self._scheme, self._steps = scheme, steps
        points = np.array([step.points for step in steps])
        self._depths = [np.zeros(points.shape[:2])]
        self.panel_names: Sequence[str]
        self._spacing: FloatArray
        if image.ndim == 3:
            distances = np.linalg.norm(points[-1] - points[-1].mean(axis=0), axis=1)
            slices = sample_orthogonal_slices(
                image, points, points[-1, distances.argmin()], PANEL_SIDE, MARGIN_SCALES[3]
            )
            pixels, self._points, self._depths = map(list, zip(*slices, strict=True))
            self._box = np.array([[0, 0], [PANEL_SIDE - 1] * 2], float)
            self._spacing, origin, step = np.ones(2), np.zeros(2), 1.0
            self.panel_names = PLANE_NAMES
        else:
            self._spacing = image.calibration.relative_spacing
            self._points = [points * self._spacing]
            low, high = self._points[0].min(axis=(0, 1)), self._points[0].max(axis=(0, 1))
            margin = (MARGIN_SCALES[2] - 1) / 2 * max(high - low)
            self._box = np.array([low - margin, high + margin])
            origin, step = self._box[0], float(np.ptp(self._box, axis=0).max()) / PANEL_SIDE
            pixels = [_sample_box(image, self._box, step)]
            self.panel_names = ("Image", "Templates")[: 1 + any(fit.templates for fit in steps)]
        values = np.concatenate([panel[np.isfinite(panel)] for panel in pixels])
        black, white = np.percentile(values, [0.5, 99.5]) if values.size else (0, 1)
        self._backgrounds = [
            Mosaic(np.nan_to_num((panel - black) / (white - black or 1)), origin, step)
            for panel in pixels
        ]
        height, width = np.ptp(self._box, axis=0)
        self.aspect = float(height / width)

    def draw_step(self, panels: Sequence[Any], index: int) -> None:
        """Draw the step at `index` on `panels`, one for each of `panel_names`."""
        for axes, background, points, depths in zip(
            panels, self._backgrounds, self._points, self._depths, strict=False
        ):
            draw_mosaic(axes, background)
            is_near, points = depths[index] <= MAX_SLICE_DEPTH, points[index]
            paths = [self._scheme.get_indices(outline.path) for outline in self._scheme.outlines]
            outlines = [np.where(is_near[path, None], points[path], np.nan) for path in paths]
            draw_shape(axes, points[is_near], outlines, COLORS[1])
            ring_style = {"markersize": 2, "markeredgewidth": 0.35, "fillstyle": "none"}
            axes.plot(*points[~is_near].T[::-1], "o", color=COLORS[1], **ring_style)
        if len(panels) > len(self._backgrounds):
            transform = PixelTransform(1 / self._spacing, np.zeros(2))
            templates = [patch.to_pixels(transform) for patch in self._steps[index].templates]
            if mosaic := build_mosaic(templates, side=PANEL_SIDE, around=self._box):
                draw_mosaic(panels[-1], mosaic)
        for axes in panels:
            set_view_box(axes, self._box)


def draw_steps(
    scheme: Scheme, image: Image, steps: Sequence[Fit], step_count: int = DEFAULT_STEP_COUNT
) -> Figure:
    """Draw a column for each of up to `step_count` evenly spaced `steps`, including the last."""
    if step_count < 1:
        raise ClmError(f"step_count must be at least 1, got {step_count}.")
    first = max((index for index, step in enumerate(steps) if step.is_start), default=0)
    indices = np.unique(np.linspace(len(steps) - 1, first, step_count).round().astype(int))
    painter = _StepPainter(scheme, image, steps)
    with rc_context(STYLE):
        figure, panels = create_panel_grid(len(painter.panel_names), len(indices), painter.aspect)
        for column, index in zip(panels.T, indices, strict=True):
            painter.draw_step(column, index)
            column[0].set_title(format_step(steps, index).replace(", ", "\n", 1), fontsize="small")
        for axes, name in zip(panels[:, 0], painter.panel_names, strict=True):
            axes.set_ylabel(name)
    return figure


def save_steps_animation(
    scheme: Scheme,
    image: Image,
    steps: Sequence[Fit],
    path: Path | str,
    inputs: Paths = (),
    progress: Progress = ignore_progress,
) -> None:
    """Write a looping GIF with a frame for each of `steps`, never over one of `inputs`."""
    if (suffix := Path(path).suffix.lower()) != ".gif":
        raise FileError(path, f"an animation is saved as .gif, got {suffix!r}")
    validate_output_path(path, inputs)
    painter, frames = _StepPainter(scheme, image, steps), []
    with rc_context(STYLE):
        figure, [panels] = create_panel_grid(1, len(painter.panel_names), painter.aspect)
        figure.set_dpi(ANIMATION_DPI)
        canvas = FigureCanvasAgg(figure)
        for index in range(len(steps)):
            progress(index / len(steps), "")
            for axes, name in zip(panels, painter.panel_names, strict=True):
                for artist in (*axes.images, *axes.lines, *axes.collections):
                    artist.remove()
                axes.set_xlabel(name, fontsize="x-small")
            painter.draw_step(panels, index)
            figure.suptitle(format_step(steps, index), fontsize="small")
            canvas.draw()
            figure.set_layout_engine("none")  # All frames keep the layout of the first.
            frames.append(PillowImage.fromarray(np.array(canvas.buffer_rgba())[..., :3]))
    frame_ms = int(np.clip(PLAYBACK_MS / len(frames), MIN_FRAME_MS, MAX_FRAME_MS))
    durations, buffer = [frame_ms] * (len(frames) - 1) + [LAST_FRAME_MS], BytesIO()
    frames[0].save(buffer, "GIF", append_images=frames[1:], duration=durations, loop=0)
    write_bytes(path, buffer.getvalue(), inputs)


def _sample_box(image: Image, box: FloatArray, step: float) -> FloatArray:
    """Resample `image` over `box` at intervals of `step`, both in square pixels; NaN outside."""
    steps = step / image.calibration.relative_spacing
    shape = tuple(np.round(np.ptp(box, axis=0) / step).astype(int) + 1)
    pixels = uniform_filter(
        image.pixels.astype(np.float32), np.maximum(steps.round(), 1).astype(int)
    )
    offset = box[0] / image.calibration.relative_spacing
    return np.asarray(affine_transform(pixels, steps, offset, shape, order=1, cval=np.nan))
