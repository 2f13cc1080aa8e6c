"""Locate landmarks on new images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_clm.api.models import ModelLike, as_model
from napari_clm.api.sources import (
    ImagesLike,
    StartLike,
    filter_paths,
    normalize_inputs,
    resolve_initial_points,
    resolve_sources,
)
from napari_clm.core.errors import FileError
from napari_clm.core.example import ImageSource
from napari_clm.core.image import Image
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.io.formats import FormatOptions
from napari_clm.io.images import PixelSize
from napari_clm.io.images.mask_directory import MASK_DIRECTORY
from napari_clm.methods.fit import Fit
from napari_clm.methods.model import Model
from napari_clm.project.batch.output import BatchSummary, PredictionColumns
from napari_clm.project.batch.predictor import (
    FailureHandler,
    PredictionTask,
    ignore_failure,
    iter_predictions,
)
from napari_clm.project.batch.runner import run_batch
from napari_clm.project.batch.workers import open_worker_pool

if TYPE_CHECKING:
    import pandas as pd


def predict(
    model: ModelLike,
    images: ImagesLike,
    *,
    start: StartLike = None,
    first: int | None = None,
    pixel_size: PixelSize | None = None,
    options: FormatOptions | None = None,
    progress: Progress = ignore_progress,
) -> pd.DataFrame:
    """Locate the landmarks on each image, and return the table that `predict_to_csv` writes.

    A bad file raises `ClmError`. For a cohort, `predict_to_csv` skips bad files and resumes.

    Parameters
    ----------
    model
        A model or its file.
    images
        Files and directories; a `Dataset`, whose labels are ignored; or grey 2-D arrays, which are
        named "0", "1", ... For a 3-D model they are volumes: an `Image` with an `affine`, or a
        3-D array, whose world coordinates are its indices.
    start
        A landmark file, or an (n, 2) array of (row, column) that is NaN where nothing is known.
        For volumes it is (n, 3) in world coordinates. Without one, the model finds the object
        itself.
    first
        The maximum number of images.
    pixel_size
        As for `load`. Give the voxel size that uncalibrated stacks had in training.
    options
        The conventions that the `start` file does not record, such as its origin and units.

    Returns
    -------
    DataFrame
        One row per point: image, landmark, x, y, frame (if a file has several), sigma (the
        expected error in pixels), review (1 if the image needs manual review) and
        review_reason (the `ReviewKind` values that apply to the image or to that point). For
        volumes there is also z, and x, y, z and sigma are in world mm (RAS).
    """
    model = as_model(model)
    ndim = model.scheme.ndim
    items = normalize_inputs(images, ndim)
    sources = resolve_sources(items, first, ndim=ndim, pixel_size=pixel_size)
    initial_points = resolve_initial_points(start, model.scheme, sources, options)

    columns = PredictionColumns.from_sources(model.scheme, sources)
    tasks = (
        _TableTask(source, initial_points.get((source.name, source.frame)), columns)
        for source in sources
    )
    with open_worker_pool(model) as pool:
        results = iter_predictions(pool, tasks, len(sources), progress)
        return columns.create_data_frame(values for _, values in results)


def predict_to_csv(
    model: ModelLike,
    images: ImagesLike,
    output: Path | str,
    *,
    start: StartLike = None,
    first: int | None = None,
    pixel_size: PixelSize | None = None,
    overlays: Path | str | None = None,
    masks: Path | str | None = None,
    scheduler: str | None = None,
    options: FormatOptions | None = None,
    progress: Progress = ignore_progress,
    on_failure: FailureHandler = ignore_failure,
) -> BatchSummary:
    """Write the table of `predict` to a CSV file. The same call resumes an interrupted run.

    Parameters
    ----------
    output
        A .csv file. It is written atomically at the end, unless no image could be searched.
    overlays
        A directory that receives a JPEG thumbnail of each result.
    masks
        A directory that receives a label image of each result's closed outlines, as STEM.png.
        A mask that a person made or edited is never replaced.
    scheduler
        The address of a Dask scheduler, whose workers see the files at the same paths.
    on_failure
        Called at once for each image that cannot be searched; the summary lists them too.
    """
    inputs, model, output = filter_paths([model, start]), as_model(model), Path(output)
    ndim = model.scheme.ndim
    items = normalize_inputs(images, ndim)
    sources = resolve_sources(
        items, first, absolute=scheduler is not None, ndim=ndim, pixel_size=pixel_size
    )
    inputs += filter_paths(items) or {source.path.parent for source in sources if source.path}
    initial_points = resolve_initial_points(start, model.scheme, sources, options)
    if overlays is not None:
        _validate_overlay_directory(Path(overlays), inputs)
    if masks is not None and not _is_skipped_by_searches(Path(masks), sources):
        _validate_overlay_directory(Path(masks), inputs)
    return run_batch(
        model,
        sources,
        output,
        overlays=None if overlays is None else Path(overlays),
        masks=None if masks is None else Path(masks),
        scheduler=scheduler,
        initial_points=initial_points,
        inputs=inputs,
        progress=progress,
        on_failure=on_failure,
    )


@dataclass(frozen=True, eq=False)
class _TableTask(PredictionTask[dict[str, list[Any]]]):
    columns: PredictionColumns

    def convert_fit(self, model: Model, image: Image, fit: Fit) -> dict[str, list[Any]]:
        return self.columns.compute_values(self.source, fit)


def _is_skipped_by_searches(directory: Path, sources: Sequence[ImageSource]) -> bool:
    """Test whether `directory` is the masks directory of `sources`, in the layout of DATA."""
    path, name = sources[0].path, sources[0].name
    mask_root = directory.resolve().parent
    is_beside = path is not None and (mask_root / name).resolve() == path.resolve()
    return is_beside and directory.name.casefold() == MASK_DIRECTORY


def _validate_overlay_directory(overlay_directory: Path, inputs: Iterable[Path]) -> None:
    for path in inputs:
        if overlay_directory.resolve().is_relative_to(path.resolve()):
            cause = f"lies in {path}, where its pictures would be taken for images to search"
            raise FileError(overlay_directory, f"{cause}; choose a folder outside it")
