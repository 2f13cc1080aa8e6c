"""The `mr-clm` model, and the steps that its search yields."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.core.scheme import Scheme
from napari_clm.methods.detection.detector import Detector
from napari_clm.methods.fit import Fit, Patch, list_score_reasons
from napari_clm.methods.model import Model, SearchInput
from napari_clm.methods.mr_clm.alternatives import AlternativeSearch
from napari_clm.methods.mr_clm.deformed_maps import compute_patch_radii
from napari_clm.methods.mr_clm.filter_rendering import render_filters
from napari_clm.methods.mr_clm.fit_calibration import FitCalibration
from napari_clm.methods.mr_clm.level import Level, LevelResult, ResponseMaps
from napari_clm.methods.mr_clm.level_plan import plan_levels
from napari_clm.methods.mr_clm.multi_start import MultiStartSearch
from napari_clm.methods.mr_clm.outline_normals import compute_normal_projections
from napari_clm.methods.mr_clm.patch_spec import PATCH_SPECS
from napari_clm.methods.mr_clm.point_review import list_point_reasons
from napari_clm.methods.mr_clm.refinement import Refinement
from napari_clm.methods.mr_clm.training import MultiResolutionSettings, train_components
from napari_clm.methods.mr_clm.wide_search import widen_levels
from napari_clm.methods.patch_geometry import compute_deformations, deform_axes
from napari_clm.methods.settings import Settings
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.symmetry import is_asymmetric
from napari_clm.methods.training_set import TrainingSet
from napari_clm.methods.uncertainty import transform_covariance
from napari_clm.methods.validation import validate_equal


class MultiResolutionClm(Model):
    """Trained patch experts at doubling resolutions, fitted under a heavy-tailed shape prior.

    `refinement` is None in a model of format version 1, which keeps its Gaussian prior.
    """

    method: ClassVar[str] = "mr-clm"
    title: ClassVar[str] = "Multi-resolution CLM"
    supports_volumes: ClassVar[bool] = True

    settings: MultiResolutionSettings
    detector: Detector
    levels: tuple[Level, ...] = Field(min_length=1)
    refinement: Refinement | None
    calibration: FitCalibration

    @classmethod
    def from_training_set(
        cls,
        training_set: TrainingSet,
        settings: MultiResolutionSettings,
        progress: Progress = ignore_progress,
    ) -> Self:
        detector, levels, refinement, calibration = train_components(
            training_set, settings, progress
        )
        return cls(
            scheme=training_set.scheme,
            settings=settings,
            shape=training_set.shape,
            training_images=training_set.digests,
            detector=detector,
            levels=tuple(levels),
            refinement=refinement,
            calibration=calibration,
        )

    def iter_fit_steps(self, search_input: SearchInput) -> Iterator[Fit]:
        levels = self.levels[: max(self.level_count, search_input.first_level + 1)]
        frame_prior = None if self.refinement is None else self.refinement.frame_prior
        search = MultiStartSearch(self.shape, self.detector, levels, search_input, frame_prior)
        review_threshold = self.calibration.review_threshold
        start, result, _ = search.find_best_fit(self.calibration.median_score, review_threshold)
        alternatives = AlternativeSearch(search, result, self.calibration)
        if self.refinement is not None:
            result = self.refinement.refine_result(
                result, self.shape, levels, self._wide_levels, search_input
            )
        step = Fit(start, 0.0, "start", result.level_results[0].level, is_start=True)
        yield step
        for count, level_result in enumerate(result.level_results, 1):
            partial_result = result._replace(level_results=result.level_results[:count])
            step = Fit(
                level_result.points, partial_result.score, f"pass {count}", level_result.level
            )
            if search_input.detail:
                responses = _as_patches(level_result.maps, level_result.maps.values)
                step = replace(
                    step, templates=self._render_templates(level_result), responses=responses
                )
            yield step
        points = self.calibration.compute_points(result)
        covariance = self.calibration.compute_covariance(result, self.shape, self._error_covariance)
        reasons = list_score_reasons(result.score, review_threshold)
        if (median_sigmas := self.calibration.median_sigmas) is not None and not reasons:
            reasons = list_point_reasons(
                self.shape,
                self._normal_projections,
                points,
                covariance,
                median_sigmas,
                search_input.fixed_points,
            )
        yield replace(
            step,
            points=points,
            label="answer",
            covariance=transform_covariance(covariance, self.shape.estimate_pose(points)),
            review_reasons=reasons + alternatives.list_review_reasons(self._is_asymmetric),
        )

    @property
    def level_count(self) -> int:
        return self.calibration.level_count

    @cached_property
    def _is_asymmetric(self) -> bool:
        return is_asymmetric(self.shape)

    @cached_property
    def _error_covariance(self) -> FloatArray:
        return self.calibration.error_model.compute_covariance(self.shape)

    @cached_property
    def _wide_levels(self) -> list[Level]:
        return widen_levels(self.levels, self.shape, self._normal_projections)

    @cached_property
    def _normal_projections(self) -> FloatArray:
        return compute_normal_projections(self.scheme, self.shape.mean)

    def _render_templates(self, level_result: LevelResult) -> tuple[Patch, ...]:
        level, maps = self.levels[level_result.level], level_result.maps
        return _as_patches(
            replace(maps, axes=deform_axes(maps.axes, level.deformations)),
            render_filters(level.filters, self.shape.ndim),
        )

    @classmethod
    def compute_patch_layout(
        cls, shape: ShapeModel, scheme: Scheme, settings: Settings, points: FloatArray
    ) -> list[tuple[Patch, ...]]:
        deformations = compute_deformations(settings, scheme, shape.mean)
        matrix, patch_sizes = shape.estimate_pose(points).matrix, settings.get_patch_sizes(scheme)
        axes = deform_axes(np.multiply.outer(patch_sizes, matrix), deformations)
        patch_shape, levels = (PATCH_SPECS[shape.ndim].side,) * shape.ndim, []
        for diagonal, radius, indices in plan_levels(shape, settings.get_searched_indices(scheme)):
            radii = [(radius,) * shape.ndim] * len(points)
            if deformations is not None:
                radii = compute_patch_radii(deformations, radius)
            levels.append(
                tuple(
                    Patch(index, points[index], axes[index] / diagonal, patch_shape, radii[index])
                    for index in indices.tolist()
                )
            )
        return levels

    @model_validator(mode="after")
    def _validate_landmark_count(self) -> Self:
        count = len(self.scheme)
        arrays = {
            "calibration.error_model.variances": self.calibration.error_model.variances,
            "calibration.median_sigmas": self.calibration.median_sigmas,
        }
        if self.refinement is not None:
            arrays["refinement.frame_prior.mean"] = self.refinement.frame_prior.mean
            arrays["refinement.shift"] = self.refinement.shift
        for name, array in arrays.items():
            if array is not None:
                validate_equal(f"len({name})", len(array), count)
        for index, level in enumerate(self.levels):
            validate_equal(f"len(levels[{index}].mean)", len(level.mean), count)
        dimensions = {
            "detector": self.detector.object_detector.spec.ndim,
            "calibration": self.calibration.error_model.residuals.shape[2],
            **{f"levels[{index}]": level.ndim for index, level in enumerate(self.levels)},
        }
        if self.refinement is not None:
            dimensions["refinement.frame_prior"] = self.refinement.frame_prior.mean.shape[1]
        for name, ndim in dimensions.items():
            validate_equal(f"ndim of {name}", ndim, self.scheme.ndim)
        return self


def _as_patches(maps: ResponseMaps, grids: FloatArray) -> tuple[Patch, ...]:
    map_fields = zip(maps.landmark_indices, maps.centers, maps.axes, grids, strict=True)
    return tuple(
        Patch(int(landmark), center, axes, grid.shape, (0,) * grid.ndim, grid)
        for landmark, center, axes, grid in map_fields
    )
