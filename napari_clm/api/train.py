"""Train a model from labelled images."""

from pathlib import Path
from typing import Any

from napari_clm.api.data import DataLike, SchemeLike, as_dataset
from napari_clm.api.training_configs import build_training_configs
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.io.formats import FormatOptions
from napari_clm.io.images import PixelSize
from napari_clm.methods.model import Model


def train(
    data: DataLike,
    method: str | None = None,
    *,
    settings: Path | str | None = None,
    scheme: SchemeLike = None,
    rater: str | None = None,
    pixel_size: PixelSize | None = None,
    first: int | None = None,
    options: FormatOptions | None = None,
    progress: Progress = ignore_progress,
    **changes: Any,
) -> Model:
    """Train a model. The same data and settings give the same model.

    Parameters
    ----------
    data
        A project, a directory of images with their landmarks, or a `Dataset`.
    method
        By default the one in the settings file, or else "mr-clm".
    settings
        A TOML file of the method's settings.
    scheme, rater, pixel_size, options
        As for `load`.
    first
        The maximum number of images, taken in the order of their landmark file.
    progress
        Called with the fraction done and a message.
    **changes
        Single settings, such as ``patch_size=1.5``, which override the file's.
    """
    (config,) = build_training_configs(
        [method] if method else [], [settings] if settings else [], changes
    )
    dataset = as_dataset(
        data, first, scheme=scheme, rater=rater, pixel_size=pixel_size, options=options
    )
    return config.method.train(dataset, config.settings, progress)
