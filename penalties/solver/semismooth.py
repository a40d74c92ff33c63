"""Primal-dual Newton steps for any set that is built from intervals and balls.

They solve  gradient(x) + M'v = 0,  v = project(anchor + rho * M x),  which for a huge penalty parameter rho is the
optimality condition. Treating v as a variable of its own (Chan, Golub and Mulet; Hintermueller and Stadler) lets full
steps find the face in some twenty iterations, where Newton's method on x alone needs a line search and hundreds.
"""

import numpy as np

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.linalg.ties import Ties
from polarfit.penalties.solver import blockwise
from polarfit.penalties.solver.certificate import ROUND_OFF, TOLERANCE
from polarfit.penalties.solver.normal_matrix import NormalMatrix
from polarfit.penalties.solver.program import Point, ScaledProgram
from polarfit.penalties.solver.witness import Witness

# Constraints for each variable. Total variation in three dimensions under an order has about this many.
_MOST_CONSTRAINTS = 4
# Steps for one quadratic model, which is about five times what is usual.
_MOST_STEPS = 150
# The final rho. A larger one would amplify round-off past the tolerance.
_RHO_POLYHEDRAL, _RHO_CURVED = 1e10, 3e11
# The first rho and its growth in each step: from the last lam, from 0, and after this many steps without a gain.
_WARM, _COLD, _GENTLE, _CYCLING = (1e3, 100), (1e2, 8), (1e2, 3), 20
# The anchor moves when the error falls below each of the first two, once rho is above the third.
_UNBIAS_BELOW, _UNBIAS_AGAIN, _UNBIAS_FROM = 0.1, 1e-3, 1e8
# A step gains if it cuts the error to this share. Below these errors, so many steps without a gain mean round-off.
_GAIN, _STALLS = 0.7, ((1e-11, 1), (1e-8, 3))
# A block of M x this small is 0.
_VANISHED = 1e-15


def _bounds(program: ScaledProgram) -> blockwise.Bounds:
    C, ends = program.C, []
    for factor in C.factors:
        assert isinstance(factor, Intervals | Balls)
        ends.append((factor.lower, factor.upper) if isinstance(factor, Intervals) else (-factor.radii, factor.radii))
    lower, upper = np.hstack(ends)
    reach = np.minimum(np.where(C.extents > 0, C.extents, largest(C.extents) or 1.0), 1.0)
    return np.append(C.starts, C.dim), lower, upper, reach


def suits(program: ScaledProgram) -> bool:
    """Far more constraints than variables leave the multiplier so undetermined that the steps cycle."""
    few = np.count_nonzero(program.C.extents == 0) <= _MOST_CONSTRAINTS * len(program.units)
    return bool(few) and all(isinstance(factor, Intervals | Balls) for factor in program.C.factors)


def _witness(program: ScaledProgram, matrix: NormalMatrix, x: Array, v: Array) -> Witness:
    """With a diagonal Hessian, the lag that cancels the imbalance is at hand."""
    witness = Witness(program, Point(x, v))
    return witness if matrix.diagonal is None else Witness(program, Point(x, v, -witness.imbalance / matrix.diagonal))


def solve(program: ScaledProgram, matrix: NormalMatrix, start: Point, goal: float) -> Point | None:
    """A point whose error is near the goal, with exact ties unless that is rough. None if it does not settle."""
    M, MT, bounds, (x, v, _) = program.M, program.MT, _bounds(program), start
    starts, reach, model = bounds[0], bounds[3][program.C.block], np.empty((3, program.C.dim))
    unit, final_rho = (
        np.maximum(reach, matrix.least_curvature),
        _RHO_POLYHEDRAL if program.C.polyhedral else _RHO_CURVED,
    )
    # A hidden variable has no curvature, so any imbalance above round-off would cost the certificate a factorization.
    aim = min(goal, ROUND_OFF) if len(x) > program.lead else goal
    level, growth = _WARM if v.any() else _COLD
    # The image is updated and not recomputed, since the rho would amplify each new round-off.
    anchor, image, descent = v, program.image(x), -program.gradient(x)
    best, error, idle, tries, caution, unbias_below = np.inf, 1.0, 0, 0, 0.01, _UNBIAS_BELOW
    for _ in range(_MOST_STEPS):
        rho = level * unit
        projected = blockwise.linearize(bounds, anchor + rho * image, v, caution * min(error, 1), model)
        if error < unbias_below and level > _UNBIAS_FROM:
            # A finite rho leaves M x = (v - anchor) / rho on a tie. The update anchor = v removes that bias.
            projected += blockwise.apply_model(starts, model, v - anchor)
            anchor, best, unbias_below = v, np.inf, _UNBIAS_AGAIN * (error >= _UNBIAS_AGAIN)
        if not np.isfinite(step := matrix.factor(rho, model, unit.max(), descent - MT @ projected)[0]).all():
            return None
        change, tied = M @ step, model[0] == 1
        v = projected + blockwise.apply_model(starts, model, rho * change)
        x, image, descent = x + step, image + change, descent - matrix.hessian_times(step)
        misfit = blockwise.linearize(bounds, v + unit * image, v, 0.0, model) - v
        imbalance = largest(descent - MT @ v) / max(largest(v), reach.max())
        error = max(largest(misfit / np.maximum(reach, np.abs(v))), imbalance)
        best, idle = (error, 0) if error < _GAIN * best or level < final_rho else (best, idle + 1)
        if goal > TOLERANCE and error <= goal:
            return Point(x, v)
        if error <= aim or any(error < limit and idle >= wait for limit, wait in _STALLS):
            tied |= (program.C.block_max(image) <= _VANISHED)[program.C.block]
            witness = _witness(program, matrix, Ties(M, tied, program.units).snap(x), v)
            if witness.error <= 2 * goal or (tries := tries + 1) > 2:
                return witness.point
            unbias_below = np.inf
        level = min(level * growth, final_rho)
        if idle > _CYCLING:
            # Full steps can cycle. A gentler approach from a soft problem breaks the cycle.
            (level, growth), caution, unbias_below, idle = _GENTLE, min(10 * caution, 0.5), _UNBIAS_BELOW, 0
    return None
