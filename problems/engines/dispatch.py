"""Choose an engine, and let nothing out without a certificate."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from polarfit.penalties.arrays import Array, frozen, largest
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.solver.certificate import Witness
from polarfit.penalties.solver.conic import solve_dual, solve_primal, solver_name
from polarfit.penalties.solver.program import Point
from polarfit.penalties.solver.solve import SETTLED, failure, polish
from polarfit.problems.engines.blocks import Evaluation, certify, evaluate
from polarfit.problems.fit import Fit
from polarfit.problems.null_model import check_existence

if TYPE_CHECKING:
    from polarfit.problems.problem import Problem

METHODS = ("auto", "cvxpy", "dual")


def certified(problem: Problem, lam: float, method: str, witness: Witness) -> Fit:
    check_existence(problem, witness, penalized=lam > 0)
    fit = Fit.of(problem, lam, method, witness)
    if not fit.certificate.ok:
        raise ConvergenceError(failure(witness, f"the fit at lam = {lam:g}"), fit)
    return fit


def finish(problem: Problem, lam: float, method: str, start: Point) -> Fit:
    """Polish and certify a point that is given in the problem's units."""
    program = problem.program.at(lam)
    return certified(problem, lam, method, polish(program, program.from_natural(start)))


def finish_product(problem: Problem, lams: Array, method: str, xs: Array, at: Evaluation | None = None) -> list[Fit]:
    """Certify a row of `xs` at each lam in one pass, and polish only the rows that fall short."""
    assert problem.blocks is not None
    certificates = certify(problem.blocks, lams, xs, at or evaluate(problem.objective, xs))
    return [
        Fit(problem, lam, method, found, x)
        if found.kkt_residual <= SETTLED and found.relative_gap <= SETTLED
        else finish(problem, lam, method, problem.point_at(x))
        for lam, x, found in zip(lams.tolist(), frozen(xs), certificates)
    ]


def solve_conic(problem: Problem, lam: float, method: str = "cvxpy", solver: str | None = None) -> Fit:
    program = problem.program.at(lam)
    start, _ = (solve_dual if method == "dual" else solve_primal)(program, solver_name(solver))
    witness = polish(program, start)
    if not witness.certificate.ok and largest(program.C.extents) > 1e5:
        # Past lambda_max nothing changes, and a witness at a moderate lam is not swamped by round-off.
        moderate = 2 * problem.lambda_max() or 1 / largest(problem.program.C.extents)
        if moderate < lam / 2:
            return replace(solve_conic(problem, moderate, method, solver), lam=lam, witness_lam=moderate)
    return certified(problem, lam, method, witness)


def _continue_from(problem: Problem, lam: float, previous: Fit) -> Fit:
    program, (x, v, _) = problem.program.at(lam), previous.point
    witness = polish(program, program.from_natural(Point(x, v * (lam / (previous.lam or 1)))), rounds=2)
    return certified(problem, lam, "newton", witness) if witness.error <= SETTLED else solve_conic(problem, lam)


def solve_all(
    problem: Problem, lams: Array, method: str, ridge_ratio: float = 0.0, solver: str | None = None
) -> list[Fit]:
    """A fit at each of the decreasing `lams`."""
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}")
    fits: list[Fit] = []
    for lam in lams.tolist():
        current = problem.with_ridge(problem.ridge + ridge_ratio * lam) if ridge_ratio else problem
        if method == "auto" and fits and solver is None:
            fits.append(_continue_from(current, lam, fits[-1]))
        else:
            fits.append(solve_conic(current, lam, "cvxpy" if method == "auto" else method, solver))
    return fits
