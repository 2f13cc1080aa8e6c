"""Loaded training images, shared between trainings, and their augmentation."""

import threading
from collections.abc import Iterable, MutableMapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from napari_clm.core.errors import ClmError
from napari_clm.core.example import Dataset, Example, get_display_name
from napari_clm.core.frozen_model import BoolArray, FloatArray
from napari_clm.core.parallel import get_core_count, map_parallel
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.core.scheme import Scheme
from napari_clm.methods.pose import Pose, compute_bbox_diagonal
from napari_clm.methods.pyramid import Pyramid
from napari_clm.methods.rotations import PARAMETER_COUNTS, build_matrices
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.splits import Fold, make_group_folds

MAX_OBJECT_DIAGONALS = {2: 640, 3: 320}  # In pixels, by ndim: no method samples more finely.
MAX_LOADING_VOLUMES = 2  # Decoded whole at the same time; this bounds the peak memory.
VOLUME_STRAIN_STD = 0.14  # A volume is also stretched along random axes by about this fraction.
CROP_MARGIN = 0.2  # Around the landmarks, as a fraction of their diagonal.


@dataclass(frozen=True, eq=False)
class TrainingSample:
    """One labeled image in isotropic coordinates.

    Attributes
    ----------
    pyramid : Pyramid
        The pixels around the landmarks.
    points : (n, ndim) ndarray
        NaN where missing.
    digest : str
        A hash of the image's content.
    group : str or None
        The subject.
    from_model : (n,) ndarray
        Whether a model placed each point.
    """

    pyramid: Pyramid
    points: FloatArray
    digest: str
    group: str | None
    from_model: BoolArray

    @classmethod
    def from_example(cls, example: Example) -> Self:
        """Read the image of `example`, keeping only the pixels that training needs."""
        image, ndim = example.source.load(), example.landmarks.ndim
        if image.ndim != ndim:
            raise ClmError(
                f"{get_display_name(example.source)} is a {image.ndim}-D image, but its landmarks "
                f"have {ndim} coordinates."
            )
        pyramid = Pyramid(image)
        points = pyramid.pixel_transform.to_isotropic(example.landmarks.points)
        size = compute_bbox_diagonal(points)
        pyramid.crop_levels(points, CROP_MARGIN * size, size / MAX_OBJECT_DIAGONALS[ndim])
        return cls(
            pyramid, points, example.source.digest, example.group, example.landmarks.from_model
        )


TrainingSampleCache = MutableMapping[tuple[object, bytes], TrainingSample]
"""Keeps samples between trainings, keyed by image source and point bytes."""


