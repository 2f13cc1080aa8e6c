"""`cascade`: models of subsets, tried in turn (Zhang, Wu and Wang, sections 2.3 and 3)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from math import inf
from typing import ClassVar, Self

from pydantic import Field, model_validator

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.core.scheme import Scheme
from napari_clm.methods.fit import Fit, Patch, StageResult
from napari_clm.methods.model import CascadeThresholds, SearchInput, Stage
from napari_clm.methods.published.cascade_training import BASES, CascadeStage, CascadeTrainer
from napari_clm.methods.published.model import PublishedModel
from napari_clm.methods.published.settings import CascadeSettings
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.training_set import TrainingSet
from napari_clm.methods.validation import validate_equal


class Cascade(PublishedModel):
    """Returns the fit of the first stage that is within its threshold, or else of the last.

    Attributes
    ----------
    thresholds : tuple of float
        On Eq. 2, for every stage but the last.
    error_threshold : float or None
        The C_th that formed the subsets, in pixels; None for fixed subsets.
    """

    method: ClassVar[str] = "cascade"
    title: ClassVar[str] = "Cascade of subset models"

    settings: CascadeSettings
    stage_fitters: tuple[CascadeStage, ...] = Field(min_length=1)
    thresholds: tuple[float, ...]
    error_threshold: float | None

    @classmethod
    def from_training_set(
        cls,
        training_set: TrainingSet,
        settings: CascadeSettings,
        progress: Progress = ignore_progress,
    ) -> Self:
        training = CascadeTrainer(training_set, settings, progress)
        stages, error_threshold = training.partition_images()
        thresholds, calibration = training.calibrate_thresholds(
            [iterations[-1].image_indices for iterations in stages]
        )
        return cls(
            scheme=training_set.scheme,
            settings=settings,
            shape=training_set.shape,
            training_images=training.digests,
            initializer=training.initializer,
            calibration=calibration,
            stage_fitters=tuple(training.build_stage(iterations) for iterations in stages),
            thresholds=tuple(thresholds),
            error_threshold=error_threshold,
        )

    @property
    def cascade_thresholds(self) -> CascadeThresholds:
        return CascadeThresholds(self.thresholds, self.settings.acceptance, self.error_threshold)

    def with_acceptance(self, acceptance: float) -> Self:
        return self.replace(settings=self.settings.replace(acceptance=acceptance))

    def make_stage_settings(
        self, subsets: Sequence[Sequence[str]] = (), error_threshold: float | None = None
    ) -> CascadeSettings:
        return self.settings.replace(subsets=subsets, error_threshold=error_threshold)

    def iter_local_steps(self, search_input: SearchInput, start: FloatArray) -> Iterator[Fit]:
        attempts: tuple[StageResult, ...] = ()
        for index, (stage, threshold) in enumerate(
            zip(self.stage_fitters, self._scaled_thresholds, strict=True)
        ):
            steps = list(stage.fitter.iter_steps(search_input, start))
            distance = stage.fitter.compute_distance(search_input.pyramid, steps[-1].points)
            attempts += (StageResult(index, steps[-1].points, distance, threshold),)
            for step in steps:
                yield replace(step, label=f"stage {index + 1}, {step.label}", attempts=attempts)
            if distance <= threshold:
                return

    @classmethod
    def compute_patch_layout(
        cls, shape: ShapeModel, scheme: Scheme, settings: CascadeSettings, points: FloatArray
    ) -> list[tuple[Patch, ...]]:
        return BASES[settings.base].model.compute_patch_layout(
            shape, scheme, settings.make_base_settings(), points
        )

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self._stages

    @cached_property
    def _stages(self) -> tuple[Stage, ...]:
        return tuple(
            Stage(
                BASES[self.settings.base].model(
                    scheme=self.scheme,
                    settings=stage.fitter.settings,
                    shape=stage.shape,
                    training_images=stage.pruning_iterations[-1].image_digests,
                    initializer=self.initializer,
                    calibration=self.calibration,
                    fitter=stage.fitter,
                ),
                stage.errors,
                threshold,
                stage.pruning_iterations,
            )
            for stage, threshold in zip(self.stage_fitters, self._scaled_thresholds, strict=True)
        )

    @property
    def _scaled_thresholds(self) -> list[float]:
        return [*(threshold * self.settings.acceptance for threshold in self.thresholds), inf]

    @model_validator(mode="after")
    def _validate_stages(self) -> Self:
        validate_equal("len(thresholds)", len(self.thresholds), len(self.stage_fitters) - 1)
        for index, stage in enumerate(self.stage_fitters):
            name = f"stage_fitters[{index}]"
            validate_equal(f"len({name}.errors)", len(stage.errors), len(self.scheme))
            validate_equal(
                f"type({name}.fitter)", type(stage.fitter), BASES[self.settings.base].fitter
            )
        return self
