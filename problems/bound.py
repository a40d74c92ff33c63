"""The bound form: minimize the loss subject to h_K(b) <= bound."""

from functools import cache, partial

import numpy as np
from scipy.optimize import brentq

from polarfit.penalties.arrays import EPS, largest
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.lowering.conic_data import lower_level_cone
from polarfit.penalties.solver.queries import fixed_last
from polarfit.penalties.solver.solve import solve_certified
from polarfit.problems.engines.further.table import engines_for
from polarfit.problems.engines.null_model import lambda_max
from polarfit.problems.fit import Fit
from polarfit.problems.fitting import explained, fits, refit
from polarfit.problems.specification import Specification


def _solve(problem: Specification, lam: float) -> Fit:
    return fits(problem, np.array([lam]), engines_for(problem.program, "auto", {}))[0]


def _directly(problem: Specification, bound: float) -> Fit:
    """One conic solve. Where the bound is slack, it picks a minimizer of the loss that respects it."""
    program, slope = fixed_last(lower_level_cone(problem.program.form), problem.program.objective, bound)
    witness = solve_certified(program, "the bound form", solvable=True)
    x, v, _ = witness.natural
    if -(slope @ v) * bound > 1e-14 * program.value_unit:
        return _solve(problem, -float(slope @ v))
    return refit(problem, 0.0, problem.program.point_at(x[: problem.program.objective.size]))


def solve_bound(problem: Specification, bound: float) -> Fit:
    """The penalty of the solution falls continuously as lam grows, so the matching lam is a root."""
    with explained(problem):
        top, solve = lambda_max(problem.program), cache(partial(_solve, problem))
    if top == 0 or (bound == 0 and top < np.inf):
        return solve(top)
    if bound == 0:
        raise ValueError("no finite lam matches a bound of 0, since lambda_max is inf")
    high = top if top < np.inf else 1 / largest(problem.program.scaled.C.extents)
    while top == np.inf and solve(high).penalty > bound:
        high *= 10
    low = next((high * 0.1**k for k in range(1, 7) if solve(high * 0.1**k).penalty > bound), None)
    if low is None:
        fit = _directly(problem, bound)
    elif solve(high).penalty >= bound:
        fit = solve(high)
    else:
        fit = solve(brentq(lambda lam: solve(lam).penalty - bound, low, high, xtol=EPS * low, rtol=4 * EPS))
    excess = fit.penalty - bound
    if (abs(excess) if fit.lam else excess) > 1e-9 * bound + 1e-13 * (solve(low).penalty if low else 0):
        raise ConvergenceError(f"the penalty at the best lam found is {fit.penalty:g}, not the bound {bound:g}", fit)
    return fit
