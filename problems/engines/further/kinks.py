"""The engine for programs whose terms are all intervals: the quantile and hinge losses, and linear constraints.

A row on one variable is a kink of that variable. An infinite slope is replaced by a steep one, which is raised until
the constraint holds. Other rows are moved slightly, so that ties in the data cannot make the pivots cycle, and the last
face is then solved for the true rows. A smooth loss other than least squares is met by a sequence of quadratic models.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse

from polarfit.penalties.arrays import Array, Matrix, dense, largest, scale_rows
from polarfit.penalties.solver.program import Point, ScaledProgram
from polarfit.problems.engines.base import Candidate, Task, halvings
from polarfit.problems.engines.further import pivoting
from polarfit.problems.engines.further.shifts import with_shifts
from polarfit.problems.engines.further.tableau import Lines

# The slope that stands in for inf starts at this multiple of the others, and is raised by it this many times at most.
_STEEP, _MOST_RAISES = 1e3, 3
# Rows move by about this much in the program's units: far above the round-off of a pivot, and below most residuals.
_NUDGE = 1e-10
# A multiplier may be out of its interval by this share of the terms of the gradient.
_TOLERANCE = 1e-14
# The inverse is formed afresh after this many pivots, or as many as its order.
_FRESH = 300
# Pivots, for each variable and row, after which the method is taken to be stalled.
_PATIENCE = 30
# Quadratic models of a loss, and the step in the program's units after which the next would be round-off.
_MOST_MODELS, _LAST_STEP = 60, 1e-8
# The damping of a model, which must bound its steps even where the loss has no curvature.
_LEAST_DAMPING, _MOST_DAMPING = 1e-10, 1e-2
# A matrix with this share of nonzeros is quicker dense.
_DENSE_SHARE = 0.3


def _lines(matrix: Matrix) -> Lines:
    if sparse.issparse(matrix):
        rows = sparse.csr_array(matrix, copy=True)
        rows.sum_duplicates()
        return Lines(rows.indptr.astype(np.int64), rows.indices.astype(np.int32), rows.data)
    pointer = np.arange(len(matrix) + 1, dtype=np.int64) * matrix.shape[1]
    return Lines(pointer, np.zeros(0, np.int32), matrix.flatten())


def _quickest(matrix: Matrix) -> Matrix:
    if sparse.issparse(matrix) and matrix.nnz < _DENSE_SHARE * matrix.shape[0] * matrix.shape[1]:
        return sparse.csr_array(matrix)
    return dense(matrix)


class Kinks:
    """One program's rows and kinks, and the state of the pivots along its path. All is in the program's units."""

    def __init__(self, program: ScaledProgram, start: Array, most_members: int) -> None:
        M, self.width, self.most_members = program.M, program.M.shape[1], most_members
        lengths = np.diff(M.indptr)
        self.general, self.single = np.flatnonzero(lengths > 1), np.flatnonzero(lengths == 1)
        self.A, self.offset = _quickest(M[self.general]), program.offset[self.general]
        self.sizes, self.chances = abs(self.A), np.random.default_rng(0).random(len(self.offset))
        variables, self.factors = M.indices[M.indptr[self.single]], M.data[M.indptr[self.single]]
        places = -program.offset[self.single] / self.factors + 0.0
        kinks, self.kink_of = np.unique(np.column_stack([variables, places]), axis=0, return_inverse=True)
        owner, place = kinks[:, 0].astype(np.int64), kinks[:, 1].copy()
        lines, first_kink = (_lines(self.A), _lines(self.A.T)), np.searchsorted(owner, np.arange(self.width + 1))
        none, flat = np.zeros(0), np.zeros(self.width)
        self.model = pivoting.Model(*lines, self.offset, first_kink, owner, place, none, none, *lines, none, flat, 0.0)
        self.steps = self.stale = 0
        self.steep, squares = _STEEP, program.smooth.least_squares()
        self.is_quadratic = squares is not None
        self._restart(start)
        if squares is not None:
            unit = np.sqrt(program.value_unit)
            T = scale_rows(program.units[: program.lead] / unit, squares.T.T).T
            self._set_root(T, squares.target / unit, flat, 0.0)

    def _restart(self, x: Array) -> None:
        """Hold every variable where it is."""
        model, m = self.model, len(self.offset)
        held_by, on_kink = np.full(self.width, -1), np.flatnonzero(x[model.owner] == model.place)
        held_by[model.owner[on_kink]] = on_kink
        slots, members, size = np.full(self.width + m, -1), np.zeros(0, np.int64), np.zeros(1, np.int64)
        v, image, gradient = np.zeros(m + len(model.owner)), np.zeros(m), np.zeros(self.width)
        self.state = pivoting.State(x.copy(), v, held_by, slots, members, size, np.zeros((0, 0)), image, gradient)

    def _set_root(self, T: Matrix, target: Array, slope: Array, damping: float) -> None:
        T = _quickest(T)
        if T.shape[1] < self.width:
            T = T @ sparse.eye_array(T.shape[1], self.width)
        self.T, self.stale = T, self.stale + _FRESH + self.width
        self.model = self.model._replace(
            root_rows=_lines(T), root_columns=_lines(T.T), target=target, slope=slope, damping=float(damping)
        )

    def _set_intervals(self, program: ScaledProgram) -> None:
        """The rows' intervals, and for each kink the sum of those of its rows."""
        self.ends = np.hstack([[factor.lower, factor.upper] for factor in program.C.factors])  # type: ignore[attr-defined]
        self.single_ends = np.sort(self.ends[:, self.single] * self.factors, axis=0)
        summed = [np.bincount(self.kink_of, side, len(self.model.owner)) for side in self.single_ends]
        self.exact = np.hstack([self.ends[:, self.general], summed])
        reach = self.steep * max(largest(self.exact[np.isfinite(self.exact)]), 1.0)
        lower, upper = np.clip(self.exact, -reach, reach)
        # A constraint is only ever relaxed, and an equation is left alone.
        bounded = np.isfinite(self.exact[:, : len(self.offset)])
        outward = 1.0 * bounded[1] - bounded[0]
        nudges = np.where(bounded.all(axis=0), 2 * self.chances - 1, (1 + self.chances) * outward)
        self.model = self.model._replace(lower=lower, upper=upper, offset=self.offset + _NUDGE * nudges)

    def _images(self) -> Array:
        return np.r_[self.state.image, self.state.x[self.model.owner] - self.model.place]

    def _follow_intervals(self) -> None:
        """Give each row and kink that is not pinned the slope of the side on which it is."""
        model, state, m = self.model, self.state, len(self.offset)
        pivoting.refresh(model, state)
        images = self._images()
        v = np.select([images > 0, images < 0], [model.upper, model.lower], np.clip(state.v, model.lower, model.upper))
        state.v[:] = np.where(np.r_[state.slots[self.width :] >= 0, np.zeros(len(v) - m, dtype=bool)], state.v, v)
        state.v[m + state.held_by[(state.slots[: self.width] < 0) & (state.held_by >= 0)]] = 0

    def _invert(self) -> None:
        """Form the inverse afresh, with room to grow."""
        size = int(self.state.size[0])
        room = min(2 * size + 32, self.most_members)
        members = np.r_[self.state.members[:size], np.zeros(room - size, np.int64)]
        free, pinned = np.flatnonzero(members[:size] < self.width), np.flatnonzero(members[:size] >= self.width)
        K, T, table = np.zeros((size, size)), self.T[:, members[free]], np.zeros((room, room))
        K[np.ix_(free, free)] = dense(T.T @ T) + self.model.damping * np.eye(len(free))
        K[np.ix_(pinned, free)] = A = dense(self.A[members[pinned] - self.width][:, members[free]])
        K[np.ix_(free, pinned)] = A.T
        inverse = np.linalg.inv(K)
        table[:size, :size] = -(inverse + inverse.T) / 2
        self.state, self.stale = self.state._replace(members=members, table=table), 0

    def _tolerance(self) -> float:
        terms = largest(np.abs(self.state.v[: len(self.offset)]) @ self.sizes) + largest(self.model.slope)
        return _TOLERANCE * (terms + (max(1.0, largest(self.state.x)) if len(self.model.target) else 0.0))

    def _pivot(self) -> bool:
        """Pivot to the minimum of the model. Returns whether fresh residuals confirm it."""
        self._follow_intervals()
        limit, status = self.steps + _PATIENCE * (self.width + len(self.offset)), pivoting.TIRED
        while self.steps < limit:
            if status == pivoting.FULL and len(self.state.table) == self.most_members:
                return False
            if status == pivoting.FULL or self.stale >= max(_FRESH, self.state.size[0]):
                self._invert()
            pivoting.refresh(self.model, self.state)
            status, steps = pivoting.pivots(self.model, self.state, self._tolerance(), _FRESH)
            self.steps, self.stale = self.steps + steps, self.stale + steps
            if status == pivoting.UNBOUNDED or not np.isfinite(self.state.gradient).all():
                return False
            if status == pivoting.OPTIMAL and not steps:
                return True
        return False

    def _minimize(self, program: ScaledProgram) -> bool:
        for _ in range(_MOST_RAISES + 1):
            self._set_intervals(program)
            if not self._pivot():
                return False
            images = self._images()
            if largest(images[np.isinf(np.where(images > 0, self.exact[1], self.exact[0]))]) <= _NUDGE:
                return True
            self.steep *= _STEEP
        return False

    def _value(self, program: ScaledProgram, x: Array) -> float:
        images = np.r_[self.A @ x + self.model.offset, x[self.model.owner] - self.model.place]
        return program.smooth_value(x) + float(images @ np.where(images > 0, self.model.upper, self.model.lower))

    def _by_models(self, program: ScaledProgram) -> bool:
        """Proximal Newton steps. The pivots go on from the last model's face, wherever the line search stopped."""
        x, identity, damping = self.state.x.copy(), sparse.eye_array(self.width, format="csr"), _MOST_DAMPING
        for _ in range(_MOST_MODELS):
            T = program.root(x, identity)
            self._set_root(T, T @ x, program.gradient(x) - damping * x, damping)
            if not self._minimize(program):
                return False
            step, level = self.state.x - x, self._value(program, x)
            if largest(step) <= _LAST_STEP * max(1.0, largest(x)):
                return True
            level += _TOLERANCE * max(abs(level), 1.0)
            length = next((length for length in halvings() if self._value(program, x + length * step) <= level), 0.0)
            x = x + length * step
            damping = max(damping * min(largest(step), 0.1), _LEAST_DAMPING) if length == 1 else damping * 10
        return False

    def _point(self, program: ScaledProgram) -> Point:
        """The solution on the present face for the true rows, with each kink's multiplier shared out among its rows."""
        model, m = self.model._replace(offset=self.offset), len(self.offset)
        state = self.state._replace(x=self.state.x.copy(), v=self.state.v.copy())
        for _ in range(2):  # the second step removes the round-off of the inverse
            pivoting.refresh(model, state)
            pivoting.newton(model, state, False)
        held = np.flatnonzero((state.slots[: self.width] < 0) & (state.held_by >= 0))
        state.v[m + state.held_by[held]] = -state.gradient[held]
        shares = np.clip(0.0, *self.single_ends)
        rest, waiting = state.v[m:] - np.bincount(self.kink_of, shares, len(model.owner)), np.arange(len(shares))
        while len(waiting):
            kinks, first = np.unique(self.kink_of[waiting], return_index=True)
            rows, waiting = waiting[first], np.delete(waiting, first)
            taken = np.clip(shares[rows] + rest[kinks], *self.single_ends[:, rows])
            rest[kinks] -= taken - shares[rows]
            shares[rows] = taken
        # A row on no variable has the slope of the side on which its offset is.
        v = np.where(program.offset > 0, self.ends[1], np.where(program.offset < 0, self.ends[0], 0.0))
        v = np.clip(np.where(np.isfinite(v), v, 0.0), *self.ends)
        v[self.general], v[self.single] = state.v[:m], shares / self.factors
        return Point(state.x, v)

    def solve(self, program: ScaledProgram) -> Point | None:
        """The solution of the program at some lam, or None if the pivots do not reach it."""
        try:
            solved = self._minimize(program) if self.is_quadratic else self._by_models(program)
        except linalg.LinAlgError:
            solved = False
        if solved:
            return self._point(program)
        self._restart(np.zeros(self.width))
        self.steep, self.stale = _STEEP, _FRESH
        return None


def points(task: Task, most_members: int, shifts: bool) -> Iterator[Candidate]:
    program, (known, base, kinks) = task.program, task.memory.get(Kinks, (None, None, None))
    if known is not program:  # a path may change the ridge, and so the units
        base = with_shifts(program) if shifts else program.scaled
        start = np.zeros(len(base.units))
        if task.start is not None and not shifts:
            start = task.start.x / base.units
        kinks = Kinks(base, start, most_members)
        task.memory[Kinks] = program, base, kinks
    if kinks is None:
        return
    before, scaled = kinks.steps, base.at(task.lam)
    if (point := kinks.solve(scaled)) is not None:
        x, v, _ = scaled.to_natural(point)
        if shifts:
            x, v = np.delete(x, slice(program.objective.size, scaled.lead)), v[: program.scaled.C.dim]
        multiplier = v if program.blocks is None else None  # a product's follows from x, and is quicker to certify
        yield Candidate(x, multiplier, iterations=kinks.steps - before, on_face=True, polished=True)
    elif kinks.steps - before > most_members:  # another try would cost as much
        task.memory[Kinks] = program, base, None
