"""`clm`, `sos` and `tst`: one search, and three sources of templates (section 3.5)."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from napari_clm.core.frozen_model import ArraySpec, FloatArray
from napari_clm.methods.fit import Patch
from napari_clm.methods.modes import Modes
from napari_clm.methods.published.appearance import Appearance
from napari_clm.methods.published.model import SingleModel
from napari_clm.methods.published.settings import ClmSettings, TemplateSettings, TstSettings
from napari_clm.methods.published.template_search import TemplateFitter
from napari_clm.methods.validation import validate_equal, validate_positive


class GeneratedTemplateFitter(TemplateFitter):
    """Generates templates from the joint model, fitted to the current patches (section 3.2)."""

    settings: ClmSettings
    appearances: tuple[Appearance, ...]

    @classmethod
    def build_template_fields(
        cls, textures: Sequence[FloatArray], shape_scores: FloatArray, settings: ClmSettings
    ) -> dict[str, Any]:
        vectors = (patches.reshape(len(patches), -1) for patches in textures)
        variance_fraction = settings.texture_variance
        return {
            "appearances": [
                Appearance.from_textures(shape_scores, g, variance_fraction) for g in vectors
            ]
        }

    def generate_templates(
        self, level: int, parameters: FloatArray, patches: FloatArray
    ) -> FloatArray:
        appearance = self.appearances[level]
        return appearance.compute_texture(appearance.fit_parameters(parameters, patches.ravel()))

    def get_texture_modes(self) -> tuple[Modes, ...]:
        return self.appearances[-1].get_modes(self.shape_space, self.render_in_model_frame)

    def render_mean_texture(self, points: FloatArray) -> tuple[Patch, ...]:
        return self.render_in_model_frame(points, self.appearances[-1].mean)

    @model_validator(mode="after")
    def _validate_appearances(self) -> Self:
        validate_equal("len(appearances)", len(self.appearances), self.settings.levels)
        for appearance in self.appearances:
            appearance.validate_dimensions(self.shape_space, prod(self.patch_shape))
        return self


class MeanTemplateFitter(TemplateFitter):
    """Uses each landmark's mean patch as a fixed template."""

    means: Annotated[FloatArray, ArraySpec("levels", "searched", "pixels", dtype=np.float32)]

    @classmethod
    def build_template_fields(
        cls, textures: Sequence[FloatArray], shape_scores: FloatArray, settings: TemplateSettings
    ) -> dict[str, Any]:
        return {"means": np.mean(textures, axis=1)}

    def generate_templates(
        self, level: int, parameters: FloatArray, patches: FloatArray
    ) -> FloatArray:
        return self.means[level]

    def render_mean_texture(self, points: FloatArray) -> tuple[Patch, ...]:
        return self.render_in_model_frame(points, self.means[-1])

    @model_validator(mode="after")
    def _validate_means(self) -> Self:
        _validate_template_shape(self, "means.shape", self.means.shape)
        return self


class NearestTemplateFitter(TemplateFitter):
    """Selects each landmark's best-correlated patch from the images nearest in shape."""

    settings: TstSettings
    training_patches: Annotated[
        FloatArray, ArraySpec("images", "levels", "searched", "pixels", dtype=np.float32)
    ]
    shape_scores: Annotated[FloatArray, ArraySpec("images", "modes")]

    @classmethod
    def build_template_fields(
        cls, textures: Sequence[FloatArray], shape_scores: FloatArray, settings: TstSettings
    ) -> dict[str, Any]:
        return {"training_patches": np.stack(textures, axis=1), "shape_scores": shape_scores}

    def generate_templates(
        self, level: int, parameters: FloatArray, patches: FloatArray
    ) -> FloatArray:
        distances = ((self.shape_scores - parameters) ** 2).sum(axis=1)
        candidates = self.training_patches[np.argsort(distances)[: self.settings.neighbours], level]
        best = np.einsum("imp,mp->im", candidates, patches).argmax(axis=0)
        return candidates[best, np.arange(len(patches))]

    def render_mean_texture(self, points: FloatArray) -> tuple[Patch, ...]:
        return self.render_in_model_frame(points, self.training_patches[:, -1].mean(axis=0))

    @model_validator(mode="after")
    def _validate_training_patches(self) -> Self:
        _validate_template_shape(
            self, "training_patches.shape[1:]", self.training_patches.shape[1:]
        )
        validate_positive("len(training_patches)", len(self.training_patches))
        mode_count = len(self.shape_space.variances)
        validate_equal("shape_scores.shape[1]", self.shape_scores.shape[1], mode_count)
        return self


def _validate_template_shape(fitter: TemplateFitter, name: str, shape: tuple[int, ...]) -> None:
    count, *patch_shape = fitter.patch_shape
    validate_equal(name, shape, (fitter.settings.levels, count, prod(patch_shape)))


class Clm(SingleModel):
    """The `clm` method."""

    method: ClassVar[str] = "clm"
    title: ClassVar[str] = "Constrained local model"

    settings: ClmSettings
    fitter: GeneratedTemplateFitter


class Sos(SingleModel):
    """The `sos` method."""

    method: ClassVar[str] = "sos"
    title: ClassVar[str] = "Shape optimised search"

    settings: TemplateSettings
    fitter: MeanTemplateFitter


class Tst(SingleModel):
    """The `tst` method."""

    method: ClassVar[str] = "tst"
    title: ClassVar[str] = "Template selection tracker"

    settings: TstSettings
    fitter: NearestTemplateFitter
