"""The bound form: minimize the loss subject to h_K(b) <= bound."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

import numpy as np
from scipy import sparse
from scipy.optimize import brentq

from polarfit.penalties.arrays import EPS, largest
from polarfit.penalties.errors import ConvergenceError, NoMinimizerError
from polarfit.penalties.lowering.conic_data import lower_level_cone
from polarfit.penalties.lowering.terms import Term
from polarfit.penalties.solver.queries import minimize_parts
from polarfit.penalties.solver.solve import solve_certified
from polarfit.problems.engines.base import Candidate
from polarfit.problems.engines.further.limit import least_penalty
from polarfit.problems.engines.further.table import engines_for, lambda_max
from polarfit.problems.feasibility import infeasible
from polarfit.problems.fit import Fit
from polarfit.problems.fitting import explained, finish, fits, refit
from polarfit.problems.specification import Specification

# The penalty matches the bound to the first share of it, or to the second of the penalty at a lower lam.
_MATCHED, _ROUND_OFF = 1e-9, 1e-13
# A bound whose multiplier prices it below this share of the objective is slack.
_SLACK = 1e-14


def _solve(problem: Specification, lam: float) -> Fit:
    return fits(problem, np.array([lam]), engines_for(problem.program, "auto", {}))[0]


def _directly(problem: Specification, bound: float) -> Fit:
    """One conic solve. Where the solution at the matching lam is not unique, it picks one that respects the bound."""
    program, level = problem.program, lower_level_cone(problem.program.form).finish()
    program.require_entries("a bound that is this loose")
    count, size = program.coef_count, program.objective.size
    term = Term(level, sparse.eye_array(count + 1, count, format="csr"), np.append(np.zeros(count), bound))
    witness = solve_certified(program.scaled_with(term, *program.further), "the bound form", solvable=True)
    x, v, _ = witness.natural
    lam = -float((v[: level.C.dim] @ level.A)[-1])
    lam = lam if lam * bound > _SLACK * witness.program.value_unit else 0.0
    if not program.further:
        return _solve(problem, lam) if lam else refit(problem, 0.0, program.point_at(x[:size]))
    parts = minimize_parts(program.form, x[:count]) if program.form.hidden else None
    x = np.r_[x[:size], np.zeros(program.form.hidden) if parts is None else parts.natural.x, x[size + level.hidden :]]
    # Any multiplier of a program serves for all of its solutions.
    candidate = Candidate(x, _solve(problem, lam).solution.point.v, on_face=True, polished=True)
    return finish(problem, np.array([lam]), "bound", [candidate])[0]


def _by_search(problem: Specification, bound: float, top: float, solve: Callable[[float], Fit]) -> tuple[Fit, float]:
    """The fit, and the penalty at a lower lam. The penalty falls continuously as lam grows, so lam is a root."""
    high = top if top < np.inf else 1 / largest(problem.program.scaled.C.extents[: len(problem.program.form.C.sizes)])
    while top == np.inf and solve(high).penalty > bound:
        high *= 10
    low = next((high * 0.1**k for k in range(1, 7) if solve(high * 0.1**k).penalty > bound), None)
    if low is None:
        with suppress(ConvergenceError, NoMinimizerError):
            if solve(0.0).penalty <= bound:
                return solve(0.0), 0.0
        return _directly(problem, bound), 0.0
    if solve(high).penalty >= bound:
        return solve(high), solve(low).penalty
    lam = brentq(lambda lam: solve(lam).penalty - bound, low, high, xtol=EPS * low, rtol=4 * EPS)
    return solve(lam), solve(low).penalty


def solve_bound(problem: Specification, bound: float) -> Fit:
    """Under a loss that is not smooth, the penalty of the solution jumps with lam, so there is no root to find."""
    program = problem.program
    if bound < (least := least_penalty(program)[0]) * (1 - _MATCHED):
        raise infeasible(f"they keep the penalty at {least:g} or more, above the bound {bound:g}")
    with explained(problem):
        top, solve = lambda_max(program), cache(partial(_solve, problem))
    is_tight = bound <= least * (1 + _MATCHED)
    if top == 0 or (is_tight and top < np.inf):
        return solve(top)
    if is_tight:
        raise ValueError(f"no finite lam matches a bound of {bound:g}, since lambda_max is inf")
    fit, size = _by_search(problem, bound, top, solve) if program.loss.is_smooth else (_directly(problem, bound), 0.0)
    excess = fit.penalty - bound
    if (abs(excess) if fit.lam else excess) > _MATCHED * bound + _ROUND_OFF * size:
        raise ConvergenceError(f"the penalty at the best lam found is {fit.penalty:g}, not the bound {bound:g}", fit)
    return fit
