"""`mr-asm`: the multi-resolution active shape model (Zhang, Wu and Wang, sections 2.1 and 2.2)."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import model_validator

from napari_clm.core.frozen_model import ArraySpec, ComplexArray, FloatArray, FrozenModel, IntArray
from napari_clm.core.scheme import Scheme
from napari_clm.methods.fit import Fit, Patch
from napari_clm.methods.model import SearchInput
from napari_clm.methods.pose import Pose, as_complex, as_points
from napari_clm.methods.published.fitter import Fitter, PatchLayout
from napari_clm.methods.published.gaussians import Gaussians
from napari_clm.methods.published.model import SingleModel
from napari_clm.methods.published.settings import AsmSettings
from napari_clm.methods.published.shape_space import ShapeSpace
from napari_clm.methods.published.texture import normalize_vectors
from napari_clm.methods.pyramid import Pyramid, compute_grid_axes
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.training_set import TrainingSet
from napari_clm.methods.validation import validate_equal, validate_indices

# A level ends when this fraction of the best positions is in the central half (Cootes's rule),
CONVERGED_FRACTION = 0.9
CONVERGENCE_TOLERANCE = 0.1  # or when the mean displacement, in model pixels, is below this.
POINT_STD = 2.5  # Of a best position, in model pixels, so coarse levels deform the shape less.


class Profiles(FrozenModel):
    """Sampling rectangles: one along the normal of an outline landmark, two at any other.

    Attributes
    ----------
    landmark_indices : (m,) ndarray
        Each rectangle's landmark.
    neighbor_indices : (m, 2) ndarray
        The previous and next landmarks on its outline.
    default_directions : (m, 2) ndarray
        Its direction in the shape model's frame, used if those two coincide.
    patch_sizes : (m,) ndarray
        Its relative length.
    aspect_ratios : (m,) ndarray or None
        Its relative width over its relative length; None if all are 1.
    """

    landmark_indices: Annotated[IntArray, ArraySpec("profiles", dtype=np.intp)]
    neighbor_indices: Annotated[IntArray, ArraySpec("profiles", 2, dtype=np.intp)]
    default_directions: Annotated[FloatArray, ArraySpec("profiles", 2)]
    patch_sizes: Annotated[FloatArray, ArraySpec("profiles")]
    aspect_ratios: Annotated[FloatArray, ArraySpec("profiles")] | None = None

    @classmethod
    def from_scheme(cls, scheme: Scheme, settings: AsmSettings) -> Self:
        """Create the profiles of the searched landmarks, from the outlines of `scheme`.

        A patch's height is the length of the profile across an outline, or of the vertical one.
        """
        neighbors_by_index: dict[int, tuple[int, int]] = {}
        for outline in scheme.outlines:
            chain = scheme.get_indices(outline.landmarks).tolist()
            ends = (chain[-1], chain[0]) if outline.closed else (chain[0], chain[-1])
            for previous, index, following in zip(
                [ends[0], *chain], chain, [*chain[1:], ends[1]], strict=False
            ):
                neighbors_by_index.setdefault(index, (previous, following))
        profiles = [
            (index, neighbors_by_index.get(index, (index, index)), default_direction)
            for index in settings.get_searched_indices(scheme).tolist()
            for default_direction in ([(1, 0)] if index in neighbors_by_index else [(1, 0), (0, 1)])
        ]
        landmark_indices, neighbor_indices, directions = zip(*profiles, strict=True)
        dimensions = settings.get_patch_dimensions(scheme)[list(landmark_indices)]
        is_horizontal = np.array(directions)[:, 1:] == 1
        widths, lengths = np.where(is_horizontal, dimensions[:, ::-1], dimensions).T
        return cls(
            landmark_indices=landmark_indices,
            neighbor_indices=neighbor_indices,
            default_directions=directions,
            patch_sizes=lengths,
            aspect_ratios=None if (widths == lengths).all() else widths / lengths,
        )

    def compute_steps(self, points: FloatArray, frame_step: complex) -> ComplexArray:
        """Return each rectangle's complex step, given that of one pixel in the model's frame."""
        previous, following = as_complex(points)[self.neighbor_indices.T]
        normals = np.where(
            following == previous,
            frame_step * as_complex(self.default_directions),
            1j * (following - previous),
        )
        return normals / abs(normals) * abs(frame_step) * self.patch_sizes

    def compute_axes(self, steps: ComplexArray) -> FloatArray:
        """Return the (m, 2, 2) `Patch.axes` for the (m,) `steps` along the profiles."""
        axes = compute_grid_axes(steps)
        if self.aspect_ratios is not None:
            axes[:, :, 1] *= self.aspect_ratios[:, None]
        return axes

    def sample_textures(
        self,
        pyramid: Pyramid,
        points: FloatArray,
        steps: ComplexArray,
        settings: AsmSettings,
        search_radius: int = 0,
    ) -> FloatArray:
        """Return (m, 2 * search_radius + 1, pixels) normalized textures along each profile."""
        length, width = settings.profile_length, settings.profile_width
        strips = pyramid.sample_grids(
            points[self.landmark_indices],
            self.compute_axes(steps),
            (length + 2 * search_radius, width),
        )
        shifted = sliding_window_view(strips.reshape(len(strips), -1), length * width, axis=1)
        return normalize_vectors(shifted[:, ::width])

    def make_patches(
        self, points: FloatArray, steps: ComplexArray, images: FloatArray
    ) -> tuple[Patch, ...]:
        """Position one of (m, rows, columns) `images` on each profile."""
        return tuple(
            Patch(index, points[index], axes, values.shape, values=values)
            for index, axes, values in zip(
                self.landmark_indices.tolist(), self.compute_axes(steps), images, strict=True
            )
        )


class ProfileFitter(Fitter):
    """Moves each point to its minimum Mahalanobis distance, then fits the shape model to them."""

    settings: AsmSettings
    profiles: Profiles
    textures: tuple[Gaussians, ...]

    @classmethod
    def from_training_set(cls, training_set: TrainingSet, settings: AsmSettings) -> Self:
        layout = PatchLayout.from_settings(training_set.scheme, settings, training_set.shape.mean)
        profiles = Profiles.from_scheme(training_set.scheme, settings)
        is_labeled = ~np.isnan(
            [sample.points[profiles.landmark_indices, 0] for sample in training_set.samples]
        )
        textures: list[list[FloatArray]] = [[] for _ in range(settings.levels)]
        for sample, points in zip(training_set.samples, training_set.imputed_points, strict=True):
            steps = profiles.compute_steps(
                points, training_set.shape.estimate_pose(points).scale_rotation
            )
            for level, level_textures in enumerate(textures):
                level_steps = steps * settings.compute_pixel_size(level)
                level_textures.append(
                    profiles.sample_textures(sample.pyramid, points, level_steps, settings)[:, 0]
                )
        return cls(
            settings=settings,
            shape_space=ShapeSpace.from_shape_model(training_set.shape, settings.shape_variance),
            layout=layout,
            profiles=profiles,
            textures=tuple(
                Gaussians.from_samples(np.array(level_textures), is_labeled)
                for level_textures in textures
            ),
        )

    @classmethod
    def compute_patch_layout(
        cls, shape: ShapeModel, scheme: Scheme, settings: AsmSettings, points: FloatArray
    ) -> list[tuple[Patch, ...]]:
        profiles = Profiles.from_scheme(scheme, settings)
        steps = profiles.compute_steps(points, shape.estimate_pose(points).scale_rotation)
        patch_shape, search_radius = (
            (settings.profile_length, settings.profile_width),
            (settings.reach, 0),
        )
        return [
            tuple(
                Patch(index, points[index], axes, patch_shape, search_radius)
                for index, axes in zip(
                    profiles.landmark_indices.tolist(),
                    profiles.compute_axes(steps * settings.compute_pixel_size(level)),
                    strict=True,
                )
            )
            for level in range(settings.levels)
        ]

    def iter_level_steps(
        self, search_input: SearchInput, level: int, pose: Pose, parameters: FloatArray
    ) -> Iterator[Fit]:
        settings, profiles, pixel_size = (
            self.settings,
            self.profiles,
            self.settings.compute_pixel_size(level),
        )
        point_stds = np.full(len(self.shape_space.mean), np.inf)
        point_stds[self.layout.landmark_indices] = POINT_STD * pixel_size
        fit_shape = self.shape_space.make_map_estimator(point_stds, search_input.fixed_points)
        # Ties go to the nearest position, so that a point without evidence does not move.
        nearest_first = np.argsort(
            abs(np.arange(-settings.reach, settings.reach + 1)), kind="stable"
        )
        points = self.shape_space.compute_points(pose, parameters)
        steps, distances = self._compute_distances(search_input.pyramid, points, pose, level)
        while True:
            offsets = nearest_first[distances[:, nearest_first].argmin(axis=1)] - settings.reach
            best_points = points.copy()
            np.add.at(best_points, profiles.landmark_indices, as_points(offsets * steps))
            responses = (
                profiles.make_patches(points, steps, -distances[..., None])
                if search_input.detail
                else ()
            )
            previous_points, (pose, parameters) = points, fit_shape(best_points)
            points = self.shape_space.compute_points(pose, parameters)
            steps, distances = self._compute_distances(search_input.pyramid, points, pose, level)
            yield Fit(
                points,
                -float(distances[:, settings.reach].sum()) / self.textures[level].means.size,
                "",
                templates=profiles.make_patches(points, steps, self._get_mean_textures(level))
                if search_input.detail
                else (),
                responses=responses,
            )
            displacement = abs(as_complex(points - previous_points)).mean() / abs(
                pose.scale_rotation * pixel_size
            )
            if (
                displacement < CONVERGENCE_TOLERANCE
                or (2 * abs(offsets) < settings.reach).mean() >= CONVERGED_FRACTION
            ):
                return

    def compute_distance(self, pyramid: Pyramid, points: FloatArray) -> float:
        """Return the finest level's summed Mahalanobis distance (Eq. 2) at (n, 2) `points`."""
        pose, finest_level = self.shape_space.project_points(points)[0], self.settings.levels - 1
        return float(
            self._compute_distances(pyramid, points, pose, finest_level)[1][
                :, self.settings.reach
            ].sum()
        )

    def render_mean_texture(self, points: FloatArray) -> tuple[Patch, ...]:
        steps = self.profiles.compute_steps(points, 1 / self.settings.resolution)
        return self.profiles.make_patches(points, steps, self._get_mean_textures(-1))

    def _get_mean_textures(self, level: int) -> FloatArray:
        patch_shape = self.settings.profile_length, self.settings.profile_width
        return self.textures[level].means.reshape(-1, *patch_shape)

    def _compute_distances(
        self, pyramid: Pyramid, points: FloatArray, pose: Pose, level: int
    ) -> tuple[ComplexArray, FloatArray]:
        settings = self.settings
        steps = self.profiles.compute_steps(
            points, pose.scale_rotation * settings.compute_pixel_size(level)
        )
        samples = self.profiles.sample_textures(pyramid, points, steps, settings, settings.reach)
        return steps, self.textures[level].compute_distances(samples)

    @model_validator(mode="after")
    def _validate_profiles(self) -> Self:
        settings, profiles, count = self.settings, self.profiles, len(self.shape_space.mean)
        shape = len(profiles.landmark_indices), settings.profile_length * settings.profile_width
        validate_equal("len(textures)", len(self.textures), settings.levels)
        for level, gaussians in enumerate(self.textures):
            validate_equal(f"textures[{level}].means.shape", gaussians.means.shape, shape)
        validate_indices("profiles.landmark_indices", profiles.landmark_indices, count)
        validate_indices("profiles.neighbor_indices", profiles.neighbor_indices, count)
        return self


class MrAsm(SingleModel):
    """The `mr-asm` method."""

    method: ClassVar[str] = "mr-asm"
    title: ClassVar[str] = "Multi-resolution active shape model"

    settings: AsmSettings
    fitter: ProfileFitter
