"""The engine for a LinearOperator as X. Every linear system in the polish is solved by conjugate gradients."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from polarfit.penalties.solver.program import Point
from polarfit.problems.engines.base import Candidate, Task
from polarfit.problems.engines.prox_steps import ProxSteps

# Newton's method is tried when the gradient steps have fallen to each of these sizes, within this many steps in all.
_THRESHOLDS, _ITERATIONS = (1e-5, 1e-7, 1e-9), 3000


def gradient_steps(task: Task) -> Iterator[Candidate]:
    """Accelerated proximal gradient steps, which find the face."""
    program, plan = task.program, task.program.prox_plan
    assert plan is not None
    start = np.zeros(program.objective.size) if task.start is None else task.start.x[: program.objective.size]
    steps = enumerate(islice(ProxSteps(program, plan, task.lam).with_momentum(start, True), _ITERATIONS), 1)
    for threshold in _THRESHOLDS:
        for done, (point, size) in steps:
            if size <= threshold or done == _ITERATIONS:
                task.memory[Point] = task.lam, point
                yield Candidate(*point, iterations=done, last=False)
                break


def multipliers(task: Task) -> Iterator[Candidate]:
    """The best point so far, from which the polish finds the face by the method of multipliers."""
    lam, point = task.memory.get(Point, (None, None))
    x, v, _ = point if lam == task.lam else task.start or task.program.point_at(np.zeros(0))
    yield Candidate(x, v, iterations=0)
