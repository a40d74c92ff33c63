"""A ridge 0.5 b'Q b whose Q is no multiple of the identity."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from polarfit.penalties.arrays import EPS, Array, Matrix, Sparse, as_matrix, as_scale, as_weights, frozen
from polarfit.penalties.labels import in_order, read_named, square
from polarfit.penalties.lowering.quadratic import semidefinite_root

# With more edges than this for each variable, a Cholesky factor is the smaller root.
_MOST_EDGES = 30


class RidgeMatrix(NamedTuple):
    """Q as the user gave it, a vector or a matrix, and an R with R'R = Q on all the working coefficients."""

    given: Matrix
    root: Sparse

    def plus(self, ridge: float) -> Matrix:
        """A copy of Q + ridge I, in the form in which Q came."""
        Q = self.given
        if Q.ndim == 1:
            return frozen(Q + ridge)
        total = Q + ridge * sparse.eye_array(Q.shape[0], format="csr")
        return total if sparse.issparse(total) else frozen(total)


def _diagonal_root(diagonal: Array) -> Sparse:
    return sparse.diags_array(np.sqrt(diagonal), format="csr")[diagonal > 0]


def _graph_root(Q: Sparse) -> Sparse | None:
    """A row for each edge, if Q is diagonally dominant like a Laplacian. That needs no factorization."""
    edges, diagonal = sparse.triu(Q, 1, format="coo"), Q.diagonal()
    excess = 2 * diagonal - abs(Q).sum(axis=1)
    round_off = 4 * EPS * np.diff(Q.indptr) * np.abs(diagonal)
    if (Q != Q.T).nnz or (excess < -round_off).any() or edges.nnz > _MOST_EDGES * len(diagonal):
        return None
    sizes, rows = np.sqrt(np.abs(edges.data)), np.tile(np.arange(edges.nnz), 2)
    entries = np.r_[sizes, np.sign(edges.data) * sizes], (rows, np.r_[edges.row, edges.col])
    by_edge = sparse.csr_array(entries, shape=(edges.nnz, len(diagonal)))
    return sparse.vstack([by_edge, _diagonal_root(np.where(excess > round_off, excess, 0.0))], format="csr")


def read_ridge(ridge: Any, p: int, outputs: int, names: pd.Index | None) -> tuple[float, RidgeMatrix | None]:
    """The multiple of the identity, or else the matrix. One of order p applies to each output."""
    if isinstance(ridge, float) or not (table := read_named(ridge)).shape:
        return as_scale(ridge, "ridge"), None
    order = table.shape[0]
    if table.shape not in [(size,) * sides for size in (p, p * outputs) for sides in (1, 2)]:
        raise ValueError(f"ridge must be a number, a vector of length {p} or a {p} x {p} matrix, not {table.shape}")
    names = names if order == p else None
    if len(table.shape) == 1:
        Q = as_weights(in_order(table, names, "ridge", 0, or_position=True), "ridge", infinite=False)
        entries = sparse.diags_array(Q, format="csr")
    else:
        table = in_order(square(table), names, "ridge", 0, or_position=True)
        table = in_order(table, table.rows, "ridge", 1)
        entries = sparse.csr_array(Q := as_matrix(table, "ridge"))
    if not (entries != (first := float(entries[0, 0])) * sparse.eye_array(order)).nnz and first >= 0:
        return first, None
    if (root := _graph_root(entries)) is None:
        root = sparse.csr_array(semidefinite_root(Q, "ridge").factor.T)
    if order < p * outputs:
        root = sparse.kron(root, sparse.eye_array(outputs), format="csr")
    return 0.0, RidgeMatrix(Q, root)
