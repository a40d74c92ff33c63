"""Take the directions that the penalty leaves free out of a design."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from polarfit.penalties.arrays import Array, Matrix, dense
from polarfit.penalties.sizes import check_dense

# What is left of a column below this share of the terms that formed it is round-off.
ROUND_OFF = 1e-12
# Against unit rows, a diagonal this small is never a pivot, so the solve is as well conditioned as A itself.
_SMALL_PIVOT = 1e-10


def orthonormal(directions: Matrix) -> Array:
    """A dense basis of their span, which is exactly 0 in the rows where they all are."""
    check_dense(
        directions.shape[0],
        directions.shape[1],
        "a basis of the unpenalized directions",
        "drop some unpenalized columns",
    )
    directions = dense(directions)
    lengths = np.linalg.norm(directions, axis=0)
    return linalg.orth(directions[:, lengths > 0] / lengths[lengths > 0]) * directions.any(axis=1)[:, None]


def free_fits(X: Array, free: Matrix) -> Array:
    """An orthonormal basis of X @ free, whose rank does not depend on the units of the columns."""
    sizes = np.linalg.norm(X, axis=0) @ abs(free)
    left, values, _ = np.linalg.svd(X @ free / np.where(sizes > 0, sizes, 1), full_matrices=False)
    return left[:, values > ROUND_OFF]


def without(basis: Array, values: Array) -> Array:
    """A vector, or each column of a matrix, less its part along an orthonormal basis. If that is all of it, 0."""
    if not basis.shape[1]:
        return values
    rest = values - basis @ (basis.T @ values)
    rest -= basis @ (basis.T @ rest)  # the round-off of the first pass is relative to what it removed
    rest *= np.linalg.norm(rest, axis=0) > 0.01 * ROUND_OFF * np.linalg.norm(values, axis=0)
    return rest


def by_rows(X: Array, A: Matrix) -> Array:
    """W with X b = W A b, for a sparse A with independent rows and an X that is 0 where A is."""
    lengths, (rows, width) = np.sqrt(A.power(2).sum(axis=1)), A.shape
    A = sparse.diags_array(1 / lengths) @ A
    system = sparse.block_array([[_SMALL_PIVOT * sparse.eye_array(width), A.T], [A, None]], format="csc")
    solve, W = splu(system).solve, np.empty((len(X), rows))
    for start in range(0, len(X), 256):
        W[start : start + 256] = solve(np.pad(X[start : start + 256].T, ((0, rows), (0, 0))))[width:].T / lengths
    return W
