"""Solve on the columns in use, and check the others, so that a sparse solution costs what its support costs.

With b = 0 outside the set, x is optimal when the proximal step prox(x + step * X'r) stays there. That step also gives
the multiplier. A penalty with no direct prox is split in two. Its rows that couple the coefficients keep the
subproblem's multiplier, and the step is taken under the others, which asks more than optimality does and never less.
If no such split exists, the step is a conic solve, which is cheap because it does not involve X.
"""

from typing import NamedTuple

import numpy as np

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.prox.plan import Plan, plan
from polarfit.penalties.sets.decompositions import FromLowered
from polarfit.penalties.solver.program import Point
from polarfit.penalties.solver.queries import moreau_witness
from polarfit.problems.engines.base import Candidate, Task
from polarfit.problems.program import Program

# The set grows by at most this many columns, or its own size.
_LEAST_GROWTH = 60
# Past this share of the columns, a subproblem saves too little.
_MOST_SHARE = 0.6
# A screen that leaves out many rows asks for several rounds at each lam, so it pays only below this share.
_MOST_SHARE_IF_SPLIT = 0.2
# Conic steps that move most columns, after which the solution is taken to be dense. The first is from a poor point.
_MOST_DENSE_STEPS = 2
# Columns that would enter at this share of lam are taken too, which saves most second rounds.
_LOOK_AHEAD = 0.85


class _Screen(NamedTuple):
    """The `rows` of a form that can hold coefficients at 0, and their prox, or None if it takes a conic solve."""

    rows: Array
    plan: Plan | None

    @classmethod
    def of(cls, form: NormalForm) -> "_Screen | None":
        M, C = form.M, form.C
        alone = (np.diff(M.indptr) == 1) & (M.indices[M.indptr[:-1] % max(M.nnz, 1)] < form.dim)
        local = ~C.block_max(~alone * 1.0).astype(bool)[C.block] & ~C.is_zero[C.block]
        if not (C.has_small_faces and C.holds_origin and 2 * len(np.unique(M[local].indices)) > form.dim):
            return None
        if (whole := plan(form)) is not None and not whole.by_cuts:
            return cls(np.ones(C.dim, dtype=bool), whole)
        for rows in (local, local & (C.sizes == 1)[C.block]):
            if rows.any() and (part := form.on_rows(rows)) is not None and (found := plan(part)) is not None:
                return cls(rows, found)
        return None


