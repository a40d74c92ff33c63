"""The alternating direction method of multipliers, for any program whose factors have a projection.

It solves  min f(x) + h_C(t)  subject to  t = M x + offset  by iterating on  w = v + steps * t:

    v = project(w),    x = argmin f(x) + v'M x + 0.5 |M x + offset - t|^2 in the metric of the steps,
    w <- w + steps * (M x + offset - t).

No face is ever formed, so a spectral set costs one decomposition an iteration.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Protocol, runtime_checkable

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import EPS, Array, largest
from polarfit.penalties.factors.base import Face
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.linalg.ties import Ties
from polarfit.penalties.solver.anderson import Anderson
from polarfit.penalties.solver.augmented import Augmented
from polarfit.penalties.solver.certificate import TOLERANCE
from polarfit.penalties.solver.program import Point, ScaledProgram
from polarfit.penalties.solver.witness import Witness

# On 17 spectral models, a memory of 10 took 8% more iterations than 20, and 40 took no fewer.
_MEMORY, _RELAXATION = 15, 1.7
# A new step costs a factorization and Anderson's memory, so it must be this many times the old one, or as small.
_WORTH_CHANGING = 3.0
# After this many iterations the step is roughly right, and full corrections would only make it swing.
_FULL_CHANGES = 100
# The multiplier of an equation is free and its t is fixed. For a linear term it is the reverse.
_EQUATION_STIFFNESS = 1e3
# The certificate prices an imbalance at up to 1e3 times its size, and reads zeros at 1e-12.
_EXACT = 3e-14
# Within the tolerance, so many iterations without a gain may mean that round-off has been reached.
_PAUSE = 30
# Newton's method is offered a point after about the iterations that it costs, if the error is this small.
_FIRST_OFFER, _ROUGH = 300, 1e-4
# The method gives up when the error has not halved in this many iterations. A large face leaves no other method.
_IDLE, _IDLE_ON_LARGE_FACES = 500, 3000
# A zero that a low rank forces through M shows as up to this multiple of the misfit.
_FORCED_ZERO = 30.0
# The range of the first step, and of any step. Beyond it the linear system loses half its digits.
_FIRST_STEPS, _STEPS = (1e-3, 1.0), (1e-8, 1e4)


@runtime_checkable
class HasProx(Protocol):
    """A smooth part that is cheaper to split off than to differentiate twice."""

    metric: Array

    def prox(self, point: Array, step: float) -> Array:
        """The z = metric * x that minimizes f(x) + 0.5 step |z - point|^2."""


class _Splitting:
    """The iteration. The rows of one factor share a step, and a smooth part with a prox has rows and a step too."""

    def __init__(self, program: ScaledProgram, start: Point) -> None:
        self.program, self.M, self.offset, self.v = program, program.M, program.offset, start.v
        dims = [factor.dim for factor in program.C.factors]
        self.smooth = program.smooth if isinstance(program.smooth, HasProx) else None
        if self.smooth is not None:
            scale = self.smooth.metric * program.units[: program.lead]
            self.M = sparse.vstack([self.M, sparse.diags_array(scale, shape=(len(scale), len(start.x)))], format="csr")
            self.offset = np.r_[self.offset, np.zeros(len(scale))]
            self.v = np.r_[self.v, program.gradient(start.x)[: program.lead] / scale]
            dims.append(len(scale))
        self.factor = np.repeat(np.arange(len(dims)), dims)
        self.linear = Augmented(None if self.smooth else program, self.M, start.x)
        self.t = self.M @ start.x + self.offset
        self.stiffness = np.ones(len(self.t))
        for factor, at in zip(program.C.factors, program.C.coordinates):
            if isinstance(factor, Intervals):
                self.stiffness[at][np.isinf(factor.lower) & np.isinf(factor.upper)] = _EQUATION_STIFFNESS
                self.stiffness[at][factor.lower == factor.upper] = 1 / _EQUATION_STIFFNESS

    def norms(self, rows: Array) -> Array:
        return np.sqrt(np.bincount(self.factor, rows * rows))

    def restart(self, steps: Array) -> Array:
        """Change the factors' steps, and return the present state in their terms."""
        self.steps = steps[self.factor] * self.stiffness
        self.roots = np.sqrt(self.steps)
        self.linear.set_steps(self.steps)
        return self.v / self.roots + self.roots * self.t

    def residual(self, state: Array) -> Array:
        """The change of the state w / sqrt(steps), in whose Euclidean norm the iteration is firmly nonexpansive."""
        w, C = state * self.roots, self.program.C
        self.v = C.project(w[: C.dim])
        if self.smooth is not None:
            step, rest = self.steps[-1], w[C.dim :]
            self.v = np.r_[self.v, rest - step * self.smooth.prox(rest / step, step * self.program.value_unit)]
        self.t = (w - self.v) / self.steps
        self.misfit = self.linear.minimize(self.steps * (self.t - self.offset) - self.v) + self.offset - self.t
        return self.roots * self.misfit

    @property
    def dual_unit(self) -> float:
        return max(largest(self.v), self.program.least_dual_unit)

    @property
    def primal_unit(self) -> float:
        return max(largest(self.t), largest(self.linear.x), min(self.dual_unit, 1.0))

    def error(self) -> float:
        """The misfit beside the variables, and the imbalance that it leaves beside the multiplier."""
        return max(largest(self.misfit) / self.primal_unit, largest(self.steps * self.misfit) / self.dual_unit)

    def stiffest(self) -> float:
        """The step past which the round-off of t, times the step, would be a noticeable part of the error."""
        return max(self.error(), _EXACT) / (4 * EPS) * self.dual_unit / self.primal_unit

    def imbalance(self, v: Array, t: Array) -> Array:
        """By factor, how much farther the multiplier has come since (v, t) than t has. The best step makes it 1."""
        dual, primal = self.norms((self.v - v) / self.roots), self.norms((self.t - t) * self.roots)
        # A factor that has hardly moved says nothing about its step.
        floor = 0.1 * np.linalg.norm([dual, primal]) + 1e-300
        return (dual + floor) / (primal + floor)


