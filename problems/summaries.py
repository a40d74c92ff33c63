"""Least squares from summaries of the data.

The squared loss sees [1 X y] only through its triangular factor. A few weighted rows with the same factor
therefore give the same fits, paths, degrees of freedom and tests.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from polarfit.penalties.arrays import Array, as_array, as_count, as_scale, as_vector, largest
from polarfit.problems.data import check_rows, read_matrix


class StandIn(NamedTuple):
    X: Array
    y: Array
    weights: Array
    observations: int


def _stand_in(root: Array, means: Array, total_weight: float, observations: int, p: int) -> StandIn:
    """Rows whose weighted means are `means`, and whose centred Gram matrix is root'root."""
    count = len(root) + 1
    rows = means + np.sqrt(count / total_weight) * linalg.helmert(count).T @ root
    return StandIn(rows[:, :p], rows[:, p:], np.full(count, total_weight / count), observations)


def is_dask(array: Any) -> bool:
    return hasattr(array, "__dask_graph__")


def from_dask(X: Any, y: Any, sample_weight: Any) -> StandIn:
    """One pass of a tall-skinny QR, which holds a few chunks in memory at a time."""
    import dask
    import dask.array as da

    if not isinstance(X, da.Array) or X.ndim != 2 or np.isnan(X.shape).any():
        raise ValueError("X must be a two-dimensional Dask array with known chunk sizes; see compute_chunk_sizes")
    (n, p), chunks = X.shape, (X.chunks[0], -1)
    check_rows(n, y=y, sample_weight=sample_weight)
    ones = da.ones((n, 1), chunks=chunks)
    table = da.hstack([ones, X, da.asarray(y).reshape(n, -1).rechunk(chunks)]).rechunk(chunks)
    if table.dtype.kind != "f":
        raise TypeError(f"X and y must hold real numbers, not {table.dtype}")
    weights = ones if sample_weight is None else da.asarray(sample_weight).reshape(n, 1).rechunk(chunks)
    R, count, lightest = dask.compute(
        da.linalg.tsqr(table * da.sqrt(abs(weights)))[1], (weights > 0).sum(), weights.min()
    )
    if lightest < 0 or not count:
        raise ValueError("sample_weight must not be negative, or zero for every observation")
    if not (finite := np.isfinite(R).all(axis=0)).all():
        first = np.argmin(finite) - 1
        raise ValueError(
            f"{'sample_weight' if first < 0 else 'y' if first >= p else f'column {first} of X'} has NaN or inf"
        )
    # What is left of a constant column is round-off.
    root = R[1:, 1:] * (np.linalg.norm(R[1:, 1:], axis=0) > 1e-13 * np.abs(R[0, 1:]))
    return _stand_in(root, R[0, 1:] / R[0, 0], R[0, 0] ** 2, int(count), p)


def from_sums(XtX: Any, Xty: Any, yty: float, n: int, X_sum: Any, y_sum: Any) -> StandIn:
    gram, n = read_matrix(XtX, "XtX"), as_count(n, "n")
    p = gram.shape[0]
    if gram.shape != (p, p) or largest(gram - gram.T) > 1e-9 * largest(gram):
        raise ValueError(f"XtX must be a symmetric matrix, and has shape {gram.shape}")
    cross = as_vector(Xty, "Xty", p)
    joint = np.block([[gram, cross[:, None]], [cross, as_scale(yty, "yty")]])
    means = np.zeros(p + 1) if X_sum is None else np.append(as_vector(X_sum, "X_sum", p), as_array(y_sum, "y_sum")) / n
    raw, joint = np.diag(joint), joint - n * np.outer(means, means)
    varies = np.abs(np.diag(joint)) > 1e-14 * raw
    if (lost := varies & (np.abs(np.diag(joint)) < 1e-6 * raw)).any():
        raise ValueError(
            f"the mean of column {np.argmax(lost)} dwarfs its spread, so its sums have lost their digits; centre it"
        )
    norms = np.sqrt(np.abs(np.diag(joint))) * varies
    scale = np.divide(1, norms, out=np.zeros(p + 1), where=varies)
    values, vectors = np.linalg.eigh(joint * np.outer(scale, scale))
    noise = 1e-15 * (p + 1) * max(1, largest(raw * scale**2))
    if values[0] < -max(1e-8, 10 * noise):
        raise ValueError("XtX, Xty and yty cannot come from one data set: together they are not positive semidefinite")
    return _stand_in((vectors * np.sqrt(values * (values > noise))).T * norms, means, n, n, p)
