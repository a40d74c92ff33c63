"""The linear system of a Newton step."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from threading import Lock

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack
from threadpoolctl import ThreadpoolController

from polarfit.penalties.arrays import Array, Matrix, dense, scale_rows
from polarfit.penalties.linalg.iterative import Gram, conjugate_gradients
from polarfit.penalties.linalg.quasidefinite import Solve, factor_dense, factor_pivoted, factor_static
from polarfit.penalties.sizes import MOST_DENSE

# A Newton step with this relative residual still gains as many digits.
INEXACT = 1e-5
# Between these orders a Cholesky factorization is long enough to start threads, and too short to repay them.
_ONE_THREAD = range(61, 2500)
# LAPACK beats a sparse factorization up to this order, or from this share of nonzeros, without and with pivoting.
_SMALL_ORDER, _FILLED, _FILLED_IF_PIVOTED = 300, 0.15, 0.05
# A product of matrices is quicker dense from this share of nonzeros, or below this many entries.
_DENSE_SHARE, _FEW_ENTRIES = 0.1, 20_000
# Eliminating a row fills a square of its length, so longer ones stay in a sparse system.
_LONGEST_ELIMINATED = 50
# A row is eliminated if its softness times the least curvature exceeds this, so that round-off spares the curvature.
_LEAST_SOFTNESS = 1e-15
# The Gram matrix T'T squares the condition number, which matters once the damping is near its round-off.
_LEAST_GRAM_DAMPING = 1e-13

_pools_lock = Lock()  # overlapping limits would not be undone in order


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def cholesky(matrix: Array) -> Array | None:
    """The upper factor, by rows, or None if the matrix is not definite.

    NumPy's and SciPy's wheels each bring a BLAS. When short calls alternate between them, the idle threads of one spin
    on the cores that the other needs, so these run on one thread.
    """
    with _pools_lock, _thread_pools().limit(limits=1, user_api="blas") if len(matrix) in _ONE_THREAD else nullcontext():
        factor, failed = lapack.dpotrf(matrix.T, lower=True)
    return None if failed else factor.T


def cholesky_solve(factor: Array, right: Array) -> Array:
    return blas.dtrsv(factor.T, blas.dtrsv(factor.T, right, lower=True), lower=True, trans=True)


def _factor_dense(P: Array, J: Array, softness: Array) -> Solve:
    if not len(P) + len(J):
        return np.copy
    if not len(J) and (factor := cholesky(P)) is not None:
        return partial(cholesky_solve, factor)
    return factor_dense(P, J, softness)


def _split_root(T: Matrix, damping: float, is_dense: bool) -> tuple[Matrix, Matrix]:
    """T'T as a Gram matrix plus the square of some rows, which stay in the system with their residuals as variables."""
    width = T.shape[1]
    if sparse.issparse(T):
        long = (np.diff(T.indptr) > _LONGEST_ELIMINATED) & (not is_dense)
        short, rows = (T[~long], T[long]) if long.any() else (T, np.zeros((0, width)))
        return short.T @ short, rows
    if damping > _LEAST_GRAM_DAMPING and (is_dense or len(T) >= width):
        return T.T @ T, T[:0]
    return sparse.csr_array((width, width)), np.linalg.qr(T, mode="r") if len(T) > width else T


def factor_saddle(
    T: Matrix, G: Matrix, radial: Matrix, softness: Matrix, damping: float, accuracy: float = INEXACT
) -> Callable[[Array, Array], tuple[Array, Array]]:
    """The map from (descent, target) to the step d and the multipliers m. They are NaN if the system is singular.

        (T'T + damping) d + G'm = descent,     G d - radial a - softness m = target,     radial'm = 0.

    `accuracy` is the relative residual that will do. 0 asks for pivoting, which alone resolves the directions in which
    the right side is at round-off.
    """
    if isinstance(T, Gram):
        root = sparse.diags_array(np.sqrt(T.diagonal), format="csr")
        return conjugate_gradients(T, factor_saddle(root, G, radial, softness, damping, accuracy))
    (height, width), rays = G.shape, radial.shape[1]
    if not width + height:
        return lambda descent, target: (descent, target)
    softness, size = softness.tocsr(), width + rays
    diagonal, J = softness.diagonal(), sparse.hstack([G, -radial], format="csr") if rays else G
    T = T.tocsr() if sparse.issparse(T) else T
    orthogonal = sparse.issparse(T) and (np.diff(T.indptr) <= 1).all()
    least_curvature = damping + (T.power(2).sum(axis=0).min(initial=1) if orthogonal else 0)
    soft = (np.diff(softness.indptr) == 1) & (diagonal * least_curvature > _LEAST_SOFTNESS)
    if sparse.issparse(T) and T.nnz > _DENSE_SHARE * T.shape[0] * width:
        T = dense(T)
    order, filled = size + np.count_nonzero(~soft), J.nnz + (T.nnz if sparse.issparse(T) else width * min(T.shape))
    share = _FILLED if accuracy else _FILLED_IF_PIVOTED
    is_dense = order <= _SMALL_ORDER or order * order <= min(MOST_DENSE, filled / share)
    if is_dense:
        J = dense(J) if J.nnz > _DENSE_SHARE * height * size or height * size < _FEW_ENTRIES else J
    else:
        soft &= np.diff(J.indptr) <= _LONGEST_ELIMINATED
    # Very soft rows that stay would mislead the pivoting, so they are scaled down.
    kept, scale = np.flatnonzero(~soft), 1 / np.sqrt(np.maximum(diagonal[~soft], 1))
    eliminated, weights = J[np.flatnonzero(soft)], 1 / diagonal[soft]
    P, rows = eliminated.T @ scale_rows(weights, eliminated), scale_rows(scale, J[kept])
    hard = scale_rows(scale, scale_rows(scale, softness[kept][:, kept]).T) if len(kept) else np.zeros((0, 0))
    gram, T = _split_root(T, damping, is_dense)
    if is_dense:
        P, corner = dense(P), np.eye(len(kept) + len(T))
        P[:width, :width] += dense(gram)
        P[np.arange(width), np.arange(width)] += damping
        corner[: len(kept), : len(kept)] = dense(hard)
        solve = _factor_dense(P, np.vstack([dense(rows), np.pad(T, ((0, 0), (0, rays)))]), corner)
    else:
        gram, T = sparse.csr_array(gram) + damping * sparse.eye_array(width), sparse.csr_array(T)
        gram.resize((size, size))
        T.resize((T.shape[0], size))
        rows, corner = sparse.vstack([rows, T]), sparse.block_diag([hard, sparse.eye_array(T.shape[0])])
        K = sparse.block_array([[P + gram, rows.T], [rows, -corner]], format="csc")
        solve = factor_static(K, size, accuracy) if accuracy else factor_pivoted(K, size)

    def solve_for(descent: Array, target: Array) -> tuple[Array, Array]:
        lead = np.concatenate([descent, np.zeros(rays)]) + eliminated.T @ (weights * target[soft])
        solution = solve(np.concatenate([lead, scale * target[kept], np.zeros(T.shape[0])]))
        multipliers = np.empty(height)
        multipliers[soft] = weights * (eliminated @ solution[:size] - target[soft])
        multipliers[kept] = scale * solution[size : size + len(kept)]
        return solution[:width], multipliers

    return solve_for
