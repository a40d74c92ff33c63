"""Engines that solve a plain program in place of the one that they are given."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import EPS, Array, dense, scale_rows
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.solver.program import Point
from polarfit.problems.data.design import design_for
from polarfit.problems.engines import driver, table
from polarfit.problems.engines.base import Candidate, Task, along_path
from polarfit.problems.losses.squared import Squared
from polarfit.problems.program import Program
from polarfit.problems.solution import Solution

# The norm of the residual is matched to this share of the null model's, in at most this many passes.
_MATCHED, _MOST_PASSES = 16 * EPS, 40
# A residual below this share of the null model's is taken to be heading for 0, where the loss has its kink.
_INTERPOLATING = 1e-4
# With this many rows for each column, a whole path from the Gram matrix is quicker than single solves.
_TALL = 3


def _plain_path(program: Program, lams: Array, ridge_ratio: float = 0.0) -> Iterator[Solution]:
    return driver.solve(program, lams, table.engines_for(program, "auto", {}), {}, ridge_ratio)


@along_path
def stacked(task: Task) -> Iterator[Candidate]:
    """Least squares with a ridge matrix is least squares with the ridge's root as more rows."""
    program, objective = task.program, task.program.objective
    root, target = np.sqrt(program.loss.weights), objective.loss.target[:, 0]
    if program.design.is_sparse and not program.intercept:
        X = scale_rows(root, objective.feature_columns(np.arange(program.p)))
        X = sparse.vstack([X, objective.matrix_root], format="csc")
    else:
        target = target - objective.loss.baseline() * program.intercept
        X = np.asfortranarray(np.vstack([root[:, None] * program.design.columns(), dense(objective.matrix_root)]))
    loss = Squared().on(np.pad(root * target, (0, X.shape[0] - program.n)), np.ones(X.shape[0]))
    ratio = (task.ridges[0] - task.ridges[-1]) / ((task.lams[0] - task.lams[-1]) or 1.0)
    ridge = max(task.ridges[-1] - ratio * task.lams[-1], 0.0)
    plain = Program(design_for(X, loss, False, False), loss, program.penalty, ridge=ridge)
    with suppress(ConvergenceError):
        for solution in _plain_path(plain, task.lams, ratio):
            x, v = solution.program.absolute(solution.x), solution.point.v
            x = np.r_[objective.with_intercept(x[None, : program.p])[0], x[program.p :]]
            yield Candidate(x, v, on_face=True, polished=True)


def _next_sizes(lams: Array, known: dict[float, float], floor: float) -> Array:
    """For each lam, the norm s of the residual at which least squares at lam * s has the residual s.

    Between the knots of a polyhedral penalty, s^2 is linear in (lam s)^2. So each lam takes the chord through the two
    nearest of the `known` pairs (lam s, s), and then their ratios rise with them.
    """
    levels, sizes = np.array(sorted(known.items())).T
    distance = np.abs(np.log(levels / sizes) - np.log(lams)[:, None])
    first, second = np.argsort(distance, axis=1)[:, :2].T
    rate = (sizes[first] ** 2 - sizes[second] ** 2) / (levels[first] ** 2 - levels[second] ** 2)
    chord = np.sqrt((sizes[first] ** 2 - rate * levels[first] ** 2) / (1 - rate * lams**2))
    # The root lies between the levels whose ratios straddle lam.
    above = levels / sizes >= lams[:, None]
    high = np.where(above, sizes, sizes.max() if above.any(axis=1).all() else np.inf).min(axis=1)
    low = np.where(above, floor, sizes).max(axis=1)
    inside = (low <= chord) & (chord <= high)
    return np.where(inside, chord, np.where(np.isfinite(high), np.sqrt(low * high), low))


def _least_squares(plain: Program, one_by_one: bool) -> Callable[[Array], Iterator[tuple[Point, float]]]:
    """From decreasing lams to points, each with the lam to which its multiplier belongs."""
    if not one_by_one:
        return lambda lams: ((s.point, s.witness_lam or s.lam) for s in _plain_path(plain, lams))
    from polarfit.problems.engines.active_set.screening import ProductPath  # Numba is slow to import

    assert plain.blocks is not None
    path = ProductPath(plain.objective, plain.blocks.layout())

    def points(lams: Array) -> Iterator[tuple[Point, float]]:
        (batch,) = path.run(lams, 0 * lams)
        assert batch.at is not None
        yield Point(batch.xs[0], (plain.form.A @ batch.at.forces[0, : plain.coef_count])), lams[0]

    return points


@along_path
def square_root(task: Task) -> Iterator[Candidate]:
    """The square-root loss at lam has the solution of least squares at lam ||r||. It ends where the fit interpolates.

    The active-set method keeps its working set from one trial to the next. Other engines take all lam in each pass.
    """
    program, own = task.program, task.program.levelled_loss
    loss, lams = Squared().on(own.target, own.weights), task.lams[task.lams > 0]
    design = None if program.is_identity else program.design
    plain = Program(design, loss, program.penalty, program.intercept, 0.0, program.standardize)
    one_by_one = plain.blocks is not None and program.p > program.n / _TALL and not program.is_identity
    solve, objective, top = _least_squares(plain, one_by_one), plain.objective, own.residual_size()
    known: dict[float, float] = {}

    def matched(lams: Array, sizes: Array) -> list[Candidate]:
        """The candidates for the first lams, as far as they are found."""
        found: list[Any] = [None] * len(lams)
        floor, pending = _INTERPOLATING * top, np.ones(len(lams), dtype=bool)
        for _ in range(_MOST_PASSES):
            if len(known) > 1:
                sizes[pending] = _next_sizes(lams[pending], known, floor)
            order = np.flatnonzero(pending)[np.argsort(-(lams * sizes)[pending], kind="stable")]
            for at, ((x, v, _), level) in zip(order.tolist(), solve((lams * sizes)[order])):
                error = np.sqrt(own.w) * (objective.loss.target - objective.predictor(x))
                known[lams[at] * sizes[at]] = size = max(float(np.linalg.norm(error)), floor / 2)
                if abs(size - sizes[at]) <= _MATCHED * top:
                    x, v = (
                        plain.absolute(x).copy(),
                        np.r_[v * (lams[at] / level), error[own.weights > 0].ravel() / size],
                    )
                    x[plain.coef_count : objective.size] += plain.baseline[: loss.outputs * plain.intercept]
                    found[at], pending[at] = Candidate(x, v, on_face=True, polished=True), False
                elif size < sizes[at] <= 2 * floor:
                    pending[at:] = False
                sizes[at] = size
            if not pending.any():
                break
        return list(takewhile(bool, found))

    with suppress(ConvergenceError):
        for part in np.array_split(lams, len(lams) if one_by_one else 1) if top and len(lams) else []:
            yield from (candidates := matched(part, np.full(len(part), min(known.values(), default=top))))
            if len(candidates) < len(part):
                return
