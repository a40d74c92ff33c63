"""From a rough solution to a certified one."""

import numpy as np

from polarfit.penalties.arrays import largest
from polarfit.penalties.errors import ConvergenceError, NoMinimizerError
from polarfit.penalties.solver.certificate import TOLERANCE
from polarfit.penalties.solver.conic import solve_primal
from polarfit.penalties.solver.multipliers import MOST_STEPS, multiplier_step
from polarfit.penalties.solver.newton import SETTLED, newton
from polarfit.penalties.solver.program import Point, ScaledProgram
from polarfit.penalties.solver.snapping import snapped
from polarfit.penalties.solver.witness import Witness

# Where neither side of a cone is strictly complementary, a start is off by about the square root of its tolerance.
_NEAR_APEX = 1e-4
# A large penalty parameter carries multipliers that are not unique across their face, and magnifies round-off. A
# smaller one after it removes that round-off again.
_PENALTY_PARAMETERS = (1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e6, 1e12, 1e8)
# Past this penalty parameter round-off grows, so a point that is certified but not settled is kept.
_LARGEST_CLEAN = 1e5
# The rounds of a warm start, and the factorizations in each. Together they cost about as much as a conic solve.
WARM_ROUNDS, _WARM_STEPS = 6, 5
# With this many variables Newton's method is tried again only after the error has fallen by `_MUCH_BETTER`, or is
# within `_SAFELY` of the tolerance, since its steps then cost as much as the rounds.
_LARGE, _MUCH_BETTER, _SAFELY = 200, 0.01, 0.3
# The method of multipliers starts from Newton's point only if that cut the error by this factor.
_NEWTON_HELPED = 1e-3
# Where a Newton step is affordable, a start is kept as it is only this far inside the tolerance.
MARGIN = 0.2
# An objective below this share of its unit is solved again in a smaller unit, but not one below the second share.
_SMALL_OBJECTIVE, _LEAST_UNIT = 1e-3, 1e-8


def _is_settled(witness: Witness) -> bool:
    """The gap in the error is a sum over rows, so on a large problem its round-off alone can exceed `SETTLED`."""
    return witness.error <= SETTLED or (witness.residual <= SETTLED and witness.certificate.ok)


def _at_apex(start: Witness) -> Witness | None:
    """The solution, if it is x = 0. Every cone is at its apex there, and an interior point approaches only slowly.

    Where curved sets may only touch, round-off cannot tell 0 from a small solution.
    """
    program, (x, v, _) = start.program, start.point
    if program.offset.any() or program.C.may_touch or not 0 < largest(x[: program.lead]) <= _NEAR_APEX:
        return None
    found = newton(Witness(program, Point(np.zeros(len(x)), v * (np.abs(v) > _NEAR_APEX * largest(v)))), patience=1)
    return found if found.error <= SETTLED and not found.point.x.any() and found.certificate.ok else None


def _by_multipliers(start: Witness, best: Witness, rounds: int) -> Witness:
    """Improve on `best`, which is on a wrong face, by rounds of the method of multipliers and Newton steps."""
    current = best if best.error < _NEWTON_HELPED * start.error else start
    budget = _WARM_STEPS * rounds if rounds < len(_PENALTY_PARAMETERS) else MOST_STEPS * rounds
    tried, is_small = current.error, len(start.point.x) < _LARGE
    for done, parameter in enumerate(_PENALTY_PARAMETERS[:rounds], 1):
        if _is_settled(best) or budget <= 0 or (parameter > _LARGEST_CLEAN and best.certificate.ok):
            break
        current, steps = multiplier_step(current, parameter, min(budget, MOST_STEPS))
        budget -= steps
        if not np.isfinite(current.imbalance).all():
            break
        if is_small or current.error < max(_MUCH_BETTER * tried, _SAFELY * TOLERANCE) or done == rounds:
            best, tried = min(best, newton(current), key=lambda witness: witness.error), current.error
    return best


def polish(
    program: ScaledProgram, start: Point | None, rounds: int = len(_PENALTY_PARAMETERS), on_face: bool = False
) -> Witness:
    """The best point that Newton's method reaches from `start`, helped to the right face if it must be.

    Fewer `rounds` than the default mark a warm start, which is given up soon. With none, only Newton steps are taken.
    A start that is `on_face` already has exact zeros and ties, so it is kept if it is accurate.
    """
    # Trial steps may overflow. They are then rejected by their error, which is not finite.
    with np.errstate(all="ignore"):
        current = Witness(program, start or program.origin)
        if not np.isfinite(current.imbalance).all():
            current = Witness(program, program.origin)
        enough = MARGIN * TOLERANCE if program.C.has_small_faces else TOLERANCE
        # Over many rows, round-off alone can make the first-order gap large, where the certificate's is not.
        error = current.error if len(current.point.x) < _LARGE else current.residual
        if on_face and error <= enough and current.certificate.ok:
            return snapped(current, on_face=True)
        if start is not None and (apex := _at_apex(current)):
            return apex
        try:
            best = newton(current, hurried=rounds < len(_PENALTY_PARAMETERS) and start is not None)
        except ValueError:  # the face is past the size limit of Newton's method
            if not current.certificate.ok:
                raise
            return snapped(current, on_face=True)
        best = _by_multipliers(current, best, rounds)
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


def solve_certified(
    program: ScaledProgram, task: str, solvable: bool = False, witness: Witness | None = None
) -> Witness:
    """Polish a conic solution, if no witness is at hand. Unless known to be `solvable`, it may have none."""
    if witness is None:
        start, status = solve_primal(program)
        if status in ("infeasible", "unbounded") and not solvable:
            raise NoMinimizerError(f"{task} is {status}", infeasible=status == "infeasible")
        witness = polish(program, start)
    # With no loss to set the scale, it came from the widest block, which may have played no part.
    narrowest = program.C.extents.min(initial=1.0, where=program.C.extents > 0)
    size = max(abs(witness.objective), narrowest)
    if not program.has_gradient and size < _SMALL_OBJECTIVE:
        return solve_certified(program.in_value_units(max(size, _LEAST_UNIT)), task, solvable=True)
    if not witness.certificate.ok:
        raise ConvergenceError(failure(witness, task))
    return witness
