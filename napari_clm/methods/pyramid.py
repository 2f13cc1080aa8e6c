"""The image pyramid, and the sampler through which every method reads pixels.

Methods work in *isotropic* coordinates, with mirroring undone. For most images these equal the
(row, column) pixel coordinates. For a volume they are its world coordinates in mm, measured from
the corner of its bounding box.
"""

import copy
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from napari_clm.core.frozen_model import ComplexArray, FloatArray, IntArray
from napari_clm.core.image import Image
from napari_clm.methods.image_octaves import ImageOctaves
from napari_clm.methods.pose import as_points, compute_lengths
from napari_clm.methods.volume_octaves import VolumeOctaves

OCTAVE_BIAS = 0.25  # Toward the coarser octave: slight blur does less harm than aliasing.
MIRROR_AXES = {2: 1, 3: 0}  # By ndim: an image's columns, and world x.


@dataclass(frozen=True)
class PixelTransform:
    """The map isotropic = pixel * scale + offset, along each axis.

    A volume's "pixel" coordinates are its world coordinates.
    """

    scale: FloatArray
    offset: FloatArray

    @classmethod
    def from_image(cls, image: Image) -> Self:
        """Return the transform for the spacing, position and mirroring of `image`."""
        spacing, (low, high) = _get_spacing(image), _compute_bounds(image)
        transform = cls(spacing, -low * spacing if low.any() else low)
        return transform.reflect((high - low) * spacing) if image.mirrored else transform

    def reflect(self, span: FloatArray) -> Self:
        """Return the transform of the mirror image, given the largest isotropic coordinates."""
        scale, offset, axis = self.scale.copy(), self.offset.copy(), MIRROR_AXES[len(span)]
        scale[axis], offset[axis] = -scale[axis], span[axis] - offset[axis]
        return type(self)(scale, offset)

    def to_isotropic(self, points: FloatArray) -> FloatArray:
        """Convert (..., ndim) `points` from pixel to isotropic coordinates."""
        return points * self.scale + self.offset

    def to_pixels(self, points: FloatArray) -> FloatArray:
        """Convert (..., ndim) `points` from isotropic to pixel coordinates."""
        return (points - self.offset) / self.scale


class Octaves(Protocol):
    """An image's levels of halving resolution. Positions are in pixel or world coordinates.

    Attributes
    ----------
    shape : tuple of int
        Of the full-resolution array.
    base_step : float
        The isotropic sampling step that suits octave 0. It doubles with each octave.
    finest, coarsest : int
        The range of available octaves.
    """

    shape: tuple[int, ...]
    base_step: float
    finest: int
    coarsest: int

    def sample_grids(
        self, octaves: IntArray, centers: FloatArray, axes: FloatArray, grids: FloatArray
    ) -> None:
        """Fill each of `grids` from its one of `octaves`; see `Pyramid.sample_grids`."""

    def crop_levels(self, points: FloatArray, margin: float, finest: int) -> None:
        """Drop the octaves below `finest`, and crop large ones to the region around `points`."""


