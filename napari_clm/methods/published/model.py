"""What the published methods share: initialization before the search, calibration after it."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self, cast

from pydantic import model_validator

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.parallel import map_parallel
from napari_clm.core.progress import Progress, ignore_progress, scale_progress
from napari_clm.core.scheme import Scheme
from napari_clm.methods.fit import Fit, Patch, list_score_reasons
from napari_clm.methods.model import Model, SearchInput
from napari_clm.methods.modes import Instance, Modes, get_shape_modes
from napari_clm.methods.published.fit_calibration import FitCalibration, make_validation_cases
from napari_clm.methods.published.fitter import Fitter, ValidationCase
from napari_clm.methods.published.initialization import Initializer
from napari_clm.methods.published.settings import SearchSettings
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.training_set import TrainingSet
from napari_clm.methods.uncertainty import transform_covariance
from napari_clm.methods.validation import validate_equal, validate_indices


class PublishedModel(Model):
    """A local search from an initializer's points, with a calibrated error and review flag."""

    # Each stores mean textures, which show the subject where there are few subjects. `tst` also
    # stores every training patch, and `clm` and `aam` the PCA scores that reconstruct them.
    holds_training_pixels: ClassVar[bool] = True

    initializer: Initializer
    calibration: FitCalibration

    @abstractmethod
    def iter_local_steps(self, search_input: SearchInput, start: FloatArray) -> Iterator[Fit]:
        """Yield at least one step of the local search from the (n, 2) points `start`."""

    def iter_fit_steps(self, search_input: SearchInput) -> Iterator[Fit]:
        starts = self.initializer.compute_steps(self.shape, search_input)
        steps = self.iter_local_steps(search_input, starts[-1].points)
        step = next(steps)
        yield from (replace(start, level=step.level) for start in starts)
        for next_step in steps:
            yield step
            step = next_step
        covariance = transform_covariance(
            self._error_covariance, self.shape.estimate_pose(step.points)
        )
        reasons = starts[-1].review_reasons or list_score_reasons(
            step.score, self.calibration.review_threshold
        )
        yield replace(step, covariance=covariance, review_reasons=reasons)

    @cached_property
    def _error_covariance(self) -> FloatArray:
        return self.calibration.error_model.compute_covariance(self.shape)

    @model_validator(mode="after")
    def _validate_landmark_count(self) -> Self:
        count, variances = len(self.scheme), self.calibration.error_model.variances
        validate_equal("len(calibration.error_model.variances)", len(variances), count)
        residuals = self.calibration.error_model.residuals
        validate_equal("calibration.error_model.residuals.shape[2]", residuals.shape[2], 2)
        if (parts := self.initializer.parts) is not None:
            validate_indices("initializer.parts.landmark_indices", parts.landmark_indices, count)
        return self


class SingleModel(PublishedModel):
    """A model with one fitter. A subclass narrows `settings` and `fitter`."""

    settings: SearchSettings
    fitter: Fitter

    @classmethod
    def get_fitter_class(cls) -> type[Fitter]:
        """Return the method's subclass of `Fitter`."""
        return cast(type[Fitter], cls.model_fields["fitter"].annotation)

    @classmethod
    def from_training_set(
        cls, training_set: TrainingSet, settings: Any, progress: Progress = ignore_progress
    ) -> Self:
        def train_fitter(subset: TrainingSet) -> Fitter:
            progress(0.4, "Learning the model")
            return cls.get_fitter_class().from_training_set(subset, settings)

        progress(0.0, "Learning where to start")
        initializer = Initializer.from_training_set(training_set, settings)
        fitter = train_fitter(training_set)
        cases = make_validation_cases(training_set, train_fitter, fitter, settings.seed)
        progress(0.6, "Searching held-out images")
        hyperparameters = fitter.tune_hyperparameters(cases)

        def search_case(case: ValidationCase) -> Fit:
            return case.run_fitter(**hyperparameters)

        fits = map_parallel(
            search_case, cases, scale_progress(progress, 0.9, 1), "Searching held-out images"
        )
        return cls(
            scheme=training_set.scheme,
            settings=settings,
            shape=training_set.shape,
            training_images=training_set.digests,
            initializer=initializer,
            calibration=FitCalibration.from_cases(training_set.shape, cases, fits, search_case),
            fitter=fitter.replace(**hyperparameters),
        )

    def iter_local_steps(self, search_input: SearchInput, start: FloatArray) -> Iterator[Fit]:
        return self.fitter.iter_steps(search_input, start)

    @classmethod
    def compute_patch_layout(
        cls, shape: ShapeModel, scheme: Scheme, settings: Any, points: FloatArray
    ) -> list[tuple[Patch, ...]]:
        return cls.get_fitter_class().compute_patch_layout(shape, scheme, settings, points)

    def get_modes(self) -> tuple[Modes, ...]:
        untextured = get_shape_modes(self.shape)

        def generate_instance(parameters: FloatArray) -> Instance:
            points = untextured.generate(parameters).points
            return Instance(points, self.fitter.render_mean_texture(points))

        return (replace(untextured, generate=generate_instance), *self.fitter.get_texture_modes())

    @model_validator(mode="after")
    def _validate_fitter(self) -> Self:
        count = len(self.fitter.shape_space.mean)
        validate_equal("len(fitter.shape_space.mean)", count, len(self.scheme))
        return self
