"""Compare a cascade with a single model of all its training images."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_clm.analysis.comparison import PairedDifference, bootstrap_differences
from napari_clm.analysis.evaluation import cross_validate, evaluate_model
from napari_clm.analysis.groups import compute_group_labels
from napari_clm.analysis.results import Evaluation
from napari_clm.analysis.training_config import TrainingConfig
from napari_clm.core.errors import ClmError
from napari_clm.core.example import Dataset
from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.methods.model import Model
from napari_clm.methods.training_set import TrainingSampleCache

# With this acceptance a search tries every stage, and the calibrated thresholds can be recovered
# exactly from the scaled ones.
MIN_ACCEPTANCE = 2.0**-200


@dataclass(frozen=True, eq=False)
class CascadeComparison:
    """The mean errors, in `unit`, of every stage and of a single model on the same test images.

    Attributes
    ----------
    baseline_errors : (images,) array
        Of the stages' method, trained on all of the cascade's training images.
    stage_errors, distances, thresholds : (images, stages) array
        The thresholds are as calibrated, before they are multiplied by an acceptance.
    groups : list of str
        Equal for images of one subject.
    protocol : str
        How the images were held out, in a sentence.
    """

    baseline_errors: FloatArray
    stage_errors: FloatArray
    distances: FloatArray
    thresholds: FloatArray
    groups: list[str]
    unit: str
    protocol: str

    @classmethod
    def from_test_set(cls, cascade: Model, baseline: Model, test: Dataset) -> Self:
        """Evaluate the trained models `cascade` and `baseline` on every image of `test`."""
        validate_cascade(cascade)
        models = (cascade.with_acceptance(MIN_ACCEPTANCE), baseline)
        return cls._from_evaluations(cascade, *(evaluate_model(model, test) for model in models))

    @classmethod
    def from_cross_validation(
        cls,
        cascade: Model,
        data: Dataset,
        progress: Progress = ignore_progress,
        cache: TrainingSampleCache | None = None,
    ) -> Self:
        """Cross-validate on the training images of `cascade`, which `data` must include.

        Each fold keeps the cascade's subsets, less its test images, so that a stage has the same
        index in all folds. Its stages and thresholds are trained again.
        """
        validate_cascade(cascade)
        digests = set(cascade.training_images)
        examples = tuple(example for example in data.examples if example.source.digest in digests)
        if missing_count := len(digests - {example.source.digest for example in examples}):
            raise ClmError(
                f"The comparison needs the labels of the cascade's {len(digests)} training images, "
                f"but {missing_count} are missing. Train the cascade again on the present images."
            )
        subsets = [stage.model.training_images for stage in cascade.stages]
        base_model = cascade.stages[0].model
        configs = [
            TrainingConfig(
                type(cascade),
                cascade.with_acceptance(MIN_ACCEPTANCE).make_stage_settings(subsets),
                "Cascade",
            ),
            TrainingConfig(type(base_model), base_model.settings, "Single model"),
        ]
        evaluations = cross_validate(
            Dataset(data.scheme, examples),
            configs,
            progress=lambda fraction, message: progress(fraction, message.partition(":")[0]),
            cache=cache,
        )
        return cls._from_evaluations(cascade, *evaluations)

    @property
    def best_routing_error(self) -> float:
        """The mean error if each image were answered by the stage that fits it best."""
        return float(self.stage_errors.min(axis=1).mean())

    def get_accepted_stages(self, acceptance: float) -> IntArray:
        """Return the (images,) index of the answering stage, with thresholds × `acceptance`."""
        is_accepted = self.distances[:, :-1] <= acceptance * self.thresholds[:, :-1]
        return np.column_stack([is_accepted, np.ones(len(is_accepted), bool)]).argmax(axis=1)

    def count_answers(self, acceptance: float) -> IntArray:
        """Return the (stages,) number of images that each stage answers."""
        return np.bincount(self.get_accepted_stages(acceptance), minlength=self.distances.shape[1])

    def get_cascade_errors(self, acceptance: float) -> FloatArray:
        """Return the (images,) errors of the answering stages."""
        stages = self.get_accepted_stages(acceptance)
        return self.stage_errors[np.arange(len(stages)), stages]

    def compute_difference(self, acceptance: float) -> PairedDifference:
        """Return the cascade's error minus the baseline's, with its interval over subjects."""
        differences = self.get_cascade_errors(acceptance) - self.baseline_errors
        return bootstrap_differences(differences[:, None], self.groups)[0]

    def format_summary(self, acceptance: float) -> str:
        """State whether the cascade helped, and what perfect routing would gain."""
        difference = self.compute_difference(acceptance)
        conclusion = "No clear difference"
        interval = f" (95% interval of the difference: {difference.format_interval()})"
        if np.isnan(difference.low):
            conclusion, interval = "Too few subjects to tell", ""
        elif difference.excludes_zero:
            conclusion = "The cascade helped" if difference.mean < 0 else "The cascade did worse"
        return (
            f"{conclusion}: {self.get_cascade_errors(acceptance).mean():.2f} {self.unit} on "
            f"{len(self.groups)} held-out images, against {self.baseline_errors.mean():.2f} for a "
            f"single model{interval}. The best stage for each image "
            f"would give {self.best_routing_error:.2f}."
        )

    @classmethod
    def _from_evaluations(cls, cascade: Model, stages: Evaluation, baseline: Evaluation) -> Self:
        stage_count, baseline_errors = len(cascade.stages), baseline.image_errors()
        is_scored = np.isfinite(baseline_errors)
        trials = [trial for trial, flag in zip(stages.trials, is_scored, strict=True) if flag]
        if any(len(trial.attempts) != stage_count for trial in trials):
            raise ClmError(
                "A stage has no training images left once a fold is held out. Give each stage "
                "hand-labelled images of several subjects, or raise “least subset” in Settings."
            )

        def compute_stage_errors(stage: int) -> FloatArray:
            stage_trials = (replace(trial, points=trial.attempts[stage].points) for trial in trials)
            return replace(stages, trials=tuple(stage_trials)).image_errors(baseline.unit)

        labels = compute_group_labels([trial.example for trial in trials], whole_files=True)
        return cls(
            baseline_errors[is_scored],
            np.column_stack([compute_stage_errors(stage) for stage in range(stage_count)]),
            np.array([[result.distance for result in trial.attempts] for trial in trials]),
            np.array([[result.threshold for result in trial.attempts] for trial in trials])
            / MIN_ACCEPTANCE,
            labels,
            baseline.unit,
            baseline.protocol,
        )


def compute_training_errors(cascade: Model) -> tuple[float, float] | None:
    """Return the mean errors in pixels, on the training images, of a single model and the stages.

    Each image is fitted by the stage that was trained on it. Returns None for fixed subsets, for
    which no model of all the images was trained.
    """
    single_errors = max((stage.rounds[0].errors for stage in cascade.stages), key=len)
    if len(single_errors) < len(cascade.training_images):
        return None
    stage_errors = [error for stage in cascade.stages for error in stage.rounds[-1].errors]
    return float(np.mean(single_errors)), float(np.mean(stage_errors))


def validate_cascade(model: Model) -> None:
    """Raise `ClmError` if `model` has no stages."""
    if not model.stages:
        raise ClmError(f"The {model.method} model has no stages; train with the method cascade.")
