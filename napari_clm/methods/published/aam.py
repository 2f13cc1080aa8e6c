"""`aam`: the edge-and-corner active appearance model (Cristinacce and Cootes, sections 2, 5)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from napari_clm.core.frozen_model import ArraySpec, FloatArray, FrozenModel
from napari_clm.core.scheme import Scheme
from napari_clm.methods.fit import Fit, Patch
from napari_clm.methods.model import SearchInput
from napari_clm.methods.modes import Modes
from napari_clm.methods.pose import Pose
from napari_clm.methods.published.appearance import Appearance
from napari_clm.methods.published.fitter import Fitter, PatchLayout, compute_point_errors
from napari_clm.methods.published.model import SingleModel
from napari_clm.methods.published.region import MARGIN, Region
from napari_clm.methods.published.settings import AamSettings
from napari_clm.methods.published.shape_space import (
    FIXED_POINT_STD,
    ShapeSpace,
    clip_parameters,
    update_pose,
)
from napari_clm.methods.published.texture import STRUCTURE_CHANNEL_COUNT
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.training_set import TrainingSet
from napari_clm.methods.validation import validate_equal, validate_indices

STEP_LENGTHS = (1.0, 0.5, 0.25)  # The backtracking line search.
VARIANCE_INFLATION = 8.0  # Compensates for the correlation between neighboring residuals.
MIN_TEXTURE_VARIANCE = 1e-3  # One image has none.
FIXED_POINT_PRECISION = FIXED_POINT_STD**-2
CONVERGENCE_TOLERANCE = 0.03  # The mean displacement, in model pixels.
EDGE_CHANNEL = 2  # The channel that is rendered.


class AamLevel(FrozenModel):
    """One level. `texture_gradients` holds the mean texture's derivatives along both axes."""

    region: Region
    appearance: Appearance
    texture_gradients: Annotated[
        FloatArray, ArraySpec(2, STRUCTURE_CHANNEL_COUNT, "pixels", dtype=np.float32)
    ]
    variance: float = Field(gt=0)

    @classmethod
    def from_training_set(
        cls,
        training_set: TrainingSet,
        shape_space: ShapeSpace,
        region: Region,
        variance_fraction: float,
    ) -> Self:
        """Model the texture of `region`, keeping `variance_fraction` of its variance."""
        feature_sum, textures = np.zeros((STRUCTURE_CHANNEL_COUNT, *region.feature_mask.shape)), []
        for sample, points in zip(training_set.samples, training_set.imputed_points, strict=True):
            pose = training_set.shape.estimate_pose(points)
            features = region.sample_features(
                sample.pyramid, pose, pose.apply_inverse(points) - shape_space.mean
            )
            feature_sum += features
            textures.append(features[:, region.feature_mask].ravel())
        scores, vectors = (
            training_set.shape.scores[:, : len(shape_space.variances)],
            np.array(textures),
        )
        gradients = np.gradient(feature_sum / len(training_set), region.pixel_size, axis=(1, 2))
        return cls(
            region=region,
            appearance=Appearance.from_textures(scores, vectors, variance_fraction),
            texture_gradients=np.array(gradients)[:, :, region.feature_mask],
            variance=max(vectors.var(axis=0).mean(), MIN_TEXTURE_VARIANCE),
        )


