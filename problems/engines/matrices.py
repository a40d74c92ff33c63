"""Engines for the graphical lasso and for matrix completion."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, largest

# A relative change this small is round-off.
_ROUND_OFF = 1e-14
# Both are some fifty times what is usual.
_MOST_SWEEPS, _MOST_STEPS = 2000, 20_000
# After this many steps, none of which cuts the move to this share, the iteration has reached its noise.
_MOST_IDLE, _GAIN = 30, 0.7


def precision_by_columns(correlation: Array, bounds: Array) -> Array:
    """Block coordinate ascent on the covariance, one lasso for each column (Friedman, Hastie and Tibshirani)."""
    from polarfit.problems.engines.kernels.sweeps import covariance_sweep

    # Shrinking toward the identity as far as the bounds allow gives a start that is feasible and definite.
    off = ~np.eye(len(bounds), dtype=bool) & (correlation != 0)
    share = (bounds[off] / np.abs(correlation[off])).min(initial=1.0)
    covariance, slopes = correlation * (1 - share * off), np.zeros(bounds.shape)
    for _ in range(_MOST_SWEEPS):
        if not covariance_sweep(correlation, bounds, covariance, slopes) > 3 * _ROUND_OFF:
            break
    precision = (np.eye(len(slopes)) - slopes) / (1 - np.einsum("ij,ij->i", slopes, covariance))[:, None]
    return (precision + precision.T) / 2 * (precision != 0) * (precision.T != 0)


def soft_impute(shape: tuple[int, int], positions: Array, values: Array, lam: float) -> Iterator[Array]:
    """Ever better estimates, by accelerated proximal gradient on factors.

    Each step's matrix is sparse plus low rank, and its leading singular vectors come from one subspace iteration on
    those of the last step.
    """
    from polarfit.problems.engines.kernels.sweeps import sampled_product

    (m, n), order, rng = shape, np.argsort(positions), np.random.default_rng(0)
    positions, y = positions[order], values[order]
    row, column = np.divmod(positions, n)
    residual = sparse.csr_array((y.copy(), (row, column)), shape=shape)
    left, right, seen = np.zeros((m, 0)), np.zeros((n, 0)), np.zeros(len(y))
    old, basis, momentum, steps = (left, right, seen), np.zeros((n, 0)), 1.0, 0
    probes, length, least, idle = rng.normal(size=(n, 8)) / np.sqrt(n), 1.0, np.inf, 0
    earliest = 0
    for done in range(_MOST_STEPS):
        momentum, previous = (1 + np.sqrt(1 + 4 * momentum**2)) / 2, momentum
        weight = (previous - 1) / momentum
        ahead = np.hstack([(1 + weight) * left, -weight * old[0]]), np.hstack([right, old[1]])
        seen_ahead = (1 + weight) * seen - weight * old[2]
        residual.data = length * (y - seen_ahead)
        width = min(left.shape[1] + 6 + left.shape[1] // 4, m, n)
        basis = np.hstack([basis[:, :width], rng.normal(size=(n, max(width - basis.shape[1], 0)))])
        span = np.linalg.qr(residual @ basis + ahead[0] @ (ahead[1].T @ basis))[0]
        basis, singular, turn = np.linalg.svd(residual.T @ span + ahead[1] @ (ahead[0].T @ span), full_matrices=False)
        rank, old = np.count_nonzero(singular > length * lam), (left, right, seen)
        left, right = span @ turn[:rank].T * (singular[:rank] - length * lam), basis[:, :rank]
        seen = sampled_product(left, np.ascontiguousarray(right), row, column)
        # Inner products of whole matrices are estimated from their action on a few fixed vectors.
        now = left @ (right.T @ probes)
        move = now - ahead[0] @ (ahead[1].T @ probes)
        momentum = 1.0 if np.vdot(move, now - old[0] @ (old[1].T @ probes)) < 0 else momentum
        # Moves of low rank spread over all entries, so the loss sees little of them, and allows a longer step.
        felt = np.sum((seen - seen_ahead) ** 2)
        length = np.clip(0.7 * n / 8 * np.sum(move**2) / felt if felt else 1.0, 1.0, 1.3 * length)
        # The certificate measures against the residual, which round-off may put out of reach.
        size = largest(move) / length
        least, idle = (size, 0) if size < _GAIN * least else (least, idle + 1)
        steps = steps + 1 if size <= _ROUND_OFF * largest(y - seen) else 0
        at_noise = rank and idle > _MOST_IDLE and size <= _ROUND_OFF * max(largest(y), largest(now))
        if done >= earliest and (steps > (3 if rank else 100) or at_noise):
            yield left @ right.T
            earliest = done + 10 + done // 3
    yield left @ right.T
