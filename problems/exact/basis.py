"""Least squares on a changing set of columns, by an updated QR factorization."""

import numpy as np
from scipy.linalg import lapack, qr_delete

from polarfit.penalties.arrays import Array

# A unit column this close to the span of the others is taken to lie in it.
DEPENDENT = 1e-11


class Basis:
    """Independent columns of G, which have unit norm, and the residual of y on them."""

    def __init__(self, G: Array, y: Array) -> None:
        self.G, self.y, self.residual = G, y, y.copy()
        capacity = min(min(G.shape), 64)
        self._Q, self._R = np.zeros((len(y), capacity), order="F"), np.zeros((capacity, capacity), order="F")
        self._z, self._members = np.zeros(min(G.shape)), np.zeros(min(G.shape), dtype=np.intp)
        self.size = 0

    @property
    def members(self) -> Array:
        return self._members[: self.size]

    def add(self, j: int) -> bool:
        """Add a column, unless it depends on the members."""
        k = self.size
        if k == len(self._z):
            return False
        if k == len(self._R):
            more = min(k, len(self._z) - k)
            self._Q = np.asfortranarray(np.pad(self._Q, ((0, 0), (0, more))))
            self._R = np.asfortranarray(np.pad(self._R, (0, more)))
        Q, column = self._Q[:, :k], self.G[:, j]
        along = column @ Q
        rest = column - Q @ along
        if rest @ rest < 0.1:  # cancellation has left some of the span in it
            again = rest @ Q
            along, rest = along + again, rest - Q @ again
        if (length := np.sqrt(rest @ rest)) <= DEPENDENT:
            return False
        rest /= length
        self._Q[:, k], self._R[:k, k], self._R[k, k] = rest, along, length
        self._z[k], self._members[k] = rest @ self.residual, j
        self.residual = self.residual - self._z[k] * rest
        self.size += 1
        return True

    def remove(self, position: int) -> None:
        k = self.size = self.size - 1
        self._members[position:k] = self._members[position + 1 : k + 1]
        if position < k:
            Q, R = self._Q[:, : k + 1], self._R[: k + 1, : k + 1]
            Q, R = qr_delete(Q, R, position, which="col", overwrite_qr=True, check_finite=False)
            if not np.may_share_memory(Q, self._Q) or not np.may_share_memory(R, self._R):
                self._Q[:, :k], self._R[:k, :k] = Q[:, :k], R[:k]
        self._z[:k] = self.y @ self._Q[:, :k]
        self.residual = self.y - self._Q[:, :k] @ self._z[:k]

    def coefficients(self) -> Array:
        k = self.size
        return lapack.dtrtrs(self._R[:, :k], self._z[:k], lda=len(self._R))[0] if k else np.zeros(0)
