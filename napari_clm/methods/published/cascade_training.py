"""Training a cascade: the fitters of its stages, and their acceptance thresholds."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, SerializationInfo, field_serializer, model_validator

from napari_clm.core.frozen_model import ArraySpec, FloatArray, FrozenModel, IntArray
from napari_clm.core.parallel import map_parallel
from napari_clm.core.progress import Progress, scale_progress
from napari_clm.methods.fit import Fit
from napari_clm.methods.model import PruningIteration, SearchInput
from napari_clm.methods.published.asm import MrAsm, ProfileFitter
from napari_clm.methods.published.clm import Clm, GeneratedTemplateFitter
from napari_clm.methods.published.fit_calibration import (
    FitCalibration,
    make_validation_cases,
    make_validation_folds,
)
from napari_clm.methods.published.fitter import ValidationCase, compute_point_errors
from napari_clm.methods.published.gaussians import Gaussians
from napari_clm.methods.published.initialization import Initializer
from napari_clm.methods.published.model import SingleModel
from napari_clm.methods.published.settings import CascadeSettings, TemplateSettings
from napari_clm.methods.published.subsets import (
    SubsetErrors,
    compute_acceptance_thresholds,
    evaluate_fixed_subsets,
    find_subsets,
)
from napari_clm.methods.published.template_search import (
    sample_normalized_patches,
    sample_training_patches,
)
from napari_clm.methods.pyramid import Pyramid
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.splits import Fold
from napari_clm.methods.training_set import TrainingSample, TrainingSet
from napari_clm.methods.validation import validate_equal

MAX_CASES_PER_FOLD = 75  # Enough to estimate a threshold.


class ClmStageFitter(GeneratedTemplateFitter):
    """A CLM fitter that also evaluates Eq. 2, over its normalized patches."""

    acceptance_model: Gaussians

    @classmethod
    def from_training_set(cls, training_set: TrainingSet, settings: TemplateSettings) -> Self:
        clm = GeneratedTemplateFitter.from_training_set(training_set, settings)
        patches = sample_training_patches(training_set, clm.layout, settings, settings.levels - 1)
        return cls(**dict(clm), acceptance_model=Gaussians.from_samples(*patches))

    def compute_distance(self, pyramid: Pyramid, points: FloatArray) -> float:
        """Return the finest level's summed Mahalanobis distance (Eq. 2) at (n, 2) `points`."""
        scale_rotation, finest_level = (
            self.shape_space.project_points(points)[0].scale_rotation,
            self.settings.levels - 1,
        )
        patches = sample_normalized_patches(
            pyramid, points, scale_rotation, self.layout, self.settings, finest_level
        )
        return float(self.acceptance_model.compute_distances(patches[:, None]).sum())

    @model_validator(mode="after")
    def _validate_acceptance_model(self) -> Self:
        expected = (self.patch_shape[0], prod(self.patch_shape[1:]))
        validate_equal("acceptance_model.means.shape", self.acceptance_model.means.shape, expected)
        return self


StageFitter = ProfileFitter | ClmStageFitter


class BaseMethod(NamedTuple):
    """The model class and the fitter class of a cascade's stages."""

    model: type[SingleModel]
    fitter: type[StageFitter]


BASES = {"mr-asm": BaseMethod(MrAsm, ProfileFitter), "clm": BaseMethod(Clm, ClmStageFitter)}


class CascadeStage(FrozenModel):
    """One stage as it is stored. `errors` is each landmark's mean on its subset, in pixels."""

    shape: ShapeModel
    fitter: StageFitter
    errors: Annotated[FloatArray, ArraySpec("landmarks")]
    pruning_iterations: tuple[PruningIteration, ...] = Field(min_length=1)

    @field_serializer("fitter")
    def _serialize_fitter(self, fitter: StageFitter, info: SerializationInfo) -> Any:
        """Serialize once: pydantic tries each member of a union, and each try stores arrays."""
        return fitter.model_dump(mode=info.mode, context=info.context)

    @model_validator(mode="after")
    def _validate_lengths(self) -> Self:
        count = len(self.shape.mean)
        validate_equal("len(errors)", len(self.errors), count)
        validate_equal("len(fitter.shape_space.mean)", len(self.fitter.shape_space.mean), count)
        for index, iteration in enumerate(self.pruning_iterations):
            name = f"len(pruning_iterations[{index}].errors)"
            validate_equal(name, len(iteration.errors), len(iteration.image_digests))
        return self


