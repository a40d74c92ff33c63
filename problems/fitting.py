"""From the driver's solutions to fits, and from its failures to errors in the user's terms."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.solver.program import Point
from polarfit.penalties.solver.solve import failure
from polarfit.problems.collinearity import hides_gain
from polarfit.problems.engines import driver
from polarfit.problems.engines.base import Candidate, Engine, given
from polarfit.problems.engines.further.table import last_resort
from polarfit.problems.feasibility import refuse_unsolvable
from polarfit.problems.fit import Fit
from polarfit.problems.obstacles import obstacle
from polarfit.problems.progress import watched
from polarfit.problems.solution import Solution, Uncertified
from polarfit.problems.specification import Specification, with_program

# Starting the progress thread takes 0.1 ms, which would show in the time of a job with fewer entries of X than this.
_WORTH_WATCHING = 5000
# A penalty this small beside the largest possible force may not hold back a nearly null combination of columns.
_FAINT = 1e-8


@contextmanager
def explained(problem: Specification) -> Iterator[None]:
    """Name the row or column that kept a fit from being certified."""
    try:
        yield
    except Uncertified as error:
        refuse_unsolvable(error.solution.program, error.solution.lam)
        solution, cause = error.solution, obstacle(problem, error.solution.x)
        if solution.lam == np.inf:
            raise ConvergenceError(failure(error.witness, "the fit at lambda_max", cause)) from None
        message = failure(error.witness, f"the fit at lam = {solution.lam:g}", cause)
        message += " error.fit holds that point, and problem.primal(lam) the CVXPY model."
        raise ConvergenceError(message, Fit(with_program(problem, solution.program), solution.lam, solution)) from None


def _past_collinearity(solution: Solution) -> Solution:
    """The driver prices nearly collinear columns where the penalty stands alone. Under further terms, this does."""
    program, lam, certificate = solution.program, solution.lam, solution.certificate
    if program.is_identity or program.ridge:
        return solution
    objective = program.objective
    faint = lam * program.least_grip <= _FAINT * np.sqrt(objective.value_unit * objective.loss.typical_curvature)
    if (weak := program.weak_all if faint else program.weak_free) is None:
        return solution
    # A term that is on its kink along a direction may hold it, and the multipliers say whether it does.
    steps, (x, v, lag) = weak.directions[: program.coef_count], solution.point
    own, *_, last = program.multipliers(v)
    pull = own @ program.form.A + objective.shrinkage(x, lag)
    for term in program.constraint_terms:
        pull += (last @ term.form.A) @ term.G
    if not hides_gain(weak, program.residual(solution.point), pull @ steps):
        return solution
    unproved = replace(certificate, gap=np.inf, relative_gap=np.inf)
    raise Uncertified(solution._replace(certificate=unproved), solution.witness())


def fits(
    problem: Specification,
    lams: Array,
    engines: Sequence[Engine],
    options: Mapping[str, Any] | None = None,
    ridge_ratio: float = 0.0,
    watch: bool = True,
    start: Point | None = None,
) -> list[Fit]:
    """A certified fit at each of the decreasing `lams`."""
    with explained(problem):
        solutions = driver.solve(problem.program, lams, engines, options or {}, ridge_ratio, start)
        solutions = map(_past_collinearity, solutions) if problem.program.further else solutions
        if watch and problem.n * problem.p * len(lams) >= _WORTH_WATCHING:
            solutions = iter(watched(solutions, len(lams), "fits"))
        return [Fit(with_program(problem, found.program), found.lam, found) for found in solutions]


def finish(problem: Specification, lams: Array, method: str, candidates: list[Candidate]) -> list[Fit]:
    """The fits that some other method has found, or nearly so."""
    return fits(problem, lams, (given(method, candidates), last_resort(problem.program)), watch=False)


def refit(problem: Specification, lam: float, start: Point) -> Fit:
    """The fit at lam, by Newton's method from a point near it."""
    return finish(problem, np.array([float(lam)]), "newton", [Candidate(*start)])[0]
