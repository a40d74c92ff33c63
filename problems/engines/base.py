"""What an engine is given, and what it yields."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from polarfit.penalties.arrays import Array, frozen
from polarfit.penalties.solver.program import Point
from polarfit.problems.program import Program
from polarfit.problems.separable import Evaluation


class Task(NamedTuple):
    """Solve `program` at `lam`.

    Attributes:
        start: the solution at the last lam, with its multiplier scaled to this one.
        lams, ridges: this one and all that will follow.
        memory: what engines keep from one lam to the next.
        options: those that the user gave with `method=`.
    """

    program: Program
    lam: float
    start: Point | None
    lams: Array
    ridges: Array
    memory: dict[Any, Any]
    options: Mapping[str, Any]


class Batch(NamedTuple):
    """Points for several lam, to be certified together. Their evaluation may be at hand."""

    lams: Array
    xs: Array
    at: Evaluation | None = None
    independent: Sequence[bool] = ()

    def candidates(self) -> Iterator["Candidate"]:
        for row, (x, known) in enumerate(zip(frozen(self.xs), self.independent or repeat(False))):
            yield Candidate(x, batch=(self, row), independent=known)


class Candidate(NamedTuple):
    """A point in the program's own units, which may solve the task.

    Attributes:
        v: the multiplier, or None for a product or a chain, where it follows from x.
        on_face: whether its zeros and ties are meant to be exact.
        polished: whether Newton's method has already taken it to round-off.
        last: whether the engine has nothing better to come.
        preview: whether it serves only to show which columns a working set lacks.
        batch: the batch that it belongs to, and its row there.
        independent: whether the engine has seen that the active columns are independent.
        iterates: the points on the way to it, if the user asked for them.
    """

    x: Array
    v: Array | None = None
    lag: Array | None = None
    iterations: int = 1
    on_face: bool = False
    polished: bool = False
    last: bool = True
    preview: bool = False
    batch: tuple[Batch, int] | None = None
    independent: bool = False
    iterates: list[Array] | None = None


Points = Callable[[Task], Iterator[Candidate]]


class Engine(NamedTuple):
    """A row of the table.

    Attributes:
        exact: whether it ends on the right face in a finite number of steps.
        interior: whether its points lie near the face and not on it, and so get the whole polish.
        screens: whether the driver runs it, as a working set with other engines on the subproblems.
    """

    name: str
    applies: Callable[[Task], Any]
    points: Points
    exact: bool = False
    interior: bool = False
    screens: bool = False


def along_path(path: Points) -> Points:
    """An engine from a generator that, given the first task of a path, yields one candidate for each lam in turn."""

    def points(task: Task) -> Iterator[Candidate]:
        if path not in task.memory:
            task.memory[path] = path(task)
        if (candidate := next(task.memory[path], None)) is not None:
            yield candidate

    return points


def given(name: str, candidates: list[Candidate]) -> Engine:
    """An engine whose work is done: it has one candidate for each lam."""
    return Engine(name, lambda _: True, along_path(lambda _: iter(candidates)), exact=True)


def halvings(count: int = 40) -> Iterator[float]:
    """The step lengths of a backtracking line search."""
    return (0.5**power for power in range(count))
