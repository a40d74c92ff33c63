"""Mehrotra's interior-point method on the normal form, for intervals, balls and second-order cones.

C is {v : s = c - E v lies in a product of cones}, and a point is optimal when, for some z in the same cones,

    gradient(x) + M'v = 0,        E'z = M x + offset,        s'z = 0.

Eliminating all but x leaves the matrix H + M'D M. A dense X enters that through dense products, where a general conic
solver takes it entry by entry. Infeasibility is not recognized: the method then just fails to converge.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.factors.cones import SecondOrderCones
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.factors.product import Factors
from polarfit.penalties.solver import blockwise, jordan
from polarfit.penalties.solver.normal_matrix import NormalMatrix
from polarfit.penalties.solver.program import Point, ScaledProgram

# The error at which the method ends, with and without curved blocks, and the one that serves if it stalls.
# Then the steps allowed without a gain, and in all.
_GOAL, _USABLE, _MOST_IDLE, _MOST_STEPS = (1e-11, 1e-13), 1e-7, 12, 70
# A usable residual counts as this share of its size.
_RESIDUAL_SHARE = 1e-4
# D is capped at this many times the multipliers' size, which is a proximal term on v. Equations need one.
_STIFFEST = 1e9
# A long row gets a lower cap, since its multiplier would magnify the error of Woodbury's identity.
_STIFFEST_LONG = 1e6
# The damping of x in the usual unit, without and with long rows. More of it keeps that error from growing.
_DAMPING_UNIT = 1e-2, 1e3
# The share of the cold start in a warm one.
_COLD_SHARE = 0.005
# The share of the way to the boundary that a step takes.
_STRIDE = 0.99


class _Cones(NamedTuple):
    """Row i of E has `sign` in the place `row`. `s` and `v` are a point well inside."""

    sizes: Array
    row: Array
    sign: Array
    s: Array
    v: Array


def _of_intervals(box: Intervals, level: float) -> _Cones:
    floored, capped = np.isfinite(box.lower), np.isfinite(box.upper)
    v = np.where(floored, np.where(capped, (box.lower + box.upper) / 2, box.lower + level), box.upper - level)
    v[~floored & ~capped] = 0
    above, below = (np.flatnonzero(end & (box.lower < box.upper)) for end in (capped, floored))
    s, sign = np.r_[(box.upper - v)[above], (v - box.lower)[below]], np.repeat([1.0, -1.0], [len(above), len(below)])
    return _Cones(np.ones(len(s), dtype=np.intp), np.r_[above, below], sign, s, v)


def _of_balls(balls: Balls, level: float) -> _Cones:
    v = np.zeros(balls.dim)
    row, sign = np.insert(np.arange(balls.dim), balls.starts, balls.starts), np.insert(v + 1, balls.starts, 0)
    return _Cones(balls.sizes + 1, row, sign, np.insert(v, balls.starts, balls.radii), v)


def _of_cones(cones: SecondOrderCones, level: float) -> _Cones:
    row, v = cones.axis_first, np.zeros(cones.dim)
    v[cones.axes] = level
    return _Cones(cones.sizes, row, -np.ones(cones.dim), v[row], v)


_KINDS: dict[type[Factor], Callable[..., _Cones]] = {
    Intervals: _of_intervals,
    Balls: _of_balls,
    SecondOrderCones: _of_cones,
}


def takes(factor: Factor) -> bool:
    return type(factor) in _KINDS


def _cones(C: Factors, level: float) -> _Cones:
    parts = [_KINDS[type(factor)](factor, level) for factor in C.factors]
    moved = [part._replace(row=part.row + at.start) for part, at in zip(parts, C.coordinates)]
    return _Cones(*map(np.concatenate, zip(*moved)))


class _Method:
    def __init__(self, program: ScaledProgram) -> None:
        self.program, C = program, program.C
        # The size of the multipliers. A block that excludes 0 is a linear cost, and says nothing about it.
        self.level = min(largest(C.extents[C.block_max(C.project(np.zeros(C.dim))) == 0]) or 1.0, 1.0)
        sizes, self.row, self.sign, self.s, self.v = _cones(C, self.level)
        self.starts, self.blocks = np.append(0, np.cumsum(sizes)), np.append(C.starts, C.dim)
        axes, self.cone = self.starts[:-1], np.repeat(np.arange(len(sizes)), sizes)
        self.x, self.z, self.axis = np.zeros(len(program.units)), np.zeros(len(self.s)), np.zeros(len(self.s))
        self.z[axes], self.axis[axes] = np.minimum(self.level / self.s[axes], 1.0), 1.0
        self.is_ball, self.is_cone = (self.sign[axes] == 0)[self.cone], ((sizes > 1) & (self.sign[axes] < 0))[self.cone]
        bounded = np.bincount(self.row, minlength=C.dim) > 0
        self.softness = (C.sizes == 1)[C.block] / (_STIFFEST * self.level)
        self.curved = np.flatnonzero((sizes > 1)[self.cone] & (self.sign != 0))
        # A coordinate in no cone is either free or a single point.
        self.moves = bounded | (C.project(self.v + 1 + np.abs(self.v)) != self.v)

    def move_toward(self, start: Point) -> None:
        """Begin between a nearby solution and the cold start (Skajaa, Andersen and Ye)."""
        move = (1 - _COLD_SHARE) * (self.program.C.project(start.v) - self.v)
        self.x, self.v, self.s = start.x, self.v + move, self.s - self.sign * move[self.row]
        z, axes = self.sign * self.program.image(start.x)[self.row], self.starts[:-1]
        z[axes] = np.maximum(z[axes], np.sqrt(np.bincount(self.cone, (z * (1 - self.axis)) ** 2)))
        self.z = z + _COLD_SHARE * self.z

    def gather(self, z: Array) -> Array:
        """E'z."""
        return np.bincount(self.row, self.sign * z, len(self.v))

    def errors(self) -> tuple[float, float]:
        """The relative residual of the equations, and the relative gap."""
        program = self.program
        self.force = -program.gradient(self.x) - program.MT @ self.v
        self.misfit = (program.image(self.x) - self.gather(self.z)) * self.moves
        self.mu = float(self.s @ self.z) / max(len(self.starts) - 1, 1)
        primal, dual = max(largest(self.x[: program.lead or None]), self.level), max(largest(self.v), self.level)
        return max(largest(self.force) / dual, largest(self.misfit) / primal), self.mu / (primal * self.level)

    def _model(self, w: Array, size: Array) -> Array:
        """D = (E'W^-2 E)^-1, as `blockwise` takes it."""
        model, tail = np.zeros((3, len(self.v))), w * (1 - self.axis)
        model[0] = self.moves / (self.gather(self.sign / size**2) + self.softness)
        if self.is_ball.any():
            ray = tail * np.sqrt(2 / (1 + 2 * np.bincount(self.cone, tail * tail)))[self.cone] * self.is_ball
            model[1:] += self.gather(ray)
        if self.is_cone.any():
            model[1:] += [self.gather(np.sqrt(2) * (self.axis + side * w) * self.is_cone) for side in (-1, 1)]
        return model

    def step(self, matrix: NormalMatrix) -> bool:
        M, MT, starts = self.program.M, self.program.MT, self.starts
        self.softness[matrix.apart] = 1 / (_STIFFEST_LONG * self.level)
        w, size = jordan.scaling(starts, self.s, self.z)
        point, model = size * jordan.boost(starts, w, self.z, 1.0), self._model(w, size)
        aim, solve = -point, None
        for correcting in (False, True):
            pull = self.misfit - self.gather(jordan.boost(starts, w, aim, -1.0) / size)
            dv = blockwise.apply_model(self.blocks, model, pull)
            right = self.force - MT @ dv
            if solve is None:
                dx, solve = matrix.factor(
                    np.ones(len(dv)), model, _DAMPING_UNIT[len(matrix.apart) > 0] * self.level, right
                )
            else:
                dx = solve(right)
            dv += blockwise.apply_model(self.blocks, model, M @ dx)
            if correcting:  # one step of iterative refinement
                more = solve(self.force - matrix.hessian_times(dx) - MT @ dv)
                dx, dv = dx + more, dv + blockwise.apply_model(self.blocks, model, M @ more)
            scaled_ds = jordan.boost(starts, w, ds := -self.sign * dv[self.row], -1.0) / size
            dz = jordan.boost(starts, w, aim - scaled_ds, -1.0) / size
            # The linear equation gives the same without the cancellation that a cone suffers near its boundary.
            dz[self.curved] = (self.sign * (self.misfit + M @ dx)[self.row])[self.curved]
            scaled_dz = size * jordan.boost(starts, w, dz, 1.0)
            urgency = max(jordan.urgency(starts, point, scaled_ds), jordan.urgency(starts, point, scaled_dz))
            length = 1 / max(urgency / _STRIDE, 1.0)
            if not correcting:
                aim = jordan.centring(starts, point, scaled_ds, scaled_dz, (1 - length) ** 3 * self.mu) - point
        if not np.isfinite(dx + length).all():
            return False
        self.x, self.v, self.s = self.x + length * dx, self.v + length * dv, self.s + length * ds
        self.z = self.z + length * dz
        return True


def solve(
    program: ScaledProgram, matrix_at: Callable[[Array], NormalMatrix | None], start: Point | None = None
) -> tuple[Point | None, int]:
    """A point near the solution, or None, and the number of steps."""
    method, best, least, idle = _Method(program), None, np.inf, 0
    if start is not None:
        method.move_toward(start)
    for done in range(_MOST_STEPS):  # noqa: B007
        residual, gap = method.errors()
        # Newton's method mends a small residual at once, and needs a small gap to find the face.
        if (error := max(residual * _RESIDUAL_SHARE ** (residual < _USABLE), gap)) < least:
            best = Point(method.x, method.v)
        least, idle = min(error, least), 0 if error < 0.9 * least else idle + 1
        if least <= _GOAL[program.C.polyhedral] or idle > (2 if least <= _USABLE else _MOST_IDLE):
            break
        if (matrix := matrix_at(method.x)) is None or not method.step(matrix):
            break
    return best if least <= _USABLE else None, done
