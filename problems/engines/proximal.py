"""Taylor's generalized gradient iteration:  x+ = prox(x - gradient / L, lam / L),  with Nesterov's momentum."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.prox.plan import Plan
from polarfit.penalties.solver.program import Point
from polarfit.problems.engines.base import Candidate, Task
from polarfit.problems.program import Program

# A step of this share of x is round-off.
_ROUND_OFF = 2e-15
# Newton's method is first tried when the steps are this small: early by default, late if the user watches them, and
# at the very end on a face that is too large for it. It is tried again whenever they have shrunk by _SHRINKAGE.
_EARLY, _LATE, _AT_THE_END, _SHRINKAGE = 1e-4, 1e-9, 1e-14, 30
# Newton's method on s of p coefficients costs about s^2 / p steps. So many steps, up to this, may make it needless.
_MOST_PATIENCE = 400
# The default number of steps, and how many times more a face gets that is too large for Newton's method.
_ITERATIONS, _UNAIDED = 3000, 30
# L doubles at most this often in one step, which is enough to come back from an overflow.
_MOST_DOUBLINGS = 200


def _iterate(program: Program, plan: Plan, lam: float, x: Array, accelerated: bool) -> Iterator[tuple[Point, float]]:
    """Each iterate with its multiplier, and the size of its step in the program's own units.

    L adapts to the curvature that the steps meet. Momentum restarts when it points uphill.
    """
    objective, loss, count = program.objective, program.objective.loss, program.coef_count
    L = loss.typical_curvature * largest(objective.design.norms) ** 2 + objective.ridge or 1.0
    # The intercept's column is scaled to match the others.
    metric = np.ones(objective.size)
    metric[count:] = loss.typical_curvature * loss.weights.sum() / L
    eta = objective.predictor(x)
    ahead, eta_ahead, momentum = x, eta, 1.0
    while True:
        residual = loss.residual(eta_ahead)
        descent = objective.forces(residual).ravel()
        descent[:count] -= objective.ridge * ahead[:count]
        for _ in range(_MOST_DOUBLINGS):
            new = ahead + descent / (L * metric)
            new[:count], v = plan.prox(new[:count], lam / L)
            move, eta_new = new - ahead, objective.predictor(new)
            size, change = move @ (metric * move), eta_new - eta_ahead
            met = np.vdot(change, residual - loss.residual(eta_new)) + objective.ridge * move[:count] @ move[:count]
            if met <= 1.001 * L * size or largest(move) <= _ROUND_OFF / 2 * largest(new):
                break
            L *= 2
        yield Point(new, L * v), L * largest(metric * move * objective.finite_units) / objective.value_unit
        if not accelerated or move @ (metric * (new - x)) < 0:
            momentum = 1.0
        momentum, previous = (1 + np.sqrt(1 + 4 * momentum**2)) / 2, momentum
        weight = (previous - 1) / momentum
        ahead, eta_ahead = new + weight * (new - x), eta_new + weight * (eta_new - eta)
        x, eta, L = new, eta_new, L * (0.9 if met < 0.5 * L * size else 1.0)


def points(task: Task, own: Plan | None = None) -> Iterator[Candidate]:
    """Steps with the penalty's direct prox, or with the user's `own`, whose points are costly to certify."""
    program, options, plan = task.program, task.options, own or task.program.prox_plan
    assert plan is not None
    start = np.zeros(program.objective.size) if task.start is None else task.start.x[: program.objective.size]
    record, aided = options.get("record", False), program.form.C.has_small_faces
    iterates = [start] if record else None
    threshold = _LATE if record or own else _EARLY if aided else _AT_THE_END
    steps = _iterate(program, plan, task.lam, start, options.get("accelerated", True))
    for done, (point, size) in enumerate(
        islice(steps, options.get("iterations", _ITERATIONS) * (aided or _UNAIDED)), 1
    ):
        if iterates is not None:
            iterates.append(point.x)
        if size > threshold:
            continue
        patience = 0 if record else min(np.count_nonzero(point.x) ** 2 / len(start), _MOST_PATIENCE)
        if done > patience or size <= _ROUND_OFF:
            on_face = not aided or size <= _ROUND_OFF
            yield Candidate(*point, iterations=done, on_face=on_face, last=False, iterates=iterates)
            if (threshold := min(threshold, size) / _SHRINKAGE) < _ROUND_OFF / 200:
                break
    yield Candidate(*point, iterations=done, iterates=iterates)
