"""Draw a fit on its image with matplotlib."""

from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

from napari_clm.analysis.figures import STYLE
from napari_clm.analysis.orthogonal_slices import VIEW_AXES, VIEW_LABELS, sample_orthogonal_slices
from napari_clm.analysis.overlay import (
    CROP_SCALE,
    GROUND_TRUTH_COLOR,
    NEAR_SLICE_VOXELS,
    PREDICTED_COLOR,
    SLICE_SIZE,
    select_focus_point,
)
from napari_clm.core.arguments import as_float_array
from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import BoolArray, FloatArray
from napari_clm.core.image import Image
from napari_clm.core.image_input import ImageLike, as_image
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.review import describe_reasons
from napari_clm.core.scheme import Scheme
from napari_clm.methods.fit import Fit
from napari_clm.methods.intensity import RANGE_PERCENTILES

FIGURE_SIZES = {2: (5.5, 5.5), 3: (10.6, 4.0)}  # Inches, by ndim.
VIEW_NAMES = ("Axial", "Coronal", "Sagittal")
ELLIPSE_STD = 2
OFF_SLICE_OPACITY = 0.6


class NotebookFigure(Figure):
    """A figure that Jupyter displays even if pyplot, which registers its display, is not used."""

    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def plot_fit(
    fit: Fit,
    image: ImageLike,
    *,
    ground_truth: Landmarks | FloatArray | None = None,
    show_names: bool = False,
    show_uncertainty: bool = True,
    axes: Axes | list[Axes] | None = None,
) -> Figure:
    """Draw a fit's points and outlines in amber on its image. The title gives any review reason.

    A volume is drawn as its axial, coronal and sagittal slices through the landmark with the
    largest error or, without `ground_truth`, the most central one. Points off a slice are rings.

    Parameters
    ----------
    fit
        From `Model.locate`, or any step of `Model.search`.
    image
        The image that was searched, in any form that `Model.locate` takes.
    ground_truth
        Points to draw in blue, (n, ndim), in the order of the model's landmarks.
    show_names
        Whether to label each point with its landmark's name or abbreviation.
    show_uncertainty
        Whether to draw each point's 2-sigma ellipse.
    axes
        Where to draw: one matplotlib axes, or three for a volume. By default a new figure.

    Returns
    -------
    matplotlib.figure.Figure
    """
    count, ndim = fit.points.shape
    image = as_image(image, ndim)
    scheme = fit.scheme or Scheme(landmarks=tuple(map(str, range(count))))
    if isinstance(ground_truth, Landmarks):
        ground_truth = ground_truth.points
    if ground_truth is None:
        ground_truth = np.full_like(fit.points, np.nan)
    ground_truth = as_float_array("ground_truth", ground_truth)
    if ground_truth.shape != fit.points.shape:
        raise ClmError(f"ground_truth must have shape {(count, ndim)}, got {ground_truth.shape}.")
    point_sets = np.array([ground_truth, fit.points])
    covariances = fit.point_covariances * (1 if show_uncertainty else np.nan)
    title = describe_reasons(fit.review_reasons, scheme.landmarks)
    with rc_context(STYLE):
        panels = _get_panels(axes, ndim)
        if ndim == 2:
            height, width = image.calibration.relative_spacing
            _show_pixels(panels[0], image.pixels, image.pixels, height / width)
            is_near = np.ones((2, count), dtype=bool)
            _draw_points(panels[0], scheme, point_sets, is_near, covariances, show_names)
            panels[0].set_title(title, wrap=True)
        else:
            _draw_volume(panels, image, scheme, point_sets, covariances, show_names)
            panels[1].set_xlabel(title)
    figure = panels[0].get_figure(root=True)
    assert isinstance(figure, Figure)
    return figure


