"""The settings of the published methods."""

from typing import Annotated, Literal

from pydantic import Field

from napari_clm.methods.settings import Settings

MAX_PIXEL_SIZE = 1 / 8  # A fraction of the diagonal; coarser pixels leave no structure.

Levels = Annotated[
    int, Field(ge=1, le=5, description="How many resolutions are searched, each twice the last.")
]
Resolution = Annotated[
    int,
    Field(ge=16, le=640, description="The object's diagonal at the finest level, in model pixels."),
]
Iterations = Annotated[int, Field(ge=1, le=100, description="Maximum iterations per level.")]
SearchRadius = Annotated[
    int, Field(ge=1, le=20, description="How many model pixels are searched on either side.")
]
TextureVariance = Annotated[
    float,
    Field(
        gt=0, le=1, description="The fraction of variance that the texture and joint modes keep."
    ),
]


class PublishedSettings(Settings):
    """The settings that all six published methods have."""

    start: Literal["psm", "avg"] = Field(
        default="psm",
        description="Where a search begins: at landmark detectors joined in a tree (psm), or at "
        "the mean shape in the detected box (avg).",
    )
    detector: Literal["learnt", "face"] = Field(
        default="learnt",
        description="What finds the object: a detector learnt from the training images, or a "
        "boosted cascade for frontal faces.",
    )
    shape_variance: float = Field(
        default=0.95, gt=0, le=1, description="The fraction of variance that the shape modes keep."
    )


class SearchSettings(PublishedSettings):
    """The settings of a method with one fitter."""

    levels: Levels
    resolution: Resolution
    iterations: Iterations = 10

    def compute_pixel_size(self, level: int) -> float:
        """Return the side of a pixel at `level`, as a fraction of the object's diagonal."""
        return min(2.0 ** (self.levels - 1 - level) / self.resolution, MAX_PIXEL_SIZE)


class TemplateSettings(SearchSettings):
    """The settings of `sos`, and of every method that maximizes Eq. 9."""

    levels: Levels = 1
    resolution: Resolution = 96
    reach: SearchRadius = 8
    patch_side: int = Field(
        default=13, ge=3, le=41, description="The side of a template, in model pixels."
    )
    features: Literal["grey", "gradient"] = Field(
        default="grey", description="What templates hold: grey values, or their gradients."
    )
    alpha: float | None = Field(
        default=None,
        gt=0,
        le=1e6,
        description="The weight of the responses against the shape prior. Left empty, it is "
        "chosen on held-out images.",
    )


class ClmSettings(TemplateSettings):
    texture_variance: TextureVariance = 0.95


class TstSettings(TemplateSettings):
    neighbours: int = Field(
        default=20, ge=1, description="How many of the nearest training shapes offer templates."
    )


class AamSettings(SearchSettings):
    levels: Levels = 3
    resolution: Resolution = 96
    iterations: Iterations = 15
    texture_variance: TextureVariance = 0.95


class AsmSettings(SearchSettings):
    levels: Levels = 3
    resolution: Resolution = 200
    iterations: Iterations = 3
    reach: SearchRadius = 3
    profile_length: int = Field(
        default=11, ge=3, le=31, description="A rectangle's side along the normal, in model pixels."
    )
    profile_width: int = Field(
        default=7, ge=1, le=11, description="A rectangle's other side, in model pixels."
    )

    @property
    def is_always_aligned(self) -> bool:
        return True


class CascadeSettings(PublishedSettings):
    base: Literal["mr-asm", "clm"] = Field(
        default="mr-asm", description="The method of every stage."
    )
    levels: Levels | None = Field(
        default=None, description="How many resolutions are searched. Left empty, the base's own."
    )
    resolution: Resolution | None = Field(
        default=None,
        description="The object's diagonal at the finest level, in model pixels. Left empty, the "
        "base's own.",
    )
    error_threshold: float | None = Field(
        default=None,
        ge=0,
        description="C_th: a subset is pruned until its mean error is below this, in pixels. "
        "Left empty, it is the median error of a model of all the images.",
    )
    acceptance: float = Field(
        default=1.0,
        ge=0,
        le=1e6,
        description="Multiplies every stage's threshold: higher values accept more early fits.",
    )
    max_stages: int = Field(
        default=5,
        ge=1,
        le=20,
        description="The maximum number of stages; the last takes the remaining images.",
    )
    least_subset: int | None = Field(
        default=None,
        ge=2,
        description="The minimum images per stage. Left empty, 15% of them, and at least 10.",
    )
    subsets: tuple[tuple[str, ...], ...] = Field(
        default=(),
        description="Each stage's images by content hash, in place of automatic subsets. Images "
        "not named form a last stage.",
    )

    @property
    def is_always_aligned(self) -> bool:
        return self.base == "mr-asm"

    def make_base_settings(self) -> AsmSettings | ClmSettings:
        """Return the settings of each stage's base method."""
        settings_class = AsmSettings if self.base == "mr-asm" else ClmSettings
        shared_values = {
            name: getattr(self, name)
            for name in SearchSettings.model_fields
            if name != "iterations"
        }
        return settings_class(
            **{name: value for name, value in shared_values.items() if value is not None}
        )
