"""Denoise trends. Each engine returns a point for the common polish."""

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from polarfit.penalties.arrays import Array, Matrix, largest
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.solver.program import Point


def linear_trend(y: Array, positions: Array, lam: float, start: Point | None) -> Point:
    """An active-set method on the knots. The multiplier is that of the changes of slope."""
    from polarfit.problems.engines.kernels.trend import add_knots

    x, v, sign = np.zeros(len(y)), np.zeros(len(y)), np.zeros(len(y))
    if start is not None and (previous := largest(start.v)):
        x[:], sign[1:-1] = start.x, np.sign(start.v) * (np.abs(start.v) >= previous * (1 - 1e-13))
    added = len(y)
    for done in range(300):
        if not (added := add_knots(positions, y, lam, x, v, sign, done > 40 or (done > 12 and added < 20))):
            break
    return Point(x, v[1:-1])


def bandwidth(form: NormalForm) -> int | None:
    """The number of diagonals above the main one in A A', if A's rows are short and move steadily to the right."""
    A = form.M
    if form.hidden or not np.diff(A.indptr).all():
        return None
    first, last = np.minimum.reduceat(A.indices, A.indptr[:-1]), np.maximum.reduceat(A.indices, A.indptr[:-1])
    return width if (np.diff(first) > 0).all() and (width := int((last - first).max())) <= 20 else None


def banded(y: Array, D: Matrix, lower: Array, upper: Array, width: int) -> Point:
    """Mehrotra's interior-point method on the dual, min 0.5 ||y - D'v||^2 over a box, with banded solves.

    Each solve uses the system in x and v together, since D D' would square a condition number that grows like n^order.
    """
    (m, n), DT = D.shape, D.T.tocsr()
    order = np.argsort(np.concatenate([np.arange(n), D.indices[D.indptr[:-1]] + width / 2 + 0.25]), kind="stable")
    place, joint = np.argsort(order), sparse.block_array([[sparse.eye_array(n), DT], [D, None]], format="coo")
    row, column = place[joint.row], place[joint.col]
    reach = int(np.abs(row - column).max())
    bands = np.zeros((3 * reach + 1, n + m), order="F")
    bands[2 * reach + row - column, column] = joint.data
    x, v = y.copy(), (lower + upper) / 2
    room, price = np.array([upper - v, v - lower]), np.full((2, m), largest(D @ y) or 1.0)
    sides = np.array([[1.0], [-1.0]])
    for _ in range(80):
        if (gap := np.vdot(room, price)) <= 1e-17 * (y @ y):
            break
        bands[2 * reach, place[n:]] = -(price / room).sum(axis=0)
        factor, pivots, _ = lapack.dgbtrf(bands, reach, reach)
        goal, length = np.zeros((2, m)), 1.0
        for correcting in (False, True):
            right = np.concatenate([y - x - DT @ v, (sides * goal / room).sum(axis=0) - D @ x])
            step = lapack.dgbtrs(factor, reach, reach, right[order], pivots)[0][place]
            d_room = -sides * step[n:]
            d_price = (goal - price * d_room) / room - price
            length = 1 / max(1.0, 1.005 * np.max(-d_room / room), 1.005 * np.max(-d_price / price))
            if not correcting:
                reached = np.vdot(room + length * d_room, price + length * d_price)
                goal = (reached / gap) ** 3 * gap / (2 * m) - d_room * d_price
        x, v = x + length * step[:n], v + length * step[n:]
        room, price = room + length * d_room, price + length * d_price
    return Point(x, v)