def _get_panels(axes: Axes | list[Axes] | None, ndim: int) -> list[Axes]:
    panel_count = 1 if ndim == 2 else len(VIEW_NAMES)
    if axes is None:
        figure = NotebookFigure(FIGURE_SIZES[ndim], layout="constrained")
        return list(figure.subplots(1, panel_count, squeeze=False)[0])
    panels = [axes] if isinstance(axes, Axes) else list(axes)
    if len(panels) != panel_count:
        raise ClmError(f"axes must hold {panel_count} axes for a {ndim}-D fit, got {len(panels)}.")
    return panels


def _draw_volume(
    panels: list[Axes],
    image: Image,
    scheme: Scheme,
    point_sets: FloatArray,
    covariances: FloatArray,
    show_names: bool,
) -> None:
    focus = select_focus_point(point_sets[1], point_sets[0])
    views = sample_orthogonal_slices(image, point_sets, focus, SLICE_SIZE, CROP_SCALE)
    values = np.hstack([view.pixels for view in views])
    for panel, view, view_axes, name, (top, left) in zip(
        panels, views, VIEW_AXES, VIEW_NAMES, VIEW_LABELS, strict=True
    ):
        projection = view_axes * image.calibration.relative_spacing / view.pixel_size
        _show_pixels(panel, view.pixels, values, 1)
        is_near = view.depths <= NEAR_SLICE_VOXELS
        view_covariances = projection @ covariances @ projection.T
        _draw_points(panel, scheme, view.points, is_near, view_covariances, show_names)
        panel.set_title(name)
        for label, x, y in (top, 0.5, 0.96), (left, 0.04, 0.5):
            panel.text(x, y, label, transform=panel.transAxes, ha="center", **_make_text_style())


def _show_pixels(axes: Axes, pixels: NDArray[Any], values: NDArray[Any], aspect: float) -> None:
    """Show `pixels` with the contrast that suits `values`, and fix the view on them."""
    samples = values[np.isfinite(values)].astype(np.float32)
    low, high = np.percentile(samples, RANGE_PERCENTILES) if samples.size else (0, 1)
    axes.imshow(pixels, cmap="gray", vmin=low, vmax=high, aspect=aspect, origin="upper")
    axes.set(xticks=[], yticks=[], facecolor="black", autoscale_on=False)


def _draw_points(
    axes: Axes,
    scheme: Scheme,
    point_sets: FloatArray,
    is_near: BoolArray,
    covariances: FloatArray,
    show_names: bool,
) -> None:
    """Draw the (2, n, 2) true and fitted points, as rings where (2, n) `is_near` is false."""
    xy = point_sets[..., ::-1]
    axes.plot(*xy[:, is_near.any(axis=0)].transpose(2, 0, 1), color="white", linewidth=0.5)
    for points, mask, color in zip(xy, is_near, (GROUND_TRUTH_COLOR, PREDICTED_COLOR), strict=True):
        for outline in scheme.outlines:
            path = np.where(mask[:, None], points, np.nan)[scheme.get_indices(outline.path)]
            axes.plot(*path.T, color=color, linewidth=0.8)
        x, y = points.T
        axes.scatter(x[~mask], y[~mask], s=9, c="none", edgecolors=color, alpha=OFF_SLICE_OPACITY)
        axes.scatter(x[mask], y[mask], s=14, c=color, linewidths=0, zorder=3)
    for index in np.flatnonzero(is_near[1]):
        if np.isfinite(covariances[index]).all():
            variances, directions = np.linalg.eigh(covariances[index])
            width, height = 2 * ELLIPSE_STD * np.sqrt(np.maximum(variances, 0))
            angle = np.degrees(np.arctan2(*directions[:, 0]))
            style: Any = {"fill": False, "color": PREDICTED_COLOR, "linewidth": 0.6}
            axes.add_patch(Ellipse(xy[1, index], width, height, angle=angle, **style))
        if show_names:
            label = scheme.get_short_label(scheme.landmarks[index])
            axes.annotate(
                label, xy[1, index], (4, 4), textcoords="offset points", **_make_text_style()
            )


def _make_text_style() -> dict[str, Any]:
    outline = withStroke(linewidth=1.5, foreground="black")
    return {"color": "white", "fontsize": 8, "va": "center", "path_effects": [outline]}
