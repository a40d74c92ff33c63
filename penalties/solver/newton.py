"""Newton's method on the optimality conditions, which makes a nearly optimal point exact."""

import numpy as np

from polarfit.penalties.arrays import largest
from polarfit.penalties.solver.certificate import ROUND_OFF
from polarfit.penalties.solver.program import Point
from polarfit.penalties.solver.witness import Witness

_FIRST_REGULARIZATION, _LAST_REGULARIZATION = 1e-8, 1e-24


def newton(start: Witness, patience: int = 3) -> Witness:
    """The best point reached, snapped to its face. Gives up after `patience` steps that bring no gain."""
    program, witness = start.program, start
    best: Witness | None = None
    regularization, last_error, last_face, last_move, idle = _FIRST_REGULARIZATION, np.inf, None, 0.0, 0
    for _ in range(40):
        restriction = witness.restriction
        x, multiplier = restriction.ties.snap(witness.point.x), witness.multiplier
        if not np.array_equal(x, witness.point.x):
            witness = Witness(program, Point(x, witness.point.v))
        # On ill-conditioned faces the residual reaches round-off a step before the solution settles.
        if witness.error <= ROUND_OFF and (last_move <= 1e-11 or last_error <= ROUND_OFF):
            return witness
        step, v = restriction.newton_steps(x, regularization, witness.dual_unit)(multiplier)
        finite = np.isfinite(step).all() and np.isfinite(v).all()
        if finite and largest(step) <= 1e-6 * max(1.0, largest(x)) and witness.error > ROUND_OFF:
            lagged = Witness(program, Point(x, v, step))
            if lagged.error <= ROUND_OFF and last_move <= 1e-9:
                return lagged
            witness = min(witness, lagged, key=lambda candidate: candidate.error)
        error, face = witness.error, (len(restriction.open), restriction.ties.basis.shape[1])
        move = largest(step)
        # Steps that keep shrinking fast are still correcting x, even if the residual has hit its noise.
        converging = face == last_face and 1e-13 * max(1.0, largest(x)) < last_move and move < 0.1 * last_move
        gained = best is None or error < 0.5 * best.error or (converging and error < 1e-11)
        if best is None or gained or error <= max(best.error, ROUND_OFF):
            best = witness
        # Slow progress on a settled face means that the regularization hides a real direction.
        slow = face == last_face and 0.01 * last_error < error < 10 * last_error and error > ROUND_OFF
        slow &= regularization * max(move, largest(v - multiplier)) > 1e-4 * witness.residual
        if slow and not converging and regularization > _LAST_REGULARIZATION and (gained or best.error > 1e-13):
            regularization *= 1e-4
        elif not gained:
            idle += 1 if best.error > 1e-13 else patience
        if not finite or idle >= patience or move > 1e15:
            break
        last_error, last_face, last_move = error, face, move
        witness = Witness(program, Point(x + step, v))
        if not np.isfinite(witness.imbalance).all():
            break
    assert best is not None
    return best
