"""The whole-object region of an active appearance model, and its warp to the mean shape."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.spatial import Delaunay, KDTree

from napari_clm.core.frozen_model import ArraySpec, BoolArray, FloatArray, FrozenModel, IntArray
from napari_clm.methods.fit import Patch
from napari_clm.methods.pose import Pose, as_complex, as_points
from napari_clm.methods.published.fitter import PatchLayout
from napari_clm.methods.published.texture import STRUCTURE_BORDER, compute_structure_features
from napari_clm.methods.pyramid import Pyramid, compute_grid_axes
from napari_clm.methods.validation import validate_equal, validate_positive

MARGIN = 0.04  # A fraction of the diagonal: detecting an edge needs pixels on both sides.
# Distant fixed vertices, so that the triangulation always exists and covers the margin.
BOUNDING_VERTICES = 4.0 * np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)])


class Region(FrozenModel):
    """A grid on the mean shape, with a piecewise affine warp by the landmarks.

    Attributes
    ----------
    pixel_size : float
        The grid spacing, as a fraction of the object's diagonal.
    grid : (rows, columns, 2) ndarray
        In the shape model's frame.
    vertices, weights : (rows, columns, 3) ndarray
        The landmarks of each point's triangle, and its barycentric coordinates.
    inside : (rows, columns) bool ndarray
        The points whose texture is modeled.
    """

    pixel_size: float = Field(gt=0)
    grid: Annotated[FloatArray, ArraySpec("rows", "columns", 2)]
    vertices: Annotated[IntArray, ArraySpec("rows", "columns", 3, dtype=np.intp)]
    weights: Annotated[FloatArray, ArraySpec("rows", "columns", 3)]
    inside: Annotated[BoolArray, ArraySpec("rows", "columns", dtype=np.bool_)]

    @classmethod
    def from_mean_shape(cls, mean: FloatArray, layout: PatchLayout, pixel_size: float) -> Self:
        """Cover the landmarks' convex hull, plus an elliptical margin shaped like each patch."""
        points, margins = (
            mean[layout.landmark_indices],
            np.maximum(MARGIN * layout.patch_sizes, pixel_size),
        )
        inverses = layout.invert_deformations()
        max_stretches = np.linalg.norm(inverses, axis=2).max(axis=1)
        border = (margins * max_stretches).max() + (STRUCTURE_BORDER + 1) * pixel_size
        spans = zip(
            points.min(axis=0) - border, points.max(axis=0) + border + pixel_size, strict=True
        )
        grid = np.stack(
            np.meshgrid(*(np.arange(*span, pixel_size) for span in spans), indexing="ij"), axis=-1
        )
        mesh = Delaunay(np.concatenate([points, BOUNDING_VERTICES]))
        triangle = mesh.find_simplex(grid)
        affine, vertices = mesh.transform[triangle], mesh.simplices[triangle]
        barycentric = np.einsum("...ij,...j", affine[..., :2, :], grid - affine[..., 2, :])
        weights = np.concatenate(
            [barycentric, 1 - barycentric.sum(axis=-1, keepdims=True)], axis=-1
        )
        is_landmark = vertices < len(points)
        hull = np.concatenate([points, grid[is_landmark.all(axis=-1)]])
        hull_distances, hull_indices = KDTree(hull).query(grid)
        nearest = KDTree(points).query(grid)[1]
        if layout.deformations is not None:  # Every margin stays at least a pixel wide.
            offsets = np.matvec(inverses[nearest], grid - hull[hull_indices])
            hull_distances = np.linalg.norm(offsets, axis=-1) * (hull_distances > pixel_size)
        return cls(
            pixel_size=pixel_size,
            grid=grid,
            vertices=layout.landmark_indices[np.where(is_landmark, vertices, 0)],
            weights=np.where(is_landmark, weights, 0),
            inside=hull_distances <= margins[nearest],
        )

    @property
    def feature_mask(self) -> BoolArray:
        """`inside`, cropped to the shape of the result of `sample_features`."""
        return self.inside[(slice(STRUCTURE_BORDER, -STRUCTURE_BORDER),) * 2]

    def compute_flow(self, displacements: FloatArray) -> FloatArray:
        """Interpolate (n, 2) landmark `displacements` to the (rows, columns, 2) grid."""
        return as_points(
            np.einsum("...k,...k", as_complex(displacements)[self.vertices], self.weights)
        )

    def sample_features(
        self, pyramid: Pyramid, pose: Pose, displacements: FloatArray
    ) -> FloatArray:
        """Return the structure features of the image at the mean shape plus `displacements`."""
        positions = pose.apply(self.grid + self.compute_flow(displacements)).reshape(-1, 2)
        gray = pyramid.sample_points(positions, abs(pose.scale_rotation) * self.pixel_size)
        return compute_structure_features(gray.reshape(self.inside.shape))

    def make_bounding_patch(self, pose: Pose) -> Patch:
        """Return the region's bounding rectangle at `pose`."""
        center = pose.apply(self.grid).mean(axis=(0, 1))
        return Patch(
            None,
            center,
            compute_grid_axes(pose.scale_rotation * self.pixel_size),
            self.feature_mask.shape,
        )

    def render_texture(self, values: FloatArray, pose: Pose, displacements: FloatArray) -> Patch:
        """Render one of `values` for each point of `inside` on the displaced shape."""
        positions = (self.grid + self.compute_flow(displacements))[self.inside]
        low, high = positions.min(axis=0), positions.max(axis=0)
        rows, columns = (
            np.minimum((high - low) / self.pixel_size + 1, 3 * max(self.inside.shape))
            .astype(int)
            .tolist()
        )
        canvas = low + self.pixel_size * np.moveaxis(np.indices((rows, columns)), 0, -1)
        distances, nearest = KDTree(positions).query(canvas)
        image = np.where(distances < 1.5 * self.pixel_size, values[nearest], np.nan)
        center, axes = (
            pose.apply(canvas).mean(axis=(0, 1)),
            compute_grid_axes(pose.scale_rotation * self.pixel_size),
        )
        return Patch(None, center, axes, (rows, columns), values=image)

    @model_validator(mode="after")
    def _validate_mask(self) -> Self:
        validate_positive("inside.sum()", self.inside.sum())
        validate_equal(
            "inside.sum() without its border", self.feature_mask.sum(), self.inside.sum()
        )
        return self
