"""Solve on the columns in use, and check the others, so that a sparse solution costs what its support costs.

With b = 0 outside the set, x is optimal when a proximal step from it, prox(x + step * X'r), stays there. That step
also gives the multiplier of the whole penalty.
"""

import numpy as np

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.sets.decompositions import FromLowered
from polarfit.penalties.solver.program import Point
from polarfit.problems.engines.base import Candidate, Task
from polarfit.problems.program import Program

# The set grows by at most this many columns, or its own size.
_LEAST_GROWTH = 40
# Past this share of the columns, a subproblem saves too little.
_MOST_SHARE = 0.7
# Columns that would enter at this share of lam are taken too, which saves most second rounds.
_LOOK_AHEAD = 0.9


def _closed(form: NormalForm, moves: Array, outputs: int) -> Array:
    """The size of each column's move. The columns of a small block share its largest, so that they enter together."""
    moves, M = np.abs(moves), form.M
    rows = np.flatnonzero((np.diff(M.indptr) == 1) & (form.C.sizes[form.C.block] <= _LEAST_GROWTH))
    variables, by_row = M.indices[M.indptr[rows]], np.zeros(form.C.dim)
    by_row[rows] = moves[variables]
    np.maximum.at(moves, variables, form.C.block_max(by_row)[form.C.block[rows]])
    return moves.reshape(-1, outputs).max(axis=1)


class WorkingSet:
    """The columns in use along a path, and the last point on them."""

    def __init__(self, least_entries: int) -> None:
        self.least_entries, self.lam = least_entries, np.nan
        self.chosen: Array = np.zeros(0, dtype=bool)
        self._part: tuple[Array, Program] | None = None

    def _applies(self, task: Task) -> bool:
        program = task.program
        large = not program.is_identity and program.design.entries >= self.least_entries
        return bool(task.lam and large and program.prox_plan is not None and program.form.promotes_zeros)

    def _step(self, task: Task, lam: float) -> tuple[Array, Array]:
        """A proximal gradient step from the last point, and its multiplier."""
        program, count = task.program, task.program.coef_count
        assert program.prox_plan is not None
        # Both parts are brought to one size, so that neither is lost in their sum.
        ratio = largest(self.force) / (largest(self.point.x[:count]) or 1.0) or 1.0
        return program.prox_plan.prox(ratio * self.point.x[:count] + self.force, lam)

    def _move_to(self, task: Task, point: Point) -> None:
        self.point = point
        self.force = -task.program.objective.gradient(point.x, point.lag)[: task.program.coef_count]

    def _admit(self, task: Task, moves: Array) -> bool:
        sizes = _closed(task.program.form, moves, task.program.loss.outputs) * ~self.chosen
        ranked = np.sort(sizes[sizes > 0])[-max(_LEAST_GROWTH, int(self.chosen.sum())) :]
        self.chosen = self.chosen | (sizes >= ranked.min(initial=np.inf))
        return bool(len(ranked))

    def subproblem(self, task: Task) -> Task | None:
        """The task on the working set, or None if that would not pay."""
        program, k = task.program, task.program.loss.outputs
        if not self._applies(task):
            return None
        if task.lam != self.lam:
            self._move_to(task, task.start or program.point_at(np.zeros(0)))
            in_use = _closed(program.form, self.point.x[: program.coef_count], k) > 0
            # Idle columns stay while they are few, since a subproblem that does not change is not built again.
            keeps = len(self.chosen) and self.chosen.sum() <= 2 * in_use.sum() + _LEAST_GROWTH
            self.chosen, self.lam = in_use | self.chosen if keeps else in_use, task.lam
            self._admit(task, self._step(task, _LOOK_AHEAD * task.lam)[0])
        if not 0 < self.chosen.sum() <= _MOST_SHARE * program.p:
            return None
        columns = np.flatnonzero(self.chosen)
        if self._part is None or not np.array_equal(self._part[0], columns) or self._part[1].ridge != program.ridge:
            penalty = FromLowered(program.form.restricted(np.repeat(self.chosen, k)), "the penalty on a working set")
            self._part = columns, program.on_design(program.design.take(columns), penalty)
        part = self._part[1]
        if part.prox_plan is None:
            return None
        start = part.point_at(self.point.x[self._variables(program)]) if self.point.x.any() else None
        return Task(part, task.lam, start, task.lams[:1], task.ridges[:1], {}, task.options)

    def _variables(self, program: Program) -> Array:
        in_use = np.repeat(self.chosen, program.loss.outputs)
        return np.r_[np.flatnonzero(in_use), program.coef_count : len(self.point.x)]

    def check(self, task: Task, found: Point) -> Candidate | None:
        """The point on all columns if it is optimal there. Otherwise the set is enlarged."""
        x, variables = np.zeros(len(self.point.x)), self._variables(task.program)
        x[variables] = found.x[: len(variables)]
        self._move_to(task, self.point._replace(x=x, lag=None))
        moves, v = self._step(task, task.lam)
        self.point = Point(x, v)
        if not (moves.reshape(task.program.p, -1).any(axis=1) > self.chosen).any():
            return Candidate(x, v, on_face=True)
        self._admit(task, np.abs(moves) + np.abs(self._step(task, _LOOK_AHEAD * task.lam)[0]))
        return None
