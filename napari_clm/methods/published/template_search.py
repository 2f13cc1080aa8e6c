"""The shape-constrained search of sections 3.3 and 3.4, for any source of templates."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from pydantic import Field

from napari_clm.core.frozen_model import BoolArray, FloatArray
from napari_clm.core.parallel import map_parallel
from napari_clm.core.scheme import Scheme
from napari_clm.methods.fit import Fit, Patch
from napari_clm.methods.model import SearchInput
from napari_clm.methods.pose import Pose, as_complex, compute_bbox_diagonal
from napari_clm.methods.published import texture
from napari_clm.methods.published.fitter import (
    Fitter,
    PatchLayout,
    ValidationCase,
    compute_point_errors,
)
from napari_clm.methods.published.settings import TemplateSettings
from napari_clm.methods.published.shape_space import ShapeSpace, update_pose
from napari_clm.methods.published.simplex import Objective, maximize_objective
from napari_clm.methods.pyramid import Pyramid
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.training_set import TrainingSet

DEFAULT_ALPHA = 16.0  # Used if there are too few images to hold any out.
ALPHA_MULTIPLES = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0)  # Of the ratio in section 3.3.
INITIAL_SIMPLEX_STEP = 2.0  # The RMS displacement of the points, in model pixels.
SIMPLEX_TOLERANCE = 0.03  # A fraction of the initial simplex.
ITERATIONS_PER_PARAMETER = 60
CONVERGENCE_TOLERANCE = 0.15  # The mean displacement, in model pixels.
FIXED_POINT_TOLERANCE = 1.0  # In model pixels; this error costs one unit of response.


class TemplateFitter(Fitter):
    """Generates templates, correlates them and maximizes Eq. 9, until the points converge."""

    settings: TemplateSettings
    alpha: float = Field(gt=0)

    @classmethod
    @abstractmethod
    def build_template_fields(
        cls, textures: Sequence[FloatArray], shape_scores: FloatArray, settings: Any
    ) -> dict[str, Any]:
        """Return a subclass's fields from each level's (images, m, pixels) normalized patches."""

    @abstractmethod
    def generate_templates(
        self, level: int, parameters: FloatArray, patches: FloatArray
    ) -> FloatArray:
        """Return (m, pixels) templates, given b_s and the normalized patches at the points."""

    @classmethod
    def from_training_set(cls, training_set: TrainingSet, settings: TemplateSettings) -> Self:
        shape_space = ShapeSpace.from_shape_model(training_set.shape, settings.shape_variance)
        layout = PatchLayout.from_settings(training_set.scheme, settings, training_set.shape.mean)
        textures = []
        for level in range(settings.levels):
            patches, is_labeled = sample_training_patches(training_set, layout, settings, level)
            mean = patches.mean(axis=0, where=is_labeled[..., None])
            textures.append(np.where(is_labeled[..., None], patches, mean))
        scores = training_set.shape.scores[:, : len(shape_space.variances)]
        return cls(
            settings=settings,
            shape_space=shape_space,
            layout=layout,
            alpha=settings.alpha or DEFAULT_ALPHA,
            **cls.build_template_fields(textures, scores, settings),
        )

    @classmethod
    def compute_patch_layout(
        cls, shape: ShapeModel, scheme: Scheme, settings: TemplateSettings, points: FloatArray
    ) -> list[tuple[Patch, ...]]:
        layout, scale_rotation = (
            PatchLayout.from_settings(scheme, settings, shape.mean),
            shape.estimate_pose(points).scale_rotation,
        )
        patch_shape, search_radius = (settings.patch_side,) * 2, (settings.reach,) * 2
        return [
            tuple(
                Patch(index, points[index], axes, patch_shape, search_radius)
                for index, axes in zip(
                    layout.landmark_indices.tolist(),
                    layout.compute_axes(scale_rotation * settings.compute_pixel_size(level)),
                    strict=True,
                )
            )
            for level in range(settings.levels)
        ]

    @property
    def patch_shape(self) -> tuple[int, int, int, int]:
        """The (landmarks, channels, rows, columns) shape of one level's templates."""
        side, channels = self.settings.patch_side, texture.CHANNEL_COUNTS[self.settings.features]
        return len(self.layout.landmark_indices), channels, side, side

    def iter_level_steps(
        self, search_input: SearchInput, level: int, pose: Pose, parameters: FloatArray
    ) -> Iterator[Fit]:
        shape_space, pixel_size = self.shape_space, self.settings.compute_pixel_size(level)
        fixed_indices = np.flatnonzero(~np.isnan(search_input.fixed_points[:, 0]))
        landmark_indices = np.concatenate([self.layout.landmark_indices, fixed_indices])
        pixel_sizes = pixel_size * np.concatenate(
            [self.layout.patch_sizes, np.full(len(fixed_indices), FIXED_POINT_TOLERANCE)]
        )
        inverse_deformations = self.layout.invert_deformations()
        mean = shape_space.mean[landmark_indices].ravel()
        modes = np.ascontiguousarray(shape_space.modes[:, landmark_indices]).reshape(-1, len(mean))
        simplex_steps = (
            INITIAL_SIMPLEX_STEP
            * pixel_size
            * np.sqrt(len(shape_space.mean) / (shape_space.basis**2).sum(axis=1))
        )
        simplex_steps[4:] = np.minimum(simplex_steps[4:], np.sqrt(shape_space.variances))
        points = shape_space.compute_points(pose, parameters)
        while True:
            templates, responses = self.compute_responses(
                search_input.pyramid, level, pose, parameters, points
            )
            centers = np.concatenate(
                [points[self.layout.landmark_indices], search_input.fixed_points[fixed_indices]]
            )
            objective = Objective(
                mean,
                modes,
                shape_space.variances,
                responses,
                as_complex(pose.apply_inverse(centers)),
                pixel_sizes,
                inverse_deformations,
                self.alpha,
            )
            start = np.concatenate([np.zeros(4), parameters])
            best, value = maximize_objective(
                objective,
                start,
                simplex_steps,
                SIMPLEX_TOLERANCE,
                ITERATIONS_PER_PARAMETER * len(start),
            )
            previous_points, scale_rotation = points, pose.scale_rotation
            pose, parameters = update_pose(pose, best[:4]), best[4:]
            points = shape_space.compute_points(pose, parameters)
            score = value / (self.alpha * len(responses))
            if search_input.detail:
                template_patches = self.render_templates(
                    points, templates, pose.scale_rotation * pixel_size
                )
                response_patches = self._make_patches(
                    previous_points, responses, scale_rotation * pixel_size
                )
                yield Fit(points, score, "", templates=template_patches, responses=response_patches)
            else:
                yield Fit(points, score, "")
            if compute_point_errors(
                points, previous_points
            ).mean() < CONVERGENCE_TOLERANCE * pixel_size * abs(scale_rotation):
                return

    def compute_responses(
        self, pyramid: Pyramid, level: int, pose: Pose, parameters: FloatArray, points: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the templates for (n, 2) `points`, and their response maps R_i around them."""
        settings, layout = self.settings, self.layout
        side, margin = settings.patch_side, settings.reach + 1  # One more for the spline.
        axes = layout.compute_axes(pose.scale_rotation * settings.compute_pixel_size(level))
        windows = texture.sample_patches(
            pyramid, points[layout.landmark_indices], axes, side + 2 * margin, settings.features
        )
        patches = windows[..., margin:-margin, margin:-margin].reshape(len(windows), -1)
        templates = self.generate_templates(level, parameters, texture.normalize_vectors(patches))
        return templates, texture.correlate_templates(windows, templates.reshape(self.patch_shape))

    def tune_hyperparameters(self, cases: Sequence[ValidationCase]) -> dict[str, Any]:
        """Select alpha as the multiple of section 3.3's ratio that minimizes the error."""
        if self.settings.alpha is not None or not cases[0].is_held_out:
            return {}
        penalty, response = np.mean([_compute_objective_terms(case) for case in cases], axis=0)
        if min(penalty, response) <= 0:
            return {}

        def compute_error(alpha: float) -> float:
            errors = [
                np.nanmean(
                    compute_point_errors(case.run_fitter(alpha=alpha).points, case.sample.points)
                )
                / compute_bbox_diagonal(case.sample.points)
                for case in cases
            ]
            return float(np.mean(np.sqrt(errors)))  # The root limits the influence of outliers.

        alphas = [float(multiple * penalty / response) for multiple in ALPHA_MULTIPLES]
        return {"alpha": alphas[int(np.argmin(map_parallel(compute_error, alphas)))]}

    def render_templates(
        self, points: FloatArray, templates: FloatArray, step: complex
    ) -> tuple[Patch, ...]:
        """Position `templates` at (n, 2) `points`, with `step` between their rows."""
        images = [
            texture.render_patch(template) for template in templates.reshape(self.patch_shape)
        ]
        return self._make_patches(points, np.array(images), step)

    def render_in_model_frame(self, points: FloatArray, templates: FloatArray) -> tuple[Patch, ...]:
        """Position the finest level's `templates` at `points` in the shape model's frame."""
        return self.render_templates(points, templates, 1 / self.settings.resolution)

    def _make_patches(
        self, points: FloatArray, images: FloatArray, step: complex
    ) -> tuple[Patch, ...]:
        return tuple(
            Patch(index, points[index], axes, values.shape, values=values)
            for index, axes, values in zip(
                self.layout.landmark_indices.tolist(),
                self.layout.compute_axes(step),
                images,
                strict=True,
            )
        )


def sample_normalized_patches(
    pyramid: Pyramid,
    points: FloatArray,
    scale_rotation: complex,
    layout: PatchLayout,
    settings: TemplateSettings,
    level: int,
) -> FloatArray:
    """Return (m, pixels) patches at the searched landmarks, with zero mean and unit variance."""
    axes = layout.compute_axes(scale_rotation * settings.compute_pixel_size(level))
    patches = texture.sample_patches(
        pyramid, points[layout.landmark_indices], axes, settings.patch_side, settings.features
    )
    return texture.normalize_vectors(patches.reshape(len(patches), -1))


def sample_training_patches(
    training_set: TrainingSet, layout: PatchLayout, settings: TemplateSettings, level: int
) -> tuple[FloatArray, BoolArray]:
    """Return (images, m, pixels) normalized patches, and an (images, m) mask of labeled ones."""
    patches = [
        sample_normalized_patches(
            sample.pyramid,
            points,
            training_set.shape.estimate_pose(points).scale_rotation,
            layout,
            settings,
            level,
        )
        for sample, points in zip(training_set.samples, training_set.imputed_points, strict=True)
    ]
    return np.array(patches), ~np.isnan(
        [sample.points[layout.landmark_indices, 0] for sample in training_set.samples]
    )


def _compute_objective_terms(case: ValidationCase) -> tuple[float, float]:
    """Return the two terms of Eq. 9, sum b^2 / lambda and sum R, at the ground truth."""
    fitter, ground_truth = case.fitter, case.ground_truth
    assert isinstance(fitter, TemplateFitter)
    pose, parameters = fitter.shape_space.project_points(ground_truth)
    finest_level, middle = fitter.settings.levels - 1, fitter.settings.reach + 1
    _, responses = fitter.compute_responses(
        case.sample.pyramid, finest_level, pose, parameters, ground_truth
    )
    distance = (parameters**2 / fitter.shape_space.variances).sum()
    return float(distance), float(responses[:, middle, middle].sum())
