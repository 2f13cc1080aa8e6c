"""Eq. 9 of Cristinacce and Cootes, and the Nelder-Mead simplex that maximizes it."""

from typing import NamedTuple

import numpy as np

from napari_clm.core.frozen_model import ComplexArray, FloatArray
from napari_clm.methods.jit import compile_kernel

OUTSIDE_SLOPE = 0.05  # The response penalty per pixel outside a map.


class Objective(NamedTuple):
    """Eq. 9: f(s) = alpha sum R_i(X_i) - sum b_j^2 / lambda_j, for s = (pose change, b).

    Lengths are in the shape model's frame at the current pose. The scale and rotation is 1 + s[0] +
    i s[1], and the translation s[2] + i s[3]. The first m of the p points have responses; any
    others are fixed points.

    Attributes
    ----------
    mean : (2p,) ndarray
    modes : (k, 2p) ndarray
    variances : (k,) ndarray
    responses : (m, side, side) float32 ndarray
    centers : (p,) complex ndarray
        The center of each response map, or the fixed point.
    pixel_sizes : (p,) ndarray
        Of each map. Missing a fixed point by this distance costs one unit of response.
    inverse_deformations : (m, 2, 2) ndarray
        From an offset in units of `pixel_sizes` to the elements of each map.
    """

    mean: FloatArray
    modes: FloatArray
    variances: FloatArray
    responses: FloatArray
    centers: ComplexArray
    pixel_sizes: FloatArray
    inverse_deformations: FloatArray
    alpha: float


@compile_kernel
def compute_cost(objective: Objective, parameters: FloatArray, workspace: FloatArray) -> float:
    """Return -f(s) for the (4 + k,) `parameters`, overwriting the (2p,) `workspace`."""
    mean, modes, variances, responses, centers, pixel_sizes, inverses, alpha = objective
    for i in range(len(workspace)):
        workspace[i] = mean[i]
    penalty = 0.0
    for j in range(len(variances)):
        b = parameters[4 + j]
        penalty += b * b / variances[j]
        for i in range(len(workspace)):
            workspace[i] += b * modes[j, i]
    scale_rotation, translation = (
        complex(1 + parameters[0], parameters[1]),
        complex(parameters[2], parameters[3]),
    )
    middle = (responses.shape[1] - 1) / 2
    max_offset = middle - 0.501  # The spline reads a pixel either side of the nearest.
    total = 0.0
    for i in range(len(centers)):
        offset = (
            scale_rotation * complex(workspace[2 * i], workspace[2 * i + 1])
            + translation
            - centers[i]
        )
        dy, dx = offset.real / pixel_sizes[i], offset.imag / pixel_sizes[i]
        if i >= len(responses):
            total -= dy * dy + dx * dx
            continue
        dy, dx = (
            inverses[i, 0, 0] * dy + inverses[i, 0, 1] * dx,
            inverses[i, 1, 0] * dy + inverses[i, 1, 1] * dx,
        )
        # This form of clamping also maps NaN into the map.
        y, x = (
            min(dy if dy > -max_offset else -max_offset, max_offset),
            min(dx if dx > -max_offset else -max_offset, max_offset),
        )
        total -= OUTSIDE_SLOPE * (abs(dy - y) + abs(dx - x))
        # Quadratic B-spline interpolation; bilinear would put every peak on a whole pixel.
        row, column = np.uint32(y + middle - 0.5), np.uint32(x + middle - 0.5)
        v, u = y + middle - 0.5 - row, x + middle - 0.5 - column
        left, right = 0.5 * (1 - u) * (1 - u), 0.5 * u * u
        above, below = 0.5 * (1 - v) * (1 - v), 0.5 * v * v
        for down, weight in enumerate((above, 1 - above - below, below)):
            line = row + np.uint32(down)
            total += weight * (
                left * responses[i, line, column]
                + (1 - left - right) * responses[i, line, column + np.uint32(1)]
                + right * responses[i, line, column + np.uint32(2)]
            )
    return penalty - alpha * total