def _iterates(program: ScaledProgram, start: Point, memory: dict[Any, Any]) -> Iterator[_Splitting]:
    method = _Splitting(program, start)
    unit = np.clip(largest(program.C.extents) or 1, *_FIRST_STEPS)
    steps = unit * memory.get(_Splitting, np.ones(method.factor[-1] + 1))
    state, anderson = method.restart(steps), Anderson(len(method.t), _MEMORY)
    v, t, done, review = method.v, method.t, 0, 5
    while np.isfinite(state).all():
        state, done = anderson.next(state, _RELAXATION * method.residual(state)), done + 1
        yield method
        if done == review:
            ratio = np.minimum(method.imbalance(v, t), method.stiffest() / steps)
            if largest(np.log(ratio)) > np.log(_WORTH_CHANGING):
                steps = np.clip(steps * ratio ** (1 if done < _FULL_CHANGES else 0.5), *_STEPS)
                state, memory[_Splitting] = method.restart(steps), steps / unit
                anderson.forget()
            # Reviews grow rarer, since the method is only known to converge under fixed steps.
            v, t, review = method.v, method.t, done + min(done, 20) + done // 10


def _on_face(program: ScaledProgram, x: Array, v: Array, t: Array, misfit: float) -> Point:
    """The point with the zeros and ties that t has. Spectral faces are dense, so their zeros are read from x."""
    C = program.C
    faces = [
        Face.pinning(np.arange(0 if part.any() else factor.dim), factor.dim)
        if factor.matrix_side
        else factor.face(multiplier + part, np.zeros(len(factor.sizes)))
        for (factor, part), (_, multiplier) in zip(C.pair(t[: C.dim]), C.pair(v[: C.dim]))
    ]
    face = Face.join(faces)
    rows = face.rows.tocsr()
    ties = Ties(rows @ program.M, (face.compliance == 0) & (rows @ program.offset == 0), program.units)
    x = ties.snap(x)
    return Point(np.where(np.abs(x) <= _FORCED_ZERO * misfit, 0.0, x), v[: C.dim])


def alternate(program: ScaledProgram, start: Point, memory: dict[Any, Any] | None = None) -> Iterator[Point]:
    """Ever better points. The last is exact to round-off, with its zeros and ties, unless the method has stalled.

    Earlier ones are offered only if convergence is slow, and the faces are small enough for Newton's method.
    `memory` keeps the steps from one lam to the next.
    """
    small = program.C.has_small_faces
    best, least, milestone, idle, goal, offer = None, np.inf, np.inf, 0, _EXACT, _FIRST_OFFER
    with suppress(np.linalg.LinAlgError):
        for done, method in enumerate(_iterates(program, start, {} if memory is None else memory)):
            if (error := method.error()) < least:
                best, least = (method.linear.x, method.v, method.t, largest(method.misfit)), error
            milestone, idle = (error, 0) if error < milestone / 2 else (milestone, idle + 1)
            if idle > max(_IDLE if small else _IDLE_ON_LARGE_FACES, done // 5):
                break
            if best and (least <= goal or (least < TOLERANCE and idle == _PAUSE + done // 10)):
                # Newton's method cannot make up a shortfall on a large face, so there the iteration goes on.
                if small or program.C.may_touch or Witness(program, _on_face(program, *best)).certificate.ok:
                    break
                goal = min(goal, least / 5)
            elif small and done >= offer and TOLERANCE < error < _ROUGH:
                yield Point(method.linear.x, method.v[: program.C.dim])
                offer = 3 * done
    if best is not None and least < _ROUGH:
        yield _on_face(program, *best) if least < TOLERANCE else Point(best[0], best[1][: program.C.dim])
