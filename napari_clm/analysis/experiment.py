"""Train and score models on one split of the images."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from napari_clm.analysis.displacement import run_displacement_test
from napari_clm.analysis.ground_truth import get_ground_truth
from napari_clm.analysis.outline_accuracy import compare_outlines
from napari_clm.analysis.results import Evaluation, ImageResult
from napari_clm.analysis.training_config import TrainingConfig
from napari_clm.core.errors import ClmError
from napari_clm.core.example import Dataset, Example
from napari_clm.core.formatting import format_count, format_name_list
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.core.landmarks import reorder_rows
from napari_clm.core.parallel import map_parallel
from napari_clm.core.progress import Progress, scale_progress
from napari_clm.core.review import reorder_reasons
from napari_clm.core.scheme import Scheme
from napari_clm.core.voxel_budget import reserve_voxels
from napari_clm.methods.model import Model
from napari_clm.methods.training_set import (
    TrainingSampleCache,
)

# Fractions of the total progress.
TRAINING_FRACTION = 0.7
TRAINING_FRACTION_WITH_DISPLACEMENTS = 0.1


class NamedModel(NamedTuple):
    """A trained model with the name of its results; `training_seconds` is None if pretrained."""

    name: str
    model: Model
    training_seconds: float | None


@dataclass(frozen=True)
class Experiment:
    """What is scored: the landmarks of `scheme` less `excluded_landmarks`, and `displacements`."""

    scheme: Scheme
    displacements: tuple[float, ...]
    excluded_landmarks: tuple[str, ...]

    def __post_init__(self) -> None:
        for name in self.excluded_landmarks:
            if name not in self.scheme.index_by_name:
                raise ClmError(f"The unscored landmark {name!r} is not in the scheme.")
        if not all(0 <= displacement < np.inf for displacement in self.displacements):
            raise ClmError(f"displacements must be at least 0, got {list(self.displacements)}.")

    def validate_ground_truth(self, examples: Sequence[Example]) -> None:
        """Raise `ClmError` unless a person placed a point of a scored landmark."""
        if self._has_ground_truth(examples):
            return
        is_scored = ~np.isin(self.scheme.landmarks, self.excluded_landmarks)
        if count := sum(int(example.landmarks.from_model[is_scored].sum()) for example in examples):
            raise ClmError(
                f"Nothing to score: a model placed all {format_count(count, 'point')}, and a "
                "model's points are no ground truth. Place the landmarks of some images by hand."
            )
        raise ClmError(
            "Nothing to score: every labelled landmark is unscored "
            f"({format_name_list(self.excluded_landmarks)})."
        )

    def validate_independent_labels(self, examples: Sequence[Example]) -> None:
        """Raise `ClmError` unless `examples`, the images that did not leak, can be scored."""
        if not self._has_ground_truth(examples):
            raise ClmError(
                "Nothing to score: one image or subject was labelled by hand, and the others hold "
                "only a model's points, which may have been learnt from it. Label another by hand."
            )

    def _has_ground_truth(self, examples: Sequence[Example]) -> bool:
        is_scored = ~np.isin(self.scheme.landmarks, self.excluded_landmarks)
        return any(
            np.isfinite(get_ground_truth(example.landmarks)[is_scored]).any()
            for example in examples
        )

    def train_and_test(
        self,
        configs: Sequence[TrainingConfig],
        train: Dataset,
        test: Sequence[Example],
        progress: Progress,
        cache: TrainingSampleCache,
    ) -> list[Evaluation]:
        """Train each of `configs` on `train`, and evaluate the models on `test`."""
        training_fraction = (
            TRAINING_FRACTION_WITH_DISPLACEMENTS if self.displacements else TRAINING_FRACTION
        )
        progress_bounds = np.linspace(0, training_fraction, len(configs) + 1)
        named_models = []
        for config_index, config in enumerate(configs):
            subtask_progress = scale_progress(
                progress, progress_bounds[config_index], progress_bounds[config_index + 1]
            )
            if len(configs) > 1:
                subtask_progress = add_progress_prefix(subtask_progress, config.name)
            start_time = time.perf_counter()
            model = config.method.train(train, config.settings, subtask_progress, cache)
            named_models.append(NamedModel(config.name, model, time.perf_counter() - start_time))
        return self.test_models(named_models, test, scale_progress(progress, training_fraction, 1))

    def test_models(
        self, named_models: Sequence[NamedModel], examples: Sequence[Example], progress: Progress
    ) -> list[Evaluation]:
        """Search each of `examples` with every model, reading each image once."""

        def evaluate_example(example: Example) -> list[ImageResult]:
            # Reload: the training cache is cropped around the labels, which would leak them.
            with reserve_voxels(example.source):
                image = example.source.load()
                return [
                    self._evaluate_image(named_model.model, example, image)
                    for named_model in named_models
                ]

        results_by_image = map_parallel(
            evaluate_example, examples, progress, "Searching held-out images"
        )
        return [
            Evaluation(
                name=name,
                method=model.method,
                settings=model.settings,
                scheme=self.scheme,
                protocol=_describe_test_protocol(model, examples),
                trials=trials,
                training_seconds=seconds,
                displacements=self.displacements,
                excluded_landmarks=self.excluded_landmarks,
            )
            for (name, model, seconds), trials in zip(
                named_models, zip(*results_by_image, strict=True), strict=True
            )
        ]

    def _evaluate_image(self, model: Model, example: Example, image: Image) -> ImageResult:
        def reorder_to_scheme(array: FloatArray) -> FloatArray:
            return reorder_rows(array, model.scheme.landmarks, self.scheme.landmarks)

        starts: dict[str, FloatArray] = {}
        start_time = time.perf_counter()
        for fit in model.search(image):
            if fit.is_start:
                starts.setdefault(fit.label, reorder_to_scheme(fit.points))
        seconds = time.perf_counter() - start_time
        labels = example.landmarks
        ground_truth = get_ground_truth(labels)
        ground_truth[self.scheme.get_indices(self.excluded_landmarks)] = np.nan
        return ImageResult(
            example=example,
            calibration=image.calibration.resolve_for_points(example.landmarks.points),
            points=reorder_to_scheme(fit.points),
            covariances=reorder_to_scheme(fit.point_covariances),
            starts=starts,
            score=float(fit.score),
            review_reasons=reorder_reasons(
                fit.review_reasons, model.scheme.landmarks, self.scheme.landmarks
            ),
            stage=fit.attempts[-1].stage if fit.attempts else None,
            attempts=tuple(
                replace(result, points=reorder_to_scheme(result.points)) for result in fit.attempts
            ),
            seconds=seconds,
            displacement_errors=run_displacement_test(
                model, image, self.scheme, labels, self.displacements, self.excluded_landmarks
            ),
            outline_accuracies=compare_outlines(
                self.scheme, reorder_to_scheme(fit.points), ground_truth, example.regions, image
            ),
        )


def _describe_test_protocol(model: Model, examples: Sequence[Example]) -> str:
    training_digests = set(model.training_images)
    protocol = f"Trained on {len(model.training_images)} images and tested on {len(examples)}"
    if overlap_count := sum(example.source.digest in training_digests for example in examples):
        return f"{protocol}, of which {overlap_count} were trained on: this is no held-out error."
    return f"{protocol} others."


def add_progress_prefix(progress: Progress, title: str) -> Progress:
    """Return a callback that puts `title` before each message."""
    return lambda fraction, message: progress(fraction, f"{title}: {message}" if message else title)
