"""Choosing the images to annotate next."""

from collections.abc import Sequence
from typing import Any

from napari_clm.analysis.selection import select_sources
from napari_clm.api.models import ModelLike, as_model
from napari_clm.api.project_index import ProjectIndex
from napari_clm.api.resolve import find_scheme_file
from napari_clm.api.sources import ImagesLike, filter_paths, normalize_inputs, resolve_sources
from napari_clm.core.errors import ClmError
from napari_clm.core.example import ImageSource, get_display_name
from napari_clm.core.image import Image
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.io.images import ImageFile, contains_volumes
from napari_clm.io.scheme_file import read_scheme
from napari_clm.project.batch.predictor import FailureHandler, ignore_failure
from napari_clm.project.location import find_project


def select_images(
    images: ImagesLike,
    count: int,
    *,
    model: ModelLike | None = None,
    ndim: int | None = None,
    progress: Progress = ignore_progress,
    on_failure: FailureHandler = ignore_failure,
) -> list[str]:
    """Select the images to annotate next. The same inputs give the same result.

    Parameters
    ----------
    images
        Files and directories; or gray 2-D arrays, which are named "0", "1", ...
    count
        How many to select.
    model
        A model or its file. With one, images that it is uncertain about are preferred. Without
        one, the selection is a representative, diverse set.
    ndim
        3 to select whole volumes, or 2 for their slices. By default that of the model, the
        project or the scheme.toml; or else 3 if `images` hold volumes.
    progress
        Receives the completed fraction and a message.
    on_failure
        Receives the error of each image that cannot be read, which is skipped.

    Returns
    -------
    list of str
        The images' names, the most useful first; a frame is named "clip.mp4, frame 3". There are
        fewer than `count` if the candidates run out. These are never selected: the model's
        training images, a project's accepted and excluded images, blank images and copies.
    """
    model = None if model is None else as_model(model)
    if ndim not in (None, *((model.scheme.ndim,) if model else (2, 3))):
        raise ClmError(f"ndim must be {model.scheme.ndim if model else '2 or 3'}, got {ndim}.")
    ndim = model.scheme.ndim if model else ndim
    items = normalize_inputs(images, ndim or 2)
    project_index = ProjectIndex(filter_paths(items))
    candidates: list[ImageSource] = []
    accepted: list[ImageSource] = []
    for source in resolve_sources(items, ndim=ndim or _infer_ndim(items)):
        if not isinstance(source, ImageFile):
            candidates.append(source)
        elif not project_index.is_excluded(source):
            (accepted if project_index.is_accepted(source) else candidates).append(source)
    selected = select_sources(
        candidates,
        count,
        model=model,
        labeled_sources=accepted,
        progress=progress,
        on_failure=on_failure,
    )
    return [get_display_name(source) for source in selected]


def _infer_ndim(items: Sequence[Any]) -> int:
    """Return the dimension of the study that `items`, from `normalize_inputs`, belong to."""
    if not (paths := filter_paths(items)):
        return 3 if any(isinstance(item, Image) and item.ndim == 3 for item in items) else 2
    if project_path := find_project(paths[0] if paths[0].is_dir() else paths[0].parent):
        from napari_clm.project.store import Project

        with Project.open_read_only(project_path) as project:
            return project.scheme.ndim
    if scheme_path := find_scheme_file(paths[0]):
        return read_scheme(scheme_path).ndim
    return 3 if contains_volumes(paths) else 2
