"""Positive definite systems that are solved many times, with new values on one pattern."""

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix, dense
from polarfit.penalties.linalg import dissection, frontal
from polarfit.penalties.linalg.saddle import cholesky, cholesky_solve


def _solve_definite(matrix: Array, right: Array) -> Array:
    factor = cholesky(matrix)
    return right * np.nan if factor is None else cholesky_solve(factor, right)


class DenseSystem:
    """H + root'root + A, where only A changes.

    Attributes:
        base: the values of the fixed part. Entry (i, j) of A's upper triangle is added at `slots(i, j)`.
        storage: the number of entries in the factor.
    """

    def __init__(self, H: Matrix, root: Array) -> None:
        self.count, self.base = H.shape[0], (dense(H) + root.T @ root).ravel()
        self.storage = len(self.base)

    def slots(self, rows: Array, columns: Array) -> Array:
        return rows * self.count + columns

    def solve(self, values: Array, right: Array) -> Array:
        """The solution, or NaN if the matrix is not definite."""
        return _solve_definite(values.reshape(self.count, self.count), right)


class SparseSystem:
    """The same for a sparse H and A, whose entries are at `places` and on the diagonal, and a root with few rows."""

    def __init__(self, H: Matrix, root: Array, places: Array) -> None:
        H, count = sparse.triu(H), H.shape[0]
        places = np.hstack([places, H.coords, [np.arange(count)] * 2])
        half = sparse.csr_array((np.ones(places.shape[1], dtype=bool), places), shape=H.shape)
        graph = half + half.T
        self._order, begins = dissection.dissect(graph.indptr.astype(np.intp), graph.indices.astype(np.intp))
        self._place, self._root = np.argsort(self._order), root[:, self._order]
        upper = sparse.csr_array((half.data, self._reordered(*half.tocoo().coords)), shape=H.shape)
        self._pattern = upper.indptr.astype(np.intp), upper.indices.astype(np.intp)
        self._slots = sparse.csr_array((np.arange(upper.nnz), upper.indices, upper.indptr), shape=H.shape)
        self.base = np.zeros(upper.nnz)
        if H.nnz:
            self.base[self.slots(*H.coords)] = H.data

        starts = np.append(np.flatnonzero(begins >= 0), count)
        begins, heights = begins[starts[:-1]], np.diff(starts)
        offsets, borders = dissection.borders(*self._pattern, starts, begins)
        shift = np.repeat(np.arange(len(heights)) * count, np.diff(offsets))
        panels = np.append(0, np.cumsum(heights * (heights + np.diff(offsets))))
        self._fronts = starts, begins, offsets, np.sort(borders + shift) - shift, panels
        self.storage = int(panels[-1])

    def _reordered(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        rows, columns = self._place[rows], self._place[columns]
        return np.minimum(rows, columns), np.maximum(rows, columns)

    def slots(self, rows: Array, columns: Array) -> Array:
        return self._slots[self._reordered(rows, columns)]

    def solve(self, values: Array, right: Array) -> Array:
        factor, rows = np.empty(self.storage), np.empty((len(self._root) + 1, len(right)))
        rows[:-1], rows[-1] = self._root, right[self._order]
        frontal.factor(self._fronts, *self._pattern, values, factor)
        frontal.substitute(self._fronts, factor, rows, True)
        if len(root := rows[:-1]):  # Woodbury's identity
            rows[-1] -= _solve_definite(np.eye(len(root)) + root @ root.T, root @ rows[-1]) @ root
        frontal.substitute(self._fronts, factor, rows[-1:], False)
        return rows[-1, self._place]


def system_for(H: Matrix, root: Array, places: Array, lead: int) -> DenseSystem | SparseSystem:
    """The cheaper kind, given that the root has entries only in its first `lead` columns."""
    if H.shape[0] <= 100:
        return DenseSystem(H, root)
    if not len(root) or lead > max(2.5 * len(root), 500):
        return SparseSystem(H, root, places)
    if H.shape[0] < 1.5 * lead:
        return DenseSystem(H, root)
    gram = sparse.csr_array(root[:, :lead].T @ root[:, :lead])
    gram.resize(H.shape)
    return SparseSystem(H + gram, root[:0], places)
