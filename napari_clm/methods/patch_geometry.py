"""The aspect ratio and orientation of patches, and the even spacing of a landmark subset.

A patch keeps its number of elements. Its axes in the shape model's frame are its size, the
geometric mean of its width and height, times its *deformation*: a matrix with determinant 1.
"""

import numpy as np

from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.core.scheme import Scheme
from napari_clm.methods.pose import compute_lengths
from napari_clm.methods.settings import MAX_PATCH_SIZE, MIN_PATCH_SIZE, Settings

MAX_STRETCH = float(np.sqrt(MAX_PATCH_SIZE / MIN_PATCH_SIZE))  # Of a deformation, along any axis.


def compute_deformations(settings: Settings, scheme: Scheme, mean: FloatArray) -> FloatArray | None:
    """Compute the deformation of each landmark's patch.

    Parameters
    ----------
    settings : Settings
    scheme : Scheme
    mean : (n, ndim) ndarray
        The mean shape, whose outlines orient the patches if `settings.align_patches` is set.

    Returns
    -------
    (n, 2, 2) ndarray or None
        The columns lie along a patch's height and width. None if all are the identity.
    """
    widths, heights = settings.get_patch_dimensions(scheme).T
    is_aligned = settings.align_patches and bool(scheme.outlines)
    if not is_aligned and (widths == heights).all():
        return None
    tangents = _compute_tangents(scheme, mean) if is_aligned else np.tile([0.0, 1], (len(mean), 1))
    stretches = np.sqrt(widths / heights)[:, None]
    return np.stack([tangents[:, ::-1] * (1, -1) / stretches, tangents * stretches], axis=-1)


def select_deformations(
    deformations: FloatArray | None, indices: IntArray | slice
) -> FloatArray | None:
    """Return `deformations[indices]`, or None if `deformations` is None."""
    return None if deformations is None else deformations[indices]


def deform_axes(axes: FloatArray, deformations: FloatArray | None) -> FloatArray:
    """Apply (..., 2, 2) `deformations` to the (..., 2, 2) `Patch.axes` of square patches."""
    return axes if deformations is None else axes @ deformations


def validate_deformations(name: str, deformations: FloatArray | None) -> None:
    """Raise ValueError unless `deformations` could be a result of `compute_deformations`."""
    if deformations is not None and not (
        np.allclose(np.linalg.det(deformations), 1)
        and (compute_lengths(deformations.mT) <= MAX_STRETCH + 1e-6).all()
    ):
        raise ValueError(f"{name} must have determinant 1 and columns of length <= {MAX_STRETCH}")


def sample_farthest_points(points: FloatArray, count: int) -> IntArray:
    """Return the indices of up to `count` of (n, ndim) `points`, each farthest from the earlier."""
    distances, selected = np.full(len(points), np.inf), []
    for _ in range(min(count, len(points))):
        selected.append(int(distances.argmax()))
        distances = np.minimum(distances, compute_lengths(points - points[selected[-1]]))
        distances[selected] = -1
    return np.array(selected)


def _compute_tangents(scheme: Scheme, points: FloatArray) -> FloatArray:
    """Return each landmark's unit tangent on its first outline, pointing right; else (0, 1)."""
    tangents = np.zeros(points.shape)
    for outline in reversed(scheme.outlines):
        indices = scheme.get_indices(outline.landmarks)
        padded = np.pad(indices, 1, "wrap" if outline.closed else "edge")
        tangents[indices] = points[padded[2:]] - points[padded[:-2]]
    tangents[~tangents.any(axis=1)] = 0, 1
    return tangents / np.copysign(compute_lengths(tangents), tangents[:, 1])[:, None]
