"""Least squares on a changing set of unit columns, by an updated QR factorization."""

from typing import NamedTuple

import numpy as np

from polarfit.penalties.arrays import Array, aligned_zeros
from polarfit.penalties.linalg.triangular import assign, backward, delete, dot, project_out, subtract

# A unit column this close to the span of the others is taken to lie in it.
DEPENDENT = 1e-11


class Basis(NamedTuple):
    """The first `size[0]` members are independent columns, and `residual` is what they leave of y.

    Each row of Q holds one orthonormal vector, and at its far end y's component along it.
    """

    Q: Array
    R: Array
    members: Array
    size: Array
    residual: Array

    @classmethod
    def empty(cls, y: Array, columns: int) -> "Basis":
        most = min(len(y), columns)
        members, size = np.zeros(most, dtype=np.intp), np.zeros(1, dtype=np.intp)
        return cls(aligned_zeros(most, len(y) + 1), np.empty((most, most)), members, size, y.copy())


def add(basis: Basis, j: int, column: Array) -> bool:
    """Add a column, unless it depends on the members."""
    Q, R, members, size, residual = basis
    k, length = size[0], 0.0
    if k == len(members):
        return False
    rest, along, total = Q[k, : len(column)], np.empty(k), np.zeros(k)
    assign(rest, 1.0, column)
    for _ in range(2):
        project_out(Q, k, rest, along)
        subtract(total, -1.0, along)
        length = dot(rest, rest) ** 0.5
        if length > 0.2:  # otherwise cancellation has left some of the span in it
            break
    if length <= DEPENDENT:
        return False
    assign(rest, 1 / length, rest)
    assign(R[:k, k], 1.0, total)
    R[k, k], Q[k, -1], members[k], size[0] = length, dot(rest, residual), j, k + 1
    subtract(residual, Q[k, -1], rest)
    return True


def remove(basis: Basis, position: int) -> None:
    Q, R, members, size, residual = basis
    delete(R, members, size[0], position, Q)
    size[0] -= 1
    subtract(residual, -Q[size[0], -1], Q[size[0], : len(residual)])


def coefficients(basis: Basis, out: Array) -> None:
    assign(out[: basis.size[0]], 1.0, basis.Q[: basis.size[0], -1])
    backward(basis.R, basis.size[0], out)
