"""Sparse systems [[P, J'], [J, -S]] with P and S positive semidefinite."""

from collections.abc import Callable
from functools import cache

import numpy as np
import qdldl
from scipy import linalg, sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from polarfit.penalties.arrays import Array, Matrix, largest, scale_rows
from polarfit.penalties.sizes import MOST_DENSE

Solve = Callable[[Array], Array]

# With this on the diagonal every order of elimination works, and about half of the digits survive it.
_STATIC_PIVOT = 1e-8
# GMRES restores the others, and aims at this relative residual.
_AIM = 1e-13
# Each iteration recovers about one direction that the static pivots hide, at a small part of a factorization's cost.
_MOST_ITERATIONS = 20
# In a system of unit size, a residual above the certificate's tolerance means that a pivot has broken down.
_BREAKDOWN = 1e-10
# With this many rows of J for each column, most are redundant, and pivoting among them fills a square of their number.
_TALL = 5


def singular(right: Array) -> Array:
    return np.full(len(right), np.nan)


def factor_unpivoted(K: Matrix) -> Solve:
    """L D L' in the order of least fill, as an interior-point method factors. It takes dense rows in its stride."""
    return qdldl.Solver(sparse.triu(K, format="csc"), upper=True).solve


def _lu(K: Matrix) -> Solve:
    if not sparse.issparse(K):
        factors, pivots, failed = lapack.dgetrf(K.T)
        return singular if failed else lambda right: lapack.dgetrs(factors, pivots, right)[0]
    try:
        return splu(K.tocsc()).solve
    except RuntimeError:
        return singular


def _checked_lu(K: Matrix) -> Solve:
    """Redundant rows of equal entries can cancel a pivot exactly, and its regularization with it.

    The residual shows that. The system is then rescaled at random, so that its entries no longer cancel exactly.
    """
    first = _lu(K)

    @cache
    def rescaled() -> Solve:
        scale = np.random.default_rng(0).uniform(1, 2, K.shape[0])
        second = _lu(scale_rows(scale, scale_rows(scale, K).T))
        return lambda right: scale * second(scale * right)

    def solve(right: Array) -> Array:
        def residual(found: Array) -> float:
            return float(np.nan_to_num(largest(K @ found - right), nan=np.inf))

        if residual(found := first(right)) <= _BREAKDOWN * max(1.0, largest(right)):
            return found
        return min(found, rescaled()(right), key=residual)

    return solve


def factor_dense(P: Array, J: Array, S: Array) -> Solve:
    return _checked_lu(np.block([[P, J.T], [J, -S]]))


def _factor_tall(P: Matrix, J: Matrix, softness: Array) -> Solve:
    """For a diagonal S. With J's rows weighted to one softness s and J = Q R, what remains is [[P, R'], [R, -s I]]."""
    (count, _), least = P.shape, softness.min()
    order = np.argsort(softness)  # heavy rows first keep the factorization accurate in the light ones
    weights = np.sqrt(least / softness[order])
    Q, R = linalg.qr(scale_rows(weights, J.tocsr()[order]).toarray(order="F"), True, mode="economic")
    reduced = factor_dense(P.toarray(), R, least * np.eye(count))

    def solve(right: Array) -> Array:
        target = weights * right[count:][order]
        solution = reduced(np.r_[right[:count], along := target @ Q])
        unmet = target - Q @ along
        unmet -= Q @ (unmet @ Q)  # again, since dividing by s magnifies what is left along Q
        found = np.r_[solution[:count], np.empty(len(order))]
        found[count + order] = weights * (Q @ solution[count:] - unmet / least)
        return found

    return solve


def factor_pivoted(K: Matrix, positive: int) -> Solve:
    """Stable however small P, which has `positive` rows, and S are. Pivoting fills the factors, unless S is empty."""
    K, height = K.tocsc(), K.shape[0] - positive
    if 0 < _TALL * positive < height <= MOST_DENSE / positive and (S := -K[positive:, positive:]).nnz == height:
        return _factor_tall(K[:positive, :positive], K[positive:, :positive], S.diagonal())
    if height:
        return _checked_lu(K)
    try:
        return splu(K, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve
    except RuntimeError:
        return singular


def _gmres(K: Matrix, approximate: Solve, right: Array, accuracy: float) -> Array:
    """Flexible GMRES, which keeps the preconditioned vectors, and so tolerates the round-off in them."""
    size = np.linalg.norm(right)
    basis, trials = np.zeros((2, _MOST_ITERATIONS + 1, len(right)))
    hessenberg, first = np.zeros((_MOST_ITERATIONS + 1, _MOST_ITERATIONS)), np.eye(_MOST_ITERATIONS + 1)[0]
    basis[0], last = right / size, np.inf
    for count in range(1, _MOST_ITERATIONS + 1):
        trials[count - 1] = approximate(basis[count - 1])
        image = K @ trials[count - 1]
        for _ in range(2):
            along = basis[:count] @ image
            image -= along @ basis[:count]
            hessenberg[:count, count - 1] += along
        hessenberg[count, count - 1] = length = np.linalg.norm(image)
        if not np.isfinite(length):
            return singular(right)
        weights = np.linalg.lstsq(hessenberg[:, :count], first)[0]
        residual = float(np.linalg.norm(hessenberg[:, :count] @ weights - first))
        if residual <= _AIM or not length or accuracy > residual > last / 2:
            break
        basis[count], last = image / length, residual
    return size * (weights @ trials[:count])


def factor_static(K: Matrix, positive: int, accuracy: float) -> Solve:
    """A factorization with static pivots, refined by GMRES. P has `positive` rows.

    If this leaves a relative residual over `accuracy`, the system is factored again with pivoting.
    """
    K, signs = K.tocsc(), np.where(np.arange(K.shape[0]) < positive, 1.0, -1.0)
    shift = sparse.diags_array(signs * np.maximum(_STATIC_PIVOT - signs * K.diagonal(), 0))
    try:
        approximate = factor_unpivoted(K + shift)
    except (RuntimeError, ValueError):  # a pivot cancelled to 0
        return factor_pivoted(K, positive)
    pivoted: Solve | None = None

    def solve(right: Array) -> Array:
        nonlocal pivoted
        if pivoted is None:
            found = _gmres(K, approximate, right, accuracy) if right.any() else right
            if np.linalg.norm(K @ found - right) <= accuracy * np.linalg.norm(right):
                return found
            pivoted = factor_pivoted(K, positive)
        return pivoted(right)

    return solve