class WorkingSet:
    """The columns in use along a path, and the last point on them."""

    def __init__(self, form: NormalForm, screen: _Screen, outputs: int) -> None:
        self.form, self.screen, self.outputs, self.lam, self.dense_steps = form, screen, outputs, np.nan, 0
        self._rows = np.flatnonzero((np.diff(form.M.indptr) == 1) & (form.C.sizes[form.C.block] <= _LEAST_GROWTH))
        self.chosen: Array = np.zeros(0, dtype=bool)
        self._part: tuple[Array, Program, Array] | None = None

    @classmethod
    def of(cls, program: Program, by_conic: bool) -> "WorkingSet | None":
        form = program.form
        if (screen := _Screen.of(form)) is None and by_conic and form.hidden and form.C.has_small_faces:
            screen = _Screen(np.ones(form.C.dim, dtype=bool), None)
        return None if screen is None else cls(form, screen, program.loss.outputs)

    def _closed(self, moves: Array) -> Array:
        """The size of each column's move. Those of a small block share its largest, so that they enter together."""
        form, rows, sizes = self.form, self._rows, np.zeros(self.form.M.shape[1])
        sizes[: form.dim], variables = np.abs(moves[: form.dim]), form.M.indices[form.M.indptr[rows]]
        by_row = np.bincount(rows, sizes[variables], form.C.dim)
        np.maximum.at(sizes, variables, form.C.block_max(by_row)[form.C.block[rows]])
        return sizes[: form.dim].reshape(-1, self.outputs).max(axis=1)

    def _step(self, lam: float) -> tuple[Array, Array]:
        """Where a proximal gradient step from the last point ends, with any z, and its multiplier."""
        coef = self.point.x[: len(self.force)]
        # h is homogeneous, so both parts can be brought to one size, and neither is lost in their sum.
        ratio = largest(self.force) / (largest(coef) or 1.0) or 1.0
        if self.screen.plan is None:
            end, v, _ = moreau_witness(self.form, ratio * coef + self.force, lam).natural
            self.dense_steps += int(np.count_nonzero(end[: len(coef)])) > _MOST_SHARE * len(coef)
        else:
            end, v = self.screen.plan.prox(ratio * coef + self.force, lam)
        return end / ratio, v

    def _move_to(self, program: Program, point: Point) -> None:
        self.point = point
        self.force = -program.objective.gradient(point.x, point.lag)[: program.coef_count]
        if not self.screen.rows.all():
            self.force -= (point.v * ~self.screen.rows) @ program.form.A

    def _admit(self, moves: Array) -> None:
        sizes = self._closed(moves) * ~self.chosen
        ranked = np.sort(sizes[sizes > 0])[-max(_LEAST_GROWTH, int(self.chosen.sum())) :]
        self.chosen = self.chosen | (sizes >= ranked.min(initial=np.inf))

    def _start_at(self, task: Task) -> None:
        program = task.program
        self._move_to(program, task.start or program.point_at(np.zeros(0)))
        in_use = self._closed(self.point.x[: program.coef_count]) > 0
        # Idle columns stay while they are few, since a subproblem that does not change is not built again.
        keeps = len(self.chosen) and self.chosen.sum() <= 2 * in_use.sum() + _LEAST_GROWTH
        self.chosen, self.lam = in_use | self.chosen if keeps else in_use, task.lam
        self._admit(self._step(_LOOK_AHEAD * task.lam)[0])
        if not self.chosen.any():
            self._admit(self.force)

    def subproblem(self, task: Task) -> Task | None:
        """The task on the working set, or None if that would not pay."""
        program = task.program
        if not task.lam or self.dense_steps > _MOST_DENSE_STEPS:
            return None
        if task.lam != self.lam:
            self._start_at(task)
        share = _MOST_SHARE_IF_SPLIT if np.count_nonzero(~self.screen.rows) > _LEAST_GROWTH else _MOST_SHARE
        if not 0 < self.chosen.sum() <= share * program.p:
            return None
        columns = np.flatnonzero(self.chosen)
        if self._part is None or not np.array_equal(self._part[0], columns) or self._part[1].ridge != program.ridge:
            form, rows = program.form.restricted(np.repeat(self.chosen, program.loss.outputs))
            self._part = columns, program.on_design(program.design.take(columns), FromLowered.of(form)), rows
        _, part, rows = self._part
        if not rows.any() or (self.screen.plan and self.screen.rows.all() and not np.diff(part.form.M.indptr).all()):
            return None  # some factor cannot be restricted, and the subproblem would lose its prox
        start = Point(self.point.x[self._variables(program)], self.point.v[rows]) if self.point.x.any() else None
        return Task(part, task.lam, start, task.lams[:1], task.ridges[:1], {}, task.options)

    def _variables(self, program: Program) -> Array:
        in_use = np.repeat(self.chosen, program.loss.outputs)
        return np.r_[np.flatnonzero(in_use), program.coef_count : len(self.point.x)]

    def check(self, task: Task, found: Candidate) -> Candidate | None:
        """The subproblem's point on all columns, if none of the others would move. Otherwise the set is enlarged."""
        assert self._part is not None
        program, (_, part, rows) = task.program, self._part
        x, v = np.zeros(len(self.point.x)), np.zeros(len(self.point.v))
        x[self._variables(program)] = found.x
        v[rows] = part.point_at(found.x).v if found.v is None else found.v
        self._move_to(program, Point(x, v))
        moves, v[self.screen.rows] = self._step(task.lam)
        if not (moves[: program.coef_count].reshape(program.p, -1).any(axis=1) > self.chosen).any():
            self.dense_steps = 0
            on_face = found.on_face or found.v is None
            return Candidate(x, v, on_face=on_face, polished=found.polished, last=False, preview=found.preview)
        ahead = self._step(_LOOK_AHEAD * task.lam)[0] if self.screen.plan else 0
        self._admit(np.abs(moves) + np.abs(ahead))
        return None
