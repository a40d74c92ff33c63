"""Engines that take any set."""

from collections.abc import Iterator

from polarfit.penalties.factors.spectral import LARGEST_FACE
from polarfit.penalties.solver.conic import solve_dual, solve_primal, solver_name
from polarfit.penalties.solver.splitting import alternate
from polarfit.problems.engines.base import Candidate, Task


def conic(task: Task, dual: bool = False) -> Iterator[Candidate]:
    """An interior-point solution of the primal or the dual. If there is none, the polish starts from 0."""
    scaled = task.program.scaled.at(task.lam)
    point, _ = (solve_dual if dual else solve_primal)(scaled, solver_name(task.options.get("solver")))
    yield Candidate(*scaled.to_natural(point or scaled.origin))


def previous(task: Task, persist_from: int) -> Iterator[Candidate]:
    """The last solution, from which the polish takes Newton steps, and on a large X searches for the face too."""
    if task.start is not None:
        yield Candidate(*task.start, iterations=0, last=task.program.design.entries > persist_from)


def splitting(task: Task) -> Iterator[Candidate]:
    scaled = task.program.scaled.at(task.lam)
    start = scaled.origin if task.start is None else scaled.from_natural(task.start)
    found = None
    for count, point in enumerate(alternate(scaled, start, task.memory), 1):
        yield (found := Candidate(*scaled.to_natural(point), iterations=count, on_face=True, last=False))
    if found is not None:
        # The method has stalled. Newton's method takes over, unless the face cannot be held at all.
        too_large = any(factor.matrix_side and factor.dim > LARGEST_FACE for factor in scaled.C.factors)
        yield found._replace(on_face=too_large, last=True)
