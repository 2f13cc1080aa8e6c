"""Pictorial structure matching (Felzenszwalb and Huttenlocher): part detectors in a tree."""

from functools import cached_property
from typing import Annotated, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import model_validator

from napari_clm.core.frozen_model import ArraySpec, ComplexArray, FloatArray, FrozenModel, IntArray
from napari_clm.core.parallel import map_parallel
from napari_clm.methods.patch_geometry import sample_farthest_points
from napari_clm.methods.pose import Pose, as_complex, as_points
from napari_clm.methods.published import texture
from napari_clm.methods.pyramid import Pyramid, compute_grid_axes
from napari_clm.methods.ranking import train_filter
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.training_set import TrainingSet, augment_samples
from napari_clm.methods.validation import validate_indices, validate_positive

OBJECT_DIAGONAL = 52  # Defines the pixels of all the lengths below.
PATCH_SIDE = 11
SEARCH_RADIUS = 9
WINDOW_SIDE = PATCH_SIDE + 2 * SEARCH_RADIUS
MAX_PARTS = 24
AUGMENTED_SAMPLE_COUNT, MAX_SAMPLES_PER_IMAGE, NEGATIVE_COUNT = 200, 16, 10
MIN_NEGATIVE_DISTANCE = 1.6
RIDGE, RIDGE_DOUBLING_IMAGE_COUNT = 1.0, 30  # Fewer images need more regularization.
POSE_STD = 0.07  # Of a detected box, in log-scale and radians.
MIN_OFFSET_VARIANCE = 0.25  # Allows for the rounding of positions to whole pixels.


class PictorialStructure(FrozenModel):
    """Parts in topological order: the root first, and each part after its parent.

    Attributes
    ----------
    parents : (parts,) ndarray
        Each part's parent, as an index into the parts.
    variances : (parts, 2) ndarray
        Of each part's offset from its parent, along rows and columns, in pixels squared.
    """

    landmark_indices: Annotated[IntArray, ArraySpec("parts", dtype=np.intp)]
    parents: Annotated[IntArray, ArraySpec("parts", dtype=np.intp)]
    variances: Annotated[FloatArray, ArraySpec("parts", 2)]
    filters: Annotated[FloatArray, ArraySpec("parts", 2, PATCH_SIDE, PATCH_SIDE, dtype=np.float32)]

    @classmethod
    def from_training_set(
        cls, training_set: TrainingSet, candidate_indices: IntArray, rng: np.random.Generator
    ) -> Self:
        """Select well-spread parts from `candidate_indices`, and train their tree and filters."""
        landmark_indices = candidate_indices[
            sample_farthest_points(training_set.shape.mean[candidate_indices], MAX_PARTS)
        ]
        pairwise_variances = _compute_pairwise_variances(training_set.shape, landmark_indices)
        order, parents = _build_minimum_spanning_tree(np.log(pairwise_variances).sum(axis=-1))
        augmented_images = augment_samples(
            training_set, AUGMENTED_SAMPLE_COUNT, MAX_SAMPLES_PER_IMAGE, POSE_STD, rng
        )

        def train_part(part: tuple[int, np.random.Generator]) -> FloatArray:
            index, rng = part
            windows = np.concatenate(
                [
                    texture.sample_patches(
                        augmented.pyramid,
                        _jitter_position(augmented.points[index], steps, rng),
                        compute_grid_axes(steps),
                        WINDOW_SIDE,
                        "gradient",
                    )
                    for augmented in augmented_images
                    if not np.isnan(augmented.points[index, 0])
                    for steps in [as_complex(augmented.matrices[:, :, 0]) / OBJECT_DIAGONAL]
                ]
            )
            return _train_part_filter(
                windows, rng, RIDGE * (1 + RIDGE_DOUBLING_IMAGE_COUNT / len(training_set))
            )

        return cls(
            landmark_indices=landmark_indices[order],
            parents=parents,
            variances=pairwise_variances[order, order[parents]],
            filters=np.array(
                map_parallel(
                    train_part,
                    zip(landmark_indices[order], rng.spawn(len(landmark_indices)), strict=True),
                )
            ),
        )

    def match_parts(
        self, pyramid: Pyramid, mean: FloatArray, pose: Pose
    ) -> tuple[FloatArray, float]:
        """Find the best part positions around the (n, 2) shape `mean` at `pose`.

        Returns
        -------
        points : (n, 2) ndarray
            NaN for landmarks that are not parts.
        score : float
            In log-odds.
        """
        centers, step = (
            pose.apply(mean[self.landmark_indices]),
            pose.scale_rotation / OBJECT_DIAGONAL,
        )
        windows = texture.sample_patches(
            pyramid, centers, compute_grid_axes(step), WINDOW_SIDE, "gradient"
        )
        templates, gains = self._templates
        scores = texture.correlate_templates(windows, templates) * gains
        positions, score = maximize_on_tree(scores, self.parents, self.variances)
        points = np.full(mean.shape, np.nan)
        points[self.landmark_indices] = centers + as_points(
            step * as_complex(positions - SEARCH_RADIUS)
        )
        return points, score

    @cached_property
    def _templates(self) -> tuple[FloatArray, FloatArray]:
        """The filters at unit variance, and the gains from their correlations to log-odds."""
        stds = self.filters.std(axis=(1, 2, 3), keepdims=True) + np.float32(1e-12)
        return self.filters / stds, stds[:, 0] * self.filters[0].size

    @model_validator(mode="after")
    def _validate_tree(self) -> Self:
        validate_indices("parents", self.parents, len(self.parents))
        if (self.parents[1:] >= np.arange(1, len(self.parents))).any():
            raise ValueError(f"parents must precede their children, got {self.parents.tolist()}")
        validate_positive("variances", self.variances)
        return self


