"""Make exact the zeros and ties that a face forces through a map, and that so hold only to round-off."""

import numpy as np

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.solver.certificate import PRICING_DAMPING, ROUND_OFF
from polarfit.penalties.solver.program import Point
from polarfit.penalties.solver.witness import SLACK, Witness

# A map with a condition number up to this may have turned round-off into a coefficient.
_MAGNIFIED = 1e5


def merge_close(values: Array, tolerances: Array) -> Array:
    """Give one magnitude to values that agree within their tolerances. The best determined speaks for the others."""
    order = np.argsort(np.abs(values))
    order = order[values[order] != 0]
    sizes, allowed = np.abs(values[order]), tolerances[order]
    gaps = np.diff(sizes)
    if not gaps[close := gaps <= np.maximum(allowed[:-1], allowed[1:])].any():
        return values
    cluster = np.cumsum(np.r_[True, ~close]) - 1
    leaders = np.lexsort((allowed, cluster))[np.flatnonzero(np.r_[True, ~close])]
    merged = values.copy()
    merged[order] = np.sign(values[order]) * sizes[leaders][cluster]
    return merged


def _noise(witness: Witness) -> Array:
    x, lead = witness.point.x, witness.program.lead
    relative = max(4 * ROUND_OFF * max(1.0, largest(x[:lead])), SLACK * min(witness.dual_unit, 1.0))
    return relative * witness.sizes.resolution


def _refined(witness: Witness) -> Witness:
    """An ill-conditioned map magnifies the round-off of what it forces to 0. An undamped Newton step removes that."""
    program, x, noise = witness.program, witness.point.x, _noise(witness)
    if not ((noise < np.abs(x)) & (np.abs(x) < _MAGNIFIED * noise))[: program.lead].any():
        return witness
    step, v = witness.restriction.newton_steps(x, PRICING_DAMPING, witness.dual_unit, accuracy=0.0)(witness.multiplier)
    found = Witness(program, Point(x + step, v))
    return found if found.error <= max(witness.error, ROUND_OFF) else witness


def snapped(witness: Witness, on_face: bool = False) -> Witness:
    """The point without its round-off, provided that the optimality conditions hold there as well.

    A point that is `on_face` has its ties already.
    """
    start = witness if on_face else _refined(witness)
    program, (x, v, lag), lead, noise = start.program, start.point, start.program.lead, _noise(start)
    zeroed = np.where(np.abs(x) <= noise, 0.0, x)
    if on_face and not (program.abs_M @ np.abs(x - zeroed)).any():  # only the likes of an intercept would change
        return witness
    tied, units, tried = zeroed.copy(), program.units[:lead], x
    if not on_face:
        tied[:lead] = merge_close(zeroed[:lead] * units, noise[:lead] * units) / units
    for trial in (tied, np.r_[tied[:lead], x[lead:]], np.r_[zeroed[:lead], x[lead:]]):
        if not (np.array_equal(trial, x) or np.array_equal(trial, tried)):
            found, tried = Witness(program, Point(trial, v, lag if lag is None else lag + x - trial)), trial
            if found.error <= max(2 * witness.error, 4 * SLACK) and found.certificate.ok:
                return found
    return witness
