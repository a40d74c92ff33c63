"""From a rough solution to a certified one."""

import numpy as np

from polarfit.penalties.arrays import largest
from polarfit.penalties.errors import ConvergenceError, NoMinimizerError
from polarfit.penalties.solver.certificate import TOLERANCE
from polarfit.penalties.solver.conic import solve_primal
from polarfit.penalties.solver.multipliers import multiplier_step
from polarfit.penalties.solver.newton import newton
from polarfit.penalties.solver.program import Point, ScaledProgram
from polarfit.penalties.solver.snapping import snapped
from polarfit.penalties.solver.witness import Witness

# On the right face Newton's method gets this far. Short of it, tiny coefficients may belong at 0.
SETTLED = 1e-13
# Where neither side of a cone is strictly complementary, a start is off by about the square root of its tolerance.
_NEAR_APEX = 1e-4
_STIFFNESS = (1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e6, 1e12, 1e8)


def _at_apex(start: Witness) -> Witness | None:
    """The solution, if it is x = 0. Every cone is at its apex there, and an interior point approaches only slowly."""
    program, (x, v, _) = start.program, start.point
    if program.offset.any() or not program.lead or not x.any() or largest(x[: program.lead]) > _NEAR_APEX:
        return None
    found = newton(Witness(program, Point(np.zeros(len(x)), v)), patience=1)
    return found if found.error <= SETTLED and not found.point.x.any() and found.certificate.ok else None


def polish(
    program: ScaledProgram, start: Point | None, rounds: int = len(_STIFFNESS), on_face: bool = False
) -> Witness:
    """The best point that Newton's method reaches from `start`, helped to the right face if it must be.

    A start that is `on_face` already has exact zeros and ties, so it is kept if it is accurate.
    """
    # Trial steps may overflow. They are then rejected by their error, which is not finite.
    with np.errstate(all="ignore"):
        current = Witness(program, start or program.origin)
        if not np.isfinite(current.imbalance).all():
            current = Witness(program, program.origin)
        enough = 0.2 * TOLERANCE if program.C.has_small_faces else TOLERANCE
        if on_face and current.error <= enough and current.certificate.ok:
            return snapped(current, on_face=True)
        if (apex := _at_apex(current)) is not None:
            return apex
        best = newton(current)
        if best.error < 1e-3 * current.error:
            current = best
        tried = current.error
        for done, stiffness in enumerate(_STIFFNESS[:rounds], 1):
            if best.error <= SETTLED or (stiffness > 1e5 and best.certificate.ok):
                break
            current = multiplier_step(current, stiffness)
            if not np.isfinite(current.imbalance).all():
                break
            # On a large problem, another attempt is worth its cost only from a much better start.
            if len(program.units) < 200 or current.error < max(0.01 * tried, 0.3 * TOLERANCE) or done == rounds:
                best, tried = min(best, newton(current), key=lambda witness: witness.error), current.error
        return snapped(best) if best.error <= TOLERANCE else best


def failure(witness: Witness, task: str, cause: str = "") -> str:
    residual = witness.certificate.kkt_residual
    if residual <= TOLERANCE:
        shortfall = "its residuals are small, but they do not prove that its objective is within 1e-10 of the optimum"
    else:
        shortfall = f"it has a relative error of {residual:.1e}, and 1e-10 is required"
    if not cause and witness.program.C.may_touch:
        cause = " A minimum may not be attained, as when two curved sets only touch."
    return f"{task} could not be certified. The solver stopped at a point, and {shortfall}.{cause}"


def solve_certified(program: ScaledProgram, task: str, solvable: bool = False) -> Witness:
    """Solve through CVXPY and polish. Unless known to be `solvable`, the program may be found to have no solution."""
    start, status = solve_primal(program)
    if status in ("infeasible", "unbounded") and not solvable:
        raise NoMinimizerError(f"{task} is {status}", infeasible=status == "infeasible")
    witness = polish(program, start)
    # With no loss to set the scale, it came from the widest block, which may have played no part.
    narrowest = program.C.extents.min(initial=1.0, where=program.C.extents > 0)
    size = max(abs(witness.objective), narrowest)
    if not program.has_gradient and size < 1e-3:
        return solve_certified(program.in_value_units(max(size, 1e-8)), task, solvable=True)
    if not witness.certificate.ok:
        raise ConvergenceError(failure(witness, task))
    return witness