class GaussNewtonSystem(NamedTuple):
    """The precomputed terms of a Gauss-Newton step in the parameters p = (pose, c).

    Attributes
    ----------
    point_jacobian : (p, n, 2) ndarray
        The landmarks' derivatives.
    weighted_jacobian : (p, pixels) ndarray
        The residual's derivatives, divided by its variance.
    hessian : (p, p) ndarray
    prior_precisions : (p,) ndarray
    """

    point_jacobian: FloatArray
    weighted_jacobian: FloatArray
    hessian: FloatArray
    prior_precisions: FloatArray

    @classmethod
    def from_level(cls, level: AamLevel, shape_space: ShapeSpace) -> Self:
        """Linearize `level` at its mean texture."""
        appearance, region = level.appearance, level.region
        positions = region.grid[region.inside]
        ones = np.ones_like(positions)
        pose_flows = [positions, positions[:, ::-1] * (-1, 1), ones * (1, 0), ones * (0, 1)]
        shape_flows = [region.compute_flow(mode)[region.inside] for mode in shape_space.modes]
        steepest_descent = np.einsum(
            "kpa,acp->kcp", np.array(pose_flows + shape_flows, np.float32), level.texture_gradients
        )
        steepest_descent = steepest_descent.reshape(len(steepest_descent), -1)
        joint_to_shape = appearance.joint_shape / appearance.weight
        joint_jacobian = (
            joint_to_shape @ steepest_descent[4:] - appearance.joint_texture @ appearance.modes
        )
        jacobian = np.concatenate([steepest_descent[:4], joint_jacobian])
        weighted_jacobian = jacobian / (VARIANCE_INFLATION * level.variance)
        prior = np.concatenate([np.zeros(4), 1 / appearance.joint_variances])
        point_jacobian = np.concatenate(
            [shape_space.basis[:4], joint_to_shape @ shape_space.basis[4:]]
        )
        # The added 1 keeps the pose solvable on a featureless object.
        hessian = weighted_jacobian @ jacobian.T + np.diag(prior + (prior == 0))
        return cls(
            point_jacobian.reshape(len(point_jacobian), -1, 2),
            weighted_jacobian.astype(np.float32),
            hessian,
            prior,
        )


@dataclass(frozen=True, eq=False)
class AamState:
    """The model instance at one pose and c, and its residuals and error on the image."""

    pose: Pose
    joint_parameters: FloatArray
    shape: FloatArray
    texture: FloatArray
    residual: FloatArray
    fixed_point_residuals: FloatArray
    error: float


