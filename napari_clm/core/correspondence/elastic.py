"""Elastic matching of one closed curve to a template curve, preserving the order of points."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter1d

from napari_clm.core.correspondence.curves import (
    Curve,
    compute_perimeter,
    compute_tangents,
    interpolate_curve,
)
from napari_clm.core.frozen_model import FloatArray, IntArray

NODE_COUNT = 160  # Equally spaced on the template.
OVERSAMPLING = 5  # Candidate positions on the curve for each node.
MAX_OFFSET = 80  # In candidates: a node slides by at most a tenth of the perimeter.
STEPS = np.arange(1, 3 * OVERSAMPLING + 1)  # The candidates from one node to the next.
WRAP_NODE_COUNT = 16  # Repeated at both ends, so that the open path closes.
KERNEL_WIDTHS = (1.5, 0.7, 0.4)  # Of the warp in each iteration, in RMS radii of the template.
WARP_REGULARIZATION = 3.0
DISTANCE_SCALE = 0.02  # The distance that costs 1, as a fraction of the perimeter.
TANGENT_WEIGHT = 1.0
STRETCH_WEIGHT = 1.0


class ElasticMatcher:
    """Matches curves to `template`, which has `NODE_COUNT` equally spaced vertices.

    Each iteration warps the template onto the current matches by Gaussian process regression, and
    then rematches by dynamic programming on distance, tangent direction and stretch.
    """

    def __init__(self, template: Curve) -> None:
        self._template = template
        centered = (template - template.mean()) / template.std()
        squared_distances = abs(centered[:, None] - centered) ** 2
        affine_kernel = 100 + (centered[:, None] * centered.conj()).real
        self._smoothers = []
        for width in KERNEL_WIDTHS:
            kernel = affine_kernel + np.exp(-squared_distances / (2 * width**2))
            noise = WARP_REGULARIZATION * np.eye(NODE_COUNT)
            self._smoothers.append(np.linalg.solve(kernel + noise, kernel))

    def match_curve(self, curve: Curve, start: float) -> FloatArray:
        """Return each node's position on `curve`, as increasing fractions of its perimeter.

        `curve` is aligned to the template, and the fraction `start` is near node 0.
        """
        candidate_count = NODE_COUNT * OVERSAMPLING
        candidates = interpolate_curve(curve, start + np.arange(candidate_count) / candidate_count)
        nodes = np.arange(NODE_COUNT) * OVERSAMPLING
        band = (nodes[:, None] + np.arange(-MAX_OFFSET, MAX_OFFSET + 1)) % candidate_count
        positions, tangents = candidates[band], compute_tangents(candidates, OVERSAMPLING)[band]
        scale = DISTANCE_SCALE * compute_perimeter(candidates)
        offsets = np.zeros(NODE_COUNT, int)
        for smoother in self._smoothers:
            displacements = candidates[(nodes + offsets) % candidate_count] - self._template
            warped = self._template + smoother @ displacements.real
            warped += 1j * (smoother @ displacements.imag)
            cosines = (tangents * compute_tangents(warped, 1).conj()[:, None]).real
            distances = abs(positions - warped[:, None]) / scale
            offsets = _find_cheapest_path(distances**2 + TANGENT_WEIGHT * (1 - cosines))
        indices = nodes + gaussian_filter1d(offsets.astype(float), 0.7, mode="wrap")
        # The two ends of the path may cross, if they converged to different offsets.
        steps = np.diff(indices, append=indices[0] + candidate_count).clip(STEPS[0] / 2)
        return start + indices[0] / candidate_count + (np.cumsum(steps) - steps) / steps.sum()


def _find_cheapest_path(costs: FloatArray) -> IntArray:
    """Return each node's offset that minimizes the (nodes, offsets) `costs` plus the stretch."""
    costs = np.pad(costs, ((WRAP_NODE_COUNT, WRAP_NODE_COUNT), (0, 0)), mode="wrap")
    steps = STEPS[::-1]
    stretch_costs = STRETCH_WEIGHT * np.log(steps / OVERSAMPLING)[:, None] ** 2
    margin, width = steps[0] - OVERSAMPLING, costs.shape[1]
    totals = np.full((len(costs), width + len(steps) - 1), np.inf)
    # predecessors[node, k, offset] is the total from which steps[k] leads to `offset`.
    predecessors = sliding_window_view(totals, width, axis=1)
    inner_totals = totals[:, margin : margin + width]
    inner_totals[0] = costs[0]
    for node in range(1, len(costs)):
        inner_totals[node] = (predecessors[node - 1] + stretch_costs).min(axis=0) + costs[node]
    path = [inner_totals[-1].argmin()]
    for node in range(len(costs) - 2, -1, -1):
        step_index = (predecessors[node, :, path[-1]] + stretch_costs[:, 0]).argmin()
        path.append(path[-1] + step_index - margin)
    return np.array(path[::-1])[WRAP_NODE_COUNT:-WRAP_NODE_COUNT] - MAX_OFFSET
