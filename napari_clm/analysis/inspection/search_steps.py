"""Record the steps of a search, and name them."""

from collections.abc import Sequence

from napari_clm.core.formatting import expand_abbreviation
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.core.parallel import limit_blas_threads
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.methods.fit import Fit
from napari_clm.methods.model import Model


def record_steps(
    model: Model,
    image: Image,
    initial_points: FloatArray | None = None,
    progress: Progress = ignore_progress,
) -> list[Fit]:
    """Return every step of `Model.search`, with its templates and response maps."""
    steps = []
    with limit_blas_threads():
        for step in model.search(image, initial_points, detail=True):
            progress(0, step.label)
            steps.append(step)
    return steps


def format_step(steps: Sequence[Fit], index: int) -> str:
    """Return the level and the label of the step at `index`."""
    step, level_count = steps[index], steps[-1].level + 1
    has_level = level_count > 1 and not step.is_start
    level = f"Level {step.level + 1} of {level_count}, " if has_level else ""
    return level + expand_abbreviation(step.label)
