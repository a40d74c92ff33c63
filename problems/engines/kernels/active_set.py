"""An active-set method for a quadratic plus a weighted l1 penalty, on an updated Cholesky factor.

The factor U is upper triangular, with U'U equal to H on the variables order[:k].
"""

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.compiling import compiled
from polarfit.problems.engines.kernels.vectors import backward, delete, dot, forward, subtract

# A dependent column gets this squared pivot. The next step then runs along the dependency until a variable is 0.
_LEAST_PIVOT = 1e-13


@compiled
def precondition(U: Array, order: Array, k: int, vector: Array) -> None:
    """Solve in place on the factored variables."""
    gathered = np.empty(k)
    for i in range(k):
        gathered[i] = vector[order[i]]
    forward(U, k, gathered)
    backward(U, k, gathered)
    for i in range(k):
        vector[order[i]] = gathered[i]


@compiled
def _append(H: Array, U: Array, order: Array, k: int, j: int, column: Array, force: bool) -> bool:
    for i in range(k):
        column[i] = H[j, order[i]]
    forward(U, k, column)
    pivot = H[j, j] - dot(column[:k], column[:k])
    if pivot < 1e-8 * H[j, j] and not force:
        return False
    for i in range(k):
        U[i, k] = column[i]
    U[k, k], order[k] = np.sqrt(max(pivot, _LEAST_PIVOT * H[j, j])), j
    return True


@compiled
def synchronize(H: Array, U: Array, order: Array, k: int, x: Array) -> int:
    """Make the factor cover exactly the nonzero variables, and return their number."""
    scratch, covered = np.zeros(len(x) + 1), np.zeros(len(x))
    for position in range(k - 1, -1, -1):
        covered[order[position]] = 1
        if x[order[position]] == 0:
            delete(U, order, k, position, scratch.reshape(-1, 1))
            k -= 1
    for j in range(len(x)):
        if x[j] != 0 and not covered[j]:
            k += _append(H, U, order, k, j, scratch, k >= 0)
    return k


@compiled
def minimize(
    H: Array, U: Array, order: Array, k: int, x: Array, force: Array, lower: Array, upper: Array, tolerance: Array
) -> int:
    """Minimize the quadratic with Hessian H and gradient -force at x, plus sum_j max(lower_j x_j, upper_j x_j).

    x, force and the factor, which must cover the nonzero variables, are updated. Returns the factor's size.
    """
    count = len(x)
    sign, settled, urge = np.zeros(count), np.empty(count), np.empty(count)
    carried, step = np.zeros(count + 1), np.empty(count + 1)
    for j in range(count):
        sign[j], settled[j] = np.sign(x[j]), x[j]
    for _ in range(20 * count):
        # Newton steps on the active variables. `carried` is U'^-1 times their imbalance.
        for i in range(k):
            j = order[i]
            carried[i] = force[j] - (upper[j] if sign[j] > 0 else lower[j])
        forward(U, k, carried)
        while k:
            for i in range(k):
                step[i] = carried[i]
            backward(U, k, step)
            length, blocked = 1.0, -1
            for i in range(k):
                j = order[i]
                if sign[j] * step[i] < 0 and lower[j] < upper[j] and -x[j] / step[i] <= length:
                    length, blocked = -x[j] / step[i], i
            for i in range(k):
                j = order[i]
                x[j] += length * step[i]
                carried[i] *= 1 - length
            # A variable that ends within round-off of 0 is at its knot.
            for i in range(k if blocked < 0 else 0):
                j = order[i]
                if abs(x[j]) * H[j, j] <= 0.5 * tolerance[j]:
                    blocked = i
            if blocked < 0:
                break
            x[order[blocked]] = sign[order[blocked]] = 0
            delete(U, order, k, blocked, carried.reshape(-1, 1))
            k -= 1
        moved = False
        for j in range(count):
            if x[j] != settled[j]:
                subtract(force, x[j] - settled[j], H[j, :count])
                settled[j], moved = x[j], True
        if _ and not moved:
            break
        for j in range(count):
            excess = max(force[j] - upper[j], lower[j] - force[j])
            urge[j] = excess * excess / H[j, j] if sign[j] == 0 and excess > tolerance[j] and H[j, j] > 0 else 0.0
        before = k
        for _attempt in range(3 + min(k // 8, 12)):
            best = 0
            for j in range(count):
                if urge[j] > urge[best]:
                    best = j
            if urge[best] == 0 or not _append(H, U, order, k, best, step, k == before):
                break
            sign[best], urge[best], k = 1.0 if force[best] > upper[best] else -1.0, 0.0, k + 1
            if U[k - 1, k - 1] ** 2 < 1e-8 * H[best, best]:
                break
        if k == before:
            break
    return k
