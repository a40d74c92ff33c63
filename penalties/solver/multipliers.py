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


def line_search(slope: Callable[[float], float], first: float) -> float:
    """A step in (0, 1] near the minimum of a convex function, from its slope, which is `first` < 0 at 0."""
    low, high, at_low, at_high = 0.0, 1.0, first, slope(1.0)
    if at_high <= -1e-3 * first:
        return 1.0
    for attempt in range(120):
        if attempt % 2 or not np.isfinite(at_high):
            length = np.sqrt(low * high) if low else high / 16
        else:
            length = low + (high - low) * at_low / (at_low - at_high)
        found = slope(length)
        # Stopping just past the minimum carries the step over a kink that it has run into.
        if 0 <= found <= -0.1 * first or 1e-3 * first <= found <= 0:
            return length
        if found < 0:
            low, at_low = length, found
        else:
            high, at_high = length, found
        if high - low <= 1e-13 * high:
            break
    return high if np.isfinite(at_high) else low


def multiplier_step(start: Witness, stiffness: float) -> Witness:
    """Minimize the augmented Lagrangian by Newton's method with a line search, and update the multiplier."""
    program, C, anchor = start.program, start.program.C, start.point.x
    steps, damping = stiffness * start.steps, start.dual_unit / stiffness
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
    for _ in range(60):
        if largest(gradient) <= max(0.1 * damping * largest(move), 8 * EPS * start.dual_unit):
            break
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
        at_noise = largest(gradient) <= 8 * EPS * max(largest(w), 1.0)
        if (at_noise and largest(gradient) > 0.5 * previous) or length * largest(direction) <= EPS * largest(move):
            break
    return Witness(program, Point(anchor + move, multiplier))
