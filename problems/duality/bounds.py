"""Lower bounds on the optimum from points that have not reached it."""

from contextlib import suppress

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.errors import ConvergenceError, NoMinimizerError
from polarfit.penalties.lowering.terms import Term
from polarfit.penalties.solver import queries
from polarfit.penalties.solver.solve import polish, solve_certified
from polarfit.problems.duality.value import dual_value
from polarfit.problems.program import Program

# Where a bound takes a solve, it is renewed at this many iterates, evenly spaced in log, which a picture resolves.
_MOST_SOLVES = 40


def _balanced(program: Program, lam: float, x: Array) -> tuple[Array, Array]:
    """The residual r and X'r after the best move that the penalty leaves free. Some multiple of that r is feasible."""
    loss, count = program.levelled_loss.shifted(program.objective.predictor(x)), program.coef_count
    if program.ridge or (lam and program.blocks and program.blocks.is_norm):
        residual = loss.residual(np.zeros(loss.offset.shape) + (loss.baseline() if program.intercept else 0))
        return residual, program.objective.forces(residual).ravel()[:count]
    moved = program.derived(_levelled=(None, loss))
    free = moved.scaled_with(Term(queries.generated_form(program.form))) if lam else moved.scaled.at(0)
    if not (witness := polish(free, None, rounds=0)).certificate.ok:
        witness = solve_certified(free, "the dual bound", solvable=True)
    step, v, lag = witness.natural
    return moved.objective.residual(step, lag), program.form.A.T @ v


def _bound(program: Program, lam: float, x: Array) -> float:
    with suppress(ConvergenceError, NoMinimizerError):  # the best earlier bound then stands
        residual, slope = _balanced(program, lam, x)
        shrinkage = max(1.0, queries.gauge(program.form, slope) / lam) if lam else 1.0
        candidates = [residual / shrinkage, *[residual] * bool(program.ridge)]
        return max(dual_value(program, candidate, lam) for candidate in candidates)
    return -np.inf


def dual_bounds(program: Program, lam: float, xs: list[Array]) -> Array:
    """At each iterate, the best dual objective so far. Each comes from an iterate's residual, made feasible."""
    at = np.arange(len(xs))
    is_cheap = program.blocks and program.blocks.is_norm and lam and program.loss.is_sum_over_rows
    if not is_cheap and len(xs) > _MOST_SOLVES:
        at = np.unique(np.geomspace(1, len(xs), _MOST_SOLVES).round().astype(int)) - 1
    values = np.full(len(xs), program.loss.saturated_terms().sum())  # the bound at r = 0
    values[at] = np.maximum(values[at], [_bound(program, lam, xs[count]) for count in at])
    return np.maximum.accumulate(values)
