"""Train a linear filter that ranks each positive patch above its negatives.

The loss is the mean over samples of log(1 + Σ exp(negative score - positive score)), plus a ridge
penalty. It is minimized by a few steps of preconditioned conjugate gradients.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from napari_clm.core.frozen_model import BoolArray, FloatArray
from napari_clm.methods.jit import approximate_exp, compile_kernel

CONJUGATE_GRADIENT_STEPS = 6
NEWTON_STEPS = 2  # Per line search.
WEIGHT_DECAY = 0.14  # The penalty of a unit ridge, relative to the mean squared feature difference.
PRECONDITIONER_SAMPLE_COUNT = 200


class Ridge(NamedTuple):
    """The penalty sum(W * apply_penalty(W)) / 2 on a (channels, taps) filter W."""

    uniform_weight: float
    channel_weights: FloatArray
    tap_weights: FloatArray

    def apply_penalty(self, weights: FloatArray) -> FloatArray:
        """Return the penalty's gradient at `weights`."""
        return self.uniform_weight * weights + self.channel_weights @ weights * self.tap_weights


def train_filter(patches: FloatArray, ridge: float) -> FloatArray:
    """Train one flat filter on all `patches` (see `train_filters`), with a uniform `ridge`."""
    sample_count, _, channel_count, tap_count = patches.shape
    uniform_ridge = Ridge(
        ridge, np.zeros((channel_count, channel_count), np.float32), np.zeros(tap_count, np.float32)
    )
    return train_filters(patches, uniform_ridge, np.ones((1, sample_count), bool))[0][0]


