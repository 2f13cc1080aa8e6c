"""The interface that every method implements."""

import reprlib
from abc import abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import Any, ClassVar, Self, cast

import numpy as np
from pydantic import model_validator

from napari_clm.core.arguments import as_float_array, validate_type
from napari_clm.core.errors import ClmError
from napari_clm.core.example import Dataset
from napari_clm.core.formatting import format_count, format_name_list
from napari_clm.core.frozen_model import FloatArray, FrozenModel
from napari_clm.core.image_input import ImageLike, as_image
from napari_clm.core.parallel import limit_blas_threads
from napari_clm.core.progress import Progress, ignore_progress, scale_progress
from napari_clm.core.scheme import Scheme
from napari_clm.methods.fit import Fit, Patch
from napari_clm.methods.modes import Modes, get_shape_modes
from napari_clm.methods.pyramid import Pyramid
from napari_clm.methods.registry import DEFAULT_METHOD
from napari_clm.methods.settings import Settings
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.training_set import TrainingSampleCache, TrainingSet, can_estimate_pose
from napari_clm.methods.validation import validate_equal

LOADING_PROGRESS_FRACTION = 0.3  # The part of training's progress that is spent reading images.


@dataclass(frozen=True)
class SearchInput:
    """The input of a search, in isotropic coordinates.

    Attributes
    ----------
    initial_points : (n, ndim) ndarray or None
        Initial points, without NaN. With None the method detects the object.
    fixed_points : (n, ndim) ndarray
        Known points, NaN elsewhere.
    detail : bool
        Whether steps include templates and response maps.
    first_level : int
        Coarser levels are skipped.
    """

    pyramid: Pyramid
    initial_points: FloatArray | None
    fixed_points: FloatArray
    detail: bool = False
    first_level: int = 0


@dataclass(frozen=True)
class PruningIteration:
    """One iteration of pruning a cascade's subset: its images, and their errors in pixels."""

    image_digests: tuple[str, ...]
    errors: tuple[float, ...]


@dataclass(frozen=True)
class Stage:
    """One model of a cascade, trained on the subset `model.training_images`.

    Attributes
    ----------
    errors : (n,) ndarray
        Each landmark's mean error on the subset, in pixels.
    threshold : float
        The largest accepted Mahalanobis distance; infinite for the last stage.
    rounds : tuple of PruningIteration
        The iterations that formed the subset.
    """

    model: Model
    errors: FloatArray
    threshold: float
    rounds: tuple[PruningIteration, ...]


@dataclass(frozen=True)
class CascadeThresholds:
    """The thresholds that formed a cascade's stages, and those that accept their results.

    Attributes
    ----------
    thresholds : tuple of float
        As calibrated, for every stage but the last. A search multiplies them by `acceptance`.
    error_threshold : float or None
        The mean error, in pixels, at which pruning stopped; None for fixed subsets.
    """

    thresholds: tuple[float, ...] = ()
    acceptance: float = 1.0
    error_threshold: float | None = None


