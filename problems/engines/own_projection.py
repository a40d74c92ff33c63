"""Proximal gradient steps with a user's `Atom.projection`.

They give b and a subgradient u. The certificate needs the hidden variables and the multiplier of the conic
description, which come from the prox of that description at b + u. X plays no part in that conic solve.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.prox.plan import Plan, Stage
from polarfit.penalties.sets.own_prox import own_prox
from polarfit.penalties.solver.queries import moreau_witness
from polarfit.problems.engines import proximal
from polarfit.problems.engines.base import Candidate, Task


def applies(task: Task) -> bool:
    if own_prox not in task.memory:
        task.memory[own_prox] = own_prox(task.program.penalty)
    return bool(task.lam) and task.memory[own_prox] is not None


def _in_conic_terms(task: Task, candidate: Candidate) -> Candidate:
    count, u = task.program.coef_count, candidate.v
    assert u is not None
    b, intercepts = candidate.x[:count], candidate.x[count:]
    # h is homogeneous, so both parts can be brought to one size, and neither is lost in their sum.
    ratio = largest(u) / largest(b) if u.any() and b.any() else 1.0
    x, v, _ = moreau_witness(task.program.form, ratio * b + u, task.lam).natural
    return candidate._replace(x=np.r_[x[:count] / ratio, intercepts, x[count:] / ratio], v=v, on_face=False)


def points(task: Task) -> Iterator[Candidate]:
    prox, count = task.memory[own_prox], task.program.coef_count

    def shrink(point: Array, scale: float) -> Array:
        before = point.copy()
        point[:] = prox(before, scale)
        return before - point

    with suppress(ConvergenceError):
        for candidate in proximal.points(task, Plan([Stage(np.arange(count), shrink)], count)):
            yield _in_conic_terms(task, candidate)
