"""Evaluate methods on held-out images."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from napari_clm.analysis.displacement import DisplacementErrors
from napari_clm.analysis.experiment import Experiment, NamedModel, add_progress_prefix
from napari_clm.analysis.folds import make_evaluation_folds, split_fold_by_origin
from napari_clm.analysis.groups import (
    assign_groups,
    select_held_out,
)
from napari_clm.analysis.results import Evaluation, ImageResult
from napari_clm.analysis.training_config import TrainingConfig, format_label
from napari_clm.core.errors import ClmError
from napari_clm.core.example import Dataset, Example
from napari_clm.core.formatting import format_count
from napari_clm.core.progress import Progress, ignore_progress, scale_progress
from napari_clm.core.scheme import Scheme, require_same_ndim
from napari_clm.methods.model import Model
from napari_clm.methods.training_set import (
    TrainingSample,
    TrainingSampleCache,
    TrainingSet,
    can_estimate_pose,
)

__all__ = ["TrainingConfig", "assign_groups", "cross_validate", "evaluate_model", "train_and_test"]

DEFAULT_FOLD_COUNT = 5
READING_FRACTION = 0.1  # Of the total progress.


def cross_validate(
    data: Dataset,
    configs: Sequence[TrainingConfig],
    *,
    folds: int = DEFAULT_FOLD_COUNT,
    displacements: Sequence[float] = (),
    excluded_landmarks: Sequence[str] = (),
    progress: Progress = ignore_progress,
    cache: TrainingSampleCache | None = None,
) -> list[Evaluation]:
    """Evaluate each training configuration by grouped k-fold cross-validation.

    Each image is held out once, with the rest of its group. All configurations use the same folds.
    Accepted proposals are trained on, except by the models that are tested on manually labeled
    images: see `split_fold_by_origin`.

    Parameters
    ----------
    data : Dataset
    configs : sequence of TrainingConfig
    folds : int
        The number of folds, at least 2.
    displacements : sequence of float
        For the displacement experiment, in percent of the reference length; empty to skip it.
    excluded_landmarks : sequence of str
        The names of landmarks that are not scored.
    progress : Progress
    cache : TrainingSampleCache, optional
        Loaded training images, reused between calls.

    Returns
    -------
    list of Evaluation
        One for each of `configs`.
    """
    if folds < 2:
        raise ClmError(f"Cross-validation needs at least two folds, got {folds}.")
    experiment = Experiment(data.scheme, tuple(displacements), tuple(excluded_landmarks))
    examples = [example for example in data.examples if can_estimate_pose(example.landmarks.points)]
    cache = {} if cache is None else cache
    samples = _load_samples(data, configs, scale_progress(progress, 0, READING_FRACTION), cache)
    experiment.validate_ground_truth(examples)
    outer_folds, protocol = make_evaluation_folds(examples, samples, folds)
    is_manual = np.array([not example.landmarks.from_model.any() for example in examples])
    subfolds = [
        (fold_number, subfold)
        for fold_number, fold in enumerate(outer_folds, 1)
        for subfold in split_fold_by_origin(fold, is_manual)
    ]
    leaked = np.zeros(len(examples), dtype=bool)
    for _, subfold in subfolds:
        leaked[subfold.test] = is_manual[subfold.test] & ~is_manual[subfold.train].all()
    if leaked.any():
        experiment.validate_independent_labels(list(compress(examples, ~leaked)))
        protocol += (
            f" Left out {format_count(int(leaked.sum()), 'hand-labelled image')} from which the "
            "accepted proposals may have been learnt."
        )
    progress_bounds = np.linspace(READING_FRACTION, 1, len(subfolds) + 1)
    subfold_evaluations = []
    for subfold_index, (fold_number, subfold) in enumerate(subfolds):
        train, test = (tuple(examples[index] for index in indices) for indices in subfold)
        subtask_progress = scale_progress(
            progress, progress_bounds[subfold_index], progress_bounds[subfold_index + 1]
        )
        subtask_progress = add_progress_prefix(
            subtask_progress, f"Fold {fold_number} of {len(outer_folds)}"
        )
        subfold_evaluations.append(
            experiment.train_and_test(
                configs, Dataset(data.scheme, train), test, subtask_progress, cache
            )
        )
    order = np.argsort(np.concatenate([subfold.test for _, subfold in subfolds]))
    evaluations = []
    for config_evaluations in zip(*subfold_evaluations, strict=True):
        trials = [trial for evaluation in config_evaluations for trial in evaluation.trials]
        evaluations.append(
            replace(
                config_evaluations[0],
                protocol=protocol,
                trials=tuple(
                    _mark_leaked(trials[index]) if is_leaked else trials[index]
                    for index, is_leaked in zip(order, leaked, strict=True)
                ),
                training_seconds=float(
                    np.median(
                        [evaluation.training_seconds or 0 for evaluation in config_evaluations]
                    )
                ),
            )
        )
    return evaluations


def train_and_test(
    data: Dataset,
    test: Dataset,
    configs: Sequence[TrainingConfig],
    *,
    displacements: Sequence[float] = (),
    excluded_landmarks: Sequence[str] = (),
    progress: Progress = ignore_progress,
    cache: TrainingSampleCache | None = None,
) -> list[Evaluation]:
    """Train each of `configs` on `data`, and evaluate it on the held-out images of `test`.

    The landmarks of `test` are matched by name. The other parameters and the result are those of
    `cross_validate`.
    """
    experiment = Experiment(data.scheme, tuple(displacements), tuple(excluded_landmarks))
    cache = {} if cache is None else cache
    samples = _load_samples(data, configs, scale_progress(progress, 0, READING_FRACTION), cache)
    digests = {sample.digest for sample in samples}
    examples, note = select_held_out(
        _match_examples_to_scheme(data.scheme, test), digests, data.examples
    )
    experiment.validate_ground_truth(examples)
    results = experiment.train_and_test(
        configs, data, examples, scale_progress(progress, READING_FRACTION, 1), cache
    )
    return [replace(result, protocol=result.protocol + note) for result in results]


def evaluate_model(
    model: Model,
    test: Dataset,
    *,
    label: str = "",
    displacements: Sequence[float] = (),
    excluded_landmarks: Sequence[str] = (),
    progress: Progress = ignore_progress,
) -> Evaluation:
    """Evaluate a trained `model` on every image of `test`.

    The caller selects the images, with `select_held_out` for a held-out error. `label` replaces the
    method's name in the result. The other parameters are those of `cross_validate`.
    """
    _match_examples_to_scheme(model.scheme, test)  # Raises if no landmark name matches.
    scheme = test.scheme
    if not (scheme.outlines or scheme.reference) and set(scheme.landmarks) <= set(
        model.scheme.landmarks
    ):
        scheme = model.scheme  # The images have no scheme file, so use the model's outlines.
    experiment = Experiment(scheme, tuple(displacements), tuple(excluded_landmarks))
    examples = _match_examples_to_scheme(scheme, test)
    experiment.validate_ground_truth(examples)
    named_model = NamedModel(format_label(label or model.method, model.settings), model, None)
    return experiment.test_models([named_model], examples, progress)[0]


def _load_samples(
    data: Dataset, configs: Sequence[TrainingConfig], progress: Progress, cache: TrainingSampleCache
) -> tuple[TrainingSample, ...]:
    """Load each image once into `cache`, which all folds and methods train from."""
    for config in configs:
        if config.settings is not None:
            config.settings.validate_for_scheme(data.scheme)
    return TrainingSet.from_dataset(data, progress, cache).samples


def _mark_leaked(trial: ImageResult) -> ImageResult:
    no_errors = np.full_like(trial.displacement_errors.after, np.nan)
    return replace(trial, leaked=True, displacement_errors=DisplacementErrors(no_errors, no_errors))


def _match_examples_to_scheme(scheme: Scheme, test: Dataset) -> list[Example]:
    """Return the examples of `test` that have a landmark of `scheme`, in the scheme's order."""
    require_same_ndim(test.scheme, scheme)
    examples = [
        replace(
            example,
            landmarks=example.landmarks.reorder_landmarks(test.scheme.landmarks, scheme.landmarks),
        )
        for example in test.examples
    ]
    examples = [example for example in examples if example.landmarks.has_position.any()]
    if not examples:
        raise ClmError(
            f"No test image has any of the trained landmarks, such as {scheme.landmarks[0]!r}."
            if scheme.landmarks
            else "The data has no landmarks."
        )
    return examples
