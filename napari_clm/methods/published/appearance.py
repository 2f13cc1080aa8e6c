"""The joint model of shape and texture (Cristinacce and Cootes, Eq. 1 and 2)."""

from collections.abc import Callable
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from napari_clm.core.frozen_model import ArraySpec, FloatArray, FrozenModel
from napari_clm.methods.fit import Patch
from napari_clm.methods.modes import Instance, Modes
from napari_clm.methods.pose import Pose
from napari_clm.methods.published.shape_space import ShapeSpace, clip_parameters, count_components
from napari_clm.methods.shape import compute_principal_modes
from napari_clm.methods.validation import validate_equal, validate_positive

TextureRenderer = Callable[[FloatArray, FloatArray], tuple[Patch, ...]]
"""Maps (n, 2) points in the shape model's frame and a texture vector to patches."""


class Appearance(FrozenModel):
    """The texture and joint PCAs.

    Eq. 1 is g = mean + modes.T b_g. Eq. 2 is (weight b_s, b_g) = (joint_shape, joint_texture).T c.
    """

    mean: Annotated[FloatArray, ArraySpec("pixels", dtype=np.float32)]
    modes: Annotated[FloatArray, ArraySpec("modes", "pixels", dtype=np.float32)]
    variances: Annotated[FloatArray, ArraySpec("modes")]
    scores: Annotated[FloatArray, ArraySpec("images", "modes")]
    weight: float = Field(gt=0)
    joint_shape: Annotated[FloatArray, ArraySpec("joint", "shape")]
    joint_texture: Annotated[FloatArray, ArraySpec("joint", "modes")]
    joint_variances: Annotated[FloatArray, ArraySpec("joint")]
    joint_scores: Annotated[FloatArray, ArraySpec("images", "joint")]

    @classmethod
    def from_textures(
        cls, shape_scores: FloatArray, textures: FloatArray, variance_fraction: float
    ) -> Self:
        """Fit both PCAs. The weight W of Eq. 2 gives shape and texture equal total variance.

        Parameters
        ----------
        shape_scores : (images, k) ndarray
            Each image's b_s.
        textures : (images, pixels) ndarray
            Each image's g.
        variance_fraction : float
            Retained by the texture modes; the joint modes discard half as much.
        """
        mean = textures.mean(axis=0, dtype=np.float64)
        modes, variances, scores = _compute_leading_modes(textures - mean, variance_fraction)
        energies = (scores**2).sum(), (shape_scores**2).sum()
        weight = np.sqrt(energies[0] / energies[1]) if all(energies) else 1.0
        concatenated = np.hstack([weight * shape_scores, scores])
        joint_modes, joint_variances, joint_scores = _compute_leading_modes(
            concatenated, (1 + variance_fraction) / 2
        )
        return cls(
            mean=mean,
            modes=modes,
            variances=variances,
            scores=scores,
            weight=weight,
            joint_shape=joint_modes[:, : shape_scores.shape[1]],
            joint_texture=joint_modes[:, shape_scores.shape[1] :],
            joint_variances=joint_variances,
            joint_scores=joint_scores,
        )

    def fit_parameters(self, shape_parameters: FloatArray, texture: FloatArray) -> FloatArray:
        """Project b_s and a sampled g to c, clipped to `MAX_STD` standard deviations."""
        joint_parameters = self.joint_shape @ (self.weight * shape_parameters)
        joint_parameters += self.joint_texture @ (self.modes @ (texture - self.mean))
        return clip_parameters(joint_parameters, self.joint_variances)

    def compute_shape_parameters(self, joint_parameters: FloatArray) -> FloatArray:
        """Return b_s for the parameters c."""
        return joint_parameters @ self.joint_shape / self.weight

    def compute_texture(self, joint_parameters: FloatArray) -> FloatArray:
        """Return g for the parameters c."""
        return self.mean + (joint_parameters @ self.joint_texture).astype(np.float32) @ self.modes

    def get_modes(self, shape_space: ShapeSpace, render: TextureRenderer) -> tuple[Modes, Modes]:
        """Return the texture modes, on the mean shape, and the joint modes."""

        def generate_texture(parameters: FloatArray) -> Instance:
            return Instance(
                shape_space.mean, render(shape_space.mean, self.mean + parameters @ self.modes)
            )

        def generate_joint(joint_parameters: FloatArray) -> Instance:
            points = shape_space.compute_points(
                Pose.from_complex(1, 0), self.compute_shape_parameters(joint_parameters)
            )
            return Instance(points, render(points, self.compute_texture(joint_parameters)))

        return (
            Modes("texture", self.variances, self.scores, generate_texture),
            Modes("joint", self.joint_variances, self.joint_scores, generate_joint),
        )

    def validate_dimensions(self, shape_space: ShapeSpace, pixel_count: int) -> None:
        """Raise `ValueError` unless the model matches `shape_space` and `pixel_count`."""
        validate_equal(
            "joint_shape.shape[1]", self.joint_shape.shape[1], len(shape_space.variances)
        )
        validate_equal("len(appearance.mean)", len(self.mean), pixel_count)

    @model_validator(mode="after")
    def _validate_variances(self) -> Self:
        validate_positive("variances", self.variances)
        validate_positive("joint_variances", self.joint_variances)
        return self


def _compute_leading_modes(
    centered: FloatArray, variance_fraction: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    modes, variances = compute_principal_modes(centered)
    count = count_components(variances, variance_fraction)
    return modes[:count], variances[:count], centered @ modes[:count].T
