"""Refuse a dense matrix that would exhaust memory, before it is allocated."""

from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix, dense

# 400 MB in double precision. A factorization holds several such arrays, and must fit in 4 GB.
MOST_DENSE = 50_000_000
# A matrix of unknowns takes some 350 bytes an entry in the solver, and four times that in CVXPY.
MOST_UNKNOWNS, MOST_IN_CVXPY = 8_000_000, 2_000_000


def check_dense(rows: int, columns: int, purpose: str, advice: str, limit: int = MOST_DENSE) -> None:
    if int(rows) * int(columns) > limit:
        raise ValueError(
            f"{purpose} needs a dense {rows:,} x {columns:,} matrix, past the limit of {limit:,} entries; {advice}"
        )


def dense_within_limit(matrix: Matrix, purpose: str, advice: str) -> Array:
    """One that is dense already is known to fit."""
    if sparse.issparse(matrix):
        check_dense(matrix.shape[0], matrix.shape[1], purpose, advice)
    return dense(matrix)


def check_semidefinite(side: int) -> None:
    """CVXPY writes a spectral norm of an m x n matrix with a semidefinite block of order m + n."""
    advice = "with nuclear_norm alone, solve, prox and gauge need none"
    check_dense(side, side, "a nuclear or spectral norm in CVXPY", advice, MOST_IN_CVXPY)