def maximize_on_tree(
    scores: FloatArray, parents: IntArray, variances: FloatArray
) -> tuple[FloatArray, float]:
    """Maximize the sum of the part scores minus the quadratic deformation energy.

    Each part passes to its parent the generalized distance transform of its map.

    Parameters
    ----------
    scores : (parts, side, side) ndarray
    parents, variances
        As in `PictorialStructure`.

    Returns
    -------
    positions : (parts, 2) ndarray
        The best (row, column) in each map.
    score : float
    """
    totals, positions = scores.astype(float), np.zeros((len(scores), 2), np.intp)
    coordinates = np.arange(scores.shape[1])
    energies = (coordinates[:, None] - coordinates) ** 2 / (2 * variances[..., None, None])
    for part in range(len(scores) - 1, 0, -1):
        row_energy, column_energy = energies[part]
        along_rows = (totals[part][:, None] - row_energy[..., None]).max(axis=0)
        totals[parents[part]] += (along_rows.T[..., None] - column_energy[:, None]).max(axis=0)
    for part, total in enumerate(totals):
        if part:
            (row_energy, column_energy), (row, column) = energies[part], positions[parents[part]]
            total = total - row_energy[row, :, None] - column_energy[column]
        # On a constant map, as from a blank image, choose the center.
        positions[part] = (
            divmod(int(total.argmax()), len(coordinates))
            if np.ptp(total)
            else len(coordinates) // 2
        )
    return positions.astype(float), float(totals[0].max())


def _jitter_position(
    point: FloatArray, steps: ComplexArray, rng: np.random.Generator
) -> FloatArray:
    """Displace `point` by up to half of each of `steps`, as a pixel grid would."""
    return point + as_points(steps * as_complex(rng.uniform(-0.5, 0.5, (len(steps), 2))))


def _train_part_filter(windows: FloatArray, rng: np.random.Generator, ridge: float) -> FloatArray:
    shape = (len(windows), NEGATIVE_COUNT)
    offsets = rng.uniform(MIN_NEGATIVE_DISTANCE, SEARCH_RADIUS, shape) * np.exp(
        2j * np.pi * rng.random(shape)
    )
    positions = np.rint(as_points(np.pad(offsets, ((0, 0), (1, 0))))).astype(int) + SEARCH_RADIUS
    all_patches = sliding_window_view(windows, (PATCH_SIDE, PATCH_SIDE), axis=(2, 3))
    selected = all_patches[
        np.arange(len(windows))[:, None], :, positions[..., 0], positions[..., 1]
    ]
    patches = texture.normalize_vectors(selected.reshape(*positions.shape[:2], -1))
    by_row = patches.reshape(*positions.shape[:2], -1, PATCH_SIDE)
    return train_filter(by_row, ridge).reshape(selected.shape[2:])


def _compute_pairwise_variances(shape: ShapeModel, landmark_indices: IntArray) -> FloatArray:
    """Return the (parts, parts, 2) variances of the offsets between parts, in a detected box."""
    count = len(shape.mean)
    covariances = np.einsum("iaja->ija", shape.shape_covariance.reshape(count, 2, count, 2))[
        np.ix_(landmark_indices, landmark_indices)
    ]
    variances, positions = (
        np.einsum("iia->ia", covariances),
        as_complex(shape.mean[landmark_indices]),
    )
    pose_variances = (POSE_STD * abs(positions[:, None] - positions)[..., None]) ** 2
    return (
        variances[:, None] + variances - 2 * covariances + pose_variances
    ) * OBJECT_DIAGONAL**2 + MIN_OFFSET_VARIANCE


def _build_minimum_spanning_tree(costs: FloatArray) -> tuple[IntArray, IntArray]:
    """Return the nodes in Prim's order, and the index in that order of each one's parent."""
    order, parents = [0], [0]
    while len(order) < len(costs):
        edge_costs = costs[order]
        edge_costs[:, order] = np.inf
        parent, node = divmod(int(edge_costs.argmin()), len(costs))
        order.append(node)
        parents.append(parent)
    return np.array(order), np.array(parents)
