"""Expectation propagation (Minka, 2001) between response maps and a Gaussian shape prior.

A point's offset from the mean shape is x = U b + e, with b ~ N(0, I) and e ~ N(0, residual_variance
I). Each map is approximated by a Gaussian *site*, which is refitted against its *cavity*: the
posterior without that site.

A point's vectors and symmetric matrices are tuples of three, which numba keeps in registers. In
2-D the third axis is padding: it is never coupled to the other two.
"""

import numpy as np

from napari_clm.core.frozen_model import FloatArray, IntArray
from napari_clm.methods.jit import approximate_exp, compile_kernel

ITERATION_COUNT = 3
DAMPING = 0.72  # The fraction of each update that is applied, since sites update in parallel.
GRID_VARIANCE = 0.2  # In map elements squared: the peak width that discretization hides.
MIN_SITE_PRECISION = 0.02
TRUST_RADIUS = 3.0  # In map elements: the largest distance from the tilted mean to the site mean.
MAX_JACOBI_ROTATIONS = 15
IDENTITY = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))

Vector = tuple[float, float, float]
Matrix = tuple[Vector, Vector, Vector]


def create_sites(precisions: FloatArray, means: FloatArray) -> FloatArray:
    """Return the (n, 4, 3) sites of isotropic Gaussians with (n,) precisions and (n, ndim) means.

    A site's first three rows are its precision, and the last is its precision times its mean.
    """
    sites = precisions[:, None, None] * np.eye(4, 3)
    sites[:, 3, : means.shape[1]] = precisions[:, None] * means
    return sites


@compile_kernel
def _read_vector(values: FloatArray) -> Vector:
    return values[0], values[1], values[2] if len(values) > 2 else 0.0


@compile_kernel
def _read_matrix(rows: FloatArray) -> Matrix:
    return _read_vector(rows[0]), _read_vector(rows[1]), _read_vector(rows[2])


@compile_kernel
def _combine_vectors(a: float, u: Vector, b: float, v: Vector) -> Vector:
    """Return a u + b v."""
    return a * u[0] + b * v[0], a * u[1] + b * v[1], a * u[2] + b * v[2]


@compile_kernel
def _combine_matrices(a: float, m: Matrix, b: float, n: Matrix) -> Matrix:
    """Return a m + b n."""
    return (
        _combine_vectors(a, m[0], b, n[0]),
        _combine_vectors(a, m[1], b, n[1]),
        _combine_vectors(a, m[2], b, n[2]),
    )


@compile_kernel
def _apply_matrix(m: Matrix, v: Vector) -> Vector:
    return _combine_vectors(1.0, _combine_vectors(v[0], m[0], v[1], m[1]), v[2], m[2])


@compile_kernel
def _add_outer_product(m: Matrix, weight: float, v: Vector) -> Matrix:
    return (
        _combine_vectors(1.0, m[0], weight * v[0], v),
        _combine_vectors(1.0, m[1], weight * v[1], v),
        _combine_vectors(1.0, m[2], weight * v[2], v),
    )


@compile_kernel
def _invert_matrix(m: Matrix) -> Matrix:
    (a, b, c), (_, d, e), (_, _, f) = m
    p, q, r = d * f - e * e, c * e - b * f, b * e - c * d
    s, t, u = a * f - c * c, b * c - a * e, a * d - b * b
    k = 1 / (a * p + b * q + c * r)
    return (k * p, k * q, k * r), (k * q, k * s, k * t), (k * r, k * t, k * u)


@compile_kernel
def _clip_eigenvalues(m: Matrix, minimum: float) -> Matrix:
    """Return `m` with its eigenvalues raised to at least `minimum`, by Jacobi's method."""
    (a, ab, ac), (_, b, bc), (_, _, c) = m
    u, v, w = IDENTITY
    for _ in range(MAX_JACOBI_ROTATIONS):
        if abs(ab) + abs(ac) + abs(bc) <= 1e-10 * (abs(a) + abs(b) + abs(c)):
            break
        # Rotate the first two axes so that `ab` vanishes, then permute the axes cyclically.
        half_gap = (b - a) / 2
        tan = ab / (half_gap + np.copysign(np.sqrt(half_gap**2 + ab**2) + 1e-300, half_gap))
        cos = 1 / np.sqrt(1 + tan * tan)
        sin = tan * cos
        a, b, c = b + tan * ab, c, a - tan * ab
        ab, bc, ac = sin * ac + cos * bc, cos * ac - sin * bc, 0.0
        u, v, w = _combine_vectors(sin, u, cos, v), w, _combine_vectors(cos, u, -sin, v)
    for eigenvalue, eigenvector in ((a, u), (b, v), (c, w)):
        m = _add_outer_product(m, max(minimum - eigenvalue, 0.0), eigenvector)
    return m


