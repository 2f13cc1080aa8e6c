"""Track landmarks through the frames of clips."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from napari_clm.api.models import ModelLike, as_model
from napari_clm.api.sources import (
    ImagesLike,
    StartLike,
    filter_paths,
    normalize_inputs,
    resolve_initial_points,
    resolve_sources,
)
from napari_clm.core.errors import ClmError
from napari_clm.core.example import ImageSource, get_display_name
from napari_clm.core.image import Image
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.io.formats import FormatOptions
from napari_clm.methods import tracking
from napari_clm.methods.fit import Fit
from napari_clm.methods.model import Model
from napari_clm.project.batch.output import BatchSummary, PredictionColumns, validate_batch_output
from napari_clm.project.batch.predictor import (
    FailureHandler,
    InitialPoints,
    ignore_failure,
    raise_failure,
)
from napari_clm.project.batch.workers import open_worker_pool

if TYPE_CHECKING:
    import pandas as pd


def track(
    model: ModelLike,
    clip: ImagesLike,
    *,
    start: StartLike = None,
    first: int | None = None,
    options: FormatOptions | None = None,
    progress: Progress = ignore_progress,
) -> pd.DataFrame:
    """Track the landmarks through clips, and return a table like that of `predict`.

    Each frame is initialized from the previous one. The whole frame is searched only if the object
    is lost.

    Parameters
    ----------
    model, first, options, progress
        As for `predict`.
    clip
        A multi-frame file, a directory whose images are frames in name order, or a (frames, height,
        width) array. Each such file or directory within a directory is a separate clip.
    start
        As for `predict`: the initial points for the first frame of each clip.
    """
    model = _load_tracking_model(model)
    sources = resolve_sources(normalize_inputs(clip), first)
    initial_points = resolve_initial_points(start, model.scheme, sources, options)
    columns = PredictionColumns.from_sources(model.scheme, sources)
    frames = _iter_tracked_frames(model, sources, initial_points, progress, raise_failure)
    return columns.create_data_frame(columns.compute_values(*frame) for frame in frames)


def track_to_csv(
    model: ModelLike,
    clip: ImagesLike,
    output: Path | str,
    *,
    start: StartLike = None,
    first: int | None = None,
    options: FormatOptions | None = None,
    progress: Progress = ignore_progress,
    on_failure: FailureHandler = ignore_failure,
) -> BatchSummary:
    """Write the table of `track` to the CSV file `output`.

    A frame that cannot be read is passed to `on_failure` and skipped.
    """
    items, output = normalize_inputs(clip), Path(output)
    inputs = filter_paths([*items, model, start])
    model = _load_tracking_model(model)
    sources = resolve_sources(items, first)
    validate_batch_output(output, sources, inputs)
    initial_points = resolve_initial_points(start, model.scheme, sources, options)
    columns = PredictionColumns.from_sources(model.scheme, sources)
    failures: list[ClmError] = []
    flagged_names: list[str] = []

    def record_failure(error: ClmError) -> None:
        failures.append(error)
        on_failure(error)

    def format_frame(frame: tuple[ImageSource, Fit]) -> str:
        source, fit = frame
        if fit.review:
            flagged_names.append(get_display_name(source))
        return columns.format_rows(source, fit)

    rows = map(
        format_frame, _iter_tracked_frames(model, sources, initial_points, progress, record_failure)
    )
    if (first_rows := next(rows, None)) is not None:
        columns.write_csv(output, chain([first_rows], rows))
    return BatchSummary(len(sources) - len(failures), 0, tuple(flagged_names), tuple(failures))


def _load_tracking_model(model: ModelLike) -> Model:
    model = as_model(model)
    if model.scheme.ndim != 2:
        raise ClmError("track takes only 2-D models; predict locates each time point of a volume.")
    return model


def _iter_tracked_frames(
    model: Model,
    sources: Sequence[ImageSource],
    initial_points: InitialPoints,
    progress: Progress,
    on_failure: FailureHandler,
) -> Iterator[tuple[ImageSource, Fit]]:
    def iter_readable_frames() -> Iterator[tuple[ImageSource, Image]]:
        # Tracking is sequential, so the other cores prefetch frames.
        for done_count, (source, future) in enumerate(pool.iter_results(_load_image, sources)):
            progress(
                done_count / len(sources), f"Tracked {done_count:,} of {len(sources):,} frames"
            )
            try:
                yield source, future.result()
            except ClmError as error:
                on_failure(error)

    with open_worker_pool(model) as pool:
        for _, clip in groupby(iter_readable_frames(), lambda frame: _get_clip_path(frame[0])):
            yield from _track_clip(model, clip, initial_points)


def _track_clip(
    model: Model, clip: Iterator[tuple[ImageSource, Image]], initial_points: InitialPoints
) -> Iterator[tuple[ImageSource, Fit]]:
    first_frame = next(clip)
    pending_sources: deque[ImageSource] = deque()

    def iter_images() -> Iterator[Image]:
        for source, image in chain([first_frame], clip):
            pending_sources.append(source)
            yield image

    for tracked in tracking.track_frames(
        model, iter_images(), initial_points.get((first_frame[0].name, first_frame[0].frame))
    ):
        yield pending_sources.popleft(), tracked.fit


def _get_clip_path(source: ImageSource) -> PurePosixPath:
    path = PurePosixPath(source.name)
    return path.parent if source.frame is None else path


def _load_image(model: Model, source: ImageSource) -> Image:
    return source.load()
