"""The method error of a project, from its blind repeats and its raters."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from napari_clm.analysis.held_out_prediction import predict_held_out
from napari_clm.analysis.method_error import MethodError, compare_readings
from napari_clm.analysis.training_config import TrainingConfig
from napari_clm.api.data import align_to_scheme
from napari_clm.api.project_records import read_project_records
from napari_clm.core.errors import CancelledError, ClmError, FileError
from napari_clm.core.example import Dataset, Example
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.io.formats import Annotations, Record
from napari_clm.methods.registry import DEFAULT_METHOD, get_method
from napari_clm.project.store import Project

logger = logging.getLogger("napari_clm")

NO_READINGS = "has no image that was accepted twice; start a blind repeat under Results > Raters"


def measure_method_error(
    project: Path | str, *, model: bool = True, progress: Progress = ignore_progress
) -> MethodError:
    """Compute Dahlberg's error, the ICC and the Bland-Altman limits of each measurement.

    Parameters
    ----------
    project
        A project, or its directory, with a blind repeat or two raters.
    model
        Whether to compare the model with the blind repeats. That retrains the project's method
        without the repeated images and their subjects.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    MethodError
        `make_table()` has a row for each pair of readings and measurement.
    """
    with Project.open_read_only(Path(project)) as opened:
        result = compute_method_error(opened, model=model, progress=progress)
        if not result.comparisons:
            raise FileError(opened.path, NO_READINGS)
    return result


def compute_method_error(
    project: Project,
    annotations: Annotations | None = None,
    *,
    model: bool = True,
    progress: Progress = ignore_progress,
) -> MethodError:
    """Compute the result of `measure_method_error`, which here may have no comparisons.

    `annotations` are the project's resolved records. They give the scheme, and each image's
    calibration and subject.
    """
    if not project.repeats.list_repeats() and len(project.list_raters()) < 2:
        return MethodError(())
    annotations = annotations or read_project_records(project)
    scheme = annotations.scheme
    records = {
        (record.image, record.frame): record
        for record in annotations.records
        if _is_readable(record)
    }

    def resolve_dataset(data: Dataset) -> Dataset:
        examples = (
            Example(record.file, example.landmarks, record.group)
            for example in data.examples
            if (record := records.get((example.source.name, example.source.frame)))
            if record.file
        )
        data = Dataset(data.scheme, tuple(examples))
        return data if data.scheme == scheme else align_to_scheme(data, scheme)

    raters = {name: resolve_dataset(project.build_dataset(name)) for name in project.list_raters()}
    repeats, notes = {}, []
    for repeat in project.repeats.list_repeats():
        repeats[repeat.rater] = data = resolve_dataset(project.build_repeat_dataset(repeat))
        if len(data.examples) < len(repeat.image_ids):
            notes.append(
                f"The blind repeat by {repeat.rater} has {len(data.examples)} of its "
                f"{len(repeat.image_ids)} images; the others are unfinished or unusable."
            )
    predictions = None
    if model and (sample := [item for data in repeats.values() for item in data.examples]):
        predictions = _predict_sample(
            project, resolve_dataset(project.build_dataset()), sample, notes, progress
        )
    return MethodError(compare_readings(raters, repeats, predictions), tuple(notes))


def _is_readable(record: Record) -> bool:
    with suppress(FileError):
        return bool(record.file and record.file.read_header())
    return False


def _predict_sample(
    project: Project, data: Dataset, sample: Sequence[Example], notes: list[str], progress: Progress
) -> Dataset | None:
    """Predict on `sample` with the selected model's method. Appends to `notes` what was done."""
    config, sources = TrainingConfig(get_method(DEFAULT_METHOD)), {item.source for item in sample}
    try:
        if model_id := project.models.selected_model_id:
            selected = project.models.load_model(model_id)
            config = TrainingConfig(type(selected), selected.settings)
        predictions, protocol = predict_held_out(data, config, sources, progress)
    except CancelledError:
        raise
    except FileError as error:  # A report must not contain the path.
        logger.warning(error)
        notes.append("The model's error was not measured, since a file cannot be read.")
        return None
    except ClmError as error:
        notes.append(f"The model's error was not measured. {error}")
        return None
    notes.append(protocol)
    return predictions
