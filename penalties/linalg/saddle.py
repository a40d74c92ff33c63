"""The linear system of a Newton step."""

from contextlib import nullcontext
from functools import cache
from threading import Lock

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack
from scipy.sparse.linalg import splu
from threadpoolctl import ThreadpoolController

from polarfit.penalties.arrays import Array, Matrix, dense, scale_rows

_pools_lock = Lock()  # overlapping limits would not be undone in order


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def cholesky(matrix: Array) -> Array | None:
    """The upper factor, by rows, or None if the matrix is not definite.

    NumPy's and SciPy's wheels each bring a BLAS. When short calls alternate between them, the idle threads of one spin
    on the cores that the other needs, so these run on one thread.
    """
    with _pools_lock, _thread_pools().limit(limits=1, user_api="blas") if 60 < len(matrix) < 2500 else nullcontext():
        factor, failed = lapack.dpotrf(matrix.T, lower=True)
    return None if failed else factor.T


def cholesky_solve(factor: Array, right: Array) -> Array:
    return blas.dtrsv(factor.T, blas.dtrsv(factor.T, right, lower=True), lower=True, trans=True)


def _solve_dense(P: Array, J: Array, softness: Array, right: Array) -> Array:
    if not len(right):
        return right
    if not len(J) and (factor := cholesky(P)) is not None:
        return cholesky_solve(factor, right)
    try:
        return np.linalg.solve(np.block([[P, J.T], [J, -softness]]), right)
    except np.linalg.LinAlgError:
        return np.full(len(right), np.nan)


def _solve_sparse(P: Matrix, J: Matrix, softness: Matrix, right: Array) -> Array:
    try:
        if not J.shape[0]:
            return factor_definite(P).solve(right)
        return splu(sparse.block_array([[P, J.T], [J, -softness]], format="csc")).solve(right)
    except RuntimeError:
        return np.full(len(right), np.nan)


def factor_definite(matrix: Matrix) -> Matrix:
    """A sparse factorization that keeps the symmetry of a positive definite matrix."""
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def solve_saddle(
    T: Matrix, G: Matrix, radial: Matrix, softness: Matrix, damping: float, force: Array, target: Array
) -> tuple[Array, Array]:
    """Solve for the step d and the multipliers m, with some a. They are NaN if the system is singular.

    (T'T + damping) d + G'm = force,     G d - radial a - softness m = target,     radial'm = 0.
    """
    (height, width), rays = G.shape, radial.shape[1]
    if not width + height:
        return np.zeros(0), np.zeros(0)
    softness, size = softness.tocsr(), width + rays
    diagonal, J = softness.diagonal(), sparse.hstack([G, -radial], format="csr") if rays else G
    # A row that is soft enough can be eliminated without losing the damping in round-off.
    orthogonal = sparse.issparse(T) and (np.diff(T.tocsr().indptr) <= 1).all()
    least_curvature = damping + (T.power(2).sum(axis=0).min(initial=1) if orthogonal else 0)
    soft = (np.diff(softness.indptr) == 1) & (diagonal * least_curvature > 1e-15)
    if sparse.issparse(T) and T.nnz > 0.1 * T.shape[0] * width:
        T = dense(T)
    order, filled = size + np.count_nonzero(~soft), J.nnz + (T.nnz if sparse.issparse(T) else width * min(T.shape))
    is_dense = order <= 300 or (order <= 8000 and filled > 0.05 * order * order)
    if is_dense:
        J = dense(J) if J.nnz > 0.1 * height * size or height * size < 20_000 else J
    else:
        soft &= np.diff(J.indptr) <= 50
    # Very soft rows that stay would mislead the pivoting, so they are scaled down.
    kept, scale = np.flatnonzero(~soft), 1 / np.sqrt(np.maximum(diagonal[~soft], 1))
    eliminated, weights = J[np.flatnonzero(soft)], 1 / diagonal[soft]
    P, rows = eliminated.T @ scale_rows(weights, eliminated), scale_rows(scale, J[kept])
    lead = np.concatenate([force, np.zeros(rays)]) + eliminated.T @ (weights * target[soft])
    hard = scale_rows(scale, scale_rows(scale, softness[kept][:, kept]).T) if len(kept) else np.zeros((0, 0))
    # The Gram matrix squares T's condition number, which matters once the damping is below its round-off.
    if sparse.issparse(T) or (damping > 1e-13 and (is_dense or len(T) >= width)):
        gram, T = T.T @ T, np.zeros((0, width))
    else:
        gram, T = sparse.csr_array((width, width)), np.linalg.qr(T, mode="r") if len(T) > width else T
    right, T = np.concatenate([lead, scale * target[kept], np.zeros(len(T))]), np.pad(T, ((0, 0), (0, rays)))
    if is_dense:
        P, corner = dense(P), np.eye(len(kept) + len(T))
        P[:width, :width] += dense(gram)
        P[np.arange(width), np.arange(width)] += damping
        corner[: len(kept), : len(kept)] = dense(hard)
        solution = _solve_dense(P, np.vstack([dense(rows), T]), corner, right)
    else:
        gram = sparse.csr_array(gram) + damping * sparse.eye_array(width)
        gram.resize((size, size))
        corner = sparse.block_diag([hard, sparse.eye_array(len(T))])
        solution = _solve_sparse(P + gram, sparse.vstack([rows, sparse.csr_array(T)]), corner, right)
    multipliers = np.empty(height)
    multipliers[soft] = weights * (eliminated @ solution[:size] - target[soft])
    multipliers[kept] = scale * solution[size : size + len(kept)]
    return solution[:width], multipliers
