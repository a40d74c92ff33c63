"""Newton's method on the optimality conditions, which makes a nearly optimal point exact."""

import numpy as np

from polarfit.penalties.arrays import largest
from polarfit.penalties.solver.certificate import ROUND_OFF
from polarfit.penalties.solver.program import Point
from polarfit.penalties.solver.witness import Witness

# The regularization starts where a factorization needs no pivoting. It shrinks while it hides a real direction, down
# to below the square of the rank tolerance.
_FIRST_REGULARIZATION, _SHRINKAGE, _LAST_REGULARIZATION = 1e-8, 1e-4, 1e-24
# The regularization is suspected when its term in the step is this share of the residual.
_SUSPECT_SHARE = 1e-4
# On the right face a few steps suffice. The cap allows for slow progress at each regularization.
_MOST_STEPS = 40
# A hurried run ends if after this many steps its error is still too large for quadratic convergence.
_HURRIED_STEPS, _NEAR = 8, 1e-6
# On the right face Newton's method gets this far. Short of it, tiny coefficients may belong at 0.
SETTLED = 1e-13
# After a move this small, x has stopped changing well within the tolerance. With a lag, a larger one will do.
_STILL, _STILL_WITH_LAG = 1e-11, 1e-9
# The square of a step this small is below the tolerance, so it may be kept as a lag in place of being taken.
_LARGEST_LAG = 1e-6
# A step that halves the error is a gain, and one that cuts the move tenfold is converging.
_GAIN, _CONVERGING = 0.5, 0.1
# An error that changes by a factor in this range is making slow progress: neither quadratic, nor diverging.
_SLOW = 0.01, 10
# A move this large has lost every digit of x.
_RUNAWAY = 1e15


def newton(start: Witness, patience: int = 3, hurried: bool = False) -> Witness:
    """The best point reached, snapped to its face. Gives up after `patience` steps that bring no gain."""
    program, witness = start.program, start
    best: Witness | None = None
    regularization, last_error, last_face, last_move, idle = _FIRST_REGULARIZATION, np.inf, None, 0.0, 0
    for taken in range(1, _MOST_STEPS + 1):
        restriction = witness.restriction
        x, multiplier = restriction.ties.snap(witness.point.x), witness.multiplier
        if not np.array_equal(x, witness.point.x):
            witness = Witness(program, Point(x, witness.point.v))
        # On ill-conditioned faces the residual reaches round-off a step before the solution settles.
        if witness.error <= ROUND_OFF and (last_move <= _STILL or last_error <= ROUND_OFF):
            return witness
        step, v = restriction.newton_steps(x, regularization, witness.dual_unit)(multiplier)
        finite = np.isfinite(step).all() and np.isfinite(v).all()
        if finite and largest(step) <= _LARGEST_LAG * max(1.0, largest(x)) and witness.error > ROUND_OFF:
            lagged = Witness(program, Point(x, v, step))
            if lagged.error <= ROUND_OFF and last_move <= _STILL_WITH_LAG:
                return lagged
            witness = min(witness, lagged, key=lambda candidate: candidate.error)
        error, face = witness.error, (len(restriction.open), restriction.ties.basis.shape[1])
        move = largest(step)
        # Steps that keep shrinking fast are still correcting x, even if the residual has hit its noise.
        converging = face == last_face and SETTLED * max(1.0, largest(x)) < last_move and move < _CONVERGING * last_move
        gained = best is None or error < _GAIN * best.error or (converging and error < _STILL)
        if best is None or gained or error <= max(best.error, ROUND_OFF):
            best = witness
        # Slow progress on a settled face means that the regularization hides a real direction.
        slow = face == last_face and _SLOW[0] * last_error < error < _SLOW[1] * last_error and error > ROUND_OFF
        slow &= regularization * max(move, largest(v - multiplier)) > _SUSPECT_SHARE * witness.residual
        if slow and not converging and regularization > _LAST_REGULARIZATION and (gained or best.error > SETTLED):
            regularization *= _SHRINKAGE
        elif not gained:
            idle += 1 if best.error > SETTLED else patience
        if not finite or idle >= patience or move > _RUNAWAY or (hurried and taken >= _HURRIED_STEPS and error > _NEAR):
            break
        last_error, last_face, last_move = error, face, move
        witness = Witness(program, Point(x + step, v))
        if not np.isfinite(witness.imbalance).all():
            break
    assert best is not None
    return best
