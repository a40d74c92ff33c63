"""Primal-dual Newton steps for a quadratic loss and any set that is built from intervals and balls.

The multiplier solves v = project(anchor + stiffness * M x), which for a huge stiffness is the optimality condition.
Treating v as a variable of its own (Chan, Golub and Mulet; Hintermueller and Stadler) lets full steps find the face
in some twenty iterations, where Newton's method on x alone needs a line search and hundreds.
"""

import numpy as np

from polarfit.penalties.arrays import Array, Matrix, largest
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.linalg.systems import system_for
from polarfit.penalties.linalg.ties import Ties
from polarfit.penalties.solver.certificate import TOLERANCE
from polarfit.penalties.solver.program import Point, ScaledProgram
from polarfit.penalties.solver.witness import Witness
from polarfit.problems.engines.kernels import blockwise


def _bounds(program: ScaledProgram) -> blockwise.Bounds:
    C, ends = program.C, []
    for factor in C.factors:
        assert isinstance(factor, Intervals | Balls)
        ends.append((factor.lower, factor.upper) if isinstance(factor, Intervals) else (-factor.radii, factor.radii))
    lower, upper = np.hstack(ends)
    reach = np.minimum(np.where(C.extents > 0, C.extents, largest(C.extents) or 1.0), 1.0)
    return np.append(C.starts, C.dim), lower, upper, reach


def _entry_starts(program: ScaledProgram) -> Array:
    return program.M.indptr[np.append(program.C.starts, program.C.dim)].astype(np.intp)


def suits(program: ScaledProgram) -> bool:
    """Whether the set is of the right kind, and its blocks are small enough to list their curvature by entries."""
    right_kind = all(isinstance(factor, Intervals | Balls) for factor in program.C.factors)
    return right_kind and 0 < np.sum(np.diff(_entry_starts(program)) ** 2) <= 3e7


class PrimalDual:
    """What all lams share: the loss's Hessian H + root'root, and where each part of the Newton matrix is stored."""

    def __init__(self, program: ScaledProgram, H: Matrix, root: Array) -> None:
        M, starts, count = program.M, _entry_starts(program), H.shape[0]
        pairs = blockwise.entry_pairs(starts, M.indices.astype(np.intp), int(np.sum(np.diff(starts) ** 2)))
        self._rows = np.repeat(np.arange(M.shape[0], dtype=np.uint32), np.diff(M.indptr))[pairs]
        self._H, self._root, self._products, places = H, root, M.data[pairs].prod(axis=0), M.indices[pairs]
        self.system = system_for(H, root, places, program.lead)
        self._least_curvature = min(H.diagonal().min(), 1.0) if H.count_nonzero() <= count else 0.0
        self._slots = self.system.slots(*places).astype(np.uint32)
        self._diagonal = self.system.slots(np.arange(count), np.arange(count))

    def _step(self, stiffness: Array, model: Array, imbalance: Array, least: float) -> Array:
        # The damping must outweigh the round-off of the stiff rows, and the sparse part must be definite by itself.
        for damping in (1e-16, 1e-14, 1e-12):
            values = self.system.base.copy()
            blockwise.add_curvature(self._rows, self._products, self._slots, stiffness, model, values)
            values[self._diagonal] += damping * (1e8 * least + values[self._diagonal])
            if np.isfinite(step := self.system.solve(values, imbalance)).all():
                break
        return step

    def _witness(self, program: ScaledProgram, x: Array, v: Array) -> Witness:
        """With a diagonal Hessian, the lag that cancels the imbalance is at hand."""
        witness = Witness(program, Point(x, v))
        if not self._least_curvature or len(self._root):
            return witness
        return Witness(program, Point(x, v, -witness.imbalance / self._H.diagonal()))

    def solve(self, program: ScaledProgram, start: Point, goal: float) -> Point | None:
        """A point whose error is near the goal, with exact ties unless that is rough. None if it does not settle."""
        M, MT, bounds, (x, v, _) = program.M, program.MT, _bounds(program), start
        starts, reach, model = bounds[0], bounds[3][program.C.block], np.empty((3, program.C.dim))
        unit, stiffest = np.maximum(reach, self._least_curvature), 1e10 if program.C.polyhedral else 3e11
        level, growth = (1e3, 100) if v.any() else (1e2, 8)
        # The image is updated and not recomputed, since the stiffness would amplify each new round-off.
        anchor, image, force = v, program.image(x), -program.gradient(x)
        best, error, idle, tries, caution, ajar = np.inf, 1.0, 0, 0, 0.01, True
        for _ in range(150):
            stiffness = level * unit
            projected = blockwise.linearize(bounds, anchor + stiffness * image, v, caution * min(error, 1), model)
            if ajar and error < 0.1 and level > 1e8:
                # Moving the anchor to the multiplier closes the ties, which the finite stiffness leaves ajar.
                projected += blockwise.apply_model(starts, model, v - anchor)
                anchor, ajar, best = v, False, np.inf
            if not np.isfinite(step := self._step(stiffness, model, force - MT @ projected, unit.max())).all():
                return None
            change, tied = M @ step, model[0] == 1
            v = projected + blockwise.apply_model(starts, model, stiffness * change)
            x, image, force = x + step, image + change, force - self._H @ step - (self._root @ step) @ self._root
            misfit = blockwise.linearize(bounds, v + unit * image, v, 0.0, model) - v
            imbalance = largest(force - MT @ v) / max(largest(v), reach.max())
            error = max(largest(misfit / np.maximum(reach, np.abs(v))), imbalance)
            best, idle = (error, 0) if error < 0.7 * best or level < stiffest else (best, idle + 1)
            if goal > TOLERANCE and error <= goal:
                return Point(x, v)
            if error <= goal or (error < 1e-11 and idle) or (error < 1e-8 and idle > 2):
                tied |= (program.C.block_max(image) <= 1e-15)[program.C.block]
                witness = self._witness(program, Ties(M, tied, program.units).snap(x), v)
                if witness.error <= 2 * goal or (tries := tries + 1) > 2:
                    return witness.point
                ajar = True
            level = min(level * growth, stiffest)
            if idle > 20:
                # Full steps can cycle. A gentler approach from a soft problem breaks the cycle.
                level, growth, caution, ajar, idle = 1e2, 3, min(10 * caution, 0.5), True, 0
        return None
