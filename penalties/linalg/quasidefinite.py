"""Sparse systems [[P, J'], [J, -S]] with P and S positive semidefinite."""

from collections.abc import Callable

import numpy as np
import qdldl
from scipy import sparse
from scipy.sparse.linalg import splu

from polarfit.penalties.arrays import Array, Matrix

Solve = Callable[[Array], Array]

# With this on the diagonal every order of elimination works, and about half of the digits survive it.
_STATIC_PIVOT = 1e-8
# GMRES restores the others, and aims at this relative residual.
_AIM = 1e-13
# Each iteration recovers about one direction that the static pivots hide, at a small part of a factorization's cost.
_MOST_ITERATIONS = 20


def singular(right: Array) -> Array:
    return np.full(len(right), np.nan)


def factor_pivoted(K: Matrix, definite: bool = False) -> Solve:
    """Stable however small P and S are. Pivoting fills the factors, and a `definite` matrix does without it."""
    symmetric = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    try:
        return splu(K.tocsc(), **(symmetric if definite else {})).solve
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
        residual = np.linalg.norm(hessenberg[:, :count] @ weights - first)
        if residual <= _AIM or not length or accuracy > residual > last / 2:
            break
        basis[count], last = image / length, residual
    return size * (weights @ trials[:count])


def factor_static(K: Matrix, positive: int, accuracy: float) -> Solve:
    """L D L' in the order of least fill, as an interior-point method factors. P has `positive` rows.

    If this leaves a relative residual over `accuracy`, the system is factored again with pivoting.
    """
    K, signs = K.tocsc(), np.where(np.arange(K.shape[0]) < positive, 1.0, -1.0)
    shift = sparse.diags_array(signs * np.maximum(_STATIC_PIVOT - signs * K.diagonal(), 0))
    try:
        approximate = qdldl.Solver(sparse.triu(K + shift, format="csc"), upper=True).solve
    except (RuntimeError, ValueError):  # a pivot cancelled to 0
        return factor_pivoted(K)
    pivoted: Solve | None = None

    def solve(right: Array) -> Array:
        nonlocal pivoted
        if pivoted is None:
            found = _gmres(K, approximate, right, accuracy) if right.any() else right
            if np.linalg.norm(K @ found - right) <= accuracy * np.linalg.norm(right):
                return found
            pivoted = factor_pivoted(K)
        return pivoted(right)

    return solve
