"""Fit in variables c in which the penalty is a product, on the design X T, and hand back b = T c."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array
from polarfit.penalties.lowering.substitution import Substitution, substitution
from polarfit.penalties.sets.decompositions import FromLowered
from polarfit.penalties.solver.program import Point
from polarfit.problems.data.design import design_for
from polarfit.problems.engines.base import Candidate, Engine, Task
from polarfit.problems.program import Program


class _Changed:
    """The program in the new variables, and what its engines remember along a path."""

    def __init__(self, program: Program, change: Substitution) -> None:
        self.p, self.size, self.change = program.p, program.objective.size, change
        self.memory: dict[Any, Any] = {}
        X = program.design.apply(change.inverse[: program.p])
        X = sparse.csc_array(X) if sparse.issparse(X) else np.asfortranarray(X)
        design = design_for(X, program.levelled_loss, program.intercept, standardize=False)
        self.program = program.on_design(design, FromLowered(change.product.lowered(), "the penalty as a product"))
        self.centre = design.shift + design.centre  # the new design is centred again, which moves the intercept

    def to_new(self, point: Point) -> Point:
        c = self.change.forward @ np.r_[point.x[: self.p], point.x[self.size :]]
        return Point(np.r_[c, point.x[self.p : self.size] + self.centre @ c], point.v)

    def to_old(self, x: Array) -> Array:
        c, intercept = np.split(x, [self.program.p])
        b, hidden = np.split(self.change.inverse @ c, [self.p])
        return np.r_[b, intercept - self.centre @ c, hidden]


def has_begun(task: Task) -> bool:
    return _Changed in task.memory


def points(
    task: Task, engines: Sequence[Engine], find: Callable[..., Substitution | None] = substitution
) -> Iterator[Candidate]:
    """The points of the first of the engines that takes the product."""
    if _Changed not in task.memory:
        change = find(task.program.form)
        task.memory[_Changed] = change and _Changed(task.program, change)
    if (changed := task.memory[_Changed]) is None:
        return
    program, start = changed.program, task.start and changed.to_new(task.start)
    inner = task._replace(program=program, start=start, memory=changed.memory)
    for found in next(engine for engine in engines if engine.applies(inner)).points(inner):
        v = program.point_at(found.x).v if found.v is None else found.v
        on_face = found.on_face or found.v is None
        yield found._replace(x=changed.to_old(found.x), v=v, on_face=on_face, batch=None, independent=False)
