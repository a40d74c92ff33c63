"""The proximal method of multipliers: slower than Newton's method, but it finds the face from anywhere."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import EPS, Array, largest
from polarfit.penalties.linalg.saddle import factor_saddle
from polarfit.penalties.solver.program import Point
from polarfit.penalties.solver.restriction import row_steps
from polarfit.penalties.solver.witness import Witness

# Newton steps in one round. An inner problem that needs more is at the level of round-off.
MOST_STEPS = 60
# A line search ends when the slope has fallen to the first share of its start, or risen past 0 by the second.
_FLAT, _OVERSHOOT = 1e-3, 0.1
# Every other trial halves the logarithm of the bracket, so these trials bring it to this relative width.
_TRIALS, _NARROWEST = 120, 1e-13
# A round is solved until its gradient is this share of the proximal term, as in Rockafellar's criterion.
_INEXACTNESS = 0.1
# The round-off of a gradient, relative to its terms.
_NOISE = 8 * EPS


def line_search(slope: Callable[[float], float], first: float) -> float:
    """A step in (0, 1] near the minimum of a convex function, from its slope, which is `first` < 0 at 0."""
    low, high, at_low, at_high = 0.0, 1.0, first, slope(1.0)
    if at_high <= -_FLAT * first:
        return 1.0
    for attempt in range(_TRIALS):
        if attempt % 2 or not np.isfinite(at_high):
            length = np.sqrt(low * high) if low else high / 16
        else:
            length = low + (high - low) * at_low / (at_low - at_high)
        found = slope(length)
        # Stopping just past the minimum carries the step over a kink that it has run into.
        if 0 <= found <= -_OVERSHOOT * first or _FLAT * first <= found <= 0:
            return length
        if found < 0:
            low, at_low = length, found
        else:
            high, at_high = length, found
        if high - low <= _NARROWEST * high:
            break
    return high if np.isfinite(at_high) else low


def multiplier_step(start: Witness, parameter: float, most_steps: int) -> tuple[Witness, int]:
    """Minimize the augmented Lagrangian by Newton's method with a line search, and update the multiplier.

    Also returns the number of factorizations.
    """
    program, C, anchor = start.program, start.program.C, start.point.x
    steps, damping = parameter * start.steps, start.dual_unit / parameter
    per_row, identity = steps[C.block], sparse.eye_array(len(anchor), format="csr")
    # Working with the move from the anchor keeps the round-off of M x from being amplified anew each time.
    base = start.point.v + per_row * start.image

    def evaluate(move: Array) -> tuple[Array, Array, Array]:
        w = base + per_row * (program.M @ move)
        multiplier = C.project(w)
        return program.gradient(anchor + move) + program.MT @ multiplier + damping * move, w, multiplier

    def slope(move: Array, direction: Array, length: float) -> float:
        return float(evaluate(move + length * direction)[0] @ direction)

    move = np.zeros(len(anchor))
    gradient, w, multiplier = evaluate(move)
    taken = 0
    while taken < most_steps:
        if largest(gradient) <= max(_INEXACTNESS * damping * largest(move), _NOISE * start.dual_unit):
            break
        taken += 1
        face = C.face(w, np.zeros(len(steps)))
        rows = face.rows.tocsr()
        softness = (sparse.diags_array(face.compliance) + rows @ rows.T) / row_steps(face, program, steps)[:, None]
        T, G, target = program.root(anchor + move, identity), rows @ program.M, np.zeros(rows.shape[0])
        direction = factor_saddle(T, G, face.radial.tocsr(), softness, damping)(-gradient, target)[0]
        if not (descent := float(gradient @ direction)) < 0:
            break
        length = line_search(partial(slope, move, direction), descent)
        move = move + length * direction
        previous = largest(gradient)
        gradient, w, multiplier = evaluate(move)
        at_noise = largest(gradient) <= _NOISE * max(largest(w), 1.0)
        if (at_noise and largest(gradient) > 0.5 * previous) or length * largest(direction) <= EPS * largest(move):
            break
    return Witness(program, Point(anchor + move, multiplier)), taken
