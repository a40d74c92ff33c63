"""The root of a semidefinite matrix, with a rank that does not depend on the units of its variables."""

from typing import NamedTuple

import numpy as np
from cvxpy.utilities.linalg import sparse_cholesky
from scipy import linalg, sparse

from polarfit.penalties.arrays import EPS, Matrix, dense

# On a unit diagonal, asymmetry or negative curvature this small comes from computing the matrix.
_SLOP = 1e-10
# Up to this order a sparse matrix is quick to factor densely, with the pivoting that reveals its rank.
_SMALL = 2000


class Root(NamedTuple):
    """The matrix is factor @ factor^H. `thinnest` is the least pivot that was kept, on a unit diagonal."""

    factor: Matrix
    thinnest: float


def _pivoted_cholesky(unit: Matrix, round_off: float) -> Root:
    triangle, order, rank, _ = linalg.get_lapack_funcs("pstrf", [unit])(unit, tol=round_off, lower=True)
    factor = np.tril(triangle[:, :rank])[np.argsort(order)] if rank else np.zeros((len(unit), 1))
    return Root(factor, float(np.abs(np.diag(triangle)[:rank]).min(initial=1.0)) ** 2)


def _sparse_cholesky(unit: Matrix) -> Root:
    _, triangle, order = sparse_cholesky(sparse.csc_array(unit))
    triangle = sparse.csr_array(triangle)
    return Root(triangle[order], float(abs(triangle).max(axis=0).min()) ** 2)


def semidefinite_root(matrix: Matrix, name: str) -> Root:
    """Only directions that cannot be told from round-off are taken to be null."""
    matrix = dense(matrix) if matrix.shape[0] <= _SMALL else matrix
    scales = np.sqrt(np.abs(matrix.diagonal()))
    shrink = sparse.diags_array(1 / np.where(scales > 0, scales, 1))
    unit, round_off = shrink @ matrix @ shrink, 4 * EPS * len(scales)
    if abs(unit - unit.conj().T).max() > _SLOP:
        raise ValueError(f"{name} must be a symmetric matrix")
    unit = (unit + unit.conj().T) / 2
    root = _sparse_cholesky(unit) if sparse.issparse(unit) else _pivoted_cholesky(unit, round_off)
    left_over = abs(unit - root.factor @ root.factor.conj().T).max()
    if left_over > _SLOP or (abs(unit) @ (scales == 0)).any():
        raise ValueError(f"{name} must be positive semidefinite, but has a negative eigenvalue")
    # The sparse factorization drops small pivots by a rule of its own.
    thinnest = min(root.thinnest, left_over) if sparse.issparse(unit) and left_over > round_off else root.thinnest
    return Root(sparse.diags_array(scales) @ root.factor, thinnest)
