"""The engine for a penalty with a direct prox: gradient steps find the face roughly, and Newton's method finishes."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from polarfit.penalties.prox.plan import Plan
from polarfit.penalties.solver.program import Point
from polarfit.problems.engines.base import Candidate, Task
from polarfit.problems.engines.face_newton import FaceNewton, classes
from polarfit.problems.engines.prox_steps import ROUND_OFF, ProxSteps

# A point is first offered when the steps are this small: early by default, late if the user watches them, and at the
# very end on a face that is too large for Newton's method. It is offered again whenever they have shrunk by _SHRINKAGE.
_EARLY, _LATE, _AT_THE_END, _SHRINKAGE = 3e-5, 1e-9, 1e-14, 30
# With steps this small it is plain which columns a working set lacks.
_PREVIEW = 3e-3
# Coefficients this small are what round-off leaves at lambda_max, and a group of them has no direction.
_DUST = 1e-12
# The default number of steps, and how many times more a face gets that is too large for Newton's method.
_ITERATIONS, _UNAIDED = 3000, 30
# An entry of X costs a gradient step as much time as this many operations of a factorization. Python's own time in a
# gradient step is that of this many entries, and in a Newton step that of this many gradient steps.
_ENTRY_COST, _OVERHEAD, _NEWTON_OVERHEAD = 6, 400_000, 10
# A Newton step that costs no more than this many times its overhead is quicker than Anderson's method.
_CHEAP = 1.02
# The Newton steps that finish a rough point, the most rounds of them, and the largest face on which they are dense.
_FINISH, _MOST_ROUNDS, _MOST_CLASSES = 8, 40, 4000
# On a face whose finish would cost this many gradient steps, the certificate's own Newton step is costly too.
# Anderson's method then goes on to steps of this size, whose imbalance seldom needs that.
_COSTLY_FACE, _UNPRICED = 300, 5e-16
# The pace of Anderson's method is judged after this many steps. As many gradient steps follow a round of Newton's.
_STRETCH = 12
# With steps this small the face is right, and Newton's method has only round-off left once it stops gaining.
_ON_FACE = 1e-10
# Below this squared pivot the coefficients are much less accurate than the residuals, and need the general polish.
_WELL_CONDITIONED = 1e-4


class _Best(NamedTuple):
    point: Point
    size: float
    steps: int = 0

    def after(self, point: Point, size: float) -> "_Best":
        return _Best(*((point, size) if size < self.size else self[:2]), self.steps + 1)


def _newton_cost(steps: ProxSteps, point: Point) -> float:
    """In gradient steps."""
    design, order = steps.objective.design, int(classes(point.x, steps.count).max()) + 1
    entries = design.entries * steps.objective.outputs
    work = order**2 * (order / 3 + entries / design.width)
    return _NEWTON_OVERHEAD + work / (_ENTRY_COST * (entries + _OVERHEAD)) if order <= _MOST_CLASSES else np.inf


def _by_anderson(steps: ProxSteps, best: _Best, budget: float) -> _Best:
    """It stops if, at its pace, the end is more than `budget` steps away."""
    pace, goal = best.size, _AT_THE_END if budget < _COSTLY_FACE else _UNPRICED
    for done, (point, size) in enumerate(islice(steps.by_anderson(best.point.x), _ITERATIONS), 1):
        if (best := best.after(point, size)).size <= goal or not np.isfinite(size):
            break
        if done % _STRETCH == 0:
            if not (best.size / pace) ** (min(budget, _ITERATIONS) / _STRETCH) * best.size <= goal:
                break
            pace, goal = best.size, _AT_THE_END if budget < _COSTLY_FACE else _UNPRICED
    return best


def _by_newton(steps: ProxSteps, best: _Best, between: int) -> Candidate:
    newton, (point, size, _), settled = FaceNewton(steps), best, False
    for _ in range(_MOST_ROUNDS):
        before = best.size
        for point, size in islice(steps.with_momentum(newton.improved(point, size), True), between):  # noqa: B020
            if (best := best.after(point, size)).size == size <= _ON_FACE:
                break
        if settled := best.size <= _AT_THE_END or before / 3 < best.size <= _ON_FACE:
            break
    polished = settled and newton.least_pivot > _WELL_CONDITIONED
    return Candidate(*best.point, iterations=best.steps + newton.steps, on_face=settled, polished=polished, last=False)


def points(task: Task, own: Plan | None = None) -> Iterator[Candidate]:
    """Steps with the penalty's direct prox, or with the user's `own`, whose points are costly to certify."""
    program, options, plan = task.program, task.options, own or task.program.prox_plan
    assert plan is not None
    start = np.zeros(program.objective.size) if task.start is None else task.start.x[: program.objective.size]
    record, aided = options.get("record", False), program.form.C.has_small_faces
    iterates, automatic = [start] if record else None, not (own or options)
    threshold = _LATE if record or own else _EARLY if aided else _AT_THE_END
    preview = _PREVIEW if automatic else -1.0
    steps, limit = ProxSteps(program, plan, task.lam), options.get("iterations", _ITERATIONS) * (aided or _UNAIDED)
    # Gradient steps need about this many to move the weakest column at all, and are cut short if that is too many.
    hasty = np.sqrt(steps.L / steps.least_curvature) > _FINISH * _NEWTON_OVERHEAD / 2
    share, patience = (0.3 if hasty else _FINISH), 1.0 if automatic and aided else np.inf
    for done, (point, size) in enumerate(
        islice(steps.with_momentum(start, options.get("accelerated", True)), limit), 1
    ):
        if iterates is not None:
            iterates.append(point.x)
        if size <= preview:
            yield Candidate(*point, iterations=done, last=False, preview=True)
            preview = -1.0
        if size > threshold and (done < patience or done < (patience := share * _newton_cost(steps, point))):
            continue
        if automatic and steps.size(point.x * (np.arange(len(start)) < steps.count)) <= _DUST:
            point.x[: steps.count] = 0
        best, cost = _Best(point, size, done), _newton_cost(steps, point) if automatic and aided else np.inf
        if automatic and aided and size <= threshold and cost > _CHEAP * _NEWTON_OVERHEAD:
            best = _by_anderson(steps, best, _FINISH * cost)
        if best.size > _AT_THE_END and cost < np.inf:
            yield _by_newton(steps, best, 2 if hasty else _STRETCH)
        else:
            on_face = best.size <= _AT_THE_END
            yield Candidate(*best.point, iterations=best.steps, on_face=on_face, last=False, iterates=iterates)
        patience = max(patience, 10 * done, 10 * _FINISH * _NEWTON_OVERHEAD)
        if (threshold := min(threshold, size) / _SHRINKAGE) < ROUND_OFF / 200:
            break
    yield Candidate(*point, iterations=done, iterates=iterates)
