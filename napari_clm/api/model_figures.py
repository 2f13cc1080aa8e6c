"""Figures of a model and of its search. `save_figure` writes them as SVG, PDF or PNG."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from napari_clm.analysis.inspection import model_figures, search_figures
from napari_clm.analysis.inspection.search_steps import record_steps
from napari_clm.api.models import ModelLike, as_model
from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image_input import ImageLike, as_image
from napari_clm.methods.model import Model
from napari_clm.methods.modes import Modes


def draw_modes(
    model: ModelLike,
    modes: Sequence[int] | None = None,
    *,
    kind: str | None = None,
    patches: bool = True,
    magnification: float = 1,
) -> Figure:
    """Draw modes at -3, 0 and +3 standard deviations, as Fig. 1 of Cristinacce and Cootes (2008).

    A 3-D shape is shown in two views along its principal axes.

    Parameters
    ----------
    model
        A model, or its `.clm` file.
    modes
        The mode of each row, counted from 1. By default the first three.
    kind
        "shape", "texture" or "joint". By default the last of these that the model has.
    patches
        Whether to draw the generated texture, if the model has one, instead of the points.
    magnification
        Multiplies the differences from the mean, for shapes that vary little.
    """
    model = as_model(model)
    return model_figures.draw_mode_strips(
        model, _get_modes(model, kind), modes, patches=patches, magnification=magnification
    )


def draw_mode_scatter(
    model: ModelLike, modes: tuple[int, int] = (1, 2), *, kind: str = "shape"
) -> Figure:
    """Plot the training images on two modes, in standard deviations; a cascade's by subset.

    Parameters
    ----------
    model
        A model, or its `.clm` file.
    modes
        The modes of the x and y axes, counted from 1.
    kind
        "shape", "texture" or "joint".
    """
    model = as_model(model)
    if len(modes) != 2:
        raise ClmError(f"modes must be two mode numbers, got {list(modes)}.")
    return model_figures.draw_score_scatter(model, _get_modes(model, kind), modes)


def draw_stages(model: ModelLike) -> Figure:
    """Draw each stage's first two shape modes, as Table 2 of Zhang, Wu and Wang (2007).

    Parameters
    ----------
    model
        A cascade, or its `.clm` file.
    """
    return model_figures.draw_stage_shapes(as_model(model))


def draw_iterations(
    model: ModelLike,
    image: ImageLike,
    *,
    start: FloatArray | None = None,
    step_count: int = search_figures.DEFAULT_STEP_COUNT,
) -> Figure:
    """Search `image`, and draw its steps as Fig. 9 of Cristinacce and Cootes (2008).

    A column shows the points on the image above the templates or, for a volume, on three slices.

    Parameters
    ----------
    model
        A model, or its `.clm` file.
    image
        A file with one image, an `Image`, or an array.
    start
        The (n, ndim) initial points, as for `Model.search`. By default the object is detected.
    step_count
        The maximum number of columns, evenly spaced from the start to the result.
    """
    model = as_model(model)
    image = as_image(image, model.scheme.ndim)
    steps = record_steps(model, image, start)
    return search_figures.draw_steps(model.scheme, image, steps, step_count)


def save_search_animation(
    model: ModelLike,
    image: ImageLike,
    path: Path | str,
    *,
    start: FloatArray | None = None,
) -> None:
    """Search `image`, and write every step as a frame of a looping GIF.

    Parameters
    ----------
    model
        A model, or its `.clm` file.
    image
        A file with one image, an `Image`, or an array.
    path
        The `.gif` file to write.
    start
        The (n, ndim) initial points, as for `Model.search`. By default the object is detected.
    """
    model, inputs = as_model(model), [image] if isinstance(image, Path | str) else []
    image = as_image(image, model.scheme.ndim)
    steps = record_steps(model, image, start)
    search_figures.save_steps_animation(model.scheme, image, steps, path, inputs)


def _get_modes(model: Model, kind: str | None) -> Modes:
    modes_by_kind: dict[str, Modes] = {modes.kind: modes for modes in model.get_modes()}
    kinds = list(modes_by_kind)
    if kind is not None and kind not in kinds:
        raise ClmError(f"kind must be one of {kinds} for this {model.method} model, got {kind!r}.")
    return modes_by_kind[kind or kinds[-1]]
