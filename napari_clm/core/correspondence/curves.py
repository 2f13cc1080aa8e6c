"""Closed curves as complex arrays, parameterized by the fraction of their arc length."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from napari_clm.core.frozen_model import FloatArray

type Curve = NDArray[np.complex128]
"""The vertices of a closed polygon, without a repeat of the first."""

type PartKey = tuple[int, bool]
"""A label, and whether the curves are its holes."""

type Shape = dict[PartKey, list[Curve]]
"""The curves of one image. In a group, a key is absent or has the same number of curves."""


def to_curve(points: FloatArray) -> Curve:
    """Convert (m, 2) `points` to complex numbers."""
    return points[:, 0] + 1j * points[:, 1]


def to_points(curve: Curve) -> FloatArray:
    """Invert `to_curve`."""
    return np.column_stack([curve.real, curve.imag])


def compute_perimeter(curve: Curve) -> float:
    """Return the length of the closed `curve`."""
    return float(abs(np.roll(curve, -1) - curve).sum())


def compute_fractions(curve: Curve) -> FloatArray:
    """Return the fraction of the perimeter at which each vertex lies."""
    lengths = abs(np.roll(curve, -1) - curve)
    return np.asarray((np.cumsum(lengths) - lengths) / lengths.sum())


def interpolate_curve(curve: Curve, fractions: FloatArray) -> Curve:
    """Return the points at `fractions` of the perimeter, which wrap around."""
    parameter = np.append(compute_fractions(curve), 1)
    return np.asarray(np.interp(fractions % 1, parameter, np.append(curve, curve[0])))


def resample_curve(curve: Curve, count: int) -> Curve:
    """Return `count` points at equal arc lengths, starting at the first vertex."""
    return interpolate_curve(curve, np.arange(count) / count)


def smooth_curve(curve: Curve, sigma: float) -> Curve:
    """Apply a periodic Gaussian filter of `sigma` vertices."""
    return np.asarray(gaussian_filter1d(curve, sigma, mode="wrap"))


def compute_tangents(curve: Curve, sigma: float) -> Curve:
    """Return the unit tangents of `curve` at the scale of `sigma` vertices."""
    return np.exp(1j * np.angle(gaussian_filter1d(curve, sigma, order=1, mode="wrap")))


def compute_mean_shape(shapes: Curve, iteration_count: int = 3) -> Curve:
    """Return the Procrustes mean of (images, n) `shapes`, which are NaN where missing.

    The mean has the images' mean rotation. A point that no image has is NaN.
    """
    is_known = ~np.isnan(shapes)
    mean = shapes[is_known.sum(axis=1).argmax()]
    for _ in range(iteration_count):
        aligned, rotations = shapes.copy(), []
        for shape in aligned:
            if (is_common := ~np.isnan(shape + mean)).sum() > 1:
                shape -= shape[is_common].mean()
                source, target = shape[is_common], mean[is_common] - mean[is_common].mean()
                rotation = np.exp(1j * np.angle(np.vdot(source, target)))
                shape *= rotation * np.linalg.norm(target) / max(np.linalg.norm(source), 1e-12)
                shape += mean[is_common].mean()
                rotations.append(rotation)
        with np.errstate(invalid="ignore"):
            mean = np.nansum(aligned, axis=0) / is_known.sum(axis=0)
    return np.asarray(mean * np.exp(-1j * np.angle(np.sum(rotations))))