@compile_kernel
def maximize_objective(
    objective: Objective,
    start: FloatArray,
    steps: FloatArray,
    tolerance: float,
    max_iterations: int,
) -> tuple[FloatArray, float]:
    """Maximize `objective` by Nelder-Mead, with Gao and Han's (2012) adaptive coefficients.

    Parameters
    ----------
    objective : Objective
    start : (4 + k,) ndarray
    steps : (4 + k,) ndarray
        The initial simplex's extent along each axis.
    tolerance : float
        The search ends when the simplex has shrunk to this fraction of `steps`.
    max_iterations : int

    Returns
    -------
    parameters : (4 + k,) ndarray
    value : float
        f at `parameters`.
    """
    dimension = len(start)
    expansion, contraction, shrinkage = 1 + 2 / dimension, 0.75 - 0.5 / dimension, 1 - 1 / dimension
    workspace = np.empty(len(objective.mean))
    vertices, costs = np.empty((dimension + 1, dimension)), np.empty(dimension + 1)
    for v in range(dimension + 1):
        for i in range(dimension):
            vertices[v, i] = start[i] + (steps[i] if v == i + 1 else 0.0)
        costs[v] = compute_cost(objective, vertices[v], workspace)
    total = vertices.sum(axis=0)
    reflected, other = np.empty(dimension), np.empty(dimension)
    best, worst, next_worst = _rank_vertices(costs)
    for _ in range(max_iterations):
        if _has_converged(vertices, best, steps, tolerance):
            break
        _reflect_vertex(total, vertices[worst], 1.0, reflected)
        new, new_cost = reflected, compute_cost(objective, reflected, workspace)
        accepted = True
        if new_cost < costs[best] or new_cost >= costs[next_worst]:
            expanding, outside = new_cost < costs[best], new_cost < costs[worst]
            coefficient = expansion if expanding else contraction if outside else -contraction
            _reflect_vertex(total, vertices[worst], coefficient, other)
            other_cost = compute_cost(objective, other, workspace)
            if other_cost < min(new_cost, costs[worst]):
                new, new_cost = other, other_cost
            else:
                accepted = expanding
        if accepted:
            for i in range(dimension):
                total[i] += new[i] - vertices[worst, i]
                vertices[worst, i] = new[i]
            costs[worst] = new_cost
        else:
            for v in range(dimension + 1):
                for i in range(dimension):
                    vertices[v, i] += (1 - shrinkage) * (vertices[best, i] - vertices[v, i])
                costs[v] = compute_cost(objective, vertices[v], workspace)
            total = vertices.sum(axis=0)
        best, worst, next_worst = _rank_vertices(costs)
    return vertices[best].copy(), -costs[best]


@compile_kernel
def _rank_vertices(costs: FloatArray) -> tuple[int, int, int]:
    """Return the indices of the best, the worst and the second worst vertex."""
    best, worst, next_worst = (0, 1, 0) if costs[0] <= costs[1] else (1, 0, 1)
    for v in range(2, len(costs)):
        if costs[v] < costs[best]:
            best = v
        if costs[v] >= costs[worst]:
            worst, next_worst = v, worst
        elif costs[v] >= costs[next_worst]:
            next_worst = v
    return best, worst, next_worst


@compile_kernel
def _reflect_vertex(
    total: FloatArray, worst: FloatArray, coefficient: float, target: FloatArray
) -> None:
    """Set `target` to centroid + coefficient * (centroid - worst); the centroid omits `worst`."""
    for i in range(len(total)):
        target[i] = (1 + coefficient) * (total[i] - worst[i]) / len(total) - coefficient * worst[i]


@compile_kernel
def _has_converged(vertices: FloatArray, best: int, steps: FloatArray, tolerance: float) -> bool:
    for v in range(len(vertices)):
        for i in range(len(steps)):
            if abs(vertices[v, i] - vertices[best, i]) > tolerance * abs(steps[i]):
                return False
    return True