class AamFitter(Fitter):
    """Updates pose and appearance from the difference between the model and the warped image."""

    settings: AamSettings
    levels: tuple[AamLevel, ...]

    @classmethod
    def from_training_set(cls, training_set: TrainingSet, settings: AamSettings) -> Self:
        shape_space = ShapeSpace.from_shape_model(training_set.shape, settings.shape_variance)
        layout, variance_fraction = (
            PatchLayout.from_settings(training_set.scheme, settings, training_set.shape.mean),
            settings.texture_variance,
        )
        levels = [
            AamLevel.from_training_set(
                training_set,
                shape_space,
                Region.from_mean_shape(
                    shape_space.mean, layout, settings.compute_pixel_size(level)
                ),
                variance_fraction,
            )
            for level in range(settings.levels)
        ]
        return cls(settings=settings, shape_space=shape_space, layout=layout, levels=tuple(levels))

    @classmethod
    def compute_patch_layout(
        cls, shape: ShapeModel, scheme: Scheme, settings: AamSettings, points: FloatArray
    ) -> list[tuple[Patch, ...]]:
        """Return, for each level, a rectangle of each landmark's margin and the region's bounds."""
        layout, pose = (
            PatchLayout.from_settings(scheme, settings, shape.mean),
            shape.estimate_pose(points),
        )
        margins = [
            Patch(index, points[index], axes, (8, 8))
            for index, axes in zip(
                layout.landmark_indices.tolist(),
                layout.compute_axes(pose.scale_rotation * MARGIN / 4),
                strict=True,
            )
        ]
        return [
            (
                *margins,
                Region.from_mean_shape(
                    shape.mean, layout, settings.compute_pixel_size(level)
                ).make_bounding_patch(pose),
            )
            for level in range(settings.levels)
        ]

    @cached_property
    def _systems(self) -> list[GaussNewtonSystem]:
        return [GaussNewtonSystem.from_level(level, self.shape_space) for level in self.levels]

    def iter_level_steps(
        self, search_input: SearchInput, level: int, pose: Pose, parameters: FloatArray
    ) -> Iterator[Fit]:
        aam_level, system = self.levels[level], self._systems[level]
        appearance, region = aam_level.appearance, aam_level.region
        is_fixed = ~np.isnan(search_input.fixed_points)
        fixed_jacobian = system.point_jacobian[:, is_fixed]
        inverse_hessian = np.linalg.inv(
            system.hessian + FIXED_POINT_PRECISION * fixed_jacobian @ fixed_jacobian.T
        )

        def sample_texture(pose: Pose, shape: FloatArray) -> FloatArray:
            return region.sample_features(
                search_input.pyramid, pose, shape - self.shape_space.mean
            )[:, region.feature_mask].ravel()

        def compute_state(pose: Pose, joint_parameters: FloatArray) -> AamState:
            shape = self.shape_space.compute_points(
                Pose.from_complex(1, 0), appearance.compute_shape_parameters(joint_parameters)
            )
            texture = appearance.compute_texture(joint_parameters)
            residual, fixed_residuals = (
                sample_texture(pose, shape) - texture,
                (shape - pose.apply_inverse(search_input.fixed_points))[is_fixed],
            )
            error = (
                residual @ residual / (VARIANCE_INFLATION * aam_level.variance)
                + system.prior_precisions[4:] @ joint_parameters**2
            )
            return AamState(
                pose,
                joint_parameters,
                shape,
                texture,
                residual,
                fixed_residuals,
                float(error + FIXED_POINT_PRECISION * fixed_residuals @ fixed_residuals),
            )

        observed_texture = sample_texture(
            pose, self.shape_space.compute_points(Pose.from_complex(1, 0), parameters)
        )
        current = compute_state(pose, appearance.fit_parameters(parameters, observed_texture))
        is_first_step = True  # Always accepted, since it often escapes a local minimum.
        while True:
            gradient = (
                system.weighted_jacobian @ current.residual
                + FIXED_POINT_PRECISION * fixed_jacobian @ current.fixed_point_residuals
            )
            step = -inverse_hessian @ (
                gradient
                + system.prior_precisions * np.append(np.zeros(4), current.joint_parameters)
            )
            previous = current
            for length in STEP_LENGTHS:
                joint_parameters = clip_parameters(
                    previous.joint_parameters + length * step[4:], appearance.joint_variances
                )
                candidate = compute_state(
                    update_pose(previous.pose, length * step), joint_parameters
                )
                if is_first_step or candidate.error < previous.error:
                    current, is_first_step = candidate, False
                    break
            yield self._make_fit(current, region, search_input.detail)
            displacements = compute_point_errors(
                current.pose.apply(current.shape), previous.pose.apply(previous.shape)
            )
            if displacements.mean() < CONVERGENCE_TOLERANCE * region.pixel_size * abs(
                current.pose.scale_rotation
            ):
                return

    def _make_fit(self, state: AamState, region: Region, detail: bool) -> Fit:
        """Score `state` by its negated mean squared residual (section 5.7)."""
        points, displacements = state.pose.apply(state.shape), state.shape - self.shape_space.mean
        score = -float(state.residual @ state.residual) / len(state.residual)
        if not detail:
            return Fit(points, score, "")
        edges = state.texture.reshape(STRUCTURE_CHANNEL_COUNT, -1)[EDGE_CHANNEL]
        negative_error = -np.linalg.norm(
            state.residual.reshape(STRUCTURE_CHANNEL_COUNT, -1), axis=0
        )
        template, response = (
            region.render_texture(values, state.pose, displacements)
            for values in (edges, negative_error)
        )
        return Fit(points, score, "", templates=(template,), responses=(response,))

    def get_texture_modes(self) -> tuple[Modes, ...]:
        return self.levels[-1].appearance.get_modes(self.shape_space, self._render_texture)

    def render_mean_texture(self, points: FloatArray) -> tuple[Patch, ...]:
        return self._render_texture(points, self.levels[-1].appearance.mean)

    def _render_texture(self, points: FloatArray, texture: FloatArray) -> tuple[Patch, ...]:
        edges = texture.reshape(STRUCTURE_CHANNEL_COUNT, -1)[EDGE_CHANNEL]
        return (
            self.levels[-1].region.render_texture(
                edges, Pose.from_complex(1, 0), points - self.shape_space.mean
            ),
        )

    @model_validator(mode="after")
    def _validate_levels(self) -> Self:
        validate_equal("len(levels)", len(self.levels), self.settings.levels)
        for level in self.levels:
            gradients = level.texture_gradients
            validate_indices("region.vertices", level.region.vertices, len(self.shape_space.mean))
            validate_equal(
                "texture_gradients.shape[2]", gradients.shape[2], level.region.inside.sum()
            )
            level.appearance.validate_dimensions(self.shape_space, gradients[0].size)
        return self


class Aam(SingleModel):
    """The `aam` method."""

    method: ClassVar[str] = "aam"
    title: ClassVar[str] = "Active appearance model"

    settings: AamSettings
    fitter: AamFitter
