"""The descriptors by which `selection` compares images and volumes."""

import itertools
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from napari_clm.core.errors import FileError, make_search_error
from napari_clm.core.example import Dataset, Example, ImageSource, get_display_name
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.parallel import map_parallel
from napari_clm.core.progress import Progress
from napari_clm.core.scheme import Scheme
from napari_clm.methods.detection.sliding_window import extract_descriptor
from napari_clm.methods.model import Model
from napari_clm.methods.pose import Pose, compute_bbox_diagonal
from napari_clm.methods.pyramid import Pyramid
from napari_clm.methods.registry import DEFAULT_METHOD, get_method

# The positions of the grid model's points along each axis, as fractions of the image, by `ndim`.
GRID_FRACTIONS = {2: (0.27, 0.42, 0.58, 0.73), 3: (0.33, 0.67)}
MAX_TEMPLATE_CANDIDATES = 40
MAX_PATCH_COUNT = 16
PATCH_SIZE = 0.25  # A fraction of the object's diagonal.


class ImageFeatures(NamedTuple):
    """The descriptors of one image. Without a model, only `image_descriptor` is set.

    Attributes
    ----------
    image_descriptor : ndarray
        Of the whole image; a unit vector.
    appearance : ndarray
        A random projection of the descriptors of the patches around the fitted points.
    shape : ndarray
        The fitted points in the model's frame, flattened.
    """

    digest: str
    image_descriptor: FloatArray
    appearance: FloatArray = np.empty(0)
    shape: FloatArray = np.empty(0)
    relative_uncertainty: float = 1.0
    is_object_found: bool = False


def train_grid_model(sources: Sequence[ImageSource], progress: Progress) -> Model | None:
    """Train a model of a grid of points on the most typical of a sample of `sources`.

    Returns None if no image of the sample can be read and has contrast.
    """
    sample = sources[:: max(len(sources) // MAX_TEMPLATE_CANDIDATES, 1)]
    results = map_parallel(
        lambda source: extract_image_features(source, None), sample, progress, "Comparing images"
    )
    candidates = [
        (source, result.image_descriptor)
        for source, result in zip(sample, results, strict=True)
        if isinstance(result, ImageFeatures)
    ]
    if not candidates:
        return None
    descriptors = np.array([descriptor for _, descriptor in candidates], np.float32)
    source = candidates[(descriptors @ descriptors.sum(axis=0)).argmax()][0]
    image = source.load()
    points = _make_grid_points(image, GRID_FRACTIONS[image.ndim])
    scheme = Scheme().replace(landmarks=list(map(str, range(len(points)))), ndim=image.ndim)
    dataset = Dataset(scheme, (Example(source, Landmarks.at(points)),))
    return get_method(DEFAULT_METHOD).train(dataset)


def extract_image_features(
    source: ImageSource, model: Model | None
) -> ImageFeatures | FileError | None:
    """Return the features of `source`, the error that prevented it, or None if it is blank."""
    try:
        return _extract_features(source, model)
    except FileError as error:
        return FileError(error.path, error.cause)  # Its traceback would keep the pixels alive.
    except Exception as error:  # One unusual image must not end the selection.
        return make_search_error(get_display_name(source), error)


def _extract_features(source: ImageSource, model: Model | None) -> ImageFeatures | None:
    image = source.load()
    if image.pixels.min() == image.pixels.max():
        return None
    pyramid = Pyramid(image)
    center = pyramid.pixel_transform.to_isotropic(_make_grid_points(image, [0.5]))[0]
    image_pose = Pose(np.eye(image.ndim) * pyramid.extent.prod() ** (1 / image.ndim), center)
    image_descriptor = extract_descriptor(pyramid, image_pose).astype(np.float16)
    if model is None:
        return ImageFeatures(source.digest, image_descriptor)
    fit = model.locate(image)
    points = pyramid.pixel_transform.to_isotropic(fit.points)
    pose = model.shape.estimate_pose(points)
    indices = np.linspace(0, len(points) - 1, min(len(points), MAX_PATCH_COUNT)).astype(int)
    patches = np.array(
        [extract_descriptor(pyramid, Pose(pose.matrix * PATCH_SIZE, points[i])) for i in indices]
    )
    return ImageFeatures(
        source.digest,
        image_descriptor,
        (patches * _generate_signs(patches.shape)).sum(axis=0).astype(np.float16),
        pose.apply_inverse(points).ravel().astype(np.float32),
        float(fit.sigma.mean() / compute_bbox_diagonal(fit.points)),
        not fit.has_low_score,
    )


def _make_grid_points(image: Image, fractions: Sequence[float]) -> FloatArray:
    """Return the points that lie at `fractions` of `image` along every axis."""
    grid = np.array(list(itertools.product(fractions, repeat=image.ndim)))
    indices = grid * image.pixels.shape - 0.5
    return indices if image.ndim == 2 else image.grid.to_world(indices)


@cache
def _generate_signs(shape: tuple[int, ...]) -> FloatArray:
    """Return fixed random signs. A signed sum of vectors preserves their summed dot products."""
    return np.random.default_rng(0).choice(np.array([-1, 1], np.float32), shape)
