"""Predict on some labeled images with models that have seen neither them nor their subjects."""

from collections.abc import Collection
from dataclasses import replace
from itertools import compress

import numpy as np

from napari_clm.analysis.evaluation import DEFAULT_FOLD_COUNT, READING_FRACTION
from napari_clm.analysis.experiment import Experiment, add_progress_prefix
from napari_clm.analysis.folds import compute_fold_labels, split_fold_by_origin
from napari_clm.analysis.training_config import TrainingConfig, format_label
from napari_clm.core.errors import ClmError
from napari_clm.core.example import Dataset, ImageSource
from napari_clm.core.formatting import format_count
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.progress import Progress, ignore_progress, scale_progress
from napari_clm.methods.splits import Fold, make_group_folds
from napari_clm.methods.training_set import TrainingSampleCache, TrainingSet, can_estimate_pose


def predict_held_out(
    data: Dataset,
    config: TrainingConfig,
    sources: Collection[ImageSource],
    progress: Progress = ignore_progress,
) -> tuple[Dataset, str]:
    """Predict on the images `sources` of `data`, by models trained without them and their groups.

    Images are held out as in `cross_validate`, but all at once if they fit in one fold. An image
    is omitted if its labels could reach the model through accepted proposals.

    Returns
    -------
    predictions : Dataset
    protocol : str
        Sentences on how the models were trained.
    """
    examples = [example for example in data.examples if can_estimate_pose(example.landmarks.points)]
    cache: TrainingSampleCache = {}
    samples = TrainingSet.from_dataset(
        data, scale_progress(progress, 0, READING_FRACTION), cache
    ).samples
    labels, note = compute_fold_labels(examples, samples)
    is_requested = np.array([example.source in sources for example in examples], dtype=bool)
    is_held_out = np.isin(labels, list(compress(labels, is_requested)))
    if is_held_out.sum() * DEFAULT_FOLD_COUNT <= len(examples):
        folds = [Fold(np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out))]
    else:
        folds = make_group_folds(labels, DEFAULT_FOLD_COUNT)
    is_manual = np.array([not example.landmarks.from_model.any() for example in examples])
    subfolds = []
    for fold in folds:
        for train, test in split_fold_by_origin(fold, is_manual):
            is_leaked = is_manual[test] & ~is_manual[train].all()
            if len(test := test[is_requested[test] & ~is_leaked]):
                subfolds.append(Fold(train, test))
    if not subfolds:
        raise ClmError("No other subject has independent labels to train a model on.")
    bounds, predictions = np.linspace(READING_FRACTION, 1, len(subfolds) + 1), []
    for index, subfold in enumerate(subfolds):
        training, tested = (tuple(examples[i] for i in indices) for indices in subfold)
        subtask_progress = add_progress_prefix(
            scale_progress(progress, *bounds[index : index + 2]),
            f"Model {index + 1} of {len(subfolds)}",
        )
        [evaluation] = Experiment(data.scheme, (), ()).train_and_test(
            [config], Dataset(data.scheme, training), tested, subtask_progress, cache
        )
        predictions += [
            replace(trial.example, landmarks=Landmarks.at(trial.points))
            for trial in evaluation.trials
        ]
    smallest, largest = (select(len(fold.train) for fold in subfolds) for select in (min, max))
    sizes = ("" if smallest == largest else f"{smallest:,} to ") + format_count(largest, "image")
    protocol = (
        f"The model is {format_label(config.method.title, config.settings)}, retrained on "
        f"{sizes} of other subjects.{note}"
    )
    if omitted_count := len(sources) - len(predictions):
        protocol += (
            f" It omits {format_count(omitted_count, 'image')} with too few points, or from which "
            "the accepted proposals may have been learnt."
        )
    return Dataset(data.scheme, tuple(predictions)), protocol
