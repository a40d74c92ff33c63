"""From a rough solution to a certified one."""

import numpy as np

from polarfit.penalties.errors import ConvergenceError, NoMinimizerError
from polarfit.penalties.solver.certificate import Witness
from polarfit.penalties.solver.conic import solve_primal
from polarfit.penalties.solver.multipliers import multiplier_step
from polarfit.penalties.solver.newton import newton
from polarfit.penalties.solver.program import Point, Program

# Worth another round, although the certificate asks for less.
SETTLED = 1e-12
_STIFFNESS = (1e2, 1e3, 1e4, 1e5, 1e6, 1e6, 1e7, 1e7, 1e8, 1e8, 1e5, 1e9, 1e10)


def polish(program: Program, start: Point | None, rounds: int = len(_STIFFNESS)) -> Witness:
    """The best point that Newton's method reaches from `start`, helped to the right face if it must be."""
    # Trial steps may overflow. They are then rejected by their error, which is not finite.
    with np.errstate(all="ignore"):
        current = Witness(program, start or program.origin)
        if not np.isfinite(current.imbalance).all():
            current = Witness(program, program.origin)
        best = newton(current)
        if best.error < 1e-3 * current.error:
            current = best
        for stiffness in _STIFFNESS[:rounds]:
            if best.error <= SETTLED or (best.certificate.ok and stiffness > 1e4):
                break
            current = multiplier_step(current, stiffness)
            if not np.isfinite(current.imbalance).all():
                break
            best = min(best, newton(current), key=lambda witness: witness.error)
        return best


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
    if not witness.certificate.ok:
        raise ConvergenceError(failure(witness, task))
    return witness
