"""Generalized Procrustes analysis, and principal components in its tangent space.

Shapes are (..., landmarks, ndim) arrays. No function here reflects a shape. The terms are those of
Dryden and Mardia, Statistical Shape Analysis (2016), chapters 4 and 7.
"""

import numpy as np
from scipy.linalg import eigh

from napari_clm.core.frozen_model import FloatArray

MAX_ITERATIONS = 100
CONVERGENCE_TOLERANCE = 1e-11  # On the change of the mean shape, whose centroid size is 1.
MIN_VARIANCE = 1e-14  # Of a principal component; less is rounding error.
# The average of unit shapes that share an orientation has about size 1; of random ones, about 0.
MIN_ORIENTED_SIZE = 0.7


def compute_centroid_sizes(shapes: FloatArray) -> FloatArray:
    """Return the root of the summed squared distances of the points from their centroid."""
    centered = shapes - np.nanmean(shapes, axis=-2, keepdims=True)
    return np.sqrt(np.nansum(centered**2, axis=(-2, -1)))


def normalize_shapes(shapes: FloatArray) -> FloatArray:
    """Center each shape, and scale it to a centroid size of 1. NaN points are ignored."""
    centered = shapes - np.nanmean(shapes, axis=-2, keepdims=True)
    return centered / compute_centroid_sizes(centered)[..., None, None]


def compute_rotations(sources: FloatArray, targets: FloatArray) -> FloatArray:
    """Return the proper rotations R that minimize ``|sources @ R - targets|``, both centered."""
    left, _, right = np.linalg.svd(sources.mT @ targets)
    left[..., -1] *= np.sign(np.linalg.det(left @ right))[..., None]
    return np.asarray(left @ right)


def superimpose_shapes(sources: FloatArray, targets: FloatArray) -> FloatArray:
    """Move `sources` onto `targets` by the similarity that fits the points that both have.

    The arguments are broadcast, and NaN marks a missing point. The common points get equal
    centroid sizes; if there are fewer than two, the result is NaN.
    """
    is_common = ~np.isnan(sources[..., :1] + targets[..., :1])

    def center_common_points(shapes: FloatArray) -> tuple[FloatArray, FloatArray]:
        total = np.where(is_common, shapes, 0).sum(axis=-2, keepdims=True)
        centroids = total / is_common.sum(axis=-2, keepdims=True).clip(1)
        return np.where(is_common, shapes - centroids, 0), centroids

    source_points, source_centroids = center_common_points(sources)
    target_points, target_centroids = center_common_points(targets)
    source_sizes, target_sizes = (
        np.linalg.norm(points, axis=(-2, -1), keepdims=True)
        for points in (source_points, target_points)
    )
    scales = target_sizes / np.where(source_sizes > 0, source_sizes, np.nan)
    transforms = compute_rotations(source_points, target_points) * scales
    return np.asarray((sources - source_centroids) @ transforms + target_centroids)


def align_shapes(shapes: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Superimpose complete shapes by partial generalized Procrustes analysis.

    Parameters
    ----------
    shapes : (images, landmarks, ndim) array

    Returns
    -------
    aligned : (images, landmarks, ndim) array
        Centered, of centroid size 1, and rotated to fit `mean`.
    mean : (landmarks, ndim) array
        Of centroid size 1. It has the shapes' average orientation or, if they have no common one,
        its principal axes along x, y and z.
    """
    shapes = normalize_shapes(shapes)
    mean = shapes[0]
    for _ in range(MAX_ITERATIONS):
        aligned = shapes @ compute_rotations(shapes, mean)
        previous_mean, mean = mean, normalize_shapes(aligned.mean(axis=0))
        if np.linalg.norm(mean - previous_mean) < CONVERGENCE_TOLERANCE:
            break
    average = shapes.mean(axis=0)
    if np.linalg.norm(average) > MIN_ORIENTED_SIZE:
        rotation = compute_rotations(mean, average)
    else:
        rotation = np.linalg.svd(mean, full_matrices=False).Vh.T
        rotation *= np.sign(((mean @ rotation) ** 3).sum(axis=0) + np.finfo(float).tiny)
        rotation[:, -1] *= np.sign(np.linalg.det(rotation))
    return aligned @ rotation, mean @ rotation


def compute_procrustes_distances(shapes: FloatArray, reference: FloatArray) -> FloatArray:
    """Return the partial Procrustes distance of each of the normalized `shapes` to `reference`."""
    return np.linalg.norm(shapes @ compute_rotations(shapes, reference) - reference, axis=(-2, -1))


def compute_principal_components(
    aligned: FloatArray, mean: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Project the result of `align_shapes` onto the tangent space at `mean`, and decompose it.

    Returns
    -------
    scores : (images, components) array
        Centered, in descending order of variance. Components without variance are omitted.
    modes : (components, landmarks, ndim) array
        Orthonormal. Each one's largest element is positive.
    """
    vectors, pole = aligned.reshape(len(aligned), -1), mean.ravel()
    tangents = vectors - np.outer(vectors @ pole, pole)
    tangents -= tangents.mean(axis=0)
    # The smaller Gram matrix is several times faster to decompose than the data by an SVD.
    is_tall = len(tangents) >= tangents.shape[1]
    eigenvalues, eigenvectors = eigh(
        tangents.T @ tangents if is_tall else tangents @ tangents.T, driver="evd"
    )
    modes = eigenvectors.T[eigenvalues > MIN_VARIANCE * len(tangents)][::-1]
    if not is_tall:
        modes = modes @ tangents
        modes /= np.linalg.norm(modes, axis=1, keepdims=True)
    modes = modes * np.sign(np.take_along_axis(modes, abs(modes).argmax(axis=1)[:, None], axis=1))
    return tangents @ modes.T, modes.reshape(-1, *mean.shape)
