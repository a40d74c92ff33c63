"""Primal-dual Newton steps for any set that is built from intervals and balls.

They solve  gradient(x) + M'v = 0,  v = project(anchor + rho * M x),  which for a huge penalty parameter rho is the
optimality condition. Treating v as a variable of its own (Chan, Golub and Mulet; Hintermueller and Stadler) lets full
steps find the face in some twenty iterations, where Newton's method on x alone needs a line search and hundreds.
A loss that is not quadratic takes damped steps to the solutions of its quadratic models.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix, dense, largest
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.linalg.systems import system_for
from polarfit.penalties.linalg.ties import Ties
from polarfit.penalties.solver.certificate import TOLERANCE
from polarfit.penalties.solver.program import Point, ScaledProgram
from polarfit.penalties.solver.solve import SETTLED
from polarfit.penalties.solver.witness import Witness
from polarfit.problems.engines.base import Candidate, Task, halvings
from polarfit.problems.engines.kernels import blockwise
from polarfit.problems.objective import Objective

# What 4 GB allows: entries of the Newton matrix and its factor, and pairs of entries within the blocks of M.
_MOST_STORED, _MOST_PAIRS = 200_000_000, 10_000_000
# A dense row fills the Newton matrix, where the conic solver would keep it apart. That is allowed for few pairs, or
# for this many to each entry of M.
_FEW_PAIRS, _FILL = 100_000, 100
# Constraints for each variable. Total variation in three dimensions under an order has about this many.
_MOST_CONSTRAINTS = 4
# Steps for one quadratic model, and models for one loss. Both are about five times what is usual.
_MOST_STEPS, _MOST_MODELS = 150, 30
# The final rho. A larger one would amplify round-off past the tolerance.
_RHO_POLYHEDRAL, _RHO_CURVED = 1e10, 3e11
# A model that moves x by less than _NEAR needs no line search, and one that moves it by less than _FINAL is the last.
_NEAR, _FINAL = 1e-4, 1e-6
# The accuracy to which a model is solved before that, and between the two.
_ROUGH, _FINE = 1e-3, 1e-9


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


def _suits(program: ScaledProgram, design_entries: int) -> bool:
    """Whether the set is of the right kind, and its blocks are small enough to list their curvature by entries."""
    right_kind = all(isinstance(factor, Intervals | Balls) for factor in program.C.factors)
    # Far more constraints than variables leave the multiplier so undetermined that the steps cycle.
    right_kind &= int(np.count_nonzero(program.C.extents == 0)) <= _MOST_CONSTRAINTS * len(program.units)
    pairs = np.sum(np.diff(_entry_starts(program)) ** 2)
    return right_kind and 0 < pairs <= min(_MOST_PAIRS, _FEW_PAIRS + _FILL * program.M.nnz + 2 * design_entries)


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
        self.steps = 0
        self._diagonal = self.system.slots(np.arange(count), np.arange(count))

    def _step(self, rho: Array, model: Array, imbalance: Array, least: float) -> Array:
        self.steps += 1
        # The damping must outweigh the round-off of the stiff rows, and the sparse part must be definite by itself.
        for damping in (1e-16, 1e-14, 1e-12):
            values = self.system.base.copy()
            blockwise.add_curvature(self._rows, self._products, self._slots, rho, model, values)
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
        unit, final_rho = (
            np.maximum(reach, self._least_curvature),
            _RHO_POLYHEDRAL if program.C.polyhedral else _RHO_CURVED,
        )
        level, growth = (1e3, 100) if v.any() else (1e2, 8)
        # The image is updated and not recomputed, since the rho would amplify each new round-off.
        anchor, image, descent = v, program.image(x), -program.gradient(x)
        best, error, idle, tries, caution, is_biased = np.inf, 1.0, 0, 0, 0.01, True
        for _ in range(_MOST_STEPS):
            rho = level * unit
            projected = blockwise.linearize(bounds, anchor + rho * image, v, caution * min(error, 1), model)
            if is_biased and error < 0.1 and level > 1e8:
                # A finite rho leaves M x = (v - anchor) / rho on a tie. The update anchor = v removes that bias.
                projected += blockwise.apply_model(starts, model, v - anchor)
                anchor, is_biased, best = v, False, np.inf
            if not np.isfinite(step := self._step(rho, model, descent - MT @ projected, unit.max())).all():
                return None
            change, tied = M @ step, model[0] == 1
            v = projected + blockwise.apply_model(starts, model, rho * change)
            x, image, descent = x + step, image + change, descent - self._H @ step - (self._root @ step) @ self._root
            misfit = blockwise.linearize(bounds, v + unit * image, v, 0.0, model) - v
            imbalance = largest(descent - MT @ v) / max(largest(v), reach.max())
            error = max(largest(misfit / np.maximum(reach, np.abs(v))), imbalance)
            best, idle = (error, 0) if error < 0.7 * best or level < final_rho else (best, idle + 1)
            if goal > TOLERANCE and error <= goal:
                return Point(x, v)
            if error <= goal or (error < 1e-11 and idle) or (error < 1e-8 and idle > 2):
                tied |= (program.C.block_max(image) <= 1e-15)[program.C.block]
                witness = self._witness(program, Ties(M, tied, program.units).snap(x), v)
                if witness.error <= 2 * goal or (tries := tries + 1) > 2:
                    return witness.point
                is_biased = True
            level = min(level * growth, final_rho)
            if idle > 20:
                # Full steps can cycle. A gentler approach from a soft problem breaks the cycle.
                level, growth, caution, is_biased, idle = 1e2, 3, min(10 * caution, 0.5), True, 0
        return None


def _model_at(objective: Objective, program: ScaledProgram, x: Array) -> PrimalDual | None:
    """The solver for the loss's quadratic model at x, unless its matrices would be too large."""
    count, units = len(x), program.units / np.sqrt(program.value_unit)
    if not objective.design.is_sparse and count * objective.outputs * objective.design.rows > _MOST_STORED:
        return None
    if (
        not objective.design.is_sparse
        and count > objective.size
        and min(objective.size**2, objective.design.entries) > _MOST_PAIRS
    ):
        return None  # beside hidden variables, the Gram matrix would be listed by entries
    changes = objective.predictor_changes(sparse.diags_array(units, format="csr"))
    root = objective.loss.whiten(objective.predictor(x * program.units), changes)
    H = sparse.diags_array(objective.ridge * units**2 * (np.arange(count) < objective.coef_count), format="csr")
    if sparse.issparse(root):
        # Long rows stay apart, since they would fill the Gram matrix.
        root = sparse.csr_array(root)
        long = np.diff(root.indptr) > 3 * np.sqrt(count)
        if np.sum(np.diff(root.indptr)[~long] ** 2.0) + long.sum() * count > _MOST_STORED / 4:
            return None
        H, root = H + root[~long].T @ root[~long], dense(root[long])
    model = PrimalDual(program, H, root)
    return model if model.system.storage <= _MOST_STORED else None