class Pyramid:
    """An image's octaves, with its robust intensity range mapped to 0 to 255 for any dtype.

    Attributes
    ----------
    extent : (ndim,) ndarray
        The size of the image's bounding box, in isotropic coordinates.
    resolution : float
        The size of a pixel or of a voxel's shortest side, in isotropic coordinates.
    """

    def __init__(self, image: Image) -> None:
        self.ndim, spacing = image.ndim, _get_spacing(image)
        self.pixel_transform = PixelTransform.from_image(image)
        low, high = _compute_bounds(image)
        self._span = (high - low) * spacing
        self._octaves: Octaves
        if self.ndim == 2:
            self._octaves, self._grid = ImageOctaves(image.pixels, spacing), None
            self.extent: FloatArray = np.multiply(self._octaves.shape, spacing)
            self.resolution = 1.0
        else:
            self._octaves, self._grid = VolumeOctaves(image.pixels, image.grid, spacing), image.grid
            self.extent, self.resolution = self._span, self._octaves.base_step
        self._update_border_planes()

    @property
    def diagonal(self) -> float:
        """The length of the diagonal of `extent`."""
        return float(compute_lengths(self.extent))

    def create_mirrored_view(self) -> Self:
        """Return the pyramid of the left-right mirror image, sharing this one's pixels."""
        view = copy.copy(self)
        view.pixel_transform = self.pixel_transform.reflect(self._span)
        view._update_border_planes()
        return view

    def compute_border_distances(self, points: FloatArray) -> FloatArray:
        """Return how far (..., ndim) `points` lie inside the image's border; negative outside."""
        distances = points @ self.border_planes[:, :-1].T + self.border_planes[:, -1]
        return np.asarray(distances.min(axis=-1))

    def sample_grids(
        self, centers: FloatArray, axes: FloatArray, shape: tuple[int, ...]
    ) -> FloatArray:
        """Sample regular grids by linear interpolation. The image's border is replicated outward.

        Parameters
        ----------
        centers : (m, ndim) ndarray
            In isotropic coordinates.
        axes : (m, ndim, ndim) or (ndim, ndim) ndarray
            As `Patch.axes`. The octave suits the length of the first column or, in 2-D, the
            geometric mean of both.
        shape : tuple of int
            Of a grid.

        Returns
        -------
        (m, *shape) float32 ndarray
        """
        axes = np.full((len(centers), self.ndim, self.ndim), axes, dtype=float)
        grids = np.empty((len(centers), *shape), dtype=np.float32)
        steps = compute_lengths(axes[:, :, 0])
        if self.ndim == 2:
            steps = np.sqrt(steps * compute_lengths(axes[:, :, 1]))
        self._octaves.sample_grids(
            self._select_octave(steps),
            self.pixel_transform.to_pixels(centers),
            axes / self.pixel_transform.scale[:, None],
            grids,
        )
        return grids

    def sample_windows(
        self, centers: FloatArray, steps: ComplexArray | complex, shape: tuple[int, int]
    ) -> FloatArray:
        """Call `sample_grids` on a 2-D image, with the axes `compute_grid_axes(steps)`."""
        return self.sample_grids(centers, compute_grid_axes(steps), shape)

    def sample_points(self, points: FloatArray, spacing: float) -> FloatArray:
        """Sample (m, ndim) scattered `points`, at the octave that suits their `spacing`."""
        return self.sample_grids(points, spacing * np.eye(self.ndim), (1,) * self.ndim).ravel()

    def crop_levels(self, points: FloatArray, margin: float, finest_step: float) -> None:
        """Free the pixels that training will not read.

        Parameters
        ----------
        points : (n, ndim) ndarray
            Large levels are cropped to their bounding box. NaN points are ignored.
        margin : float
            Around that box, in isotropic coordinates.
        finest_step : float
            The smallest sampling step. Finer octaves are dropped.
        """
        self._octaves.crop_levels(
            self.pixel_transform.to_pixels(points[~np.isnan(points[:, 0])]),
            margin,
            int(self._select_octave(np.array(finest_step))),
        )

    def _select_octave(self, step: FloatArray) -> IntArray:
        octaves = self._octaves
        octave = np.floor(np.log2(np.maximum(step / octaves.base_step, 1)) + OCTAVE_BIAS)
        return np.fmax(np.fmin(octave, octaves.coarsest), octaves.finest).astype(np.intp)

    def _update_border_planes(self) -> None:
        """Set `border_planes`: for each face, its inward unit normal and the origin's distance."""
        normals, distances, sizes = np.eye(self.ndim), np.zeros(self.ndim), self.extent
        if self._grid is not None:
            gradients = self._grid.inverse_affine[:3, :3] / self.pixel_transform.scale
            thicknesses = 1 / compute_lengths(gradients)
            origin = self._grid.to_indices(self.pixel_transform.to_pixels(np.zeros(3)))
            normals, distances = gradients * thicknesses[:, None], (origin + 0.5) * thicknesses
            sizes = thicknesses * self._grid.shape
        self.border_planes: FloatArray = np.column_stack(
            [np.vstack([normals, -normals]), np.append(distances, sizes - distances)]
        )


def compute_grid_axes(steps: ComplexArray | complex) -> FloatArray:
    """Return the (..., 2, 2) `Patch.axes` whose columns are `steps` and `1j * steps`."""
    return as_points(np.multiply.outer(steps, (1, 1j))).mT


def _get_spacing(image: Image) -> FloatArray:
    """Return the (ndim,) factors from pixel or world coordinates to isotropic lengths."""
    if image.ndim == 2:
        return image.calibration.relative_spacing
    return image.calibration.unit_spacing if len(image.calibration.spacing) == 3 else np.ones(3)


def _compute_bounds(image: Image) -> tuple[FloatArray, FloatArray]:
    """Return the lowest and highest coordinates: of pixel centers, or of a volume's corners."""
    if image.ndim == 2:
        return np.zeros(2), np.subtract(image.pixels.shape, 1.0)
    corners = image.grid.corners
    return corners.min(axis=0), corners.max(axis=0)
