"""Solve under a set with no direct proximal operator: find the face cheaply, and finish by Newton's method."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from polarfit.penalties.solver.certificate import TOLERANCE
from polarfit.penalties.solver.program import Point
from polarfit.penalties.solver.snapping import snapped
from polarfit.penalties.solver.solve import SETTLED, polish
from polarfit.penalties.solver.witness import Witness
from polarfit.problems.engines.finishing import certified, finish, moderate_lam, solve_conic
from polarfit.problems.engines.splitting import alternate
from polarfit.problems.fit import Fit

if TYPE_CHECKING:
    from polarfit.problems.problem import Problem


def _is_exact(witness: Witness) -> bool:
    """Whether the error is near round-off, and every zero and tie of the face holds exactly."""
    x = witness.point.x
    return witness.error <= SETTLED and np.array_equal(witness.restriction.ties.snap(x), x) and witness.certificate.ok


def _solve(problem: Problem, lam: float, previous: Fit | None) -> Fit:
    """Start from the previous fit if there is one. The conic solver is the last resort, and serves small problems."""
    program = problem.program.at(lam)
    start = program.origin
    if previous is not None:
        x, v, _ = previous.point
        start = program.from_natural(Point(x, v * (lam / (previous.witness_lam or previous.lam or 1))))
    if lam and problem.p > 30:
        from polarfit.problems.engines.quadratic_models import solve_by_models

        large = problem.p > 2000  # then a general Newton step is not worth its cost
        with np.errstate(all="ignore"):
            found = solve_by_models(problem, program, start, 0.1 * TOLERANCE if large else 0.5 * SETTLED)
        if found is not None:
            if 100 < problem.p <= 2000 and _is_exact(witness := Witness(program, found)):
                return certified(problem, lam, "newton", snapped(witness))
            if large and (witness := Witness(program, found)).error <= TOLERANCE:
                found = snapped(witness).point
            return finish(problem, lam, "newton", program.to_natural(found), on_face=large)
    quadratic = problem.loss.name == "squared" and program.M is problem.program.M and not problem.design.is_sparse
    cheap = program.C.has_small_faces and not program.C.has_curved_cones
    if lam and quadratic and problem.p > 30 and len(start.x) <= 2500 and cheap:
        point = None
        with np.errstate(all="ignore"):
            for point in islice(alternate(problem.program, program, start), 3):
                witness = polish(program, point, rounds=0)
                if witness.error <= SETTLED and witness.certificate.ok:
                    return certified(problem, lam, "newton", witness)
        if point is None:
            return solve_conic(problem, lam)
        start = point
    elif previous is None:
        return solve_conic(problem, lam)
    return finish(problem, lam, "newton", program.to_natural(start))


def continue_from(problem: Problem, lam: float, previous: Fit | None) -> Fit:
    """The fit at lam. At lambda_max the face is degenerate, which can leave a trace where there should be 0."""
    fit = _solve(problem, lam, previous)
    if fit.method == "newton" and lam:
        program = problem.program.at(lam)
        x = program.from_natural(fit.point).x
        trace = 0 < program.C.support(program.image(x)) < 1e-5 * abs(program.smooth_value(x))
        if trace and (moderate := moderate_lam(problem, lam)):
            return replace(_solve(problem, moderate, None), lam=lam, witness_lam=moderate)
    return fit