def solve(task: Task, goal: float) -> tuple[Point | None, int]:
    """A point in natural units whose error is near the goal, if one is found, and the number of steps."""
    objective, program = task.program.objective, task.program.scaled.at(task.lam)
    if not _suits(program, objective.design.entries):
        return None, 0

    def value(x: Array) -> float:
        return program.smooth_value(x) + program.C.support(program.image(x))

    start = program.origin if task.start is None else program.from_natural(task.start)
    move, point, steps = 0.0 if objective.loss.is_quadratic else np.inf, None, 0
    for _ in range(_MOST_MODELS):
        # A quadratic loss has one model for all lam, as long as the units stay.
        shared, model = task.memory.get(PrimalDual, (None, None))
        if shared is not program.M or not objective.loss.is_quadratic:
            model = _model_at(objective, program, start.x)
            task.memory[PrimalDual] = program.M, model
        if model is None:
            return None, steps
        model.steps = 0
        point = model.solve(program, start, goal if move < _FINAL else _FINE if move < _NEAR else _ROUGH)
        steps += model.steps
        if point is None or move < _FINAL:
            break
        step, before = point.x - start.x, value(start.x)
        lengths = (length for length in halvings() if move < _NEAR or value(start.x + length * step) <= before)
        start, move = Point(start.x + next(lengths, 1.0) * step, point.v), largest(step)
    return point and program.to_natural(point), steps


def points(task: Task, large: int) -> Iterator[Candidate]:
    """With more than `large` columns, no Newton step on the face is to follow, so the certificate is the goal."""
    point, steps = solve(task, 0.1 * TOLERANCE if task.program.p > large else 0.5 * SETTLED)
    if point is not None:
        yield Candidate(*point, iterations=steps, on_face=True)