@compile_kernel
def _find_maximum(values: FloatArray) -> np.float32:
    """Return the maximum of float32 `values`, compared as integers so that the loop vectorizes."""
    bits, maximum = values.view(np.int32), np.int32(-(2**31))
    for i in range(len(bits)):
        maximum = max(maximum, np.int32(bits[i] ^ ((bits[i] >> 31) & 0x7FFFFFFF)))
    return np.int32(maximum ^ ((maximum >> 31) & 0x7FFFFFFF)).view(np.float32)


@compile_kernel
def _compute_tilted_moments(
    response: FloatArray,
    gain: float,
    positions: FloatArray,
    precision: Matrix,
    mean: Vector,
    workspace: FloatArray,
) -> tuple[Vector, Matrix]:
    """Return the mean and covariance of exp(gain * response) times a Gaussian at `mean`."""
    xs, ys, zs = positions[0], positions[1], positions[2]
    (pxx, pxy, pxz), (_, pyy, pyz), (_, _, pzz) = precision
    a, b, c = np.float32(pxx / 2), np.float32(pxy), np.float32(pxz)
    d, e, f = np.float32(pyy / 2), np.float32(pyz), np.float32(pzz / 2)
    x0, y0, z0 = np.float32(mean[0]), np.float32(mean[1]), np.float32(mean[2])
    for i in range(len(response)):
        dx, dy, dz = xs[i] - x0, ys[i] - y0, zs[i] - z0
        distance = dx * (a * dx + b * dy + c * dz) + dy * (d * dy + e * dz) + f * dz * dz
        workspace[i] = np.float32(gain) * response[i] - distance
    maximum = _find_maximum(workspace)
    total = sx = sy = sz = sxx = sxy = sxz = syy = syz = szz = np.float32(0)
    for i in range(len(response)):
        weight = approximate_exp(workspace[i] - maximum)
        wx, wy, wz = weight * xs[i], weight * ys[i], weight * zs[i]
        total, sx, sy, sz = total + weight, sx + wx, sy + wy, sz + wz
        sxx, sxy, sxz = sxx + wx * xs[i], sxy + wx * ys[i], sxz + wx * zs[i]
        syy, syz, szz = syy + wy * ys[i], syz + wy * zs[i], szz + wz * zs[i]
    k = 1 / np.float64(total)
    mean = (k * sx, k * sy, k * sz)
    moments = (k * sxx, k * sxy, k * sxz), (k * sxy, k * syy, k * syz), (k * sxz, k * syz, k * szz)
    return mean, _add_outer_product(moments, -1.0, mean)


