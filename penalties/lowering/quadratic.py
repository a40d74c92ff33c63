"""The root of a semidefinite matrix, with a rank that does not depend on the units of its variables."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from polarfit.penalties.arrays import EPS, Matrix, dense, scale_rows
from polarfit.penalties.sizes import dense_within_limit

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


def _sparse_cholesky(unit: Matrix) -> Root | None:
    """The root, if the rows that are not 0 are clearly independent. Otherwise only pivoting can find the rank."""
    empty = unit.diagonal() == 0
    try:
        lu = splu((unit + sparse.diags_array(empty * 1.0)).tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0)
    except RuntimeError:  # it is exactly singular
        return None
    pivots = lu.U.diagonal().real
    if pivots.min() <= _SLOP or (lu.perm_r != lu.perm_c).any():
        return None
    factor = sparse.csr_array(lu.L @ sparse.diags_array(np.sqrt(pivots)))[lu.perm_r]
    return Root(sparse.diags_array(~empty * 1.0) @ factor, float(pivots.min()))


def semidefinite_root(matrix: Matrix, name: str) -> Root:
    """Only directions that cannot be told from round-off are taken to be null."""
    matrix = dense(matrix) if matrix.shape[0] <= _SMALL else matrix
    scales = np.sqrt(np.abs(matrix.diagonal()))
    shrink = 1 / np.where(scales > 0, scales, 1)
    unit, round_off = scale_rows(shrink, scale_rows(shrink, matrix).T).T, 4 * EPS * len(scales)
    if abs(unit - unit.conj().T).max() > _SLOP:
        raise ValueError(f"{name} must be a symmetric matrix")
    unit = (unit + unit.conj().T) / 2
    if not (sparse.issparse(unit) and (root := _sparse_cholesky(unit))):
        advice = "with a root R of it, write R.T @ Ball(k) or cp.sum_squares(R @ u)"
        unit = dense_within_limit(unit, f"{name} is not positive definite, so it", advice)
        root = _pivoted_cholesky(unit, round_off)
    if abs(unit - root.factor @ root.factor.conj().T).max() > _SLOP or (abs(unit) @ (scales == 0)).any():
        raise ValueError(f"{name} must be positive semidefinite, but has a negative eigenvalue")
    return Root(scale_rows(scales, root.factor), root.thinnest)
