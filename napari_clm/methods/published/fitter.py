"""The local search, without initialization or calibration, so that it is cheap to retrain."""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import model_validator

from napari_clm.core.frozen_model import ArraySpec, FloatArray, FrozenModel, IntArray
from napari_clm.core.scheme import Scheme
from napari_clm.methods.fit import Fit, Patch
from napari_clm.methods.model import SearchInput
from napari_clm.methods.modes import Modes
from napari_clm.methods.patch_geometry import (
    compute_deformations,
    deform_axes,
    select_deformations,
    validate_deformations,
)
from napari_clm.methods.pose import Pose
from napari_clm.methods.published.settings import SearchSettings
from napari_clm.methods.published.shape_space import ShapeSpace
from napari_clm.methods.pyramid import Pyramid, compute_grid_axes
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.training_set import TrainingSample, TrainingSet
from napari_clm.methods.validation import validate_indices, validate_positive

MAX_SCALE_CHANGE = 3.0  # A search that scales the object by more than this factor has diverged.


class PatchLayout(FrozenModel):
    """The landmarks that are searched for, and the size and deformation of each one's patch."""

    landmark_indices: Annotated[IntArray, ArraySpec("searched", dtype=np.intp)]
    patch_sizes: Annotated[FloatArray, ArraySpec("searched")]
    deformations: Annotated[FloatArray, ArraySpec("searched", 2, 2)] | None = None

    @classmethod
    def from_settings(cls, scheme: Scheme, settings: SearchSettings, mean: FloatArray) -> Self:
        """Resolve the landmark names in `settings` against `scheme`, whose mean shape is `mean`."""
        landmark_indices = settings.get_searched_indices(scheme)
        return cls(
            landmark_indices=landmark_indices,
            patch_sizes=settings.get_patch_sizes(scheme)[landmark_indices],
            deformations=select_deformations(
                compute_deformations(settings, scheme, mean), landmark_indices
            ),
        )

    def compute_axes(self, step: complex) -> FloatArray:
        """Return the (m, 2, 2) `Patch.axes`, given the `step` between a default patch's rows."""
        return deform_axes(compute_grid_axes(step * self.patch_sizes), self.deformations)

    def invert_deformations(self) -> FloatArray:
        """Return the (m, 2, 2) inverses of the deformations."""
        if self.deformations is None:
            return np.tile(np.eye(2), (len(self.patch_sizes), 1, 1))
        return np.linalg.inv(self.deformations)


class Fitter(FrozenModel):
    """Moves points from an initial shape to the object, one level at a time."""

    settings: SearchSettings
    shape_space: ShapeSpace
    layout: PatchLayout

    @classmethod
    @abstractmethod
    def from_training_set(cls, training_set: TrainingSet, settings: Any) -> Self:
        """Train on `training_set`, with the subclass's own `settings`."""

    @classmethod
    @abstractmethod
    def compute_patch_layout(
        cls, shape: ShapeModel, scheme: Scheme, settings: Any, points: FloatArray
    ) -> list[tuple[Patch, ...]]:
        """Return each level's patches at (n, 2) `points`, as `Model.compute_patch_layout`."""

    @abstractmethod
    def iter_level_steps(
        self, search_input: SearchInput, level: int, pose: Pose, parameters: FloatArray
    ) -> Iterator[Fit]:
        """Yield at least one unlabeled step at `level`, from `pose` and b_s, until convergence."""

    @abstractmethod
    def render_mean_texture(self, points: FloatArray) -> tuple[Patch, ...]:
        """Render the finest level's mean texture at (n, 2) `points` in the shape model's frame."""

    def get_texture_modes(self) -> tuple[Modes, ...]:
        """Return the texture and joint modes, if the method has them."""
        return ()

    def tune_hyperparameters(self, cases: Sequence[ValidationCase]) -> dict[str, Any]:
        """Return new values, by field name, for the fields that are tuned on `cases`."""
        return {}

    def iter_steps(self, search_input: SearchInput, points: FloatArray) -> Iterator[Fit]:
        """Yield the labeled steps of every level, starting from (n, 2) `points`."""
        initial_scale, iteration_count = (
            abs(self.shape_space.project_points(points)[0].scale_rotation),
            0,
        )
        for level in range(
            min(search_input.first_level, self.settings.levels - 1), self.settings.levels
        ):
            level_steps = self.iter_level_steps(
                search_input, level, *self.shape_space.project_points(points)
            )
            for _, step in zip(range(self.settings.iterations), level_steps, strict=False):
                iteration_count += 1
                scale_change = (
                    abs(Pose.from_estimate(self.shape_space.mean, step.points).scale_rotation)
                    / initial_scale
                )
                is_valid = 1 / MAX_SCALE_CHANGE < scale_change < MAX_SCALE_CHANGE
                points = step.points if is_valid else points
                yield Fit(
                    points,
                    step.score,
                    f"iteration {iteration_count}",
                    level,
                    templates=step.templates,
                    responses=step.responses,
                )
                if not is_valid:
                    break

    def fit_from_shape(self, pyramid: Pyramid, start: FloatArray) -> Fit:
        """Return the last step of a search from the (n, 2) points `start`."""
        search_input = SearchInput(pyramid, start, np.full(start.shape, np.nan))
        return deque(self.iter_steps(search_input, start), maxlen=1)[0]

    @model_validator(mode="after")
    def _validate_layout(self) -> Self:
        count = len(self.shape_space.mean)
        validate_indices("layout.landmark_indices", self.layout.landmark_indices, count)
        validate_positive("layout.patch_sizes", self.layout.patch_sizes)
        validate_deformations("layout.deformations", self.layout.deformations)
        return self


@dataclass(frozen=True, eq=False)
class ValidationCase:
    """A labeled image, its imputed (n, 2) points, initial points, and a fitter to evaluate."""

    fitter: Fitter
    sample: TrainingSample
    ground_truth: FloatArray
    start: FloatArray
    is_held_out: bool

    def run_fitter(self, **hyperparameters: Any) -> Fit:
        """Search from `start`, with the fitter's fields overridden by `hyperparameters`."""
        fitter = self.fitter.model_copy(update=hyperparameters)
        return fitter.fit_from_shape(self.sample.pyramid, self.start)


def compute_point_errors(predicted_points: FloatArray, ground_truth: FloatArray) -> FloatArray:
    """Return the distances between (..., n, 2) points; NaN where `ground_truth` is NaN."""
    return np.linalg.norm(predicted_points - ground_truth, axis=-1)
