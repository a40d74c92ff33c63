"""The iterates of a first-order method, kept for teaching."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array, frozen
from polarfit.problems.duality.bounds import dual_bounds
from polarfit.problems.results import Result
from polarfit.problems.solution import Solution


@dataclass(frozen=True, eq=False, repr=False)
class History(Result):
    """The coefficients after each iteration, before the Newton finish.

    Attributes:
        gaps: each objective minus the optimum, which is known only afterwards.
        dual_objectives: the best lower bound that the iterates so far prove, by a residual that is made feasible.

    >>> import polarfit as pf
    >>> history = pf.Problem([[1, 0], [0, 1]], [3, 1], pf.lasso(2)).solve(2, "coordinate", record=True).history
    >>> history.objectives, history.dual_objectives.round(3)
    (array([5. , 4.5]), array([4.444, 4.5  ]))
    """

    iterates: Array
    objectives: Array
    gaps: Array
    dual_objectives: Array

    @property
    def duality_gaps(self) -> Array:
        """Each objective minus its dual bound, which is what a solver can stop on."""
        return frozen(np.maximum(self.objectives - self.dual_objectives, 0))

    @classmethod
    def of(cls, solution: Solution, xs: list[Array]) -> Self:
        program, form, lam = solution.program, solution.program.form, solution.lam
        values = np.array([program.objective.value(x) + lam * form.C.support(form.A @ x[: form.dim]) for x in xs])
        iterates = np.array([program.coefficients(x) for x in xs])
        gaps = np.maximum(values - solution.certificate.objective, 0)
        return cls(*map(frozen, (iterates, values, gaps, dual_bounds(program, lam, xs))))

    def to_frame(self) -> pd.DataFrame:
        bounds = {"dual_objective": self.dual_objectives, "duality_gap": self.duality_gaps}
        return pd.DataFrame({"objective": self.objectives, "gap": self.gaps, **bounds}).rename_axis("iteration")

    def _facts(self) -> dict[str, Any]:
        return {"iterations": len(self.gaps) - 1, "last_gap": float(self.gaps[-1])}
