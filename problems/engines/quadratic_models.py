"""Solve a problem through quadratic models of its loss, each by primal-dual Newton steps."""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, dense, largest
from polarfit.penalties.solver.program import Point, ScaledProgram
from polarfit.problems.engines.primal_dual import PrimalDual, suits

if TYPE_CHECKING:
    from polarfit.problems.problem import Problem

_MOST_STORED = 200_000_000
_models: WeakKeyDictionary[ScaledProgram, PrimalDual | None] = (
    WeakKeyDictionary()
)  # a squared loss has one for all lams


def _model_at(problem: Problem, program: ScaledProgram, x: Array) -> PrimalDual | None:
    """The engine for the loss's quadratic model at x, unless its matrices would be too large."""
    objective, count = problem.objective, len(x)
    units = program.units / np.sqrt(program.value_unit)
    if not problem.design.is_sparse and count * objective.outputs * problem.n > _MOST_STORED:
        return None
    changes = objective.predictor_changes(sparse.diags_array(units, format="csr"))
    root = objective.loss.whiten(objective.predictor(x * program.units), changes)
    H = sparse.diags_array(objective.ridge * units**2 * (np.arange(count) < objective.coef_count), format="csr")
    if sparse.issparse(root):
        # Long rows stay apart, since they would fill the Gram matrix.
        root = sparse.csr_array(root)
        long = np.diff(root.indptr) > 3 * np.sqrt(count)
        if np.sum(np.diff(root.indptr)[~long] ** 2.0) + long.sum() * count > _MOST_STORED / 4:
            return None
        H, root = H + root[~long].T @ root[~long], dense(root[long])
    engine = PrimalDual(program, H, root)
    return engine if engine.system.storage <= _MOST_STORED else None


def solve_by_models(problem: Problem, program: ScaledProgram, start: Point, goal: float) -> Point | None:
    """The solution for a quadratic loss. Another loss takes damped steps to the solutions of its quadratic models."""
    if not suits(program):
        return None
    if problem.loss.name == "squared":
        if program.M is not problem.program.M:
            engine = _model_at(problem, program, start.x)
        elif (engine := _models.get(problem.program)) is None:
            engine = _models[problem.program] = _model_at(problem, program, start.x)
        return engine.solve(program, start, goal) if engine else None

    def value(x: Array) -> float:
        return program.smooth_value(x) + program.C.support(program.image(x))

    move, point = np.inf, None
    for _ in range(30):
        engine, close = _model_at(problem, program, start.x), move < 1e-4
        point = engine.solve(program, start, goal if move < 1e-6 else 1e-9 if close else 1e-3) if engine else None
        if point is None or move < 1e-6:
            break
        step, before = point.x - start.x, value(start.x)
        lengths = (length for length in 0.5 ** np.arange(30) if close or value(start.x + length * step) <= before)
        start, move = Point(start.x + next(lengths, 1.0) * step, point.v), largest(step)
    return point
