"""From a rough solution to a certified one."""

import numpy as np

from polarfit.penalties.arrays import dense, largest
from polarfit.penalties.errors import ConvergenceError, NoMinimizerError
from polarfit.penalties.solver.certificate import TOLERANCE, Witness
from polarfit.penalties.solver.conic import solve_primal
from polarfit.penalties.solver.multipliers import multiplier_step
from polarfit.penalties.solver.newton import newton
from polarfit.penalties.solver.program import Point, Program
from polarfit.penalties.solver.restriction import Restriction

# On the right face Newton's method gets this far. Short of it, tiny coefficients may belong at 0.
SETTLED = 1e-13
_STIFFNESS = (1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e6, 1e12, 1e8)


def _cross_examine(witness: Witness) -> Witness:
    """Where curved cones only touch, residuals shrink like the cube of the error, and so prove little.

    There a barely regularized Newton step still moves the fit, or else the variables have run off.
    """
    program, (x, v, _) = witness.program, witness.point
    step = Restriction(program, witness.face, witness.steps).newton_step(x, witness.multiplier, 1e-18)[0]
    size = max(1.0, largest(x[: program.lead]))
    move = largest(dense(program.root(x, np.nan_to_num(step)[:, None]))) / size
    growth = max(largest(x) / size, largest(v) / max(1.0, largest(program.C.extents)))
    return Witness(program, witness.point, doubt=max(move, 1e-17 * growth))


def polish(program: Program, start: Point | None, rounds: int = len(_STIFFNESS), on_face: bool = False) -> Witness:
    """The best point that Newton's method reaches from `start`, helped to the right face if it must be.

    A start that is `on_face` already has exact zeros and ties, so it is kept if it is accurate.
    """
    # Trial steps may overflow. They are then rejected by their error, which is not finite.
    with np.errstate(all="ignore"):
        current = Witness(program, start or program.origin)
        if not np.isfinite(current.imbalance).all():
            current = Witness(program, program.origin)
        if on_face and current.error <= (0.2 * TOLERANCE if program.C.has_small_faces else TOLERANCE):
            return current
        best = newton(current)
        if best.error < 1e-3 * current.error:
            current = best
        tried = current.error
        for done, stiffness in enumerate(_STIFFNESS[:rounds], 1):
            if best.error <= SETTLED or (best.certificate.ok and stiffness > 1e5):
                break
            current = multiplier_step(current, stiffness)
            if not np.isfinite(current.imbalance).all():
                break
            # On a large problem, another attempt is worth its cost only from a much better start.
            if len(program.units) < 200 or current.error < max(0.01 * tried, 0.3 * TOLERANCE) or done == rounds:
                best, tried = min(best, newton(current), key=lambda witness: witness.error), current.error
        return _cross_examine(best) if program.C.has_curved_cones and best.certificate.ok else best


def failure(witness: Witness, task: str) -> str:
    return (
        f"{task} could not be certified: the best point found has a relative error of {witness.error:.1e}, "
        "and 1e-10 is required. Either the data are too ill-conditioned, or a minimum is not attained, "
        "as when two curved sets only touch."
    )


def solve_certified(program: Program, task: str, solvable: bool = False) -> Witness:
    """Solve through CVXPY and polish. Unless known to be `solvable`, the program may be found to have no solution."""
    start, status = solve_primal(program)
    if status in ("infeasible", "unbounded") and not solvable:
        raise NoMinimizerError(f"{task} is {status}", infeasible=status == "infeasible")
    witness = polish(program, start)
    # With no loss to set the scale, it came from the widest block, which may have played no part.
    narrowest = program.C.extents.min(initial=1.0, where=program.C.extents > 0)
    size = max(abs(witness.certificate.objective) / program.value_unit, narrowest)
    if not program.has_gradient and size < 1e-3:
        return solve_certified(program.in_value_units(max(size, 1e-8)), task, solvable=True)
    if not witness.certificate.ok:
        raise ConvergenceError(failure(witness, task))
    return witness
