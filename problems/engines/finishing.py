"""The common end of every engine: polish where needed, and let nothing out without a certificate."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np

from polarfit.penalties.arrays import Array, frozen, largest
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.solver.certificate import TOLERANCE, Certificate
from polarfit.penalties.solver.conic import solve_dual, solve_primal, solver_name
from polarfit.penalties.solver.program import Point
from polarfit.penalties.solver.solve import SETTLED, failure, polish
from polarfit.penalties.solver.witness import Witness
from polarfit.problems.engines.blocks import Evaluation, certify_product, evaluate
from polarfit.problems.fit import Fit
from polarfit.problems.null_model import check_existence
from polarfit.problems.obstacles import obstacle

if TYPE_CHECKING:
    from polarfit.problems.problem import Problem


def is_settled(certificate: Certificate) -> bool:
    """Whether an engine's own answer is so far inside the tolerance that it needs no polish."""
    return certificate.kkt_residual <= 0.2 * TOLERANCE and certificate.ok


def certified(problem: Problem, lam: float, method: str, witness: Witness) -> Fit:
    fit = Fit.of(problem, lam, method, witness)
    check_existence(problem, fit.x if fit.certificate.ok else None, penalized=lam > 0)
    if not fit.certificate.ok:
        message = failure(witness, f"the fit at lam = {lam:g}", obstacle(problem, fit.x))
        raise ConvergenceError(f"{message} error.fit holds that point, and problem.primal(lam) the CVXPY model.", fit)
    return fit


def moderate_lam(problem: Problem, lam: float) -> float | None:
    """A better place to solve, if lam is at lambda_max or far past it.

    Past lambda_max nothing changes. At it the multiplier can be degenerate, and far beyond it round-off swamps the
    witness.
    """
    with suppress(ConvergenceError):
        top = float(problem.lambda_max())
        moderate = 2 * top or 1 / (largest(problem.program.C.extents) or 1)
        if lam >= top * (1 - 1e-13) and not moderate / 1.5 < lam < 2 * moderate:
            return moderate
    return None


def solve_conic(problem: Problem, lam: float, method: str = "cvxpy", solver: str | None = None) -> Fit:
    program = problem.program.at(lam)
    start, _ = (solve_dual if method == "dual" else solve_primal)(program, solver_name(solver))
    witness = polish(program, start)
    penalty = program.C.support(witness.t)
    doubtful = lam and penalty < 1e-5 and (witness.error > SETTLED or penalty > 1e-14)
    if doubtful and (moderate := moderate_lam(problem, lam)):
        with suppress(ConvergenceError):
            return replace(solve_conic(problem, moderate, method, solver), lam=lam, witness_lam=moderate)
    return certified(problem, lam, method, witness)


def finish(problem: Problem, lam: float, method: str, start: Point, rounds: int = 6, on_face: bool = False) -> Fit:
    """Polish and certify a point given in the problem's units. If it is too far off, the conic solver takes over."""
    program = problem.program.at(lam)
    start = program.from_natural(start)
    # An engine that has run off along a flat direction has lost the digits of its fit.
    witness = polish(program, start if lam or largest(start.x) < 1e5 else None, rounds, on_face)
    affordable = problem.n * len(program.units) < 20_000 and program.C.has_small_faces and not on_face
    if not witness.certificate.ok or (affordable and witness.error > 10 * SETTLED):
        return solve_conic(problem, lam)
    return certified(problem, lam, method, witness)


def finish_product(
    problem: Problem,
    lams: Array,
    method: str,
    xs: Array,
    at: Evaluation | None = None,
    independent: Sequence[bool] = (),
    ridge_ratio: float = 0.0,
) -> list[Fit]:
    """Certify a row of `xs` at each lam in one pass, and polish only the rows that fall short."""
    assert problem.blocks is not None
    fits = []
    ridges, base = problem.ridge + ridge_ratio * lams, problem
    certificates = certify_product(problem.blocks, lams, xs, at or evaluate(problem.objective, xs, ridges))
    for lam, x, certificate, known in zip(lams.tolist(), frozen(xs), certificates, independent or repeat(False)):
        problem = base.with_ridge(base.ridge + ridge_ratio * lam) if ridge_ratio * lam else base
        settled = is_settled(certificate)
        check_existence(problem, x if settled else None, penalized=lam > 0)
        if settled:
            fits.append(Fit(problem, lam, method, certificate, x, independent=known))
        else:
            # An engine can overflow along a flat direction, and its answer is then no start.
            start = x if np.isfinite(x).all() else np.zeros(len(x))
            fits.append(finish(problem, lam, method, problem.point_at(start)))
    return fits