@compile_kernel
def _compute_posterior(
    basis: FloatArray, effective_sites: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return V, such that V.T @ V is the posterior covariance of U b, and the posterior mean."""
    rank, ndim = basis.shape[0], basis.shape[1] // len(effective_sites)
    weighted = np.empty_like(basis)
    precision_mean = np.empty(basis.shape[1])
    for i in range(len(effective_sites)):
        for axis in range(ndim):
            precision_mean[ndim * i + axis] = effective_sites[i, 3, axis]
            a, b, c = _read_vector(effective_sites[i, axis])  # In 2-D, c is 0.
            first, last = np.uint64(ndim * i), np.uint64(ndim * i + ndim - 1)
            second, column = np.uint64(ndim * i + 1), np.uint64(ndim * i + axis)
            for k in range(rank):
                weighted[k, column] = (
                    a * basis[k, first] + b * basis[k, second] + c * basis[k, last]
                )
    precision = weighted @ basis.T
    for k in range(rank):
        precision[k, k] += 1
    cholesky_factor = np.linalg.cholesky(precision)
    covariance_factor = weighted
    for k in range(rank):  # Forward substitution: numba has no triangular solve.
        row = covariance_factor[k]
        for i in range(len(row)):
            row[i] = basis[k, i]
        for j in range(k):
            previous_row, coefficient = covariance_factor[j], cholesky_factor[k, j]
            for i in range(len(row)):
                row[i] -= coefficient * previous_row[i]
        for i in range(len(row)):
            row[i] /= cholesky_factor[k, k]
    return covariance_factor, (covariance_factor @ precision_mean) @ covariance_factor


@compile_kernel
def run_expectation_propagation(
    basis: FloatArray,
    residual_variance: FloatArray,
    sites: FloatArray,
    landmark_indices: IntArray,
    responses: FloatArray,
    positions: FloatArray,
    centers: FloatArray,
    steps: FloatArray,
    gains: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Refit `sites` in place, and return the posterior over the points.

    Parameters
    ----------
    basis : (rank, ndim * n) ndarray
        U transposed.
    residual_variance : (n,) ndarray
    sites : (n, 4, 3) ndarray
        See `create_sites`.
    landmark_indices : (m,) int ndarray
        The point that each map belongs to. Other sites are not changed.
    responses : (m, elements) float32 ndarray
        Flattened maps of log-likelihoods.
    positions : (3, elements) float32 ndarray
        From `maps.list_element_positions`.
    centers, steps, gains : ndarray
        Each map's center (m, ndim), element spacing (m,) and weight (m,).

    Returns
    -------
    mean : (n, ndim) ndarray
        Of x.
    covariance_factor : (rank, ndim * n) ndarray
        V such that V.T @ V is the covariance of U b.
    """
    count, ndim = len(sites), centers.shape[1]
    workspace, effective_sites = np.empty(responses.shape[1], np.float32), np.empty_like(sites)
    padding = ((0.0, 0.0, 0.0), (0.0, 0.0, 0.0), (0.0, 0.0, 3.0 - ndim))

    def compute_shrinkage(i: int) -> Matrix:
        """Return (I + variance * site)^-1, by which marginalizing e scales site `i`."""
        site = _read_matrix(sites[i])
        return _invert_matrix(_combine_matrices(1.0, IDENTITY, residual_variance[i], site))

    for iteration in range(ITERATION_COUNT + 1):
        for i in range(count):
            shrinkage = compute_shrinkage(i)
            for row in range(4):
                values = _apply_matrix(shrinkage, _read_vector(sites[i, row]))
                for axis in range(3):
                    effective_sites[i, row, axis] = values[axis]
        covariance_factor, mean = _compute_posterior(basis, effective_sites)
        if iteration == ITERATION_COUNT:
            break
        for index, i in enumerate(landmark_indices):
            if gains[index] == 0:
                continue
            covariance, first = padding, ndim * i
            for k in range(len(covariance_factor)):
                third = covariance_factor[k, first + 2] if ndim == 3 else 0.0
                mode = (covariance_factor[k, first], covariance_factor[k, first + 1], third)
                covariance = _add_outer_product(covariance, 1.0, mode)
            marginal, effective_site = _invert_matrix(covariance), effective_sites[i]
            cavity = _combine_matrices(1.0, marginal, -1.0, _read_matrix(effective_site))
            cavity_covariance = _invert_matrix(_clip_eigenvalues(cavity, 1e-6))
            weighted_mean = _apply_matrix(marginal, _read_vector(mean[first : first + ndim]))
            cavity_mean = _apply_matrix(
                cavity_covariance,
                _combine_vectors(1.0, weighted_mean, -1.0, _read_vector(effective_site[3])),
            )
            cavity = _invert_matrix(
                _combine_matrices(1.0, cavity_covariance, residual_variance[i], IDENTITY)
            )

            step, center = steps[index], _read_vector(centers[index])
            map_mean, map_covariance = _compute_tilted_moments(
                responses[index],
                gains[index],
                positions,
                _combine_matrices(step**2, cavity, 0.0, IDENTITY),
                _combine_vectors(1 / step, cavity_mean, -1 / step, center),
                workspace,
            )
            tilted_mean = _combine_vectors(1.0, center, step, map_mean)
            tilted = _invert_matrix(
                _combine_matrices(step**2, map_covariance, GRID_VARIANCE * step**2, IDENTITY)
            )
            gradient = _apply_matrix(cavity, _combine_vectors(1.0, tilted_mean, -1.0, cavity_mean))
            # Bound the site precision below, so that the site mean stays within TRUST_RADIUS of
            # the tilted mean. Without the bound, parallel site updates can diverge.
            gradient_norm = np.sqrt(gradient[0] ** 2 + gradient[1] ** 2 + gradient[2] ** 2)
            min_precision = max(
                MIN_SITE_PRECISION * gains[index], gradient_norm / (TRUST_RADIUS * step)
            )
            site = _clip_eigenvalues(_combine_matrices(1.0, tilted, -1.0, cavity), min_precision)
            weighted_mean = _combine_vectors(1.0, _apply_matrix(site, tilted_mean), 1.0, gradient)
            for row, values in enumerate((*site, weighted_mean)):
                for axis in range(3):
                    sites[i, row, axis] += DAMPING * (values[axis] - sites[i, row, axis])

    points = np.empty((count, ndim))
    for i in range(count):
        model_mean = _read_vector(mean[ndim * i : ndim * (i + 1)])
        values = _combine_vectors(1.0, model_mean, residual_variance[i], _read_vector(sites[i, 3]))
        values = _apply_matrix(compute_shrinkage(i), values)
        for axis in range(ndim):
            points[i, axis] = values[axis]
    return points, covariance_factor
