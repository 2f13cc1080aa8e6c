"""Write a cohort's predictions to a CSV file, resuming an interrupted run."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from napari_clm.analysis.overlay import render_overlay
from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.example import ImageSource, get_display_name
from napari_clm.core.image import Image
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.io.atomic import Paths, write_bytes
from napari_clm.io.masks.writing import MaskWriter, serialize_mask
from napari_clm.io.model_file import serialize_model
from napari_clm.io.validation import wrap_file_errors
from napari_clm.methods.fit import Fit
from napari_clm.methods.model import Model
from napari_clm.project.batch.journal import JournalEntry, open_journal
from napari_clm.project.batch.output import (
    BatchSummary,
    PredictionColumns,
    get_overlay_path,
    validate_batch_output,
)
from napari_clm.project.batch.predictor import (
    FailureHandler,
    InitialPoints,
    PredictionTask,
    ignore_failure,
    iter_predictions,
)
from napari_clm.project.batch.workers import open_worker_pool


def run_batch(
    model: Model,
    sources: Sequence[ImageSource],
    output: Path,
    *,
    overlays: Path | None = None,
    masks: Path | None = None,
    scheduler: str | None = None,
    initial_points: InitialPoints | None = None,
    inputs: Paths = (),
    progress: Progress = ignore_progress,
    on_failure: FailureHandler = ignore_failure,
) -> BatchSummary:
    """Write the product's CSV of all the images that can be searched, and report the others.

    The output is written atomically at the end, or not at all if no image could be searched.
    Until then a journal beside it holds the finished images, so that the same call resumes after
    a cancel or a kill. An entry is reused only if the model, image and initial points are the same.

    Parameters
    ----------
    overlays
        A directory that receives a JPEG thumbnail of each result.
    masks
        A directory that receives a label image of each result.
    scheduler
        The address of a Dask scheduler, whose workers see the files at the same paths.
    inputs
        Files that the output must not replace, besides the images.
    """
    validate_batch_output(output, sources, inputs)
    mask_writer = None if masks is None else MaskWriter.from_sources(masks, model.scheme, sources)
    if overlays is not None:
        _create_overlay_directory(overlays, sources)
    table_columns = PredictionColumns.from_sources(model.scheme, sources)
    # The journal omits this column, so that marking one image keeps the others' entries valid.
    columns = replace(table_columns, has_mirrored=False)
    run_key = f"{hashlib.sha256(serialize_model(model)).hexdigest()} {columns.names} {overlays}"
    run_key += f" {masks}" if masks else ""
    resumed_count = 0
    located_names: list[str] = []
    flagged_names: list[str] = []
    failures: list[ClmError] = []

    def record_failure(error: ClmError) -> None:
        failures.append(error)
        on_failure(error)

    def create_task(source: ImageSource) -> _CsvTask:
        entry = journal.get_entry(get_display_name(source))
        if entry and overlays and not get_overlay_path(overlays, source).exists():
            entry = None
        if entry and mask_writer and not mask_writer.get_path(source).exists():
            entry = None
        points = (initial_points or {}).get((source.name, source.frame))
        return _CsvTask(
            source, points, columns, run_key, overlays is not None, entry, masks is not None
        )

    with open_worker_pool(model, scheduler) as pool, open_journal(output) as journal:
        tasks = map(create_task, sources)
        for source, result in iter_predictions(pool, tasks, len(sources), progress, record_failure):
            name = get_display_name(source)
            if overlays and result.overlay_jpeg:
                _write_overlay(get_overlay_path(overlays, source), result.overlay_jpeg)
            if mask_writer and result.mask_file:
                mask_writer.write_mask(source, result.mask_file)
            if result.is_resumed:
                resumed_count += 1
            else:
                journal.put_entry(name, result.entry)
            located_names.append(name)
            flagged_names += [name] if result.entry.needs_review else []
        if located_names:
            mirrored_names = {get_display_name(source) for source in sources if source.mirrored}
            rows = (
                table_columns.append_mirror_mark(entry.rows, name in mirrored_names)
                for name in located_names
                if (entry := journal.get_entry(name))
            )
            table_columns.write_csv(output, rows)
    return BatchSummary(len(located_names), resumed_count, tuple(flagged_names), tuple(failures))


class _CsvResult(NamedTuple):
    entry: JournalEntry
    overlay_jpeg: bytes | None = None
    is_resumed: bool = False
    mask_file: bytes | None = None


@dataclass(frozen=True, eq=False)
class _CsvTask(PredictionTask[_CsvResult]):
    columns: PredictionColumns
    run_key: str
    needs_overlay: bool
    earlier_entry: JournalEntry | None
    needs_mask: bool

    @cached_property
    def fingerprint(self) -> str:
        source = self.source
        points = None if self.initial_points is None else self.initial_points.tolist()
        calibration = source.read_calibration()
        inputs = (self.run_key, source.digest, source.mirrored, calibration, points)
        return hashlib.sha256(ascii(inputs).encode()).hexdigest()

    def find_cached_result(self) -> _CsvResult | None:
        fingerprint = self.fingerprint  # Before the search, in case the file changes meanwhile.
        if self.earlier_entry and self.earlier_entry.fingerprint == fingerprint:
            return _CsvResult(self.earlier_entry, is_resumed=True)
        return None

    def convert_fit(self, model: Model, image: Image, fit: Fit) -> _CsvResult:
        rows = self.columns.format_rows(self.source, fit)
        entry = JournalEntry(self.fingerprint, rows, bool(fit.review))
        overlay_jpeg = mask_file = None
        if self.needs_overlay:
            overlay_jpeg = render_overlay(image, model.scheme, fit.points, review=fit.review)
        if self.needs_mask:
            mask_file = serialize_mask(model.scheme, fit.points, image.pixels.shape, True)
        return _CsvResult(entry, overlay_jpeg, mask_file=mask_file)


def _create_overlay_directory(directory: Path, sources: Sequence[ImageSource]) -> None:
    resolved = directory.resolve()
    for parent in {source.path.parent for source in sources if source.path}:
        if parent.resolve().is_relative_to(resolved):
            raise FileError(directory, "holds the images; give the overlays a folder of their own")
    with wrap_file_errors(directory, "cannot be made"):
        directory.mkdir(parents=True, exist_ok=True)


def _write_overlay(path: Path, jpeg: bytes) -> None:
    with wrap_file_errors(path.parent, "cannot be made"):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(path, jpeg)
