"""From the driver's solutions to fits, and from its failures to errors in the user's terms."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.solver.program import Point
from polarfit.penalties.solver.solve import failure
from polarfit.problems.engines import driver, table
from polarfit.problems.engines.base import Candidate, Engine, given
from polarfit.problems.fit import Fit
from polarfit.problems.obstacles import obstacle
from polarfit.problems.progress import watched
from polarfit.problems.solution import Uncertified
from polarfit.problems.specification import Specification, with_program

# Starting the progress thread takes 0.1 ms, which would show in the time of a job with fewer entries of X than this.
_WORTH_WATCHING = 5000


@contextmanager
def explained(problem: Specification) -> Iterator[None]:
    """Name the row or column that kept a fit from being certified."""
    try:
        yield
    except Uncertified as error:
        solution, cause = error.solution, obstacle(problem, error.solution.x)
        if solution.lam == np.inf:
            raise ConvergenceError(failure(error.witness, "the fit at lambda_max", cause)) from None
        message = failure(error.witness, f"the fit at lam = {solution.lam:g}", cause)
        message += " error.fit holds that point, and problem.primal(lam) the CVXPY model."
        raise ConvergenceError(message, Fit(with_program(problem, solution.program), solution.lam, solution)) from None


def fits(
    problem: Specification,
    lams: Array,
    engines: Sequence[Engine],
    options: Mapping[str, Any] | None = None,
    ridge_ratio: float = 0.0,
    watch: bool = True,
) -> list[Fit]:
    """A certified fit at each of the decreasing `lams`."""
    with explained(problem):
        solutions = driver.solve(problem.program, lams, engines, options or {}, ridge_ratio)
        if watch and problem.n * problem.p * len(lams) >= _WORTH_WATCHING:
            solutions = iter(watched(solutions, len(lams), "fits"))
        return [Fit(with_program(problem, found.program), found.lam, found) for found in solutions]


def finish(problem: Specification, lams: Array, method: str, candidates: list[Candidate]) -> list[Fit]:
    """The fits that some other method has found, or nearly so."""
    return fits(problem, lams, (given(method, candidates), table.CONIC), watch=False)


def refit(problem: Specification, lam: float, start: Point) -> Fit:
    """The fit at lam, by Newton's method from a point near it."""
    return finish(problem, np.array([float(lam)]), "newton", [Candidate(*start)])[0]
