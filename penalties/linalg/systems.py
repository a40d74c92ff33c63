"""Positive definite systems that are solved many times, with new values on one pattern."""

from functools import partial

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix, dense
from polarfit.penalties.linalg import dissection, frontal
from polarfit.penalties.linalg.quasidefinite import Solve
from polarfit.penalties.linalg.saddle import cholesky, cholesky_solve

# Woodbury's matrix leaves out variables that together add less than this to the identity. Those are the ones that the
# penalty holds at 0, and the error is that of a Hessian which is off by this share.
_NEGLIGIBLE = 1e-5
# Up to this order everything is dense. Woodbury's identity pays from this order, and this many times the root's rows.
_SMALL, _WOODBURY_ORDER, _WOODBURY_RATIO = 100, 250, 1.5
# Past this multiple of the variables in the root, the hidden ones are worth a sparse factor.
_MOSTLY_HIDDEN = 1.5


def _solver(matrix: Array) -> Solve:
    factor = cholesky(matrix)
    return partial(np.multiply, np.nan) if factor is None else partial(cholesky_solve, factor)


class DenseSystem:
    """H + root'root + A, where only A changes.

    Attributes:
        base: the values of the fixed part. Entry (i, j) of A's upper triangle is added at `slots(i, j)`.
        storage: the number of entries in the factor.
    """

    def __init__(self, H: Matrix, root: Array) -> None:
        self.count, self._H, self.storage = H.shape[0], dense(H), H.shape[0] ** 2
        self.set_root(root)

    def set_root(self, root: Array) -> bool:
        """Whether the root could be replaced."""
        self.base = (self._H + root.T @ root).ravel()
        return True

    def slots(self, rows: Array, columns: Array) -> Array:
        return rows * self.count + columns

    def factor(self, values: Array, rows: Array) -> Solve:
        """A solver with rows'rows added too. It gives NaN if the matrix is not definite."""
        matrix = values.reshape(self.count, self.count)
        return _solver(matrix + rows.T @ rows if len(rows) else matrix)


class SparseSystem:
    """The same for a sparse H and A, whose entries are at `places` and on the diagonal, and a root with few rows."""

    def __init__(self, H: Matrix, root: Array, places: Array) -> None:
        H, count = sparse.triu(H), H.shape[0]
        places = np.hstack([places, H.coords, [np.arange(count)] * 2])
        half = sparse.csr_array((np.ones(places.shape[1], dtype=bool), places), shape=H.shape)
        graph = half + half.T
        self._order, begins = dissection.dissect(graph.indptr.astype(np.intp), graph.indices.astype(np.intp))
        # Within a front, the variables that the root lacks go first, so that substitution leaves their rows at 0.
        self._order = self._order[np.lexsort((np.any(root[:, self._order], axis=0), np.cumsum(begins >= 0)))]
        self._place, self._root = np.argsort(self._order), np.ascontiguousarray(root.T[self._order])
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

    def set_root(self, root: Array) -> bool:
        if fits := root.T.shape == self._root.shape:
            self._root = np.ascontiguousarray(root.T[self._order])
        return fits

    def _reordered(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        rows, columns = self._place[rows], self._place[columns]
        return np.minimum(rows, columns), np.maximum(rows, columns)

    def slots(self, rows: Array, columns: Array) -> Array:
        return self._slots[self._reordered(rows, columns)]

    def factor(self, values: Array, rows: Array) -> Solve:
        U, fronts = np.empty(self.storage), self._fronts
        frontal.factor(fronts, *self._pattern, values, U)
        low_rank = np.hstack([self._root, rows.T[self._order]]) if len(rows) else self._root.copy()
        if low_rank.size:
            frontal.forward_columns(fronts, U, low_rank)
            root, more = np.hsplit(low_rank, [count := self._root.shape[1]])
            felt = low_rank[np.einsum("ij,ij->i", root, root) > _NEGLIGIBLE / len(root)]
            capacitance = felt.T @ felt
            if more.size:  # these reach variables that the root does not
                capacitance[count:] = more.T @ low_rank
                capacitance[:, count:] = capacitance[count:].T.copy()
            capacitance.flat[:: len(capacitance) + 1] += 1
            correction = _solver(capacitance)

        def solve(right: Array) -> Array:
            frontal.substitute(fronts, U, x := right[self._order], True)
            if low_rank.size:  # Woodbury's identity
                x -= low_rank @ correction(x @ low_rank)
            frontal.substitute(fronts, U, x, False)
            return x[self._place]

        return solve


def system_for(H: Matrix, root: Array, places: Array, lead: int) -> DenseSystem | SparseSystem:
    """The cheaper kind, given that the root has entries only in its first `lead` columns."""
    if H.shape[0] <= _SMALL or places.shape[1] > H.shape[0] ** 2 / 4:
        return DenseSystem(H, root)
    if not len(root) or (lead > _WOODBURY_RATIO * len(root) and H.shape[0] > _WOODBURY_ORDER):
        return SparseSystem(H, root, places)
    if H.shape[0] < _MOSTLY_HIDDEN * lead:
        return DenseSystem(H, root)
    gram = sparse.csr_array(root[:, :lead].T @ root[:, :lead])
    gram.resize(H.shape)
    return SparseSystem(H + gram, root[:0], places)
