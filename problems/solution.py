"""What the driver returns."""

from typing import Any, NamedTuple

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.solver.certificate import Certificate
from polarfit.penalties.solver.program import Point
from polarfit.penalties.solver.witness import Witness
from polarfit.problems.program import Program


class Attempt(NamedTuple):
    """One engine's work at one lam, on all the `columns` or on a working set of them.

    The seconds include the polish. An engine that solves several lam at once charges them to the first. The
    outcome is "certified", "fell short", or "enlarged" for a working set that lacked some columns.
    """

    engine: str
    columns: int
    iterations: int
    seconds: float
    outcome: str = "fell short"


class Solution(NamedTuple):
    """A point of a program, with its certificate.

    Attributes:
        v: the multiplier, or None for a product set, where it follows from x.
        independent: whether the engine has seen that the active columns are independent.
        witness_lam: another lam with the same solution, at which v was found.
    """

    program: Program
    lam: float
    method: str
    certificate: Certificate
    x: Array
    v: Array | None = None
    lag: Array | None = None
    independent: bool = False
    iterates: list[Array] | None = None
    witness_lam: float | None = None
    attempts: tuple[Attempt, ...] = ()

    @property
    def point(self) -> Point:
        return self.program.point_at(self.x) if self.v is None else Point(self.x, self.v, self.lag)

    def witness(self) -> Witness:
        scaled = self.program.scaled.at(self.witness_lam or self.lam)
        return Witness(scaled, scaled.from_natural(self.point))

    def with_columns(self) -> "Solution":
        """The same solution, in a program that may form the columns of its face even if X is an operator."""
        design: Any = self.program.design if self.program.is_matrix_free else None
        return self if design is None else self._replace(program=self.program.derived(design=design.with_columns()))

    def start_for(self, lam: float) -> Point:
        if self.v is None:
            return Point(self.x, np.zeros(self.program.form.C.dim))
        v = self.v.copy()
        v[: self.program.form.C.dim] *= lam / (self.witness_lam or self.lam or 1)
        return Point(self.x, v)


class Uncertified(ConvergenceError):
    """No engine reached the certificate. The caller words the error, since it knows the names of rows and columns."""

    def __init__(self, solution: Solution, witness: Witness) -> None:
        super().__init__(f"the fit at lam = {solution.lam:g} could not be certified")
        self.solution, self.witness = solution, witness