class Model(FrozenModel):
    """A trained method. A subclass's fields are what is saved, and it narrows `settings`.

    Attributes
    ----------
    method : str
        The method's name in `train`, the command line and model files.
    title : str
        Its name in the window.
    holds_training_pixels : bool
        Whether a recognizable part of a training image can be rendered from the model.
    supports_volumes : bool
        Whether the method can be trained on a scheme with `ndim` 3.
    scheme : Scheme
        The landmarks that at least one training image has.
    settings : Settings
        Those of its training.
    shape : ShapeModel
    training_images : tuple of str
        Their content digests.
    """

    method: ClassVar[str]
    title: ClassVar[str]
    holds_training_pixels: ClassVar[bool] = False
    supports_volumes: ClassVar[bool] = False

    scheme: Scheme
    settings: Settings
    shape: ShapeModel
    training_images: tuple[str, ...]

    def __repr__(self) -> str:
        return (
            f"<Model {self.method}: {self.scheme.ndim}-D, "
            f"{format_count(len(self.scheme), 'landmark')}, "
            f"trained on {format_count(len(self.training_images), 'image')}>"
        )

    __str__ = __repr__

    def _repr_html_(self) -> str:
        changes = self.settings.model_dump(exclude_defaults=True)
        cells = {
            "Method": f"{self.title} ({self.method}), {self.scheme.ndim}-D",
            "Landmarks": format_name_list(self.scheme.landmarks, 8),
            "Training images": len(self.training_images),
            "Modes": ", ".join(f"{len(m.variances)} {m.kind}" for m in self.get_modes()),
            "Stages": len(self.stages),
            "Settings": ", ".join(f"{key}={reprlib.repr(value)}" for key, value in changes.items())
            or "default",
        }
        rows = (
            f'<tr><th>{heading}</th><td style="text-align: left">{escape(str(value))}</td></tr>'
            for heading, value in cells.items()
            if value
        )
        # The class keeps MathJax from typesetting names that contain dollar signs.
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>'

    @classmethod
    @abstractmethod
    def from_training_set(
        cls, training_set: TrainingSet, settings: Any, progress: Progress = ignore_progress
    ) -> Self:
        """Train on images that are already loaded. Every method implements this.

        Parameters
        ----------
        training_set : TrainingSet
            Its `scheme`, `shape` and `digests` are the model's `scheme`, `shape` and
            `training_images`.
        settings : Settings
            Of the class that the model's field `settings` has.
        progress : callable
            Receives the completed fraction and a message.
        """

    @abstractmethod
    def iter_fit_steps(self, search_input: SearchInput) -> Iterator[Fit]:
        """Yield the `is_start` steps first and the result last. Every method implements this.

        Points are in isotropic coordinates, and the result needs a `covariance`.

        Parameters
        ----------
        search_input : SearchInput
            The image, and any initial and fixed points.
        """

    @classmethod
    def compute_patch_layout(
        cls, shape: ShapeModel, scheme: Scheme, settings: Any, points: FloatArray
    ) -> list[tuple[Patch, ...]]:
        """Compute where `settings` would put the patches, without a trained model.

        Parameters
        ----------
        shape : ShapeModel
        scheme : Scheme
        settings : Settings
        points : (n, ndim) ndarray
            In isotropic coordinates, without NaN.

        Returns
        -------
        list of tuple of Patch
            For each level, coarsest first. By default there is one level, without patches.
        """
        return [()]

    def get_modes(self) -> tuple[Modes, ...]:
        """Return the model's PCA modes: of shape, then of texture and joint if it has them."""
        return (get_shape_modes(self.shape),)

    @property
    def level_count(self) -> int | None:
        """The number of levels searched, for a method that may omit the finest; else None."""
        return None

    @property
    def stages(self) -> tuple[Stage, ...]:
        """A cascade's stages in search order; empty for other methods."""
        return ()

    @property
    def cascade_thresholds(self) -> CascadeThresholds:
        return CascadeThresholds()

    def with_acceptance(self, acceptance: float) -> Self:
        """Return the model with every stage's calibrated threshold multiplied by `acceptance`."""
        return self

    def make_stage_settings(
        self, subsets: Sequence[Sequence[str]] = (), error_threshold: float | None = None
    ) -> Settings:
        """Return settings that retrain a cascade on `subsets` or prune it to `error_threshold`."""
        return self.settings

    @classmethod
    def get_settings_class(cls) -> type[Settings]:
        """Return the method's subclass of `Settings`."""
        return cast(type[Settings], cls.model_fields["settings"].annotation)

    @classmethod
    def validate_ndim(cls, ndim: int) -> None:
        """Raise `ClmError` if the method does not support landmarks with `ndim` coordinates."""
        if ndim == 3 and not cls.supports_volumes:
            raise ClmError(
                f"The method {cls.method} works only in 2-D; use {DEFAULT_METHOD} for volumes."
            )

    @classmethod
    def train(
        cls,
        data: Dataset,
        settings: Settings | None = None,
        progress: Progress = ignore_progress,
        cache: TrainingSampleCache | None = None,
    ) -> Self:
        """Read the images of `data` and train a model.

        Parameters
        ----------
        data : Dataset
        settings : Settings, optional
            By default, the method's defaults.
        progress : callable
            Receives the completed fraction and a message.
        cache : TrainingSampleCache, optional
            Reuses loaded images between calls.
        """
        cls.validate_ndim(data.scheme.ndim)
        settings = cls.get_settings_class()() if settings is None else settings
        settings.validate_for_scheme(data.scheme)
        training_set = TrainingSet.from_dataset(
            data, scale_progress(progress, 0, LOADING_PROGRESS_FRACTION), cache
        )
        if len(settings.get_searched_indices(training_set.scheme)) == 0:
            raise ClmError("None of the landmarks chosen for the model is placed on any image.")
        with limit_blas_threads():
            return cls.from_training_set(
                training_set, settings, scale_progress(progress, LOADING_PROGRESS_FRACTION, 1)
            )

    def search(
        self,
        image: ImageLike,
        start: FloatArray | None = None,
        pins: FloatArray | None = None,
        *,
        detail: bool = False,
        first_level: int = 0,
    ) -> Iterator[Fit]:
        """Locate the landmarks, yielding every step.

        Parameters
        ----------
        image : Image, ndarray, path or Example
            A gray array has square pixels; a 3-D array's world coordinates are its indices. A
            file is read by `load_image`.
        start : (n, ndim) ndarray, optional
            Initial points, NaN where unknown. By default the object is detected.
        pins : (n, ndim) ndarray, optional
            Points that never move, NaN elsewhere.
        detail : bool
            Whether steps include templates and response maps.
        first_level : int
            Coarser levels are skipped.

        Yields
        ------
        Fit
            In pixel coordinates, or world coordinates for a volume. The last is the result.
        """
        image = as_image(image, self.scheme.ndim)
        validate_type("first_level", first_level, int)
        pyramid = Pyramid(image)
        transform = pyramid.pixel_transform
        pins = (
            np.full(self.shape.mean.shape, np.nan)
            if pins is None
            else self._validate_points("pins", pins)
        )
        if start is not None:
            if not can_estimate_pose(start := self._validate_points("start", start)):
                raise ClmError("A start needs at least two landmarks placed apart.")
            start = self.shape.impute_points(transform.to_isotropic(start))
        search_input = SearchInput(
            pyramid, start, transform.to_isotropic(pins), detail, first_level
        )
        fit = None
        for step in self.iter_fit_steps(search_input):
            step = replace(
                step, scheme=self.scheme, shape_model=self.shape, pixel_transform=transform
            )
            fit = step.to_pixels(transform).condition_on_points(pins)
            yield fit if fit.covariance is None else fit.flag_outside_points(image, pins)
        if fit is None or fit.covariance is None:
            raise ClmError(f"The method {self.method} must end with a Fit that has a covariance.")

    def locate(
        self, image: ImageLike, start: FloatArray | None = None, pins: FloatArray | None = None
    ) -> Fit:
        """Return the last step of `search`, which has the same parameters."""
        with limit_blas_threads():
            return deque(self.search(image, start, pins), maxlen=1)[0]

    def _validate_points(self, name: str, points: FloatArray) -> FloatArray:
        points = as_float_array(name, points)
        if points.shape != self.shape.mean.shape:
            raise ClmError(f"{name} must have shape {self.shape.mean.shape}, got {points.shape}.")
        return np.where(np.isfinite(points).all(axis=1, keepdims=True), points, np.nan)

    @model_validator(mode="after")
    def _validate_shape_model(self) -> Self:
        validate_equal("len(shape.mean)", len(self.shape.mean), len(self.scheme))
        validate_equal(
            "shape.ndim", self.shape.ndim, self.scheme.ndim if self.supports_volumes else 2
        )
        validate_equal("scheme.ndim", self.scheme.ndim, self.shape.ndim)
        validate_equal("shape.modes.shape[1]", self.shape.modes.shape[1], self.shape.mean.size)
        return self
