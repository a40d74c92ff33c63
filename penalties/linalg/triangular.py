"""Updates of an upper triangular factor U, of which the first k rows and columns are in use.

These run as they stand on small problems, which then need no compiler. `kernels.vectors` offers them to compiled code.
"""

import numpy as np
from scipy.linalg import lapack

from polarfit.penalties.arrays import Array


def dot(left: Array, right: Array) -> float:
    return float(left.dot(right))


def subtract(target: Array, multiple: float, source: Array) -> None:
    target -= multiple * source


def assign(target: Array, multiple: float, source: Array) -> None:
    np.multiply(source, multiple, target)


def rotate(upper: Array, lower: Array, cosine: float, sine: float) -> None:
    upper[:], lower[:] = cosine * upper + sine * lower, cosine * lower - sine * upper


def project_out(Q: Array, k: int, rest: Array, along: Array) -> None:
    """Take out of `rest` its parts along the first k rows of Q, which are orthonormal on its length."""
    rows = Q[:k, : len(rest)]
    along[:k] = rows @ rest
    rest -= along[:k] @ rows


def backward(U: Array, k: int, vector: Array) -> None:
    """Solve U x = vector in place."""
    if k:
        vector[:k] = lapack.dtrtrs(U[:k].T, vector[:k], lower=True, trans=1)[0]


def delete(U: Array, order: Array, k: int, position: int, carried: Array) -> None:
    """Remove a column, and restore the triangle by rotations that also act on the rows of `carried`."""
    for i in range(k):
        row = U[i, max(position, i - 1) : k]
        for column in range(len(row) - 1):
            row[column] = row[column + 1]
    for i in range(position, k - 1):
        length = np.hypot(U[i, i], U[i + 1, i])
        cosine, sine = U[i, i] / length, U[i + 1, i] / length
        rotate(U[i, i : k - 1], U[i + 1, i : k - 1], cosine, sine)
        rotate(carried[i], carried[i + 1], cosine, sine)
        order[i] = order[i + 1]
