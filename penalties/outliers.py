"""Entries that dwarf the rest of their column, such as a code for a missing value."""

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix, dense, largest

# One huge entry must not set the size against which the others are measured. This much over the median is ordinary.
ORDINARY_SPREAD = 100.0
# Outliers stand this far above the largest of the other entries.
_JUMP = 1e4
# Where one small entry can make a tier, the gap must be wider than chance makes it.
_TIER_JUMP = 1e6
# If the others themselves span more than this, the column is a long tail, and has no bulk.
_WIDEST_BULK = 1e5
# Entries below this share of the largest may be the round-off of zeros. They are, if they are tiny in any units too.
_DUST = 1e-12
# A column is examined if its root mean square is this many times the geometric mean of a sample of its entries.
_SUSPECT, _SAMPLE = 30.0, 48


def without_dust(sizes: Array) -> Array:
    """Magnitudes in the user's units, with 0 in place of those that look like the round-off of zeros."""
    top = largest(sizes)
    return np.where(sizes < min(_DUST * top, 1 / (top or 1.0)), 0.0, sizes)


def ordinary_top(sizes: Array) -> float:
    """The greatest size, unless that is far above the median of those that are not 0."""
    top = largest(sizes)
    if 2 * np.count_nonzero(sizes > top / ORDINARY_SPREAD) >= np.count_nonzero(sizes):
        return top
    return ORDINARY_SPREAD * float(np.median(sizes[sizes != 0]))


def lowest_tier(sizes: Array, jump: float = _JUMP) -> float:
    """The greatest size below the first wide gap among those that are not 0, however few lie below it."""
    top = largest(sizes)
    if top <= jump * sizes.min(where=sizes > 0, initial=np.inf):
        return top
    ordered = np.sort(sizes[sizes > 0])
    return float(ordered[:-1].min(where=ordered[1:] > jump * ordered[:-1], initial=top))


def outlying(values: Array) -> Array:
    """Which values belong to a minority that is far larger than all the others."""
    sizes = without_dust(np.abs(values))
    sizes = sizes[sizes != 0]
    if 2 * np.count_nonzero(sizes > sizes.max(initial=0) / _JUMP) > len(sizes):
        return np.zeros(len(values), dtype=bool)
    sizes.sort()
    upper = sizes[(len(sizes) - 1) // 2 :]
    jumps = np.flatnonzero(upper[1:] > _JUMP * upper[:-1])
    if len(jumps) and upper[jumps[0]] <= _WIDEST_BULK * upper[0]:
        return np.abs(values) > upper[jumps[0]]
    return np.zeros(len(values), dtype=bool)


def in_tiers(values: Array) -> bool:
    """Whether some values dwarf others across a wide gap, whichever are the majority."""
    sizes = without_dust(np.abs(values))
    return lowest_tier(sizes, _TIER_JUMP) < largest(sizes)


def _log_means(X: Matrix) -> tuple[Array, Array]:
    """For each column, the mean log of its nonzero magnitudes, and their number."""
    if sparse.issparse(X):
        logs, counts = X.copy(), np.diff(X.indptr)
        logs.data = np.log(np.abs(X.data) + (X.data == 0))
    else:
        logs, counts = np.log(np.abs(X) + (X == 0)), np.count_nonzero(X, axis=0)
    return logs.sum(axis=0) / np.maximum(counts, 1), counts


def outliers_by_column(X: Matrix, weights: Array, squares: Array) -> dict[int, Array]:
    """The rows of the outliers in each column that has any, given the columns' weighted sums of squares."""
    if sparse.issparse(X):
        typical, counts = _log_means(X)
    else:
        typical, seen = _log_means(X[:: 1 + len(X) // _SAMPLE])
        typical[seen < 3], counts = _log_means(X[:, seen < 3])[0], np.full(X.shape[1], len(X))
    suspects = np.flatnonzero(np.sqrt(squares / weights.mean()) > _SUSPECT * np.exp(typical) * np.sqrt(counts))
    rows = (np.flatnonzero(outlying(dense(X[:, [j]])[:, 0] * (weights > 0))) for j in suspects)
    return {j: found for j, found in zip(suspects.tolist(), rows) if len(found)}
