"""An active-set method for a quadratic plus a weighted l1 penalty, on an updated Cholesky factor.

The factor U is upper triangular, with U'U equal to H on the variables order[:k].
"""

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.compiling import compiled, inner
from polarfit.penalties.linalg.vectors import backward, delete, dot, forward, subtract_rows

# A dependent column gets this squared pivot. The next step then runs along the dependency until a variable is 0.
LEAST_PIVOT = 1e-13
# Below this squared pivot a column enters alone, since with others the direction of that dependency would be lost.
_NEARLY_DEPENDENT = 1e-8
# This many variables enter at once, or a thirtieth of a larger factor. More would mostly have to leave again.
_MOST_ENTERING = 15


@compiled
def precondition(U: Array, order: Array, k: int, vector: Array) -> None:
    """Solve in place on the factored variables."""
    gathered = np.empty(k)
    for i in range(k):
        gathered[i] = vector[order[i]]
    forward(U, k, gathered.reshape(1, -1))
    backward(U, k, gathered)
    for i in range(k):
        vector[order[i]] = gathered[i]


@inner
def _append(H: Array, U: Array, order: Array, k: int, entering: Array, force: bool) -> int:
    """Add variables to the factor, and return its size. Unless forced, a nearly dependent one must enter alone."""
    columns, old = np.empty((len(entering), k + len(entering))), k
    for row in range(len(entering)):
        for i in range(k):
            columns[row, i] = H[entering[row], order[i]]
    forward(U, k, columns)
    for row in range(len(entering)):
        j, column = entering[row], columns[row]
        for i in range(old, k):
            column[i] = (H[j, order[i]] - dot(columns[i - old, :i], column[:i])) / columns[i - old, i]
        pivot = H[j, j] - dot(column[:k], column[:k])
        alone = pivot < _NEARLY_DEPENDENT * H[j, j] and not force
        if alone and row:
            break
        column[k], order[k], k = np.sqrt(max(pivot, LEAST_PIVOT * H[j, j])), j, k + 1
        if alone:
            break
    for i in range(k):
        for j in range(max(i, old), k):
            U[i, j] = columns[j - old, i]
    return k


@compiled
def synchronize(H: Array, U: Array, order: Array, k: int, x: Array) -> int:
    """Make the factor cover exactly the nonzero variables, and return their number."""
    scratch, covered = np.zeros(len(x) + 1), np.zeros(len(x))
    for position in range(k - 1, -1, -1):
        covered[order[position]] = 1
        if x[order[position]] == 0:
            delete(U, order, k, position, scratch.reshape(-1, 1))
            k -= 1
    entering, count = np.empty(len(x), np.intp), 0
    for j in range(len(x)):
        if x[j] != 0 and not covered[j]:
            entering[count], count = j, count + 1
    return _append(H, U, order, k, entering[:count], k >= 0) if count else k


@compiled
def minimize(
    H: Array, U: Array, order: Array, k: int, x: Array, force: Array, lower: Array, upper: Array, tolerance: Array
) -> int:
    """Minimize the quadratic with Hessian H and gradient -force at x, plus sum_j max(lower_j x_j, upper_j x_j).

    x, force and the factor, which must cover the nonzero variables, are updated. Returns the factor's size.
    """
    count = len(x)
    sign, settled, urge, listed = np.zeros(count), np.empty(count), np.empty(count), np.empty(count, np.intp)
    carried, step, entering = (
        np.zeros(count + 1),
        np.empty(count + 1),
        np.empty(k // 30 if k > 30 * _MOST_ENTERING else _MOST_ENTERING, np.intp),
    )
    for j in range(count):
        sign[j], settled[j] = np.sign(x[j]), x[j]
    for _ in range(20 * count):
        # Newton steps on the active variables. `carried` is U'^-1 times their imbalance.
        for i in range(k):
            j = order[i]
            carried[i] = force[j] - (upper[j] if sign[j] > 0 else lower[j])
        forward(U, k, carried.reshape(1, -1))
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
        moved = 0
        for j in range(count):
            listed[moved], step[moved] = j, x[j] - settled[j]
            moved, settled[j] = moved + (x[j] != settled[j]), x[j]
        subtract_rows(force, step, H, listed[:moved])
        if _ and not moved:
            break
        before, wanted, waiting = k, 0, 0
        for j in range(count):
            excess = max(force[j] - upper[j], lower[j] - force[j])
            if excess > tolerance[j] and sign[j] == 0 and H[j, j] > 0:
                listed[waiting], urge[waiting], waiting = j, excess * excess / H[j, j], waiting + 1
        while wanted < min(waiting, 3 + k // 8, len(entering)):
            best = 0
            for at in range(waiting):
                if urge[at] > urge[best]:
                    best = at
            entering[wanted], urge[best], wanted = listed[best], -1.0, wanted + 1
        if not wanted:
            break
        k = _append(H, U, order, k, entering[:wanted], k < 0)
        for j in order[before:k]:
            sign[j] = 1.0 if force[j] > upper[j] else -1.0
    return k
