"""Measure the landmark localization error of methods and models on held-out images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_clm.analysis.displacement import DISPLACEMENTS
from napari_clm.analysis.evaluation import (
    DEFAULT_FOLD_COUNT,
    assign_groups,
    cross_validate,
    evaluate_model,
    train_and_test,
)
from napari_clm.analysis.groups import select_held_out
from napari_clm.analysis.results import Evaluation
from napari_clm.api.data import (
    DataLike,
    SchemeLike,
    align_to_scheme,
    as_dataset,
    validate_max_images,
)
from napari_clm.api.masks import has_derived_outlines, match_derived_outlines
from napari_clm.api.models import ModelLike, as_model
from napari_clm.api.subjects import unify_subject_codes
from napari_clm.api.training_configs import build_training_configs, make_names_unique
from napari_clm.core.errors import ClmError
from napari_clm.core.example import Dataset
from napari_clm.core.progress import Progress, ignore_progress, scale_progress
from napari_clm.io.formats import FormatOptions
from napari_clm.io.images import PixelSize
from napari_clm.io.masks.derivation import OutlineReference
from napari_clm.methods.model import Model


def evaluate(
    data: DataLike,
    methods: str | Sequence[str] = (),
    *,
    test: DataLike | None = None,
    models: ModelLike | Sequence[ModelLike] = (),
    folds: int = DEFAULT_FOLD_COUNT,
    group_by: str | None = None,
    displacements: bool | Sequence[float] = False,
    unscored: str | Sequence[str] = (),
    settings: Path | str | Sequence[Path | str] = (),
    scheme: SchemeLike = None,
    rater: str | None = None,
    pixel_size: PixelSize | None = None,
    first: int | None = None,
    options: FormatOptions | None = None,
    progress: Progress = ignore_progress,
    **changes: Any,
) -> list[Evaluation]:
    """Return one `Evaluation` per method, all on the same held-out images.

    Only points that a person placed are scored. A test image that was trained on, or whose
    subject was, is excluded.

    Parameters
    ----------
    data, scheme, rater, pixel_size, first, options, **changes
        As for `train`. A change applies to each method that has the setting, and shows in
        the name of its result.
    methods
        The names of the methods; by default "mr-clm". Tables compare the others with the first.
    folds
        The number of cross-validation folds, at least 2.
    test
        Train on `data` and search these images. Without it, `data` is cross-validated.
    models
        Trained models, or their files, to search `data` with. Nothing is then trained,
        and `first` counts the images that none of them was trained on.
    group_by
        A regular expression that finds the subject in an image's name. A subject's images are
        held out together. Without it, a `group` column of the landmark file gives the subjects.
    displacements
        Also run the displacement experiment: True, or its percentages of the reference length.
    unscored
        Landmarks to leave out of the errors.
    settings
        One or several settings files, each for the method that it names; the other `methods`
        keep their defaults. A file that names no method is for each of `methods`.
    """
    method_names = [methods] if isinstance(methods, str) else methods
    settings_files = [settings] if isinstance(settings, str | Path) else settings
    models = [models] if isinstance(models, Model | str | Path) else models
    unscored = [unscored] if isinstance(unscored, str) else unscored
    if models and (method_names or settings_files or changes or test is not None):
        raise ClmError(
            "A trained model is tested on the data as it is: give no method or test set."
        )
    configs = [] if models else build_training_configs(method_names, settings_files, changes)

    def load_dataset(source: DataLike, first: int | None = None) -> Dataset:
        dataset = as_dataset(
            source, first, scheme=scheme, rater=rater, pixel_size=pixel_size, options=options
        )
        return dataset if group_by is None else assign_groups(dataset, group_by)

    validate_max_images(first)
    dataset = load_dataset(data, None if models else first)
    if isinstance(displacements, bool):
        displacements = DISPLACEMENTS if displacements else ()
    protocol_options: dict[str, Any] = {
        "displacements": displacements,
        "excluded_landmarks": unscored,
    }
    if models:
        evaluations = _evaluate_models(models, dataset, first, progress, protocol_options)
    elif test is not None:
        dataset, test_dataset = unify_subject_codes(dataset, load_dataset(test))
        if has_derived_outlines(test_dataset):
            reference = OutlineReference.from_examples(dataset.scheme, dataset.examples)
            test_dataset = match_derived_outlines(test_dataset, reference)
        test_dataset = align_to_scheme(test_dataset, dataset.scheme)
        evaluations = train_and_test(
            dataset, test_dataset, configs, progress=progress, **protocol_options
        )
    else:
        evaluations = cross_validate(
            dataset, configs, folds=folds, progress=progress, **protocol_options
        )
    unique_names = make_names_unique([result.name for result in evaluations])
    return [
        replace(result, name=name) for result, name in zip(evaluations, unique_names, strict=True)
    ]


def _evaluate_models(
    models: Sequence[ModelLike],
    data: Dataset,
    max_images: int | None,
    progress: Progress,
    protocol_options: dict[str, Any],
) -> list[Evaluation]:
    """Evaluate each model on the images of `data` that none of the models was trained on."""
    loaded_models = [as_model(model) for model in models]
    digests = {digest for model in loaded_models for digest in model.training_images}
    examples, note = select_held_out(data.examples, digests)
    evaluations = [
        evaluate_model(
            model,
            match_derived_outlines(
                Dataset(data.scheme, tuple(examples[:max_images])),
                OutlineReference(model.scheme, model.shape.mean),
            ),
            label=Path(model_or_path).name if isinstance(model_or_path, str | Path) else "",
            progress=scale_progress(progress, index / len(models), (index + 1) / len(models)),
            **protocol_options,
        )
        for index, (model, model_or_path) in enumerate(zip(loaded_models, models, strict=True))
    ]
    return [replace(result, protocol=result.protocol + note) for result in evaluations]