@dataclass(frozen=True)
class TrainingSet:
    """Training samples, and the scheme of the landmarks that at least one of them has."""

    scheme: Scheme
    samples: tuple[TrainingSample, ...]

    @classmethod
    def from_dataset(
        cls,
        data: Dataset,
        progress: Progress = ignore_progress,
        cache: TrainingSampleCache | None = None,
    ) -> Self:
        """Read the images of `data`, skipping those with fewer than two distinct points."""
        usable = [
            example for example in data.examples if can_estimate_pose(example.landmarks.points)
        ]
        if not usable:
            raise ClmError("Training needs an image with at least two landmarks placed apart.")
        sample_cache: TrainingSampleCache = {} if cache is None else cache
        loading_slots = threading.Semaphore(
            MAX_LOADING_VOLUMES if data.scheme.ndim == 3 else get_core_count()
        )

        def load_sample(example: Example) -> TrainingSample:
            key = (example.source, example.landmarks.points.tobytes())
            if key not in sample_cache:
                with loading_slots:
                    sample_cache[key] = TrainingSample.from_example(example)
            return replace(sample_cache[key], from_model=example.landmarks.from_model)

        return cls._from_samples(
            data.scheme, map_parallel(load_sample, usable, progress, "Reading images")
        )

    @classmethod
    def _from_samples(cls, scheme: Scheme, samples: Sequence[TrainingSample]) -> Self:
        observed_indices = np.flatnonzero(
            np.isfinite([sample.points[:, 0] for sample in samples]).any(axis=0)
        )
        return cls(
            scheme.select_landmarks(scheme.landmarks[index] for index in observed_indices),
            tuple(
                replace(
                    sample,
                    points=sample.points[observed_indices],
                    from_model=sample.from_model[observed_indices],
                )
                for sample in samples
            ),
        )

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def digests(self) -> tuple[str, ...]:
        """Each image's content digest."""
        return tuple(sample.digest for sample in self.samples)

    @cached_property
    def shape(self) -> ShapeModel:
        """The shape model of the samples."""
        shape = ShapeModel.from_shapes(np.array([sample.points for sample in self.samples]))
        resolutions = [sample.pyramid.resolution for sample in self.samples]
        return shape.replace(resolution=float(np.median(resolutions)))

    @cached_property
    def imputed_points(self) -> FloatArray:
        """The (images, n, ndim) points, with missing ones imputed by the shape model."""
        return np.array([self.shape.impute_points(sample.points) for sample in self.samples])

    def make_folds(self, fold_count: int, seed: int) -> list[Fold]:
        """Split by group, or by image if there is one group. Copies of an image stay together."""
        by_subject = make_group_folds(
            [sample.group or sample.digest for sample in self.samples], fold_count, seed
        )
        return by_subject or make_group_folds(self.digests, fold_count, seed)

    def select_samples(self, indices: Iterable[int]) -> Self:
        """Return the samples at `indices`, imputing any landmark that none of them has."""
        indices = list(indices)
        samples = [self.samples[index] for index in indices]
        is_unobserved = np.isnan([sample.points for sample in samples]).all(axis=0)
        if is_unobserved.any():
            samples = [
                replace(
                    sample, points=np.where(is_unobserved, self.imputed_points[i], sample.points)
                )
                for i, sample in zip(indices, samples, strict=True)
            ]
        return type(self)(self.scheme, tuple(samples))


def can_estimate_pose(points: FloatArray) -> bool:
    """Return whether (n, ndim) `points`, NaN where missing, include two distinct points."""
    return bool(np.isfinite(points).any()) and compute_bbox_diagonal(points) > 0


@dataclass(frozen=True)
class AugmentedSamples:
    """One image with its `pose`, and the jittered (k, ndim, ndim) `matrices` to sample it at."""

    pyramid: Pyramid
    points: FloatArray
    pose: Pose
    matrices: FloatArray


def augment_samples(
    training_set: TrainingSet,
    total_count: int,
    max_per_image: int,
    jitter_std: float,
    rng: np.random.Generator,
) -> list[AugmentedSamples]:
    """Draw random scales and rotations around each training image's pose.

    Parameters
    ----------
    training_set : TrainingSet
    total_count : int
        The approximate total; every image gets from 1 to `max_per_image`.
    max_per_image : int
    jitter_std : float
        In both log-scale and radians.
    rng : numpy.random.Generator

    Returns
    -------
    list of AugmentedSamples
        One for each image.
    """
    per_image = int(np.clip(round(total_count / len(training_set)), 1, max_per_image))
    augmented = []
    for sample, points in zip(training_set.samples, training_set.imputed_points, strict=True):
        pose = training_set.shape.estimate_pose(points)
        jitter = rng.normal(0, jitter_std, (PARAMETER_COUNTS[points.shape[1]], per_image)).T
        matrices = pose.matrix @ build_matrices(jitter)
        if pose.matrix.shape == (3, 3):
            strains = rng.normal(0, VOLUME_STRAIN_STD / 2, matrices.shape)
            matrices += matrices @ (strains + strains.mT)
        augmented.append(AugmentedSamples(sample.pyramid, sample.points, pose, matrices))
    return augmented