class CascadeTrainer:
    """Forms and calibrates the stages. Every search starts from the cascade's initializer."""

    def __init__(
        self, training_set: TrainingSet, settings: CascadeSettings, progress: Progress
    ) -> None:
        self._training_set, self._settings, self._progress = training_set, settings, progress
        self._base_settings = settings.make_base_settings()
        self._completed_fraction = 0.15
        self._errors_by_subset: dict[bytes, FloatArray] = {}
        self.digests = tuple(sample.digest for sample in training_set.samples)
        progress(0.0, "Learning where to start")
        self.initializer = Initializer.from_training_set(training_set, settings)
        self._starts = map_parallel(
            self._find_start,
            training_set.samples,
            scale_progress(progress, 0.05, self._completed_fraction),
            "Finding starts",
        )
        if settings.base == "clm":  # One alpha serves every stage.
            full_fitter = self._train_fitter(training_set)
            cases = make_validation_cases(
                training_set, self._train_fitter, full_fitter, settings.seed
            )
            self._base_settings = self._base_settings.replace(
                **full_fitter.tune_hyperparameters(cases)
            )

    def partition_images(self) -> tuple[list[list[SubsetErrors]], float | None]:
        """Return each stage's pruning iterations, and the C_th that formed them."""

        def compute_errors(image_indices: IntArray) -> FloatArray:
            self._completed_fraction += (
                0.6 - self._completed_fraction
            ) / 8  # The iteration count is not known in advance.
            errors = self._errors_by_subset[image_indices.tobytes()] = (
                self._compute_training_errors(image_indices)
            )
            return np.nanmean(errors, axis=1)

        if self._settings.subsets:
            return evaluate_fixed_subsets(
                self.digests, compute_errors, self._settings.subsets
            ), None
        return find_subsets(len(self._training_set), compute_errors, self._settings)

    def build_stage(self, iterations: Sequence[SubsetErrors]) -> CascadeStage:
        """Train a stage on the subset of the last of `iterations`."""
        subset = self._training_set.select_samples(iterations[-1].image_indices)
        errors = self._errors_by_subset[iterations[-1].image_indices.tobytes()]
        return CascadeStage(
            shape=subset.shape,
            fitter=self._train_fitter(subset),
            errors=np.nansum(errors, axis=0) / np.maximum((~np.isnan(errors)).sum(axis=0), 1),
            pruning_iterations=tuple(
                PruningIteration(
                    tuple(self.digests[i] for i in image_indices), tuple(errors.tolist())
                )
                for image_indices, errors in iterations
            ),
        )

    def calibrate_thresholds(
        self, subsets: Sequence[IntArray]
    ) -> tuple[list[float], FitCalibration]:
        """Calibrate on searches of each image by each stage, retrained without that image."""
        training_set, all_indices = self._training_set, np.arange(len(self._training_set))
        folds = make_validation_folds(training_set, self._settings.seed) or [
            Fold(all_indices, all_indices)
        ]
        cases = []
        for index, image_indices in enumerate(subsets):
            self._progress(0.6 + 0.1 * index / len(subsets), "Placing the thresholds")
            cases += [case for fold in folds for case in self._make_cases(image_indices, fold)]
        self._completed_fraction = 0.95
        results = map_parallel(
            _evaluate_case,
            cases,
            scale_progress(self._progress, 0.7, self._completed_fraction),
            "Placing the thresholds",
        )
        fits, *metrics = zip(*results, strict=True)
        distances, errors = np.reshape(metrics, (2, len(subsets), -1))
        thresholds = compute_acceptance_thresholds(distances, errors)
        accepted_stages = (distances <= np.array([*thresholds, np.inf])[:, None]).argmax(axis=0)
        accepted_indices = accepted_stages * len(accepted_stages) + np.arange(len(accepted_stages))
        return thresholds, FitCalibration.from_cases(
            training_set.shape,
            [cases[i] for i in accepted_indices],
            [fits[i] for i in accepted_indices],
            ValidationCase.run_fitter,
        )

    def _make_cases(self, image_indices: IntArray, fold: Fold) -> list[ValidationCase]:
        training_set, train_indices = self._training_set, np.intersect1d(image_indices, fold.train)
        train_indices = train_indices if len(train_indices) else image_indices
        fitter = self._train_fitter(training_set.select_samples(train_indices))
        return [
            ValidationCase(
                fitter,
                training_set.samples[i],
                training_set.imputed_points[i],
                self._starts[i],
                i not in train_indices,
            )
            for i in fold.test[:: -(-len(fold.test) // MAX_CASES_PER_FOLD)]
        ]

    def _find_start(self, sample: TrainingSample) -> FloatArray:
        search_input = SearchInput(sample.pyramid, None, np.full(sample.points.shape, np.nan))
        return self.initializer.compute_steps(self._training_set.shape, search_input)[-1].points

    def _train_fitter(self, training_set: TrainingSet) -> StageFitter:
        fitter_class = BASES[self._settings.base].fitter
        return fitter_class.from_training_set(training_set, self._base_settings)  # type: ignore[arg-type]

    def _compute_training_errors(self, image_indices: IntArray) -> FloatArray:
        """Return the (images, n) errors, in pixels, of a fitter on its own training images."""
        fitter = self._train_fitter(self._training_set.select_samples(image_indices))

        def compute_errors(index: int) -> FloatArray:
            sample = self._training_set.samples[index]
            fit = fitter.fit_from_shape(sample.pyramid, self._starts[index])
            return compute_point_errors(fit.points, sample.points)

        progress = scale_progress(
            self._progress, self._completed_fraction, self._completed_fraction
        )
        message = f"Fitting a subset of {len(image_indices)}"
        return np.array(map_parallel(compute_errors, image_indices, progress, message))


def _evaluate_case(case: ValidationCase) -> tuple[Fit, float, float]:
    """Return the fit, its distance by Eq. 2, and its mean error in pixels."""
    assert isinstance(case.fitter, StageFitter)
    fit, sample = case.run_fitter(), case.sample
    error = float(np.nanmean(compute_point_errors(fit.points, sample.points)))
    return fit, case.fitter.compute_distance(sample.pyramid, fit.points), error