def train_filters(
    patches: FloatArray, ridge: Ridge, train_mask: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Train several filters on subsets of the same samples, sharing each pass over `patches`.

    Parameters
    ----------
    patches : (samples, 1 + negatives, channels, taps) float32 ndarray
        Each sample's positive is first.
    ridge : Ridge
    train_mask : (filters, samples) bool ndarray
        The samples that each filter is trained on.

    Returns
    -------
    weights : (filters, channels * taps) ndarray
    scores : (filters, samples, 1 + negatives) ndarray
        Of every patch, including those held out.
    """
    sample_count, patch_count, channel_count, tap_count = patches.shape
    flat = patches.reshape(sample_count * patch_count, -1)
    sample_indices = np.arange(0, sample_count, max(sample_count // PRECONDITIONER_SAMPLE_COUNT, 1))
    differences = (
        patches[sample_indices, 0] - patches[sample_indices, 1 + sample_indices % (patch_count - 1)]
    )
    variance = np.float32((differences**2).mean() + 1e-9)
    precondition = _build_preconditioner(differences / np.sqrt(variance), ridge)
    sample_weights = (train_mask / np.maximum(train_mask.sum(axis=1, keepdims=True), 1)).astype(
        np.float32
    )

    weights = np.zeros((len(train_mask), channel_count, tap_count), np.float32)
    scores = np.zeros((len(train_mask), sample_count, patch_count), np.float32)
    direction, previous_gradient = np.zeros_like(weights), np.zeros_like(weights)
    previous_norm = np.ones(len(train_mask), np.float32)
    for _ in range(CONJUGATE_GRADIENT_STEPS):
        ridge_gradient = WEIGHT_DECAY * variance * ridge.apply_penalty(weights)
        negative_gradient = (
            _compute_negative_gradient(scores, sample_weights).reshape(len(train_mask), -1) @ flat
        ).reshape(ridge_gradient.shape) - ridge_gradient
        preconditioned_gradient = precondition(negative_gradient)
        beta = np.maximum(
            _compute_dot_products(preconditioned_gradient, negative_gradient - previous_gradient)
            / previous_norm,
            0,
        )  # Polak and Ribière.
        direction = preconditioned_gradient + beta[:, None, None] * direction
        previous_gradient, previous_norm = (
            negative_gradient,
            _compute_dot_products(preconditioned_gradient, negative_gradient) + np.float32(1e-20),
        )
        score_change = (direction.reshape(len(train_mask), -1) @ flat.T).reshape(scores.shape)
        ridge_curvature = (
            WEIGHT_DECAY
            * variance
            * _compute_dot_products(direction, ridge.apply_penalty(direction))
        )
        step_lengths = _search_step_lengths(
            scores,
            score_change,
            sample_weights,
            _compute_dot_products(direction, ridge_gradient),
            ridge_curvature,
        )
        weights += step_lengths[:, None, None] * direction
        scores += step_lengths[:, None, None] * score_change
    return weights.reshape(len(train_mask), -1), scores


def _compute_dot_products(first: FloatArray, second: FloatArray) -> FloatArray:
    products: FloatArray = np.einsum("kcp,kcp->k", first, second)
    return products


def _build_preconditioner(
    differences: FloatArray, ridge: Ridge
) -> Callable[[FloatArray], FloatArray]:
    """Invert the second moment of `differences`, in a Kronecker basis of channels and taps."""
    _, channel_count, tap_count = differences.shape
    by_channel = differences.transpose(1, 0, 2).reshape(channel_count, -1)
    by_tap = differences.reshape(-1, tap_count)
    _, channel_basis = np.linalg.eigh(by_channel @ by_channel.T)
    _, tap_basis = np.linalg.eigh(by_tap.T @ by_tap)
    second_moments = ((channel_basis.T @ differences @ tap_basis) ** 2).mean(axis=0)
    ridge_diagonal = np.outer(
        (channel_basis * (ridge.channel_weights @ channel_basis)).sum(axis=0),
        ridge.tap_weights @ tap_basis**2,
    )
    scale = 1 / (second_moments + ridge.uniform_weight + ridge_diagonal)
    return lambda vectors: (
        channel_basis @ (channel_basis.T @ vectors @ tap_basis * scale) @ tap_basis.T
    )


@compile_kernel
def _compute_softmax(
    scores: FloatArray, score_change: FloatArray, step_length: float
) -> FloatArray:
    """Return the softmax of each row of `scores + step_length * score_change`."""
    probabilities = np.empty_like(scores)
    for sample in range(len(scores)):
        maximum = np.float32(-np.inf)
        for k in range(scores.shape[1]):
            probabilities[sample, k] = (
                scores[sample, k] + np.float32(step_length) * score_change[sample, k]
            )
            maximum = max(maximum, probabilities[sample, k])
        for k in range(scores.shape[1]):
            probabilities[sample, k] -= maximum
    flat = probabilities.ravel()
    for i in range(len(flat)):
        flat[i] = approximate_exp(flat[i])
    for sample in range(len(scores)):
        total = np.float32(0)
        for k in range(scores.shape[1]):
            total += probabilities[sample, k]
        for k in range(scores.shape[1]):
            probabilities[sample, k] /= total
    return probabilities


@compile_kernel
def _compute_negative_gradient(scores: FloatArray, sample_weights: FloatArray) -> FloatArray:
    """Return the negative gradient of each filter's loss with respect to its scores."""
    gradient = np.empty_like(scores)
    for index in range(len(scores)):
        probabilities = _compute_softmax(scores[index], scores[index], 0.0)
        for sample, k in np.ndindex(probabilities.shape):
            gradient[index, sample, k] = sample_weights[index, sample] * (
                np.float32(k == 0) - probabilities[sample, k]
            )
    return gradient


@compile_kernel
def _search_step_lengths(
    scores: FloatArray,
    score_change: FloatArray,
    sample_weights: FloatArray,
    ridge_slopes: FloatArray,
    ridge_curvature: FloatArray,
) -> FloatArray:
    """Find the multiple of `score_change` that minimizes each filter's loss, by Newton's method."""
    lengths = np.zeros(len(scores), np.float32)
    for index in range(len(scores)):
        for _ in range(NEWTON_STEPS):
            probabilities, changes = (
                _compute_softmax(scores[index], score_change[index], lengths[index]),
                score_change[index],
            )
            slope = ridge_slopes[index] + lengths[index] * ridge_curvature[index]
            curvature = ridge_curvature[index] + 1e-30
            for sample in range(len(changes)):
                mean = mean_square = 0.0
                for k in range(changes.shape[1]):
                    relative_change = changes[sample, k] - changes[sample, 0]
                    mean += probabilities[sample, k] * relative_change
                    mean_square += probabilities[sample, k] * relative_change * relative_change
                slope += sample_weights[index, sample] * mean
                curvature += sample_weights[index, sample] * (mean_square - mean * mean)
            lengths[index] -= slope / curvature
    return lengths
