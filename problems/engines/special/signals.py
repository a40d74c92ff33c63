"""Engines for denoising, where X is the identity."""

from collections.abc import Iterator

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import sparse
from scipy.interpolate import make_interp_spline
from scipy.linalg import lapack, orth
from scipy.optimize import isotonic_regression

from polarfit.penalties.arrays import Array, Matrix, largest, times
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.sets.structure import Chain, CurvedTrend, LinearTrend
from polarfit.problems.engines.base import Candidate, Task
from polarfit.problems.program import Program

# Rounds of the method on knots. It adds them one at a time, which cannot cycle, after _CAUTIOUS rounds, or after
# _NEARLY_DONE rounds once fewer than _FEW_KNOTS are missing.
_MOST_ROUNDS, _CAUTIOUS, _NEARLY_DONE, _FEW_KNOTS = 300, 40, 12, 20
# A multiplier this close to the largest is on its bound.
_ON_BOUND = 1 - 1e-13
# A residual below this share of the signal is the round-off of 0.
_ROUND_OFF = 1e-14
# A banded solve costs the square of the width, and beats the sparse one up to this.
_WIDEST = 20
# The interior-point method stops at this gap, relative to y'y, or after this many steps.
_LEAST_GAP, _MOST_STEPS = 1e-17, 80


def is_signal(program: Program) -> bool:
    """Whether it is denoising, but perhaps with weights."""
    plain = program.is_identity and program.is_least_squares and not (program.intercept or program.ridge)
    return program.is_denoising or (plain and not program.standardize and program.extras.keys() <= {"toward"})


def _signal(task: Task) -> Array:
    return np.ascontiguousarray(task.program.levelled_loss.target[:, 0])


def _fused(y: Array, weights: Array | None, lam: float, interval: Chain) -> Array:
    from polarfit.penalties.prox.chain import fuse

    lower, upper = times(lam, np.reshape(interval, (2, 1)))
    if np.isinf(lower) != np.isinf(upper) and 0 in interval:
        return isotonic_regression(y, weights=weights, increasing=interval[1] == 0).x
    return fuse(y, lower, upper, weights)


def chain(task: Task) -> Iterator[Candidate]:
    """Dynamic programming, or pooling of adjacent violators for a pure order. A gap continues the value before it."""
    interval, y, w = task.program.penalty.structure, _signal(task), task.program.loss.weights
    assert isinstance(interval, Chain)
    if task.program.is_denoising:
        yield Candidate(_fused(y, None, task.lam, interval))
    elif np.count_nonzero(seen := w > 0) > 1:
        x = _fused(y[seen], w[seen], task.lam, interval)[np.maximum(np.cumsum(seen) - 1, 0)]
        yield Candidate(x, np.cumsum(w * (x - y))[:-1], on_face=True)


def trend_lambda_max(program: Program) -> float | None:
    """The multiplier of the polynomial fit is a repeated running sum of its residuals. None if K is no such trend."""
    y, w = program.levelled_loss.target[:, 0], program.loss.weights
    match program.penalty.structure:
        case Chain(-1, 1):
            return largest(np.cumsum(w * (y - program.levelled_loss.baseline())))
        case LinearTrend(t):
            degree = 1
        case CurvedTrend(t, degree):
            pass
        case _:
            return None
    root, y = np.sqrt(w), y - program.levelled_loss.baseline()
    basis = orth(root[:, None] * legvander(2 * (t - t[0]) / (t[-1] - t[0]) - 1, degree))
    residual = root * y
    for _ in range(2):  # the sums magnify any trace of a polynomial
        residual = residual - basis @ (residual @ basis)
    v = np.cumsum(root * residual)[:-1]
    for k in range(1, degree + 1):
        v = np.cumsum(v * (t[k:] - t[:-k]) / k)[:-1]
    return largest(v) * (largest(residual) > _ROUND_OFF * largest(root * y))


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

    start, trend, seen = task.start, task.program.penalty.structure, task.program.loss.weights > 0
    assert isinstance(trend, LinearTrend)
    t, y, w = trend.positions[seen], _signal(task)[seen], task.program.loss.weights[seen]
    if len(y) < 3:
        return
    x, v, sign = np.zeros(len(y)), np.zeros(len(y)), np.zeros(len(y))
    if start is not None and (previous := largest(start.v)):
        x[:], bends = start.x[seen], np.pad(start.v, 1)[seen][1:-1]
        sign[1:-1] = np.sign(bends) * (np.abs(bends) >= previous * _ON_BOUND)
    added = len(y)
    for done in range(_MOST_ROUNDS):
        cautious = done > _CAUTIOUS or (done > _NEARLY_DONE and added < _FEW_KNOTS)
        if not (added := add_knots(t, y, w, task.lam, x, v, sign, cautious)):
            break
    if not seen.all():  # both the fit and the multiplier cross a gap in a straight line
        nodes = np.r_[0, np.flatnonzero(sign), len(y) - 1]
        x, v = make_interp_spline(t[nodes], x[nodes], k=1)(trend.positions), np.interp(trend.positions, t, v)
    yield Candidate(x, v[1:-1], iterations=done + 1, on_face=True)


def _bandwidth(form: NormalForm) -> int | None:
    """The number of diagonals above the main one in A A', if A's rows are short and move steadily to the right."""
    A = form.M
    if form.hidden or not np.diff(A.indptr).all():
        return None
    first, last = np.minimum.reduceat(A.indices, A.indptr[:-1]), np.maximum.reduceat(A.indices, A.indptr[:-1])
    return width if (np.diff(first) > 0).all() and (width := int((last - first).max())) <= _WIDEST else None


def _interior_point(y: Array, w: Array, D: Matrix, lower: Array, upper: Array, width: int) -> Candidate:
    """Mehrotra's interior-point method for w (y - x) = D'v with v in a box, with banded solves.

    Each solve uses the system in x and v together, since D D' would square a condition number that grows like n^order.
    """
    (m, n), DT = D.shape, D.T.tocsr()
    order = np.argsort(np.concatenate([np.arange(n), D.indices[D.indptr[:-1]] + width / 2 + 0.25]), kind="stable")
    place, joint = np.argsort(order), sparse.block_array([[sparse.diags_array(w), DT], [D, None]], format="coo")
    row, column = place[joint.row], place[joint.col]
    reach = int(np.abs(row - column).max())
    bands = np.zeros((3 * reach + 1, n + m), order="F")
    bands[2 * reach + row - column, column] = joint.data
    x, v = y * (w > 0), (lower + upper) / 2
    room, price = np.array([upper - v, v - lower]), np.full((2, m), largest(D @ x) or 1.0)
    sides = np.array([[1.0], [-1.0]])
    for done in range(_MOST_STEPS):  # noqa: B007
        if (gap := np.vdot(room, price)) <= _LEAST_GAP * ((w * y) @ y):
            break
        bands[2 * reach, place[n:]] = -(price / room).sum(axis=0)
        factor, pivots, _ = lapack.dgbtrf(bands, reach, reach)
        goal, length = np.zeros((2, m)), 1.0
        for correcting in (False, True):
            right = np.concatenate([w * (y - x) - DT @ v, (sides * goal / room).sum(axis=0) - D @ x])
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
        yield _interior_point(_signal(task), task.program.loss.weights, form.A, lam * box.lower, lam * box.upper, width)
