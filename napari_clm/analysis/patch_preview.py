"""Preview one landmark's training patches, and its response map on a held-out image."""

from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.core.parallel import limit_blas_threads
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.methods.fit import Patch
from napari_clm.methods.model import Model
from napari_clm.methods.pyramid import Pyramid
from napari_clm.methods.settings import Settings
from napari_clm.methods.training_set import TrainingSet

MAX_IMAGES = 16  # Few enough to train on at interactive rates.


def sample_patch(pyramid: Pyramid, patch: Patch) -> FloatArray:
    """Sample the intensities under `patch`, which is in isotropic coordinates."""
    offsets = np.indices(patch.shape).reshape(pyramid.ndim, -1).T - (np.array(patch.shape) - 1) / 2
    spacing = geometric_mean(np.linalg.norm(patch.axes, axis=0))
    values = pyramid.sample_points(patch.center + offsets @ patch.axes.T, spacing)
    return values.reshape(patch.shape)


@dataclass(frozen=True, eq=False)
class PatchPreview:
    """The patches of one landmark at one level, in a subset of the training images.

    Attributes
    ----------
    samples : (images, *patch shape) array
        The landmark's patch in each of `images`.
    mean : array of the patch shape
        The mean of the samples, each normalized to zero mean and unit variance.
    spacing : (ndim,) array
        The distance between a sample's elements along each axis.
    held_out : bool
        False where the image to be left out is the only one that has the landmark.
    """

    method: type[Model]
    settings: Settings
    landmark: int
    level: int
    images: TrainingSet
    samples: FloatArray
    mean: FloatArray
    spacing: FloatArray
    held_out: bool

    @property
    def digests(self) -> tuple[str, ...]:
        """The content hashes of `images`."""
        return tuple(sample.digest for sample in self.images.samples)

    def compute_response(
        self, image: Image, points: FloatArray, progress: Progress = ignore_progress
    ) -> Patch | None:
        """Train a model on `images`, and compute the landmark's response map on `image`.

        `points` are the (n, ndim) initial points. The result is in the pixels of `image`; None if
        the method has no response map for a single landmark.
        """
        with limit_blas_threads():
            model = self.method.from_training_set(self.images, self.settings, progress)
            steps = model.search(image, points, detail=True, first_level=self.level)
            return _find_landmark_patch(
                self.landmark, next((step.responses for step in steps if step.responses), ())
            )


def build_patch_preview(
    training_set: TrainingSet,
    method: type[Model],
    settings: Settings,
    landmark_index: int,
    level: int,
    held_out_digest: str | None,
) -> PatchPreview | None:
    """Sample one landmark's patch at `level` in up to `MAX_IMAGES` training images.

    `held_out_digest` identifies the image on which the response will be computed; it is excluded if
    another image has the landmark. Returns None if `method` has no patch for the landmark.
    """
    settings = settings.replace(landmarks=[training_set.scheme.landmarks[landmark_index]])
    labeled_indices = [
        index
        for index, sample in enumerate(training_set.samples)
        if np.isfinite(sample.points[landmark_index]).all()
    ]
    other_indices = [
        index for index in labeled_indices if training_set.samples[index].digest != held_out_digest
    ]
    candidate_indices = other_indices or labeled_indices
    selected_indices = candidate_indices[:: -(-len(candidate_indices) // MAX_IMAGES)]
    samples = []
    for index in selected_indices:
        levels = method.compute_patch_layout(
            training_set.shape, training_set.scheme, settings, training_set.imputed_points[index]
        )
        patch = _find_landmark_patch(landmark_index, levels[min(level, len(levels) - 1)])
        if patch is None:
            return None
        samples.append(sample_patch(training_set.samples[index].pyramid, patch))
        spacing = np.linalg.norm(patch.axes, axis=0)
    stack = np.array(samples)
    patch_axes = tuple(range(1, stack.ndim))
    centered = stack - stack.mean(axis=patch_axes, keepdims=True)
    mean = (centered / (centered.std(axis=patch_axes, keepdims=True) + 1e-6)).mean(axis=0)
    subset = training_set.select_samples(selected_indices)
    return PatchPreview(
        method,
        settings,
        landmark_index,
        level,
        subset,
        stack,
        mean,
        spacing,
        held_out=bool(other_indices),
    )


def find_peak(response: Patch) -> FloatArray:
    """Return the (ndim,) image position of the maximum of the `response` map."""
    assert response.values is not None
    element = np.unravel_index(np.nanargmax(response.values), response.shape)
    return response.center + response.axes @ (element - (np.array(response.shape) - 1) / 2)


def _find_landmark_patch(landmark_index: int, patches: tuple[Patch, ...]) -> Patch | None:
    return next((patch for patch in patches if patch.landmark == landmark_index), None)
