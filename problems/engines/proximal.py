"""Taylor's generalized gradient iteration:  x+ = prox(x - gradient / L, lam / L),  with Nesterov's momentum."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.prox.plan import Plan
from polarfit.penalties.solver.program import Point
from polarfit.problems.engines.anderson import Anderson
from polarfit.problems.engines.base import Candidate, Task
from polarfit.problems.program import Program

# A step of this share of x is round-off.
_ROUND_OFF = 2e-15
# Newton's method is first tried when the steps are this small: early by default, late if the user watches them, and
# at the very end on a face that is too large for it. It is tried again whenever they have shrunk by _SHRINKAGE.
_EARLY, _LATE, _AT_THE_END, _SHRINKAGE = 1e-4, 1e-9, 1e-14, 30
# With steps this small it is plain which columns a working set lacks.
_PREVIEW = 3e-3
# Anderson's memory. If that many steps do not cut the step to this share, Newton's method is quicker.
_MEMORY, _LEAST_GAIN = 25, 0.02
# The default number of steps, and how many times more a face gets that is too large for Newton's method.
_ITERATIONS, _UNAIDED = 3000, 30
# L doubles at most this often in one step, which is enough to come back from an overflow.
_MOST_DOUBLINGS = 200


class _Steps:
    """The gradient step, with L adapted to the curvature that the steps meet."""

    def __init__(self, program: Program, plan: Plan, lam: float) -> None:
        self.objective, self.plan, self.lam, self.count = program.objective, plan, lam, program.coef_count
        loss = self.objective.loss
        self.L = loss.typical_curvature * largest(program.design.norms) ** 2 + program.ridge or 1.0
        # The intercept's column is scaled to match the others.
        self.metric = np.ones(self.objective.size)
        self.metric[self.count :] = loss.typical_curvature * loss.weights.sum() / self.L

    def _descent(self, x: Array, residual: Array) -> Array:
        descent = self.objective.forces(residual).ravel()
        descent[: self.count] -= self.objective.ridge * x[: self.count]
        return descent

    def _step(self, x: Array, descent: Array) -> Point:
        new = x + descent / (self.L * self.metric)
        new[: self.count], v = self.plan.prox(new[: self.count], self.lam / self.L)
        return Point(new, self.L * v)

    def _size(self, move: Array) -> float:
        """In the program's own units."""
        return self.L * largest(self.metric * move * self.objective.finite_units) / self.objective.value_unit

    def with_momentum(self, x: Array, accelerated: bool) -> Iterator[tuple[Point, float]]:
        """Each iterate with its multiplier, and the size of its step. Momentum restarts when it points uphill."""
        objective, loss, count, metric = self.objective, self.objective.loss, self.count, self.metric
        eta = objective.predictor(x)
        ahead, eta_ahead, momentum = x, eta, 1.0
        while True:
            descent = self._descent(ahead, residual := loss.residual(eta_ahead))
            for _ in range(_MOST_DOUBLINGS):
                new = (point := self._step(ahead, descent)).x
                move, eta_new = new - ahead, objective.predictor(new)
                size, change = move @ (metric * move), eta_new - eta_ahead
                met = np.vdot(change, residual - loss.residual(eta_new)) + objective.ridge * move[:count] @ move[:count]
                if met <= 1.001 * self.L * size or largest(move) <= _ROUND_OFF / 2 * largest(new):
                    break
                self.L *= 2
            yield point, self._size(move)
            if not accelerated or move @ (metric * (new - x)) < 0:
                momentum = 1.0
            momentum, previous = (1 + np.sqrt(1 + 4 * momentum**2)) / 2, momentum
            weight = (previous - 1) / momentum
            ahead, eta_ahead = new + weight * (new - x), eta_new + weight * (eta_new - eta)
            x, eta = new, eta_new
            self.L *= 0.9 if met < 0.5 * self.L * size else 1.0

    def on_face(self, point: Point, size: float) -> tuple[Point, float, int]:
        """The best of Anderson's iterates, its step and their number. On one face they act as a Krylov method."""
        x, anderson, pace = point.x, Anderson(len(point.x), _MEMORY), size
        for done in range(1, _ITERATIONS):
            found = self._step(x, self._descent(x, self.objective.residual(x)))
            if (latest := self._size(found.x - x)) < size:
                point, size = found, latest
            if size <= _AT_THE_END or not np.isfinite(latest) or (done % _MEMORY == 0 and size > _LEAST_GAIN * pace):
                break
            x, pace = anderson.next(x, found.x - x), size if done % _MEMORY == 0 else pace
        return point, size, done


def points(task: Task, own: Plan | None = None) -> Iterator[Candidate]:
    """Steps with the penalty's direct prox, or with the user's `own`, whose points are costly to certify."""
    program, options, plan = task.program, task.options, own or task.program.prox_plan
    assert plan is not None
    start = np.zeros(program.objective.size) if task.start is None else task.start.x[: program.objective.size]
    record, aided = options.get("record", False), program.form.C.has_small_faces
    iterates = [start] if record else None
    threshold = _LATE if record or own else _EARLY if aided else _AT_THE_END
    preview = -1.0 if own or options else _PREVIEW
    steps, limit = _Steps(program, plan, task.lam), options.get("iterations", _ITERATIONS) * (aided or _UNAIDED)
    for done, (point, size) in enumerate(
        islice(steps.with_momentum(start, options.get("accelerated", True)), limit), 1
    ):
        if iterates is not None:
            iterates.append(point.x)
        if size <= preview:
            yield Candidate(*point, iterations=done, last=False, preview=True)
            preview = -1.0
        if size > threshold:
            continue
        best, least, more = point, size, 0
        if aided and not options:
            best, least, more = steps.on_face(point, size)
        on_face = not aided or least <= _AT_THE_END
        yield Candidate(*best, iterations=done + more, on_face=on_face, last=False, iterates=iterates)
        if (threshold := min(threshold, size) / _SHRINKAGE) < _ROUND_OFF / 200:
            break
    yield Candidate(*point, iterations=done, iterates=iterates)
