"""Engines for denoising, where X is the identity."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.optimize import isotonic_regression

from polarfit.penalties.arrays import Array, Matrix, largest, times
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.sets.structure import Chain, LinearTrend
from polarfit.problems.engines.base import Candidate, Task

# Rounds of the method on knots. It adds them one at a time, which cannot cycle, after _CAUTIOUS rounds, or after
# _NEARLY_DONE rounds once fewer than _FEW_KNOTS are missing.
_MOST_ROUNDS, _CAUTIOUS, _NEARLY_DONE, _FEW_KNOTS = 300, 40, 12, 20
# A multiplier this close to the largest is on its bound.
_ON_BOUND = 1 - 1e-13
# A banded solve costs the square of the width, and beats the sparse one up to this.
_WIDEST = 20
# The interior-point method stops at this gap, relative to y'y, or after this many steps.
_LEAST_GAP, _MOST_STEPS = 1e-17, 80


def _signal(task: Task) -> Array:
    return np.ascontiguousarray(task.program.levelled_loss.target[:, 0])


def chain(task: Task) -> Iterator[Candidate]:
    """Dynamic programming, or pooling of adjacent violators for a pure order."""
    from polarfit.penalties.prox.chain import fuse

    interval = task.program.penalty.structure
    assert isinstance(interval, Chain)
    lower, upper = times(task.lam, np.reshape(interval, (2, 1)))
    if np.isinf(lower) != np.isinf(upper) and 0 in interval:
        yield Candidate(isotonic_regression(_signal(task), increasing=interval[1] == 0).x)
    else:
        yield Candidate(fuse(_signal(task), lower, upper))


def prox(task: Task) -> Iterator[Candidate]:
    program, plan, y = task.program, task.program.prox_plan, _signal(task)
    assert plan is not None
    x, v = plan.prox(y, task.lam)
    if program.blocks is not None:
        yield Candidate(x)
    else:
        yield Candidate(x, v, y - x - program.form.A.T @ v if plan.by_cuts else None, on_face=True)


def linear_trend(task: Task) -> Iterator[Candidate]:
    """An active-set method on the knots. The multiplier is that of the changes of slope."""
    from polarfit.problems.engines.kernels.trend import add_knots

    y, start, trend = _signal(task), task.start, task.program.penalty.structure
    assert isinstance(trend, LinearTrend)
    x, v, sign = np.zeros(len(y)), np.zeros(len(y)), np.zeros(len(y))
    if start is not None and (previous := largest(start.v)):
        x[:], sign[1:-1] = start.x, np.sign(start.v) * (np.abs(start.v) >= previous * _ON_BOUND)
    added = len(y)
    for done in range(_MOST_ROUNDS):
        cautious = done > _CAUTIOUS or (done > _NEARLY_DONE and added < _FEW_KNOTS)
        if not (added := add_knots(trend.positions, y, task.lam, x, v, sign, cautious)):
            break
    yield Candidate(x, v[1:-1], iterations=done + 1, on_face=True)


def _bandwidth(form: NormalForm) -> int | None:
    """The number of diagonals above the main one in A A', if A's rows are short and move steadily to the right."""
    A = form.M
    if form.hidden or not np.diff(A.indptr).all():
        return None
    first, last = np.minimum.reduceat(A.indices, A.indptr[:-1]), np.maximum.reduceat(A.indices, A.indptr[:-1])
    return width if (np.diff(first) > 0).all() and (width := int((last - first).max())) <= _WIDEST else None


def _interior_point(y: Array, D: Matrix, lower: Array, upper: Array, width: int) -> Candidate:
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
    for done in range(_MOST_STEPS):  # noqa: B007
        if (gap := np.vdot(room, price)) <= _LEAST_GAP * (y @ y):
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
    return Candidate(x, v, iterations=done)


def banded(task: Task) -> Iterator[Candidate]:
    form, box, lam = task.program.form, task.program.form.box, task.lam
    if box and box.bounded and (box.lower < box.upper).all() and (width := _bandwidth(form)):
        yield _interior_point(_signal(task), form.A, lam * box.lower, lam * box.upper, width)
